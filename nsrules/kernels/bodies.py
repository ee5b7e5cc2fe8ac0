"""CPU kernels over chain bodies: [M, L + 1] operators, padded with −1.

fans   (an entity's first fan [N + 1], fan operators [S], a fan's first edge [S + 1], edge targets [E],
        the fan of each (entity, operator) or nothing if that table would be too large, R)
"""

from typing import Any, NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.graph.queries import Queries
from nsrules.kernels.hop import barred, helper, kernel, lower_bound, with_room
from nsrules.kernels.lanes import claim
from nsrules.kernels.walker import kernel_hiding
from nsrules.util.parallel import share_out

_LARGEST_TABLE = 2**24


def kernel_fans(graph: Graph) -> tuple[Any, ...]:
    def tabulate() -> np.ndarray:
        cells = len(graph.entities) * graph.stay
        table = np.full(cells if cells <= _LARGEST_TABLE else 0, -1, np.int32)
        if len(table):
            places = graph.fan_sources.astype(np.int64) * graph.stay + graph.fan_operators
            table[places] = np.arange(len(places))
        return table

    table = graph.derived("fan table", tabulate)
    return graph.first_fans, graph.fan_operators, graph.fan_starts, graph.targets, table, len(graph.relations)


def padded(bodies: list[Body]) -> np.ndarray:
    array = np.full((len(bodies), max(map(len, bodies), default=0) + 1), -1)
    for row, body in zip(array, bodies, strict=True):
        row[: len(body)] = body
    return array


@helper
def fan_span(fans: Any, entity: int, operator: int) -> tuple[int, int]:
    first_fans, operators, starts, _, table, relation_count = fans
    if len(table):
        fan = np.int64(table[np.int64(entity) * 2 * relation_count + operator])
    else:
        fan = lower_bound(operators, first_fans[entity], first_fans[entity + 1], operator)
        fan = fan if fan < first_fans[entity + 1] and operators[fan] == operator else -1
    return (starts[fan], starts[fan + 1]) if fan >= 0 else (0, 0)


@kernel
def _scratch(fans: Any, bodies: Any) -> Any:
    """At each depth: the entities reached, their paths, and how many. Slots are trusted only if they point back."""
    shape = bodies.shape[1], len(fans[0]) - 1
    return np.empty(shape, np.int64), np.empty(shape), np.empty(shape[0], np.int64), np.zeros(shape[1], np.int64)


@helper
def _count_paths(fans: Any, hiding: Any, b: int, bodies: Any, m: int, scratch: Any) -> int:
    """Paths from query b's source along body m; returns its length, the depth that holds the result.

    Call it for m = 0, 1, 2 and so on: a prefix shared with the body before is not walked again.
    """
    listed, counts, sizes, slots = scratch
    x, y = hiding[0][b], hiding[1][b]
    listed[0, 0], counts[0, 0], sizes[0] = x, 1.0, 1
    depth = 0
    while m > 0 and bodies[m, depth] >= 0 and bodies[m, depth] == bodies[m - 1, depth]:
        depth += 1
    while bodies[m, depth] >= 0:
        operator, size = bodies[m, depth], 0
        for i in range(sizes[depth]):
            h = listed[depth, i]
            first, last = fan_span(fans, h, operator)
            for e in range(first, last if last - first <= hiding.widest else first):
                t = np.int64(fans[3][e])
                if (t == x) | (t == y) and barred(hiding, b, h, operator, t):
                    continue
                if slots[t] < size and listed[depth + 1, slots[t]] == t:
                    counts[depth + 1, slots[t]] += counts[depth, i]
                else:
                    slots[t], listed[depth + 1, size], counts[depth + 1, size] = size, t, counts[depth, i]
                    size += 1
        depth += 1
        sizes[depth] = size
    return depth


@kernel
def _score_bodies(ticket: Any, fans: Any, hiding: Any, bodies: Any, weights: Any, saturating: bool, out: Any) -> None:
    """out[b, y] += Σ_m weights[m] · paths, or · log2(1 + paths) if saturating."""
    scratch = listed, counts, sizes, _ = _scratch(fans, bodies)
    while True:
        b = claim(ticket)
        if b >= len(out):
            break
        for m in range(len(bodies)):
            depth = _count_paths(fans, hiding, b, bodies, m, scratch)
            for i in range(sizes[depth]):
                paths = counts[depth, i]
                out[b, listed[depth, i]] += weights[m] * (np.log2(1 + paths) if saturating else paths)


@kernel
def _paths_to(ticket: Any, fans: Any, hiding: Any, bodies: Any, candidates: Any, out: Any) -> None:
    """out[b, c, m] = the paths of body m from query b's source to candidates[b, c]."""
    scratch = listed, counts, sizes, slots = _scratch(fans, bodies)
    while True:
        b = claim(ticket)
        if b >= len(out):
            break
        for m in range(len(bodies)):
            depth = _count_paths(fans, hiding, b, bodies, m, scratch)
            for i in range(sizes[depth]):
                slots[listed[depth, i]] = i
            for c in range(candidates.shape[1]):
                slot = slots[candidates[b, c]]
                reached = slot < sizes[depth] and listed[depth, slot] == candidates[b, c]
                out[b, c, m] = counts[depth, slot] if reached else 0.0


@kernel
def _list_paths(ticket: Any, fans: Any, hiding: Any, relations: Any, bodies: Any) -> Any:
    """For each query that this thread takes, a sparse matrix of paths: (query, entities, cells each, bodies, paths).

    Its rows are the answer, the other answers that the graph holds, and whatever else a body reaches.
    """
    scratch = listed, counts, sizes, _ = _scratch(fans, bodies)
    row_of, entities = np.full(len(fans[0]) - 1, -1), np.empty(len(fans[0]) - 1, np.int32)
    rows, columns, values = np.empty(64, np.int32), np.empty(64, np.int32), np.empty(64, np.float32)
    found = []
    while True:
        b = claim(ticket)
        if b >= len(relations):
            break
        entities[0], row_of[hiding[1][b]] = hiding[1][b], 0
        height, cells = 1, 0
        first, last = fan_span(fans, hiding[0][b], relations[b])
        for entity in fans[3][first:last]:
            if row_of[entity] < 0:
                entities[height], row_of[entity] = entity, height
                height += 1
        for m in range(len(bodies)):
            depth = _count_paths(fans, hiding, b, bodies, m, scratch)
            if cells + sizes[depth] > len(rows):
                needed = cells + sizes[depth]
                rows, columns, values = with_room(rows, needed), with_room(columns, needed), with_room(values, needed)
            for i in range(sizes[depth]):
                reached = listed[depth, i]
                if row_of[reached] < 0:
                    entities[height], row_of[reached] = reached, height
                    height += 1
                rows[cells], columns[cells], values[cells] = row_of[reached], m, counts[depth, i]
                cells += 1

        row_sizes, places = np.zeros(height, np.int32), np.zeros(height + 1, np.int64)
        for cell in range(cells):
            row_sizes[rows[cell]] += 1
        for row in range(height):
            places[row + 1], row_of[entities[row]] = places[row] + row_sizes[row], -1
        by_row, paths = np.empty(cells, np.int32), np.empty(cells, np.float32)
        for cell in range(cells):
            by_row[places[rows[cell]]], paths[places[rows[cell]]] = columns[cell], values[cell]
            places[rows[cell]] += 1
        found.append((b, entities[:height].copy(), row_sizes, by_row, paths))
    return found


class PathTable(NamedTuple):
    """One query's paths as a sparse matrix in CSR form, with a row for each entity and a column for each body."""

    entities: np.ndarray  # [rows] the answer, the other answers that the graph holds, then whatever else is reached
    row_sizes: np.ndarray  # [rows] how many cells each row has
    bodies: np.ndarray  # [cells]
    paths: np.ndarray  # [cells]


def _checked(graph: Graph, bodies: np.ndarray) -> np.ndarray:
    if ((bodies < -1) | (bodies >= graph.stay)).any() or (bodies[:, -1] != -1).any():
        raise ValueError(f"Expected padded bodies of operators from 0 to {graph.stay - 1}.")
    return np.ascontiguousarray(bodies, np.int64)


def score_bodies(
    graph: Graph, queries: Queries, bodies: np.ndarray, weights: np.ndarray, saturating: bool, no_return: bool
) -> np.ndarray:
    """Return [B, N] Σ over the padded bodies of weight × paths, or of weight × log2(1 + paths) if saturating."""
    scores = np.zeros((len(queries), len(graph.entities)))
    hiding = kernel_hiding(graph, queries, no_return)
    work = 100 * len(queries) * len(bodies)
    share_out(_score_bodies, work, kernel_fans(graph), hiding, _checked(graph, bodies), weights, saturating, scores)
    return scores


def count_paths(
    graph: Graph,
    queries: Queries,
    bodies: np.ndarray,
    candidates: np.ndarray,
    no_return: bool = False,
    widest: int | None = None,
) -> np.ndarray:
    """Return [B, C, M] the paths of each padded body to each of the candidates [B, C], among which NONE is padding."""
    paths = np.empty((*candidates.shape, len(bodies)), np.float32)
    hiding = kernel_hiding(graph, queries, no_return, widest)
    work = 100 * len(queries) * len(bodies)
    share_out(_paths_to, work, kernel_fans(graph), hiding, _checked(graph, bodies), candidates, paths)
    return paths


def list_paths(graph: Graph, queries: Queries, bodies: np.ndarray) -> list[PathTable]:
    """Return each query's table of paths along the padded bodies. Every query must have an answer."""
    hiding = kernel_hiding(graph, queries)
    work = 100 * len(queries) * len(bodies)
    by_thread = share_out(_list_paths, work, kernel_fans(graph), hiding, queries.relations, _checked(graph, bodies))
    tables = {b: PathTable(*arrays) for found in by_thread for b, *arrays in found}
    return [tables[b] for b in range(len(queries))]
