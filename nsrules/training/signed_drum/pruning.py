"""Shrinking signed DRUM to a rulebook while it trains.

Faint attention carries real signal, so none is thresholded away. Each step keeps a few named operators, ties all
others to one wildcard weight, and trains on. The first cut replaces whatever controller there was by a table of
the named operators; later cuts drop the names that the loss misses least.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from nsrules.neural.base import row_blocks
from nsrules.neural.signed_drum import SignedDrum
from nsrules.util.process_group import process_group


class PrunedTable(nn.Module):
    """Rows of `width` numbers, of which a few are named. The rest share one number, or are zero."""

    kept: Tensor
    alive: Tensor

    def __init__(self, width: int, kept: Tensor, named: Tensor, rest: Tensor | None = None) -> None:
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


class Tally:
    """The positions of a module's output that the loss feels most, with their summed squared gradients.

    Only the running top few of each row are held, so the tally stays small however many relations there are.
    """

    def __init__(self, module: nn.Module, shape: tuple[int, ...], slots: int, like: Tensor) -> None:
        self.positions = torch.arange(slots, device=like.device).expand(*shape, slots).clone()
        self.sums = like.new_zeros(*shape, slots)
        self.hook = module.register_forward_hook(self._watch)

    def _watch(self, module: nn.Module, inputs: tuple[Tensor], output: Tensor | tuple[Tensor, Tensor]) -> None:
        values = output[0] if isinstance(output, tuple) else output
        if values.requires_grad:
            values.register_hook(lambda gradient: self._add(inputs[0], gradient))

    def _add(self, rows: Tensor, gradient: Tensor) -> None:
        sums = gradient.square().scatter_add_(-1, self.positions[rows], self.sums[rows])
        self.sums[rows], self.positions[rows] = sums.topk(self.sums.shape[-1], sorted=False)

    def merge(self) -> None:
        """Make this the mean of the team's tallies."""
        if process_group().size == 1:
            return
        positions, sums = (
            torch.cat(process_group().gather(part.cpu()), dim=-1) for part in (self.positions, self.sums)
        )
        width = int(positions.max()) + 1
        for rows in torch.arange(len(sums)).split(64):
            whole = sums.new_zeros(*sums[rows].shape[:-1], width).scatter_add_(-1, positions[rows], sums[rows])
            best = (whole / process_group().size).to(self.sums.device).topk(self.sums.shape[-1])
            self.sums[rows], self.positions[rows] = best

    def spread(self, rows: Tensor, like: Tensor) -> Tensor:
        """The sums in the output's shape. None is 0, so that without gradients size alone decides."""
        return torch.full_like(like, 1e-30).scatter_add_(-1, self.positions[rows], self.sums[rows])


class FirstCut:
    """Watches a model train, then names *stay* and the operators, prior terms and conditions that matter most."""

    def __init__(self, model: SignedDrum, operators: int, prior_terms: int, conditions: int = 0) -> None:
        shape, named = model.shape, model.named
        self.model, steps = model, (shape.queries, shape.rank, shape.length)
        # At least one column is left for the wildcard.
        self.counts = [
            min(operators, shape.operators - 2),
            min(prior_terms, 2 * named),
            min(conditions, shape.length * named),
        ]
        watched = zip(
            (model.controller, model.prior, model.conditions),
            (steps, steps[:1], steps[:2]),
            (shape.operators, 2 * named, shape.length * named),
            self.counts,
            strict=True,
        )
        self.tallies = [
            Tally(module, rows, min(2 * count + 2, width), model.weight.detach())
            for module, rows, width, count in watched
            if module is not None
        ]

    def _steps(self, rows: Tensor) -> tuple[Tensor, ...]:
        logits = self.model.step_logits(rows)
        moves, felt = logits[..., :-1], self.tallies[0].spread(rows, logits)[..., :-1]
        worth = felt * (moves - moves.median(-1, keepdim=True).values).square()
        kept = worth[..., : self.model.named].topk(self.counts[0]).indices
        named = moves.gather(-1, kept)
        if self.model.vocabulary is None:
            rest = (moves.sum(-1, keepdim=True) - named.sum(-1, keepdim=True)) / (moves.shape[-1] - self.counts[0])
        else:
            rest = moves[..., -1:].clone()  # a vocabulary has its wildcard already
        return nn.functional.pad(kept, (1, 0), value=moves.shape[-1]), torch.cat([logits[..., -1:], named], -1), rest

    def _terms(self, table: int, weights_of: Callable[[Tensor], Tensor], rows: Tensor) -> tuple[Tensor, ...]:
        weights = weights_of(rows)
        kept = (self.tallies[table].spread(rows, weights) * weights.square()).topk(self.counts[table]).indices
        return kept, weights.gather(-1, kept)

    @torch.no_grad()
    def apply(self) -> list[PrunedTable]:
        """Give the model pruned tables for its controller, its prior and any conditions, and return those."""
        model = self.model
        for tally in self.tallies:
            tally.hook.remove()

        def pruned(width: int, cut: Callable[[Tensor], tuple[Tensor, ...]]) -> PrunedTable:
            return PrunedTable(width, *(torch.cat(parts) for parts in zip(*map(cut, row_blocks(model)), strict=True)))

        model.controller.eval()  # a user's controller may have dropout
        tables = [
            pruned(model.shape.operators, self._steps),
            pruned(2 * model.named, partial(self._terms, 1, model.prior_weights)),
        ]
        if model.conditions is not None:
            model.conditions = pruned(model.shape.length * model.named, partial(self._terms, 2, model.conditions))
            tables.append(model.conditions)
        model.controller, model.prior, model.own_logits, model.own_prior = *tables[:2], None, None
        return tables
