"""The node tables of property graphs. They give labels and attributes, and no facts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from nsrules.data.attributes.cells import Origin
from nsrules.data.attributes.declared import CATEGORY, IGNORE, Heading, heading_of
from nsrules.data.reader import Reader
from nsrules.data.tables.columns import Part, neo4j_part
from nsrules.data.tables.raw_table import SPREADSHEET_ERRORS, Block, Sheet
from nsrules.errors import InputError

_ID_NAMES = ("_id", "~id", "id")
_LABEL_NAMES = ("name", "title", "label")  # the earliest that a table has is used
_CLASS_NAMES = ("_labels", "~label", "category")  # APOC's, Neptune's and KGX's names for what Neo4j calls :LABEL
_CLASS_ATTRIBUTE = "label"  # the attribute that holds Neo4j's labels
_BETWEEN_CLASSES = re.compile("[;|,]")
_BETWEEN_APOC_CLASSES = re.compile(":")
_APOC_EDGE_NAMES = ("_start", "_end", "_type")


def named_column(header: Sequence[str], names: Sequence[str]) -> int | None:
    """The column with the earliest of these names, whatever its letter case and its type, as in `Name:string`."""
    plain = [cell.partition(":")[0].lower() for cell in header]
    for name in names:
        if name in plain:
            return plain.index(name)
    return None


def id_part(header: Sequence[str]) -> Part | None:
    """The columns that identify a node, or None if these cells are no header of nodes."""
    marked = neo4j_part(header, "ID")
    if marked is not None:
        return marked
    column = named_column(header, _ID_NAMES)
    return None if column is None else Part((column,))


@dataclass
class NodeReader:
    """Reads the nodes of one table, a block at a time."""

    sheet: Sheet
    identity: Part
    reader: Reader
    headings: dict[int, Heading] = field(init=False)  # of the columns that hold attributes

    def __post_init__(self) -> None:
        header = self.sheet.column_names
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

    def _heading(self, column: int) -> Heading:
        header = self.sheet.column_names[column]
        heading = heading_of(header)
        if column in self.class_columns:
            if heading.attribute.lower() == "category":
                return Heading(heading.attribute, CATEGORY, _BETWEEN_CLASSES)
            is_apoc = heading.attribute.startswith("_")
            return Heading(_CLASS_ATTRIBUTE, CATEGORY, _BETWEEN_APOC_CLASSES if is_apoc else _BETWEEN_CLASSES)
        is_unnamed = not heading.attribute or not (self.sheet.header or self.sheet.column_names)[column]
        if is_unnamed or header.partition(":")[0] in _APOC_EDGE_NAMES:
            return Heading(header, IGNORE)
        if heading.attribute == _CLASS_ATTRIBUTE and self.class_columns:
            return heading._replace(attribute=f"{_CLASS_ATTRIBUTE}_property")
        return heading

    @property
    def uses(self) -> dict[int, str]:
        """What the columns that identify and name a node are used as, by index."""
        uses = dict.fromkeys(self.identity.columns, "id")
        if self.label_column is not None:
            uses.setdefault(self.label_column, "label")
        return uses

    def read(self, block: Block) -> None:
        names = self._names(block)
        labels = [""] * len(names) if self.label_column is None else block.cells(self.label_column)
        kept = []
        for row, (number, name, label) in enumerate(zip(block.numbers, names, labels, strict=True)):
            if number in block.hashed and name not in self.reader.codes.of:
                self.reader.dropped["comments"] += 1
            elif not name:
                raise InputError(f"{self.sheet.where(number)}: the node's ID is missing. Fill it in or remove the row.")
            elif name in self.reader.nodes:
                self.reader.dropped["repeated nodes"] += 1
            else:
                self.reader.nodes.add(name)
                kept.append(row)
                if label and label not in SPREADSHEET_ERRORS:
                    self.reader.labels[name] = label
        if len(kept) < len(names):
            block = block.only(kept)
        self._gather(block, [names[row] for row in kept])

    def _names(self, block: Block) -> list[str]:
        """Edges give a composite ID either in several columns, or in one with its values run together."""
        names = self.identity.names(block)
        if len(self.identity.columns) == 1:
            return names
        run_together = self.identity.names(block, separator="")
        return [
            name if name in self.reader.codes.of else other for name, other in zip(names, run_together, strict=True)
        ]

    def _gather(self, block: Block, names: list[str]) -> None:
        gatherer = self.reader.gatherer
        rows = gatherer.rows(Origin(self.sheet.place, "node properties", self.sheet.unit), names, block.numbers)
        header = self.sheet.column_names
        for column, heading in self.headings.items():
            gatherer.add_column(header[column], heading, rows, block, column)


def read_nodes(sheet: Sheet, reader: Reader) -> bool:
    """Take a node table's labels and attributes, once the edges are read. Returns False if no column holds IDs."""
    identity = id_part(sheet.column_names)
    if identity is None:
        return False
    nodes = NodeReader(sheet, identity, reader)
    for block in sheet.blocks:
        nodes.read(block)
    uses = nodes.uses | dict.fromkeys(nodes.headings, "attribute")
    reader.note_columns(sheet.place, ((name, uses.get(index)) for index, name in enumerate(sheet.column_names)))
    return True
