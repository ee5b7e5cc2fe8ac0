"""Walking a body over the whole graph at once, with nothing hidden and without its tests."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.graph.steps import reverse, step_sources
from nsrules.kernels.bodies.body_walk import valued_graph
from nsrules.kernels.runtime.checks import require_ids
from nsrules.kernels.runtime.compiling import kernel, unsigned


class _StepEdges(NamedTuple):
    """The edges of one step. No two join the same pair of entities."""

    sources: np.ndarray
    targets: np.ndarray
    values: np.ndarray


def _wildcard_edges(graph: Graph) -> _StepEdges:
    """Return the edges of the wildcard step. Parallel edges are merged into one, with the sum of their values."""
    _, values = valued_graph(graph).values
    pairs = graph.sources.astype(np.int64) * len(graph.entities) + graph.targets
    _, firsts, counts = np.unique(pairs, return_index=True, return_counts=True)
    return _StepEdges(graph.sources[firsts], graph.targets[firsts], values[firsts] * counts)


def _edges_by_operator(graph: Graph) -> tuple[_StepEdges, np.ndarray]:
    """Return all edges sorted by operator, and [2R + 1] the index at which each operator's edges start."""
    values, _ = valued_graph(graph).values
    order = np.argsort(graph.operators, kind="stable")
    starts = np.concatenate([[0], np.bincount(graph.operators, minlength=graph.stay).cumsum()])
    return _StepEdges(graph.sources[order], graph.targets[order], values[order]), starts


def edges_of(graph: Graph, step: int) -> _StepEdges:
    """Return the edges of one step, with their values."""
    if step == graph.stay:
        return graph.derived("linked edges", lambda: _wildcard_edges(graph))
    edges, starts = graph.derived("edges by operator", lambda: _edges_by_operator(graph))
    return _StepEdges._make(column[starts[step] : starts[step + 1]] for column in edges)


@kernel
def _step_back(edges: _StepEdges, after: np.ndarray, before: np.ndarray) -> None:
    """Sum value × `after` over each entity's edges, into `before`. If `after` is empty, take the maximum value."""
    for e in range(unsigned(len(edges.values))):
        source = unsigned(edges.sources[e])
        if len(after):
            before[source] += edges.values[e] * after[unsigned(edges.targets[e])]
        else:
            before[source] = max(before[source], edges.values[e])


def mass_upper_bounds(graph: Graph, body: Body) -> np.ndarray:
    """Return [N], for each entity an upper bound on the body's mass from there to any single target.

    The last step takes the maximum of an entity's edge values, and each earlier step takes a sum, as if all paths ended
    at the same target.
    """
    require_ids("steps", np.array(body), 0, graph.operator_count)
    if not body:
        return np.ones(len(graph.entities))
    after = np.empty(0)
    for step in reversed(body):
        before = np.zeros(len(graph.entities))
        _step_back(edges_of(graph, step), after, before)
        after = before
    return after


def _without_hubs(graph: Graph, masses: np.ndarray, steps: Body, hub_limit: int) -> np.ndarray:
    """Return the masses, with 0 at each entity that has more than `hub_limit` edges of one of the `steps`."""
    masses = masses.copy()
    for step in steps:
        entities, degrees = step_sources(graph, step)
        masses[entities[degrees > hub_limit]] = 0
    return masses


def mean_masses(
    graph: Graph, sources: np.ndarray, bodies: Sequence[Body], hub_limit: int | None
) -> Iterator[np.ndarray]:
    """Yield [N] for each body its mass at every entity, averaged over the distinct `sources`."""
    start = np.zeros(len(graph.entities))
    start[sources] = 1 / len(sources)
    for body in bodies:
        require_ids("steps", np.array(body), 0, graph.operator_count)
        masses = start
        steps_back = reverse(graph, body)[::-1]
        for depth, back in enumerate(steps_back):
            if hub_limit and depth:
                masses = _without_hubs(graph, masses, (steps_back[depth - 1], body[depth]), hub_limit)
            arrived = np.zeros(len(graph.entities))
            _step_back(edges_of(graph, back), masses, arrived)
            masses = arrived
        yield masses
