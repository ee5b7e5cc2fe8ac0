"""The path counts of many bodies at a training query's answer and at its negative samples, for RNNLogic.

A body that passes through a hub reaches thousands of entities, so complete tables would fit in memory for only a few
queries. Instead, each reached entity is kept independently with its own probability (Poisson sampling), and is
weighted by the inverse of that probability.
"""

import math
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE, Queries
from nsrules.kernels.bodies.body_walk import (
    Bodies,
    PrefixStates,
    ValuedGraph,
    cached_prefix_length,
    start_at_source,
    walk_body,
)
from nsrules.kernels.bodies.path_counts import launch, log1p_count
from nsrules.kernels.runtime.buffers import grown
from nsrules.kernels.runtime.checks import require_ids, require_shape
from nsrules.kernels.runtime.compiling import builder, helper, inlined, kernel, signed
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.splitmix import random_below
from nsrules.kernels.runtime.walkable import (
    KernelQueries,
    KernelQuery,
    KnownAnswers,
    kernel_queries,
    known_answers,
    query_at,
    require_answers,
)

_RESOLUTION = 2**30  # of the uniform random numbers
_ENTRY = np.dtype([("slot", "i4"), ("body", "i4"), ("value", "f4")], align=True)
# A candidate of the current query. `coverage` is Σ 1 / (entities that the body reaches) over the bodies that reach it.
_CANDIDATE = np.dtype([("entity", "i4"), ("row", "i4"), ("score", "f4"), ("coverage", "f4")], align=True)


class NegativeProposal(NamedTuple):
    """The distribution of the negative samples of B queries.

    It is an equal mixture of the model's softmax and of a uniform choice among the entities that each body reaches.
    """

    weights: np.ndarray  # [M] the model's weight on each body's log(1 + paths)
    priors: np.ndarray  # [N] the model's prior score of each entity
    sample_size: int  # the approximate number of reached entities to keep
    draws: np.ndarray  # [B, D] a sample that represents the unreached entities; reached ones are skipped
    draw_counts: np.ndarray  # [B, D] how many entities each of them represents
    seeds: np.ndarray  # [B]


class PathTable(NamedTuple):
    """One query's log(1 + paths) as a sparse matrix in CSR form, with a row per candidate and a column per body."""

    entities: np.ndarray  # [rows] the answer, then the negative samples, which exclude all stated answers
    counts: np.ndarray  # [rows] how many entities each row represents
    row_sizes: np.ndarray  # [rows] the number of entries in each row
    bodies: np.ndarray  # [entries]
    values: np.ndarray  # [entries]
    work: int  # the cost of building the table, in edges visited


class _CandidateSet(NamedTuple):
    """One thread's scratch space: the candidates of the current query, as a sparse set."""

    candidates: np.ndarray  # [N] the answer, the other known answers, the source, then whatever else is reached
    slots: np.ndarray  # [N] each entity's index in `candidates`, or NONE
    size: np.ndarray  # [1]


class _TableRows(NamedTuple):
    """One thread's scratch space: the rows of the current query's table."""

    entities: np.ndarray
    counts: np.ndarray
    size: np.ndarray  # [1]


def path_tables(graph: Graph, queries: Queries, bodies: np.ndarray, proposal: NegativeProposal) -> list[PathTable]:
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
    states: PrefixStates,
    graph: ValuedGraph,
    queries: KernelQueries,
    bodies: Bodies,
    known: KnownAnswers,
    proposal: NegativeProposal,
) -> list[tuple[int, PathTable]]:
    """Return (query, table) for each query that this thread claims."""
    count = graph.edges.entity_count
    seen = _CandidateSet(np.empty(count, _CANDIDATE), np.empty(count, np.int32), np.zeros(1, np.int64))
    seen.slots[:] = NONE
    max_rows = count + proposal.draws.shape[1]
    rows = _TableRows(np.empty(max_rows, np.int32), np.empty(max_rows, np.float32), np.zeros(1, np.int64))
    state = np.empty(1, np.uint64)
    entries = np.empty(1024, _ENTRY)
    found = []
    b = claim(counter)
    while b < len(queries.sources):
        query = query_at(queries, b)
        start_at_source(query, states)
        first_sampled = _start_query(query, known.entities[known.firsts[b] : known.lasts[b]], seen, rows)
        used = 0
        work = 0
        for m, length in enumerate(bodies.lengths):
            shared = cached_prefix_length(states, bodies, m)
            walk_body(graph, query, states, bodies, m, length)
            work += states.work[length] - states.work[shared] + length - shared  # each step also counts 1
            if used + states.sizes[length] > len(entries):
                entries = grown(entries, used + states.sizes[length])
            used = _add_entries(states, length, m, proposal.weights[m], seen, entries, used)
        state[0] = proposal.seeds[b]
        _sample_reached(proposal, state, seen, first_sampled, rows)
        _add_unreached(proposal, b, seen, rows)
        found.append((b, _build_table(seen, rows, entries[:used], work + used + seen.size[0])))
        b = claim(counter)
    return found


@inlined
def _slot_of(entity: int, seen: _CandidateSet) -> int:
    """Return an entity's slot in the set, adding the entity if it is new."""
    if seen.slots[entity] == NONE:
        seen.slots[entity] = seen.size[0]
        candidate = seen.candidates[seen.size[0]]
        candidate.entity = entity
        candidate.row = NONE
        candidate.score = 0
        candidate.coverage = 0
        seen.size[0] += 1
    return signed(seen.slots[entity])


@inlined
def _add_row(entity: int, count: float, rows: _TableRows) -> int:
    """Append a row for an entity that represents `count` entities, and return the row's index."""
    row = rows.size[0]
    rows.entities[row] = entity
    rows.counts[row] = count
    rows.size[0] += 1
    return row


@helper
def _start_query(query: KernelQuery, answers: np.ndarray, seen: _CandidateSet, rows: _TableRows) -> int:
    """Reset the scratch space, and add the candidates that are not subject to sampling. Returns their number."""
    for slot in range(seen.size[0]):
        seen.slots[seen.candidates[slot].entity] = NONE
    seen.size[0] = 0
    rows.size[0] = 0
    seen.candidates[_slot_of(query.answer, seen)].row = _add_row(query.answer, 1.0, rows)
    for known in answers:
        _slot_of(signed(known), seen)
    if seen.slots[query.source] == NONE:
        seen.candidates[_slot_of(query.source, seen)].row = _add_row(query.source, 1.0, rows)
    return seen.size[0]


@helper
def _add_entries(
    states: PrefixStates, depth: int, m: int, weight: float, seen: _CandidateSet, entries: np.ndarray, used: int
) -> int:
    """Append an entry per entity that body m reaches, and update the candidates' sums. Returns the new `used`."""
    size = states.sizes[depth]
    share = 1 / max(size, 1)
    for i in range(size):
        entity = signed(states.listed[depth, i])
        value = log1p_count(states.masses[depth, entity])
        slot = _slot_of(entity, seen)
        candidate = seen.candidates[slot]
        candidate.score += weight * value
        candidate.coverage += share
        entry = entries[used + i]
        entry.slot = slot
        entry.body = m
        entry.value = value
    return used + size


@helper
def _sample_reached(
    proposal: NegativeProposal, state: np.ndarray, seen: _CandidateSet, first: int, rows: _TableRows
) -> None:
    """Add rows for a Poisson sample of the candidates from slot `first` on, or for all of them if they are few."""
    last = seen.size[0]
    max_score = -math.inf
    for slot in range(first, last):
        candidate = seen.candidates[slot]
        candidate.score += proposal.priors[candidate.entity]
        max_score = max(max_score, candidate.score)
    total_exp = 0.0
    total_coverage = 0.0
    for slot in range(first, last):
        candidate = seen.candidates[slot]
        candidate.score = math.exp(candidate.score - max_score)
        total_exp += candidate.score
        total_coverage += candidate.coverage

    for slot in range(first, last):
        candidate = seen.candidates[slot]
        share = (candidate.score / total_exp + candidate.coverage / total_coverage) / 2
        probability = 1.0 if last - first <= proposal.sample_size else min(1.0, proposal.sample_size * share)
        if random_below(state, _RESOLUTION) < probability * _RESOLUTION:
            candidate.row = _add_row(signed(candidate.entity), 1 / probability, rows)


@helper
def _add_unreached(proposal: NegativeProposal, b: int, seen: _CandidateSet, rows: _TableRows) -> None:
    """Add rows for those of the query's `draws` that are not yet candidates."""
    for draw in range(proposal.draws.shape[1]):
        entity = proposal.draws[b, draw]
        if seen.slots[entity] == NONE:
            _add_row(entity, proposal.draw_counts[b, draw], rows)


@builder
def _build_table(seen: _CandidateSet, rows: _TableRows, entries: np.ndarray, work: int) -> PathTable:
    """Build the table from the entries whose entity has a row, by a counting sort."""
    height = rows.size[0]
    row_sizes = np.zeros(height, np.int32)
    kept = 0
    for i in range(len(entries)):
        row = seen.candidates[entries[i].slot].row
        if row != NONE:
            row_sizes[row] += 1
            entries[kept] = entries[i]
            kept += 1

    next_free = np.empty(height, np.int64)
    total = 0
    for row in range(height):
        next_free[row] = total
        total += row_sizes[row]

    bodies = np.empty(kept, np.int32)
    values = np.empty(kept, np.float32)
    for entry in entries[:kept]:
        row = seen.candidates[entry.slot].row
        bodies[next_free[row]] = entry.body
        values[next_free[row]] = entry.value
        next_free[row] += 1
    return PathTable(rows.entities[:height].copy(), rows.counts[:height].copy(), row_sizes, bodies, values, work)
