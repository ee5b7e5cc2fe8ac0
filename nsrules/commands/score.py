"""Scoring triples, and ranking a graph's own facts by doubt."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nsrules.commands.calibration import Calibration
from nsrules.commands.context import Context, Standing, both_ways
from nsrules.commands.predict import pair_score
from nsrules.data.asked import located_triples
from nsrules.errors import InputError
from nsrules.util.display import Result, Results, chance, counted, table

CONTRADICTED, NO_EVIDENCE, SUPPORTED = "contradicted", "no evidence", "supported"
# A rival contradicts a fact when rules speak for it, and it has a real share and far more than the fact.
_RIVAL_SHARE, _RIVAL_LEAD = math.log(0.2), math.log(100)
_EXCEPTION_EVIDENCE = -1.0


@dataclass(frozen=True, repr=False)
class Rival:
    head: str
    tail: str
    share: float  # of its query's softmax


@dataclass(frozen=True, repr=False)
class Judgement(Result):
    head: str
    relation: str
    tail: str
    score: float  # as `predict` and `explain` give it for the tail
    probability: float | None
    rank: int
    doubt: float  # −log share among the candidates, the mean of both directions; it compares across relations
    verdict: str
    known: str | None
    rival: Rival | None  # the fact with another head or tail that rules prefer most to this one, or come nearest to
    shown: tuple[str, str] = field(repr=False)  # the fact and its rival

    def __str__(self) -> str:
        return str(Judgements([self]))


class Judgements(Results[Judgement]):
    def __str__(self) -> str:
        rows = ([f"{j.score:.4g}", chance(j.probability), f"{j.doubt:.1f}", j.verdict, *j.shown] for j in self)
        return table(["score", "probability", "doubt", "verdict", "fact", "best rival"], rows, ">>><<<")


class Doubts(Judgements):
    """A graph's own facts, the most doubtful first."""

    def text(self, top: int | None) -> str:
        parts = []
        for verdict, meaning in [
            (CONTRADICTED, "the rules speak against the fact, or far more for a rival"),
            (NO_EVIDENCE, "no rule speaks for the fact, and none clearly against it"),
            (SUPPORTED, "the rules speak for the fact"),
        ]:
            facts = Judgements(j for j in self if j.verdict == verdict)
            more = f"; the {top} most doubtful" if top and len(facts) > top else ""
            parts.append(f"{verdict.capitalize()} ({meaning}): {counted(len(facts), 'fact')}{more}")
            if facts:
                parts[-1] += f"\n{Judgements(facts[:top])}"
        return "\n\n".join(parts)

    def __str__(self) -> str:
        return self.text(10)


def read_facts(context: Context, source: Any, reading: dict[str, Any]) -> np.ndarray:
    facts = []
    for place, triple in located_triples(source, reading):
        try:
            facts.append(context.fact(*triple))
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
    return np.array(facts, np.int64).reshape(-1, 3)


def _lead(standing: Standing) -> np.ndarray:
    return np.where(standing.rival_evidence > 0, standing.rival_log_share - standing.log_share, -np.inf)


def judge(context: Context, calibration: Calibration, facts: np.ndarray) -> Judgements:
    graph = context.graph
    tails, heads = both_ways(context, facts, "Judging queries")
    evidence = (tails.evidence + heads.evidence) / 2
    beaten = [(_lead(side) >= _RIVAL_LEAD) & (side.rival_log_share >= _RIVAL_SHARE) for side in (tails, heads)]
    contradicted = (
        beaten[0] | beaten[1] | ((evidence <= _EXCEPTION_EVIDENCE) & (np.minimum(tails.rank, heads.rank) > 1))
    )
    verdicts = np.select([contradicted, evidence > 0], [CONTRADICTED, SUPPORTED], NO_EVIDENCE).tolist()
    by_head = np.where(beaten[0] != beaten[1], beaten[1], _lead(heads) > _lead(tails))
    doubts, holders = (0 - pair_score(tails, heads)).tolist(), context.data.holders(facts)

    judgements, probabilities = Judgements(), calibration.of_facts(facts, tails, heads)
    for i, fact in enumerate(facts.tolist()):
        side, rival, shown = heads if by_head[i] else tails, None, ""
        if side.rival_evidence[i] > 0:
            other = (side.rival[i], *fact[1:]) if by_head[i] else (*fact[:2], side.rival[i])
            rival, shown = Rival(*graph.named(other)[::2], math.exp(side.rival_log_share[i])), graph.shown(other)
        figures = float(tails.score[i]), probabilities[i], int(tails.rank[i]), doubts[i]
        judgements.append(
            Judgement(*graph.named(fact), *figures, verdicts[i], holders[i], rival, (graph.shown(fact), shown))
        )
    return judgements


def doubt(context: Context, calibration: Calibration, relations: np.ndarray) -> Doubts:
    facts = context.graph.facts
    return Doubts(sorted(judge(context, calibration, facts[np.isin(facts[:, 1], relations)]), key=lambda j: -j.doubt))
