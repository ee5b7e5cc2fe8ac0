"""The features of entities that tests can use, as a sparse matrix, so that all can be scored at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array, hstack

from nsrules.graph import Graph, spans
from nsrules.graph.premises import HasFact, Test, ValueTest
from nsrules.graph.queries import NONE
from nsrules.graph.steps import step_degrees

# A step leads to *classes*, as rdf:type does, if many entities share each of its targets, or some share each of few.
_MEMBERS_OF_ANY_CLASS, _MEMBERS_OF_FEW_CLASSES, _FEW_CLASSES = 20, 5, 64
_MAX_EDGES = 400_000  # the limit on the second-step edges that are listed for classification features


@dataclass(frozen=True, eq=False)
class EntityFeatures:
    """The P binary features of a graph's N entities, and their attribute values."""

    table: csr_array  # [N, P] 1 where an entity has the feature
    test_factories: list[Callable[[int], Test] | None]  # [P] each makes the feature's test for a variable, if any
    among: np.ndarray  # [P] the feature that marks the population to split: all entities, or those with the attribute
    steps: np.ndarray  # [P] the last step of a feature that is a fact, or NONE
    values: dict[str, np.ndarray]  # by attribute: [N] each entity's greatest value or category index, or NaN
    min_values: dict[str, np.ndarray]  # likewise

    @classmethod
    def of(cls, graph: Graph) -> "EntityFeatures":
        """Return a graph's features, which are cached on the graph."""
        return graph.derived("features", lambda: _find_features(graph))


def has_few_answers(fact_count: np.ndarray | int, answer_count: np.ndarray | int) -> np.ndarray | bool:
    """Tell whether the distinct answers are few enough, and have enough facts each, to be treated as classes."""
    return (answer_count <= _FEW_CLASSES) & (fact_count >= _MEMBERS_OF_FEW_CLASSES * answer_count)


def _class_segments(graph: Graph) -> np.ndarray:
    """Return the segments that lead from a class to its members."""
    edges = np.bincount(graph.segment_operators, graph.segment_sizes, graph.stay)
    segments = np.bincount(graph.segment_operators, minlength=graph.stay)
    leaves_classes = (edges >= _MEMBERS_OF_ANY_CLASS * segments) | has_few_answers(edges, segments)
    return np.flatnonzero(leaves_classes[graph.segment_operators] & (graph.segment_sizes >= _MEMBERS_OF_FEW_CLASSES))


def _find_features(graph: Graph) -> EntityFeatures:
    count = len(graph.entities)
    blocks: list[csr_array] = []
    test_factories: list[Callable[[int], Test] | None] = []
    among: list[int] = []
    steps: list[int] = []

    def add(entities: np.ndarray, columns: np.ndarray, new: list, own_steps: list[int], divided: int) -> None:
        blocks.append(csr_array((np.ones(len(entities), np.float32), (entities, columns)), shape=(count, len(new))))
        test_factories.extend(new)
        steps.extend(own_steps)
        among.extend([divided] * len(new))

    everyone = 0
    add(np.arange(count), np.zeros(count, int), [None], [NONE], everyone)
    all_steps = list(range(graph.stay))
    add(
        graph.segment_sources,
        graph.segment_operators,
        [partial(HasFact, step=step) for step in all_steps],
        all_steps,
        everyone,
    )

    segments = _class_segments(graph)
    columns, members = graph.follow(graph.segment_sources[segments], graph.segment_operators[segments])
    to_classes = graph.inverse(graph.segment_operators[segments]).tolist()
    classes = [graph.entities[entity] for entity in graph.segment_sources[segments].tolist()]
    in_class = [partial(HasFact, step=step, entity=name) for step, name in zip(to_classes, classes, strict=True)]
    add(members, columns, in_class, to_classes, everyone)

    values = {}
    min_values = {}
    for name, attribute in graph.attributes.items():
        values[name] = np.full(count, np.nan)
        min_values[name] = values[name].copy()
        np.fmax.at(values[name], attribute.entities, attribute.values)
        np.fmin.at(min_values[name], attribute.entities, attribute.values)
        if attribute.kind == "category":
            has_a_value = len(test_factories)
            owners = np.unique(attribute.entities)
            add(owners, np.zeros(len(owners), int), [None], [NONE], has_a_value)
            equal = [
                partial(ValueTest, attribute=name, kind="category", sign="=", value=text)
                for text in attribute.categories
            ]
            add(attribute.entities, attribute.values.astype(int), equal, [NONE] * len(equal), has_a_value)
    return EntityFeatures(
        hstack(blocks, format="csr"), test_factories, np.array(among), np.array(steps), values, min_values
    )


def _neighbours(
    graph: Graph, entities: np.ndarray, is_allowed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List the edges that leave the entities by an allowed step [2R], as (index of the entity, step, target) arrays."""
    owners, edges = spans(graph.starts[entities], graph.starts[entities + 1])
    kept = is_allowed[graph.operators[edges]]
    return owners[kept], graph.operators[edges[kept]].astype(np.int64), graph.targets[edges[kept]].astype(np.int64)


def _within_budget(graph: Graph, entities: np.ndarray) -> np.ndarray:
    """Mark the entities whose edges can all be listed. The hubs are left out first."""
    degrees = step_degrees(graph, entities, graph.stay)
    ascending = np.sort(degrees)
    too_many = ascending[ascending.cumsum() > _MAX_EDGES]
    return degrees < too_many[0] if len(too_many) else np.ones(len(entities), bool)


def _shared_ends(
    graph: Graph, entities: np.ndarray, is_allowed: np.ndarray
) -> tuple[csr_array, list[partial[HasFact]]]:
    """Find targets that several entities reach by the same one or two steps, as features [N, P] and their tests."""
    count = len(graph.entities)
    owners, steps, targets = _neighbours(graph, entities, is_allowed)
    (near,) = np.nonzero(_within_budget(graph, targets))
    firsts, second_steps, far_targets = _neighbours(graph, targets[near], is_allowed)
    # A feature is one number: its first step plus 1, or 0 if it has only one; its last step; and its target.
    far_steps = (steps[near[firsts]] + 1) * graph.stay + second_steps
    keys = np.concatenate([steps * count + targets, far_steps * count + far_targets])
    distinct, columns = np.unique(keys, return_inverse=True)
    rows = entities[np.concatenate([owners, owners[near[firsts]]])]
    table = csr_array((np.ones(len(rows), bool), (rows, columns)), shape=(count, len(distinct)))
    (shared,) = np.nonzero(np.bincount(table.indices, minlength=len(distinct)) >= _MEMBERS_OF_FEW_CLASSES)
    test_factories = []
    for key in distinct[shared].tolist():
        both_steps, target = divmod(key, count)
        first, last = divmod(both_steps, graph.stay)
        test_factories.append(
            partial(HasFact, step=last, entity=graph.entities[target], through=first - 1 if first else None)
        )
    return table[:, shared].astype(np.float32), test_factories


def classification_features(graph: Graph, entities: np.ndarray, is_allowed: np.ndarray) -> EntityFeatures:
    """Return the features that several of the distinct `entities` share, including targets one or two steps away.

    `is_allowed` [2R] marks the steps that may be taken.
    """
    general = EntityFeatures.of(graph)
    members = general.table[entities].sum(axis=0)
    is_needed = np.zeros(len(members), bool)
    is_needed[general.among] = True
    # Those that name a class are found again below.
    names_a_class = (general.steps != NONE) & (np.arange(len(members)) > graph.stay)
    (kept,) = np.nonzero(is_needed | ((members >= _MEMBERS_OF_FEW_CLASSES) & ~names_a_class))
    table, test_factories = _shared_ends(graph, entities, is_allowed)
    return replace(
        general,
        table=hstack([general.table[:, kept], table], format="csr"),
        test_factories=[*(general.test_factories[feature] for feature in kept), *test_factories],
        among=np.concatenate([kept.searchsorted(general.among[kept]), np.zeros(len(test_factories), int)]),
        steps=np.concatenate([general.steps[kept], [maker.keywords["step"] for maker in test_factories]]).astype(int),
    )
