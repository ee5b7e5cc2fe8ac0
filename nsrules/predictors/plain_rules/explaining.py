"""The reasons for a score under plain rules: each rule with its number of paths and its best ones, and the priors."""

from functools import partial

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.graph.steps import end_features
from nsrules.predictors.plain_rules.counts import masses_of_facts
from nsrules.predictors.plain_rules.listing import prior_atom, prior_texts
from nsrules.predictors.plain_rules.paths import Path, best_paths
from nsrules.predictors.plain_rules.rules import Member, Prior, RelationRules
from nsrules.predictors.reasons import Contribution, Reason
from nsrules.rules.clauses import ARROW, EXCEPTION_ARROW, Clause
from nsrules.rules.listing import rule_id
from nsrules.util.display import counted


def _path_text(graph: Graph, path: Path) -> str:
    """Write a path as a chain, such as `ann –sister→ bea ←son– cy`."""
    text = graph.entities.shown(path.entities[0])
    for operator, entity in zip(path.operators, path.entities[1:], strict=True):
        backward, relation = divmod(operator, len(graph.relations))
        name = graph.relations.shown(relation)
        text += f" ←{name}– " if backward else f" –{name}→ "
        text += graph.entities.shown(entity)
    return text


def _rule_reason(
    graph: Graph, query: Queries, member: Member, widest: int | None, contribution: float, mass: float, wanted: int
) -> Reason:
    relation = int(query.relations[0])
    ((paths, count),) = best_paths(graph, query, member.body, widest, wanted)
    clause = Clause(relation, member.body)
    text = clause.text(graph.entities, graph.relations)
    verb = EXCEPTION_ARROW if contribution < 0 else ARROW
    how_many = "1 path" if count == 1 else f"best of {count:,} paths"
    best_path_text = _path_text(graph, paths[0])
    details = [f"{how_many}: {best_path_text}"]
    details += [f"{'then':>{len(how_many)}}: {_path_text(graph, path)}" for path in paths[1:]]
    return Reason(
        id=rule_id(text),
        rule=text,
        kind="exception" if contribution < 0 else "rule",
        contribution=contribution,
        path_count=count,
        paths=[[graph.named(fact) for fact in path.facts(graph)] for path in paths],
        path_contributions=[contribution * path.mass / mass for path in paths],
        path_rules=[Clause(relation, tuple(path.operators)).text(graph.entities, graph.relations) for path in paths],
        path_conditions=[[] for _ in paths],
        shown=[clause.text(graph.entities, graph.relations, labels=True, verb=verb), *details],
        best_path_text=best_path_text,
    )


def _prior_reason(graph: Graph, query: Queries, prior: Prior | None, feature: float, contribution: float) -> Reason:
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
    graph: Graph, query: Queries, rules: RelationRules, widest: int | None, paths: int
) -> list[Contribution]:
    """Take apart the score of one query's answer, which is a tail. Each reason cites at most so many `paths`."""
    found = []
    masses = masses_of_facts(graph, query, rules, widest)
    for member, amount, mass in zip(rules.members(), rules.contributions(masses)[0].tolist(), masses[0], strict=True):
        found.append(
            Contribution(amount, partial(_rule_reason, graph, query, member, widest, amount, float(mass), paths))
        )

    of_source, of_answer = end_features(graph, query, [prior.feature for prior in rules.priors])[0].tolist()
    for prior, at_x, at_y in zip(rules.priors, of_source, of_answer, strict=True):
        feature = at_x if prior.end == "X" else at_y
        amount = prior.weight * feature
        found.append(Contribution(amount, partial(_prior_reason, graph, query, prior, feature, amount)))
    if query.sources[0] == query.answers[0]:
        found.append(Contribution(rules.itself, partial(_prior_reason, graph, query, None, 1.0, rules.itself)))
    return [contribution for contribution in found if contribution.amount]
