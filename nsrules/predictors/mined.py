"""Counted rules, as the miner finds them and AnyBURL's files hold them, and the ranking that they give."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from nsrules.evaluation import dense_batches
from nsrules.graph import Graph
from nsrules.graph.names import Names
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.scores import Scores, from_rows, zero_elsewhere
from nsrules.kernels.clauses import CONSTANT, END, HEAD, LENGTH, Book, apply_clauses, fired
from nsrules.rules.clauses import Clause

PESSIMISM = 5.0
_FREE_VARIABLE, _NO_BODY = 0.1, 0.01  # factors on the confidence of rules that say little about the entity


def rules_combined(aggregation: str) -> int:
    """How many of a candidate's best rules enter its noisy-or; 0 stands for max."""
    if aggregation == "max":
        return 0
    return int(aggregation.removeprefix("noisy-or").removeprefix("-") or 2**62)


@dataclass(frozen=True, eq=False)
class MinedRules:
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


def _write_order_into_last_digits(scores: np.ndarray, keys: np.ndarray) -> None:
    """Lower tied scores by the least amounts that a float allows, until they fall strictly as the keys rise."""
    reached = np.flatnonzero(scores != 0)
    reached = reached[np.argsort(keys[reached])]
    ordered = keys[reached]
    steps = np.cumsum(np.diff(ordered, prepend=ordered[:1]) != 0)
    scores[reached] = (np.minimum.accumulate(scores[reached].view(np.int64) + steps) - steps).view(float)
