"""The memory that walks on one graph share, and the number of threads that the work and the memory allow."""

import math
import threading
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.paths import Paths
from nsrules.kernels.chains.packed_edges import pack_edges
from nsrules.kernels.chains.scratch import ScratchMemory, WalkScratch, edge_dtype
from nsrules.kernels.chains.subgraph import WalkBatch, reset_columns
from nsrules.kernels.runtime.lanes import LANES
from nsrules.kernels.runtime.layout import kernel_graph
from nsrules.kernels.runtime.walkable import NO_LIMIT
from nsrules.util.memory import how_many_fit
from nsrules.util.parallel import run_on_threads, thread_count, use_threads

Result = TypeVar("Result")

_EDGE_BYTES = edge_dtype(np.float64).itemsize
_WORK_PER_QUERY = 200  # a fixed overhead, in units of edge visits
_VISITS_PER_EDGE = 3  # subgraph extraction, forward pass and backward pass


class _ThreadMemory(threading.local):
    memory: ScratchMemory | None = None


class Workspace:
    """The packed edges and per-thread scratch shared by all walks on a graph with the same `damping` and `widest`."""

    def __init__(self, graph: Graph, damping: float, widest: int | None) -> None:
        self.layout = kernel_graph(graph, tabulate=False)
        self.edges = pack_edges(self.layout, damping, min(widest or NO_LIMIT, NO_LIMIT))
        self._highest_degree = int(np.diff(self.edges.bounds[::2]).max(initial=0))
        self._own = _ThreadMemory()
        self._threads_that_fit: dict[tuple[int, int], int] = {}  # by (bytes per thread, threads wanted)

    @staticmethod
    def of(graph: Graph, paths: Paths) -> "Workspace":
        """Return the graph's workspace for these paths. Workspaces are very large, so only the latest one is cached."""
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
        walk: Callable[[np.ndarray, WalkScratch], Result],
        batch: WalkBatch,
        precision: np.dtype,
        chains: int = 1,
        copies: int = 1,
        first: int = 0,
    ) -> list[Result]:
        """Call `walk(counter, scratch)` on each thread, and return the results.

        `walk` runs `chains` chains for each query from index `first` on, and its subgraphs include an entity or an edge
        at most `copies` times.
        """

        def on_a_thread(counter: np.ndarray) -> Result:
            try:
                return walk(counter, self._scratch(batch, precision, copies))
            except MemoryError:
                self._own.memory = None  # the kernel stopped mid-query, so the scratch was not reset
                raise

        work = (len(batch.places) - first) * (_WORK_PER_QUERY + _VISITS_PER_EDGE * self._edges_per_query(batch.length))
        with use_threads(self._thread_count(batch.length, chains, precision)):
            return run_on_threads(on_a_thread, work, first=first)

    def _scratch(self, batch: WalkBatch, precision: np.dtype, copies: int) -> WalkScratch:
        """Return the calling thread's scratch, allocating it on first use."""
        if self._own.memory is None or self._own.memory.copies < copies:
            self._own.memory = ScratchMemory(self.layout, len(self.edges.records), copies)
        scratch = self._own.memory.scratch(precision, batch.length)
        reset_columns(batch, scratch.local)
        return scratch

    def _edges_per_query(self, length: int) -> int:
        """Estimate the edges of one walk, assuming that every entity has the mean degree."""
        edge_count = len(self.edges.records)
        degree = 1 + edge_count // self.layout.entity_count
        return min(edge_count, degree**length)

    def fills_the_graph(self, length: int) -> bool:
        """Tell whether a walk takes more edges than there are entities, so that a pass over all entities is cheap."""
        return self._edges_per_query(length) > self.layout.entity_count

    def _thread_count(self, length: int, chains: int, precision: np.dtype) -> int:
        """Return how many threads fit in memory. The result is cached, as their scratch later reduces free memory."""
        needed = self._bytes_per_thread(length, chains, precision)
        wanted = thread_count()
        if (needed, wanted) not in self._threads_that_fit:
            advice = "Lower the rank or the length, or cut paths at hubs with the setting widest."
            self._threads_that_fit[needed, wanted] = how_many_fit(wanted, needed, "One query's walk", advice)
        return self._threads_that_fit[needed, wanted]

    def _bytes_per_thread(self, length: int, chains: int, precision: np.dtype) -> int:
        """Return an upper bound on one walk's memory: its edges, and two state arrays per block plus two more."""
        state_sizes = [1]
        for _ in range(length):
            state_sizes.append(min(self.layout.entity_count, 1 + state_sizes[-1] * self._highest_degree))
        edge_count = min(len(self.edges.records), state_sizes[-2] * self._highest_degree)
        blocks = math.ceil(chains / LANES)
        return _EDGE_BYTES * edge_count + 2 * (blocks + 1) * sum(state_sizes) * LANES * precision.itemsize
