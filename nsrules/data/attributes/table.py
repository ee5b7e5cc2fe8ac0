"""Read an attributes table, which has a header, a column of entities, and one column per attribute."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nsrules.data.attributes.cells import CellCollector, CellOrigin, EntityRows, ParseResult, require_few_attributes
from nsrules.data.attributes.declared_types import IGNORE, ColumnHeader, parse_header
from nsrules.data.attributes.syntax import is_value
from nsrules.data.formats import detection
from nsrules.data.formats.delimited import open_delimited
from nsrules.data.formats.dialects import DELIMITERS, Dialect, find_header
from nsrules.data.formats.frames import is_parquet, open_frame, open_parquet
from nsrules.data.formats.json_lines import JSON_LINES, open_json_lines
from nsrules.data.formats.text import TextFile, explaining_os_errors, suffix
from nsrules.data.reader import Reader
from nsrules.data.tables.header_names import header_key
from nsrules.data.tables.raw_table import SPREADSHEET_ERRORS, RawTable, RowBatch
from nsrules.errors import InputError
from nsrules.graph.names import Names

_FRAME = "The attributes table"
_SHAPE = "a header, the entity in the first column, and an attribute in each other"
_FULL_ROWS = 0.9  # a header is at least as wide as this fraction of the rows
_INDEX_HEADERS = ("", "unnamed0", "index")  # the headers of the row numbers that pandas and R write
_ENTITY_HEADERS = ("id", "entity", "name")
_ROWS_TO_SHOW_A_KEY = 20
_TOTALS = ("total", "totals", "grand total", "sum")
_LONG_HEADER = "entity,attribute,value"
# The second header of a table in long format.
_ATTRIBUTE_HEADERS = ("attribute", "property", "predicate", "variable")
_MAX_REPEAT_SHARE = 0.1  # the fraction of a wide table's rows that may repeat an entity


def _not_a_table(place: object) -> InputError:
    return InputError(f"{place} is not an attributes table, which needs {_SHAPE}.")


def _is_header(cells: list[str], below: list[list[str]]) -> bool:
    """Whether a row is a header: as wide as the table, unlike a title, or the last row above numbers or dates."""
    widths = sorted(map(len, below)) or [0]
    is_wide = len(cells) >= widths[int(_FULL_ROWS * (len(widths) - 1))]
    return len(cells) > 1 and (is_wide or (any(map(is_value, below[0])) and not any(map(is_value, cells))))


def _delimiter(text: TextFile, reader: Reader) -> str:
    """Find the delimiter that splits a header and most lines. It may differ from the delimiter of the facts."""
    lines = text.statements or text.sample
    fits = {}
    for sign in dict.fromkeys([*DELIMITERS.replace(",", ""), ",", reader.delimiter or ","]):
        rows = Dialect(sign).sample(text)
        position = find_header(rows, _is_header)
        if position is not None:
            _, header = rows[position]
            fits[sign] = (2 * sum(sign in line for line in lines) > len(lines), -position, len(header))
    if not fits:
        raise _not_a_table(text.path)
    return max(fits, key=fits.__getitem__)


def _open(source: Any, reader: Reader) -> tuple[RawTable, str | None]:
    """Return the table, and its delimiter if it is text."""
    if not isinstance(source, str | os.PathLike):
        raw_table = open_frame(_with_index_as_column(source), _FRAME)
        if raw_table is None:
            raise InputError(f"attributes is a file, or a pandas, Polars or Arrow table; got {type(source).__name__}.")
        return raw_table, None
    path = Path(source).expanduser()
    if is_parquet(path):
        return open_parquet(path, index_first=True), None
    detection.refuse_by_suffix(path, f"Save it as CSV with {_SHAPE}.")
    if suffix(path) in JSON_LINES:
        return open_json_lines(path, reader), None
    if suffix(path) in (".json", ".xml", *detection.RDF_SUFFIXES):
        raise InputError(f"{path} is not a table. Save it as CSV, Parquet or JSON Lines, with {_SHAPE}.")
    text = TextFile.open(path, reader.encoding)
    delimiter = _delimiter(text, reader)
    return open_delimited(text, replace(reader, columns=None, header=None, delimiter=delimiter), _is_header), delimiter


def _with_index_as_column(frame: Any) -> Any:
    """Turn a pandas index into the first column, if it has a name or holds text."""
    if not hasattr(frame, "reset_index") or not hasattr(frame, "columns"):
        return frame
    is_row_numbers = frame.index.name is None and frame.index.dtype.kind in "iu"
    return frame if is_row_numbers or frame.index.name in frame.columns else frame.reset_index()


def _resolver(entities: Names) -> Callable[[str], str]:
    """Return a function that maps a cell to the name of its entity. The cell may be a name, a label or an <IRI>."""

    def resolve(cell: str) -> str:
        if cell in entities.ids:
            return cell
        if cell.startswith("<") and cell[1:-1] in entities.ids:
            return cell[1:-1]
        return entities[entities.find(cell)] if entities.matching_ids(cell) else cell

    return resolve


def _entity_column(raw_table: RawTable, header: list[str], entities: Names) -> int:
    """Find the entity column: the first, unless it holds row numbers, or only another column names known entities."""

    def cells_of(column: int) -> list[str]:
        return [cells[column] if column < len(cells) else "" for cells in raw_table.sample]

    def known(column: int) -> int:
        return sum(bool(entities.matching_ids(cell)) for cell in cells_of(column))

    def is_key(column: int) -> bool:
        return len(set(cells_of(column)) - {""}) == len(raw_table.sample)

    if header_key(header[0]) in _INDEX_HEADERS and all(map(str.isdecimal, cells_of(0))):
        is_named = header_key(header[1]) in _ENTITY_HEADERS and known(1) >= known(0)
        if is_named or known(1) > known(0):
            return 1
    if known(0):
        return 0
    # The rows may be new entities, with a column of known ones such as their mentors, so require strong evidence.
    is_numbered = all(map(is_value, cells_of(0)))
    for column, name in enumerate(header):
        is_named = header_key(name) in _ENTITY_HEADERS and header_key(header[0]) not in _ENTITY_HEADERS
        is_better = not is_key(0) or (is_numbered and not any(map(is_value, cells_of(column))))
        is_the_key = len(raw_table.sample) >= _ROWS_TO_SHOW_A_KEY and is_key(column) and is_better
        if (is_named or is_the_key) and 2 * known(column) > len(raw_table.sample):
            return column
    return 0


def _checked_header(raw_table: RawTable, entities: Names, is_text: bool) -> list[str]:
    """Return the header. Raise if it looks like data: an entity, a number, a date or a value of its own column."""
    header = raw_table.header
    if header is None or len(header) < 2:
        raise _not_a_table(raw_table.place)
    require_few_attributes(len(header) - 1, raw_table.place)
    may_be_a_row = is_text or entities.matching_ids(header[0])  # a data frame may come from a headerless file
    if not may_be_a_row or header_key(header[0]) in (*_ENTITY_HEADERS, *_INDEX_HEADERS):
        return header
    rows = [cells for cells in raw_table.sample if cells != header]
    for column, name in enumerate(header[1:], start=1):
        repeats = any(cells[column : column + 1] == [name] for cells in rows)
        if name and (header[0] in entities.ids or is_value(name) or repeats):
            raise InputError(
                f"{raw_table.place} has no header: its first row gives {header[0]!r} the value {name!r}. "
                f"Add a row that names the columns, such as {_LONG_HEADER} if each row names an attribute and gives "
                "its value. If that row is the header, call its first column `entity`."
            )
    return header


def _headings(raw_table: RawTable, header: list[str], entity_column: int) -> dict[int, ColumnHeader]:
    """Parse the header of each attribute column, and return them by index. Unnamed columns are skipped."""
    headings: dict[int, ColumnHeader] = {}
    names: set[str] = set()
    for column, name in enumerate(header):
        heading = parse_header(" ".join(name.split()))
        is_row_numbers = column < entity_column and header_key(name) in _INDEX_HEADERS
        if column == entity_column or is_row_numbers or not heading.attribute or heading.declared == IGNORE:
            continue
        if heading.attribute in names:
            raise InputError(
                f"{raw_table.place} has two columns named {heading.attribute!r}. Rename one. "
                "An entity with several values takes a row for each."
            )
        names.add(heading.attribute)
        headings[column] = heading
    return headings


def refuse_pooled_values(results: Sequence[ParseResult]) -> None:
    """Raise for a long-format table with an unrecognised header, whose values would mix areas with populations.

    Such a table gives an entity several numbers or dates, on rows that differ in a categorical column.
    """
    repeating = [
        (result.cells, result.attribute.kind)
        for result in results
        if result.attribute is not None
        and result.cells.origin.is_user_table
        and np.mean(np.diff(result.attribute.entities, prepend=-1) == 0) > _MAX_REPEAT_SHARE
    ]
    categories = {np.sort(cells.numbers).tobytes(): cells for cells, kind in repeating if kind == "category"}
    for cells, kind in repeating:
        names = categories.get(np.sort(cells.numbers).tobytes())
        if names is not None and kind != "category" and parse_header(min(cells.headers)).declared.kind is None:
            raise InputError(
                f"{cells.origin.place} gives entities several values under {cells.shown!r}, each with its own "
                f"{names.shown!r}. If that column names attributes, keep three columns and name them {_LONG_HEADER}. "
                f"If the values are all of one attribute, name their column {cells.shown}:{kind}."
            )


def _entity_rows(
    batch: RowBatch, raw_table: RawTable, column: int, entities: Names, reader: Reader
) -> tuple[RowBatch, list[str]]:
    """Drop comments, totals and empty rows from a batch. Return it with the entity of each row."""
    names = batch.names(column)
    if all(map(entities.ids.__contains__, names)):
        return batch, names
    resolve = _resolver(entities)
    kept = {}
    for row, (number, cell) in enumerate(zip(batch.numbers, names, strict=True)):
        try:
            name = resolve(cell)
        except InputError as error:
            raise InputError(f"{raw_table.where(number)}: {error}") from error
        if name in entities.ids:
            kept[row] = name
        elif number in batch.maybe_comments:
            reader.dropped["comments"] += 1
        elif name.lower().rstrip(":") in _TOTALS:
            reader.dropped["rows of totals"] += 1
        elif name and name not in SPREADSHEET_ERRORS:
            kept[row] = name
        elif any(batch.cells(other)[row] for other in range(raw_table.width)):
            raise InputError(
                f"{raw_table.where(number)}: the entity is missing under {raw_table.column_names[column]!r}. "
                "Fill it in, remove the row, or put the column of entities first."
            )
    return batch.only(list(kept)), list(kept.values())


def _add_long_rows(batch: RowBatch, rows: EntityRows, raw_table: RawTable, collector: CellCollector) -> None:
    """Collect rows in long format: entity, attribute, value."""
    values = (batch.values or batch.cells)(2)
    positions: dict[str, list[int]] = {}
    for row, name in enumerate(batch.names(1)):
        if not name:
            raise InputError(f"{raw_table.where(batch.numbers[row])}: the attribute is missing. Fill it in.")
        positions.setdefault(name, []).append(row)
    for name, chosen in positions.items():
        collector.add_values(
            raw_table.column_names[2], parse_header(name), rows.only(chosen), [values[row] for row in chosen]
        )


def collect_table(source: Any, entities: Names, reader: Reader) -> CellCollector:
    """Collect the cells of a file or a data frame. Its entity column may refer to `entities` by their labels."""
    with explaining_os_errors(source if isinstance(source, str | os.PathLike) else _FRAME):
        raw_table, delimiter = _open(source, reader)
    header = _checked_header(raw_table, entities, is_text=delimiter is not None)
    is_long = len(header) == 3 and header_key(header[1]) in _ATTRIBUTE_HEADERS and header_key(header[2]) == "value"
    entity_column = 0 if is_long else _entity_column(raw_table, header, entities)
    headings = {} if is_long else _headings(raw_table, header, entity_column)

    collector = CellCollector()
    origin = CellOrigin(raw_table.place, "attribute values", raw_table.unit, is_user_table=True, delimiter=delimiter)
    for whole in raw_table.batches:
        batch, names = _entity_rows(whole, raw_table, entity_column, entities, reader)
        rows = collector.rows(origin, names, batch.numbers)
        if is_long:
            _add_long_rows(batch, rows, raw_table, collector)
        for column, heading in headings.items():
            collector.add_column(header[column], heading, rows, batch, column)

    uses = {1: "attribute name", 2: "attribute"} if is_long else dict.fromkeys(headings, "attribute")
    uses[entity_column] = "entity"
    reader.record_columns(
        raw_table.place, ((name, uses.get(column)) for column, name in enumerate(raw_table.column_names))
    )
    return collector
