"""The `fused` backend on the CPU: the kernels under autograd. They take a query through a whole model at once."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from nsrules.backends.walk import Walk
from nsrules.graph.rivals import Rivals
from nsrules.kernels.walker import QueryGradients, Walker


def _arrays(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    return [tensor.detach().numpy() for tensor in tensors]


def _by_relation(ctx: Any, gradients: list[QueryGradients], factors: np.ndarray) -> tuple[Tensor | None, ...]:
    """Σ factor × gradient over each relation's queries, in their order, whichever threads made them."""
    found: list[Tensor | None] = [None, None]
    for index, needed in enumerate(ctx.needs_input_grad[2:]):
        found.append(torch.from_numpy(ctx.walker.add_up(gradients[index], factors)) if needed else None)
    return tuple(found)


class _Losses(torch.autograd.Function):
    """The kernel finds the gradients along with the losses, while the walk is still in the cache."""

    @staticmethod
    def forward(ctx: Any, walker: Walker, run: Callable, *weights: Tensor) -> Tensor:
        ctx.save_for_backward(*weights)
        ctx.walker = walker
        losses, ctx.gradients = run(_arrays(weights))
        return torch.from_numpy(losses)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, g_losses: Tensor) -> tuple[Tensor | None, ...]:
        return _by_relation(ctx, ctx.gradients, g_losses.numpy())


class _Scores(torch.autograd.Function):
    """[B, N], with 0 for the entities out of reach. The backward pass walks again."""

    @staticmethod
    def forward(ctx: Any, walker: Walker, run: tuple[Callable, Callable], *weights: Tensor) -> Tensor:
        ctx.save_for_backward(*weights)
        ctx.walker = walker
        list_scores, ctx.pull_back = run
        scores = weights[0].new_zeros(walker.count, len(walker.graph.entities))
        for row, (entities, values) in zip(scores.numpy(), list_scores(_arrays(weights)), strict=True):
            row[entities] = values
        return scores

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, g_scores: Tensor) -> tuple[Tensor | None, ...]:
        gradients = ctx.pull_back(_arrays(ctx.saved_tensors), g_scores.numpy())
        return _by_relation(ctx, gradients, np.ones(len(g_scores)))


class FusedWalk(Walk):
    """Weights have a row for each of U relations, and `places` [B] gives each query's."""

    def mass(self, attention: Tensor, memory: Tensor | None, places: Tensor, normalize: bool, loss: bool) -> Tensor:
        """DRUM's or Neural-LP's losses [B], or its scores [B, N]."""
        walker = Walker(self.graph, self.queries, self.paths, places.numpy())

        def bound(launch: Callable) -> Callable:
            return lambda arrays, *more: launch(arrays[0], None if memory is None else arrays[1], normalize, *more)

        weights = [attention] if memory is None else [attention, memory]
        if loss:
            return _Losses.apply(walker, bound(walker.mass_losses), *weights)
        return _Scores.apply(walker, (bound(walker.mass_scores), bound(walker.mass_gradients)), *weights)

    def signed_loss(
        self,
        weights: Sequence[Tensor],
        places: Tensor,
        vocabularies: np.ndarray | None,
        sample: int | None,
        rivals: Rivals | None,
    ) -> Tensor:
        """[B]. With a `sample`, that many groups stand in for the entities out of reach."""
        walker = Walker(self.graph, self.queries, self.paths, places.numpy(), vocabularies)
        return _Losses.apply(walker, partial(walker.signed_losses, sample=sample, rivals=rivals), *weights)

    def signed_evidence(self, weights: Sequence[Tensor], places: Tensor, vocabularies: np.ndarray | None) -> Tensor:
        """[B, N] the scores without the prior, whose two weights come last."""
        walker = Walker(self.graph, self.queries, self.paths, places.numpy(), vocabularies)
        return _Scores.apply(
            walker,
            (walker.signed_evidence, walker.signed_gradients),
            *weights[:-2],
            *(weight.detach() for weight in weights[-2:]),
        )
