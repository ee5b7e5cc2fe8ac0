"""Propagating mass for a *block* of up to LANES queries at once, each in its own SIMD lane.

Queries of one relation soon reach the same entities, so one pass over an entity's edges serves them all. Steps, edge
values, guards and the hub limit are defined in `body_walk`.

Entities are always visited in ascending order, and a lane without mass at an entity adds exactly 0. A query's
result, including its rounding, is therefore independent of the other queries in its block.
"""

from typing import NamedTuple

import numpy as np

from nsrules.graph.queries import NONE
from nsrules.kernels.bodies.body_walk import ValuedGraph, hiding_factor, is_blocked_hub, may_take, values_row
from nsrules.kernels.bodies.guards import Guards, depends_on_source, passes_guard, target_constant
from nsrules.kernels.runtime.bit_scan import SCAN_WIDTH, lowest_bit, take_marks
from nsrules.kernels.runtime.compiling import helper, inlined, signed, unsigned
from nsrules.kernels.runtime.intrinsics import prefetch
from nsrules.kernels.runtime.lanes import LANES, load, store, zeros
from nsrules.kernels.runtime.layout import KernelGraph
from nsrules.kernels.runtime.steps import inverse_step, is_linked, step_edges
from nsrules.kernels.runtime.walkable import NO_LIMIT, KernelQueries, hides_something, is_an_end, query_at

_PREFETCH_DISTANCE = 6
_PAGE = SCAN_WIDTH  # entities per page of the two-level bitmap


class Accumulator(NamedTuple):
    """A sparse accumulator with a row of LANES sums per entity. A row is 0 unless its entity is marked."""

    rows: np.ndarray  # [N, LANES]
    marks: np.ndarray  # [N, rounded up to whole pages]
    pages: np.ndarray  # whether each page has a marked entity; rounded up likewise


class SparseRows(NamedTuple):
    """Sparse vectors, stored one after another. Each is sorted by entity, and identified by its *span* of indices."""

    entities: np.ndarray  # [capacity]
    rows: np.ndarray  # [capacity, LANES]


class QueryBlock(NamedTuple):
    """The queries that are being walked."""

    positions: np.ndarray  # [LANES] the index of each lane's query in its batch
    size: np.ndarray  # [1] the lanes in use
    is_end: np.ndarray  # [N] whether an entity is an end of a fact that some lane hides
    factors: np.ndarray  # [LANES] scratch space for a vector that is computed lane by lane
    before: np.ndarray  # [LANES, 2] the sums at each lane's source and answer before the latest step


def _aligned_rows(count: int) -> np.ndarray:
    """Return zeros [count, LANES] with rows aligned to cache lines. Only the memory pages in use are ever touched."""
    numbers = np.zeros((count + 1) * LANES)
    skipped = -(numbers.ctypes.data // numbers.itemsize) % LANES
    return numbers[skipped : skipped + count * LANES].reshape(count, LANES)


def new_accumulator(entity_count: int) -> Accumulator:
    """Allocate an accumulator of zeros."""
    pages = np.zeros((entity_count // _PAGE**2 + 1) * _PAGE, np.uint8)
    return Accumulator(_aligned_rows(entity_count), np.zeros(len(pages) * _PAGE, np.uint8), pages)


def new_sparse_rows(capacity: int) -> SparseRows:
    """Allocate space for sparse vectors with `capacity` rows in total."""
    return SparseRows(np.empty(capacity, np.uint32), _aligned_rows(capacity))


def new_block(entity_count: int) -> QueryBlock:
    """Allocate an empty block."""
    return QueryBlock(
        positions=np.zeros(LANES, np.int64),
        size=np.zeros(1, np.int64),
        is_end=np.zeros(entity_count, np.uint8),
        factors=np.zeros(LANES),
        before=np.zeros((LANES, 2)),
    )


@inlined
def mark(sums: Accumulator, entity: int) -> None:
    """Record that an entity's row may be nonzero."""
    sums.marks[unsigned(entity)] = 1
    sums.pages[unsigned(entity) // unsigned(_PAGE)] = 1


@helper
def list_marked(sums: Accumulator, entities: np.ndarray, first: int) -> int:
    """Write the marked entities to `entities[first:]` in order, and clear their marks. Returns the end index."""
    index = first
    for first_page in range(0, len(sums.pages), _PAGE):
        pages = take_marks(sums.pages, first_page)
        while pages:
            first_entity = (first_page + lowest_bit(pages)) * _PAGE
            pages &= pages - 1
            marks = take_marks(sums.marks, first_entity)
            while marks:
                entities[unsigned(index)] = first_entity + lowest_bit(marks)
                marks &= marks - 1
                index += 1
    return index


@helper
def collect(sums: Accumulator, listed: SparseRows, first: int) -> int:
    """Move the accumulator's contents to a sparse vector that starts at index `first`. Returns the end index."""
    last = list_marked(sums, listed.entities, first)
    for index in range(unsigned(first), unsigned(last)):
        entity = listed.entities[index]
        store(listed.rows, index, load(sums.rows, entity))
        store(sums.rows, entity, zeros(sums.rows))
    return last


@helper
def flag_ends(queries: KernelQueries, block: QueryBlock, flag: int) -> None:
    """Set `is_end` to the flag for both ends of each fact that the block hides."""
    for lane in range(block.size[0]):
        query = query_at(queries, block.positions[lane])
        if hides_something(query):
            block.is_end[query.source] = flag
            block.is_end[query.answer] = flag


@helper
def _set_hub_mask(
    graph: KernelGraph, queries: KernelQueries, block: QueryBlock, h: int, arrived_by: int, step: int
) -> None:
    """Set `block.factors` to 1 for each lane whose paths may pass through h by these steps, and otherwise to 0."""
    for lane in range(block.size[0]):
        block.factors[lane] = not is_blocked_hub(graph, query_at(queries, block.positions[lane]), h, arrived_by, step)


@helper
def _set_hiding_factors(graph: ValuedGraph, queries: KernelQueries, block: QueryBlock, h: int, step: int) -> None:
    """Set `block.factors` to each lane's `hiding_factor` for the edges that leave h."""
    for lane in range(block.size[0]):
        query = query_at(queries, block.positions[lane])
        block.factors[lane] = hiding_factor(graph, query, h, step) if is_an_end(query, h) else 1.0


@helper
def _set_edge_mask(
    graph: KernelGraph,
    queries: KernelQueries,
    block: QueryBlock,
    masses: np.ndarray,
    guards: Guards,
    guard: int,
    h: int,
    e: int,
) -> None:
    """Set `block.factors` to 1 for each lane that has mass at h and may take edge e, and otherwise to 0."""
    operator = signed(graph.operators[e])
    t = signed(graph.targets[e])
    for lane in range(block.size[0]):
        query = query_at(queries, block.positions[lane])
        block.factors[lane] = masses[lane] != 0 and may_take(graph, query, guards, guard, h, operator, t)


@helper
def add_departures(
    graph: KernelGraph,
    queries: KernelQueries,
    block: QueryBlock,
    listed: SparseRows,
    span: tuple[int, int],
    arrived_by: int,
    step: int,
    gain: float,
    sums: Accumulator,
) -> None:
    """Accumulate gain × the masses in `span`, at the entities that a path can leave by `step` within the hub limit.

    `arrived_by` is the step that produced the masses, or NONE if they are still at the sources.
    """
    hub_limit_applies = (queries.hub_limit != NO_LIMIT) & (arrived_by != NONE)
    any_query = query_at(queries, block.positions[0])  # all lanes agree, except at the ends of hidden facts
    for index in range(unsigned(span[0]), unsigned(span[1])):
        h = signed(listed.entities[index])
        first, last = step_edges(graph, h, step)
        if first == last:
            continue
        masses = load(listed.rows, index)
        if hub_limit_applies and block.is_end[h]:
            _set_hub_mask(graph, queries, block, h, arrived_by, step)
            masses = masses * load(block.factors, 0)
        elif hub_limit_applies and is_blocked_hub(graph, any_query, h, arrived_by, step):
            continue
        store(sums.rows, h, load(sums.rows, h) + masses * gain)
        mark(sums, h)


@helper
def _save_sums_at_ends(queries: KernelQueries, block: QueryBlock, sums: Accumulator) -> None:
    for lane in range(block.size[0]):
        query = query_at(queries, block.positions[lane])
        if hides_something(query):
            block.before[lane, 0] = sums.rows[query.source, lane]
            block.before[lane, 1] = sums.rows[query.answer, lane]


@helper
def _rescale_arrivals_at_ends(
    graph: ValuedGraph, queries: KernelQueries, block: QueryBlock, step: int, sums: Accumulator
) -> None:
    """Rescale the mass that just arrived at the ends of hidden facts, since hiding lowers their in-degrees."""
    back = inverse_step(step, queries.relation_count)
    for lane in range(block.size[0]):
        query = query_at(queries, block.positions[lane])
        if not hides_something(query):
            continue
        for end in range(1 if query.source == query.answer else 2):
            entity = query.answer if end else query.source
            arrived = sums.rows[entity, lane] - block.before[lane, end]
            if arrived:
                sums.rows[entity, lane] += arrived * (hiding_factor(graph, query, entity, back) - 1)


@helper
def push(
    graph: ValuedGraph,
    queries: KernelQueries,
    block: QueryBlock,
    listed: SparseRows,
    span: tuple[int, int],
    step: int,
    guards: Guards,
    guard: int,
    gain: float,
    sums: Accumulator,
) -> None:
    """Push gain × the masses in `span` along a guarded step into the accumulator. The hub limit is not applied here."""
    edges = graph.edges
    values = graph.values[values_row(graph, step)]
    any_query = query_at(queries, block.positions[0])
    is_guarded = guard != NONE
    sources_matter = is_guarded and depends_on_source(guards, guard)
    _save_sums_at_ends(queries, block, sums)
    for index in range(unsigned(span[0]), unsigned(span[1])):
        if is_linked(step, edges.relation_count):  # otherwise each entity's edges would cause a cache miss
            later = edges.starts[listed.entities[unsigned(min(signed(index) + _PREFETCH_DISTANCE, span[1] - 1))]]
            prefetch(edges.targets, later)
            prefetch(values, later)
        h = signed(listed.entities[index])
        first, last = step_edges(edges, h, step)
        if first == last:
            continue
        masses = load(listed.rows, index) * gain
        from_an_end = block.is_end[unsigned(h)] != 0
        if not (from_an_end | is_guarded):
            for e in range(unsigned(first), unsigned(last)):
                t = unsigned(edges.targets[e])
                store(sums.rows, t, load(sums.rows, t) + masses * values[e])
                mark(sums, t)
            continue

        if from_an_end:
            _set_hiding_factors(graph, queries, block, h, step)
            masses = masses * load(block.factors, 0)
        elif not passes_guard(edges, any_query, guards, guard, h, NONE):
            continue
        lanes_differ = sources_matter | (from_an_end & is_guarded)
        for e in range(unsigned(first), unsigned(last)):
            t = unsigned(edges.targets[e])
            sent = masses
            if lanes_differ or block.is_end[t]:
                _set_edge_mask(edges, queries, block, listed.rows[index], guards, guard, h, signed(e))
                sent = masses * load(block.factors, 0)
            elif is_guarded and not passes_guard(edges, any_query, guards, guard, h, signed(t)):
                continue
            store(sums.rows, t, load(sums.rows, t) + sent * values[e])
            mark(sums, t)
    _rescale_arrivals_at_ends(graph, queries, block, step, sums)


@helper
def push_anywhere(
    graph: KernelGraph,
    queries: KernelQueries,
    block: QueryBlock,
    guards: Guards,
    guard: int,
    gain: float,
    sums: Accumulator,
) -> None:
    """Add the gain to each lane's sum at every entity that passes the guard of an empty body."""
    constant = target_constant(guards, guard)
    first, last = (0, graph.entity_count) if constant == NONE else (constant, constant + 1)
    for lane in range(block.size[0]):
        query = query_at(queries, block.positions[lane])
        if guard != NONE and not passes_guard(graph, query, guards, guard, query.source, NONE):
            continue
        for t in range(first, last):
            if guard == NONE or passes_guard(graph, query, guards, guard, query.source, t):
                sums.rows[t, lane] += gain
                mark(sums, t)
