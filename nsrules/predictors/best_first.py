"""The queue of a best-first search over rule bodies."""

import heapq
import itertools
from typing import Generic, NamedTuple, TypeVar

from nsrules.graph.paths import Body

Walk = TypeVar("Walk")


class Node(NamedTuple, Generic[Walk]):
    """A whole body with its weight, or the beginning of a body with a bound on the weight of any that begins so."""

    weight: float
    body: Body
    walk: Walk | None  # what the search needs to go on from a beginning; None for a whole body


class BestFirst(Generic[Walk]):
    """Gives out the heaviest node first, and among equals the oldest. So whole bodies come out by falling weight."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Node[Walk]]] = []
        self._ages = itertools.count()

    def __bool__(self) -> bool:
        return bool(self._heap)

    def add_whole(self, weight: float, body: Body) -> None:
        """Queue a body that is finished."""
        heapq.heappush(self._heap, (-weight, next(self._ages), Node(weight, body, None)))

    def add_beginning(self, bound: float, body: Body, walk: Walk) -> None:
        """Queue a body that may be extended. No body that begins with it weighs more than `bound`."""
        heapq.heappush(self._heap, (-bound, next(self._ages), Node(bound, body, walk)))

    def pop(self) -> Node[Walk]:
        """Remove and return the heaviest node."""
        _, _, node = heapq.heappop(self._heap)
        return node
