"""The `fused` backend on the CPU: the kernels under autograd, over the reached (query, entity) pairs alone."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from nsrules.hop.frontier import Frontier
from nsrules.hop.walk import Prior, State, Walk
from nsrules.profiles import Profiles


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [np.ascontiguousarray(tensor.detach().numpy()) for tensor in tensors]


class _Hop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, state: Tensor, attention: Tensor, frontier: Frontier, step: int) -> Tensor:
        ctx.save_for_backward(state, attention)
        ctx.frontier, ctx.step = frontier, step
        return torch.from_numpy(frontier.hop(step, *_arrays(state, attention)))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, g_out: Tensor) -> tuple[Tensor | None, ...]:
        gradients = ctx.frontier.hop_backward(ctx.step, *_arrays(*ctx.saved_tensors, g_out))
        return *map(torch.from_numpy, gradients), None, None


class _Saturate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, state: Tensor, gain: Tensor, weight: Tensor, frontier: Frontier) -> Tensor:
        ctx.save_for_backward(state, gain, weight)
        ctx.frontier = frontier
        return torch.from_numpy(frontier.saturate(*_arrays(state, gain, weight)))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, g_evidence: Tensor) -> tuple[Tensor | None, ...]:
        return *map(torch.from_numpy, ctx.frontier.saturate_backward(*_arrays(*ctx.saved_tensors, g_evidence))), None


class _GroupPrior(torch.autograd.Function):
    """[U, 4R] weights to [U, G] scores, through the constant sparse features."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, features: Any) -> Tensor:
        ctx.features = features
        return torch.from_numpy(features @ weights.detach().numpy().T).T

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, g_scores: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(ctx.features.T @ g_scores.numpy().T).T, None


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, evidence: Tensor, prior: Tensor, rows: Tensor, frontier: Frontier) -> Tensor:
        losses, g_evidence, g_prior = frontier.cross_entropy(*_arrays(evidence, prior, rows))
        ctx.save_for_backward(torch.from_numpy(g_evidence), torch.from_numpy(g_prior), rows)
        ctx.sizes, ctx.prior_shape = frontier.sizes[-1], prior.shape
        return torch.from_numpy(losses)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, g_losses: Tensor) -> tuple[Tensor | None, ...]:
        g_evidence, g_prior, rows = ctx.saved_tensors
        g_evidence = g_evidence * torch.from_numpy(np.repeat(g_losses.numpy(), ctx.sizes))
        return (
            g_evidence,
            g_prior.new_zeros(ctx.prior_shape).index_add_(0, rows, g_prior * g_losses[:, None]),
            None,
            None,
        )


class FusedWalk(Walk):
    @cached_property
    def frontier(self) -> Frontier:
        dtype = {torch.float32: np.float32, torch.float64: np.float64}[self.dtype]
        return Frontier(self.graph, self.queries, self.length, self.damping, self.no_return, dtype, self.vocabulary)

    def _owners(self, state: State) -> Tensor:
        return self.index(self.frontier.owners(state.step))

    def start(self, chains: int) -> State:
        return State(0, self.tensor(self.frontier.start(chains)))

    def hop(self, state: State, attention: Tensor) -> State:
        return State(state.step + 1, _Hop.apply(state.mass, attention.contiguous(), self.frontier, state.step))

    def blend(self, states: Sequence[State], weights: Tensor) -> State:
        step, mass = self.scale(states[-1], weights[..., -1])
        for i, state in enumerate(states[:-1]):
            rows = self.index(self.frontier.rows_at(state.step, step))
            mass = mass.index_add(0, rows, self.scale(state, weights[..., i]).mass)
        return State(step, mass)

    def total(self, state: State) -> Tensor:
        owners = self._owners(state)[:, None].expand_as(state.mass)
        return state.mass.new_zeros(len(self.queries), state.mass.shape[1]).scatter_add(0, owners, state.mass)

    def scale(self, state: State, factors: Tensor) -> State:
        return State(state.step, state.mass * factors.gather(0, self._owners(state)[:, None].expand_as(state.mass)))

    def saturate(self, state: State, gain: Tensor, weight: Tensor) -> State:
        return State(state.step, _Saturate.apply(state.mass, gain, weight, self.frontier)[:, None])

    def _with_prior(self, read_out: State, prior: Prior) -> tuple[Tensor, Tensor]:
        """The read-out [P] with the terms of the two ends added, and the prior of each group [U, G]."""
        frontier = self.frontier
        ends = self.index(np.stack([frontier.offsets[-1, :-1], frontier.answer_rows], axis=1).ravel())
        features = self.graph.derived(
            ("features", frontier.dtype), lambda: Profiles.of(self.graph).features.astype(frontier.dtype)
        )
        return read_out.mass.view(-1).index_add(0, ends, prior.ends.flatten()), _GroupPrior.apply(
            prior.weights, features
        )

    def scores(self, read_out: State, prior: Prior | None = None) -> Tensor:
        if prior is None:
            listed = read_out.mass.view(-1)
            scores = listed.new_zeros(len(self.queries), len(self.graph.entities))
        else:
            listed, by_group = self._with_prior(read_out, prior)
            scores = by_group[prior.rows][:, self.index(Profiles.of(self.graph).groups)]
        return scores.flatten().index_add(0, self.index(self.frontier.cells), listed).view(scores.shape)

    def at_answers(self, read_out: State) -> Tensor:
        return read_out.mass.view(-1).index_select(0, self.index(self.frontier.answer_rows))

    def cross_entropy(self, read_out: State, prior: Prior) -> Tensor:
        return _CrossEntropy.apply(*self._with_prior(read_out, prior), prior.rows, self.frontier)
