"""The node tables of property graphs. They give labels, and no facts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from nsrules.data.columns import Part, neo4j_part
from nsrules.data.reader import Reader
from nsrules.data.sheets import Block, Sheet
from nsrules.data.vocabulary import SPREADSHEET_ERRORS
from nsrules.errors import InputError

_ID_NAMES = ("_id", "id")
_LABEL_NAMES = ("name", "title", "label")  # the earliest that a table has is used
_CLASS_NAMES = ("_labels", "category")  # APOC's and KGX's names for what Neo4j calls :LABEL
_CLASS = re.compile(r"[^;|,]+")
_APOC_CLASS = re.compile(r"[^:]+")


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

    @property
    def uses(self) -> dict[int, str]:
        """What the columns that have a use are used as, by index."""
        uses = dict.fromkeys(self.identity.columns, "id")
        if self.label_column is not None:
            uses.setdefault(self.label_column, "label")
        return uses

    def read(self, block: Block) -> None:
        names = self._names(block)
        labels = [""] * len(names) if self.label_column is None else block.cells(self.label_column)
        for number, name, label in zip(block.numbers, names, labels, strict=True):
            if number in block.hashed and name not in self.reader.codes.of:
                self.reader.dropped["comments"] += 1
            elif not name:
                raise InputError(f"{self.sheet.where(number)}: the node's ID is missing. Fill it in or remove the row.")
            elif name in self.reader.nodes:
                self.reader.dropped["repeated nodes"] += 1
            else:
                self.reader.nodes.add(name)
                if label and label not in SPREADSHEET_ERRORS:
                    self.reader.labels[name] = label
        self._count_the_rest(block)

    def _names(self, block: Block) -> list[str]:
        """Edges give a composite ID either in several columns, or in one with its values run together."""
        names = self.identity.names(block)
        if len(self.identity.columns) == 1:
            return names
        run_together = self.identity.names(block, separator="")
        return [
            name if name in self.reader.codes.of else other for name, other in zip(names, run_together, strict=True)
        ]

    def _count_the_rest(self, block: Block) -> None:
        uses = self.uses
        for column in range(self.sheet.width):
            if column in uses:
                continue
            filled = [cell for cell in block.cells(column) if cell]
            if column in self.class_columns:
                for cell in filled:
                    pattern = _APOC_CLASS if cell.startswith(":") else _CLASS
                    self.reader.dropped["node labels"] += len(pattern.findall(cell))
            else:
                self.reader.dropped["node properties"] += len(filled)


def read_nodes(sheet: Sheet, reader: Reader) -> bool:
    """Take the labels of a node table, once the edges are read. Returns False if it has no column of IDs."""
    identity = id_part(sheet.column_names)
    if identity is None:
        return False
    nodes = NodeReader(sheet, identity, reader)
    for block in sheet.blocks:
        nodes.read(block)
    uses = nodes.uses
    reader.note_columns(sheet.place, ((name, uses.get(index)) for index, name in enumerate(sheet.column_names)))
    return True
