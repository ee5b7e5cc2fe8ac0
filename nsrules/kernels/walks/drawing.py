"""Kernels that look at walks without scoring them: how large they are, and which paths carry their mass."""

from typing import Any

import numpy as np

from nsrules.kernels.hop import UNSEEN, at_least, clear, kernel, unfold
from nsrules.kernels.lanes import LANES, claim
from nsrules.kernels.signed import run_chains
from nsrules.kernels.softmax import describe, forget


@kernel
def measure(ticket: Any, room: Any, batch: Any, out: Any, most: int) -> None:
    """out[b] = edges visited, entities listed, and whether the answer is in reach; until `most` edges are visited."""
    while most > 0:
        b = claim(ticket)
        if b >= len(out):
            break
        listed = unfold(batch, b, room, batch.length)
        answer, used = room.slots[batch.hiding.answers[b]], room.steps[batch.length - 1, 1]
        reached = answer < listed - 1 or answer == 0
        for e in range(0 if reached else used):
            reached |= room.edges[e].end == answer
        out[b, 0], out[b, 1], out[b, 2] = room.steps[:, 1].sum(), listed, reached
        most -= used
        clear(batch, b, room, listed)


@kernel
def draw(
    ticket: Any, scratch: Any, batch: Any, profiles: Any, chains: Any, targets: Any, uniform: Any, out: Any
) -> None:
    """Walk back from each target along each chain, each step drawn in proportion to the mass that came by it.

    targets [B, C]; uniform [B, C, J, draws, T]. Fills masses [B, C, J] and steps [B, C, J, draws, T, 2]: the step's
    column, or −1 for a stay, and the entity that it arrives at.
    """
    (room, kinds), (attention, conditions), (masses, steps) = scratch, chains, out
    firsts, edges, length = room.firsts, room.edges, batch.length
    states = np.empty((0, LANES), attention.dtype)
    while True:
        b = claim(ticket)
        if b >= len(targets):
            break
        listed, u = unfold(batch, b, room, batch.length), batch.places[b]
        states = at_least(states, firsts[length + 1])
        count, changed = describe(batch, b, room, 0, listed, profiles, room.entities[:0], kinds)
        features = profiles, room.columns, kinds.groups, kinds.changes[:changed]
        factors = np.empty((conditions.shape[2], count, LANES), attention.dtype)
        # The edges into each entity, as linked lists in ascending order.
        used = room.steps[length - 1, 1] if uniform.shape[3] else 0
        first_in, next_in = np.full(listed, used, np.uint32), np.empty(used, np.uint32)
        for e in range(used - 1, -1, -1):
            next_in[e], first_in[edges[e].end] = first_in[edges[e].end], e
        for j in range(masses.shape[2]):
            weights, lane = attention[u, j // LANES], j % LANES
            if lane == 0:
                run_chains(room, features, kinds.of_row, 0, weights, conditions[u, j // LANES], states, factors)
            for c in range(targets.shape[1]):
                slot = room.slots[targets[b, c]]
                masses[b, c, j] = 0 if slot == UNSEEN else states[firsts[length] + slot, lane]
                for d in range(uniform.shape[3] if masses[b, c, j] else 0):
                    at = np.int64(slot)
                    for t in range(length - 1, -1, -1):
                        left = uniform[b, c, j, d, t] * states[firsts[t + 1] + at, lane]
                        if len(factors):
                            left /= factors[t, kinds.of_row[at], lane]
                        if firsts[t] + at < firsts[t + 1]:
                            left -= states[firsts[t] + at, lane] * weights[t, -1, lane]
                        came_by, e = -1, np.int64(first_in[at])
                        while left >= 0 and e < room.steps[t, 1]:
                            edge = edges[e]
                            mass = states[firsts[t] + edge.start, lane] * weights[t, edge.column, lane] * edge.value
                            if mass > 0:
                                left, came_by = left - mass, e
                            e = np.int64(next_in[e])
                        steps[b, c, j, d, t, 0], steps[b, c, j, d, t, 1] = -1, room.entities[at]
                        if came_by >= 0:
                            steps[b, c, j, d, t, 0] = edges[came_by].column
                            at = np.int64(edges[came_by].start)
        forget(kinds, count)
        clear(batch, b, room, listed)
