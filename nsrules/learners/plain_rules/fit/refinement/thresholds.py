"""The significance of a test, and the best threshold of a number or a date.

A *unit* is an entity, or a pair of entities, on a rule's paths. A test is scored as gradient boosting scores a split:
by the summed errors of the units that pass it, beyond their expected share of all errors.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nsrules.graph.attributes import calendar_day, ordinal_of

_RIDGE = 1.0  # on the curvature
# A round threshold is preferred if it loses no more than this many nats, or this share of the best one's gain.
_NATS_FOR_ROUNDNESS, _SHARE_FOR_ROUNDNESS = 2.0, 0.03
_DAYS_PER_YEAR = 365.25
_LEAP_DAYS = 0.75  # so that a span of whole years counts as such even if it has few leap days
_DIGITS = 12
_SMALLEST, _LARGEST = 1e-290, 1e300  # beyond these, powers of ten would leave the range of a float


class TestStatistics(NamedTuple):
    """One entry per test."""

    direction: np.ndarray  # 1 where the rule should count for more among the units that pass, −1 for less, or 0
    gain: np.ndarray  # the estimated fall in the loss, in nats
    significance: np.ndarray  # −ln p, where p is Bernstein's bound on the probability of such errors by chance


def moments(errors: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    """Return [units, 5] the quantities per unit whose sums `test_statistics` needs."""
    return np.column_stack([errors, curvatures, errors**2, np.abs(errors), np.ones(len(errors))])


def test_statistics(passing: np.ndarray, among: np.ndarray) -> TestStatistics:
    """Score tests by the summed `moments` [tests, 5] of the units that pass each, and of all units that it divides."""
    errors, curvature, _, _, count = passing.T
    all_errors, all_curvature, all_squares, _, all_count = among.T
    share = (curvature / all_curvature.clip(min=1e-12)).clip(0, 1)
    excess = errors - share * all_errors
    expected_variance = curvature * (1 - share)
    # The errors may vary more than the model expects. This is their variance if the test fell on units at random.
    mean_square = all_squares / all_count.clip(min=1)
    variance = np.maximum(expected_variance, mean_square * ((1 - share) ** 2 * count + share**2 * (all_count - count)))
    # If a few hubs make up the errors of the smaller side, they could be on that side by chance.
    smaller_side = np.where(share[:, None] < 0.5, passing, among - passing)
    typical_error = smaller_side[:, 2] / smaller_side[:, 3].clip(min=1e-12) * np.maximum(share, 1 - share)
    significance = excess**2 / 2 / (variance + typical_error * np.abs(excess) / 3 + 0.1 * _RIDGE)
    # A test narrows a rule, or makes an exception to it. So it must separate candidates that score too high.
    set_apart = np.where(excess > 0, all_errors - errors, errors)
    # Newton's step alone would promise too much where a few answers were thought nearly impossible.
    gain = excess**2 / 2 / (expected_variance + np.abs(excess) / 3 + _RIDGE)
    return TestStatistics(np.sign(excess) * (set_apart < 0), gain, significance)


class RoundedThreshold(NamedTuple):
    """A threshold as it is printed."""

    value: float  # on the scale of the units' values
    amount: float
    unit: str = ""


def round_numbers(value: float) -> Iterator[RoundedThreshold]:
    """Yield numbers near a value, the roundest first."""
    first = math.ceil(math.log10(min(max(abs(value), _SMALLEST), _LARGEST))) if value else 0
    for exponent in range(first, first - _DIGITS, -1):
        for step in (10.0**exponent, 10.0**exponent / 2):
            for count in (math.floor(value / step), math.ceil(value / step)):
                number = round(count * step, 1 - exponent)
                yield RoundedThreshold(number, number)
    yield RoundedThreshold(value, value)


def round_dates(ordinal: float) -> Iterator[RoundedThreshold]:
    """Yield dates near a day: the starts of centuries, decades, years and months, and then that day."""
    own_year, own_month, _ = calendar_day(ordinal)
    for months in (1200, 120, 60, 12, 1):
        before = (12 * own_year + own_month - 1) // months * months
        for year, month in (divmod(before, 12), divmod(before + months, 12)):
            if abs(year) <= 9999:  # dates are written with four digits
                start = ordinal_of(year, month + 1, 1)
                yield RoundedThreshold(start, start)
    yield RoundedThreshold(ordinal, ordinal)


def round_spans(days: float) -> Iterator[RoundedThreshold]:
    """Yield spans of time near a number of days: in years, then in months, and then in days."""
    lengths = {"years": _DAYS_PER_YEAR, "months": _DAYS_PER_YEAR / 12, "days": 1.0}
    for unit, steps in (("years", (100, 10, 5, 1)), ("months", (6, 1)), ("days", (7, 10, 1))):
        for step in steps:
            exact = days / lengths[unit] / step
            for amount in (math.floor(exact) * step, math.ceil(exact) * step):
                yield RoundedThreshold(amount * lengths[unit] - _LEAP_DAYS, float(amount), unit)


class Cut(NamedTuple):
    """The best threshold of a number, before it is rounded."""

    value: float
    direction: int  # 1 if the rule should count for more from the threshold up, and −1 if below it
    gain: float


class ThresholdScan:
    """Scores every threshold of one number. A unit passes if its value is at least the threshold."""

    def __init__(self, values: np.ndarray, unit_moments: np.ndarray) -> None:
        """`values` [units] are NaN where a unit has none. Those take no part, so that having a value is no evidence."""
        (known,) = np.nonzero(np.isfinite(values))
        order = known[np.argsort(values[known], kind="stable")]
        self.values = values[order]
        self.sums_below = np.vstack([np.zeros(unit_moments.shape[1]), unit_moments[order].cumsum(axis=0)])

    def _statistics_at(self, places: np.ndarray) -> TestStatistics:
        among = self.sums_below[-1:]
        return test_statistics(among - self.sums_below[places], among)

    def best(self, direction: int, min_significance: float) -> Cut | None:
        """Return the cut in this direction that gains most, among those that are significant."""
        places = np.flatnonzero(self.values[1:] > self.values[:-1]) + 1
        statistics = self._statistics_at(places)
        (allowed,) = np.nonzero((statistics.direction == direction) & (statistics.significance >= min_significance))
        if not len(allowed):
            return None
        best = allowed[statistics.gain[allowed].argmax()]
        return Cut(float(self.values[places[best]]), direction, statistics.gain[best])

    def roundest(self, cut: Cut, thresholds: Iterator[RoundedThreshold]) -> RoundedThreshold:
        """Return the first of the thresholds that does about as well as the cut, or else the last."""
        listed = list(thresholds)
        statistics = self._statistics_at(self.values.searchsorted([threshold.value for threshold in listed]))
        min_gain = cut.gain - max(_NATS_FOR_ROUNDNESS, _SHARE_FOR_ROUNDNESS * cut.gain)
        is_good_enough = (statistics.direction == cut.direction) & (statistics.gain >= min_gain)
        return listed[is_good_enough.argmax() if is_good_enough.any() else -1]
