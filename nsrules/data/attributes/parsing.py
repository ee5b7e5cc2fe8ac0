"""Texts read as numbers or as dates, in each of the two ways that people write those."""

import re
from collections import Counter
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pyarrow
import pyarrow.compute as pc

from nsrules.data.attributes import syntax
from nsrules.data.attributes.declared import COMMA, POINT

_BARE = "[-+.,0-9eE]+"
_UNITS_WITH_A_POINT = ("$", "US$", "£")
_EPOCH = date(1970, 1, 1).toordinal()


class Readings(NamedTuple):
    """How D texts read as one type."""

    by_way: dict[str, np.ndarray]  # two arrays [D] of values, with NaN where a text cannot be read that way
    resembles: np.ndarray  # [D] the text is evidently meant as this type, even if it cannot be read

    @property
    def differ(self) -> np.ndarray:
        """[D] whether a text can be read both ways, with different results."""
        first, second = self.by_way.values()
        return (first != second) & ~np.isnan(first) & ~np.isnan(second)

    def only(self, way: str) -> np.ndarray:
        """[D] whether a text can be read this way and not the other."""
        first, second = self.by_way.values()
        return (np.isnan(first) != np.isnan(second)) & ~np.isnan(self.by_way[way])


def mask(booleans: Any) -> np.ndarray:
    """Turn an Arrow array of booleans into NumPy's."""
    return booleans.to_numpy(zero_copy_only=False, writable=True)


def matches(texts: Any, pattern: str) -> np.ndarray:
    """[D] whether each text matches the whole pattern, which is in the syntax of RE2."""
    return mask(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def _read_with_marks(texts: Any, grouping: str, decimal: str) -> np.ndarray:
    fits = matches(texts, f"[-+]?{syntax.digits(grouping, decimal)}")
    plain = pc.replace_substring(texts.filter(fits), grouping, "")
    if decimal != ".":
        plain = pc.replace_substring(plain, decimal, ".")
    values = np.full(len(texts), np.nan)
    values[fits] = plain.cast(pyarrow.float64()).to_numpy()
    values[np.isinf(values)] = np.nan
    return values


def _undecorated(text: str) -> tuple[str, str]:
    """Return a number without its spaces, brackets and unit, and that unit. Both are empty if it is no number."""
    parts = syntax.NUMBER.fullmatch(text)
    if parts is None:
        return "", ""
    is_negative = parts["sign"] not in ("", "+") or parts["inner_sign"] or parts["bracket"] or parts["last_sign"]
    digits = re.sub(r"[\s'’]", "", parts["digits"])
    return f"-{digits}" if is_negative else digits, parts["before"] or parts["inside"] or parts["after"] or ""


def read_numbers(texts: Any) -> Readings:
    """Read an Arrow array of texts with a decimal point, and with a decimal comma.

    All must have one unit: dollars are not read among euros, nor 0.5 among percentages.
    """
    is_decorated = ~matches(texts, _BARE)
    units = np.full(len(texts), "", object)
    if is_decorated.any():
        bare, units[is_decorated] = zip(*map(_undecorated, texts.filter(is_decorated).to_pylist()), strict=True)
        texts = pc.replace_with_mask(texts, pyarrow.array(is_decorated), pyarrow.array(bare, texts.type))
    with_point = _read_with_marks(texts, ",", ".")
    with_comma = _read_with_marks(texts, ".", ",")
    resembles = ~np.isnan(with_point) | ~np.isnan(with_comma)

    tally = Counter(filter(None, units[is_decorated & resembles]))
    if tally:
        ((unit, count),) = tally.most_common(1)
        if 2 * count < resembles.sum() and unit == "%":
            unit = ""
        has_that_unit = units == unit
        if unit != "%":
            has_that_unit |= units == ""
        with_point[~has_that_unit] = np.nan
        with_comma[~has_that_unit] = np.nan
        if unit in _UNITS_WITH_A_POINT:
            with_comma[~np.isnan(with_point)] = np.nan
    return Readings({POINT: with_point, COMMA: with_comma}, resembles)


def _ordinals(years: np.ndarray, months: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Return each date's `toordinal`, or NaN if the calendar has no such day. An unknown month is 0."""
    month = ((years - 1970) * 12 + months - 1).astype("datetime64[M]")
    day = month.astype("datetime64[D]") + (days - 1)
    exists = (months > 0) & (day.astype("datetime64[M]") == month)
    return np.where(exists, day.astype(np.int64) + _EPOCH, np.nan)


def _read_with_pattern(texts: Any, pattern: str) -> np.ndarray:
    parts = pc.extract_regex(texts, f"^{pattern}$")
    fits = mask(parts.is_valid())
    parts = parts.filter(fits)
    spellings = pyarrow.array(list(syntax.MONTHS), texts.type)
    month_ids = pc.index_in(parts.field("month"), spellings).fill_null(len(spellings))
    months = np.array([*syntax.MONTHS.values(), 0])[month_ids.to_numpy()]
    days = pc.ascii_lpad(parts.field("day"), 1, "1")  # a month stands for its first day
    values = np.full(len(texts), np.nan)
    values[fits] = _ordinals(parts.field("year").cast("int64").to_numpy(), months, days.cast("int64").to_numpy())
    return values


def read_dates(texts: Any, takes_years: bool = False) -> Readings:
    """Read an Arrow array of texts with the day before the month, and after it. ISO dates read the same both ways.

    With `takes_years`, a year alone stands for its first day.
    """
    texts = pc.ascii_lower(texts)
    if takes_years:
        texts = pc.replace_substring_regex(texts, r"^([-+]?\d{4})(?:z|[-+]\d\d:\d\d)?$", r"\1-01")
    values = np.full(len(texts), np.nan)
    for pattern in (*syntax.UNAMBIGUOUS_DATES, syntax.COMPACT_DATE):
        unread = np.isnan(values)
        values[unread] = _read_with_pattern(texts.filter(unread), pattern)

    unread = np.isnan(values)
    rest = texts.filter(unread)
    resembles = ~unread
    resembles[unread] = matches(rest, syntax.DATE_WITHOUT_CENTURY)
    by_way = {}
    for way, pattern in syntax.DATES_BY_ORDER.items():
        by_way[way] = values.copy()
        by_way[way][unread] = _read_with_pattern(rest, pattern)
        resembles |= ~np.isnan(by_way[way])
    return Readings(by_way, resembles)
