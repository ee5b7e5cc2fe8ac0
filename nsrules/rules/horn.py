"""Plain Horn rules: written out, counted on a graph, and applied with no network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

from nsrules.display import Result, Results, counted, table
from nsrules.evaluation import Scores
from nsrules.graph import Graph, Triple
from nsrules.hop.frontier import kernel_hiding
from nsrules.parallel import share_out
from nsrules.queries import Queries
from nsrules.rules import body_kernels
from nsrules.rules.attention import Attention
from nsrules.rules.automaton import Body

_BODIES_READ_OFF, _FAINTEST = 64, 0.001
_EDGES_A_COUNT = 1_000_000  # past this, a rule's counts are estimated from the sources tried so far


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


def read_off(attention: Attention, graph: Graph, relation: int) -> list[Weighted]:
    """A relation's bodies by their products of attention in the two directions, the heaviest first."""
    tails = attention.strongest_bodies(graph, relation, _BODIES_READ_OFF)
    heads = attention.strongest_bodies(graph, graph.inverse(relation), _BODIES_READ_OFF)
    heads = {reverse(graph, body): weight for body, weight in heads.items()}
    # The relation's own edge says nothing of a missing fact, though attention on it is free.
    rules = [
        Weighted(body, tails.get(body, 0.0), heads.get(body, 0.0)) for body in tails | heads if body != (relation,)
    ]
    heaviest = max((rule.weight for rule in rules), default=0)
    return sorted((rule for rule in rules if rule.weight >= _FAINTEST * heaviest), key=lambda rule: -rule.weight)


def _variables(body: Body) -> str:
    return f"X{'ABCDEFGHIJK'[: len(body) - 1]}Y" if body else "X"


def clause(graph: Graph, head: str, body: Body, labels: bool = False) -> str:
    """Such as `aunt(X, Y) ← sister(X, A) ∧ mother(A, Y)`. An inverse step swaps its arguments."""
    if not body:
        return f"{head}(X, X)"
    variables = _variables(body)
    name = graph.relations.shown if labels else graph.relations.__getitem__
    atoms = (graph.as_fact(i, operator, i + 1) for i, operator in enumerate(body))
    return f"{head}(X, Y) ← " + " ∧ ".join(f"{name(r)}({variables[h]}, {variables[t]})" for h, r, t in atoms)


def replay(graph: Graph, body: Body, source: int) -> set[int]:
    """The entities that a body reaches, by sets alone."""
    entities = np.array([source])
    for operator in body:
        entities = np.unique(graph.follow(entities, np.array(operator))[1])
    return set(entities.tolist())


@dataclass(frozen=True, repr=False)
class Example:
    fact: Triple
    path: list[Triple]


@dataclass(frozen=True, repr=False)
class HornRule(Result):
    relation: str
    rule: str
    body: list[tuple[str, str]]  # (relation, "forward" or "backward") from X to Y
    weight: float  # learned
    exception: bool  # the body counts against the fact
    support: int  # pairs that the body links and the relation holds
    predictions: int  # pairs that the body links
    confidence: float  # support / predictions
    sampled: bool  # the counts are estimates
    example: Example | None
    shown: tuple[str, str, str] = field(repr=False)  # relation, rule and example, with labels

    def __str__(self) -> str:
        return str(HornRules([self]))


class HornRules(Results[HornRule]):
    def text(self, examples: bool = True) -> str:
        return "\n\n".join(
            _relation_text(list(rules), examples) for _, rules in groupby(self, lambda rule: rule.relation)
        )

    def __str__(self) -> str:
        return self.text()

    def strongest(self, limit: int | None) -> "HornRules":
        """The rules by weight × support × confidence, then the exceptions, which get a third of the room."""
        rules = sorted((r for r in self if not r.exception), key=lambda r: -r.weight * r.support * r.confidence)
        exceptions = [rule for rule in self if rule.exception]
        if limit:
            exceptions = exceptions[: max(limit // 3, limit - len(rules))]
            rules = rules[: limit - len(exceptions)]
        return HornRules(rules + exceptions)


def _relation_text(rules: list[HornRule], examples: bool) -> str:
    rows = []
    for rule in rules:
        support = "~" * rule.sampled + f"{rule.support:,}"
        percent = f"{rule.confidence:.0%}" if not 0 < rule.confidence < 0.095 else f"{rule.confidence:.1%}"
        text = rule.shown[1]
        rows.append([f"{rule.weight:+.3f}", support, percent, text])
        if examples and rule.shown[2]:
            rows.append(["", "", "", f"  e.g. {rule.shown[2]}"])
    return rules[0].shown[0] + "\n" + table(["weight", "support", "confidence", "rule"], rows, ">>><", indent="  ")


def count_rules(graph: Graph, relation: int, rules: Sequence[Weighted]) -> HornRules:
    """Counts are of distinct pairs, under object identity: the variables of a rule stand for different entities."""
    entity_count, bodies = len(graph.entities), body_kernels.padded([rule.body for rule in rules])
    order = graph.derived("shuffled entities", lambda: np.random.default_rng(0).permutation(entity_count))
    counts, paths = np.zeros((len(rules), 3), np.int64), np.zeros_like(bodies)
    arguments = body_kernels.kernel_fans(graph), relation, bodies, order, _EDGES_A_COUNT, (counts, paths)
    share_out(body_kernels.count_pairs, len(rules) * entity_count, *arguments)

    facts = graph.facts[graph.facts[:, 1] == relation]
    loops = facts[facts[:, 0] == facts[:, 2], 0]
    heading = f"{graph.relations.shown(relation)} ({counted(len(facts), 'fact')})"
    found = HornRules()
    for rule, (predictions, support, tried), path in zip(rules, counts.tolist(), paths.tolist(), strict=True):
        if not rule.body:
            predictions, support, path = entity_count, len(loops), loops[:1].tolist()
        example, shown = None, ""
        if support:
            fact = path[0], relation, path[len(rule.body)]
            steps = [graph.as_fact(path[i], operator, path[i + 1]) for i, operator in enumerate(rule.body)]
            example = Example(graph.named(fact), list(map(graph.named, steps)))
            if rule.weight >= 0:
                pairs = zip(_variables(rule.body), path, strict=False)
                shown = ", ".join(f"{variable} = {graph.entities.shown(entity)}" for variable, entity in pairs)
        text = clause(graph, graph.relations.shown(relation), rule.body, labels=True)
        if rule.weight < 0:
            text = "exception: " + (
                text.replace("(X, Y) ←", "(X, Y) is less likely if", 1) if rule.body else f"not {text}"
            )
        found.append(
            HornRule(
                relation=graph.relations[relation],
                rule=clause(graph, graph.relations[relation], rule.body),
                body=[graph.direction(operator) for operator in rule.body],
                weight=rule.weight,
                exception=rule.weight < 0,
                support=min(round(support * entity_count / tried), len(facts)),
                predictions=round(predictions * entity_count / tried),
                confidence=support / max(predictions, 1),
                sampled=tried < entity_count,
                example=example,
                shown=(heading, text, shown),
            )
        )
    return found


@dataclass(frozen=True)
class HornScorer:
    """Scores a candidate by Σ weight × its paths under each rule, or × log2(1 + paths) if saturating."""

    rules: Mapping[int, Sequence[Weighted]]  # by relation
    saturating: bool
    no_return: bool
    by_direction: bool = False  # use each direction's own weight, not the printed mean

    def score(self, graph: Graph, queries: Queries) -> Scores:
        values = np.zeros((len(queries), len(graph.entities)))
        for asked in np.unique(queries.relations).tolist():
            asks_head, relation = divmod(asked, len(graph.relations))
            rules, rows = self.rules[relation], np.flatnonzero(queries.relations == asked)
            bodies = body_kernels.padded([reverse(graph, rule.body) if asks_head else rule.body for rule in rules])
            weights = np.array([rule[1 + asks_head] if self.by_direction else rule.weight for rule in rules], float)
            hiding, part = kernel_hiding(graph, queries[rows], no_return=self.no_return), values[rows]
            arguments = body_kernels.kernel_fans(graph), hiding, bodies, weights, self.saturating, part
            share_out(body_kernels.score_bodies, 100 * len(rows) * len(rules), *arguments)
            values[rows] = part
        return Scores(values, values.copy())
