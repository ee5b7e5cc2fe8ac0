"""Finding the test of one or two variables that best separates a rule's errors."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.premises import WITHIN, Comparison, Test, ValueTest
from nsrules.learners.plain_rules.fit.entity_features import EntityFeatures
from nsrules.learners.plain_rules.fit.refinement.thresholds import (
    RoundedThreshold,
    ThresholdScan,
    moments,
    round_dates,
    round_numbers,
    round_spans,
    test_statistics,
)

_MIN_VALUES = 12  # an attribute is tried only if this many entities have it
_MAX_ATTRIBUTES_TO_PAIR = 6  # of one variable: those that it has most often are compared with other attributes too


class Errors(NamedTuple):
    """The first and second derivatives of the loss with respect to a rule's weight on each of its paths."""

    entities: np.ndarray  # [paths, variables]
    slopes: np.ndarray  # [paths] the negative gradients
    curvatures: np.ndarray  # [paths]

    def by_unit(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sum over the paths that share a key, and return the distinct keys and their moments."""
        units, places = np.unique(keys, return_inverse=True)
        return units, moments(np.bincount(places, self.slopes), np.bincount(places, self.curvatures))


class TestSplit(NamedTuple):
    """A test that divides a rule's errors."""

    test: Test
    direction: int  # 1 if the rule should count for more where the test is met, and −1 for less
    gain: float  # in nats


class _Bound(NamedTuple):
    bound: RoundedThreshold
    gain: float


class _Pairs(NamedTuple):
    """The pairs of entities that two variables take."""

    moments: np.ndarray  # [pairs, 5]
    min_significance: float

    def best_cut(
        self, values: np.ndarray, direction: int, rounding: Callable[[float], Iterator[RoundedThreshold]]
    ) -> _Bound | None:
        """Return the best threshold of the pairs' `values`, if one is significant."""
        scan = ThresholdScan(values, self.moments)
        cut = scan.best(direction, self.min_significance)
        if cut is None:
            return None
        return _Bound(scan.roundest(cut, rounding(cut.value)), cut.gain)


class Splitter(NamedTuple):
    """Tries the tests that a graph allows."""

    graph: Graph
    features: EntityFeatures
    allowed: np.ndarray  # [P] the features that may be tested
    min_significance: float

    def of_one(self, errors: Errors, variable: int) -> Iterator[TestSplit]:
        """Yield the best feature of a variable, and the best threshold of each of its numbers and dates."""
        entities, unit_moments = errors.by_unit(errors.entities[:, variable])
        sums = self.features.table[entities].T @ unit_moments
        (present,) = np.nonzero(self.allowed & (sums[:, 3] > 0))
        statistics = test_statistics(sums[present], sums[self.features.among[present]])
        for direction in (1, -1):
            (chosen,) = np.nonzero(
                (statistics.direction == direction) & (statistics.significance >= self.min_significance)
            )
            if len(chosen):
                best = chosen[statistics.gain[chosen].argmax()]
                make_test = self.features.test_factories[present[best]]
                if make_test is not None:
                    yield TestSplit(make_test(variable), direction, statistics.gain[best])

        for name in self.attributes_at(entities):
            kind = self.graph.attributes[name].kind
            if kind == "category":
                continue
            for direction, sign, values in ((1, "≥", self.features.values), (-1, "<", self.features.min_values)):
                scan = ThresholdScan(values[name][entities], unit_moments)
                if cut := scan.best(direction, self.min_significance):
                    threshold = scan.roundest(
                        cut, round_dates(cut.value) if kind == "date" else round_numbers(cut.value)
                    )
                    yield TestSplit(ValueTest(variable, name, kind, sign, threshold.amount), 1, cut.gain)

    def attributes_at(self, entities: np.ndarray) -> list[str]:
        """List the attributes that enough of these entities have, the commonest first."""
        counts = {name: np.count_nonzero(~np.isnan(values[entities])) for name, values in self.features.values.items()}
        return sorted((name for name in counts if counts[name] >= _MIN_VALUES), key=lambda name: -counts[name])

    def _attribute_pairs(self, firsts: np.ndarray, seconds: np.ndarray) -> Iterator[tuple[str, str]]:
        """Yield the attributes of two variables that are worth comparing."""
        of_first = self.attributes_at(firsts)
        of_second = self.attributes_at(seconds)
        yield from ((name, name) for name in of_first if name in of_second)
        attributes = self.graph.attributes
        for first, second in product(of_first[:_MAX_ATTRIBUTES_TO_PAIR], of_second[:_MAX_ATTRIBUTES_TO_PAIR]):
            kind = attributes[first].kind
            # If both variables have both, each is only compared with itself. Any two dates make a span of time.
            have_both = first in of_second and second in of_first
            if first != second and attributes[second].kind == kind and (kind == "date" or not have_both):
                yield first, second

    def of_two(self, errors: Errors, first: int, second: int) -> Iterator[TestSplit]:
        """Yield the best comparisons of two variables."""
        if not self.features.values:
            return
        count = len(self.graph.entities)
        keys, unit_moments = errors.by_unit(errors.entities[:, first] * count + errors.entities[:, second])
        firsts, seconds = np.divmod(keys, count)
        pairs = _Pairs(unit_moments, self.min_significance)
        for name, other_name in self._attribute_pairs(np.unique(firsts), np.unique(seconds)):
            kind = self.graph.attributes[name].kind
            equal = Comparison(second, other_name, first, name, "=", 0.0, "days" if kind == "date" else kind)
            differences = self._values(other_name, seconds, like=name) - self.features.values[name][firsts]
            if kind == "category":
                yield from _equalities(equal, differences, pairs)
            else:
                yield from _differences(equal, differences, pairs)

    def _values(self, name: str, entities: np.ndarray, like: str) -> np.ndarray:
        """Return the entities' values. A category becomes its index among those of the attribute `like`, or −1."""
        values = self.features.values[name][entities]
        categories = self.graph.attributes[name].categories
        if categories and name != like:
            places = {text: place for place, text in enumerate(self.graph.attributes[like].categories)}
            is_known = ~np.isnan(values)
            values[is_known] = np.array([places.get(text, -1) for text in categories])[values[is_known].astype(int)]
        return values


def _equalities(equal: Comparison, differences: np.ndarray, pairs: _Pairs) -> Iterator[TestSplit]:
    """Try whether the two categories of `equal` are the same, for the rule and against it."""
    are_equal = np.where(np.isnan(differences), np.nan, differences == 0)
    for direction in (1, -1):
        if found := pairs.best_cut(are_equal, direction, round_numbers):
            yield TestSplit(equal, direction, found.gain)


def _differences(equal: Comparison, differences: np.ndarray, pairs: _Pairs) -> Iterator[TestSplit]:
    """Try a minimum difference of the two values of `equal`, in both orders, and then a maximum distance."""
    rounding = round_spans if equal.kind == "date" else round_numbers
    # Two numbers may be in different units, so only their order is tested.
    has_one_scale = equal.kind == "date" or equal.attribute == equal.other_attribute
    for comparison, values in ((equal, differences), (_swapped(equal), -differences)):
        if found := pairs.best_cut(values if has_one_scale else np.sign(values).clip(max=0), 1, rounding):
            if found.bound.amount < 0:
                yield TestSplit(_with_bound(_swapped(comparison), "≤", found.bound), 1, found.gain)
            else:
                yield TestSplit(_with_bound(comparison, "≥", found.bound), 1, found.gain)
    if has_one_scale and (found := pairs.best_cut(-np.abs(differences), 1, rounding)):
        yield TestSplit(_with_bound(equal, WITHIN if found.bound.amount else "=", found.bound), 1, found.gain)


def _swapped(test: Comparison) -> Comparison:
    return Comparison(
        test.other_variable, test.other_attribute, test.variable, test.attribute, test.sign, test.amount, test.unit
    )


def _with_bound(test: Comparison, sign: str, bound: RoundedThreshold) -> Comparison:
    unit = bound.unit if bound.unit and bound.amount else test.unit
    return replace(test, sign=sign, amount=abs(float(bound.amount)), unit=unit)
