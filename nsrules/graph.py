"""A graph of facts, held as edges with their inverses, sorted once by source and operator.

With R relations there are K = 2R + 1 operators: relation r is operator r, its inverse is R + r, and *stay* is 2R.
A *fan* is the run of edges that share a source and an operator. Letters in shapes, throughout the package:
N entities, F facts, E edges, S fans, B queries, U distinct query relations, J chains, T steps, K operators.
"""

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from nsrules.names import Names

Triple = tuple[str, str, str]
Derived = TypeVar("Derived")


def spans(first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every position in the ranges first[i]:last[i], as (i, position) arrays."""
    sizes = last - first
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return owners, np.arange(len(owners)) + (first - (np.cumsum(sizes) - sizes))[owners]


def distinct_facts(facts: np.ndarray) -> np.ndarray:
    """The rows of [F, 3] ids, sorted, each once."""
    facts = np.asarray(facts, np.int64).reshape(-1, 3)
    facts = facts[np.lexsort(facts.T[::-1])]
    fresh = np.ones(len(facts), bool)
    fresh[1:] = (facts[1:] != facts[:-1]).any(axis=1)
    return facts[fresh]


def _positions(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each wanted key stands among the sorted keys, or -1."""
    if not len(keys):
        return np.full(np.shape(wanted), -1)
    at = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
    return np.where(keys[at] == wanted, at, -1)


class Graph:
    """Facts as [F, 3] ids (head, relation, tail), indexed for walking. Never changed once built."""

    def __init__(self, entities: Names, relations: Names, facts: np.ndarray) -> None:
        self.entities, self.relations = entities, relations
        self.facts = distinct_facts(facts)
        # The kernels do not check bounds.
        if ((self.facts < 0) | (self.facts >= [len(entities), len(relations), len(entities)])).any():
            raise ValueError("A fact holds an id outside the graph's entities or relations.")
        self.stay = 2 * len(relations)
        self.operator_count = self.stay + 1

        heads, kinds, tails = self.facts.T
        keys = np.concatenate([heads, tails]) * self.stay + np.concatenate([kinds, kinds + len(relations)])
        order = np.argsort(keys, kind="stable")  # the facts are sorted, so targets ascend within a fan
        keys = keys[order]
        self.sources = (keys // max(self.stay, 1)).astype(np.int32)  # [E]
        self.operators = (keys % max(self.stay, 1)).astype(np.int32)  # [E]
        self.targets = np.concatenate([tails, heads])[order].astype(np.int32)  # [E]
        self.starts = self.sources.searchsorted(np.arange(len(entities) + 1))  # [N + 1] an entity's edges

        self.fan_starts = np.append(np.flatnonzero(np.diff(keys, prepend=-1)), len(keys))  # [S + 1]
        self.fan_sizes = np.diff(self.fan_starts)  # [S]
        self.fan_sources = self.sources[self.fan_starts[:-1]]  # [S]
        self.fan_operators = self.operators[self.fan_starts[:-1]]  # [S]
        self._fan_keys = keys[self.fan_starts[:-1]]
        self._derived: dict[Hashable, Any] = {}

    @classmethod
    def from_triples(cls, triples: Iterable[Triple]) -> "Graph":
        """Ids follow the names' alphabetical order."""
        rows = list(triples)
        entities = Names("entity", sorted({name for head, _, tail in rows for name in (head, tail)}))
        relations = Names("relation", sorted({relation for _, relation, _ in rows}))
        return cls(entities, relations, encode(rows, entities, relations))

    def derived(self, key: Hashable, make: Callable[[], Derived]) -> Derived:
        """Something computed from this graph alone, made once and kept as long as the graph."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]

    def inverse(self, operators: Any) -> Any:
        return (operators + len(self.relations)) % self.stay

    def fans(self, sources: np.ndarray, operators: np.ndarray) -> np.ndarray:
        """The fan of each (source, operator), or -1 where it has no edge."""
        return _positions(self._fan_keys, np.asarray(sources, np.int64) * self.stay + operators)

    def fan_spans(self, sources: np.ndarray, operators: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """First and one-past-last edge of each (source, operator)."""
        fans = self.fans(sources, operators)
        return np.where(fans < 0, 0, self.fan_starts[fans]), self.fan_starts[fans + 1]

    def degrees(self, sources: np.ndarray, operators: np.ndarray) -> np.ndarray:
        first, last = self.fan_spans(sources, operators)
        return last - first

    def follow(self, sources: np.ndarray, operators: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The targets of every (sources[i], operators[i]), as (i, target) arrays."""
        owners, edges = spans(*self.fan_spans(sources, operators))
        return owners, self.targets[edges]

    def edges_from(self, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every edge that leaves sources[i], as (i, edge) arrays."""
        return spans(self.starts[sources], self.starts[sources + 1])

    @cached_property
    def first_fans(self) -> np.ndarray:
        """[N + 1] an entity's fans."""
        return self.fan_sources.searchsorted(np.arange(len(self.entities) + 1))

    def operators_at(self, entities: np.ndarray) -> np.ndarray:
        """The operators that leave any of these entities."""
        return np.unique(self.fan_operators[spans(self.first_fans[entities], self.first_fans[entities + 1])[1]])

    @cached_property
    def edge_fans(self) -> np.ndarray:
        """[E] the fan that each edge leaves by."""
        return np.repeat(np.arange(len(self.fan_sizes)), self.fan_sizes)

    @cached_property
    def arrival_fans(self) -> np.ndarray:
        """[E] the fan of each edge's inverse."""
        return self.fans(self.targets, self.inverse(self.operators))

    @cached_property
    def _edge_keys(self) -> np.ndarray:
        return self.edge_fans * len(self.entities) + self.targets

    def find_edges(self, sources: np.ndarray, operators: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The index of each edge, or -1 where the graph lacks it."""
        return _positions(self._edge_keys, self.fans(sources, operators) * len(self.entities) + targets)

    def holds(self, facts: np.ndarray) -> np.ndarray:
        return self.find_edges(facts[:, 0], facts[:, 1], facts[:, 2]) >= 0

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, np.ndarray]:
        keys = self.sources.astype(np.int64) * len(self.entities) + self.targets
        order = np.argsort(keys, kind="stable")
        return keys[order], self.operators[order]

    def links(self, sources: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The operators that lead from sources[i] straight to targets[i], as (i, operator) arrays."""
        keys, operators = self._pairs
        wanted = np.asarray(sources, np.int64) * len(self.entities) + targets
        owners, positions = spans(keys.searchsorted(wanted), keys.searchsorted(wanted, "right"))
        return owners, operators[positions]

    def edge_values(self, damping: float) -> np.ndarray:
        """[E] (the operator's degree at the source × its inverse's degree at the target)^−damping."""
        if not damping:
            return np.ones(len(self.targets))
        return (self.fan_sizes[self.edge_fans] * self.fan_sizes[self.arrival_fans]) ** -float(damping)

    def as_fact(self, source: Any, operator: int, target: Any) -> tuple[int, int, int]:
        """The fact behind an edge, the way round that it is stored."""
        count = len(self.relations)
        return (source, operator, target) if operator < count else (target, operator - count, source)

    def named(self, fact: Any) -> Triple:
        return self.entities[fact[0]], self.relations[fact[1]], self.entities[fact[2]]

    def shown(self, fact: Any) -> str:
        return f"{self.relations.shown(fact[1])}({self.entities.shown(fact[0])}, {self.entities.shown(fact[2])})"


def encode(triples: list[Triple], entities: Names, relations: Names) -> np.ndarray:
    """[F, 3] ids, with -1 for unknown names."""
    columns = [names.encode(row[i] for row in triples) for i, names in enumerate((entities, relations, entities))]
    return np.stack(columns, axis=1)
