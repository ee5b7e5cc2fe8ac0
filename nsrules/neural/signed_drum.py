"""Signed DRUM: each chain is a rule whose evidence saturates, and counts for an answer or against it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nsrules.backends.walk import DenseWalk, Walk
from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.graph.paths import Paths, operator_columns
from nsrules.graph.queries import Queries
from nsrules.graph.rivals import draw_rivals
from nsrules.neural.base import ChainModel, by_step, require_answers
from nsrules.neural.controllers import ControllerChoice
from nsrules.neural.tables import Table


class Weights(NamedTuple):
    """Of U query relations. The V columns are the operators, or a vocabulary's and one for all others; then *stay*."""

    attention: Tensor  # [U, J, T, V]
    gain: Tensor  # [U, J] c
    weight: Tensor  # [U, J] w
    conditions: Tensor  # [U, J, T or 0, V − 1] the log of a factor on the mass of an entity that has the operator
    prior: Tensor  # [U, 2, V − 1] for having an operator, and for log(1 + degree)
    itself: Tensor  # [U] the prior's term for y = x

    def by_operator(self, walk: Walk, vocabularies: np.ndarray | None) -> "Weights":
        """With a column for each of the K operators."""
        if vocabularies is None:
            return self
        index = walk.index(operator_columns(walk.graph, vocabularies))[:, None, None]
        return self._replace(
            attention=self.attention.take_along_dim(index, dim=3),
            conditions=self.conditions.take_along_dim(index[..., :-1], dim=3),
            prior=self.prior.take_along_dim(index[:, 0, :, :-1], dim=2),
        )


def evidence(walk: DenseWalk, weights: Weights, places: Tensor) -> Tensor:
    """[B, N] Σ_j w_j · log(1 + c_j · p_j)."""
    state = walk.at_source.expand(-1, -1, weights.gain.shape[1])  # [N, B, J]
    conditions = weights.conditions.index_select(0, places)
    for t, attention in enumerate(by_step(weights.attention, places)):
        state = walk.hop(state, attention)
        if conditions.shape[2]:
            no_degrees = nn.functional.pad(conditions[:, :, t, None], (0, 0, 0, 1))
            state = state * walk.feature_sums(no_degrees).exp()
    w, c = weights.weight.index_select(0, places), weights.gain.index_select(0, places)
    return (w * torch.log1p(c * state)).sum(-1).T


def prior(walk: Walk, weights: Weights, places: Tensor) -> Tensor:
    """[B, N]."""
    by_degrees = walk.feature_sums(weights.prior.index_select(0, places)[:, None])[..., 0].T
    return by_degrees.scatter_add(1, walk.ends[:, :1], weights.itself.index_select(0, places)[:, None])


class SignedDrum(ChainModel):
    """score(y) = Σ_j w_j · log(1 + c_j · p_j(y)) + prior(y), where p_j(y) is the mass that chain j carries to y.

    The loss is a softmax cross-entropy over all entities, the query's other known answers left out.

    With thousands of relations, logits for every operator are too many. A `vocabulary` [Q, 2n] then lists n
    operators and their n inverses for each query relation, itself first, and its logits and prior are over those.
    With `conditions`, each step multiplies an entity's mass by a learned factor for each operator that the entity has.
    With a `sample`, the CPU's fused loss estimates the softmax's sum over unreached entities from that many groups.
    With `rivals`, the loss compares the answer with a sample of that many entities, drawn anew in training mode.
    With `focus` q, the loss −log p becomes (1 − p^q) / q, which is bounded, so hopeless queries pull less.
    """

    def __init__(
        self,
        relations: int,
        length: int = 3,
        rank: int = 8,
        controller: ControllerChoice = "table",
        *,
        damping: float = 0.5,
        no_return: bool = True,
        widest: int | None = None,
        conditions: bool = False,
        sample: int | None = None,
        rivals: int = 0,
        focus: float = 0.0,
        backend: str = "auto",
        asked: Sequence[int] | np.ndarray | None = None,
        vocabulary: np.ndarray | None = None,
    ) -> None:
        if widest and rivals:
            raise InputError("The settings widest and rivals are two ways to make walks cheaper. Use one of them.")
        named = 2 * relations if vocabulary is None else vocabulary.shape[1]
        super().__init__(relations, length, rank, controller, backend, asked, named + 1 + (vocabulary is not None))
        self.damping, self.no_return, self.vocabulary = damping, no_return, vocabulary
        self.widest, self.sample, self.rivals, self.focus = widest, sample, rivals, focus
        count, choices = len(self.asked), math.log(named)
        self.weight = nn.Parameter(torch.full((count, rank), 2 / rank))  # w
        # Even attention gives a path the mass (2R)^−T; c starts large enough for such a path to count.
        self.log_gain = nn.Parameter(torch.full((count, rank), 0.75 * min(length, 3) * choices + 2))  # log c
        self.prior: nn.Module = Table(count, (2 * named,), 0.0, shared=False)  # sharing it spoils new graphs
        self.conditions: nn.Module | None = Table(count, (rank, length * named), 0.0) if conditions else None
        self.itself = nn.Parameter(torch.zeros(count))  # the prior's term for y = x
        # What all relations learn together about themselves and their inverses: logits [J, T, 2], and prior terms.
        self.own_logits: nn.Parameter | None = nn.Parameter(torch.zeros(rank, length, 2))
        self.own_prior: nn.Parameter | None = nn.Parameter(torch.zeros(4))
        self.stay_bias = 0.5 * choices if length > 3 else 0.0  # long chains start out as mostly short rules
        self.named = named  # operators with a column of their own

    def _own_columns(self, rows: Tensor) -> Tensor:
        """[U, 2] of each query relation and its inverse."""
        own = torch.as_tensor(self.asked, device=rows.device)[rows] * (self.vocabulary is None)
        return torch.stack([own, own + self.named // 2], dim=1) % self.named

    def step_logits(self, rows: Tensor) -> Tensor:
        """[U, J, T, K] the controller's logits, with the model's own terms."""
        logits = self.logits(rows)[0]
        if self.own_logits is None:
            return logits
        places = nn.functional.pad(self._own_columns(rows), (0, 1), value=self.shape.operators - 1)
        terms = nn.functional.pad(self.own_logits, (0, 1), value=self.stay_bias).expand(len(rows), -1, -1, -1)
        return logits.scatter_add(-1, places[:, None, None].expand_as(terms), terms)

    def prior_weights(self, rows: Tensor) -> Tensor:
        """[U, 2 × named operators]."""
        if self.own_prior is None:
            return self.prior(rows)
        own = self._own_columns(rows)
        places = torch.cat([own, own + self.named], dim=1)
        return self.prior(rows).scatter_add(1, places, self.own_prior.expand(len(rows), -1))

    def features(self, rows: np.ndarray) -> np.ndarray:
        """[U, 2 × named operators] the feature of `Profiles` that each weight of the prior belongs to."""
        operators = np.tile(np.arange(self.named), (len(rows), 1)) if self.vocabulary is None else self.vocabulary[rows]
        return np.concatenate([operators, operators + 2 * self.relations], axis=1)

    @property
    def paths(self) -> Paths:
        return Paths(self.shape.length, self.damping, self.no_return, self.widest)

    def weights(self, rows: Tensor) -> Weights:
        attention = self.step_logits(rows).softmax(-1)
        conditions = attention.new_empty(len(rows), self.shape.rank, 0, self.named)
        if self.conditions is not None:
            conditions = self.conditions(rows).unflatten(2, (self.shape.length, self.named))
        by_operator = [conditions, self.prior_weights(rows).view(len(rows), 2, self.named)]
        if self.vocabulary is not None:  # neither looks at the other operators
            by_operator = [nn.functional.pad(weights, (0, 1)) for weights in by_operator]
        gain, weight, itself = (own.index_select(0, rows) for own in (self.log_gain, self.weight, self.itself))
        return Weights(attention, gain.exp(), weight, by_operator[0], by_operator[1], itself)

    def _prepare(self, queries: Queries) -> tuple[Weights, Tensor, np.ndarray | None]:
        rows, places = self.rows(queries.relations)
        if self.vocabulary is None:
            return self.weights(rows), places, None
        return self.weights(rows), places, self.vocabulary[self.asked.searchsorted(np.unique(queries.relations))]

    def _scores(self, walk: Any) -> Tensor:
        own, places, vocabularies = self._prepare(walk.queries)
        weights = own.by_operator(walk, vocabularies)
        if isinstance(walk, DenseWalk):
            return evidence(walk, weights, places) + prior(walk, weights, places)
        return walk.signed_evidence(own, places, vocabularies) + prior(walk, weights, places)

    def forward(self, graph: Graph, queries: Queries) -> Tensor:
        return self._scores(self.begin(graph, queries))

    def loss(self, graph: Graph, queries: Queries) -> Tensor:
        losses = self._cross_entropy(graph, queries)
        return torch.expm1(-self.focus * losses) / -self.focus if self.focus else losses

    def _cross_entropy(self, graph: Graph, queries: Queries) -> Tensor:
        require_answers(queries)
        walk = self.begin(graph, queries)
        rivals = None
        if self.rivals and graph.fact_count:
            rivals = draw_rivals(graph, queries, self.rivals, torch.rand((), device="cpu").item() * self.training)
        if not isinstance(walk, DenseWalk):
            return walk.signed_loss(*self._prepare(queries), self.sample, rivals)
        scores, answers = self._scores(walk), walk.ends[:, 1]
        if rivals:
            counts = torch.zeros_like(scores).scatter_add_(1, walk.index(rivals.entities), walk.tensor(rivals.counts))
            scores = scores + counts.scatter_(1, walk.ends, 1).log()
        scores = scores.masked_fill(walk.other_answers(graph, answers), -torch.inf)
        return nn.functional.cross_entropy(scores, answers, reduction="none")
