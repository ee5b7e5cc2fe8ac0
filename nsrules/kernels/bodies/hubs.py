"""Walking a body's last two steps from a hub in one step, by a row of their matrix product that all queries share.

In `lives in(X, Y) ← speaks(X, A) ∧ speaks(B, A) ∧ lives in(B, Y)`, each query would walk from a language to all its
speakers, and on to the same few towns. The language's row holds the masses at those towns.

A row is computed with nothing hidden. So the paths that pass through an end of a hidden fact are subtracted from it,
and walked again. If they make up most of some entity's mass, the remainder would be rounding error, and could leak the
fact. That query is walked in full. This is rare, since only a few facts can each give most of one mass.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.graph.premises import Premise
from nsrules.graph.queries import NONE
from nsrules.graph.steps import reverse, step_degrees, step_sources
from nsrules.kernels.bodies.body_walk import (
    Bodies,
    PrefixStates,
    ValuedGraph,
    clear_state,
    hiding_factor,
    push,
    values_row,
    walk_body,
)
from nsrules.kernels.bodies.whole_graph import edges_of
from nsrules.kernels.runtime.compiling import helper, inlined, signed
from nsrules.kernels.runtime.layout import position_of
from nsrules.kernels.runtime.steps import inverse_step, is_linked, step_edges
from nsrules.kernels.runtime.walkable import KernelQuery, hides_something, may_walk

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MIN_HUB_DEGREE = 64
_MIN_WORK = 2**23  # queries × the edges of the largest hub; less is walked sooner than its rows are computed
_MAX_ENTRIES_PER_EDGE = 8  # of a hub, so that all rows take memory linear in the graph
_MIN_SAVING = 4  # a factor on the work, since a body with rows shares no walk with other bodies or queries
_MIN_REMAINDER = 0.25  # of a mass, after a subtraction
_CACHED_PRODUCTS = 64


class HubRows(NamedTuple):
    """The rows of H hubs for M bodies, as a CSR matrix."""

    body_starts: np.ndarray  # [M + 1] each body's first row
    hubs: np.ndarray  # [H] ascending for each body
    starts: np.ndarray  # [H + 1] each row's first entry
    entities: np.ndarray
    masses: np.ndarray


def _step_matrix(graph: Graph, step: int) -> "csr_array":
    from scipy.sparse import csr_array  # slow to import, and only large jobs need it

    sources, targets, values = edges_of(graph, step)
    shape = (len(graph.entities),) * 2
    if step == graph.stay:  # the largest, which many bodies use
        return graph.derived("linked matrix", lambda: csr_array((values, (sources, targets)), shape))
    return csr_array((values, (sources, targets)), shape)


class _Product(NamedTuple):
    """The rows of two steps, and the work of leaving each of the S entities that have an edge of the first."""

    hubs: np.ndarray  # [H]
    rows: "csr_array"  # [H, N]
    entities: np.ndarray  # [S]
    first_step_work: np.ndarray  # [S] the edges of the first step
    work_with_rows: np.ndarray  # [S] the entries of a hub's row, and for another entity the edges of both steps


def _product(graph: Graph, first: int, second: int) -> _Product:
    """Multiply the matrices of two steps, at the hubs whose rows are sure to be short."""
    entities, edge_counts = step_sources(graph, first)
    leaving = _step_matrix(graph, first)[entities]
    onwards = _step_matrix(graph, second)
    path_counts = leaving.astype(bool) @ np.diff(onwards.indptr).astype(np.int64)
    max_entries = np.minimum(path_counts, np.count_nonzero(np.bincount(onwards.indices)))
    has_row = (edge_counts >= _MIN_HUB_DEGREE) & (max_entries <= _MAX_ENTRIES_PER_EDGE * edge_counts)
    rows = leaving[np.flatnonzero(has_row)] @ onwards
    work = edge_counts + path_counts
    work[has_row] = np.diff(rows.indptr)
    return _Product(entities[has_row], rows, entities, edge_counts, work)


def _saves_work(graph: Graph, body: Body, product: _Product) -> bool:
    """Tell whether the rows speed up a body. Walks reach an entity about as often as it has edges to arrive by.

    Without rows only the first step counts, since the second is often shared, or taken to one answer alone.
    """
    (back,) = reverse(graph, body[-3:-2])
    arrivals = step_degrees(graph, product.entities, back).astype(float)
    return _MIN_SAVING * (arrivals @ product.work_with_rows) < arrivals @ product.first_step_work


def _largest_degree(graph: Graph, step: int) -> int:
    return graph.derived(("largest degree", step), lambda: int(step_sources(graph, step)[1].max(initial=0)))


def useful_product(graph: Graph, premise: Premise, hub_limit: int | None, query_count: int) -> _Product | None:
    """Return the product of a premise's last two steps, if it speeds up this many queries. They must have no tests."""
    length = len(premise.body)
    if hub_limit or length < 3 or premise.tests_of_step(length - 2) or premise.tests_of_step(length - 1):
        return None
    degree = _largest_degree(graph, premise.body[-2])
    if degree < _MIN_HUB_DEGREE or query_count * degree < _MIN_WORK:
        return None
    product_of = graph.derived("products", lambda: lru_cache(_CACHED_PRODUCTS)(partial(_product, graph)))
    product = product_of(*premise.body[-2:])
    return product if _saves_work(graph, premise.body, product) else None


def hub_rows(graph: Graph, premises: Sequence[Premise], hub_limit: int | None, query_count: int) -> HubRows | None:
    """Return the rows of all the premises that have a `useful_product`, or None if there are none."""
    counts = np.zeros(len(premises), np.int64)
    parts = []
    for m, premise in enumerate(premises):
        product = useful_product(graph, premise, hub_limit, query_count)
        if product is not None:
            counts[m] = len(product.hubs)
            parts.append((product.hubs, np.diff(product.rows.indptr), product.rows.indices, product.rows.data))
    if not counts.any():
        return None
    hubs, sizes, entities, masses = map(np.concatenate, zip(*parts, strict=True))
    starts = np.append(0, sizes.cumsum(dtype=np.int64))
    return HubRows(np.append(0, counts.cumsum()), hubs.astype(np.int64), starts, entities.astype(np.int64), masses)


@inlined
def _add_mass(states: PrefixStates, depth: int, entity: int, mass: float) -> None:
    states.listed[depth, states.sizes[depth]] = entity
    states.sizes[depth] += states.masses[depth, entity] == 0
    states.masses[depth, entity] += mass


@helper
def _values_between(graph: ValuedGraph, query: KernelQuery, h: int, step: int, t: int) -> tuple[float, float]:
    """Return the summed values of a step's edges from h to t: of all of them, and of those that are not hidden."""
    edges = graph.edges
    total = visible = 0.0
    for segment in range(edges.first_segments[h], edges.first_segments[h + 1]):
        operator = signed(edges.segment_operators[segment])
        if operator != step and not is_linked(step, edges.relation_count):
            continue
        e = position_of(edges.targets, edges.segment_starts[segment], edges.segment_starts[segment + 1], t)
        if e != NONE:
            total += graph.values[values_row(graph, step), e]
            visible += graph.values[values_row(graph, step), e] * may_walk(query, h, operator, t)
    return total, visible


@helper
def _subtract_paths(graph: ValuedGraph, masses: np.ndarray, entity: int, step: int, mass: float) -> bool:
    """Subtract from `masses` [N] what a step carries from an entity's `mass`. Return whether enough remains of each."""
    first, last = step_edges(graph.edges, entity, step)
    for e in range(first, last):
        t = graph.edges.targets[e]
        remainder = masses[t] - mass * graph.values[values_row(graph, step), e]
        if remainder < _MIN_REMAINDER * masses[t]:
            return False
        masses[t] = remainder
    return True


@helper
def _add_rows(
    graph: ValuedGraph, query: KernelQuery, states: PrefixStates, bodies: Bodies, m: int, rows: HubRows
) -> bool:
    """Move the hubs' masses from the third state from the end to the last state. Return whether that was accurate.

    The mass that passes through an end of a hidden fact moves only to the state in between.
    """
    depth = bodies.lengths[m] - 2
    first, second = bodies.steps[m, depth], bodies.steps[m, depth + 1]
    ends = (query.source, query.answer)
    end_count = (1 + (query.source != query.answer)) * hides_something(query)
    others = 0
    for i in range(states.sizes[depth]):
        h = signed(states.listed[depth, i])
        row = position_of(rows.hubs, rows.body_starts[m], rows.body_starts[m + 1], h)
        if row == NONE:
            states.listed[depth, i], states.listed[depth, others] = states.listed[depth, others], h
            others += 1
            continue
        mass = states.masses[depth, h] * hiding_factor(graph, query, h, first)
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            _add_mass(states, depth + 2, rows.entities[entry], mass * rows.masses[entry])
        for end in range(end_count):
            total, visible = _values_between(graph, query, h, first, ends[end])
            if total and not _subtract_paths(graph, states.masses[depth + 2], ends[end], second, mass * total):
                return False
            if visible:
                arriving = hiding_factor(graph, query, ends[end], inverse_step(first, query.relation_count))
                _add_mass(states, depth + 1, ends[end], mass * visible * arriving)

    for i in range(others, states.sizes[depth]):
        states.masses[depth, states.listed[depth, i]] = 0
    states.sizes[depth] = others
    for end in range(end_count):
        arriving = hiding_factor(graph, query, ends[end], inverse_step(second, query.relation_count))
        states.masses[depth + 2, ends[end]] *= arriving
    return True


@inlined
def has_rows(rows: HubRows | None, m: int) -> bool:
    """Tell whether body m has rows. If `rows` is None, Numba compiles none of this module."""
    if rows is None:
        return False
    return rows.body_starts[m] < rows.body_starts[m + 1]


@helper
def walk_by_rows(
    graph: ValuedGraph, query: KernelQuery, states: PrefixStates, bodies: Bodies, m: int, rows: HubRows | None
) -> None:
    """Compute the last state of body m, as `walk_body` would. The other states are invalid afterwards."""
    if rows is None:
        return
    length = bodies.lengths[m]
    walk_body(graph, query, states, bodies, m, length - 2)
    clear_state(states, length - 1)
    clear_state(states, length)
    is_accurate = _add_rows(graph, query, states, bodies, m, rows)
    states.steps[0] = NONE
    if is_accurate:
        for depth in range(length - 2, length):
            push(graph, query, states, depth, bodies.steps[m, depth], bodies.guards, bodies.step_guards[m, depth])
    else:
        walk_body(graph, query, states, bodies, m, length)
