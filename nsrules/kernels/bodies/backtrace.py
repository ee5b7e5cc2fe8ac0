"""Tracing the paths of one premise backwards from their targets, to list all their edges or to sample a few paths."""

from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.premises import Premise
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.steps import reverse, step_degrees
from nsrules.kernels.bodies.body_walk import (
    Bodies,
    PrefixStates,
    ValuedGraph,
    hiding_factor,
    hub_limit_applies,
    is_blocked_hub,
    kernel_bodies,
    may_take,
    new_prefix_states,
    start_at_source,
    valued_graph,
    values_row,
    walk_body,
)
from nsrules.kernels.bodies.masses import Targets, checked_targets
from nsrules.kernels.runtime.compiling import helper, kernel, signed
from nsrules.kernels.runtime.layout import inverse
from nsrules.kernels.runtime.steps import inverse_step, step_edges
from nsrules.kernels.runtime.walkable import KernelQueries, KernelQuery, kernel_queries, query_at, require_answers


class Layer(NamedTuple):
    """The edges of one step of a body that lie on a path to a query's answer, stored in reverse direction.

    They are sorted by query, and then in the graph's order.
    """

    queries: np.ndarray  # the position of each edge's query
    edges: np.ndarray  # indices of graph edges, from the entity after the step back to the entity before it
    values: np.ndarray


@helper
def _add_incoming_edges(
    graph: ValuedGraph,
    query: KernelQuery,
    states: PrefixStates,
    body: Bodies,
    depth: int,
    t: int,
    layer: Layer,
    size: int,
) -> int:
    """Append the edges that carry mass from state `depth` to t to a layer of `size` edges. Returns the new size."""
    edges = graph.edges
    step = body.steps[0, depth]
    back = inverse_step(step, edges.relation_count)
    first, last = step_edges(edges, t, back)
    for e in range(first, last):
        h = signed(edges.targets[e])
        if states.masses[depth, h] == 0:
            continue
        operator = inverse(signed(edges.operators[e]), edges.relation_count)
        if not may_take(edges, query, body.guards, body.step_guards[0, depth], h, operator, t):
            continue
        if hub_limit_applies(query, depth) and is_blocked_hub(edges, query, h, states.steps[depth - 1], step):
            continue
        hiding = hiding_factor(graph, query, h, step) * hiding_factor(graph, query, t, back)
        layer.edges[size] = e
        layer.values[size] = graph.values[values_row(graph, step), e] * hiding
        size += 1
    return size


@kernel
def _layer_before(
    graph: ValuedGraph,
    queries: KernelQueries,
    body: Bodies,
    states: PrefixStates,
    depth: int,
    targets: Targets,
    layer: Layer,
) -> int:
    """List the edges that carry mass from state `depth` to the targets. Returns their number."""
    size = 0
    for b in range(len(queries.sources)):
        query = query_at(queries, b)
        start_at_source(query, states)
        walk_body(graph, query, states, body, 0, depth)
        first = size
        for cell in range(targets.starts[b], targets.starts[b + 1]):
            size = _add_incoming_edges(graph, query, states, body, depth, targets.entities[cell], layer, size)
        for i in range(first, size):
            layer.queries[i] = b
    return size


def path_layers(graph: Graph, queries: Queries, premise: Premise, hub_limit: int | None) -> list[Layer]:
    """Return the edges on the body's paths from each query's source to its answer, one layer per step, last first."""
    checked = kernel_queries(graph, queries, hub_limit=hub_limit)
    require_answers(checked)
    body = premise.body
    bodies = kernel_bodies(graph, [premise])
    states = new_prefix_states(graph, len(body))
    count = len(graph.entities)
    targets = Targets(np.arange(len(queries) + 1), checked.answers)
    layers = []
    for depth in reversed(range(len(body))):
        (back,) = reverse(graph, body[depth : depth + 1])
        max_edges = int(step_degrees(graph, targets.entities, back).sum())
        layer = Layer(np.empty(max_edges, np.int64), np.empty(max_edges, np.int64), np.empty(max_edges))
        size = _layer_before(valued_graph(graph), checked, bodies, states, depth, targets, layer)
        layer = Layer(layer.queries[:size], layer.edges[:size], layer.values[:size])
        layers.append(layer)
        query_ids, entities = np.divmod(np.unique(layer.queries * count + graph.targets[layer.edges]), count)
        targets = Targets(query_ids.searchsorted(np.arange(len(queries) + 1)), entities)
    return layers


@helper
def _draw_edge(graph: ValuedGraph, states: PrefixStates, depth: int, layer: Layer, size: int, point: float) -> int:
    """Sample an edge in proportion to the mass that it carries, given a uniform `point`. Returns the earlier entity."""
    total = 0.0
    for i in range(size):
        total += states.masses[depth, graph.edges.targets[layer.edges[i]]] * layer.values[i]
    remaining = point * total
    h = NONE
    for i in range(size):
        h = signed(graph.edges.targets[layer.edges[i]])
        remaining -= states.masses[depth, h] * layer.values[i]
        if remaining <= 0:
            break
    return h


@kernel
def _draw_paths(
    graph: ValuedGraph,
    queries: KernelQueries,
    body: Bodies,
    states: PrefixStates,
    targets: Targets,
    layer: Layer,
    points: np.ndarray,
    paths: np.ndarray,
) -> None:
    """Fill in `paths` [C, draws, T + 1], whose ends are already set. `points` [C, draws, T] are uniform in [0, 1)."""
    last_depth = body.lengths[0] - 1
    for b in range(len(queries.sources)):
        if targets.starts[b] == targets.starts[b + 1]:
            continue
        query = query_at(queries, b)
        start_at_source(query, states)
        walk_body(graph, query, states, body, 0, last_depth)
        for cell in range(targets.starts[b], targets.starts[b + 1]):
            for draw in range(paths.shape[1]):
                for depth in range(last_depth, 0, -1):
                    size = _add_incoming_edges(
                        graph, query, states, body, depth, paths[cell, draw, depth + 1], layer, 0
                    )
                    if size == 0:
                        break
                    paths[cell, draw, depth] = _draw_edge(graph, states, depth, layer, size, points[cell, draw, depth])


def draw_paths(
    graph: Graph,
    queries: Queries,
    targets: Targets,
    premise: Premise,
    hub_limit: int | None,
    draws: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Sample paths from each query's source to each of its targets, with probability proportional to their mass.

    Returns the entities on the paths, [C, draws, T + 1]. If a target has no path, the intermediate entities are
    NONE.
    """
    targets = checked_targets(graph, queries, targets)
    paths = np.full((len(targets.entities), draws, premise.last + 1), NONE, np.int64)
    paths[..., 0] = queries.sources.repeat(np.diff(targets.starts))[:, None]
    paths[..., -1] = targets.entities[:, None]
    if premise.last > 1:
        max_edges = int(np.diff(graph.starts).max())
        layer = Layer(np.empty(0, np.int64), np.empty(max_edges, np.int64), np.empty(max_edges))
        checked = kernel_queries(graph, queries, hub_limit=hub_limit)
        body = kernel_bodies(graph, [premise])
        points = rng.random((len(paths), draws, premise.last))
        _draw_paths(
            valued_graph(graph), checked, body, new_prefix_states(graph, premise.last), targets, layer, points, paths
        )
    return paths
