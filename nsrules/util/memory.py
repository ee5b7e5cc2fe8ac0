"""Choosing batch sizes that fit in the free memory, and recognising out-of-memory errors."""

import errno
from contextlib import suppress
from pathlib import Path

from nsrules.errors import InputError

_ALWAYS_FITS = 2**28  # bytes; smaller requests are granted without measuring the free memory
_MAX_SHARE = 0.5  # the share of the free memory that one batch may use
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
# What torch says in a RuntimeError when its allocator fails: on a GPU, on Linux and macOS, on Windows, and in C++.
_TORCH_PHRASES = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")


def free_bytes() -> int:
    """Measure the free memory of the machine, or of the container if that has less."""
    import psutil

    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # no container, or the limit is "max"
        limit = int(_CONTAINER_LIMIT.read_text())
        free = min(free, limit - psutil.Process().memory_info().rss)
    return free


def how_many_fit(wanted: int, bytes_each: int, what: str, advice: str, free: int | None = None) -> int:
    """Return how many items of `bytes_each` fit in memory together, up to `wanted`.

    If not even one fits, raise an `InputError` that begins with `what` and ends with the `advice`. For work on another
    device, pass its `free` bytes.
    """
    if free is None:
        if wanted * bytes_each <= _ALWAYS_FITS:
            return wanted
        free = free_bytes()
    if bytes_each > free:
        raise InputError(f"{what} may need {bytes_each / 2**30:,.1f} GB, and {free / 2**30:,.1f} GB is free. {advice}")
    return max(1, min(wanted, int(_MAX_SHARE * free / bytes_each)))


def require(needed: int, what: str) -> None:
    """Raise an `InputError` that begins with `what`, unless `needed` bytes are free."""
    how_many_fit(1, needed, what, "Use fewer facts, or a machine with more memory.")


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an allocation failed. Torch's errors are matched by text, so that torch need not be imported."""
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    if isinstance(error, RuntimeError):
        return any(phrase in str(error) for phrase in _TORCH_PHRASES)
    return isinstance(error, MemoryError)
