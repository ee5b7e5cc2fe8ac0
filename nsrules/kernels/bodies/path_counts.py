"""Counting the paths along Horn bodies. M bodies are an array [M, L + 1] of operators, each padded with NONE."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.graph.queries import NONE, Queries
from nsrules.kernels.bodies.body_walk import (
    Bodies,
    States,
    ValuedGraph,
    begin_at_source,
    new_states,
    unit_graph,
    walk_body,
)
from nsrules.kernels.bodies.guards import kernel_guards
from nsrules.kernels.runtime.checks import require_ids, require_shape
from nsrules.kernels.runtime.compiling import inlined, kernel, unsigned
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.walkable import KernelQueries, kernel_queries, query_at, require_answers
from nsrules.util.parallel import share_out

_WORK_PER_BODY = 100  # a guess at the edges that one query visits along it
_LOGARITHMS = np.log1p(np.arange(256.0))  # of the small counts, which are nearly all


def padded(bodies: Sequence[Body]) -> np.ndarray:
    """Return the bodies as the launchers here take them. They are walked fastest if they are sorted."""
    longest = max(map(len, bodies), default=0)
    array = np.full((len(bodies), longest + 1), NONE)
    for row, body in zip(array, bodies, strict=True):
        row[: len(body)] = body
    return array


def reversed_bodies(graph: Graph, bodies: np.ndarray) -> np.ndarray:
    """Return the padded bodies that walk the same paths from their other end."""
    lengths = (bodies != NONE).sum(axis=1, keepdims=True)
    positions = lengths - 1 - np.arange(bodies.shape[1])  # negative in the padding
    return np.where(positions >= 0, graph.inverse(np.take_along_axis(bodies, positions, axis=1)), NONE)


def score_bodies(
    graph: Graph, queries: Queries, bodies: np.ndarray, weights: np.ndarray, logarithmic: bool = False
) -> np.ndarray:
    """Return [B, N] Σ over the padded bodies of weight × paths, or of weight × log(1 + paths) if `logarithmic`."""
    require_shape("weights", weights, (len(bodies),))
    scores = np.zeros((len(queries), len(graph.entities)))
    launch(_score_bodies, graph, kernel_queries(graph, queries), bodies, weights, logarithmic, scores)
    return scores


def count_paths(graph: Graph, queries: Queries, bodies: np.ndarray) -> np.ndarray:
    """Return [B, M] the paths of each padded body from each query's source to its answer."""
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
    laid_out = Bodies(bodies, np.full_like(bodies, NONE), lengths, np.arange(len(bodies)), no_guards)
    walked = unit_graph(graph)

    def on_a_thread(counter: np.ndarray) -> object:
        return walk(counter, new_states(graph, laid_out.longest), walked, queries, laid_out, *arguments)

    return share_out(on_a_thread, _WORK_PER_BODY * len(queries.sources) * len(bodies))


@inlined
def log_of_paths(paths: float) -> float:
    """Return log(1 + paths) for a whole number of paths."""
    if paths < len(_LOGARITHMS):
        return _LOGARITHMS[int(paths)]
    return math.log1p(paths)


@kernel
def _score_bodies(
    counter: np.ndarray,
    states: States,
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
        begin_at_source(query, states)
        for m, length in enumerate(bodies.lengths):
            walk_body(graph, query, states, bodies, m, length)
            for i in range(unsigned(states.sizes[length])):
                entity = states.listed[length, i]
                paths = states.masses[length, entity]
                scores[b, entity] += weights[m] * (log_of_paths(paths) if logarithmic else paths)


@kernel
def _count_paths(
    counter: np.ndarray,
    states: States,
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
        begin_at_source(query, states)
        for m, length in enumerate(bodies.lengths):
            walk_body(graph, query, states, bodies, m, length)
            counts[b, m] = states.masses[length, query.answer]
