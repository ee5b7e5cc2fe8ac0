"""A table of any format as the readers share it: a header, a sample, and blocks of rows that are read by column."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nsrules.errors import InputError

LONGEST_NAME = 10_000

# What Excel writes for a formula that failed: in English, and then the commonest in other languages.
SPREADSHEET_ERRORS = {
    *("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#FIELD!", "#ERROR!"),
    *("#NV", "#BEZUG!", "#WERT!", "#ZAHL!", "#VALEUR!", "#NOM?", "#NOMBRE!", "#N/D", "#¡REF!", "#¡VALOR!", "#VALOR!"),
}
COMMENT_SIGNS = ("#", "%")
_PERCENT_ENCODED = re.compile(r"%[0-9A-F]{2}")  # as in %C3%85land, a name taken from a URL

Column = Callable[[int], list[str]]  # from a column's index to its cells in one block


def are_names(cells: Sequence[str]) -> bool:
    """Whether no cell is empty or too long."""
    return all(cells) and max(map(len, cells), default=0) <= LONGEST_NAME


def loose_form(text: str) -> str:
    """What texts have in common that differ only in letter case, spaces, a closing dot or the form of a letter."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def may_be_comment(text: str) -> bool:
    """Whether a line or its first cell starts with # or %, and is no spreadsheet's error or percent-encoded name."""
    return text.startswith(COMMENT_SIGNS) and text not in SPREADSHEET_ERRORS and not _PERCENT_ENCODED.match(text)


class Block(NamedTuple):
    """Consecutive rows of a table. A missing cell is empty."""

    numbers: Sequence[int]  # of their lines or rows, for messages
    cells: Column  # whatever a column holds, as text
    names: Column  # the same, but refusing what cannot be a name, such as a float
    hashed: dict[int, str]  # by line number, the first cells of text that start with # or %
    values: Callable[[int], list[Any]] | None = None  # a column's typed values, in a format that has types

    def only(self, rows: list[int]) -> "Block":
        """The rows at these positions."""

        def narrowed(column: Callable[[int], list[Any]]) -> Callable[[int], list[Any]]:
            return lambda index: list(map(column(index).__getitem__, rows))

        numbers = [self.numbers[row] for row in rows]
        hashed = {number: self.hashed[number] for number in numbers if number in self.hashed}
        values = None if self.values is None else narrowed(self.values)
        return Block(numbers, narrowed(self.cells), narrowed(self.names), hashed, values)


@dataclass
class Sheet:
    place: str  # the file, for messages
    header: list[str] | None
    width: int
    sample: list[list[str]]  # the first rows below the header, without comments
    blocks: Iterator[Block]
    unit: str = "line"  # what the blocks' numbers count
    loose: bool = False  # free text, in which a dot may close a statement; other formats hold names exactly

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
    """The different cells of a column, in lower case and without the empty one."""
    return {cells[column].lower() for cells in rows if column < len(cells) and cells[column]}
