"""Bodies from drawn paths."""

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.paths import Body, Paths
from nsrules.graph.queries import Queries
from nsrules.kernels.walker import Walker


def bodies_of(steps: np.ndarray) -> list[Body | None]:
    """For paths [D, T, 2]. One that passes an entity twice is a shorter rule's path with a detour, and gives None."""
    moves = ([step for step in drawn if step[0] >= 0] for drawn in steps.tolist())
    return [tuple(k for k, _ in path) if len({entity for _, entity in path}) == len(path) else None for path in moves]


def linking_bodies(
    graph: Graph, queries: Queries, paths: Paths, count: int, rng: np.random.Generator
) -> list[tuple[int, Body]]:
    """(query, body) for up to `count` paths from each source to its answer, short ones and hub-free ones preferred."""
    attention = np.full((1, 1, paths.length, graph.operator_count), 0.3)
    attention[..., -1] = 1
    masses, steps = Walker(graph, queries, paths).draw(
        attention, attention[:, :, :0, 1:], queries.answers[:, None], count, rng
    )
    linked = np.flatnonzero(masses)
    bodies = bodies_of(steps[linked].reshape(-1, paths.length, 2))
    return [
        (query, body) for query, body in zip(linked.repeat(count).tolist(), bodies, strict=True) if body is not None
    ]
