"""The rules behind one score, each with its contribution and its strongest paths of real facts."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nsrules.display import Result, counted
from nsrules.graph import Graph, Triple
from nsrules.profiles import hidden_features
from nsrules.queries import Queries
from nsrules.rules.attention import Attention
from nsrules.rules.automaton import Automaton
from nsrules.rules.corridor import Corridor, Path
from nsrules.rules.horn import clause
from nsrules.rules.patterns import pattern_text, prior_term_text
from nsrules.rules.rulebook import Rulebook
from nsrules.tasks.context import Context

ENOUGH = 0.05  # of the score, that the remainder may be by default
_MOST_BODIES = 2000  # by default; on a dense graph there can be millions


@dataclass(frozen=True, repr=False)
class Reason(Result):
    rule: str
    kind: str  # "rule", "exception" or "prior"
    contribution: float
    paths: list[list[Triple]]  # the strongest first; each fact as it stands in the graph
    path_contributions: list[float]  # the rule's contribution is shared among all its paths by their mass
    path_rules: list[str]  # each path as a Horn clause
    shown: list[str] = field(repr=False)  # a heading, then details

    def __str__(self) -> str:
        return f"{self.contribution:+9.4g}  " + f"\n{' ' * 13}".join(self.shown)


@dataclass(frozen=True, repr=False)
class Explanation(Result):
    head: str
    relation: str
    tail: str
    known: str | None
    score: float
    rank: int  # among the tails that the graph does not hold
    remainder: float  # score − Σ contributions
    reasons: list[Reason]
    shown: str = field(repr=False)

    def rows(self) -> list[dict[str, Any]]:
        return [reason.to_dict() for reason in self.reasons]

    def __str__(self) -> str:
        known = {None: "", "graph": "; in the graph, and hidden for this"}.get(
            self.known, f"; in the {self.known} split"
        )
        lines = [
            f"{self.shown}: score {self.score:.4g}, rank {self.rank:,} among the candidate tails{known}",
            *map(str, self.reasons),
        ]
        if not any(reason.paths for reason in self.reasons) and abs(self.remainder) < 1e-9:
            lines.append(f"{'':11}No rule has a path between the two.")
        return "\n".join([*lines, f"{self.remainder if abs(self.remainder) > 1e-9 else 0:+9.4g}  remainder"])


# A contribution, and the way to its reason: finding paths is left until the reason is wanted.
Offer = tuple[float, Callable[[], Reason]]


def explain(
    context: Context, fact: tuple[int, int, int], top: int | None, paths: int, whole: bool = False
) -> Explanation:
    """The `top` largest contributions, or all if `whole`, or else as many as leave a small remainder."""
    graph, query = context.graph, Queries.ask(*fact)
    standing = context.standing(query)
    score = remainder = float(standing.score[0])
    reasons: list[Reason] = []
    for contribution, make_reason in offers(context, fact, paths):
        enough = reasons and (abs(remainder) <= ENOUGH * abs(score) or len(reasons) == _MOST_BODIES)
        # A large contribution is shown even when a later one happens to cancel it.
        if len(reasons) == top or (not top and not whole and enough and abs(contribution) <= ENOUGH * abs(score)):
            break
        reasons.append(make_reason())
        remainder -= contribution
    known = context.data.holders(np.array([fact]))[0]
    return Explanation(*graph.named(fact), known, score, int(standing.rank[0]), remainder, reasons, graph.shown(fact))


def offers(context: Context, fact: tuple[int, int, int], paths: int) -> Iterator[Offer]:
    """Every contribution to the fact's score, the largest in size first."""
    query = Queries.ask(*fact).hiding(context.graph)
    if isinstance(context.scorer, Rulebook):
        return iter(sorted(_by_rule(context.scorer, context.graph, query, paths), key=lambda offer: -abs(offer[0])))
    return _by_body(context.scorer, context.graph, query, paths)


def _reason(
    graph: Graph, relation: int, rule: str, heading: str, contribution: float, paths: list[Path], mass: float
) -> Reason:
    facts = [
        [graph.as_fact(graph.sources[e], graph.operators[e], graph.targets[e]) for e in path.edges] for path in paths
    ]
    shares = [path.mass / mass for path in paths]
    details = [
        f"{share:4.0%}  {' ∧ '.join(map(graph.shown, path)) or 'the two are one entity'}"
        for share, path in zip(shares, facts, strict=True)
        if share >= 0.005 or share == shares[0]
    ]
    if sum(shares) < 0.995:
        details.append(f"{1 - sum(shares):4.0%}  other paths")
    return Reason(
        rule=rule,
        kind="exception" if contribution < 0 else "rule",
        contribution=contribution,
        paths=[list(map(graph.named, path)) for path in facts],
        path_contributions=[contribution * share for share in shares],
        path_rules=[
            clause(graph, graph.relations[relation], tuple(graph.operators[list(p.edges)].tolist())) for p in paths
        ],
        shown=[heading, *details],
    )


def _by_body(attention: Attention, graph: Graph, query: Queries, paths: int) -> Iterator[Offer]:
    """DRUM and Neural-LP are sums over bodies: weight × paths × this query's normalisers."""
    relation, corridor = int(query.relations[0]), Corridor(graph, query, attention.length)
    automaton = attention.automaton_for(graph, query)
    for body, mass in corridor.bodies(automaton):

        def make(body: tuple[int, ...] = body, mass: float = mass) -> Reason:
            strongest = corridor.strongest_paths(Automaton.of_body(body, graph.operator_count), paths)
            rule, heading = (
                clause(graph, graph.relations[relation], body),
                clause(graph, graph.relations.shown(relation), body, True),
            )
            return _reason(graph, relation, rule, heading, mass, strongest, mass / automaton.weight(body))

        yield mass, make


def _by_rule(rulebook: Rulebook, graph: Graph, query: Queries, paths: int) -> Iterator[Offer]:
    relation, walked = int(query.relations[0]), rulebook.walk(graph, query)
    masses = walked.states[-1][walked.frontier.answer_rows[0]].tolist()
    corridor = Corridor(graph, query, walked.frontier.length, rulebook.damping, rulebook.no_return)
    for index, rule in enumerate(rulebook.section(relation).rules):
        contribution = rule.weight * math.log1p(rule.gain * masses[index])

        def make(index: int = index, contribution: float = contribution) -> Reason:
            rule = rulebook.section(relation).rules[index]
            strongest = corridor.strongest_paths(
                Automaton.of(np.delete(rule.attention(range(graph.stay)), -2, axis=1)[None]), paths
            )
            name = f"{'exception' if contribution < 0 else 'rule'} {index + 1}: "
            text, heading = name + pattern_text(graph, rule, False), name + pattern_text(graph, rule, True)
            return _reason(graph, relation, text, heading, contribution, strongest, masses[index])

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
