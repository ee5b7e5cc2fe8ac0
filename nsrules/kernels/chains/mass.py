"""The kernels of DRUM and Neural-LP: one for the forward pass, and one for the forward and backward passes.

Before each step, and once after the last, a chain *recalls* a weighted sum of its earlier states: this is Neural-LP's
memory attention. DRUM has no memory, and goes on from the latest state.
"""

import math
from typing import NamedTuple

import numpy as np

from nsrules.kernels.chains.hop import pull, push, state_at
from nsrules.kernels.chains.scratch import Hops, WalkScratch
from nsrules.kernels.chains.subgraph import WalkBatch, begin_query, end_query, extract_subgraph, gather_rows
from nsrules.kernels.runtime.compiling import builder, helper, kernel, unsigned
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.lanes import LANES, fill_zeros, lane_sum, load, store, zeros
from nsrules.kernels.runtime.walkable import query_at

TINY = 1e-20  # a smaller mass is treated as zero: it is not normalised, and its logarithm has no gradient


class MassWeights(NamedTuple):
    """The weights for U relations, or their gradients for B queries."""

    attention: np.ndarray  # [U, C, T, V, LANES]
    memory: np.ndarray  # [U, C, T + 1, T + 1, LANES], or empty for DRUM


class _Tape(NamedTuple):
    """The activations that one query's forward pass saves, and the buffers of its backward pass."""

    states: np.ndarray  # [C, rows, LANES] the T + 1 states, concatenated
    recalled: np.ndarray  # [C, rows, LANES] the weighted sum recalled after each state
    scales: np.ndarray  # [C, T, LANES] the factor that normalised each state; unused without normalising
    has_mass: np.ndarray  # [C, T, LANES] 1 if the state was normalised, and 0 if its total was too small
    g_states: np.ndarray  # [rows, LANES] for one block at a time
    g_recalled: np.ndarray  # [rows, LANES]


@builder
def _new_tape(attention: np.ndarray, rows: int) -> _Tape:
    _, blocks, length, _, _ = attention.shape
    return _Tape(
        np.empty((blocks, rows, LANES), attention.dtype),
        np.empty((blocks, rows, LANES), attention.dtype),
        np.empty((blocks, length, LANES), attention.dtype),
        np.empty((blocks, length, LANES), attention.dtype),
        np.empty((rows, LANES), attention.dtype),
        np.empty((rows, LANES), attention.dtype),
    )


@kernel
def forward_scores(
    counter: np.ndarray,
    scratch: WalkScratch,
    batch: WalkBatch,
    weights: MassWeights,
    normalize: bool,
    scales: np.ndarray,
    max_entities: int,
) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """Return (query, entities, scores) for the queries that this thread claims, stopping after `max_entities`.

    With `normalize`, also fill those queries' rows of `scales` [B, C, T, LANES].
    """
    local, hops, _ = scratch
    tape = _new_tape(weights.attention, 0)
    found = []
    while max_entities > 0:
        b = claim(counter)
        if b >= len(batch.places):
            break
        query = query_at(batch.queries, b)
        place = batch.places[b]
        begin_query(batch, query, place, local)
        row_count = extract_subgraph(batch.edges, query, local, hops, batch.length)
        if hops.state_starts[-1] > len(tape.g_states):
            tape = _new_tape(weights.attention, hops.state_starts[-1] * 3 // 2)

        scores = np.zeros(row_count, weights.attention.dtype)
        _forward(hops, weights, place, normalize, tape, scores)
        if normalize:
            for row in range(tape.scales.size // LANES):
                store(scales[b], row, load(tape.scales, row))
        found.append((b, local.entities[:row_count].copy(), scores))
        max_entities -= row_count
        end_query(batch, query, place, local, row_count)
    return found


@kernel
def find_gradients(
    counter: np.ndarray,
    scratch: WalkScratch,
    batch: WalkBatch,
    weights: MassWeights,
    normalize: bool,
    g_scores: np.ndarray,
    losses: np.ndarray,
    gradients: MassWeights,
) -> None:
    """Backpropagate `g_scores` [B, N] to the weights, filling one row of `gradients` per query.

    If `g_scores` is empty, fill `losses` [B] with −log(the answer's score) and backpropagate those instead.
    """
    local, hops, _ = scratch
    tape = _new_tape(weights.attention, 0)
    while True:
        b = claim(counter)
        if b >= len(batch.places):
            break
        query = query_at(batch.queries, b)
        place = batch.places[b]
        begin_query(batch, query, place, local)
        row_count = extract_subgraph(batch.edges, query, local, hops, batch.length)
        if hops.state_starts[-1] > len(tape.g_states):
            tape = _new_tape(weights.attention, hops.state_starts[-1] * 3 // 2)

        scores = np.zeros(row_count, weights.attention.dtype)
        _forward(hops, weights, place, normalize, tape, scores)
        if len(g_scores):
            g_rows = gather_rows(g_scores[b], local, row_count)
        else:
            answer = local.rows[query.answer]
            losses[b] = -math.log(max(scores[answer], TINY))
            g_rows = np.zeros(row_count, weights.attention.dtype)
            if scores[answer] >= TINY:
                g_rows[answer] = -1 / scores[answer]
        _backward(hops, weights, place, normalize, tape, g_rows, gradients, b)
        end_query(batch, query, place, local, row_count)


@helper
def _forward(hops: Hops, weights: MassWeights, place: int, normalize: bool, tape: _Tape, scores: np.ndarray) -> None:
    """Run every chain from mass 1 on the source, and add its final recalled state to the scores."""
    length = len(hops.steps)
    has_memory = weights.memory.size > 0
    for block in range(len(tape.states)):
        attention = weights.attention[place, block]
        memory = weights.memory[place, block]
        states = tape.states[block]
        recalled = tape.recalled[block] if has_memory else states
        store(states, 0, zeros(states) + 1)
        for t in range(length):
            before = recalled[state_at(hops, t)]
            after = states[state_at(hops, t + 1)]
            if has_memory:
                _recall(hops, t, states, memory[t], before)
            push(hops, t, before, attention[t], after)
            if normalize:
                _normalize(after, tape.scales[block, t], tape.has_mass[block, t])

        result = recalled[state_at(hops, length)]
        if has_memory:
            _recall(hops, length, states, memory[length], result)
        for row in range(unsigned(len(scores))):
            scores[row] += lane_sum(load(result, row))


@helper
def _backward(
    hops: Hops,
    weights: MassWeights,
    place: int,
    normalize: bool,
    tape: _Tape,
    g_scores: np.ndarray,
    gradients: MassWeights,
    b: int,
) -> None:
    """Backpropagate `g_scores`, and write the result to row b of `gradients`."""
    length = len(hops.steps)
    has_memory = weights.memory.size > 0
    g_states = tape.g_states[: hops.state_starts[-1]]
    g_recalled = tape.g_recalled if has_memory else g_states
    g_result = g_recalled[state_at(hops, length)]
    for block in range(len(tape.states)):
        attention = weights.attention[place, block]
        memory = weights.memory[place, block]
        g_attention = gradients.attention[b, block]
        g_memory = gradients.memory[b, block]
        states = tape.states[block]
        recalled = tape.recalled[block] if has_memory else states
        for row in range(unsigned(len(g_scores))):
            store(g_result, row, zeros(g_result) + g_scores[row])
        if has_memory:
            fill_zeros(g_states)
            fill_zeros(g_memory)
            _recall_backward(hops, length, states, memory[length], g_result, g_states, g_memory[length])
        for t in range(length - 1, -1, -1):
            before = recalled[state_at(hops, t)]
            g_before = g_recalled[state_at(hops, t)]
            after = states[state_at(hops, t + 1)]
            g_after = g_states[state_at(hops, t + 1)]
            if normalize:
                _normalize_backward(after, tape.scales[block, t], tape.has_mass[block, t], g_after)
            pull(hops, t, before, attention[t], g_after, g_before, g_attention[t])
            if has_memory:
                _recall_backward(hops, t, states, memory[t], g_before, g_states, g_memory[t])


@helper
def _recall(hops: Hops, t: int, states: np.ndarray, memory: np.ndarray, recalled: np.ndarray) -> None:
    """Set recalled = Σ over τ ≤ t of memory[τ] · state τ."""
    fill_zeros(recalled)
    for earlier in range(t + 1):
        state = states[state_at(hops, earlier)]
        memory_weight = load(memory, earlier)
        for row in range(unsigned(len(state))):
            store(recalled, row, load(recalled, row) + load(state, row) * memory_weight)


@helper
def _recall_backward(
    hops: Hops,
    t: int,
    states: np.ndarray,
    memory: np.ndarray,
    g_recalled: np.ndarray,
    g_states: np.ndarray,
    g_memory: np.ndarray,
) -> None:
    """Backpropagate `_recall`: add to the gradients of the states up to t, and set those of the memory weights."""
    for earlier in range(t + 1):
        state = states[state_at(hops, earlier)]
        g_state = g_states[state_at(hops, earlier)]
        memory_weight = load(memory, earlier)
        g_memory_weight = zeros(states)
        for row in range(unsigned(len(state))):
            store(g_state, row, load(g_state, row) + load(g_recalled, row) * memory_weight)
            g_memory_weight = g_memory_weight + load(g_recalled, row) * load(state, row)
        store(g_memory, earlier, g_memory_weight)


@helper
def _normalize(state: np.ndarray, scales: np.ndarray, has_mass: np.ndarray) -> None:
    """Divide each chain's state by its total, and record that in `scales` and `has_mass`, both [LANES]."""
    totals = zeros(state)
    for row in range(unsigned(len(state))):
        totals = totals + load(state, row)
    store(scales, 0, totals)  # single lanes can only be read from an array

    for lane in range(LANES):
        total = scales[lane]
        if total > TINY:
            has_mass[lane] = 1
            scales[lane] = 1 / total
        else:
            has_mass[lane] = 0
            scales[lane] = 1

    scale = load(scales, 0)
    for row in range(unsigned(len(state))):
        store(state, row, load(state, row) * scale)


@helper
def _normalize_backward(state: np.ndarray, scales: np.ndarray, has_mass: np.ndarray, g_state: np.ndarray) -> None:
    """Backpropagate `_normalize` in place: g becomes (g − Σ g · state) / total."""
    along_state = zeros(state)
    for row in range(unsigned(len(state))):
        along_state = along_state + load(g_state, row) * load(state, row)
    shift = along_state * load(has_mass, 0) * -1
    scale = load(scales, 0)
    for row in range(unsigned(len(state))):
        store(g_state, row, (load(g_state, row) + shift) * scale)
