"""The `score` command: scoring given triples, or listing the graph's most doubtful facts."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from nsrules.commands.labels import labels_of, with_labels
from nsrules.commands.predict import Unanswered, look_up
from nsrules.commands.regularities import Competitor
from nsrules.commands.verdicts import CONTRADICTED, NO_EVIDENCE, SUPPORTED, Assessment, Verdicts
from nsrules.data.loading import read_located_triples
from nsrules.graph import Triple
from nsrules.predictors.context import Context
from nsrules.predictors.ranked import Ranked
from nsrules.predictors.reasons import Fact
from nsrules.probability.calibration import Calibration
from nsrules.probability.logistic import sigmoid
from nsrules.util.display import Result, Results, counted, format_probability, table

MEANINGS = {
    CONTRADICTED: "the fact breaks a regularity that the graph nearly always obeys",
    NO_EVIDENCE: "a probability is too low to support the fact, but it breaks no regularity",
    SUPPORTED: "the rules favour the fact, and it breaks no regularity",
}
_FACTS_PRINTED = 10  # per verdict


@dataclass(frozen=True, repr=False)
class CompetingAnswer:
    """A fact's best competing answer: a triple with the same relation and another head or tail."""

    head: str
    tail: str
    share: float | None  # its softmax probability among the query's candidates; None if it is in the graph


@dataclass(frozen=True, repr=False)
class Judgement(Result):
    """The score, probability and verdict of one triple."""

    head: str
    relation: str
    tail: str
    score: float  # as `predict` and `explain` give it for the tail
    probability: float
    checked_probability: float | None  # P(true), calibrated on the validation facts and negatives, if there are any
    rank: int  # among the tails that are neither stated nor known to be false
    doubt: float  # what the graph's own facts are sorted by
    verdict: str
    reason: str | None  # the regularity that a contradicted fact breaks
    known: str | None
    rival: CompetingAnswer | None
    shown: str = field(repr=False)
    labels: Triple = field(repr=False)
    error: ClassVar[None] = None  # lets callers tell it from an `Unanswered` row

    def to_dict(self) -> dict[str, Any]:
        # The generic conversion would take longer than scoring the whole graph does.
        figures = vars(self).copy()
        del figures["shown"], figures["labels"]
        if self.rival is not None:
            figures["rival"] = vars(self.rival).copy()
        return figures

    def rows(self) -> list[dict[str, Any]]:
        return [with_labels(self.to_dict(), self.labels)]

    def __str__(self) -> str:
        return _table([self])


class Judgements(Results[Judgement | Unanswered]):
    """Judgements, which print as one table. Rows with unknown names are listed under it."""

    def judged(self) -> list[Judgement]:
        """Return the rows that have no `error`."""
        return [row for row in self if isinstance(row, Judgement)]

    def __str__(self) -> str:
        judged = self.judged()
        lines = [str(row) for row in self if isinstance(row, Unanswered)]
        if judged or not lines:
            lines.insert(0, _table(judged))
        return "\n".join(lines)


def _table(facts: list[Judgement]) -> str:
    has_checked = any(fact.checked_probability is not None for fact in facts)
    figures = ["score", "probability", "checked", "doubt"] if has_checked else ["score", "probability", "doubt"]
    reason_heading = "reason" if any(fact.reason for fact in facts) else ""
    rows = []
    for fact in facts:
        cells = {
            "score": f"{fact.score:.4g}",
            "probability": format_probability(fact.probability),
            "checked": format_probability(fact.checked_probability),
            "doubt": f"{fact.doubt:.1f}",
        }
        text = fact.shown
        if fact.known == "negatives":
            text += " (known to be false)"
        rows.append([*(cells[figure] for figure in figures), fact.verdict, text, fact.reason or ""])
    return table([*figures, "verdict", "fact", reason_heading], rows, ">" * len(figures) + "<<<")


class Doubts(Judgements):
    """The judgements of a graph's own facts, the most doubtful first."""

    def __init__(self, judgements: Iterable[Judgement], totals: Counter[str]) -> None:
        """The list may hold only some facts of each verdict, so `totals` gives the full count per verdict."""
        super().__init__(judgements)
        self.totals = totals

    def text(self, top: int | None) -> str:
        """Format one table per verdict, with its `top` most doubtful facts."""
        parts = []
        for verdict, meaning in MEANINGS.items():
            facts = [judgement for judgement in self.judged() if judgement.verdict == verdict][:top]
            text = f"{verdict.capitalize()} ({meaning}): {counted(self.totals[verdict], 'fact')}"
            if len(facts) < self.totals[verdict]:
                text += f"; the {len(facts)} most doubtful"
            if facts:
                text += f"\n{_table(facts)}"
            parts.append(text)
        return "\n\n".join(parts)

    def __str__(self) -> str:
        return self.text(_FACTS_PRINTED)


def read_facts(context: Context, source: Any, reading: dict[str, Any]) -> list[Fact | Unanswered]:
    """Read a file or rows of triples as ids. A row with an unknown name is kept as `Unanswered`."""
    return look_up(context, read_located_triples(source, reading))


def _competing_tails(facts: np.ndarray, ranked: Ranked) -> list[Competitor | None]:
    """Return each fact's best competing tail, or None if no rule favours that one."""
    competing = np.column_stack([facts[:, :2], ranked.rival]).tolist()
    shares = np.exp(ranked.rival_log_share).tolist()
    has_evidence = (ranked.rival_evidence > 0).tolist()
    return [Competitor(fact, shares[i]) if has_evidence[i] else None for i, fact in enumerate(competing)]


def _judgements(assessment: Assessment, verdicts: Verdicts, rows: np.ndarray) -> list[Judgement]:
    """Return the judgements of the facts in the given `rows` of the `assessment`, in that order."""
    graph = assessment.context.graph
    facts = assessment.facts[rows]
    ranked = assessment.ranked(rows)
    scores = ranked.score.tolist()
    ranks = ranked.rank.tolist()
    probabilities = sigmoid(assessment.log_odds[rows]).tolist()
    doubts = assessment.doubts[rows].tolist()
    checked = (
        [None] * len(rows)
        if assessment.checked_log_odds is None
        else sigmoid(assessment.checked_log_odds[rows]).tolist()
    )
    names = verdicts.names[rows].tolist()
    breaches = [verdicts.breaches.get(row) for row in rows.tolist()]
    holders = assessment.context.data.holders(facts)
    competing_tails = _competing_tails(facts, ranked)

    judgements = []
    for i, (fact, breach) in enumerate(zip(facts.tolist(), breaches, strict=True)):
        rival = None
        competitor = competing_tails[i]
        if breach and breach.competitor:
            competitor = breach.competitor
        if competitor:
            rival_head, _, rival_tail = graph.named(competitor.fact)
            rival = CompetingAnswer(rival_head, rival_tail, competitor.share)
        head, relation, tail = graph.named(fact)
        judgement = Judgement(
            head=head,
            relation=relation,
            tail=tail,
            score=scores[i],
            probability=probabilities[i],
            checked_probability=checked[i],
            rank=ranks[i],
            doubt=doubts[i],
            verdict=names[i],
            reason=breach.reason if breach else None,
            known=holders[i],
            rival=rival,
            shown=graph.shown(fact),
            labels=labels_of(graph, fact),
        )
        judgements.append(judgement)
    return judgements


def judge(context: Context, calibration: Calibration, rows: Sequence[Fact | Unanswered]) -> Judgements:
    """Judge the facts in order, and keep `Unanswered` rows in place. A fact that is in the graph is hidden first."""
    facts = np.array([row for row in rows if not isinstance(row, Unanswered)], np.int64).reshape(-1, 3)
    assessment = Assessment(context, calibration, facts, ranks_all=True)
    judged = iter(_judgements(assessment, assessment.verdicts(), np.arange(len(facts))))
    return Judgements(row if isinstance(row, Unanswered) else next(judged) for row in rows)


def doubt(context: Context, calibration: Calibration, relations: np.ndarray, top: int | None) -> Doubts:
    """Judge the graph's own facts of the `relations`, and keep the `top` most doubtful of each verdict."""
    facts = context.stated.facts
    assessment = Assessment(context, calibration, facts[np.isin(facts[:, 1], relations)], ranks_all=top is None)
    verdicts = assessment.verdicts()
    order = np.argsort(-assessment.doubts, kind="stable")
    is_kept = np.zeros(len(order), bool)
    totals: Counter[str] = Counter()
    for verdict in MEANINGS:
        places = np.flatnonzero(verdicts.names[order] == verdict)
        is_kept[places[:top]] = True
        totals[verdict] = len(places)
    return Doubts(_judgements(assessment, verdicts, order[is_kept]), totals)
