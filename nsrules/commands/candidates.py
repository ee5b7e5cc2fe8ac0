"""A relation's best new facts over the whole graph, with how probable each is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nsrules.commands.calibration import Calibration
from nsrules.commands.context import Context
from nsrules.commands.resemblance import likely_sources
from nsrules.evaluation import sample_of
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.predictors.tails import Wanted

_SHORTLIST = 10  # tails for a head, and one more for each that it has
_ROUNDING = 1e-9  # by which log-odds may change on their way to a score and back


class Candidates(NamedTuple):
    """Facts that no split holds and rules speak for."""

    facts: np.ndarray  # [C, 3]
    scores: np.ndarray  # [C] as tails
    log_odds: np.ndarray  # [C] of the probability

    @classmethod
    def none(cls) -> "Candidates":
        """Make an empty list of candidates."""
        return cls(np.empty((0, 3), np.int64), np.empty(0), np.empty(0))

    @classmethod
    def joined(cls, parts: Sequence["Candidates"]) -> "Candidates":
        """Put several lists of candidates, or none, one after another."""
        return cls._make(np.concatenate(columns) for columns in zip(cls.none(), *parts, strict=True))

    def best(self, top: int | None) -> "Candidates":
        """Return the `top` most probable candidates, or all. Equals stand by their relation, head and tail."""
        heads, relations, tails = self.facts.T
        return self.take(np.lexsort([tails, heads, relations, -self.log_odds])[:top])

    def take(self, rows: np.ndarray) -> "Candidates":
        """Choose some candidates by their positions, or by a mask."""
        return Candidates(self.facts[rows], self.scores[rows], self.log_odds[rows])


class Scope(NamedTuple):
    """Which new facts may be offered."""

    settled: Graph  # holds those that may not
    allowed_heads: np.ndarray | None  # None allows all
    allowed_tails: np.ndarray | None
    most_heads: int | None  # that are tried for a relation


def _among(entities: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
    return entities if allowed is None else np.intersect1d(entities, allowed)


def candidates(
    context: Context, calibration: Calibration, relation: int, scope: Scope, top: int | None, least: float
) -> Candidates:
    """Find new facts of a relation, among which are its `top` best whose log-odds are at `least` so high.

    Where the order of scores is that of probabilities, the predictor can keep the best by itself. Otherwise, or if
    neither argument bounds their number, each head offers a shortlist.
    """
    graph = context.graph
    heads = _among(likely_sources(graph, relation), scope.allowed_heads)
    heads = sample_of(heads, scope.most_heads or len(heads))
    tails = _among(likely_sources(graph, graph.inverse(relation)), scope.allowed_tails)
    if not len(heads) or not len(tails):
        return Candidates.none()
    wanted = Wanted(relation, heads, tails)
    if context.predictor.same_from_both_ends and (top is not None or least > -np.inf):
        wanted = wanted._replace(least_score=calibration.curve(relation).score_at(least - _ROUNDING), top=top)
    else:
        wanted = wanted._replace(limits=_SHORTLIST + context.stated.degrees(heads, relation))
        if least > -np.inf:
            ceiling = calibration.ceiling(context, wanted)
            wanted = wanted._replace(may_suffice=lambda scores: ceiling(scores) >= least - _ROUNDING)

    found = context.predictor.best_tails(graph, scope.settled, wanted)
    if not len(found.scores):
        return Candidates.none()
    queries = Queries.ask(found.heads, relation, found.tails)
    facts = np.column_stack([found.heads, queries.relations, found.tails])
    log_odds = calibration.log_odds_of_answers(context, queries, found.scores, least - _ROUNDING)
    return Candidates(facts, found.scores, log_odds).take(log_odds >= least - _ROUNDING)
