"""Sampling paths in proportion to their mass under a chain, by forward filtering and backward sampling."""

from typing import NamedTuple

import numpy as np

from nsrules.graph.queries import NONE
from nsrules.kernels.chains.conditions import Conditions, QueryConditions, factor_on, find_conditions
from nsrules.kernels.chains.evidence import walk_chains
from nsrules.kernels.chains.last_hop import add_last_hop
from nsrules.kernels.chains.scratch import UNSEEN, Hops, LocalIndex, WalkScratch
from nsrules.kernels.chains.subgraph import WalkBatch, begin_query, end_query, extract_subgraph
from nsrules.kernels.runtime.compiling import builder, helper, inlined, kernel, signed
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.lanes import LANES
from nsrules.kernels.runtime.walkable import query_at

_COLUMN = 0
_ENTITY = 1


class PathSamples(NamedTuple):
    """The inputs and outputs of sampling D paths per chain to each of Y targets."""

    targets: np.ndarray  # [B, Y]
    pulls_last_hop: bool  # whether the last hop is found backwards from the targets, which then get rows of their own
    uniform: np.ndarray  # [B, Y, J, D, T] a random number for each step
    masses: np.ndarray  # [B, Y, J] output, initially zero
    paths: np.ndarray  # [B, Y, J, D, T, 2] output: each step's column (NONE for *stay*) and the entity it reaches


class _Arrivals(NamedTuple):
    """The incoming edges of each row, as linked lists in ascending order. The edge count marks a list's end."""

    first: np.ndarray  # [rows]
    following: np.ndarray  # [edges]


class _Chain(NamedTuple):
    """One chain, after the forward pass of its block."""

    block: int
    lane: int
    attention: np.ndarray  # [T, V, LANES] of the block
    states: np.ndarray  # [rows, LANES] of the block


@kernel
def draw(
    counter: np.ndarray,
    scratch: WalkScratch,
    batch: WalkBatch,
    attention: np.ndarray,
    conditions: Conditions | None,
    draws: PathSamples,
) -> None:
    """Fill each chain's mass at the targets, and sample paths where it is not 0. Attention is [U, C, T, V, LANES]."""
    local, hops, kind_scratch = scratch
    _, target_count, chain_count, draw_count, _ = draws.uniform.shape
    states = np.empty((0, LANES), attention.dtype)
    while True:
        b = claim(counter)
        if b >= len(batch.places):
            break
        query = query_at(batch.queries, b)
        place = batch.places[b]
        begin_query(batch, query, place, local)
        row_count = extract_subgraph(batch.edges, query, local, hops, batch.length - draws.pulls_last_hop)
        if draws.pulls_last_hop:
            for y in range(target_count):
                local.entities[row_count + y] = draws.targets[b, y]
            add_last_hop(batch, query, local, hops, local.entities[row_count : row_count + target_count], row_count)
        if hops.state_starts[-1] > len(states):
            states = np.empty((hops.state_starts[-1] * 3 // 2, LANES), attention.dtype)
        query_conditions = find_conditions(conditions, place, query, local, row_count, kind_scratch)
        arrivals = _link_arrivals(hops, row_count + target_count, hops.steps[-1].last_edge if draw_count else 0)

        for j in range(chain_count):
            chain = _Chain(j // LANES, j % LANES, attention[place, j // LANES], states)
            if chain.lane == 0:
                walk_chains(hops, chain.attention, query_conditions, chain.block, states)
            for y in range(target_count):
                row = row_count + y if draws.pulls_last_hop else signed(local.rows[draws.targets[b, y]])
                if row == UNSEEN:
                    continue
                draws.masses[b, y, j] = _mass_at(hops, chain, batch.length, row)
                if draws.masses[b, y, j] != 0:
                    uniform = draws.uniform[b, y, j]
                    _draw_paths(local, hops, arrivals, chain, query_conditions, row, uniform, draws.paths[b, y, j])
        end_query(batch, query, place, local, row_count)


@builder
def _link_arrivals(hops: Hops, row_count: int, edge_count: int) -> _Arrivals:
    first = np.empty(row_count, np.uint32)
    first[:] = edge_count
    following = np.empty(edge_count, np.uint32)
    edges = hops.edges
    for e in range(edge_count - 1, -1, -1):
        following[e] = first[edges[e].end]
        first[edges[e].end] = e
    return _Arrivals(first, following)


@inlined
def _mass_at(hops: Hops, chain: _Chain, t: int, row: int) -> float:
    """Return the chain's mass in a row after t steps."""
    return chain.states[hops.state_starts[t] + row, chain.lane]


@helper
def _draw_paths(
    local: LocalIndex,
    hops: Hops,
    arrivals: _Arrivals,
    chain: _Chain,
    conditions: QueryConditions | None,
    target_row: int,
    uniform: np.ndarray,
    paths: np.ndarray,
) -> None:
    """Sample `paths` [D, T, 2] backwards from the target, choosing each edge in proportion to the mass it carries."""
    for d in range(len(paths)):
        row = target_row
        for t in range(len(hops.steps) - 1, -1, -1):
            point = uniform[d, t] * _mass_at(hops, chain, t + 1, row)
            point /= factor_on(conditions, chain.block, chain.lane, t, row)
            e = _arrival_at(hops, arrivals, chain, t, row, point)
            paths[d, t, _ENTITY] = local.entities[row]
            paths[d, t, _COLUMN] = NONE
            if e != NONE:
                row = signed(hops.edges[e].start)
                if hops.edges[e].column != chain.attention.shape[1] - 1:  # `add_last_hop` lists *stay* as an edge
                    paths[d, t, _COLUMN] = hops.edges[e].column


@inlined
def _arrival_at(hops: Hops, arrivals: _Arrivals, chain: _Chain, t: int, row: int, point: float) -> int:
    """Return the incoming edge of step t at which the row's cumulative mass passes `point`, or NONE for *stay*.

    If rounding puts the point beyond the total, return the last edge that carries mass.
    """
    step = hops.steps[t]
    if row < step.staying:
        point -= _mass_at(hops, chain, t, row) * chain.attention[t, -1, chain.lane]

    chosen = NONE
    e = signed(arrivals.first[row])
    while point >= 0 and e < step.last_edge:
        edge = hops.edges[e]
        mass = _mass_at(hops, chain, t, signed(edge.start)) * chain.attention[t, edge.column, chain.lane] * edge.value
        if mass > 0:
            point -= mass
            chosen = e
        e = signed(arrivals.following[e])
    return chosen
