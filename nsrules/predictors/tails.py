"""The best new tails of one relation, over many heads."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from nsrules.evaluation import ScoreFunction
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.graph.scores import Scores
from nsrules.util.columns import concatenate_rows, take_rows

_BLOCK_SIZE = 2**14  # candidates that are filtered together


class UpperBound(NamedTuple):
    """An upper bound on the log-odds of one relation's new facts, as a sum of terms. The relation may be an inverse."""

    of_heads: np.ndarray  # [N]
    of_tails: np.ndarray  # [N]
    # Takes the scores as tails, and the scores as heads or None if they are unknown. It is non-decreasing in both.
    of_scores: Callable[[np.ndarray, np.ndarray | None], np.ndarray]
    max_of_scores: float = np.inf  # the highest value of `of_scores`
    max_scores_back: np.ndarray | None = None  # [N] by tail, the highest score as a head of any of its new facts

    def of_any_tail(self, heads: np.ndarray, tails: np.ndarray) -> np.ndarray:
        """Bound the log-odds of each head's facts with any of the `tails`, whatever their scores."""
        return self.of_heads[heads] + self.of_tails[tails].max() + self.max_of_scores

    def at(self, heads: int | np.ndarray, tails: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Bound the log-odds of facts, given only their `scores` as tails."""
        scores_back = None if self.max_scores_back is None else self.max_scores_back[tails]
        return self.of_scores(scores, scores_back) + self.of_tails[tails] + self.of_heads[heads]


class TailRequest(NamedTuple):
    """A request for new facts of one relation. Only facts that some rule supports are ever returned."""

    relation: int
    heads: np.ndarray  # ascending
    tails: np.ndarray  # ascending
    may_loop: bool = True  # whether a fact's head may be its tail
    min_score: float = -np.inf
    top: int | None = None  # the maximum number of facts
    too_many: float = np.inf  # a predictor may stop after this many facts, since the caller then raises an error
    # A predictor may omit the facts whose upper bound is below `min_log_odds`.
    upper_bound: UpperBound | None = None
    min_log_odds: float = -np.inf


class Tails(NamedTuple):
    """C facts of one relation, with their scores as tails. All are [C]."""

    heads: np.ndarray
    tails: np.ndarray
    scores: np.ndarray

    @classmethod
    def empty(cls) -> "Tails":
        """Return a table without rows."""
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))

    def best(self, top: int | None) -> "Tails":
        """Return the `top` facts by descending score, or all. Ties are ordered by head and then by tail."""
        return take_rows(self, np.lexsort([self.tails, self.heads, -self.scores])[:top])


class RunningBest:
    """A running top k: it takes facts in batches, and keeps only those that can still be among the best."""

    def __init__(self, wanted: TailRequest) -> None:
        self.wanted = wanted
        self.floor = wanted.min_score  # facts that score less are discarded
        self._parts = [Tails.empty()]
        self._count = 0

    @property
    def has_too_many(self) -> bool:
        """Whether the search may stop."""
        return self._count >= self.wanted.too_many

    def add(self, found: Tails) -> None:
        """Add a batch of facts, and raise the floor once `top` facts are held."""
        found = take_rows(found, (found.scores >= self.floor) & (self.wanted.may_loop | (found.heads != found.tails)))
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
        """Return the best facts so far, by descending score."""
        return concatenate_rows(self._parts).best(self.wanted.top)


def _blocks(scored: Iterable[tuple[int, Scores]]) -> Iterator[tuple[list[int], list[Scores]]]:
    """Group consecutive heads and their scores, since a NumPy call per head would cost more than a small walk does."""
    heads = []
    block = []
    size = 0
    for head, scores in scored:
        heads.append(head)
        block.append(scores)
        size += len(scores.entities)
        if size >= _BLOCK_SIZE:
            yield heads, block
            heads = []
            block = []
            size = 0
    if block:
        yield heads, block


def best_by_scores(score: ScoreFunction, graph: Graph, known: Graph, wanted: TailRequest) -> Tails:
    """Find the wanted facts that `known` lacks, by the scores over `graph`."""
    is_tail = np.zeros(len(known.entities), bool)
    is_tail[wanted.tails] = True
    parts = [Tails.empty()]
    scored = score(graph, Queries.ask(wanted.heads, wanted.relation))
    for block_heads, block in _blocks(zip(wanted.heads.tolist(), scored, strict=True)):
        tails, values, evidence, _ = zip(*block, strict=True)
        heads = np.repeat(block_heads, [len(of_head) for of_head in tails])
        found = Tails(heads, np.concatenate(tails), np.concatenate(values))
        found = take_rows(found, np.flatnonzero((np.concatenate(evidence) > 0) & is_tail[found.tails]))
        if wanted.upper_bound is not None:
            found = take_rows(found, wanted.upper_bound.at(*found) >= wanted.min_log_odds)
        parts.append(found)
    found = concatenate_rows(parts)
    is_new = known.find_edges(found.heads, wanted.relation, found.tails) < 0
    best = RunningBest(wanted)
    best.add(take_rows(found, is_new & (found.scores > -np.inf)))
    return best.result()
