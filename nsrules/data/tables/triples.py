"""From the rows of a table to its triples."""

import itertools
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from nsrules.data.reader import NO_TRUTH_COLUMN, Reader
from nsrules.data.tables.columns import Layout, find_layout, is_neo4j_edge_header
from nsrules.data.tables.header_names import word
from nsrules.data.tables.raw_table import LONGEST_NAME, SPREADSHEET_ERRORS, Block, Sheet, are_names
from nsrules.data.tables.truth_columns import MarkColumn, MarkWatcher, added_by_reviewer, is_from_complete
from nsrules.errors import InputError
from nsrules.graph import Triple

PARTS = ("head", "relation", "tail")


@dataclass
class Table:
    """The triples of one file in its order, with what is needed to judge them once all of a graph's files are read."""

    place: str
    triples: np.ndarray  # [F, 3] in the reader's codes
    numbers: np.ndarray  # [F] of their lines or rows
    unit: str = "line"
    column_names: list[str] = field(default_factory=list)
    uses: dict[int, str] = field(default_factory=dict)  # of the columns that have one, by index
    guessed: bool = False  # no header said what the columns are, or whether the first row is one
    has_properties: bool = False  # its format declares the other columns to be properties of the edges
    is_shortlist: bool = False  # its rows are predictions, which a reviewer may have marked
    attribute_columns: list[int] = field(default_factory=list)  # where rows of nodes stand among those of edges
    last_part: int | None = None  # in free text, the part that ends a line, and so may carry a closing dot
    hashed: dict[int, str] = field(default_factory=dict)  # by line number, the first cells that start with # or %
    mark_columns: dict[int, MarkColumn] = field(default_factory=dict)

    @classmethod
    def of_triples(cls, place: str, triples: Iterable[Triple], reader: Reader, unit: str) -> "Table":
        """A table of triples that need no judging, numbered from 1."""
        coded = reader.codes.rows(triples)
        return cls(place, coded, np.arange(1, len(coded) + 1), unit)

    @property
    def is_edge_list(self) -> bool:
        return bool(self.uses) and "relation" not in self.uses.values()

    def named_uses(self) -> Iterator[tuple[str, str | None]]:
        """Each column's name with what it is used as."""
        uses = dict.fromkeys(self.attribute_columns, "attribute") | self.uses
        return ((name, uses.get(index)) for index, name in enumerate(self.column_names))

    def leave_out(self, rows: np.ndarray, reason: str, reader: Reader) -> None:
        """Remove the rows of a mask [F], and count them."""
        reader.dropped[reason] += int(rows.sum())
        self.triples = self.triples[~rows]
        self.numbers = self.numbers[~rows]
        for column in self.mark_columns.values():
            column.marks = column.marks[~rows]


def read_sheet(sheet: Sheet, reader: Reader, relation: str | None) -> Table:
    """The triples of a table. `relation` is that of all its rows, should it have no column for one."""
    return read_columns(sheet, find_layout(sheet, reader, relation), reader)


def read_columns(sheet: Sheet, layout: Layout, reader: Reader) -> Table:
    """The triples that the columns of `layout` hold."""
    uses = {column: use for part, use in zip(layout, PARTS, strict=True) for column in part.columns}
    others = {index: name for index, name in enumerate(sheet.column_names) if index not in uses}
    truth = _wanted_truth_columns(sheet, others, reader)
    # Among the changes to a model, a probability is enough to tell predictions from facts.
    has_probability = "probability" in map(word, others.values())
    is_shortlist = is_from_complete(others.values()) or (has_probability and bool(reader.known_relations))
    if is_shortlist:
        others = {index: others[index] for index in sorted(added_by_reviewer(others).union(truth))}
    watcher = MarkWatcher({} if reader.asked else others, truth, keeps_all=is_shortlist)
    numbers = array("i")
    hashed: dict[int, str] = {}

    def triples_of(block: Block) -> Iterator[Triple]:
        names = [part.names(block) for part in layout]
        if not all(_are_whole(cells, sheet) for cells in names):
            block = _whole_rows(block, names, sheet, reader)
            names = [part.names(block) for part in layout]
        numbers.extend(block.numbers)
        hashed.update(block.hashed)
        watcher.watch(block)
        heads, relations, tails = names
        return zip(heads, relations, tails, strict=True)

    triples = reader.codes.rows(itertools.chain.from_iterable(map(triples_of, sheet.blocks)))
    last_use = uses.get(sheet.width - 1)
    return Table(
        sheet.place,
        triples,
        np.array(numbers),
        sheet.unit,
        sheet.column_names,
        uses | dict.fromkeys(truth, "truth"),
        guessed=sheet.loose and sheet.header is None,
        has_properties=is_neo4j_edge_header(sheet.column_names),
        is_shortlist=is_shortlist,
        last_part=PARTS.index(last_use) if sheet.loose and last_use else None,
        hashed=hashed,
        mark_columns=watcher.finish(),
    )


def _wanted_truth_columns(sheet: Sheet, others: dict[int, str], reader: Reader) -> list[int]:
    """The indexes of the columns that the user says mark false rows."""
    wanted = reader.wanted_truth
    if wanted is None or wanted == NO_TRUTH_COLUMN:
        return []
    found = [index for index, name in others.items() if wanted.lower() in (name.lower(), str(index + 1))]
    if not found and others:  # in a folder, the training file often has no such column
        raise InputError(
            f"{sheet.place} has no column {wanted!r} to mark false rows. "
            f"End --columns in one of {', '.join(others.values())} or {NO_TRUTH_COLUMN}."
        )
    return found


def _are_whole(cells: Sequence[str], sheet: Sheet) -> bool:
    """Whether all cells are names. In free text, a spreadsheet's error such as #N/A stands for a missing one."""
    if sheet.loose and not SPREADSHEET_ERRORS.isdisjoint(cells):
        return False
    return are_names(cells)


def _whole_rows(block: Block, names: list[list[str]], sheet: Sheet, reader: Reader) -> Block:
    """The block without its comments. Any other row that lacks a name is refused."""
    whole = []
    for row, triple in enumerate(zip(*names, strict=True)):
        number = block.numbers[row]
        if _are_whole(triple, sheet):
            whole.append(row)
        elif number in block.hashed:
            reader.dropped["comments"] += 1
        elif sheet.loose and not SPREADSHEET_ERRORS.isdisjoint(triple):
            error = next(name for name in triple if name in SPREADSHEET_ERRORS)
            raise InputError(
                f"{sheet.where(number)}: {error} is a spreadsheet's error, and no name. Fill it in or remove the row."
            )
        elif all(triple):
            raise InputError(
                f"{sheet.where(number)}: a name is longer than {LONGEST_NAME:,} characters. Is a quote left open?"
            )
        else:
            cells = [block.cells(column)[row] for column in range(sheet.width)]
            raise InputError(f"{sheet.where(number)}: {_what_is_missing(cells, sheet.loose)}")
    return block.only(whole)


def _what_is_missing(cells: list[str], loose: bool) -> str:
    if loose and not any(cells[1:]):
        return (
            f"expected a head, a relation and a tail, found only {cells[0][:100]!r}. "
            "Remove it if it is a title, or name the separator with --delimiter."
        )
    shown = " | ".join(cells)[:100]
    return f"the head, the relation or the tail is missing in {shown!r}. Fill it in or remove the row."
