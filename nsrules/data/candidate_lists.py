"""Read a user's list of candidate answers: names or labels, one per line or in one column of a table."""

import csv
import os
import unicodedata
from collections.abc import Iterable
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nsrules.data.dataset import Dataset
from nsrules.data.formats import detection
from nsrules.data.formats.dialects import DELIMITERS, unquoted
from nsrules.data.formats.frames import open_parquet
from nsrules.data.formats.text import TextFile, explaining_os_errors, suffix
from nsrules.data.tables.raw_table import may_be_comment, normalized
from nsrules.errors import InputError
from nsrules.graph.names import Names
from nsrules.util.display import abridged, counted
from nsrules.util.progress import log

_HEADERS = ("id", "name", "label", "entity", "candidate", "candidates")
_ADVICE = "Write one name or label on each line."

Column = list[str]


class CandidateFile(NamedTuple):
    """A file of candidates with its encoding."""

    path: str | os.PathLike[str]
    encoding: str | None = None


class AllowedAnswers(NamedTuple):
    """The ids that may be answers, each in ascending order."""

    entities: np.ndarray
    relations: np.ndarray  # for a query that asks for the relation


def allowed_answers(candidates: Any, data: Dataset) -> AllowedAnswers | None:
    """Look up `candidates`, which is a file, a list of names or a data frame. Return None if it is None.

    A long list seldom matches a graph exactly, so unknown names are skipped with a warning.
    """
    if candidates is None:
        return None
    if isinstance(candidates, str | os.PathLike):
        candidates = CandidateFile(candidates)
    place = str(candidates.path) if isinstance(candidates, CandidateFile) else "The list of candidates"
    columns = [[_as_spelled_in(data, cell) for cell in column] for column in _columns(candidates, data)]
    texts = [text for text in dict.fromkeys(_column_of_names(columns, data, place)) if text]
    if texts and texts[0].lower() in _HEADERS and not _matching_names(texts[0], data):
        del texts[0]
    recased = _in_other_case(texts, data)
    if recased:
        text, spelling = next(iter(recased.items()))
        count = counted(len(recased), "candidate")
        log.warning("Taking %s in the graph's own spelling, such as %r for %r", count, spelling, text)
        texts = list(dict.fromkeys(recased.get(text, text) for text in texts))
    unknown = [text for text in texts if not _matching_names(text, data)]
    if len(unknown) == len(texts):
        example = f", such as {unknown[0]!r:.80}" if unknown else ""
        raise InputError(f"{place} holds no name or label that the graph has{example}. Write one on each line.")
    if unknown:
        share = f"{len(unknown):,} of {counted(len(texts), 'candidate')}"
        log.warning("Passing over %s that the graph lacks: %s", share, _some(unknown))
    shared = [text for text in texts if len(data.entities.matching_ids(text)) > 1]
    if shared:
        log.warning("Several entities have the label %s, and all are candidates. Use names to choose", _some(shared))
    return AllowedAnswers(_ids(texts, data.entities), _ids(texts, data.relations))


def _as_spelled_in(data: Dataset, text: str) -> str:
    """Return the variant of `text` that the graph has: unchanged, without angle brackets, or Unicode-normalised."""
    bare = text.removeprefix("<").removesuffix(">")
    spellings = chain((text, bare), (unicodedata.normalize(form, bare) for form in ("NFC", "NFD", "NFKC")))
    return next((spelling for spelling in spellings if _matching_names(spelling, data)), text)


def _in_other_case(texts: Iterable[str], data: Dataset) -> dict[str, str]:
    """Map each unknown text to the entity name or label that differs only in case or spaces, if that is unique."""
    unknown = {text: normalized(text) for text in texts if text and not _matching_names(text, data)}
    if not unknown:
        return {}
    spellings: dict[str, set[str]] = {form: set() for form in unknown.values()}
    for spelling in (*data.entities.names, *data.entities.labels.values()):
        spellings.get(normalized(spelling), set()).add(spelling)
    return {text: min(spellings[form]) for text, form in unknown.items() if len(spellings[form]) == 1}


def _some(texts: list[str]) -> str:
    return abridged([f"{text!r:.80}" for text in texts])


def _ids(texts: list[str], names: Names) -> np.ndarray:
    return np.unique(np.array([index for text in texts for index in names.matching_ids(text)], np.int64))


def _matching_names(text: str, data: Dataset) -> set[str]:
    """Return the names of the entities and relations that a name or a label stands for."""
    return {names[index] for names in (data.entities, data.relations) for index in names.matching_ids(text)}


def _is_known(cell: str, data: Dataset) -> bool:
    return bool(_matching_names(_as_spelled_in(data, unquoted(cell)), data))


def _columns(candidates: Any, data: Dataset) -> list[Column]:
    if isinstance(candidates, CandidateFile):
        with explaining_os_errors(candidates.path):
            return _columns_of_file(Path(candidates.path).expanduser(), candidates.encoding, data)
    if hasattr(candidates, "columns"):  # iterating over a pandas table would give its header
        names = getattr(candidates, "column_names", candidates.columns)
        return [list(map(str, candidates[name])) for name in names]
    if not isinstance(candidates, Iterable):
        raise InputError(f"candidates must be a file or a list of names, got {candidates!r}.")
    return [list(map(str, candidates))]


def _columns_of_file(path: Path, encoding: str | None, data: Dataset) -> list[Column]:
    """Read a file of candidates as columns.

    Names may contain commas, so a file counts as a table only if most lines have a delimiter and are not known names.
    """
    if suffix(path) == ".parquet":
        raw_table = open_parquet(path)
        batches = list(raw_table.batches)
        return [[cell for batch in batches for cell in batch.cells(index)] for index in range(raw_table.width)]
    detection.refuse_by_suffix(path, _ADVICE)
    text = TextFile.open(path, encoding)
    if not _is_known(text.first_statement, data):  # a name may look like Prolog
        detection.refuse_by_content(text, _ADVICE)
    kept = [line for line in text if line.strip()]
    kept = [line for line in kept if not may_be_comment(line.strip()) or _starts_with_a_name(line, data)]
    unmatched = [line for line in kept if not _is_known(line, data)]
    for delimiter in DELIMITERS:
        if 2 * sum(delimiter in line for line in unmatched) > len(kept):
            rows = [_cells(line, delimiter) for line in kept]
            filled = [row for row in rows if any(row)]
            if len(filled) == 1 and all(_is_known(cell, data) for cell in filled[0] if cell):  # a list on one line
                return filled
            return [list(column) for column in zip_longest(*rows, fillvalue="")]
    return [[unquoted(line) for line in kept]]


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == "\t":
        return [unquoted(cell) for cell in line.split("\t")]
    (cells,) = csv.reader([line[: csv.field_size_limit()].strip()], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in cells]


def _starts_with_a_name(line: str, data: Dataset) -> bool:
    """Whether a line that looks like a comment starts with a known name, such as #tea."""
    firsts = [unquoted(line), *(_cells(line, delimiter)[0] for delimiter in DELIMITERS)]
    return any(_matching_names(first, data) for first in firsts)


def _column_of_names(columns: list[Column], data: Dataset, place: str) -> Column:
    """Return the column with the most known names.

    Any other column with many known names must refer to the same entities, as a column of labels does.
    """
    if len(columns) < 2:
        return columns[0] if columns else []
    bearers = [[_matching_names(cell, data) for cell in column] for column in columns]
    if not any(map(any, bearers)):
        recased = _in_other_case(chain(*columns), data)
        bearers = [[_matching_names(recased.get(cell, cell), data) for cell in column] for column in columns]
    counts = [len({frozenset(names) for names in column if names}) for column in bearers]
    sizes = [sum(map(len, column)) for column in bearers]  # a label may stand for several names
    best = min(range(len(columns)), key=lambda index: (-counts[index], sizes[index]))
    for other, column in enumerate(bearers):
        differs = any(one and two and not one & two for one, two in zip(bearers[best], column, strict=True))
        if differs and 2 * counts[other] > counts[best]:
            first, second = sorted([best + 1, other + 1])
            raise InputError(f"{place} has different names in columns {first} and {second}. Keep only the candidates.")
    return columns[best]
