"""The ranks of many queries' answers, each with its best competing answer."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nsrules.evaluation import answer_position
from nsrules.graph import Graph
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.scores import Logits, Scores
from nsrules.util.columns import take_rows


class Ranked(NamedTuple):
    """Each query's answer, ranked among the candidates that the graph does not already hold. All fields are [B]."""

    score: np.ndarray
    evidence: np.ndarray  # the part of the score that comes from paths
    rank: np.ndarray  # tied candidates all get the best of their ranks
    log_share: np.ndarray  # the log-softmax over the candidates
    rival: np.ndarray  # the competing answer: the best other candidate
    rival_score: np.ndarray  # −∞ where there is no other candidate
    rival_evidence: np.ndarray  # 0 where there is no other candidate
    rival_log_share: np.ndarray

    @classmethod
    def blank(cls, count: int) -> "Ranked":
        """Allocate the arrays for `count` queries, with the values of a query that has no competing answer."""
        return cls(
            score=np.zeros(count),
            evidence=np.zeros(count),
            rank=np.zeros(count, int),
            log_share=np.zeros(count),
            rival=np.zeros(count, int),
            rival_score=np.full(count, -np.inf),
            rival_evidence=np.zeros(count),
            rival_log_share=np.full(count, -np.inf),
        )

    def take(self, rows: slice | np.ndarray) -> "Ranked":
        """Return the rows of some of the queries."""
        return take_rows(self, rows)

    def put(self, rows: np.ndarray, replacement: "Ranked") -> None:
        """Overwrite the rows of some of the queries."""
        for column, values in zip(self, replacement, strict=True):
            column[rows] = values


def at_answers(
    graph: Graph, scored: Iterable[Scores], answers: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the score and the evidence of the `answers`. Those of query i are answers[starts[i] : starts[i + 1]]."""
    values = np.empty(len(answers))
    evidence = np.zeros(len(answers))
    slots = np.full(len(graph.entities), NONE)  # each entity's index in the current query's list
    for scores, (first, last) in zip(scored, pairwise(starts.tolist()), strict=True):
        if last - first == 1:  # a fast path for the usual case
            values[first], evidence[first] = scores.at(answers[first])
            continue
        own = answers[first:last]
        slots[scores.entities] = np.arange(len(scores.entities))
        positions = slots[own]
        slots[scores.entities] = NONE
        (listed,) = (positions != NONE).nonzero()
        values[first:last] = scores.others.at(own)
        values[first + listed] = scores.values[positions[listed]]
        evidence[first + listed] = scores.evidence[positions[listed]]
    return values, evidence


def rank_by_scores(queries: Queries, scored: Iterable[tuple[int, Scores]], logits: Logits) -> Ranked:
    """Rank each query's answer among its other candidates. `scored` yields each query's index and scores."""
    ranked = Ranked.blank(len(queries))
    for row, scores in scored:
        place = answer_position(queries.answers[row], scores)
        rival, _ = scores.without(queries.answers[row : row + 1]).best(1)
        log_shares = logits(np.append(place.score, rival.values)) - scores.log_total(logits)
        ranked.score[row] = place.score
        ranked.evidence[row] = place.evidence
        ranked.rank[row] = 1 + place.better
        ranked.log_share[row] = log_shares[0]
        if len(rival.entities):
            ranked.rival[row] = rival.entities[0]
            ranked.rival_score[row] = rival.values[0]
            ranked.rival_evidence[row] = rival.evidence[0]
            ranked.rival_log_share[row] = log_shares[1]
    return ranked
