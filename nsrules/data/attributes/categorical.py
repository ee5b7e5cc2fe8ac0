"""Classify cells that are not numbers or dates: missing values, booleans, categories, identifiers and free text."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute as pc

from nsrules.data.attributes.parsing import mask, matches
from nsrules.data.tables.raw_table import SPREADSHEET_ERRORS

MAX_CATEGORIES = 250
# Up to this many distinct values, one repeat shows a category; beyond, values must occur twice on average.
_FEW_CATEGORIES = 12
_SENTENCE_WORDS = 6  # the mean word count from which even repeated values are free text
_SENTENCE_LENGTH = 100
_MAX_CODE_SHARE = 0.02  # the fraction of a numeric column that may look like codes, such as 05
_MIN_SERIAL_NUMBERS = 100  # fewer may be years

MISSING_VALUE_MARKERS = {
    *("na", "n/a", "n.a.", "n.a", "nan", "nat", "<na>", "null", "(null)", "none", "nil", "\\n", "(blank)"),
    *("-", "--", "---", "–", "—", "?", ".", "0000-00-00", "0000-00-00 00:00:00"),
    *map(str.lower, SPREADSHEET_ERRORS),
}
_WORDS_AMONG_TEXTS = ("none", "nil", "Na", "Nan", "Nat")  # as in none, mild and severe; or sodium; or a name
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_PAIRS = ({"true", "false"}, {"yes", "no"})
# IDs are often ordered by class, so a threshold on them would leak the classes.
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|zip|(zip|post|postal).?code))|.*[a-z]I[dD]")


def _among(texts: Any, wanted: Sequence[str]) -> np.ndarray:
    return mask(pc.is_in(texts, pyarrow.array(wanted, texts.type)))


def missing_marks(texts: Any) -> np.ndarray:
    """[D] whether each text stands for a missing number or date."""
    return _among(pc.ascii_lower(texts), list(MISSING_VALUE_MARKERS))


def missing_among_texts(texts: Any, is_mark: np.ndarray, known: Sequence[str]) -> np.ndarray:
    """[D] which texts of `is_mark` also mean a missing value in a text column. The `known` categories never do."""
    values = [*_WORDS_AMONG_TEXTS, *known]
    others = texts.filter(~is_mark)
    if not known and matches(others, "[A-Z]{2,5}").any() and not are_booleans(others.to_pylist()):
        values.append("NA")  # an abbreviation among others, such as EU and SA
    return is_mark & ~_among(texts, values)


def are_codes(attribute: str, texts: Any, is_typed: bool) -> bool:
    """Whether numeric texts are identifiers, judging by the attribute's name or by digits such as leading zeros.

    If the file declares a numeric type (`is_typed`), only the name counts.
    """
    if _ID_NAME.fullmatch(attribute):
        return True
    if is_typed or not matches(texts[:1], r"\+?[\d ]+").any():
        return False
    return bool(matches(texts, r"0\d+|\+?\d{17,}|\+\d[\d ]{9,}").mean() > _MAX_CODE_SHARE)


def are_serial_numbers(values: np.ndarray, cell_count: int) -> bool:
    """Whether the distinct `values` of `cell_count` cells are integers that never repeat and have few gaps."""
    if len(values) < max(cell_count, _MIN_SERIAL_NUMBERS) or not (values == np.floor(values)).all():
        return False
    return bool(np.ptp(values) < 2 * len(values))


def are_booleans(texts: Sequence[str]) -> bool:
    """Whether the texts are true and false, or yes and no, in any letter case."""
    return bool(texts) and any(pair.issuperset(map(str.lower, texts)) for pair in _PAIRS)


def spelled_alike(texts: list[str], spellings: Sequence[str]) -> list[str]:
    """Replace each boolean by the first of the `spellings` with the same truth value, if there is one."""
    by_truth = {_TRUTHS[spelling.lower()]: spelling for spelling in reversed(spellings)}
    return [by_truth.get(_TRUTHS[text.lower()], text) if text.lower() in _TRUTHS else text for text in texts]


def merged_spellings(texts: list[str], known: Sequence[str]) -> list[str]:
    """Give one spelling to texts that differ only in whitespace or in Unicode composition."""

    def seen_as(text: str) -> str:
        return " ".join(unicodedata.normalize("NFC", text).split())

    first = {seen_as(text): text for text in reversed([*known, *texts])}
    return [first[seen_as(text)] for text in texts]


def why_no_category(texts: Any, cell_count: int) -> str | None:
    """Return why the distinct `texts` of `cell_count` cells are not categories, or None if they are."""
    words = 1 + pc.mean(pc.count_substring(texts, " ")).as_py()
    is_prose = words >= _SENTENCE_WORDS or pc.mean(pc.utf8_length(texts)).as_py() >= _SENTENCE_LENGTH
    if is_prose:
        return "free text"
    repeats = 2 * len(texts) <= cell_count or (len(texts) < cell_count and len(texts) <= _FEW_CATEGORIES)
    if not repeats:
        return "free text" if words >= 1.5 else "identifiers"
    if len(texts) > MAX_CATEGORIES:
        return f"over {MAX_CATEGORIES} categories"
    return None
