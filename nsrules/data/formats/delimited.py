"""Read TSV, CSV and other delimited text into a `RawTable`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

from nsrules.data.formats.dialects import Dialect, HeaderTest, Row, find_delimiter, find_header, without_comments
from nsrules.data.formats.text import TextFile
from nsrules.data.reader import Reader
from nsrules.data.tables import columns
from nsrules.data.tables.header_names import NEO4J_HEADER
from nsrules.data.tables.name_encoder import batched
from nsrules.data.tables.raw_table import COMMENT_SIGNS, RawTable, RowBatch, may_be_comment, values_in
from nsrules.data.tables.truth_columns import is_from_complete, is_truth_name, only_marks
from nsrules.errors import InputError
from nsrules.util import memory

_BYTES_PER_LINE = 120  # peak memory use while reading
_MIN_LINE_BYTES = 16  # a lower bound, so that leading blank lines do not inflate the estimated line count
_NEO4J_OPTIONS = re.compile(r"\{[^{}]*\}")  # as in `:ID{label:Film, id-type:int}`, whose comma is not a delimiter


def open_delimited(text: TextFile, reader: Reader, is_header: HeaderTest | None = None) -> RawTable:
    """Detect the delimiter and the header. By default, `is_header` recognises the header of a table of triples."""
    _require_memory(text)
    if is_header is None:
        is_header = partial(columns.is_header, reader=reader)
    dialect = _find_dialect(text, reader, is_header)
    first_rows = dialect.sample(text)
    rows = dialect.rows(text, text)

    position = None
    if reader.header is not False:
        position = find_header(first_rows, is_header)
        if position is None and reader.wants_numbers and _heads_a_truth_column(first_rows):
            position = 0
    header = None
    if position is not None:
        header_number, header = first_rows[position]
        first_rows = first_rows[position + 1 :]
        _skip_to_header(rows, header_number, dialect, reader)
    elif reader.wanted and not reader.wants_numbers:
        seen = f" Its first row is {', '.join(first_rows[0][1])[:200]}." if first_rows else ""
        raise InputError(f"{text.path} has no header with the columns {', '.join(filter(None, reader.wanted))}.{seen}")

    sample = without_comments(first_rows)
    width = len(header) if header else _headerless_width(sample, reader)
    cleaner = _RowCleaner(text, dialect, header, width, reader)
    return RawTable(
        str(text.path), header, width, sample, map(cleaner.batch, batched(rows)), is_free_text=not dialect.exact
    )


def _require_memory(text: TextFile) -> None:
    sample_bytes = sum(max(len(line.encode()), _MIN_LINE_BYTES) for line in text.sample)
    expected_lines = text.path.stat().st_size * len(text.sample) // (1 + sample_bytes)
    memory.require(_BYTES_PER_LINE * expected_lines, f"Reading {text.path}")


def _find_dialect(text: TextFile, reader: Reader, is_header: HeaderTest) -> Dialect:
    first = text.first_statement
    is_neo4j = bool(NEO4J_HEADER.search(first))
    if is_neo4j:
        position = next(position for position, line in enumerate(text.sample) if line.strip() == first)
        text.sample[position] = _NEO4J_OPTIONS.sub("", text.sample[position])
    delimiter = reader.delimiter or find_delimiter(text, is_header, widths=(3,) if reader.reads_queries else (3, 2))
    # `complete` pads no cell.
    if is_from_complete(cell for cell in first.split(delimiter) if not cell.startswith(" ")):
        return Dialect(delimiter, exact=True)
    if is_neo4j and _quotes_cells(text, delimiter, "'") and not _quotes_cells(text, delimiter, '"'):
        return Dialect(delimiter, quote="'")
    return Dialect(delimiter)


def _quotes_cells(text: TextFile, delimiter: str, quote: str) -> bool:
    """Whether some cell of the sample starts and ends with this quote."""
    border = re.escape(delimiter)
    cell = re.compile(f"(^|{border}){quote}.*{quote}({border}|$)")
    return any(cell.search(line) for line in text.statements)


def _heads_a_truth_column(rows: list[Row]) -> bool:
    """Whether the first row names a truth column, which makes it a header whatever its other cells are."""
    if not rows:
        return False
    below = without_comments(rows[1:])
    for column, name in enumerate(rows[0][1]):
        is_name = name and not only_marks({name.lower()})
        if column >= 3 and is_name and (is_truth_name(name) or only_marks(values_in(below, column))):
            return not may_be_comment(rows[0][1][0])
    return False


def _skip_to_header(rows: Iterator[Row], header_number: int, dialect: Dialect, reader: Reader) -> None:
    """Consume the header and the rows above it from `rows`, and count them as dropped."""
    for number, raw in rows:
        if number == header_number:
            reader.dropped["header rows"] += 1
            return
        cells = dialect.trimmed(raw)
        if not cells:
            reader.dropped["blank rows"] += 1
        elif may_be_comment(cells[0]):
            reader.dropped["comments"] += 1
        else:
            reader.dropped["rows above the header"] += 1


def _headerless_width(sample: list[list[str]], reader: Reader) -> int:
    """Return the number of columns to assume for a table without a header."""
    widths = set(map(len, sample))
    if reader.wanted:
        return max([*widths, *(int(entry) for entry in reader.wanted if entry)])
    if reader.reads_queries:
        is_labelled = widths == {4} and only_marks(values_in(sample, 3))
        return 4 if is_labelled else 3
    return 2 if max(widths, default=3) == 2 else 3


@dataclass
class _RowCleaner:
    """Turns raw rows into batches, without blank rows, repeated headers, obvious comments and closing dots."""

    text: TextFile
    dialect: Dialect
    header: list[str] | None
    width: int
    reader: Reader

    def batch(self, rows: list[Row]) -> RowBatch:
        numbers, raw = zip(*rows, strict=True)
        widths = set(map(len, raw))
        if min(widths) > 0 and max(widths) <= self.width:
            firsts = self.dialect.cleaned(_column(raw, 0))
            repeats_header = self.header is not None and self.header[0] in firsts
            joined = "".join(firsts)
            may_hold_comments = any(sign in joined for sign in COMMENT_SIGNS)
            if all(firsts) and not repeats_header and not may_hold_comments:
                # Fast path: no row can be dropped, so each column is cleaned only when it is requested.
                def cleaned(index: int) -> list[str]:
                    return firsts if index == 0 else self.dialect.cleaned(_column(raw, index))

                return RowBatch(numbers, cleaned, cleaned, {})

        kept = dict(self._clean(rows))
        maybe_comments = {number: cells[0] for number, cells in kept.items() if self._may_be_comment(cells)}
        column = partial(_column, list(kept.values()))
        return RowBatch(list(kept), column, column, maybe_comments)

    def _may_be_comment(self, cells: list[str]) -> bool:
        return may_be_comment(cells[0]) and not self.dialect.exact

    def _clean(self, rows: Iterable[Row]) -> Iterator[Row]:
        dropped = self.reader.dropped
        has_fixed_width = self.header is not None or not self.reader.wanted
        for number, raw in rows:
            cells = self.dialect.trimmed(raw)
            if len(cells) > self.width and cells[-1] == ".":
                cells.pop()
                dropped["closing dots"] += 1
            is_too_wide = has_fixed_width and len(cells) > self.width
            if not cells:
                dropped["blank rows"] += 1
            elif cells == self.header:
                dropped["header rows"] += 1
            elif self._may_be_comment(cells) and (is_too_wide or len(cells) < min(2, self.width)):
                dropped["comments"] += 1
            elif is_too_wide:
                raise InputError(f"{self.text.path}, line {number}: {self._too_wide(cells)}")
            else:
                yield number, cells

    def _too_wide(self, cells: list[str]) -> str:
        row = repr(" | ".join(cells)[:100])
        if self.header is not None:
            return (
                f"found {len(cells)} columns under a header of {self.width}, in {row}. "
                "Name every column in the header, and put a name that holds the separator in quotes."
            )
        return f"found {len(cells)} columns in {row}, and no header with the usual names. {columns.ASK_FOR_COLUMNS}"


def _column(rows: Sequence[list[str]], index: int) -> list[str]:
    try:
        return list(map(itemgetter(index), rows))
    except IndexError:
        return [cells[index] if index < len(cells) else "" for cells in rows]
