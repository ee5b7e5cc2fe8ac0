"""A relation's candidate facts over the whole graph, with how probable each is."""

from typing import NamedTuple

import numpy as np

from nsrules.commands.calibration import Calibration
from nsrules.commands.context import Context
from nsrules.evaluation import sample_of
from nsrules.graph import Graph
from nsrules.graph.queries import Queries

_SHORTLIST = 10  # candidates a query, and one more for each answer that it has
_LIKELY_HEAD = 0.05  # the share of an operator's owners that must head a relation, for all of them to be asked


class Candidates(NamedTuple):
    """Facts that the graph lacks and rules speak for."""

    facts: np.ndarray  # [C, 3]
    scores: np.ndarray  # [C] as tails
    log_odds: np.ndarray  # [C] of the probability

    @classmethod
    def none(cls) -> "Candidates":
        """Make an empty list of candidates."""
        return cls(np.empty((0, 3), np.int64), np.empty(0), np.empty(0))

    def take(self, rows: np.ndarray) -> "Candidates":
        """Choose some candidates by their positions, or by a mask."""
        return Candidates(self.facts[rows], self.scores[rows], self.log_odds[rows])

    def followed_by(self, others: "Candidates") -> "Candidates":
        """Join two lists of candidates."""
        return Candidates._make(np.concatenate(columns) for columns in zip(self, others, strict=True))


def _likely_heads(graph: Graph, relation: int) -> np.ndarray:
    """Return the entities with some kind of edge whose owners head this relation fairly often, or more than most."""
    is_head = np.zeros(len(graph.entities), bool)
    is_head[graph.fan_sources[graph.fan_operators == relation]] = True
    owners = np.bincount(graph.fan_operators).clip(min=1)  # of each operator
    heads_among_owners = np.bincount(graph.fan_operators, is_head[graph.fan_sources])
    telling = heads_among_owners / owners >= min(_LIKELY_HEAD, is_head.mean())
    return np.unique(graph.fan_sources[telling[graph.fan_operators]])


def candidates(context: Context, calibration: Calibration, relation: int, most_heads: int | None) -> Candidates:
    """Find a relation's candidates: the best tails that rules speak for, of at most `most_heads` heads."""
    graph = context.graph
    likely = _likely_heads(graph, relation)
    queries = Queries.ask(sample_of(likely, most_heads or len(likely)), relation)
    limits = _SHORTLIST + graph.degrees(queries.sources, queries.relations)
    found_heads, found_tails, values = [], [], []
    for row, scores in context.candidates(queries, f"Asking for tails of {graph.relations.shown(relation)}"):
        best = np.flatnonzero((scores.evidence > 0) & (scores.values > -np.inf))
        if len(best) > limits[row]:
            best = best[np.argpartition(-scores.values[best], limits[row])[: limits[row]]]
        if len(best):
            found_heads.append(np.full(len(best), queries.sources[row]))
            found_tails.append(scores.entities[best])
            values.append(scores.values[best])
    if not values:
        return Candidates.none()
    tails = np.concatenate(found_tails)
    facts = np.column_stack([np.concatenate(found_heads), np.full(len(tails), relation), tails])
    as_tails = np.concatenate(values)
    return Candidates(facts, as_tails, calibration.log_odds_of_answers(context, Queries.ask(*facts.T), as_tails))
