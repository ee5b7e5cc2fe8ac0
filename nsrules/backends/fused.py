"""The `fused` backend on the CPU: autograd wrappers of the kernels, which run a whole model per query."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nsrules.backends.unsupported import FirstOrderOnly, KernelFunction, require_no_transforms
from nsrules.backends.walk import Walk
from nsrules.graph.negative_samples import NegativeSamples
from nsrules.kernels.chains.walker import QueryGradients, ReachedScores, Walker

Arrays = list[np.ndarray]  # a model's weights
FindLosses = Callable[[Arrays], tuple[np.ndarray, list[QueryGradients]]]
ListScores = Callable[[Arrays], Iterator[ReachedScores]]
Backpropagate = Callable[[Arrays, np.ndarray], list[QueryGradients]]  # also takes ∂L/∂scores


def _arrays(tensors: Sequence[Tensor]) -> Arrays:
    return [tensor.detach().numpy() for tensor in tensors]


def _weight_gradients(
    ctx: Any, by_query: list[QueryGradients], factors: np.ndarray, upstream: Tensor
) -> list[Tensor | None]:
    """Return each weight's gradient, Σ factor × a query's gradient. The order of the sum is independent of threads."""
    weights = ctx.saved_tensors
    gradients: list[Tensor | None] = [None] * len(weights)
    for index, weight in enumerate(weights):
        if not weight.requires_grad:
            continue
        gradient = torch.from_numpy(ctx.walker.weighted_sum(by_query[index], factors))
        if torch.is_grad_enabled():  # in a backward pass, this means create_graph=True
            gradient = FirstOrderOnly.apply(gradient, upstream, *weights)
        gradients[index] = gradient
    return gradients


class _Losses(KernelFunction):
    """The losses [B]. The kernel computes their gradients in the same pass, while the subgraph is still in cache."""

    @staticmethod
    def forward(ctx: Any, walker: Walker, find_losses: FindLosses, *weights: Tensor) -> Tensor:
        ctx.save_for_backward(*weights)
        ctx.walker = walker
        losses, ctx.by_query = find_losses(_arrays(weights))
        return torch.from_numpy(losses)

    @staticmethod
    def backward(ctx: Any, g_losses: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *_weight_gradients(ctx, ctx.by_query, g_losses.detach().numpy(), g_losses)


class _Scores(KernelFunction):
    """The scores [B, N], which are 0 for unreached entities. The backward pass recomputes the forward pass."""

    @staticmethod
    def forward(
        ctx: Any, walker: Walker, list_scores: ListScores, backpropagate: Backpropagate, *weights: Tensor
    ) -> Tensor:
        ctx.save_for_backward(*weights)
        ctx.walker = walker
        ctx.backpropagate = backpropagate
        scores = weights[0].new_zeros(walker.count, len(walker.graph.entities))
        for row, (entities, values) in zip(scores.numpy(), list_scores(_arrays(weights)), strict=True):
            row[entities] = values
        return scores

    @staticmethod
    def backward(ctx: Any, g_scores: Tensor) -> tuple[Tensor | None, ...]:
        by_query = ctx.backpropagate(_arrays(ctx.saved_tensors), g_scores.detach().numpy())
        return None, None, None, *_weight_gradients(ctx, by_query, np.ones(len(g_scores)), g_scores)


def _mass_weights(attention: Tensor, memory: Tensor | None) -> list[Tensor]:
    return [attention] if memory is None else [attention, memory]


def _launch_mass(launch: Callable, normalize: bool, weights: Arrays, *more: np.ndarray) -> Any:
    """Call a launcher of the mass kernel with the arrays of `_mass_weights`."""
    attention = weights[0]
    memory = weights[1] if len(weights) > 1 else None
    return launch(attention, memory, normalize, *more)


class FusedWalk(Walk):
    """A walk by the CPU kernels. Weights are given for U relations, and `places` [B] indexes them per query.

    `Walker` validates the queries.
    """

    def __post_init__(self) -> None:
        require_no_transforms(self.device)
        super().__post_init__()

    def mass_scores(self, attention: Tensor, memory: Tensor | None, places: Tensor, normalize: bool) -> Tensor:
        """Return DRUM's scores [B, N] or, with a memory, Neural-LP's."""
        walker = Walker(self.graph, self.without_relations(), self.paths, places.numpy())
        list_scores = partial(_launch_mass, walker.mass_scores, normalize)
        backpropagate = partial(_launch_mass, walker.mass_gradients, normalize)
        return _Scores.apply(walker, list_scores, backpropagate, *_mass_weights(attention, memory))

    def mass_losses(self, attention: Tensor, memory: Tensor | None, places: Tensor, normalize: bool) -> Tensor:
        """Return DRUM's losses [B] or, with a memory, Neural-LP's."""
        walker = Walker(self.graph, self.without_relations(), self.paths, places.numpy())
        find_losses = partial(_launch_mass, walker.mass_losses, normalize)
        return _Losses.apply(walker, find_losses, *_mass_weights(attention, memory))

    def signed_evidence(self, weights: Sequence[Tensor], places: Tensor, vocabularies: np.ndarray | None) -> Tensor:
        """Return signed DRUM's scores [B, N] without the prior. The last two `weights` are the prior's."""
        walker = Walker(self.graph, self.queries, self.paths, places.numpy(), vocabularies)
        *rule_weights, prior, itself = weights
        return _Scores.apply(
            walker, walker.signed_evidence, walker.signed_gradients, *rule_weights, prior.detach(), itself.detach()
        )

    def signed_losses(
        self,
        weights: Sequence[Tensor],
        places: Tensor,
        vocabularies: np.ndarray | None,
        sample: int | None,
        samples: NegativeSamples | None,
    ) -> Tensor:
        """Return signed DRUM's losses [B]. The unreached entities are estimated from `sample` groups, if given."""
        walker = Walker(self.graph, self.queries, self.paths, places.numpy(), vocabularies)
        return _Losses.apply(walker, partial(walker.signed_losses, group_count=sample, samples=samples), *weights)
