"""Counted rules, as the miner finds them and AnyBURL's files hold them, and the ranking that they give."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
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
from nsrules.kernels.clauses import BODY, CONSTANT, END, HEAD, LENGTH, SELF, Book, apply_clauses, fired
from nsrules.predictors.arrays import UNKNOWN_ID, read_weights, weights_file
from nsrules.predictors.base import Origin, Predictor, Size
from nsrules.predictors.reasons import CitedPath, Contribution, Reason, clause_reason
from nsrules.rules.anyburl_file import rule_lines
from nsrules.rules.clauses import Clause, grounding, path_facts
from nsrules.rules.listing import HornRules, count_rules
from nsrules.settings import Settings

PESSIMISM = 5.0
CONSTANTS = "constants.json"  # the entities that rules name and the graph lacks, if there are any
_RECOUNTED = 20  # rules that are counted anew for each that is listed, since sampled counts misjudge strength
_FREE_VARIABLE, _NO_BODY = 0.1, 0.01  # factors on the confidence of rules that say little about the entity


def rules_combined(aggregation: str) -> int:
    """How many of a candidate's best rules enter its noisy-or; 0 stands for max."""
    if aggregation == "max":
        return 0
    return int(aggregation.removeprefix("noisy-or").removeprefix("-") or 2**62)


@dataclass(frozen=True, eq=False)
class MinedRules(Predictor):
    rows: np.ndarray  # [M, 4 + L] clauses
    predictions: np.ndarray  # [M]
    correct: np.ndarray
    sampled: np.ndarray
    entities: Names  # what the constants' ids refer to
    identity: bool = True
    pessimism: float = PESSIMISM
    aggregation: str = "max"
    _books: WeakKeyDictionary = field(default_factory=WeakKeyDictionary, init=False, repr=False)

    @cached_property
    def confidences(self) -> np.ndarray:
        free = (self.rows[:, CONSTANT] != NONE) & (self.rows[:, END] == NONE)
        factors = np.where(self.rows[:, LENGTH] == 0, _NO_BODY, np.where(free, _FREE_VARIABLE, 1.0))
        return factors * (self.correct / np.maximum(self.predictions + self.pessimism, 1e-300))

    def book(self, graph: Graph) -> Book:
        """The rules in this graph's ids, by relation and falling confidence.

        A rule about an entity that the graph lacks is idle there.
        """
        if graph not in self._books:
            rows, constants = self.rows.copy(), self.rows[:, [CONSTANT, END]]
            ids = np.r_[graph.entities.encode(self.entities.names), 0][constants.clip(min=0)]
            rows[:, [CONSTANT, END]] = np.where(constants >= 0, ids, constants)
            relations = rows[:, HEAD] % len(graph.relations)
            order = np.lexsort([-self.confidences, relations])
            order = order[~((constants >= 0) & (ids < 0)).any(axis=1)[order] & (self.confidences[order] > 0)]
            firsts = relations[order].searchsorted(np.arange(len(graph.relations) + 1))
            self._books[graph] = Book(rows[order], self.confidences[order], firsts)
        return self._books[graph]

    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        for some in dense_batches(graph, queries):
            yield from from_rows(self._applied(graph, some, np.full(len(some), NONE)), zero_elsewhere(graph, self))

    def score_to_rank(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        """Under max, an answer that ties with nothing has its rank for good, so the weaker rules are left out."""
        for some in dense_batches(graph, queries):
            yield from from_rows(self._applied(graph, some, some.answers), zero_elsewhere(graph, self))

    def _applied(self, graph: Graph, queries: Queries, ranked: np.ndarray) -> np.ndarray:
        top = rules_combined(self.aggregation)
        values, keys = apply_clauses(graph, self.book(graph), queries, ranked, self.identity, top)
        for row, order in zip(values, keys, strict=True):
            _write_order_into_last_digits(row, order)
        return values

    def logits(self, values: np.ndarray) -> np.ndarray:
        """Twice the log-odds: a confidence of 0.9 must outweigh a hundred of 0.01."""
        return 2 * (np.log(values + 1e-3) - np.log(1 + 1e-2 - values))

    def fired(self, graph: Graph, query: Queries) -> list[tuple[Clause, float]]:
        """The rules that conclude one query's answer, in the graph's ids, the most confident first."""
        rows, confidences, firsts = self.book(graph)
        relation = query.relations[0] % len(graph.relations)
        own = slice(firsts[relation], firsts[relation + 1])
        which = fired(graph, rows[own], query, self.identity)
        return list(zip(map(Clause.from_row, rows[own][which].tolist()), confidences[own][which].tolist(), strict=True))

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
        return count_rules(origin.data.graph, relation, clauses, self.identity).strongest(limit)

    def weight_legend(self) -> str:
        return "the confidence that ranks the rule's answers, damped for few predictions"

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
        _check_ids(arrays["rows"], len(entities), 2 * len(data.relations))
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


def _check_ids(rows: np.ndarray, entity_count: int, operator_count: int) -> None:
    """Refuse clauses that would lead a kernel out of bounds."""
    constants, ends, lengths = rows[:, CONSTANT], rows[:, END], rows[:, LENGTH]
    bodies = rows[:, BODY:]
    in_body = np.arange(bodies.shape[1]) < lengths[:, None]
    operators = np.concatenate([rows[:, HEAD], bodies[in_body]])
    needs_body = (constants == NONE) | (ends != NONE)
    checks = [
        (operators >= 0) & (operators < operator_count),
        (constants >= SELF) & (constants < entity_count),
        (ends >= NONE) & (ends < entity_count),
        (lengths >= np.where(needs_body, 1, 0)) & (lengths <= bodies.shape[1]),
    ]
    if not all(check.all() for check in checks):
        raise ValueError(UNKNOWN_ID)


def _write_order_into_last_digits(scores: np.ndarray, keys: np.ndarray) -> None:
    """Lower tied scores by the least amounts that a float allows, until they fall strictly as the keys rise."""
    reached = np.flatnonzero(scores != 0)
    reached = reached[np.argsort(keys[reached])]
    ordered = keys[reached]
    steps = np.cumsum(np.diff(ordered, prepend=ordered[:1]) != 0)
    scores[reached] = (np.minimum.accumulate(scores[reached].view(np.int64) + steps) - steps).view(float)
