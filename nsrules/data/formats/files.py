"""One file of any format, handed to its reader."""

import os
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from nsrules.data.formats import detection, neo4j, openke
from nsrules.data.formats.delimited import open_sheet
from nsrules.data.formats.dialects import Dialect, Row, find_delimiter
from nsrules.data.formats.frames import frame_sheet, is_parquet, parquet_sheet
from nsrules.data.formats.json_lines import JSON_LINES, json_sheet
from nsrules.data.formats.nodes import id_part
from nsrules.data.formats.rdf import read_rdf
from nsrules.data.formats.text import Text, stem, suffix
from nsrules.data.reader import Reader
from nsrules.data.tables.columns import neo4j_part
from nsrules.data.tables.raw_table import Sheet, may_be_comment
from nsrules.data.tables.triples import Table, read_sheet
from nsrules.errors import InputError

_LABEL_ADVICE = "Write a name and its label on each line, separated by a tab."


def read_file(path: Path, reader: Reader, relation: str | None = None) -> Table:
    """The triples of a file, in its order. An edge list has the given `relation`, or else the file's name."""
    relation = relation or stem(path)
    if is_parquet(path):
        return read_sheet(parquet_sheet(path), reader, relation)
    detection.refuse_by_suffix(path)
    if openke.is_facts_file(path) and not reader.wanted:
        return openke.read_facts(path, reader)

    text = Text.open(path, reader.encoding)
    extension = detection.rdf_extension(text)
    if extension is not None:
        return read_rdf(text, extension, reader)
    sheet = _text_sheet(text, reader)
    export = None if reader.wanted else neo4j.read_apoc_export(sheet, reader)
    return export or read_sheet(sheet, reader, relation)


def _text_sheet(text: Text, reader: Reader) -> Sheet:
    ending = suffix(text.path)
    if ending in (".json", *JSON_LINES) and neo4j.is_apoc_json(text.first_statement):
        return json_sheet(text.path, reader, neo4j.apoc_csv_row)
    if ending in JSON_LINES:
        return json_sheet(text.path, reader)
    if reader.delimiter is None:
        detection.refuse_by_content(text)
    sheet = open_sheet(text, reader)
    lists_nodes = ":ID" in text.first_statement and neo4j_part(next(iter(sheet.sample), []), "ID") is not None
    if lists_nodes and sheet.header is None and not reader.wanted and reader.header is not False:
        raise InputError(f"{text.path} lists Neo4j nodes, and no edges. Name its folder instead.")
    return sheet


def node_sheet(path: Path, reader: Reader) -> Sheet:
    """A table of nodes, in any table format. The user's options for columns are about edges, and are unused."""
    if is_parquet(path):
        return parquet_sheet(path)
    if suffix(path) in JSON_LINES:
        return json_sheet(path, reader)
    reader = replace(reader, columns=None, header=None)
    return open_sheet(Text.open(path, reader.encoding), reader, lambda cells, _: id_part(cells) is not None)


def _sheet_label_rows(sheet: Sheet) -> Iterator[Row]:
    """The numbered rows of a table of labels that has types. A label that is NaN, as pandas has it, is missing."""
    if sheet.width < 2:
        raise InputError(f"{sheet.place} needs a column of names and then one of labels. An index is no column.")
    for block in sheet.blocks:
        values = (block.values or block.cells)(1)
        labels = [str(value) if isinstance(value, str | Integral) else "" for value in values]
        yield from zip(block.numbers, map(list, zip(block.names(0), labels, strict=True)), strict=True)


def _text_label_rows(path: Path, encoding: str | None) -> list[Row]:
    """The numbered rows of a file of labels, without blank ones and comments."""
    rows: list[Row] = []
    detection.refuse_by_suffix(path, _LABEL_ADVICE)
    text = Text.open(path, encoding)
    if suffix(path) in (".json", *JSON_LINES):
        detection.refuse_by_content(text, _LABEL_ADVICE)
    dialect = Dialect(find_delimiter(text, is_header=lambda cells, below: False, widths=(2,)))
    for number, raw in dialect.rows(text, text):
        cells = dialect.trimmed(raw)
        is_comment = len(cells) == 1 and may_be_comment(cells[0])
        if cells and not is_comment:
            rows.append((number, cells))
    return rows


def read_labels(source: Any, encoding: str | None = None) -> dict[str, str]:
    """Display labels from a dict, or from a file or a data frame of names and labels. Later columns are ignored."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if suffix(path) != ".parquet":
            return _labels_of(_text_label_rows(path, encoding), f"{path}, line")
        sheet: Sheet | None = parquet_sheet(path)
    else:
        sheet = frame_sheet(source, "The table of labels")
    if sheet is not None:
        return _labels_of(list(_sheet_label_rows(sheet)), f"{sheet.place}, row")
    if not hasattr(source, "items"):  # a dict or a pandas Series
        raise InputError(f"names is a file, a dict or a data frame of names and labels; got {type(source).__name__}.")
    return {str(name): str(label) for name, label in source.items()}


def _labels_of(rows: list[Row], place: str) -> dict[str, str]:
    labelled = [(number, cells) for number, cells in rows if len(cells) > 1]
    if rows and not labelled:
        number, _ = rows[0]
        raise InputError(f"{place} {number}: expected a name and its label, separated by a tab or a comma.")
    labels: dict[str, str] = {}
    for number, (name, label, *_) in labelled:
        if labels.setdefault(name, label) != label:
            raise InputError(f"{place} {number}: {name!r} already has the label {labels[name]!r}.")
    return {name: label for name, label in labels.items() if label}
