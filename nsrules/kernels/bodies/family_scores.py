"""Listing the entities that plain rules reach, with their scores: all of them, or each query's best."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.kernels.bodies.family_batch import Batch
from nsrules.kernels.bodies.family_walk import Reached, Scratch, read_lane, share_blocks, walk_block
from nsrules.kernels.runtime.checks import require_shape
from nsrules.kernels.runtime.compiling import helper, inlined, kernel, unsigned
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.lanes import LANES
from nsrules.kernels.runtime.walkable import query_at

_LISTED_AT_ONCE = 2**18  # entities, by one thread
_ALL = 0  # as a limit


class Listing(NamedTuple):
    """The entities that are listed for some queries, end to end."""

    entities: np.ndarray
    scores: np.ndarray
    evidence: np.ndarray
    queries: np.ndarray  # [taken] the position of each query that is listed here
    starts: np.ndarray  # [taken + 1] where its entities begin


@inlined
def _replace_least(heap: np.ndarray, size: int, value: float) -> None:
    """Put a value in the place of a min-heap's least, and sift it down."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and heap[child + 1] < heap[child]:
            child += 1
        if heap[child] >= value:
            break
        heap[place] = heap[child]
        place = child
    heap[place] = value


@helper
def _raised_floor(reached: Reached, floor: float, limit: int, heap: np.ndarray) -> float:
    """Return the score of the last of the `limit` best entities that rules speak for, or `floor` if that is higher."""
    if reached.size[0] <= limit:
        return floor
    for place in range(limit):
        heap[place] = floor
    for i in range(unsigned(reached.size[0])):
        if reached.scores[i] > heap[0] and reached.evidence[reached.entities[i]] > 0:
            _replace_least(heap, limit, reached.scores[i])
    return heap[0]


@helper
def _list_query(reached: Reached, limit: int, floor: float, heap: np.ndarray, out: Listing, size: int) -> int:
    """Add what the latest query lists to the `size` entities of `out`. Returns their new number."""
    least = floor if limit == _ALL else _raised_floor(reached, floor, limit, heap)
    for i in range(unsigned(reached.size[0])):
        entity = reached.entities[i]
        # A score that is NaN is listed, so that it is noticed.
        if limit == _ALL or not (reached.scores[i] < least or reached.evidence[entity] <= 0):
            out.entities[size] = entity
            out.scores[size] = reached.scores[i]
            out.evidence[size] = reached.evidence[entity]
            size += 1
    return size


@kernel
def _list_scores(
    counter: np.ndarray,
    batch: Batch,
    positions: np.ndarray,
    limits: np.ndarray,
    floor: float,
    most_listed: int,
    scratch: Scratch,
    out: Listing,
) -> int:
    """Take blocks of queries until `out` holds more than `most_listed` entities. Returns the queries taken."""
    taken = 0
    size = 0
    while size <= most_listed:
        number = claim(counter)
        if number * LANES >= len(positions):
            break
        for lane in range(walk_block(batch, positions, number, scratch)):
            b = positions[number * LANES + lane]
            read_lane(batch, lane, query_at(batch.queries, b), scratch)
            size = _list_query(scratch.reached, limits[b], floor, scratch.numbers, out, size)
            out.queries[taken] = b
            taken += 1
            out.starts[taken] = size
    return taken


def _listings(graph: Graph, batch: Batch, limits: np.ndarray, floor: float) -> Iterator[list[Listing]]:
    """Walk the queries a few at a time, so that memory does not grow with their number. Each thread gives a listing."""
    space = _LISTED_AT_ONCE + min(LANES, len(limits)) * len(graph.entities)
    positions = np.arange(len(limits))

    def on_a_thread(counter: np.ndarray, scratch: Scratch) -> Listing:
        out = Listing(
            entities=np.empty(space, np.int64),
            scores=np.empty(space),
            evidence=np.empty(space),
            queries=np.empty(len(limits), np.int64),
            starts=np.zeros(len(limits) + 1, np.int64),
        )
        taken = _list_scores(counter, batch, positions, limits, floor, _LISTED_AT_ONCE, scratch, out)
        size = out.starts[taken]
        return Listing(
            out.entities[:size], out.scores[:size], out.evidence[:size], out.queries[:taken], out.starts[: taken + 1]
        )

    done = 0
    while done < len(limits):
        listings = share_blocks(graph, batch, on_a_thread, done)
        done += sum(len(listing.queries) for listing in listings)
        yield listings


def list_all(graph: Graph, batch: Batch) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield for each query, in order, the entities that it lists, their scores and their evidence."""
    for listings in _listings(graph, batch, np.full(len(batch.queries.sources), _ALL), -np.inf):
        found = {}
        for listing in listings:
            starts = listing.starts.tolist()
            for place, b in enumerate(listing.queries.tolist()):
                own = slice(starts[place], starts[place + 1])
                found[b] = (listing.entities[own], listing.scores[own], listing.evidence[own])
        for b in sorted(found):
            yield found[b]


def list_best(graph: Graph, batch: Batch, limits: np.ndarray, floor: float) -> Iterator[Listing]:
    """List the candidates with positive evidence that score at least `floor`, in no order.

    Query b gives only its limits[b] best, and those that tie with the last of them.
    """
    limits = np.array(limits, np.int64)
    require_shape("limits", limits, batch.queries.sources.shape)
    if (limits < 1).any():
        raise ValueError("Expected a limit of at least 1 for each query.")
    finite_floor = max(float(floor), -np.finfo(float).max)  # the known answers score −∞
    for listings in _listings(graph, batch, limits, finite_floor):
        yield from listings
