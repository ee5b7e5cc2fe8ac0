"""Learned numbers for each query relation."""

import math

import torch
from torch import Tensor, nn

# Past this many numbers, Adam's pass over a full table would outweigh the walk.
FULL_TABLE_LIMIT = 2**24


class Table(nn.Module):
    """A block of numbers for each row: its own part, plus a part that all rows share.

    With `factors`, or where a full table would be too large, the own part is a mix of a few learned blocks.
    The numbers start out normal, with the standard deviation `spread`.
    """

    def __init__(
        self, rows: int, block: tuple[int, ...], spread: float, factors: int | None = None, shared: bool = True
    ) -> None:
        super().__init__()
        size = math.prod(block)
        if factors is None and rows * size > FULL_TABLE_LIMIT:
            factors = max(8, min(32, FULL_TABLE_LIMIT // (4 * size)))
        self.block = block
        self.shared: nn.Parameter | None = None
        self.basis: nn.Parameter | None = None
        if shared and rows > 1:
            self.shared = nn.Parameter(3 * spread * torch.randn(size))
        if factors:
            self.basis = nn.Parameter(spread * torch.randn(factors, size))
            self.own = nn.Parameter(torch.randn(rows, factors))
        else:
            self.own = nn.Parameter(spread * torch.randn(rows, size))

    def forward(self, rows: Tensor) -> Tensor:
        values = self.own.index_select(0, rows)
        if self.basis is not None:
            values = values @ self.basis / math.sqrt(len(self.basis))
        if self.shared is not None:
            values = values + self.shared
        return values.view(-1, *self.block)
