"""Counting the paths along Horn bodies, by running `body_walk` on a graph whose edges all have the value 1.

M bodies are passed as an array [M, T + 1] of operators, in which each row is padded with NONE.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.graph.queries import NONE, Queries
from nsrules.kernels.bodies.body_walk import (
    Bodies,
    PrefixStates,
    ValuedGraph,
    new_prefix_states,
    start_at_source,
    unit_graph,
    walk_body,
)
from nsrules.kernels.bodies.guards import kernel_guards
from nsrules.kernels.runtime.checks import require_ids, require_shape
from nsrules.kernels.runtime.compiling import inlined, kernel, unsigned
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.walkable import KernelQueries, kernel_queries, query_at, require_answers
from nsrules.util.parallel import run_on_threads

_WORK_PER_BODY = 100  # a rough estimate of the edges that one query visits per body
_LOGARITHMS = np.log1p(np.arange(256.0))  # a lookup table, since nearly all counts are small


def padded(bodies: Sequence[Body]) -> np.ndarray:
    """Convert bodies to a padded array. Sort them first for speed, so that consecutive bodies share prefixes."""
    max_length = max(map(len, bodies), default=0)
    array = np.full((len(bodies), max_length + 1), NONE)
    for row, body in zip(array, bodies, strict=True):
        row[: len(body)] = body
    return array


def reversed_bodies(graph: Graph, bodies: np.ndarray) -> np.ndarray:
    """Return the padded bodies that follow the same paths in the opposite direction."""
    lengths = (bodies != NONE).sum(axis=1, keepdims=True)
    positions = lengths - 1 - np.arange(bodies.shape[1])  # negative in the padding
    return np.where(positions >= 0, graph.inverse(np.take_along_axis(bodies, positions, axis=1)), NONE)


def score_bodies(
    graph: Graph, queries: Queries, bodies: np.ndarray, weights: np.ndarray, logarithmic: bool = False
) -> np.ndarray:
    """Return the scores [B, N]: the sum over bodies of weight × paths, or weight × log(1 + paths) if `logarithmic`."""
    require_shape("weights", weights, (len(bodies),))
    scores = np.zeros((len(queries), len(graph.entities)))
    launch(_score_bodies, graph, kernel_queries(graph, queries), bodies, weights, logarithmic, scores)
    return scores


def count_paths(graph: Graph, queries: Queries, bodies: np.ndarray) -> np.ndarray:
    """Return [B, M], the number of paths of each padded body from each query's source to its answer."""
    checked = kernel_queries(graph, queries)
    require_answers(checked)
    counts = np.zeros((len(queries), len(bodies)))
    launch(_count_paths, graph, checked, bodies, counts)
    return counts


def launch(walk: Callable, graph: Graph, queries: KernelQueries, bodies: np.ndarray, *arguments: object) -> list:
    """Call `walk(counter, states, graph, queries, bodies, *arguments)` on each thread, and return the results."""
    bodies = np.ascontiguousarray(bodies, np.int64)
    require_ids("operators", bodies, NONE, graph.stay)
    if (bodies[:, -1] != NONE).any():
        raise ValueError("Expected bodies that end in padding. Make them with `padded`.")
    no_guards, _ = kernel_guards(graph, [])
    lengths = (bodies == NONE).argmax(axis=1)
    unguarded = Bodies(bodies, np.full_like(bodies, NONE), lengths, np.arange(len(bodies)), no_guards)
    valued = unit_graph(graph)

    def on_a_thread(counter: np.ndarray) -> object:
        return walk(counter, new_prefix_states(graph, unguarded.max_length), valued, queries, unguarded, *arguments)

    return run_on_threads(on_a_thread, _WORK_PER_BODY * len(queries.sources) * len(bodies))


@inlined
def log1p_count(paths: float) -> float:
    """Return log(1 + paths) for an integer number of paths."""
    if paths < len(_LOGARITHMS):
        return _LOGARITHMS[int(paths)]
    return math.log1p(paths)


@kernel
def _score_bodies(
    counter: np.ndarray,
    states: PrefixStates,
    graph: ValuedGraph,
    queries: KernelQueries,
    bodies: Bodies,
    weights: np.ndarray,
    logarithmic: bool,
    scores: np.ndarray,
) -> None:
    while True:
        b = claim(counter)
        if b >= len(scores):
            break
        query = query_at(queries, b)
        start_at_source(query, states)
        for m, length in enumerate(bodies.lengths):
            walk_body(graph, query, states, bodies, m, length)
            for i in range(unsigned(states.sizes[length])):
                entity = states.listed[length, i]
                paths = states.masses[length, entity]
                scores[b, entity] += weights[m] * (log1p_count(paths) if logarithmic else paths)


@kernel
def _count_paths(
    counter: np.ndarray,
    states: PrefixStates,
    graph: ValuedGraph,
    queries: KernelQueries,
    bodies: Bodies,
    counts: np.ndarray,
) -> None:
    while True:
        b = claim(counter)
        if b >= len(counts):
            break
        query = query_at(queries, b)
        start_at_source(query, states)
        for m, length in enumerate(bodies.lengths):
            walk_body(graph, query, states, bodies, m, length)
            counts[b, m] = states.masses[length, query.answer]
