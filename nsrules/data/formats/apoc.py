"""A Neo4j database as APOC exports it: nodes and relationships in one CSV or JSON Lines file."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from nsrules.data.formats.json_lines import Record
from nsrules.data.formats.nodes import NodeReader, named_column
from nsrules.data.reader import Reader
from nsrules.data.tables.columns import Layout, Part
from nsrules.data.tables.sheets import Block, Sheet
from nsrules.data.tables.triples import Table, read_columns

_JSON_RECORD = re.compile(r'\{.*"type"\s*:\s*"(node|relationship)".*\}')


def is_json_export(first_line: str) -> bool:
    return bool(_JSON_RECORD.fullmatch(first_line))


def _node_id(end: Any) -> Any:
    return end.get("id") if isinstance(end, dict) else end


def as_csv_row(record: Record) -> Record:
    """A line of the JSON export, with the columns of the CSV export."""
    properties = record.get("properties")
    if not isinstance(properties, dict):
        properties = {}
    if record.get("type") == "relationship":
        ends = {"_start": _node_id(record.get("start")), "_end": _node_id(record.get("end"))}
        return {**properties, **ends, "_type": record.get("label")}
    labels = record.get("labels")
    classes = "".join(f":{label}" for label in labels) if isinstance(labels, list) else labels
    return {**properties, "_id": record.get("id"), "_labels": classes}


def read_export(sheet: Sheet, reader: Reader) -> Table | None:
    """The relationships of an export, or None if the table is not one. An entity is named by its `_id`."""
    columns = [named_column(sheet.column_names, [name]) for name in ("_id", "_start", "_type", "_end")]
    found = [column for column in columns if column is not None]
    if len(found) < len(columns):
        return None
    identity, head, relation, tail = (Part((column,)) for column in found)
    nodes = NodeReader(sheet, identity, reader)

    def relationships() -> Iterator[Block]:
        for block in sheet.blocks:
            triples = zip(head.names(block), relation.names(block), tail.names(block), strict=True)
            is_edge = [any(triple) for triple in triples]
            nodes.read(block.only([row for row, edge in enumerate(is_edge) if not edge]))
            yield block.only([row for row, edge in enumerate(is_edge) if edge])

    edges = replace(sheet, blocks=relationships(), loose=False)
    table = read_columns(edges, Layout(head, relation, tail), reader)
    table.uses |= nodes.uses
    table.attribute_columns = list(nodes.headings)
    table.has_properties = True
    return table
