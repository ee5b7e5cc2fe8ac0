"""The graph as plain arrays for the kernels, and lookups in it.

A *segment* is the run of edges that share a source and an operator. The graph has S of them.
"""

from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE
from nsrules.kernels.runtime.compiling import inlined, signed

_MAX_TABLE_SIZE = 2**24  # entries of the segment table; larger graphs use binary search


class KernelGraph(NamedTuple):
    """All edges, including the inverse ones, sorted by source, operator and target."""

    starts: np.ndarray  # [N + 1] each entity's first edge
    operators: np.ndarray  # [E]
    targets: np.ndarray  # [E]
    first_segments: np.ndarray  # [N + 1] each entity's first segment
    segment_operators: np.ndarray  # [S]
    segment_starts: np.ndarray  # [S + 1] each segment's first edge
    segment_table: np.ndarray  # [N × 2R] the segment of each (entity, operator), or NONE; empty if not tabulated
    entity_count: int
    relation_count: int


def kernel_graph(graph: Graph, tabulate: bool = True) -> KernelGraph:
    """Return the graph's arrays. Pass `tabulate=False` to skip the segment table if the kernel makes few lookups."""
    if tabulate and len(graph.entities) * graph.stay <= _MAX_TABLE_SIZE:
        segment_table = graph.derived("segment table", lambda: _tabulate_segments(graph))
    else:
        segment_table = np.empty(0, np.int32)
    return KernelGraph(
        starts=graph.starts,
        operators=graph.operators,
        targets=graph.targets,
        first_segments=graph.first_segments,
        segment_operators=graph.segment_operators,
        segment_starts=graph.segment_starts,
        segment_table=segment_table,
        entity_count=len(graph.entities),
        relation_count=len(graph.relations),
    )


def _tabulate_segments(graph: Graph) -> np.ndarray:
    table = np.full((len(graph.entities), graph.stay), NONE, np.int32)
    table[graph.segment_sources, graph.segment_operators] = np.arange(len(graph.segment_operators))
    return table.ravel()


@inlined
def inverse(operator: int, relation_count: int) -> int:
    """Return the operator that follows the same facts in the opposite direction."""
    if operator < relation_count:
        return signed(operator) + relation_count
    return signed(operator) - relation_count


@inlined
def lower_bound(values: np.ndarray, first: int, last: int, wanted: int) -> int:
    """Return the first index in the sorted `values[first:last]` whose value is at least `wanted`, or `last`."""
    low, high = first, last
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def position_of(values: np.ndarray, first: int, last: int, wanted: int) -> int:
    """Return the index of `wanted` in the sorted `values[first:last]`, or NONE if it is absent."""
    index = lower_bound(values, first, last, wanted)
    if index < last and values[index] == wanted:
        return index
    return NONE


@inlined
def segment_edges(graph: KernelGraph, entity: int, operator: int) -> tuple[int, int]:
    """Return the half-open range of the edges that leave an entity by an operator below 2R. It may be empty."""
    if len(graph.segment_table):
        segment = signed(graph.segment_table[signed(entity) * 2 * graph.relation_count + operator])
    else:
        segment = position_of(
            graph.segment_operators, graph.first_segments[entity], graph.first_segments[entity + 1], operator
        )
    if segment == NONE:
        return 0, 0
    return graph.segment_starts[segment], graph.segment_starts[segment + 1]
