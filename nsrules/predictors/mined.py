"""Counted rules, as the miner finds them and AnyBURL's files hold them, and the ranking that they give."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from nsrules.data import Dataset
from nsrules.evaluation import dense_batches
from nsrules.graph import Graph
from nsrules.graph.names import Names
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.scores import Scores, from_rows, zero_elsewhere
from nsrules.kernels.clauses import CONSTANT, END, HEAD, LENGTH, Book, apply_clauses, check_rows, fired
from nsrules.predictors.arrays import UNKNOWN_ID, read_weights, weights_file
from nsrules.predictors.base import Origin, Predictor, Size
from nsrules.predictors.reasons import CitedPath, Contribution, Reason, clause_reason
from nsrules.rules.anyburl_file import rule_lines
from nsrules.rules.clauses import Clause, grounding, path_facts
from nsrules.rules.listing import HornRules, count_rules
from nsrules.settings import Settings

PESSIMISM = 5.0  # added to a rule's predictions, so that a rule with few is trusted less
CONSTANTS = "constants.json"  # the entities that rules name and the graph lacks, if there are any
_RECOUNTED = 20  # rules that are counted anew for each that is listed, since sampled counts misjudge strength
# Factors on the confidence of rules that say little about the entity.
_FREE_VARIABLE = 0.1
_NO_BODY = 0.01
_LEAST_SUPPORT = 2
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

    def book(self, graph: Graph) -> Book:
        """Return the rules in this graph's ids, by relation and falling confidence."""
        # The keys are weak because the miner makes many sets of rules over one graph.
        books: WeakKeyDictionary[MinedRules, Book] = graph.derived("books", WeakKeyDictionary)
        if self not in books:
            books[self] = self._make_book(graph)
        return books[self]

    def _make_book(self, graph: Graph) -> Book:
        """A rule about an entity that the graph lacks is left out, and so is one that has no confidence."""
        rows = self.rows.copy()
        usable = self.confidences > 0
        ids_in_graph = graph.entities.encode(self.entities.names)
        for column in (CONSTANT, END):
            names_an_entity = rows[:, column] >= 0
            ids = ids_in_graph[rows[names_an_entity, column]]
            rows[names_an_entity, column] = ids
            usable[names_an_entity] &= ids >= 0
        relations = rows[:, HEAD] % len(graph.relations)
        order = np.lexsort([-self.confidences, relations])
        order = order[usable[order]]
        firsts = relations[order].searchsorted(np.arange(len(graph.relations) + 1))
        return Book(rows[order], self.confidences[order], firsts)

    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        for batch in dense_batches(graph, queries):
            yield from self._apply(graph, batch, to_rank=np.full(len(batch), NONE))

    def score_to_rank(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        """Under max, an answer that ties with nothing has its rank for good, so the weaker rules are left out."""
        for batch in dense_batches(graph, queries):
            yield from self._apply(graph, batch, to_rank=batch.answers)

    def _apply(self, graph: Graph, queries: Queries, to_rank: np.ndarray) -> Iterator[Scores]:
        """Apply the rules. A query may stop once the rank of its entity in `to_rank` [B] is settled."""
        combined = rules_combined(self.aggregation)
        values, tie_breaks = apply_clauses(graph, self.book(graph), queries, to_rank, self.identity, combined)
        for row, keys in zip(values, tie_breaks, strict=True):
            _write_order_into_last_digits(row, keys)
        return from_rows(values, zero_elsewhere(graph, self))

    def less_one_fact(self) -> Self:
        """Every rule that concludes a training fact has counted it as correct. A sample has seldom met it."""
        return self._less_one_fact

    @cached_property
    def _less_one_fact(self) -> Self:
        correct = np.where(self.sampled, self.correct, self.correct - 1)
        # A rule that this leaves with a single fact would not have been kept.
        return replace(self, correct=np.where(correct >= _LEAST_SUPPORT, correct, 0))

    def logits(self, values: np.ndarray) -> np.ndarray:
        """Take twice the log-odds, since a confidence of 0.9 must outweigh a hundred of 0.01."""
        return 2 * (np.log(values + 1e-3) - np.log(1 + 1e-2 - values))

    def fired(self, graph: Graph, query: Queries) -> list[tuple[Clause, float]]:
        """Return the rules that conclude one query's answer, with their confidences, the most confident first."""
        rows, confidences, firsts = self.book(graph)
        relation = query.relations[0] % len(graph.relations)
        own = slice(firsts[relation], firsts[relation + 1])
        which = fired(graph, rows[own], query, self.identity)
        clauses = map(Clause.from_row, rows[own][which].tolist())
        return list(zip(clauses, confidences[own][which].tolist(), strict=True))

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
        own = np.flatnonzero(self.rows[:, HEAD] % len(origin.data.relations) == relation)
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
        return count_rules(origin.data.graph.stated, relation, clauses, self.identity).strongest(limit)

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


def _write_order_into_last_digits(scores: np.ndarray, keys: np.ndarray) -> None:
    """Lower tied scores by the least amounts that a float allows, until they fall strictly as the keys rise."""
    reached = np.flatnonzero(scores != 0)
    reached = reached[np.argsort(keys[reached])]
    ordered_keys = keys[reached]
    groups_before = np.cumsum(np.diff(ordered_keys, prepend=ordered_keys[:1]) != 0)  # equal keys stay tied
    # Positive floats order as their bits do, and 1 less in the bits is the next float down. A running minimum of
    # bits + groups_before therefore puts each group at least one float below the one before it.
    bits = scores[reached].view(np.int64)
    lowered = np.minimum.accumulate(bits + groups_before) - groups_before
    scores[reached] = lowered.view(float)
