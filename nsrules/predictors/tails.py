"""The best new tails of one relation, over many heads."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nsrules.evaluation import Scoring
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.graph.scores import highest
from nsrules.util.progress import Progress

_HEADS_AT_ONCE = 512
_WORTH_THINNING = 6  # a head's tails, as a multiple of those that it needs; fewer are left to the batch's one sort


class Wanted(NamedTuple):
    """Which new facts of a relation to find. Only those that rules speak for are ever found."""

    relation: int
    heads: np.ndarray  # ascending
    tails: np.ndarray  # ascending
    limits: np.ndarray | None = None  # the most tails to give for each of the heads; at least 1
    least_score: float = -np.inf
    top: int | None = None  # the most facts to give in all
    # Given a score as a tail and one as a head [H, 2], tells for each of the heads whether a fact of it that scores so
    # could be wanted. Higher scores never do worse. A predictor may leave out the facts that this rules out.
    may_suffice: Callable[[np.ndarray], np.ndarray] | None = None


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


def asking_progress(graph: Graph, wanted: Wanted) -> Progress:
    """Return the progress of asking the wanted heads for their tails."""
    return Progress(f"Asking for tails of {graph.relations.shown(wanted.relation)}", len(wanted.heads))


def best_by_scores(score: Scoring, graph: Graph, known: Graph, wanted: Wanted) -> Tails:
    """Find the wanted facts that `known` lacks, by the scores over `graph`.

    A head costs Python only a few calls. All the rest is done for a batch of heads at once.
    """
    is_tail = np.zeros(len(known.entities), bool)
    is_tail[wanted.tails] = True
    # Known tails may be among the best, so a head needs that many more.
    limits = len(known.entities) if wanted.limits is None else wanted.limits
    most_needed = limits + known.degrees(wanted.heads, wanted.relation)
    best = RunningBest(wanted)
    progress = asking_progress(graph, wanted)
    for first in range(0, len(wanted.heads), _HEADS_AT_ONCE):
        rows = slice(first, first + _HEADS_AT_ONCE)
        scored = score(graph, Queries.ask(wanted.heads[rows], wanted.relation))
        tails = []
        values = []
        for scores, most in zip(scored, most_needed[rows].tolist(), strict=True):
            (kept,) = ((scores.evidence > 0) & is_tail[scores.entities]).nonzero()
            if len(kept) > _WORTH_THINNING * most:
                kept = kept[highest(scores.values[kept], scores.entities[kept], most)]
            tails.append(scores.entities[kept])
            values.append(scores.values[kept])
        heads = np.repeat(wanted.heads[rows], [len(of_head) for of_head in tails])
        found = Tails(heads, np.concatenate(tails), np.concatenate(values))
        is_new = known.find_edges(found.heads, wanted.relation, found.tails) < 0
        best.add(found.take(is_new & (found.scores > -np.inf)))
        progress.advance(len(tails))
    return best.result()
