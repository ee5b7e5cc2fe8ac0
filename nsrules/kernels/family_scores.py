"""The evidence that families of plain rules give to every entity that they reach."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.graph.queries import Queries
from nsrules.kernels.body_walk import (
    Bodies,
    States,
    ValuedGraph,
    begin_at_source,
    kernel_bodies,
    new_states,
    valued_graph,
    walk_body,
)
from nsrules.kernels.compiling import helper, kernel, unsigned
from nsrules.kernels.intrinsics import claim
from nsrules.kernels.walkable import KernelQueries, kernel_queries, query_at
from nsrules.util.parallel import share_out

_LISTED_AT_ONCE = 2**18  # entities, by one thread


class Families(NamedTuple):
    """M rules in G families."""

    of_rule: np.ndarray  # [M] each rule's family
    gains: np.ndarray  # [M] c
    weights: np.ndarray  # [G] w


class _Sums(NamedTuple):
    """One thread's scratch: Σ c · mass for each family, at the entities that the present query has reached."""

    rows: np.ndarray  # [N] an entity's row in `sums`, plus one; 0 if it has none
    sums: np.ndarray  # [N, G]


class _Listing(NamedTuple):
    """One thread's results, end to end."""

    entities: np.ndarray
    evidence: np.ndarray
    spans: np.ndarray  # [B, 3] for each query that was taken: its number, and its first and one-past-last entity


@helper
def _add_rule(states: States, depth: int, family: int, gain: float, sums: _Sums, reached: np.ndarray, size: int) -> int:
    """Add gain × the mass of a state to a family's sums. `reached` lists `size` entities; returns its new size."""
    for i in range(unsigned(states.sizes[depth])):
        entity = states.listed[depth, i]
        if sums.rows[entity] == 0:
            reached[unsigned(size)] = entity
            size += 1
            sums.rows[entity] = size
        sums.sums[unsigned(sums.rows[entity] - 1), unsigned(family)] += gain * states.masses[depth, entity]
    return size


@helper
def _saturate(weights: np.ndarray, sums: _Sums, reached: np.ndarray, evidence: np.ndarray) -> None:
    """Write Σ w · log(1 + sum) for the reached entities, and empty the scratch."""
    for row in range(unsigned(len(reached))):
        total = 0.0
        for family in range(unsigned(len(weights))):
            if sums.sums[row, family]:
                total += weights[family] * math.log1p(sums.sums[row, family])
                sums.sums[row, family] = 0
        evidence[row] = total
        sums.rows[reached[row]] = 0


@kernel
def _list_evidence(
    counter: np.ndarray,
    graph: ValuedGraph,
    queries: KernelQueries,
    bodies: Bodies,
    families: Families,
    states: States,
    sums: _Sums,
    out: _Listing,
) -> int:
    """Take queries while `out` has space for any. Returns how many were taken."""
    taken = 0
    first = 0
    while first + graph.edges.entity_count <= len(out.entities):
        b = claim(counter)
        if b >= len(queries.sources):
            break
        query = query_at(queries, b)
        begin_at_source(query, states)
        reached = out.entities[first:]
        size = _add_rule(states, 0, 0, 0.0, sums, reached, 0)  # lists the source first
        for m in bodies.order:
            walk_body(graph, query, states, bodies, m, bodies.lengths[m])
            size = _add_rule(states, bodies.lengths[m], families.of_rule[m], families.gains[m], sums, reached, size)
        _saturate(families.weights, sums, reached[:size], out.evidence[first:])
        out.spans[taken, 0] = b
        out.spans[taken, 1] = first
        out.spans[taken, 2] = first + size
        taken += 1
        first += size
    return taken


def list_evidence(
    graph: Graph, queries: Queries, bodies: Sequence[Body], families: Families, widest: int | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each query's source and the entities that a body reaches from it, with their evidence.

    Queries are walked a few at a time as they are taken, so memory does not grow with their number.
    """
    families = Families(
        np.array(families.of_rule, np.int64), np.array(families.gains, float), np.array(families.weights, float)
    )
    in_range = (families.of_rule >= 0) & (families.of_rule < len(families.weights))
    if not len(bodies) == len(families.gains) == len(families.of_rule) or not in_range.all():
        raise ValueError("Expected a gain and one of the families for each body.")
    walked = valued_graph(graph)
    asked = kernel_queries(graph, queries, widest=widest)
    padded = kernel_bodies(graph, bodies)
    count = len(graph.entities)

    def on_a_thread(counter: np.ndarray) -> list[tuple[int, np.ndarray, np.ndarray]]:
        sums = _Sums(np.zeros(count, np.uint32), np.zeros((count, max(len(families.weights), 1))))
        space = count + _LISTED_AT_ONCE
        out = _Listing(np.empty(space, np.intp), np.empty(space), np.empty((len(queries), 3), np.int64))
        taken = _list_evidence(counter, walked, asked, padded, families, new_states(graph, padded), sums, out)
        return [
            (b, out.entities[first:last], out.evidence[first:last]) for b, first, last in out.spans[:taken].tolist()
        ]

    done = 0
    while done < len(queries):
        parts = share_out(on_a_thread, 200 * (len(queries) - done) * len(bodies), first=done)
        found = sorted((item for part in parts for item in part), key=lambda item: item[0])
        done += len(found)
        for _, entities, evidence in found:
            yield entities, evidence
