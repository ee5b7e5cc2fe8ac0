"""The predictor for rules with counted confidences, which come from the miner or from an AnyBURL rule file."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from nsrules.data import Dataset
from nsrules.evaluation import Ranks, filtered_scores
from nsrules.graph import Graph
from nsrules.graph.names import Names
from nsrules.graph.queries import NONE, Queries, relation_runs
from nsrules.graph.scores import Scores, zero_elsewhere
from nsrules.kernels.clauses import (
    CONSTANT,
    END,
    HEAD,
    LENGTH,
    CandidateLists,
    CandidateRequest,
    ClauseIndex,
    apply_clauses,
    bodiless_confidences,
    check_rows,
    fired,
    index_clauses,
    score_pairs,
)
from nsrules.predictors.base import Bounds, ModelSize, Origin, Predictor, Scored
from nsrules.predictors.files import UNKNOWN_ID, read_weights, weights_file
from nsrules.predictors.reasons import CitedPath, Contribution, Reason, clause_reason
from nsrules.predictors.tails import RunningBest, TailRequest, Tails, UpperBound
from nsrules.rules.anyburl_file import rule_lines
from nsrules.rules.clauses import Clause, grounding, path_facts
from nsrules.rules.listing import HornRules, count_rules
from nsrules.settings import Settings
from nsrules.util.columns import take_rows
from nsrules.util.progress import Progress

PESSIMISM = 5.0  # added to a rule's number of predictions, so that rules with few are trusted less
CONSTANTS = "constants.json"  # the entities that rules name and the graph lacks, if there are any
_RECOUNT_FACTOR = 20  # rules recounted per listed rule, since sampled counts can misjudge a rule's strength
# Factors that lower the confidence of rules whose body says little about the entity.
_FREE_VARIABLE_FACTOR = 0.1
_EMPTY_BODY_FACTOR = 0.01
_MIN_SUPPORT = 2
_BISECTION_STEPS = 7  # in the search for a head's minimum score
_HUB_SEGMENT_SIZE = 50  # scoring is slow if the segment of the average edge is larger than this
_MAX_SHORT_LENGTH = 3  # steps
_ALL_RULES = 2**62


def rules_combined(aggregation: str) -> int:
    """Return how many of a candidate's best rules enter its noisy-or, or 0 for max aggregation."""
    if aggregation == "max":
        return 0
    if aggregation == "noisy-or":
        return _ALL_RULES
    return int(aggregation.removeprefix("noisy-or-"))


@dataclass(frozen=True, eq=False)
class MinedRules(Predictor):
    """Scores a candidate by the maximum, or the noisy-or, of the confidences of the rules that conclude it."""

    rows: np.ndarray  # [M, 4 + L] clauses
    predictions: np.ndarray  # [M]
    correct: np.ndarray  # [M]
    sampled: np.ndarray  # [M] whether the counts cover only a sample
    entities: Names  # what the constants' ids refer to
    identity: bool = True  # object identity: a rule's variables stand for different entities
    pessimism: float = PESSIMISM
    aggregation: str = "max"

    @cached_property
    def confidences(self) -> np.ndarray:
        """[M] factor × correct / (predictions + pessimism). Users see these confidences as the rules' weights."""
        factors = np.ones(len(self.rows))
        factors[(self.rows[:, CONSTANT] != NONE) & (self.rows[:, END] == NONE)] = _FREE_VARIABLE_FACTOR
        factors[self.rows[:, LENGTH] == 0] = _EMPTY_BODY_FACTOR
        return factors * (self.correct / np.maximum(self.predictions + self.pessimism, 1e-300))

    @cached_property
    def _by_relation(self) -> dict[int, list[np.ndarray]]:
        return {}

    def _rules_of(self, relation: int, relation_count: int) -> np.ndarray:
        """Return the indexes of a relation's rules, ascending."""
        if relation_count not in self._by_relation:
            # NumPy uses radix sort for small integer types, which takes linear time.
            relations = (self.rows[:, HEAD] % relation_count).astype(np.min_scalar_type(relation_count))
            ends = np.bincount(relations, minlength=relation_count).cumsum()
            self._by_relation[relation_count] = np.split(np.argsort(relations, kind="stable"), ends[:-1])
        return self._by_relation[relation_count][relation]

    def clause_index(self, graph: Graph, relation: int) -> ClauseIndex:
        """Return the index of a relation's rules in this graph's ids. It is built on first use."""
        # The keys are weak because many sets of rules may be applied to one graph.
        by_predictor: WeakKeyDictionary[MinedRules, dict[int, ClauseIndex]]
        by_predictor = graph.derived("clause indexes", WeakKeyDictionary)
        indexes = by_predictor.setdefault(self, {})
        if relation not in indexes:
            indexes[relation] = self._build_index(graph, relation)
        return indexes[relation]

    def _build_index(self, graph: Graph, relation: int) -> ClauseIndex:
        """Index a relation's rules, except those that have zero confidence or name an entity that the graph lacks."""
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
        return index_clauses(graph, rows.compress(usable, axis=0), confidences[usable])

    def _runs(self, graph: Graph, queries: Queries) -> Iterator[tuple[ClauseIndex, slice]]:
        """Yield each run of consecutive queries about one relation, in either direction, with that relation's index."""
        queries.check(graph)
        relations = _relations_of(graph, queries)
        for run in relation_runs(relations):
            yield self.clause_index(graph, int(relations[run.start])), run

    def _candidate_lists(self, graph: Graph, queries: Queries, request: CandidateRequest) -> Iterator[CandidateLists]:
        """Apply the rules to the queries, in their order."""
        combined = rules_combined(self.aggregation)
        for clause_index, run in self._runs(graph, queries):
            for listing in apply_clauses(graph, clause_index, queries[run], self.identity, combined, request.of(run)):
                yield listing._replace(queries=run.start + listing.queries)

    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        return self._scores(CandidateRequest(), graph, queries)

    def best_candidates(
        self, graph: Graph, known: Graph, queries: Queries, job: str | None = None
    ) -> Iterator[tuple[int, Scores]]:
        """Under max aggregation, skip the weaker rules once the best candidate ties with no other."""
        score = partial(self._scores, CandidateRequest(known, best_only=True))
        unhidden = Queries.ask(queries.sources, queries.relations, queries.answers)
        return filtered_scores(score, graph, known, unhidden, job)

    def _scores(self, request: CandidateRequest, graph: Graph, queries: Queries) -> Iterator[Scores]:
        others = zero_elsewhere(graph, self)
        for listing in self._candidate_lists(graph, queries, request):
            for first, last in pairwise(listing.starts.tolist()):
                values = listing.scores[first:last].copy()  # a view would keep the whole listing alive
                yield Scores(listing.entities[first:last].copy(), values, values, others)

    def score_answers(self, graph: Graph, queries: Queries) -> Scored:
        """Try only the rules that can conclude each answer. These scores lack the last bits that break ties."""
        order = np.argsort(queries.relations, kind="stable")
        in_order = queries[order]
        combined = rules_combined(self.aggregation)
        scores = np.empty(len(queries))
        for clause_index, run in self._runs(graph, in_order):
            scores[order[run]] = score_pairs(graph, clause_index, in_order[run], self.identity, combined)
        return Scored(scores, scores.copy())

    def bounds_from_other_end(self, graph: Graph, queries: Queries, scores: np.ndarray) -> Bounds:
        """Use that only rules with an empty body depend on which end of a fact is asked for."""
        bodiless_here = np.empty(len(queries))
        bodiless_there = np.empty(len(queries))
        for asked in np.unique(queries.relations).tolist():
            rows = np.flatnonzero(queries.relations == asked)
            clause_index = self.clause_index(graph, asked % len(graph.relations))
            bodiless_here[rows] = bodiless_confidences(graph, clause_index, asked, queries.answers[rows])
            bodiless_there[rows] = bodiless_confidences(
                graph, clause_index, graph.inverse(asked), queries.sources[rows]
            )
        if self.aggregation == "max":
            of_bodies = np.where(scores > bodiless_here, scores, 0)
            return Bounds(np.maximum(of_bodies, bodiless_there), np.maximum(scores, bodiless_there))
        return Bounds(np.where(bodiless_here > 0, 0, scores), np.where(bodiless_there > 0, 1, scores))

    def ranks(self, graph: Graph, known: Graph, queries: Queries, job: str | None = None) -> Ranks:
        """Under max aggregation, skip the weaker rules once the answer ties with no other candidate."""
        order = np.argsort(_relations_of(graph, queries), kind="stable")
        in_order = Queries.ask(queries.sources, queries.relations, queries.answers)[order]
        is_known = known.find_edges(in_order.sources, in_order.relations, in_order.answers) >= 0
        candidate_counts = len(graph.entities) - known.degrees(in_order.sources, in_order.relations) + is_known
        ranks = Ranks(np.empty(len(queries), int), np.empty(len(queries), int), np.empty(len(queries), bool))
        progress = Progress(job, len(queries)) if job else None
        for listing in self._candidate_lists(graph, in_order, CandidateRequest(known, rank_only=True)):
            found = _ranks_in(listing, in_order.answers[listing.queries], candidate_counts[listing.queries])
            for column, values in zip(ranks, found, strict=True):
                column[order[listing.queries]] = values
            if progress:
                progress.advance(len(listing.queries))
        return ranks

    def best_tails(self, graph: Graph, known: Graph, wanted: TailRequest) -> Tails:
        """Under max aggregation, skip the rules below a head's minimum score."""
        min_scores = self._min_scores(graph, wanted)
        is_feasible = min_scores < 1
        heads = wanted.heads[is_feasible]
        request = CandidateRequest(known, wanted.tails, min_scores=min_scores[is_feasible])
        best = RunningBest(wanted)
        for listing in self._candidate_lists(graph, Queries.ask(heads, wanted.relation), request):
            found = Tails(heads[listing.candidate_queries()], listing.entities, listing.scores)
            if wanted.upper_bound is not None:
                found = take_rows(found, wanted.upper_bound.at(*found) >= wanted.min_log_odds)
            best.add(found)
        return best.result()

    def score_above(self, bound: UpperBound, min_log_odds: float, graph: Graph, queries: Queries) -> Iterator[Scores]:
        """Under max aggregation, skip the rules below a source's minimum score."""
        entities = np.arange(len(graph.entities))
        wanted = TailRequest(
            queries.relations[0], queries.sources, entities, upper_bound=bound, min_log_odds=min_log_odds
        )
        return self._scores(CandidateRequest(min_scores=self._min_scores(graph, wanted)), graph, queries)

    def _min_scores(self, graph: Graph, wanted: TailRequest) -> np.ndarray:
        """Bisect for each head the score that its facts must exceed to reach `min_log_odds`; 1 if no score can."""
        too_low = np.zeros(len(wanted.heads))
        upper_bound = wanted.upper_bound
        if upper_bound is None or self.aggregation != "max":
            return too_low
        clause_index = self.clause_index(graph, wanted.relation % len(graph.relations))
        bodiless_there = bodiless_confidences(graph, clause_index, graph.inverse(wanted.relation), wanted.heads)
        needed = wanted.min_log_odds - upper_bound.of_heads[wanted.heads] - upper_bound.of_tails[wanted.tails].max()

        def may_suffice(scores: np.ndarray) -> np.ndarray:
            return upper_bound.of_scores(scores, np.maximum(scores, bodiless_there)) >= needed

        for halving in range(1, _BISECTION_STEPS + 1):
            middle = too_low + 0.5**halving
            too_low = np.where(may_suffice(middle), too_low, middle)
        highest = np.full(len(too_low), clause_index.confidences.max(initial=0))
        return np.where(may_suffice(highest), too_low, 1)

    def scores_slowly(self, graph: Graph) -> bool:
        """On a graph of hubs, thousands of weak rules each walk much of the graph, if only to break ties."""
        return bool(graph.segment_sizes @ graph.segment_sizes > _HUB_SEGMENT_SIZE * len(graph.keys))

    def approximation(self, graph: Graph) -> Self:
        """Among hubs, leave out the long rules. They take nearly all the time of scoring every candidate."""
        return self._without_long_rules if self.scores_slowly(graph) else self

    @cached_property
    def _without_long_rules(self) -> Self:
        is_long = self.rows[:, LENGTH] > _MAX_SHORT_LENGTH
        return replace(self, correct=np.where(is_long, 0, self.correct)) if is_long.any() else self

    def leave_one_out(self) -> Self:
        """Subtract the fact from the support of each exactly counted rule. A sampled count seldom includes it."""
        return self._leave_one_out

    @cached_property
    def _leave_one_out(self) -> Self:
        correct = np.where(self.sampled, self.correct, self.correct - 1)
        # The miner would not have kept a rule whose support falls below the minimum.
        return replace(self, correct=np.where(correct >= _MIN_SUPPORT, correct, 0))

    def logits(self, values: np.ndarray) -> np.ndarray:
        """Return twice the smoothed log-odds, so that in a softmax one score of 0.9 outweighs a hundred of 0.01."""
        return 2 * (np.log(values + 1e-3) - np.log(1 + 1e-2 - values))

    def fired(self, graph: Graph, query: Queries) -> Iterator[tuple[Clause, float]]:
        """Yield the rules that conclude one query's answer, with their confidences, the most confident first.

        Most callers take only the first rule, so the others are found lazily.
        """
        clause_index = self.clause_index(graph, int(_relations_of(graph, query)[0]))
        for first, last in ((0, 1), (1, _ALL_RULES)):
            for clause in fired(graph, clause_index, query, self.identity, last)[first:].tolist():
                yield Clause.from_row(clause_index.rows[clause].tolist()), float(clause_index.confidences[clause])

    def reasons(self, graph: Graph, query: Queries, paths: int) -> Iterator[Contribution]:
        """Under max, the best rule gives the score. Under noisy-or, each adds confidence × (1 − the sum so far)."""
        combined = rules_combined(self.aggregation) or 1
        unexplained = 1.0
        for index, (clause, weight) in enumerate(self.fired(graph, query)):
            amount = unexplained * weight if index < combined else 0.0
            unexplained -= amount
            yield Contribution(amount, partial(self._reason, graph, query, clause, weight, amount))

    def _reason(self, graph: Graph, query: Queries, clause: Clause, weight: float, amount: float) -> Reason:
        """Cite a single path, since one is enough for a mined rule to fire."""
        start = int(query.sources[0])
        end = int(query.answers[0])
        if clause.head != query.relations[0]:  # the rule is walked from the fact's tail
            start, end = end, start
        entities = grounding(graph, clause, start, end, self.identity, query)
        path = CitedPath(clause, path_facts(graph, clause.body, entities), share=1.0)
        return clause_reason(graph, clause, amount, [path], suffix=f"   (weight {weight:.3g})")

    def _strongest(self, origin: Origin, relation: int, limit: int | None, sort: str = "share") -> np.ndarray:
        """Return the indexes of a relation's `limit` best rules in the order `sort`, judged by their stored counts.

        For "support", also return every rule whose counts are sampled.
        """
        own = self._rules_of(relation, len(origin.data.relations))
        correct, predictions = self.correct[own], self.predictions[own]
        strengths = {
            "share": self.confidences[own] * correct**2 / np.maximum(predictions, 1),
            "confidence": correct / (predictions + PESSIMISM),
            "support": correct,
        }
        best = own[np.argsort(-strengths[sort], kind="stable")[:limit]]
        if sort == "support":  # a sampled count is only a lower bound, and those rules are the most general ones
            return np.union1d(best, own[self.sampled[own]])
        return best

    def weighted_clauses(
        self, origin: Origin, relation: int, limit: int | None = None, sort: str = "share"
    ) -> list[tuple[Clause, float]]:
        """Of the `limit` best rules, return those whose constants are all in the model's graph."""
        chosen = self._strongest(origin, relation, limit, sort)
        constants = self.rows[chosen][:, [CONSTANT, END]]
        chosen = chosen[(constants < len(origin.data.entities)).all(axis=1)]
        clauses = map(Clause.from_row, self.rows[chosen].tolist())
        return list(zip(clauses, self.confidences[chosen].tolist(), strict=True))

    def counted_rules(self, origin: Origin, relation: int, limit: int | None, sort: str = "share") -> HornRules:
        clauses = self.weighted_clauses(origin, relation, None if limit is None else _RECOUNT_FACTOR * limit, sort)
        return count_rules(origin.data.graph.stated, relation, clauses, self.identity, limit, sort)

    def legend(self) -> str:
        return "weight      the confidence that ranks the rule's answers, damped for few predictions"

    def anyburl_lines(self, origin: Origin, relations: np.ndarray, limit: int | None) -> Iterator[str]:
        """Write the rules with their stored counts, so that the file ranks exactly as the model does."""
        chosen = np.concatenate([self._strongest(origin, relation, limit) for relation in relations])
        clauses = map(Clause.from_row, self.rows[chosen].tolist())
        with_counts = zip(clauses, self.predictions[chosen].tolist(), self.correct[chosen].tolist(), strict=True)
        return rule_lines(with_counts, self.entities, origin.data.relations)

    def size(self, origin: Origin) -> ModelSize:
        return ModelSize(rules=len(self.rows), numbers=len(self.rows))

    def with_aggregation(self, aggregation: str) -> Self:
        return replace(self, aggregation=aggregation)

    def on_changed_data(self, data: Dataset) -> Self:
        """Renumber the entity constants. The rules keep their counts, and any constant that the data no longer has."""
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
    """Return the graph's id of each of the entities, or −1. The result is cached on the graph."""
    found: WeakKeyDictionary[Names, np.ndarray] = graph.derived("ids of names", WeakKeyDictionary)
    if entities not in found:
        found[entities] = graph.entities.encode(entities.names)
    return found[entities]


def _ranks_in(listing: CandidateLists, answers: np.ndarray, candidate_counts: np.ndarray) -> Ranks:
    """Rank the `answers` [Q] of the listed queries among all `candidate_counts` [Q] candidates, listed or not."""
    sizes = np.diff(listing.starts)
    query_rows = np.repeat(np.arange(len(sizes)), sizes)
    (answer_positions,) = (listing.entities == answers[query_rows]).nonzero()
    own_scores = np.zeros(len(sizes))
    own_scores[query_rows[answer_positions]] = listing.scores[answer_positions]
    reached = own_scores > 0
    to_beat = own_scores[query_rows]
    better = np.bincount(query_rows[listing.scores > to_beat], minlength=len(sizes))
    tied = np.bincount(query_rows[listing.scores == to_beat], minlength=len(sizes))
    return Ranks(better, np.where(reached, tied, candidate_counts - sizes), reached)
