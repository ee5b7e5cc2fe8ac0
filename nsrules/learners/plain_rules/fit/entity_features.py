"""The features of entities that tests can use, as a sparse matrix, so that all can be scored at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from nsrules.graph import Graph, spans
from nsrules.graph.premises import HasFact, ValueTest
from nsrules.graph.queries import NONE

MIN_HOLDERS = 5  # entities that must have a fact with the same entity, for that to be a feature
# A step leads to *classes*, as rdf:type does, if many entities share each of its targets, or some share each of few.
_MEMBERS_OF_ANY_CLASS, _FEW_CLASSES = 20, 64
_NEIGHBOUR_COUNTS = (1, 2, 4, 8)  # the values of `at_least` that are tried

TestFactory = Callable[[int], HasFact | ValueTest]  # makes a feature's test for a variable


@dataclass(frozen=True, eq=False)
class EntityFeatures:
    """The P binary features of a graph's N entities, and their attribute values."""

    table: csr_array  # [N, P] 1 where an entity has the feature
    test_factories: list[TestFactory | None]  # [P]
    among: np.ndarray  # [P] the feature that marks the population to split: all entities, or those with the attribute
    steps: np.ndarray  # [P] the step of a feature that is a fact, or NONE
    targets: np.ndarray  # [P] the entity that the step must lead to, or NONE
    is_general: np.ndarray  # [P] false for a fact with an entity that is no class
    values: dict[str, np.ndarray]  # by attribute: [N] each entity's greatest value or category index, or NaN
    min_values: dict[str, np.ndarray]  # likewise

    @classmethod
    def of(cls, graph: Graph) -> "EntityFeatures":
        """Return a graph's features, which are cached on the graph."""
        return graph.derived("features", lambda: _find_features(graph))


def has_few_answers(fact_count: np.ndarray | int, answer_count: np.ndarray | int) -> np.ndarray | bool:
    """Tell whether the distinct answers are few enough, and have enough facts each, to be treated as classes."""
    return (answer_count <= _FEW_CLASSES) & (fact_count >= MIN_HOLDERS * answer_count)


def _leads_to_classes(graph: Graph) -> np.ndarray:
    """Mark [2R] the steps that lead to classes."""
    edges = np.bincount(graph.segment_operators, graph.segment_sizes, graph.stay)
    segments = np.bincount(graph.segment_operators, minlength=graph.stay)
    leaves_classes = (edges >= _MEMBERS_OF_ANY_CLASS * segments) | has_few_answers(edges, segments)
    return leaves_classes[graph.inverse(np.arange(graph.stay))]


def _find_features(graph: Graph) -> EntityFeatures:
    count = len(graph.entities)
    blocks: list[csr_array] = []
    test_factories: list[TestFactory | None] = []
    descriptions: list[np.ndarray] = []  # [features, 3] among, step and target

    def add(entities: np.ndarray, columns: np.ndarray, new: list, *description: np.ndarray | int) -> None:
        blocks.append(csr_array((np.ones(len(entities), np.float32), (entities, columns)), shape=(count, len(new))))
        test_factories.extend(new)
        descriptions.append(np.column_stack([np.broadcast_to(part, len(new)) for part in description]))

    everyone = 0
    add(np.arange(count), np.zeros(count, int), [None], everyone, NONE, NONE)
    has_any = [partial(HasFact, step=step) for step in range(graph.stay)]
    add(graph.segment_sources, graph.segment_operators, has_any, everyone, np.arange(graph.stay), NONE)

    (segments,) = np.nonzero(graph.segment_sizes >= MIN_HOLDERS)
    columns, edges = spans(graph.segment_starts[segments], graph.segment_starts[segments + 1])
    steps = graph.inverse(graph.segment_operators[segments])
    targets = graph.segment_sources[segments]
    has_fact = [
        partial(HasFact, step=step, entity=graph.entities[target])
        for step, target in zip(steps.tolist(), targets.tolist(), strict=True)
    ]
    add(graph.targets[edges], columns, has_fact, everyone, steps, targets)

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
            add(owners, np.zeros(len(owners), int), [None], has_a_value, NONE, NONE)
            equal = [
                partial(ValueTest, attribute=name, kind="category", sign="=", value=text)
                for text in attribute.categories
            ]
            add(attribute.entities, attribute.values.astype(int), equal, has_a_value, NONE, NONE)

    among, steps, targets = np.concatenate(descriptions).T
    is_general = (targets == NONE) | _leads_to_classes(graph)[steps]
    table = hstack(blocks, format="csr")
    return EntityFeatures(table, test_factories, among, steps, targets, is_general, values, min_values)


class ConstantFeatures(NamedTuple):
    """The P features of some entities that name an entity or a category, as rules with constants test them."""

    table: csr_array  # [entities, P]
    graph_features: EntityFeatures
    origins: np.ndarray  # [P, 3] a feature of the graph; the step to the neighbours that have it, or NONE; their number

    @property
    def targets(self) -> np.ndarray:
        """[P] the entity that each feature links the tested entity itself to, or NONE."""
        return np.where(self.origins[:, 1] == NONE, self.graph_features.targets[self.origins[:, 0]], NONE)

    def test(self, column: int, variable: int) -> HasFact | ValueTest:
        """Return the test for one feature."""
        feature, through, at_least = self.origins[column].tolist()
        make_test = self.graph_features.test_factories[feature]
        assert make_test is not None
        test = make_test(variable)
        if isinstance(test, HasFact) and through != NONE:
            return replace(test, through=through, at_least=at_least)
        return test


def constant_features(graph: Graph, entities: np.ndarray, classified_by: int | None) -> ConstantFeatures:
    """Return the facts and categories of the `entities`.

    If a relation classifies them, also count their neighbours that have each fact, by all the other relations.
    """
    features = EntityFeatures.of(graph)
    is_category = (features.among != 0) & (features.among != np.arange(len(features.among)))
    blocks = []
    origins = []

    def add(table: csr_array, columns: np.ndarray, through: int, at_least: int) -> None:
        blocks.append(table)
        origins.append(np.column_stack(np.broadcast_arrays(columns, through, at_least)))

    own = features.table[entities]
    is_held = np.zeros(own.shape[1], bool)
    is_held[own.indices] = True
    columns = np.flatnonzero(is_held & (is_category | (features.targets != NONE)))
    add(own[:, columns], columns, NONE, 1)
    if classified_by is not None:
        relation_count = len(graph.relations)
        is_other_fact = (features.targets != NONE) & (features.steps % relation_count != classified_by)
        steps = graph.operators_at(entities)
        for step in steps[steps % relation_count != classified_by].tolist():
            edges = graph.follow(entities, step)
            if len(np.unique(edges[0])) < MIN_HOLDERS:
                continue
            neighbours = csr_array((np.ones(len(edges[0]), np.float32), edges), (len(entities), len(graph.entities)))
            counts = neighbours @ features.table
            # A step back reaches the entity's peers. Their many, nearly equal features would dilute all weights.
            is_allowed = is_other_fact & (features.steps != graph.inverse(step))
            earlier_holders = np.zeros(counts.shape[1])
            for at_least in _NEIGHBOUR_COUNTS:
                holders = np.bincount(counts.indices[counts.data >= at_least], minlength=counts.shape[1])
                columns = np.flatnonzero(is_allowed & (holders >= MIN_HOLDERS) & (holders != earlier_holders))
                if len(columns):
                    table = counts[:, columns]
                    table.data[:] = table.data >= at_least  # a sparse comparison would first sort the indices
                    table.eliminate_zeros()
                    add(table, columns, step, at_least)
                earlier_holders = holders
    return ConstantFeatures(hstack(blocks, format="csr"), features, np.concatenate(origins))
