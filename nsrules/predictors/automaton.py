"""The weight that a set of chains gives to a sequence of relations, and the queue for finding the heaviest ones.

A body can be aligned with a chain in several ways, since a step may stay in place and Neural-LP may skip steps. A
weighted automaton sums over all alignments: its S states are the (chain, steps taken) pairs, and a body's weight takes
one forward pass.
"""

import heapq
import itertools
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from nsrules.graph.paths import Body


@dataclass(frozen=True)
class Automaton:
    """State j·(T + 1) + t stands for chain j after t of its T steps."""

    start: np.ndarray  # [S]
    enter: np.ndarray  # [S, S] the weight of reaching another state's entry, after any number of stay steps
    attention: np.ndarray  # [K − 1, S] the weight of entering a state by an operator
    finish: np.ndarray  # [S]
    length: int

    @classmethod
    def of(
        cls, attention: np.ndarray, memory: np.ndarray | None = None, scale: np.ndarray | None = None
    ) -> "Automaton":
        """Build it from attention [J, T, K], memory [J, T + 1, T + 1] (none for DRUM) and each hop's scale [J, T]."""
        rank, length, _ = attention.shape
        if memory is None:  # each hop reads only the previous state
            memory = np.broadcast_to(np.eye(length + 1), (rank, length + 1, length + 1))
        if scale is not None:
            attention = attention * scale[..., None]

        # Pad by one step: no operator enters a chain's first state, and hop t enters state t + 1.
        padded = np.pad(attention.astype(float), ((0, 0), (1, 0), (0, 0)))
        entering = padded.reshape(rank * (length + 1), -1).T  # [K, S]
        by_operator, by_staying = entering[:-1], entering[-1]
        reads = np.zeros((len(by_staying), len(by_staying)))  # [S, S] from, to; no chain reads another's states
        for chain in range(rank):
            first = chain * (length + 1)
            end = first + length + 1
            reads[first:end, first + 1 : end] = memory[chain, :-1].T

        one_stay = reads * by_staying
        any_stays = sum(np.linalg.matrix_power(one_stay, count) for count in range(length + 1))
        return cls(
            start=np.tile(np.eye(length + 1)[0], rank),
            enter=any_stays @ reads,
            attention=by_operator,
            finish=any_stays @ memory[:, -1].ravel(),
            length=length,
        )

    def advance(self, states: np.ndarray, operators: np.ndarray | int) -> np.ndarray:
        """Return the weights of the states [S] after one more operator; for M operators, [M, S]."""
        return (states @ self.enter) * self.attention[operators]

    def weight(self, body: Body) -> float:
        """Return the body's weight, summed over all its alignments with the chains."""
        states = self.start
        for operator in body:
            states = self.advance(states, operator)
        return float(states @ self.finish)

    def best_completion(self) -> np.ndarray:
        """Return [S] an upper bound on the weight of any completion of a body from each state."""
        strongest = self.attention.max(axis=0)
        bound = self.finish
        for _ in range(self.length):
            bound = np.maximum(self.finish, self.enter @ (strongest * bound))
        return bound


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
