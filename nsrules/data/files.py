"""One file of any format, handed to its reader."""

from dataclasses import replace
from pathlib import Path

from nsrules.data import apoc, formats, openke
from nsrules.data.columns import neo4j_part
from nsrules.data.delimited import open_sheet
from nsrules.data.dialects import Dialect, Row, find_delimiter
from nsrules.data.frames import parquet_sheet
from nsrules.data.json_lines import JSON_LINES, json_sheet
from nsrules.data.nodes import id_part
from nsrules.data.rdf import read_rdf
from nsrules.data.reader import Reader
from nsrules.data.sheets import Sheet
from nsrules.data.source import Text, stem, suffix
from nsrules.data.tables import Table, read_sheet
from nsrules.data.vocabulary import may_be_comment
from nsrules.errors import InputError


def read_file(path: Path, reader: Reader, relation: str | None = None) -> Table:
    """The triples of a file, in its order. An edge list has the given `relation`, or else the file's name."""
    relation = relation or stem(path)
    if path.is_dir() or suffix(path) == ".parquet":
        return read_sheet(parquet_sheet(path), reader, relation)
    formats.refuse_by_suffix(path)
    if openke.is_facts_file(path) and not reader.wanted:
        return openke.read_facts(path, reader)

    text = Text.open(path, reader.encoding)
    extension = formats.rdf_extension(text)
    if extension is not None:
        return read_rdf(text, extension, reader)
    sheet = _text_sheet(text, reader)
    export = None if reader.wanted else apoc.read_export(sheet, reader)
    return export or read_sheet(sheet, reader, relation)


def _text_sheet(text: Text, reader: Reader) -> Sheet:
    ending = suffix(text.path)
    if ending in (".json", *JSON_LINES) and apoc.is_json_export(text.first_statement):
        return json_sheet(text.path, reader, apoc.as_csv_row)
    if ending in JSON_LINES:
        return json_sheet(text.path, reader)
    if reader.delimiter is None:
        formats.refuse_by_content(text)
    sheet = open_sheet(text, reader)
    lists_nodes = ":ID" in text.first_statement and neo4j_part(next(iter(sheet.sample), []), "ID") is not None
    if lists_nodes and sheet.header is None and not reader.wanted and reader.header is not False:
        raise InputError(f"{text.path} lists Neo4j nodes, and no edges. Name its folder instead.")
    return sheet


def node_sheet(path: Path, reader: Reader) -> Sheet:
    """A table of nodes, in any table format. The user's options for columns are about edges, and are unused."""
    if path.is_dir() or suffix(path) == ".parquet":
        return parquet_sheet(path)
    if suffix(path) in JSON_LINES:
        return json_sheet(path, reader)
    reader = replace(reader, columns=None, header=None)
    return open_sheet(Text.open(path, reader.encoding), reader, lambda cells, _: id_part(cells) is not None)


def _label_rows(path: Path, encoding: str | None) -> list[Row]:
    """The numbered rows of a file of labels, without blank ones and comments."""
    rows: list[Row] = []
    if suffix(path) == ".parquet":
        sheet = parquet_sheet(path)
        for block in sheet.blocks:
            cells_by_row = zip(*map(block.cells, range(sheet.width)), strict=True)
            rows += zip(block.numbers, map(list, cells_by_row), strict=True)
        return rows
    formats.refuse_by_suffix(path)
    text = Text.open(path, encoding)
    dialect = Dialect(find_delimiter(text, is_header=lambda cells, below: False, widths=(2,)))
    for number, raw in dialect.rows(text, text):
        cells = dialect.trimmed(raw)
        is_comment = len(cells) == 1 and may_be_comment(cells[0])
        if cells and not is_comment:
            rows.append((number, cells))
    return rows


def read_labels(path: Path, encoding: str | None = None) -> dict[str, str]:
    """Display labels from rows of name and label. Later columns are ignored."""
    rows = _label_rows(path, encoding)
    labelled = [(number, cells) for number, cells in rows if len(cells) > 1]
    if rows and not labelled:
        number, _ = rows[0]
        raise InputError(f"{path}, line {number}: expected a name and its label, separated by a tab or a comma.")
    labels: dict[str, str] = {}
    for number, (name, label, *_) in labelled:
        if labels.setdefault(name, label) != label:
            raise InputError(f"{path}, line {number}: {name!r} already has the label {labels[name]!r}.")
    return {name: label for name, label in labels.items() if label}
