"""The loss of a query whose answer is known to be false, for any of the differentiable models.

Each is a function of the loss that the query would have if its answer were true, so every backend can train on it.
"""

import torch
from torch import Tensor, nn

from nsrules.neural.base import ChainModel
from nsrules.neural.signed_drum import SignedDrum

_SLACK = 0.01  # bounds the loss of a false answer that the model is sure of


def losses_if_false(model: ChainModel, losses: Tensor) -> Tensor:
    """Turn the `losses` [B] of true answers into those of false ones, which fall as the answers' scores do.

    Signed DRUM gives an answer a probability p, and pays −log(1 − p), which is known as unlikelihood training.
    The mass of DRUM and Neural-LP has no upper bound, so they pay log(1 + mass).
    """
    if not isinstance(model, SignedDrum):
        return nn.functional.softplus(-losses)
    return -torch.log1p(-_chances(losses, model.focus) / (1 + _SLACK))


def _chances(losses: Tensor, focus: float) -> Tensor:
    """Return p, given signed DRUM's loss: −log p, or (1 − p^q) / q with the focus q."""
    if not focus:
        return torch.exp(-losses)
    return (1 - focus * losses).clamp_min(0) ** (1 / focus)
