"""The best new tails of one relation, over many heads."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.scores import Scores, highest


class Wanted(NamedTuple):
    """Which new facts of a relation to find. Only those that rules speak for are ever found."""

    relation: int
    heads: np.ndarray  # ascending
    tails: np.ndarray  # ascending
    limits: np.ndarray | None = None  # the most tails to give for each of the heads; at least 1
    least_score: float = -np.inf
    top: int | None = None  # the most facts to give in all


class Tails(NamedTuple):
    """C facts of one relation, with their scores as tails. All are [C]."""

    heads: np.ndarray
    tails: np.ndarray
    scores: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Tails"]) -> "Tails":
        """Put several lists, or none, one after another."""
        nothing = cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
        return cls._make(np.concatenate(columns) for columns in zip(nothing, *parts, strict=True))

    def take(self, rows: np.ndarray) -> "Tails":
        """Choose some facts by their positions, or by a mask."""
        return Tails._make(column[rows] for column in self)

    def best(self, top: int | None) -> "Tails":
        """Return the `top` facts by falling score, or all. Among equals, the lowest head and then tail comes first."""
        return self.take(np.lexsort([self.tails, self.heads, -self.scores])[:top])


class RunningBest:
    """Takes facts a batch at a time, and holds only those that may be among the best that are wanted."""

    def __init__(self, wanted: Wanted) -> None:
        self.wanted = wanted
        self.floor = wanted.least_score  # no fact that scores less is wanted any more
        self._parts: list[Tails] = []
        self._count = 0

    def _within_limits(self, found: Tails) -> Tails:
        """Keep each head's best tails, as many as its limit; among equals, the lowest."""
        if self.wanted.limits is None:
            return found
        found = found.take(np.lexsort([found.tails, -found.scores, found.heads]))
        places = np.arange(len(found.heads)) - found.heads.searchsorted(found.heads)
        return found.take(places < self.wanted.limits[self.wanted.heads.searchsorted(found.heads)])

    def add(self, found: Tails) -> None:
        """Take some more facts, and raise the floor once enough are held. With limits, a head must come only once."""
        found = self._within_limits(found.take(found.scores >= self.floor))
        if not len(found.scores):
            return
        self._parts.append(found)
        self._count += len(found.scores)
        if self.wanted.top is not None and self._count >= self.wanted.top:
            best = self.result()
            self._parts = [best]
            self._count = len(best.scores)
            self.floor = float(best.scores[-1])

    def result(self) -> Tails:
        """Return the best facts so far, falling."""
        return Tails.joined(self._parts).best(self.wanted.top)


def best_by_scores(graph: Graph, wanted: Wanted, scored: Iterable[tuple[int, Scores]]) -> Tails:
    """Find the wanted facts. `scored` gives each head's position, and its scores without its known tails."""
    is_tail = np.zeros(len(graph.entities), bool)
    is_tail[wanted.tails] = True
    best = RunningBest(wanted)
    for row, scores in scored:
        (kept,) = ((scores.evidence > 0) & (scores.values > -np.inf) & is_tail[scores.entities]).nonzero()
        if wanted.limits is not None:
            kept = kept[highest(scores.values[kept], scores.entities[kept], wanted.limits[row])]
        if len(kept):
            best.add(Tails(np.full(len(kept), wanted.heads[row]), scores.entities[kept], scores.values[kept]))
    return best.result()
