"""Scoring a batch by families of plain rules, at every entity that they reach.

`walk_block` finds the evidence for a block of queries, and `read_lane` then gives the scores of one of them.
"""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE
from nsrules.kernels.bodies.body_walk import Bodies
from nsrules.kernels.bodies.family_batch import Batch, Priors
from nsrules.kernels.bodies.lane_walk import (
    Block,
    Listed,
    Sums,
    add_departures,
    collect,
    flag_ends,
    list_marked,
    mark,
    new_block,
    new_listed,
    new_sums,
    send,
    send_anywhere,
)
from nsrules.kernels.runtime.compiling import helper, inlined, signed, unsigned
from nsrules.kernels.runtime.intrinsics import prefetch
from nsrules.kernels.runtime.lane_functions import log1p
from nsrules.kernels.runtime.lanes import LANES, load, store, zeros
from nsrules.kernels.runtime.steps import is_anywhere
from nsrules.kernels.runtime.walkable import NO_LIMIT, Query, hides_something
from nsrules.util.parallel import share_out, thread_count, use_threads

UNLISTED, LISTED, EXCLUDED = range(3)  # an entity's marks. An excluded one is listed too, and scores −∞
_SPARE_PLACES = 2**19  # for the masses of prefixes, besides what one rule can need
_ENTITIES_IN_ALL_SCRATCH = 2**22  # at a few hundred bytes each. It limits the threads on a very large graph
_FEWEST_THREADS = 2
_PLACES_AHEAD = 12  # for which rows are fetched into the cache, since logarithms fill the processor's own look-ahead
_WORK_PER_RULE = 200  # edges for one query, as a guess


class Reached(NamedTuple):
    """The entities that the latest query lists."""

    entities: np.ndarray  # [N + 1]
    scores: np.ndarray  # [N + LANES] in the order of `entities`
    size: np.ndarray  # [1]
    marks: np.ndarray  # [N] by entity
    evidence: np.ndarray  # [N] by entity; 0 for those that are not listed


class _Prefixes(NamedTuple):
    """Where the masses of the prefixes are listed."""

    spans: np.ndarray  # [prefixes, 2] the first and one-past-last place; NONE for a prefix that has not been walked
    free: np.ndarray  # [1] the first place after them all


class Scratch(NamedTuple):
    """One thread's scratch. When a block has been walked, `listed` holds its evidence, up to the free place."""

    block: Block
    listed: Listed
    prefixes: _Prefixes
    of_step: Sums
    of_group: Sums
    of_family: Sums
    evidence: Sums
    entities: np.ndarray  # [N] for any stage to use
    numbers: np.ndarray  # [N] likewise
    reached: Reached


def _thread_scratch(graph: Graph, batch: Batch) -> Scratch:
    """Return this thread's scratch for a batch. It is kept with the graph, since fresh memory is slow to touch."""
    count = len(graph.entities)
    places = _SPARE_PLACES + LANES + (batch.bodies.longest + 1) * count
    kept = graph.derived("scratch of families", threading.local)
    if not hasattr(kept, "scratch") or len(kept.scratch.listed.rows) < places:
        kept.scratch = _new_scratch(count, places)
    spans = np.empty((batch.groups.prefixes.max(initial=0) + 1, 2), np.int64)
    return kept.scratch._replace(prefixes=_Prefixes(spans, free=np.zeros(1, np.int64)))


def _new_scratch(count: int, places: int) -> Scratch:
    return Scratch(
        block=new_block(count),
        listed=new_listed(places),
        prefixes=_Prefixes(np.empty((0, 2), np.int64), free=np.zeros(1, np.int64)),
        of_step=new_sums(count),
        of_group=new_sums(count),
        of_family=new_sums(count),
        evidence=new_sums(count),
        entities=np.empty(count, np.uint32),
        numbers=np.empty(count),
        reached=Reached(
            entities=np.empty(count + 1, np.uint32),
            scores=np.zeros(count + LANES),
            size=np.zeros(1, np.int64),
            marks=np.zeros(count, np.uint8),
            evidence=np.zeros(count),
        ),
    )


def share_blocks(
    graph: Graph, batch: Batch, on_a_thread: Callable[[np.ndarray, Scratch], Any], done: int = 0
) -> list[Any]:
    """Call `on_a_thread(counter, scratch)` as `share_out` does. It counts the blocks after `done` queries."""
    threads = min(thread_count(), max(_ENTITIES_IN_ALL_SCRATCH // len(graph.entities), _FEWEST_THREADS))
    left = len(batch.queries.sources) - done
    work = _WORK_PER_RULE * left * len(batch.bodies.lengths) if left > LANES else 0
    with use_threads(threads):
        return share_out(lambda counter: on_a_thread(counter, _thread_scratch(graph, batch)), work, first=done // LANES)


@helper
def _list_sources(sources: np.ndarray, block: Block, sums: Sums, listed: Listed, prefixes: _Prefixes) -> None:
    """List mass 1 on each lane's source as the empty prefix."""
    for lane in range(block.size[0]):
        source = sources[block.positions[lane]]
        sums.rows[source, lane] = 1
        mark(sums, source)
    prefixes.spans[0, 0] = 0
    prefixes.spans[0, 1] = collect(sums, listed, 0)


@inlined
def _forget_prefixes(prefixes: _Prefixes) -> None:
    """Give up the masses of all prefixes but the empty one."""
    for prefix in range(1, len(prefixes.spans)):
        prefixes.spans[prefix, 0] = NONE
    prefixes.free[0] = prefixes.spans[0, 1]


@inlined
def _span_of(prefixes: _Prefixes, prefix: int) -> tuple[int, int]:
    return prefixes.spans[prefix, 0], prefixes.spans[prefix, 1]


@inlined
def _step_before(bodies: Bodies, m: int, depth: int) -> int:
    return bodies.steps[m, depth - 1] if depth else NONE


@helper
def _walk_prefix(batch: Batch, m: int, scratch: Scratch) -> None:
    """List the masses before the last step of rule m. What is listed already is not walked again."""
    graph, queries, bodies = batch.graph, batch.queries, batch.bodies
    block, listed, prefixes, sums = scratch.block, scratch.listed, scratch.prefixes, scratch.of_step
    if prefixes.free[0] + bodies.lengths[m] * graph.edges.entity_count > len(listed.rows):
        _forget_prefixes(prefixes)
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
        send(graph, queries, block, listed, span, step, bodies.guards, bodies.step_guards[m, depth], 1.0, sums)
        prefixes.spans[longer, 0] = free
        prefixes.spans[longer, 1] = prefixes.free[0] = collect(sums, listed, free)


@helper
def _walk_group(batch: Batch, group: int, scratch: Scratch) -> None:
    """Add gain × the mass of each rule of a group to the sums of its family."""
    graph, queries, bodies, groups = batch.graph, batch.queries, batch.bodies, batch.groups
    block, listed, prefixes = scratch.block, scratch.listed, scratch.prefixes
    step = groups.last_steps[group]
    guard = groups.last_guards[group]
    is_single = groups.starts[group + 1] - groups.starts[group] == 1
    for place in range(groups.starts[group], groups.starts[group + 1]):
        m = groups.rules[place]
        depth = bodies.lengths[m] - 1
        gain = batch.families.gains[m]
        if is_anywhere(step, queries.relation_count):
            send_anywhere(graph.edges, queries, block, bodies.guards, guard, gain, scratch.of_family)
            continue
        _walk_prefix(batch, m, scratch)
        span = _span_of(prefixes, groups.prefixes[m, depth])
        if is_single and queries.hub_limit == NO_LIMIT:  # there is nothing to add up, and nothing to cut
            send(graph, queries, block, listed, span, step, bodies.guards, guard, gain, scratch.of_family)
            return
        arrived_by = _step_before(bodies, m, depth)
        add_departures(graph.edges, queries, block, listed, span, arrived_by, step, gain, scratch.of_group)
    span = (prefixes.free[0], collect(scratch.of_group, listed, prefixes.free[0]))
    send(graph, queries, block, listed, span, step, bodies.guards, guard, 1.0, scratch.of_family)


@helper
def _add_family(weight: float, scales: np.ndarray, sums: Sums, entities: np.ndarray, evidence: Sums) -> None:
    """Add weight × log(1 + scale × the family's sum) to the evidence, and empty the sums. `entities` is scratch."""
    count = list_marked(sums, entities, 0)
    for place in range(count):
        later = signed(entities[unsigned(min(place + _PLACES_AHEAD, count - 1))]) * LANES
        prefetch(sums.rows, later)
        prefetch(evidence.rows, later)
        entity = entities[unsigned(place)]
        logarithms = log1p(load(sums.rows, entity) * load(scales, 0))
        store(evidence.rows, entity, load(evidence.rows, entity) + logarithms * weight)
        store(sums.rows, entity, zeros(sums.rows))
        mark(evidence, entity)


@helper
def walk_block(batch: Batch, positions: np.ndarray, number: int, scratch: Scratch) -> int:
    """Find the evidence for the queries at positions[number × LANES:][:LANES]. Returns how many those are."""
    block = scratch.block
    size = min(LANES, len(positions) - number * LANES)
    block.size[0] = size
    for lane in range(size):
        block.positions[lane] = positions[number * LANES + lane]
    flag_ends(batch.queries, block, 1)
    _list_sources(batch.queries.sources, block, scratch.of_step, scratch.listed, scratch.prefixes)
    _forget_prefixes(scratch.prefixes)

    for family in range(len(batch.families.weights)):
        for group in range(batch.groups.of_family[family], batch.groups.of_family[family + 1]):
            _walk_group(batch, group, scratch)
        for lane in range(size):
            block.factors[lane] = batch.scales[block.positions[lane], family]
        weight = batch.families.weights[family]
        _add_family(weight, block.factors, scratch.of_family, scratch.entities, scratch.evidence)
    scratch.prefixes.free[0] = collect(scratch.evidence, scratch.listed, 0)
    flag_ends(batch.queries, block, 0)
    return size


@inlined
def _mark(reached: Reached, entity: int, mark: int) -> None:
    """Mark an entity, and list it if it is not listed yet."""
    if reached.marks[entity] == UNLISTED:
        reached.entities[reached.size[0]] = entity
        reached.size[0] += 1
    reached.marks[entity] = mark


@inlined
def score_of(priors: Priors, b: int, query: Query, reached: Reached, entity: int) -> float:
    """Return an entity's score for query b, which is the latest, even if it is excluded or not listed."""
    prior = priors.of_entities[entity]
    if entity == query.source:
        prior = priors.of_ends[b, 0]
    elif entity == query.answer and hides_something(query):
        prior = priors.of_ends[b, 1]
    return reached.evidence[entity] + (prior + priors.constants[b])


@helper
def read_lane(batch: Batch, lane: int, query: Query, scratch: Scratch) -> None:
    """Fill `scratch.reached` from a lane of the latest block.

    It lists each entity that does not score what its prior alone would give.
    """
    reached = scratch.reached
    for i in range(unsigned(reached.size[0])):
        reached.marks[reached.entities[i]] = UNLISTED
        reached.evidence[reached.entities[i]] = 0
    size = unsigned(0)
    for place in range(unsigned(scratch.prefixes.free[0])):
        # An entity that only other lanes have reached is overwritten by the next one.
        evidence = scratch.listed.rows[place, unsigned(lane)]
        reached.entities[size] = scratch.listed.entities[place]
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
    for place in range(batch.known.firsts[b], batch.known.lasts[b]):
        _mark(reached, signed(batch.known.entities[place]), EXCLUDED)
    for i in range(unsigned(reached.size[0])):
        score = score_of(batch.priors, b, query, reached, signed(reached.entities[i]))
        reached.scores[i] = -np.inf if reached.marks[reached.entities[i]] == EXCLUDED else score
