"""Counting the paths along Horn bodies, by running `body_walk` on a graph whose edges all have the value 1.

M bodies are passed as an array [M, T + 1] of operators, in which each row is padded with NONE.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.graph.premises import Premise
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
from nsrules.kernels.bodies.masses import Targets, masses_at
from nsrules.kernels.runtime.buffers import launch_in_rounds
from nsrules.kernels.runtime.checks import require_ids, require_shape
from nsrules.kernels.runtime.compiling import inlined, kernel, unsigned
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.walkable import KernelQueries, kernel_queries, query_at
from nsrules.util.parallel import run_on_threads

_WORK_PER_BODY = 100  # a rough estimate of the edges that one query visits per body
_LOGARITHMS = np.log1p(np.arange(256.0))  # a lookup table, since nearly all counts are small
_BUFFER_SIZE = 2**18  # entities per thread and launch


class ListedSums(NamedTuple):
    """The entities that paths reach from Q consecutive queries, concatenated.

    A query's list begins with its source, and then with its answer if it has one other than the source.
    """

    queries: np.ndarray  # [Q] their positions in the batch
    starts: np.ndarray  # [Q + 1] each query's first entity
    entities: np.ndarray
    sums: np.ndarray


class _ThreadOutput(NamedTuple):
    """One thread's buffers, as `launch_in_rounds` expects them."""

    sizes: np.ndarray  # [B]
    entities: np.ndarray
    sums: np.ndarray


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
) -> Iterator[ListedSums]:
    """Sum weight × paths over the bodies, or weight × log(1 + paths) if `logarithmic`. Yield the queries in rounds."""
    require_shape("weights", weights, (len(bodies),))
    checked = kernel_queries(graph, queries)
    count = len(graph.entities)

    def list_sums(
        counter: np.ndarray, states: PrefixStates, valued: ValuedGraph, queries: KernelQueries, bodies: Bodies
    ) -> _ThreadOutput:
        capacity = _BUFFER_SIZE + count + 1
        out = _ThreadOutput(np.full(len(queries.sources), NONE), np.empty(capacity, np.int64), np.empty(capacity))
        sums = np.zeros(count)
        is_listed = np.zeros(count, np.uint8)
        _list_sums(counter, states, valued, queries, bodies, weights, logarithmic, sums, is_listed, out)
        return out

    rounds = launch_in_rounds(lambda done: launch(list_sums, graph, checked, bodies, first=done), len(queries))
    return map(ListedSums._make, rounds)


def count_paths(graph: Graph, queries: Queries, bodies: Sequence[Body]) -> np.ndarray:
    """Return [B, M], the number of paths of each body from each query's source to its answer."""
    rows, starts = queries.alike()
    targets = Targets(starts, queries.answers[rows])
    found = masses_at(graph, queries[rows[starts[:-1]]], targets, list(map(Premise, bodies)), None, counts_paths=True)
    counts = found.at_cells[rows.argsort()]
    # An empty premise leads to every entity, but an empty body stays at the source.
    counts[:, [not body for body in bodies]] = (queries.sources == queries.answers)[:, None]
    return counts


def launch(
    walk: Callable, graph: Graph, queries: KernelQueries, bodies: np.ndarray, *arguments: object, first: int = 0
) -> list:
    """Call `walk(counter, states, graph, queries, bodies, *arguments)` on each thread, from the query `first` on."""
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

    return run_on_threads(on_a_thread, _WORK_PER_BODY * (len(queries.sources) - first) * len(bodies), first=first)


@inlined
def log1p_count(paths: float) -> float:
    """Return log(1 + paths) for an integer number of paths."""
    if paths < len(_LOGARITHMS):
        return _LOGARITHMS[int(paths)]
    return math.log1p(paths)


@inlined
def _list_once(entity: int, is_listed: np.ndarray, entities: np.ndarray, size: int) -> int:
    """Append an entity to the first `size` of the `entities`, unless it is listed. Return their new number."""
    entities[unsigned(size)] = entity  # this avoids a branch, which would often be mispredicted
    size += is_listed[entity] == 0
    is_listed[entity] = 1
    return size


@kernel
def _list_sums(
    counter: np.ndarray,
    states: PrefixStates,
    graph: ValuedGraph,
    queries: KernelQueries,
    bodies: Bodies,
    weights: np.ndarray,
    logarithmic: bool,
    sums: np.ndarray,  # [N] zeros
    is_listed: np.ndarray,  # [N] zeros
    out: _ThreadOutput,
) -> None:
    """Claim queries until `out` is full."""
    first = 0
    while first <= _BUFFER_SIZE:
        b = claim(counter)
        if b >= len(out.sizes):
            break
        query = query_at(queries, b)
        start_at_source(query, states)
        last = _list_once(query.source, is_listed, out.entities, first)
        if query.answer != NONE:
            last = _list_once(query.answer, is_listed, out.entities, last)
        for m, length in enumerate(bodies.lengths):
            walk_body(graph, query, states, bodies, m, length)
            for i in range(unsigned(states.sizes[length])):
                entity = states.listed[length, i]
                paths = states.masses[length, entity]
                sums[entity] += weights[m] * (log1p_count(paths) if logarithmic else paths)
                last = _list_once(entity, is_listed, out.entities, last)
        for row in range(unsigned(first), unsigned(last)):
            listed = unsigned(out.entities[row])
            out.sums[row] = sums[listed]
            sums[listed] = 0
            is_listed[listed] = 0
        out.sizes[b] = last - first
        first = last
