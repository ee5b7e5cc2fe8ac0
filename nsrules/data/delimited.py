"""Tab-, comma- and otherwise separated text. Every name stays text."""

import csv
import itertools
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter, methodcaller
from pathlib import Path

import numpy as np

from nsrules.data.coding import blocks
from nsrules.data.columns import ASK_FOR_COLUMNS, by_number, header_columns
from nsrules.data.source import LONGEST_LINE, LONGEST_NAME, Reader, lines, plain_names
from nsrules.errors import InputError
from nsrules.graph import Triple
from nsrules.util import memory

Row = tuple[int, list[str]]  # line number and cells
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_SAMPLE, _TITLE_ROWS = 500, 20
_BYTES_A_LINE = 120  # of memory, at the peak of reading


def _cell(text: str) -> str:
    """In tab-separated text, spreadsheets quote whole cells; a quote anywhere else belongs to the name."""
    text = text.strip()
    quoted = _QUOTED.fullmatch(text) if text[:1] == '"' else None
    return quoted[1].replace('""', '"').strip() if quoted else text


def _split(text: Iterable[str], delimiter: str, path: Path) -> Iterator[Row]:
    """Each row, its cells not yet cleaned."""
    if delimiter == "\t":
        return enumerate(map(methodcaller("split", "\t"), text), start=1)
    return _split_quoted(text, delimiter, path)


def _split_quoted(text: Iterable[str], delimiter: str, path: Path) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    trimmed = (line.rstrip(" \n") + "\n" for line in text)
    rows, number = csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, strict=True), 1
    try:
        for cells in rows:
            yield number, cells
            number = rows.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {number}: a quote is not closed, or text follows it ({error}).") from error


def _cleaned(cells: Sequence[str], delimiter: str) -> list[str]:
    return list(map(_cell if delimiter == "\t" and '"' in "".join(cells) else str.strip, cells))


def _tidy(rows: Iterable[Row], delimiter: str, least: int, dropped: Counter[str]) -> Iterator[Row]:
    """The rows that are neither blank nor a comment, cleaned, and less their empty last cells."""
    for number, raw in rows:
        cells = _cleaned(raw, delimiter)
        while cells and not cells[-1]:
            cells.pop()
        if not cells:
            dropped["blank rows"] += 1
        elif len(cells) < least and cells[0].startswith("#"):
            dropped["comments"] += 1
        else:
            yield number, cells


def _delimiter(sample: list[str], path: Path, reader: Reader, least: int) -> str:
    """The one separator that splits most rows into at least `least` cells."""
    fitting: list[str] = []
    # Names hold commas far more often than tabs, and spaces most often of all.
    if 2 * sum("\t" in line.strip() for line in sample) > sum(bool(line.strip()) for line in sample):
        return "\t"
    for delimiter in "\t,;|" if any(sign in line for line in sample for sign in "\t,;|") else " ":
        try:
            rows = [cells for _, cells in _tidy(_split(sample, delimiter, path), delimiter, least, Counter())]
        except InputError:  # the sample may end inside a quote; a real fault shows when the file is read
            rows = [line.split(delimiter) for line in sample if line.strip()]
        if any(header_columns(cells, reader) for cells in rows[:_TITLE_ROWS] if len(cells) >= least):
            return delimiter
        fits = sum(len(cells) == least if delimiter == " " else len(cells) >= least for cells in rows)
        if fits and 2 * fits >= len(rows):
            fitting.append(delimiter)
        if fitting == ["\t"]:
            break
    if len(fitting) > 1:
        raise InputError(
            f"{path} could be separated by {' or by '.join(map(repr, fitting))}. Say which with --delimiter."
        )
    return fitting[0] if fitting else max("\t,;|", key=lambda delimiter: sum(delimiter in line for line in sample))


def _open(path: Path, reader: Reader, least: int) -> tuple[Iterator[Row], str]:
    text = lines(path, reader.encoding)
    sample = list(itertools.islice(text, _SAMPLE))
    expected_lines = path.stat().st_size * len(sample) // (1 + sum(max(len(line.encode()), 16) for line in sample))
    memory.require(_BYTES_A_LINE * expected_lines, f"Reading {path}")
    delimiter = reader.delimiter or _delimiter(sample, path, reader, least)
    return _split(itertools.chain(sample, text), delimiter, path), delimiter


def read_rows(path: Path, reader: Reader, least: int = 3) -> Iterator[Row]:
    """The rows that are neither blank nor a comment."""
    return _tidy(*_open(path, reader, least), least, reader.dropped)


@dataclass
class Table:
    """The triples of one file, in its order."""

    path: Path
    numbers: np.ndarray  # of their lines
    triples: np.ndarray  # [F, 3] in the reader's codes
    guessed: bool  # no header said what the columns are, or whether the first row is one


def read_table(path: Path, reader: Reader) -> Table:
    rows, delimiter = _open(path, reader, 3)
    first = list(itertools.islice(_tidy(rows, delimiter, 3, reader.dropped), _TITLE_ROWS))
    header: list[str] | None = None
    columns = by_number(reader) or [0, 1, 2]
    for index, (_, cells) in enumerate(first if reader.header is not False else ()):
        if found := header_columns(cells, reader):
            header, columns, first = cells, found, first[index + 1 :]
            reader.dropped.update({"rows above the header": index, "header rows": 1})
            break
        if (
            len(cells) >= 3
            and not cells[0].startswith("#")
            and all(len(cells) == len(later) for _, later in first[index:])
        ):
            break  # a row as wide as the table is no title
    if header is None and reader.wanted and not by_number(reader):
        seen = f" Its first row is {', '.join(first[0][1])[:200]}." if first else ""
        raise InputError(f"{path} has no header with the columns {', '.join(reader.wanted)}.{seen}")

    widest = len(header) if header else LONGEST_LINE if reader.wanted else 3
    numbers = array("i")

    def one_by_one(tidy: Iterable[Row]) -> Iterator[Triple]:
        h, r, t = columns
        for number, cells in tidy:
            if cells == header:
                reader.dropped["header rows"] += 1
                continue
            if not max(columns) < len(cells) <= widest or not (cells[h] and cells[r] and cells[t]):
                raise InputError(f"{path}, line {number}: {_complaint(cells, header, widest)}")
            if max(len(cells[h]), len(cells[r]), len(cells[t])) > LONGEST_NAME:
                raise InputError(
                    f"{path}, line {number}: a name is longer than {LONGEST_NAME:,} characters. Is a quote left open?"
                )
            numbers.append(number)
            yield cells[h], cells[r], cells[t]

    def at_once(block: list[Row]) -> Iterable[Triple]:
        """The same for a block in which every row is plainly a fact."""
        lines, cells = zip(*block, strict=True)
        if min(map(len, cells)) > max(columns) and max(map(len, cells)) <= widest:
            names = [_cleaned(list(map(itemgetter(column), cells)), delimiter) for column in columns]
            if all(map(plain_names, names)) and not (
                header and len(header) > columns[0] and header[columns[0]] in names[0]
            ):
                numbers.extend(lines)
                return zip(*names, strict=True)
        return one_by_one(_tidy(block, delimiter, 3, reader.dropped))

    triples = reader.codes.rows(
        itertools.chain(one_by_one(first), itertools.chain.from_iterable(map(at_once, blocks(rows))))
    )
    return Table(path, np.array(numbers), triples, header is None)


def _complaint(cells: list[str], header: list[str] | None, widest: int) -> str:
    row = repr(" | ".join(cells)[:100])
    if len(cells) == 1:
        advice = "Remove it if it is a title, or name the separator with --delimiter."
        return f"expected a head, a relation and a tail, found only {row}. {advice}"
    if len(cells) > widest and header:
        advice = "Put a name that holds the separator in quotes."
        return f"found {len(cells)} columns under a header of {widest}, in {row}. {advice}"
    if len(cells) > widest:
        return f"found {len(cells)} columns in {row}, and no header with the usual names. {ASK_FOR_COLUMNS}"
    return f"the head, the relation or the tail is missing in {row}. Fill it in or remove the line."


def settle_guesses(tables: list[Table], reader: Reader) -> None:
    """Where the files of one graph had no known header, check that reading them as plain triples makes sense."""
    guessed = [table for table in tables if table.guessed and len(table.triples)]
    if not guessed:
        return
    later = [table.triples[table.guessed :] for table in tables]
    present = np.zeros((3, len(reader.codes.of)), bool)  # which names stand in each column
    for triples in later:
        for found, column in zip(present, triples.T, strict=True):
            found[column] = True
    heads, relations, tails = present.sum(axis=1).tolist()
    for table in guessed if reader.header is not False and sum(map(len, later)) >= max(4, 2 * relations) else ():
        if present[:, table.triples[0]].any():
            continue
        if not reader.wanted:
            (first,) = reader.codes.triples(table.triples[:1])
            raise InputError(
                f"{table.path}, line {table.numbers[0]}: {', '.join(first)!r} shares no name with any other row, "
                f"so it may be a header. {ASK_FOR_COLUMNS} If it is a fact, add --no-header."
            )
        table.triples, table.numbers = table.triples[1:], table.numbers[1:]
        reader.dropped["header rows"] += 1

    # Relations are few, and unlike heads and tails, share no names with the other columns.
    narrow, fewer = (0, heads) if heads <= tails else (2, tails)
    like_relations, like_narrow = ((present[column] & present[2 - narrow]).sum() for column in (1, narrow))
    misplaced = relations > 4 * fewer + 10 or like_relations > relations / 2 > fewer / 2
    if misplaced and not reader.wanted and like_relations >= like_narrow:
        raise InputError(
            f"{guessed[0].path}: column 2 holds {relations:,} different names and "
            f"column {narrow + 1} only {fewer:,}, so the relation may not be in the middle. "
            f"{ASK_FOR_COLUMNS[:-1]}, such as --columns 1,3,2."
        )


def read_labels(path: Path, encoding: str | None = None) -> dict[str, str]:
    """Display labels from rows of name and label. Later columns are ignored."""
    rows = list(read_rows(path, Reader(encoding=encoding), least=2))
    if rows and all(len(cells) == 1 for _, cells in rows):
        raise InputError(f"{path}, line {rows[0][0]}: expected a name and its label, separated by a tab or a comma.")
    labels: dict[str, str] = {}
    for number, cells in rows:
        if len(cells) > 1 and labels.setdefault(cells[0], cells[1]) != cells[1]:
            raise InputError(f"{path}, line {number}: {cells[0]!r} already has the label {labels[cells[0]]!r}.")
    return {name: label for name, label in labels.items() if label}
