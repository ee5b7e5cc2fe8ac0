"""Sampling ground paths beside a fact, for the miner to generalise.

The fact is a query that hides it, and a path begins at its source. An *open* path goes at random. A *closed* path must
end at the answer, which a blind walk would seldom hit, so its last two steps are drawn among those that lead there.
"""

from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE
from nsrules.kernels.runtime.checks import require_shape
from nsrules.kernels.runtime.compiling import helper, inlined, kernel, signed
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.layout import KernelGraph, inverse, kernel_graph
from nsrules.kernels.runtime.splitmix import random_below
from nsrules.kernels.runtime.walkable import NO_LIMIT, KernelQueries, Query, may_walk, query_at
from nsrules.util.parallel import share_out

PATHS_PER_FACT = 4
_WORK_PER_STEP = 40  # in edges, for all the paths of a fact
_WORK_PER_FACT = 50  # a guess, by which the number of threads is chosen
_WAY_BACK = np.dtype([("fact", "i8"), ("edge_count", "i8"), ("operator", "i8")], align=True)


class SampledPaths(NamedTuple):
    """P paths, and what it took to find them."""

    facts: np.ndarray  # [P, 3] the edge that each lies beside, as source, operator and target
    bodies: np.ndarray  # [P, length]
    ends: np.ndarray  # [P]
    work: int  # in edges


class _Wanted(NamedTuple):
    """The kind of path to sample."""

    walkable: np.ndarray  # [2R] whether a body may use each operator
    closed: bool
    identity: bool  # whether a path must not pass an entity twice


class _Attempts(NamedTuple):
    """The attempts at paths beside each of F facts."""

    bodies: np.ndarray  # [F, PATHS_PER_FACT, length]
    ends: np.ndarray  # [F, PATHS_PER_FACT], or NONE for a failure
    work: np.ndarray  # [F]


class _Scratch(NamedTuple):
    state: np.ndarray  # [1] of the random numbers
    path: np.ndarray  # [length + 1] the entities passed so far
    # [N] for each neighbour of the answer: the fact that this was noted for, its edges to it, and the operator of one
    ways_back: np.ndarray


def sample_paths(
    graph: Graph,
    walkable: np.ndarray,
    edges: np.ndarray,
    length: int,
    closed: bool,
    identity: bool,
    rng: np.random.Generator,
) -> SampledPaths:
    """Sample a few paths of `length` steps beside each of the `edges`, using the operators that are `walkable`.

    A `closed` path ends where its edge does. Under object `identity`, no path passes an entity twice.
    """
    require_shape("walkable operators", walkable[: graph.stay], (graph.stay,))
    facts = np.stack([graph.sources[edges], graph.operators[edges], graph.targets[edges]], axis=1).astype(np.int64)
    sources, operators, targets = np.ascontiguousarray(facts.T)
    # These are the graph's own edges, so they need none of the checks that other queries get.
    hidden = operators.reshape(-1, 1)
    queries = KernelQueries(sources, operators, targets, hidden, len(graph.relations), no_return=False, widest=NO_LIMIT)
    seeds = rng.integers(2**64, size=len(facts), dtype=np.uint64)  # one for each fact, so threads change nothing
    layout = kernel_graph(graph, tabulate=False)
    wanted = _Wanted(walkable, bool(closed), bool(identity))
    attempts = _Attempts(
        bodies=np.empty((len(facts), PATHS_PER_FACT, length), np.int32),
        ends=np.empty((len(facts), PATHS_PER_FACT), np.int32),
        work=np.zeros(len(facts), np.int64),
    )

    def on_a_thread(counter: np.ndarray) -> None:
        ways_back = np.empty(layout.entity_count, _WAY_BACK)
        ways_back["fact"] = NONE
        scratch = _Scratch(np.empty(1, np.uint64), np.empty(length + 1, np.int64), ways_back)
        _sample(counter, scratch, layout, queries, seeds, wanted, attempts)

    share_out(on_a_thread, _WORK_PER_FACT * len(facts))
    which, attempt = np.nonzero(attempts.ends != NONE)
    work = int(attempts.work.sum())
    return SampledPaths(facts[which], attempts.bodies[which, attempt], attempts.ends[which, attempt], work)


@kernel
def _sample(
    counter: np.ndarray,
    scratch: _Scratch,
    graph: KernelGraph,
    queries: KernelQueries,
    seeds: np.ndarray,
    wanted: _Wanted,
    attempts: _Attempts,
) -> None:
    length = attempts.bodies.shape[2]
    while True:
        fact = claim(counter)
        if fact >= len(seeds):
            break
        query = query_at(queries, fact)
        scratch.state[0] = seeds[fact]
        attempts.work[fact] = _WORK_PER_STEP * length
        if wanted.closed:
            _note_ways_back(graph, query, fact, wanted, scratch)
            attempts.work[fact] += _degree(graph, query.answer)
        for attempt in range(PATHS_PER_FACT):
            end, work = _draw_path(graph, query, fact, wanted, scratch, attempts.bodies[fact, attempt])
            attempts.ends[fact, attempt] = end
            attempts.work[fact] += work


@inlined
def _degree(graph: KernelGraph, entity: int) -> int:
    return graph.starts[entity + 1] - graph.starts[entity]


@inlined
def _may_take(graph: KernelGraph, query: Query, wanted: _Wanted, h: int, e: int) -> bool:
    """Tell whether a body may use edge e, which leaves h."""
    return wanted.walkable[graph.operators[e]] and may_walk(query, h, graph.operators[e], graph.targets[e])


@inlined
def _is_taken(query: Query, path: np.ndarray, step: int, entity: int) -> bool:
    """Tell whether object identity forbids a step to an entity: it is the answer, or the path has passed it."""
    is_taken = entity == query.answer
    for i in range(step + 1):
        is_taken |= path[i] == entity
    return is_taken


@helper
def _note_ways_back(graph: KernelGraph, query: Query, fact: int, wanted: _Wanted, scratch: _Scratch) -> None:
    """For each neighbour of the answer, count its edges to the answer, and choose one by reservoir sampling."""
    for e in range(graph.starts[query.answer], graph.starts[query.answer + 1]):
        if not _may_take(graph, query, wanted, query.answer, e):
            continue
        way_back = scratch.ways_back[graph.targets[e]]
        if way_back.fact != fact:
            way_back.fact = fact
            way_back.edge_count = 0
        way_back.edge_count += 1
        if random_below(scratch.state, way_back.edge_count) == 0:
            way_back.operator = inverse(graph.operators[e], graph.relation_count)


@helper
def _draw_path(
    graph: KernelGraph, query: Query, fact: int, wanted: _Wanted, scratch: _Scratch, body: np.ndarray
) -> tuple[int, int]:
    """Fill a body, and return the end of its path, or NONE for a failure, and the edges that were looked through."""
    drawn_steps = len(body) - 1 if wanted.closed else len(body)
    at = query.source
    work = 0
    for step in range(drawn_steps):
        scratch.path[step] = at
        if wanted.closed and step == drawn_steps - 1:
            e = _edge_towards_answer(graph, query, fact, wanted, scratch, step)
            work += _degree(graph, at)
        else:
            e = _edge_at_random(graph, query, wanted, scratch, step)
        if e == NONE:
            return NONE, work
        body[step] = graph.operators[e]
        at = signed(graph.targets[e])

    if not wanted.closed:
        return at, work
    way_back = scratch.ways_back[at]
    if way_back.fact != fact:
        return NONE, work
    body[-1] = way_back.operator
    return query.answer, work


@inlined
def _edge_at_random(graph: KernelGraph, query: Query, wanted: _Wanted, scratch: _Scratch, step: int) -> int:
    """Draw one edge from where the path stands, and return it, or NONE if it may not be taken."""
    at = scratch.path[step]
    e = graph.starts[at] + random_below(scratch.state, _degree(graph, at))
    is_loop = query.source == query.answer  # rules about self-loops are free of object identity
    if wanted.identity and not is_loop and _is_taken(query, scratch.path, step, graph.targets[e]):
        return NONE
    return e if _may_take(graph, query, wanted, at, e) else NONE


@inlined
def _edge_towards_answer(
    graph: KernelGraph, query: Query, fact: int, wanted: _Wanted, scratch: _Scratch, step: int
) -> int:
    """Draw an edge to a neighbour of the answer by weighted reservoir sampling, or return NONE if there is none.

    A neighbour weighs as much as it has edges to the answer, so all ways there in two steps are equally likely.
    """
    at = scratch.path[step]
    chosen = NONE
    total_weight = 0
    for e in range(graph.starts[at], graph.starts[at + 1]):
        way_back = scratch.ways_back[graph.targets[e]]
        if way_back.fact != fact:
            continue
        if wanted.identity and _is_taken(query, scratch.path, step, graph.targets[e]):
            continue
        if not _may_take(graph, query, wanted, at, e):
            continue
        total_weight += way_back.edge_count
        if random_below(scratch.state, total_weight) < way_back.edge_count:
            chosen = e
    return chosen
