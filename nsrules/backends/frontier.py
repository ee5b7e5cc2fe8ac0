"""Listing the edges that leave a frontier, per query and after hiding. This involves no learned weights.

A hop synchronises with the device three times: to read the number of segments and edges that leave the frontier, the
number of edges that remain after hiding, and the number of (query, entity) pairs that they reach.
"""

import weakref
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nsrules.backends.states import Frontier, scatter_sum
from nsrules.backends.walk import Walk
from nsrules.errors import InputError
from nsrules.graph.queries import NONE


@dataclass(frozen=True, eq=False)
class Segments:
    """The S segments that leave a frontier. A segment appears once per query that has reached its source."""

    frontier: Frontier
    pairs: Tensor  # [S] indices into the frontier
    queries: Tensor  # [S]
    sources: Tensor  # [S]
    operators: Tensor  # [S]
    cells: Tensor  # [S] operator × B + query: the segment's index in the flattened attention
    first_edges: Tensor  # [S]
    loses_edge: Tensor  # [S] whether the query hides one of the segment's edges
    degrees: Tensor  # [S] after hiding
    sizes: Tensor  # [S] the number of edges to walk: the degree, or 0 if it exceeds `widest`


@dataclass(frozen=True, eq=False)
class Edges:
    """The M edges of one hop. An edge appears once per query that has reached its source and does not hide it.

    *Stay* is included, as an edge with operator 2R and value 1 from each entity to itself.
    """

    segments: Segments
    reached: Frontier
    from_segments: Tensor  # [M] indices into the `segments`
    to_pairs: Tensor  # [M] indices into the pairs that are `reached`
    ids: Tensor  # [M] indices into `_GraphTensors`
    values: Tensor  # [M] damping × the fact's weight, and 0 where `no_return` forbids the edge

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
            return scatter_sum(messages, self.to_pairs, len(self.reached))
        if how not in ("amax", "amin", "mean", "prod"):
            raise InputError(f'Messages are combined by "sum", "amax", "amin", "mean" or "prod", got {how!r}.')
        # Every pair receives a message, so no NaN remains. Initial zeros would take part of the gradient of a maximum
        # that equals 0.
        combined = messages.new_full((len(messages), len(self.reached)), torch.nan)
        return combined.scatter_reduce(1, self.to_pairs.expand_as(messages), messages, how, include_self=False)


class FrontierSize(NamedTuple):
    """The numbers of segments and edges that leave a frontier, summed over the queries."""

    segments: int
    edges: int  # before hiding


class _GraphTensors(NamedTuple):
    """The graph on a device. Each entity has one more segment and edge than in the `Graph`: *stay*, placed last."""

    first_segments: Tensor  # [N]
    counts: Tensor  # [2, N] each entity's number of segments, and of edges in segments within `widest`
    operators: Tensor  # [S + N]
    first_edges: Tensor  # [S + N]
    degrees: Tensor  # [S + N]
    targets: Tensor  # [E + N]
    arrival_degrees: Tensor  # [E + N] the size of the segment of each edge's inverse
    inverses: Tensor  # [K]


def _spans(firsts: Tensor, sizes: Tensor, total: int) -> tuple[Tensor, Tensor]:
    """Expand ranges, given by `firsts` and `sizes`, into their `total` elements. Return (range index, position)."""
    ranges = torch.repeat_interleave(sizes, output_size=total)
    offsets = sizes.cumsum(0) - sizes
    positions = torch.arange(total, device=sizes.device) + _take(firsts - offsets, ranges)
    return ranges, positions


def _take(table: Tensor, places: Tensor) -> Tensor:
    """Return table[places]. `index_select` is four times as fast as indexing."""
    return table.index_select(0, places)


class EdgeLister:
    """Lists segments and edges for one walk. The lists are cached, so reusing a walk does not list them again."""

    def __init__(self, walk: Walk) -> None:
        # The walk owns its lister. With a reference cycle, the lists of many training steps would accumulate until the
        # garbage collector ran.
        self._walk: Walk = weakref.proxy(walk)
        self._tables = walk.constant(("frontier tables", walk.paths.widest), self._upload_tables)
        self._losing_entities = self._find_segments_that_lose_an_edge()
        self._sizes: dict[Frontier, FrontierSize] = {}
        self._segments: dict[Frontier, Segments] = {}
        self._edges: dict[Segments, Edges] = {}
        self._count = len(walk.queries)
        queries = torch.arange(self._count, device=walk.device)
        source_keys, _ = queries.add(walk.ends[:, 0], alpha=self._count).sort()
        self.sources = Frontier(source_keys, self._count, len(walk.graph.entities))

    def _upload_tables(self) -> _GraphTensors:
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
        return _GraphTensors(**{name: self._walk.index(array) for name, array in arrays.items()})

    def _upload_facts(self) -> Tensor:
        """Return [E + N] the row of `graph.facts` behind each edge, and F for *stay*."""
        graph = self._walk.graph
        heads, relations, tails = graph.facts.T
        facts = np.empty(len(graph.keys), np.int64)
        facts[graph.find_edges(heads, relations, tails)] = np.arange(graph.fact_count)
        facts[graph.find_edges(tails, graph.inverse(relations), heads)] = np.arange(graph.fact_count)
        return self._walk.index(np.insert(facts, graph.starts[1:], graph.fact_count))

    def _find_segments_that_lose_an_edge(self) -> Tensor:
        """Return [2, K × B] the source, and the answer, where its segment of the operator loses an edge; else NONE."""
        walk = self._walk
        hidden = walk.hidden_fans
        is_fact = hidden.edges != NONE
        queries, _, ends = is_fact.nonzero()
        cells = hidden.operators[is_fact] * len(walk.queries) + queries
        device_ends, device_cells, entities = walk.index(np.stack([ends, cells, hidden.entities[is_fact]]))
        table = entities.new_full((2, walk.graph.operator_count * len(walk.queries)), NONE)
        return table.index_put_((device_ends, device_cells), entities)

    def _loses_edge(self, entities: Tensor, cells: Tensor) -> Tensor:
        """Return whether each entity's segment contains a hidden edge. `cells` give the operator and the query."""
        at_source, at_answer = self._losing_entities
        return (_take(at_source, cells) == entities) | (_take(at_answer, cells) == entities)

    def sizes(self, frontier: Frontier) -> FrontierSize:
        """Count the segments and edges that leave the `frontier`, without listing them."""
        if frontier not in self._sizes:
            counts = self._tables.counts.index_select(1, frontier.entities).sum(1)
            self._sizes[frontier] = FrontierSize(*counts.tolist())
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
        """Return [M] the weight of each edge's fact, from `fact_weights` [F]. *Stay* has weight 1."""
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

        loses_edge = self._loses_edge(sources, cells)
        degrees = _take(tables.degrees, segments) - loses_edge.long()
        widest = self._walk.paths.widest
        sizes = degrees.where(degrees <= widest, 0) if widest else degrees
        first_edges = _take(tables.first_edges, segments)
        return Segments(frontier, pairs, queries, sources, operators, cells, first_edges, loses_edge, degrees, sizes)

    def _list_edges(self, segments: Segments) -> Edges:
        entity_count = segments.frontier.entity_count
        from_segments, ids = _spans(segments.first_edges, segments.sizes, int(segments.sizes.sum()))

        # A segment's hidden edge leads to the query's other end. Targets are sorted, so adding 1 to the ids from that
        # edge on skips it.
        other_ends = _take(self._walk.ends.sum(1), segments.queries) - segments.sources
        hidden_targets = other_ends.where(segments.loses_edge, entity_count)
        ids += _take(self._tables.targets, ids) >= _take(hidden_targets, from_segments)

        queries = _take(segments.queries, from_segments)
        targets = _take(self._tables.targets, ids)
        reached, to_pairs = Frontier.of(queries, targets, self._count, entity_count)
        return Edges(
            segments, reached, from_segments, to_pairs, ids, self._values(segments, from_segments, ids, targets)
        )

    def _values(self, segments: Segments, from_segments: Tensor, ids: Tensor, targets: Tensor) -> Tensor:
        """Return [M] the values of the edges `ids`, given their segments and their targets."""
        walk = self._walk
        values = torch.ones(len(ids), dtype=walk.dtype, device=walk.device)
        if walk.paths.damping:
            inverse_cells = _take(self._tables.inverses, segments.operators) * self._count + segments.queries
            loses_edge = self._loses_edge(targets, _take(inverse_cells, from_segments))
            arriving = _take(self._tables.arrival_degrees, ids) - loses_edge.long()
            leaving = _take(segments.degrees, from_segments)
            values = (leaving * arriving).to(walk.dtype) ** -walk.paths.damping
        if walk.paths.no_return:
            forbidden_targets = _take(walk.ends[:, 0], segments.queries).where(
                segments.operators != walk.graph.stay, NONE
            )
            values = values.masked_fill_(targets == _take(forbidden_targets, from_segments), 0)
        return values
