"""DRUM's and Neural-LP's whole walk for one query after another, forward and backward.

DRUM is the case in which each step recalls the last state alone.
"""

import math
from typing import Any

import numpy as np

from nsrules.kernels.hop import at_least, clear, fill_zeros, helper, kernel, pull, push, unfold
from nsrules.kernels.lanes import LANES, claim, lane_sum, load, store, zeros

LIST, LOSS, PULL = range(3)  # list the scores; the loss with its gradients; gradients from those of the scores
TINY = 1e-20  # less mass than this counts as none: it is not normalised, and its logarithm has no gradient


@helper
def _recall(firsts: Any, states: Any, memory: Any, t: int, out: Any) -> None:
    """out = Σ over τ ≤ t of memory[τ] · state τ."""
    fill_zeros(out)
    for earlier in range(t + 1):
        state, share = states[firsts[earlier] : firsts[earlier + 1]], load(memory, earlier)
        for i in range(np.uint64(len(state))):
            store(out, i, load(out, i) + load(state, i) * share)


@helper
def _recall_backward(firsts: Any, states: Any, memory: Any, t: int, g_out: Any, g_states: Any, g_memory: Any) -> None:
    for earlier in range(t + 1):
        rows = slice(firsts[earlier], firsts[earlier + 1])
        state, g_state, share, g_share = states[rows], g_states[rows], load(memory, earlier), zeros(states)
        for i in range(np.uint64(len(state))):
            store(g_state, i, load(g_state, i) + load(g_out, i) * share)
            g_share = g_share + load(g_out, i) * load(state, i)
        store(g_memory, earlier, g_share)


@helper
def _normalize(state: Any, scales: Any, scaled: Any) -> None:
    """Divide by the total. Records the factor, and 1 or 0 for whether there was enough mass."""
    total = zeros(state)
    for i in range(np.uint64(len(state))):
        total = total + load(state, i)
    store(scales, 0, total)
    for j in range(LANES):
        scaled[j] = scales[j] > TINY
        scales[j] = 1 / scales[j] if scaled[j] else 1
    for i in range(np.uint64(len(state))):
        store(state, i, load(state, i) * load(scales, 0))


@helper
def _normalize_backward(state: Any, scales: Any, scaled: Any, g: Any) -> None:
    along = zeros(state)
    for i in range(np.uint64(len(state))):
        along = along + load(g, i) * load(state, i)
    along = along * load(scaled, 0) * -1
    for i in range(np.uint64(len(state))):
        store(g, i, (load(g, i) + along) * load(scales, 0))


@kernel
def walk_mass(ticket: Any, room: Any, batch: Any, weights: Any, job: int, given: Any, out: Any, most: int) -> Any:
    """With LIST, returns (query, entities, scores) for each query taken, until they hold `most` entities."""
    attention, memory, normalize = weights  # [U, C, T, V, LANES], [U, C, T + 1, T + 1, LANES]
    losses, scales, g_attention, g_memory = out  # [B], [B, C, T, LANES], and as the weights but with B rows
    firsts, length, blocks = room.firsts, batch.length, attention.shape[1]
    buffer, scaled = np.empty((0, LANES), attention.dtype), np.zeros_like(scales[0])
    found = []
    while most > 0:
        b = claim(ticket)
        if b >= len(batch.places):
            break
        listed, u = unfold(batch, b, room, length), batch.places[b]
        rows, last = firsts[length + 1], slice(firsts[length], firsts[length + 1])
        buffer = at_least(buffer, (2 * blocks + 2) * rows)
        scores = np.zeros(listed, attention.dtype)
        for c in range(blocks):
            states, recalled = buffer[2 * c * rows :], buffer[(2 * c + 1) * rows :]
            store(states, 0, zeros(states) + 1)
            for t in range(length + 1):
                before = recalled[firsts[t] : firsts[t + 1]]
                _recall(firsts, states, memory[u, c, t], t, before)
                if t < length:
                    after = states[firsts[t + 1] : firsts[t + 2]]
                    push(room, t, before, attention[u, c, t], after)
                    if normalize:
                        _normalize(after, scales[b, c, t], scaled[c, t])
            for i in range(listed):
                scores[i] += lane_sum(load(recalled, firsts[length] + i))

        if job == LIST:
            found.append((b, room.entities[:listed].copy(), scores))
            most -= listed
        else:
            g_states, g_recalled = buffer[2 * blocks * rows :][:rows], buffer[(2 * blocks + 1) * rows :][:rows]
            if job == LOSS:
                answer = room.slots[batch.hiding.answers[b]]
                losses[b] = -math.log(max(scores[answer], TINY))
                fill_zeros(g_recalled[last])
                store(g_recalled[last], answer, zeros(buffer) + (-1 / scores[answer] if scores[answer] >= TINY else 0))
            else:
                for i in range(listed):
                    store(g_recalled[last], i, zeros(buffer) + given[b, room.entities[i]])
            for c in range(blocks):
                states, recalled = buffer[2 * c * rows :], buffer[(2 * c + 1) * rows :]
                fill_zeros(g_states)
                fill_zeros(g_memory[b, c])
                for t in range(length, -1, -1):
                    own = slice(firsts[t], firsts[t + 1])
                    if t < length:
                        after = slice(firsts[t + 1], firsts[t + 2])
                        if normalize:
                            _normalize_backward(states[after], scales[b, c, t], scaled[c, t], g_states[after])
                        g_own = g_attention[b, c, t]
                        pull(room, t, recalled[own], attention[u, c, t], g_states[after], g_recalled[own], g_own)
                    _recall_backward(firsts, states, memory[u, c, t], t, g_recalled[own], g_states, g_memory[b, c, t])
        clear(batch, b, room, listed)
    return found
