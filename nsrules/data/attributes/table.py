"""An attributes table: a header, the entity in the first column, and an attribute in each other."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nsrules.data.attributes.cells import Gatherer, Origin, Outcome, Rows, require_few_attributes
from nsrules.data.attributes.declared import IGNORE, Heading, heading_of
from nsrules.data.attributes.syntax import is_value
from nsrules.data.formats import detection
from nsrules.data.formats.delimited import open_sheet
from nsrules.data.formats.dialects import SIGNS, Dialect, find_header
from nsrules.data.formats.frames import frame_sheet, is_parquet, parquet_sheet
from nsrules.data.formats.json_lines import JSON_LINES, json_sheet
from nsrules.data.formats.text import Text, explaining_os_errors, suffix
from nsrules.data.reader import Reader
from nsrules.data.tables.header_names import word
from nsrules.data.tables.raw_table import SPREADSHEET_ERRORS, Block, Sheet
from nsrules.errors import InputError
from nsrules.graph.names import Names

_FRAME = "The attributes table"
_SHAPE = "a header, the entity in the first column, and an attribute in each other"
_FULL_ROWS = 0.9  # a header is as wide as this share of the rows, or wider
_INDEX_HEADERS = ("", "unnamed0", "index")  # over the row numbers that pandas and R write
_ENTITY_HEADERS = ("id", "entity", "name")
_ROWS_TO_SHOW_A_KEY = 20
_TOTALS = ("total", "totals", "grand total", "sum")
_LONG_HEADER = "entity,attribute,value"
_ATTRIBUTE_HEADERS = ("attribute", "property", "predicate", "variable")  # over the second column of a long table
_STRAY_REPEATS = 0.1  # the share of a wide table's rows that may give an entity another number


def _not_a_table(place: object) -> InputError:
    return InputError(f"{place} is no attributes table, which has {_SHAPE}.")


def _is_header(cells: list[str], below: list[list[str]]) -> bool:
    """Whether a row is as wide as the table, which a title is not, or is the last above those that hold values."""
    widths = sorted(map(len, below)) or [0]
    is_wide = len(cells) >= widths[int(_FULL_ROWS * (len(widths) - 1))]
    return len(cells) > 1 and (is_wide or (any(map(is_value, below[0])) and not any(map(is_value, cells))))


def _delimiter(text: Text, reader: Reader) -> str:
    """Find the sign that parts a header and most lines. The facts' own may be another."""
    lines = text.statements or text.sample
    fits = {}
    for sign in dict.fromkeys([*SIGNS.replace(",", ""), ",", reader.delimiter or ","]):
        rows = Dialect(sign).sample(text)
        position = find_header(rows, _is_header)
        if position is not None:
            _, header = rows[position]
            fits[sign] = (2 * sum(sign in line for line in lines) > len(lines), -position, len(header))
    if not fits:
        raise _not_a_table(text.path)
    return max(fits, key=fits.__getitem__)


def _open(source: Any, reader: Reader) -> tuple[Sheet, str | None]:
    """Return the table, and its delimiter if it is text."""
    if not isinstance(source, str | os.PathLike):
        sheet = frame_sheet(_with_index_as_column(source), _FRAME)
        if sheet is None:
            raise InputError(f"attributes is a file, or a pandas, Polars or Arrow table; got {type(source).__name__}.")
        return sheet, None
    path = Path(source).expanduser()
    if is_parquet(path):
        return parquet_sheet(path, index_first=True), None
    detection.refuse_by_suffix(path, f"Save it as CSV with {_SHAPE}.")
    if suffix(path) in JSON_LINES:
        return json_sheet(path, reader), None
    if suffix(path) in (".json", ".xml", *detection.RDF_SUFFIXES):
        raise InputError(f"{path} is no table. Save it as CSV, Parquet or JSON Lines, with {_SHAPE}.")
    text = Text.open(path, reader.encoding)
    delimiter = _delimiter(text, reader)
    return open_sheet(text, replace(reader, columns=None, header=None, delimiter=delimiter), _is_header), delimiter


def _with_index_as_column(frame: Any) -> Any:
    """A pandas index that has a name or holds text is the first column."""
    if not hasattr(frame, "reset_index") or not hasattr(frame, "columns"):
        return frame
    is_row_numbers = frame.index.name is None and frame.index.dtype.kind in "iu"
    return frame if is_row_numbers or frame.index.name in frame.columns else frame.reset_index()


def _resolver(entities: Names) -> Callable[[str], str]:
    """Return the function from a cell to the entity that it names, by name, by label or as <IRI>."""

    def resolve(cell: str) -> str:
        if cell in entities.ids:
            return cell
        if cell.startswith("<") and cell[1:-1] in entities.ids:
            return cell[1:-1]
        return entities[entities.find(cell)] if entities.bearers(cell) else cell

    return resolve


def _entity_column(sheet: Sheet, header: list[str], entities: Names) -> int:
    """The first column, unless it holds row numbers, or names no entity while another evidently does."""

    def cells_of(column: int) -> list[str]:
        return [cells[column] if column < len(cells) else "" for cells in sheet.sample]

    def known(column: int) -> int:
        return sum(bool(entities.bearers(cell)) for cell in cells_of(column))

    def is_key(column: int) -> bool:
        return len(set(cells_of(column)) - {""}) == len(sheet.sample)

    if word(header[0]) in _INDEX_HEADERS and all(map(str.isdecimal, cells_of(0))):
        is_named = word(header[1]) in _ENTITY_HEADERS and known(1) >= known(0)
        if is_named or known(1) > known(0):
            return 1
    if known(0):
        return 0
    # The rows may be new entities, with a column that names their teams or mentors, so only strong signs count.
    is_numbered = all(map(is_value, cells_of(0)))
    for column, name in enumerate(header):
        is_named = word(name) in _ENTITY_HEADERS and word(header[0]) not in _ENTITY_HEADERS
        is_better = not is_key(0) or (is_numbered and not any(map(is_value, cells_of(column))))
        is_the_key = len(sheet.sample) >= _ROWS_TO_SHOW_A_KEY and is_key(column) and is_better
        if (is_named or is_the_key) and 2 * known(column) > len(sheet.sample):
            return column
    return 0


def _checked_header(sheet: Sheet, entities: Names, is_text: bool) -> list[str]:
    """Return the header, unless it is a row of values: it holds a number, a date or a cell of its own column."""
    header = sheet.header
    if header is None or len(header) < 2:
        raise _not_a_table(sheet.place)
    require_few_attributes(len(header) - 1, sheet.place)
    may_be_a_row = is_text or entities.bearers(header[0])  # a data frame may have been read from such a text
    if not may_be_a_row or word(header[0]) in (*_ENTITY_HEADERS, *_INDEX_HEADERS):
        return header
    rows = [cells for cells in sheet.sample if cells != header]
    for column, name in enumerate(header[1:], start=1):
        if name and (is_value(name) or any(cells[column : column + 1] == [name] for cells in rows)):
            raise InputError(
                f"{sheet.place} has no header: its first row gives {header[0]!r} the value {name!r}. Add a row that "
                f"names the columns, such as {_LONG_HEADER} if each row names an attribute and gives its value. "
                "If that row is the header, call its first column `entity`."
            )
    return header


def _headings(sheet: Sheet, header: list[str], entity_column: int) -> dict[int, Heading]:
    """Return the heading of each column that holds an attribute, by its index. One without a name holds none."""
    headings: dict[int, Heading] = {}
    names: set[str] = set()
    for column, name in enumerate(header):
        heading = heading_of(" ".join(name.split()))
        is_row_numbers = column < entity_column and word(name) in _INDEX_HEADERS
        if column == entity_column or is_row_numbers or not heading.attribute or heading.declared == IGNORE:
            continue
        if heading.attribute in names:
            raise InputError(
                f"{sheet.place} has two columns named {heading.attribute!r}. Rename one. "
                "An entity with several values takes a row for each."
            )
        names.add(heading.attribute)
        headings[column] = heading
    return headings


def refuse_pooled_values(outcomes: Sequence[Outcome]) -> None:
    """Refuse a long table under an unknown header, whose one column of values would pool areas with populations.

    Its sign is that entities have several numbers or dates, on rows that differ in a category.
    """
    repeating = [
        (outcome.cells, outcome.attribute.kind)
        for outcome in outcomes
        if outcome.attribute is not None
        and outcome.cells.origin.is_own_table
        and np.mean(np.diff(outcome.attribute.entities, prepend=-1) == 0) > _STRAY_REPEATS
    ]
    categories = {np.sort(cells.numbers).tobytes(): cells for cells, kind in repeating if kind == "category"}
    for cells, kind in repeating:
        names = categories.get(np.sort(cells.numbers).tobytes())
        if names is not None and kind != "category" and heading_of(min(cells.headers)).declared.kind is None:
            raise InputError(
                f"{cells.origin.place} gives entities several values under {cells.shown!r}, each with its own "
                f"{names.shown!r}. If that column names attributes, keep three columns and head them {_LONG_HEADER}. "
                f"If the values are all of one attribute, head them {cells.shown}:{kind}."
            )


def _entity_rows(block: Block, sheet: Sheet, column: int, entities: Names, reader: Reader) -> tuple[Block, list[str]]:
    """Return the block without its comments, totals and empty rows, and the entity of each row."""
    names = block.names(column)
    if all(map(entities.ids.__contains__, names)):
        return block, names
    resolve = _resolver(entities)
    kept = {}
    for row, (number, cell) in enumerate(zip(block.numbers, names, strict=True)):
        try:
            name = resolve(cell)
        except InputError as error:
            raise InputError(f"{sheet.where(number)}: {error}") from error
        if name in entities.ids:
            kept[row] = name
        elif number in block.hashed:
            reader.dropped["comments"] += 1
        elif name.lower().rstrip(":") in _TOTALS:
            reader.dropped["rows of totals"] += 1
        elif name and name not in SPREADSHEET_ERRORS:
            kept[row] = name
        elif any(block.cells(other)[row] for other in range(sheet.width)):
            raise InputError(
                f"{sheet.where(number)}: the entity is missing under {sheet.column_names[column]!r}. "
                "Fill it in, remove the row, or put the column of entities first."
            )
    return block.only(list(kept)), list(kept.values())


def _add_long_rows(block: Block, rows: Rows, sheet: Sheet, gatherer: Gatherer) -> None:
    """Take rows of entity, attribute and value."""
    values = (block.values or block.cells)(2)
    positions: dict[str, list[int]] = {}
    for row, name in enumerate(block.names(1)):
        if not name:
            raise InputError(f"{sheet.where(block.numbers[row])}: the attribute is missing. Fill it in.")
        positions.setdefault(name, []).append(row)
    for name, chosen in positions.items():
        gatherer.add_values(sheet.column_names[2], heading_of(name), rows.only(chosen), [values[row] for row in chosen])


def gather_table(source: Any, entities: Names, reader: Reader) -> Gatherer:
    """Gather the cells of a file or a data frame. Its first column may give the graph's `entities` by their labels."""
    with explaining_os_errors(source if isinstance(source, str | os.PathLike) else _FRAME):
        sheet, delimiter = _open(source, reader)
    header = _checked_header(sheet, entities, is_text=delimiter is not None)
    is_long = len(header) == 3 and word(header[1]) in _ATTRIBUTE_HEADERS and word(header[2]) == "value"
    entity_column = 0 if is_long else _entity_column(sheet, header, entities)
    headings = {} if is_long else _headings(sheet, header, entity_column)

    gatherer = Gatherer()
    origin = Origin(sheet.place, "attribute values", sheet.unit, is_own_table=True, delimiter=delimiter)
    for whole in sheet.blocks:
        block, names = _entity_rows(whole, sheet, entity_column, entities, reader)
        rows = gatherer.rows(origin, names, block.numbers)
        if is_long:
            _add_long_rows(block, rows, sheet, gatherer)
        for column, heading in headings.items():
            gatherer.add_column(header[column], heading, rows, block, column)

    uses = {1: "attribute name", 2: "attribute"} if is_long else dict.fromkeys(headings, "attribute")
    uses[entity_column] = "entity"
    reader.note_columns(sheet.place, ((name, uses.get(column)) for column, name in enumerate(sheet.column_names)))
    return gatherer
