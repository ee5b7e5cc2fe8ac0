"""`RawTable`: the rows of a table before they are interpreted. Every tabular format is read into one."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nsrules.errors import InputError

MAX_NAME_LENGTH = 10_000

# Excel's error values: in English, and then the most common in other languages.
SPREADSHEET_ERRORS = {
    *("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#FIELD!", "#ERROR!"),
    *("#NV", "#BEZUG!", "#WERT!", "#ZAHL!", "#VALEUR!", "#NOM?", "#NOMBRE!", "#N/D", "#¡REF!", "#¡VALOR!", "#VALOR!"),
}
COMMENT_SIGNS = ("#", "%")
_PERCENT_ENCODED = re.compile(r"%[0-9A-F]{2}")  # as in %C3%85land, a name taken from a URL

ColumnGetter = Callable[[int], list[str]]  # maps a column index to that column's cells in one batch


def are_names(cells: Sequence[str]) -> bool:
    """Whether no cell is empty or too long."""
    return all(cells) and max(map(len, cells), default=0) <= MAX_NAME_LENGTH


def normalized(text: str) -> str:
    """Return a key that is equal for texts that differ only in case, spaces, a final dot or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def may_be_comment(text: str) -> bool:
    """Whether a line or cell starts with # or %, and is neither a spreadsheet error nor a percent-encoded name."""
    return text.startswith(COMMENT_SIGNS) and text not in SPREADSHEET_ERRORS and not _PERCENT_ENCODED.match(text)


class RowBatch(NamedTuple):
    """Consecutive rows of a table. A missing cell is empty."""

    numbers: Sequence[int]  # line or row numbers, for messages
    cells: ColumnGetter  # a column's cells as text
    names: ColumnGetter  # the same, but raises for a value that cannot be a name, such as a float
    maybe_comments: dict[int, str]  # by line number, each first cell that starts with # or %
    values: Callable[[int], list[Any]] | None = None  # a column's typed values, in a format that has types

    def only(self, rows: list[int]) -> "RowBatch":
        """Return the rows at these positions."""

        def narrowed(column: Callable[[int], list[Any]]) -> Callable[[int], list[Any]]:
            return lambda index: list(map(column(index).__getitem__, rows))

        numbers = [self.numbers[row] for row in rows]
        maybe_comments = {number: self.maybe_comments[number] for number in numbers if number in self.maybe_comments}
        values = None if self.values is None else narrowed(self.values)
        return RowBatch(numbers, narrowed(self.cells), narrowed(self.names), maybe_comments, values)


@dataclass
class RawTable:
    """A header, a sample of the first rows, and an iterator over all rows in batches."""

    place: str  # the file, for messages
    header: list[str] | None
    width: int
    sample: list[list[str]]  # the first rows below the header, without comments
    batches: Iterator[RowBatch]
    unit: str = "line"  # what the row numbers count: "line" or "row"
    is_free_text: bool = False  # in free text a dot may end a statement; other formats hold names exactly

    def __post_init__(self) -> None:
        if ":ACTION" in map(str.upper, self.header or ()):
            raise InputError(
                f"{self.place} has Neo4j's column :ACTION, so it lists changes, and not a graph. Without that column, "
                "give the rows to create as the data, and those to delete to `nsrules update --remove-facts`."
            )

    @property
    def column_names(self) -> list[str]:
        """Each column's name in the header, or else its number."""
        header = self.header or [""] * self.width
        return [name or str(number) for number, name in enumerate(header, start=1)]

    def where(self, number: int) -> str:
        return f"{self.place}, {self.unit} {number}"


def values_in(rows: Sequence[Sequence[str]], column: int) -> set[str]:
    """Return the distinct non-empty cells of a column, in lower case."""
    return {cells[column].lower() for cells in rows if column < len(cells) and cells[column]}
