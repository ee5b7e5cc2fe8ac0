"""The hop over dense states, as a product with a constant sparse matrix. It is faster once a walk fills the graph."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nsrules.backends.matrices import ConstantMatrix, sparse_matrix
from nsrules.backends.states import DenseState, State
from nsrules.backends.walk import HopWalk
from nsrules.graph import Graph
from nsrules.graph.queries import NONE


class _SegmentTensors(NamedTuple):
    """The graph's S segments, on a device."""

    sources: Tensor  # [S]
    operators: Tensor  # [S]
    sizes: Tensor  # [S]
    of_edges: Tensor  # [2, E] the segment of each edge, and that of its inverse


class _BatchEdges(NamedTuple):
    """The graph's edges for one batch. An edge is *private* if some query hides it, and *common* otherwise."""

    common: ConstantMatrix  # maps segments to the inverse edges' segments [S, S], or to the target entities [N, S]
    private_from: Tensor  # [P] segments
    private_to: Tensor  # [P] segments
    visible: Tensor  # [P, B, 1] 1 where the query sees the private edge, else 0


class _Factors(NamedTuple):
    """An edge's value is the product of a factor for its segment and one for its inverse's. Both are [S, B, 1]."""

    leaving: Tensor
    arriving: Tensor


class MatrixWalk(HopWalk):
    """A hop moves mass from entities to their segments, along edges to the inverse segments, and on to entities."""

    @staticmethod
    def numbers_per_hop(graph: Graph) -> int:
        return 6 * len(graph.segment_sizes) + 4 * len(graph.entities)

    @cached_property
    def _segments(self) -> _SegmentTensors:
        graph = self.graph

        def upload() -> _SegmentTensors:
            return _SegmentTensors(
                sources=self.index(graph.segment_sources),
                operators=self.index(graph.segment_operators),
                sizes=self.index(graph.segment_sizes),
                of_edges=self.index(np.stack([graph.edge_segments, graph.arrival_segments])),
            )

        return self.constant("segments", upload)

    @cached_property
    def _hidden(self) -> tuple[np.ndarray, np.ndarray]:
        """The hidden edges, inverses included, as (query, edge) arrays."""
        edges = self.hidden_fans.edges
        is_hidden = edges != NONE
        return is_hidden.nonzero()[0], edges[is_hidden]

    @cached_property
    def _edges(self) -> _BatchEdges:
        """Hidden edges are omitted, not subtracted: under a logarithm, the rounding residue would leak the answer."""
        rows, hidden = self._hidden
        private_edges, positions = np.unique(hidden, return_inverse=True)
        visible = np.ones((len(private_edges), len(self.queries), 1))
        visible[positions, rows] = 0

        private = self.index(private_edges)
        private_from, private_to = self._segments.of_edges[:, private]
        values = torch.ones(len(self.graph.keys), dtype=self.dtype, device=self.device).index_fill_(0, private, 0)
        common = self._to_segments(values) if self.paths.damping else self._to_entities(values)
        return _BatchEdges(common, private_from, private_to, self.tensor(visible))

    def _to_segments(self, values: Tensor) -> ConstantMatrix:
        """Return the [S, S] matrix of the edges' `values`. It is symmetric, as an edge is hidden with its inverse."""
        segment_count = len(self.graph.segment_sizes)
        matrix = sparse_matrix(self._segments.of_edges, values, (segment_count, segment_count), in_order=True)
        return ConstantMatrix(matrix, matrix)

    def _to_entities(self, values: Tensor) -> ConstantMatrix:
        """Return the smaller [N, S] matrix, which suffices without damping: the inverse segment then has no effect."""
        graph = self.graph

        def upload() -> tuple[Tensor, Tensor, Tensor]:
            cells = np.stack([graph.edge_segments, graph.targets])
            by_target = np.argsort(graph.targets, kind="stable")
            return self.index(cells), self.index(cells[::-1].take(by_target, axis=1)), self.index(by_target)

        cells, cells_by_target, by_target = self.constant("segments to entities", upload)
        segment_count, entity_count = len(graph.segment_sizes), len(graph.entities)
        return ConstantMatrix(
            sparse_matrix(
                cells_by_target, values.index_select(0, by_target), (entity_count, segment_count), in_order=True
            ),
            sparse_matrix(cells, values, (segment_count, entity_count), in_order=True),
        )

    @cached_property
    def _factors(self) -> _Factors:
        """Each segment's factors, computed from its degree after hiding."""
        rows, hidden = self._hidden
        degrees = self._segments.sizes[:, None, None].repeat(1, len(self.queries), 1)
        degrees[self.index(self.graph.edge_segments[hidden]), self.index(rows)] -= 1
        damped = degrees.clamp_min(1).to(self.dtype) ** -self.paths.damping
        if self.paths.widest:
            return _Factors(leaving=damped.where(degrees <= self.paths.widest, 0), arriving=damped)
        return _Factors(leaving=damped, arriving=damped)

    def hop(self, state: State, attention: Tensor) -> State:
        mass = state.dense()
        moved = self._along_edges(mass, attention[:-1])
        if self.paths.no_return:
            moved = moved * (1 - self.at_source)
        return DenseState(moved + mass * attention[-1])

    def _along_edges(self, state: Tensor, attention: Tensor) -> Tensor:
        segments = self._segments
        leaving = state.index_select(0, segments.sources) * attention.index_select(0, segments.operators)  # [S, B, J]
        if self.paths.damping or self.paths.widest:
            leaving = leaving * self._factors.leaving
        product = self._edges.common.times(leaving.flatten(1))
        arriving = product.reshape(len(product), *leaving.shape[1:])
        by_private_edges = self._along_private_edges(state, attention)
        if not self.paths.damping:
            return by_private_edges + arriving
        return by_private_edges.index_add(0, segments.sources, arriving * self._factors.arriving)

    def _along_private_edges(self, state: Tensor, attention: Tensor) -> Tensor:
        """Return [N, B, J] the mass that arrives over private edges. They are few, so each gets its own message."""
        segments, edges = self._segments, self._edges
        values = edges.visible
        if self.paths.damping or self.paths.widest:
            values = values * self._factors.leaving[edges.private_from] * self._factors.arriving[edges.private_to]
        mass = state.index_select(0, segments.sources[edges.private_from])
        messages = mass * attention.index_select(0, segments.operators[edges.private_from]) * values  # [P, B, J]
        return state.new_zeros(state.shape).index_add(0, segments.sources[edges.private_to], messages)
