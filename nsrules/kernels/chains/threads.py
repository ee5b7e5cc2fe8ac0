"""Running the kernels of the walks on as many threads as the work is worth and the memory can hold."""

import math
import threading
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.paths import Paths
from nsrules.kernels.chains.edges import pack_edges
from nsrules.kernels.chains.scratch import Scratch, ScratchMemory, edge_dtype
from nsrules.kernels.chains.unfolding import Batch, reset_columns
from nsrules.kernels.runtime.lanes import LANES
from nsrules.kernels.runtime.layout import kernel_graph
from nsrules.kernels.runtime.walkable import NO_LIMIT
from nsrules.util.memory import how_many_fit
from nsrules.util.parallel import share_out, thread_count, use_threads

Result = TypeVar("Result")

_EDGE_BYTES = edge_dtype(np.float64).itemsize
_WORK_PER_QUERY = 200  # in edges, however few it visits
_VISITS_PER_EDGE = 3  # to unfold it, to push along it and to pull


class _ThreadMemory(threading.local):
    memory: ScratchMemory | None = None


class Workspace:
    """What all walks on a graph share if they value and cut edges alike: the packed edges and the threads' scratch."""

    def __init__(self, graph: Graph, damping: float, widest: int | None) -> None:
        self.layout = kernel_graph(graph, tabulate=False)
        self.edges = pack_edges(self.layout, damping, min(widest or NO_LIMIT, NO_LIMIT))
        self._highest_degree = int(np.diff(self.edges.bounds[::2]).max(initial=0))
        self._own = _ThreadMemory()
        self._threads_that_fit: dict[tuple[int, int], int] = {}  # by (bytes a thread, threads wanted)

    @staticmethod
    def of(graph: Graph, paths: Paths) -> "Workspace":
        """Return the graph's workspace for these paths. Its arrays are the largest of all, so only one is kept."""
        latest: dict[tuple[float, int | None], Workspace] = graph.derived("workspace", dict)
        key = float(paths.damping), paths.widest
        workspace = latest.get(key)
        if workspace is None:
            latest.clear()
            workspace = Workspace(graph, *key)
            latest[key] = workspace
        return workspace

    def run(
        self,
        walk: Callable[[np.ndarray, Scratch], Result],
        batch: Batch,
        precision: np.dtype,
        chains: int = 1,
        copies: int = 1,
        first: int = 0,
    ) -> list[Result]:
        """Call `walk(counter, scratch)` on each thread, and return the results.

        It walks so many `chains` for the queries from the `first` on, and lists an entity or an edge `copies` times
        at most.
        """

        def on_a_thread(counter: np.ndarray) -> Result:
            try:
                return walk(counter, self._scratch(batch, precision, copies))
            except MemoryError:
                self._own.memory = None  # the kernel has left it in the middle of a query
                raise

        work = (len(batch.places) - first) * self._work_per_query(batch.length)
        with use_threads(self._thread_count(batch.length, chains, precision)):
            return share_out(on_a_thread, work, first=first)

    def _scratch(self, batch: Batch, precision: np.dtype, copies: int) -> Scratch:
        """Return the calling thread's scratch, which is made when it first needs it."""
        if self._own.memory is None or self._own.memory.copies < copies:
            self._own.memory = ScratchMemory(self.layout, len(self.edges.records), copies)
        scratch = self._own.memory.scratch(precision, batch.length)
        reset_columns(batch, scratch.listing)
        return scratch

    def _work_per_query(self, length: int) -> int:
        """Guess the edges that a query visits, as if every entity had the mean degree."""
        edge_count = len(self.layout.targets)
        degree = 1 + edge_count // self.layout.entity_count
        return _WORK_PER_QUERY + _VISITS_PER_EDGE * min(edge_count, degree**length)

    def _thread_count(self, length: int, chains: int, precision: np.dtype) -> int:
        """Return how many threads the memory can hold. That is asked once: later, their own scratch is in the way."""
        needed = self._bytes_per_thread(length, chains, precision)
        wanted = thread_count()
        if (needed, wanted) not in self._threads_that_fit:
            advice = "Lower the rank or the length, or cut paths at hubs with the setting widest."
            self._threads_that_fit[needed, wanted] = how_many_fit(wanted, needed, "One query's walk", advice)
        return self._threads_that_fit[needed, wanted]

    def _bytes_per_thread(self, length: int, chains: int, precision: np.dtype) -> int:
        """Return the most that one walk can need: its edges, and two arrays of states for each block and one more."""
        state_sizes = [1]
        for _ in range(length):
            state_sizes.append(min(self.layout.entity_count, 1 + state_sizes[-1] * self._highest_degree))
        edge_count = min(len(self.edges.records), state_sizes[-2] * self._highest_degree)
        blocks = math.ceil(chains / LANES)
        return _EDGE_BYTES * edge_count + 2 * (blocks + 1) * sum(state_sizes) * LANES * precision.itemsize
