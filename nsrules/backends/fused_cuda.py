"""The `fused` backend on CUDA: the Triton kernels under autograd."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from nsrules.backends.triton_kernels import join_pieces, sum_pieces
from nsrules.backends.walk import DenseWalk
from nsrules.graph import Graph, spans

PIECE = 256  # edges, the most that one program sums
BLOCK = {"EDGES": 8, "COLUMNS": 128}
_SOURCE, _OPERATOR, _TARGET = range(3)


class _Order(NamedTuple):
    """The edges sorted by one of their three ids, and cut into pieces."""

    ids: tuple[Tensor, ...]  # sources, operators, targets
    values: Tensor
    pieces: Tensor
    joins: Tensor
    segments: int
    rows: int  # the segments' own, then a spare one for each piece of a segment that has several


def cut_into_pieces(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `pieces` and `joins` of the kernels. An empty segment has one empty piece, which writes its zeros."""
    counts, ends = np.maximum(-(-sizes // PIECE), 1), sizes.cumsum()
    segments, numbers = spans(0 * counts, counts)
    first, shared = (ends - sizes)[segments] + PIECE * numbers, counts[segments] > 1
    rows = np.where(shared, len(sizes) + shared.cumsum() - 1, segments)
    pieces = np.c_[first, np.minimum(first + PIECE, ends[segments]), rows]
    opening = shared & (numbers == 0)
    joins = np.c_[rows[opening], rows[opening] + counts[counts > 1], segments[opening]]
    return pieces[np.argsort(pieces[:, 0] - pieces[:, 1], kind="stable")], joins  # the longest start first


class _AlongEdges(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, state: Tensor, attention: Tensor, walk: "TritonWalk") -> Tensor:
        ctx.save_for_backward(state, attention)
        ctx.walk = walk
        return walk.summed(_TARGET, (state, _SOURCE), (attention, _OPERATOR))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, g_out: Tensor) -> tuple[Tensor | None, ...]:
        (state, attention), pulled = ctx.saved_tensors, (g_out.contiguous(), _TARGET)
        return (
            ctx.walk.summed(_SOURCE, pulled, (attention, _OPERATOR)) if ctx.needs_input_grad[0] else None,
            ctx.walk.summed(_OPERATOR, pulled, (state, _SOURCE)) if ctx.needs_input_grad[1] else None,
            None,
        )


class TritonWalk(DenseWalk):
    @staticmethod
    def numbers_a_hop(graph: Graph) -> int:
        return 6 * len(graph.entities) + 2 * len(graph.keys) // PIECE

    def _sorted(self, by: int) -> _Order:
        graph, widest = self.graph, self.paths.widest or len(self.graph.keys)
        sizes = graph.fan_sizes[graph.edge_fans]
        values = (sizes * graph.fan_sizes[graph.arrival_fans]) ** -float(self.paths.damping)
        values[sizes > widest] *= -1
        ids, kept = (graph.sources, graph.operators, graph.targets), np.flatnonzero(sizes <= widest + 1)
        kept = kept[np.argsort(ids[by][kept], kind="stable")]
        segments = graph.stay if by == _OPERATOR else len(graph.entities)
        pieces, joins = cut_into_pieces(np.bincount(ids[by][kept], minlength=segments))
        *columns, on_device, joined = (self.tensor(a, torch.int32) for a in (*(i[kept] for i in ids), pieces, joins))
        return _Order(tuple(columns), self.tensor(values[kept]), on_device, joined, segments, pieces[:, 2].max() + 1)

    @cached_property
    def _hiding(self) -> tuple[Tensor, Tensor]:
        """The kernel's `ends` and `gains`."""
        operators, _, degrees = self.hidden_fans
        degrees = degrees.to(self.dtype)
        growth = (degrees.clamp_min(1) / (degrees - 1).clamp_min(1)) ** self.paths.damping * (degrees > 0)
        gains = growth.new_zeros(self.graph.stay, len(self.queries), 2)
        return self.ends.int(), gains.scatter_add_(0, operators.transpose(0, 1), growth.transpose(0, 1))

    def summed(self, by: int, left: tuple[Tensor, int], right: tuple[Tensor, int]) -> Tensor:
        """For each id of one kind, Σ over its edges of value · left · right. A factor says which id picks its row."""
        key = "pieces", by, self.paths.damping, self.paths.widest, self.dtype, self.device
        order, (_, count, chains) = self.graph.derived(key, lambda: self._sorted(by)), left[0].shape
        out, width = left[0].new_empty(int(order.rows), count, chains), count * chains
        blocks, factors = -(-width // BLOCK["COLUMNS"]), (left[0], order.ids[left[1]], right[0], order.ids[right[1]])
        sizes = len(self.graph.relations), chains, width
        with torch.cuda.device_of(out):
            sum_pieces[len(order.pieces), blocks](
                order.pieces, *order.ids, order.values, *factors, out, *self._hiding, *sizes, **BLOCK
            )
            if len(order.joins):
                join_pieces[len(order.joins), blocks](order.joins, out, width, *BLOCK.values())
        return out[: order.segments]

    def along_edges(self, state: Tensor, attention: Tensor) -> Tensor:
        return _AlongEdges.apply(state.contiguous(), attention.contiguous(), self)
