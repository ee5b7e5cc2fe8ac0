"""The queue of a best-first search over rule bodies."""

import heapq
import itertools
from typing import Generic, NamedTuple, TypeVar

from nsrules.graph.paths import Body

Walk = TypeVar("Walk")


class Node(NamedTuple, Generic[Walk]):
    """A complete body with its weight, or a prefix with an upper bound on the weight of any body that extends it."""

    weight: float
    body: Body
    walk: Walk | None  # the search state for extending a prefix; None for a complete body


class BestFirst(Generic[Walk]):
    """A max-priority queue, first in first out among ties. Complete bodies therefore pop by descending weight."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Node[Walk]]] = []
        self._ages = itertools.count()

    def __bool__(self) -> bool:
        return bool(self._heap)

    def add_whole(self, weight: float, body: Body) -> None:
        """Queue a complete body."""
        heapq.heappush(self._heap, (-weight, next(self._ages), Node(weight, body, None)))

    def add_beginning(self, bound: float, body: Body, walk: Walk) -> None:
        """Queue a prefix. No body that extends it may weigh more than `bound`."""
        heapq.heappush(self._heap, (-bound, next(self._ages), Node(bound, body, walk)))

    def pop(self) -> Node[Walk]:
        """Remove and return the heaviest node."""
        _, _, node = heapq.heappop(self._heap)
        return node
