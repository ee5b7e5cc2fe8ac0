"""Running serial `nogil` kernels on a thread pool.

Numba's own `parallel=True` would reset torch's thread count and break forked child processes.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import numpy as np

from nsrules.util.progress import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")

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


def map_on_threads(function: Callable[[Item], Result], items: Sequence[Item], job: str) -> list[Result]:
    """Apply a `function` to the `items` on a pool of threads, and report the progress of this `job`."""
    threads = max(1, min(thread_count(), len(items)))
    threads_per_call = thread_count() // threads

    def call(item: Item) -> Result:
        with use_threads(threads_per_call):
            return function(item)

    results = []
    progress = Progress(job, len(items))
    with ThreadPoolExecutor(threads) as pool:
        for result in pool.map(call, items):
            results.append(result)
            progress.advance()
    return results


@cache
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    """Return this process's pool. `process` is part of the cache key because a forked child inherits no threads."""
    return ThreadPoolExecutor(workers, thread_name_prefix="nsrules")


def run_on_threads(kernel: Callable[..., Any], work: int, *arguments: Any, first: int = 0) -> list[Any]:
    """Call `kernel(counter, *arguments)` on several threads, and return each thread's result.

    `work` estimates the number of edges to visit, and sets the number of threads. The threads claim queries one at a
    time from the shared counter, which starts at `first`, so an expensive query or a slow core delays no other. Kernels
    treat queries independently, so the number of threads never changes a result.
    """
    counter = np.full(1, first, np.int64)
    max_threads = thread_count()
    threads = min(max_threads, int(work) // _WORK_PER_THREAD)
    futures = []
    for _ in range(threads - 1):  # the calling thread is the last
        futures.append(_pool(max_threads - 1, os.getpid()).submit(kernel, counter, *arguments))
    try:
        own_result = kernel(counter, *arguments)
    finally:
        # A thread that has not started would find no work left. The others must finish before their arrays are used.
        started = [future for future in futures if not future.cancel()]
        other_results = [future.result() for future in started]
    return [own_result, *other_results]
