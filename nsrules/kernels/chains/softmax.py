"""Signed DRUM's prior and loss for one query. Unlisted entities enter by their groups, and are not visited."""

import math
from typing import NamedTuple

import numpy as np

from nsrules.kernels.chains.kinds import Kinds, column_of, terms_of
from nsrules.kernels.chains.scratch import UNSEEN, Listing
from nsrules.kernels.chains.unfolding import AHEAD
from nsrules.kernels.runtime.compiling import builder, helper, inlined, unsigned
from nsrules.kernels.runtime.intrinsics import prefetch
from nsrules.kernels.runtime.lane_functions import exp
from nsrules.kernels.runtime.lanes import LANES, lane_max, lane_sum, load, maximum, store, zeros
from nsrules.kernels.runtime.layout import KernelGraph
from nsrules.kernels.runtime.walkable import Query, known_answer_edges

_HAS = 0  # the row of weights for having an operator
_LOG = 1  # that for log(1 + degree)
_LOGS_PER_LINE = 8  # of the cache


class Prior(NamedTuple):
    """The weights with a row for each of U relations, or their gradients with a row for each of B queries."""

    features: np.ndarray  # [U, 2, V − 1]
    itself: np.ndarray  # [U] for the candidate that is the source


class Candidates(NamedTuple):
    """What the softmax runs over: first the candidates with evidence, and then the sampled kinds, which have none."""

    evidence: np.ndarray  # [scored]
    kinds: np.ndarray  # [scored] the kind of each
    sampled_count: int
    counts: np.ndarray  # how many entities each of the last candidates stands for; those before stand for one
    source: int  # its place among the candidates
    answer: int


@builder
def softmax_loss(
    kinds: Kinds, candidates: Candidates, prior: Prior, place: int, g_prior: Prior, b: int
) -> tuple[float, np.ndarray]:
    """Return the loss and its gradient by the evidence, and fill row b of the gradients by the prior."""
    dtype = candidates.evidence.dtype
    scored = len(candidates.evidence)
    total = scored + candidates.sampled_count

    levels = np.empty(len(kinds.groups), dtype)
    _find_levels(kinds, prior.features[place], levels)
    logits = np.empty(total + LANES, dtype)
    _find_logits(candidates, levels, prior.itself[place], logits)

    g_logits = np.empty(total + LANES, dtype)
    loss = _cross_entropy(logits, candidates.counts, candidates.answer, g_logits)

    g_levels = np.zeros(len(kinds.groups), dtype)
    _logits_backward(candidates, g_logits, g_levels)
    _levels_backward(kinds, g_levels, g_prior.features[b])
    g_prior.itself[b] = g_logits[candidates.source]
    return loss, g_logits[:scored]


@helper
def _find_levels(kinds: Kinds, weights: np.ndarray, levels: np.ndarray) -> None:
    """Fill each kind's level, which is the prior of its members."""
    for_having = weights[_HAS]
    for_degree = weights[_LOG]
    for kind in range(unsigned(len(levels))):
        _prefetch_terms(kinds, kind)
        from_having = 0.0
        from_degrees = 0.0
        for term in terms_of(kinds, kind):
            column = column_of(kinds, term)
            from_having += for_having[column]
            from_degrees += for_degree[column] * kinds.profiles.logs[term]
        levels[kind] = from_having + from_degrees
    for change in kinds.changes:
        levels[change.kind] += for_having[change.column] * change.has + for_degree[change.column] * change.log


@inlined
def _prefetch_terms(kinds: Kinds, kind: int) -> None:
    """Ask for the terms of later kinds, which on a large graph lie far apart."""
    last_kind = unsigned(len(kinds.groups) - 1)
    far = kinds.groups[min(kind + unsigned(2 * AHEAD), last_kind)]
    near = kinds.groups[min(kind + unsigned(AHEAD), last_kind)]
    prefetch(kinds.profiles.starts, far)
    first_term = kinds.profiles.starts[near]
    prefetch(kinds.profiles.operators, first_term)
    prefetch(kinds.profiles.logs, first_term)
    prefetch(kinds.profiles.logs, first_term + _LOGS_PER_LINE)


@helper
def _levels_backward(kinds: Kinds, g_levels: np.ndarray, g_weights: np.ndarray) -> None:
    g_weights[:] = 0
    g_having = g_weights[_HAS]
    g_degree = g_weights[_LOG]
    for kind in range(unsigned(len(g_levels))):
        g_level = g_levels[kind]
        for term in terms_of(kinds, kind):
            column = column_of(kinds, term)
            g_having[column] += g_level
            g_degree[column] += g_level * g_weights.dtype.type(kinds.profiles.logs[term])
    for change in kinds.changes:
        g_having[change.column] += g_levels[change.kind] * change.has
        g_degree[change.column] += g_levels[change.kind] * change.log


@inlined
def _find_logits(candidates: Candidates, levels: np.ndarray, itself: float, logits: np.ndarray) -> None:
    """Fill each candidate's logit: its evidence and the level of its kind, and `itself` for the source."""
    scored = len(candidates.evidence)
    for i in range(unsigned(scored)):
        logits[i] = candidates.evidence[i] + levels[candidates.kinds[i]]
    source = candidates.source
    logits[source] = candidates.evidence[source] + itself + levels[candidates.kinds[source]]
    for kind in range(candidates.sampled_count):
        logits[scored + kind] = levels[kind]


@inlined
def _logits_backward(candidates: Candidates, g_logits: np.ndarray, g_levels: np.ndarray) -> None:
    scored = len(candidates.evidence)
    for kind in range(candidates.sampled_count):
        g_levels[kind] = g_logits[scored + kind]
    for i in range(unsigned(scored)):
        g_levels[candidates.kinds[i]] += g_logits[i]


@helper
def _cross_entropy(logits: np.ndarray, counts: np.ndarray, answer: int, g_logits: np.ndarray) -> float:
    """Return −log softmax(logits)[answer], where the last logits are taken `counts` times each, and fill its gradient.

    Both arrays end in LANES of padding, for they are read LANES neighbours at a time.
    """
    size = len(logits) - LANES
    first_counted = size - len(counts)
    blocks = unsigned(size // LANES + 1)
    logits[size:] = -np.inf
    counted_logits = logits[first_counted:size]
    for i in range(unsigned(len(counts))):
        if counts[i] == 0:  # it must not be the peak
            counted_logits[i] = -np.inf

    peaks = load(logits, 0)
    for block in range(blocks):
        peaks = maximum(peaks, load(logits, block))
    peak = lane_max(peaks)

    shares = g_logits  # the gradient is the softmax itself, less 1 at the answer
    for block in range(blocks):
        store(shares, block, exp(load(logits, block) + -peak))
    counted_shares = shares[first_counted:size]
    for i in range(unsigned(len(counts))):
        counted_shares[i] *= counts[i]

    sums = zeros(shares)
    for block in range(blocks):
        sums = sums + load(shares, block)
    total = lane_sum(sums)
    for block in range(blocks):
        store(shares, block, load(shares, block) * (1 / total))
    g_logits[answer] -= 1
    return math.log(total) + (peak - logits[answer])


@helper
def exclude_known_answers(graph: KernelGraph, query: Query, listing: Listing, evidence: np.ndarray) -> None:
    """Give the evidence −∞ to the listed entities that are true answers besides the query's own."""
    first, last = known_answer_edges(graph, query)
    for known in graph.targets[first:last]:
        if known != query.answer and listing.rows[known] != UNSEEN:
            evidence[listing.rows[known]] = -np.inf


@helper
def count_unlisted(
    graph: KernelGraph,
    query: Query,
    listing: Listing,
    listed: int,
    kinds: Kinds,
    sample_weights: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Fill how many entities each sampled kind stands for: its unlisted wrong answers, times its weight in the sample.

    `counts` comes as a zero for each kind, so that no loop need ask which kinds are sampled.
    """
    group_of = kinds.profiles.groups
    for kind in range(unsigned(len(sample_weights))):
        counts[kind] = kinds.profiles.sizes[kinds.groups[kind]]

    for row in range(unsigned(listed)):
        counts[kinds.of_row[row]] -= 1
    # The ends have kinds of their own, so that loop has not taken them from their groups.
    counts[kinds.of_group[group_of[query.source]]] -= 1
    if query.answer != query.source:
        counts[kinds.of_group[group_of[query.answer]]] -= 1

    first, last = known_answer_edges(graph, query)
    for known in graph.targets[first:last]:
        if listing.rows[known] == UNSEEN and kinds.of_group[group_of[known]] != UNSEEN:
            counts[kinds.of_group[group_of[known]]] -= 1

    for kind in range(unsigned(len(sample_weights))):
        counts[kind] *= sample_weights[kind]
