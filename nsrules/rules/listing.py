"""Horn rules as people read them: written out, counted on a graph, and with an example."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from nsrules.graph import Graph, Triple
from nsrules.rules import clauses
from nsrules.rules.clauses import Clause
from nsrules.util.display import Result, Results, counted, table

_EDGES_A_COUNT = 1_000_000  # past this, a rule's counts are estimated from the sources tried so far


@dataclass(frozen=True, repr=False)
class Example:
    fact: Triple
    path: list[Triple]


@dataclass(frozen=True, repr=False)
class HornRule(Result):
    relation: str
    rule: str
    atoms: list[dict]  # the head, then the body: a relation, and a head and a tail that are variables or entities
    weight: float  # learned; for a mined rule, the damped confidence that ranks its answers
    exception: bool  # the body counts against the fact
    support: int  # facts that the rule derives and the graph holds
    predictions: int  # all that it derives
    confidence: float  # support / predictions
    sampled: bool  # the counts are estimates
    example: Example | None
    clause: Clause = field(repr=False)
    shown: tuple[str, str, str] = field(repr=False)  # relation, rule and example, with labels

    def __str__(self) -> str:
        return str(HornRules([self]))


class HornRules(Results[HornRule]):
    def text(self, examples: bool = True) -> str:
        groups = groupby(self, lambda rule: rule.relation)
        return "\n\n".join(_relation_text(list(rules), examples) for _, rules in groups)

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


def _percent(share: float) -> str:
    if 0 < share < 0.001:
        return "<0.1%"
    return f"{share:.1%}" if 0 < share < 0.095 else f"{share:.0%}"


def _relation_text(rules: list[HornRule], examples: bool) -> str:
    rows = []
    for rule in rules:
        rows.append(
            [f"{rule.weight:+.3f}", "~" * rule.sampled + f"{rule.support:,}", _percent(rule.confidence), rule.shown[1]]
        )
        if examples and rule.shown[2]:
            rows.append(["", "", "", f"  e.g. {rule.shown[2]}"])
    return rules[0].shown[0] + "\n" + table(["weight", "support", "confidence", "rule"], rows, ">>><", indent="  ")


def _atoms(graph: Graph, clause: Clause) -> list[dict]:
    def term(value: str | int) -> dict[str, str]:
        return {"variable": value} if isinstance(value, str) else {"entity": graph.entities[value]}

    return [
        {"relation": graph.relations[r], "head": term(h), "tail": term(t)}
        for r, h, t in clause.atoms(len(graph.relations))
    ]


def _example(graph: Graph, clause: Clause, source: int, target: int, identity: bool) -> tuple[Example, str]:
    path = clauses.grounding(graph, clause, source, target, identity)
    facts = clauses.path_facts(graph, clause.body, path)
    bindings = zip(clause.terms(len(graph.relations)), path, strict=True)
    shown = ", ".join(f"{term} = {graph.entities.shown(entity)}" for term, entity in bindings if isinstance(term, str))
    return Example(graph.named(graph.as_fact(source, clause.head, target)), list(map(graph.named, facts))), shown


def count_rules(graph: Graph, relation: int, rules: Sequence[tuple[Clause, float]], identity: bool = True) -> HornRules:
    """Counts are of distinct facts; under object identity, the variables of a rule stand for different entities."""
    counts = clauses.count(graph, clauses.to_rows([clause for clause, _ in rules]), identity, _EDGES_A_COUNT)
    facts = int(np.count_nonzero(graph.facts[:, 1] == relation))
    heading = f"{graph.relations.shown(relation)} ({counted(facts, 'fact')})"
    found = HornRules()
    for (clause, weight), figures in zip(rules, np.transpose(counts).tolist(), strict=True):
        own = clauses.Counts(*figures)
        scale = float(own.starts / own.tried) if own.sampled else 1.0
        example, shown = (
            _example(graph, clause, int(own.example_source), int(own.example_target), identity)
            if own.correct
            else (None, "")
        )
        text = clause.text(
            graph.entities, graph.relations, labels=True, verb="←" if weight >= 0 else "is less likely if"
        )
        found.append(
            HornRule(
                relation=graph.relations[relation],
                rule=clause.text(graph.entities, graph.relations),
                atoms=_atoms(graph, clause),
                weight=weight,
                exception=weight < 0,
                support=min(round(int(own.correct) * scale), facts),
                predictions=round(int(own.predictions) * scale),
                confidence=int(own.correct) / max(int(own.predictions), 1),
                sampled=bool(own.sampled),
                example=example,
                clause=clause,
                shown=(heading, text, shown) if weight >= 0 else (heading, f"exception: {text}", ""),
            )
        )
    return found
