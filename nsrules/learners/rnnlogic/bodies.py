"""Mining bodies for the warm start, and selecting bodies by their utility and by the cost of walking them."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.graph.queries import NONE
from nsrules.kernels.bodies.path_counts import padded, reversed_bodies
from nsrules.kernels.clauses.sampling import sample_paths


class WalkEstimate(NamedTuple):
    """Estimates for M bodies and one query of a relation, averaged over the two directions."""

    entities: np.ndarray  # [M] the entities reached; 0 if the body cannot lead from a source to an answer
    work: np.ndarray  # [M] the edges visited


class WalkEstimator:
    """Estimates the size of a walk from degree statistics, assuming that each step depends only on the previous one."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        shape = (len(graph.entities), graph.stay)
        degrees = csr_array(
            (graph.segment_sizes.astype(float), graph.segment_operators, graph.first_segments), shape=shape
        )
        self._pairs = (degrees.T @ degrees).tocsr()  # [2R, 2R] counts of edge pairs with a common source
        self._pairs.sort_indices()
        self._edges = np.bincount(graph.operators, minlength=graph.stay)
        self._segments = np.bincount(graph.segment_operators, minlength=graph.stay)

    def _mean_next_degree(self, arriving: np.ndarray, leaving: np.ndarray) -> np.ndarray:
        """Return the mean number of `leaving` edges at the target of an `arriving` edge."""
        if not len(arriving):
            return np.empty(0)
        return self._pairs[self.graph.inverse(arriving), leaving] / self._edges[arriving].clip(min=1)

    def _one_way(self, asked: int, bodies: np.ndarray) -> WalkEstimate:
        back = np.full(len(bodies), self.graph.inverse(asked))
        previous = back.copy()  # sources are distributed like the targets of the inverse relation
        edges = np.ones(len(bodies))
        entities = np.ones(len(bodies))
        work = np.zeros(len(bodies))
        for steps in bodies.T[:-1]:
            rows = np.flatnonzero(steps != NONE)
            operators = steps[rows]
            edges[rows] = np.minimum(
                edges[rows] * self._mean_next_degree(previous[rows], operators), self._edges[operators]
            )
            work[rows] += entities[rows] + edges[rows]
            entities[rows] = np.minimum(edges[rows], self._segments[self.graph.inverse(operators)])
            previous[rows] = operators
        return WalkEstimate(np.where(self._mean_next_degree(previous, back) > 0, entities, 0), work + entities)

    def reach(self, relation: int, bodies: list[Body]) -> WalkEstimate:
        """Estimate how many entities the `bodies` reach from a fact of the `relation`, and at what cost."""
        forwards = padded(bodies)
        to_tails = self._one_way(relation, forwards)
        to_heads = self._one_way(int(self.graph.inverse(relation)), reversed_bodies(self.graph, forwards))
        return WalkEstimate((to_tails.entities + to_heads.entities) / 2, (to_tails.work + to_heads.work) / 2)


def select_rules(utility: np.ndarray, work: np.ndarray, max_rules: int, max_work: float) -> np.ndarray:
    """Return the sorted indices of the rules to keep within both limits. Only rules with positive utility qualify.

    This is the greedy knapsack heuristic: rules are ranked by utility / (1 / max_rules + work / max_work).
    """
    ratios = utility / (1 / max_rules + work / max_work)
    order = np.argsort(-ratios, kind="stable")
    order = order[(utility[order] > 0) & (work[order] <= max_work)]
    return np.sort(order[work[order].cumsum() <= max_work][:max_rules])


def count_sampled_bodies(
    graph: Graph, facts: np.ndarray, walkable: np.ndarray, max_length: int, rng: np.random.Generator
) -> dict[Body, int]:
    """Sample paths of 2 to `max_length` steps between the head and tail of each fact, and count them per body.

    Every second fact is walked from its tail. No path uses a direct edge between the two entities, so nothing needs
    to be hidden.
    """
    heads, relations, tails = facts.T
    from_heads = graph.find_edges(heads[::2], relations[::2], tails[::2])
    from_tails = graph.find_edges(tails[1::2], graph.inverse(relations[1::2]), heads[1::2])
    edges = np.concatenate([from_heads, from_tails])
    counts: dict[Body, int] = {}
    for length in range(2, max_length + 1):
        paths = sample_paths(graph, walkable, edges, length, closed=True, identity=True, rng=rng)
        is_backwards = paths.facts[:, 1:2] >= len(graph.relations)
        bodies = np.where(is_backwards, graph.inverse(paths.bodies[:, ::-1]), paths.bodies)
        counts |= Counter(map(tuple, bodies.tolist()))
    return counts
