"""A predictor together with the data that it answers over. Every command starts from a `Context`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nsrules.data import Dataset
from nsrules.errors import InputError
from nsrules.evaluation import answer_position, filtered_scores
from nsrules.graph import Graph
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.scores import CandidateScores, Scores
from nsrules.graph.self_loops import has_self_loops
from nsrules.predictors.base import Predictor, Scored
from nsrules.predictors.ranked import Ranked
from nsrules.predictors.reasons import Contribution, Fact
from nsrules.util.display import counted
from nsrules.util.progress import Progress

_BATCH_SIZE = 2**12


class Ends(NamedTuple):
    """The scores of F facts when their tails are asked for, and when their heads are."""

    tails: Scored
    heads: Scored

    def scores(self) -> np.ndarray:
        """Return [F, 2] the scores as tails and as heads."""
        return np.column_stack([self.tails.score, self.heads.score])

    def evidence(self) -> np.ndarray:
        """Return [F] the part of each fact's score that comes from rules, averaged over both ends."""
        return (self.tails.evidence + self.heads.evidence) / 2


@dataclass(frozen=True, eq=False)
class Context:
    """Resolves names in the data, and queries the predictor on the data's graph."""

    predictor: Predictor
    data: Dataset
    learned: np.ndarray  # the relations that the predictor answers
    learned_from: Dataset  # the model's own data, which may be the same as `data`
    training: bool = False  # walk only the training facts

    @property
    def graph(self) -> Graph:
        """The graph that paths are found in."""
        return self.data.train_graph if self.training else self.data.graph

    @property
    def stated(self) -> Graph:
        """The facts of that graph, with those of the excluded relations."""
        return self.graph.stated

    @property
    def settled(self) -> Graph:
        """The triples that are never proposed as new: the stated facts and the negatives.

        Fitting and evaluation use `stated` instead, so that held-out negatives cannot leak into them.
        """
        false = self.data.known_false
        return self.stated.derived(("with negatives", false.identity), lambda: self.stated.with_facts(false.facts))

    @cached_property
    def may_loop(self) -> np.ndarray:
        """[R] whether each relation allows self-loops, which it does if this graph or the model's own has one."""
        return has_self_loops(self.stated) | has_self_loops(self.learned_from.graph.stated)

    def is_impossible(self, facts: np.ndarray) -> np.ndarray:
        """Return a mask of the facts [F, 3] that are self-loops of a relation that allows none."""
        return (facts[:, 0] == facts[:, 2]) & ~self.may_loop[facts[:, 1]]

    def _filtered_triples(self, known: Graph, queries: Queries) -> Graph:
        """Return a graph of the triples to filter out: the queries' `known` answers and impossible self-loops."""
        distinct = np.unique(known.key(queries.sources, queries.relations, 0), return_index=True)[1]
        sources, operators = queries.sources[distinct], queries.relations[distinct]
        rows, answers = known.follow(sources, operators)
        answered = facts_asked(known, Queries.ask(sources[rows], operators[rows], answers))
        loops = facts_asked(known, Queries.ask(sources, operators, sources))
        return Graph(known.entities, known.relations, np.concatenate([answered, loops[self.is_impossible(loops)]]))

    def relation(self, name: str) -> int:
        """Return the id of a learned relation, given its name or label."""
        relation = self.data.relations.find(name)
        if relation not in self.learned:
            some = ", ".join(repr(self.data.relations[learned]) for learned in self.learned[:5])
            raise InputError(
                f"The model did not learn {name!r}, only {counted(len(self.learned), 'relation')}: {some}."
            )
        return relation

    def relations(self, names: str | Sequence[str] | None) -> np.ndarray:
        """Return the distinct ids of the named relations, or of all learned relations if no names are given."""
        if isinstance(names, str):
            names = [names]
        if not names:
            return self.learned
        distinct = dict.fromkeys(self.relation(name) for name in names)
        return np.array(list(distinct))

    def fact(self, head: str, relation: str, tail: str) -> Fact:
        """Return the ids of a fact, given its names or labels."""
        return self.ids(str(head), str(relation), str(tail))

    def ids(self, head: str | None, relation: str | None, tail: str | None, suggests: bool = True) -> Fact:
        """Look up the names or labels of a fact or a query. An argument that is None gives NONE.

        With `suggests`, the error for an unknown entity lists the nearest names.
        """
        entities = self.data.entities
        return (
            NONE if head is None else entities.find(head, suggests),
            NONE if relation is None else self.relation(relation),
            NONE if tail is None else entities.find(tail, suggests),
        )

    def candidates(self, queries: Queries, job: str | None = None) -> Iterator[tuple[int, Scores]]:
        """Yield each query's position and scores, without the other answers that the graph holds."""
        return filtered_scores(self.predictor.score, self.graph, self.stated, queries, job)

    def open_answers(
        self, queries: Queries, allowed: np.ndarray | None, job: str | None = None
    ) -> Iterator[tuple[int, Scores | CandidateScores]]:
        """Like `candidates`, but without negatives and impossible self-loops, and limited to any `allowed` entities."""
        known = self._filtered_triples(self.settled, queries)
        for row, scores in filtered_scores(self.predictor.score, self.graph, known, queries, job):
            yield row, scores if allowed is None else scores.among(allowed)

    def _predictors_for(self, queries: Queries) -> Iterator[tuple[Predictor, np.ndarray]]:
        """Yield (predictor, query indexes): `leave_one_out` for training facts, and `predictor` for the rest."""
        if not len(queries):
            return
        rows = np.arange(len(queries))
        less_one = self.predictor.leave_one_out()
        if less_one is self.predictor:
            yield self.predictor, rows
            return
        facts = facts_asked(self.graph, queries)
        was_counted = self.stated.holds(facts) & self.learned_from.trains_on(self.data, facts)
        for predictor, chosen in ((less_one, was_counted), (self.predictor, ~was_counted)):
            if chosen.any():
                yield predictor, rows[chosen]

    def reasons(self, fact: Fact, paths: int) -> Iterator[Contribution]:
        """Yield the parts of a fact's score as a tail, the largest first. Where the graph holds it, it is hidden."""
        query = Queries.ask(*fact).hiding(self.graph)
        predictor, _ = next(self._predictors_for(query))
        return predictor.reasons(self.graph, query, paths)

    def score_answers(self, queries: Queries, job: str | None = None) -> Scored:
        """Score each query's answer. Where the graph holds the fact, it is hidden. A `job` reports progress."""
        scored = Scored(np.empty(len(queries)), np.empty(len(queries)))
        progress = Progress(job, len(queries)) if job else None
        for predictor, own in self._predictors_for(queries):
            in_order = own[np.lexsort([queries.sources[own], queries.relations[own]])]
            for first in range(0, len(in_order), _BATCH_SIZE):
                rows = in_order[first : first + _BATCH_SIZE]
                batch = queries[rows].hiding(self.graph)
                scored.score[rows], scored.evidence[rows] = predictor.score_answers(self.graph, batch)
                if progress:
                    progress.advance(len(rows))
        return scored

    def score_facts(self, facts: np.ndarray, job: str | None = None) -> Ends:
        """Score the facts [F, 3] from both ends, as `score_answers` does. One walk serves if the two always agree."""
        tails = self.score_answers(queries_for(self.graph, facts, asks_head=False), job)
        if self.predictor.same_from_both_ends:
            return Ends(tails, tails)
        return Ends(tails, self.score_answers(queries_for(self.graph, facts, asks_head=True), job))

    def rank_answers(self, queries: Queries, job: str | None = None) -> Ranked:
        """Rank each query's answer among the other candidates. Where the graph holds the fact, it is hidden.

        Unless the context is for `training`, a negative neither outranks the answer nor counts as its competing answer.
        It stays in the softmax, from which probabilities are fitted.
        """
        return self.without_negatives(self.rank_against(self.stated, queries, job), queries, job)

    def without_negatives(self, ranked: Ranked, queries: Queries, job: str | None) -> Ranked:
        """Turn a ranking against the stated facts into that of `rank_answers`, in place."""
        false = self.data.known_false
        if self.training or not false.fact_count:
            return ranked
        may_be_outranked = (ranked.rank > 1) & (false.degrees(queries.sources, queries.relations) > 0)
        has_false_rival = false.find_edges(queries.sources, queries.relations, ranked.rival) >= 0
        rows = np.flatnonzero(may_be_outranked | has_false_rival)
        again = self.rank_against(self.settled, queries[rows], job)
        rival_log_shares = again.rival_log_share - again.log_share + ranked.log_share[rows]
        ranked.put(rows, again._replace(log_share=ranked.log_share[rows], rival_log_share=rival_log_shares))
        return ranked

    def rank_against(self, known: Graph, queries: Queries, job: str | None) -> Ranked:
        """Rank each query's answer among the candidates that `known` does not hold."""
        ranked = Ranked.blank(len(queries))
        known = self._filtered_triples(known, queries)
        for predictor, rows in self._predictors_for(queries):
            ranked.put(rows, predictor.rank_answers(self.graph, known, queries[rows].hiding(self.graph), job))
        return ranked

    def rank_among(self, allowed: np.ndarray, queries: Queries, job: str | None = None) -> Ranked:
        """Like `rank_answers`, but only among the `allowed` entities, and without finding a competing answer."""
        ranked = Ranked.blank(len(queries))
        for predictor, rows in self._predictors_for(queries):
            hidden = queries[rows].hiding(self.graph)
            for i, scores in replace(self, predictor=predictor).open_answers(hidden, allowed, job):
                place = answer_position(hidden.answers[i], scores)
                ranked.score[rows[i]] = place.score
                ranked.evidence[rows[i]] = place.evidence
                ranked.rank[rows[i]] = 1 + place.better
        return ranked


def queries_for(graph: Graph, facts: np.ndarray, asks_head: bool) -> Queries:
    """Return the queries that ask for one end of each of the facts [F, 3]."""
    heads, relations, tails = facts.T
    if asks_head:
        return Queries.ask(tails, graph.inverse(relations), heads)
    return Queries.ask(heads, relations, tails)


def facts_asked(graph: Graph, queries: Queries) -> np.ndarray:
    """Return [B, 3] the triple that each query forms with its answer."""
    asks_head, relations = np.divmod(queries.relations, len(graph.relations))
    heads = np.where(asks_head, queries.answers, queries.sources)
    tails = np.where(asks_head, queries.sources, queries.answers)
    return np.column_stack([heads, relations, tails])
