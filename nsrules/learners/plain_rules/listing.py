"""Format a relation's plain rules for display: grouped by family, and sorted by their share of the evidence."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any

from nsrules.graph import Graph
from nsrules.graph.premises import Premise
from nsrules.graph.steps import facts_of
from nsrules.learners.plain_rules.counts import RuleCounts, by_share
from nsrules.learners.plain_rules.premise_json import premise_tests_json
from nsrules.learners.plain_rules.rules import Member, PriorTerm, RelationRules
from nsrules.rules.clauses import Atom, Clause, path_facts
from nsrules.rules.listing import (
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
)
from nsrules.rules.premise_text import findings, findings_text, path_atoms, premise_text, variable_names
from nsrules.util.display import counted

LEGEND = """\
family      rules that say much the same: they share one weight, and count once
share       the rule's part in the evidence for the relation's stated facts
linked      any relation, in either direction"""
_ROWS_PER_EXCEPTION = 5  # a truncated list reserves one of this many rows for an exception


@dataclass(frozen=True, repr=False)
class PlainRule(HornRule):
    """A path rule or a prior term. A rule's `weight` is its family's. A prior term has no counts, and a share of 0."""

    family: int | None  # counted from 1
    gain: float | None
    share: float
    term: str | None  # of a prior: "has", "count" or "itself"
    widest: int | None  # the model's hub limit, under the name of its setting
    excluded: list[str]  # the relations that wildcard steps do not follow
    approximate: bool  # whether the rules only approximate another kind of model, which makes the predictions
    rule_count: int = field(repr=False)  # the number of rules of the relation, including those not listed
    family_count: int = field(repr=False)  # the same for families
    is_whole: bool = field(repr=False)  # whether all of the relation's rules were requested

    @staticmethod
    def text_of(rules: list["PlainRule"], examples: bool, ids: bool) -> str:  # type: ignore[override]
        """Format one relation's rules. A complete list also shows the weights, the gains and the prior terms."""
        paths = [rule for rule in rules if rule.kind == "path"]
        priors = [rule for rule in rules if rule.kind == "prior"]
        lines = [rules[0].shown.heading]
        if rules[0].approximate:
            lines[0] += ", approximately"
        if rules[0].widest:
            lines[0] += f", cut at hubs of more than {rules[0].widest} facts"
        if paths:
            lines.append(_path_table(paths, examples, ids, with_numbers=rules[0].is_whole))
        elif not rules[0].rule_count:
            lines.append("  no rule")
        if 0 < len(paths) < rules[0].rule_count:
            lines.append(_left_out(paths, rules[0].rule_count, rules[0].family_count))
        if priors:
            rows = [[rule.id, f"{rule.weight:+.3g}", rule.shown.rule] for rule in priors]
            lines.append(rule_table(["weight", "prior term"], rows, ids))
        return "\n".join(lines)


def _left_out(shown: list[PlainRule], rule_count: int, family_count: int) -> str:
    """Summarise the rules that are not `shown`. It counts omitted families, which leave gaps in the numbering."""
    more = counted(rule_count - len(shown), "more rule")
    share = max(1 - sum(rule.share for rule in shown), 0)
    line = f"  and {more}, with {percent(share)} of the evidence"
    omitted = family_count - len({rule.family for rule in shown})
    if omitted:
        line += f"; {counted(omitted, 'family', 'families')} of {family_count} not shown"
    return line


def _path_table(rules: list[PlainRule], examples: bool, ids: bool, with_numbers: bool) -> str:
    header = ["family", "weight", "gain"] if with_numbers else ["family"]
    rows = []
    for _, members in groupby(rules, lambda rule: rule.family):
        for index, rule in enumerate(members):
            of_family = [str(rule.family), f"{rule.weight:+.3g}"] if index == 0 else ["", ""]
            numbers = [*of_family, f"{rule.gain:.4g}"][: len(header)]
            cells = [*numbers, percent(rule.share), rule.support_text, percent(rule.confidence)]
            rows.append([rule.id, *cells, rule.shown.rule])
            if examples and rule.shown.example:
                rows.append([""] * (len(header) + 4) + [f"  {rule.shown.example}"])
    header += ["share", "support", "confidence", "rule"]
    return rule_table(header, rows, ids)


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


def _path_rule(graph: Graph, relation: int, member: Member, tally: SupportCounts, heading: str) -> HornRule:
    premise = member.premise
    example, line = _example(graph, relation, premise, tally.example_path) if tally.example_path else (None, "")
    text = premise_text(graph, relation, premise)
    with_labels = partial(premise_text, graph, relation, premise, labels=True)
    return HornRule(
        id=rule_id(text),
        kind="path",
        relation=graph.relations[relation],
        rule=text,
        atoms=_atoms(graph, relation, premise),
        weight=member.weight,
        exception=member.weight < 0,
        support=tally.support,
        predictions=tally.predictions,
        confidence=tally.confidence,
        sampled=tally.sampled,
        identity=False,
        example=example,
        clause=Clause(relation, premise.body),
        shown=shown_rule(heading, with_labels, member.weight, tally, line),
        tests=premise_tests_json(premise, graph.relations),
    )


def _strongest(members: list[Member], counts: list[RuleCounts], limit: int) -> list[int]:
    """Return the sorted indices of at most `limit` rules: those with the largest shares, and the first exceptions."""
    supporting = [index for index, member in enumerate(members) if member.weight >= 0]
    supporting.sort(key=lambda index: -counts[index].share)
    exceptions = [index for index, member in enumerate(members) if member.weight < 0]
    exceptions = exceptions[: max(limit // _ROWS_PER_EXCEPTION, limit - len(supporting))]
    return sorted(exceptions + supporting[: limit - len(exceptions)])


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
    hub_limit: int | None,
    approximate: bool,
) -> HornRules:
    """List at most `limit` rules of a relation. If `limit` is None, list all its rules and then its prior terms."""
    rules, counts = by_share(rules, counts)
    members = rules.members()
    heading = heading_of(graph, relation, len(facts_of(graph, relation)))
    common: dict[str, Any] = {
        "widest": hub_limit,
        "excluded": [graph.relations[excluded] for excluded in graph.excluded],
        "approximate": approximate,
        "is_whole": limit is None,
        "rule_count": len(counts),
        "family_count": len({member.family for member in members}),
    }
    listed = []
    for index in range(len(members)) if limit is None else _strongest(members, counts, limit):
        member = members[index]
        share, tally = counts[index]
        rule = _path_rule(graph, relation, member, tally, heading)
        listed.append(
            PlainRule(**vars(rule), family=member.family + 1, gain=member.gain, share=share, term=None, **common)
        )
    if limit is not None:
        return HornRules(listed)
    for prior, weight in _terms(rules):
        term = "itself" if prior is None else "count" if prior.feature.counts else "has"
        rule = _prior_rule(graph, relation, prior, weight, heading)
        listed.append(PlainRule(**vars(rule), family=None, gain=None, share=0.0, term=term, **common))
    return HornRules(listed)
