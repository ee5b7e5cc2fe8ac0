"""Facts and paths that lead from an entity back to itself."""

from collections.abc import Hashable, Sequence
from itertools import pairwise

import numpy as np

from nsrules.graph import Graph


def has_self_loops(graph: Graph) -> np.ndarray:
    """Return [R] whether the graph holds a fact r(x, x) of each relation."""

    def find() -> np.ndarray:
        heads, relations, tails = graph.facts.T
        return np.bincount(relations[heads == tails], minlength=len(graph.relations)) > 0

    return graph.derived("relations with self-loops", find)


def backtracks(path: Sequence[Hashable]) -> bool:
    """Tell whether a path follows a fact and immediately returns along it. Any fact allows such a path."""
    return any(fact == following for fact, following in pairwise(path))
