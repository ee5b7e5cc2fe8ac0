"""Sampling paths between two entities, and reading rule bodies from them."""

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.paths import Body, Paths
from nsrules.graph.queries import Queries
from nsrules.kernels.chains.walker import Walker

_WEIGHT_OF_A_MOVE = 0.3  # relative to 1 for a stay step, so that short paths are sampled more often


def bodies_of(steps: np.ndarray) -> list[Body | None]:
    """Return the body of each sampled path [D, T, 2], whose steps are (operator, entity), or −1 for a stay step.

    A path that passes an entity twice gives None, since it is a shorter rule's path with a detour.
    """
    bodies: list[Body | None] = []
    for path in steps.tolist():
        operators = [operator for operator, _ in path if operator >= 0]
        entities = {entity for operator, entity in path if operator >= 0}
        bodies.append(tuple(operators) if len(entities) == len(operators) else None)
    return bodies


def linking_bodies(
    graph: Graph, queries: Queries, paths: Paths, count: int, rng: np.random.Generator
) -> list[tuple[int, Body]]:
    """Sample `count` paths from each query's source to its answer, and return their (query, body) pairs.

    Short paths are preferred, and under damping so are those that avoid hubs.
    """
    attention = np.full((1, 1, paths.length, graph.operator_count), _WEIGHT_OF_A_MOVE)
    attention[..., graph.stay] = 1
    no_conditions = np.empty((1, 1, 0, graph.stay))
    masses, steps = Walker(graph, queries, paths).draw(attention, no_conditions, queries.answers[:, None], count, rng)
    linked = np.flatnonzero(masses)
    bodies = bodies_of(steps[linked].reshape(-1, paths.length, 2))
    rows = linked.repeat(count).tolist()
    return [(row, body) for row, body in zip(rows, bodies, strict=True) if body is not None]
