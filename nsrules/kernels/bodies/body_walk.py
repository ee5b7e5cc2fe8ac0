"""Carrying mass along the bodies of plain rules, one step at a time.

A step is an operator below 2R, or *linked*, which is 2R and follows every edge. An edge's value is
(the edges by which the step can leave its source × those by which it can arrive at its target)^−½, both counted after
hiding. A body's mass at an entity is the sum over its paths of the product of their values. Paths may return.
A path counts only if it meets the rule's tests, which guard its steps. An empty body has one path to each entity, of
mass 1.

With a cut at hubs, a path passes *through* an entity only if neither of the two segments that it uses there is too wide.
Its ends may be hubs. Like the values, that cut is the same from both ends.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.premises import Premise, Test
from nsrules.graph.queries import NONE
from nsrules.kernels.bodies.guards import Guards, kernel_guards, only_arrival, passes
from nsrules.kernels.runtime.compiling import helper, inlined, signed, unsigned
from nsrules.kernels.runtime.layout import KernelGraph, inverse, kernel_graph
from nsrules.kernels.runtime.steps import inverse_step, is_anywhere, is_linked, step_edges
from nsrules.kernels.runtime.walkable import (
    NO_LIMIT,
    Query,
    hides_something,
    is_an_end,
    loses_an_edge,
    may_walk,
)


class ValuedGraph(NamedTuple):
    """A graph with the values that its edges have when nothing is hidden."""

    edges: KernelGraph
    values: np.ndarray  # [2, E] under a named step, and under *linked*
    mean_segments: np.ndarray  # [2R + 1] the mean number of edges by which each step leaves an entity that it can leave
    is_normalised: bool  # False if all values are 1, so that masses are path counts


class Bodies(NamedTuple):
    """M bodies. Walked in `order`, each shares as long a prefix as it can with the one before."""

    steps: np.ndarray  # [M, T + 1] padded with NONE
    step_guards: np.ndarray  # [M, T + 1] the guard of each step, or NONE
    lengths: np.ndarray  # [M]
    order: np.ndarray  # [M]
    guards: Guards

    @property
    def longest(self) -> int:
        """T, the most steps of any body."""
        return self.steps.shape[1] - 1


class States(NamedTuple):
    """One thread's scratch: the mass after each step of the latest body, as a sparse set."""

    masses: np.ndarray  # [T + 1, N]; 0 for an entity that is not listed
    listed: np.ndarray  # [T + 1, N + 1] the entities that have mass
    sizes: np.ndarray  # [T + 1] how many are listed
    steps: np.ndarray  # [T + 1] the steps that led to the states after the first, and then NONE
    step_guards: np.ndarray  # [T + 1] their guards
    work: np.ndarray  # [T + 1] the edges that were visited on the way to each state


def valued_graph(graph: Graph) -> ValuedGraph:
    """Lay out a graph for walking bodies."""
    return graph.derived("valued graph", lambda: _value_edges(graph))


def unit_graph(graph: Graph) -> ValuedGraph:
    """Lay out a graph in which every edge has the value 1, so that a body's mass is its number of paths."""

    def lay_out() -> ValuedGraph:
        return ValuedGraph(kernel_graph(graph), np.ones((2, len(graph.keys))), _mean_segments(graph), False)

    return graph.derived("unit graph", lay_out)


def _value_edges(graph: Graph) -> ValuedGraph:
    values = np.empty((2, len(graph.keys)))
    # Sorted by target and inverse operator, the edges stand where their inverses stand in the graph's own order.
    inverses = np.argsort(graph.targets.astype(np.int64) * graph.stay + graph.inverse(graph.operators), kind="stable")
    degrees = np.diff(graph.starts)
    for row, widths in zip(values, (graph.segment_sizes, degrees), strict=True):
        row[:] = widths.repeat(widths)
        row *= row[inverses]
    values **= -0.5
    return ValuedGraph(kernel_graph(graph), values, _mean_segments(graph), True)


def _mean_segments(graph: Graph) -> np.ndarray:
    edge_counts = np.bincount(graph.operators, minlength=graph.stay)
    segment_counts = np.bincount(graph.segment_operators, minlength=graph.stay)
    return np.append(edge_counts / segment_counts.clip(min=1), np.diff(graph.starts).mean())


def kernel_bodies(graph: Graph, premises: Sequence[Premise]) -> Bodies:
    """Check premises against the graph, and lay them out for the kernels."""
    if any(not 0 <= step <= graph.stay for premise in premises for step in premise.body):
        raise ValueError(f"Expected bodies with steps from 0 to {graph.stay}.")
    anywhere = (graph.stay + 1,)
    lengths = np.array([premise.last for premise in premises], np.int64)
    steps = np.full((len(premises), lengths.max(initial=0) + 1), NONE, np.int64)
    flat = [step for premise in premises for step in premise.body or anywhere]
    steps[np.arange(steps.shape[1]) < lengths[:, None]] = flat

    users: dict[tuple[int, tuple[Test, ...]], list[int]] = {}  # the premises that have each guard, by depth and tests
    for m, premise in enumerate(premises):
        for depth in range(premise.last if premise.tests else 0):
            if tests := premise.tests_of_step(depth):
                users.setdefault((depth, tests), []).append(m)
    guards, numbers = kernel_guards(graph, list(users))
    step_guards = np.full_like(steps, NONE)
    for ((depth, _), rows), number in zip(users.items(), numbers, strict=True):
        step_guards[rows, depth] = number

    keys = steps * (len(guards.checks) + 1) + step_guards
    return Bodies(steps, step_guards, lengths, np.lexsort(keys.T[::-1]), guards)


def new_states(graph: Graph, steps: int) -> States:
    """Make the scratch for walking so many steps. Only the pages that a walk reaches are ever touched."""
    depths = steps + 1
    count = len(graph.entities)
    return States(
        masses=np.zeros((depths, count)),
        listed=np.empty((depths, count + 1), np.uint32),
        sizes=np.zeros(depths, np.int64),
        steps=np.full(depths, NONE, np.int64),
        step_guards=np.full(depths, NONE, np.int64),
        work=np.zeros(depths, np.int64),
    )


@helper
def edges_lost(query: Query, entity: int, step: int) -> int:
    """Count the hidden edges among those by which a step leaves an entity."""
    if not is_linked(step, query.relation_count):
        return signed(loses_an_edge(query, entity, step))
    facts = 0
    for forward in query.hidden:
        facts += forward != NONE
    return facts * (signed(entity == query.source) + signed(entity == query.answer))


@inlined
def growth(graph: ValuedGraph, query: Query, entity: int, step: int) -> float:
    """Return the factor by which hiding raises the values of the other edges by which a step leaves an entity."""
    lost = edges_lost(query, entity, step) if graph.is_normalised else 0
    if lost == 0:
        return 1.0
    first, last = step_edges(graph.edges, entity, step)
    return math.sqrt((last - first) / max(last - first - lost, 1))


@helper
def is_cut(graph: KernelGraph, query: Query, entity: int, arrived_by: int, leaves_by: int) -> bool:
    """Tell whether the cut at hubs bars a path from passing through an entity by these two steps."""
    for step in (signed(inverse_step(arrived_by, graph.relation_count)), signed(leaves_by)):
        first, last = step_edges(graph, entity, step)
        if last - first - edges_lost(query, entity, step) > query.hub_limit:
            return True
    return False


@inlined
def may_be_cut(query: Query, depth: int) -> bool:
    """Tell whether there is a cut at hubs, and it concerns the entities that a path reaches after so many steps."""
    return (query.hub_limit != NO_LIMIT) & (depth > 0)


@inlined
def step_values(graph: ValuedGraph, step: int) -> int:
    """Return the row of `values` that belongs to a step."""
    return unsigned(is_linked(step, graph.edges.relation_count))


@inlined
def may_take(graph: KernelGraph, query: Query, guards: Guards, guard: int, h: int, operator: int, t: int) -> bool:
    """Tell whether the edge from h to t is not hidden, and passes its step's guard if that has one."""
    if not may_walk(query, h, operator, t):
        return False
    return guard == NONE or passes(graph, query, guards, guard, h, t)


@inlined
def forget_state(states: States, depth: int) -> None:
    """Empty one state."""
    for i in range(unsigned(states.sizes[depth])):
        states.masses[depth, states.listed[depth, i]] = 0
    states.sizes[depth] = 0


@helper
def begin_at_source(query: Query, states: States) -> None:
    """Put mass 1 on the query's source, and disown the later states."""
    forget_state(states, 0)
    states.masses[0, query.source] = 1
    states.listed[0, 0] = query.source
    states.sizes[0] = 1
    states.steps[0] = NONE


@inlined
def steps_in_common(states: States, bodies: Bodies, m: int) -> int:
    """Count the first steps of body m that the states have taken already."""
    depth = 0
    while states.steps[depth] != NONE and states.steps[depth] == bodies.steps[m, depth]:
        if states.step_guards[depth] != bodies.step_guards[m, depth]:
            break
        depth += 1
    return depth


@helper
def _send_anywhere(graph: KernelGraph, query: Query, states: States, guards: Guards, guard: int) -> int:
    """Add the source's mass in the first state to each entity of the next that passes the guard. Returns the work."""
    if guard != NONE and not passes(graph, query, guards, guard, query.source, NONE):
        return 0
    first = 0
    last = graph.entity_count
    constant = only_arrival(guards, guard)
    if constant != NONE:
        first = constant
        last = constant + 1
    for t in range(first, last):
        if guard == NONE or passes(graph, query, guards, guard, query.source, t):
            states.listed[1, states.sizes[1]] = t
            states.sizes[1] += states.masses[1, t] == 0
            states.masses[1, t] += states.masses[0, query.source]
    return last - first


@helper
def send(graph: ValuedGraph, query: Query, states: States, depth: int, step: int, guards: Guards, guard: int) -> int:
    """Send the mass of state `depth` along a guarded step, and add it to the next state. Returns the edges visited."""
    edges = graph.edges
    if is_anywhere(step, edges.relation_count):
        return _send_anywhere(edges, query, states, guards, guard)
    is_guarded = guard != NONE
    values = graph.values[step_values(graph, step)]
    masses = states.masses[depth + 1]
    listed = states.listed[depth + 1]
    other_end = query.source if query.answer == NONE else query.answer
    source_had = masses[query.source]
    other_end_had = masses[other_end]
    size = states.sizes[depth + 1]
    work = 0
    for i in range(unsigned(states.sizes[depth])):
        h = signed(states.listed[depth, i])
        first, last = step_edges(edges, h, step)
        if first == last or (may_be_cut(query, depth) and is_cut(edges, query, h, states.steps[depth - 1], step)):
            continue
        if is_guarded and not passes(edges, query, guards, guard, h, NONE):
            continue
        work += last - first
        mass = states.masses[depth, unsigned(h)]
        from_an_end = is_an_end(query, h)
        if from_an_end:
            mass *= growth(graph, query, h, step)
        careful = from_an_end | is_guarded
        for e in range(unsigned(first), unsigned(last)):
            t = signed(edges.targets[e])
            if careful and not may_take(edges, query, guards, guard, h, signed(edges.operators[e]), t):
                continue
            before = masses[unsigned(t)]
            masses[unsigned(t)] = before + mass * values[e]
            # An entity that is not new is overwritten by the next one. A branch here would be mispredicted.
            listed[unsigned(size)] = t
            size += before == 0
    states.sizes[depth + 1] = size

    if hides_something(query):  # what has just arrived at either end came by edges that are now worth more
        back = inverse_step(step, edges.relation_count)
        masses[query.source] += (masses[query.source] - source_had) * (growth(graph, query, query.source, back) - 1)
        if other_end != query.source:
            masses[other_end] += (masses[other_end] - other_end_had) * (growth(graph, query, other_end, back) - 1)
    return work


@helper
def pull(
    graph: ValuedGraph, query: Query, states: States, depth: int, step: int, guards: Guards, guard: int, t: int
) -> float:
    """Return the mass that `send` would carry to the one entity t, by looking back from there."""
    edges = graph.edges
    if is_anywhere(step, edges.relation_count):
        return 1.0 if guard == NONE or passes(edges, query, guards, guard, query.source, t) else 0.0
    values = graph.values[step_values(graph, step)]
    masses = states.masses[depth]
    back = inverse_step(step, edges.relation_count)
    first, last = step_edges(edges, t, back)
    to_an_end = is_an_end(query, t)
    careful = to_an_end | may_be_cut(query, depth) | (guard != NONE)
    total = 0.0
    for e in range(unsigned(first), unsigned(last)):
        h = signed(edges.targets[e])
        mass = masses[unsigned(h)] * values[e]  # an edge has the value of its inverse
        if (careful | is_an_end(query, h)) and mass > 0:
            if not may_take(
                edges, query, guards, guard, h, inverse(signed(edges.operators[e]), edges.relation_count), t
            ):
                continue
            if may_be_cut(query, depth) and is_cut(edges, query, h, states.steps[depth - 1], step):
                continue
            mass *= growth(graph, query, h, step)
        total += mass
    if to_an_end:
        total *= growth(graph, query, t, back)
    return total


@inlined
def walk_body(graph: ValuedGraph, query: Query, states: States, bodies: Bodies, m: int, length: int) -> None:
    """Bring the states up to the first `length` steps of body m. A prefix that they hold is not walked again."""
    for depth in range(steps_in_common(states, bodies, m), length):
        step = bodies.steps[m, depth]
        guard = bodies.step_guards[m, depth]
        forget_state(states, depth + 1)
        work = 0
        if states.sizes[depth]:
            work = send(graph, query, states, depth, step, bodies.guards, guard)
        states.steps[depth] = step
        states.step_guards[depth] = guard
        states.steps[depth + 1] = NONE
        states.work[depth + 1] = states.work[depth] + states.sizes[depth] + work
