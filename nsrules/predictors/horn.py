"""Weighted chain rules, which are extracted from a model and applied without its network."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from nsrules.evaluation import Scorer, dense_batches
from nsrules.graph import Graph
from nsrules.graph.paths import Body, Paths
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.scores import Scores, from_rows, zero_elsewhere
from nsrules.graph.steps import reverse
from nsrules.kernels.bodies.path_counts import count_paths, padded, score_bodies
from nsrules.predictors.base import ModelSize, Origin, Predictor
from nsrules.predictors.reasons import Contribution
from nsrules.predictors.subgraph import Subgraph
from nsrules.rules.clauses import Clause, chain_clause
from nsrules.util.progress import Progress


class Weighted(NamedTuple):
    """A body from X to Y, with its weight when the tail is asked for and when the head is."""

    body: Body
    tail_weight: float
    head_weight: float

    @property
    def weight(self) -> float:
        """The mean of the two weights, which is the one that is printed."""
        return (self.tail_weight + self.head_weight) / 2


def join_directions(graph: Graph, tails: Mapping[Body, float], heads: Mapping[Body, float]) -> list[Weighted]:
    """Merge the weighted bodies of tail and head queries, each given in walking order. Sort by descending |weight|."""
    reversed_heads = {reverse(graph, body): weight for body, weight in heads.items()}
    rules = [
        Weighted(body, tails.get(body, 0.0), reversed_heads.get(body, 0.0)) for body in {**tails, **reversed_heads}
    ]
    return sorted(rules, key=lambda rule: -abs(rule.weight))


@dataclass(frozen=True)
class HornScorer(Scorer):
    """Scores a candidate by the sum over rules of weight × path count, or of weight × log(1 + path count)."""

    rules: Mapping[int, Sequence[Weighted]]  # by relation
    by_direction: bool = False  # use each direction's own weight, not the printed mean
    logarithmic: bool = False
    _prepared: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict, repr=False)

    def _weighted_bodies(self, graph: Graph, asked: int) -> dict[Body, float]:
        """Return a query relation's bodies in walking order, with their weights. Bodies of weight 0 are left out."""
        asks_head, relation = divmod(asked, len(graph.relations))
        weights = {}
        for rule in self.rules.get(relation, ()):
            if not self.by_direction:
                weight = rule.weight
            elif asks_head:
                weight = rule.head_weight
            else:
                weight = rule.tail_weight
            body = reverse(graph, rule.body) if asks_head else rule.body
            if weight:
                weights[body] = weight
        return weights

    def bodies(self, graph: Graph, asked: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a query relation's padded bodies, sorted so that neighbours share prefixes, and their weights."""
        if asked not in self._prepared:
            weights = self._weighted_bodies(graph, asked)
            bodies = sorted(weights)
            self._prepared[asked] = padded(bodies), np.array([weights[body] for body in bodies], float)
        return self._prepared[asked]

    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        for batch in dense_batches(graph, queries):
            yield from from_rows(self._dense_scores(graph, batch), zero_elsewhere(graph, self))

    def _dense_scores(self, graph: Graph, queries: Queries) -> list[np.ndarray]:
        """Return a row of scores [N] for each query. Identical queries share one walk and one row."""
        positions, starts = queries.alike()
        distinct = queries[positions[starts[:-1]]]  # by relation
        rows: list[np.ndarray] = []
        for asked in np.unique(distinct.relations).tolist():
            bodies, weights = self.bodies(graph, asked)
            rows.extend(score_bodies(graph, distinct[distinct.relations == asked], bodies, weights, self.logarithmic))
        groups = np.empty(len(queries), int)
        groups[positions] = np.arange(len(distinct)).repeat(np.diff(starts))
        return [rows[group] for group in groups.tolist()]

    def contributions(self, graph: Graph, query: Queries, paths: int) -> list[Contribution]:
        """Return the contribution of each rule that links one query's source to its answer.

        Each reason cites at most `paths` paths.
        """
        bodies, weights = self.bodies(graph, int(query.relations[0]))
        (counts,) = count_paths(graph, query, bodies)
        subgraph = Subgraph(graph, query, Paths(max(1, bodies.shape[1] - 1)))
        found = []
        for padded_body, weight, count in zip(bodies, weights.tolist(), counts.tolist(), strict=True):
            if count:
                body = tuple(padded_body[padded_body != NONE].tolist())
                amount = weight * (math.log1p(count) if self.logarithmic else count)
                found.append(Contribution(amount, partial(subgraph.body_reason, body, amount, count, paths)))
        return found


class ChainPredictor(Predictor):
    """A predictor whose Horn rules are chains from X to Y, with a weight for each direction."""

    @abstractmethod
    def read_chains(self, origin: Origin, relation: int) -> list[Weighted]:
        """Extract a relation's chains on the training graph, so that they can be evaluated on held-out facts."""

    def chains(self, origin: Origin, relation: int) -> list[Weighted]:
        """Return the result of `read_chains`, which is cached since it can be slow."""
        key = (self, "chains", relation)
        return origin.data.train_graph.derived(key, lambda: self.read_chains(origin, relation))

    def all_chains(self, origin: Origin) -> dict[int, list[Weighted]]:
        """Return the chains of every learned relation."""
        progress = Progress("Reading off relations", len(origin.relations))
        chains = {}
        for relation in origin.relations.tolist():
            chains[relation] = self.chains(origin, relation)
            progress.advance()
        return chains

    def weighted_clauses(self, origin: Origin, relation: int) -> list[tuple[Clause, float]]:
        return [(chain_clause(relation, chain.body), chain.weight) for chain in self.chains(origin, relation)]

    def size(self, origin: Origin) -> ModelSize:
        """Count a chain once for each direction in which it has a weight."""
        rules = 0
        for chains in self.all_chains(origin).values():
            rules += sum(1 for chain in chains if chain.tail_weight)
            rules += sum(1 for chain in chains if chain.head_weight)
        return ModelSize(rules, numbers=rules)


def chain_count(chains: Mapping[int, Sequence[Weighted]]) -> int:
    """Count the chains of all relations."""
    return sum(len(of_relation) for of_relation in chains.values())
