"""Every contribution to one fact's score, for each kind of model."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from nsrules.commands.context import Context
from nsrules.graph import Graph, Triple
from nsrules.graph.paths import Body, Paths
from nsrules.graph.profiles import hidden_features
from nsrules.graph.queries import NONE, Queries
from nsrules.kernels.bodies import count_paths
from nsrules.predictors.attention import Attention
from nsrules.predictors.mined import MinedRules, rules_combined
from nsrules.predictors.reasoner import UNREACHED, Reasoner
from nsrules.predictors.rulebook.patterns import pattern_text, prior_term_text
from nsrules.predictors.rulebook.rulebook import Rule, Rulebook, Step
from nsrules.predictors.subgraph import Corridor, Path
from nsrules.rules import clauses
from nsrules.rules.clauses import Clause, chain_clause
from nsrules.util.display import Result, counted

Fact = tuple[int, int, int]


@dataclass(frozen=True, repr=False)
class Reason(Result):
    rule: str
    kind: str  # "rule", "exception" or "prior"
    contribution: float
    paths: list[list[Triple]]  # the strongest first; each fact as it stands in the graph
    path_contributions: list[float]  # the rule's contribution is shared among all its paths by their mass
    path_rules: list[str]  # each path as a Horn clause
    shown: list[str] = field(repr=False)  # a heading, then details
    # For each path, the conditions that it meets: a fact with one end left open, and the factor on the path's mass.
    path_conditions: list[list[dict[str, Any]]] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.contribution:+9.4g}  " + f"\n{' ' * 13}".join(self.shown)


# A contribution, and the way to its reason: finding paths is left until the reason is wanted.
Offer = tuple[float, Callable[[], Reason]]


def offers(context: Context, fact: Fact, paths: int) -> Iterator[Offer]:
    """The largest in size first."""
    scorer, graph = context.scorer, context.graph
    query = Queries.ask(*fact).hiding(graph)
    if isinstance(scorer, Attention):
        return _by_body(scorer, graph, query, paths)
    if isinstance(scorer, MinedRules):
        return _by_confidence(scorer, graph, query)
    found = (
        _by_rule(scorer, graph, query, paths)
        if isinstance(scorer, Rulebook)
        else _by_weight(scorer, graph, query, paths)
    )
    return iter(sorted(found, key=lambda offer: -abs(offer[0])))


def _reason(
    graph: Graph,
    texts: Sequence[str],
    contribution: float,
    paths: Sequence[tuple[Clause, list[Fact], float]],
    conditions: Sequence[list[tuple[int, int, float]]] = (),
) -> Reason:
    """`texts` are the rule with names and with labels. Each path comes with its clause and its share."""
    shares, conditions = [share for _, _, share in paths], conditions or [[] for _ in paths]
    details = [
        f"{share:4.0%}  {' ∧ '.join(map(graph.shown, facts))}"
        + "".join(f"; ×{factor:.2g} for {prior_term_text(graph, k, graph.entities.shown(e))}" for e, k, factor in met)
        for (_, facts, share), met in zip(paths, conditions, strict=True)
        if facts and (share >= 0.005 or share == shares[0])
    ]
    if sum(shares) < 0.995:
        details.append(f"{1 - sum(shares):4.0%}  other paths")
    return Reason(
        rule=texts[0],
        kind="exception" if contribution < 0 else "rule",
        contribution=contribution,
        paths=[list(map(graph.named, facts)) for _, facts, _ in paths],
        path_contributions=[contribution * share for share in shares],
        path_rules=[clause.text(graph.entities, graph.relations) for clause, _, _ in paths],
        shown=[texts[1], *details],
        path_conditions=[[_condition(graph, *condition) for condition in met] for met in conditions],
    )


def _condition(graph: Graph, entity: int, operator: int, factor: float) -> dict[str, Any]:
    head, relation, tail = graph.as_fact(graph.entities[entity], operator, None)
    return {"head": head, "relation": graph.relations[relation], "tail": tail, "factor": factor}


def _texts(graph: Graph, clause: Clause) -> list[str]:
    return [clause.text(graph.entities, graph.relations, labels) for labels in (False, True)]


def _shared(graph: Graph, relation: int, paths: list[Path], mass: float) -> list[tuple[Clause, list[Fact], float]]:
    found = []
    for path in paths:
        sources, body, targets = (array.tolist() for array in graph.edge(list(path.edges)))
        found.append(
            (chain_clause(relation, tuple(body)), list(map(graph.as_fact, sources, body, targets)), path.mass / mass)
        )
    return found


def _body_reason(
    graph: Graph, corridor: Corridor, relation: int, paths: int, body: Body, contribution: float, count: float
) -> Reason:
    strongest = corridor.strongest_paths(Rule(1, 1, tuple(Step({k: 1}) for k in body) or (Step({}, stay=1),)), paths)
    return _reason(
        graph, _texts(graph, chain_clause(relation, body)), contribution, _shared(graph, relation, strongest, count)
    )


def _by_body(attention: Attention, graph: Graph, query: Queries, paths: int) -> Iterator[Offer]:
    """DRUM and Neural-LP are sums over bodies: weight × paths × this query's normalisers."""
    corridor, automaton = Corridor(graph, query, Paths(attention.length)), attention.automaton_for(graph, query)
    for body, mass in corridor.bodies(automaton):
        yield (
            mass,
            partial(
                _body_reason, graph, corridor, int(query.relations[0]), paths, body, mass, mass / automaton.weight(body)
            ),
        )


def _by_weight(reasoner: Reasoner, graph: Graph, query: Queries, paths: int) -> Iterator[Offer]:
    """RNNLogic: weight × paths for each rule, and the entity's bias."""
    relation, tail = int(query.relations[0]), int(query.answers[0])
    bodies, weights = reasoner.paths.bodies(graph, relation)
    counts = count_paths(graph, query, bodies, query.answers[None])
    corridor = Corridor(graph, query, Paths(max(1, bodies.shape[1] - 1)))
    for m in np.flatnonzero(counts):
        body, count = tuple(bodies[m][bodies[m] != NONE].tolist()), float(counts[0, 0, m])
        contribution = float(weights[m]) * count
        yield contribution, partial(_body_reason, graph, corridor, relation, paths, body, contribution, count)
    if bias := float(reasoner.bias_in(graph)[tail]) + UNREACHED * (not counts.any()):
        remark = "" if counts.any() else ", unreached"
        heading = f"prior: how readily {graph.entities.shown(tail)} answers any query{remark}"
        yield bias, partial(Reason, "prior", "prior", bias, [], [], [], [heading])


def _by_confidence(mined: MinedRules, graph: Graph, query: Queries) -> Iterator[Offer]:
    """Under max, the best rule is the score and others break ties. Under noisy-or, each takes a share of the rest."""
    source, relation, target = (int(array[0]) for array in (query.sources, query.relations, query.answers))

    def make(clause: Clause, confidence: float, contribution: float) -> Reason:
        ends = (source, target) if clause.head == relation else (target, source)
        path = clauses.grounding(graph, clause, *ends, mined.identity, query)
        plain, shown = _texts(graph, clause)
        facts = clauses.path_facts(graph, clause.body, path)
        return _reason(graph, [plain, f"{shown}   (confidence {confidence:.3g})"], contribution, [(clause, facts, 1.0)])

    left, combined = 1.0, rules_combined(mined.aggregation) or 1
    for index, (clause, confidence) in enumerate(mined.fired(graph, query)):
        contribution = left * confidence * (index < combined)
        left -= contribution
        yield contribution, partial(make, clause, confidence, contribution)


def _by_rule(rulebook: Rulebook, graph: Graph, query: Queries, paths: int) -> Iterator[Offer]:
    relation, rng = int(query.relations[0]), np.random.default_rng(0)
    contributions = rulebook.draw(graph, query, query.answers[:, None], 0, rng)[0][0, 0].tolist()
    corridor = Corridor(graph, query, rulebook.paths(query.relations))
    for index, contribution in enumerate(contributions):

        def make(index: int = index, contribution: float = contribution) -> Reason:
            rule = rulebook.section(relation).rules[index]
            strongest = corridor.strongest_paths(rule, paths)
            name = f"{'exception' if contribution < 0 else 'rule'} {index + 1}: "
            texts = [name + pattern_text(graph, rule, labels) for labels in (False, True)]
            mass = math.expm1(contribution / rule.weight) / rule.gain
            met = [corridor.conditions_met(rule, path) for path in strongest]
            return _reason(graph, texts, contribution, _shared(graph, relation, strongest, mass), met)

        if contribution:
            yield contribution, make
    prior = _prior(rulebook, graph, query)
    if prior.contribution:
        yield prior.contribution, lambda: prior


def _prior(rulebook: Rulebook, graph: Graph, query: Queries) -> Reason:
    section, tail = rulebook.section(query.relations[0]), int(query.answers[0])
    degrees = graph.degrees(np.array(tail), np.arange(graph.stay))
    features = np.r_[degrees > 0, np.log1p(degrees)]
    ends = [0, 1] if query.sources[0] == tail else [1]
    np.add.at(features, *(array[0][:, ends] for array in hidden_features(graph, query)))
    degrees = np.expm1(features[graph.stay :]).round()

    by_operator: dict[int, float] = {}
    for feature, weight in section.prior.items():
        by_operator[feature % graph.stay] = by_operator.get(feature % graph.stay, 0) + weight * features[feature]
    terms = [
        (value, f"{counted(int(degrees[k]), 'fact')} {prior_term_text(graph, k, graph.entities.shown(tail))}")
        for k, value in by_operator.items()
        if degrees[k]
    ]
    if query.sources[0] == tail:
        terms.append((section.itself, "it is the asked entity itself"))
    details = [f"{value:+.2f}  {text}" for value, text in sorted(terms, key=lambda term: -abs(term[0]))[:3]]
    heading = f"prior: what kind of entity {graph.entities.shown(tail)} is"
    return Reason("prior", "prior", float(sum(value for value, _ in terms)), [], [], [], [heading, *details])
