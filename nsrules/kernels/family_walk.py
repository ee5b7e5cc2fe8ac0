"""Scoring one query by families of plain rules, at every entity that they reach.

A family's sum is linear in the masses. So rules of one family that end in the same step, with the same guard, form
a *group*: their masses are added up before that step, which is the dearest, and it is walked once for them all.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.premises import Premise
from nsrules.graph.queries import Queries
from nsrules.kernels.body_walk import (
    Bodies,
    States,
    ValuedGraph,
    begin_at_source,
    forget_state,
    is_cut,
    kernel_bodies,
    may_be_cut,
    new_states,
    send,
    valued_graph,
    walk_body,
)
from nsrules.kernels.checks import require_ids, require_shape
from nsrules.kernels.compiling import helper, inlined, signed, unsigned
from nsrules.kernels.lane_functions import log1p
from nsrules.kernels.lanes import LANES, load, store
from nsrules.kernels.walkable import KernelQueries, Query, hides_something, kernel_queries

UNLISTED, LISTED, EXCLUDED = range(3)  # an entity's marks. An excluded one is listed too, and scores −∞
_NEGLIGIBLE = 1e-200  # a smaller mass might underflow to 0, which a sparse set takes for an entity that it lacks


class Families(NamedTuple):
    """M rules in G families."""

    of_rule: np.ndarray  # [M] each rule's family
    gains: np.ndarray  # [M] c
    weights: np.ndarray  # [G] w


class Priors(NamedTuple):
    """The prior terms for B queries. A candidate scores its evidence + (its own prior + its query's constant)."""

    of_entities: np.ndarray  # [N]
    of_ends: np.ndarray  # [B, 2] in place of those: for the source, and for the answer where a fact is hidden
    constants: np.ndarray  # [B]


class Known(NamedTuple):
    """The answers that are no candidates: for query b, entities[firsts[b]:lasts[b]]."""

    firsts: np.ndarray  # [B]
    lasts: np.ndarray  # [B]
    entities: np.ndarray


class Groups(NamedTuple):
    """The rules, sorted into groups that share a family, a last step and its guard."""

    rules: np.ndarray  # [M] group after group
    starts: np.ndarray  # [groups + 1] each group's first place in `rules`
    last_steps: np.ndarray  # [groups]
    last_guards: np.ndarray  # [groups]
    of_family: np.ndarray  # [G + 1] each family's first group


class Batch(NamedTuple):
    """B queries for the same end of one relation, with all that scores them."""

    graph: ValuedGraph
    queries: KernelQueries
    bodies: Bodies
    families: Families
    groups: Groups
    priors: Priors
    known: Known
    scales: np.ndarray  # [B, G] factors on each query's sums of families


class _Arrived(NamedTuple):
    """For each rule, the entities that it reaches before its last step, with gain × their mass."""

    entities: np.ndarray  # [M, N]
    masses: np.ndarray  # [M, N]
    sizes: np.ndarray  # [M]


class Reached(NamedTuple):
    """The entities that the latest query lists. Its source is the first."""

    entities: np.ndarray  # [N + 1]
    scores: np.ndarray  # [N + LANES] in the order of `entities`
    size: np.ndarray  # [1]
    marks: np.ndarray  # [N] by entity
    evidence: np.ndarray  # [N] by entity; 0 for those that are not listed


class Scratch(NamedTuple):
    """One thread's scratch."""

    states: States
    arrived: _Arrived
    sums: States  # a group's masses before its last step, and then its family's sum
    numbers: np.ndarray  # [N + LANES] for any stage to use
    reached: Reached


def new_batch(
    graph: Graph,
    queries: Queries,
    premises: Sequence[Premise],
    families: Families,
    priors: Priors,
    widest: int | None,
    known: Graph | None = None,
    scales: np.ndarray | None = None,
) -> Batch:
    """Check and lay out what scores the queries. The answers that `known` holds for a query are no candidates.

    `scales` [B, G] multiply each query's sums of families. By default they are 1.
    """
    families = Families(
        np.array(families.of_rule, np.int64), np.array(families.gains, float), np.array(families.weights, float)
    )
    require_shape("the rules' families", families.of_rule, (len(premises),))
    require_shape("gains", families.gains, (len(premises),))
    require_ids("families", families.of_rule, 0, len(families.weights))
    priors = Priors._make(np.ascontiguousarray(array, float) for array in priors)
    require_shape("the priors of entities", priors.of_entities, (len(graph.entities),))
    require_shape("the priors of ends", priors.of_ends, (len(queries), 2))
    require_shape("constants", priors.constants, (len(queries),))
    asked = kernel_queries(graph, queries, widest=widest)
    padded = kernel_bodies(graph, premises)
    groups = _groups(padded, families)
    shape = (len(queries), len(families.weights))
    scales = np.ones(shape) if scales is None else np.array(scales, float, order="C")
    require_shape("scales", scales, shape)
    return Batch(valued_graph(graph), asked, padded, families, groups, priors, _known(graph, known, queries), scales)


def _groups(bodies: Bodies, families: Families) -> Groups:
    lasts = np.arange(len(bodies.lengths)), bodies.lengths - 1
    keys = np.stack([bodies.step_guards[lasts], bodies.steps[lasts], families.of_rule])
    rules = np.lexsort(keys)
    opens_a_group = np.ones(len(rules), bool)
    opens_a_group[1:] = np.diff(keys[:, rules]).any(axis=0)
    starts = np.flatnonzero(opens_a_group)
    guards, steps, group_families = np.ascontiguousarray(keys[:, rules[starts]])
    of_family = group_families.searchsorted(np.arange(len(families.weights) + 1))
    return Groups(rules, np.append(starts, len(rules)), steps, guards, of_family)


def _known(graph: Graph, known: Graph | None, queries: Queries) -> Known:
    if known is None:
        nowhere = np.zeros(len(queries), np.int64)
        return Known(nowhere, nowhere, np.empty(0, np.int32))
    if len(known.entities) != len(graph.entities):
        raise ValueError(f"Expected known facts about {len(graph.entities)} entities, got {len(known.entities)}.")
    firsts, lasts = known.fan_spans(queries.sources, queries.relations)
    return Known(firsts, lasts, known.targets)


def new_scratch(graph: Graph, batch: Batch) -> Scratch:
    """Make one thread's scratch for a batch. Only the pages that a walk reaches are ever touched."""
    count = len(graph.entities)
    rules = len(batch.bodies.lengths)
    return Scratch(
        states=new_states(graph, max(batch.bodies.longest - 1, 0)),
        arrived=_Arrived(np.empty((rules, count), np.uint32), np.empty((rules, count)), np.zeros(rules, np.int64)),
        sums=new_states(graph, 1),
        numbers=np.zeros(count + LANES),
        reached=Reached(
            entities=np.empty(count + 1, np.uint32),
            scores=np.zeros(count + LANES),
            size=np.zeros(1, np.int64),
            marks=np.zeros(count, np.uint8),
            evidence=np.zeros(count),
        ),
    )


@inlined
def _mark(reached: Reached, entity: int, mark: int) -> None:
    """Mark an entity, and list it if it is not listed yet."""
    if reached.marks[entity] == UNLISTED:
        reached.entities[reached.size[0]] = entity
        reached.size[0] += 1
    reached.marks[entity] = mark


@helper
def _walk_to_last_steps(
    graph: ValuedGraph, query: Query, bodies: Bodies, gains: np.ndarray, states: States, arrived: _Arrived
) -> None:
    """Walk all but the last step of each body, and note what has arrived and may go on."""
    begin_at_source(query, states)
    for m in bodies.order:
        depth = bodies.lengths[m] - 1
        walk_body(graph, query, states, bodies, m, depth)
        step = bodies.steps[m, depth]
        gain = gains[m]
        size = unsigned(0)
        for i in range(unsigned(states.sizes[depth])):
            h = states.listed[depth, i]
            if may_be_cut(query, depth) and is_cut(graph.edges, query, signed(h), states.steps[depth - 1], step):
                continue
            mass = gain * states.masses[depth, h]
            arrived.entities[m, size] = h
            arrived.masses[m, size] = mass
            size += unsigned(mass > _NEGLIGIBLE)
        arrived.sizes[m] = size


@inlined
def _add_up_group(groups: Groups, group: int, arrived: _Arrived, sums: States) -> None:
    """Make the first of the `sums` hold what all the rules of a group have brought to their last step."""
    forget_state(sums, 0)
    size = unsigned(0)
    for place in range(groups.starts[group], groups.starts[group + 1]):
        m = unsigned(groups.rules[place])
        for i in range(unsigned(arrived.sizes[m])):
            h = arrived.entities[m, i]
            before = sums.masses[0, h]
            sums.masses[0, h] = before + arrived.masses[m, i]
            sums.listed[0, size] = h
            size += unsigned(before == 0)
    sums.sizes[0] = size


@inlined
def _add_family(weight: float, scale: float, sums: States, logs: np.ndarray, reached: Reached) -> None:
    """Add weight × log(1 + scale × the family's sum) to the evidence of each entity that has one, and empty it."""
    count = unsigned(sums.sizes[1])
    for i in range(count):
        logs[i] = scale * sums.masses[1, sums.listed[1, i]]
        sums.masses[1, sums.listed[1, i]] = 0
    sums.sizes[1] = 0
    for row in range((signed(count) + LANES - 1) // LANES):
        store(logs, row, log1p(load(logs, row)))

    size = unsigned(reached.size[0])
    for i in range(count):
        entity = sums.listed[1, i]
        reached.evidence[entity] += weight * logs[i]
        reached.entities[size] = entity  # as in `send`, an entity that is not new is overwritten
        size += unsigned(reached.marks[entity] == UNLISTED)
        reached.marks[entity] = LISTED
    reached.size[0] = size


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
def score_query(batch: Batch, b: int, query: Query, scratch: Scratch) -> None:
    """Fill `scratch.reached` for query b. It lists each entity that does not score what its prior alone would give."""
    reached = scratch.reached
    for i in range(unsigned(reached.size[0])):
        reached.marks[reached.entities[i]] = UNLISTED
        reached.evidence[reached.entities[i]] = 0
    reached.size[0] = 0
    _mark(reached, query.source, LISTED)
    if hides_something(query):
        _mark(reached, query.answer, LISTED)

    groups = batch.groups
    _walk_to_last_steps(batch.graph, query, batch.bodies, batch.families.gains, scratch.states, scratch.arrived)
    for family in range(len(batch.families.weights)):
        for group in range(groups.of_family[family], groups.of_family[family + 1]):
            _add_up_group(groups, group, scratch.arrived, scratch.sums)
            if scratch.sums.sizes[0]:
                step = groups.last_steps[group]
                send(batch.graph, query, scratch.sums, 0, step, batch.bodies.guards, groups.last_guards[group])
        _add_family(batch.families.weights[family], batch.scales[b, family], scratch.sums, scratch.numbers, reached)

    for place in range(batch.known.firsts[b], batch.known.lasts[b]):
        _mark(reached, signed(batch.known.entities[place]), EXCLUDED)
    for i in range(unsigned(reached.size[0])):
        score = score_of(batch.priors, b, query, reached, signed(reached.entities[i]))
        reached.scores[i] = -np.inf if reached.marks[reached.entities[i]] == EXCLUDED else score
