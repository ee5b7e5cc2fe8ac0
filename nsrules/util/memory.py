"""Sizing work to the memory that there is."""

from contextlib import suppress
from pathlib import Path

from nsrules.errors import InputError

_ALWAYS_FITS = 2**28  # bytes that are not worth asking about
_SHARE = 0.5  # of the free memory, for any one piece of work
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_bytes() -> int:
    """On the machine, or in the container if that has less."""
    import psutil

    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # no container, or the limit is "max"
        free = min(free, int(_CONTAINER_LIMIT.read_text()) - psutil.Process().memory_info().rss)
    return free


def how_many_fit(wanted: int, bytes_each: int, what: str, advice: str, free: int | None = None) -> int:
    """How many of these may be held at once, up to `wanted`. If not even one, the work is refused."""
    if free is None and wanted * bytes_each <= _ALWAYS_FITS:
        return wanted
    free = free_bytes() if free is None else free
    if bytes_each > free:
        raise InputError(f"{what} may need {bytes_each / 2**30:,.1f} GB, and {free / 2**30:,.1f} GB is free. {advice}")
    return max(1, min(wanted, int(_SHARE * free / bytes_each)))


def require(needed: int, what: str) -> None:
    how_many_fit(1, needed, what, "Use fewer facts, or a machine with more memory.")
