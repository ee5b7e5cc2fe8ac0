"""Finding bodies for the warm start, and choosing among bodies by their worth and by what they cost to walk."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.graph.queries import NONE
from nsrules.kernels.bodies.path_counts import padded, reversed_bodies
from nsrules.kernels.clauses.sampling import sample_paths


class Reach(NamedTuple):
    """Estimates for M bodies and one query of a relation. Each is the mean of the two directions."""

    entities: np.ndarray  # [M] that the body reaches; 0 if the graph has no such path from a source to an answer
    work: np.ndarray  # [M] in edges


class Fanouts:
    """Estimates the size of a walk without walking, as if each step depended only on the one before."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        shape = (len(graph.entities), graph.stay)
        degrees = csr_array(
            (graph.segment_sizes.astype(float), graph.segment_operators, graph.first_segments), shape=shape
        )
        self._pairs = (degrees.T @ degrees).tocsr()  # [2R, 2R] the pairs of edges that leave one entity
        self._pairs.sort_indices()
        self._edges = np.bincount(graph.operators, minlength=graph.stay)
        self._segments = np.bincount(graph.segment_operators, minlength=graph.stay)

    def _onward(self, arriving: np.ndarray, leaving: np.ndarray) -> np.ndarray:
        """Return the mean number of `leaving` edges at the end of an `arriving` one."""
        if not len(arriving):
            return np.empty(0)
        return self._pairs[self.graph.inverse(arriving), leaving] / self._edges[arriving].clip(min=1)

    def _one_way(self, asked: int, bodies: np.ndarray) -> Reach:
        back = np.full(len(bodies), self.graph.inverse(asked))
        latest = back.copy()  # a source is as likely as the end of such an edge
        edges = np.ones(len(bodies))
        entities = np.ones(len(bodies))
        work = np.zeros(len(bodies))
        for steps in bodies.T[:-1]:
            rows = np.flatnonzero(steps != NONE)
            operators = steps[rows]
            edges[rows] = np.minimum(edges[rows] * self._onward(latest[rows], operators), self._edges[operators])
            work[rows] += entities[rows] + edges[rows]
            entities[rows] = np.minimum(edges[rows], self._segments[self.graph.inverse(operators)])
            latest[rows] = operators
        return Reach(np.where(self._onward(latest, back) > 0, entities, 0), work + entities)

    def reach(self, relation: int, bodies: list[Body]) -> Reach:
        """Estimate what the `bodies` reach from a fact of the `relation`, and the work that it takes."""
        forwards = padded(bodies)
        to_tails = self._one_way(relation, forwards)
        to_heads = self._one_way(int(self.graph.inverse(relation)), reversed_bodies(self.graph, forwards))
        return Reach((to_tails.entities + to_heads.entities) / 2, (to_tails.work + to_heads.work) / 2)


def best_buys(worth: np.ndarray, work: np.ndarray, most_rules: int, most_work: float) -> np.ndarray:
    """Return the places of the rules to take within both limits, ascending. None that is worth nothing is taken.

    This is the greedy answer to the knapsack problem: rules go by their worth over the shares of the limits they use.
    """
    ratios = worth / (1 / most_rules + work / most_work)
    order = np.argsort(-ratios, kind="stable")
    order = order[(worth[order] > 0) & (work[order] <= most_work)]
    return np.sort(order[work[order].cumsum() <= most_work][:most_rules])


def path_votes(
    graph: Graph, facts: np.ndarray, walkable: np.ndarray, longest: int, rng: np.random.Generator
) -> dict[Body, int]:
    """Sample paths of 2 to `longest` steps between the two entities of the `facts`, and count each body's.

    Every other fact is walked from its tail. No path takes an edge between the two, so none needs to be hidden.
    """
    heads, relations, tails = facts.T
    from_heads = graph.find_edges(heads[::2], relations[::2], tails[::2])
    from_tails = graph.find_edges(tails[1::2], graph.inverse(relations[1::2]), heads[1::2])
    edges = np.concatenate([from_heads, from_tails])
    votes: dict[Body, int] = {}
    for length in range(2, longest + 1):
        paths = sample_paths(graph, walkable, edges, length, closed=True, identity=True, rng=rng)
        is_backwards = paths.facts[:, 1:2] >= len(graph.relations)
        bodies = np.where(is_backwards, graph.inverse(paths.bodies[:, ::-1]), paths.bodies)
        votes |= Counter(map(tuple, bodies.tolist()))
    return votes
