"""Whether a test divides a rule's errors better than chance would, and where a number is best cut.

A *unit* is an entity or a pair that the rule's paths pass. A test is judged as a boosted tree judges a split: by the
errors of the units that pass it, beyond their part in the errors of all.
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


class Verdicts(NamedTuple):
    """What each of some tests is worth."""

    direction: np.ndarray  # 1 where the rule should count for more among the units that pass, −1 for less, or 0
    gain: np.ndarray  # in nats, about
    surprise: np.ndarray  # minus the logarithm of Bernstein's bound on the chance of such errors by luck


def moments(errors: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    """Return [units, 5] the figures of each unit that `judge` needs the sums of."""
    return np.column_stack([errors, curvatures, errors**2, np.abs(errors), np.ones(len(errors))])


def judge(passing: np.ndarray, among: np.ndarray) -> Verdicts:
    """Judge tests by the `moments` [tests, 5] of the units that pass each, and of those `among` which it cuts."""
    errors, curvature, _, _, count = passing.T
    all_errors, all_curvature, all_squares, _, all_count = among.T
    share = (curvature / all_curvature.clip(min=1e-12)).clip(0, 1)
    excess = errors - share * all_errors
    expected_variance = curvature * (1 - share)
    # The errors may vary more than the model expects. This is their variance if the test fell on units at random.
    mean_square = all_squares / all_count.clip(min=1)
    variance = np.maximum(expected_variance, mean_square * ((1 - share) ** 2 * count + share**2 * (all_count - count)))
    # If a few hubs make up the errors of the smaller side, they could have fallen there by luck.
    smaller_side = np.where(share[:, None] < 0.5, passing, among - passing)
    typical_error = smaller_side[:, 2] / smaller_side[:, 3].clip(min=1e-12) * np.maximum(share, 1 - share)
    surprise = excess**2 / 2 / (variance + typical_error * np.abs(excess) / 3 + 0.1 * _RIDGE)
    # A test narrows a rule, or makes an exception to it. So it must set apart some answers that are given too much.
    set_apart = np.where(excess > 0, all_errors - errors, errors)
    # Newton's step alone would promise too much where a few answers were thought nearly impossible.
    gain = excess**2 / 2 / (expected_variance + np.abs(excess) / 3 + _RIDGE)
    return Verdicts(np.sign(excess) * (set_apart < 0), gain, surprise)


class Round(NamedTuple):
    """A threshold as it is printed."""

    value: float  # on the scale of the units' values
    amount: float
    unit: str = ""


def round_numbers(value: float) -> Iterator[Round]:
    """Yield numbers near a value, the roundest first."""
    first = math.ceil(math.log10(min(max(abs(value), _SMALLEST), _LARGEST))) if value else 0
    for exponent in range(first, first - _DIGITS, -1):
        for step in (10.0**exponent, 10.0**exponent / 2):
            for count in (math.floor(value / step), math.ceil(value / step)):
                number = round(count * step, 1 - exponent)
                yield Round(number, number)
    yield Round(value, value)


def round_dates(ordinal: float) -> Iterator[Round]:
    """Yield dates near a day: the starts of centuries, decades, years and months, and then that day."""
    own_year, own_month, _ = calendar_day(ordinal)
    for months in (1200, 120, 60, 12, 1):
        before = (12 * own_year + own_month - 1) // months * months
        for year, month in (divmod(before, 12), divmod(before + months, 12)):
            if abs(year) <= 9999:  # dates are written with four digits
                start = ordinal_of(year, month + 1, 1)
                yield Round(start, start)
    yield Round(ordinal, ordinal)


def round_spans(days: float) -> Iterator[Round]:
    """Yield spans of time near a number of days: in years, then in months, and then in days."""
    lengths = {"years": _DAYS_PER_YEAR, "months": _DAYS_PER_YEAR / 12, "days": 1.0}
    for unit, steps in (("years", (100, 10, 5, 1)), ("months", (6, 1)), ("days", (7, 10, 1))):
        for step in steps:
            exact = days / lengths[unit] / step
            for amount in (math.floor(exact) * step, math.ceil(exact) * step):
                yield Round(amount * lengths[unit] - _LEAP_DAYS, float(amount), unit)


class Cut(NamedTuple):
    """The best threshold of a number, before it is rounded."""

    value: float
    direction: int  # 1 if the rule should count for more from the threshold up, and −1 if below it
    gain: float


class Sweep:
    """Judges every threshold of one number. A unit passes if its value is at least the threshold."""

    def __init__(self, values: np.ndarray, unit_moments: np.ndarray) -> None:
        """`values` [units] are NaN where a unit has none. Those take no part, so that having a value is no evidence."""
        (known,) = np.nonzero(np.isfinite(values))
        order = known[np.argsort(values[known], kind="stable")]
        self.values = values[order]
        self.sums_below = np.vstack([np.zeros(unit_moments.shape[1]), unit_moments[order].cumsum(axis=0)])

    def _judge(self, places: np.ndarray) -> Verdicts:
        among = self.sums_below[-1:]
        return judge(among - self.sums_below[places], among)

    def best(self, direction: int, least_surprise: float) -> Cut | None:
        """Return the cut in this direction that gains most, of those that are surprising enough."""
        places = np.flatnonzero(self.values[1:] > self.values[:-1]) + 1
        verdicts = self._judge(places)
        (allowed,) = np.nonzero((verdicts.direction == direction) & (verdicts.surprise >= least_surprise))
        if not len(allowed):
            return None
        best = allowed[verdicts.gain[allowed].argmax()]
        return Cut(float(self.values[places[best]]), direction, verdicts.gain[best])

    def roundest(self, cut: Cut, thresholds: Iterator[Round]) -> Round:
        """Return the first of the thresholds that does about as well as the cut, or else the last."""
        listed = list(thresholds)
        verdicts = self._judge(self.values.searchsorted([threshold.value for threshold in listed]))
        least_gain = cut.gain - max(_NATS_FOR_ROUNDNESS, _SHARE_FOR_ROUNDNESS * cut.gain)
        will_do = (verdicts.direction == cut.direction) & (verdicts.gain >= least_gain)
        return listed[will_do.argmax() if will_do.any() else -1]
