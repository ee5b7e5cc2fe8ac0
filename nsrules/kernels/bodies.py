"""Counting the paths along Horn bodies. M bodies are an array [M, L + 1] of operators, each padded with NONE."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.graph.queries import NONE, Queries
from nsrules.kernels.buffers import grown
from nsrules.kernels.checks import require_ids, require_shape
from nsrules.kernels.compiling import builder, helper, inlined, kernel, signed
from nsrules.kernels.counter import claim
from nsrules.kernels.layout import KernelGraph, fan_edges, kernel_graph
from nsrules.kernels.walkable import (
    KernelQueries,
    Query,
    kernel_queries,
    known_answer_edges,
    may_walk,
    query_at,
    require_answers,
)
from nsrules.util.parallel import share_out

_WORK_A_BODY = 100  # a guess at the edges that one query visits along it
_CELL = np.dtype([("row", "i4"), ("body", "i4"), ("paths", "f4")], align=True)


class PathTable(NamedTuple):
    """One query's paths as a sparse matrix in CSR form, with a row for each entity and a column for each body."""

    entities: np.ndarray  # [rows] the answer, the other answers that the graph holds, then whatever else is reached
    row_sizes: np.ndarray  # [rows] how many cells each row has
    bodies: np.ndarray  # [cells]
    paths: np.ndarray  # [cells]


class _Levels(NamedTuple):
    """One thread's scratch: what a body reaches after each of its steps."""

    entities: np.ndarray  # [L + 1, N] listed from the left
    paths: np.ndarray  # [L + 1, N] to each of those
    sizes: np.ndarray  # [L + 1] how many are listed
    slots: np.ndarray  # [N] an entity's place in the latest list, valid only if it points back: a sparse set


def padded(bodies: Sequence[Body]) -> np.ndarray:
    """Return the bodies as the launchers here take them. They are walked fastest if they are sorted."""
    longest = max(map(len, bodies), default=0)
    array = np.full((len(bodies), longest + 1), NONE)
    for row, body in zip(array, bodies, strict=True):
        row[: len(body)] = body
    return array


def score_bodies(graph: Graph, queries: Queries, bodies: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return [B, N] Σ over the padded bodies of weight × paths."""
    require_shape("weights", weights, (len(bodies),))
    scores = np.zeros((len(queries), len(graph.entities)))
    _launch(_score_bodies, graph, kernel_queries(graph, queries), bodies, weights, scores)
    return scores


def count_paths(graph: Graph, queries: Queries, bodies: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return [B, C, M] the paths of each padded body to each of the candidates [B, C], among which NONE is padding."""
    candidates = np.array(candidates, np.int64, order="C")
    require_shape("candidates", candidates, (len(queries), candidates.shape[-1]))
    require_ids("candidates", candidates, NONE, len(graph.entities))
    paths = np.zeros((*candidates.shape, len(bodies)), np.float32)
    _launch(_count_paths, graph, kernel_queries(graph, queries), bodies, candidates, paths)
    return paths


def list_paths(graph: Graph, queries: Queries, bodies: np.ndarray) -> list[PathTable]:
    """Return each query's table of paths along the padded bodies. Every query must have an answer."""
    checked = kernel_queries(graph, queries)
    require_answers(checked)
    by_thread = _launch(_list_paths, graph, checked, bodies)
    tables = {b: table for found in by_thread for b, table in found}
    return [tables[b] for b in range(len(queries))]


def _launch(walk: Callable, graph: Graph, queries: KernelQueries, bodies: np.ndarray, *arguments: object) -> list:
    """Call `walk(counter, levels, graph, queries, bodies, *arguments)` on each thread, and return the results."""
    bodies = np.ascontiguousarray(bodies, np.int64)
    require_ids("operators", bodies, NONE, graph.stay)
    if (bodies[:, -1] != NONE).any():
        raise ValueError("Expected bodies that end in padding. Make them with `padded`.")
    layout = kernel_graph(graph)
    depths = bodies.shape[1]

    def on_a_thread(counter: np.ndarray) -> object:
        levels = _Levels(
            entities=np.empty((depths, layout.entity_count), np.int64),
            paths=np.empty((depths, layout.entity_count)),
            sizes=np.empty(depths, np.int64),
            slots=np.zeros(layout.entity_count, np.int64),
        )
        return walk(counter, levels, layout, queries, bodies, *arguments)

    return share_out(on_a_thread, _WORK_A_BODY * len(queries.sources) * len(bodies))


@helper
def _walk_body(graph: KernelGraph, query: Query, bodies: np.ndarray, m: int, levels: _Levels) -> int:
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
def _take_step(graph: KernelGraph, query: Query, operator: int, levels: _Levels, depth: int) -> None:
    """Fill the level after `depth` by following an operator from that one."""
    reached = levels.entities[depth + 1]
    paths = levels.paths[depth + 1]
    size = 0
    for i in range(levels.sizes[depth]):
        h = levels.entities[depth, i]
        paths_to_h = levels.paths[depth, i]
        first, last = fan_edges(graph, h, operator)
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


@kernel
def _score_bodies(
    counter: np.ndarray,
    levels: _Levels,
    graph: KernelGraph,
    queries: KernelQueries,
    bodies: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
) -> None:
    entities, paths, sizes, _ = levels
    while True:
        b = claim(counter)
        if b >= len(scores):
            break
        query = query_at(queries, b)
        for m in range(len(bodies)):
            depth = _walk_body(graph, query, bodies, m, levels)
            for i in range(sizes[depth]):
                scores[b, entities[depth, i]] += weights[m] * paths[depth, i]


@kernel
def _count_paths(
    counter: np.ndarray,
    levels: _Levels,
    graph: KernelGraph,
    queries: KernelQueries,
    bodies: np.ndarray,
    candidates: np.ndarray,
    counts: np.ndarray,
) -> None:
    entities, paths, sizes, slots = levels
    while True:
        b = claim(counter)
        if b >= len(counts):
            break
        query = query_at(queries, b)
        for m in range(len(bodies)):
            depth = _walk_body(graph, query, bodies, m, levels)
            for i in range(sizes[depth]):  # the slots may be those of a longer body that began with this one
                slots[entities[depth, i]] = i
            for c in range(candidates.shape[1]):
                candidate = candidates[b, c]
                if candidate == NONE:
                    continue
                slot = slots[candidate]
                if slot < sizes[depth] and entities[depth, slot] == candidate:
                    counts[b, c, m] = paths[depth, slot]


@kernel
def _list_paths(
    counter: np.ndarray, levels: _Levels, graph: KernelGraph, queries: KernelQueries, bodies: np.ndarray
) -> list[tuple[int, PathTable]]:
    """Return (query, table) for each query that this thread takes."""
    reached, paths, sizes, _ = levels
    entities = np.empty(graph.entity_count, np.int32)  # the entity in each row of the table
    rows = np.empty(graph.entity_count, np.int64)  # each entity's row; NONE between queries
    rows[:] = NONE
    cells = np.empty(64, _CELL)
    found = []
    while True:
        b = claim(counter)
        if b >= len(queries.sources):
            break
        query = query_at(queries, b)
        height = _give_a_row(query.answer, entities, rows, 0)
        first, last = known_answer_edges(graph, query)
        for known in graph.targets[first:last]:
            height = _give_a_row(signed(known), entities, rows, height)

        used = 0
        for m in range(len(bodies)):
            depth = _walk_body(graph, query, bodies, m, levels)
            if used + sizes[depth] > len(cells):
                cells = grown(cells, used + sizes[depth])
            for i in range(sizes[depth]):
                height = _give_a_row(reached[depth, i], entities, rows, height)
                cell = cells[used]
                cell.row = rows[reached[depth, i]]
                cell.body = m
                cell.paths = paths[depth, i]
                used += 1

        found.append((b, _sorted_by_row(entities[:height], cells[:used])))
        for entity in entities[:height]:
            rows[entity] = NONE
    return found


@inlined
def _give_a_row(entity: int, entities: np.ndarray, rows: np.ndarray, height: int) -> int:
    """Give an entity the next row of a table, unless it has one, and return the number of rows then."""
    if rows[entity] != NONE:
        return height
    rows[entity] = height
    entities[height] = entity
    return height + 1


@builder
def _sorted_by_row(entities: np.ndarray, cells: np.ndarray) -> PathTable:
    """Make a table of the cells, by a counting sort."""
    row_sizes = np.zeros(len(entities), np.int32)
    for cell in cells:
        row_sizes[cell.row] += 1

    next_free = np.empty(len(entities), np.int64)
    total = 0
    for row in range(len(entities)):
        next_free[row] = total
        total += row_sizes[row]

    bodies = np.empty(len(cells), np.int32)
    paths = np.empty(len(cells), np.float32)
    for cell in cells:
        place = next_free[cell.row]
        next_free[cell.row] += 1
        bodies[place] = cell.body
        paths[place] = cell.paths
    return PathTable(entities.copy(), row_sizes, bodies, paths)
