"""Printing results on standard output, as text or as one JSON object per line."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nsrules.errors import InputError
from nsrules.util.display import CONTROLS, Result
from nsrules.util.progress_bar import BAR

_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False)
_LINES_PER_BATCH = 1000


@contextmanager
def _writing_results() -> Iterator[None]:
    """Turn a write error into an `InputError`. A broken pipe is re-raised: it only means that the reader has quit."""
    try:
        yield
    except OSError as error:
        # Python flushes stdout again at exit. Redirect it to /dev/null, or the error is reported a second time.
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise
        raise InputError(f"Cannot write to standard output: {error.strerror or error}.") from error


def print_text(value: object = "") -> None:
    BAR.erase()
    with _writing_results():
        print(value)


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print_text(line)


def flush() -> None:
    with _writing_results():
        print(end="", flush=True)


def _json_line(value: Any) -> str:
    """Encode one line of JSON. Non-ASCII letters are kept, but terminal control characters are escaped."""
    if isinstance(value, Result):
        value = value.to_dict()
    text = _ENCODER.encode(value)
    if text.isprintable():  # much faster than the regular expression
        return text
    return CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def print_json(value: Any) -> None:
    print_text(_json_line(value))


def print_json_lines(results: Sequence[Result]) -> None:
    """Print one line of JSON per result, in batches."""
    for first in range(0, len(results), _LINES_PER_BATCH):
        print_text("\n".join(map(_json_line, results[first : first + _LINES_PER_BATCH])))


def show(result: Result, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        print_text(result)


def show_each(results: Iterable[Result], as_json: bool) -> None:
    """Print each result as soon as it is ready. In text, an empty line separates them."""
    for index, result in enumerate(results):
        if index > 0 and not as_json:
            print_text()
        show(result, as_json)
