"""How results look in a terminal, a notebook and a DataFrame."""

import dataclasses
import html
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar

# Control characters, line separators, and the marks that reorder text from right to left.
CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


def printable(text: str) -> str:
    """Escape control characters, so that a name cannot send commands to the terminal."""
    return CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Format a count with its noun, as "1 fact" or "1,200 facts". Pass the `plural` if it is irregular."""
    if count != 1:
        noun = plural or f"{noun}s"
    return f"{count:,} {noun}"


def abridged(items: Sequence[str], limit: int = 10) -> str:
    """Join the first `limit` items with commas, and end in an ellipsis if there are more."""
    text = ", ".join(items[:limit])
    if len(items) > limit:
        text += ", …"
    return text


def format_probability(probability: float | None) -> str:
    """Format a probability for a table, or a dash for None. It is never rounded to 0 or 1."""
    if probability is None:
        return "–"
    if probability < 0.001:
        return "<0.001"
    if probability > 0.999:
        return ">0.999"
    return f"{probability:.3f}"


def _width(text: str) -> int:
    """Count the columns that the text takes in a terminal, where a wide East Asian character takes two."""
    return len(text) + sum(unicodedata.east_asian_width(letter) in ("W", "F") for letter in _NOT_ASCII.findall(text))


def _padded(cell: str, width: int, side: str) -> str:
    space = " " * (width - _width(cell))
    return cell + space if side == "<" else space + cell


def table(header: Sequence[str], rows: Iterable[Sequence[str]], align: str, indent: str = "") -> str:
    """Format a table with two spaces between columns. `align` has a "<" or ">" per column; `indent` starts a line."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        line = indent + "  ".join(map(_padded, row, widths, align))
        lines.append(line.rstrip())
    return "\n".join(lines)


class Result:
    """Base of the dataclasses that the library returns. Subclasses define `__str__`."""

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return _plain(self)

    def rows(self) -> list[dict[str, Any]]:
        """Return the rows of `to_pandas`."""
        return [self.to_dict()]

    def to_pandas(self) -> Any:
        """Return the result as a DataFrame. This needs pandas."""
        import pandas

        return pandas.DataFrame(self.rows())

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"


def _plain(value: Any) -> Any:
    """Convert a result to dicts and lists. Fields declared with repr=False are for printing only, and are left out."""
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
