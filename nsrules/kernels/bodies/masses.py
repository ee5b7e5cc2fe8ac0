"""The masses of many premises at a few entities."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.premises import Premise
from nsrules.graph.queries import NONE, Queries
from nsrules.kernels.bodies.body_walk import (
    Bodies,
    States,
    ValuedGraph,
    begin_at_source,
    kernel_bodies,
    new_states,
    pull,
    valued_graph,
    walk_body,
)
from nsrules.kernels.bodies.guards import only_arrival
from nsrules.kernels.runtime.compiling import helper, kernel
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.steps import inverse_step, is_anywhere, step_edges
from nsrules.kernels.runtime.walkable import KernelQueries, kernel_queries, query_at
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
            guard = bodies.step_guards[m, depth]
            if is_anywhere(step, graph.edges.relation_count):
                is_listed = only_arrival(bodies.guards, guard) != NONE
                out.work[b, m] = 1 if is_listed else _LOOKUP * graph.edges.entity_count
                for cell in range(targets.starts[b], targets.starts[b + 1]):
                    t = targets.entities[cell]
                    out.at_cells[cell, m] = pull(graph, query, states, depth, step, bodies.guards, guard, t)
                continue
            if arrivals.queries[step] != b:
                _find_arrivals(graph, targets, b, step, arrivals)
            if arrivals.sizes[step] == 0:
                continue
            walk_body(graph, query, states, bodies, m, depth)
            if states.sizes[depth] == 0:
                continue
            work_to_push = states.sizes[depth] * (_LOOKUP + graph.mean_segments[step])
            out.work[b, m] = states.work[depth] + work_to_push
            pushes = 2 * work_to_push < arrivals.work[step]
            if pushes:
                walk_body(graph, query, states, bodies, m, depth + 1)
            for i in range(arrivals.sizes[step]):
                cell = arrivals.cells[step, i]
                t = targets.entities[cell]
                if pushes:
                    out.at_cells[cell, m] = states.masses[depth + 1, t]
                else:
                    out.at_cells[cell, m] = pull(graph, query, states, depth, step, bodies.guards, guard, t)


def checked_targets(graph: Graph, queries: Queries, targets: Targets) -> Targets:
    """Refuse targets that would lead a kernel outside its arrays, and give the others the type that it takes."""
    targets = Targets(np.array(targets.starts, np.int64), np.array(targets.entities, np.int64))
    sizes = np.diff(targets.starts)
    fits = len(sizes) == len(queries) and targets.starts[0] == 0 and targets.starts[-1] == len(targets.entities)
    if not fits or (sizes < 0).any() or ((targets.entities < 0) | (targets.entities >= len(graph.entities))).any():
        raise ValueError("Expected a run of the graph's entities for each query.")
    return targets


def masses_at(
    graph: Graph, queries: Queries, targets: Targets, premises: Sequence[Premise], hub_limit: int | None
) -> Masses:
    """Walk each premise from each query's source, and return its mass at that query's targets."""
    targets = checked_targets(graph, queries, targets)
    sizes = np.diff(targets.starts)
    walked = valued_graph(graph)
    asked = kernel_queries(graph, queries, hub_limit=hub_limit)
    padded = kernel_bodies(graph, premises)
    out = Masses(np.zeros((len(targets.entities), len(premises))), np.zeros((len(queries), len(premises))))

    def on_a_thread(counter: np.ndarray) -> None:
        steps = graph.operator_count
        arrivals = _Arrivals(
            queries=np.full(steps, NONE, np.int64),
            cells=np.empty((steps, sizes.max(initial=0)), np.int64),
            sizes=np.empty(steps, np.int64),
            work=np.empty(steps, np.int64),
        )
        _masses_at(counter, walked, asked, targets, padded, new_states(graph, padded.longest), arrivals, out)

    share_out(on_a_thread, 100 * len(queries) * len(premises))
    return out
