"""Explaining a rulebook's score: one reason per rule that has a path to the answer, and one for the prior."""

import math
from functools import partial

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.profiles import hidden_features
from nsrules.graph.queries import Queries
from nsrules.learners.signed_drum.patterns import pattern_text
from nsrules.learners.signed_drum.sections import RulebookSection
from nsrules.predictors.chains import ChainRule
from nsrules.predictors.reasons import Contribution, Reason, open_fact_text, prior_contribution, rule_reason
from nsrules.predictors.subgraph import Subgraph
from nsrules.util.display import counted

_PRIOR_TERMS_SHOWN = 3


def rule_contributions(
    subgraph: Subgraph, section: RulebookSection, amounts: list[float], paths: int
) -> list[Contribution]:
    """Pair each rule's non-zero contribution, in `amounts`, with a reason that cites at most `paths` paths."""
    contributions = []
    for index, amount in enumerate(amounts):
        if amount:
            make_reason = partial(_rule_reason, subgraph, section.rules[index], index + 1, amount, paths)
            contributions.append(Contribution(amount, make_reason))
    return contributions


def _rule_reason(subgraph: Subgraph, rule: ChainRule, number: int, amount: float, paths: int) -> Reason:
    graph = subgraph.graph
    kind = "exception" if amount < 0 else "rule"
    with_names = f"{kind} {number}: {pattern_text(graph, rule, labels=False)}"
    with_labels = f"{kind} {number}: {pattern_text(graph, rule, labels=True)}"
    mass = math.expm1(amount / rule.weight) / rule.gain  # from amount = weight · log(1 + gain · mass)
    return rule_reason(graph, with_names, with_labels, amount, subgraph.cited_paths(rule, paths, mass))


def _answer_features(graph: Graph, query: Queries) -> np.ndarray:
    """Return the prior's features [4R] of a query's answer, after hiding: has each operator, then the log degrees."""
    degrees = graph.degrees(query.answers[0], np.arange(graph.stay))
    features = np.concatenate([degrees > 0, np.log1p(degrees)])
    changed, changes = hidden_features(graph, query.hidden_fans(graph))  # last axis: at the source, at the answer
    ends = [0, 1] if query.sources[0] == query.answers[0] else [1]
    np.add.at(features, changed[0][:, ends], changes[0][:, ends])
    return features


def prior_of_answer(graph: Graph, section: RulebookSection, query: Queries) -> Contribution:
    """Return the prior's contribution to the score of a query's answer, with its largest terms described in words."""
    answer = graph.entities.shown(query.answers[0])
    features = _answer_features(graph, query)
    degrees = np.expm1(features[graph.stay :]).round()

    by_operator: dict[int, float] = {}
    for feature, weight in section.prior.items():
        operator = feature % graph.stay
        by_operator[operator] = by_operator.get(operator, 0) + weight * features[feature]
    terms = []
    for operator, value in by_operator.items():
        if degrees[operator]:
            facts = counted(int(degrees[operator]), "fact")
            terms.append((value, f"{facts} {open_fact_text(graph, operator, answer)}"))
    if query.sources[0] == query.answers[0]:
        terms.append((section.itself, "it is the asked entity itself"))

    total = float(sum(value for value, _ in terms))
    largest = sorted(terms, key=lambda term: -abs(term[0]))[:_PRIOR_TERMS_SHOWN]
    details = [f"{value:+.2f}  {text}" for value, text in largest]
    return prior_contribution(total, [f"prior: what kind of entity {answer} is", *details])
