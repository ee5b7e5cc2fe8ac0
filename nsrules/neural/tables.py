"""A table of parameters with one row per query relation."""

import math

import torch
from torch import Tensor, nn

# Above this many parameters, Adam's pass over a full table would take longer than the walk.
FULL_TABLE_LIMIT = 2**24


class ParameterTable(nn.Module):
    """A block of parameters per row: the row's own part, plus a part that all rows share.

    With `factors`, or if a full table would be too large, the own part has low rank: it is a linear combination of a
    few learned blocks. Values are initialised from a normal distribution with standard deviation `spread`.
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
