"""One hop over a query's subgraph, forward and backward. Attention is [V, LANES], and states are [rows, LANES]."""

import numpy as np

from nsrules.kernels.chains.packed_edges import PackedEdges
from nsrules.kernels.chains.scratch import Hops, LocalIndex
from nsrules.kernels.chains.subgraph import edges_to_try, value_near_an_end
from nsrules.kernels.runtime.compiling import helper, inlined, unsigned
from nsrules.kernels.runtime.lanes import fill_zeros, load, store, zeros
from nsrules.kernels.runtime.walkable import KernelQuery, is_an_end

_STREAMS = 4


@inlined
def state_at(hops: Hops, t: int) -> slice:
    """Return the slice of the concatenated states that holds the state after t steps."""
    return slice(hops.state_starts[t], hops.state_starts[t + 1])


@helper
def push(hops: Hops, t: int, before: np.ndarray, attention: np.ndarray, after: np.ndarray) -> None:
    """Compute step t: after[end] = Σ over edges of value · attention[column] · before[start], plus the *stay* term."""
    step = hops.steps[t]
    stay = load(attention, len(attention) - 1)
    for row in range(unsigned(step.staying)):
        store(after, row, load(before, row) * stay)
    fill_zeros(after[step.staying :])

    for e in range(unsigned(step.first_edge), unsigned(step.last_edge)):
        edge = hops.edges[e]
        moved = load(before, edge.start) * load(attention, edge.column) * edge.value
        store(after, edge.end, load(after, edge.end) + moved)


@helper
def push_to_entities(
    edges: PackedEdges,
    query: KernelQuery,
    local: LocalIndex,
    before: np.ndarray,
    attention: np.ndarray,
    after: np.ndarray,
) -> None:
    """Like `push`, but straight from the graph's edges to `after` [N, LANES], which has a row for every entity."""
    fill_zeros(after)
    for row in range(unsigned(len(before))):
        store(after, local.entities[row], load(before, row) * load(attention, len(attention) - 1))
    for row in range(unsigned(len(before))):
        h = local.entities[row]
        mass = load(before, row)
        for e in edges_to_try(edges, query, h):
            record = edges.records[e]
            t = record.target
            value = record.value
            if is_an_end(query, h) | is_an_end(query, t):
                value = value_near_an_end(edges, query, local, h, e)
            store(after, t, load(after, t) + mass * load(attention, local.columns[record.operator]) * value)


@helper
def pull(
    hops: Hops,
    t: int,
    before: np.ndarray,
    attention: np.ndarray,
    g_after: np.ndarray,
    g_before: np.ndarray,
    g_attention: np.ndarray,
) -> None:
    """Backpropagate step t: each edge passes value · g_after[end] on to g_before[start] and g_attention[column]."""
    step = hops.steps[t]
    stay_column = len(attention) - 1
    stay = load(attention, stay_column)
    g_stay = zeros(before)
    fill_zeros(g_before[step.staying :])
    for row in range(unsigned(step.staying)):
        store(g_before, row, load(g_after, row) * stay)
        g_stay = g_stay + load(g_after, row) * load(before, row)
    fill_zeros(g_attention)
    store(g_attention, stay_column, g_stay)

    # Adjacent edges update the same rows, which stalls the CPU pipeline, so distant edges are interleaved.
    edges = hops.edges[step.first_edge : step.last_edge]
    stride = unsigned((len(edges) + _STREAMS - 1) // _STREAMS)
    for first in range(stride):
        for stream in range(unsigned(_STREAMS)):
            e = first + stream * stride
            if e < unsigned(len(edges)):
                start = edges[e].start
                column = edges[e].column
                pulled = load(g_after, edges[e].end) * edges[e].value
                store(g_before, start, load(g_before, start) + pulled * load(attention, column))
                store(g_attention, column, load(g_attention, column) + pulled * load(before, start))
