"""Ranking the answers of many queries under plain rules, without returning the other candidates' scores to Python.

An unlisted candidate is scored by its prior alone. As in `nsrules.graph.scores`, all entities are first counted as
if none were listed, and the counts are then corrected for each listed entity.
"""

import math
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE
from nsrules.graph.scores import Unreached
from nsrules.kernels.bodies.family_batch import FamilyBatch
from nsrules.kernels.bodies.family_walk import (
    EXCLUDED,
    UNLISTED,
    FamilyScratch,
    QueryScores,
    read_lane,
    run_blocks,
    score_of,
    walk_block,
)
from nsrules.kernels.runtime.checks import require_shape
from nsrules.kernels.runtime.compiling import helper, inlined, kernel, signed, unsigned
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.lane_functions import exp
from nsrules.kernels.runtime.lanes import LANES, lane_sum, load, zeros
from nsrules.kernels.runtime.walkable import query_at, require_answers

_CANCELLATION = 1e-6  # a difference of two sums that is below this fraction of them has lost too much precision


class AnswerRanks(NamedTuple):
    """How the answers of B queries compare with their other candidates. All are [B]."""

    score: np.ndarray
    evidence: np.ndarray
    better: np.ndarray  # candidates that score higher
    tied: np.ndarray  # candidates that score the same, the answer among them
    # The remaining fields are computed only if `with_rivals` is set.
    rival: np.ndarray  # the best competing answer, with ties broken by the lowest id; or NONE
    rival_score: np.ndarray
    rival_evidence: np.ndarray
    log_total: np.ndarray  # log Σ exp(score) over the answer and the other candidates

    @classmethod
    def blank(cls, count: int) -> "AnswerRanks":
        """Allocate the arrays for `count` queries, with the values of a query that has no competing answer."""
        return cls(
            score=np.zeros(count),
            evidence=np.zeros(count),
            better=np.zeros(count, np.int64),
            tied=np.zeros(count, np.int64),
            rival=np.full(count, NONE, np.int64),
            rival_score=np.full(count, -np.inf),
            rival_evidence=np.zeros(count),
            log_total=np.zeros(count),
        )


class _SortedPriors(NamedTuple):
    """The entities' priors, as `Unreached` stores them. Unless `with_rivals` is set, only `ascending` is filled."""

    ascending: np.ndarray  # [N]
    best: np.ndarray  # [N] the entities, from the highest prior to the lowest
    powers: np.ndarray  # [N] exp(prior − the maximum prior)
    total_exp: float


@inlined
def _count_above(ascending: np.ndarray, constant: float, score: float, or_equal: bool) -> int:
    """Count the priors for which prior + constant exceeds `score`, or equals it if `or_equal`, by binary search."""
    low = 0
    high = len(ascending)
    while low < high:
        middle = (low + high) >> 1
        value = ascending[middle] + constant
        if value > score or (or_equal and value == score):
            high = middle
        else:
            low = middle + 1
    return len(ascending) - low


@helper
def _count_candidates(
    reached: QueryScores, priors: np.ndarray, ascending: np.ndarray, constant: float, score: float
) -> tuple[int, int]:
    """Count the candidates that score more than `score`, and those that score the same."""
    better = _count_above(ascending, constant, score, False)
    tied = _count_above(ascending, constant, score, True) - better
    for i in range(unsigned(reached.size[0])):
        replaced = priors[reached.entities[i]] + constant
        better += signed(reached.scores[i] > score) - signed(replaced > score)
        tied += signed(reached.scores[i] == score) - signed(replaced == score)
    return better, tied


@helper
def _best_competitor(
    reached: QueryScores, priors: np.ndarray, best: np.ndarray, constant: float, answer: int
) -> tuple[int, float]:
    """Return the best candidate other than the answer, and its score."""
    rival = NONE
    best_score = -np.inf
    for i in range(unsigned(reached.size[0])):
        entity = signed(reached.entities[i])
        score = reached.scores[i]
        if score >= best_score and entity != answer and (score > best_score or entity < rival):
            rival = entity
            best_score = score
    for entity in best:
        score = priors[entity] + constant
        if score < best_score:
            break
        if reached.marks[entity] == UNLISTED and entity != answer:
            if score > best_score or entity < rival:
                return entity, score
            break
    return rival, best_score


@helper
def _softmax_denominator(
    reached: QueryScores, priors: np.ndarray, ordered: _SortedPriors, constant: float, max_score: float
) -> float:
    """Return Σ exp(score − max_score) over the candidates."""
    size = reached.size[0]
    for i in range(size, size + LANES - 1):
        reached.scores[i] = -np.inf
    lanes = zeros(reached.scores)
    for row in range((size + LANES - 1) // LANES):
        lanes = lanes + exp(load(reached.scores, row) + -max_score)
    total = lane_sum(lanes)

    unlisted = ordered.total_exp
    for i in range(unsigned(size)):
        unlisted -= ordered.powers[reached.entities[i]]
    if unlisted > _CANCELLATION * ordered.total_exp:
        return total + unlisted * math.exp(ordered.ascending[-1] + constant - max_score)
    for entity in range(len(priors)):
        if reached.marks[entity] == UNLISTED:
            total += math.exp(priors[entity] + constant - max_score)
    return total


@helper
def _rank_answer(batch: FamilyBatch, b: int, ordered: _SortedPriors, reached: QueryScores, out: AnswerRanks) -> None:
    """Fill `out` for query b, whose scores `reached` holds."""
    query = query_at(batch.queries, b)
    priors = batch.priors.of_entities
    constant = batch.priors.of_sources[b]
    score = score_of(batch.priors, b, query, reached, query.answer)
    is_excluded = reached.marks[query.answer] == EXCLUDED
    better, tied = _count_candidates(reached, priors, ordered.ascending, constant, score)
    out.score[b] = score
    out.evidence[b] = reached.evidence[query.answer]
    out.better[b] = better
    out.tied[b] = tied + signed(is_excluded)
    if len(ordered.best) == 0:
        return

    rival, rival_score = _best_competitor(reached, priors, ordered.best, constant, query.answer)
    max_score = max(score, rival_score)
    total = _softmax_denominator(reached, priors, ordered, constant, max_score)
    if is_excluded:
        total += math.exp(score - max_score)
    out.log_total[b] = max_score + math.log(total)
    if rival != NONE:
        out.rival[b] = rival
        out.rival_score[b] = rival_score
        out.rival_evidence[b] = reached.evidence[rival]


@kernel
def _rank_answers(
    counter: np.ndarray,
    batch: FamilyBatch,
    starts: np.ndarray,
    ordered: _SortedPriors,
    scratch: FamilyScratch,
    out: AnswerRanks,
) -> bool:
    """Fill `out` for each block that this thread claims. Returns whether all evidence was finite.

    The queries in the range `starts[i]:starts[i + 1]` share one walk.
    """
    reached = scratch.reached
    is_finite = True
    while True:
        number = claim(counter)
        if number * LANES >= len(starts) - 1:
            return is_finite
        for lane in range(walk_block(batch, starts[:-1], number, scratch)):
            walk = number * LANES + lane
            read_lane(batch, lane, query_at(batch.queries, starts[walk]), scratch)
            for i in range(unsigned(reached.size[0])):
                is_finite &= abs(reached.evidence[reached.entities[i]]) < np.inf
            for b in range(starts[walk], starts[walk + 1]):
                _rank_answer(batch, b, ordered, reached, out)


def _walk_starts(batch: FamilyBatch) -> np.ndarray:
    """Return the start of each run of queries that can share a walk, followed by the number of queries."""
    depends_on_answer = (batch.queries.hidden != NONE).any(axis=1) | (len(batch.constants.at_answers) > 0)
    begins = np.ones(len(depends_on_answer) + 1, bool)
    begins[1:-1] = (np.diff(batch.queries.sources) != 0) | depends_on_answer[1:] | depends_on_answer[:-1]
    return np.flatnonzero(begins)


def _sorted_priors(unreached: Unreached, with_rivals: bool) -> _SortedPriors:
    if not with_rivals:
        return _SortedPriors(unreached.ascending, np.empty(0, np.int64), np.empty(0), 0.0)
    powers = unreached.powers(np.asarray)  # scores are logits already
    return _SortedPriors(unreached.ascending, unreached.best(len(unreached.values)), powers.terms, float(powers.total))


def rank_answers(graph: Graph, batch: FamilyBatch, unreached: Unreached, with_rivals: bool) -> AnswerRanks:
    """Rank each query's answer among its candidates. `unreached` must hold the batch's entity priors.

    Consecutive queries share a walk if they have the same source and hide nothing. If any evidence is not finite,
    all returned scores are NaN.
    """
    require_answers(batch.queries)
    require_shape("the priors of entities", unreached.values, batch.priors.of_entities.shape)
    ordered = _sorted_priors(unreached, with_rivals)
    starts = _walk_starts(batch)
    out = AnswerRanks.blank(len(batch.queries.sources))

    def on_a_thread(counter: np.ndarray, scratch: FamilyScratch) -> bool:
        return _rank_answers(counter, batch, starts, ordered, scratch, out)

    if not all(run_blocks(graph, batch, on_a_thread)):
        out.score[:] = np.nan
    return out
