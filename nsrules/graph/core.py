"""A knowledge graph, stored as one sorted array of edges. Each fact gives an edge and its inverse.

With R relations there are K = 2R + 1 operators: relation r is operator r, its inverse is R + r, and the identity,
called *stay*, is 2R. A *segment* is the run of edges that share a source and an operator.

Shapes use these letters throughout the package: N entities, F facts, E edges, S segments, B queries, U distinct query
relations, J chains, T steps, K operators.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from nsrules.errors import InputError
from nsrules.graph.attributes import Attributes, attribute_names
from nsrules.graph.names import Names

Triple = tuple[str, str, str]
Fact = Sequence[int] | np.ndarray  # the ids of head, relation and tail
Ids = np.ndarray | np.integer | int
Derived = TypeVar("Derived")


def spans(first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List every position in the ranges first[i]:last[i], as (i, position) arrays."""
    sizes = last - first
    rows = np.repeat(np.arange(len(sizes)), sizes)
    listed_before = np.cumsum(sizes) - sizes
    positions = np.arange(len(rows)) + (first - listed_before)[rows]
    return rows, positions


def _distinct(keys: np.ndarray) -> np.ndarray:
    """Sort the keys in place, and return them without duplicates."""
    keys.sort()
    is_new = np.ones(len(keys), bool)
    is_new[1:] = keys[1:] != keys[:-1]
    return keys if is_new.all() else keys[is_new]


def _packed(first: Ids, second: Ids, third: Ids, second_count: int, third_count: int) -> np.ndarray:
    """Pack three ids into one integer that sorts like the triple. These sort quickly, without an index array."""
    return (np.asarray(first, np.int64) * second_count + second) * third_count + third


def _unpacked(keys: np.ndarray, second_count: int, third_count: int) -> np.ndarray:
    """The inverse of `_packed`. Returns [keys, 3] ids, and allocates no temporary array."""
    ids = np.empty((len(keys), 3), np.int64)
    first, second, third = ids.T
    np.divmod(keys, third_count, out=(second, third))
    np.divmod(second, second_count, out=(first, second))
    return ids


def _check_keys_fit(entities: int, relations: int) -> None:
    if entities * entities * 2 * relations >= 2**63:
        raise InputError(f"{entities:,} entities with {relations:,} relations are more than nsrules can index.")


def distinct_facts(facts: np.ndarray) -> np.ndarray:
    """Return the distinct rows of [F, 3] ids, sorted."""
    heads, relations, tails = facts.T
    entity_count = int(max(heads.max(initial=0), tails.max(initial=0))) + 1
    relation_count = int(relations.max(initial=0)) + 1
    _check_keys_fit(entity_count, relation_count)
    keys = _distinct(_packed(heads, relations, tails, relation_count, entity_count))
    return _unpacked(keys, relation_count, entity_count)


def positions(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the index of each `wanted` key in the sorted `keys`, or -1 if it is absent."""
    if not len(keys):
        return np.full(np.shape(wanted), -1)
    at = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
    return np.where(keys[at] == wanted, at, -1)


class Graph:
    """An immutable set of facts, given as [F, 3] ids (head, relation, tail) and indexed for walking.

    It stores one sorted key per edge. Every other array is computed on first use.
    """

    def __init__(
        self, entities: Names, relations: Names, facts: np.ndarray, attributes: Attributes | None = None
    ) -> None:
        self.entities = entities
        self.relations = relations
        self.attributes = attributes or {}
        self.attribute_names = attribute_names(self.attributes)
        facts = np.asarray(facts, np.int64).reshape(-1, 3)
        # The kernels do not check bounds.
        if ((facts < 0) | (facts >= [len(entities), len(relations), len(entities)])).any():
            raise ValueError("A fact holds an id outside the graph's entities or relations.")
        _check_keys_fit(len(entities), len(relations))
        self.stay = 2 * len(relations)
        self.operator_count = self.stay + 1

        heads, relation_ids, tails = facts.T
        keys = np.empty(2 * len(facts), np.int64)
        forward, backward = keys.reshape(2, len(facts))
        forward[:] = self.key(heads, relation_ids, tails)
        backward[:] = self.key(tails, relation_ids + len(relations), heads)
        if (forward[1:] > forward[:-1]).all():
            self.__dict__["facts"] = facts  # already sorted and distinct, so the cached property needs no copy
        self.keys = _distinct(keys)  # [E]
        self.fact_count = len(self.keys) // 2
        self.identity = object()  # a token that identifies this graph without keeping it alive
        self._derived: dict[Hashable, Any] = {}
        self.excluded: tuple[int, ...] = ()  # relations whose facts only `stated` holds
        self._stated: Graph | None = None

    @classmethod
    def from_triples(cls, triples: Iterable[Triple]) -> "Graph":
        """Build a graph from (head, relation, tail) names. Ids are assigned in alphabetical order."""
        rows = list(triples)
        entities = Names("entity", sorted({name for head, _, tail in rows for name in (head, tail)}))
        relations = Names("relation", sorted({relation for _, relation, _ in rows}))
        return cls(entities, relations, encode(rows, entities, relations))

    def excluding(self, relations: Sequence[int]) -> "Graph":
        """Return the graph to walk when no rule may use these relations. Their facts remain in `stated`."""
        if not len(relations):
            return self
        is_walked = ~np.isin(self.facts[:, 1], relations)
        graph = Graph(self.entities, self.relations, self.facts[is_walked], self.attributes)
        graph.excluded = tuple(relations)
        graph._stated = self
        return graph

    @property
    def stated(self) -> "Graph":
        """This graph plus the facts of its excluded relations. It tells which facts are known, and is never walked."""
        return self._stated or self

    def with_edges_of(self, operators: Ids) -> "Graph":
        """Return `stated` if any of these operators belongs to an excluded relation, and otherwise this graph."""
        if self.excluded and np.isin(operators % len(self.relations), self.excluded).any():
            return self.stated
        return self

    def with_facts(self, facts: np.ndarray) -> "Graph":
        """Return a graph that also holds these facts [F, 3]. It has no attributes, and is meant for look-ups."""
        if not len(facts):
            return self
        return Graph(self.entities, self.relations, np.concatenate([self.facts, facts]))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_derived": {}}  # they are tied to this process's threads and devices

    def derived(self, key: Hashable, make: Callable[[], Derived]) -> Derived:
        """Return `make()`, which must depend on this graph alone. The result is cached under `key`."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]

    # Arrays over facts, edges and segments.

    @cached_property
    def facts(self) -> np.ndarray:
        """[F, 3] the distinct facts, sorted."""
        is_forward = self.keys // len(self.entities) % self.stay < len(self.relations)
        return _unpacked(self.keys[is_forward], self.stay, len(self.entities))

    @cached_property
    def sources(self) -> np.ndarray:
        """[E] each edge's source."""
        return np.arange(len(self.entities), dtype=np.int32).repeat(np.diff(self.starts))

    @cached_property
    def operators(self) -> np.ndarray:
        """[E] each edge's operator."""
        return (self.keys // len(self.entities) % self.stay).astype(np.int32)

    @cached_property
    def targets(self) -> np.ndarray:
        """[E] each edge's target, ascending within a segment."""
        return (self.keys % len(self.entities)).astype(np.int32)

    @cached_property
    def starts(self) -> np.ndarray:
        """[N + 1] where each entity's edges begin."""
        return self.keys.searchsorted(self.key(np.arange(len(self.entities) + 1), 0, 0))

    @cached_property
    def segment_starts(self) -> np.ndarray:
        """[S + 1] where each segment's edges begin."""
        is_segment_start = np.ones(len(self.keys) + 1, bool)
        is_segment_start[1:-1] = self.operators[1:] != self.operators[:-1]
        is_segment_start[self.starts] = True
        return np.flatnonzero(is_segment_start)

    @cached_property
    def first_segments(self) -> np.ndarray:
        """[N + 1] where each entity's segments begin."""
        return self.segment_starts.searchsorted(self.starts)

    @cached_property
    def segment_sizes(self) -> np.ndarray:
        """[S] each segment's number of edges."""
        return np.diff(self.segment_starts)

    @cached_property
    def segment_sources(self) -> np.ndarray:
        """[S] each segment's source."""
        return np.arange(len(self.entities), dtype=np.int32).repeat(np.diff(self.first_segments))

    @cached_property
    def segment_operators(self) -> np.ndarray:
        """[S] each segment's operator."""
        return self.operators[self.segment_starts[:-1]]

    @cached_property
    def edge_segments(self) -> np.ndarray:
        """[E] the segment that each edge belongs to."""
        return np.repeat(np.arange(len(self.segment_sizes)), self.segment_sizes)

    @cached_property
    def arrival_segments(self) -> np.ndarray:
        """[E] the segment of each edge's inverse."""
        first_edges, _ = self.segment_spans(self.targets, self.inverse(self.operators))
        return self.edge_segments[first_edges]

    @cached_property
    def pair_keys(self) -> np.ndarray:
        """[E] the edges again, packed and sorted as (source, target, operator)."""
        # The arithmetic is done in place, because these are the largest arrays of a large graph.
        keys, last_two = np.divmod(self.keys, len(self.entities))  # source × 2R + operator; target
        last_two *= self.stay
        last_two += keys % self.stay  # target × 2R + operator
        keys //= self.stay  # source
        keys *= self.stay * len(self.entities)
        keys += last_two
        return _distinct(keys)

    @cached_property
    def has_values(self) -> np.ndarray:
        """[N] whether each entity has a value of any attribute."""
        has_values = np.zeros(len(self.entities), bool)
        for attribute in self.attributes.values():
            has_values[attribute.entities] = True
        return has_values

    # Look-ups. Their arguments are ids, or arrays of ids that broadcast together.

    def key(self, sources: Ids, operators: Ids, targets: Ids) -> np.ndarray:
        """Return the integer that represents each such edge in `keys`."""
        return _packed(sources, operators, targets, self.stay, len(self.entities))

    def edge(self, index: Any) -> tuple[Any, Any, Any]:
        """Return the source, operator and target of the edge with this index, or arrays for several."""
        source_and_operator, target = divmod(self.keys[index], len(self.entities))
        source, operator = divmod(source_and_operator, self.stay)
        return source, operator, target

    def inverse(self, operators: Any) -> Any:
        """Return the inverse of an operator, or of each in an array."""
        return (operators + len(self.relations)) % self.stay

    def segment_spans(self, sources: Ids, operators: Ids) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and the exclusive end of the edge indices of each (source, operator)."""
        first_key = self.key(sources, operators, 0)
        return self.keys.searchsorted(first_key), self.keys.searchsorted(first_key + len(self.entities))

    def degrees(self, sources: Ids, operators: Ids) -> np.ndarray:
        """Count the edges of each (source, operator)."""
        first, last = self.segment_spans(sources, operators)
        return last - first

    def follow(self, sources: Ids, operators: Ids) -> tuple[np.ndarray, np.ndarray]:
        """List the targets of every (sources[i], operators[i]), as (i, target) arrays."""
        first, last = self.segment_spans(sources, operators)
        rows, edges = spans(first, last)
        return rows, self.keys[edges] % len(self.entities)

    def operators_at(self, entities: np.ndarray) -> np.ndarray:
        """List the distinct operators of the edges that leave any of these entities."""
        _, segments = spans(self.first_segments[entities], self.first_segments[entities + 1])
        return np.unique(self.segment_operators[segments])

    def find_edges(self, sources: Ids, operators: Ids, targets: Ids) -> np.ndarray:
        """Return the index of each edge, or -1 if it is not in the graph."""
        return positions(self.keys, self.key(sources, operators, targets))

    def holds(self, facts: np.ndarray) -> np.ndarray:
        """Tell which of the facts [F, 3] are in the graph."""
        heads, relations, tails = facts.T
        return self.find_edges(heads, relations, tails) >= 0

    def links(self, sources: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """List the operators of the edges from sources[i] to targets[i], as (i, operator) arrays."""
        keys = self.pair_keys
        first_key = _packed(sources, targets, 0, len(self.entities), self.stay)
        rows, positions = spans(keys.searchsorted(first_key), keys.searchsorted(first_key + self.stay))
        return rows, keys[positions] % self.stay

    def as_fact(self, source: Any, operator: int, target: Any) -> tuple[int, int, int]:
        """Return the (head, relation, tail) of the fact that an edge represents."""
        if operator < len(self.relations):
            return source, operator, target
        return target, operator - len(self.relations), source

    def named(self, fact: Fact) -> Triple:
        """Return the names of a fact's three ids."""
        head, relation, tail = fact
        return self.entities[head], self.relations[relation], self.entities[tail]

    def shown(self, fact: Fact) -> str:
        """Write a fact as relation(head, tail), with labels where there are any."""
        head, relation, tail = fact
        return f"{self.relations.shown(relation)}({self.entities.shown(head)}, {self.entities.shown(tail)})"


def encode(triples: list[Triple], entities: Names, relations: Names) -> np.ndarray:
    """Return [F, 3] ids, with -1 for unknown names."""
    heads = entities.encode(head for head, _, _ in triples)
    relation_ids = relations.encode(relation for _, relation, _ in triples)
    tails = entities.encode(tail for _, _, tail in triples)
    return np.stack([heads, relation_ids, tails], axis=1)
