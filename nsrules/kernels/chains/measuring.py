"""How large walks are, found by unfolding them without any weights."""

import numpy as np

from nsrules.kernels.chains.scratch import Hops, Scratch
from nsrules.kernels.chains.unfolding import Batch, begin, finish, unfold
from nsrules.kernels.runtime.compiling import helper, kernel
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.walkable import query_at

# The edges that a walk visits over all its steps, the entities that it lists, and 1 if it reaches its answer.
SIZE = np.dtype([("edges", "i8"), ("entities", "i8"), ("reaches_answer", "i8")], align=True)


@kernel
def measure(counter: np.ndarray, scratch: Scratch, batch: Batch, sizes: np.ndarray, most: int) -> None:
    """Fill each query's record of SIZE, which comes as zeros, until this thread has listed `most` edges."""
    listing, hops, _ = scratch
    while most > 0:
        b = claim(counter)
        if b >= len(batch.places):
            break
        query = query_at(batch.queries, b)
        place = batch.places[b]
        begin(batch, query, place, listing)
        listed = unfold(batch.edges, query, listing, hops, batch.length)

        size = sizes[b]
        for step in hops.steps:
            size.edges += step.last_edge
        size.entities = listed
        size.reaches_answer = _is_reached(hops, listing.rows[query.answer], listed)
        most -= hops.steps[-1].last_edge
        finish(batch, query, place, listing, listed)


@helper
def _is_reached(hops: Hops, row: int, listed: int) -> bool:
    """Tell whether the walk reaches a row. Only the last row can have been added without an edge to it."""
    if row == 0 or row < listed - 1:
        return True
    for edge in hops.edges[: hops.steps[-1].last_edge]:  # noqa: SIM110 (Numba takes no generator)
        if edge.end == row:
            return True
    return False
