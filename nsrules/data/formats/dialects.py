"""Detect the delimiter and header of delimited text, and split its lines into cells. Every cell stays a string."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import methodcaller
from typing import NamedTuple

from nsrules.data.formats.text import MAX_LINE_LENGTH, TextFile
from nsrules.data.tables.raw_table import may_be_comment
from nsrules.errors import InputError

MAX_TITLE_ROWS = 20  # the maximum number of rows above a header

Row = tuple[int, list[str]]  # a line's number and its cells
HeaderTest = Callable[[list[str], list[list[str]]], bool]  # takes a row's cells and the rows below it

DELIMITERS = "\t,;|"
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
# A name with the leading apostrophe that stops a spreadsheet from running it as a formula.
_PROTECTED = re.compile(r"'+\s*[=+\-@]")


def unquoted(cell: str) -> str:
    """Strip a cell, and remove quotes that enclose all of it, as spreadsheets write in TSV. Other quotes are kept."""
    cell = cell.strip()
    quoted = _QUOTED.fullmatch(cell) if cell.startswith('"') else None
    return quoted[1].replace('""', '"').strip() if quoted else cell


class Dialect(NamedTuple):
    delimiter: str
    quote: str = '"'
    exact: bool = False  # written by `complete`: spaces belong to names, and apostrophes protect formulas

    def rows(self, lines: Iterable[str], text: TextFile) -> Iterator[Row]:
        """Split some lines from the start of `text` into numbered rows, without cleaning the cells."""
        if self.delimiter == "\t" and self.quote == '"' and not self.exact:
            return enumerate(map(methodcaller("split", "\t"), lines), start=text.first_number)
        return self._quoted_rows(lines, text)

    def _quoted_rows(self, lines: Iterable[str], text: TextFile) -> Iterator[Row]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
        if not self.exact:
            lines = (line.rstrip(" \n") + "\n" for line in lines)
        rows = csv.reader(
            lines, delimiter=self.delimiter, quotechar=self.quote, skipinitialspace=not self.exact, strict=True
        )
        offset = text.first_number
        number = offset
        try:
            for cells in rows:
                following = rows.line_num + offset
                if following > number + 1 and self._swallowed_rows(cells):
                    raise csv.Error(f"it takes in the rows up to line {following - 1}")
                yield number, cells
                number = following
        except csv.Error as error:
            raise InputError(
                f"{text.path}, line {number}: a quote is not closed, or text follows it ({error})."
            ) from error

    def _swallowed_rows(self, cells: list[str]) -> bool:
        """Whether a multi-line cell has about as many delimiters as that many rows, which suggests two stray quotes."""
        if self.exact:
            return False
        for cell in cells:
            breaks = sum(1 for line in cell.split("\n")[1:] if line)
            if breaks and cell.count(self.delimiter) >= 0.75 * breaks * max(1, len(cells) - 1):
                return True
        return False

    def cleaned(self, cells: Sequence[str]) -> list[str]:
        """Remove padding, quotes and formula guards from the cells of a row or a column."""
        if self.exact:
            return [cell[1:] if _PROTECTED.match(cell) else cell for cell in cells]
        if self.delimiter == "\t" and '"' in "".join(cells):
            return list(map(unquoted, cells))
        return list(map(str.strip, cells))

    def trimmed(self, cells: Sequence[str]) -> list[str]:
        """Clean a row's cells, and drop its trailing empty cells."""
        cleaned = self.cleaned(cells)
        while cleaned and not cleaned[-1]:
            cleaned.pop()
        return cleaned

    def sample(self, text: TextFile) -> list[Row]:
        """Return the first non-blank rows, without a final column of closing dots."""
        rows = []
        try:
            for number, cells in self.rows(text.sample, text):
                rows.append((number, self.trimmed(cells)))
        except InputError:  # the sample may end inside a quote; a real error is raised when the whole file is read
            done = rows[-1][0] + 1 if rows else text.first_number
            numbered = enumerate(text.sample, start=text.first_number)
            rows += [(number, self.trimmed(line.split(self.delimiter))) for number, line in numbered if number >= done]
        rows = [(number, cells) for number, cells in rows if cells]
        dotted = [cells for _, cells in rows if len(cells) > 2 and cells[-1] == "."]
        if 2 * len(dotted) > len(without_comments(rows)):
            for cells in dotted:
                cells.pop()
        return rows


def without_comments(rows: Sequence[Row]) -> list[list[str]]:
    """Return the rows that cannot be comments or, if there are none, those that may start with a name."""
    plain = [cells for _, cells in rows if not may_be_comment(cells[0])]
    return plain or [cells for _, cells in rows if not cells[0].startswith(("# ", "% "))]


def find_header(rows: list[Row], is_header: HeaderTest) -> int | None:
    """Return the position of the header among a file's first rows, or None. A title may precede it."""
    for position, (_, cells) in enumerate(rows[:MAX_TITLE_ROWS]):
        below = without_comments(rows[position + 1 :])
        is_comment = may_be_comment(cells[0]) and len(cells) not in map(len, below)  # a header has the table's width
        if not is_comment and is_header(cells, below):
            return position
        as_wide_as_the_table = all(len(cells) == len(later) for _, later in rows[position:MAX_TITLE_ROWS])
        if len(cells) > 1 and as_wide_as_the_table and not may_be_comment(cells[0]):
            break
    return None


def _fits(rows: list[list[str]], delimiter: str, min_width: int) -> bool:
    """Whether at least half of the rows have `min_width` cells or more. With spaces, they must be equally wide."""
    widths = [len(cells) for cells in rows if len(cells) >= min_width]
    if delimiter == " " and widths:
        usual = min_width if min_width == 2 else max(set(widths), key=widths.count)
        widths = [width for width in widths if width == usual]
    return bool(widths) and 2 * len(widths) >= len(rows)


def find_delimiter(text: TextFile, is_header: HeaderTest, widths: Sequence[int]) -> str:
    """Return the delimiter that reveals a header, or else one that splits most rows into enough cells.

    `widths` lists the acceptable minimum numbers of cells, in order of preference.
    """
    lines = text.statements or [line.strip() for line in text.sample]
    # Prefer tabs and try spaces last: names rarely contain tabs, often commas, and most often spaces.
    if 2 * sum("\t" in line for line in lines) > len(lines):
        return "\t"
    signs = [sign for sign in DELIMITERS if any(sign in line for line in text.sample)]
    signed_lines = sum(any(sign in line for sign in signs) for line in lines)
    dotted_lines = sum(line.endswith(" .") for line in lines)
    spaces = [" "] if 2 * signed_lines < len(lines) or 2 * dotted_lines > len(lines) else []

    samples = {delimiter: Dialect(delimiter).sample(text) for delimiter in signs + spaces}
    for delimiter, rows in samples.items():
        position = find_header(rows, is_header)
        if position is not None and len(rows[position][1]) > 1:
            return delimiter
    for min_width in widths:
        for delimiters in (signs, spaces):
            fitting = [sign for sign in delimiters if _fits(without_comments(samples[sign]), sign, min_width)]
            if len(fitting) > 1 and fitting[0] != "\t":
                choices = " or by ".join(map(repr, fitting))
                raise InputError(f"{text.path} could be separated by {choices}. Say which with --delimiter.")
            if fitting:
                return fitting[0]
    return max(DELIMITERS, key=lambda sign: sum(sign in line for line in lines))
