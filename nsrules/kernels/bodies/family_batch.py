"""A batch of queries for one direction of a relation, together with the families of plain rules that score them.

A family's sum is linear in the masses. The rules of a family that end in the same step with the same guard therefore
form a *group*: their masses are summed before that step, which is the most expensive one, and the step is walked
once for the group. The steps before it form a *prefix*, which is walked once for all the rules that share it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.premises import Premise
from nsrules.graph.queries import Queries
from nsrules.kernels.bodies.body_walk import Bodies, ValuedGraph, kernel_bodies, valued_graph
from nsrules.kernels.bodies.constants import NO_CONSTANTS, ConstantTables
from nsrules.kernels.bodies.hubs import HubRows, hub_rows
from nsrules.kernels.runtime.checks import require_ids, require_shape
from nsrules.kernels.runtime.walkable import KernelQueries, KnownAnswers, kernel_queries, known_answers, require_answers


class FamilyArrays(NamedTuple):
    """M rules in G families."""

    of_rule: np.ndarray  # [M] each rule's family
    gains: np.ndarray  # [M] each rule's gain, c
    weights: np.ndarray  # [G] each family's weight, w


class Priors(NamedTuple):
    """The prior terms of B queries. A candidate's score is evidence + (its prior + the source's)."""

    of_entities: np.ndarray  # [N]
    of_ends: np.ndarray  # [B, 2] overrides for the source, and for the answer if the query hides a fact
    of_sources: np.ndarray  # [B] the part that is the same for all of a query's candidates


class RuleGroups(NamedTuple):
    """The rules, sorted into groups that share a family, a last step and its guard."""

    rules: np.ndarray  # [M] group after group
    starts: np.ndarray  # [groups + 1] each group's first index in `rules`
    last_steps: np.ndarray  # [groups]
    last_guards: np.ndarray  # [groups]
    of_family: np.ndarray  # [G + 1] each family's first group
    prefixes: np.ndarray  # [M, T] an id for each rule's first t steps, shared by equal prefixes; 0 if t is 0


class FamilyBatch(NamedTuple):
    """B queries for the same direction of one relation, with everything that is needed to score them."""

    graph: ValuedGraph
    queries: KernelQueries
    bodies: Bodies
    hubs: HubRows | None
    families: FamilyArrays
    groups: RuleGroups
    constants: ConstantTables
    priors: Priors
    known: KnownAnswers
    scales: np.ndarray  # [B, G] a factor on each family's sum, per query


def new_batch(
    graph: Graph,
    queries: Queries,
    premises: Sequence[Premise],
    families: FamilyArrays,
    priors: Priors,
    hub_limit: int | None,
    known: Graph | None = None,
    scales: np.ndarray | None = None,
    constants: ConstantTables = NO_CONSTANTS,
) -> FamilyBatch:
    """Validate the arguments and build a batch. The answers that the graph `known` holds are excluded as candidates.

    `scales` [B, G] multiplies each family's sum, per query. It defaults to 1.
    """
    families = FamilyArrays(
        np.array(families.of_rule, np.int64), np.array(families.gains, float), np.array(families.weights, float)
    )
    require_shape("the rules' families", families.of_rule, (len(premises),))
    require_shape("gains", families.gains, (len(premises),))
    require_ids("families", families.of_rule, 0, len(families.weights))
    priors = Priors._make(np.ascontiguousarray(array, float) for array in priors)
    require_shape("the priors of entities", priors.of_entities, (len(graph.entities),))
    require_shape("the priors of ends", priors.of_ends, (len(queries), 2))
    require_shape("the priors of sources", priors.of_sources, (len(queries),))
    checked = kernel_queries(graph, queries, hub_limit=hub_limit)
    if len(constants.at_answers):
        require_answers(checked)
        require_shape("the sums at answers", constants.at_answers, (len(queries),))
    bodies = kernel_bodies(graph, premises)
    groups = _groups(bodies, families)
    shape = (len(queries), len(families.weights))
    scales = np.ones(shape) if scales is None else np.array(scales, float, order="C")
    require_shape("scales", scales, shape)
    hubs = hub_rows(graph, premises, hub_limit, len(queries))
    return FamilyBatch(
        valued_graph(graph),
        checked,
        bodies,
        hubs,
        families,
        groups,
        constants,
        priors,
        _known(graph, known, queries),
        scales,
    )


def _groups(bodies: Bodies, families: FamilyArrays) -> RuleGroups:
    lasts = np.arange(len(bodies.lengths)), bodies.lengths - 1
    keys = np.stack([bodies.step_guards[lasts], bodies.steps[lasts], families.of_rule])
    rules = np.lexsort(keys)
    starts_a_group = np.ones(len(rules), bool)
    starts_a_group[1:] = np.diff(keys[:, rules]).any(axis=0)
    starts = np.flatnonzero(starts_a_group)
    guards, steps, group_families = np.ascontiguousarray(keys[:, rules[starts]])
    of_family = group_families.searchsorted(np.arange(len(families.weights) + 1))
    return RuleGroups(rules, np.append(starts, len(rules)), steps, guards, of_family, _number_prefixes(bodies))


def _number_prefixes(bodies: Bodies) -> np.ndarray:
    numbers: dict[tuple[tuple[int, int], ...], int] = {}
    prefixes = np.zeros((len(bodies.lengths), bodies.max_length), np.int64)
    for m, length in enumerate(bodies.lengths.tolist()):
        guarded_steps = tuple(zip(bodies.steps[m].tolist(), bodies.step_guards[m].tolist(), strict=True))
        for depth in range(length):
            prefixes[m, depth] = numbers.setdefault(guarded_steps[:depth], len(numbers))
    return prefixes


def _known(graph: Graph, known: Graph | None, queries: Queries) -> KnownAnswers:
    if known is None:
        nowhere = np.zeros(len(queries), np.int64)
        return KnownAnswers(nowhere, nowhere, np.empty(0, np.int32))
    if len(known.entities) != len(graph.entities):
        raise ValueError(f"Expected known facts about {len(graph.entities)} entities, got {len(known.entities)}.")
    return known_answers(known, queries)
