"""Dates as people and programs write them. A timestamp is read as the day that it names, whatever its time zone."""

from datetime import date
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute as pc

from nsrules.data.attributes import syntax
from nsrules.data.attributes.readings import Readings, mask, matches

_EPOCH = date(1970, 1, 1).toordinal()


def _ordinals(years: np.ndarray, months: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Return each date's `toordinal`, or NaN if the calendar has no such day. An unknown month is 0."""
    month = ((years - 1970) * 12 + months - 1).astype("datetime64[M]")
    day = month.astype("datetime64[D]") + (days - 1)
    exists = (months > 0) & (day.astype("datetime64[M]") == month)
    return np.where(exists, day.astype(np.int64) + _EPOCH, np.nan)


def _read(texts: Any, pattern: str) -> np.ndarray:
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
        values[unread] = _read(texts.filter(unread), pattern)

    unread = np.isnan(values)
    rest = texts.filter(unread)
    resembles = ~unread
    resembles[unread] = matches(rest, syntax.DATE_WITHOUT_CENTURY)
    by_way = {}
    for way, pattern in syntax.DATES_BY_ORDER.items():
        by_way[way] = values.copy()
        by_way[way][unread] = _read(rest, pattern)
        resembles |= ~np.isnan(by_way[way])
    return Readings(by_way, resembles)
