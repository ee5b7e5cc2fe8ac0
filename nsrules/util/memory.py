"""Sizing work to the memory that there is, and telling when it has run out."""

import errno
from contextlib import suppress
from pathlib import Path

from nsrules.errors import InputError

_ALWAYS_FITS = 2**28  # bytes that are not worth asking about
_SHARE = 0.5  # of the free memory, for any one piece of work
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
    """Say how many items of `bytes_each` may be held at once, up to `wanted`.

    If not even one fits, the work is refused with a message that begins with `what` and ends in the `advice`.
    `free` stands in for the machine's free bytes, for work on another device.
    """
    if free is None:
        if wanted * bytes_each <= _ALWAYS_FITS:
            return wanted
        free = free_bytes()
    if bytes_each > free:
        raise InputError(f"{what} may need {bytes_each / 2**30:,.1f} GB, and {free / 2**30:,.1f} GB is free. {advice}")
    return max(1, min(wanted, int(_SHARE * free / bytes_each)))


def require(needed: int, what: str) -> None:
    """Refuse the work that `what` names, unless `needed` bytes are free."""
    how_many_fit(1, needed, what, "Use fewer facts, or a machine with more memory.")


def is_out_of_memory(error: BaseException) -> bool:
    """Say whether an allocation failed. Torch's errors are told by their text, so that torch need not be imported."""
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    if isinstance(error, RuntimeError):
        return any(phrase in str(error) for phrase in _TORCH_PHRASES)
    return isinstance(error, MemoryError)
