"""Shrinking signed DRUM to a rulebook while it trains.

Faint attention carries real signal, so none is thresholded away. Each step keeps a few named operators, ties all
others to one wildcard weight, and trains on. The first cut replaces whatever controller there was by a table of
the named operators; later cuts drop the names that the loss misses least.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from nsrules.neural.signed_drum import SignedDrum

_NUMBERS_AT_ONCE = 2**22


class PrunedTable(nn.Module):
    """Rows of `width` numbers, of which a few are named. The rest share one number, or are zero."""

    kept: Tensor
    alive: Tensor

    def __init__(self, width: int, kept: Tensor, named: Tensor, rest: Tensor | None) -> None:
        super().__init__()
        self.width = width
        self.register_buffer("kept", kept)  # [Q, ..., n] positions
        self.register_buffer("alive", torch.ones_like(kept, dtype=torch.bool))
        self.named = nn.Parameter(named)  # [Q, ..., n]
        self.rest = None if rest is None else nn.Parameter(rest)  # [Q, ..., 1]

    def forward(self, rows: Tensor) -> Tensor:
        named = self.named.index_select(0, rows)
        rest = torch.zeros_like(named[..., :1]) if self.rest is None else self.rest.index_select(0, rows)
        named = named.where(self.alive[rows], rest)
        return rest.expand(*rest.shape[:-1], self.width).scatter(-1, self.kept[rows], named)

    @torch.no_grad()
    def shrink(self, count: int, sensitivity: Tensor | None, fixed: int = 0) -> None:
        """Keep the first `fixed` names, and the `count` others whose loss would grow most without them.

        That growth is about (mean squared gradient) × (distance to the rest)².
        """
        cost = (self.named if self.rest is None else self.named - self.rest).square()
        if sensitivity is not None:
            cost = cost * sensitivity
        cost = cost.where(self.alive, -1.0)
        cost[..., :fixed] = torch.inf
        best = cost.topk(min(fixed + count, cost.shape[-1])).indices
        self.alive &= torch.zeros_like(self.alive).scatter(-1, best, True)


def row_blocks(model: SignedDrum) -> Iterator[Tensor]:
    """The model's query relations, a few at a time: all their logits at once may not fit."""
    shape = model.shape
    size = max(1, _NUMBERS_AT_ONCE // (shape.rank * shape.length * shape.operators))
    yield from torch.arange(shape.queries, device=model.anchor.device).split(size)


@torch.no_grad()
def first_cut(model: SignedDrum, operators: int, prior_terms: int) -> None:
    """Name *stay* and the strongest operators of each step, and the strongest terms of each prior."""
    stay = model.shape.operators - 1
    operators, prior_terms = min(operators, stay - 1), min(prior_terms, 2 * stay)

    def cut_steps(rows: Tensor) -> tuple[Tensor, ...]:
        logits = model.logits(rows)[0]
        named, kept = logits[..., :stay].topk(operators)
        rest = (logits[..., :stay].sum(-1, keepdim=True) - named.sum(-1, keepdim=True)) / (stay - operators)
        return nn.functional.pad(kept, (1, 0), value=stay), torch.cat([logits[..., stay:], named], -1), rest

    def cut_prior(rows: Tensor) -> tuple[Tensor, ...]:
        weights = model.prior(rows)
        kept = weights.abs().topk(prior_terms).indices
        return kept, weights.gather(-1, kept)

    def over_rows(cut: Callable[[Tensor], tuple[Tensor, ...]]) -> list[Tensor]:
        return [torch.cat(parts) for parts in zip(*map(cut, row_blocks(model)), strict=True)]

    training = model.training
    model.eval()  # a user's controller may have dropout
    steps, prior = PrunedTable(stay + 1, *over_rows(cut_steps)), PrunedTable(2 * stay, *over_rows(cut_prior), None)
    model.controller, model.prior = steps, prior
    model.train(training)
