"""Computing the masses of many premises at a few target entities per query."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.premises import Premise
from nsrules.graph.queries import NONE, Queries
from nsrules.kernels.bodies.body_walk import (
    Bodies,
    PrefixStates,
    ValuedGraph,
    kernel_bodies,
    new_prefix_states,
    pull,
    start_at_source,
    unit_graph,
    valued_graph,
    walk_body,
)
from nsrules.kernels.bodies.guards import target_constant
from nsrules.kernels.bodies.hubs import HubRows, has_rows, walk_by_rows
from nsrules.kernels.runtime.compiling import helper, kernel
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.steps import inverse_step, is_anywhere, step_edges
from nsrules.kernels.runtime.walkable import KernelQueries, kernel_queries, query_at
from nsrules.util.parallel import run_on_threads

_WORK_PER_PREMISE = 100  # a rough estimate of the edges that one query visits per premise
_WORK_PER_LOOKUP = 3  # looking up an entity's edges takes about as long as visiting this many edges


class Targets(NamedTuple):
    """The target entities of B queries, concatenated. Each of the C (query, entity) pairs is called a *cell*."""

    starts: np.ndarray  # [B + 1] each query's first cell
    entities: np.ndarray  # [C]


class Masses(NamedTuple):
    """The masses of M bodies at C cells."""

    at_cells: np.ndarray  # [C, M]
    work: np.ndarray  # [B, M] the estimated cost, in edges, of walking the body to all entities


class _ReachableCells(NamedTuple):
    """One thread's scratch space: for each step, the current query's cells that have an incoming edge of that step."""

    queries: np.ndarray  # [2R + 1] the query for which each row is valid
    cells: np.ndarray  # [2R + 1, maximum cells per query]
    sizes: np.ndarray  # [2R + 1]
    work: np.ndarray  # [2R + 1] the cost, in edges, of pulling mass to all those cells


@helper
def _find_reachable_cells(graph: ValuedGraph, targets: Targets, b: int, step: int, reachable: _ReachableCells) -> None:
    """Fill the step's row of `reachable` for query b."""
    back = inverse_step(step, graph.edges.relation_count)
    size = 0
    work = 0
    for cell in range(targets.starts[b], targets.starts[b + 1]):
        first, last = step_edges(graph.edges, targets.entities[cell], back)
        if first < last:
            reachable.cells[step, size] = cell
            size += 1
            work += _WORK_PER_LOOKUP + last - first
    reachable.queries[step] = b
    reachable.sizes[step] = size
    reachable.work[step] = work


@kernel
def _masses_at(
    counter: np.ndarray,
    graph: ValuedGraph,
    queries: KernelQueries,
    targets: Targets,
    bodies: Bodies,
    hubs: HubRows | None,
    states: PrefixStates,
    reachable: _ReachableCells,
    out: Masses,
) -> None:
    """Fill `out` for each query that this thread claims. The last step is pushed or pulled, whichever is cheaper."""
    while True:
        b = claim(counter)
        if b >= len(queries.sources):
            break
        query = query_at(queries, b)
        start_at_source(query, states)
        for m in bodies.order:
            depth = bodies.lengths[m] - 1
            step = bodies.steps[m, depth]
            guard = bodies.step_guards[m, depth]
            if is_anywhere(step, graph.edges.relation_count):
                has_constant = target_constant(bodies.guards, guard) != NONE
                out.work[b, m] = 1 if has_constant else _WORK_PER_LOOKUP * graph.edges.entity_count
                for cell in range(targets.starts[b], targets.starts[b + 1]):
                    t = targets.entities[cell]
                    out.at_cells[cell, m] = pull(graph, query, states, depth, step, bodies.guards, guard, t)
                continue
            if has_rows(hubs, m):
                walk_by_rows(graph, query, states, bodies, m, hubs)
                for cell in range(targets.starts[b], targets.starts[b + 1]):
                    out.at_cells[cell, m] = states.masses[depth + 1, targets.entities[cell]]
                continue
            if reachable.queries[step] != b:
                _find_reachable_cells(graph, targets, b, step, reachable)
            if reachable.sizes[step] == 0:
                continue
            walk_body(graph, query, states, bodies, m, depth)
            if states.sizes[depth] == 0:
                continue
            work_to_push = states.sizes[depth] * (_WORK_PER_LOOKUP + graph.mean_degrees[step])
            out.work[b, m] = states.work[depth] + work_to_push
            pushes = 2 * work_to_push < reachable.work[step]
            if pushes:
                walk_body(graph, query, states, bodies, m, depth + 1)
            for i in range(reachable.sizes[step]):
                cell = reachable.cells[step, i]
                t = targets.entities[cell]
                if pushes:
                    out.at_cells[cell, m] = states.masses[depth + 1, t]
                else:
                    out.at_cells[cell, m] = pull(graph, query, states, depth, step, bodies.guards, guard, t)


def checked_targets(graph: Graph, queries: Queries, targets: Targets) -> Targets:
    """Validate the targets against the graph and the queries, and convert them to the kernels' integer type."""
    targets = Targets(np.array(targets.starts, np.int64), np.array(targets.entities, np.int64))
    sizes = np.diff(targets.starts)
    fits = len(sizes) == len(queries) and targets.starts[0] == 0 and targets.starts[-1] == len(targets.entities)
    if not fits or (sizes < 0).any() or ((targets.entities < 0) | (targets.entities >= len(graph.entities))).any():
        raise ValueError("Expected one range of targets per query, all of them entities of the graph.")
    return targets


def masses_at(
    graph: Graph,
    queries: Queries,
    targets: Targets,
    premises: Sequence[Premise],
    hub_limit: int | None,
    hubs: HubRows | None = None,
    counts_paths: bool = False,
) -> Masses:
    """Walk each premise from each query's source, and return its mass at that query's targets.

    `hubs` is the result of `hub_rows` for these premises. No work is counted for those that have rows. With
    `counts_paths`, every edge has the value 1.
    """
    targets = checked_targets(graph, queries, targets)
    sizes = np.diff(targets.starts)
    valued = unit_graph(graph) if counts_paths else valued_graph(graph)
    checked = kernel_queries(graph, queries, hub_limit=hub_limit)
    bodies = kernel_bodies(graph, premises)
    out = Masses(np.zeros((len(targets.entities), len(premises))), np.zeros((len(queries), len(premises))))

    def on_a_thread(counter: np.ndarray) -> None:
        steps = graph.operator_count
        reachable = _ReachableCells(
            queries=np.full(steps, NONE, np.int64),
            cells=np.empty((steps, sizes.max(initial=0)), np.int64),
            sizes=np.empty(steps, np.int64),
            work=np.empty(steps, np.int64),
        )
        _masses_at(
            counter, valued, checked, targets, bodies, hubs, new_prefix_states(graph, bodies.max_length), reachable, out
        )

    run_on_threads(on_a_thread, _WORK_PER_PREMISE * len(queries) * len(premises))
    return out
