"""One query's scores for all entities, held at the cost of those that its paths reach."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nsrules.errors import InputError
from nsrules.graph import Graph

Logits = Callable[[np.ndarray], np.ndarray]
NOT_FINITE = "The model gave a score that is not a finite number: its weights are too large or NaN."
_scratch = threading.local()


def _finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise InputError(NOT_FINITE)
    return values


def _highest(values: np.ndarray, entities: np.ndarray, count: int) -> np.ndarray:
    """The positions of the `count` highest values, falling; among ties, the lowest entity first."""
    high = np.arange(len(values))
    if count < len(values):
        high = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return high[np.lexsort([entities[high], -values[high]])[:count]]


class Unreached:
    """What each entity scores when no path reaches it. The queries of a relation share one."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = _finite(values)  # [N]
        self._best = np.empty(0, np.int64)
        self._powers: tuple[float, np.ndarray, float] | None = None

    @cached_property
    def ascending(self) -> np.ndarray:
        return np.sort(self.values)

    def best(self, count: int) -> np.ndarray:
        if len(self._best) < min(count, len(self.values)):
            self._best = _highest(self.values, np.arange(len(self.values)), 2 * count)
        return self._best[:count]

    def powers(self, logits: Logits) -> tuple[float, np.ndarray, float]:
        """The highest logit; exp(logit − that) [N]; and the sum of those."""
        if self._powers is None:
            every = logits(self.values)
            powers = np.exp(every - every.max())
            self._powers = every.max(), powers, powers.sum()
        return self._powers


class Scores(NamedTuple):
    """The listed entities have scores of their own. Higher is better, and −∞ marks one that is no candidate."""

    entities: np.ndarray
    values: np.ndarray
    evidence: np.ndarray  # the part that comes from rules; 0 where none reaches the entity
    others: Unreached

    @classmethod
    def of(
        cls, entities: np.ndarray, evidence: np.ndarray, others: Unreached, values: np.ndarray | None = None
    ) -> "Scores":
        """By default, the evidence adds to what the entity would score without it."""
        entities = entities.astype(np.intp, copy=False)
        return cls(
            entities, _finite(evidence + others.values.take(entities) if values is None else values), evidence, others
        )

    def places(self, entities: np.ndarray) -> np.ndarray:
        """Where each stands in the list, or −1."""
        if not len(self.entities):
            return np.full(len(entities), -1)
        if len(getattr(_scratch, "slots", ())) < len(self.others.values):
            _scratch.slots = np.zeros(len(self.others.values), np.intp)
        _scratch.slots[self.entities] = np.arange(len(self.entities))
        places = np.minimum(_scratch.slots[entities], len(self.entities) - 1)  # trusted only if they point back
        return np.where(self.entities[places] == entities, places, -1)

    def listing(self, entities: np.ndarray) -> tuple["Scores", np.ndarray]:
        """These scores with some distinct entities listed too, and where those stand."""
        places = self.places(entities)
        new = entities[places < 0]
        if not len(new):
            return self, places
        places[places < 0] = np.arange(len(self.entities), len(self.entities) + len(new))
        values, evidence = np.append(self.values, self.others.values[new]), np.append(self.evidence, np.zeros(len(new)))
        return Scores(np.append(self.entities, new), values, evidence, self.others), places

    def without(self, entities: np.ndarray) -> "Scores":
        if not len(entities):
            return self
        scores, places = self.listing(entities)
        values = scores.values.copy()
        values[places] = -np.inf
        return Scores(scores.entities, values, scores.evidence, self.others)

    def at(self, entity: int) -> tuple[float, float]:
        """Score and evidence."""
        found = (self.entities == entity).nonzero()[0]
        return (self.values[found[0]], self.evidence[found[0]]) if len(found) else (self.others.values[entity], 0.0)

    def above_and_equal(self, value: float) -> tuple[int, int]:
        """How many candidates score more than this, and how many the same."""
        replaced, ascending, count = self.others.values.take(self.entities), self.others.ascending, np.count_nonzero
        low, high = ascending.searchsorted(value), ascending.searchsorted(value, "right")
        return (
            int(count(self.values > value) + len(ascending) - high - count(replaced > value)),
            int(count(self.values == value) + high - low - count(replaced == value)),
        )

    def log_total(self, logits: Logits) -> float:
        """log Σ exp(logit) over the candidates; 0 if there are none."""
        own, (level, powers, unlisted) = logits(self.values[self.values > -np.inf]), self.others.powers(logits)
        unlisted -= powers.take(self.entities).sum()
        if unlisted < 1e-9:  # little but rounding is left of the difference
            left = np.delete(self.others.values, self.entities)
            own, level, unlisted = np.concatenate([own, logits(left)]), -math.inf, 0.0
        peak = max(own.max(initial=-np.inf), level)
        if peak == -math.inf:
            return 0.0
        listed = float(np.exp((own - peak).clip(min=-80), dtype=np.float32).sum())
        return peak + math.log(listed + unlisted * math.exp(level - peak))

    def best(self, count: int | None) -> tuple["Scores", np.ndarray]:
        """The best candidates as the list, falling, with their ranks. Tied ones share a rank."""
        count = count or len(self.others.values)
        scores, top = self, _highest(self.values, self.entities, count)
        if len(top) < count or self.values[top[-1]] <= self.others.ascending[-1]:
            scores = self.listing(self.others.best(count + len(self.entities)))[0]
            top = _highest(scores.values, scores.entities, count)
        top = top[scores.values[top] > -np.inf]
        values = scores.values[top]
        return Scores(scores.entities[top], values, scores.evidence[top], self.others), 1 + (-values).searchsorted(
            -values
        )

    def dense(self) -> np.ndarray:
        """[N]."""
        values = self.others.values.copy()
        values[self.entities] = self.values
        return values


def zero_elsewhere(graph: Graph, scorer: object) -> Unreached:
    """For a kind of scorer that gives nothing to the entities that it does not reach."""
    return graph.derived(("unreached", type(scorer).__name__), lambda: Unreached(np.zeros(len(graph.entities))))


def from_rows(rows: Iterable[np.ndarray], others: Unreached) -> Iterator[Scores]:
    """From evidence for all N entities."""
    for row in rows:
        reached = (row != 0).nonzero()[0]
        yield Scores.of(reached, row[reached], others)
