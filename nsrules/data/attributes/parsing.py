"""Parse columns of text as numbers or dates, in both notations of each.

A number has a decimal point or a decimal comma: 1234.5, 1,234.5, 1.234,5, $1 234, 12%. A date has the day or the month
first. A timestamp is parsed as the day that it names, whatever its time zone.
"""

import re
from collections import Counter
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pyarrow
import pyarrow.compute as pc

from nsrules.data.attributes import syntax
from nsrules.data.attributes.declared_types import COMMA, POINT

_BARE = "[-+.,0-9eE]+"
_UNITS_WITH_A_POINT = ("$", "US$", "£")
_EPOCH = date(1970, 1, 1).toordinal()


class ParsedValues(NamedTuple):
    """The values of D distinct texts, parsed as one type in each of its two notations."""

    by_notation: dict[str, np.ndarray]  # [D] per notation, with NaN where a text is invalid in it
    resembles: np.ndarray  # [D] whether a text looks like this type, even if it cannot be parsed

    @property
    def differ(self) -> np.ndarray:
        """[D] whether a text is valid in both notations, with different values."""
        first, second = self.by_notation.values()
        return (first != second) & ~np.isnan(first) & ~np.isnan(second)

    def only(self, notation: str) -> np.ndarray:
        """[D] whether a text is valid in this notation and not in the other."""
        first, second = self.by_notation.values()
        return (np.isnan(first) != np.isnan(second)) & ~np.isnan(self.by_notation[notation])


def mask(booleans: Any) -> np.ndarray:
    """Convert an Arrow array of booleans to NumPy."""
    return booleans.to_numpy(zero_copy_only=False, writable=True)


def matches(texts: Any, pattern: str) -> np.ndarray:
    """[D] whether each text matches the whole pattern, which is in the syntax of RE2."""
    return mask(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def _parse_with_separators(texts: Any, grouping: str, decimal: str) -> np.ndarray:
    fits = matches(texts, f"[-+]?{syntax.digits(grouping, decimal)}")
    plain = pc.replace_substring(texts.filter(fits), grouping, "")
    if decimal != ".":
        plain = pc.replace_substring(plain, decimal, ".")
    values = np.full(len(texts), np.nan)
    values[fits] = plain.cast(pyarrow.float64()).to_numpy()
    values[np.isinf(values)] = np.nan
    return values


def _undecorated(text: str) -> tuple[str, str]:
    """Return a number without its spaces, brackets and unit, and that unit. Both are empty if it is not a number."""
    parts = syntax.NUMBER.fullmatch(text)
    if parts is None:
        return "", ""
    is_negative = parts["sign"] not in ("", "+") or parts["inner_sign"] or parts["bracket"] or parts["last_sign"]
    digits = re.sub(r"[\s'’]", "", parts["digits"])
    return f"-{digits}" if is_negative else digits, parts["before"] or parts["inside"] or parts["after"] or ""


def parse_numbers(texts: Any) -> ParsedValues:
    """Parse an Arrow array of texts as numbers, with a decimal point and with a decimal comma.

    Only the most common unit is valid: dollars among euros give NaN, and so does 0.5 among percentages.
    """
    is_decorated = ~matches(texts, _BARE)
    units = np.full(len(texts), "", object)
    if is_decorated.any():
        bare, units[is_decorated] = zip(*map(_undecorated, texts.filter(is_decorated).to_pylist()), strict=True)
        texts = pc.replace_with_mask(texts, pyarrow.array(is_decorated), pyarrow.array(bare, texts.type))
    with_point = _parse_with_separators(texts, ",", ".")
    with_comma = _parse_with_separators(texts, ".", ",")
    resembles = ~np.isnan(with_point) | ~np.isnan(with_comma)

    unit_counts = Counter(filter(None, units[is_decorated & resembles]))
    if unit_counts:
        ((unit, count),) = unit_counts.most_common(1)
        if 2 * count < resembles.sum() and unit == "%":
            unit = ""
        has_that_unit = units == unit
        if unit != "%":
            has_that_unit |= units == ""
        with_point[~has_that_unit] = np.nan
        with_comma[~has_that_unit] = np.nan
        if unit in _UNITS_WITH_A_POINT:
            with_comma[~np.isnan(with_point)] = np.nan
    return ParsedValues({POINT: with_point, COMMA: with_comma}, resembles)


def _ordinals(years: np.ndarray, months: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Return each date's `toordinal`, or NaN if the calendar has no such day. An unknown month is 0."""
    month = ((years - 1970) * 12 + months - 1).astype("datetime64[M]")
    day = month.astype("datetime64[D]") + (days - 1)
    exists = (months > 0) & (day.astype("datetime64[M]") == month)
    return np.where(exists, day.astype(np.int64) + _EPOCH, np.nan)


def _parse_with_pattern(texts: Any, pattern: str) -> np.ndarray:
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


def parse_dates(texts: Any, takes_years: bool = False) -> ParsedValues:
    """Parse an Arrow array of texts as dates, day first and month first. ISO dates are the same in both.

    With `takes_years`, a year alone stands for its first day.
    """
    texts = pc.ascii_lower(texts)
    if takes_years:
        texts = pc.replace_substring_regex(texts, r"^([-+]?\d{4})(?:z|[-+]\d\d:\d\d)?$", r"\1-01")
    values = np.full(len(texts), np.nan)
    for pattern in (*syntax.UNAMBIGUOUS_DATES, syntax.COMPACT_DATE):
        unread = np.isnan(values)
        values[unread] = _parse_with_pattern(texts.filter(unread), pattern)

    unread = np.isnan(values)
    rest = texts.filter(unread)
    resembles = ~unread
    resembles[unread] = matches(rest, syntax.DATE_WITHOUT_CENTURY)
    by_notation = {}
    for notation, pattern in syntax.DATES_BY_ORDER.items():
        by_notation[notation] = values.copy()
        by_notation[notation][unread] = _parse_with_pattern(rest, pattern)
        resembles |= ~np.isnan(by_notation[notation])
    return ParsedValues(by_notation, resembles)
