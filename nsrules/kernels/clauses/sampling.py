"""Sampling ground paths around a fact, which the miner generalises to rules.

The fact is hidden, and each path starts at its source. An *open* path is a random walk. A *closed* path must end at the
answer, which a random walk would seldom do, so its last two steps are sampled among those that lead there.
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
from nsrules.kernels.runtime.walkable import NO_LIMIT, KernelQueries, KernelQuery, may_walk, query_at
from nsrules.util.parallel import run_on_threads

PATHS_PER_FACT = 4
_WORK_PER_STEP = 40  # in edge visits, for all the paths of one fact
_WORK_PER_FACT = 50  # an estimate, used only to choose the number of threads
_LAST_STEP = np.dtype([("fact", "i8"), ("edge_count", "i8"), ("operator", "i8")], align=True)


class SampledPaths(NamedTuple):
    """P sampled paths, and the work spent on sampling them."""

    facts: np.ndarray  # [P, 3] the edge that each path was sampled for, as (source, operator, target)
    bodies: np.ndarray  # [P, length]
    ends: np.ndarray  # [P]
    work: int  # in edge visits


class _PathOptions(NamedTuple):
    """The kind of path to sample."""

    walkable: np.ndarray  # [2R] whether a body may use each operator
    closed: bool
    identity: bool  # whether a path must not pass an entity twice


class _Attempts(NamedTuple):
    """The output buffers: PATHS_PER_FACT attempts for each of F facts."""

    bodies: np.ndarray  # [F, PATHS_PER_FACT, length]
    ends: np.ndarray  # [F, PATHS_PER_FACT], or NONE for a failure
    work: np.ndarray  # [F]


class _SamplerScratch(NamedTuple):
    state: np.ndarray  # [1] the state of the random number generator
    path: np.ndarray  # [length + 1] the entities passed so far
    # [N] for each neighbour of the answer: the fact that the record is valid for, the number of edges from the
    # neighbour to the answer, and the operator of one such edge
    last_steps: np.ndarray


def sample_paths(
    graph: Graph,
    walkable: np.ndarray,
    edges: np.ndarray,
    length: int,
    closed: bool,
    identity: bool,
    rng: np.random.Generator,
) -> SampledPaths:
    """Sample a few paths of `length` steps for each of the `edges`, using only the `walkable` operators.

    A `closed` path ends at its edge's target. Under object `identity`, no path passes an entity twice.
    """
    require_shape("walkable operators", walkable[: graph.stay], (graph.stay,))
    facts = np.stack([graph.sources[edges], graph.operators[edges], graph.targets[edges]], axis=1).astype(np.int64)
    sources, operators, targets = np.ascontiguousarray(facts.T)
    # These are the graph's own edges, so they need none of the checks that other queries get.
    hidden = operators.reshape(-1, 1)
    queries = KernelQueries(sources, operators, targets, hidden, len(graph.relations), no_return=False, widest=NO_LIMIT)
    seeds = rng.integers(2**64, size=len(facts), dtype=np.uint64)  # per fact, so results do not depend on threads
    layout = kernel_graph(graph, tabulate=False)
    options = _PathOptions(walkable, bool(closed), bool(identity))
    attempts = _Attempts(
        bodies=np.empty((len(facts), PATHS_PER_FACT, length), np.int32),
        ends=np.empty((len(facts), PATHS_PER_FACT), np.int32),
        work=np.zeros(len(facts), np.int64),
    )

    def on_a_thread(counter: np.ndarray) -> None:
        last_steps = np.empty(layout.entity_count, _LAST_STEP)
        last_steps["fact"] = NONE
        scratch = _SamplerScratch(np.empty(1, np.uint64), np.empty(length + 1, np.int64), last_steps)
        _sample(counter, scratch, layout, queries, seeds, options, attempts)

    run_on_threads(on_a_thread, _WORK_PER_FACT * len(facts))
    which, attempt = np.nonzero(attempts.ends != NONE)
    work = int(attempts.work.sum())
    return SampledPaths(facts[which], attempts.bodies[which, attempt], attempts.ends[which, attempt], work)


@kernel
def _sample(
    counter: np.ndarray,
    scratch: _SamplerScratch,
    graph: KernelGraph,
    queries: KernelQueries,
    seeds: np.ndarray,
    options: _PathOptions,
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
        if options.closed:
            _sample_last_steps(graph, query, fact, options, scratch)
            attempts.work[fact] += _degree(graph, query.answer)
        for attempt in range(PATHS_PER_FACT):
            end, work = _sample_path(graph, query, fact, options, scratch, attempts.bodies[fact, attempt])
            attempts.ends[fact, attempt] = end
            attempts.work[fact] += work


@inlined
def _degree(graph: KernelGraph, entity: int) -> int:
    return graph.starts[entity + 1] - graph.starts[entity]


@inlined
def _may_take(graph: KernelGraph, query: KernelQuery, options: _PathOptions, h: int, e: int) -> bool:
    """Return whether a body may use edge e, whose source is h."""
    return options.walkable[graph.operators[e]] and may_walk(query, h, graph.operators[e], graph.targets[e])


@inlined
def _is_taken(query: KernelQuery, path: np.ndarray, step: int, entity: int) -> bool:
    """Return whether object identity forbids a step to `entity`, because it is the answer or is on the path."""
    is_taken = entity == query.answer
    for i in range(step + 1):
        is_taken |= path[i] == entity
    return is_taken


@helper
def _sample_last_steps(
    graph: KernelGraph, query: KernelQuery, fact: int, options: _PathOptions, scratch: _SamplerScratch
) -> None:
    """For each neighbour of the answer, count its edges to the answer, and choose one by reservoir sampling."""
    for e in range(graph.starts[query.answer], graph.starts[query.answer + 1]):
        if not _may_take(graph, query, options, query.answer, e):
            continue
        last_step = scratch.last_steps[graph.targets[e]]
        if last_step.fact != fact:
            last_step.fact = fact
            last_step.edge_count = 0
        last_step.edge_count += 1
        if random_below(scratch.state, last_step.edge_count) == 0:
            last_step.operator = inverse(graph.operators[e], graph.relation_count)


@helper
def _sample_path(
    graph: KernelGraph, query: KernelQuery, fact: int, options: _PathOptions, scratch: _SamplerScratch, body: np.ndarray
) -> tuple[int, int]:
    """Sample one path into `body`. Return its last entity (NONE on failure) and the number of edges scanned."""
    drawn_steps = len(body) - 1 if options.closed else len(body)
    at = query.source
    work = 0
    for step in range(drawn_steps):
        scratch.path[step] = at
        if options.closed and step == drawn_steps - 1:
            e = _edge_towards_answer(graph, query, fact, options, scratch, step)
            work += _degree(graph, at)
        else:
            e = _edge_at_random(graph, query, options, scratch, step)
        if e == NONE:
            return NONE, work
        body[step] = graph.operators[e]
        at = signed(graph.targets[e])

    if not options.closed:
        return at, work
    last_step = scratch.last_steps[at]
    if last_step.fact != fact:
        return NONE, work
    body[-1] = last_step.operator
    return query.answer, work


@inlined
def _edge_at_random(
    graph: KernelGraph, query: KernelQuery, options: _PathOptions, scratch: _SamplerScratch, step: int
) -> int:
    """Sample an edge of the current entity uniformly. Return NONE if the path may not take it."""
    at = scratch.path[step]
    e = graph.starts[at] + random_below(scratch.state, _degree(graph, at))
    is_loop = query.source == query.answer  # rules that conclude a self-loop are exempt from object identity
    if options.identity and not is_loop and _is_taken(query, scratch.path, step, graph.targets[e]):
        return NONE
    return e if _may_take(graph, query, options, at, e) else NONE


@inlined
def _edge_towards_answer(
    graph: KernelGraph, query: KernelQuery, fact: int, options: _PathOptions, scratch: _SamplerScratch, step: int
) -> int:
    """Choose an edge to a neighbour of the answer by weighted reservoir sampling. Return NONE if there is none.

    A neighbour's weight is its number of edges to the answer, so all two-step paths to the answer are equally likely.
    """
    at = scratch.path[step]
    chosen = NONE
    total_weight = 0
    for e in range(graph.starts[at], graph.starts[at + 1]):
        last_step = scratch.last_steps[graph.targets[e]]
        if last_step.fact != fact:
            continue
        if options.identity and _is_taken(query, scratch.path, step, graph.targets[e]):
            continue
        if not _may_take(graph, query, options, at, e):
            continue
        total_weight += last_step.edge_count
        if random_below(scratch.state, total_weight) < last_step.edge_count:
            chosen = e
    return chosen
