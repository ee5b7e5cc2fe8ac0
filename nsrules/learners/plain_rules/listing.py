"""Format a relation's plain rules for display, by default in the order of their shares of the evidence."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from nsrules.graph import Graph
from nsrules.graph.premises import Premise
from nsrules.graph.steps import facts_of
from nsrules.learners.plain_rules.counts import RuleCounts, by_share
from nsrules.learners.plain_rules.premise_json import premise_tests_json
from nsrules.learners.plain_rules.rules import PriorTerm, RelationRules
from nsrules.rules.clauses import Atom, Clause, path_facts, premise_clause
from nsrules.rules.listing import (
    COUNT_COLUMNS,
    Example,
    HornRule,
    HornRules,
    ShownRule,
    SupportCounts,
    heading_of,
    named_atom,
    percent,
    rule_id,
    rule_table,
    shown_rule,
    sort_key,
)
from nsrules.rules.premise_text import findings, findings_text, path_atoms, premise_text, variable_names
from nsrules.util.display import counted

LEGEND = """\
family      path rules that say much the same, and so count once; – for a rule with constants
share       the rule's part in what sets the relation's stated facts apart from a typical head's
linked      any relation, in either direction"""
_ROWS_PER_EXCEPTION = 5  # a truncated list reserves one of this many rows for an exception


@dataclass(frozen=True, repr=False)
class PlainRule(HornRule):
    """A rule or a prior term. A path rule's `weight` is its family's. A prior term has no counts, and a share of 0."""

    family: int | None  # counted from 1
    gain: float | None
    share: float
    term: str | None  # of a prior: "has", "count" or "itself"
    widest: int | None  # the model's hub limit, under the name of its setting
    excluded: list[str]  # the relations that wildcard steps do not follow
    approximate: bool  # whether the rules only approximate another kind of model, which makes the predictions
    left_out: str = field(repr=False)  # a line about the relation's rules that are not listed, if there are any
    is_whole: bool = field(repr=False)  # whether all of the relation's rules were requested

    @staticmethod
    def text_of(rules: list["PlainRule"], examples: bool, ids: bool) -> str:  # type: ignore[override]
        """Format one relation's rules. A complete list also shows the weights, the gains and the prior terms."""
        paths = [rule for rule in rules if rule.kind != "prior"]
        priors = [rule for rule in rules if rule.kind == "prior"]
        lines = [rules[0].shown.heading]
        if rules[0].approximate:
            lines[0] += ", approximately"
        if rules[0].widest:
            lines[0] += f", cut at hubs of more than {rules[0].widest} facts"
        if paths:
            lines.append(_rule_table(paths, examples, ids, with_numbers=rules[0].is_whole))
        if rules[0].left_out:
            lines.append(f"  {rules[0].left_out}")
        if priors:
            rows = [[rule.id, f"{rule.weight:+.3g}", rule.shown.rule] for rule in priors]
            lines.append(rule_table(["weight", "prior term"], rows, ids))
        return "\n".join(lines)


def _rule_table(rules: list[PlainRule], examples: bool, ids: bool, with_numbers: bool) -> str:
    header = ["family", "weight", "gain"] if with_numbers else ["family"]
    rows = []
    for rule in rules:
        numbers = [str(rule.family or "–"), f"{rule.weight:+.3g}", "" if rule.gain is None else f"{rule.gain:.4g}"]
        cells = [*numbers[: len(header)], percent(rule.share), *rule.count_cells()]
        rows.append([rule.id, *cells, rule.shown.rule])
        if examples and rule.shown.example:
            rows.append([""] * (len(cells) + 1) + [f"  {rule.shown.example}"])
    return rule_table([*header, "share", *COUNT_COLUMNS, "rule"], rows, ids)


def prior_atom(graph: Graph, prior: PriorTerm) -> Atom:
    """Return the atom whose facts a prior term tests or counts. Its other argument is anonymous."""
    return Atom.of_step(prior.end, prior.feature.step, "_", len(graph.relations))


def prior_texts(graph: Graph, relation: int, prior: PriorTerm | None) -> tuple[str, str]:
    """Return a prior term's full text, with names, and its short text, with labels. None is the term for X = Y."""
    head = f"prior of {graph.relations[relation]}(X, Y)"
    if prior is None:
        return f"{head}: if X = Y", "if X = Y"
    pattern = "× log(1 + number of {})" if prior.feature.counts else "if {}"
    named, shown = (prior_atom(graph, prior).text(graph.entities, graph.relations, labels) for labels in (False, True))
    return f"{head}: {pattern.format(named)}", pattern.format(shown)


def _prior_rule(graph: Graph, relation: int, prior: PriorTerm | None, weight: float, heading: str) -> HornRule:
    text, shown = prior_texts(graph, relation, prior)
    atoms = [Atom(relation, "X", "Y"), prior_atom(graph, prior)] if prior else [Atom(relation, "X", "X")]
    return HornRule(
        id=rule_id(text),
        kind="prior",
        relation=graph.relations[relation],
        rule=text,
        atoms=[named_atom(graph, atom) for atom in atoms],
        weight=weight,
        exception=False,
        support=0,
        predictions=0,
        confidence=0.0,
        typed_confidence=0.0,
        sampled=False,
        identity=False,
        example=None,
        clause=Clause(relation, ()),
        shown=ShownRule(heading, shown, example=""),
    )


def _example(graph: Graph, relation: int, premise: Premise, path: list[int]) -> tuple[Example, str]:
    """Return an example's facts by name, and a line of text with its variable bindings and the tested values."""
    fact = (path[0], relation, path[-1])
    evidence = [graph.named(step) for step in path_facts(graph, premise.body, path, besides=fact)]
    bindings = []
    for variable, name in enumerate(variable_names(premise)):
        if premise.constant_at(variable) is None:
            bindings.append(f"{name} = {graph.entities.shown(path[variable])}")
    line = f"e.g. {', '.join(bindings)}"
    if found := findings(graph, premise.tests, path, hidden=[fact]):
        line += f", where {findings_text(found)}"
    return Example(graph.named(fact), evidence), line


def _atoms(graph: Graph, relation: int, premise: Premise) -> list[dict]:
    """Return the atoms of a rule's head and path for JSON. An entity constant replaces its variable."""
    variables = variable_names(premise)
    atoms = [named_atom(graph, atom) for atom in path_atoms(graph, relation, premise, variables)]
    for atom in atoms:
        for end in ("head", "tail"):
            constant = premise.constant_at(variables.index(atom[end]["variable"]))
            if constant is not None:
                atom[end] = {"entity": constant}
    return atoms


def _horn_rule(
    graph: Graph, relation: int, kind: str, premise: Premise, weight: float, tally: SupportCounts, heading: str
) -> HornRule:
    example, line = _example(graph, relation, premise, tally.example_path) if tally.example_path else (None, "")
    text = premise_text(graph, relation, premise)
    with_labels = partial(premise_text, graph, relation, premise, labels=True)
    return HornRule(
        id=rule_id(text),
        kind=kind,
        relation=graph.relations[relation],
        rule=text,
        atoms=_atoms(graph, relation, premise),
        weight=weight,
        exception=weight < 0,
        support=tally.support,
        predictions=tally.predictions,
        confidence=tally.confidence,
        typed_confidence=tally.typed_confidence,
        sampled=tally.sampled,
        identity=False,
        example=example,
        clause=premise_clause(graph, relation, premise),
        shown=shown_rule(heading, with_labels, weight, tally, line),
        tests=premise_tests_json(premise, graph.relations),
    )


def _filled(first: list[int], others: list[int], size: int) -> list[int]:
    """Take the `first` indices, and fill up to `size` with the `others`."""
    return list(dict.fromkeys(first + others))[:size]


def _chosen(weights: list[float], counts: list[RuleCounts], path_count: int, limit: int | None, sort: str) -> list[int]:
    """Return the indices of at most `limit` rules in their order, with the exceptions last.

    The first `path_count` rules are path rules, and the others have constants.
    """
    if sort == "share":
        order = sorted(range(len(counts)), key=lambda index: -counts[index].share)
    else:
        order = sorted(range(len(counts)), key=lambda index: sort_key(counts[index].tally, sort))
    supporting = [index for index in order if weights[index] >= 0]
    exceptions = [index for index in order if weights[index] < 0]
    if limit is None or sort != "share":
        return (supporting + exceptions)[:limit]

    sure_exceptions = [index for index in exceptions if index < path_count][: limit // _ROWS_PER_EXCEPTION]
    exceptions = _filled(sure_exceptions, exceptions, max(len(sure_exceptions), limit - len(supporting)))
    rows = limit - len(exceptions)
    # A rule with constants serves one answer, and so has a small share. Together they get their share of the rows.
    constants = [index for index in supporting if index >= path_count]
    sure_constants = constants[: int(rows * sum(counts[index].share for index in constants))]
    kept = set(_filled(sure_constants, supporting, rows))
    return [index for index in supporting if index in kept] + exceptions


def _left_out(counts: list[RuleCounts], path_count: int, chosen: list[int]) -> str:
    """Summarise the rules that are not among the `chosen` indices."""
    if not counts:
        return "no rule"
    parts = []
    for indices, noun, plural in (
        (range(path_count), "more path rule", "more path rules"),
        (range(path_count, len(counts)), "more rule with constants", "more rules with constants"),
    ):
        if shares := [counts[index].share for index in set(indices).difference(chosen)]:
            parts.append(f"{counted(len(shares), noun, plural)} ({percent(math.fsum(shares))} of the evidence)")
    return f"and {', and '.join(parts)}" if parts else ""


def _terms(rules: RelationRules) -> Iterable[tuple[PriorTerm | None, float]]:
    for prior in sorted(rules.priors, key=lambda prior: (prior.end, -abs(prior.weight))):
        yield prior, prior.weight
    if rules.itself:
        yield None, rules.itself


def list_relation(
    graph: Graph,
    relation: int,
    rules: RelationRules,
    counts: list[RuleCounts],
    limit: int | None,
    sort: str,
    hub_limit: int | None,
    approximate: bool,
) -> HornRules:
    """List at most `limit` rules of a relation. If `limit` is None, list all its rules and then its prior terms."""
    rules, counts = by_share(rules, counts)
    members = rules.members()
    weights = [member.weight for member in members] + [constant.weight for constant in rules.constants]
    chosen = _chosen(weights, counts, len(members), limit, sort)
    heading = heading_of(graph, relation, len(facts_of(graph, relation)))
    common: dict[str, Any] = {
        "widest": hub_limit,
        "excluded": [graph.relations[excluded] for excluded in graph.excluded],
        "approximate": approximate,
        "is_whole": limit is None,
        "left_out": _left_out(counts, len(members), chosen),
    }
    listed = []
    for index in chosen:
        share, tally = counts[index]
        if index < len(members):
            family, weight, premise, gain = members[index]
            rule = _horn_rule(graph, relation, "path", premise, weight, tally, heading)
            listed.append(PlainRule(**vars(rule), family=family + 1, gain=gain, share=share, term=None, **common))
        else:
            premise = rules.constants[index - len(members)].premise
            rule = _horn_rule(graph, relation, "constant", premise, weights[index], tally, heading)
            listed.append(PlainRule(**vars(rule), family=None, gain=None, share=share, term=None, **common))
    if limit is not None:
        return HornRules(listed)
    for prior, weight in _terms(rules):
        term = "itself" if prior is None else "count" if prior.feature.counts else "has"
        rule = _prior_rule(graph, relation, prior, weight, heading)
        listed.append(PlainRule(**vars(rule), family=None, gain=None, share=0.0, term=term, **common))
    return HornRules(listed)
