"""What the rules of one relation are. For a fact r(x, y),

    score = Σ over families of  weight · log(1 + Σ over its rules of  gain · mass(x, y))  +  the prior terms

`nsrules.kernels.body_walk` defines a body's mass.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.graph.queries import Queries

ENDS = ("Y", "X")  # the end of a fact that a query asks for: the tail, or the head
MOST_RULES = 32  # for a relation, by default


class Rule(NamedTuple):
    """A path from X to Y. A step is an operator below 2R, or 2R for *linked*."""

    body: Body
    gain: float


class Family(NamedTuple):
    """Rules that say much the same, and so share one logarithm. With a negative weight they are exceptions."""

    weight: float
    rules: tuple[Rule, ...]


class Feature(NamedTuple):
    """A number that describes an entity by the n edges that leave it by a step."""

    step: int
    counts: bool  # whether it is log(1 + n); otherwise it is 1 where n > 0

    def of(self, degrees: np.ndarray) -> np.ndarray:
        """Return the feature of entities that have so many of those edges."""
        return np.log1p(degrees) if self.counts else np.minimum(degrees, 1.0)


class Prior(NamedTuple):
    """A term that adds weight × a feature of one end of the fact."""

    end: str  # "X" or "Y"
    feature: Feature
    weight: float


class Member(NamedTuple):
    """A rule with its family."""

    family: int  # from 0
    weight: float
    body: Body
    gain: float


@dataclass(frozen=True)
class RelationRules:
    """All that scores the facts of one relation."""

    families: tuple[Family, ...] = ()
    priors: tuple[Prior, ...] = ()
    itself: float = 0.0  # the prior term for X = Y

    def members(self) -> list[Member]:
        """List the rules of all families, in order."""
        return [
            Member(number, family.weight, rule.body, rule.gain)
            for number, family in enumerate(self.families)
            for rule in family.rules
        ]

    def priors_of(self, end: str) -> list[Prior]:
        """List the prior terms that look at X, or those that look at Y."""
        return [prior for prior in self.priors if prior.end == end]

    def contributions(self, masses: np.ndarray) -> np.ndarray:
        """Share out each family's term among its rules, in proportion to gain × mass. Both arrays are [facts, M]."""
        members = self.members()
        parts = masses * [member.gain for member in members]
        for number, family in enumerate(self.families):
            columns = [member.family == number for member in members]
            sums = parts[:, columns].sum(axis=1, keepdims=True)
            parts[:, columns] *= family.weight * np.log1p(sums) / np.where(sums > 0, sums, 1)
        return parts


def reverse(graph: Graph, body: Body) -> Body:
    """Return the body that walks the same paths from their other end."""
    return tuple(step if step == graph.stay else graph.inverse(step) for step in reversed(body))


def step_degrees(graph: Graph, entities: np.ndarray, step: int) -> np.ndarray:
    """Count the edges that leave each of the entities by a step."""
    if step == graph.stay:
        return graph.starts[entities + 1] - graph.starts[entities]
    return graph.degrees(entities, np.array(step))


def end_features(graph: Graph, queries: Queries, features: Sequence[Feature]) -> np.ndarray:
    """Return [B, 2, P] the features of each query's source and of its answer, without the facts that it hides."""
    ends = np.stack([queries.sources, queries.answers.clip(min=0)], axis=1)
    fans = queries.hidden_fans(graph)
    # [B, 2, H, 2] whether a hidden edge leaves that end. Both edges of a self-loop leave both ends.
    leaves = (fans.entities[:, None] == ends[:, :, None, None]) & (fans.degrees > 0)[:, None]
    values = np.empty((len(queries), 2, len(features)))
    for column, feature in enumerate(features):
        lost = leaves if feature.step == graph.stay else leaves & (fans.operators == feature.step)[:, None]
        values[..., column] = feature.of(step_degrees(graph, ends, feature.step) - lost.sum(axis=(2, 3)))
    return values


def facts_of(graph: Graph, relation: int) -> np.ndarray:
    """Return [F, 3] the graph's facts of one relation, without a pass over all the others."""

    def by_relation() -> tuple[np.ndarray, np.ndarray]:
        relations = graph.facts[:, 1]
        sizes = np.bincount(relations, minlength=len(graph.relations))
        return np.argsort(relations, kind="stable").astype(np.int32), np.concatenate([[0], sizes.cumsum()])

    order, starts = graph.derived("facts by relation", by_relation)
    return graph.facts[order[starts[relation] : starts[relation + 1]]]
