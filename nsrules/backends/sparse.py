"""The `sparse` backend: plain autograd over constant sparse matrices and dense states, on any device."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nsrules.backends.walk import DenseWalk
from nsrules.graph import Graph


class SparseWalk(DenseWalk):
    """A hop moves mass from entities to their fans, along the edges to the inverse fans, and on to their entities."""

    @staticmethod
    def numbers_a_hop(graph: Graph) -> int:
        return 6 * len(graph.fan_sizes) + 4 * len(graph.entities)

    @cached_property
    def _fans(self) -> tuple[Tensor, ...]:
        """[S] each fan's source, operator and size; [2, E] the fans of each edge and of its inverse."""
        graph = self.graph

        def upload() -> tuple[Tensor, ...]:
            by_edge = np.stack([graph.edge_fans, graph.arrival_fans])
            return tuple(map(self.index, (graph.fan_sources, graph.fan_operators, graph.fan_sizes, by_edge)))

        return graph.derived(("fans", self.device), upload)

    @cached_property
    def _hidden(self) -> tuple[Tensor, Tensor]:
        """The hidden edges, inverses included, as (query, edge)."""
        operators, _, degrees = self.hidden_fans
        keys = self.least_key(self.ends[:, None], operators) + self.ends.flip(1)[:, None]
        return degrees.nonzero()[:, 0], torch.searchsorted(self.keys(self.graph), keys[degrees > 0])

    @cached_property
    def _edges(self) -> tuple[Tensor, ...]:
        """The [S, S] matrix of the edges that all queries see; and of the others: from, to, and who sees them.

        Hidden edges are left out, not subtracted: a logarithm would turn the rounding residue into the label.
        """
        (_, _, sizes, cells), (rows, edges) = self._fans, self._hidden
        private, position = edges.unique(return_inverse=True)
        visible = self.at_source.new_ones(len(private), len(self.queries), 1)
        visible[position, rows] = 0
        values = self.at_source.new_ones(cells.shape[1]).index_fill_(0, private, 0)
        with torch.sparse.check_sparse_tensor_invariants(False):  # the graph has checked and sorted its ids
            common = torch.sparse_coo_tensor(cells, values, (len(sizes),) * 2, device=self.device, is_coalesced=True)
        return common, *cells[:, private], visible

    @cached_property
    def _values(self) -> tuple[Tensor, Tensor]:
        """[S, B, 1] the factors for leaving and for arriving by each fan, from its degree after hiding."""
        (_, _, sizes, cells), (rows, edges) = self._fans, self._hidden
        degrees = sizes[:, None, None].repeat(1, len(self.queries), 1)
        degrees[cells[0, edges], rows] -= 1
        damped = degrees.clamp_min(1).to(self.dtype) ** -self.paths.damping
        return damped * (degrees <= self.paths.widest) if self.paths.widest else damped, damped

    def along_edges(self, state: Tensor, attention: Tensor) -> Tensor:
        (sources, operators, _, _), (common, leave_by, arrive_by, visible) = self._fans, self._edges
        leaving = state.index_select(0, sources) * attention.index_select(0, operators)
        if self.paths.damping or self.paths.widest:
            leaving = leaving * self._values[0]
        arriving = torch.sparse.mm(common, leaving.flatten(1)).reshape(leaving.shape)
        arriving = arriving.index_add(0, arrive_by, leaving.index_select(0, leave_by) * visible)
        if self.paths.damping:
            arriving = arriving * self._values[1]
        return state.new_zeros(state.shape).index_add(0, sources, arriving)
