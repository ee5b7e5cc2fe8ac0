"""The `fused` backend on the CPU: the kernels under autograd. They take a query through a whole model at once."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from nsrules.backends.walk import Walk
from nsrules.graph.rivals import Rivals
from nsrules.kernels.mass import LIST, LOSS, PULL
from nsrules.kernels.walker import Walker, from_lanes

# (weights, job, ∂L/∂scores) to the listing, and for each query its loss and its gradient by each weight
Run = Callable[[list[np.ndarray], int, np.ndarray | None], tuple[Iterator[tuple[np.ndarray, ...]], list[np.ndarray]]]


def _arrays(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    return [tensor.detach().numpy() for tensor in tensors]


def _by_relation(ctx: Any, gradients: list[np.ndarray], factors: np.ndarray) -> tuple[Tensor | None, ...]:
    """Σ factor × gradient over each relation's queries, in their order, whichever threads made them."""
    found: list[Tensor | None] = [None, None]
    for weight, by_query, needed in zip(ctx.saved_tensors, gradients, ctx.needs_input_grad[2:], strict=False):
        sums = ctx.walker.add_up(by_query, factors, weight.shape[0]) if needed else None
        if sums is not None and sums.ndim > weight.dim():
            sums = from_lanes(sums, weight.shape[1])
        found.append(None if sums is None else torch.from_numpy(sums))
    return tuple(found)


class _Losses(torch.autograd.Function):
    """The kernel finds the gradients along with the losses, while the walk is still in the cache."""

    @staticmethod
    def forward(ctx: Any, walker: Walker, run: Run, *weights: Tensor) -> Tensor:
        ctx.save_for_backward(*weights)
        ctx.walker, (losses, *ctx.gradients) = walker, run(_arrays(weights), LOSS, None)[1]
        return torch.from_numpy(losses)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, g_losses: Tensor) -> tuple[Tensor | None, ...]:
        return _by_relation(ctx, ctx.gradients, g_losses.numpy())


class _Scores(torch.autograd.Function):
    """[B, N], with 0 for the entities out of reach. The backward pass walks again."""

    @staticmethod
    def forward(ctx: Any, walker: Walker, run: Run, *weights: Tensor) -> Tensor:
        ctx.save_for_backward(*weights)
        ctx.walker, ctx.run = walker, run
        scores = weights[0].new_zeros(walker.count, len(walker.graph.entities))
        for row, (entities, values) in zip(scores.numpy(), run(_arrays(weights), LIST, None)[0], strict=True):
            row[entities] = values
        return scores

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, g_scores: Tensor) -> tuple[Tensor | None, ...]:
        gradients = ctx.run(_arrays(ctx.saved_tensors), PULL, g_scores.numpy())[1][1:]
        return _by_relation(ctx, gradients, np.ones(len(g_scores)))


class FusedWalk(Walk):
    """Weights have a row for each of U relations, and `places` [B] gives each query's."""

    def mass(self, attention: Tensor, memory: Tensor | None, places: Tensor, normalize: bool, loss: bool) -> Tensor:
        """DRUM's or Neural-LP's losses [B], or its scores [B, N]."""
        walker = Walker(self.graph, self.queries, self.paths, places.numpy())

        def run(weights: list[np.ndarray], job: int, given: np.ndarray | None) -> Any:
            listing, (losses, _, *gradients) = walker.mass(weights[0], [*weights, None][1], normalize, job, given)
            return listing, [losses, *gradients]

        weights = [attention] if memory is None else [attention, memory]
        return (_Losses if loss else _Scores).apply(walker, run, *weights)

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
        return _Losses.apply(walker, partial(walker.signed, sample=sample, rivals=rivals), *weights)

    def signed_evidence(self, weights: Sequence[Tensor], places: Tensor, vocabularies: np.ndarray | None) -> Tensor:
        """[B, N] the scores without the prior, whose two weights come last."""
        walker = Walker(self.graph, self.queries, self.paths, places.numpy(), vocabularies)
        return _Scores.apply(walker, walker.signed, *weights[:-2], *(weight.detach() for weight in weights[-2:]))
