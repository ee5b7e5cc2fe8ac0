"""Triples and labels from tab-separated files and from Python objects. Every name stays text."""

import numbers
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from nsrules.errors import InputError
from nsrules.graph import Triple

_COLUMN_NAMES = (
    {"head", "subject", "source", "from", "src", "start", "entity1", "node1", "headentity", "startid"},
    {"relation", "predicate", "type", "rel", "relationship", "property", "edge", "metaedge", "label", "edgetype"},
    {"tail", "object", "target", "to", "dst", "end", "entity2", "node2", "tailentity", "endid"},
)
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _cell(text: str) -> str:
    """Spreadsheets quote whole cells; a quote anywhere else belongs to the name."""
    text = text.strip()
    quoted = _QUOTED.fullmatch(text) if text[:1] == '"' else None
    return quoted[1].replace('""', '"').strip() if quoted else text


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Line number and cells of each row that is not blank, less its empty last cells."""
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if "\0" in line:
            raise InputError(f"{path}, line {number}: this is not UTF-8 text. Save the file as UTF-8.")
        cells = [_cell(text) for text in line.lstrip("\ufeff").split("\t")]  # joined files carry inner BOMs
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield number, cells


def _header_columns(cells: Sequence[Any]) -> list[int] | None:
    """Where head, relation and tail stand, if these cells are a header."""
    words = [re.sub(r"[\W_]", "", str(cell).lower()) for cell in cells]
    if sorted(words) in (["h", "r", "t"], ["o", "p", "s"]):
        return [words.index(letter) for letter in ("hrt" if "h" in words else "spo")]
    found = [[i for i, word in enumerate(words) if word in names] for names in _COLUMN_NAMES]
    return [places[0] for places in found] if all(len(places) == 1 for places in found) else None


def read_numbered(path: Path) -> list[tuple[int, Triple]]:
    """The triples of a file in its order, each with its line number."""
    triples: list[tuple[int, Triple]] = []
    header: list[str] | None = None
    columns, width = [0, 1, 2], 3
    for number, cells in _rows(path):
        if not triples and header is None and (found := _header_columns(cells)):
            header, columns, width = cells, found, len(cells)
        elif cells != header:
            if not max(columns) < len(cells) <= width or not all(cells[column] for column in columns):
                raise InputError(f"{path}, line {number}: {_complaint(cells, width)}")
            triples.append((number, (cells[columns[0]], cells[columns[1]], cells[columns[2]])))
    return triples


def _complaint(cells: list[str], width: int) -> str:
    line = "\t".join(cells)
    found = f"{len(cells)} in {line[:80]!r}"
    if len(cells) == 1:
        cause = "Separate the columns with tabs, and remove any title or comment."
    elif len(cells) > width:
        cause = "Remove the extra columns, or add a header that names head, relation and tail."
    elif "" in cells:
        found, cause = f"an empty one in {line[:80]!r}", "Fill it in or remove the line."
    else:
        cause = "Complete or remove the line."
    return f"expected {width} tab-separated columns with a head, a relation and a tail, found {found}. {cause}"


def read_triples(path: Path) -> list[Triple]:
    return [triple for _, triple in read_numbered(path)]


def read_labels(path: Path) -> dict[str, str]:
    """Display labels from rows of name and label. Later columns are ignored."""
    rows = list(_rows(path))
    if rows and all(len(cells) == 1 for _, cells in rows):
        raise InputError(f"{path}, line {rows[0][0]}: expected a name and its label, separated by a tab.")
    labels: dict[str, str] = {}
    for number, cells in rows:
        if len(cells) > 1 and labels.setdefault(cells[0], cells[1]) != cells[1]:
            raise InputError(f"{path}, line {number}: {cells[0]!r} already has the label {labels[cells[0]]!r}.")
    return {name: label for name, label in labels.items() if label}


def as_triples(rows: Any) -> list[Triple]:
    """Triples from an iterable of rows or from a pandas DataFrame."""
    if hasattr(rows, "itertuples"):
        columns = _header_columns(rows.columns)
        if columns is None and (len(rows.columns) != 3 or any(isinstance(name, str) for name in rows.columns)):
            raise InputError(f"Name the DataFrame's columns head, relation and tail; it has {list(rows.columns)}.")
        rows = rows.iloc[:, columns or [0, 1, 2]].itertuples(index=False, name=None)
    if not hasattr(rows, "__iter__"):
        raise InputError(f"Expected a path, a name, triples or a DataFrame, got {type(rows).__name__}.")
    triples = []
    for number, row in enumerate(rows, start=1):
        cells = [] if isinstance(row, str | dict | set) or not hasattr(row, "__iter__") else list(row)
        if len(cells) != 3 or not all(isinstance(cell, str | numbers.Integral) and cell != "" for cell in cells):
            raise InputError(f"Row {number}: expected a head, a relation and a tail as text or integers, got {row!r}.")
        triples.append((str(cells[0]), str(cells[1]), str(cells[2])))
    return triples
