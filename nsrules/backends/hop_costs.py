"""What one query's hop costs on the `sparse` backend, forwards and backwards, by listed edges and by dense states.

The walk takes the cheaper way at each hop, and `training/costs.py` plans by the same figures. They were fitted to
single hops on one CPU core, on six public graphs with 1 to 8 chains.
"""

from nsrules.graph import Graph

# Listing must save a batch's hop this much. It takes a hundred small operations, and small dense states stay in the
# caches, where they are faster than the figures below.
LEAST_SAVING = 0.004
_SECONDS_TO_LIST_AN_EDGE = 3e-8
_SECONDS_PER_MESSAGE = 8e-9  # of one chain along one listed edge
_SECONDS_PER_DENSE_NUMBER = 9e-9  # of one chain at one segment or entity
_SECONDS_PER_DENSE_EDGE = 1e-9


def listed_seconds(edges: float, chains: int) -> float:
    """Estimate the time of a hop that lists so many `edges`."""
    return edges * (_SECONDS_TO_LIST_AN_EDGE + chains * _SECONDS_PER_MESSAGE)


def dense_seconds(graph: Graph, chains: int) -> float:
    """Estimate the time of a hop over the whole `graph`."""
    numbers = chains * (len(graph.segment_sizes) + len(graph.entities))
    return numbers * _SECONDS_PER_DENSE_NUMBER + len(graph.keys) * _SECONDS_PER_DENSE_EDGE
