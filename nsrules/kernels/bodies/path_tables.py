"""The paths of many bodies to a training query's answer and to a sample of its rivals.

Bodies that pass a hub reach thousands of entities, and a table of them all would hold a few queries only. So each
reached entity is kept with a chance of its own (Poisson sampling), and stands for one over that chance.
"""

import math
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE, Queries
from nsrules.kernels.bodies.body_walk import Bodies, States, ValuedGraph, begin_at_source, steps_in_common, walk_body
from nsrules.kernels.bodies.path_counts import launch, log_of_paths
from nsrules.kernels.runtime.buffers import grown
from nsrules.kernels.runtime.checks import require_ids, require_shape
from nsrules.kernels.runtime.compiling import builder, helper, inlined, kernel, signed
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.splitmix import random_below
from nsrules.kernels.runtime.walkable import (
    KernelQueries,
    KnownAnswers,
    Query,
    kernel_queries,
    known_answers,
    query_at,
    require_answers,
)

_RESOLUTION = 2**30  # of a random share
_CELL = np.dtype([("slot", "i4"), ("body", "i4"), ("value", "f4")], align=True)
# What is known of an entity that one query has met. `spread` sums its equal share of each body that reaches it.
_CANDIDATE = np.dtype([("entity", "i4"), ("row", "i4"), ("score", "f4"), ("spread", "f4")], align=True)


class Proposal(NamedTuple):
    """How the rivals of B queries are drawn: half by a model's softmax, and half evenly among each body's entities."""

    weights: np.ndarray  # [M] the model's, on log(1 + paths)
    priors: np.ndarray  # [N] what the model adds for each entity
    rivals: int  # about so many of the reached entities are kept
    draws: np.ndarray  # [B, D] entities that stand for the unreached ones. One that is reached is passed over
    draw_counts: np.ndarray  # [B, D] how many each of those stands for
    seeds: np.ndarray  # [B]


class PathTable(NamedTuple):
    """One query's log(1 + paths) as a sparse matrix in CSR form: a row for each candidate, a column for each body."""

    entities: np.ndarray  # [rows] the answer, then the rivals. No other answer that is stated is among them
    counts: np.ndarray  # [rows] how many entities each row stands for
    row_sizes: np.ndarray  # [rows] how many cells each row has
    bodies: np.ndarray  # [cells]
    values: np.ndarray  # [cells]
    work: int  # in edges


class _Met(NamedTuple):
    """One thread's scratch: the entities that the present query has met, as a sparse set."""

    candidates: np.ndarray  # [N] the answer, the other known answers, the source, then whatever else is reached
    slots: np.ndarray  # [N] each entity's place among those, or NONE
    size: np.ndarray  # [1]


class _Rows(NamedTuple):
    """One thread's scratch: the rows of the present query's table."""

    entities: np.ndarray
    counts: np.ndarray
    size: np.ndarray  # [1]


def path_tables(graph: Graph, queries: Queries, bodies: np.ndarray, proposal: Proposal) -> list[PathTable]:
    """Return each query's table for the padded `bodies`. Every query must have an answer."""
    checked = kernel_queries(graph, queries)
    require_answers(checked)
    require_shape("weights", proposal.weights, (len(bodies),))
    require_shape("priors", proposal.priors, (len(graph.entities),))
    require_shape("draws", proposal.draws, (len(queries), proposal.draws.shape[-1]))
    require_ids("draws", proposal.draws, 0, len(graph.entities))
    require_shape("counts of draws", proposal.draw_counts, proposal.draws.shape)
    require_shape("seeds", proposal.seeds, (len(queries),))
    known = known_answers(graph.stated, queries)  # `graph` itself lacks the facts of excluded relations
    by_thread = launch(_path_tables, graph, checked, bodies, known, proposal)
    tables = {b: table for found in by_thread for b, table in found}
    return [tables[b] for b in range(len(queries))]


@kernel
def _path_tables(
    counter: np.ndarray,
    states: States,
    graph: ValuedGraph,
    queries: KernelQueries,
    bodies: Bodies,
    known: KnownAnswers,
    proposal: Proposal,
) -> list[tuple[int, PathTable]]:
    """Return (query, table) for each query that this thread takes."""
    count = graph.edges.entity_count
    met = _Met(np.empty(count, _CANDIDATE), np.empty(count, np.int32), np.zeros(1, np.int64))
    met.slots[:] = NONE
    most_rows = count + proposal.draws.shape[1]
    rows = _Rows(np.empty(most_rows, np.int32), np.empty(most_rows, np.float32), np.zeros(1, np.int64))
    state = np.empty(1, np.uint64)
    cells = np.empty(1024, _CELL)
    found = []
    b = claim(counter)
    while b < len(queries.sources):
        query = query_at(queries, b)
        begin_at_source(query, states)
        first_rival = _begin(query, known.entities[known.firsts[b] : known.lasts[b]], met, rows)
        used = 0
        work = 0
        for m, length in enumerate(bodies.lengths):
            shared = steps_in_common(states, bodies, m)
            walk_body(graph, query, states, bodies, m, length)
            work += states.work[length] - states.work[shared] + length - shared  # each step also counts 1
            if used + states.sizes[length] > len(cells):
                cells = grown(cells, used + states.sizes[length])
            used = _add_cells(states, length, m, proposal.weights[m], met, cells, used)
        state[0] = proposal.seeds[b]
        _keep_reached(proposal, state, met, first_rival, rows)
        _keep_unreached(proposal, b, met, rows)
        found.append((b, _table_of(met, rows, cells[:used], work + used + met.size[0])))
        b = claim(counter)
    return found


@inlined
def _meet(entity: int, met: _Met) -> int:
    """Return an entity's slot, after giving it the next one if it has none."""
    if met.slots[entity] == NONE:
        met.slots[entity] = met.size[0]
        candidate = met.candidates[met.size[0]]
        candidate.entity = entity
        candidate.row = NONE
        candidate.score = 0
        candidate.spread = 0
        met.size[0] += 1
    return signed(met.slots[entity])


@inlined
def _add_row(entity: int, count: float, rows: _Rows) -> int:
    """Give an entity that stands for `count` entities the next row, and return that row."""
    row = rows.size[0]
    rows.entities[row] = entity
    rows.counts[row] = count
    rows.size[0] += 1
    return row


@helper
def _begin(query: Query, answers: np.ndarray, met: _Met, rows: _Rows) -> int:
    """Forget the last query, and meet the entities that are not left to chance. Returns how many those are."""
    for slot in range(met.size[0]):
        met.slots[met.candidates[slot].entity] = NONE
    met.size[0] = 0
    rows.size[0] = 0
    met.candidates[_meet(query.answer, met)].row = _add_row(query.answer, 1.0, rows)
    for known in answers:
        _meet(signed(known), met)
    if met.slots[query.source] == NONE:
        met.candidates[_meet(query.source, met)].row = _add_row(query.source, 1.0, rows)
    return met.size[0]


@helper
def _add_cells(states: States, depth: int, m: int, weight: float, met: _Met, cells: np.ndarray, used: int) -> int:
    """Add what body m has reached to the `used` cells and to the candidates' sums. Returns the cells used then."""
    size = states.sizes[depth]
    share = 1 / max(size, 1)
    for i in range(size):
        entity = signed(states.listed[depth, i])
        value = log_of_paths(states.masses[depth, entity])
        slot = _meet(entity, met)
        candidate = met.candidates[slot]
        candidate.score += weight * value
        candidate.spread += share
        cell = cells[used + i]
        cell.slot = slot
        cell.body = m
        cell.value = value
    return used + size


@helper
def _keep_reached(proposal: Proposal, state: np.ndarray, met: _Met, first: int, rows: _Rows) -> None:
    """Give rows to a sample of the candidates from slot `first` on, or to all of them if they are few."""
    last = met.size[0]
    peak = -math.inf
    for slot in range(first, last):
        candidate = met.candidates[slot]
        candidate.score += proposal.priors[candidate.entity]
        peak = max(peak, candidate.score)
    total_power = 0.0
    total_spread = 0.0
    for slot in range(first, last):
        candidate = met.candidates[slot]
        candidate.score = math.exp(candidate.score - peak)
        total_power += candidate.score
        total_spread += candidate.spread

    for slot in range(first, last):
        candidate = met.candidates[slot]
        share = (candidate.score / total_power + candidate.spread / total_spread) / 2
        chance = 1.0 if last - first <= proposal.rivals else min(1.0, proposal.rivals * share)
        if random_below(state, _RESOLUTION) < chance * _RESOLUTION:
            candidate.row = _add_row(signed(candidate.entity), 1 / chance, rows)


@helper
def _keep_unreached(proposal: Proposal, b: int, met: _Met, rows: _Rows) -> None:
    """Give rows to the query's draws that it has not met."""
    for draw in range(proposal.draws.shape[1]):
        entity = proposal.draws[b, draw]
        if met.slots[entity] == NONE:
            _add_row(entity, proposal.draw_counts[b, draw], rows)


@builder
def _table_of(met: _Met, rows: _Rows, cells: np.ndarray, work: int) -> PathTable:
    """Make a table of the cells whose entity has a row, by a counting sort."""
    height = rows.size[0]
    row_sizes = np.zeros(height, np.int32)
    kept = 0
    for i in range(len(cells)):
        row = met.candidates[cells[i].slot].row
        if row != NONE:
            row_sizes[row] += 1
            cells[kept] = cells[i]
            kept += 1

    next_free = np.empty(height, np.int64)
    total = 0
    for row in range(height):
        next_free[row] = total
        total += row_sizes[row]

    bodies = np.empty(kept, np.int32)
    values = np.empty(kept, np.float32)
    for cell in cells[:kept]:
        row = met.candidates[cell.slot].row
        bodies[next_free[row]] = cell.body
        values[next_free[row]] = cell.value
        next_free[row] += 1
    return PathTable(rows.entities[:height].copy(), rows.counts[:height].copy(), row_sizes, bodies, values, work)
