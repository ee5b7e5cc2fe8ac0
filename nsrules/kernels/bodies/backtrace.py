"""The paths of one premise, found by looking back from where they end: all their edges, or a few drawn at random."""

from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.premises import Premise
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.steps import reverse, step_degrees
from nsrules.kernels.bodies.body_walk import (
    Bodies,
    States,
    ValuedGraph,
    begin_at_source,
    growth,
    is_cut,
    kernel_bodies,
    may_be_cut,
    may_take,
    new_states,
    step_values,
    valued_graph,
    walk_body,
)
from nsrules.kernels.bodies.masses import Targets, checked_targets
from nsrules.kernels.runtime.compiling import helper, kernel, signed
from nsrules.kernels.runtime.layout import inverse
from nsrules.kernels.runtime.steps import inverse_step, step_edges
from nsrules.kernels.runtime.walkable import KernelQueries, Query, kernel_queries, query_at, require_answers


class Layer(NamedTuple):
    """The edges by which one step of a body goes on to each query's answer, as seen from where they arrive.

    They are sorted by their query, and then as in the graph.
    """

    queries: np.ndarray  # the position of each edge's query
    edges: np.ndarray  # of the graph: from the entity after the step, back to the one before it
    values: np.ndarray


@helper
def _look_back(
    graph: ValuedGraph, query: Query, states: States, body: Bodies, depth: int, t: int, layer: Layer, size: int
) -> int:
    """Add to a layer of `size` edges those by which a step takes mass from state `depth` to t. Returns its new size."""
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
        if may_be_cut(query, depth) and is_cut(edges, query, h, states.steps[depth - 1], step):
            continue
        hiding = growth(graph, query, h, step) * growth(graph, query, t, back)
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
            size = _look_back(graph, query, states, body, depth, targets.entities[cell], layer, size)
        for place in range(first, size):
            layer.queries[place] = b
    return size


def path_layers(graph: Graph, queries: Queries, premise: Premise, hub_limit: int | None) -> list[Layer]:
    """Return the edges on the body's paths from each query's source to its answer: a layer a step, the last first."""
    asked = kernel_queries(graph, queries, hub_limit=hub_limit)
    require_answers(asked)
    body = premise.body
    padded = kernel_bodies(graph, [premise])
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


@helper
def _draw_edge(graph: ValuedGraph, states: States, depth: int, layer: Layer, size: int, point: float) -> int:
    """Choose among a layer's edges by the mass that each brings, at a `point` from 0 to 1. Returns where it begins."""
    total = 0.0
    for i in range(size):
        total += states.masses[depth, graph.edges.targets[layer.edges[i]]] * layer.values[i]
    left = point * total
    h = NONE
    for i in range(size):
        h = signed(graph.edges.targets[layer.edges[i]])
        left -= states.masses[depth, h] * layer.values[i]
        if left <= 0:
            break
    return h


@kernel
def _draw_paths(
    graph: ValuedGraph,
    queries: KernelQueries,
    body: Bodies,
    states: States,
    targets: Targets,
    layer: Layer,
    points: np.ndarray,
    paths: np.ndarray,
) -> None:
    """Fill paths [C, draws, T + 1], which hold their two ends already. `points` [C, draws, T] are random."""
    last_depth = body.lengths[0] - 1
    for b in range(len(queries.sources)):
        if targets.starts[b] == targets.starts[b + 1]:
            continue
        query = query_at(queries, b)
        begin_at_source(query, states)
        walk_body(graph, query, states, body, 0, last_depth)
        for cell in range(targets.starts[b], targets.starts[b + 1]):
            for draw in range(paths.shape[1]):
                for depth in range(last_depth, 0, -1):
                    size = _look_back(graph, query, states, body, depth, paths[cell, draw, depth + 1], layer, 0)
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
    """Draw paths from each query's source to each of its targets, by their mass.

    Returns their entities [C, draws, T + 1]. Where a target has no path, those between the two ends are NONE.
    """
    targets = checked_targets(graph, queries, targets)
    paths = np.full((len(targets.entities), draws, premise.last + 1), NONE, np.int64)
    paths[..., 0] = queries.sources.repeat(np.diff(targets.starts))[:, None]
    paths[..., -1] = targets.entities[:, None]
    if premise.last > 1:
        most = int(np.diff(graph.starts).max())
        layer = Layer(np.empty(0, np.int64), np.empty(most, np.int64), np.empty(most))
        asked = kernel_queries(graph, queries, hub_limit=hub_limit)
        body = kernel_bodies(graph, [premise])
        points = rng.random((len(paths), draws, premise.last))
        _draw_paths(valued_graph(graph), asked, body, new_states(graph, premise.last), targets, layer, points, paths)
    return paths
