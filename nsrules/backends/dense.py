"""The hop over dense states, as a product with a constant sparse matrix. It wins once a walk fills the graph."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nsrules.backends.matrices import ConstantMatrix, sparse_matrix
from nsrules.backends.walk import HopWalk
from nsrules.graph import Graph
from nsrules.graph.queries import NONE


class _Fans(NamedTuple):
    """The graph on a device."""

    sources: Tensor  # [S]
    operators: Tensor  # [S]
    sizes: Tensor  # [S]
    of_edges: Tensor  # [2, E] the fan that each edge leaves by, and the fan of its inverse


class _Edges(NamedTuple):
    """The edges as one batch sees them. An edge is *private* if some query of the batch hides it."""

    common: ConstantMatrix  # [S, S] from fan to inverse fan
    private_from: Tensor  # [P] fans
    private_to: Tensor  # [P] fans
    visible: Tensor  # [P, B, 1] 1 where the query sees the private edge, else 0


class _Factors(NamedTuple):
    """An edge's value is the product of a factor for its fan and one for its inverse's. Both are [S, B, 1]."""

    leaving: Tensor
    arriving: Tensor


class MatrixWalk(HopWalk):
    """A hop moves mass from entities to their fans, along the edges to the inverse fans, and on to their entities."""

    @staticmethod
    def numbers_a_hop(graph: Graph) -> int:
        return 6 * len(graph.fan_sizes) + 4 * len(graph.entities)

    @cached_property
    def _fans(self) -> _Fans:
        graph = self.graph

        def upload() -> _Fans:
            return _Fans(
                sources=self.index(graph.fan_sources),
                operators=self.index(graph.fan_operators),
                sizes=self.index(graph.fan_sizes),
                of_edges=self.index(np.stack([graph.edge_fans, graph.arrival_fans])),
            )

        return self.constant("fans", upload)

    @cached_property
    def _hidden(self) -> tuple[np.ndarray, np.ndarray]:
        """The hidden edges, inverses included, as (query, edge) arrays."""
        edges = self.queries.hidden_fans(self.graph).edges
        is_hidden = edges != NONE
        return is_hidden.nonzero()[0], edges[is_hidden]

    @cached_property
    def _edges(self) -> _Edges:
        """Hidden edges are left out, not subtracted: a logarithm would turn the rounding residue into the label."""
        rows, hidden = self._hidden
        private_edges, positions = np.unique(hidden, return_inverse=True)
        visible = np.ones((len(private_edges), len(self.queries), 1))
        visible[positions, rows] = 0

        private = self.index(private_edges)
        cells = self._fans.of_edges
        fan_count = len(self._fans.sizes)
        values = torch.ones(cells.shape[1], dtype=self.dtype, device=self.device).index_fill_(0, private, 0)
        common = sparse_matrix(cells, values, (fan_count, fan_count), in_order=True)
        private_from, private_to = cells[:, private]
        # An edge and its inverse are hidden together, so the matrix is its own transpose.
        return _Edges(ConstantMatrix(common, common), private_from, private_to, self.tensor(visible))

    @cached_property
    def _factors(self) -> _Factors:
        """The factors follow from each fan's degree after hiding."""
        rows, hidden = self._hidden
        degrees = self._fans.sizes[:, None, None].repeat(1, len(self.queries), 1)
        degrees[self.index(self.graph.edge_fans[hidden]), self.index(rows)] -= 1
        damped = degrees.clamp_min(1).to(self.dtype) ** -self.paths.damping
        if self.paths.widest:
            return _Factors(leaving=damped.where(degrees <= self.paths.widest, 0), arriving=damped)
        return _Factors(leaving=damped, arriving=damped)

    def along_edges(self, state: Tensor, attention: Tensor) -> Tensor:
        fans, edges = self._fans, self._edges
        leaving = state.index_select(0, fans.sources) * attention.index_select(0, fans.operators)  # [S, B, J]
        if self.paths.damping or self.paths.widest:
            leaving = leaving * self._factors.leaving

        arriving = edges.common.times(leaving.flatten(1)).reshape(leaving.shape)
        along_private = leaving.index_select(0, edges.private_from) * edges.visible
        arriving = arriving.index_add(0, edges.private_to, along_private)
        if self.paths.damping:
            arriving = arriving * self._factors.arriving
        return state.new_zeros(state.shape).index_add(0, fans.sources, arriving)
