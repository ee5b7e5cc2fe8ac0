"""Tab-, comma- and otherwise separated text. Every name stays text."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from nsrules.data.columns import ASK_FOR_COLUMNS, by_number, header_columns
from nsrules.data.source import LONGEST_LINE, LONGEST_NAME, Reader, lines
from nsrules.errors import InputError
from nsrules.graph import Triple

Row = tuple[int, list[str]]  # line number and cells
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_SAMPLE, _TITLE_ROWS = 500, 20


def _cell(text: str) -> str:
    """In tab-separated text, spreadsheets quote whole cells; a quote anywhere else belongs to the name."""
    text = text.strip()
    quoted = _QUOTED.fullmatch(text) if text[:1] == '"' else None
    return quoted[1].replace('""', '"').strip() if quoted else text


def _split(text: Iterable[str], delimiter: str, path: Path) -> Iterator[Row]:
    """Each row, less its empty last cells."""

    def trimmed(cells: list[str]) -> list[str]:
        while cells and not cells[-1]:
            cells.pop()
        return cells

    if delimiter == "\t":
        yield from (
            (number, trimmed([_cell(cell) for cell in line.split("\t")])) for number, line in enumerate(text, start=1)
        )
        return
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    rows, number = (
        csv.reader(
            (line.rstrip(" \n") + "\n" for line in text), delimiter=delimiter, skipinitialspace=True, strict=True
        ),
        1,
    )
    try:
        for cells in rows:
            yield number, trimmed([cell.strip() for cell in cells])
            number = rows.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {number}: a quote is not closed, or text follows it ({error}).") from error


def _delimiter(sample: list[str], path: Path, reader: Reader, least: int) -> str:
    """The one separator that splits most rows into at least `least` cells."""
    fitting: list[str] = []
    # Names hold commas far more often than tabs, and spaces most often of all.
    if 2 * sum("\t" in line.strip() for line in sample) > sum(bool(line.strip()) for line in sample):
        return "\t"
    for delimiter in "\t,;|" if any(sign in line for line in sample for sign in "\t,;|") else " ":
        rows = []
        try:
            for _, cells in _split(sample, delimiter, path):
                rows += [cells] * (bool(cells) and not (len(cells) < least and cells[0].startswith("#")))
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


def read_rows(path: Path, reader: Reader, least: int = 3) -> Iterator[Row]:
    """The rows that are neither blank nor a comment."""
    text = lines(path, reader.encoding)
    sample = list(itertools.islice(text, _SAMPLE))
    for number, cells in _split(
        itertools.chain(sample, text), reader.delimiter or _delimiter(sample, path, reader, least), path
    ):
        if not cells:
            reader.dropped["blank rows"] += 1
        elif len(cells) < least and cells[0].startswith("#"):
            reader.dropped["comments"] += 1
        else:
            yield number, cells


@dataclass
class Table:
    """The triples of one file, in its order."""

    path: Path
    numbers: list[int]  # of their lines
    triples: list[Triple]
    guessed: bool  # no header said what the columns are, or whether the first row is one


def read_table(path: Path, reader: Reader) -> Table:
    rows = read_rows(path, reader)
    first = list(itertools.islice(rows, _TITLE_ROWS))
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
    table = Table(path, [], [], header is None)
    h, r, t = columns
    for number, cells in itertools.chain(first, rows):
        if cells == header:
            reader.dropped["header rows"] += 1
            continue
        if not max(columns) < len(cells) <= widest or not (cells[h] and cells[r] and cells[t]):
            raise InputError(f"{path}, line {number}: {_complaint(cells, header, widest)}")
        if max(len(cells[h]), len(cells[r]), len(cells[t])) > LONGEST_NAME:
            raise InputError(
                f"{path}, line {number}: a name is longer than {LONGEST_NAME:,} characters. Is a quote left open?"
            )
        table.numbers.append(number)
        table.triples.append((cells[h], cells[r], cells[t]))
    return table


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
    guessed = [table for table in tables if table.guessed and table.triples]
    if not guessed:
        return
    later = [triple for table in tables for triple in table.triples[table.guessed :]]
    heads, relations, tails = (Counter(triple[column] for triple in later) for column in range(3))
    entities = heads.keys() | tails.keys()
    for table in guessed if reader.header is not False and len(later) >= max(4, 2 * len(relations)) else ():
        first = table.triples[0]
        if any(name in entities or name in relations for name in first):
            continue
        if not reader.wanted:
            raise InputError(
                f"{table.path}, line {table.numbers[0]}: {', '.join(first)!r} shares no name with any other row, "
                f"so it may be a header. {ASK_FOR_COLUMNS} If it is a fact, add --no-header."
            )
        del table.triples[0], table.numbers[0]
        reader.dropped["header rows"] += 1

    # Relations are few, and unlike heads and tails, share no names with the other columns.
    fewer, more = sorted([heads, tails], key=len)
    misplaced = (
        len(relations) > 4 * len(fewer) + 10
        or len(relations.keys() & more.keys()) > len(relations) / 2 > len(fewer) / 2
    )
    if misplaced and not reader.wanted and len(relations.keys() & more.keys()) >= len(fewer.keys() & more.keys()):
        raise InputError(
            f"{guessed[0].path}: column 2 holds {len(relations):,} different names and "
            f"column {1 if fewer is heads else 3} only {len(fewer):,}, so the relation may not be in the middle. "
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
