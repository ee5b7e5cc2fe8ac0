"""Running a command: log messages go to standard error, and expected errors become a message and an exit status."""

import io
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nsrules.cli import printing
from nsrules.errors import InputError
from nsrules.util.display import printable
from nsrules.util.memory import is_out_of_memory
from nsrules.util.progress import log
from nsrules.util.progress_bar import BAR

_DONE = 0
_REFUSED = 2
_INTERRUPTED = 130  # as a shell reports a Ctrl-C
# The packages that a minimal installation (torch and NumPy) lacks, by import name.
_PACKAGES = {
    "llvmlite": "Numba",
    "numba": "Numba",
    "pooch": "Pooch",
    "psutil": "psutil",
    "pyarrow": "PyArrow",
    "safetensors": "safetensors",
    "scipy": "SciPy",
    "yaml": "PyYAML",
}
_OUT_OF_MEMORY = (
    "Out of memory. Close other programs, or ask for less: fewer facts or relations, "
    "or for `learn` a smaller --batch-size, --rank or --length."
)


def under_torchrun() -> bool:
    """Return whether this is one of several processes that torchrun started."""
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    """Show the library's log messages. Under torchrun, all processes but the first show only errors."""
    is_follower = under_torchrun() and os.environ["RANK"] != "0"
    handler = logging.StreamHandler(sys.stderr)
    earlier_level = log.level
    log.addHandler(handler)
    log.setLevel(logging.ERROR if is_follower else logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(earlier_level)


def _error_message(error: Exception) -> str | None:
    """Return the message for an error that the user can fix, or None for any other error, which is a bug."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, ModuleNotFoundError) and error.name in _PACKAGES:
        return f"This needs {_PACKAGES[error.name]}, which is not installed. In the clone, run `pip install -e .`"
    if is_out_of_memory(error):
        return _OUT_OF_MEMORY
    if isinstance(error, OSError) and error.filename is not None:
        return f"Cannot open {error.filename}: {error.strerror}."
    return None


def guarded(run: Callable[[], None]) -> int:
    """Call `run`, and return the exit status. The message of a `KeyboardInterrupt` says what happened to the work."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with _logging_to_stderr():
            try:
                run()
            finally:  # `--help` leaves by SystemExit, and its text must be flushed here too
                BAR.erase()
                printing.flush()
    except BrokenPipeError:  # the reader, such as `head`, has quit
        return _DONE
    except KeyboardInterrupt as interruption:
        _print_error(f"interrupted. {interruption}" if interruption.args else "interrupted")
        return _INTERRUPTED
    except Exception as error:
        message = _error_message(error)
        if message is None:
            raise
        _print_error(message)
        return _REFUSED
    return _DONE


def _print_error(message: str) -> None:
    print(f"nsrules: {printable(message)}", file=sys.stderr)
