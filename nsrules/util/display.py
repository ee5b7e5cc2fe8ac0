"""How results look in a terminal, a notebook and a DataFrame."""

import dataclasses
import html
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar

CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot steer the terminal."""
    return CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def chance(probability: float | None) -> str:
    return "–" if probability is None else f"{probability:.3f}"


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], align: str, indent: str = "") -> str:
    """Columns of text; `align` holds a "<" or ">" for each."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def pad(cell: str, width: int, side: str) -> str:
        space = " " * (width - _width(cell))
        return cell + space if side == "<" else space + cell

    return "\n".join((indent + "  ".join(map(pad, row, widths, align))).rstrip() for row in cells)


class Result:
    """Base of the dataclasses that the library returns. Subclasses define `__str__`."""

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return _plain(self)

    def rows(self) -> list[dict[str, Any]]:
        return [self.to_dict()]

    def to_pandas(self) -> Any:
        import pandas

        return pandas.DataFrame(self.rows())

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"


def _plain(value: Any) -> Any:
    """Fields declared with repr=False serve the printed form only."""
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value) if field.repr}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value


Item = TypeVar("Item", bound=Result)


class Results(Result, list[Item], Generic[Item]):
    """A list of results that prints as a whole and becomes one DataFrame."""

    def rows(self) -> list[dict[str, Any]]:
        return [row for item in self for row in item.rows()]

    def __str__(self) -> str:
        return "\n\n".join(map(str, self))
