"""The masses of many bodies at a few entities, and the edges on one body's paths between two entities."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.steps import reverse, step_degrees
from nsrules.kernels.body_walk import (
    Bodies,
    States,
    ValuedGraph,
    begin_at_source,
    growth,
    is_cut,
    kernel_bodies,
    may_be_cut,
    new_states,
    pull,
    step_values,
    valued_graph,
    walk_body,
)
from nsrules.kernels.compiling import helper, kernel, signed
from nsrules.kernels.counter import claim
from nsrules.kernels.steps import inverse_step, step_edges
from nsrules.kernels.walkable import KernelQueries, Query, kernel_queries, may_walk, query_at, require_answers
from nsrules.util.parallel import share_out

_LOOKUP = 3  # finding an entity's edges takes about as long as visiting so many


class Targets(NamedTuple):
    """A run of entities for each of B queries. A (query, entity) pair is a *cell*, and there are C of them."""

    starts: np.ndarray  # [B + 1] each query's first cell
    entities: np.ndarray  # [C]


class Masses(NamedTuple):
    """What M bodies carry to C cells."""

    at_cells: np.ndarray  # [C, M]
    work: np.ndarray  # [B, M] about how many edges it takes to walk the body to all entities


class _Arrivals(NamedTuple):
    """One thread's scratch: for each step, the cells of the present query that it can arrive at."""

    queries: np.ndarray  # [2R + 1] the query that the row was made for
    cells: np.ndarray  # [2R + 1, the most cells of a query]
    sizes: np.ndarray  # [2R + 1]
    work: np.ndarray  # [2R + 1] the edges that pulling to all those cells visits


@helper
def _find_arrivals(graph: ValuedGraph, targets: Targets, b: int, step: int, arrivals: _Arrivals) -> None:
    """Fill the step's row of `arrivals` for query b."""
    back = inverse_step(step, graph.edges.relation_count)
    size = 0
    work = 0
    for cell in range(targets.starts[b], targets.starts[b + 1]):
        first, last = step_edges(graph.edges, targets.entities[cell], back)
        if first < last:
            arrivals.cells[step, size] = cell
            size += 1
            work += _LOOKUP + last - first
    arrivals.queries[step] = b
    arrivals.sizes[step] = size
    arrivals.work[step] = work


@kernel
def _masses_at(
    counter: np.ndarray,
    graph: ValuedGraph,
    queries: KernelQueries,
    targets: Targets,
    bodies: Bodies,
    states: States,
    arrivals: _Arrivals,
    out: Masses,
) -> None:
    """Fill `out` for each query that this thread takes. The last step is pushed or pulled, whichever is cheaper."""
    while True:
        b = claim(counter)
        if b >= len(queries.sources):
            break
        query = query_at(queries, b)
        begin_at_source(query, states)
        for m in bodies.order:
            depth = bodies.lengths[m] - 1
            step = bodies.steps[m, depth]
            if arrivals.queries[step] != b:
                _find_arrivals(graph, targets, b, step, arrivals)
            if arrivals.sizes[step] == 0:
                continue
            walk_body(graph, query, states, bodies, m, depth)
            if states.sizes[depth] == 0:
                continue
            work_to_push = states.sizes[depth] * (_LOOKUP + graph.mean_fans[step])
            out.work[b, m] = states.work[depth] + work_to_push
            pushes = 2 * work_to_push < arrivals.work[step]
            if pushes:
                walk_body(graph, query, states, bodies, m, depth + 1)
            for i in range(arrivals.sizes[step]):
                cell = arrivals.cells[step, i]
                if pushes:
                    out.at_cells[cell, m] = states.masses[depth + 1, targets.entities[cell]]
                else:
                    out.at_cells[cell, m] = pull(graph, query, states, depth, step, targets.entities[cell])


def masses_at(graph: Graph, queries: Queries, targets: Targets, bodies: Sequence[Body], widest: int | None) -> Masses:
    """Walk each body from each query's source, and return its mass at that query's targets."""
    targets = Targets(np.array(targets.starts, np.int64), np.array(targets.entities, np.int64))
    sizes = np.diff(targets.starts)
    fits = len(sizes) == len(queries) and targets.starts[0] == 0 and targets.starts[-1] == len(targets.entities)
    if not fits or (sizes < 0).any() or ((targets.entities < 0) | (targets.entities >= len(graph.entities))).any():
        raise ValueError("Expected a run of the graph's entities for each query.")
    walked = valued_graph(graph)
    asked = kernel_queries(graph, queries, widest=widest)
    padded = kernel_bodies(graph, bodies)
    out = Masses(np.zeros((len(targets.entities), len(bodies))), np.zeros((len(queries), len(bodies))))

    def on_a_thread(counter: np.ndarray) -> None:
        steps = graph.operator_count
        arrivals = _Arrivals(
            queries=np.full(steps, NONE, np.int64),
            cells=np.empty((steps, sizes.max(initial=0)), np.int64),
            sizes=np.empty(steps, np.int64),
            work=np.empty(steps, np.int64),
        )
        _masses_at(counter, walked, asked, targets, padded, new_states(graph, padded.longest), arrivals, out)

    share_out(on_a_thread, 100 * len(queries) * len(bodies))
    return out


class Layer(NamedTuple):
    """The edges by which one step of a body goes on to each query's answer, as seen from where they arrive.

    They are sorted by their query, and then as in the graph.
    """

    queries: np.ndarray  # the position of each edge's query
    edges: np.ndarray  # of the graph: from the entity after the step, back to the one before it
    values: np.ndarray


@helper
def _look_back(
    graph: ValuedGraph, query: Query, states: States, depth: int, step: int, t: int, layer: Layer, size: int
) -> int:
    """Add to a layer of `size` edges those by which a step takes mass from state `depth` to t. Returns its new size."""
    edges = graph.edges
    back = inverse_step(step, edges.relation_count)
    first, last = step_edges(edges, t, back)
    for e in range(first, last):
        h = signed(edges.targets[e])
        if states.masses[depth, h] == 0 or not may_walk(query, t, signed(edges.operators[e]), h):
            continue
        if may_be_cut(query, depth) and is_cut(edges, query, h, states.steps[depth - 1], step):
            continue
        hiding = growth(edges, query, h, step) * growth(edges, query, t, back)
        layer.edges[size] = e
        layer.values[size] = graph.values[step_values(graph, step), e] * hiding
        size += 1
    return size


@kernel
def _layer_before(
    graph: ValuedGraph, queries: KernelQueries, body: Bodies, states: States, depth: int, targets: Targets, layer: Layer
) -> int:
    """List the edges by which the body's step after state `depth` arrives at the targets. Returns their number."""
    size = 0
    for b in range(len(queries.sources)):
        query = query_at(queries, b)
        begin_at_source(query, states)
        walk_body(graph, query, states, body, 0, depth)
        first = size
        for cell in range(targets.starts[b], targets.starts[b + 1]):
            size = _look_back(graph, query, states, depth, body.steps[0, depth], targets.entities[cell], layer, size)
        for place in range(first, size):
            layer.queries[place] = b
    return size


def path_layers(graph: Graph, queries: Queries, body: Body, widest: int | None) -> list[Layer]:
    """Return the edges on the body's paths from each query's source to its answer: a layer a step, the last first."""
    asked = kernel_queries(graph, queries, widest=widest)
    require_answers(asked)
    padded = kernel_bodies(graph, [body])
    states = new_states(graph, len(body))
    count = len(graph.entities)
    targets = Targets(np.arange(len(queries) + 1), asked.answers)
    layers = []
    for depth in reversed(range(len(body))):
        (back,) = reverse(graph, body[depth : depth + 1])
        most = int(step_degrees(graph, targets.entities, back).sum())
        layer = Layer(np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most))
        size = _layer_before(valued_graph(graph), asked, padded, states, depth, targets, layer)
        layer = Layer(layer.queries[:size], layer.edges[:size], layer.values[:size])
        layers.append(layer)
        owners, entities = np.divmod(np.unique(layer.queries * count + graph.targets[layer.edges]), count)
        targets = Targets(owners.searchsorted(np.arange(len(queries) + 1)), entities)
    return layers
