"""The time per query of one hop on the `sparse` backend, forward and backward, with edge lists or dense states.

The walk chooses the cheaper form at each hop, and `training/costs.py` plans with the same estimates. The constants were
fitted to single hops on one CPU core, on six public graphs with 1 to 8 chains.
"""

from nsrules.graph import Graph

# Edge lists are used only if they save this many seconds per batch and hop. Building them takes a hundred small
# operations, and small dense states stay in the CPU cache, where they are faster than the constants below say.
MIN_SECONDS_SAVED = 0.004
_SECONDS_TO_LIST_AN_EDGE = 3e-8
_SECONDS_PER_MESSAGE = 8e-9  # per chain and listed edge
_SECONDS_PER_DENSE_NUMBER = 9e-9  # per chain, and per segment or entity
_SECONDS_PER_DENSE_EDGE = 1e-9


def listed_seconds(edges: float, chains: int) -> float:
    """Estimate the time of a hop over a list of this many `edges`."""
    return edges * (_SECONDS_TO_LIST_AN_EDGE + chains * _SECONDS_PER_MESSAGE)


def dense_seconds(graph: Graph, chains: int) -> float:
    """Estimate the time of a hop over the whole `graph`."""
    numbers = chains * (len(graph.segment_sizes) + len(graph.entities))
    return numbers * _SECONDS_PER_DENSE_NUMBER + len(graph.keys) * _SECONDS_PER_DENSE_EDGE
