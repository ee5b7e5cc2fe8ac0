"""Weighted chain rules, which are extracted from a model and applied without its network."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from nsrules.evaluation import Scorer
from nsrules.graph import Graph
from nsrules.graph.paths import Body, Paths
from nsrules.graph.queries import Queries, relation_runs
from nsrules.graph.scores import Scores, from_lists, zero_elsewhere
from nsrules.graph.steps import reverse
from nsrules.kernels.bodies.path_counts import ListedSums, count_paths, padded, score_bodies
from nsrules.predictors.base import ModelSize, Origin, Predictor
from nsrules.predictors.reasons import Contribution
from nsrules.predictors.subgraph import Subgraph
from nsrules.rules.clauses import Clause, chain_clause
from nsrules.util.progress import Progress

_MAX_COUNTED = 1024  # queries whose paths are counted together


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


class _Prepared(NamedTuple):
    """A query relation's M rules, sorted so that neighbours share prefixes."""

    bodies: list[Body]  # in walking order
    padded: np.ndarray  # [M, T + 1]
    weights: np.ndarray  # [M]


@dataclass(frozen=True)
class HornScorer(Scorer):
    """Scores a candidate by the sum over rules of weight × path count, or of weight × log(1 + path count)."""

    rules: Mapping[int, Sequence[Weighted]]  # by relation
    by_direction: bool = False  # use each direction's own weight, not the printed mean
    logarithmic: bool = False
    _prepared: dict[int, _Prepared] = field(default_factory=dict, repr=False)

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

    def _rules_for(self, graph: Graph, asked: int) -> _Prepared:
        if asked not in self._prepared:
            weights = self._weighted_bodies(graph, asked)
            bodies = sorted(weights)
            self._prepared[asked] = _Prepared(
                bodies, padded(bodies), np.array([weights[body] for body in bodies], float)
            )
        return self._prepared[asked]

    def listed_sums(self, graph: Graph, queries: Queries) -> Iterator[ListedSums]:
        """Score the queries in order, and yield a few at a time, which all have one query relation."""
        for run in relation_runs(queries.relations):
            rules = self._rules_for(graph, int(queries.relations[run.start]))
            for listing in score_bodies(graph, queries[run], rules.padded, rules.weights, self.logarithmic):
                yield listing._replace(queries=run.start + listing.queries)

    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        others = zero_elsewhere(graph, self)
        for _, starts, entities, sums in self.listed_sums(graph, queries):
            yield from from_lists(starts, entities, sums, sums, others)

    def _terms(self, rules: _Prepared, counts: np.ndarray) -> np.ndarray:
        return rules.weights * (np.log1p(counts) if self.logarithmic else counts)

    def sums_at_answers(self, graph: Graph, queries: Queries) -> np.ndarray:
        """Return [B] the score of each query's answer, without taking the last steps to all other entities."""
        sums = np.zeros(len(queries))
        for run in relation_runs(queries.relations, _MAX_COUNTED):
            rules = self._rules_for(graph, int(queries.relations[run.start]))
            for term in self._terms(rules, count_paths(graph, queries[run], rules.bodies)).T:
                sums[run] += term  # in the order of `score`, so that both round alike
        return sums

    def contributions(self, graph: Graph, query: Queries, paths: int) -> list[Contribution]:
        """Return the contribution of each rule that links one query's source to its answer.

        Each reason cites at most `paths` paths.
        """
        rules = self._rules_for(graph, int(query.relations[0]))
        (counts,) = count_paths(graph, query, rules.bodies)
        subgraph = Subgraph(graph, query, Paths(max(1, rules.padded.shape[1] - 1)))
        amounts = self._terms(rules, counts).tolist()
        found = []
        for body, amount, count in zip(rules.bodies, amounts, counts.tolist(), strict=True):
            if count:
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
