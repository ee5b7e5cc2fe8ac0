"""Check that the columns of files without a recognised header are plausible as head, relation and tail."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nsrules.data.attributes import syntax
from nsrules.data.reader import Reader
from nsrules.data.tables import header_names
from nsrules.data.tables.columns import ASK_FOR_COLUMNS
from nsrules.data.tables.triples import TripleTable
from nsrules.errors import InputError

HEAD, RELATION, TAIL = range(3)
_MIN_ROWS = 4  # rows needed to judge a column by its cells


@dataclass
class _Columns:
    """The sets of names that occur as heads, as relations and as tails."""

    names: list[str]  # by code
    present: np.ndarray  # [3, names]
    rows: int

    @classmethod
    def of(cls, parts: list[np.ndarray], names: list[str]) -> "_Columns":
        present = np.zeros((3, len(names)), bool)
        for triples in parts:
            for part in (HEAD, RELATION, TAIL):
                present[part, triples[:, part]] = True
        return cls(names, present, sum(map(len, parts)))

    def count(self, part: int) -> int:
        return int(self.present[part].sum())

    def shared(self, part: int, other: int) -> int:
        return int((self.present[part] & self.present[other]).sum())

    def _names(self, part: int) -> Iterator[str]:
        return map(self.names.__getitem__, np.flatnonzero(self.present[part]))

    def all_match(self, part: int, pattern: re.Pattern[str]) -> bool:
        return all(map(pattern.fullmatch, self._names(part)))


def check_headerless(tables: list[TripleTable], reader: Reader) -> None:
    """Raise if the headerless files of a graph are implausible as triples, and drop unrecognised header rows."""
    headerless = [table for table in tables if table.is_headerless and len(table.triples)]
    if not headerless:
        return
    names = list(reader.encoder.codes)
    if all(
        not table.is_edge_list and names[table.triples[0, RELATION]] in reader.known_relations for table in headerless
    ):
        return  # each first row is a fact, with its relation in the middle
    below_first_rows = _Columns.of(
        [table.triples[1:] if table.is_headerless else table.triples for table in tables], names
    )
    if reader.header is not False:
        for table in headerless:
            _check_first_row(table, below_first_rows, reader)
    if reader.wanted:
        return

    edge_lists = [table for table in headerless if table.is_edge_list]
    if edge_lists and sum(len(table.triples) for table in tables) == 1:
        raise InputError(
            f"{headerless[0].place}, line {headerless[0].numbers[0]}: a head, a relation or a tail is missing."
        )
    for table in edge_lists:
        _check_values(table, _Columns.of([table.triples], names))
    others = [table for table in headerless if not table.is_edge_list]
    if others:
        columns = _Columns.of([table.triples for table in tables if not table.is_edge_list], names)
        largest = max(others, key=lambda table: len(table.triples))
        _check_values(largest, columns)
        _check_middle(largest, columns)


def _parts_in_file(table: TripleTable) -> list[int]:
    return [HEAD, TAIL] if table.is_edge_list else [HEAD, RELATION, TAIL]


def _check_first_row(table: TripleTable, below: _Columns, reader: Reader) -> None:
    """Handle a first row that shares no name with any other row, and so may be an unrecognised header.

    Drop it if the user numbered the columns, or if it is text above an edge list of integers. Otherwise raise.
    """
    parts = _parts_in_file(table)
    codes = table.triples[0, parts]
    if below.rows == 0 or below.present[:, codes].any():
        return
    first = [below.names[code] for code in codes]
    relations_repeat = below.rows >= max(_MIN_ROWS, 2 * below.count(RELATION))
    if not relations_repeat and sum(map(header_names.is_header_word, first)) < 2:
        return
    is_text_above_numbers = False
    if table.is_edge_list:
        if any(map(syntax.INTEGER.fullmatch, first)):
            return
        is_text_above_numbers = all(below.all_match(part, syntax.INTEGER) for part in parts)
    if not (reader.wanted or is_text_above_numbers):
        example = f" For an edge list that is --columns {first[0]},,{first[1]}." if table.is_edge_list else ""
        raise InputError(
            f"{table.place}, line {table.numbers[0]}: {', '.join(first)!r} shares no name with any other row, "
            f"so it may be a header. {ASK_FOR_COLUMNS}{example} If it is a fact, add --no-header."
        )
    table.drop_rows(np.arange(len(table.triples)) == 0, "header rows", reader)


def _counts_rows(table: TripleTable, part: int, columns: _Columns) -> bool:
    """Whether the integers of a column rise by one from each row to the next."""
    codes = table.triples[:, part]
    if len(codes) < _MIN_ROWS:
        return False
    first = int(columns.names[codes[0]])
    return all(columns.names[code] == str(first + row) for row, code in enumerate(codes))


def _kind_of_value(table: TripleTable, part: int, columns: _Columns) -> str | None:
    """Describe what a column seems to hold, or return None if it holds names.

    Numbers and times count as names if the entities at the other end of the facts are written the same way.
    """
    other_ends = [end for end in (HEAD, TAIL) if end != part]

    def stands_out(pattern: re.Pattern[str]) -> bool:
        return columns.all_match(part, pattern) and not all(columns.all_match(end, pattern) for end in other_ends)

    if stands_out(syntax.TIME):
        return "times"
    if not columns.all_match(part, syntax.NUMBER):
        return None
    if not columns.all_match(part, syntax.INTEGER):
        is_linked = part != RELATION and columns.shared(HEAD, TAIL) > columns.count(part) / 2
        return None if is_linked else "weights"
    if (part == RELATION or stands_out(syntax.INTEGER)) and _counts_rows(table, part, columns):
        return "row numbers"
    if part != RELATION and not table.is_edge_list and stands_out(syntax.INTEGER):
        # Next to two text columns, integers are entities only if the middle column has few names, as relations do.
        middle = columns.count(RELATION)
        middle_has_many = middle >= _MIN_ROWS and (middle > columns.count(part) or 3 * middle > columns.rows)
        if middle_has_many and not columns.all_match(RELATION, syntax.INTEGER):
            return "weights, times or row numbers"
    return None


def _check_values(table: TripleTable, columns: _Columns) -> None:
    if columns.rows < 2:
        return
    parts = _parts_in_file(table)
    numbers = list(range(1, len(parts) + 1))
    for number, part in zip(numbers, parts, strict=True):
        kind = _kind_of_value(table, part, columns)
        if kind is None:
            continue
        if table.is_edge_list:
            advice = "If they are names, add --columns 1,,2."
        else:
            head, tail = (other for other in numbers if other != number)
            advice = f"If the rest is an edge list, add --columns {head},,{tail}. If they are names, --columns 1,2,3."
        raise InputError(f"{table.place}: column {number} seems to hold {kind}, and not names. {advice}")


def _holds_the_relations(end: int, columns: _Columns) -> bool:
    """Whether the first or last column is more like relations than the middle one.

    A relation column has few distinct names and, unlike heads and tails, shares none with the other columns.
    """
    other_end = TAIL if end == HEAD else HEAD
    middle = columns.count(RELATION)
    own = columns.count(end)
    middle_shared = columns.shared(RELATION, other_end)
    own_shared = columns.shared(end, other_end)
    if middle_shared < own_shared:
        return False
    if middle > 4 * own + 10:
        return True
    if middle_shared > own_shared and 4 * middle_shared >= middle and columns.rows >= _MIN_ROWS:
        # Entities and relations that are both numbered from 0 share names by accident.
        return middle > own or not columns.all_match(RELATION, syntax.INTEGER)
    # A few heads with many different relations are common in small graphs. A few tails are not.
    min_names = 6 if end == TAIL else 16
    rarely_repeat = columns.rows < 3 * middle or middle > max(30, 2 * own)
    return own_shared == 0 and own > 1 and middle >= max(min_names, 1.5 * own) and rarely_repeat


def _check_middle(table: TripleTable, columns: _Columns) -> None:
    for end in sorted((TAIL, HEAD), key=columns.count):
        if _holds_the_relations(end, columns):
            order = "1,3,2" if end == TAIL else "2,1,3"
            raise InputError(
                f"{table.place}: column 2, with {columns.count(RELATION):,} different names, is more like entities "
                f"than column {end + 1}, with {columns.count(end):,}, so the relation may not be in the middle. "
                f"{ASK_FOR_COLUMNS.removesuffix('.')}, such as --columns {order}, or 1,2,3 if it is."
            )
