"""The graph as every kernel takes it, and how to look things up in it. A fan is as in `nsrules.graph.core`."""

from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE
from nsrules.kernels.runtime.compiling import inlined, signed

_LARGEST_TABLE = 2**24  # cells


class KernelGraph(NamedTuple):
    """Edges with their inverses, sorted by source, operator and target."""

    starts: np.ndarray  # [N + 1] each entity's first edge
    operators: np.ndarray  # [E]
    targets: np.ndarray  # [E]
    first_fans: np.ndarray  # [N + 1] each entity's first fan
    fan_operators: np.ndarray  # [S]
    fan_starts: np.ndarray  # [S + 1] each fan's first edge
    fan_table: np.ndarray  # [N × 2R] the fan of each (entity, operator), or NONE; empty if fans are found by search
    entity_count: int
    relation_count: int


def kernel_graph(graph: Graph, tabulate: bool = True) -> KernelGraph:
    """Lay out a graph for the kernels. A kernel that looks up few fans can spare the table with `tabulate=False`."""
    if tabulate and len(graph.entities) * graph.stay <= _LARGEST_TABLE:
        fan_table = graph.derived("fan table", lambda: _tabulate_fans(graph))
    else:
        fan_table = np.empty(0, np.int32)
    return KernelGraph(
        starts=graph.starts,
        operators=graph.operators,
        targets=graph.targets,
        first_fans=graph.first_fans,
        fan_operators=graph.fan_operators,
        fan_starts=graph.fan_starts,
        fan_table=fan_table,
        entity_count=len(graph.entities),
        relation_count=len(graph.relations),
    )


def _tabulate_fans(graph: Graph) -> np.ndarray:
    table = np.full((len(graph.entities), graph.stay), NONE, np.int32)
    table[graph.fan_sources, graph.fan_operators] = np.arange(len(graph.fan_operators))
    return table.ravel()


@inlined
def inverse(operator: int, relation_count: int) -> int:
    """Return the operator that walks the same facts the other way."""
    if operator < relation_count:
        return signed(operator) + relation_count
    return signed(operator) - relation_count


@inlined
def first_from(values: np.ndarray, first: int, last: int, wanted: int) -> int:
    """Return the first place in the ascending values[first:last] that holds at least `wanted`, by binary search."""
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
    """Return where `wanted` stands in the ascending values[first:last], or NONE."""
    place = first_from(values, first, last, wanted)
    if place < last and values[place] == wanted:
        return place
    return NONE


@inlined
def fan_edges(graph: KernelGraph, entity: int, operator: int) -> tuple[int, int]:
    """Return the first and one-past-last edge that leave an entity by an operator below 2R. They are equal for none."""
    if len(graph.fan_table):
        fan = signed(graph.fan_table[signed(entity) * 2 * graph.relation_count + operator])
    else:
        fan = position_of(graph.fan_operators, graph.first_fans[entity], graph.first_fans[entity + 1], operator)
    if fan == NONE:
        return 0, 0
    return graph.fan_starts[fan], graph.fan_starts[fan + 1]
