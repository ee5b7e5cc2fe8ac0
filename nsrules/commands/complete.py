"""The best new facts of a whole graph."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from nsrules.commands.calibration import Calibration
from nsrules.commands.candidates import Candidates, candidates
from nsrules.commands.context import Context
from nsrules.commands.logistic import sigmoid
from nsrules.data.holdout import mirrors
from nsrules.graph import Graph, Triple, encode
from nsrules.predictors.reasons import Fact
from nsrules.util.display import Result, Results, chance, table
from nsrules.util.progress import Progress

_MIRROR_SHARE = 0.7  # of a relation's facts that must also be stored the other way round
_PATHS_SEARCHED = 4  # for one without a detour


@dataclass(frozen=True, repr=False)
class NewFact(Result):
    """A fact that no split holds, with how likely it is and why."""

    head: str
    relation: str
    tail: str
    probability: float
    score: float
    mirror: bool  # the graph holds the same fact the other way round
    rule: str  # the one that contributes most, as a Horn clause
    evidence: list[Triple]
    labels: Triple
    shown: tuple[str, str] = field(repr=False)  # the fact and its evidence

    def __str__(self) -> str:
        return str(NewFacts([self]))


class NewFacts(Results[NewFact]):
    """New facts, which print as one table."""

    def __str__(self) -> str:
        rows = []
        for fact in self:
            text, evidence = fact.shown
            if fact.mirror:
                text += " (mirror)"
            rows.append([chance(fact.probability), text, evidence])
        return table(["probability", "new fact", "evidence"], rows, "><<")


def _with_facts(graph: Graph, relations: np.ndarray) -> np.ndarray:
    """Keep the relations that have some fact in the graph."""
    return relations[np.isin(relations, graph.facts[:, 1])]


def _most_probable(
    context: Context, calibration: Calibration, relations: np.ndarray, top: int | None, heads: int | None, least: float
) -> Candidates:
    """Sweep the relations, and hold only the running `top` of the new facts whose probability is at `least` so high."""
    relations = _with_facts(context.graph, relations)
    best = Candidates.none()
    progress = Progress("Completing relations", len(relations))
    for relation in relations:
        found = candidates(context, calibration, relation, heads)
        wanted = ~context.data.known.holds(found.facts)
        wanted &= sigmoid(found.log_odds) >= least
        best = best.followed_by(found.take(wanted))
        best = best.take(np.argsort(-best.log_odds, kind="stable")[:top])
        progress.advance()
    return best


def _are_mirrors(graph: Graph, facts: np.ndarray) -> np.ndarray:
    """Say which facts merely reverse a known one, in a relation that is mostly stored both ways."""
    heads, relations, tails = facts.T
    are_mirrors = np.zeros(len(facts), bool)
    for relation, mirror in mirrors(graph, _MIRROR_SHARE):
        reversed_facts = np.column_stack([tails, np.full(len(facts), mirror), heads])
        are_mirrors |= (relations == relation) & graph.holds(reversed_facts)
    return are_mirrors


def _has_detour(path: list[Triple]) -> bool:
    """Say whether a path passes some entity twice."""
    entities = {entity for head, _, tail in path for entity in (head, tail)}
    return len(entities) <= len(path)


def _top_path(context: Context, fact: Fact) -> tuple[str, list[Triple]]:
    """Return the rule that contributes most to a fact, and its strongest path. One without a detour is preferred.

    Where that rule is a pattern and no Horn rule, the path's own clause stands for it.
    """
    for contribution in context.reasons(fact, _PATHS_SEARCHED):
        if contribution.amount > 0 and (reason := contribution.make_reason()).paths:
            direct = [place for place, path in enumerate(reason.paths) if not _has_detour(path)]
            place = direct[0] if direct else 0
            return reason.rule if reason.id else reason.path_rules[place], reason.paths[place]
    return "", []


def complete(
    context: Context,
    calibration: Calibration,
    relations: np.ndarray,
    top: int | None,
    least: float | None,
    heads: int | None,
) -> Iterator[NewFact]:
    """Yield the `top` new facts of the `relations`, the most probable first. Evidence is found as each is taken.

    `least` is the lowest probability to give, and `heads` the most heads to ask for each relation.
    """
    graph = context.graph
    best = _most_probable(context, calibration, relations, top, heads, least or 0)
    are_mirrors = _are_mirrors(graph, best.facts)
    probabilities = sigmoid(best.log_odds).tolist()

    progress = Progress("Finding evidence", len(best.facts))
    for i, (head, relation, tail) in enumerate(best.facts.tolist()):
        fact = (head, relation, tail)
        rule, path = _top_path(context, fact)
        evidence = " ∧ ".join(map(graph.shown, encode(path, graph.entities, graph.relations)))
        yield NewFact(
            head=graph.entities[head],
            relation=graph.relations[relation],
            tail=graph.entities[tail],
            probability=probabilities[i],
            score=float(best.scores[i]),
            mirror=bool(are_mirrors[i]),
            rule=rule,
            evidence=path,
            labels=(graph.entities.shown(head), graph.relations.shown(relation), graph.entities.shown(tail)),
            shown=(graph.shown(fact), evidence),
        )
        progress.advance()
