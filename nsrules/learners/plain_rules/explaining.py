"""Explain the scores of plain rules.

`contributions` decomposes one score into rules, each with its counts or best paths, and prior terms. `cite` finds only
the strongest rule and one path, but for many facts at once. Both measure a rule against its `baseline`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from nsrules.graph import Graph, encode
from nsrules.graph.premises import HasFact, Premise
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.steps import end_features
from nsrules.learners.plain_rules.baseline import constant_evidence, path_evidence
from nsrules.learners.plain_rules.constants import ConstantIndex
from nsrules.learners.plain_rules.listing import prior_atom, prior_texts
from nsrules.learners.plain_rules.paths import RulePath, arrow_text, best_paths, path_text, step_text
from nsrules.learners.plain_rules.peers import Peers, shared_facts
from nsrules.learners.plain_rules.rules import ConstantRule, Member, PriorTerm, RelationRules
from nsrules.predictors.reasons import NO_CITATION, NO_PATH_CITED, Citation, Contribution, Reason
from nsrules.rules.clauses import ARROW, EXCEPTION_ARROW, Fact
from nsrules.rules.listing import rule_id
from nsrules.rules.premise_text import Finding, findings, findings_text, premise_text
from nsrules.util.columns import take_rows
from nsrules.util.display import counted, printable


def _hidden_facts(graph: Graph, query: Queries) -> list[Fact]:
    operators = [operator for operator in query.hidden[0].tolist() if operator != NONE]
    return [graph.as_fact(int(query.sources[0]), operator, int(query.answers[0])) for operator in operators]


def _details(graph: Graph, paths: list[RulePath], found: list[list[Finding]], count: int) -> list[str]:
    """Write one line per path, with the values that the rule's tests `found` on it. The rule has `count` paths."""
    if not paths:
        return [NO_PATH_CITED]
    if not paths[0].operators:
        return [f"here {findings_text(found[0])}"] if found[0] else []
    how_many = "1 path" if count == 1 else f"best of {count:,} paths"
    lines: list[str] = []
    for path, own in zip(paths, found, strict=True):
        line = f"{'then' if lines else how_many:>{len(how_many)}}: {path_text(graph, path.entities, path.operators)}"
        lines.append(f"{line}, where {findings_text(own)}" if own else line)
    return lines


def _fact_of(query: Queries) -> Fact:
    return int(query.sources[0]), int(query.relations[0]), int(query.answers[0])


def _is_closeness(graph: Graph, premise: Premise) -> bool:
    return set(premise.body) == {graph.stay} and not premise.tests


def _named_relations(graph: Graph, premise: Premise) -> set[int]:
    steps = [*premise.body, *(step for test in premise.tests if isinstance(test, HasFact) for step in test.steps)]
    return {step % len(graph.relations) for step in steps if step != graph.stay}


def _absent_reason(graph: Graph, relation: int, premise: Premise, weight: float, contribution: float) -> Reason:
    """Make the reason of a rule that does not fire. The others start from it."""
    text = premise_text(graph, relation, premise)
    heading = premise_text(graph, relation, premise, labels=True, verb=EXCEPTION_ARROW if weight < 0 else ARROW)
    kind = "exception" if weight < 0 else "rule"
    shown = [heading, f"does not apply here, which counts {'for' if contribution > 0 else 'against'} the fact"]
    return Reason(text, kind, contribution, [], [], [], shown, id=rule_id(text), path_count=0)


def _rule_reason(
    graph: Graph, query: Queries, member: Member, hub_limit: int | None, contribution: float, mass: float, limit: int
) -> Reason:
    relation = int(query.relations[0])
    premise = member.premise
    reason = _absent_reason(graph, relation, premise, member.weight, contribution)
    if not mass:
        return reason
    (searched,) = best_paths(graph, query, premise, hub_limit, limit)
    paths = searched.evidence(graph)
    found = [findings(graph, premise.tests, path.entities, _hidden_facts(graph, query)) for path in paths]
    heading = reason.shown[0]
    is_closeness = _is_closeness(graph, premise) and member.weight > 0
    if is_closeness:
        heading = f"X and Y are close in the graph, {counted(len(premise.body), 'step')} apart by any relations"
    details = _details(graph, paths, found, searched.path_count)
    if not paths and (direct := searched.best[0].without_detours()).operators:
        details = [f"its best path comes down to {path_text(graph, direct.entities, direct.operators)}"]
    speaks_for = member.weight > 0 and contribution > 0
    shared = shared_facts(graph, _fact_of(query), premise, hub_limit, limit) if speaks_for else []
    return replace(
        reason,
        path_count=searched.path_count,
        paths=[[graph.named(fact) for fact in path.facts(graph)] for path in paths],
        path_contributions=[contribution * path.mass / mass for path in paths],
        path_rules=[premise_text(graph, relation, premise._replace(body=tuple(path.operators))) for path in paths],
        path_conditions=[[] for _ in paths],
        path_findings=[[finding.named for finding in own] for own in found],
        shown=[heading, *details],
        best_path_text=path_text(graph, paths[0].entities, paths[0].operators) if premise.body and paths else "",
        counts=[one.counted() for one in shared],
        is_closeness=is_closeness,
    )


def _constant_citation(index: ConstantIndex, number: int, rule: ConstantRule, fact: Fact) -> Citation:
    """Cite the facts or the category by which a rule with constants fires, and count the peers that pass its test."""
    graph = index.graph
    test = rule.test
    text = premise_text(graph, fact[1], rule.premise)
    found = findings(graph, [test], (fact[0], fact[2]), hidden=[fact])
    peers = Peers.of_end(graph, fact, test.variable)
    group = peers.group(index.holders(number))
    if not isinstance(test, HasFact):
        description = (
            f"the {graph.attribute_names.shown(graph.attribute_names.ids[test.attribute])} {printable(str(test.value))}"
        )
        return Citation(text, (), found, peers.count(found[0].named, description, group))

    path = encode([finding.named for finding in found], graph.entities, graph.relations).tolist()
    description = step_text(graph, test.step, graph.entities.ids[test.entity or ""])
    if test.through is not None:
        description = f"{arrow_text(graph, test.through)} something {description}"
    if test.at_least > 1:
        description += f" ({test.at_least} or more times)"
    return Citation(text, [tuple(step) for step in path], (), peers.count(found[0].named, description, group))


def _constant_reason(
    index: ConstantIndex, number: int, rule: ConstantRule, fact: Fact, contribution: float, fires: bool
) -> Reason:
    graph = index.graph
    reason = _absent_reason(graph, fact[1], rule.premise, rule.weight, contribution)
    if not fires:
        return reason
    citation = _constant_citation(index, number, rule, fact)
    assert citation.peers is not None
    return replace(
        reason,
        path_count=1,
        paths=[[graph.named(step) for step in citation.path]],
        path_contributions=[contribution],
        path_rules=[reason.rule],
        path_conditions=[[]],
        path_findings=[[finding.named for finding in citation.findings]],
        shown=reason.shown[:1],
        counts=[citation.peers],
    )


def _baseline_reason(graph: Graph, relation: int, contribution: float) -> Reason:
    text = f"baseline of {graph.relations[relation]}(X, Y)"
    shown = ["prior: what the rules give this tail for a typical head"]
    return Reason(text, "prior", contribution, [], [], [], shown, path_count=0)


def _prior_reason(graph: Graph, query: Queries, prior: PriorTerm | None, feature: float, contribution: float) -> Reason:
    text, _ = prior_texts(graph, int(query.relations[0]), prior)
    shown = "the two are one entity"
    if prior is not None:
        entity = int(query.sources[0] if prior.end == "X" else query.answers[0])
        atom = prior_atom(graph, prior)
        atom = atom._replace(head=entity) if atom.head == prior.end else atom._replace(tail=entity)
        open_fact = atom.text(graph.entities, graph.relations, labels=True)
        if prior.feature.counts:
            shown = f"{counted(round(np.expm1(feature)), 'fact')} {open_fact}"
        else:
            shown = f"{open_fact} holds"
    return Reason(
        id=rule_id(text),
        rule=text,
        kind="prior",
        contribution=contribution,
        path_count=0,
        paths=[],
        path_contributions=[],
        path_rules=[],
        shown=[f"prior: {shown}"],
    )


def contributions(
    graph: Graph, query: Queries, rules: RelationRules, hub_limit: int | None, paths: int, is_training_fact: bool
) -> list[Contribution]:
    """Decompose the score of one query's answer, which is a tail. Each reason cites at most `paths` paths or counts."""
    found = []
    fact = _fact_of(query)
    of_paths = path_evidence(graph, fact[1], query, rules, hub_limit)
    for member, amount, mass in zip(
        rules.members(), of_paths.contributions[0].tolist(), of_paths.masses[0].tolist(), strict=True
    ):
        make_reason = partial(_rule_reason, graph, query, member, hub_limit, amount, mass, paths)
        found.append(Contribution(amount, make_reason, _named_relations(graph, member.premise)))

    index = ConstantIndex.of(graph, rules.constants)
    of_constants = constant_evidence(index, fact[1], query, is_training_fact)
    for _, number, fires, amount, _ in zip(*(column.tolist() for column in of_constants), strict=True):
        rule = rules.constants[number]
        make_reason = partial(_constant_reason, index, number, rule, fact, amount, fires)
        found.append(Contribution(amount, make_reason, _named_relations(graph, rule.premise)))

    baseline = float(of_paths.baselines[0] + of_constants.baselines.sum())
    found.append(Contribution(baseline, partial(_baseline_reason, graph, fact[1], baseline)))
    of_source, of_answer = end_features(graph, query, [prior.feature for prior in rules.priors])[0].tolist()
    for prior, at_x, at_y in zip(rules.priors, of_source, of_answer, strict=True):
        feature = at_x if prior.end == "X" else at_y
        amount = prior.weight * feature
        found.append(Contribution(amount, partial(_prior_reason, graph, query, prior, feature, amount)))
    if query.sources[0] == query.answers[0]:
        found.append(Contribution(rules.itself, partial(_prior_reason, graph, query, None, 1.0, rules.itself)))
    return [contribution for contribution in found if contribution.amount]


def _cite_paths(graph: Graph, queries: Queries, premise: Premise, hub_limit: int | None) -> list[Citation | None]:
    """Cite a path of the premise for each query: through its most telling peers, or else the one of most mass."""
    text = premise_text(graph, int(queries.relations[0]), premise)
    citations: list[Citation | None] = []
    for fact in np.column_stack([queries.sources, queries.relations, queries.answers]).tolist():
        shared = shared_facts(graph, tuple(fact), premise, hub_limit, limit=1)
        citations.append(Citation(text, shared[0].path(), peers=shared[0].counted()) if shared else None)
    rows = [row for row, citation in enumerate(citations) if citation is None]
    for row, paths in zip(rows, best_paths(graph, queries[rows], premise, hub_limit, max_paths=1), strict=True):
        for path in paths.evidence(graph):
            citations[row] = Citation(text, path.facts(graph), findings(graph, premise.tests, path.entities))
    return citations


def _cite_relation(
    graph: Graph, queries: Queries, rules: RelationRules, hub_limit: int | None
) -> Iterator[tuple[int, Citation]]:
    """Yield the index and citation of each query that some rule supports. All queries ask for one relation's tails."""
    members = rules.members()
    relation = int(queries.relations[0])
    of_paths = path_evidence(graph, relation, queries, rules, hub_limit)
    index = ConstantIndex.of(graph, rules.constants)
    of_constants = constant_evidence(index, relation, queries, are_training_facts=False)
    of_constants = take_rows(of_constants, of_constants.fires & (index.weights[of_constants.rules] > 0))
    of_constants = take_rows(of_constants, np.argsort(-of_constants.contributions, kind="stable"))
    rows, firsts = np.unique(of_constants.facts, return_index=True)
    best_constants = dict(zip(rows.tolist(), of_constants.rules[firsts].tolist(), strict=True))

    # The last column is each fact's best rule with constants. −∞ marks a rule that has nothing to cite.
    contributions = np.full((len(queries), len(members) + 1), -np.inf)
    supports = (of_paths.masses > 0) & np.array([member.weight > 0 for member in members], bool)
    contributions[:, :-1][supports] = of_paths.contributions[supports]
    contributions[rows, -1] = of_constants.contributions[firsts]
    is_named = np.array([*(not _is_closeness(graph, member.premise) for member in members), True])

    while len(uncited := np.flatnonzero(contributions.max(axis=1) > -np.inf)):
        remaining = contributions[uncited]
        has_named = (remaining[:, is_named] > 0).any(axis=1, keepdims=True)
        strongest = np.where(has_named & ~is_named, -np.inf, remaining).argmax(axis=1)
        contributions[uncited, strongest] = -np.inf  # if this rule has no path to cite, the next strongest is tried
        for m in np.unique(strongest).tolist():
            rows = uncited[strongest == m]
            if m < len(members):
                cited = _cite_paths(graph, queries[rows], members[m].premise, hub_limit)
            else:
                numbers = [best_constants[row] for row in rows.tolist()]
                cited = [
                    _constant_citation(index, number, rules.constants[number], _fact_of(query))
                    for number, query in zip(numbers, queries[rows], strict=True)
                ]
            for row, citation in zip(rows.tolist(), cited, strict=True):
                if citation is not None:
                    contributions[row] = -np.inf
                    yield row, citation


def cite(
    graph: Graph, facts: np.ndarray, sections: Mapping[int, RelationRules], hub_limit: int | None
) -> list[Citation]:
    """Return a citation for each of the facts [F, 3], none of which is in the graph."""
    citations = [NO_CITATION] * len(facts)
    for relation in np.unique(facts[:, 1]).tolist():
        rules = sections.get(relation, RelationRules())
        rows = np.flatnonzero(facts[:, 1] == relation)
        for index, citation in _cite_relation(graph, Queries.ask(*facts[rows].T), rules, hub_limit):
            citations[rows[index]] = citation
    return citations
