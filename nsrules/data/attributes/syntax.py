"""The regular expressions for numbers and dates, which all readers share.

The compiled ones recognise a single cell. `parsing.py` applies the uncompiled ones to whole columns in Arrow, so those
use only the syntax that `re` and RE2 have in common.
"""

import re

from nsrules.data.attributes.declared_types import DAY_FIRST, MONTH_FIRST


def digits(grouping: str, decimal: str) -> str:
    """Return the pattern of an unsigned number with these separators. Western and Indian grouping both match."""
    grouped = rf"[1-9]\d{{0,2}}([{grouping}]\d{{3}})+|[1-9]\d?([{grouping}]\d\d)+[{grouping}]\d{{3}}"
    return rf"((\d+|{grouped})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d{{1,3}})?"


_UNIT = r"(?:US|[ACR])?\$|[€£¥₹₩₽%]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD"
_SPACED_DIGITS = r"[1-9]\d{0,2}(?:[\s'’]\d{3})+(?:[.,]\d+)?"
NUMBER = re.compile(
    rf"(?P<sign>[-+−–]?)\s*+(?P<before>{_UNIT})?\s*+(?P<inner_sign>[-−–]?)(?P<bracket>\()?\s*+(?P<inside>{_UNIT})?\s*+"
    rf"(?P<digits>{_SPACED_DIGITS}|{digits(',', '.')}|{digits('.', ',')})"
    rf"\s*+(?P<after>{_UNIT})?(?(bracket)\))(?P<last_sign>-?)"
)
INTEGER = re.compile(r"[+-]?\d{1,100}")

_MONTH_NAMES = "january february march april may june july august september october november december"
_NAMED_MONTHS = {
    "sept": 9,
    **{name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), start=1) for length in (3, None)},
}
MONTHS = {
    **_NAMED_MONTHS,
    **{f"{number:0{width}}": number for number in range(1, 13) for width in (1, 2)},
    "##": 1,  # YAGO's unknown month
}
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?" + "(?:[ \u00a0\u202f]?[ap]m)?"
_ZONE = r"(?: ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?))?(?:\[[^\]]*\])?"  # an offset, a name such as [Europe/Oslo], or both
_ENDING = f"(?:(?:t|,? +){_CLOCK})?{_ZONE}"
_YEAR = r"(?P<year>\d{4})"
_SIGNED_YEAR = r"\+?(?P<year>-?\d{4})"
_DAY = r"(?P<day>\d\d?)"
_MONTH = r"(?P<month>\d\d?)"
_NAMED_MONTH = rf"(?P<month>{'|'.join(_NAMED_MONTHS)})\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_ORDINAL = r"(?:st|nd|rd|th|\.)?"

# These match lower-case text.
UNAMBIGUOUS_DATES = (
    rf"{_SIGNED_YEAR}[-/.]{_MONTH}[-/.]{_DAY}{_ENDING}",
    rf"{_SIGNED_YEAR}-(?P<month>\d\d|##)(?P<day>)(?:-##)?",
    rf"{_YEAR}年{_MONTH}月{_DAY}日",
    rf"{_DAY}\. ?{_MONTH}\. ?{_YEAR}{_ENDING}",  # dates with dots put the day first
    rf"{_WEEKDAY}{_DAY}{_ORDINAL}[- /]{_NAMED_MONTH}[- /,]+{_YEAR}{_ENDING}",
    rf"{_WEEKDAY}{_NAMED_MONTH}[- ]{_DAY}{_ORDINAL}[- ,]+{_YEAR}{_ENDING}",
)
DATES_BY_ORDER = {
    DAY_FIRST: rf"{_DAY}[-/]{_MONTH}[-/]{_YEAR}{_ENDING}",
    MONTH_FIRST: rf"{_MONTH}[-/]{_DAY}[-/]{_YEAR}{_ENDING}",
}
DATE_WITHOUT_CENTURY = rf"(?:[0-3]?\d[-/][0-3]?\d[-/]|\d\d\.[01]\d\.|\d\d?[- ][a-z]{{3}}[- ])\d\d{_ENDING}"
COMPACT_DATE = rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)"  # not a `DATE`: one such cell is more likely a number

_ANY_DATE = "|".join([*UNAMBIGUOUS_DATES, *DATES_BY_ORDER.values(), DATE_WITHOUT_CENTURY])
DATE = re.compile(re.sub(r"\?P<\w+>", "?:", _ANY_DATE), re.IGNORECASE)  # group names may not repeat
YEAR = re.compile(r"(1\d|20)\d\d")
_UNIX_TIME = r"1\d{9}(\d{3})?"
TIME = re.compile(f"{DATE.pattern}|{_CLOCK}{_ZONE}|{_UNIX_TIME}", re.IGNORECASE)  # a date, a time of day or a timestamp


def is_value(text: str) -> bool:
    """Whether a text is written as a number or a date."""
    return bool(NUMBER.fullmatch(text) or DATE.fullmatch(text))
