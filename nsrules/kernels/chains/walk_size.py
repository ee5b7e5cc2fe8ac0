"""Measuring the size of walks for the cost models, by extracting each query's subgraph without running a model."""

import numpy as np

from nsrules.kernels.chains.scratch import Hops, WalkScratch
from nsrules.kernels.chains.subgraph import WalkBatch, begin_query, end_query, extract_subgraph
from nsrules.kernels.runtime.compiling import helper, kernel
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.walkable import query_at

# The edges that a walk visits over all its steps, the entities in its subgraph, and 1 if it reaches its answer.
SIZE = np.dtype([("edges", "i8"), ("entities", "i8"), ("reaches_answer", "i8")], align=True)


@kernel
def measure(counter: np.ndarray, scratch: WalkScratch, batch: WalkBatch, sizes: np.ndarray, max_edges: int) -> None:
    """Fill each query's SIZE record, which must be zero, stopping once this thread has extracted `max_edges`."""
    local, hops, _ = scratch
    while max_edges > 0:
        b = claim(counter)
        if b >= len(batch.places):
            break
        query = query_at(batch.queries, b)
        place = batch.places[b]
        begin_query(batch, query, place, local)
        row_count = extract_subgraph(batch.edges, query, local, hops, batch.length)

        size = sizes[b]
        for step in hops.steps:
            size.edges += step.last_edge
        size.entities = row_count
        size.reaches_answer = _is_reached(hops, local.rows[query.answer], row_count)
        max_edges -= hops.steps[-1].last_edge
        end_query(batch, query, place, local, row_count)


@helper
def _is_reached(hops: Hops, row: int, row_count: int) -> bool:
    """Return whether the walk reaches a row. Only the last row can lack an incoming edge: an unreachable answer."""
    if row == 0 or row < row_count - 1:
        return True
    for edge in hops.edges[: hops.steps[-1].last_edge]:  # noqa: SIM110 (Numba takes no generator)
        if edge.end == row:
            return True
    return False
