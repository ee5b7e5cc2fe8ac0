"""Counted rules, as the miner finds them and AnyBURL's files hold them, and the ranking that they give."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from nsrules.data import Dataset
from nsrules.evaluation import Ranks
from nsrules.graph import Graph
from nsrules.graph.names import Names
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.scores import Scores, zero_elsewhere
from nsrules.kernels.clauses import (
    CONSTANT,
    END,
    HEAD,
    LENGTH,
    Asking,
    Book,
    Listing,
    apply_clauses,
    bodiless_confidences,
    check_rows,
    fired,
    indexed,
    score_pairs,
)
from nsrules.predictors.arrays import UNKNOWN_ID, read_weights, weights_file
from nsrules.predictors.base import Bounds, Origin, Predictor, Scored, Size
from nsrules.predictors.reasons import CitedPath, Contribution, Reason, clause_reason
from nsrules.predictors.tails import RunningBest, Tails, Wanted
from nsrules.rules.anyburl_file import rule_lines
from nsrules.rules.clauses import Clause, grounding, path_facts
from nsrules.rules.listing import HornRules, count_rules
from nsrules.settings import Settings
from nsrules.util.progress import Progress

PESSIMISM = 5.0  # added to a rule's predictions, so that a rule with few is trusted less
CONSTANTS = "constants.json"  # the entities that rules name and the graph lacks, if there are any
_RECOUNTED = 20  # rules that are counted anew for each that is listed, since sampled counts misjudge strength
# Factors on the confidence of rules that say little about the entity.
_FREE_VARIABLE = 0.1
_NO_BODY = 0.01
_LEAST_SUPPORT = 2
_HALVINGS = 7  # of the range in which a head's least score lies
_SEGMENT_AMONG_HUBS = 50  # the size of the mean edge's segment, from which a graph is one of hubs
_ALL_RULES = 2**62


def rules_combined(aggregation: str) -> int:
    """Return how many of a candidate's best rules enter its noisy-or, or 0 for max."""
    if aggregation == "max":
        return 0
    if aggregation == "noisy-or":
        return _ALL_RULES
    return int(aggregation.removeprefix("noisy-or-"))


@dataclass(frozen=True, eq=False)
class MinedRules(Predictor):
    """Scores a candidate by the confidences of the rules that conclude it: by the best one, or by their noisy-or."""

    rows: np.ndarray  # [M, 4 + L] clauses
    predictions: np.ndarray  # [M]
    correct: np.ndarray  # [M]
    sampled: np.ndarray  # [M] whether the counts are those of a sample
    entities: Names  # what the constants' ids refer to
    identity: bool = True  # object identity: a rule's variables stand for different entities
    pessimism: float = PESSIMISM
    aggregation: str = "max"

    @cached_property
    def confidences(self) -> np.ndarray:
        """[M] the damped confidences that rank the rules. Users see them as the rules' weights."""
        factors = np.ones(len(self.rows))
        factors[(self.rows[:, CONSTANT] != NONE) & (self.rows[:, END] == NONE)] = _FREE_VARIABLE
        factors[self.rows[:, LENGTH] == 0] = _NO_BODY
        return factors * (self.correct / np.maximum(self.predictions + self.pessimism, 1e-300))

    @cached_property
    def _by_relation(self) -> dict[int, list[np.ndarray]]:
        return {}

    def _rules_of(self, relation: int, relation_count: int) -> np.ndarray:
        """Return the positions of a relation's rules, ascending."""
        if relation_count not in self._by_relation:
            # NumPy sorts short integers by their digits, in linear time.
            relations = (self.rows[:, HEAD] % relation_count).astype(np.min_scalar_type(relation_count))
            ends = np.bincount(relations, minlength=relation_count).cumsum()
            self._by_relation[relation_count] = np.split(np.argsort(relations, kind="stable"), ends[:-1])
        return self._by_relation[relation_count][relation]

    def book(self, graph: Graph, relation: int) -> Book:
        """Return a relation's rules in this graph's ids. Each book is made when it is first needed."""
        # The keys are weak because many sets of rules may be applied to one graph.
        shelves: WeakKeyDictionary[MinedRules, dict[int, Book]] = graph.derived("books", WeakKeyDictionary)
        books = shelves.setdefault(self, {})
        if relation not in books:
            books[relation] = self._make_book(graph, relation)
        return books[relation]

    def _make_book(self, graph: Graph, relation: int) -> Book:
        """Index a relation's rules, but for those that have no confidence or name an entity that the graph lacks."""
        own = self._rules_of(relation, len(graph.relations))
        own = own[np.argsort(-self.confidences[own], kind="stable")]
        rows = self.rows.take(own, axis=0)
        confidences = self.confidences[own]
        usable = confidences > 0
        if self.entities is not graph.entities:
            ids_in_graph = _ids_in(graph, self.entities)
            for column in (CONSTANT, END):
                names_an_entity = rows[:, column] >= 0
                ids = ids_in_graph[rows[names_an_entity, column]]
                rows[names_an_entity, column] = ids
                usable[names_an_entity] &= ids >= 0
        return indexed(graph, rows.compress(usable, axis=0), confidences[usable])

    def _runs(self, graph: Graph, queries: Queries) -> Iterator[tuple[Book, slice]]:
        """Yield each run of queries about one relation, whichever end they ask for, with that relation's book."""
        queries.check(graph)
        relations = _relations_of(graph, queries)
        starts = np.flatnonzero(np.diff(relations, prepend=NONE)).tolist()
        for first, last in pairwise([*starts, len(queries)]):
            yield self.book(graph, int(relations[first])), slice(first, last)

    def _listings(self, graph: Graph, queries: Queries, asking: Asking) -> Iterator[Listing]:
        """Apply the rules to the queries, in their order."""
        combined = rules_combined(self.aggregation)
        for book, run in self._runs(graph, queries):
            for listing in apply_clauses(graph, book, queries[run], self.identity, combined, asking.of(run)):
                yield listing._replace(queries=run.start + listing.queries)

    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        others = zero_elsewhere(graph, self)
        for listing in self._listings(graph, queries, Asking()):
            for first, last in pairwise(listing.starts.tolist()):
                values = listing.scores[first:last].copy()  # a view would keep the whole listing alive
                yield Scores(listing.entities[first:last].copy(), values, values, others)

    def score_answers(self, graph: Graph, queries: Queries) -> Scored:
        """Only the rules that can conclude each answer are tried, so its score lacks the digits that break ties."""
        order = np.argsort(queries.relations, kind="stable")
        in_order = queries[order]
        combined = rules_combined(self.aggregation)
        scores = np.empty(len(queries))
        for book, run in self._runs(graph, in_order):
            scores[order[run]] = score_pairs(graph, book, in_order[run], self.identity, combined)
        return Scored(scores, scores.copy())

    def bounds_from_other_end(self, graph: Graph, queries: Queries, scores: np.ndarray) -> Bounds:
        """A rule with a body concludes a fact from both ends alike. One without a body does so from one end."""
        bodiless_here = np.empty(len(queries))
        bodiless_there = np.empty(len(queries))
        for asked in np.unique(queries.relations).tolist():
            rows = np.flatnonzero(queries.relations == asked)
            book = self.book(graph, asked % len(graph.relations))
            bodiless_here[rows] = bodiless_confidences(graph, book, asked, queries.answers[rows])
            bodiless_there[rows] = bodiless_confidences(graph, book, graph.inverse(asked), queries.sources[rows])
        if self.aggregation == "max":
            of_bodies = np.where(scores > bodiless_here, scores, 0)
            return Bounds(np.maximum(of_bodies, bodiless_there), np.maximum(scores, bodiless_there))
        return Bounds(np.where(bodiless_here > 0, 0, scores), np.where(bodiless_there > 0, 1, scores))

    def ranks(self, graph: Graph, known: Graph, queries: Queries, job: str | None = None) -> Ranks:
        """Under max, an answer that ties with nothing has its rank for good, so the weaker rules are left out."""
        order = np.argsort(_relations_of(graph, queries), kind="stable")
        in_order = Queries.ask(queries.sources, queries.relations, queries.answers)[order]
        is_known = known.find_edges(in_order.sources, in_order.relations, in_order.answers) >= 0
        candidate_counts = len(graph.entities) - known.degrees(in_order.sources, in_order.relations) + is_known
        ranks = Ranks(np.empty(len(queries), int), np.empty(len(queries), int), np.empty(len(queries), bool))
        progress = Progress(job, len(queries)) if job else None
        for listing in self._listings(graph, in_order, Asking(known, rank_only=True)):
            found = _ranks_in(listing, in_order.answers[listing.queries], candidate_counts[listing.queries])
            for column, values in zip(ranks, found, strict=True):
                column[order[listing.queries]] = values
            if progress:
                progress.advance(len(listing.queries))
        return ranks

    def best_tails(self, graph: Graph, known: Graph, wanted: Wanted) -> Tails:
        """Under max, the rules that are too weak for a head's facts to be wanted only serve to break ties."""
        least_scores = self._least_scores(graph, wanted)
        has_hope = least_scores < 1
        heads = wanted.heads[has_hope]
        asking = Asking(known, wanted.tails, least=least_scores[has_hope])
        best = RunningBest(wanted)
        for listing in self._listings(graph, Queries.ask(heads, wanted.relation), asking):
            best.add(Tails(heads[listing.owners()], listing.entities, listing.scores))
        return best.result()

    def _least_scores(self, graph: Graph, wanted: Wanted) -> np.ndarray:
        """Return for each wanted head a score that its facts must exceed, by bisection. It is 1 if none can suffice."""
        too_low = np.zeros(len(wanted.heads))
        ceiling = wanted.ceiling
        if ceiling is None or self.aggregation != "max":
            return too_low
        book = self.book(graph, wanted.relation)
        bodiless_there = bodiless_confidences(graph, book, graph.inverse(wanted.relation), wanted.heads)
        needed = wanted.least_log_odds - ceiling.of_heads[wanted.heads] - ceiling.of_tails[wanted.tails].max()

        def may_suffice(scores: np.ndarray) -> np.ndarray:
            return ceiling.of_scores(scores, np.maximum(scores, bodiless_there)) >= needed

        for halving in range(1, _HALVINGS + 1):
            middle = too_low + 0.5**halving
            too_low = np.where(may_suffice(middle), too_low, middle)
        highest = np.full(len(too_low), book.confidences.max(initial=0))
        return np.where(may_suffice(highest), too_low, 1)

    def scores_slowly(self, graph: Graph) -> bool:
        """Among hubs, each of thousands of weak rules walks a large part of the graph, if only to break ties."""
        return bool(graph.segment_sizes @ graph.segment_sizes > _SEGMENT_AMONG_HUBS * len(graph.keys))

    def less_one_fact(self) -> Self:
        """Take one correct prediction from each exact count, which has included the fact. A sample seldom has."""
        return self._less_one_fact

    @cached_property
    def _less_one_fact(self) -> Self:
        correct = np.where(self.sampled, self.correct, self.correct - 1)
        # A rule that this leaves with a single fact would not have been kept.
        return replace(self, correct=np.where(correct >= _LEAST_SUPPORT, correct, 0))

    def logits(self, values: np.ndarray) -> np.ndarray:
        """Take twice the log-odds, since a confidence of 0.9 must outweigh a hundred of 0.01."""
        return 2 * (np.log(values + 1e-3) - np.log(1 + 1e-2 - values))

    def fired(self, graph: Graph, query: Queries) -> Iterator[tuple[Clause, float]]:
        """Yield the rules that conclude one query's answer, with their confidences, the most confident first.

        The first is mostly all that is taken, so the others are not looked for until then.
        """
        book = self.book(graph, int(_relations_of(graph, query)[0]))
        for first, last in ((0, 1), (1, _ALL_RULES)):
            for clause in fired(graph, book, query, self.identity, last)[first:].tolist():
                yield Clause.from_row(book.rows[clause].tolist()), float(book.confidences[clause])

    def reasons(self, graph: Graph, query: Queries, paths: int) -> Iterator[Contribution]:
        """Under max the best rule is the score, and others break ties. Under noisy-or each takes a part of the rest."""
        combined = rules_combined(self.aggregation) or 1
        unexplained = 1.0
        for index, (clause, weight) in enumerate(self.fired(graph, query)):
            amount = unexplained * weight if index < combined else 0.0
            unexplained -= amount
            yield Contribution(amount, partial(self._reason, graph, query, clause, weight, amount))

    def _reason(self, graph: Graph, query: Queries, clause: Clause, weight: float, amount: float) -> Reason:
        """One path is enough to make a counted rule fire, so one is cited."""
        start = int(query.sources[0])
        end = int(query.answers[0])
        if clause.head != query.relations[0]:  # the rule is walked from the fact's tail
            start, end = end, start
        entities = grounding(graph, clause, start, end, self.identity, query)
        path = CitedPath(clause, path_facts(graph, clause.body, entities), share=1.0)
        return clause_reason(graph, clause, amount, [path], remark=f"   (weight {weight:.3g})")

    def _strongest(self, origin: Origin, relation: int, limit: int | None) -> np.ndarray:
        """Return the positions of a relation's rules, by the strength that their own counts give them."""
        own = self._rules_of(relation, len(origin.data.relations))
        strength = self.confidences[own] * self.correct[own] ** 2 / np.maximum(self.predictions[own], 1)
        return own[np.argsort(-strength, kind="stable")[:limit]]

    def weighted_clauses(self, origin: Origin, relation: int, limit: int | None = None) -> list[tuple[Clause, float]]:
        """Of the `limit` strongest rules, return those whose constants are all in the model's graph."""
        chosen = self._strongest(origin, relation, limit)
        constants = self.rows[chosen][:, [CONSTANT, END]]
        chosen = chosen[(constants < len(origin.data.entities)).all(axis=1)]
        clauses = map(Clause.from_row, self.rows[chosen].tolist())
        return list(zip(clauses, self.confidences[chosen].tolist(), strict=True))

    def counted_rules(self, origin: Origin, relation: int, limit: int | None) -> HornRules:
        clauses = self.weighted_clauses(origin, relation, None if limit is None else _RECOUNTED * limit)
        return count_rules(origin.data.graph.stated, relation, clauses, self.identity, limit).strongest(limit)

    def legend(self) -> str:
        return "weight      the confidence that ranks the rule's answers, damped for few predictions"

    def anyburl_lines(self, origin: Origin, relations: np.ndarray, limit: int | None) -> Iterator[str]:
        """The rules keep the counts that they rank by, so the file ranks as the model does."""
        chosen = np.concatenate([self._strongest(origin, relation, limit) for relation in relations])
        clauses = map(Clause.from_row, self.rows[chosen].tolist())
        figures = zip(clauses, self.predictions[chosen].tolist(), self.correct[chosen].tolist(), strict=True)
        return rule_lines(figures, self.entities, origin.data.relations)

    def size(self, origin: Origin) -> Size:
        return Size(rules=len(self.rows), numbers=len(self.rows))

    def with_aggregation(self, aggregation: str) -> Self:
        return replace(self, aggregation=aggregation)

    def on_changed_data(self, data: Dataset) -> Self:
        """Renumber the constants. The rules keep the counts that they rank by, and any constant that the data lost."""
        rows = self.rows.copy()
        constants = rows[:, [CONSTANT, END]]
        is_entity = constants >= 0
        named = [self.entities[entity] for entity in np.unique(constants[is_entity])]
        entities = Names("entity", data.entities.names + [name for name in named if name not in data.entities.ids])
        constants[is_entity] = entities.encode(self.entities.names)[constants[is_entity]]
        rows[:, [CONSTANT, END]] = constants
        return replace(self, rows=rows, entities=entities)

    def to_files(self, data: Dataset) -> dict[str, bytes]:
        files = weights_file(rows=self.rows, predictions=self.predictions, correct=self.correct, sampled=self.sampled)
        absent = self.entities.names[len(data.entities) :]
        if absent:
            files[CONSTANTS] = json.dumps(absent).encode()
        return files

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], data: Dataset, settings: Mapping[str, Any]) -> Self:
        options = Settings.parse(settings)
        if options.pessimism is None or options.aggregation is None:
            raise ValueError("its settings lack pessimism or aggregation")
        entities = data.entities
        if CONSTANTS in files:
            entities = Names("entity", entities.names + json.loads(files[CONSTANTS]))
        arrays = read_weights(files)
        try:
            check_rows(arrays["rows"], len(entities), len(data.relations))
        except ValueError as error:
            raise ValueError(UNKNOWN_ID) from error
        return cls(
            rows=arrays["rows"],
            predictions=arrays["predictions"],
            correct=arrays["correct"],
            sampled=arrays["sampled"],
            entities=entities,
            identity=bool(options.identity),
            pessimism=options.pessimism,
            aggregation=options.aggregation,
        )


def _relations_of(graph: Graph, queries: Queries) -> np.ndarray:
    """Return [B] the relation that each query is about, whichever end it asks for."""
    return queries.relations % len(graph.relations)


def _ids_in(graph: Graph, entities: Names) -> np.ndarray:
    """Return the graph's id of each of the entities, or −1. They are looked up once."""
    found: WeakKeyDictionary[Names, np.ndarray] = graph.derived("ids of names", WeakKeyDictionary)
    if entities not in found:
        found[entities] = graph.entities.encode(entities.names)
    return found[entities]


def _ranks_in(listing: Listing, answers: np.ndarray, candidate_counts: np.ndarray) -> Ranks:
    """Rank the `answers` [Q] of a listing's queries, which have so many candidates [Q], listed or not."""
    sizes = np.diff(listing.starts)
    owners = np.repeat(np.arange(len(sizes)), sizes)
    (own_places,) = (listing.entities == answers[owners]).nonzero()
    own_scores = np.zeros(len(sizes))
    own_scores[owners[own_places]] = listing.scores[own_places]
    reached = own_scores > 0
    to_beat = own_scores[owners]
    better = np.bincount(owners[listing.scores > to_beat], minlength=len(sizes))
    tied = np.bincount(owners[listing.scores == to_beat], minlength=len(sizes))
    return Ranks(better, np.where(reached, tied, candidate_counts - sizes), reached)
