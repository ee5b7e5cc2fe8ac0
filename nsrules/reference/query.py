"""A query with its own view of the graph, as dense matrices."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

Fact = tuple[int, int, int]


@dataclass(frozen=True)
class Query:
    source: int
    relation: int  # r asks for a tail of relation r, and R + r for a head
    answer: int
    adjacency: np.ndarray  # [2R, N, N] 0/1: each relation, then each inverse; hidden facts are absent
    counts: np.ndarray | None = None  # [N] each entity's multiplicity, if signed DRUM's softmax is sampled
    target: np.ndarray | None = None  # [N] the distribution that plain rules are fitted to, if not the answer alone
    facts: np.ndarray | None = None  # [F, 3] in the order of the parameter "fact_weights", hidden ones included

    def operators(self, damping: float = 0.0, no_return: bool = False, widest: int | None = None) -> np.ndarray:
        """[K, N, N] the matrices M_k, with the identity (*stay*) last."""
        degrees = self.adjacency.sum(axis=2, keepdims=True) * self.adjacency.sum(axis=1, keepdims=True)
        moves = self.adjacency * np.maximum(degrees, 1) ** -damping
        if widest:
            moves[self.adjacency.sum(axis=2) > widest] = 0
        if no_return:
            moves[:, :, self.source] = 0
        return np.concatenate([moves, np.eye(moves.shape[1])[None]])

    def start(self) -> np.ndarray:
        """[N] the one-hot v_x."""
        return np.eye(self.adjacency.shape[1])[self.source]


def make_query(
    facts: Iterable[Fact],
    entities: int,
    relations: int,
    source: int,
    relation: int,
    answer: int,
    hidden: Iterable[Fact] = (),
) -> Query:
    """Facts are (head, relation, tail) ids; `entities` and `relations` are counts."""
    distinct = list(dict.fromkeys(map(tuple, facts)))
    adjacency = np.zeros((2 * relations, entities, entities))
    for head, kind, tail in set(distinct) - set(map(tuple, hidden)):
        adjacency[kind, head, tail] = adjacency[relations + kind, tail, head] = 1
    return Query(source, relation, answer, adjacency, facts=np.array(distinct, int).reshape(-1, 3))
