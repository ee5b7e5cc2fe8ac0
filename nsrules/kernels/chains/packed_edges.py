"""The walkable edges, packed with their values so that reading an edge costs one cache miss instead of three."""

from typing import NamedTuple

import numpy as np

from nsrules.kernels.runtime.compiling import helper, kernel, signed
from nsrules.kernels.runtime.layout import KernelGraph, inverse, segment_edges

_RECORD = np.dtype([("target", "u4"), ("operator", "u4"), ("value", "f8")], align=True)
_TABULATED_POWERS = 256


class PackedEdges(NamedTuple):
    """Two runs of records per entity: the edges of its open segments, then those of its borderline segments.

    An *open* segment has at most `widest` edges. A *borderline* segment has one more, so only a query that hides one of
    its edges may use it. Larger segments are omitted. This precomputes `may_leave` for every entity except a query's
    source and answer.
    """

    bounds: np.ndarray  # [2N + 1] where each run begins
    records: np.ndarray  # target, operator, value


def pack_edges(graph: KernelGraph, damping: float, widest: int) -> PackedEdges:
    """Pack a graph's edges. An edge's value is (size of its segment × size of its inverse edge's segment)^−damping."""
    bounds = np.empty(2 * graph.entity_count + 1, np.uint32)
    records = np.empty(len(graph.targets), _RECORD)
    used = _pack(graph, damping, widest, bounds, records)
    return PackedEdges(bounds, records[:used])


@kernel
def _pack(graph: KernelGraph, damping: float, widest: int, bounds: np.ndarray, records: np.ndarray) -> int:
    powers = np.empty(_TABULATED_POWERS)
    for product in range(1, len(powers)):
        powers[product] = np.float64(product) ** -damping

    used = 0
    for h in range(graph.entity_count):
        segments = range(graph.first_segments[h], graph.first_segments[h + 1])
        bounds[2 * h] = used
        for segment in segments:
            if graph.segment_starts[segment + 1] - graph.segment_starts[segment] <= widest:
                used = _pack_segment(graph, segment, damping, powers, records, used)
        bounds[2 * h + 1] = used
        for segment in segments:
            if graph.segment_starts[segment + 1] - graph.segment_starts[segment] == widest + 1:
                used = _pack_segment(graph, segment, damping, powers, records, used)
    bounds[-1] = used
    return used


@helper
def _pack_segment(
    graph: KernelGraph, segment: int, damping: float, powers: np.ndarray, records: np.ndarray, used: int
) -> int:
    """Append a segment's edges after the first `used` records, and return the new number of records."""
    operator = graph.segment_operators[segment]
    back = inverse(operator, graph.relation_count)
    first, last = graph.segment_starts[segment], graph.segment_starts[segment + 1]
    for e in range(first, last):
        record = records[used]
        used += 1
        record.target = graph.targets[e]
        record.operator = operator
        if damping == 0:
            record.value = 1.0
            continue
        first_back, last_back = segment_edges(graph, signed(record.target), back)
        product = (last - first) * (last_back - first_back)
        if product < len(powers):
            record.value = powers[product]
        else:
            record.value = np.float64(product) ** -damping
    return used
