"""Apply a relation's rules with constants, such as `instrument(X, piano) ← occupation(X, pianist)`, to a graph.

A relation may have thousands of them. So they are not tried one by one, but looked up by the entities that they name.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np

from nsrules.graph import Graph, spans
from nsrules.graph.core import positions
from nsrules.graph.premises import HasFact, ValueTest
from nsrules.graph.queries import NONE, Queries
from nsrules.learners.plain_rules.rules import ConstantRule

if TYPE_CHECKING:
    from nsrules.kernels.bodies.constants import ConstantTables

_CACHED_RELATIONS = 8


def _required_edges(graph: Graph, tests: Sequence[HasFact | ValueTest]) -> np.ndarray:
    """Return [4, P] the `through`, `step`, target and `at_least` of each test of a fact. Anything absent is NONE."""
    columns = []
    for test in tests:
        if isinstance(test, HasFact):
            through = NONE if test.through is None else test.through
            columns.append((through, test.step, graph.entities.ids.get(test.entity or "", NONE), test.at_least))
        else:
            columns.append((NONE, NONE, NONE, 1))
    return np.array(columns, np.int64).reshape(-1, 4).T


def _passing(graph: Graph, tests: Sequence[HasFact | ValueTest], required: np.ndarray) -> np.ndarray:
    """Return test × N + entity for each entity that passes a test, in ascending order."""
    count = len(graph.entities)
    throughs, steps, targets, minimums = required
    (of_facts,) = np.nonzero(targets != NONE)
    rows, entities = graph.follow(targets[of_facts], graph.inverse(steps[of_facts]))
    owners = of_facts[rows]
    is_direct = throughs[owners] == NONE
    keys = [owners[is_direct] * count + entities[is_direct]]

    rows, entities = graph.follow(entities[~is_direct], graph.inverse(throughs[owners[~is_direct]]))
    indirect, neighbours = np.unique(owners[~is_direct][rows] * count + entities, return_counts=True)
    keys.append(indirect[neighbours >= minimums[indirect // count]])

    for number, test in enumerate(tests):
        if isinstance(test, ValueTest) and test.attribute in graph.attributes:
            attribute = graph.attributes[test.attribute]
            if test.value in attribute.categories:
                keys.append(
                    number * count + attribute.entities[attribute.values == attribute.categories.index(test.value)]
                )
    return np.sort(np.concatenate(keys))


class ConstantIndex:
    """M rules with constants and their P distinct tests, on one graph. A rule with an unknown entity never fires."""

    def __init__(self, graph: Graph, rules: Sequence[ConstantRule]) -> None:
        self.graph = graph
        numbers: dict[HasFact | ValueTest, int] = {}
        self.tests = np.array([numbers.setdefault(rule.test, len(numbers)) for rule in rules], np.int64)  # [M]
        self.answers = graph.entities.encode(rule.answer for rule in rules).astype(np.int64)  # [M]
        self.weights = np.array([rule.weight for rule in rules], float)
        self.held_out_weights = np.array([rule.held_out_weight for rule in rules], float)
        self.variables = np.array([test.variable for test in numbers], np.int64)  # [P] 0 for X, and 1 for Y

        required = _required_edges(graph, list(numbers))
        self.passing = _passing(graph, list(numbers), required)
        # Only a fact of the tested entity itself can be hidden, since a test of a neighbour never uses the relation.
        self.steps, self.targets = np.where(required[0] == NONE, required[1:3], NONE)  # [P] each

        keys = 2 * self.answers + self.variables[self.tests]
        self._by_answer = np.argsort(keys, kind="stable")
        self._answer_keys = keys[self._by_answer]

    @classmethod
    def of(cls, graph: Graph, rules: tuple[ConstantRule, ...]) -> "ConstantIndex":
        """Return the index of these rules. The graph caches those of a few relations."""
        return graph.derived("constant indexes", lambda: lru_cache(_CACHED_RELATIONS)(partial(cls, graph)))(rules)

    def holders(self, rule: int) -> np.ndarray:
        """List the entities that pass a rule's test."""
        first_key = self.tests[rule] * len(self.graph.entities)
        first, last = self.passing.searchsorted([first_key, first_key + len(self.graph.entities)])
        return self.passing[first:last] - first_key

    def tried(
        self, queries: Queries, owners: np.ndarray, candidates: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """List the rules that conclude an end of each of C cells, as (cell, rule, whether it fires) arrays.

        Cell i is the entity `candidates[i]` as an answer to the query `owners[i]`.
        """
        pairs = np.column_stack([queries.sources[owners], candidates])
        pairs = np.where(queries.relations[owners, None] < len(self.graph.relations), pairs, pairs[:, ::-1])  # X, Y
        keys = (2 * pairs[:, ::-1] + [0, 1]).ravel()
        rows, places = spans(self._answer_keys.searchsorted(keys), self._answer_keys.searchsorted(keys, "right"))
        cells, rules = rows // 2, self._by_answer[places]

        tests = self.tests[rules]
        tested = pairs[cells, self.variables[tests]]
        fires = positions(self.passing, tests * len(self.graph.entities) + tested) >= 0
        edges = tested[fires], self.steps[tests[fires]], self.targets[tests[fires]]
        fires[fires] = ~queries[owners[cells[fires]]].hides_edge(self.graph, *edges)
        return cells, rules, fires

    def sums_at_answers(self, queries: Queries, are_training_facts: bool) -> np.ndarray:
        """Return [B] the summed weights of the rules that fire for each query's answer."""
        rows, rules, fires = self.tried(queries, np.arange(len(queries)), queries.answers)
        weights = self.held_out_weights if are_training_facts else self.weights
        return np.bincount(rows, weights[rules] * fires, len(queries)).astype(float)

    def tables(self, queries: Queries, are_training_facts: bool = False) -> "ConstantTables":
        """Lay out the rules for the kernels. All queries have the same query relation."""
        from nsrules.kernels.bodies.constants import NO_CONSTANTS, ConstantTables, Entries  # imports Numba

        if not len(self.weights) or not len(queries):
            return NO_CONSTANTS
        is_of_source = self.variables == int(queries.relations[0] >= len(self.graph.relations))
        is_known = self.answers != NONE
        passed_tests, holders = np.divmod(self.passing, len(self.graph.entities))
        tests = np.concatenate([passed_tests, self.tests[is_known]])
        entities = np.concatenate([holders, self.answers[is_known]])
        values = np.concatenate([np.ones(len(holders)), self.weights[is_known]])
        # A rule's test is on one end of the query, and its answer on the other.
        is_source = np.concatenate([is_of_source[passed_tests], ~is_of_source[self.tests[is_known]]])

        def entries(rows: np.ndarray, columns: np.ndarray, is_chosen: np.ndarray) -> Entries:
            order = np.flatnonzero(is_chosen)[np.argsort(rows[is_chosen], kind="stable")]
            return Entries(rows[order], columns[order], values[order])

        return ConstantTables(
            from_sources=entries(entities, tests, is_source & np.isin(entities, queries.sources)),
            to_candidates=entries(tests, entities, ~is_source),
            is_of_source=is_of_source,
            steps=self.steps,
            targets=self.targets,
            at_answers=self.sums_at_answers(queries, True) if are_training_facts else np.empty(0),
        )
