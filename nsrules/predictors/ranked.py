"""How the answers to many queries compare with the other candidates."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nsrules.evaluation import place_of
from nsrules.graph import Graph
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.scores import Logits, Scores
from nsrules.util.columns import take_rows


class Ranked(NamedTuple):
    """How each query's answer compares with the candidates that the graph does not already hold. All are [B]."""

    score: np.ndarray
    evidence: np.ndarray  # the part of the score that comes from paths
    rank: np.ndarray  # tied candidates share the best one
    log_share: np.ndarray  # of the softmax over the candidates
    rival: np.ndarray  # the best other candidate
    rival_score: np.ndarray  # −∞ where there is no other candidate
    rival_evidence: np.ndarray  # 0 where there is no other candidate
    rival_log_share: np.ndarray

    @classmethod
    def blank(cls, count: int) -> "Ranked":
        """Make the arrays for `count` queries, as they are for a query that has no rival."""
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
        """Return the figures of some of the queries."""
        return take_rows(self, rows)

    def put(self, rows: np.ndarray, figures: "Ranked") -> None:
        """Overwrite the figures of some of the queries."""
        for column, values in zip(self, figures, strict=True):
            column[rows] = values


def at_answers(
    graph: Graph, scored: Iterable[Scores], answers: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the score and the evidence of each of the `answers`. Those of query i are from starts[i] on."""
    values = np.empty(len(answers))
    evidence = np.zeros(len(answers))
    slots = np.full(len(graph.entities), NONE)  # where each entity stands in the present query's list
    for scores, (first, last) in zip(scored, pairwise(starts.tolist()), strict=True):
        if last - first == 1:  # the usual case, which is done with fewer calls
            values[first], evidence[first] = scores.at(answers[first])
            continue
        own = answers[first:last]
        slots[scores.entities] = np.arange(len(scores.entities))
        places = slots[own]
        slots[scores.entities] = NONE
        (listed,) = (places != NONE).nonzero()
        values[first:last] = scores.others.at(own)
        values[first + listed] = scores.values[places[listed]]
        evidence[first + listed] = scores.evidence[places[listed]]
    return values, evidence


def rank_by_scores(queries: Queries, scored: Iterable[tuple[int, Scores]], logits: Logits) -> Ranked:
    """Compare each query's answer with its other candidates. `scored` gives each query's position and scores."""
    ranked = Ranked.blank(len(queries))
    for row, scores in scored:
        place = place_of(queries.answers[row], scores)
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
