"""Horn rules as people read them: written out, counted on a graph, and with an example."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph, Triple
from nsrules.rules import clauses
from nsrules.rules.clauses import EXCEPTION_ARROW, Atom, Clause, Counts, Term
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
    example: str  # the line under the rule, which mostly gives the variables' values in one example; or nothing


@dataclass(frozen=True, repr=False)
class HornRule(Result):
    """One rule with its weight and its counts."""

    id: str  # the same for the same `rule`
    kind: str  # "path"; or "prior" for a prior term of plain rules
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
    # What a plain rule asks of its variables, as rules.json has it. Its `clause` is then only its path.
    tests: list[dict] = field(default_factory=list, kw_only=True)

    def __str__(self) -> str:
        return str(HornRules([self]))

    @property
    def support_text(self) -> str:
        """The support, marked if it is an estimate."""
        return f"~{self.support:,}" if self.sampled else f"{self.support:,}"

    @staticmethod
    def text_of(rules: list["HornRule"], examples: bool, ids: bool) -> str:
        """Print the rules of one relation, which are all of this class."""
        rows = []
        for rule in rules:
            figures = [f"{rule.weight:+.3f}", rule.support_text, percent(rule.confidence)]
            rows.append([rule.id, *figures, rule.shown.rule])
            if examples and rule.shown.example:
                rows.append(["", "", "", "", f"  {rule.shown.example}"])
        heading = rules[0].shown.heading
        return heading + "\n" + rule_table(["weight", "support", "confidence", "rule"], rows, ids)


class HornRules(Results[HornRule]):
    """A list of rules, in which those of one relation stand together."""

    def text(self, examples: bool = True, ids: bool = False) -> str:
        """Print a table for each relation. With `examples`, a line under each rule gives one. `ids` adds those."""
        groups = [list(rules) for _, rules in groupby(self, lambda rule: rule.relation)]
        return "\n\n".join(rules[0].text_of(rules, examples, ids) for rules in groups)

    def __str__(self) -> str:
        return self.text()

    def strongest(self, limit: int | None) -> "HornRules":
        """Order the rules by weight × support × confidence, and put the exceptions after them.

        Of a `limit`, the exceptions get a third, and whatever the other rules leave unused.
        """
        rules = [rule for rule in self if not rule.exception]
        rules.sort(key=lambda rule: -_strength(rule.weight, rule))
        exceptions = [rule for rule in self if rule.exception]
        if limit:
            exceptions = exceptions[: max(limit // 3, limit - len(rules))]
            rules = rules[: limit - len(exceptions)]
        return HornRules(rules + exceptions)


def rule_table(header: list[str], rows: list[list[str]], ids: bool) -> str:
    """Set figures and a last column of text. Each row begins with an id, which is shown only with `ids`."""
    if ids:
        header = ["id", *header]
    else:
        rows = [row[1:] for row in rows]
    return table(header, rows, ">" * (len(header) - 1) + "<", indent="  ")


def percent(share: float) -> str:
    """Give a small share one more digit, so that it never reads as 0%."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0 < share < 0.095:
        return f"{share:.1%}"
    return f"{share:.0%}"


def rule_id(text: str) -> str:
    """Return a short name for the rule that is written so."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:10]


def heading_of(graph: Graph, relation: int, fact_count: int) -> str:
    """Write the line above a relation's rules."""
    return f"{graph.relations.shown(relation)} ({counted(fact_count, 'fact')})"


class Tally(NamedTuple):
    """A clause's counts on a graph, and one way in which it derives a stated fact."""

    support: int
    predictions: int
    confidence: float
    sampled: bool  # the counts are scaled up from some of the entities that the body can start from
    correct_in_sample: int
    example_path: list[int]  # the entities that the body passes; empty if there is no example
    example_target: int  # the entity that the head leads to


def tally_rules(graph: Graph, rules: Sequence[Clause], fact_count: int, identity: bool = True) -> list[Tally]:
    """Count clauses that conclude one relation, which has `fact_count` facts.

    Counts are of distinct facts. Under object `identity`, the variables of a rule stand for different entities.
    """
    counts = _count(graph, rules, identity)
    return [_tally(graph, clause, own, fact_count, identity) for clause, own in zip(rules, counts, strict=True)]


def _count(graph: Graph, rules: Sequence[Clause], identity: bool) -> list[Counts]:
    """Return each clause's counts, as plain numbers."""
    all_counts = clauses.count(graph, clauses.to_rows(rules), identity, _EDGES_A_COUNT)
    return [Counts(*figures) for figures in np.transpose(all_counts).tolist()]


def _scaled_up(counts: Counts, fact_count: int) -> Tally:
    """Make a tally that has no example path yet."""
    correct = int(counts.correct)
    predictions = int(counts.predictions)
    scale = float(counts.starts / counts.tried) if counts.sampled else 1.0
    return Tally(
        support=min(round(correct * scale), fact_count),
        predictions=round(predictions * scale),
        confidence=correct / max(predictions, 1),
        sampled=bool(counts.sampled),
        correct_in_sample=correct,
        example_path=[],
        example_target=int(counts.example_target),
    )


def _tally(graph: Graph, clause: Clause, counts: Counts, fact_count: int, identity: bool) -> Tally:
    tally = _scaled_up(counts, fact_count)
    if not tally.correct_in_sample:
        return tally
    path = clauses.grounding(graph, clause, int(counts.example_source), tally.example_target, identity)
    return tally._replace(example_path=path)


def _strength(weight: float, counted_rule: Tally | HornRule) -> float:
    return weight * counted_rule.support * counted_rule.confidence


def count_rules(
    graph: Graph, relation: int, rules: Sequence[tuple[Clause, float]], identity: bool = True, limit: int | None = None
) -> HornRules:
    """Count each (clause, weight) that concludes `relation`, with or without object `identity`, and describe it.

    Describing costs more than counting. So with a `limit`, the rules that `strongest(limit)` would drop may be missing.
    """
    fact_count = int(np.count_nonzero(graph.stated.facts[:, 1] == relation))
    heading = heading_of(graph, relation, fact_count)
    counts = _count(graph, [clause for clause, _ in rules], identity)
    in_favour = [i for i, (_, weight) in enumerate(rules) if weight >= 0]
    in_favour.sort(key=lambda i: -_strength(rules[i][1], _scaled_up(counts[i], fact_count)))
    dropped = set(in_favour[limit:]) if limit else set()

    described = HornRules()
    for i, (clause, weight) in enumerate(rules):
        if i not in dropped:
            tally = _tally(graph, clause, counts[i], fact_count, identity)
            described.append(horn_rule(graph, clause, weight, tally, heading))
    return described


def horn_rule(graph: Graph, clause: Clause, weight: float, tally: Tally, heading: str) -> HornRule:
    """Describe one clause, which is printed under the `heading`."""
    example, example_line = _example(graph, clause, tally) if tally.example_path else (None, "")
    if weight < 0:
        with_labels = clause.text(graph.entities, graph.relations, labels=True, verb=EXCEPTION_ARROW)
        shown = ShownRule(heading, f"exception: {with_labels}", reach_of_exception(tally))
    else:
        shown = ShownRule(heading, clause.text(graph.entities, graph.relations, labels=True), example_line)
    text = clause.text(graph.entities, graph.relations)
    return HornRule(
        id=rule_id(text),
        kind="path",
        relation=graph.relations[clause.head % len(graph.relations)],
        rule=text,
        atoms=[named_atom(graph, atom) for atom in clause.atoms(len(graph.relations))],
        weight=weight,
        exception=weight < 0,
        support=tally.support,
        predictions=tally.predictions,
        confidence=tally.confidence,
        sampled=tally.sampled,
        example=example,
        clause=clause,
        shown=shown,
    )


def reach_of_exception(tally: Tally) -> str:
    """Say what an exception without support applies to, since its counts alone make it look as if it never did."""
    if tally.support or not tally.predictions:
        return ""
    pairs = counted(tally.predictions, "pair")
    if tally.sampled:
        return f"holds for about {pairs}, none of them stated in a sample"
    return f"holds for {pairs}, none of them stated"


def named_atom(graph: Graph, atom: Atom) -> dict:
    """Write an atom for JSON. The relation of a *linked* atom is None."""

    def term(value: Term) -> dict[str, str]:
        return {"variable": value} if isinstance(value, str) else {"entity": graph.entities[value]}

    relation = graph.relations[atom.relation] if atom.relation < len(graph.relations) else None
    return {"relation": relation, "head": term(atom.head), "tail": term(atom.tail)}


def _example(graph: Graph, clause: Clause, tally: Tally) -> tuple[Example, str]:
    """Name the facts of a clause's example. Also return its variables' values, as `e.g. X = ann, Y = bo`."""
    path = tally.example_path
    fact = graph.as_fact(path[0], clause.head, tally.example_target)
    evidence = [graph.named(step) for step in clauses.path_facts(graph, clause.body, path, besides=fact)]
    values = dict(zip(clause.terms(len(graph.relations)), path, strict=True))
    bindings = [f"{term} = {graph.entities.shown(entity)}" for term, entity in values.items() if isinstance(term, str)]
    line = f"e.g. {', '.join(bindings)}" if bindings else ""
    return Example(graph.named(fact), evidence), line
