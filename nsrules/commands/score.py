"""Scoring triples, and ranking a graph's own facts by doubt."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nsrules.commands.calibration import Calibration
from nsrules.commands.context import Context, Ranked, mean_log_share
from nsrules.data.asked import located_triples
from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.predictors.reasons import Fact
from nsrules.util.display import Result, Results, chance, counted, table

CONTRADICTED = "contradicted"
NO_EVIDENCE = "no evidence"
SUPPORTED = "supported"
_MEANINGS = {
    CONTRADICTED: "the rules speak against the fact, or far more for a rival",
    NO_EVIDENCE: "no rule speaks for the fact, and none clearly against it",
    SUPPORTED: "the rules speak for the fact",
}
# A rival contradicts a fact when rules speak for it, and it has a real share and far more than the fact.
_RIVAL_LOG_SHARE = math.log(0.2)
_RIVAL_LOG_LEAD = math.log(100)
_EXCEPTION_EVIDENCE = -1.0  # so much against a fact contradicts it, unless it still comes first from one end


@dataclass(frozen=True, repr=False)
class Rival:
    """A fact's best alternative, which has the same relation and another head or tail."""

    head: str
    tail: str
    share: float  # of its query's softmax


@dataclass(frozen=True, repr=False)
class Judgement(Result):
    """What the model makes of one fact."""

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
    """Judgements, which print as one table."""

    def __str__(self) -> str:
        rows = [
            [f"{fact.score:.4g}", chance(fact.probability), f"{fact.doubt:.1f}", fact.verdict, *fact.shown]
            for fact in self
        ]
        return table(["score", "probability", "doubt", "verdict", "fact", "best rival"], rows, ">>><<<")


class Doubts(Judgements):
    """A graph's own facts, the most doubtful first."""

    def text(self, top: int | None) -> str:
        """Write a table for each verdict, with its `top` most doubtful facts."""
        parts = []
        for verdict, meaning in _MEANINGS.items():
            facts = [judgement for judgement in self if judgement.verdict == verdict]
            text = f"{verdict.capitalize()} ({meaning}): {counted(len(facts), 'fact')}"
            if top and len(facts) > top:
                text += f"; the {top} most doubtful"
            if facts:
                text += f"\n{Judgements(facts[:top])}"
            parts.append(text)
        return "\n\n".join(parts)

    def __str__(self) -> str:
        return self.text(10)


def read_facts(context: Context, source: Any, reading: dict[str, Any]) -> np.ndarray:
    """Read a file or rows of triples as ids [F, 3]. All are checked before any is judged."""
    facts = []
    for place, triple in located_triples(source, reading):
        try:
            facts.append(context.fact(*triple))
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
    return np.array(facts, np.int64).reshape(-1, 3)


def _rival_lead(side: Ranked) -> np.ndarray:
    """Return the log of how many times the fact's share its rival has, or −∞ if no rule speaks for the rival."""
    return np.where(side.rival_evidence > 0, side.rival_log_share - side.log_share, -np.inf)


def _is_beaten(side: Ranked) -> np.ndarray:
    return (_rival_lead(side) >= _RIVAL_LOG_LEAD) & (side.rival_log_share >= _RIVAL_LOG_SHARE)


def _verdicts(tails: Ranked, heads: Ranked) -> list[str]:
    evidence = (tails.evidence + heads.evidence) / 2
    never_first = np.minimum(tails.rank, heads.rank) > 1
    ruled_out = (evidence <= _EXCEPTION_EVIDENCE) & never_first
    contradicted = _is_beaten(tails) | _is_beaten(heads) | ruled_out
    return np.select([contradicted, evidence > 0], [CONTRADICTED, SUPPORTED], NO_EVIDENCE).tolist()


def _rival_is_a_head(tails: Ranked, heads: Ranked) -> np.ndarray:
    """Choose the end at which each fact's rival is shown: the one that is beaten, or else the one with more lead."""
    one_is_beaten = _is_beaten(tails) != _is_beaten(heads)
    return np.where(one_is_beaten, _is_beaten(heads), _rival_lead(heads) > _rival_lead(tails))


def _rival(graph: Graph, fact: Fact, side: Ranked, row: int, is_head: bool) -> tuple[Rival | None, str]:
    """Return the rival in one `row` of a side's ranking and its text, if rules speak for it."""
    if side.rival_evidence[row] <= 0:
        return None, ""
    head, relation, tail = fact
    if is_head:
        head = side.rival[row]
    else:
        tail = side.rival[row]
    rival = Rival(graph.entities[head], graph.entities[tail], share=math.exp(side.rival_log_share[row]))
    return rival, graph.shown((head, relation, tail))


def judge(context: Context, calibration: Calibration, facts: np.ndarray) -> Judgements:
    """Judge the facts [F, 3] in their order. Each is hidden, and then asked for from both ends."""
    graph = context.graph
    tails, heads = context.rank_both_ends(facts, "Judging queries")
    probabilities = calibration.of_facts(facts, tails, heads)
    doubts = (0 - mean_log_share(tails, heads)).tolist()  # a subtraction, so that no doubt is printed as −0
    verdicts = _verdicts(tails, heads)
    holders = context.data.holders(facts)
    rival_is_a_head = _rival_is_a_head(tails, heads)

    judgements = Judgements()
    for row, fact in enumerate(facts.tolist()):
        side = heads if rival_is_a_head[row] else tails
        rival, rival_text = _rival(graph, fact, side, row, rival_is_a_head[row])
        head, relation, tail = graph.named(fact)
        judgement = Judgement(
            head=head,
            relation=relation,
            tail=tail,
            score=float(tails.score[row]),
            probability=probabilities[row],
            rank=int(tails.rank[row]),
            doubt=doubts[row],
            verdict=verdicts[row],
            known=holders[row],
            rival=rival,
            shown=(graph.shown(fact), rival_text),
        )
        judgements.append(judgement)
    return judgements


def doubt(context: Context, calibration: Calibration, relations: np.ndarray) -> Doubts:
    """Judge the graph's own facts of the `relations`, and put the most doubtful first."""
    facts = context.graph.facts
    judgements = judge(context, calibration, facts[np.isin(facts[:, 1], relations)])
    return Doubts(sorted(judgements, key=lambda judgement: -judgement.doubt))
