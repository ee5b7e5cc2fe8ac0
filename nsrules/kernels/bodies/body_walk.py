"""Propagating mass from one query's source along rule bodies, one step at a time.

The *mass* of a body at an entity is the sum, over the body's paths to it, of the product of their edge values:

    value(h → t) = (out-degree of h × in-degree of t)^−½

Both degrees count only the edges of the step in question, after the query's facts have been hidden. In a
`unit_graph` every value is 1 instead, so a mass is a path count. Paths may revisit entities. A path counts only if
it passes the rule's tests, which are attached to its steps as guards. An empty premise has one path, of mass 1, to
every entity.

With a hub limit, a path may pass *through* an entity only if neither the segment by which it arrives nor the one by
which it leaves has more edges than the limit. Its two ends may be hubs. Like the edge values, this condition is the
same in both directions.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.premises import Premise, Test
from nsrules.graph.queries import NONE
from nsrules.kernels.bodies.guards import Guards, kernel_guards, passes_guard, target_constant
from nsrules.kernels.runtime.compiling import helper, inlined, signed, unsigned
from nsrules.kernels.runtime.layout import KernelGraph, inverse, kernel_graph
from nsrules.kernels.runtime.steps import inverse_step, is_anywhere, is_linked, step_edges
from nsrules.kernels.runtime.walkable import (
    NO_LIMIT,
    KernelQuery,
    hides_something,
    is_an_end,
    loses_an_edge,
    may_walk,
)


class ValuedGraph(NamedTuple):
    """A graph together with the values of its edges when nothing is hidden."""

    edges: KernelGraph
    values: np.ndarray  # [2, E] for a step along the edge's own operator, and for the wildcard step
    mean_degrees: np.ndarray  # [2R + 1] each step's mean out-degree, over the entities where it is not 0
    is_normalised: bool  # False if all values are 1, so that masses are path counts


class Bodies(NamedTuple):
    """M bodies. In `order`, consecutive bodies share the longest possible prefix."""

    steps: np.ndarray  # [M, T + 1] padded with NONE
    step_guards: np.ndarray  # [M, T + 1] the guard of each step, or NONE
    lengths: np.ndarray  # [M]
    order: np.ndarray  # [M]
    guards: Guards

    @property
    def max_length(self) -> int:
        """T, the number of steps of the longest body."""
        return self.steps.shape[1] - 1


class PrefixStates(NamedTuple):
    """One thread's cache of prefix states. State t is the sparse vector of masses after t steps of the last body."""

    masses: np.ndarray  # [T + 1, N]; 0 for an entity that is not listed
    listed: np.ndarray  # [T + 1, N + 1] the entities that have mass
    sizes: np.ndarray  # [T + 1] how many are listed
    steps: np.ndarray  # [T + 1] the steps that produced the valid states 1, 2, ..., followed by NONE
    step_guards: np.ndarray  # [T + 1] their guards
    work: np.ndarray  # [T + 1] the edges that were visited on the way to each state


def valued_graph(graph: Graph) -> ValuedGraph:
    """Lay out a graph with the degree-normalised edge values of plain rules."""
    return graph.derived("valued graph", lambda: _value_edges(graph))


def unit_graph(graph: Graph) -> ValuedGraph:
    """Lay out a graph in which every edge has the value 1, so that a body's mass is its number of paths."""

    def lay_out() -> ValuedGraph:
        return ValuedGraph(kernel_graph(graph), np.ones((2, len(graph.keys))), _mean_degrees(graph), False)

    return graph.derived("unit graph", lay_out)


def _value_edges(graph: Graph) -> ValuedGraph:
    values = np.empty((2, len(graph.keys)))
    # Sorting the edges by target and inverse operator puts each one at the index of its inverse edge.
    inverses = np.argsort(graph.targets.astype(np.int64) * graph.stay + graph.inverse(graph.operators), kind="stable")
    degrees = np.diff(graph.starts)
    for row, widths in zip(values, (graph.segment_sizes, degrees), strict=True):
        row[:] = widths.repeat(widths)
        row *= row[inverses]
    values **= -0.5
    return ValuedGraph(kernel_graph(graph), values, _mean_degrees(graph), True)


def _mean_degrees(graph: Graph) -> np.ndarray:
    edge_counts = np.bincount(graph.operators, minlength=graph.stay)
    segment_counts = np.bincount(graph.segment_operators, minlength=graph.stay)
    return np.append(edge_counts / segment_counts.clip(min=1), np.diff(graph.starts).mean())


def kernel_bodies(graph: Graph, premises: Sequence[Premise]) -> Bodies:
    """Validate premises against the graph, and convert them to arrays for the kernels."""
    if any(not 0 <= step <= graph.stay for premise in premises for step in premise.body):
        raise ValueError(f"Expected bodies with steps from 0 to {graph.stay}.")
    anywhere = (graph.stay + 1,)
    lengths = np.array([premise.last for premise in premises], np.int64)
    steps = np.full((len(premises), lengths.max(initial=0) + 1), NONE, np.int64)
    flat = [step for premise in premises for step in premise.body or anywhere]
    steps[np.arange(steps.shape[1]) < lengths[:, None]] = flat

    premises_by_guard: dict[tuple[int, tuple[Test, ...]], list[int]] = {}  # keyed by (depth, tests)
    for m, premise in enumerate(premises):
        for depth in range(premise.last if premise.tests else 0):
            if tests := premise.tests_of_step(depth):
                premises_by_guard.setdefault((depth, tests), []).append(m)
    guards, numbers = kernel_guards(graph, list(premises_by_guard))
    step_guards = np.full_like(steps, NONE)
    for ((depth, _), rows), number in zip(premises_by_guard.items(), numbers, strict=True):
        step_guards[rows, depth] = number

    keys = steps * (len(guards.checks) + 1) + step_guards
    return Bodies(steps, step_guards, lengths, np.lexsort(keys.T[::-1]), guards)


def new_prefix_states(graph: Graph, steps: int) -> PrefixStates:
    """Allocate the states for bodies of up to `steps` steps. Only the memory pages that a walk reaches are touched."""
    depths = steps + 1
    count = len(graph.entities)
    return PrefixStates(
        masses=np.zeros((depths, count)),
        listed=np.empty((depths, count + 1), np.uint32),
        sizes=np.zeros(depths, np.int64),
        steps=np.full(depths, NONE, np.int64),
        step_guards=np.full(depths, NONE, np.int64),
        work=np.zeros(depths, np.int64),
    )


@helper
def hidden_edge_count(query: KernelQuery, entity: int, step: int) -> int:
    """Count the hidden edges among those by which a step leaves an entity."""
    if not is_linked(step, query.relation_count):
        return signed(loses_an_edge(query, entity, step))
    facts = 0
    for forward in query.hidden:
        facts += forward != NONE
    return facts * (signed(entity == query.source) + signed(entity == query.answer))


@inlined
def hiding_factor(graph: ValuedGraph, query: KernelQuery, entity: int, step: int) -> float:
    """Return the factor by which hiding, which lowers a degree, raises the values of an entity's edges of a step."""
    lost = hidden_edge_count(query, entity, step) if graph.is_normalised else 0
    if lost == 0:
        return 1.0
    first, last = step_edges(graph.edges, entity, step)
    return math.sqrt((last - first) / max(last - first - lost, 1))


@helper
def is_blocked_hub(graph: KernelGraph, query: KernelQuery, entity: int, arrived_by: int, leaves_by: int) -> bool:
    """Tell whether the hub limit forbids a path to pass through an entity by these two steps."""
    for step in (signed(inverse_step(arrived_by, graph.relation_count)), signed(leaves_by)):
        first, last = step_edges(graph, entity, step)
        if last - first - hidden_edge_count(query, entity, step) > query.hub_limit:
            return True
    return False


@inlined
def hub_limit_applies(query: KernelQuery, depth: int) -> bool:
    """Tell whether a hub limit applies to the entities that are reached after `depth` steps. The source is exempt."""
    return (query.hub_limit != NO_LIMIT) & (depth > 0)


@inlined
def values_row(graph: ValuedGraph, step: int) -> int:
    """Return the row of `graph.values` that a step uses."""
    return unsigned(is_linked(step, graph.edges.relation_count))


@inlined
def may_take(graph: KernelGraph, query: KernelQuery, guards: Guards, guard: int, h: int, operator: int, t: int) -> bool:
    """Tell whether the edge from h to t is not hidden, and passes its step's guard if that has one."""
    if not may_walk(query, h, operator, t):
        return False
    return guard == NONE or passes_guard(graph, query, guards, guard, h, t)


@inlined
def clear_state(states: PrefixStates, depth: int) -> None:
    """Set one state to zero."""
    for i in range(unsigned(states.sizes[depth])):
        states.masses[depth, states.listed[depth, i]] = 0
    states.sizes[depth] = 0


@helper
def start_at_source(query: KernelQuery, states: PrefixStates) -> None:
    """Put mass 1 on the query's source, and invalidate the cached prefix states."""
    clear_state(states, 0)
    states.masses[0, query.source] = 1
    states.listed[0, 0] = query.source
    states.sizes[0] = 1
    states.steps[0] = NONE


@inlined
def cached_prefix_length(states: PrefixStates, bodies: Bodies, m: int) -> int:
    """Return the length of the longest prefix of body m whose states are cached."""
    depth = 0
    while states.steps[depth] != NONE and states.steps[depth] == bodies.steps[m, depth]:
        if states.step_guards[depth] != bodies.step_guards[m, depth]:
            break
        depth += 1
    return depth


@helper
def _push_anywhere(graph: KernelGraph, query: KernelQuery, states: PrefixStates, guards: Guards, guard: int) -> int:
    """Apply an empty premise: give the source's mass to each entity that passes the guard. Returns the work done."""
    if guard != NONE and not passes_guard(graph, query, guards, guard, query.source, NONE):
        return 0
    first = 0
    last = graph.entity_count
    constant = target_constant(guards, guard)
    if constant != NONE:
        first = constant
        last = constant + 1
    for t in range(first, last):
        if guard == NONE or passes_guard(graph, query, guards, guard, query.source, t):
            states.listed[1, states.sizes[1]] = t
            states.sizes[1] += states.masses[1, t] == 0
            states.masses[1, t] += states.masses[0, query.source]
    return last - first


@helper
def push(
    graph: ValuedGraph, query: KernelQuery, states: PrefixStates, depth: int, step: int, guards: Guards, guard: int
) -> int:
    """Push the mass of state `depth` along a guarded step, and add it to the next state. Returns the edges visited."""
    edges = graph.edges
    if is_anywhere(step, edges.relation_count):
        return _push_anywhere(edges, query, states, guards, guard)
    is_guarded = guard != NONE
    values = graph.values[values_row(graph, step)]
    masses = states.masses[depth + 1]
    listed = states.listed[depth + 1]
    other_end = query.source if query.answer == NONE else query.answer
    source_before = masses[query.source]
    other_end_before = masses[other_end]
    size = states.sizes[depth + 1]
    work = 0
    for i in range(unsigned(states.sizes[depth])):
        h = signed(states.listed[depth, i])
        first, last = step_edges(edges, h, step)
        if first == last or (
            hub_limit_applies(query, depth) and is_blocked_hub(edges, query, h, states.steps[depth - 1], step)
        ):
            continue
        if is_guarded and not passes_guard(edges, query, guards, guard, h, NONE):
            continue
        work += last - first
        mass = states.masses[depth, unsigned(h)]
        from_an_end = is_an_end(query, h)
        if from_an_end:
            mass *= hiding_factor(graph, query, h, step)
        needs_checks = from_an_end | is_guarded
        for e in range(unsigned(first), unsigned(last)):
            t = signed(edges.targets[e])
            if needs_checks and not may_take(edges, query, guards, guard, h, signed(edges.operators[e]), t):
                continue
            before = masses[unsigned(t)]
            masses[unsigned(t)] = before + mass * values[e]
            # Append without a branch, which would be mispredicted. An entity that is not new gets overwritten.
            listed[unsigned(size)] = t
            size += before == 0
    states.sizes[depth + 1] = size

    if hides_something(query):  # hiding also lowers the in-degrees of both ends, so rescale what arrived there
        back = inverse_step(step, edges.relation_count)
        masses[query.source] += (masses[query.source] - source_before) * (
            hiding_factor(graph, query, query.source, back) - 1
        )
        if other_end != query.source:
            masses[other_end] += (masses[other_end] - other_end_before) * (
                hiding_factor(graph, query, other_end, back) - 1
            )
    return work


@helper
def pull(
    graph: ValuedGraph,
    query: KernelQuery,
    states: PrefixStates,
    depth: int,
    step: int,
    guards: Guards,
    guard: int,
    t: int,
) -> float:
    """Return the mass that `push` would carry to the single entity t, by summing over the incoming edges of t."""
    edges = graph.edges
    if is_anywhere(step, edges.relation_count):
        return 1.0 if guard == NONE or passes_guard(edges, query, guards, guard, query.source, t) else 0.0
    values = graph.values[values_row(graph, step)]
    masses = states.masses[depth]
    back = inverse_step(step, edges.relation_count)
    first, last = step_edges(edges, t, back)
    to_an_end = is_an_end(query, t)
    needs_checks = to_an_end | hub_limit_applies(query, depth) | (guard != NONE)
    total = 0.0
    for e in range(unsigned(first), unsigned(last)):
        h = signed(edges.targets[e])
        mass = masses[unsigned(h)] * values[e]  # an edge and its inverse have the same value
        if (needs_checks | is_an_end(query, h)) and mass > 0:
            if not may_take(
                edges, query, guards, guard, h, inverse(signed(edges.operators[e]), edges.relation_count), t
            ):
                continue
            if hub_limit_applies(query, depth) and is_blocked_hub(edges, query, h, states.steps[depth - 1], step):
                continue
            mass *= hiding_factor(graph, query, h, step)
        total += mass
    if to_an_end:
        total *= hiding_factor(graph, query, t, back)
    return total


@inlined
def walk_body(
    graph: ValuedGraph, query: KernelQuery, states: PrefixStates, bodies: Bodies, m: int, length: int
) -> None:
    """Compute the states for the first `length` steps of body m, reusing the longest cached prefix."""
    for depth in range(cached_prefix_length(states, bodies, m), length):
        step = bodies.steps[m, depth]
        guard = bodies.step_guards[m, depth]
        clear_state(states, depth + 1)
        work = 0
        if states.sizes[depth]:
            work = push(graph, query, states, depth, step, bodies.guards, guard)
        states.steps[depth] = step
        states.step_guards[depth] = guard
        states.steps[depth + 1] = NONE
        states.work[depth + 1] = states.work[depth] + states.sizes[depth] + work
