"""Read Neo4j data: a folder of bulk import files, or an APOC export.

In import files, an entity whose ID belongs to an ID space is named SPACE:ID. An APOC export holds both nodes and
relationships in one CSV or JSON Lines file.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nsrules.data.formats.delimited import open_delimited
from nsrules.data.formats.json_lines import Record
from nsrules.data.formats.nodes import NodeReader, named_column, read_nodes
from nsrules.data.formats.text import TextFile, stem, suffix
from nsrules.data.reader import Reader
from nsrules.data.tables.columns import ColumnLayout, PartColumns, is_neo4j_edge_header, neo4j_part
from nsrules.data.tables.header_names import NEO4J_HEADER
from nsrules.data.tables.raw_table import RawTable, RowBatch
from nsrules.data.tables.triples import TripleTable, read_columns, read_table
from nsrules.errors import InputError

_SUFFIXES = (".csv", ".tsv")
_HEADER_IN_NAME = re.compile(r"^headers?[-_. ]+|[-_. ]*headers?$", re.IGNORECASE)
_PART_IN_NAME = re.compile(r"([-_. ]+(part|data|chunk)[-_. ]*\d*|[-_. ]+\d+)$", re.IGNORECASE)
_EDGE_HEADER = re.compile(r":(START|END)_ID\b", re.IGNORECASE)
_APOC_HEADER = re.compile(r'"?_id:id\b')
_APOC_JSON_RECORD = re.compile(r'\{.*"type"\s*:\s*"(node|relationship)".*\}')


@dataclass
class ImportGroup:
    """A file that starts with a header, and the files without one that continue it."""

    first: Path
    header: str
    has_rows: bool
    parts: list[Path] = field(default_factory=list)

    @property
    def name(self) -> str:
        """`roles` for `roles-header.csv` and for `roles-part1.csv`. It is the relation of edges without :TYPE."""
        return _PART_IN_NAME.sub("", _HEADER_IN_NAME.sub("", stem(self.first))) or stem(self.first)

    def continues_in(self, path: Path) -> bool:
        name = self.name.lower()
        other = stem(path).lower()
        if not self.has_rows:
            return other.startswith(name) or _PART_IN_NAME.sub("", other).endswith(name)
        return _PART_IN_NAME.sub("", other).rstrip("0123456789") == name.rstrip("0123456789")


def import_groups(paths: list[Path], reader: Reader) -> list[ImportGroup]:
    """Find the node and edge files among `paths`, and group each header file with the files that continue it."""
    groups = []
    headerless = []
    for path in paths:
        if not path.is_file() or suffix(path) not in _SUFFIXES:
            continue
        text = TextFile.open(path, reader.encoding)
        first = text.first_statement
        if NEO4J_HEADER.search(first) and not _APOC_HEADER.match(first):
            groups.append(ImportGroup(path, first, has_rows=len(text.statements) > 1))
        else:
            headerless.append(path)
    for path in headerless:
        fitting = [group for group in groups if group.continues_in(path)]
        if fitting:
            max(fitting, key=lambda group: (not group.has_rows, len(group.name))).parts.append(path)
    for group in groups:
        if _HEADER_IN_NAME.search(stem(group.first)) and not group.has_rows and not group.parts:
            raise InputError(
                f"{group.first} is a header with no file of rows. Start their names alike, "
                f"as in {group.name}-part1{suffix(group.first)}."
            )
    return groups


def _is_header(cells: list[str], below: list[list[str]]) -> bool:
    return is_neo4j_edge_header(cells) or neo4j_part(cells, "ID") is not None


def _open(path: Path, group: ImportGroup, reader: Reader) -> RawTable:
    text = TextFile.open(path, reader.encoding)
    if path != group.first:
        text = text.under(group.header)
        reader.dropped["header rows"] -= 1  # it is counted in its own file
    raw_table = open_delimited(text, reader, _is_header)
    if raw_table.header is None:
        raise InputError(f"{group.first}: the header has neither :ID nor both :START_ID and :END_ID. Add them.")
    return replace(raw_table, is_free_text=False)


def read_import(groups: list[ImportGroup], reader: Reader) -> list[TripleTable]:
    """Read the edges and nodes of all groups. Their headers define the columns, so the user's options do not."""
    reader = replace(reader, columns=None, header=None)
    edge_groups = [group for group in groups if _EDGE_HEADER.search(group.header)]
    node_groups = [group for group in groups if group not in edge_groups]
    tables = []
    for group in edge_groups:
        for path in (group.first, *group.parts):
            tables.append(read_table(_open(path, group, reader), reader, group.name))
            reader.file_uses[path] = "edges"
    for group in node_groups:
        for path in (group.first, *group.parts):
            read_nodes(_open(path, group, reader), reader)
            reader.file_uses[path] = "nodes"
    for group in groups:
        if group.parts and not group.has_rows:
            reader.file_uses[group.first] = "header"
    return tables


def is_apoc_json(first_line: str) -> bool:
    return bool(_APOC_JSON_RECORD.fullmatch(first_line))


def _node_id(end: Any) -> Any:
    return end.get("id") if isinstance(end, dict) else end


def apoc_csv_row(record: Record) -> Record:
    """Convert a record of the JSON export to the columns of the CSV export."""
    properties = record.get("properties")
    if not isinstance(properties, dict):
        properties = {}
    if record.get("type") == "relationship":
        ends = {"_start": _node_id(record.get("start")), "_end": _node_id(record.get("end"))}
        return {**properties, **ends, "_type": record.get("label")}
    labels = record.get("labels")
    classes = "".join(f":{label}" for label in labels) if isinstance(labels, list) else labels
    return {**properties, "_id": record.get("id"), "_labels": classes}


def read_apoc_export(raw_table: RawTable, reader: Reader) -> TripleTable | None:
    """Read an APOC export, or return None if the table is not one. An entity is named by its `_id`."""
    columns = [named_column(raw_table.column_names, [name]) for name in ("_id", "_start", "_type", "_end")]
    found = [column for column in columns if column is not None]
    if len(found) < len(columns):
        return None
    identity, head, relation, tail = (PartColumns((column,)) for column in found)
    nodes = NodeReader(raw_table, identity, reader)

    def relationships() -> Iterator[RowBatch]:
        for batch in raw_table.batches:
            triples = zip(head.names(batch), relation.names(batch), tail.names(batch), strict=True)
            is_edge = [any(triple) for triple in triples]
            nodes.read(batch.only([row for row, edge in enumerate(is_edge) if not edge]))
            yield batch.only([row for row, edge in enumerate(is_edge) if edge])

    edges = replace(raw_table, batches=relationships(), is_free_text=False)
    table = read_columns(edges, ColumnLayout(head, relation, tail), reader)
    table.uses |= nodes.uses
    table.attribute_columns = list(nodes.headings)
    table.has_properties = True
    return table
