"""How to read a user's files, what reading left out, and text one line at a time."""

import gzip
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from nsrules.data.coding import Codes
from nsrules.errors import InputError

LONGEST_NAME = 10_000
LONGEST_LINE = 2**24
MOST_LINES = 200_000_000
LARGEST_FILE = 20 * 2**30

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


@dataclass
class Reader:
    """The user's options, which settle what a file leaves open, and what has been found so far."""

    columns: str | Sequence[str | int] | None = None  # head, relation and tail, by name or by number from 1
    delimiter: str | None = None
    encoding: str | None = None
    header: bool | None = None  # False: the first row is a fact, whatever it looks like
    dropped: Counter[str] = field(default_factory=Counter)  # by reason
    labels: dict[str, str] = field(default_factory=dict)
    codes: Codes = field(default_factory=Codes)

    def __post_init__(self) -> None:
        self.delimiter = _DELIMITER_NAMES.get(self.delimiter or "", self.delimiter)
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InputError(f"The delimiter is one character, or tab or space; got {self.delimiter!r}.")
        if self.columns is not None and not len(self.wanted) == len(set(self.wanted)) == 3:
            raise InputError(f"columns names three different ones: head, relation and tail; got {self.columns!r}.")

    @property
    def wanted(self) -> list[str]:
        columns = self.columns.split(",") if isinstance(self.columns, str) else self.columns or ()
        return [str(column).strip() for column in columns]


def plain_names(cells: Sequence[str]) -> bool:
    """Whether none is empty or too long."""
    return all(cells) and max(map(len, cells)) <= LONGEST_NAME


def suffix(path: Path) -> str:
    """What a file's name says of its format, past any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Each with its line end, which is always a line feed."""
    number = 0
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise InputError(f"{path} is over {LARGEST_FILE >> 30} GB, the most that nsrules reads.")
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding=encoding or "utf-8") as file:
            for number, line in enumerate(iter(partial(file.readline, LONGEST_LINE + 1), ""), start=1):
                if len(line) > LONGEST_LINE or number > MOST_LINES:
                    raise InputError(
                        f"{path}, line {number}: nsrules reads up to {MOST_LINES:,} lines "
                        f"of {LONGEST_LINE:,} characters."
                    )
                if "\0" in line:
                    raise InputError(_not_text(path, number, encoding))
                yield line.lstrip("\ufeff")  # files that were joined carry byte-order marks inside
    except UnicodeError as error:
        before = error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0
        raise InputError(_not_text(path, number + before + 1, encoding)) from error
    except LookupError as error:
        raise InputError(f"Unknown encoding {encoding!r}. Try utf-8, utf-16 or cp1252.") from error
    except (OSError, EOFError, zlib.error) as error:
        place = f", line {number + 1}" if number else ""
        raise InputError(f"Cannot read {path}{place}: {getattr(error, 'strerror', None) or error}.") from error


def _not_text(path: Path, number: int, encoding: str | None) -> str:
    return (
        f"{path}, line {number}: this is not {encoding or 'UTF-8'} text. "
        "Save it as UTF-8, or name its encoding with --encoding, such as utf-16 or cp1252."
    )


def read_text(path: Path) -> str:
    return "".join(lines(path))
