"""The best test of one variable, or of two, by the errors that a rule makes there."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.premises import WITHIN, Comparison, Test, ValueTest
from nsrules.learners.plain_rules.fit.refinement.entity_features import Traits
from nsrules.learners.plain_rules.fit.refinement.thresholds import (
    Round,
    Sweep,
    judge,
    moments,
    round_dates,
    round_numbers,
    round_spans,
)

_FEWEST_VALUES = 12  # units that have an attribute, for it to be tried
_MOST_ATTRIBUTES_TO_PAIR = 6  # of one variable: those that it has most often are compared with other attributes too


class Errors(NamedTuple):
    """How the loss would change if a rule counted for more on each of some paths. All are [paths] at first."""

    entities: np.ndarray  # [paths, variables]
    slopes: np.ndarray  # by which the loss falls
    curvatures: np.ndarray

    def by_unit(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Add up the paths that have one key. Returns the distinct keys and their moments."""
        units, places = np.unique(keys, return_inverse=True)
        return units, moments(np.bincount(places, self.slopes), np.bincount(places, self.curvatures))


class Split(NamedTuple):
    """A test that divides a rule's errors."""

    test: Test
    direction: int  # 1 if the rule should count for more where the test is met, and −1 for less
    gain: float  # in nats


class _Bound(NamedTuple):
    bound: Round
    gain: float


class _Pairs(NamedTuple):
    """The pairs of entities that two variables take."""

    firsts: np.ndarray  # [pairs]
    seconds: np.ndarray  # [pairs]
    moments: np.ndarray  # [pairs, 5]
    least_surprise: float

    def best_cut(
        self, values: np.ndarray, direction: int, rounding: Callable[[float], Iterator[Round]]
    ) -> _Bound | None:
        """Return the best threshold of the pairs' `values`, if there is one beyond chance."""
        sweep = Sweep(values, self.moments)
        cut = sweep.best(direction, self.least_surprise)
        if cut is None or not self._holds_across_entities(values, cut.value):
            return None
        return _Bound(sweep.roundest(cut, rounding(cut.value)), cut.gain)

    def _holds_across_entities(self, values: np.ndarray, threshold: float) -> bool:
        """Tell whether many entities bear a cut out. The pairs of one entity err together, and count as one."""
        known = np.isfinite(values)
        passes = values[known] >= threshold
        errors, curvatures, *_ = self.moments[known].T
        excesses = (passes - np.average(passes, weights=curvatures + 1e-12)) * errors
        for entities in (self.firsts[known], self.seconds[known]):
            by_entity = np.bincount(np.unique(entities, return_inverse=True)[1], excesses)
            surprise = by_entity.sum() ** 2 / 2 / (by_entity @ by_entity)  # at most half the number of entities
            if surprise < min(self.least_surprise, len(by_entity) / 5):
                return False
        return True


class Splitter(NamedTuple):
    """Tries the tests that a graph allows."""

    graph: Graph
    traits: Traits
    allowed: np.ndarray  # [P] the traits that may be tested
    least_surprise: float

    def of_one(self, errors: Errors, variable: int) -> Iterator[Split]:
        """Yield the best trait of a variable, and the best threshold of each of its numbers and dates."""
        entities, unit_moments = errors.by_unit(errors.entities[:, variable])
        sums = self.traits.table[entities].T @ unit_moments
        (present,) = np.nonzero(self.allowed & (sums[:, 3] > 0))
        verdicts = judge(sums[present], sums[self.traits.among[present]])
        for direction in (1, -1):
            (chosen,) = np.nonzero((verdicts.direction == direction) & (verdicts.surprise >= self.least_surprise))
            if len(chosen):
                best = chosen[verdicts.gain[chosen].argmax()]
                make_test = self.traits.makers[present[best]]
                if make_test is not None:
                    yield Split(make_test(variable), direction, verdicts.gain[best])

        for name in self.attributes_at(entities):
            kind = self.graph.attributes[name].kind
            if kind == "category":
                continue
            for direction, sign, values in ((1, "≥", self.traits.values), (-1, "<", self.traits.least_values)):
                sweep = Sweep(values[name][entities], unit_moments)
                if cut := sweep.best(direction, self.least_surprise):
                    threshold = sweep.roundest(
                        cut, round_dates(cut.value) if kind == "date" else round_numbers(cut.value)
                    )
                    yield Split(ValueTest(variable, name, kind, sign, threshold.amount), 1, cut.gain)

    def attributes_at(self, entities: np.ndarray) -> list[str]:
        """List the attributes that enough of these entities have, the commonest first."""
        counts = {name: np.count_nonzero(~np.isnan(values[entities])) for name, values in self.traits.values.items()}
        return sorted((name for name in counts if counts[name] >= _FEWEST_VALUES), key=lambda name: -counts[name])

    def _attribute_pairs(self, firsts: np.ndarray, seconds: np.ndarray) -> Iterator[tuple[str, str]]:
        """Yield the attributes of two variables that are worth comparing."""
        of_first = self.attributes_at(firsts)
        of_second = self.attributes_at(seconds)
        yield from ((name, name) for name in of_first if name in of_second)
        attributes = self.graph.attributes
        for first, second in product(of_first[:_MOST_ATTRIBUTES_TO_PAIR], of_second[:_MOST_ATTRIBUTES_TO_PAIR]):
            kind = attributes[first].kind
            # If both variables have both, like is better compared with like. Any two dates make a span of time.
            have_both = first in of_second and second in of_first
            if first != second and attributes[second].kind == kind and (kind == "date" or not have_both):
                yield first, second

    def of_two(self, errors: Errors, first: int, second: int) -> Iterator[Split]:
        """Yield the best comparisons of two variables."""
        if not self.traits.values:
            return
        count = len(self.graph.entities)
        keys, unit_moments = errors.by_unit(errors.entities[:, first] * count + errors.entities[:, second])
        firsts, seconds = np.divmod(keys, count)
        pairs = _Pairs(firsts, seconds, unit_moments, self.least_surprise)
        for name, other_name in self._attribute_pairs(np.unique(firsts), np.unique(seconds)):
            kind = self.graph.attributes[name].kind
            equal = Comparison(second, other_name, first, name, "=", 0.0, "days" if kind == "date" else kind)
            differences = self._values(other_name, seconds, like=name) - self.traits.values[name][firsts]
            if kind == "category":
                yield from _equalities(equal, differences, pairs)
            else:
                yield from _differences(equal, differences, pairs)

    def _values(self, name: str, entities: np.ndarray, like: str) -> np.ndarray:
        """Return the entities' values. A category is given its place among those of the attribute `like`, or −1."""
        values = self.traits.values[name][entities]
        categories = self.graph.attributes[name].categories
        if categories and name != like:
            places = {text: place for place, text in enumerate(self.graph.attributes[like].categories)}
            is_known = ~np.isnan(values)
            values[is_known] = np.array([places.get(text, -1) for text in categories])[values[is_known].astype(int)]
        return values


def _equalities(equal: Comparison, differences: np.ndarray, pairs: _Pairs) -> Iterator[Split]:
    """Try whether the two categories of `equal` are the same, for the rule and against it."""
    are_equal = np.where(np.isnan(differences), np.nan, differences == 0)
    for direction in (1, -1):
        if found := pairs.best_cut(are_equal, direction, round_numbers):
            yield Split(equal, direction, found.gain)


def _differences(equal: Comparison, differences: np.ndarray, pairs: _Pairs) -> Iterator[Split]:
    """Try a least difference of the two values of `equal`, each way round, and then a greatest distance."""
    rounding = round_spans if equal.kind == "date" else round_numbers
    # Two numbers may be in different units, so they are only asked which is the greater.
    has_one_scale = equal.kind == "date" or equal.attribute == equal.other_attribute
    for comparison, values in ((equal, differences), (_turned_round(equal), -differences)):
        if found := pairs.best_cut(values if has_one_scale else np.sign(values).clip(max=0), 1, rounding):
            if found.bound.amount < 0:
                yield Split(_with_bound(_turned_round(comparison), "≤", found.bound), 1, found.gain)
            else:
                yield Split(_with_bound(comparison, "≥", found.bound), 1, found.gain)
    if has_one_scale and (found := pairs.best_cut(-np.abs(differences), 1, rounding)):
        yield Split(_with_bound(equal, WITHIN if found.bound.amount else "=", found.bound), 1, found.gain)


def _turned_round(test: Comparison) -> Comparison:
    return Comparison(
        test.other_variable, test.other_attribute, test.variable, test.attribute, test.sign, test.amount, test.unit
    )


def _with_bound(test: Comparison, sign: str, bound: Round) -> Comparison:
    unit = bound.unit if bound.unit and bound.amount else test.unit
    return replace(test, sign=sign, amount=abs(float(bound.amount)), unit=unit)
