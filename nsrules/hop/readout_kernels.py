"""The CPU kernels of signed DRUM's read-out and loss. Query b owns the rows offsets[b]:offsets[b + 1]."""

import math
from typing import Any

import numpy as np

from nsrules.hop.kernels import helper, kernel
from nsrules.hop.lanes import claim, exp, lane_sum, load, log1p, store, zeros

_BLOCK = (0,) * 8  # the softmax runs over its terms this many at a time


@kernel
def saturate_forward(ticket: Any, offsets: Any, state: Any, gain: Any, weight: Any, evidence: Any, chains: Any) -> None:
    """evidence = Σ_j w_j · log(1 + c_j · p_j)."""
    while True:
        b = claim(ticket)
        if b >= len(gain):
            break
        c, w = load(gain, b, chains), load(weight, b, chains)
        for row in range(np.uint64(offsets[b]), np.uint64(offsets[b + 1])):
            evidence[row] = lane_sum(w * log1p(c * load(state, row, chains)))


@kernel
def saturate_backward(
    ticket: Any, offsets: Any, state: Any, gain: Any, weight: Any, g_evidence: Any, out: Any, chains: Any
) -> None:
    g_state, g_gain, g_weight = out
    while True:
        b = claim(ticket)
        if b >= len(gain):
            break
        c, w = load(gain, b, chains), load(weight, b, chains)
        g_c, g_w = zeros(state, chains), zeros(state, chains)
        for row in range(np.uint64(offsets[b]), np.uint64(offsets[b + 1])):
            p = load(state, row, chains)
            slope = w * g_evidence[row] / (c * p + 1)
            store(g_state, row, slope * c)
            g_c = g_c + slope * p
            g_w = g_w + log1p(c * p) * g_evidence[row]
        store(g_gain, b, g_c)
        store(g_weight, b, g_w)


@helper
def _exponentiate(terms: Any, count: int) -> float:
    """Replace terms[:count] by exp(term − peak), and a block of padding by zeros. Returns the peak."""
    peak = terms[0]
    for i in range(np.uint64(count)):
        peak = terms[i] if terms[i] > peak else peak
    for i in range(count, count + len(_BLOCK)):
        terms[i] = -np.inf
    for block in range(count // len(_BLOCK) + 1):
        store(terms, block, exp(load(terms, block, _BLOCK) + -peak))
    return peak


@kernel
def cross_entropy(ticket: Any, listed: Any, profiles: Any, known: Any, scores: Any, out: Any) -> None:
    """−log softmax(score)[answer] over all entities but the query's other known answers, with its gradients.

    A listed entity scores its evidence plus its group's prior. The others are counted by group, never visited.
    """
    entities, offsets, answer_rows = listed
    groups, group_sizes = profiles
    known_targets, known_first, known_last = known
    evidence, prior, prior_rows = scores  # [P], [U, G], [B]
    losses, g_evidence, g_prior = out  # [B], [P], [B, G]
    group_count, nothing = np.uint64(len(group_sizes)), evidence.dtype.type(-np.inf)
    left_out = np.zeros(len(groups), np.bool_)
    unlisted = np.empty(len(group_sizes), np.int32)
    terms = np.empty(len(group_sizes) + len(groups) + len(_BLOCK), evidence.dtype)  # the groups, then the listed
    listed_terms = terms[len(group_sizes) :]
    while True:
        b = claim(ticket)
        if b >= len(losses):
            break
        rows = slice(offsets[b], offsets[b + 1])
        own, own_evidence, g_own = entities[rows], evidence[rows], g_evidence[rows]
        group_scores, g_groups, answer = prior[prior_rows[b]], g_prior[b], answer_rows[b] - offsets[b]
        for g in range(group_count):
            unlisted[g] = group_sizes[g]
        for e in range(known_first[b], known_last[b]):
            if known_targets[e] != own[answer]:
                left_out[known_targets[e]] = True
                unlisted[groups[known_targets[e]]] -= 1
        for i in range(np.uint64(len(own))):
            if left_out[own[i]]:
                listed_terms[i] = nothing
            else:
                unlisted[groups[own[i]]] -= 1
                listed_terms[i] = own_evidence[i] + group_scores[groups[own[i]]]
        for g in range(group_count):
            score = group_scores[g]
            terms[g] = score if unlisted[g] else nothing

        answer_score = listed_terms[answer]
        peak = _exponentiate(terms, len(group_sizes) + len(own))
        for g in range(group_count):
            terms[g] *= terms.dtype.type(unlisted[g])
        sums = zeros(terms, _BLOCK)
        for block in range((len(group_sizes) + len(own)) // len(_BLOCK) + 1):
            sums = sums + load(terms, block, _BLOCK)
        total = lane_sum(sums)
        losses[b] = math.log(total) + (peak - answer_score)

        listed_terms[answer] -= total
        share = terms.dtype.type(1 / total)
        for g in range(group_count):
            g_groups[g] = terms[g] * share
        for i in range(np.uint64(len(own))):
            g_own[i] = listed_terms[i] * share
            g_groups[groups[own[i]]] += g_own[i]
        for e in range(known_first[b], known_last[b]):
            left_out[known_targets[e]] = False
