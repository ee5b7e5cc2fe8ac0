"""Read the node tables of property graphs, which give labels and attributes but no facts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from nsrules.data.attributes.cells import CellOrigin
from nsrules.data.attributes.declared_types import CATEGORY, IGNORE, ColumnHeader, parse_header
from nsrules.data.reader import Reader
from nsrules.data.tables.columns import PartColumns, neo4j_part
from nsrules.data.tables.raw_table import SPREADSHEET_ERRORS, RawTable, RowBatch
from nsrules.errors import InputError

_ID_NAMES = ("_id", "~id", "id")
_LABEL_NAMES = ("name", "title", "label")  # in order of preference
_CLASS_NAMES = ("_labels", "~label", "category")  # APOC's, Neptune's and KGX's names for what Neo4j calls :LABEL
_CLASS_ATTRIBUTE = "label"  # the attribute that holds Neo4j's labels
_BETWEEN_CLASSES = re.compile("[;|,]")
_BETWEEN_APOC_CLASSES = re.compile(":")
_APOC_EDGE_NAMES = ("_start", "_end", "_type")


def named_column(header: Sequence[str], names: Sequence[str]) -> int | None:
    """Return the column with the earliest of these names, ignoring case and a type suffix as in `Name:string`."""
    plain = [cell.partition(":")[0].lower() for cell in header]
    for name in names:
        if name in plain:
            return plain.index(name)
    return None


def id_part(header: Sequence[str]) -> PartColumns | None:
    """Return the columns that identify a node, or None if this is not the header of a node table."""
    marked = neo4j_part(header, "ID")
    if marked is not None:
        return marked
    column = named_column(header, _ID_NAMES)
    return None if column is None else PartColumns((column,))


@dataclass
class NodeReader:
    """Reads the nodes of one table, one batch at a time."""

    raw_table: RawTable
    identity: PartColumns
    reader: Reader
    headings: dict[int, ColumnHeader] = field(init=False)  # of the columns that hold attributes

    def __post_init__(self) -> None:
        header = self.raw_table.column_names
        marked = neo4j_part(header, "LABEL")
        named = named_column(header, _CLASS_NAMES)
        self.class_columns = list(marked.columns) if marked else []
        if named is not None and not marked:
            self.class_columns = [named]
        self.label_column = named_column(header, _LABEL_NAMES)
        if self.label_column in self.class_columns:
            self.label_column = None
        headings = {column: self._heading(column) for column in range(len(header)) if column not in self.uses}
        self.headings = {column: heading for column, heading in headings.items() if heading.declared != IGNORE}

    def _heading(self, column: int) -> ColumnHeader:
        header = self.raw_table.column_names[column]
        heading = parse_header(header)
        if column in self.class_columns:
            if heading.attribute.lower() == "category":
                return ColumnHeader(heading.attribute, CATEGORY, _BETWEEN_CLASSES)
            is_apoc = heading.attribute.startswith("_")
            return ColumnHeader(_CLASS_ATTRIBUTE, CATEGORY, _BETWEEN_APOC_CLASSES if is_apoc else _BETWEEN_CLASSES)
        is_unnamed = not heading.attribute or not (self.raw_table.header or self.raw_table.column_names)[column]
        if is_unnamed or header.partition(":")[0] in _APOC_EDGE_NAMES:
            return ColumnHeader(header, IGNORE)
        if heading.attribute == _CLASS_ATTRIBUTE and self.class_columns:
            return heading._replace(attribute=f"{_CLASS_ATTRIBUTE}_property")
        return heading

    @property
    def uses(self) -> dict[int, str]:
        """The roles of the ID and label columns, by index."""
        uses = dict.fromkeys(self.identity.columns, "id")
        if self.label_column is not None:
            uses.setdefault(self.label_column, "label")
        return uses

    def read(self, batch: RowBatch) -> None:
        names = self._names(batch)
        labels = [""] * len(names) if self.label_column is None else batch.cells(self.label_column)
        kept = []
        for row, (number, name, label) in enumerate(zip(batch.numbers, names, labels, strict=True)):
            if number in batch.maybe_comments and name not in self.reader.encoder.codes:
                self.reader.dropped["comments"] += 1
            elif not name:
                raise InputError(
                    f"{self.raw_table.where(number)}: the node's ID is missing. Fill it in or remove the row."
                )
            elif name in self.reader.nodes:
                self.reader.dropped["repeated nodes"] += 1
            else:
                self.reader.nodes.add(name)
                kept.append(row)
                if label and label not in SPREADSHEET_ERRORS:
                    self.reader.labels[name] = label
        if len(kept) < len(names):
            batch = batch.only(kept)
        self._collect(batch, [names[row] for row in kept])

    def _names(self, batch: RowBatch) -> list[str]:
        """Return the nodes' names. Edges may give a composite ID in several columns, or concatenated in one."""
        names = self.identity.names(batch)
        if len(self.identity.columns) == 1:
            return names
        run_together = self.identity.names(batch, separator="")
        return [
            name if name in self.reader.encoder.codes else other
            for name, other in zip(names, run_together, strict=True)
        ]

    def _collect(self, batch: RowBatch, names: list[str]) -> None:
        collector = self.reader.collector
        rows = collector.rows(
            CellOrigin(self.raw_table.place, "node properties", self.raw_table.unit), names, batch.numbers
        )
        header = self.raw_table.column_names
        for column, heading in self.headings.items():
            collector.add_column(header[column], heading, rows, batch, column)


def read_nodes(raw_table: RawTable, reader: Reader) -> bool:
    """Read a node table's labels and attributes, after the edges. Return False if it has no ID column."""
    identity = id_part(raw_table.column_names)
    if identity is None:
        return False
    nodes = NodeReader(raw_table, identity, reader)
    for batch in raw_table.batches:
        nodes.read(batch)
    uses = nodes.uses | dict.fromkeys(nodes.headings, "attribute")
    reader.record_columns(
        raw_table.place, ((name, uses.get(index)) for index, name in enumerate(raw_table.column_names))
    )
    return True
