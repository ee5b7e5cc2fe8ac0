"""Serial `nogil` kernels on a thread pool. Numba's own pool would reset torch's and break forked children."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np

# Waking a thread costs about as much as visiting this many edges.
_WORK_PER_THREAD = 10_000

_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


def thread_count() -> int:
    """Return the limit of `use_threads`, or else the number of cores that this process may run on."""
    limit = _thread_limit.get()
    if limit:
        return limit
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def use_threads(count: int | None) -> Iterator[None]:
    """Run the kernels within this block on at most `count` threads. None keeps the present limit."""
    token = _thread_limit.set(count or _thread_limit.get())
    try:
        yield
    finally:
        _thread_limit.reset(token)


@cache
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    """Make a pool once for each process, because a forked child inherits the pool without its threads."""
    return ThreadPoolExecutor(workers, thread_name_prefix="nsrules")


def share_out(kernel: Callable[..., Any], work: int, *arguments: Any, first: int = 0) -> list[Any]:
    """Call `kernel(counter, *arguments)` on as many threads as `work` edges are worth; return each one's result.

    The threads claim queries one at a time from the shared counter, which starts at `first`, so a hub or a slow core
    holds up no other. Kernels treat each query alone, so the number of threads never changes a result.
    """
    counter = np.full(1, first, np.int64)
    most_threads = thread_count()
    threads = min(most_threads, int(work) // _WORK_PER_THREAD)
    futures = []
    for _ in range(threads - 1):  # the calling thread is the last
        futures.append(_pool(most_threads - 1, os.getpid()).submit(kernel, counter, *arguments))
    try:
        own_result = kernel(counter, *arguments)
    finally:
        # A thread that has not begun would find nothing left. Those that have must end before their arrays are used.
        begun = [future for future in futures if not future.cancel()]
        other_results = [future.result() for future in begun]
    return [own_result, *other_results]
