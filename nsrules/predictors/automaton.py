"""The weight that a set of chains gives to a sequence of relations.

A body can sit in a chain in several ways, since a step may stay put and Neural-LP may skip steps. A weighted
automaton sums them all: its S states are the (chain, steps taken) pairs, and a body's weight is one forward pass.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from nsrules.graph.paths import Body


@dataclass(frozen=True)
class Automaton:
    start: np.ndarray  # [S]
    enter: np.ndarray  # [S, S] from a state, through any stays, to the brink of another
    attention: np.ndarray  # [K − 1, S] the weight of entering a state by an operator
    finish: np.ndarray  # [S]
    length: int

    @classmethod
    def of(
        cls, attention: np.ndarray, memory: np.ndarray | None = None, scale: np.ndarray | None = None
    ) -> "Automaton":
        """From attention [J, T, K], memory [J, T + 1, T + 1] (none for DRUM) and a factor on each hop, [J, T]."""
        rank, length, _ = attention.shape
        if memory is None:
            memory = np.broadcast_to(np.eye(length + 1), (rank, length + 1, length + 1))
        if scale is not None:
            attention = attention * scale[..., None]
        into = np.pad(attention.astype(float), ((0, 0), (1, 0), (0, 0))).reshape(rank * (length + 1), -1).T
        moves = block_diag(*(np.pad(b[:-1].T, ((0, 0), (1, 0))) for b in memory))  # hop t leads to state t + 1
        stays = sum(np.linalg.matrix_power(moves * into[-1], count) for count in range(length + 1))
        start = np.tile(np.eye(length + 1)[0], rank)
        return cls(start, stays @ moves, into[:-1], stays @ memory[:, -1].ravel(), length)

    def advance(self, states: np.ndarray, operators: np.ndarray | int) -> np.ndarray:
        return states @ self.enter * self.attention[operators]

    def weight(self, body: Body) -> float:
        states = self.start
        for operator in body:
            states = self.advance(states, operator)
        return float(states @ self.finish)

    def best_completion(self) -> np.ndarray:
        """[S] no way of ending a body from a state weighs more than this."""
        bound, strongest = self.finish, self.attention.max(axis=0)
        for _ in range(self.length):
            bound = np.maximum(self.finish, self.enter @ (strongest * bound))
        return bound
