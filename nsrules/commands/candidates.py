"""A relation's best new facts over the whole graph, with how probable each is."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nsrules.evaluation import sample_of
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.predictors.base import uncapped
from nsrules.predictors.context import Context
from nsrules.predictors.tails import Tails, Wanted
from nsrules.probability.calibration import Calibration
from nsrules.probability.domain_range import likely_domain
from nsrules.util.columns import concatenate_rows, take_rows
from nsrules.util.progress import Progress

MOST_LISTED = 1_000_000  # facts, unless the user names their number
_FIRST_HEADS = 16  # that are asked at once; then twice as many each time
_PAIRS_AT_ONCE = 2**21
_PAIRS_PER_WANTED_FACT = 32  # that may wait for their walk back. Those of one tail share it, so it is not made at once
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
        return concatenate_rows([cls.none(), *parts])

    def best(self, top: int | None) -> "Candidates":
        """Return the `top` most probable candidates, or all. Equals stand by their relation, head and tail."""
        heads, relations, tails = self.facts.T
        return take_rows(self, np.lexsort([tails, heads, relations, -self.log_odds])[:top])

    def take(self, rows: np.ndarray) -> "Candidates":
        """Choose some candidates by their positions, or by a mask."""
        return take_rows(self, rows)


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
    """Find a relation's `top` best new facts, or all, whose log-odds are at `least` so high.

    Without `top`, the search stops early if it has found more than MOST_LISTED.
    """
    graph = context.graph
    heads = _among(likely_domain(graph, relation), scope.allowed_heads)
    heads = sample_of(heads, scope.most_heads or len(heads))
    tails = _among(likely_domain(graph, graph.inverse(relation)), scope.allowed_tails)
    if not len(heads) or not len(tails):
        return Candidates.none()
    wanted = Wanted(relation, heads, tails, bool(context.may_loop[relation]))
    least -= _ROUNDING
    if not context.predictor.same_from_both_ends:
        return _by_both_ends(context, calibration, scope.settled, wanted, top, least)
    # The order of scores is that of probabilities, so the predictor can keep the best by itself.
    least_score = calibration.curve(relation).score_at(least)
    wanted = wanted._replace(least_score=least_score, top=top, too_many=np.inf if top else MOST_LISTED + 1)
    found = context.predictor.best_tails(graph, scope.settled, wanted)
    return _with_log_odds(context, calibration, relation, found, least)


def _with_log_odds(context: Context, calibration: Calibration, relation: int, found: Tails, least: float) -> Candidates:
    """Keep the facts whose log-odds are at `least` so high."""
    if not len(found.scores):
        return Candidates.none()
    queries = Queries.ask(found.heads, relation, found.tails)
    facts = np.column_stack([found.heads, queries.relations, found.tails])
    log_odds = calibration.log_odds_of_answers(context, queries, found.scores, least)
    return take_rows(Candidates(facts, found.scores, log_odds), log_odds >= least)


def _growing_batches(heads: np.ndarray, largest: int) -> Iterator[np.ndarray]:
    size = _FIRST_HEADS
    while len(heads):
        size = min(size, largest)
        yield heads[:size]
        heads = heads[size:]
        size *= 2


def _by_both_ends(
    context: Context, calibration: Calibration, settled: Graph, wanted: Wanted, top: int | None, least: float
) -> Candidates:
    """Ask the heads for the tails that could reach `least`, which rises to the log-odds of the running `top`."""
    ceiling = calibration.ceiling(context, wanted.relation)
    cap = calibration.fit(wanted.relation).logistic.cap
    best = Candidates.none()
    waiting: list[Tails] = []
    most_waiting = min(_PAIRS_PER_WANTED_FACT * (top or MOST_LISTED), MOST_LISTED)
    progress = Progress(f"Completing {context.graph.relations.shown(wanted.relation)}", len(wanted.heads))
    for heads in _growing_batches(wanted.heads, max(_PAIRS_AT_ONCE // len(wanted.tails), 1)):
        part = wanted._replace(heads=heads, least_log_odds=uncapped(least, cap), ceiling=ceiling)
        waiting.append(context.predictor.best_tails(context.graph, settled, part))
        progress.advance(len(heads))
        if heads[-1] != wanted.heads[-1] and sum(len(found.scores) for found in waiting) <= most_waiting:
            continue
        judged = _with_log_odds(context, calibration, wanted.relation, concatenate_rows(waiting), least)
        best = concatenate_rows([best, judged]).best(top)
        waiting = []
        if len(best.facts) == top:
            least = float(best.log_odds[-1]) - _ROUNDING
        if top is None and len(best.facts) > MOST_LISTED:
            break
    return best
