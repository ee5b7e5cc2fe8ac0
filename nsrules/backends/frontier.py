"""Listing the edges that leave a frontier, as each query sees them. No learned number takes part in that.

A hop waits for the device three times: to learn how much leaves the frontier, how many edges hiding leaves of that, and
how many pairs those reach.
"""

import weakref
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nsrules.backends.states import Frontier, add_up
from nsrules.backends.walk import Walk
from nsrules.errors import InputError
from nsrules.graph.queries import NONE


@dataclass(frozen=True, eq=False)
class Segments:
    """The S segments that leave a frontier, listed for each query that stands at their source."""

    frontier: Frontier
    pairs: Tensor  # [S] places in the frontier
    queries: Tensor  # [S]
    sources: Tensor  # [S]
    operators: Tensor  # [S]
    cells: Tensor  # [S] operator × B + query, which is where the segment's attention stands
    first_edges: Tensor  # [S]
    is_narrowed: Tensor  # [S] whether the query hides one of the segment's edges
    degrees: Tensor  # [S] after hiding
    sizes: Tensor  # [S] the edges to walk: the degree, or 0 where `widest` cuts the segment


@dataclass(frozen=True, eq=False)
class Edges:
    """The M edges that one hop may walk, listed for each query that stands at their source. No hidden edge is here.

    *Stay* is among them, as an edge of operator 2R and value 1 from each entity to itself.
    """

    segments: Segments
    reached: Frontier
    from_segments: Tensor  # [M] places among the `segments`
    to_pairs: Tensor  # [M] places among the pairs that are `reached`
    ids: Tensor  # [M] places in `_Tables`
    values: Tensor  # [M] damping × the fact's weight, and 0 where `no_return` bars the edge

    @property
    def queries(self) -> Tensor:
        """[M] the query that walks each edge."""
        return self.segments.queries[self.from_segments]

    @property
    def sources(self) -> Tensor:
        """[M] the entity that each edge leaves."""
        return self.segments.sources[self.from_segments]

    @property
    def operators(self) -> Tensor:
        """[M] each edge's operator."""
        return self.segments.operators[self.from_segments]

    @property
    def targets(self) -> Tensor:
        """[M] the entity that each edge leads to."""
        return self.reached.entities[self.to_pairs]

    def combine(self, messages: Tensor, how: str = "sum") -> Tensor:
        """Return [J, P] the "sum", "amax", "amin", "mean" or "prod" of the `messages` [J, M] that reach each pair."""
        if how == "sum":
            return add_up(messages, self.to_pairs, len(self.reached))
        if how not in ("amax", "amin", "mean", "prod"):
            raise InputError(f'Messages are combined by "sum", "amax", "amin", "mean" or "prod", got {how!r}.')
        # Each pair gets a message, so no NaN is left. Zeros here would take a share of the gradient of a maximum of 0.
        combined = messages.new_full((len(messages), len(self.reached)), torch.nan)
        return combined.scatter_reduce(1, self.to_pairs.expand_as(messages), messages, how, include_self=False)


class Sizes(NamedTuple):
    """How much leaves a frontier, for all queries together."""

    segments: int
    edges: int  # before hiding


class _Tables(NamedTuple):
    """The graph on a device. Each entity has one more segment and edge than in the `Graph`: *stay*, after its others."""

    first_segments: Tensor  # [N]
    counts: Tensor  # [2, N] each entity's segments, and its edges that the cut leaves
    operators: Tensor  # [S + N]
    first_edges: Tensor  # [S + N]
    degrees: Tensor  # [S + N]
    targets: Tensor  # [E + N]
    arrival_degrees: Tensor  # [E + N] the size of the segment of each edge's inverse
    inverses: Tensor  # [K]


def _spans(firsts: Tensor, sizes: Tensor, total: int) -> tuple[Tensor, Tensor]:
    """List the `total` positions in the ranges that begin at `firsts` and have these `sizes`, as (range, position)."""
    owners = torch.repeat_interleave(sizes, output_size=total)
    listed_before = sizes.cumsum(0) - sizes
    positions = torch.arange(total, device=sizes.device) + _take(firsts - listed_before, owners)
    return owners, positions


def _take(table: Tensor, places: Tensor) -> Tensor:
    """Return table[places], at four times the speed of indexing."""
    return table.index_select(0, places)


class Lister:
    """Lists segments and edges for one walk. It keeps each list, so a walk that is used again has nothing to list."""

    def __init__(self, walk: Walk) -> None:
        # The walk holds its lister. In a cycle, many steps' lists would pile up until Python's collector came by.
        self._walk: Walk = weakref.proxy(walk)
        self._tables = walk.constant(("frontier tables", walk.paths.widest), self._upload_tables)
        self._narrowed = self._find_narrowed_segments()
        self._sizes: dict[Frontier, Sizes] = {}
        self._segments: dict[Frontier, Segments] = {}
        self._edges: dict[Segments, Edges] = {}
        self._count = len(walk.queries)
        queries = torch.arange(self._count, device=walk.device)
        source_keys, _ = queries.add(walk.ends[:, 0], alpha=self._count).sort()
        self.sources = Frontier(source_keys, self._count, len(walk.graph.entities))

    def _upload_tables(self) -> _Tables:
        graph = self._walk.graph
        segment_counts = np.diff(graph.first_segments) + 1
        degrees = np.insert(graph.segment_sizes, graph.first_segments[1:], 1)
        first_segments = segment_counts.cumsum() - segment_counts
        uncut = np.where(degrees <= (self._walk.paths.widest or np.inf), degrees, 0)
        arrays = {
            "first_segments": first_segments,
            "counts": np.stack([segment_counts, np.add.reduceat(uncut, first_segments)]),
            "operators": np.insert(graph.segment_operators, graph.first_segments[1:], graph.stay),
            "first_edges": degrees.cumsum() - degrees,
            "degrees": degrees,
            "targets": np.insert(graph.targets, graph.starts[1:], np.arange(len(graph.entities))),
            "arrival_degrees": np.insert(graph.segment_sizes[graph.arrival_segments], graph.starts[1:], 1),
            "inverses": np.append(graph.inverse(np.arange(graph.stay)), graph.stay),
        }
        return _Tables(**{name: self._walk.index(array) for name, array in arrays.items()})

    def _upload_facts(self) -> Tensor:
        """Return [E + N] the row of `graph.facts` behind each edge, and F for *stay*."""
        graph = self._walk.graph
        heads, relations, tails = graph.facts.T
        facts = np.empty(len(graph.keys), np.int64)
        facts[graph.find_edges(heads, relations, tails)] = np.arange(graph.fact_count)
        facts[graph.find_edges(tails, graph.inverse(relations), heads)] = np.arange(graph.fact_count)
        return self._walk.index(np.insert(facts, graph.starts[1:], graph.fact_count))

    def _find_narrowed_segments(self) -> Tensor:
        """Return [2, K × B] the source, and the answer, if its segment of the operator loses a hidden edge; else NONE."""
        walk = self._walk
        hidden = walk.hidden_fans
        is_fact = hidden.edges != NONE
        queries, _, ends = is_fact.nonzero()
        cells = hidden.operators[is_fact] * len(walk.queries) + queries
        sent_ends, sent_cells, entities = walk.index(np.stack([ends, cells, hidden.entities[is_fact]]))
        nowhere = entities.new_full((2, walk.graph.operator_count * len(walk.queries)), NONE)
        return nowhere.index_put_((sent_ends, sent_cells), entities)

    def _is_narrowed(self, entities: Tensor, cells: Tensor) -> Tensor:
        """Tell whether each entity's segment loses a hidden edge. The `cells` give the segment's operator and the query."""
        at_source, at_answer = self._narrowed
        return (_take(at_source, cells) == entities) | (_take(at_answer, cells) == entities)

    def sizes(self, frontier: Frontier) -> Sizes:
        """Count what leaves the `frontier`, without listing it."""
        if frontier not in self._sizes:
            counts = self._tables.counts.index_select(1, frontier.entities).sum(1)
            self._sizes[frontier] = Sizes(*counts.tolist())
        return self._sizes[frontier]

    def segments(self, frontier: Frontier) -> Segments:
        """Return the segments that leave the `frontier`."""
        if frontier not in self._segments:
            self._segments[frontier] = self._list_segments(frontier)
        return self._segments[frontier]

    def edges(self, segments: Segments) -> Edges:
        """Return the edges of these `segments`, with the frontier that they reach."""
        if segments not in self._edges:
            self._edges[segments] = self._list_edges(segments)
        return self._edges[segments]

    def weights_of(self, edges: Edges, fact_weights: Tensor) -> Tensor:
        """Return [M] the weight of each edge's fact, from `fact_weights` [F]. *Stay* weighs 1."""
        facts = self._walk.constant("facts of edges", self._upload_facts)
        with_stay = torch.nn.functional.pad(fact_weights, (0, 1), value=1)
        return _take(with_stay, _take(facts, edges.ids))

    def _list_segments(self, frontier: Frontier) -> Segments:
        tables = self._tables
        counts = _take(tables.counts[0], frontier.entities)
        pairs, segments = _spans(_take(tables.first_segments, frontier.entities), counts, self.sizes(frontier).segments)
        queries = _take(frontier.queries, pairs)
        sources = _take(frontier.entities, pairs)
        operators = _take(tables.operators, segments)
        cells = operators * self._count + queries

        is_narrowed = self._is_narrowed(sources, cells)
        degrees = _take(tables.degrees, segments) - is_narrowed.long()
        widest = self._walk.paths.widest
        sizes = degrees.where(degrees <= widest, 0) if widest else degrees
        first_edges = _take(tables.first_edges, segments)
        return Segments(frontier, pairs, queries, sources, operators, cells, first_edges, is_narrowed, degrees, sizes)

    def _list_edges(self, segments: Segments) -> Edges:
        entity_count = segments.frontier.entity_count
        owners, ids = _spans(segments.first_edges, segments.sizes, int(segments.sizes.sum()))

        # A segment's hidden edge leads to the query's other end. Targets ascend, so the edges from there on move up by one.
        other_ends = _take(self._walk.ends.sum(1), segments.queries) - segments.sources
        hidden_targets = other_ends.where(segments.is_narrowed, entity_count)
        ids += _take(self._tables.targets, ids) >= _take(hidden_targets, owners)

        queries = _take(segments.queries, owners)
        targets = _take(self._tables.targets, ids)
        reached, to_pairs = Frontier.of(queries, targets, self._count, entity_count)
        return Edges(segments, reached, owners, to_pairs, ids, self._values(segments, owners, ids, targets))

    def _values(self, segments: Segments, owners: Tensor, ids: Tensor, targets: Tensor) -> Tensor:
        """Return [M] the values of the edges `ids`, which belong to the segments `owners` and lead to `targets`."""
        walk = self._walk
        values = torch.ones(len(ids), dtype=walk.dtype, device=walk.device)
        if walk.paths.damping:
            inverse_cells = _take(self._tables.inverses, segments.operators) * self._count + segments.queries
            is_narrowed = self._is_narrowed(targets, _take(inverse_cells, owners))
            arriving = _take(self._tables.arrival_degrees, ids) - is_narrowed.long()
            leaving = _take(segments.degrees, owners)
            values = (leaving * arriving).to(walk.dtype) ** -walk.paths.damping
        if walk.paths.no_return:
            barred_targets = _take(walk.ends[:, 0], segments.queries).where(segments.operators != walk.graph.stay, NONE)
            values = values.masked_fill_(targets == _take(barred_targets, owners), 0)
        return values
