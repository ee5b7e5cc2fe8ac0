"""Extract the triples from a `RawTable`."""

import itertools
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from nsrules.data.reader import NO_TRUTH_COLUMN, Reader
from nsrules.data.tables.columns import ColumnLayout, find_layout, is_neo4j_edge_header
from nsrules.data.tables.header_names import header_key
from nsrules.data.tables.raw_table import MAX_NAME_LENGTH, SPREADSHEET_ERRORS, RawTable, RowBatch, are_names
from nsrules.data.tables.truth_columns import MarkCollector, MarkColumn, added_by_reviewer, is_from_complete
from nsrules.errors import InputError
from nsrules.graph import Triple

PARTS = ("head", "relation", "tail")


@dataclass
class TripleTable:
    """The triples of one file, in order, with what is needed to clean and check them once all files are read."""

    place: str
    triples: np.ndarray  # [F, 3] in the reader's codes
    numbers: np.ndarray  # [F] line or row numbers
    unit: str = "line"
    column_names: list[str] = field(default_factory=list)
    uses: dict[int, str] = field(default_factory=dict)  # the role of each used column, by index
    is_headerless: bool = False  # no header was recognised, so the order of the columns is assumed
    has_properties: bool = False  # its format declares the other columns to be properties of the edges
    holds_predictions: bool = False  # it was written by `complete`, and a reviewer may have marked its rows
    attribute_columns: list[int] = field(default_factory=list)  # in an export that mixes rows of nodes and of edges
    last_part: int | None = None  # in free text, the part that ends a line and may have a closing dot
    maybe_comments: dict[int, str] = field(
        default_factory=dict
    )  # by line number, each first cell that starts with # or %
    mark_columns: dict[int, MarkColumn] = field(default_factory=dict)

    @classmethod
    def of_triples(cls, place: str, triples: Iterable[Triple], reader: Reader, unit: str) -> "TripleTable":
        """Return a table of triples that need no cleaning, numbered from 1."""
        coded = reader.encoder.encode(triples)
        return cls(place, coded, np.arange(1, len(coded) + 1), unit)

    @property
    def is_edge_list(self) -> bool:
        return bool(self.uses) and "relation" not in self.uses.values()

    def named_uses(self) -> Iterator[tuple[str, str | None]]:
        """Yield each column's name and role."""
        uses = dict.fromkeys(self.attribute_columns, "attribute") | self.uses
        return ((name, uses.get(index)) for index, name in enumerate(self.column_names))

    def drop_rows(self, rows: np.ndarray, reason: str, reader: Reader) -> None:
        """Remove the rows of a mask [F], and count them as dropped for this `reason`."""
        reader.dropped[reason] += int(rows.sum())
        self.triples = self.triples[~rows]
        self.numbers = self.numbers[~rows]
        for column in self.mark_columns.values():
            column.marks = column.marks[~rows]


def read_table(raw_table: RawTable, reader: Reader, relation: str | None) -> TripleTable:
    """Find a table's columns and read its triples. `relation` is used for all rows if no column holds one."""
    return read_columns(raw_table, find_layout(raw_table, reader, relation), reader)


def read_columns(raw_table: RawTable, layout: ColumnLayout, reader: Reader) -> TripleTable:
    """Read the triples from the columns of `layout`."""
    uses = {column: use for part, use in zip(layout, PARTS, strict=True) for column in part.columns}
    others = {index: name for index, name in enumerate(raw_table.column_names) if index not in uses}
    truth = _wanted_truth_columns(raw_table, others, reader)
    # In an update of a model, a probability column alone shows that the rows are predictions.
    has_probability = "probability" in map(header_key, others.values())
    holds_predictions = is_from_complete(others.values()) or (has_probability and bool(reader.known_relations))
    if holds_predictions:
        others = {index: others[index] for index in sorted(added_by_reviewer(others).union(truth))}
    mark_collector = MarkCollector({} if reader.reads_queries else others, truth, keeps_all=holds_predictions)
    numbers = array("i")
    maybe_comments: dict[int, str] = {}

    def triples_of(batch: RowBatch) -> Iterator[Triple]:
        names = [part.names(batch) for part in layout]
        if not all(_are_valid_names(cells, raw_table) for cells in names):
            batch = _complete_rows(batch, names, raw_table, reader)
            names = [part.names(batch) for part in layout]
        numbers.extend(batch.numbers)
        maybe_comments.update(batch.maybe_comments)
        mark_collector.add(batch)
        heads, relations, tails = names
        return zip(heads, relations, tails, strict=True)

    triples = reader.encoder.encode(itertools.chain.from_iterable(map(triples_of, raw_table.batches)))
    last_use = uses.get(raw_table.width - 1)
    return TripleTable(
        raw_table.place,
        triples,
        np.array(numbers),
        raw_table.unit,
        raw_table.column_names,
        uses | dict.fromkeys(truth, "truth"),
        is_headerless=raw_table.is_free_text and raw_table.header is None,
        has_properties=is_neo4j_edge_header(raw_table.column_names),
        holds_predictions=holds_predictions,
        last_part=PARTS.index(last_use) if raw_table.is_free_text and last_use else None,
        maybe_comments=maybe_comments,
        mark_columns=mark_collector.finish(),
    )


def _wanted_truth_columns(raw_table: RawTable, others: dict[int, str], reader: Reader) -> list[int]:
    """Return the indexes of the truth columns that the user named."""
    wanted = reader.wanted_truth
    if wanted is None or wanted == NO_TRUTH_COLUMN:
        return []
    found = [index for index, name in others.items() if wanted.lower() in (name.lower(), str(index + 1))]
    if not found and others:  # in a folder, the training file often has no such column
        raise InputError(
            f"{raw_table.place} has no column {wanted!r} to mark false rows. "
            f"End --columns in one of {', '.join(others.values())} or {NO_TRUTH_COLUMN}."
        )
    return found


def _are_valid_names(cells: Sequence[str], raw_table: RawTable) -> bool:
    """Whether all cells are valid names. In free text, a spreadsheet error such as #N/A counts as missing."""
    if raw_table.is_free_text and not SPREADSHEET_ERRORS.isdisjoint(cells):
        return False
    return are_names(cells)


def _complete_rows(batch: RowBatch, names: list[list[str]], raw_table: RawTable, reader: Reader) -> RowBatch:
    """Drop the comments that lack a name from a batch. Raise for any other row that lacks one."""
    whole = []
    for row, triple in enumerate(zip(*names, strict=True)):
        number = batch.numbers[row]
        if _are_valid_names(triple, raw_table):
            whole.append(row)
        elif number in batch.maybe_comments:
            reader.dropped["comments"] += 1
        elif raw_table.is_free_text and not SPREADSHEET_ERRORS.isdisjoint(triple):
            error = next(name for name in triple if name in SPREADSHEET_ERRORS)
            raise InputError(
                f"{raw_table.where(number)}: {error} is a spreadsheet error, not a name. Fill it in or remove the row."
            )
        elif all(triple):
            raise InputError(
                f"{raw_table.where(number)}: a name is longer than {MAX_NAME_LENGTH:,} characters. "
                "Is a quote left open?"
            )
        else:
            cells = [batch.cells(column)[row] for column in range(raw_table.width)]
            raise InputError(f"{raw_table.where(number)}: {_what_is_missing(cells, raw_table.is_free_text)}")
    return batch.only(whole)


def _what_is_missing(cells: list[str], is_free_text: bool) -> str:
    if is_free_text and not any(cells[1:]):
        return (
            f"expected a head, a relation and a tail, found only {cells[0][:100]!r}. "
            "Remove it if it is a title, or name the separator with --delimiter."
        )
    shown = " | ".join(cells)[:100]
    return f"the head, the relation or the tail is missing in {shown!r}. Fill it in or remove the row."
