"""Horn rules as they are listed for users: with their text, their counts on a graph, and an example."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from nsrules.graph import Graph, Triple
from nsrules.graph.steps import facts_of
from nsrules.rules import clauses
from nsrules.rules.clauses import EXCEPTION_ARROW, Atom, Clause, Counts, Term
from nsrules.util.display import Result, Results, counted, table

_EDGES_PER_COUNT = 1_000_000  # past this, a rule's counts are estimated from the sources tried so far
COUNT_COLUMNS = ("support", "confidence", "typed")
SORTS = ("share", "confidence", "support")


@dataclass(frozen=True, repr=False)
class Example:
    """A fact of the graph that a rule derives, and the facts that it follows from."""

    fact: Triple
    path: list[Triple]


class ShownRule(NamedTuple):
    """The parts of a rule's printed form, with labels in place of names."""

    heading: str  # its relation, and how many facts that has
    rule: str
    example: str  # the line under the rule, usually the variables' values in one example; may be empty


@dataclass(frozen=True, repr=False)
class HornRule(Result):
    """One rule with its weight and its counts."""

    id: str  # a hash of `rule`
    kind: str  # "path"; plain rules also have "constant" and "prior"
    relation: str
    rule: str
    atoms: list[dict]  # the head, then the body: a relation, and a head and a tail that are variables or entities
    weight: float  # learned; for a mined rule, the damped confidence that ranks its answers
    exception: bool  # the body counts against the fact
    support: int  # facts that the rule derives and the graph holds
    predictions: int  # all triples that it derives
    confidence: float  # support / predictions
    typed_confidence: float  # the confidence among the pairs of a known head and a known tail of the relation
    sampled: bool  # the counts are estimates
    identity: bool  # the counts are under object identity
    example: Example | None
    clause: Clause | None = field(repr=False)  # None if the rule has tests that a clause cannot express
    shown: ShownRule = field(repr=False)
    tests: list[dict] = field(default_factory=list, kw_only=True)  # of a plain rule, as in rules.json

    def rows(self) -> list[dict[str, Any]]:
        relation_label, _, _ = self.shown.heading.rpartition(" (")  # see `heading_of`
        return [self.to_dict() | {"relation_label": relation_label, "rule_label": self.shown.rule}]

    def __str__(self) -> str:
        return str(HornRules([self]))

    @property
    def support_text(self) -> str:
        """The support, marked if it is an estimate."""
        return f"~{self.support:,}" if self.sampled else f"{self.support:,}"

    def count_cells(self) -> list[str]:
        """Return the values of the `COUNT_COLUMNS`."""
        return [self.support_text, percent(self.confidence), percent(self.typed_confidence)]

    @staticmethod
    def text_of(rules: list["HornRule"], examples: bool, ids: bool) -> str:
        """Format the rules of one relation, which are all of this class."""
        rows = []
        for rule in rules:
            numbers = [f"{rule.weight:+.3f}", *rule.count_cells()]
            rows.append([rule.id, *numbers, rule.shown.rule])
            if examples and rule.shown.example:
                rows.append([""] * (len(numbers) + 1) + [f"  {rule.shown.example}"])
        heading = rules[0].shown.heading
        return heading + "\n" + rule_table(["weight", *COUNT_COLUMNS, "rule"], rows, ids)


class HornRules(Results[HornRule]):
    """A list of rules, grouped by relation."""

    def text(self, examples: bool = True, ids: bool = False) -> str:
        """Format a table for each relation. `examples` adds an example under each rule, and `ids` a column of ids."""
        groups = [list(rules) for _, rules in groupby(self, lambda rule: rule.relation)]
        return "\n\n".join(rules[0].text_of(rules, examples, ids) for rules in groups)

    def __str__(self) -> str:
        return self.text()


def rule_table(header: list[str], rows: list[list[str]], ids: bool) -> str:
    """Format columns of numbers and a last column of text. Each row starts with an id, shown only with `ids`."""
    if ids:
        header = ["id", *header]
    else:
        rows = [row[1:] for row in rows]
    return table(header, rows, ">" * (len(header) - 1) + "<", indent="  ")


def percent(share: float) -> str:
    """Format a percentage. A small one gets a decimal place, so that it never reads as 0%."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0 < share < 0.095:
        return f"{share:.1%}"
    return f"{share:.0%}"


def rule_id(text: str) -> str:
    """Return a rule's id, which is a short hash of its text."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:10]


def heading_of(graph: Graph, relation: int, fact_count: int) -> str:
    """Write the line above a relation's rules."""
    return f"{graph.relations.shown(relation)} ({counted(fact_count, 'fact')})"


class SupportCounts(NamedTuple):
    """A rule's counts on a graph, in distinct facts."""

    support: int
    predictions: int
    typed_predictions: int  # those that pair a known head of the relation with a known tail
    sampled: bool  # the counts are estimates
    example_path: list[int]  # the entities on one path of a plain rule to a stated fact; may be empty

    @property
    def confidence(self) -> float:
        return self.support / max(self.predictions, 1)

    @property
    def typed_confidence(self) -> float:
        return self.support / max(self.typed_predictions, 1)


def sort_key(rule: SupportCounts, sort: str) -> tuple[float, float]:
    """Return the key that puts the best rule first, by "confidence" or by "support". The other one breaks ties."""
    if sort == "confidence":
        return -rule.typed_confidence, -rule.support
    return -rule.support, -rule.typed_confidence


def _count(graph: Graph, rules: Sequence[Clause], identity: bool, typed: bool) -> list[Counts]:
    """Return each clause's counts, as plain numbers. Counting the `typed` predictions too takes longer."""
    all_counts = clauses.count(graph, clauses.to_rows(rules), identity, _EDGES_PER_COUNT, pca=typed)
    return [Counts(*numbers) for numbers in np.transpose(all_counts).tolist()]


def _scaled_up(counts: Counts, fact_count: int) -> SupportCounts:
    scale = float(counts.starts / counts.tried) if counts.sampled else 1.0
    support = min(round(int(counts.correct) * scale), fact_count)
    predictions = round(int(counts.predictions) * scale)
    typed_predictions = round(int(counts.with_known_ends) * scale)
    return SupportCounts(support, predictions, typed_predictions, bool(counts.sampled), example_path=[])


def with_counts(graph: Graph, rules: Sequence[Clause]) -> Iterator[tuple[Clause, int, int]]:
    """Yield each clause with its predictions and its support under object identity."""
    for clause, counts in zip(rules, _count(graph, rules, identity=True, typed=False), strict=True):
        tally = _scaled_up(counts, len(facts_of(graph, clause.head % len(graph.relations))))
        yield clause, tally.predictions, tally.support


def _best_first(weights: Sequence[float], tallies: Sequence[SupportCounts], limit: int | None, sort: str) -> list[int]:
    """Return the indices of at most `limit` rules, with the exceptions last.

    The order "share" is by weight × support × confidence. In it, the exceptions keep their given order, and get a third
    of any `limit` and any part of it that the other rules leave unused.
    """
    if sort != "share":
        return sorted(range(len(weights)), key=lambda i: (weights[i] < 0, sort_key(tallies[i], sort)))[:limit]
    in_favour = [i for i, weight in enumerate(weights) if weight >= 0]
    in_favour.sort(key=lambda i: -weights[i] * tallies[i].support * tallies[i].confidence)
    exceptions = [i for i, weight in enumerate(weights) if weight < 0]
    if limit:
        exceptions = exceptions[: max(limit // 3, limit - len(in_favour))]
        in_favour = in_favour[: limit - len(exceptions)]
    return in_favour + exceptions


def count_rules(
    graph: Graph,
    relation: int,
    rules: Sequence[tuple[Clause, float]],
    identity: bool = True,
    limit: int | None = None,
    sort: str = "share",
) -> HornRules:
    """Count each (clause, weight) that concludes `relation`, with or without object `identity`.

    Only the `limit` best by one of the `SORTS` are described and returned, since describing costs more than counting.
    """
    fact_count = len(facts_of(graph, relation))
    counts = _count(graph, [clause for clause, _ in rules], identity, typed=True)
    tallies = [_scaled_up(own, fact_count) for own in counts]
    best = _best_first([weight for _, weight in rules], tallies, limit, sort)
    return HornRules(_horn_rule(graph, *rules[i], counts[i], fact_count, identity) for i in best)


def _horn_rule(
    graph: Graph, clause: Clause, weight: float, counts: Counts, fact_count: int, identity: bool
) -> HornRule:
    relation = clause.head % len(graph.relations)
    tally = _scaled_up(counts, fact_count)
    example, example_line = _example(graph, clause, counts, identity) if counts.correct else (None, "")
    with_labels = partial(clause.text, graph.entities, graph.relations, labels=True)
    text = clause.text(graph.entities, graph.relations)
    return HornRule(
        id=rule_id(text),
        kind="path",
        relation=graph.relations[relation],
        rule=text,
        atoms=[named_atom(graph, atom) for atom in clause.atoms(len(graph.relations))],
        weight=weight,
        exception=weight < 0,
        support=tally.support,
        predictions=tally.predictions,
        confidence=tally.confidence,
        typed_confidence=tally.typed_confidence,
        sampled=tally.sampled,
        identity=identity,
        example=example,
        clause=clause,
        shown=shown_rule(heading_of(graph, relation, fact_count), with_labels, weight, tally, example_line),
    )


def shown_rule(
    heading: str, write: Callable[..., str], weight: float, tally: SupportCounts, example_line: str
) -> ShownRule:
    """Make the printed form of a rule or an exception. `write` gives its text, and takes the keyword `verb`."""
    if weight < 0:
        return ShownRule(heading, f"exception: {write(verb=EXCEPTION_ARROW)}", _reach_of_exception(tally))
    return ShownRule(heading, write(), example_line)


def _reach_of_exception(tally: SupportCounts) -> str:
    """Say how many pairs an exception without support applies to, since a support of 0 suggests that it has none."""
    if tally.support or not tally.predictions:
        return ""
    pairs = counted(tally.predictions, "pair")
    if tally.sampled:
        return f"holds for about {pairs}, none of them stated in a sample"
    return f"holds for {pairs}, none of them stated"


def named_atom(graph: Graph, atom: Atom) -> dict:
    """Convert an atom to JSON. The relation of a wildcard step is None."""

    def term(value: Term) -> dict[str, str]:
        return {"variable": value} if isinstance(value, str) else {"entity": graph.entities[value]}

    relation = graph.relations[atom.relation] if atom.relation < len(graph.relations) else None
    return {"relation": relation, "head": term(atom.head), "tail": term(atom.tail)}


def _example(graph: Graph, clause: Clause, counts: Counts, identity: bool) -> tuple[Example, str]:
    """Return a clause's example as named facts, and as a line such as `e.g. X = ann, Y = bo`."""
    source, target = int(counts.example_source), int(counts.example_target)
    path = clauses.grounding(graph, clause, source, target, identity)
    fact = graph.as_fact(source, clause.head, target)
    evidence = [graph.named(step) for step in clauses.path_facts(graph, clause.body, path, besides=fact)]
    values = dict(zip(clause.terms(len(graph.relations)), path, strict=True))
    bindings = [f"{term} = {graph.entities.shown(entity)}" for term, entity in values.items() if isinstance(term, str)]
    line = f"e.g. {', '.join(bindings)}" if bindings else ""
    return Example(graph.named(fact), evidence), line
