"""The best new facts of a whole graph."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np
from scipy.special import expit

from nsrules.commands.calibration import FEWEST_FACTS, Calibration
from nsrules.commands.candidates import candidates
from nsrules.commands.context import Context
from nsrules.commands.logistic import Logistic
from nsrules.data.holdout import mirrors
from nsrules.errors import InputError
from nsrules.graph import Triple, encode
from nsrules.util.display import Result, Results, chance, table
from nsrules.util.progress import Progress

_MIRROR_SHARE = 0.7
_CALIBRATION_QUERIES = 20_000


@dataclass(frozen=True, repr=False)
class NewFact(Result):
    head: str
    relation: str
    tail: str
    probability: float | None
    plausibility: float
    score: float
    mirror: bool  # the graph holds the same fact the other way round
    rule: str  # the strongest path of the top rule, as a Horn clause
    evidence: list[Triple]
    labels: Triple
    shown: tuple[str, str] = field(repr=False)  # the fact and its evidence

    def __str__(self) -> str:
        return str(NewFacts([self]))


class NewFacts(Results[NewFact]):
    def __str__(self) -> str:
        rows = (
            [chance(f.probability), f"{f.plausibility:.3f}", f.shown[0] + " (mirror)" * f.mirror, f.shown[1]]
            for f in self
        )
        return table(["probability", "plausibility", "new fact", "evidence"], rows, ">><<")


def _fit_probability(calibration: Calibration, relations: np.ndarray) -> Logistic | None:
    """From plausibility to the share of candidates that are validation facts, on a sweep of the training graph."""
    context, parts = calibration.training, []
    if np.isin(context.data.valid[:, 1], relations).sum() < FEWEST_FACTS:  # too few of these: learn it from all
        relations = context.learned
    relations = relations[np.isin(relations, context.graph.facts[:, 1])]
    progress = Progress("Calibrating on relations", len(relations))
    for relation in relations if len(calibration.held_out("valid")) >= FEWEST_FACTS else ():
        facts, _, odds, stands_for = candidates(context, relation, max(20, _CALIBRATION_QUERIES // len(relations)))
        usable, true = calibration.labels(facts)
        parts.append((odds[usable], true, np.full(len(true), stands_for)))
        progress.advance()
    if sum(true.sum() for _, true, _ in parts) < FEWEST_FACTS / 3:
        calibration.say_why_not()
        return None
    odds, true, counts = map(np.concatenate, zip(*parts, strict=True))
    return Logistic.fit(odds[:, None], true, counts, bends=3 if true.sum() > 300 else 0)


def _top_path(context: Context, fact: tuple[int, int, int]) -> tuple[str, list[Triple]]:
    """The strongest path of the top rule, as a clause and as facts, passing over those with a detour."""
    reasons = (make() for contribution, make in context.reasons(fact, paths=4) if contribution > 0)
    found = (pair for reason in islice(reasons, 4) for pair in zip(reason.path_rules, reason.paths, strict=True))
    first = next(found, ("", []))
    direct = (
        pair for pair in chain([first], found) if len({name for step in pair[1] for name in step[::2]}) > len(pair[1])
    )
    return next(direct, first) if first[1] else first


def complete(
    context: Context,
    calibration: Calibration,
    relations: np.ndarray,
    top: int | None,
    least: float | None,
    heads: int | None,
) -> Iterator[NewFact]:
    """The most plausible first. Only the running best are held, and evidence is found as each fact is taken."""
    graph, fit = context.graph, _fit_probability(calibration, relations)
    if least is not None and fit is None:
        raise InputError("This model gives no probabilities, so there is no least one to ask for. Use --top.")
    facts: np.ndarray = np.empty((0, 3), np.int64)
    scores: np.ndarray = np.empty(0)
    odds: np.ndarray = np.empty(0)
    relations = relations[np.isin(relations, graph.facts[:, 1])]
    progress = Progress("Completing relations", len(relations))
    for relation in relations:
        found = candidates(context, relation, heads)[:3]
        wanted = ~context.data.known.holds(found[0])
        if fit and least:
            wanted &= expit(fit.log_odds(found[2][:, None])) >= least
        facts, scores, odds = (
            np.concatenate([old, new[wanted]]) for old, new in zip((facts, scores, odds), found, strict=True)
        )
        best = np.argsort(-odds, kind="stable")[:top]
        facts, scores, odds = facts[best], scores[best], odds[best]
        progress.advance()

    is_mirror = np.zeros(len(facts), bool)
    for relation, mirror in mirrors(graph, _MIRROR_SHARE):
        reversed_facts = np.c_[facts[:, 2], np.full(len(facts), mirror), facts[:, 0]]
        is_mirror |= (facts[:, 1] == relation) & graph.holds(reversed_facts)

    progress = Progress("Finding evidence", len(facts))
    probabilities = expit(fit.log_odds(odds[:, None])).tolist() if fit else [None] * len(facts)
    for i, (head, relation, tail) in enumerate(facts.tolist()):
        fact = head, relation, tail
        rule, path = _top_path(context, fact)
        evidence = " ∧ ".join(map(graph.shown, encode(path, graph.entities, graph.relations)))
        yield NewFact(
            *graph.named(fact),
            probability=probabilities[i],
            plausibility=float(expit(odds[i])),
            score=float(scores[i]),
            mirror=bool(is_mirror[i]),
            rule=rule,
            evidence=path,
            labels=(graph.entities.shown(head), graph.relations.shown(relation), graph.entities.shown(tail)),
            shown=(graph.shown(fact), evidence),
        )
        progress.advance()
