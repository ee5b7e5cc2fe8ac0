"""Dates as people and programs write them. A timestamp is read as the day that it names, whatever its time zone."""

from datetime import date
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute as pc

from nsrules.data.values.declared import DAY_FIRST, MONTH_FIRST
from nsrules.data.values.readings import Readings, mask, matches

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    "sept": 9,
    **{name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), start=1) for length in (3, None)},
    **{f"{number:0{digits}}": number for number in range(1, 13) for digits in (1, 2)},
}
_CLOCK = r"(?:t|,? +)\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\pZ?[ap]m)?"
_ZONE = r" ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?)(?:\[[^\]]*\])?"
_ENDING = f"(?:{_CLOCK})?(?:{_ZONE})?"
_YEAR = r"(?P<year>\d{4})"
_DAY = r"(?P<day>\d\d?)"
_MONTH = r"(?P<month>\d\d?)"
_NAMED_MONTH = r"(?P<month>[a-z]{3,9})\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_ORDINAL = r"(?:st|nd|rd|th|\.)?"

_ONE_WAY = (
    rf"\+?{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}{_ENDING}",
    rf"{_YEAR}-(?P<month>\d\d)(?P<day>)",
    rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)",
    rf"{_YEAR}年{_MONTH}月{_DAY}日",
    rf"{_DAY}\. ?{_MONTH}\. ?{_YEAR}{_ENDING}",  # those who write dots put the day first
    rf"{_WEEKDAY}{_DAY}{_ORDINAL}[- /]{_NAMED_MONTH}[- /,]+{_YEAR}{_ENDING}",
    rf"{_WEEKDAY}{_NAMED_MONTH}[- ]{_DAY}{_ORDINAL}[- ,]+{_YEAR}{_ENDING}",
)
_TWO_WAYS = {
    DAY_FIRST: rf"{_DAY}[-/]{_MONTH}[-/]{_YEAR}{_ENDING}",
    MONTH_FIRST: rf"{_MONTH}[-/]{_DAY}[-/]{_YEAR}{_ENDING}",
}
# These are dates, but do not say their century.
_SHORT_YEAR = rf"(?:\d\d?/\d\d?/\d\d|\d\d\.[01]\d\.\d\d|\d\d?[- ][a-z]{{3}}[- ]\d\d){_ENDING}"
_EPOCH = date(1970, 1, 1).toordinal()


def _ordinals(years: np.ndarray, months: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Return each date's `toordinal`, or NaN if the calendar has no such day. An unknown month is 0."""
    month = ((years - 1970) * 12 + months - 1).astype("datetime64[M]")
    day = month.astype("datetime64[D]") + (days - 1)
    exists = (years > 0) & (months > 0) & (day.astype("datetime64[M]") == month)
    return np.where(exists, day.astype(np.int64) + _EPOCH, np.nan)


def _read(texts: Any, pattern: str) -> np.ndarray:
    parts = pc.extract_regex(texts, f"^{pattern}$")
    fits = mask(parts.is_valid())
    parts = parts.filter(fits)
    month_ids = pc.index_in(parts.field("month"), pyarrow.array(list(_MONTHS), texts.type)).fill_null(len(_MONTHS))
    months = np.array([*_MONTHS.values(), 0])[month_ids.to_numpy()]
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
        texts = pc.replace_substring_regex(texts, r"^(\d{4})$", r"\1-01")
    values = np.full(len(texts), np.nan)
    for pattern in _ONE_WAY:
        unread = np.isnan(values)
        values[unread] = _read(texts.filter(unread), pattern)

    unread = np.isnan(values)
    rest = texts.filter(unread)
    resembles = ~unread
    resembles[unread] = matches(rest, _SHORT_YEAR)
    by_way = {}
    for way, pattern in _TWO_WAYS.items():
        by_way[way] = values.copy()
        by_way[way][unread] = _read(rest, pattern)
        resembles |= ~np.isnan(by_way[way])
    return Readings(by_way, resembles)
