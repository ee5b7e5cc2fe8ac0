"""Weighted chain rules: read off a model, and applied with no network."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nsrules.evaluation import dense_batches
from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.graph.queries import Queries
from nsrules.graph.scores import Scores, from_rows, zero_elsewhere
from nsrules.kernels.bodies import padded, score_bodies
from nsrules.predictors.attention import Attention

_BODIES_READ_OFF, _FAINTEST = 64, 0.001


class Weighted(NamedTuple):
    """A body from X to Y, with its weight when the tail is asked for and when the head is."""

    body: Body
    tail_weight: float
    head_weight: float

    @property
    def weight(self) -> float:
        return (self.tail_weight + self.head_weight) / 2


def reverse(graph: Graph, body: Body) -> Body:
    return tuple(int(graph.inverse(operator)) for operator in reversed(body))


def join_directions(graph: Graph, tails: Mapping[Body, float], heads: Mapping[Body, float]) -> list[Weighted]:
    """One list from the weighted bodies of the two directions, each as it is walked."""
    turned = {reverse(graph, body): weight for body, weight in heads.items()}
    rules = (Weighted(body, tails.get(body, 0.0), turned.get(body, 0.0)) for body in {**tails, **turned})
    return sorted(rules, key=lambda rule: -abs(rule.weight))


def read_off(attention: Attention, graph: Graph, relation: int) -> list[Weighted]:
    """A relation's bodies by their products of attention in the two directions, the heaviest first."""
    found = (
        attention.strongest_bodies(graph, asked, _BODIES_READ_OFF) for asked in (relation, graph.inverse(relation))
    )
    # The relation's own edge says nothing of a missing fact, though attention on it is free.
    rules = [rule for rule in join_directions(graph, *found) if rule.body != (relation,)]
    return [rule for rule in rules if rule.weight >= _FAINTEST * rules[0].weight]


def replay(graph: Graph, body: Body, source: int) -> set[int]:
    """The entities that a body reaches, by sets alone."""
    entities = np.array([source])
    for operator in body:
        entities = np.unique(graph.follow(entities, np.array(operator))[1])
    return set(entities.tolist())


@dataclass(frozen=True)
class HornScorer:
    """Scores a candidate by Σ weight × its paths under each rule, or × log2(1 + paths) if saturating."""

    rules: Mapping[int, Sequence[Weighted]]  # by relation
    saturating: bool
    no_return: bool
    by_direction: bool = False  # use each direction's own weight, not the printed mean
    _prepared: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict, repr=False)

    def bodies(self, graph: Graph, asked: int) -> tuple[np.ndarray, np.ndarray]:
        """A query relation's bodies, sorted so that they share prefixes, and their weights."""
        if asked not in self._prepared:
            asks_head, relation = divmod(asked, len(graph.relations))
            weights = {
                reverse(graph, rule.body) if asks_head else rule.body: weight
                for rule in self.rules.get(relation, ())
                if (
                    weight := (rule.head_weight if asks_head else rule.tail_weight)
                    if self.by_direction
                    else rule.weight
                )
            }
            bodies = sorted(weights)
            self._prepared[asked] = padded(bodies), np.array([weights[body] for body in bodies], float)
        return self._prepared[asked]

    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        for some in dense_batches(graph, queries):
            yield from from_rows(self._sums(graph, some), zero_elsewhere(graph, self))

    def _sums(self, graph: Graph, queries: Queries) -> np.ndarray:
        values = np.zeros((len(queries), len(graph.entities)))
        for asked in np.unique(queries.relations).tolist():
            rows, (bodies, weights) = np.flatnonzero(queries.relations == asked), self.bodies(graph, asked)
            values[rows] = score_bodies(graph, queries[rows], bodies, weights, self.saturating, self.no_return)
        return values
