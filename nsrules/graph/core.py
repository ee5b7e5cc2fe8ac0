"""A graph of facts, held as edges with their inverses, sorted once by source and operator.

With R relations there are K = 2R + 1 operators: relation r is operator r, its inverse is R + r, and *stay* is 2R.
A *fan* is the run of edges that share a source and an operator. Letters in shapes, throughout the package:
N entities, F facts, E edges, S fans, B queries, U distinct query relations, J chains, T steps, K operators.
"""

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from nsrules.errors import InputError
from nsrules.graph.names import Names

Triple = tuple[str, str, str]
Derived = TypeVar("Derived")


def spans(first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every position in the ranges first[i]:last[i], as (i, position) arrays."""
    sizes = last - first
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return owners, np.arange(len(owners)) + (first - (np.cumsum(sizes) - sizes))[owners]


def _distinct(keys: np.ndarray) -> np.ndarray:
    """The keys, sorted in place, each once."""
    keys.sort()
    fresh = np.ones(len(keys), bool)
    fresh[1:] = keys[1:] != keys[:-1]
    return keys if fresh.all() else keys[fresh]


def _packed(first: np.ndarray, second: np.ndarray, third: np.ndarray, seconds: int, thirds: int) -> np.ndarray:
    """Three ids as one number that sorts as they do. Sorting these needs no index, and little time and memory."""
    return (np.asarray(first, np.int64) * seconds + second) * thirds + third


def _unpacked(keys: np.ndarray, seconds: int, thirds: int) -> np.ndarray:
    ids = np.empty((len(keys), 3), np.int64)
    np.divmod(keys, thirds, ids[:, 1], ids[:, 2])
    np.divmod(ids[:, 1], seconds, ids[:, 0], ids[:, 1])
    return ids


def _check_room(entities: int, relations: int) -> None:
    if entities * entities * 2 * relations >= 2**63:
        raise InputError(f"{entities:,} entities with {relations:,} relations are more than nsrules can index.")


def distinct_facts(facts: np.ndarray) -> np.ndarray:
    """The rows of [F, 3] ids, sorted, each once."""
    entities, relations = int(facts[:, ::2].max(initial=0)) + 1, int(facts[:, 1].max(initial=0)) + 1
    _check_room(entities, relations)
    return _unpacked(
        _distinct(_packed(facts[:, 0], facts[:, 1], facts[:, 2], relations, entities)), relations, entities
    )


def _positions(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each wanted key stands among the sorted keys, or -1."""
    if not len(keys):
        return np.full(np.shape(wanted), -1)
    at = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
    return np.where(keys[at] == wanted, at, -1)


class Graph:
    """Facts as [F, 3] ids (head, relation, tail), indexed for walking. Never changed once built.

    It holds one sorted key an edge. Every other array is made when it is first used.
    """

    def __init__(self, entities: Names, relations: Names, facts: np.ndarray) -> None:
        self.entities, self.relations = entities, relations
        facts = np.asarray(facts, np.int64).reshape(-1, 3)
        # The kernels do not check bounds.
        if ((facts < 0) | (facts >= [len(entities), len(relations), len(entities)])).any():
            raise ValueError("A fact holds an id outside the graph's entities or relations.")
        _check_room(len(entities), len(relations))
        self.stay = 2 * len(relations)
        self.operator_count = self.stay + 1

        (heads, kinds, tails), keys = facts.T, np.empty((2, len(facts)), np.int64)
        keys[0], keys[1] = self._key(heads, kinds, tails), self._key(tails, kinds + len(relations), heads)
        if (keys[0, 1:] > keys[0, :-1]).all():
            self.__dict__["facts"] = facts  # in order already: no second copy
        self.keys = _distinct(keys.ravel())  # [E]
        self.fact_count = len(self.keys) // 2
        self.identity = object()  # tells this graph from others without keeping it alive
        self._derived: dict[Hashable, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_derived": {}}  # those belong to this process's threads and devices

    def _key(self, sources: Any, operators: Any, targets: Any) -> np.ndarray:
        return _packed(sources, operators, targets, self.stay, len(self.entities))

    @cached_property
    def facts(self) -> np.ndarray:
        forward = self.keys // len(self.entities) % self.stay < len(self.relations)
        return _unpacked(self.keys[forward], self.stay, len(self.entities))

    @cached_property
    def sources(self) -> np.ndarray:
        """[E]."""
        return np.arange(len(self.entities), dtype=np.int32).repeat(np.diff(self.starts))

    @cached_property
    def operators(self) -> np.ndarray:
        """[E]."""
        return (self.keys // len(self.entities) % self.stay).astype(np.int32)

    @cached_property
    def targets(self) -> np.ndarray:
        """[E] ascending within a fan."""
        return (self.keys % len(self.entities)).astype(np.int32)

    @cached_property
    def starts(self) -> np.ndarray:
        """[N + 1] an entity's edges."""
        return self.keys.searchsorted(self._key(np.arange(len(self.entities) + 1), 0, 0))

    @cached_property
    def fan_starts(self) -> np.ndarray:
        """[S + 1] a fan's edges."""
        opens = np.ones(len(self.keys) + 1, bool)
        opens[1:-1] = self.operators[1:] != self.operators[:-1]
        opens[self.starts] = True
        return np.flatnonzero(opens)

    @cached_property
    def fan_sizes(self) -> np.ndarray:
        """[S]."""
        return np.diff(self.fan_starts)

    @cached_property
    def fan_sources(self) -> np.ndarray:
        """[S]."""
        return np.arange(len(self.entities), dtype=np.int32).repeat(np.diff(self.first_fans))

    @cached_property
    def fan_operators(self) -> np.ndarray:
        """[S]."""
        return self.operators[self.fan_starts[:-1]]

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

    def fan_spans(self, sources: np.ndarray, operators: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """First and one-past-last edge of each (source, operator)."""
        least = self._key(sources, operators, 0)
        return self.keys.searchsorted(least), self.keys.searchsorted(least + len(self.entities))

    def degrees(self, sources: np.ndarray, operators: np.ndarray) -> np.ndarray:
        first, last = self.fan_spans(sources, operators)
        return last - first

    def follow(self, sources: np.ndarray, operators: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The targets of every (sources[i], operators[i]), as (i, target) arrays."""
        owners, edges = spans(*self.fan_spans(sources, operators))
        return owners, self.keys[edges] % len(self.entities)

    @cached_property
    def first_fans(self) -> np.ndarray:
        """[N + 1] an entity's fans."""
        return self.fan_starts.searchsorted(self.starts)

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
        return self.edge_fans[self.fan_spans(self.targets, self.inverse(self.operators))[0]]

    def find_edges(self, sources: np.ndarray, operators: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The index of each edge, or -1 where the graph lacks it."""
        return _positions(self.keys, self._key(sources, operators, targets))

    def holds(self, facts: np.ndarray) -> np.ndarray:
        return self.find_edges(facts[:, 0], facts[:, 1], facts[:, 2]) >= 0

    @cached_property
    def pair_keys(self) -> np.ndarray:
        """[E] the edges again, sorted by source, target and operator."""
        fans, targets = np.divmod(self.keys, len(self.entities))
        targets *= self.stay
        targets += fans % self.stay
        fans //= self.stay
        fans *= self.stay * len(self.entities)
        fans += targets
        return _distinct(fans)

    def links(self, sources: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The operators that lead from sources[i] straight to targets[i], as (i, operator) arrays."""
        keys, least = self.pair_keys, _packed(sources, targets, np.array(0), len(self.entities), self.stay)
        owners, positions = spans(keys.searchsorted(least), keys.searchsorted(least + self.stay))
        return owners, keys[positions] % self.stay

    def edge(self, index: Any) -> tuple[Any, Any, Any]:
        """Source, operator and target."""
        fan, target = divmod(self.keys[index], len(self.entities))
        return *divmod(fan, self.stay), target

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
