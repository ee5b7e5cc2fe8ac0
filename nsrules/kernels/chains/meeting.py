"""Meeting in the middle: with sampled rivals, the last step of a walk is found backwards from the few that count.

The *finals* are the source, the answer and the rivals. They are listed once more, after all that `unfold` has listed,
and they alone make up the last state.
"""

import numpy as np

from nsrules.graph.queries import NONE
from nsrules.kernels.chains.scratch import UNSEEN, Hops, Listing
from nsrules.kernels.chains.unfolding import Batch, value_after_hiding, write_edge
from nsrules.kernels.runtime.compiling import helper, inlined, signed, unsigned
from nsrules.kernels.runtime.intrinsics import prefetch
from nsrules.kernels.runtime.layout import KernelGraph, inverse, position_of
from nsrules.kernels.runtime.walkable import Query, is_an_end, known_answer_edges, may_walk

SOURCE_FINAL = 0
ANSWER_FINAL = 1
FIRST_RIVAL = 2


@helper
def choose_finals(
    graph: KernelGraph,
    query: Query,
    rivals: np.ndarray,
    rival_counts: np.ndarray,
    finals: np.ndarray,
    counts: np.ndarray,
) -> int:
    """Fill the `finals`, and the `counts` of the entities that each stands for in the softmax. Return their number."""
    first_known, last_known = known_answer_edges(graph, query)

    finals[SOURCE_FINAL] = query.source
    source_is_known = position_of(graph.targets, first_known, last_known, query.source) != NONE
    if source_is_known or query.source == query.answer:
        counts[SOURCE_FINAL] = 0  # it is no wrong answer
    else:
        counts[SOURCE_FINAL] = 1

    finals[ANSWER_FINAL] = query.answer
    counts[ANSWER_FINAL] = 1

    size = FIRST_RIVAL
    for m, rival in enumerate(rivals):
        if rival_counts[m] == 0 or is_an_end(query, rival):
            continue
        if position_of(graph.targets, first_known, last_known, rival) != NONE:
            continue
        finals[size] = rival
        counts[size] = rival_counts[m]
        size += 1
    return size


@helper
def meet(batch: Batch, query: Query, listing: Listing, hops: Hops, finals: np.ndarray) -> None:
    """Take the last step, after `unfold` has taken the others: list the edges into the finals from listed entities.

    Paths must not be cut at wide segments, for the edges are found by way of their inverses.
    """
    last = batch.length - 1
    first_edge = hops.steps[last - 1].last_edge if last > 0 else 0
    used = unsigned(first_edge)
    for final in range(len(finals)):
        soon = finals[min(final + 2, len(finals) - 1)]
        prefetch(batch.edges.records, batch.edges.bounds[2 * soon])
        used = _list_edges_into(batch, query, listing, hops, signed(finals[final]), final, used)

    step = hops.steps[last]
    step.first_edge = first_edge
    step.last_edge = used
    step.staying = 0  # a final has two rows, so staying put is an edge like any other
    hops.state_starts[last + 2] = hops.state_starts[last + 1] + len(finals)


@inlined
def _list_edges_into(batch: Batch, query: Query, listing: Listing, hops: Hops, t: int, final: int, used: int) -> int:
    """Append the edges into the entity t to the first `used` edges, and return how many there are then."""
    if listing.rows[t] != UNSEEN:
        write_edge(hops, used, listing.rows[t], final, batch.stay_column, 1.0)
        used += unsigned(1)

    into_an_end = is_an_end(query, t)
    for e in range(batch.edges.bounds[2 * t], batch.edges.bounds[2 * t + 2]):
        back = batch.edges.records[e]  # from t to h, and of the same value as the edge from h to t
        h = back.target
        operator = inverse(back.operator, query.relation_count)
        value = back.value
        if into_an_end | is_an_end(query, h):
            if not may_walk(query, h, operator, t):
                continue
            value = value_after_hiding(query, listing.gains, t, back.operator, h, value)

        # A branch on whether h is listed would often be mispredicted, so the edge is written in any case.
        write_edge(hops, used, listing.rows[h], final, listing.columns[unsigned(operator)], value)
        used += unsigned(listing.rows[h] != UNSEEN)
    return used
