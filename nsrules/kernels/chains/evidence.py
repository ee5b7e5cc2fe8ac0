"""Signed DRUM's evidence for one query, Σ over chains j of w_j · log(1 + c_j · p_j), forward and backward.

p_j is the mass that chain j brings to a candidate, c_j is the chain's gain, and w_j is its weight.
"""

from typing import NamedTuple

import numpy as np

from nsrules.kernels.chains.conditions import QueryConditions, apply_conditions
from nsrules.kernels.chains.hop import pull, push, state_at
from nsrules.kernels.chains.scratch import Hops
from nsrules.kernels.runtime.compiling import builder, helper, inlined, unsigned
from nsrules.kernels.runtime.lane_functions import log1p
from nsrules.kernels.runtime.lanes import LANES, fill_zeros, lane_sum, load, store, zeros


class ChainWeights(NamedTuple):
    """The chains' weights for U relations, or their gradients for B queries."""

    attention: np.ndarray  # [U, C, T, V, LANES]
    gain: np.ndarray  # [U, C, LANES]
    weight: np.ndarray  # [U, C, LANES]


class Tape(NamedTuple):
    """The activations that one query's forward pass saves, and the buffers of its backward pass."""

    states: np.ndarray  # [C, rows, LANES] the T + 1 states, concatenated
    logs: np.ndarray  # [C, rows, LANES] log(1 + c · p) for each row of the last state
    g_states: np.ndarray  # [rows, LANES] for one block at a time


@builder
def new_tape(chains: ChainWeights, rows: int) -> Tape:
    """Return a tape for walks whose states have at most `rows` rows in total."""
    blocks = chains.gain.shape[1]
    dtype = chains.gain.dtype
    states = np.empty((blocks, rows, LANES), dtype)
    logs = np.empty((blocks, rows, LANES), dtype)
    return Tape(states, logs, np.empty((rows, LANES), dtype))


@helper
def walk_chains(
    hops: Hops, attention: np.ndarray, conditions: QueryConditions | None, block: int, states: np.ndarray
) -> None:
    """Compute the states of one block of chains, starting from mass 1 on the source. Attention is [T, V, LANES]."""
    fill_zeros(states[state_at(hops, 0)])
    store(states, 0, zeros(states) + 1)
    for t in range(len(attention)):
        after = states[state_at(hops, t + 1)]
        push(hops, t, states[state_at(hops, t)], attention[t], after)
        apply_conditions(conditions, block, t, after)


@helper
def add_evidence(
    hops: Hops, chains: ChainWeights, place: int, conditions: QueryConditions | None, tape: Tape, evidence: np.ndarray
) -> None:
    """Run every chain forward, and add its term to `evidence`, which has one entry per row of the last state."""
    for block in range(len(tape.states)):
        states = tape.states[block]
        walk_chains(hops, chains.attention[place, block], conditions, block, states)
        mass = states[state_at(hops, len(hops.steps))]
        saturate(mass, chains.gain[place, block], chains.weight[place, block], tape.logs[block], evidence)


@helper
def evidence_backward(
    hops: Hops, chains: ChainWeights, place: int, tape: Tape, g_evidence: np.ndarray, g_chains: ChainWeights, b: int
) -> None:
    """Backpropagate `g_evidence` to the chains' weights, and write the result to row b of `g_chains`."""
    length = len(hops.steps)
    last = state_at(hops, length)
    g_states = tape.g_states
    for block in range(len(tape.states)):
        states = tape.states[block]
        _saturate_backward(
            states[last],
            chains.gain[place, block],
            chains.weight[place, block],
            tape.logs[block],
            g_evidence,
            g_states[last],
            g_chains.gain[b, block],
            g_chains.weight[b, block],
        )
        attention = chains.attention[place, block]
        g_attention = g_chains.attention[b, block]
        for t in range(length - 1, -1, -1):
            before = state_at(hops, t)
            after = state_at(hops, t + 1)
            pull(hops, t, states[before], attention[t], g_states[after], g_states[before], g_attention[t])


@inlined
def saturate(mass: np.ndarray, gain: np.ndarray, weight: np.ndarray, logs: np.ndarray, evidence: np.ndarray) -> None:
    """Add Σ w · log(1 + c · p) over one block to the evidence, and save the logarithms for the backward pass."""
    c = load(gain, 0)
    w = load(weight, 0)
    for row in range(unsigned(len(mass))):
        store(logs, row, log1p(c * load(mass, row)))
    for row in range(unsigned(len(mass))):
        evidence[row] += lane_sum(w * load(logs, row))


@inlined
def _saturate_backward(
    mass: np.ndarray,
    gain: np.ndarray,
    weight: np.ndarray,
    logs: np.ndarray,
    g_evidence: np.ndarray,
    g_mass: np.ndarray,
    g_gain: np.ndarray,
    g_weight: np.ndarray,
) -> None:
    c = load(gain, 0)
    w = load(weight, 0)
    g_c = zeros(mass)
    g_w = zeros(mass)
    for row in range(unsigned(len(mass))):
        p = load(mass, row)
        g_product = w * g_evidence[row] / (c * p + 1)  # with respect to c · p
        store(g_mass, row, g_product * c)
        g_c = g_c + g_product * p
        g_w = g_w + load(logs, row) * g_evidence[row]
    store(g_gain, 0, g_c)
    store(g_weight, 0, g_w)
