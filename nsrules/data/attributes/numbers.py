"""Numbers as people and spreadsheets write them: 1234.5, 1,234.5, 1.234,5, $1 234, 12%."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute as pc

from nsrules.data.attributes import syntax
from nsrules.data.attributes.declared import COMMA, POINT
from nsrules.data.attributes.readings import Readings, matches

_BARE = "[-+.,0-9eE]+"
_UNITS_WITH_A_POINT = ("$", "US$", "£")


def _read(texts: Any, grouping: str, decimal: str) -> np.ndarray:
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
    with_point = _read(texts, ",", ".")
    with_comma = _read(texts, ".", ",")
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
