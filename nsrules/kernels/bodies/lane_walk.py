"""Carrying mass along steps for a *block* of LANES queries at once, each in its own SIMD lane.

Queries of one relation soon reach the same entities, so one pass over an entity's edges serves them all. The steps,
their values and their guards are those of `body_walk`.

Entities are always taken in ascending order, and a lane that has no mass at one adds an exact 0. So a query's result,
down to its rounding, does not depend on the others in its block.
"""

from typing import NamedTuple

import numpy as np

from nsrules.graph.queries import NONE
from nsrules.kernels.bodies.body_walk import ValuedGraph, growth, is_cut, may_take, step_values
from nsrules.kernels.bodies.guards import Guards, looks_at_source, only_arrival, passes
from nsrules.kernels.runtime.bit_scan import MARKS_AT_ONCE, lowest_bit, take_marks
from nsrules.kernels.runtime.compiling import helper, inlined, signed, unsigned
from nsrules.kernels.runtime.intrinsics import prefetch
from nsrules.kernels.runtime.lanes import LANES, load, store, zeros
from nsrules.kernels.runtime.layout import KernelGraph
from nsrules.kernels.runtime.steps import inverse_step, is_linked, step_edges
from nsrules.kernels.runtime.walkable import NO_LIMIT, KernelQueries, hides_something, is_an_end, query_at

_PLACES_AHEAD = 6
_PAGE = MARKS_AT_ONCE  # marks that share a mark of their own


class Sums(NamedTuple):
    """A row of LANES sums for each entity. The row is 0 unless the entity is marked."""

    rows: np.ndarray  # [N, LANES]
    marks: np.ndarray  # [N, rounded up to whole pages]
    pages: np.ndarray  # whether each page of entities has a mark; rounded up likewise


class Listed(NamedTuple):
    """Lists of entities with their rows, end to end. Each list ascends, and is known by its first and last place."""

    entities: np.ndarray  # [places]
    rows: np.ndarray  # [places, LANES]


class Block(NamedTuple):
    """The queries that are being walked."""

    positions: np.ndarray  # [LANES] in their batch
    size: np.ndarray  # [1] the lanes in use
    is_end: np.ndarray  # [N] whether an entity is an end of a fact that some lane hides
    factors: np.ndarray  # [LANES] where a row is put together lane by lane
    before: np.ndarray  # [LANES, 2] the sums at each lane's source and answer before the latest step


def _aligned_rows(count: int) -> np.ndarray:
    """Return [count, LANES] zeros, where no row straddles two cache lines. Only the pages in use are ever touched."""
    numbers = np.zeros((count + 1) * LANES)
    skipped = -(numbers.ctypes.data // numbers.itemsize) % LANES
    return numbers[skipped : skipped + count * LANES].reshape(count, LANES)


def new_sums(entity_count: int) -> Sums:
    """Make sums that are all 0."""
    pages = np.zeros((entity_count // _PAGE**2 + 1) * _PAGE, np.uint8)
    return Sums(_aligned_rows(entity_count), np.zeros(len(pages) * _PAGE, np.uint8), pages)


def new_listed(places: int) -> Listed:
    """Make space for lists."""
    return Listed(np.empty(places, np.uint32), _aligned_rows(places))


def new_block(entity_count: int) -> Block:
    """Make a block that holds no query."""
    return Block(
        positions=np.zeros(LANES, np.int64),
        size=np.zeros(1, np.int64),
        is_end=np.zeros(entity_count, np.uint8),
        factors=np.zeros(LANES),
        before=np.zeros((LANES, 2)),
    )


@inlined
def mark(sums: Sums, entity: int) -> None:
    """Note that an entity's row may not be 0."""
    sums.marks[unsigned(entity)] = 1
    sums.pages[unsigned(entity) // unsigned(_PAGE)] = 1


@helper
def list_marked(sums: Sums, entities: np.ndarray, first: int) -> int:
    """Write the marked entities from place `first` on, and take their marks off. Returns the place after the last."""
    place = first
    for first_page in range(0, len(sums.pages), _PAGE):
        pages = take_marks(sums.pages, first_page)
        while pages:
            first_entity = (first_page + lowest_bit(pages)) * _PAGE
            pages &= pages - 1
            marks = take_marks(sums.marks, first_entity)
            while marks:
                entities[unsigned(place)] = first_entity + lowest_bit(marks)
                marks &= marks - 1
                place += 1
    return place


@helper
def collect(sums: Sums, listed: Listed, first: int) -> int:
    """Move the sums to a list that begins at place `first`. Returns the place after its last."""
    last = list_marked(sums, listed.entities, first)
    for place in range(unsigned(first), unsigned(last)):
        entity = listed.entities[place]
        store(listed.rows, place, load(sums.rows, entity))
        store(sums.rows, entity, zeros(sums.rows))
    return last


@helper
def flag_ends(queries: KernelQueries, block: Block, flag: int) -> None:
    """Set `is_end` to the flag for both ends of each fact that the block hides."""
    for lane in range(block.size[0]):
        query = query_at(queries, block.positions[lane])
        if hides_something(query):
            block.is_end[query.source] = flag
            block.is_end[query.answer] = flag


@helper
def _find_uncut(graph: KernelGraph, queries: KernelQueries, block: Block, h: int, arrived_by: int, step: int) -> None:
    """Make the block's factors 1 for each lane whose paths may pass through h by these steps, and otherwise 0."""
    for lane in range(block.size[0]):
        block.factors[lane] = not is_cut(graph, query_at(queries, block.positions[lane]), h, arrived_by, step)


@helper
def _find_growths(graph: ValuedGraph, queries: KernelQueries, block: Block, h: int, step: int) -> None:
    """Make the block's factors those by which each lane's hiding raises the values of the edges that leave h."""
    for lane in range(block.size[0]):
        query = query_at(queries, block.positions[lane])
        block.factors[lane] = growth(graph, query, h, step) if is_an_end(query, h) else 1.0


@helper
def _find_takers(
    graph: KernelGraph,
    queries: KernelQueries,
    block: Block,
    masses: np.ndarray,
    guards: Guards,
    guard: int,
    h: int,
    e: int,
) -> None:
    """Make the block's factors 1 for each lane that has one of the `masses` at h and may take edge e, and else 0."""
    operator = signed(graph.operators[e])
    t = signed(graph.targets[e])
    for lane in range(block.size[0]):
        query = query_at(queries, block.positions[lane])
        block.factors[lane] = masses[lane] != 0 and may_take(graph, query, guards, guard, h, operator, t)


@helper
def add_departures(
    graph: KernelGraph,
    queries: KernelQueries,
    block: Block,
    listed: Listed,
    span: tuple[int, int],
    arrived_by: int,
    step: int,
    gain: float,
    sums: Sums,
) -> None:
    """Add gain × the listed masses to the sums, where a step has edges and the cut at hubs lets paths go on by it.

    The masses have `arrived_by` a step, or by NONE if they are at the sources.
    """
    may_be_cut = (queries.hub_limit != NO_LIMIT) & (arrived_by != NONE)
    any_query = query_at(queries, block.positions[0])  # all agree on an entity that is no end
    for place in range(unsigned(span[0]), unsigned(span[1])):
        h = signed(listed.entities[place])
        first, last = step_edges(graph, h, step)
        if first == last:
            continue
        masses = load(listed.rows, place)
        if may_be_cut and block.is_end[h]:
            _find_uncut(graph, queries, block, h, arrived_by, step)
            masses = masses * load(block.factors, 0)
        elif may_be_cut and is_cut(graph, any_query, h, arrived_by, step):
            continue
        store(sums.rows, h, load(sums.rows, h) + masses * gain)
        mark(sums, h)


@helper
def _note_sums_at_ends(queries: KernelQueries, block: Block, sums: Sums) -> None:
    for lane in range(block.size[0]):
        query = query_at(queries, block.positions[lane])
        if hides_something(query):
            block.before[lane, 0] = sums.rows[query.source, lane]
            block.before[lane, 1] = sums.rows[query.answer, lane]


@helper
def _grow_arrivals_at_ends(graph: ValuedGraph, queries: KernelQueries, block: Block, step: int, sums: Sums) -> None:
    """Raise what has just arrived at either end of a hidden fact, for it came by edges that are now worth more."""
    back = inverse_step(step, queries.relation_count)
    for lane in range(block.size[0]):
        query = query_at(queries, block.positions[lane])
        if not hides_something(query):
            continue
        for end in range(1 if query.source == query.answer else 2):
            entity = query.answer if end else query.source
            arrived = sums.rows[entity, lane] - block.before[lane, end]
            if arrived:
                sums.rows[entity, lane] += arrived * (growth(graph, query, entity, back) - 1)


@helper
def send(
    graph: ValuedGraph,
    queries: KernelQueries,
    block: Block,
    listed: Listed,
    span: tuple[int, int],
    step: int,
    guards: Guards,
    guard: int,
    gain: float,
    sums: Sums,
) -> None:
    """Send gain × the listed masses along a guarded step, and add them to the sums. No path is cut here."""
    edges = graph.edges
    values = graph.values[step_values(graph, step)]
    any_query = query_at(queries, block.positions[0])
    is_guarded = guard != NONE
    sources_matter = is_guarded and looks_at_source(guards, guard)
    _note_sums_at_ends(queries, block, sums)
    for place in range(unsigned(span[0]), unsigned(span[1])):
        if is_linked(step, edges.relation_count):  # the edges of entities that lie far apart would each be waited for
            later = edges.starts[listed.entities[unsigned(min(signed(place) + _PLACES_AHEAD, span[1] - 1))]]
            prefetch(edges.targets, later)
            prefetch(values, later)
        h = signed(listed.entities[place])
        first, last = step_edges(edges, h, step)
        if first == last:
            continue
        masses = load(listed.rows, place) * gain
        from_an_end = block.is_end[unsigned(h)] != 0
        if not (from_an_end | is_guarded):
            for e in range(unsigned(first), unsigned(last)):
                t = unsigned(edges.targets[e])
                store(sums.rows, t, load(sums.rows, t) + masses * values[e])
                mark(sums, t)
            continue

        if from_an_end:
            _find_growths(graph, queries, block, h, step)
            masses = masses * load(block.factors, 0)
        elif not passes(edges, any_query, guards, guard, h, NONE):
            continue
        lanes_differ = sources_matter | (from_an_end & is_guarded)
        for e in range(unsigned(first), unsigned(last)):
            t = unsigned(edges.targets[e])
            sent = masses
            if lanes_differ or block.is_end[t]:
                _find_takers(edges, queries, block, listed.rows[place], guards, guard, h, signed(e))
                sent = masses * load(block.factors, 0)
            elif is_guarded and not passes(edges, any_query, guards, guard, h, signed(t)):
                continue
            store(sums.rows, t, load(sums.rows, t) + sent * values[e])
            mark(sums, t)
    _grow_arrivals_at_ends(graph, queries, block, step, sums)


@helper
def send_anywhere(
    graph: KernelGraph, queries: KernelQueries, block: Block, guards: Guards, guard: int, gain: float, sums: Sums
) -> None:
    """Add the gain to each lane's sum at every entity that passes the guard of an empty body."""
    constant = only_arrival(guards, guard)
    first, last = (0, graph.entity_count) if constant == NONE else (constant, constant + 1)
    for lane in range(block.size[0]):
        query = query_at(queries, block.positions[lane])
        if guard != NONE and not passes(graph, query, guards, guard, query.source, NONE):
            continue
        for t in range(first, last):
            if guard == NONE or passes(graph, query, guards, guard, query.source, t):
                sums.rows[t, lane] += gain
                mark(sums, t)
