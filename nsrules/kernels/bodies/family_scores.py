"""Listing the entities that plain rules reach, with their scores: all of them, or each query's best."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE
from nsrules.kernels.bodies.family_batch import Batch
from nsrules.kernels.bodies.family_walk import Reached, Scratch, read_lane, share_blocks, walk_block
from nsrules.kernels.runtime.buffers import launch_in_rounds
from nsrules.kernels.runtime.checks import require_shape
from nsrules.kernels.runtime.compiling import helper, inlined, kernel, unsigned
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.lanes import LANES
from nsrules.kernels.runtime.walkable import query_at

_LISTED_AT_ONCE = 2**18  # entities, by one thread
_ALL = 0  # as a limit


class Listing(NamedTuple):
    """The entities that are listed for some queries, end to end."""

    queries: np.ndarray  # [Q] their positions in the batch, ascending
    starts: np.ndarray  # [Q + 1] each query's first candidate
    entities: np.ndarray
    scores: np.ndarray
    evidence: np.ndarray


class _ThreadOutput(NamedTuple):
    """One thread's buffers, as `launch_in_rounds` expects them."""

    sizes: np.ndarray  # [B] the number of candidates of each query, or NONE if this thread did not take it
    entities: np.ndarray
    scores: np.ndarray
    evidence: np.ndarray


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
def _list_query(reached: Reached, limit: int, floor: float, heap: np.ndarray, out: _ThreadOutput, size: int) -> int:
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
    out: _ThreadOutput,
) -> None:
    """Claim blocks of queries until `out` holds more than `most_listed` candidates."""
    size = 0
    while size <= most_listed:
        number = claim(counter)
        if number * LANES >= len(positions):
            break
        for lane in range(walk_block(batch, positions, number, scratch)):
            b = positions[number * LANES + lane]
            read_lane(batch, lane, query_at(batch.queries, b), scratch)
            end = _list_query(scratch.reached, limits[b], floor, scratch.numbers, out, size)
            out.sizes[b] = end - size
            size = end


def _listings(graph: Graph, batch: Batch, limits: np.ndarray, floor: float) -> Iterator[Listing]:
    """Score the queries in rounds, so that memory does not grow with their number."""
    capacity = _LISTED_AT_ONCE + min(LANES, len(limits)) * len(graph.entities)
    positions = np.arange(len(limits))

    def on_a_thread(counter: np.ndarray, scratch: Scratch) -> _ThreadOutput:
        sizes = np.full(len(limits), NONE)
        out = _ThreadOutput(sizes, np.empty(capacity, np.int64), np.empty(capacity), np.empty(capacity))
        _list_scores(counter, batch, positions, limits, floor, _LISTED_AT_ONCE, scratch, out)
        return out

    rounds = launch_in_rounds(lambda done: share_blocks(graph, batch, on_a_thread, done), len(limits))
    return map(Listing._make, rounds)


def list_all(graph: Graph, batch: Batch) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield for each query, in order, the entities that it lists, their scores and their evidence."""
    for listing in _listings(graph, batch, np.full(len(batch.queries.sources), _ALL), -np.inf):
        for first, last in pairwise(listing.starts.tolist()):
            yield listing.entities[first:last], listing.scores[first:last], listing.evidence[first:last]


def list_best(graph: Graph, batch: Batch, limits: np.ndarray, floor: float) -> Iterator[Listing]:
    """List the candidates with positive evidence that score at least `floor`, in no order.

    Query b gives only its limits[b] best, and those that tie with the last of them.
    """
    limits = np.array(limits, np.int64)
    require_shape("limits", limits, batch.queries.sources.shape)
    if (limits < 1).any():
        raise ValueError("Expected a limit of at least 1 for each query.")
    finite_floor = max(float(floor), -np.finfo(float).max)  # the known answers score −∞
    yield from _listings(graph, batch, limits, finite_floor)
