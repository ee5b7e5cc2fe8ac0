"""What training minimises: a model's loss on facts and on negatives, plus an optional penalty."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from nsrules.backends.choice import AnyWalk
from nsrules.backends.walk import Walk
from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.neural.base import ChainModel
from nsrules.neural.signed_drum import SignedDrum

Penalty = Callable[[Walk], Tensor]  # [B]

_SLACK = 0.01  # bounds the loss of a negative to which the model gives a probability near 1
_BATCH_NORMS = (
    nn.BatchNorm1d,
    nn.BatchNorm2d,
    nn.BatchNorm3d,
    nn.SyncBatchNorm,
    nn.LazyBatchNorm1d,
    nn.LazyBatchNorm2d,
    nn.LazyBatchNorm3d,
)


def _losses_if_false(model: ChainModel, losses: Tensor) -> Tensor:
    """Convert the `losses` [B] that answers would have if they were true into their losses as negatives.

    Signed DRUM gives an answer a probability p, and the loss is −log(1 − p), as in unlikelihood training. The mass of
    DRUM and Neural-LP has no upper bound, so their loss is log(1 + mass). Both are functions of the ordinary loss, so
    every backend can train on them.
    """
    if not isinstance(model, SignedDrum):
        return nn.functional.softplus(-losses)
    return -torch.log1p(-_probabilities(losses, model.focus) / (1 + _SLACK))


def _probabilities(losses: Tensor, focus: float) -> Tensor:
    """Return p, given signed DRUM's loss: −log p, or (1 − p^q) / q with the focus q."""
    if not focus:
        return torch.exp(-losses)
    return (1 - focus * losses).clamp_min(0) ** (1 / focus)


class Objective(nn.Module):
    """Wraps the loss in a `forward` method, as DistributedDataParallel requires. The graph is not module state."""

    def __init__(self, model: ChainModel, penalty: Penalty | None, negatives: Graph) -> None:
        super().__init__()
        self.model = model
        self.negatives = negatives
        self.penalty = penalty
        batch_norms = [layer for layer in model.modules() if isinstance(layer, _BATCH_NORMS)]
        if not all(layer.track_running_stats for layer in batch_norms):
            raise InputError(
                "The controller has a BatchNorm layer without running statistics, so a relation's rules would depend "
                "on which other relations are in the batch. Give it track_running_stats=True, or use LayerNorm."
            )

    def forward(self, walk: AnyWalk) -> tuple[Tensor, Tensor]:
        """Return the losses [B] of the walk's queries, with the penalty and without it."""
        losses = self.model.loss_of(walk)
        if self.negatives.fact_count:
            (is_false,) = walk.upload(self._is_false)
            losses = torch.where(is_false, _losses_if_false(self.model, losses), losses)
        if self.penalty is None:
            return losses, losses.detach()
        return losses + self.penalty(walk), losses.detach()

    def _is_false(self, walk: Walk) -> Sequence[np.ndarray]:
        queries = walk.queries
        return [self.negatives.find_edges(queries.sources, queries.relations, queries.answers) >= 0]
