"""Signed DRUM's prior and softmax loss for one query. Unreached entities enter per group, and are never visited."""

import math
from typing import NamedTuple

import numpy as np

from nsrules.kernels.chains.entity_kinds import Kinds, column_of, terms_of
from nsrules.kernels.chains.scratch import UNSEEN, LocalIndex
from nsrules.kernels.chains.subgraph import PREFETCH_DISTANCE
from nsrules.kernels.runtime.compiling import builder, helper, inlined, unsigned
from nsrules.kernels.runtime.intrinsics import prefetch
from nsrules.kernels.runtime.lane_functions import exp
from nsrules.kernels.runtime.lanes import LANES, lane_max, lane_sum, load, maximum, store, zeros
from nsrules.kernels.runtime.layout import KernelGraph
from nsrules.kernels.runtime.walkable import KernelQuery, known_answer_edges

_HAS = 0  # the row of the weights for the feature "has an edge of the operator"
_LOG = 1  # the row for the feature log(1 + degree)
_LOGS_PER_CACHE_LINE = 8


class PriorWeights(NamedTuple):
    """The prior's weights for U relations, or their gradients for B queries."""

    features: np.ndarray  # [U, 2, V − 1]
    itself: np.ndarray  # [U] added to the score of the source itself


class SoftmaxCandidates(NamedTuple):
    """The terms of the softmax: first the candidates that have evidence, then the sampled kinds, which have none."""

    evidence: np.ndarray  # [scored]
    kinds: np.ndarray  # [scored] the kind of each
    sampled_count: int
    counts: np.ndarray  # the multiplicity of each of the last len(counts) terms; the others count once
    source: int  # its index among the candidates
    answer: int


@builder
def softmax_loss(
    kinds: Kinds, candidates: SoftmaxCandidates, prior: PriorWeights, place: int, g_prior: PriorWeights, b: int
) -> tuple[float, np.ndarray]:
    """Return the loss and its gradient with respect to the evidence, and fill row b of `g_prior`."""
    dtype = candidates.evidence.dtype
    scored = len(candidates.evidence)
    total = scored + candidates.sampled_count

    priors = np.empty(len(kinds.groups), dtype)
    _find_priors(kinds, prior.features[place], priors)
    logits = np.empty(total + LANES, dtype)
    _find_logits(candidates, priors, prior.itself[place], logits)

    g_logits = np.empty(total + LANES, dtype)
    loss = _cross_entropy(logits, candidates.counts, candidates.answer, g_logits)

    g_priors = np.zeros(len(kinds.groups), dtype)
    _logits_backward(candidates, g_logits, g_priors)
    _priors_backward(kinds, g_priors, g_prior.features[b])
    g_prior.itself[b] = g_logits[candidates.source]
    return loss, g_logits[:scored]


@helper
def _find_priors(kinds: Kinds, weights: np.ndarray, priors: np.ndarray) -> None:
    """Compute the prior of each kind."""
    for_having = weights[_HAS]
    for_degree = weights[_LOG]
    for kind in range(unsigned(len(priors))):
        _prefetch_terms(kinds, kind)
        from_having = 0.0
        from_degrees = 0.0
        for term in terms_of(kinds, kind):
            column = column_of(kinds, term)
            from_having += for_having[column]
            from_degrees += for_degree[column] * kinds.profiles.logs[term]
        priors[kind] = from_having + from_degrees
    for change in kinds.changes:
        priors[change.kind] += for_having[change.column] * change.has + for_degree[change.column] * change.log


@inlined
def _prefetch_terms(kinds: Kinds, kind: int) -> None:
    """Prefetch the terms of later kinds, which are scattered in memory on a large graph."""
    last_kind = unsigned(len(kinds.groups) - 1)
    far = kinds.groups[min(kind + unsigned(2 * PREFETCH_DISTANCE), last_kind)]
    near = kinds.groups[min(kind + unsigned(PREFETCH_DISTANCE), last_kind)]
    prefetch(kinds.profiles.starts, far)
    first_term = kinds.profiles.starts[near]
    prefetch(kinds.profiles.operators, first_term)
    prefetch(kinds.profiles.logs, first_term)
    prefetch(kinds.profiles.logs, first_term + _LOGS_PER_CACHE_LINE)


@helper
def _priors_backward(kinds: Kinds, g_priors: np.ndarray, g_weights: np.ndarray) -> None:
    g_weights[:] = 0
    g_having = g_weights[_HAS]
    g_degree = g_weights[_LOG]
    for kind in range(unsigned(len(g_priors))):
        g_prior_of_kind = g_priors[kind]
        for term in terms_of(kinds, kind):
            column = column_of(kinds, term)
            g_having[column] += g_prior_of_kind
            g_degree[column] += g_prior_of_kind * g_weights.dtype.type(kinds.profiles.logs[term])
    for change in kinds.changes:
        g_having[change.column] += g_priors[change.kind] * change.has
        g_degree[change.column] += g_priors[change.kind] * change.log


@inlined
def _find_logits(candidates: SoftmaxCandidates, priors: np.ndarray, itself: float, logits: np.ndarray) -> None:
    """Compute each candidate's logit: its evidence plus the prior of its kind, plus `itself` for the source."""
    scored = len(candidates.evidence)
    for i in range(unsigned(scored)):
        logits[i] = candidates.evidence[i] + priors[candidates.kinds[i]]
    source = candidates.source
    logits[source] = candidates.evidence[source] + itself + priors[candidates.kinds[source]]
    for kind in range(candidates.sampled_count):
        logits[scored + kind] = priors[kind]


@inlined
def _logits_backward(candidates: SoftmaxCandidates, g_logits: np.ndarray, g_priors: np.ndarray) -> None:
    scored = len(candidates.evidence)
    for kind in range(candidates.sampled_count):
        g_priors[kind] = g_logits[scored + kind]
    for i in range(unsigned(scored)):
        g_priors[candidates.kinds[i]] += g_logits[i]


@helper
def _cross_entropy(logits: np.ndarray, counts: np.ndarray, answer: int, g_logits: np.ndarray) -> float:
    """Return −log softmax(logits)[answer], where the last logits have multiplicities `counts`, and fill `g_logits`.

    Both arrays end in LANES entries of padding, because they are read LANES entries at a time.
    """
    size = len(logits) - LANES
    first_counted = size - len(counts)
    blocks = unsigned(size // LANES + 1)
    logits[size:] = -np.inf
    counted_logits = logits[first_counted:size]
    for i in range(unsigned(len(counts))):
        if counts[i] == 0:  # an absent term must not set the maximum
            counted_logits[i] = -np.inf

    maxima = load(logits, 0)
    for block in range(blocks):
        maxima = maximum(maxima, load(logits, block))
    max_logit = lane_max(maxima)

    probabilities = g_logits  # the gradient is the softmax, minus 1 at the answer
    for block in range(blocks):
        store(probabilities, block, exp(load(logits, block) + -max_logit))
    counted_probabilities = probabilities[first_counted:size]
    for i in range(unsigned(len(counts))):
        counted_probabilities[i] *= counts[i]

    sums = zeros(probabilities)
    for block in range(blocks):
        sums = sums + load(probabilities, block)
    total = lane_sum(sums)
    for block in range(blocks):
        store(probabilities, block, load(probabilities, block) * (1 / total))
    g_logits[answer] -= 1
    return math.log(total) + (max_logit - logits[answer])


@helper
def exclude_known_answers(graph: KernelGraph, query: KernelQuery, local: LocalIndex, evidence: np.ndarray) -> None:
    """Set the evidence to −∞ for every known answer in the subgraph, except the query's own."""
    first, last = known_answer_edges(graph, query)
    for known in graph.targets[first:last]:
        if known != query.answer and local.rows[known] != UNSEEN:
            evidence[local.rows[known]] = -np.inf


@helper
def count_unreached(
    graph: KernelGraph,
    query: KernelQuery,
    local: LocalIndex,
    row_count: int,
    kinds: Kinds,
    sample_weights: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Compute each sampled kind's multiplicity: its unreached wrong answers × its sampling weight.

    `counts` must hold a zero for every kind, sampled or not, so that the loops need not test which kinds are sampled.
    """
    group_of = kinds.profiles.groups
    for kind in range(unsigned(len(sample_weights))):
        counts[kind] = kinds.profiles.sizes[kinds.groups[kind]]

    for row in range(unsigned(row_count)):
        counts[kinds.of_row[row]] -= 1
    # The source and the answer have their own kinds, so the loop above did not subtract them from their groups.
    counts[kinds.of_group[group_of[query.source]]] -= 1
    if query.answer != query.source:
        counts[kinds.of_group[group_of[query.answer]]] -= 1

    first, last = known_answer_edges(graph, query)
    for known in graph.targets[first:last]:
        if local.rows[known] == UNSEEN and kinds.of_group[group_of[known]] != UNSEEN:
            counts[kinds.of_group[group_of[known]]] -= 1

    for kind in range(unsigned(len(sample_weights))):
        counts[kind] *= sample_weights[kind]
