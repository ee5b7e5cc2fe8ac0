"""Lists of edges on a device, with the launchers of the Triton kernels over them and their autograd wrappers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from torch import Tensor

from nsrules.backends.slices import ROWS, in_slots, runs_of, slices_of
from nsrules.backends.triton_kernels import join_pieces, sum_runs, sum_slices
from nsrules.backends.unsupported import FirstOrderOnly, KernelFunction

# On an H200, slices of 4 rows and 128 columns, with 4 warps, were the fastest of nine tilings or within a tenth of it.
COLUMNS = 128
_JOINED_ROWS = 8
# (runs, edges) in a tile of the first hop. Few edges join two entities, but an entity may have many of one operator.
RUN_TILES = {"target": (128, 1), "operator": (1, 128)}
_MAX_CHAINS_PER_TILE = 8
_MAX_PROGRAMS_PER_QUERY = 16
_OPTIONS = {"enable_fp_fusion": True}  # multiply and add in one instruction, which is not the default from Triton 3.10


class EdgeIds(NamedTuple):
    """The three ids of each edge."""

    source: np.ndarray
    operator: np.ndarray
    target: np.ndarray


class Factors(NamedTuple):
    """What a batch's queries do to the edges at their sources and answers. `triton_kernels.py` explains the cases."""

    xs: Tensor  # [B, J] int32
    ys: Tensor  # [B, J] int32
    table: Tensor  # [9, K, B, J]
    cuts: bool  # whether some values are negative


def _as_int32(arrays: Sequence[np.ndarray], device: torch.device) -> list[Tensor]:
    return [torch.as_tensor(array, dtype=torch.int32, device="cpu").to(device) for array in arrays]


class _SlicedSum:
    """The edges in slices, for the sum `by` one of their ids, which is below `size`."""

    def __init__(self, ids: EdgeIds, by: str, size: int, device: torch.device) -> None:
        rows = getattr(ids, by)
        slices = slices_of(np.lexsort([ids.target, ids.source, ids.operator, rows]), np.bincount(rows, minlength=size))
        self.by = by
        self.size = size
        self.edges = slices.edges
        self.size_with_spare_rows = int(slices.out_rows.max()) + 1
        ids_in_slots = [in_slots(column, slices.edges) for column in ids]
        self.joins, *self.arrays = _as_int32([slices.joins, slices.starts, slices.out_rows, *ids_in_slots], device)

    def __call__(self, values: Tensor, factors: Factors | None, left: Tensor, right: Tensor) -> Tensor:
        _, count, chains = left.shape
        width = count * chains
        blocks = triton.cdiv(width, COLUMNS)
        out = left.new_empty(self.size_with_spare_rows, count, chains)
        xs, ys, table, cuts = factors or (None, None, None, False)
        slice_count = len(self.arrays[0]) - 1
        with torch.cuda.device_of(out):
            sum_slices[slice_count, blocks](
                *self.arrays,
                values,
                left,
                right,
                out,
                xs,
                ys,
                table,
                operator_count=0 if table is None else table.shape[1],
                width=width,
                BY=self.by,
                HIDES=factors is not None,
                CUTS=cuts,
                RAGGED=width % COLUMNS > 0,
                CONSTANCY=min(chains & -chains, COLUMNS),
                ROWS=ROWS,
                COLUMNS=COLUMNS,
                **_OPTIONS,
            )
            if len(self.joins):
                join_pieces[len(self.joins), blocks](self.joins, out, width, _JOINED_ROWS, COLUMNS, **_OPTIONS)
        return out[: self.size]


class _RunSum:
    """The edges in runs, for the sum over one source's edges `by` their target or their operator."""

    def __init__(self, ids: EdgeIds, by: str, size: int, source_count: int, device: torch.device) -> None:
        runs = runs_of(ids.source, getattr(ids, by), source_count)
        self.by = by
        self.size = size
        self.edges = runs.edges
        self.max_runs = int(np.diff(runs.first_runs).max())
        self.arrays = _as_int32(
            [runs.first_runs, runs.starts, ids.operator[runs.edges], ids.target[runs.edges]], device
        )

    def __call__(self, values: Tensor, factors: Factors, given: Tensor) -> Tensor:
        _, count, chains = given.shape
        out = given.new_zeros(self.size, count, chains)
        runs, edges = RUN_TILES[self.by]
        chains_per_tile = min(triton.next_power_of_2(chains), _MAX_CHAINS_PER_TILE)
        programs_per_query = min(triton.cdiv(self.max_runs, runs), _MAX_PROGRAMS_PER_QUERY)
        with torch.cuda.device_of(out):
            sum_runs[count, programs_per_query, triton.cdiv(chains, chains_per_tile)](
                *self.arrays,
                values,
                given,
                out,
                factors.xs,
                factors.ys,
                factors.table,
                operator_count=factors.table.shape[1],
                width=count * chains,
                chain_count=chains,
                BY=self.by,
                RUNS=runs,
                EDGES=edges,
                CHAINS=chains_per_tile,
                **_OPTIONS,
            )
        return out


class _Multilinear(KernelFunction):
    """A sum that is linear in each of its inputs. Its gradient for one input is a like sum, of g and the others."""

    @staticmethod
    def forward(ctx: Any, launchers: Sequence[Callable[..., Tensor]], *inputs: Tensor) -> Tensor:
        """`launchers` has that of the sum itself, and then that of each input's gradient."""
        ctx.save_for_backward(*inputs)
        launch, *ctx.gradient_launchers = launchers
        return launch(*inputs)

    @staticmethod
    def backward(ctx: Any, g_out: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        g_out = g_out.contiguous()
        gradients: list[Tensor | None] = [None] * len(inputs)
        for index, launch in enumerate(ctx.gradient_launchers):
            if not inputs[index].requires_grad:
                continue
            others = inputs[:index] + inputs[index + 1 :]
            gradient = launch(g_out, *others)
            if torch.is_grad_enabled():  # in a backward pass, this means create_graph=True
                gradient = FirstOrderOnly.apply(gradient, g_out, *others)
            gradients[index] = gradient
        return None, *gradients


class SlicedEdges:
    """Computes out[t] = Σ over all edges (h, k, t) of value · factor · state[h] · attention[k].

    `sizes` gives the numbers of sources, operators and targets. The values are an argument, so that they can change.
    """

    def __init__(self, ids: EdgeIds, sizes: tuple[int, int, int], device: torch.device) -> None:
        size_of = dict(zip(EdgeIds._fields, sizes, strict=True))
        self._sums = [_SlicedSum(ids, by, size_of[by], device) for by in ("target", "source", "operator")]

    def arranged(self, values: np.ndarray) -> list[np.ndarray]:
        """Return the edges' `values` in the orders in which a call needs them."""
        return [in_slots(values, edge_sum.edges) for edge_sum in self._sums]

    def __call__(self, values: Sequence[Tensor], factors: Factors | None, state: Tensor, attention: Tensor) -> Tensor:
        launchers = [partial(edge_sum, own, factors) for edge_sum, own in zip(self._sums, values, strict=True)]
        return _Multilinear.apply(launchers, state.contiguous(), attention.contiguous())


class SourceEdges:
    """Computes the sum of `SlicedEdges` for the state that is 1 at each query's source, from those edges alone."""

    def __init__(self, ids: EdgeIds, entity_count: int, operator_count: int, device: torch.device) -> None:
        self._sums = [
            _RunSum(ids, "target", entity_count, entity_count, device),
            _RunSum(ids, "operator", operator_count, entity_count, device),
        ]

    def arranged(self, values: np.ndarray) -> list[np.ndarray]:
        """Return the edges' `values` in the orders in which a call needs them."""
        return [values[edge_sum.edges] for edge_sum in self._sums]

    def __call__(self, values: Sequence[Tensor], factors: Factors, attention: Tensor) -> Tensor:
        launchers = [partial(edge_sum, own, factors) for edge_sum, own in zip(self._sums, values, strict=True)]
        return _Multilinear.apply(launchers, attention.contiguous())
