"""Queries for one end of a relation, laid out with the families of plain rules that score them.

A family's sum is linear in the masses. So rules of one family that end in the same step, with the same guard, form
a *group*: their masses are added up before that step, which is the dearest, and it is walked once for them all. The
steps before it are a *prefix*, which is walked once for all the rules that begin so.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.premises import Premise
from nsrules.graph.queries import Queries
from nsrules.kernels.bodies.body_walk import Bodies, ValuedGraph, kernel_bodies, valued_graph
from nsrules.kernels.runtime.checks import require_ids, require_shape
from nsrules.kernels.runtime.walkable import KernelQueries, KnownAnswers, kernel_queries, known_answers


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


class Groups(NamedTuple):
    """The rules, sorted into groups that share a family, a last step and its guard."""

    rules: np.ndarray  # [M] group after group
    starts: np.ndarray  # [groups + 1] each group's first place in `rules`
    last_steps: np.ndarray  # [groups]
    last_guards: np.ndarray  # [groups]
    of_family: np.ndarray  # [G + 1] each family's first group
    prefixes: np.ndarray  # [M, T] a number for each rule's first t steps. Equal prefixes share it; the empty one has 0


class Batch(NamedTuple):
    """B queries for the same end of one relation, with all that scores them."""

    graph: ValuedGraph
    queries: KernelQueries
    bodies: Bodies
    families: Families
    groups: Groups
    priors: Priors
    known: KnownAnswers
    scales: np.ndarray  # [B, G] factors on each query's sums of families


def new_batch(
    graph: Graph,
    queries: Queries,
    premises: Sequence[Premise],
    families: Families,
    priors: Priors,
    hub_limit: int | None,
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
    asked = kernel_queries(graph, queries, hub_limit=hub_limit)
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
    return Groups(rules, np.append(starts, len(rules)), steps, guards, of_family, _number_prefixes(bodies))


def _number_prefixes(bodies: Bodies) -> np.ndarray:
    numbers: dict[tuple[tuple[int, int], ...], int] = {}
    prefixes = np.zeros((len(bodies.lengths), bodies.longest), np.int64)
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
