"""Listing the candidates that plain rules reach, with their scores: either all of them, or the best per query."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE
from nsrules.kernels.bodies.family_batch import FamilyBatch
from nsrules.kernels.bodies.family_walk import FamilyScratch, QueryScores, read_lane, run_blocks, walk_block
from nsrules.kernels.runtime.buffers import launch_in_rounds
from nsrules.kernels.runtime.checks import require_shape
from nsrules.kernels.runtime.compiling import helper, inlined, kernel, unsigned
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.lanes import LANES
from nsrules.kernels.runtime.walkable import query_at

_BUFFER_SIZE = 2**18  # candidates per thread and launch
_ALL = 0  # the value of `limit` that means no limit


class ListedScores(NamedTuple):
    """The listed candidates of Q queries, concatenated."""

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
def _replace_minimum(heap: np.ndarray, size: int, value: float) -> None:
    """Replace the root of a min-heap with `value`, and sift it down."""
    index = 0
    while 2 * index + 1 < size:
        child = 2 * index + 1
        if child + 1 < size and heap[child + 1] < heap[child]:
            child += 1
        if heap[child] >= value:
            break
        heap[index] = heap[child]
        index = child
    heap[index] = value


@helper
def _score_threshold(reached: QueryScores, floor: float, limit: int, heap: np.ndarray) -> float:
    """Return the `limit`-th best score among the entities with positive evidence, or `floor` if that is higher."""
    if reached.size[0] <= limit:
        return floor
    for index in range(limit):
        heap[index] = floor
    for i in range(unsigned(reached.size[0])):
        if reached.scores[i] > heap[0] and reached.evidence[reached.entities[i]] > 0:
            _replace_minimum(heap, limit, reached.scores[i])
    return heap[0]


@helper
def _list_query(reached: QueryScores, limit: int, floor: float, heap: np.ndarray, out: _ThreadOutput, size: int) -> int:
    """Append the current query's candidates to the `size` rows of `out`. Returns the new number of rows."""
    threshold = floor if limit == _ALL else _score_threshold(reached, floor, limit, heap)
    for i in range(unsigned(reached.size[0])):
        entity = reached.entities[i]
        # A NaN score is listed, so that the caller can detect it.
        if limit == _ALL or not (reached.scores[i] < threshold or reached.evidence[entity] <= 0):
            out.entities[size] = entity
            out.scores[size] = reached.scores[i]
            out.evidence[size] = reached.evidence[entity]
            size += 1
    return size


@kernel
def _list_scores(
    counter: np.ndarray,
    batch: FamilyBatch,
    positions: np.ndarray,
    limits: np.ndarray,
    floor: float,
    max_listed: int,
    scratch: FamilyScratch,
    out: _ThreadOutput,
) -> None:
    """Claim blocks of queries until `out` holds more than `max_listed` candidates."""
    size = 0
    while size <= max_listed:
        number = claim(counter)
        if number * LANES >= len(positions):
            break
        for lane in range(walk_block(batch, positions, number, scratch)):
            b = positions[number * LANES + lane]
            read_lane(batch, lane, query_at(batch.queries, b), scratch)
            end = _list_query(scratch.reached, limits[b], floor, scratch.heap, out, size)
            out.sizes[b] = end - size
            size = end


def _listed_scores(graph: Graph, batch: FamilyBatch, limits: np.ndarray, floor: float) -> Iterator[ListedScores]:
    """Score the queries in rounds, so that memory does not grow with their number."""
    capacity = _BUFFER_SIZE + min(LANES, len(limits)) * len(graph.entities)
    positions = np.arange(len(limits))

    def on_a_thread(counter: np.ndarray, scratch: FamilyScratch) -> _ThreadOutput:
        sizes = np.full(len(limits), NONE)
        out = _ThreadOutput(sizes, np.empty(capacity, np.int64), np.empty(capacity), np.empty(capacity))
        _list_scores(counter, batch, positions, limits, floor, _BUFFER_SIZE, scratch, out)
        return out

    rounds = launch_in_rounds(lambda done: run_blocks(graph, batch, on_a_thread, done), len(limits))
    return map(ListedScores._make, rounds)


def list_all(graph: Graph, batch: FamilyBatch) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield (entities, scores, evidence) for each query in order, covering every entity that the query lists."""
    for lists in _listed_scores(graph, batch, np.full(len(batch.queries.sources), _ALL), -np.inf):
        for first, last in pairwise(lists.starts.tolist()):
            yield lists.entities[first:last], lists.scores[first:last], lists.evidence[first:last]


def list_best(graph: Graph, batch: FamilyBatch, limits: np.ndarray, floor: float) -> Iterator[ListedScores]:
    """List each query's candidates that have positive evidence and score at least `floor`, unsorted.

    Query b lists only its `limits[b]` best candidates, and any that tie with the last of those.
    """
    limits = np.array(limits, np.int64)
    require_shape("limits", limits, batch.queries.sources.shape)
    if (limits < 1).any():
        raise ValueError("Expected a limit of at least 1 for each query.")
    finite_floor = max(float(floor), -np.finfo(float).max)  # the known answers score −∞
    yield from _listed_scores(graph, batch, limits, finite_floor)
