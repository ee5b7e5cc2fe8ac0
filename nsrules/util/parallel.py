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
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _thread_limit.get() or cores or 1


@contextmanager
def use_threads(count: int | None) -> Iterator[None]:
    token = _thread_limit.set(count or _thread_limit.get())
    try:
        yield
    finally:
        _thread_limit.reset(token)


@cache
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool without its threads."""
    return ThreadPoolExecutor(workers, thread_name_prefix="nsrules")


def share_out(kernel: Callable[..., Any], work: int, *arguments: Any, first: int = 0) -> list[Any]:
    """Call `kernel(ticket, *arguments)` on as many threads as `work` edges are worth; return each one's result.

    The threads claim queries one at a time from the `first` on, so a hub or a slow core holds up no other.
    Kernels treat each query alone, so the number of threads never changes a result.
    """
    threads, ticket = thread_count(), np.full(1, first, np.int64)
    helpers = min(threads, int(work) // _WORK_PER_THREAD) - 1
    others = [_pool(threads - 1, os.getpid()).submit(kernel, ticket, *arguments) for _ in range(helpers)]
    try:
        own = kernel(ticket, *arguments)
    finally:
        others = [future for future in others if not future.cancel()]
        results = [future.result() for future in others]
    return [own, *results]
