"""Cells that are no numbers or dates: marks of a missing value, categories, identifiers and free text."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute as pc

from nsrules.data.attributes.parsing import mask, matches
from nsrules.data.tables.raw_table import SPREADSHEET_ERRORS

MOST_CATEGORIES = 250
_FEW_CATEGORIES = 12  # up to which one repeated value shows a category; beyond it, values must repeat on average
_SENTENCE_WORDS = 6  # on average, from which even repeated values are free text
_SENTENCE_LENGTH = 100
_SLIPS = 0.02  # the share of numbers that may be written like codes, such as 05
_LEAST_SERIAL_NUMBERS = 100  # fewer may be years

MISSING_MARKS = {
    *("na", "n/a", "n.a.", "n.a", "nan", "nat", "<na>", "null", "(null)", "none", "nil", "\\n", "(blank)"),
    *("-", "--", "---", "–", "—", "?", ".", "0000-00-00", "0000-00-00 00:00:00"),
    *map(str.lower, SPREADSHEET_ERRORS),
}
_WORDS_AMONG_TEXTS = ("none", "nil", "Na", "Nan", "Nat")  # as in none, mild and severe; or sodium; or a name
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_PAIRS = ({"true", "false"}, {"yes", "no"})
# IDs often follow the order of the classes, so that a threshold on them would give those away.
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|zip|(zip|post|postal).?code))|.*[a-z]I[dD]")


def _among(texts: Any, wanted: Sequence[str]) -> np.ndarray:
    return mask(pc.is_in(texts, pyarrow.array(wanted, texts.type)))


def missing_marks(texts: Any) -> np.ndarray:
    """[D] whether each text stands for a missing number or date."""
    return _among(pc.ascii_lower(texts), list(MISSING_MARKS))


def missing_among_texts(texts: Any, is_mark: np.ndarray, known: Sequence[str]) -> np.ndarray:
    """[D] which of the marks are missing values in a column of text. The `known` categories never are."""
    values = [*_WORDS_AMONG_TEXTS, *known]
    others = texts.filter(~is_mark)
    if not known and matches(others, "[A-Z]{2,5}").any() and not are_booleans(others.to_pylist()):
        values.append("NA")  # an abbreviation among others, such as EU and SA
    return is_mark & ~_among(texts, values)


def are_codes(attribute: str, texts: Any, is_typed: bool) -> bool:
    """Whether texts that read as numbers only name things, going by their attribute's name or by how they are written.

    The digits of a number that `is_typed` say nothing.
    """
    if _ID_NAME.fullmatch(attribute):
        return True
    if is_typed or not matches(texts[:1], r"\+?[\d ]+").any():
        return False
    return bool(matches(texts, r"0\d+|\+?\d{17,}|\+\d[\d ]{9,}").mean() > _SLIPS)


def are_serial_numbers(values: np.ndarray, cell_count: int) -> bool:
    """Whether some different numbers, which fill that many cells, are whole, never repeat and have few gaps."""
    if len(values) < max(cell_count, _LEAST_SERIAL_NUMBERS) or not (values == np.floor(values)).all():
        return False
    return bool(np.ptp(values) < 2 * len(values))


def are_booleans(texts: Sequence[str]) -> bool:
    """Whether the texts are true and false, or yes and no, in any letter case."""
    return bool(texts) and any(pair.issuperset(map(str.lower, texts)) for pair in _PAIRS)


def spelled_alike(texts: list[str], spellings: Sequence[str]) -> list[str]:
    """Write each boolean as the first of the `spellings` that means the same, if any does."""
    by_truth = {_TRUTHS[spelling.lower()]: spelling for spelling in reversed(spellings)}
    return [by_truth.get(_TRUTHS[text.lower()], text) if text.lower() in _TRUTHS else text for text in texts]


def merged_spellings(texts: list[str], known: Sequence[str]) -> list[str]:
    """Write alike the texts that look the same on a screen: they differ in spaces, or in how an accent is stored."""

    def seen_as(text: str) -> str:
        return " ".join(unicodedata.normalize("NFC", text).split())

    first = {seen_as(text): text for text in reversed([*known, *texts])}
    return [first[seen_as(text)] for text in texts]


def why_no_category(texts: Any, cell_count: int) -> str | None:
    """Say what some different texts are, which fill that many cells, or return None if they are categories."""
    words = 1 + pc.mean(pc.count_substring(texts, " ")).as_py()
    is_prose = words >= _SENTENCE_WORDS or pc.mean(pc.utf8_length(texts)).as_py() >= _SENTENCE_LENGTH
    if is_prose:
        return "free text"
    repeats = 2 * len(texts) <= cell_count or (len(texts) < cell_count and len(texts) <= _FEW_CATEGORIES)
    if not repeats:
        return "free text" if words >= 1.5 else "identifiers"
    if len(texts) > MOST_CATEGORIES:
        return f"over {MOST_CATEGORIES} categories"
    return None
