"""Finding one relation's most probable new facts over the whole graph."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nsrules.evaluation import fixed_sample
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.predictors.base import uncapped
from nsrules.predictors.context import Context
from nsrules.predictors.tails import TailRequest, Tails
from nsrules.probability.calibration import Calibration
from nsrules.probability.domain_range import likely_domain
from nsrules.util.columns import concatenate_rows, take_rows
from nsrules.util.progress import Progress

MAX_LISTED = 1_000_000  # the maximum number of facts, unless the user gives `top`
TOO_MANY = (
    "The list would have more than {:,} new facts. Give a higher --min-probability, choose fewer relations with "
    "--relation, or say how many facts you want with --top N."
)
_INITIAL_BATCH_SIZE = 16  # heads; each later batch is twice as large
_PAIRS_PER_BATCH = 2**21
_BUFFERED_PER_FACT = 32  # pairs are buffered before scoring as heads, since those of one tail share a walk
_ROUNDING = 1e-9  # the tolerance for converting log-odds to a score and back


class ScoredFacts(NamedTuple):
    """C triples that no split holds and at least one rule supports."""

    facts: np.ndarray  # [C, 3]
    scores: np.ndarray  # [C] when the tail is asked for
    log_odds: np.ndarray  # [C]

    @classmethod
    def none(cls) -> "ScoredFacts":
        """Make an empty list of candidates."""
        return cls(np.empty((0, 3), np.int64), np.empty(0), np.empty(0))

    @classmethod
    def joined(cls, parts: Sequence["ScoredFacts"]) -> "ScoredFacts":
        """Concatenate any number of tables."""
        return concatenate_rows([cls.none(), *parts])

    def best(self, top: int | None) -> "ScoredFacts":
        """Return the `top` most probable candidates, or all. Ties are ordered by relation, head and tail."""
        heads, relations, tails = self.facts.T
        return take_rows(self, np.lexsort([tails, heads, relations, -self.log_odds])[:top])

    def take(self, rows: np.ndarray) -> "ScoredFacts":
        """Select candidates by their indexes or by a mask."""
        return take_rows(self, rows)


class CompletionScope(NamedTuple):
    """Restrictions on the new facts that may be proposed."""

    settled: Graph  # the triples that must not be proposed
    allowed_heads: np.ndarray | None  # None allows all
    allowed_tails: np.ndarray | None
    max_heads: int | None  # per relation
    per_head: int | None  # the maximum number of facts with one head, over all relations
    per_tail: int | None
    full_heads: np.ndarray = np.empty(0, np.int64)  # the entities that have reached that number
    full_tails: np.ndarray = np.empty(0, np.int64)


def _among(entities: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
    return entities if allowed is None else np.intersect1d(entities, allowed)


def candidates(
    context: Context,
    calibration: Calibration,
    relation: int,
    scope: CompletionScope,
    top: int | None,
    min_log_odds: float,
) -> ScoredFacts:
    """Find a relation's `top` best new facts, or all of them, among those with at least `min_log_odds`.

    Without `top`, the search stops early once it has found more than MAX_LISTED.
    """
    graph = context.graph
    heads = _among(likely_domain(graph, relation), scope.allowed_heads)
    heads = fixed_sample(heads, scope.max_heads or len(heads))
    tails = _among(likely_domain(graph, graph.inverse(relation)), scope.allowed_tails)
    heads = np.setdiff1d(heads, scope.full_heads, assume_unique=True)  # after sampling, so that the sample is fixed
    tails = np.setdiff1d(tails, scope.full_tails, assume_unique=True)
    if not len(heads) or not len(tails):
        return ScoredFacts.none()
    wanted = TailRequest(relation, heads, tails, bool(context.may_loop[relation]))
    min_log_odds -= _ROUNDING
    if not context.predictor.same_from_both_ends:
        return _by_both_ends(context, calibration, scope.settled, wanted, top, min_log_odds)
    # The probability is monotone in the score, so the predictor can select the best facts by score alone.
    min_score = calibration.curve(relation).score_at(min_log_odds)
    wanted = wanted._replace(min_score=min_score, top=top, too_many=np.inf if top else MAX_LISTED + 1)
    found = context.predictor.best_tails(graph, scope.settled, wanted)
    return _with_log_odds(context, calibration, relation, found, min_log_odds)


def _with_log_odds(
    context: Context, calibration: Calibration, relation: int, found: Tails, min_log_odds: float
) -> ScoredFacts:
    """Compute the log-odds of the facts, and keep those with at least `min_log_odds`."""
    if not len(found.scores):
        return ScoredFacts.none()
    queries = Queries.ask(found.heads, relation, found.tails)
    facts = np.column_stack([found.heads, queries.relations, found.tails])
    log_odds = calibration.log_odds_of_answers(context, queries, found.scores, min_log_odds)
    return take_rows(ScoredFacts(facts, found.scores, log_odds), log_odds >= min_log_odds)


def _growing_batches(heads: np.ndarray, max_size: int) -> Iterator[np.ndarray]:
    size = _INITIAL_BATCH_SIZE
    while len(heads):
        size = min(size, max_size)
        yield heads[:size]
        heads = heads[size:]
        size *= 2


def _max_scores_back(context: Context, settled: Graph, wanted: TailRequest) -> np.ndarray:
    """Return [N] the highest score of a new head, for each of the wanted tails."""
    graph = context.graph
    highest = np.zeros(len(graph.entities))
    queries = Queries.ask(wanted.tails, graph.inverse(wanted.relation))
    for row, scores in context.predictor.best_candidates(graph, settled, queries, "Asking from the other end"):
        best, _ = scores.best(1)
        highest[wanted.tails[row]] = best.values[0] if len(best.values) else 0
    return highest


def _by_both_ends(
    context: Context,
    calibration: Calibration,
    settled: Graph,
    wanted: TailRequest,
    top: int | None,
    min_log_odds: float,
) -> ScoredFacts:
    """Find the best facts for a predictor whose score depends on which end is asked for.

    Heads are queried in batches, and only the tails whose upper bound reaches `min_log_odds` are scored from the other
    end. That threshold rises to the log-odds of the `top`th best fact so far. If the batches keep asking the same
    tails, all tails are asked once, to tighten the bound.
    """
    upper_bound = calibration.upper_bound(context, wanted.relation)
    cap = calibration.fit(wanted.relation).logistic.cap
    is_feasible = upper_bound.of_any_tail(wanted.heads, wanted.tails) >= uncapped(min_log_odds, cap)
    wanted = wanted._replace(heads=wanted.heads[is_feasible])
    best = ScoredFacts.none()
    buffered: list[Tails] = []
    tails_asked = 0
    max_buffered = min(_BUFFERED_PER_FACT * (top or MAX_LISTED), MAX_LISTED)
    progress = Progress(f"Completing {context.graph.relations.shown(wanted.relation)}", len(wanted.heads))
    for heads in _growing_batches(wanted.heads, max(_PAIRS_PER_BATCH // len(wanted.tails), 1)):
        part = wanted._replace(heads=heads, min_log_odds=uncapped(min_log_odds, cap), upper_bound=upper_bound)
        buffered.append(context.predictor.best_tails(context.graph, settled, part))
        progress.advance(len(heads))
        if heads[-1] != wanted.heads[-1] and sum(len(tails.scores) for tails in buffered) <= max_buffered:
            continue
        found = concatenate_rows(buffered)
        scored = _with_log_odds(context, calibration, wanted.relation, found, min_log_odds)
        best = concatenate_rows([best, scored]).best(top)
        buffered = []
        if len(best.facts) == top:
            min_log_odds = float(best.log_odds[-1]) - _ROUNDING
        if top is None and len(best.facts) > MAX_LISTED:
            break
        if calibration.uses_score_back(wanted.relation):
            tails_asked += len(np.unique(found.tails))
        if upper_bound.max_scores_back is None and tails_asked > len(wanted.tails) and heads[-1] != wanted.heads[-1]:
            upper_bound = upper_bound._replace(max_scores_back=_max_scores_back(context, settled, wanted))
    return best
