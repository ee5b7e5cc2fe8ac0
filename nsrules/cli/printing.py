"""Printing results on standard output, as text or as one JSON object a line."""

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
_LINES_AT_ONCE = 1000


@contextmanager
def _writing_results() -> Iterator[None]:
    """Explain a failure to write. A broken pipe is passed on, since it only means that the reader has seen enough."""
    try:
        yield
    except OSError as error:
        # Python flushes once more as it exits. That must find somewhere to write, or it reports the error again.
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
    """Write one line of JSON. Letters stay as they are, but no character that could steer a terminal does."""
    if isinstance(value, Result):
        value = value.to_dict()
    text = _ENCODER.encode(value)
    if text.isprintable():  # this is far quicker than a search
        return text
    return CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def print_json(value: Any) -> None:
    print_text(_json_line(value))


def print_json_lines(results: Sequence[Result]) -> None:
    """Print a line of JSON for each result, many at a time."""
    for first in range(0, len(results), _LINES_AT_ONCE):
        print_text("\n".join(map(_json_line, results[first : first + _LINES_AT_ONCE])))


def show(result: Result, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        print_text(result)


def show_each(results: Iterable[Result], as_json: bool) -> None:
    """Show each result as soon as it comes. In text, an empty line parts them."""
    for index, result in enumerate(results):
        if index > 0 and not as_json:
            print_text()
        show(result, as_json)
