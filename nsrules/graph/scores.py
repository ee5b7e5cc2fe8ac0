"""One query's scores for all entities, stored sparsely: the cost grows only with the entities that paths reach."""

import bisect
import math
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nsrules.errors import InputError
from nsrules.graph import Graph

Logits = Callable[[np.ndarray], np.ndarray]
NOT_FINITE = "The model gave a score that is not a finite number: its weights are too large or NaN."
_MIN_EXPONENT = -80  # below this, exp gives float32's subnormal numbers, which are slow
_PRIOR_CACHE_SIZE = 2**22  # the total number of values in the priors that a graph caches
_MIN_CACHED_PRIORS = 4  # both ends of two relations
_scratch = threading.local()


def finite(values: np.ndarray) -> np.ndarray:
    """Return the scores unchanged. Raise an InputError if any is infinite or NaN."""
    if not np.isfinite(values).all():
        raise InputError(NOT_FINITE)
    return values


def highest(values: np.ndarray, entities: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` highest values, in descending order. Ties go to the lowest entity id."""
    if count < len(values):
        threshold = np.partition(values, -count)[-count]
        high = np.flatnonzero(values >= threshold)
    else:
        high = np.arange(len(values))
    order = np.lexsort([entities[high], -values[high]])
    return high[order[:count]]


def _scratch_slots(size: int) -> np.ndarray:
    """Return this thread's scratch array, with at least `size` elements and arbitrary contents."""
    if len(getattr(_scratch, "slots", ())) < size:
        _scratch.slots = np.zeros(size, np.intp)
    return _scratch.slots


class Powers(NamedTuple):
    """The terms of a softmax's denominator, scaled so that the largest is 1."""

    highest_logit: float
    terms: np.ndarray  # [N] exp(logit − the highest)
    total: float


class Unreached:
    """The score of each entity when no path reaches it. All queries of a relation share one instance."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = finite(values)  # [N]
        self._best = np.empty(0, np.int64)
        self._powers: Powers | None = None

    @cached_property
    def ascending(self) -> np.ndarray:
        return np.sort(self.values)

    def at(self, entities: np.ndarray | int) -> np.ndarray:
        """Return the scores of these entities."""
        return self.values.take(entities)

    def highest(self) -> float:
        """Return the highest score."""
        return self.ascending[-1]

    def above_and_equal(self, value: float) -> tuple[int, int]:
        """Count the entities that score more than this value, and those that score the same."""
        first_equal = int(self.ascending.searchsorted(value))
        first_above = int(self.ascending.searchsorted(value, "right"))
        return len(self.values) - first_above, first_above - first_equal

    def shifted(self, constant: float) -> "Unreached":
        """Return these scores plus a constant, in constant time. The scores must be logits."""
        return _Shifted(self, constant) if constant else self

    def best(self, count: int) -> np.ndarray:
        """Return the `count` entities that score highest, in descending order of score."""
        if len(self._best) < min(count, len(self.values)):
            # Cache twice as many, because the next query may need a few more.
            self._best = highest(self.values, np.arange(len(self.values)), 2 * count)
        return self._best[:count]

    def powers(self, logits: Logits) -> Powers:
        """Exponentiate the `logits` of all values. The result is cached, so always pass the same function."""
        if self._powers is None:
            every_logit = logits(self.values)
            peak = every_logit.max()
            terms = np.exp(every_logit - peak)
            self._powers = Powers(peak, terms, terms.sum())
        return self._powers


class _Shifted(Unreached):
    """A view of other scores that adds a constant to every value read."""

    def __init__(self, base: Unreached, constant: float) -> None:
        self.values = base.values
        self.base = base
        self.constant = constant

    def at(self, entities: np.ndarray | int) -> np.ndarray:
        return self.base.at(entities) + self.constant

    def highest(self) -> float:
        return self.base.highest() + self.constant

    def above_and_equal(self, value: float) -> tuple[int, int]:
        # Subtracting the constant from the value instead would round differently, and break some ties.
        first_equal = bisect.bisect_left(self.base.ascending, value, key=self.constant.__add__)
        first_above = bisect.bisect_right(self.base.ascending, value, lo=first_equal, key=self.constant.__add__)
        return len(self.values) - first_above, first_above - first_equal

    def best(self, count: int) -> np.ndarray:
        return self.base.best(count)

    def powers(self, logits: Logits) -> Powers:
        powers = self.base.powers(logits)
        return powers._replace(highest_logit=powers.highest_logit + self.constant)


class Scores(NamedTuple):
    """One query's scores: explicit `values` for the listed `entities`, and `others` for all the rest.

    Higher is better, and −∞ marks an entity that is not a candidate.
    """

    entities: np.ndarray
    values: np.ndarray
    evidence: np.ndarray  # the part that comes from rules; 0 where none reaches the entity
    others: Unreached

    @classmethod
    def of(
        cls, entities: np.ndarray, evidence: np.ndarray, others: Unreached, values: np.ndarray | None = None
    ) -> "Scores":
        """Build scores that list these entities. By default, a value is the evidence plus the unreached score."""
        entities = entities.astype(np.intp, copy=False)
        if values is None:
            values = evidence + others.at(entities)
        return cls(entities, finite(values), evidence, others)

    def places(self, entities: np.ndarray) -> np.ndarray:
        """Return the index of each of the entities in the list, or −1 if it is not listed."""
        if not len(self.entities):
            return np.full(len(entities), -1)
        # A sparse set: the slots are never cleared, and one is trusted only if the list points back to it.
        slots = _scratch_slots(len(self.others.values))
        slots[self.entities] = np.arange(len(self.entities))
        places = np.minimum(slots[entities], len(self.entities) - 1)
        return np.where(self.entities[places] == entities, places, -1)

    def listing(self, entities: np.ndarray) -> tuple["Scores", np.ndarray]:
        """Return these scores extended to list the given distinct entities, and the indices of those entities."""
        places = self.places(entities)
        is_new = places < 0
        new = entities[is_new]
        if not len(new):
            return self, places
        places[is_new] = len(self.entities) + np.arange(len(new))
        longer = Scores(
            entities=np.append(self.entities, new),
            values=np.append(self.values, self.others.at(new)),
            evidence=np.append(self.evidence, np.zeros(len(new))),
            others=self.others,
        )
        return longer, places

    def without(self, entities: np.ndarray) -> "Scores":
        """Return these scores with the given distinct entities removed from the candidates."""
        if not len(entities):
            return self
        scores, places = self.listing(entities)
        values = scores.values.copy()
        values[places] = -np.inf
        return Scores(scores.entities, values, scores.evidence, self.others)

    def among(self, entities: np.ndarray) -> "CandidateScores":
        """Return the scores of the given distinct entities only, omitting those that are not candidates."""
        scores, places = self.listing(entities)
        places = places[scores.values[places] > -np.inf]
        return CandidateScores(scores.entities[places], scores.values[places], scores.evidence[places])

    def at(self, entity: int) -> tuple[float, float]:
        """Return one entity's score and its evidence."""
        (places,) = (self.entities == entity).nonzero()
        if not len(places):
            return float(self.others.at(entity)), 0.0
        return self.values[places[0]], self.evidence[places[0]]

    def above_and_equal(self, value: float) -> tuple[int, int]:
        """Count the candidates that score more than this value, and those that score the same."""
        # Count as if no entity were reached, then swap the listed ones' unreached scores for their own.
        above, equal = self.others.above_and_equal(value)
        replaced = self.others.at(self.entities)
        above += int(np.count_nonzero(self.values > value) - np.count_nonzero(replaced > value))
        equal += int(np.count_nonzero(self.values == value) - np.count_nonzero(replaced == value))
        return above, equal

    def log_total(self, logits: Logits) -> float:
        """Return log Σ exp(logit) over the candidates, or 0 if there are none."""
        own = logits(self.values[self.values > -np.inf])
        powers = self.others.powers(logits)
        # The unlisted entities add unlisted × exp(level).
        level = powers.highest_logit
        unlisted = powers.total - powers.terms.take(self.entities).sum()
        if unlisted < 1e-9:  # the difference is mostly rounding error, so sum those terms directly
            left = np.delete(np.arange(len(self.others.values)), self.entities)
            own = np.concatenate([own, logits(self.others.at(left))])
            level = -math.inf
            unlisted = 0.0
        peak = max(own.max(initial=-np.inf), level)
        if peak == -math.inf:
            return 0.0
        listed = float(np.exp((own - peak).clip(min=_MIN_EXPONENT), dtype=np.float32).sum())
        return peak + math.log(listed + unlisted * math.exp(level - peak))

    def best(self, count: int | None) -> tuple["Scores", np.ndarray]:
        """Return the best `count` candidates, or all, by descending score, and their ranks. Ties share a rank."""
        count = count or len(self.others.values)
        scores = self
        top = highest(scores.values, scores.entities, count)
        unlisted_may_belong = len(top) < count or scores.values[top[-1]] <= self.others.highest()
        if unlisted_may_belong:
            scores, _ = self.listing(self.others.best(count + len(self.entities)))
            top = highest(scores.values, scores.entities, count)
        top = top[scores.values[top] > -np.inf]
        values = scores.values[top]
        negated = -values
        ranks = 1 + negated.searchsorted(negated)
        return Scores(scores.entities[top], values, scores.evidence[top], self.others), ranks

    def dense(self) -> np.ndarray:
        """Return [N] every entity's score."""
        values = self.others.at(np.arange(len(self.others.values)))
        values[self.entities] = self.values
        return values


class CandidateScores(NamedTuple):
    """A query's scores when only the listed entities are candidates. Its methods behave like those of `Scores`."""

    entities: np.ndarray
    values: np.ndarray
    evidence: np.ndarray

    def at(self, entity: int) -> tuple[float, float]:
        """Return one candidate's score and its evidence."""
        (place,) = np.flatnonzero(self.entities == entity)
        return self.values[place], self.evidence[place]

    def above_and_equal(self, value: float) -> tuple[int, int]:
        """Count the candidates that score more than this value, and those that score the same."""
        return int(np.count_nonzero(self.values > value)), int(np.count_nonzero(self.values == value))

    def best(self, count: int | None) -> tuple["CandidateScores", np.ndarray]:
        """Return the best `count` candidates, or all, by descending score, and their ranks. Ties share a rank."""
        top = highest(self.values, self.entities, count or len(self.values))
        negated = -self.values[top]
        return CandidateScores(self.entities[top], self.values[top], self.evidence[top]), 1 + negated.searchsorted(
            negated
        )


def zero_elsewhere(graph: Graph, scorer: object) -> Unreached:
    """Return a score of 0 for unreached entities. It is cached per type of scorer, as `powers` depends on the type."""
    return graph.derived(("unreached", type(scorer).__name__), lambda: Unreached(np.zeros(len(graph.entities))))


def cached_prior(graph: Graph, key: Hashable, make: Callable[[], np.ndarray]) -> Unreached:
    """Return the scores [N] that `make` gives unreached entities. The graph caches a few, each under its `key`."""
    cache: dict[Hashable, Unreached] = graph.derived("priors", dict)
    prior = cache.get(key)
    if prior is None:
        if len(cache) >= max(_MIN_CACHED_PRIORS, _PRIOR_CACHE_SIZE // len(graph.entities)):
            cache.clear()
        prior = cache[key] = Unreached(make())
    return prior


def from_rows(rows: Iterable[np.ndarray], others: Unreached) -> Iterator[Scores]:
    """Turn each row of evidence for all N entities into scores that list the reached ones."""
    for row in rows:
        (reached,) = (row != 0).nonzero()
        yield Scores.of(reached, row[reached], others)


def from_lists(
    starts: np.ndarray, entities: np.ndarray, values: np.ndarray, evidence: np.ndarray, others: Unreached
) -> Iterator[Scores]:
    """Split the concatenated lists of Q queries, which begin at `starts` [Q + 1], into each query's scores."""
    finite(values)
    for first, last in pairwise(starts.tolist()):
        yield Scores(entities[first:last], values[first:last], evidence[first:last], others)
