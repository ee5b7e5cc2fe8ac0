"""Constant sparse matrices whose products can be differentiated to any order, and under `torch.func`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class ConstantMatrix(NamedTuple):
    """A sparse matrix and its transpose, which the backward pass needs. Both are coalesced."""

    entries: Tensor
    transposed: Tensor

    def times(self, dense: Tensor) -> Tensor:
        """Multiply this [M, N] matrix by a dense one [N, C]."""
        return _Product.apply(self.entries, self.transposed, dense)


def sparse_matrix(cells: Tensor, values: Tensor, shape: tuple[int, int], in_order: bool = False) -> Tensor:
    """Return a coalesced matrix with `values` at the distinct `cells` [2, count]. `in_order` skips sorting them."""
    with torch.sparse.check_sparse_tensor_invariants(False):  # the graph has checked its ids
        return torch.sparse_coo_tensor(cells, values, shape, device=values.device, is_coalesced=in_order).coalesce()


def _multiply(matrix: Tensor, dense: Tensor) -> Tensor:
    with torch.autocast(dense.device.type, enabled=False):  # a sum over many edges needs the model's own precision
        return torch.sparse.mm(matrix, dense)


class _Product(torch.autograd.Function):
    """Adds forward mode and `vmap` to `torch.sparse.mm`. The product is linear, so each rule is a product again."""

    @staticmethod
    def forward(matrix: Tensor, transposed: Tensor, dense: Tensor) -> Tensor:
        return _multiply(matrix, dense)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor], output: Tensor) -> None:
        ctx.matrix, ctx.transposed, _ = inputs
        ctx.set_materialize_grads(False)  # otherwise forward mode would allocate zeros in the matrices' shape

    @staticmethod
    def backward(ctx: Any, g_product: Tensor | None) -> tuple[None, None, Tensor | None]:
        if g_product is None:
            return None, None, None
        if not torch.is_grad_enabled():  # no second derivative is needed, so skip the overhead of `apply`
            return None, None, _multiply(ctx.transposed, g_product)
        return None, None, _Product.apply(ctx.transposed, ctx.matrix, g_product)

    @staticmethod
    def jvp(ctx: Any, _matrix: None, _transposed: None, tangent: Tensor) -> Tensor:
        return _Product.apply(ctx.matrix, ctx.transposed, tangent)

    @staticmethod
    def vmap(info: Any, in_dims: tuple, matrix: Tensor, transposed: Tensor, dense: Tensor) -> tuple[Tensor, int]:
        _, _, batch_axis = in_dims
        side_by_side = dense.movedim(batch_axis, 1)  # [N, batch, C]
        product = _Product.apply(matrix, transposed, side_by_side.flatten(1))
        return product.unflatten(1, side_by_side.shape[1:]), 1
