"""Upper bounds on the mass that a body carries from each entity to any one other, when nothing is hidden.

A body is walked backwards over the whole graph at once. Its last step keeps the largest value of an entity's edges,
and each earlier step adds up, as if all paths could end in the same place. Tests can only lower a mass.
"""

from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.kernels.bodies.body_walk import valued_graph
from nsrules.kernels.runtime.checks import require_ids
from nsrules.kernels.runtime.compiling import kernel, unsigned


class _Edges(NamedTuple):
    """The edges of one step. No two join the same pair of entities."""

    sources: np.ndarray
    targets: np.ndarray
    values: np.ndarray


def _linked_edges(graph: Graph) -> _Edges:
    """Return the edges of *linked*. Where several relations join a pair, one edge has the sum of their values."""
    _, values = valued_graph(graph).values
    pairs = graph.sources.astype(np.int64) * len(graph.entities) + graph.targets
    _, firsts, counts = np.unique(pairs, return_index=True, return_counts=True)
    return _Edges(graph.sources[firsts], graph.targets[firsts], values[firsts] * counts)


def _edges_by_operator(graph: Graph) -> tuple[_Edges, np.ndarray]:
    """Return all edges, sorted by their operator, and [2R + 1] where those of each operator begin."""
    values, _ = valued_graph(graph).values
    order = np.argsort(graph.operators, kind="stable")
    starts = np.concatenate([[0], np.bincount(graph.operators, minlength=graph.stay).cumsum()])
    return _Edges(graph.sources[order], graph.targets[order], values[order]), starts


def _edges_of(graph: Graph, step: int) -> _Edges:
    if step == graph.stay:
        return graph.derived("linked edges", lambda: _linked_edges(graph))
    edges, starts = graph.derived("edges by operator", lambda: _edges_by_operator(graph))
    return _Edges._make(column[starts[step] : starts[step + 1]] for column in edges)


@kernel
def _step_back(edges: _Edges, after: np.ndarray, before: np.ndarray) -> None:
    """Fill the ceilings `before` a step from those `after` it. These are empty if it is the last step."""
    for e in range(unsigned(len(edges.values))):
        source = unsigned(edges.sources[e])
        if len(after):
            before[source] += edges.values[e] * after[unsigned(edges.targets[e])]
        else:
            before[source] = max(before[source], edges.values[e])


def mass_upper_bounds(graph: Graph, body: Body) -> np.ndarray:
    """Return [N] for each entity, a number that the body's mass from there to any one entity does not exceed."""
    require_ids("steps", np.array(body), 0, graph.operator_count)
    if not body:
        return np.ones(len(graph.entities))
    after = np.empty(0)
    for step in reversed(body):
        before = np.zeros(len(graph.entities))
        _step_back(_edges_of(graph, step), after, before)
        after = before
    return after
