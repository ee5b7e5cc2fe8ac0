"""Pruning signed DRUM to a rulebook during training.

Small attention weights carry real signal, so they are not set to zero. Instead, each step keeps its own logit for a few
*named* operators, all other operators share one wildcard logit, and training continues. `InitialPruning` replaces the
controller by such a table. `PrunedTable.shrink` then drops the named entries of lowest saliency, as in Optimal Brain
Damage: dropping one increases the loss by about (mean squared gradient) × (change of its value)².
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from nsrules.neural.base import row_blocks
from nsrules.neural.signed_drum import SignedDrum
from nsrules.util.process_group import process_group

_MERGE_BLOCK_ROWS = 64
_MIN_SENSITIVITY = 1e-30  # not 0, so that entries without gradients are ranked by magnitude


class PrunedTable(nn.Module):
    """Rows of `width` entries, of which n are *named* and have their own value. The rest share one value, or are 0."""

    kept: Tensor  # [Q, ..., n] the positions of the named entries
    alive: Tensor  # [Q, ..., n] False once a named entry has been dropped

    def __init__(self, width: int, kept: Tensor, named: Tensor, rest: Tensor | None = None) -> None:
        super().__init__()
        self.width = width
        self.register_buffer("kept", kept)
        self.register_buffer("alive", torch.ones_like(kept, dtype=torch.bool))
        self.named = nn.Parameter(named)  # [Q, ..., n]
        self.rest = None if rest is None else nn.Parameter(rest)  # [Q, ..., 1]

    def forward(self, rows: Tensor) -> Tensor:
        """Return the `rows` in dense form, [U, ..., width]."""
        named = self.named.index_select(0, rows)
        rest = torch.zeros_like(named[..., :1]) if self.rest is None else self.rest.index_select(0, rows)
        named = named.where(self.alive[rows], rest)
        all_rest = rest.expand(*rest.shape[:-1], self.width)
        return all_rest.scatter(-1, self.kept[rows], named)

    @torch.no_grad()
    def shrink(self, count: int, sensitivity: Tensor | None, fixed: int = 0) -> None:
        """Keep the first `fixed` named entries, and the `count` others of highest saliency.

        `sensitivity` holds their mean squared gradients, or is None if there have been no gradients.
        """
        change = self.named if self.rest is None else self.named - self.rest
        saliency = change.square()
        if sensitivity is not None:
            saliency = saliency * sensitivity
        saliency = saliency.where(self.alive, -1.0)
        saliency[..., :fixed] = torch.inf
        best = saliency.topk(min(fixed + count, saliency.shape[-1])).indices
        self.alive &= torch.zeros_like(self.alive).scatter(-1, best, True)


class GradientTally:
    """Tracks the positions of a module's output with the largest sums of squared gradients, and those sums.

    The output for all rows has the axes of `shape` and one more. Along that last axis only the running top `slots` are
    stored, so the tally stays small for any number of relations. Its tensors have the device and dtype of `like`.
    """

    def __init__(self, module: nn.Module, shape: tuple[int, ...], slots: int, like: Tensor) -> None:
        self.slots = slots
        self.positions = torch.arange(slots, device=like.device).expand(*shape, slots).clone()
        self.sums = like.new_zeros(*shape, slots)
        self.hook = module.register_forward_hook(self._watch)

    def _watch(self, module: nn.Module, inputs: tuple[Tensor], output: Tensor | tuple[Tensor, Tensor]) -> None:
        (rows,) = inputs
        values = output[0] if isinstance(output, tuple) else output  # a controller may also give memory logits
        if values.requires_grad:
            values.register_hook(lambda gradient: self._add(rows, gradient))

    def _add(self, rows: Tensor, gradient: Tensor) -> None:
        sums = gradient.square().scatter_add_(-1, self.positions[rows], self.sums[rows])
        best = sums.topk(self.slots, sorted=False)
        self.sums[rows] = best.values
        self.positions[rows] = best.indices

    def merge(self) -> None:
        """Replace this tally by the mean of all processes' tallies."""
        group = process_group()
        if group.size == 1:
            return
        positions = torch.cat(group.gather(self.positions.cpu()), dim=-1)
        sums = torch.cat(group.gather(self.sums.cpu()), dim=-1)
        width = int(positions.max()) + 1
        for rows in torch.arange(len(sums)).split(_MERGE_BLOCK_ROWS):
            totals = sums.new_zeros(*sums[rows].shape[:-1], width)
            totals.scatter_add_(-1, positions[rows], sums[rows])
            best = (totals / group.size).to(self.sums.device).topk(self.slots)
            self.sums[rows] = best.values
            self.positions[rows] = best.indices

    def sensitivity(self, rows: Tensor, output: Tensor) -> Tensor:
        """Scatter the sums of the `rows` into the shape of the module's `output` for them."""
        return torch.full_like(output, _MIN_SENSITIVITY).scatter_add_(-1, self.positions[rows], self.sums[rows])

    def state(self) -> dict[str, Tensor]:
        """Return the tally's state for a checkpoint."""
        return {"positions": self.positions, "sums": self.sums}

    def restore(self, state: dict[str, Tensor]) -> None:
        """Load a checkpoint's `state`."""
        self.positions.copy_(state["positions"])
        self.sums.copy_(state["sums"])


class _WatchedPart(NamedTuple):
    """A submodule whose gradients are being tallied."""

    width: int  # of a row of its output
    keep: int  # the number of named entries per row
    tally: GradientTally


class InitialPruning:
    """Tallies gradients while `model` trains, then keeps *stay* and the top operators, prior terms and conditions."""

    def __init__(self, model: SignedDrum, operators: int, prior_terms: int, conditions: int = 0) -> None:
        self.model = model
        self.tallies: list[GradientTally] = []
        shape = model.shape
        operators = min(operators, shape.operators - 2)  # a column is left for *stay*, and one for the wildcard
        self._steps = self._watch(
            model.controller, (shape.queries, shape.rank, shape.length), shape.operators, operators
        )
        self._prior = self._watch(model.prior, (shape.queries,), 2 * model.named, prior_terms)
        if model.conditions is not None:
            width = shape.length * model.named
            self._conditions = self._watch(model.conditions, (shape.queries, shape.rank), width, conditions)

    def _watch(self, module: nn.Module, shape: tuple[int, ...], width: int, count: int) -> _WatchedPart:
        count = min(count, width)
        slots = min(2 * count + 2, width)  # with a margin, since saliency also depends on an entry's value
        tally = GradientTally(module, shape, slots, self.model.weight.detach())
        self.tallies.append(tally)
        return _WatchedPart(width, count, tally)

    @torch.no_grad()
    def apply(self) -> list[PrunedTable]:
        """Replace the model's controller, prior and any conditions by pruned tables, and return those."""
        model = self.model
        for tally in self.tallies:
            tally.hook.remove()
        model.controller.eval()  # a user's controller may have dropout
        steps = self._pruned_steps()
        prior = self._pruned_terms(self._prior, model.prior_weights)
        tables = [steps, prior]
        if model.conditions is not None:
            conditions = self._pruned_terms(self._conditions, model.conditions)
            model.conditions = conditions
            tables.append(conditions)
        model.controller = steps
        model.prior = prior
        # The terms that all relations shared have been folded into the tables.
        model.own_logits = None
        model.own_prior = None
        return tables

    def _pruned_steps(self) -> PrunedTable:
        """Build the table of the steps. Its first named entry is *stay*, which is the last column of the logits."""
        part = self._steps
        stay_column = part.width - 1
        kept_blocks, named_blocks, rest_blocks = [], [], []
        for rows in row_blocks(self.model):
            logits = self.model.step_logits(rows)  # [U, J, T, K]
            moves = logits[..., :stay_column]
            sensitivity = part.tally.sensitivity(rows, logits)[..., :stay_column]
            change = moves - moves.median(-1, keepdim=True).values
            saliency = sensitivity * change.square()
            kept = saliency[..., : self.model.named].topk(part.keep).indices
            named = moves.gather(-1, kept)
            kept_blocks.append(nn.functional.pad(kept, (1, 0), value=stay_column))
            named_blocks.append(torch.cat([logits[..., stay_column:], named], -1))
            rest_blocks.append(self._wildcard(moves, named))
        return PrunedTable(part.width, torch.cat(kept_blocks), torch.cat(named_blocks), torch.cat(rest_blocks))

    def _wildcard(self, moves: Tensor, named: Tensor) -> Tensor:
        """Return [U, J, T, 1] the shared logit of the `moves` that are not `named`: their mean."""
        if self.model.vocabulary is not None:  # a vocabulary has its wildcard already
            return moves[..., -1:].clone()
        unnamed_sum = moves.sum(-1, keepdim=True) - named.sum(-1, keepdim=True)
        return unnamed_sum / (moves.shape[-1] - named.shape[-1])

    def _pruned_terms(self, part: _WatchedPart, weights_of: Callable[[Tensor], Tensor]) -> PrunedTable:
        """Build the table of the prior or of the conditions, in which the unnamed terms are zero."""
        kept_blocks, named_blocks = [], []
        for rows in row_blocks(self.model):
            weights = weights_of(rows)
            saliency = part.tally.sensitivity(rows, weights) * weights.square()
            kept = saliency.topk(part.keep).indices
            kept_blocks.append(kept)
            named_blocks.append(weights.gather(-1, kept))
        return PrunedTable(part.width, torch.cat(kept_blocks), torch.cat(named_blocks))
