"""Horn rules as people read them: written out, counted on a graph, and with an example."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph, Triple
from nsrules.rules import clauses
from nsrules.rules.clauses import EXCEPTION_ARROW, Clause, Counts, Term
from nsrules.util.display import Result, Results, counted, table

_EDGES_A_COUNT = 1_000_000  # past this, a rule's counts are estimated from the sources tried so far


@dataclass(frozen=True, repr=False)
class Example:
    """A fact of the graph that a rule derives, and the facts that it follows from."""

    fact: Triple
    path: list[Triple]


class ShownRule(NamedTuple):
    """The parts of a rule's printed form, with labels in place of names."""

    heading: str  # its relation, and how many facts that has
    rule: str
    example: str  # the variables' values in one example, or nothing


@dataclass(frozen=True, repr=False)
class HornRule(Result):
    """One rule with its weight and its counts."""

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
    shown: ShownRule = field(repr=False)

    def __str__(self) -> str:
        return str(HornRules([self]))


class HornRules(Results[HornRule]):
    """A list of rules, in which those of one relation stand together."""

    def text(self, examples: bool = True) -> str:
        """Print a table for each relation. With `examples`, a line under each rule gives one."""
        groups = groupby(self, lambda rule: rule.relation)
        return "\n\n".join(_relation_text(list(rules), examples) for _, rules in groups)

    def __str__(self) -> str:
        return self.text()

    def strongest(self, limit: int | None) -> "HornRules":
        """Order the rules by weight × support × confidence, and put the exceptions after them.

        Of a `limit`, the exceptions get a third, and whatever the other rules leave unused.
        """
        rules = [rule for rule in self if not rule.exception]
        rules.sort(key=lambda rule: -rule.weight * rule.support * rule.confidence)
        exceptions = [rule for rule in self if rule.exception]
        if limit:
            exceptions = exceptions[: max(limit // 3, limit - len(rules))]
            rules = rules[: limit - len(exceptions)]
        return HornRules(rules + exceptions)


def _percent(share: float) -> str:
    """Give a small share one more digit, so that it never reads as 0%."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0 < share < 0.095:
        return f"{share:.1%}"
    return f"{share:.0%}"


def _relation_text(rules: list[HornRule], examples: bool) -> str:
    rows = []
    for rule in rules:
        support = f"~{rule.support:,}" if rule.sampled else f"{rule.support:,}"
        rows.append([f"{rule.weight:+.3f}", support, _percent(rule.confidence), rule.shown.rule])
        if examples and rule.shown.example:
            rows.append(["", "", "", f"  e.g. {rule.shown.example}"])
    heading = rules[0].shown.heading
    return heading + "\n" + table(["weight", "support", "confidence", "rule"], rows, ">>><", indent="  ")


def count_rules(graph: Graph, relation: int, rules: Sequence[tuple[Clause, float]], identity: bool = True) -> HornRules:
    """Count each (clause, weight) that concludes `relation`, and find an example of it.

    Counts are of distinct facts. Under object `identity`, the variables of a rule stand for different entities.
    """
    rows = clauses.to_rows([clause for clause, _ in rules])
    counts = clauses.count(graph, rows, identity, _EDGES_A_COUNT)
    fact_count = int(np.count_nonzero(graph.facts[:, 1] == relation))
    counted_rules = HornRules()
    for (clause, weight), figures in zip(rules, np.transpose(counts).tolist(), strict=True):
        counted_rules.append(_horn_rule(graph, clause, weight, Counts(*figures), fact_count, identity))
    return counted_rules


def _horn_rule(
    graph: Graph, clause: Clause, weight: float, counts: Counts, fact_count: int, identity: bool
) -> HornRule:
    """Describe one clause. `counts` holds its own figures, and `fact_count` is how many facts its relation has."""
    relation = clause.head % len(graph.relations)
    correct = int(counts.correct)
    predictions = int(counts.predictions)
    scale = float(counts.starts / counts.tried) if counts.sampled else 1.0

    example = None
    bindings = ""
    if correct:
        example, bindings = _example(graph, clause, int(counts.example_source), int(counts.example_target), identity)

    heading = f"{graph.relations.shown(relation)} ({counted(fact_count, 'fact')})"
    if weight < 0:
        text = clause.text(graph.entities, graph.relations, labels=True, verb=EXCEPTION_ARROW)
        shown = ShownRule(heading, f"exception: {text}", example="")
    else:
        shown = ShownRule(heading, clause.text(graph.entities, graph.relations, labels=True), bindings)

    return HornRule(
        relation=graph.relations[relation],
        rule=clause.text(graph.entities, graph.relations),
        atoms=_named_atoms(graph, clause),
        weight=weight,
        exception=weight < 0,
        support=min(round(correct * scale), fact_count),
        predictions=round(predictions * scale),
        confidence=correct / max(predictions, 1),
        sampled=bool(counts.sampled),
        example=example,
        clause=clause,
        shown=shown,
    )


def _named_atoms(graph: Graph, clause: Clause) -> list[dict]:
    def term(value: Term) -> dict[str, str]:
        return {"variable": value} if isinstance(value, str) else {"entity": graph.entities[value]}

    return [
        {"relation": graph.relations[atom.relation], "head": term(atom.head), "tail": term(atom.tail)}
        for atom in clause.atoms(len(graph.relations))
    ]


def _example(graph: Graph, clause: Clause, source: int, target: int, identity: bool) -> tuple[Example, str]:
    """Ground the clause for one correct prediction. Also return its variables' values, such as `X = ann, Y = bo`."""
    path = clauses.grounding(graph, clause, source, target, identity)
    fact = graph.named(graph.as_fact(source, clause.head, target))
    evidence = [graph.named(step) for step in clauses.path_facts(graph, clause.body, path)]
    values = dict(zip(clause.terms(len(graph.relations)), path, strict=True))
    bindings = [f"{term} = {graph.entities.shown(entity)}" for term, entity in values.items() if isinstance(term, str)]
    return Example(fact, evidence), ", ".join(bindings)
