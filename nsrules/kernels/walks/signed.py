"""Signed DRUM's whole walk for one query after another, forward and backward."""

from typing import Any

import numpy as np

from nsrules.kernels.hop import at_least, clear, fill_zeros, helper, kernel, meet, pull, push, unfold
from nsrules.kernels.lanes import LANES, claim, exp, lane_sum, load, log1p, store, zeros
from nsrules.kernels.mass import LIST, LOSS
from nsrules.kernels.softmax import count_unlisted, cross_entropy, describe, forget, prior_backward, prior_forward


@helper
def _saturate(state: Any, gain: Any, weight: Any, logs: Any, evidence: Any) -> None:
    """evidence += Σ_j w_j · log(1 + c_j · p_j)."""
    c, w = load(gain, 0), load(weight, 0)
    for i in range(np.uint64(len(state))):
        store(logs, i, log1p(c * load(state, i)))
    for i in range(np.uint64(len(state))):
        evidence[i] += lane_sum(w * load(logs, i))


@helper
def _saturate_backward(state: Any, gain: Any, weight: Any, logs: Any, g_evidence: Any, out: Any) -> None:
    g_state, g_gain, g_weight = out
    c, w = load(gain, 0), load(weight, 0)
    g_c, g_w = zeros(state), zeros(state)
    for i in range(np.uint64(len(state))):
        p = load(state, i)
        slope = w * g_evidence[i] / (c * p + 1)
        store(g_state, i, slope * c)
        g_c, g_w = g_c + slope * p, g_w + load(logs, i) * g_evidence[i]
    store(g_gain, 0, g_c)
    store(g_weight, 0, g_w)


@helper
def _condition(features: Any, conditions: Any, of_row: Any, factors: Any, state: Any) -> None:
    """Multiply each entity's mass by exp(Σ conditions[k]) over the operators k that it has."""
    profiles, columns, groups, changes = features
    for kind in range(np.uint64(len(factors))):
        total = zeros(factors)
        for i in range(np.uint64(profiles.starts[groups[kind]]), np.uint64(profiles.starts[groups[kind] + 1])):
            total = total + load(conditions, columns[profiles.operators[i]])
        store(factors, kind, total)
    for change in changes:
        store(factors, change.kind, load(factors, change.kind) + load(conditions, change.column) * change.has)
    for kind in range(np.uint64(len(factors))):
        store(factors, kind, exp(load(factors, kind)))
    for i in range(np.uint64(len(state))):
        store(state, i, load(state, i) * load(factors, of_row[i]))


@helper
def _condition_backward(features: Any, of_row: Any, factors: Any, state: Any, g: Any, sums: Any, out: Any) -> None:
    profiles, columns, groups, changes = features
    fill_zeros(sums)
    fill_zeros(out)
    for i in range(np.uint64(len(state))):
        store(sums, of_row[i], load(sums, of_row[i]) + load(g, i) * load(state, i))
        store(g, i, load(g, i) * load(factors, of_row[i]))
    for kind in range(np.uint64(len(factors))):
        total = load(sums, kind)
        for i in range(np.uint64(profiles.starts[groups[kind]]), np.uint64(profiles.starts[groups[kind] + 1])):
            column = columns[profiles.operators[i]]
            store(out, column, load(out, column) + total)
    for change in changes:
        store(out, change.column, load(out, change.column) + load(sums, change.kind) * change.has)


@helper
def run_chains(
    room: Any, features: Any, of_row: Any, finals: int, attention: Any, conditions: Any, states: Any, factors: Any
) -> None:
    """The states of one block of chains, from mass 1 on the source. Fills `factors` [steps, kinds, LANES].

    The last state's entities begin at `finals` in the list.
    """
    firsts = room.firsts
    fill_zeros(states[: firsts[1]])
    store(states, 0, zeros(states) + 1)
    for t in range(len(attention)):
        before, after = states[firsts[t] : firsts[t + 1]], states[firsts[t + 1] : firsts[t + 2]]
        push(room, t, before, attention[t], after)
        if len(conditions):
            _condition(features, conditions[t], of_row[finals * (t == len(attention) - 1) :], factors[t], after)


@kernel
def walk_signed(
    ticket: Any, scratch: Any, batch: Any, entities: Any, weights: Any, job: int, given: Any, out: Any, most: int
) -> Any:
    """With LIST, returns (query, entities, evidence) for each query taken, until they hold `most` entities."""
    room, kinds = scratch
    profiles, stand_ins, rivals = entities
    # [U, C, T, V, LANES], twice [U, C, LANES], [U, C, T or 0, V − 1, LANES], [U, 2, V − 1], [U]
    attention, gain, weight, conditions, prior, itself = weights
    losses, g_attention, g_gain, g_weight, g_conditions, g_prior, g_itself = out  # B rows
    firsts, length, blocks, conditioned = room.firsts, batch.length, attention.shape[1], conditions.shape[2] > 0
    meeting = len(rivals.entities) > 0
    standing = stand_ins.groups.shape[1] if job == LOSS and not meeting else 0
    buffer, counts = np.empty((0, LANES), attention.dtype), np.empty(rivals.entities.shape[1] + 2)
    found = []
    while most > 0:
        b = claim(ticket)
        if b >= len(batch.places):
            break
        listed, u = unfold(batch, b, room, length - meeting), batch.places[b]
        finals, scored = (listed, meet(batch, b, room, listed, rivals, counts)) if meeting else (0, listed)
        rows, last = firsts[length + 1], slice(firsts[length], firsts[length + 1])
        sample = (batch.hiding.sources[b] * 7 + batch.hiding.answers[b]) % len(stand_ins.groups)
        count, changed, of_final = 0, 0, kinds.of_row[finals:]
        if job == LOSS or conditioned:
            first, groups = 0 if conditioned else finals, stand_ins.groups[sample, :standing]
            count, changed = describe(batch, b, room, first, finals + scored, profiles, groups, kinds)
        if meeting:
            of_final[0], of_final[1] = 0, 1  # the kinds of the source and of the answer
        features = profiles, room.columns, kinds.groups, kinds.changes[:changed]
        span = rows + scored  # a block's states and logarithms
        buffer = at_least(buffer, blocks * span + rows + count)
        factors = np.empty((blocks, conditions.shape[2], count, LANES), attention.dtype)
        scores = np.zeros(scored + standing + LANES, attention.dtype)
        for c in range(blocks):
            states = buffer[c * span :]
            run_chains(room, features, kinds.of_row, finals, attention[u, c], conditions[u, c], states, factors[c])
            _saturate(states[last], gain[u, c], weight[u, c], states[rows:], scores)

        if job == LIST:
            found.append((b, room.entities[:listed].copy(), scores[:listed]))
            most -= listed
        elif job == LOSS:
            levels, answer = np.empty(count, attention.dtype), 1 if meeting else room.slots[batch.hiding.answers[b]]
            own = answer if batch.hiding.sources[b] == batch.hiding.answers[b] else 0
            prior_forward(features, prior[u], levels)
            scores[own] += itself[u]
            for i in range(np.uint64(scored)):
                scores[i] += levels[of_final[i]]
            members = counts[:scored]
            if not meeting:
                members = np.empty(count)
                count_unlisted(batch, b, room, profiles, kinds, standing, scores[:listed], members)
                members = members[:standing]
                for kind in range(standing):
                    scores[listed + kind] = levels[kind]
                    members[kind] *= stand_ins.weights[sample, kind]
            losses[b] = cross_entropy(scores, 0 if meeting else listed, members, answer)
            for kind in range(count):
                levels[kind] = scores[scored + kind] if kind < standing else 0
            for i in range(np.uint64(scored)):
                levels[of_final[i]] += scores[i]
            prior_backward(features, levels, g_prior[b])
            g_itself[b] = scores[own]
        else:
            for i in range(listed):
                scores[i] = given[b, room.entities[i]]

        for c in range(0 if job == LIST else blocks):
            states, g_states = buffer[c * span :], buffer[blocks * span :]
            gradients = g_states[last], g_gain[b, c], g_weight[b, c]
            _saturate_backward(states[last], gain[u, c], weight[u, c], states[rows:], scores, gradients)
            for t in range(length - 1, -1, -1):
                before, after = slice(firsts[t], firsts[t + 1]), slice(firsts[t + 1], firsts[t + 2])
                if conditioned:
                    arrays = states[after], g_states[after], g_states[rows:][:count], g_conditions[b, c, t]
                    _condition_backward(features, of_final if t == length - 1 else kinds.of_row, factors[c, t], *arrays)
                pull(
                    room, t, states[before], attention[u, c, t], g_states[after], g_states[before], g_attention[b, c, t]
                )
        forget(kinds, count)
        clear(batch, b, room, listed)
    return found
