"""Extracting the subgraph that one query's walk reaches.

For each query, a kernel calls `begin_query`, `extract_subgraph`, optionally `add_last_hop`, and finally `end_query`.
"""

from typing import NamedTuple

import numpy as np

from nsrules.graph.queries import NONE
from nsrules.kernels.chains.packed_edges import PackedEdges
from nsrules.kernels.chains.scratch import AT_ANSWER, AT_SOURCE, UNSEEN, Hops, LocalIndex
from nsrules.kernels.runtime.compiling import ONE, builder, helper, inlined, signed, unsigned
from nsrules.kernels.runtime.intrinsics import prefetch
from nsrules.kernels.runtime.layout import KernelGraph, inverse, segment_edges
from nsrules.kernels.runtime.walkable import KernelQueries, KernelQuery, is_an_end, may_leave, may_walk

PREFETCH_DISTANCE = 6  # rows between prefetching an entity's data and using it
_RECORDS_PER_CACHE_LINE = 4
_MAX_CACHED_ENTITIES = 100_000  # beyond this, `LocalIndex.rows` no longer fits in the CPU cache


class WalkBatch(NamedTuple):
    """B queries, with everything except the weights that their walks depend on."""

    graph: KernelGraph
    edges: PackedEdges
    queries: KernelQueries
    places: np.ndarray  # [B] each query's index among the U relations of the weights
    vocabularies: np.ndarray  # [U, V − 2] the operators that have their own column, padded with NONE; or [U, 0]
    has_vocabularies: bool
    stay_column: int
    length: int
    damping: float


def reset_columns(batch: WalkBatch, local: LocalIndex) -> None:
    """Assign the operators their default columns, which `end_query` restores after each query."""
    if batch.has_vocabularies:
        local.columns[:] = batch.stay_column - 1
    else:
        local.columns[:] = np.arange(len(local.columns))


@helper
def begin_query(batch: WalkBatch, query: KernelQuery, place: int, local: LocalIndex) -> None:
    """Assign columns to the query's vocabulary, and compute the rescaling of the segments that lose a hidden edge."""
    for column, operator in enumerate(batch.vocabularies[place]):
        if operator != NONE:
            local.columns[operator] = column

    for forward in query.hidden:
        if forward == NONE:
            break
        backward = inverse(forward, query.relation_count)
        at_source = _rescaling(batch.graph, query.source, forward, batch.damping)
        at_answer = _rescaling(batch.graph, query.answer, backward, batch.damping)
        local.rescalings[forward, AT_SOURCE] = at_source
        local.rescalings[backward, AT_ANSWER] = at_answer
        if query.source == query.answer:
            local.rescalings[forward, AT_ANSWER] = at_source
            local.rescalings[backward, AT_SOURCE] = at_answer


@helper
def end_query(batch: WalkBatch, query: KernelQuery, place: int, local: LocalIndex, row_count: int) -> None:
    """Undo the changes of `begin_query` and `extract_subgraph` to the index, without a pass over the whole graph."""
    for row in range(unsigned(row_count)):
        local.rows[local.entities[row]] = UNSEEN

    others_column = batch.stay_column - 1
    for operator in batch.vocabularies[place]:
        if operator != NONE:
            local.columns[operator] = others_column

    for forward in query.hidden:
        if forward == NONE:
            break
        local.rescalings[forward] = 0
        local.rescalings[inverse(forward, query.relation_count)] = 0


@inlined
def _rescaling(graph: KernelGraph, entity: int, operator: int, damping: float) -> float:
    """Return the factor by which the damped values of a segment's edges grow when one of them is hidden."""
    first, last = segment_edges(graph, entity, operator)
    size = last - first
    return (size / max(size - 1, 1)) ** damping


@inlined
def _rescaling_at(query: KernelQuery, rescalings: np.ndarray, entity: int, operator: int) -> float:
    """Return the rescaling of a segment, which is 1 unless the segment loses a hidden edge."""
    if entity == query.answer:
        return max(rescalings[operator, AT_ANSWER], 1.0)
    if entity == query.source:
        return max(rescalings[operator, AT_SOURCE], 1.0)
    return 1.0


@inlined
def value_after_hiding(
    query: KernelQuery, rescalings: np.ndarray, h: int, operator: int, t: int, value: float
) -> float:
    """Return the value that an edge would have in the graph without the query's hidden facts."""
    leaving = _rescaling_at(query, rescalings, h, operator)
    arriving = _rescaling_at(query, rescalings, t, inverse(operator, query.relation_count))
    return value * leaving * arriving


@helper
def extract_subgraph(edges: PackedEdges, query: KernelQuery, local: LocalIndex, hops: Hops, length: int) -> int:
    """Collect the entities and edges within `length` steps of the source, breadth first. Return the number of rows.

    The source gets row 0. An unreachable answer gets the last row, which only the last state holds.
    """
    local.entities[0] = query.source
    local.rows[query.source] = 0
    hops.state_starts[0] = 0
    hops.state_starts[1] = 1

    row_count = ONE
    expanded = unsigned(0)  # the rows whose outgoing edges have been written
    used = unsigned(0)  # the edges written so far
    for t in range(length):
        reached = row_count
        for row in range(expanded, reached):
            _prefetch_ahead(edges, local, row, reached - ONE)
            row_count, used = _expand(edges, query, local, hops, row, row_count, used)
        expanded = reached
        step = hops.steps[t]
        step.first_edge = 0
        step.last_edge = used
        step.staying = reached
        hops.state_starts[t + 2] = hops.state_starts[t + 1] + signed(row_count)

    if query.answer != NONE and local.rows[query.answer] == UNSEEN:
        local.rows[query.answer] = row_count
        local.entities[row_count] = query.answer
        row_count += ONE
        hops.state_starts[length + 1] += 1
    return signed(row_count)


@inlined
def _prefetch_ahead(edges: PackedEdges, local: LocalIndex, row: int, last_row: int) -> None:
    """Prefetch what later rows will read, in dependency order: their bounds, their records, their targets' rows."""
    two = unsigned(2)
    far = local.entities[min(row + unsigned(2 * PREFETCH_DISTANCE), last_row)]
    prefetch(edges.bounds, two * far)

    near = local.entities[min(row + unsigned(PREFETCH_DISTANCE), last_row)]
    first = edges.bounds[two * near]
    prefetch(edges.records, first)
    prefetch(edges.records, first + _RECORDS_PER_CACHE_LINE)

    if len(local.rows) > _MAX_CACHED_ENTITIES:
        nearest = local.entities[min(row + unsigned(PREFETCH_DISTANCE // 2), last_row)]
        for e in range(edges.bounds[two * nearest], edges.bounds[two * nearest + ONE]):
            prefetch(local.rows, edges.records[e].target)


@inlined
def edges_to_try(edges: PackedEdges, query: KernelQuery, h: int) -> range:
    """Return the records of an entity's open segments and, at an end of the query, those of its borderline ones."""
    run = unsigned(2) * h
    return range(edges.bounds[run], edges.bounds[run + ONE + unsigned(is_an_end(query, h))])


@inlined
def value_near_an_end(edges: PackedEdges, query: KernelQuery, local: LocalIndex, h: int, e: int) -> float:
    """Return the value after hiding of record e, which leaves h, or 0 if the query may not follow it."""
    record = edges.records[e]
    is_borderline = e >= edges.bounds[unsigned(2) * h + ONE]
    if is_borderline and not may_leave(query, h, record.operator, query.widest + 1):
        return 0.0
    if not may_walk(query, h, record.operator, record.target):
        return 0.0
    return value_after_hiding(query, local.rescalings, h, record.operator, record.target, record.value)


@inlined
def _expand(
    edges: PackedEdges, query: KernelQuery, local: LocalIndex, hops: Hops, row: int, row_count: int, used: int
) -> tuple[int, int]:
    """Append a row's outgoing edges and their unseen targets. Return the new numbers of rows and of edges."""
    h = local.entities[row]
    for e in edges_to_try(edges, query, h):
        record = edges.records[e]
        t = record.target
        value = record.value
        if is_an_end(query, h) | is_an_end(query, t):
            value = value_near_an_end(edges, query, local, h, e)
            if value == 0:
                continue

        # A branch on whether t is new would often be mispredicted. UNSEEN exceeds every row, so the minimum is t's row
        # if it has one, and otherwise the next free row. Writing to that row is harmless if it stays free.
        end = min(unsigned(local.rows[t]), row_count)
        local.rows[t] = end
        local.entities[row_count] = t
        row_count += unsigned(end == row_count)

        write_edge(hops, used, row, end, local.columns[record.operator], value)
        used += ONE
    return row_count, used


@inlined
def write_edge(hops: Hops, index: int, start: int, end: int, column: int, value: float) -> None:
    """Write one of the walk's edges, from the row `start` to the row `end`."""
    edge = hops.edges[index]
    edge.start = start
    edge.end = end
    edge.column = column
    edge.value = value


@builder
def gather_rows(values: np.ndarray, local: LocalIndex, row_count: int) -> np.ndarray:
    """Return the entries of `values` [N] for the entities of the subgraph, in row order."""
    taken = np.empty(row_count, values.dtype)
    for row in range(row_count):
        taken[row] = values[local.entities[row]]
    return taken
