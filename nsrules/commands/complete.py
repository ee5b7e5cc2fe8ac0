"""The best new facts of a whole graph."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from nsrules.commands.candidates import MOST_LISTED, Candidates, Scope, candidates
from nsrules.data.splits.holdout import mirrors
from nsrules.errors import InputError
from nsrules.evaluation import check_side
from nsrules.graph import Graph, Triple
from nsrules.graph.steps import facts_of, largest_relations_first
from nsrules.predictors.context import Context
from nsrules.predictors.reasons import Citation
from nsrules.probability.calibration import Calibration
from nsrules.probability.logistic import sigmoid
from nsrules.util.display import Result, Results, chance, table
from nsrules.util.progress import Progress, log

_MIRROR_SHARE = 0.7  # of a relation's facts that must also be stored the other way round
_CITED_AT_ONCE = 2**14  # facts
_ROUNDING = 1e-15  # of a probability near 1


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
    findings: list[Triple]  # what the rule's tests found on that path: an (entity, attribute, value), or a fact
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


def _log_odds_of(probability: float) -> float:
    """Return the least log-odds that could give this probability. They are finite even for 1, which is a rounding."""
    if probability == 0:
        return -math.inf
    return math.log(probability) - math.log(1 - probability + _ROUNDING)


def _most_probable(
    context: Context, calibration: Calibration, relations: np.ndarray, top: int | None, scope: Scope, least: float
) -> Candidates:
    """Sweep the relations, and hold only the running `top` of the new facts whose probability is at `least` so high."""
    facts = context.learned_from.graph.stated.facts
    with_facts = relations[np.isin(relations, facts[:, 1])]
    in_order = largest_relations_first(facts, with_facts).tolist()  # those raise the floor soonest
    floor = _log_odds_of(least)
    parts: list[Candidates] = []
    found_count = 0
    progress = Progress("Completing relations", len(in_order))
    for relation in in_order:
        found = candidates(context, calibration, relation, scope, top, floor)
        found_count += len(found.facts)
        parts.append(found.take(sigmoid(found.log_odds) >= least))
        if top is not None:
            best = Candidates.joined(parts).best(top)
            parts = [best]
            if len(best.facts) == top:
                floor = float(best.log_odds[-1])
        elif found_count > MOST_LISTED:
            raise InputError(
                f"The list would have more than {MOST_LISTED:,} new facts. Give a higher --min-probability, choose "
                "fewer relations with --relation, or say how many facts you want with --top N."
            )
        progress.advance()
    return Candidates.joined(parts).best(top)


def _reversals(graph: Graph) -> Graph:
    """Return the triples that merely reverse a stated fact, in a relation that is mostly stored both ways."""

    def collect() -> Graph:
        parts = [np.empty((0, 3), np.int64)]
        for relation, mirror in mirrors(graph, _MIRROR_SHARE):
            heads, _, tails = facts_of(graph, mirror).T
            reversed_facts = np.column_stack([tails, np.full(len(heads), relation), heads])
            parts.append(reversed_facts[~graph.holds(reversed_facts)])
        return Graph(graph.entities, graph.relations, np.concatenate(parts))

    return graph.derived("reversals", collect)


def scope_of(context: Context, allowed: np.ndarray | None, side: str, with_mirrors: bool, heads: int | None) -> Scope:
    """Allow the facts that no split holds and that are no negatives, with `allowed` entities on their `side`.

    `heads` is the most heads to ask for each relation.
    """
    check_side(side)
    barred = context.data.known_false.facts
    if not with_mirrors:
        barred = np.concatenate([barred, _reversals(context.stated).facts])
    return Scope(
        settled=context.data.known.with_facts(barred),
        allowed_heads=None if side == "tail" else allowed,
        allowed_tails=None if side == "head" else allowed,
        most_heads=heads,
    )


def _remark_on_side(graph: Graph, relations: np.ndarray, scope: Scope) -> None:
    """Point out candidates that occur only at the other end of the relations, such as drugs as tails of `treats`."""
    heads, _, tails = graph.facts[np.isin(graph.facts[:, 1], relations)].T
    for allowed, end, other_end, own, others in (
        (scope.allowed_tails, "tail", "head", tails, heads),
        (scope.allowed_heads, "head", "tail", heads, tails),
    ):
        if allowed is not None and not np.isin(allowed, own).any() and np.isin(allowed, others).any():
            message = "No candidate is the %s of a fact of these relations, but some are the %s. Try --side %s"
            log.warning(message, end, other_end, other_end)


def _citations(context: Context, facts: np.ndarray) -> Iterator[Citation]:
    """Yield each fact's rule and path. They are found a batch at a time, as they are taken."""
    progress = Progress("Finding evidence", len(facts))
    for first in range(0, len(facts), _CITED_AT_ONCE):
        for citation in context.predictor.citations(context.graph, facts[first : first + _CITED_AT_ONCE]):
            yield citation
            progress.advance()


def complete(
    context: Context,
    calibration: Calibration,
    relations: np.ndarray,
    top: int | None,
    least: float | None,
    scope: Scope,
) -> Iterator[NewFact]:
    """Yield the `top` new facts of the `relations`, the most probable first. Evidence is found as they are taken.

    `least` is the lowest probability to give.
    """
    graph = context.graph
    if scope.allowed_heads is not None or scope.allowed_tails is not None:
        _remark_on_side(context.stated, relations, scope)
    best = _most_probable(context, calibration, relations, top, scope, least or 0)
    are_mirrors = _reversals(context.stated).holds(best.facts)
    probabilities = sigmoid(best.log_odds).tolist()

    for i, citation in enumerate(_citations(context, best.facts)):
        fact = best.facts[i].tolist()
        head, relation, tail = fact
        grounds = [*map(graph.shown, citation.path), *(finding.shown for finding in citation.findings)]
        yield NewFact(
            head=graph.entities[head],
            relation=graph.relations[relation],
            tail=graph.entities[tail],
            probability=probabilities[i],
            score=float(best.scores[i]),
            mirror=bool(are_mirrors[i]),
            rule=citation.rule,
            evidence=[graph.named(step) for step in citation.path],
            findings=[finding.named for finding in citation.findings],
            labels=(graph.entities.shown(head), graph.relations.shown(relation), graph.entities.shown(tail)),
            shown=(graph.shown(fact), " ∧ ".join(grounds)),
        )
