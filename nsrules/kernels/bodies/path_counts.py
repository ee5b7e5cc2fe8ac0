"""Counting the paths along Horn bodies. M bodies are an array [M, L + 1] of operators, each padded with NONE."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.graph.queries import NONE, Queries
from nsrules.kernels.runtime.checks import require_ids, require_shape
from nsrules.kernels.runtime.compiling import helper, inlined, kernel, signed
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.layout import KernelGraph, kernel_graph, segment_edges
from nsrules.kernels.runtime.walkable import KernelQueries, Query, kernel_queries, may_walk, query_at, require_answers
from nsrules.util.parallel import share_out

_WORK_PER_BODY = 100  # a guess at the edges that one query visits along it
_LOGARITHMS = np.log1p(np.arange(256.0))  # of the small counts, which are nearly all


class Levels(NamedTuple):
    """One thread's scratch: what a body reaches after each of its steps."""

    entities: np.ndarray  # [L + 1, N] listed from the left
    paths: np.ndarray  # [L + 1, N] to each of those
    sizes: np.ndarray  # [L + 1] how many are listed
    slots: np.ndarray  # [N] an entity's place in the latest list, valid only if it points back: a sparse set
    work: np.ndarray  # [1] the segments that were looked up and the edges that were visited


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
    """Call `walk(counter, levels, graph, queries, bodies, *arguments)` on each thread, and return the results."""
    bodies = np.ascontiguousarray(bodies, np.int64)
    require_ids("operators", bodies, NONE, graph.stay)
    if (bodies[:, -1] != NONE).any():
        raise ValueError("Expected bodies that end in padding. Make them with `padded`.")
    layout = kernel_graph(graph)
    depths = bodies.shape[1]

    def on_a_thread(counter: np.ndarray) -> object:
        levels = Levels(
            entities=np.empty((depths, layout.entity_count), np.int64),
            paths=np.empty((depths, layout.entity_count)),
            sizes=np.empty(depths, np.int64),
            slots=np.zeros(layout.entity_count, np.int64),
            work=np.zeros(1, np.int64),
        )
        return walk(counter, levels, layout, queries, bodies, *arguments)

    return share_out(on_a_thread, _WORK_PER_BODY * len(queries.sources) * len(bodies))


@helper
def walk_body(graph: KernelGraph, query: Query, bodies: np.ndarray, m: int, levels: Levels) -> int:
    """Count the paths from the query's source along body m, and return its length, the depth that holds them.

    Call it for m = 0, 1, 2 and so on, for the steps that a body shares with the one before are not walked again.
    """
    levels.entities[0, 0] = query.source
    levels.paths[0, 0] = 1.0
    levels.sizes[0] = 1
    depth = 0
    if m > 0:
        while bodies[m, depth] != NONE and bodies[m, depth] == bodies[m - 1, depth]:
            depth += 1
    while bodies[m, depth] != NONE:
        _take_step(graph, query, bodies[m, depth], levels, depth)
        depth += 1
    return depth


@inlined
def _take_step(graph: KernelGraph, query: Query, operator: int, levels: Levels, depth: int) -> None:
    """Fill the level after `depth` by following an operator from that one."""
    reached = levels.entities[depth + 1]
    paths = levels.paths[depth + 1]
    size = 0
    work = 1
    for i in range(levels.sizes[depth]):
        h = levels.entities[depth, i]
        paths_to_h = levels.paths[depth, i]
        first, last = segment_edges(graph, h, operator)
        work += 1 + last - first
        for e in range(first, last):
            t = signed(graph.targets[e])
            if not may_walk(query, h, operator, t):
                continue
            slot = levels.slots[t]
            if slot < size and reached[slot] == t:
                paths[slot] += paths_to_h
            else:
                levels.slots[t] = size
                reached[size] = t
                paths[size] = paths_to_h
                size += 1
    levels.sizes[depth + 1] = size
    levels.work[0] += work


@inlined
def log_of_paths(paths: float) -> float:
    """Return log(1 + paths) for a whole number of paths."""
    if paths < len(_LOGARITHMS):
        return _LOGARITHMS[int(paths)]
    return math.log1p(paths)


@kernel
def _score_bodies(
    counter: np.ndarray,
    levels: Levels,
    graph: KernelGraph,
    queries: KernelQueries,
    bodies: np.ndarray,
    weights: np.ndarray,
    logarithmic: bool,
    scores: np.ndarray,
) -> None:
    entities, paths, sizes, _, _ = levels
    while True:
        b = claim(counter)
        if b >= len(scores):
            break
        query = query_at(queries, b)
        for m in range(len(bodies)):
            depth = walk_body(graph, query, bodies, m, levels)
            for i in range(sizes[depth]):
                value = log_of_paths(paths[depth, i]) if logarithmic else paths[depth, i]
                scores[b, entities[depth, i]] += weights[m] * value


@kernel
def _count_paths(
    counter: np.ndarray,
    levels: Levels,
    graph: KernelGraph,
    queries: KernelQueries,
    bodies: np.ndarray,
    counts: np.ndarray,
) -> None:
    while True:
        b = claim(counter)
        if b >= len(counts):
            break
        query = query_at(queries, b)
        for m in range(len(bodies)):
            depth = walk_body(graph, query, bodies, m, levels)
            for i in range(levels.sizes[depth]):
                if levels.entities[depth, i] == query.answer:
                    counts[b, m] = levels.paths[depth, i]
