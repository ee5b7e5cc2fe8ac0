"""Read one file of triples, nodes or labels, by dispatching on its format."""

import os
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from nsrules.data.formats import detection, neo4j, openke
from nsrules.data.formats.delimited import open_delimited
from nsrules.data.formats.dialects import Dialect, Row, find_delimiter
from nsrules.data.formats.frames import is_parquet, open_frame, open_parquet
from nsrules.data.formats.json_lines import JSON_LINES, open_json_lines
from nsrules.data.formats.nodes import id_part
from nsrules.data.formats.rdf import read_rdf
from nsrules.data.formats.text import TextFile, stem, suffix
from nsrules.data.reader import Reader
from nsrules.data.tables.columns import neo4j_part
from nsrules.data.tables.raw_table import RawTable, may_be_comment
from nsrules.data.tables.triples import TripleTable, read_table
from nsrules.errors import InputError

_LABEL_ADVICE = "Write a name and its label on each line, separated by a tab."


def read_file(path: Path, reader: Reader, relation: str | None = None) -> TripleTable:
    """Read the triples of a file, in order. The relation of an edge list is `relation`, or else the file's name."""
    relation = relation or stem(path)
    if is_parquet(path):
        return read_table(open_parquet(path), reader, relation)
    detection.refuse_by_suffix(path)
    if openke.is_facts_file(path) and not reader.wanted:
        return openke.read_facts(path, reader)

    text = TextFile.open(path, reader.encoding)
    extension = detection.rdf_extension(text)
    if extension is not None:
        return read_rdf(text, extension, reader)
    raw_table = _open_text_table(text, reader)
    export = None if reader.wanted else neo4j.read_apoc_export(raw_table, reader)
    return export or read_table(raw_table, reader, relation)


def _open_text_table(text: TextFile, reader: Reader) -> RawTable:
    ending = suffix(text.path)
    if ending in (".json", *JSON_LINES) and neo4j.is_apoc_json(text.first_statement):
        return open_json_lines(text.path, reader, neo4j.apoc_csv_row)
    if ending in JSON_LINES:
        return open_json_lines(text.path, reader)
    if reader.delimiter is None:
        detection.refuse_by_content(text)
    raw_table = open_delimited(text, reader)
    lists_nodes = ":ID" in text.first_statement and neo4j_part(next(iter(raw_table.sample), []), "ID") is not None
    if lists_nodes and raw_table.header is None and not reader.wanted and reader.header is not False:
        raise InputError(f"{text.path} lists Neo4j nodes, and no edges. Name its folder instead.")
    return raw_table


def open_node_table(path: Path, reader: Reader) -> RawTable:
    """Open a node table in any tabular format. The `columns` and `header` options apply only to edges."""
    if is_parquet(path):
        return open_parquet(path)
    if suffix(path) in JSON_LINES:
        return open_json_lines(path, reader)
    reader = replace(reader, columns=None, header=None)
    return open_delimited(TextFile.open(path, reader.encoding), reader, lambda cells, _: id_part(cells) is not None)


def _typed_label_rows(raw_table: RawTable) -> Iterator[Row]:
    """Yield the numbered rows of a typed table of labels. NaN, as pandas writes it, is a missing label."""
    if raw_table.width < 2:
        raise InputError(f"{raw_table.place} needs a column of names and then one of labels. An index is not a column.")
    for batch in raw_table.batches:
        values = (batch.values or batch.cells)(1)
        labels = [str(value) if isinstance(value, str | Integral) else "" for value in values]
        yield from zip(batch.numbers, map(list, zip(batch.names(0), labels, strict=True)), strict=True)


def _text_label_rows(path: Path, encoding: str | None) -> list[Row]:
    """Return the numbered rows of a text file of labels, without blank rows and comments."""
    rows: list[Row] = []
    detection.refuse_by_suffix(path, _LABEL_ADVICE)
    text = TextFile.open(path, encoding)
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
    """Read display labels from a dict, or from the first two columns of a file or a data frame."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if suffix(path) != ".parquet":
            return _labels_of(_text_label_rows(path, encoding), f"{path}, line")
        raw_table: RawTable | None = open_parquet(path)
    else:
        raw_table = open_frame(source, "The table of labels")
    if raw_table is not None:
        return _labels_of(list(_typed_label_rows(raw_table)), f"{raw_table.place}, row")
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
