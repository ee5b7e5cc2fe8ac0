"""Counting the entities that one premise reaches from each source, without listing them."""

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.premises import Premise
from nsrules.graph.queries import Queries
from nsrules.kernels.bodies.body_walk import (
    Bodies,
    PrefixStates,
    ValuedGraph,
    kernel_bodies,
    new_prefix_states,
    start_at_source,
    valued_graph,
    walk_body,
)
from nsrules.kernels.runtime.checks import require_shape
from nsrules.kernels.runtime.compiling import kernel, signed, unsigned
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.walkable import KernelQueries, KnownAnswers, kernel_queries, known_answers, query_at
from nsrules.util.parallel import run_on_threads

_WORK_PER_QUERY = 200  # a rough estimate, in edges


@kernel
def _count_unstated(
    counter: np.ndarray,
    graph: ValuedGraph,
    queries: KernelQueries,
    body: Bodies,
    states: PrefixStates,
    known: KnownAnswers,
    with_self_loops: bool,
    is_marked: np.ndarray,
    counts: np.ndarray,
) -> None:
    length = body.lengths[0]
    masses = states.masses[length]
    while True:
        b = claim(counter)
        if b >= len(counts):
            break
        query = query_at(queries, b)
        start_at_source(query, states)
        walk_body(graph, query, states, body, signed(0), length)
        for i in range(known.firsts[b], known.lasts[b]):
            masses[known.entities[i]] = 0
        masses[query.source] *= with_self_loops
        reached = marked = 0
        for i in range(unsigned(states.sizes[length])):
            entity = states.listed[length, i]
            reached += masses[entity] > 0
            marked += (masses[entity] > 0) & is_marked[entity]
        counts[b, 0] = reached
        counts[b, 1] = marked


def count_unstated(
    graph: Graph,
    queries: Queries,
    premise: Premise,
    hub_limit: int | None,
    with_self_loops: bool,
    is_marked: np.ndarray,
) -> np.ndarray:
    """Return [B, 2] each query's number of unstated answers under the premise, and how many of those are marked [N]."""
    require_shape("marks", is_marked, (len(graph.entities),))
    checked = kernel_queries(graph, queries, hub_limit=hub_limit)
    body = kernel_bodies(graph, [premise])
    known = known_answers(graph.stated, queries)
    counts = np.zeros((len(queries), 2), np.int64)

    def on_a_thread(counter: np.ndarray) -> None:
        states = new_prefix_states(graph, premise.last)
        _count_unstated(
            counter, valued_graph(graph), checked, body, states, known, bool(with_self_loops), is_marked, counts
        )

    run_on_threads(on_a_thread, _WORK_PER_QUERY * len(queries))
    return counts
