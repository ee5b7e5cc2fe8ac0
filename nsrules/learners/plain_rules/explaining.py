"""Explain the scores of plain rules.

`contributions` decomposes one score into rules, each with its best paths, and prior terms. `cite` finds only the
strongest rule and its best path, but for many facts at once.
"""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.steps import end_features
from nsrules.learners.plain_rules.counts import masses_of_facts
from nsrules.learners.plain_rules.listing import prior_atom, prior_texts
from nsrules.learners.plain_rules.paths import RulePath, best_paths
from nsrules.learners.plain_rules.rules import Member, PriorTerm, RelationRules
from nsrules.predictors.reasons import NO_CITATION, NO_PATH_CITED, Citation, Contribution, Reason
from nsrules.rules.clauses import ARROW, EXCEPTION_ARROW, Fact
from nsrules.rules.listing import rule_id
from nsrules.rules.premise_text import Finding, findings, findings_text, premise_text
from nsrules.util.display import counted


def _path_text(graph: Graph, path: RulePath) -> str:
    """Write a path as a chain, such as `ann –sister→ bea ←son– cy`."""
    text = graph.entities.shown(path.entities[0])
    for operator, entity in zip(path.operators, path.entities[1:], strict=True):
        backward, relation = divmod(operator, len(graph.relations))
        name = graph.relations.shown(relation)
        text += f" ←{name}– " if backward else f" –{name}→ "
        text += graph.entities.shown(entity)
    return text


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
        line = f"{'then' if lines else how_many:>{len(how_many)}}: {_path_text(graph, path)}"
        lines.append(f"{line}, where {findings_text(own)}" if own else line)
    return lines


def _rule_reason(
    graph: Graph,
    query: Queries,
    member: Member,
    hub_limit: int | None,
    contribution: float,
    mass: float,
    max_paths: int,
) -> Reason:
    relation = int(query.relations[0])
    premise = member.premise
    (searched,) = best_paths(graph, query, premise, hub_limit, max_paths)
    paths = searched.evidence(graph)
    count = searched.path_count
    found = [findings(graph, premise.tests, path.entities, _hidden_facts(graph, query)) for path in paths]
    text = premise_text(graph, relation, premise)
    verb = EXCEPTION_ARROW if contribution < 0 else ARROW
    return Reason(
        id=rule_id(text),
        rule=text,
        kind="exception" if contribution < 0 else "rule",
        contribution=contribution,
        path_count=count,
        paths=[[graph.named(fact) for fact in path.facts(graph)] for path in paths],
        path_contributions=[contribution * path.mass / mass for path in paths],
        path_rules=[premise_text(graph, relation, premise._replace(body=tuple(path.operators))) for path in paths],
        path_conditions=[[] for _ in paths],
        path_findings=[[finding.named for finding in own] for own in found],
        shown=[premise_text(graph, relation, premise, labels=True, verb=verb), *_details(graph, paths, found, count)],
        best_path_text=_path_text(graph, paths[0]) if premise.body and paths else "",
    )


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
    graph: Graph, query: Queries, rules: RelationRules, hub_limit: int | None, paths: int
) -> list[Contribution]:
    """Decompose the score of one query's answer, which is a tail. Each reason cites at most `paths` paths."""
    found = []
    masses = masses_of_facts(graph, query, rules, hub_limit)
    for member, amount, mass in zip(rules.members(), rules.contributions(masses)[0].tolist(), masses[0], strict=True):
        found.append(
            Contribution(amount, partial(_rule_reason, graph, query, member, hub_limit, amount, float(mass), paths))
        )

    of_source, of_answer = end_features(graph, query, [prior.feature for prior in rules.priors])[0].tolist()
    for prior, at_x, at_y in zip(rules.priors, of_source, of_answer, strict=True):
        feature = at_x if prior.end == "X" else at_y
        amount = prior.weight * feature
        found.append(Contribution(amount, partial(_prior_reason, graph, query, prior, feature, amount)))
    if query.sources[0] == query.answers[0]:
        found.append(Contribution(rules.itself, partial(_prior_reason, graph, query, None, 1.0, rules.itself)))
    return [contribution for contribution in found if contribution.amount]


def _cite_relation(
    graph: Graph, queries: Queries, rules: RelationRules, hub_limit: int | None
) -> Iterator[tuple[int, Citation]]:
    """Yield the index and citation of each query that some rule supports. All queries ask for one relation's tails."""
    contributions = rules.contributions(masses_of_facts(graph, queries, rules, hub_limit))
    premises = rules.premises()
    while len(uncited := np.flatnonzero(contributions.max(axis=1) > 0)):
        strongest = contributions[uncited].argmax(axis=1)
        contributions[uncited, strongest] = 0  # if this rule has no path to cite, the next strongest is tried
        for m in np.unique(strongest).tolist():
            rows = uncited[strongest == m]
            text = premise_text(graph, int(queries.relations[0]), premises[m])
            found = best_paths(graph, queries[rows], premises[m], hub_limit, max_paths=1)
            for row, paths in zip(rows.tolist(), found, strict=True):
                for path in paths.evidence(graph):
                    contributions[row] = 0
                    yield row, Citation(text, path.facts(graph), findings(graph, premises[m].tests, path.entities))


def cite(
    graph: Graph, facts: np.ndarray, sections: Mapping[int, RelationRules], hub_limit: int | None
) -> list[Citation]:
    """Return a citation for each of the facts [F, 3], none of which is in the graph."""
    citations = [NO_CITATION] * len(facts)
    for relation in np.unique(facts[:, 1]).tolist():
        rules = sections.get(relation, RelationRules())
        if not rules.members():
            continue
        rows = np.flatnonzero(facts[:, 1] == relation)
        for index, citation in _cite_relation(graph, Queries.ask(*facts[rows].T), rules, hub_limit):
            citations[rows[index]] = citation
    return citations
