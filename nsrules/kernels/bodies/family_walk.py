"""Scoring a batch of queries by families of plain rules, at every entity that the rules reach.

`walk_block` computes the evidence for a block of queries, and `read_lane` then extracts the scores of one of them.
"""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE
from nsrules.kernels.bodies.body_walk import Bodies, PrefixStates, new_prefix_states, start_at_source
from nsrules.kernels.bodies.constants import add_constants
from nsrules.kernels.bodies.family_batch import FamilyBatch, Priors
from nsrules.kernels.bodies.hubs import HubRows, has_rows, walk_by_rows
from nsrules.kernels.bodies.lane_walk import (
    Accumulator,
    QueryBlock,
    SparseRows,
    add_departures,
    collect,
    flag_ends,
    list_marked,
    mark,
    new_accumulator,
    new_block,
    new_sparse_rows,
    push,
    push_anywhere,
)
from nsrules.kernels.runtime.compiling import helper, inlined, signed, unsigned
from nsrules.kernels.runtime.intrinsics import prefetch
from nsrules.kernels.runtime.lane_functions import log1p
from nsrules.kernels.runtime.lanes import LANES, load, store, zeros
from nsrules.kernels.runtime.steps import is_anywhere
from nsrules.kernels.runtime.walkable import NO_LIMIT, KernelQuery, hides_something, query_at
from nsrules.util.parallel import run_on_threads, thread_count, use_threads

UNLISTED, LISTED, EXCLUDED = range(3)  # the values of `QueryScores.marks`. Excluded entities are listed, with score −∞
_SPARE_ROWS = 2**19  # rows for caching prefixes, beyond those that a single rule can need
_MAX_SCRATCH_ENTITIES = 2**22  # summed over threads, at a few hundred bytes each; limits threads on huge graphs
_MIN_THREADS = 2
_PREFETCH_DISTANCE = 12  # the logarithms fill the CPU's out-of-order window, so rows are prefetched explicitly
_WORK_PER_RULE = 200  # a rough estimate of the edges that one query visits per rule


class QueryScores(NamedTuple):
    """The scores of the current query. An entity is *listed* if its score may differ from its prior."""

    entities: np.ndarray  # [N + 1]
    scores: np.ndarray  # [N + LANES] in the order of `entities`
    size: np.ndarray  # [1]
    marks: np.ndarray  # [N] by entity
    evidence: np.ndarray  # [N] by entity; 0 for those that are not listed


class _PrefixSpans(NamedTuple):
    """The location of each prefix's cached masses in `FamilyScratch.listed`."""

    spans: np.ndarray  # [prefixes, 2] half-open index ranges; NONE for a prefix that is not cached
    free: np.ndarray  # [1] the first unused index


class FamilyScratch(NamedTuple):
    """One thread's scratch space. After `walk_block`, the rows of `listed` up to `prefixes.free` hold the evidence."""

    block: QueryBlock
    listed: SparseRows
    prefixes: _PrefixSpans
    of_step: Accumulator
    of_group: Accumulator
    of_family: Accumulator
    evidence: Accumulator
    entities: np.ndarray  # [N] temporary space for `_add_family`
    heap: np.ndarray  # [N] temporary space for finding a query's best scores
    reached: QueryScores
    states: PrefixStates  # for the rules that are walked by the rows of hubs


def _thread_scratch(graph: Graph, batch: FamilyBatch) -> FamilyScratch:
    """Return this thread's scratch space. It is cached with the graph, since touching fresh memory is slow."""
    count = len(graph.entities)
    capacity = _SPARE_ROWS + LANES + (batch.bodies.max_length + 1) * count
    local = graph.derived("scratch of families", threading.local)
    if not hasattr(local, "scratch") or len(local.scratch.listed.rows) < capacity:
        local.scratch = _new_scratch(count, capacity, new_prefix_states(graph, batch.bodies.max_length))
    spans = np.empty((batch.groups.prefixes.max(initial=0) + 1, 2), np.int64)
    return local.scratch._replace(prefixes=_PrefixSpans(spans, free=np.zeros(1, np.int64)))


def _new_scratch(count: int, capacity: int, states: PrefixStates) -> FamilyScratch:
    return FamilyScratch(
        block=new_block(count),
        listed=new_sparse_rows(capacity),
        prefixes=_PrefixSpans(np.empty((0, 2), np.int64), free=np.zeros(1, np.int64)),
        of_step=new_accumulator(count),
        of_group=new_accumulator(count),
        of_family=new_accumulator(count),
        evidence=new_accumulator(count),
        entities=np.empty(count, np.uint32),
        heap=np.empty(count),
        reached=QueryScores(
            entities=np.empty(count + 1, np.uint32),
            scores=np.zeros(count + LANES),
            size=np.zeros(1, np.int64),
            marks=np.zeros(count, np.uint8),
            evidence=np.zeros(count),
        ),
        states=states,
    )


def run_blocks(
    graph: Graph, batch: FamilyBatch, on_a_thread: Callable[[np.ndarray, FamilyScratch], Any], done: int = 0
) -> list[Any]:
    """Call `on_a_thread(counter, scratch)` on each thread. The counter counts blocks, and skips `done` queries."""
    threads = min(thread_count(), max(_MAX_SCRATCH_ENTITIES // len(graph.entities), _MIN_THREADS))
    remaining = len(batch.queries.sources) - done
    work = _WORK_PER_RULE * remaining * len(batch.bodies.lengths) if remaining > LANES else 0
    with use_threads(threads):
        return run_on_threads(
            lambda counter: on_a_thread(counter, _thread_scratch(graph, batch)), work, first=done // LANES
        )


@helper
def _list_sources(
    sources: np.ndarray, block: QueryBlock, sums: Accumulator, listed: SparseRows, prefixes: _PrefixSpans
) -> None:
    """Cache the masses of the empty prefix, which are 1 at each lane's source."""
    for lane in range(block.size[0]):
        source = sources[block.positions[lane]]
        sums.rows[source, lane] = 1
        mark(sums, source)
    prefixes.spans[0, 0] = 0
    prefixes.spans[0, 1] = collect(sums, listed, 0)


@inlined
def _evict_prefixes(prefixes: _PrefixSpans) -> None:
    """Evict all cached prefixes except the empty one."""
    for prefix in range(1, len(prefixes.spans)):
        prefixes.spans[prefix, 0] = NONE
    prefixes.free[0] = prefixes.spans[0, 1]


@inlined
def _span_of(prefixes: _PrefixSpans, prefix: int) -> tuple[int, int]:
    return prefixes.spans[prefix, 0], prefixes.spans[prefix, 1]


@inlined
def _step_before(bodies: Bodies, m: int, depth: int) -> int:
    return bodies.steps[m, depth - 1] if depth else NONE


@helper
def _walk_prefix(batch: FamilyBatch, m: int, scratch: FamilyScratch) -> None:
    """Compute and cache the masses before the last step of rule m, reusing any cached prefixes."""
    graph, queries, bodies = batch.graph, batch.queries, batch.bodies
    block, listed, prefixes, sums = scratch.block, scratch.listed, scratch.prefixes, scratch.of_step
    if prefixes.free[0] + bodies.lengths[m] * graph.edges.entity_count > len(listed.rows):
        _evict_prefixes(prefixes)
    for depth in range(bodies.lengths[m] - 1):
        longer = batch.groups.prefixes[m, depth + 1]
        if prefixes.spans[longer, 0] != NONE:
            continue
        span = _span_of(prefixes, batch.groups.prefixes[m, depth])
        step = bodies.steps[m, depth]
        free = prefixes.free[0]
        if queries.hub_limit != NO_LIMIT:
            add_departures(graph.edges, queries, block, listed, span, _step_before(bodies, m, depth), step, 1.0, sums)
            span = (free, collect(sums, listed, free))
        push(graph, queries, block, listed, span, step, bodies.guards, bodies.step_guards[m, depth], 1.0, sums)
        prefixes.spans[longer, 0] = free
        prefixes.spans[longer, 1] = prefixes.free[0] = collect(sums, listed, free)


@helper
def _add_by_rows(batch: FamilyBatch, m: int, scratch: FamilyScratch, hubs: HubRows | None) -> None:
    """Add gain × the mass of rule m to the sums of its family, one lane at a time, by the rows of its hubs."""
    if hubs is None:
        return
    states = scratch.states
    length = batch.bodies.lengths[m]
    for lane in range(scratch.block.size[0]):
        query = query_at(batch.queries, scratch.block.positions[lane])
        start_at_source(query, states)
        walk_by_rows(batch.graph, query, states, batch.bodies, m, hubs)
        for entity in states.listed[length, : states.sizes[length]]:
            scratch.of_family.rows[entity, lane] += batch.families.gains[m] * states.masses[length, entity]
            mark(scratch.of_family, entity)


@helper
def _walk_group(batch: FamilyBatch, group: int, scratch: FamilyScratch) -> None:
    """Add gain × the mass of each rule of a group to the sums of its family."""
    graph, queries, bodies, groups = batch.graph, batch.queries, batch.bodies, batch.groups
    block, listed, prefixes = scratch.block, scratch.listed, scratch.prefixes
    step = groups.last_steps[group]
    guard = groups.last_guards[group]
    is_single = groups.starts[group + 1] - groups.starts[group] == 1
    for index in range(groups.starts[group], groups.starts[group + 1]):
        m = groups.rules[index]
        depth = bodies.lengths[m] - 1
        gain = batch.families.gains[m]
        if is_anywhere(step, queries.relation_count):
            push_anywhere(graph.edges, queries, block, bodies.guards, guard, gain, scratch.of_family)
            continue
        if has_rows(batch.hubs, m):
            _add_by_rows(batch, m, scratch, batch.hubs)
            continue
        _walk_prefix(batch, m, scratch)
        span = _span_of(prefixes, groups.prefixes[m, depth])
        if is_single and queries.hub_limit == NO_LIMIT:  # nothing to sum, and no hubs to filter out
            push(graph, queries, block, listed, span, step, bodies.guards, guard, gain, scratch.of_family)
            return
        arrived_by = _step_before(bodies, m, depth)
        add_departures(graph.edges, queries, block, listed, span, arrived_by, step, gain, scratch.of_group)
    span = (prefixes.free[0], collect(scratch.of_group, listed, prefixes.free[0]))
    push(graph, queries, block, listed, span, step, bodies.guards, guard, 1.0, scratch.of_family)


@helper
def _add_family(
    weight: float, scales: np.ndarray, sums: Accumulator, entities: np.ndarray, evidence: Accumulator
) -> None:
    """Add weight × log(1 + scale × the family's sum) to the evidence, and clear `sums`. `entities` is overwritten."""
    count = list_marked(sums, entities, 0)
    for index in range(count):
        later = signed(entities[unsigned(min(index + _PREFETCH_DISTANCE, count - 1))]) * LANES
        prefetch(sums.rows, later)
        prefetch(evidence.rows, later)
        entity = entities[unsigned(index)]
        logarithms = log1p(load(sums.rows, entity) * load(scales, 0))
        store(evidence.rows, entity, load(evidence.rows, entity) + logarithms * weight)
        store(sums.rows, entity, zeros(sums.rows))
        mark(evidence, entity)


@helper
def walk_block(batch: FamilyBatch, positions: np.ndarray, number: int, scratch: FamilyScratch) -> int:
    """Compute the evidence for the queries `positions[number * LANES :][:LANES]`, and return how many there are."""
    block = scratch.block
    size = min(LANES, len(positions) - number * LANES)
    block.size[0] = size
    for lane in range(size):
        block.positions[lane] = positions[number * LANES + lane]
    flag_ends(batch.queries, block, 1)
    _list_sources(batch.queries.sources, block, scratch.of_step, scratch.listed, scratch.prefixes)
    _evict_prefixes(scratch.prefixes)

    for family in range(len(batch.families.weights)):
        for group in range(batch.groups.of_family[family], batch.groups.of_family[family + 1]):
            _walk_group(batch, group, scratch)
        for lane in range(size):
            block.factors[lane] = batch.scales[block.positions[lane], family]
        weight = batch.families.weights[family]
        _add_family(weight, block.factors, scratch.of_family, scratch.entities, scratch.evidence)
    for lane in range(size):
        b = block.positions[lane]
        add_constants(batch.constants, b, query_at(batch.queries, b), lane, scratch.evidence)
    scratch.prefixes.free[0] = collect(scratch.evidence, scratch.listed, 0)
    flag_ends(batch.queries, block, 0)
    return size


@inlined
def _mark(reached: QueryScores, entity: int, mark: int) -> None:
    """Mark an entity, and list it if it is not listed yet."""
    if reached.marks[entity] == UNLISTED:
        reached.entities[reached.size[0]] = entity
        reached.size[0] += 1
    reached.marks[entity] = mark


@inlined
def score_of(priors: Priors, b: int, query: KernelQuery, reached: QueryScores, entity: int) -> float:
    """Return an entity's score for the current query, b. This also works for an excluded or unlisted entity."""
    prior = priors.of_entities[entity]
    if entity == query.source:
        prior = priors.of_ends[b, 0]
    elif entity == query.answer and hides_something(query):
        prior = priors.of_ends[b, 1]
    return reached.evidence[entity] + (prior + priors.of_sources[b])


@helper
def read_lane(batch: FamilyBatch, lane: int, query: KernelQuery, scratch: FamilyScratch) -> None:
    """Fill `scratch.reached` with the scores of one lane of the block that was walked last."""
    reached = scratch.reached
    for i in range(unsigned(reached.size[0])):
        reached.marks[reached.entities[i]] = UNLISTED
        reached.evidence[reached.entities[i]] = 0
    size = unsigned(0)
    for index in range(unsigned(scratch.prefixes.free[0])):
        # Append without a branch. An entity that only other lanes have reached gets overwritten.
        evidence = scratch.listed.rows[index, unsigned(lane)]
        reached.entities[size] = scratch.listed.entities[index]
        reached.scores[size] = evidence
        size += unsigned(evidence != 0)
    for i in range(size):
        reached.marks[reached.entities[i]] = LISTED
        reached.evidence[reached.entities[i]] = reached.scores[i]
    reached.size[0] = size
    _mark(reached, query.source, LISTED)
    if hides_something(query):
        _mark(reached, query.answer, LISTED)

    b = scratch.block.positions[lane]
    for index in range(batch.known.firsts[b], batch.known.lasts[b]):
        _mark(reached, signed(batch.known.entities[index]), EXCLUDED)
    for i in range(unsigned(reached.size[0])):
        score = score_of(batch.priors, b, query, reached, signed(reached.entities[i]))
        reached.scores[i] = -np.inf if reached.marks[reached.entities[i]] == EXCLUDED else score
