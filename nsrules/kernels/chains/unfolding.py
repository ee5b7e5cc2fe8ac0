"""Listing the entities and edges of one query's walk: `begin`, `unfold`, perhaps `meet`, and at last `finish`."""

from typing import NamedTuple

import numpy as np

from nsrules.graph.queries import NONE
from nsrules.kernels.chains.edges import PackedEdges
from nsrules.kernels.chains.scratch import AT_ANSWER, AT_SOURCE, UNSEEN, Hops, Listing
from nsrules.kernels.runtime.compiling import ONE, builder, helper, inlined, signed, unsigned
from nsrules.kernels.runtime.intrinsics import prefetch
from nsrules.kernels.runtime.layout import KernelGraph, inverse, segment_edges
from nsrules.kernels.runtime.walkable import KernelQueries, Query, is_an_end, may_leave, may_walk

AHEAD = 6  # rows between asking for an entity's data and using them
_RECORDS_PER_LINE = 4  # of the cache
_CACHED_ENTITIES = 100_000  # the rows of more do not stay in the cache


class Batch(NamedTuple):
    """B queries, with all that their walks depend on. Weights have a row for each of U relations."""

    graph: KernelGraph
    edges: PackedEdges
    queries: KernelQueries
    places: np.ndarray  # [B] each query's row of the weights
    vocabularies: np.ndarray  # [U, V − 2] the operators with a column of their own, padded with NONE; else [U, 0]
    has_vocabularies: bool
    stay_column: int
    length: int
    damping: float


def reset_columns(batch: Batch, listing: Listing) -> None:
    """Give the operators the columns that they have between the queries of a batch."""
    if batch.has_vocabularies:
        listing.columns[:] = batch.stay_column - 1
    else:
        listing.columns[:] = np.arange(len(listing.columns))


@helper
def begin(batch: Batch, query: Query, place: int, listing: Listing) -> None:
    """Give the operators of the query's vocabulary their columns, and find the gains of the segments that lose an edge."""
    for column, operator in enumerate(batch.vocabularies[place]):
        if operator != NONE:
            listing.columns[operator] = column

    for forward in query.hidden:
        if forward == NONE:
            break
        backward = inverse(forward, query.relation_count)
        at_source = _gain(batch.graph, query.source, forward, batch.damping)
        at_answer = _gain(batch.graph, query.answer, backward, batch.damping)
        listing.gains[forward, AT_SOURCE] = at_source
        listing.gains[backward, AT_ANSWER] = at_answer
        if query.source == query.answer:
            listing.gains[forward, AT_ANSWER] = at_source
            listing.gains[backward, AT_SOURCE] = at_answer


@helper
def finish(batch: Batch, query: Query, place: int, listing: Listing, listed: int) -> None:
    """Undo what `begin` and `unfold` did to the listing, at a cost that does not grow with the graph."""
    for row in range(unsigned(listed)):
        listing.rows[listing.entities[row]] = UNSEEN

    others_column = batch.stay_column - 1
    for operator in batch.vocabularies[place]:
        if operator != NONE:
            listing.columns[operator] = others_column

    for forward in query.hidden:
        if forward == NONE:
            break
        listing.gains[forward] = 0
        listing.gains[inverse(forward, query.relation_count)] = 0


@inlined
def _gain(graph: KernelGraph, entity: int, operator: int, damping: float) -> float:
    """Return the factor by which the values of a segment's other edges grow when it loses one."""
    first, last = segment_edges(graph, entity, operator)
    size = last - first
    return (size / max(size - 1, 1)) ** damping


@inlined
def _gain_at(query: Query, gains: np.ndarray, entity: int, operator: int) -> float:
    """Return the factor on the values of a segment, which is 1 unless the segment loses an edge."""
    if entity == query.answer:
        return max(gains[operator, AT_ANSWER], 1.0)
    if entity == query.source:
        return max(gains[operator, AT_SOURCE], 1.0)
    return 1.0


@inlined
def value_after_hiding(query: Query, gains: np.ndarray, h: int, operator: int, t: int, value: float) -> float:
    """Return the value that an edge would have in the graph without the query's hidden facts."""
    leaving = _gain_at(query, gains, h, operator)
    arriving = _gain_at(query, gains, t, inverse(operator, query.relation_count))
    return value * leaving * arriving


@helper
def unfold(edges: PackedEdges, query: Query, listing: Listing, hops: Hops, length: int) -> int:
    """List what the query reaches in `length` steps, breadth first, and return the number of rows.

    The source has row 0. An answer that is out of reach gets the last row, which only the last state holds.
    """
    listing.entities[0] = query.source
    listing.rows[query.source] = 0
    hops.state_starts[0] = 0
    hops.state_starts[1] = 1

    listed = ONE
    expanded = unsigned(0)  # the rows whose edges are listed
    used = unsigned(0)  # the edges that are listed
    for t in range(length):
        reached = listed
        for row in range(expanded, reached):
            _prefetch_ahead(edges, listing, row, reached - ONE)
            listed, used = _expand(edges, query, listing, hops, row, listed, used)
        expanded = reached
        step = hops.steps[t]
        step.first_edge = 0
        step.last_edge = used
        step.staying = reached
        hops.state_starts[t + 2] = hops.state_starts[t + 1] + signed(listed)

    if query.answer != NONE and listing.rows[query.answer] == UNSEEN:
        listing.rows[query.answer] = listed
        listing.entities[listed] = query.answer
        listed += ONE
        hops.state_starts[length + 1] += 1
    return signed(listed)


@inlined
def _prefetch_ahead(edges: PackedEdges, listing: Listing, row: int, last_row: int) -> None:
    """Ask for what later rows will read, in the order of need: their bounds, their records, and their targets' rows."""
    two = unsigned(2)
    far = listing.entities[min(row + unsigned(2 * AHEAD), last_row)]
    prefetch(edges.bounds, two * far)

    near = listing.entities[min(row + unsigned(AHEAD), last_row)]
    first = edges.bounds[two * near]
    prefetch(edges.records, first)
    prefetch(edges.records, first + _RECORDS_PER_LINE)

    if len(listing.rows) > _CACHED_ENTITIES:
        nearest = listing.entities[min(row + unsigned(AHEAD // 2), last_row)]
        for e in range(edges.bounds[two * nearest], edges.bounds[two * nearest + ONE]):
            prefetch(listing.rows, edges.records[e].target)


@inlined
def _expand(
    edges: PackedEdges, query: Query, listing: Listing, hops: Hops, row: int, listed: int, used: int
) -> tuple[int, int]:
    """List the edges that leave a row, and their new targets. Return the new numbers of rows and of edges."""
    h = listing.entities[row]
    run = unsigned(2) * h
    first, first_borderline = edges.bounds[run], edges.bounds[run + ONE]
    from_an_end = is_an_end(query, h)
    last = edges.bounds[run + unsigned(2)] if from_an_end else first_borderline

    for e in range(first, last):
        record = edges.records[e]
        t = record.target
        value = record.value
        if from_an_end | is_an_end(query, t):
            if e >= first_borderline and not may_leave(query, h, record.operator, query.widest + 1):
                continue
            if not may_walk(query, h, record.operator, t):
                continue
            value = value_after_hiding(query, listing.gains, h, record.operator, t, value)

        # A branch on whether t is new would often be mispredicted. UNSEEN is above every row, so the minimum is t's
        # row if it has one and otherwise the next free row. Writing to that row does no harm if it stays free.
        end = min(unsigned(listing.rows[t]), listed)
        listing.rows[t] = end
        listing.entities[listed] = t
        listed += unsigned(end == listed)

        write_edge(hops, used, row, end, listing.columns[record.operator], value)
        used += ONE
    return listed, used


@inlined
def write_edge(hops: Hops, index: int, start: int, end: int, column: int, value: float) -> None:
    """Write one of the walk's edges, from the row `start` to the row `end`."""
    edge = hops.edges[index]
    edge.start = start
    edge.end = end
    edge.column = column
    edge.value = value


@builder
def at_listed(values: np.ndarray, listing: Listing, listed: int) -> np.ndarray:
    """Return [listed] the values [N] of the listed entities."""
    taken = np.empty(listed, values.dtype)
    for row in range(listed):
        taken[row] = values[listing.entities[row]]
    return taken
