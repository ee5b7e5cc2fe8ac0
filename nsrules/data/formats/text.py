"""Stream the lines of a text file, with decompression, size limits and progress reports."""

import io
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from nsrules.data.tables.raw_table import may_be_comment
from nsrules.errors import InputError
from nsrules.util.progress import Progress

MAX_LINE_LENGTH = 2**24
MAX_LINES = 200_000_000
MAX_FILE_BYTES = 20 * 2**30  # bytes, once decompressed
MAX_EXPANSION = 250  # the compression ratio, checked for files that expand beyond one chunk
SAMPLE_ROWS = 500  # rows used to detect a file's format

_BATCH_LINES = 16  # lines checked per batch: enough to be fast, and few enough that the longest lines fit in memory
_LINES_PER_REPORT = 256 * _BATCH_LINES
_CHUNK = 2**25  # bytes that are decompressed at a time
_BOM = "\ufeff"
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


def _uncompressed_name(path: Path) -> Path:
    return Path(path.stem if path.suffix.lower() in _COMPRESSIONS else path.name)


def suffix(path: Path) -> str:
    """Return the lower-case suffix, ignoring compression: ".tsv" for `Facts.TSV.gz`."""
    return _uncompressed_name(path).suffix.lower()


def stem(path: Path) -> str:
    """Return the file name without its format and compression suffixes: "Facts" for `Facts.TSV.gz`."""
    return _uncompressed_name(path).stem


@contextmanager
def explaining_os_errors(place: object) -> Iterator[None]:
    """Turn an `OSError` from opening a file or listing a folder into an `InputError`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or place}: {error.strerror or error}.") from error


def check_size(path: Path, size: int) -> None:
    """Raise if `size`, the file's decompressed size in bytes, is over the limit."""
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} holds over {MAX_FILE_BYTES >> 30} GB of data, the most that nsrules reads.")


class _Decompressed(io.RawIOBase):
    """Decompresses a chunk ahead of the much slower parser, to detect an excessive compression ratio early."""

    def __init__(self, stored: BinaryIO, path: Path, compression: str) -> None:
        import pyarrow

        self.stored = stored
        self.path = path
        self.stream = pyarrow.CompressedInputStream(stored, compression)
        self.chunk = io.BytesIO()
        self.size = 0  # decompressed so far

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self.chunk.readinto(buffer):
            return count
        content = self.stream.read(_CHUNK)
        self.size += len(content)
        if len(content) == _CHUNK:
            self._check_expansion()
        self.chunk = io.BytesIO(content)
        return self.chunk.readinto(buffer)

    def _check_expansion(self) -> None:
        expansion = self.size / self.stored.tell()
        if expansion > MAX_EXPANSION:
            raise InputError(
                f"{self.path} expands to over {MAX_EXPANSION} times its size. If that is right, decompress it first."
            )
        check_size(self.path, int(expansion * self.path.stat().st_size))


def _as_text(stored: BinaryIO, path: Path, encoding: str) -> TextIO:
    compression = _COMPRESSIONS.get(path.suffix.lower())
    if compression is None:
        return io.TextIOWrapper(stored, encoding=encoding)
    return io.TextIOWrapper(io.BufferedReader(_Decompressed(stored, path, compression)), encoding=encoding)


class _Reading(Progress):
    """Reports progress in bytes on disk, so that the remaining time is known for compressed files too."""

    def __init__(self, path: Path, stored: BinaryIO) -> None:
        # A pipe has no size and no position, so its lines are counted instead.
        super().__init__(f"Reading {path.name}", path.stat().st_size if stored.seekable() else None)
        self.stored = stored

    def note(self, line_count: int) -> None:
        """Record that `line_count` lines have been read in total."""
        position = line_count if self.total is None else self.stored.tell()
        self.advance(position - self.done)

    def figures(self) -> list[str]:
        if self.total is None:
            return [f"{self.done:,} lines so far"]
        return [f"{self.done / 1e6:,.0f} of {self.total / 1e6:,.0f} MB"]


def lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Iterate over the lines of a file. Line endings are kept, and normalised to a line feed."""
    return itertools.chain.from_iterable(_line_batches(path, encoding))


def _line_batches(path: Path, encoding: str | None) -> Iterator[list[str]]:
    done = 0
    batch: list[str] = []
    try:
        check_size(path, path.stat().st_size)
        with path.open("rb") as stored, _as_text(stored, path, encoding or "utf-8") as file:
            progress = _Reading(path, stored)
            unread = iter(partial(file.readline, MAX_LINE_LENGTH + 1), "")
            while True:
                batch.extend(itertools.islice(unread, _BATCH_LINES))  # after an error, it holds the lines before that
                if not batch:
                    return
                yield _checked(batch, done, path, encoding)
                done += len(batch)
                batch = []
                if done % _LINES_PER_REPORT == 0:
                    progress.note(done)
    except UnicodeError as error:
        number = done + len(batch) + 1
        if isinstance(error, UnicodeDecodeError):  # the decoder reads ahead of the lines that it has returned
            number += error.object.count(b"\n", 0, error.start)
        raise InputError(_not_text(path, number, encoding)) from error
    except LookupError as error:
        raise InputError(f"Unknown encoding {encoding!r}. Try utf-8, utf-16 or cp1252.") from error
    except OSError as error:
        place = f"{path}, line {done + len(batch) + 1}" if done or batch else path
        raise InputError(f"Cannot read {place}: {error.strerror or error}.") from error


def _checked(batch: list[str], done: int, path: Path, encoding: str | None) -> list[str]:
    """Check that a batch of lines is text within the limits, and strip byte-order marks. `done` lines precede it."""
    whole = "".join(batch)
    if len(whole) <= MAX_LINE_LENGTH and done + len(batch) <= MAX_LINES and "\0" not in whole and _BOM not in whole:
        return batch
    for number, line in enumerate(batch, start=done + 1):
        if len(line) > MAX_LINE_LENGTH or number > MAX_LINES:
            raise InputError(
                f"{path}, line {number}: nsrules reads up to {MAX_LINES:,} lines of {MAX_LINE_LENGTH:,} characters."
            )
        if "\0" in line:
            raise InputError(_not_text(path, number, encoding))
    return [line.lstrip(_BOM) for line in batch]  # concatenated files have byte-order marks inside


def _not_text(path: Path, number: int, encoding: str | None) -> str:
    return (
        f"{path}, line {number}: this is not {encoding or 'UTF-8'} text. "
        "Save it as UTF-8, or name its encoding with --encoding, such as utf-16 or cp1252."
    )


def read_text(path: Path) -> str:
    return "".join(lines(path))


@dataclass
class TextFile:
    """An open text file whose first lines can be inspected in advance. It is read only once, so it may be a pipe."""

    path: Path
    sample: list[str]
    rest: Iterator[str]
    first_number: int = 1  # the line number of the sample's first line

    @classmethod
    def open(cls, path: Path, encoding: str | None) -> "TextFile":
        rest = lines(path, encoding)
        return cls(path, list(itertools.islice(rest, SAMPLE_ROWS)), rest)

    def __iter__(self) -> Iterator[str]:
        return itertools.chain(self.sample, self.rest)

    @property
    def statements(self) -> list[str]:
        """The sample's lines, stripped, without the blank ones and those that start with # or %."""
        stripped = (line.strip() for line in self.sample)
        return [line for line in stripped if line and not may_be_comment(line)]

    @property
    def first_statement(self) -> str:
        return next(iter(self.statements), "")

    def under(self, header: str) -> "TextFile":
        """Prepend a header line from another file. This file's lines keep their numbers."""
        return TextFile(self.path, [header + "\n", *self.sample], self.rest, first_number=0)
