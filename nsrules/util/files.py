"""Output files that appear whole or not at all, and replace only their own kind."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from nsrules.errors import InputError

_SNIFFED = 2**16


def _bears(path: Path, mark: bytes) -> bool:
    """Whether the file is empty or has the mark near either end."""
    with path.open("rb") as file:
        start = file.read(_SNIFFED)
        file.seek(max(0, path.stat().st_size - _SNIFFED))
        return not start or mark in start or mark in file.read()


@contextmanager
def replacing(out: str | os.PathLike[str], suffixes: Sequence[str], mark: bytes, kind: str) -> Iterator[Path]:
    """A path to write, which then becomes `out`. All that can be checked is checked before the work starts."""
    path = Path(out).expanduser().resolve()
    if path.suffix.lower() not in suffixes:
        raise InputError(f"Cannot tell the format of {out}. End its name in {', '.join(suffixes)}.")
    partial = path.with_name(f".{path.stem}.{os.getpid()}{path.suffix.lower()}")
    try:
        if path.exists() and not _bears(path, mark):
            raise InputError(f"{out} exists and is not {kind}, so it is left alone. Choose another name.")
        partial.touch()
        yield partial
        partial.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror or error}.") from error
    finally:
        if partial.exists():
            partial.unlink()
