"""The last hop of a walk that needs only a few *candidates*, found backwards from them ("meeting in the middle").

In the sampled softmax, the candidates are the source, the answer and the negative samples.
"""

import numpy as np

from nsrules.graph.queries import NONE
from nsrules.kernels.chains.scratch import UNSEEN, Hops, LocalIndex
from nsrules.kernels.chains.subgraph import WalkBatch, value_after_hiding, write_edge
from nsrules.kernels.runtime.compiling import helper, inlined, signed, unsigned
from nsrules.kernels.runtime.intrinsics import prefetch
from nsrules.kernels.runtime.layout import KernelGraph, inverse, position_of
from nsrules.kernels.runtime.walkable import KernelQuery, is_an_end, known_answer_edges, may_walk

SOURCE_CANDIDATE = 0
ANSWER_CANDIDATE = 1
FIRST_SAMPLE = 2


@helper
def choose_candidates(
    graph: KernelGraph,
    query: KernelQuery,
    samples: np.ndarray,
    sample_counts: np.ndarray,
    candidates: np.ndarray,
    counts: np.ndarray,
) -> int:
    """Fill `candidates`, and in `counts` how many entities each represents in the softmax. Return their number."""
    first_known, last_known = known_answer_edges(graph, query)

    candidates[SOURCE_CANDIDATE] = query.source
    source_is_known = position_of(graph.targets, first_known, last_known, query.source) != NONE
    if source_is_known or query.source == query.answer:
        counts[SOURCE_CANDIDATE] = 0  # the source is a true answer, so it does not compete
    else:
        counts[SOURCE_CANDIDATE] = 1

    candidates[ANSWER_CANDIDATE] = query.answer
    counts[ANSWER_CANDIDATE] = 1

    size = FIRST_SAMPLE
    for m, sample in enumerate(samples):
        if sample_counts[m] == 0 or is_an_end(query, sample):
            continue
        if position_of(graph.targets, first_known, last_known, sample) != NONE:
            continue
        candidates[size] = sample
        counts[size] = sample_counts[m]
        size += 1
    return size


@helper
def add_last_hop(
    batch: WalkBatch, query: KernelQuery, local: LocalIndex, hops: Hops, candidates: np.ndarray, first_row: int
) -> None:
    """Add the last step's edges, from the subgraph into the candidates. `extract_subgraph` has added the other steps.

    The last state holds the candidates from `first_row` on, and is 0 in the rows before. The edges are found through
    their inverses, so the paths must not be cut at hubs (`widest`).
    """
    last = batch.length - 1
    first_edge = hops.steps[last - 1].last_edge if last > 0 else 0
    used = unsigned(first_edge)
    for candidate in range(len(candidates)):
        soon = candidates[min(candidate + 2, len(candidates) - 1)]
        prefetch(batch.edges.records, batch.edges.bounds[2 * soon])
        used = _list_edges_into(batch, query, local, hops, signed(candidates[candidate]), first_row + candidate, used)

    step = hops.steps[last]
    step.first_edge = first_edge
    step.last_edge = used
    step.staying = 0  # a candidate has a new row, so *stay* is written as an ordinary edge
    hops.state_starts[last + 2] = hops.state_starts[last + 1] + first_row + len(candidates)


@inlined
def _list_edges_into(
    batch: WalkBatch, query: KernelQuery, local: LocalIndex, hops: Hops, t: int, candidate: int, used: int
) -> int:
    """Append the edges into entity t after the first `used` edges, and return the new number of edges."""
    if local.rows[t] != UNSEEN:
        write_edge(hops, used, local.rows[t], candidate, batch.stay_column, 1.0)
        used += unsigned(1)

    into_an_end = is_an_end(query, t)
    for e in range(batch.edges.bounds[2 * t], batch.edges.bounds[2 * t + 2]):
        back = batch.edges.records[e]  # the edge from t to h, which has the same value as its inverse
        h = back.target
        operator = inverse(back.operator, query.relation_count)
        value = back.value
        if into_an_end | is_an_end(query, h):
            if not may_walk(query, h, operator, t):
                continue
            value = value_after_hiding(query, local.rescalings, t, back.operator, h, value)

        # A branch on whether h is in the subgraph would often be mispredicted. So the edge is always written, and kept
        # only if it is.
        write_edge(hops, used, local.rows[h], candidate, local.columns[unsigned(operator)], value)
        used += unsigned(local.rows[h] != UNSEEN)
    return used
