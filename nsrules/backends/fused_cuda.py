"""The `fused` backend on CUDA: autograd wrappers of the Triton kernels."""

from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nsrules.backends.triton_kernels import join_pieces, sum_pieces
from nsrules.backends.unsupported import FirstOrderOnly, KernelFunction, require_no_transforms
from nsrules.backends.walk import HopWalk
from nsrules.graph import Graph, spans

PIECE = 256  # the maximum number of edges that one Triton program sums
EDGE_BLOCK = 8
COLUMN_BLOCK = 128

EdgeId = Literal["source", "operator", "target"]


class _Layout(NamedTuple):
    """The edges, sorted by one of their three ids and split into pieces. Here a *segment* is a run with one id."""

    ids: dict[EdgeId, Tensor]
    values: Tensor
    pieces: Tensor
    joins: Tensor
    segments: int
    rows: int  # one per segment, then a spare row per piece of each segment that has several pieces


class _Roles(NamedTuple):
    """Which of an edge's ids indexes the output, and which index the left and right factors."""

    out: EdgeId
    left: EdgeId
    right: EdgeId


def cut_into_pieces(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the kernels' `pieces` and `joins` for segments of these sizes."""
    # An empty segment has one empty piece, which writes its zeros.
    piece_counts = np.maximum((sizes + PIECE - 1) // PIECE, 1)
    segment_ends = sizes.cumsum()
    segment_starts = segment_ends - sizes
    segments, numbers = spans(np.zeros_like(piece_counts), piece_counts)  # each piece's segment, and its index there
    starts = segment_starts[segments] + PIECE * numbers
    ends = np.minimum(starts + PIECE, segment_ends[segments])

    has_siblings = piece_counts[segments] > 1
    spare_rows = len(sizes) + has_siblings.cumsum() - 1
    rows = np.where(has_siblings, spare_rows, segments)
    longest_first = np.argsort(starts - ends, kind="stable")
    pieces = np.column_stack([starts, ends, rows])[longest_first]

    opens_a_join = has_siblings & (numbers == 0)
    joined = segments[opens_a_join]
    first_rows = rows[opens_a_join]
    joins = np.column_stack([first_rows, first_rows + piece_counts[joined], joined])
    return pieces, joins


class _EdgeSum(KernelFunction):
    """Σ over edges of value · left · right. Its gradients are such sums too."""

    @staticmethod
    def forward(ctx: Any, walk: "TritonWalk", roles: _Roles, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        ctx.walk = walk
        ctx.roles = roles
        return walk.edge_sum(roles, left, right)

    @staticmethod
    def backward(ctx: Any, g_out: Tensor) -> tuple[Tensor | None, ...]:
        left, right = ctx.saved_tensors
        roles = ctx.roles
        g_out = g_out.contiguous()

        def gradient(own_id: EdgeId, other_id: EdgeId, other: Tensor) -> Tensor:
            found = ctx.walk.edge_sum(_Roles(own_id, roles.out, other_id), g_out, other)
            if torch.is_grad_enabled():  # in a backward pass, this means create_graph=True
                return FirstOrderOnly.apply(found, g_out, other)
            return found

        g_left = gradient(roles.left, roles.right, right) if left.requires_grad else None
        g_right = gradient(roles.right, roles.left, left) if right.requires_grad else None
        return None, None, g_left, g_right


class TritonWalk(HopWalk):
    """A walk whose hops run in the Triton kernels, which store no per-edge messages."""

    def __post_init__(self) -> None:
        require_no_transforms(self.device)
        super().__post_init__()

    @staticmethod
    def numbers_per_hop(graph: Graph) -> int:
        return 6 * len(graph.entities) + 2 * len(graph.keys) // PIECE

    def _lay_out(self, by: EdgeId) -> _Layout:
        graph = self.graph
        leaving = graph.segment_sizes[graph.edge_segments]
        arriving = graph.segment_sizes[graph.arrival_segments]
        values = (leaving * arriving) ** -float(self.paths.damping)
        # A segment one edge over `widest` is walkable for a query that hides one of its edges. Negative values mark it.
        widest = self.paths.widest or len(graph.keys)
        values[leaving > widest] *= -1
        kept = np.flatnonzero(leaving <= widest + 1)

        ids: dict[EdgeId, np.ndarray] = {"source": graph.sources, "operator": graph.operators, "target": graph.targets}
        kept = kept[np.argsort(ids[by][kept], kind="stable")]
        segments = graph.stay if by == "operator" else len(graph.entities)
        pieces, joins = cut_into_pieces(np.bincount(ids[by][kept], minlength=segments))
        _, _, rows = pieces.T
        return _Layout(
            ids={name: self.tensor(column[kept], torch.int32) for name, column in ids.items()},
            values=self.tensor(values[kept]),
            pieces=self.tensor(pieces, torch.int32),
            joins=self.tensor(joins, torch.int32),
            segments=segments,
            rows=int(rows.max()) + 1,
        )

    @cached_property
    def _ends(self) -> Tensor:
        return self.ends.int()

    @cached_property
    def _rescalings(self) -> Tensor:
        """[2R, B, 2] the factor on the values of the source's and the answer's segments that lose an edge; else 0."""
        segments = self.hidden_fans
        growth = (segments.degrees / np.maximum(segments.degrees - 1, 1)) ** self.paths.damping
        growth = self.tensor(np.where(segments.degrees > 0, growth, 0)).transpose(0, 1)  # [H, B, 2]
        operators = self.index(segments.operators).transpose(0, 1)
        return growth.new_zeros(self.graph.stay, len(self.queries), 2).scatter_add_(0, operators, growth)

    def edge_sum(self, roles: _Roles, left: Tensor, right: Tensor) -> Tensor:
        """Launch the kernels on two contiguous factors [rows, B, J]."""
        key = "pieces", roles.out, self.paths.damping, self.paths.widest, self.dtype
        layout = self.constant(key, lambda: self._lay_out(roles.out))
        _, count, chains = left.shape
        width = count * chains
        column_blocks = (width + COLUMN_BLOCK - 1) // COLUMN_BLOCK
        out = left.new_empty(layout.rows, count, chains)
        with torch.cuda.device_of(out):
            sum_pieces[len(layout.pieces), column_blocks](
                pieces=layout.pieces,
                sources=layout.ids["source"],
                operators=layout.ids["operator"],
                targets=layout.ids["target"],
                values=layout.values,
                left=left,
                left_rows=layout.ids[roles.left],
                right=right,
                right_rows=layout.ids[roles.right],
                out=out,
                ends=self._ends,
                rescalings=self._rescalings,
                relation_count=len(self.graph.relations),
                chains=chains,
                width=width,
                EDGES=EDGE_BLOCK,
                COLUMNS=COLUMN_BLOCK,
            )
            if len(layout.joins):
                join_pieces[len(layout.joins), column_blocks](layout.joins, out, width, EDGE_BLOCK, COLUMN_BLOCK)
        return out[: layout.segments]

    def along_edges(self, state: Tensor, attention: Tensor) -> Tensor:
        roles = _Roles(out="target", left="source", right="operator")
        return _EdgeSum.apply(self, roles, state.contiguous(), attention.contiguous())
