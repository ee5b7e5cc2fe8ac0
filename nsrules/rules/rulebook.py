"""Signed DRUM as it is saved: a rulebook, which with a graph is all that predictions come from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nsrules.evaluation import Scores
from nsrules.graph import Graph
from nsrules.hop.frontier import Frontier
from nsrules.profiles import Profiles, hidden_features
from nsrules.queries import NONE, Queries


@dataclass(frozen=True)
class Step:
    named: Mapping[int, float]  # operator to weight
    stay: float = 0.0
    other: float = 0.0  # the wildcard: every operator that is not named


@dataclass(frozen=True)
class Rule:
    """Adds weight · log(1 + gain · the mass of the paths that match its steps) to a candidate's score."""

    weight: float
    gain: float
    steps: tuple[Step, ...]

    def attention(self, columns: Mapping[int, int] | range) -> np.ndarray:
        """[steps, columns + 2]: each operator in its column, then all other operators, then *stay*."""
        attention = np.empty((len(self.steps), len(columns) + 2))
        for row, step in zip(attention, self.steps, strict=True):
            row[:-1], row[-1] = step.other, step.stay
            row[[columns[operator] for operator in step.named]] = list(step.named.values())
        return attention


@dataclass(frozen=True)
class Section:
    """All that answers one relation in one direction."""

    rules: tuple[Rule, ...] = ()
    prior: Mapping[int, float] = field(default_factory=dict)  # feature of `Profiles` to weight
    itself: float = 0.0  # the prior's term for the query's own entity

    @cached_property
    def dense(self) -> tuple[list[int], list[np.ndarray]]:
        """The operators that any rule names, and each rule's attention over them."""
        vocabulary = sorted({operator for rule in self.rules for step in rule.steps for operator in step.named})
        columns = {operator: column for column, operator in enumerate(vocabulary)}
        return vocabulary, [rule.attention(columns) for rule in self.rules]


class Walked(NamedTuple):
    frontier: Frontier
    attention: np.ndarray  # [T, B, V, J] over the frontier's vocabulary
    states: list[np.ndarray]  # T + 1 of [P_t, J]
    gain: np.ndarray  # [B, J]
    weight: np.ndarray  # [B, J]


@dataclass(frozen=True, eq=False)
class Rulebook:
    sections: Mapping[int, Section]  # by query relation
    damping: float
    no_return: bool

    def section(self, relation: int) -> Section:
        return self.sections.get(int(relation), Section())

    def rule_count(self) -> int:
        return sum(len(section.rules) for section in self.sections.values())

    def number_count(self) -> int:
        return sum(
            1 + len(section.prior) + sum(2 + sum(2 + len(step.named) for step in rule.steps) for rule in section.rules)
            for section in self.sections.values()
        )

    def walk(self, graph: Graph, queries: Queries) -> Walked:
        relations, places = np.unique(queries.relations, return_inverse=True)
        sections = [self.section(relation) for relation in relations]
        length = max((len(rule.steps) for section in sections for rule in section.rules), default=1)
        # Each width is compiled once, so there are few: a rule that is missing has weight 0.
        width = 8 * max(1, *(math.ceil(len(section.rules) / 8) for section in sections))
        vocabulary = np.full((len(sections), max(len(section.dense[0]) for section in sections)), NONE)
        attention = np.zeros((length, len(sections), vocabulary.shape[1] + 2, width))
        attention[:, :, -1] = 1  # a short rule stays put after its last step
        gain, weight = np.zeros((2, len(sections), width))
        for u, section in enumerate(sections):
            named, by_rule = section.dense
            vocabulary[u, : len(named)] = named
            for j, (rule, steps) in enumerate(zip(section.rules, by_rule, strict=True)):
                attention[: len(steps), u, : len(named), j] = steps[:, :-2]
                attention[: len(steps), u, -2:, j] = steps[:, -2:]
                gain[u, j], weight[u, j] = rule.gain, rule.weight

        attention = attention.take(places, axis=1)
        frontier = Frontier(graph, queries, length, self.damping, self.no_return, vocabulary=vocabulary[places])
        states = [frontier.start(width)]
        for step in range(length):
            states.append(frontier.hop(step, states[-1], attention[step]))
        return Walked(frontier, attention, states, gain[places], weight[places])

    def prior(self, graph: Graph, queries: Queries) -> np.ndarray:
        """[B, N], from the degrees after hiding."""
        relations, places = np.unique(queries.relations, return_inverse=True)
        weights, itself = np.zeros((len(relations), 2 * graph.stay)), np.zeros(len(relations))
        for u, section in enumerate(map(self.section, relations)):
            weights[u, list(section.prior)], itself[u] = list(section.prior.values()), section.itself
        profiles = Profiles.of(graph)
        prior = (profiles.features @ weights.T).T.take(profiles.groups, axis=1).take(places, axis=0)
        features, changes = hidden_features(graph, queries)
        ends = (weights[places[:, None, None], features] * changes).sum(axis=1)
        rows = np.arange(len(queries))
        prior[rows, queries.sources] += ends[:, 0] + itself[places]
        prior[rows, np.where(queries.answers == NONE, 0, queries.answers)] += ends[:, 1]
        return prior

    def score(self, graph: Graph, queries: Queries) -> Scores:
        frontier, _, states, gain, weight = self.walk(graph, queries)
        listed = frontier.saturate(states[-1], gain, weight)
        values = self.prior(graph, queries)
        values.ravel()[frontier.cells] += listed
        return Scores(values, frontier.spread(listed))

    def logits(self, values: np.ndarray) -> np.ndarray:
        return values
