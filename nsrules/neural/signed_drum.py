"""Signed DRUM: each chain is a rule whose evidence saturates, and counts for or against an answer."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nsrules.backends.choice import AnyWalk
from nsrules.backends.softmax import cross_entropy, frontier_cross_entropy, over_samples
from nsrules.backends.sparse import SparseWalk
from nsrules.backends.states import FrontierState, State
from nsrules.backends.walk import FeatureSums, HopWalk, Walk
from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.graph.negative_samples import NegativeSamples, draw_negative_samples
from nsrules.graph.paths import Paths, operator_columns
from nsrules.graph.queries import Queries
from nsrules.neural.base import ChainModel, by_step
from nsrules.neural.controllers import ControllerChoice
from nsrules.neural.tables import ParameterTable


class Weights(NamedTuple):
    """The weights of U query relations.

    The V columns are one per operator (with a vocabulary: one per operator in it, and one for all others), then *stay*.
    """

    attention: Tensor  # [U, J, T, V]
    gain: Tensor  # [U, J] c
    weight: Tensor  # [U, J] w
    conditions: Tensor  # [U, J, T or 0, V − 1] log of the factor on the mass at an entity that has the operator
    prior: Tensor  # [U, 2, V − 1] for having an operator, and for log(1 + degree)
    itself: Tensor  # [U] the prior's term for y = x

    def by_operator(self, columns: Tensor) -> "Weights":
        """Return these weights with a column for each operator, given the `operator_columns` [U, K]."""
        index = columns[:, None, None]
        return self._replace(
            attention=self.attention.take_along_dim(index, dim=3),
            conditions=self.conditions.take_along_dim(index[..., :-1], dim=3),
            prior=self.prior.take_along_dim(index[:, 0, :, :-1], dim=2),
        )


def evidence(walk: HopWalk, weights: Weights, places: Tensor) -> State:
    """Return each chain's w_j · log(1 + c_j · p_j)."""
    conditions = by_step(weights.conditions, places)  # empty, or one per step
    state = walk.start(chains=weights.gain.shape[1])
    for t, attention in enumerate(by_step(weights.attention, places)):
        state = walk.hop(state, attention)
        if conditions:
            state = walk.conditioned(state, conditions[t])
    w = weights.weight.index_select(0, places)
    c = weights.gain.index_select(0, places)
    return state.times(c).log1p().times(w)


def prior(walk: Walk, weights: Weights, places: Tensor) -> FeatureSums:
    """Return each entity's prior: linear in its degree features, plus `itself` for the source."""
    as_one_chain = weights.prior.index_select(0, places)[:, None]
    by_degrees = walk.feature_sums(as_one_chain)
    at_source, at_answer = by_degrees.at_ends
    itself = weights.itself.index_select(0, places)[:, None]
    return by_degrees._replace(at_ends=torch.stack([at_source + itself, at_answer]))


class SignedDrum(ChainModel):
    """score(y) = Σ_j w_j · log(1 + c_j · p_j(y)) + prior(y), where p_j(y) is the mass that chain j carries to y.

    The loss is softmax cross-entropy over all entities, excluding the query's other known answers.

    - `vocabulary` [Q, 2n] is for graphs with thousands of relations, where logits for every operator would be too many.
      For each query relation it lists n operators, starting with itself, and then their inverses. The relation's logits
      and prior cover only those.
    - With `conditions`, each step multiplies an entity's mass by a learned factor per operator that the entity has. The
      CPU kernels have no gradients for conditions, so the sparse backend is used in their place.
    - With `sample`, the CPU kernels estimate the softmax's sum over unreached entities from that many sampled groups.
    - With `rivals`, the softmax runs over that many negative samples, which are resampled per call in training mode.
    - With `focus` q, the loss −log p becomes (1 − p^q) / q. This is bounded, so queries that the model cannot answer
      have smaller gradients.
    """

    own_operators: Tensor
    # A rulebook is read directly from the parameter tables.
    _not_overridable_if_saved = (
        *ChainModel._not_overridable_if_saved,
        "weights",
        "logits",
        "step_logits",
        "prior_weights",
    )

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
        if vocabulary is None:
            named = 2 * relations
            columns = named + 1  # and *stay*
        else:
            named = vocabulary.shape[-1]
            columns = named + 2  # and all other operators, and *stay*
        super().__init__(relations, length, rank, controller, backend, asked, columns)
        self.named = named  # the number of operators that have their own column
        self.vocabulary = vocabulary
        self._check_operators()
        self.damping = damping
        self.no_return = no_return
        self.widest = widest
        self.sample = sample
        self.rivals = rivals
        self.focus = focus
        self.register_buffer("own_operators", torch.tensor(self.asked), persistent=False)  # `asked`, on the device

        count = len(self.asked)
        log_choices = math.log(named)
        self.weight = nn.Parameter(torch.full((count, rank), 2 / rank))  # w
        # Uniform attention gives a path the mass (2R)^−T, and c starts large enough for such a path to matter.
        self.log_gain = nn.Parameter(torch.full((count, rank), 0.75 * min(length, 3) * log_choices + 2))  # log c
        self.prior: nn.Module = ParameterTable(
            count, (2 * named,), 0.0, shared=False
        )  # a shared part hurts on new graphs
        self.conditions: nn.Module | None = ParameterTable(count, (rank, length * named), 0.0) if conditions else None
        self.itself = nn.Parameter(torch.zeros(count))  # the prior's term for y = x
        # Terms shared by all query relations, for the relation itself and its inverse: logits [J, T, 2] and prior
        # weights.
        self.own_logits: nn.Parameter | None = nn.Parameter(torch.zeros(rank, length, 2))
        self.own_prior: nn.Parameter | None = nn.Parameter(torch.zeros(4))
        self.stay_bias = 0.5 * log_choices if length > 3 else 0.0  # biases long chains towards short rules

    def _check_operators(self) -> None:
        """Raise for ids that are not operators. Unlike the other models, this one uses query relations as operators."""
        last = 2 * self.relations - 1
        if self.asked.max() > last:
            raise InputError(f"Signed DRUM takes query relations from 0 to {last}, got {self.asked.max()} in asked.")
        vocabulary = self.vocabulary
        if vocabulary is None:
            return
        if vocabulary.shape != (len(self.asked), self.named) or vocabulary.min() < 0 or vocabulary.max() > last:
            raise InputError(
                f"A vocabulary needs a row of operators from 0 to {last} for each of the {len(self.asked)} in asked, "
                f"got shape {vocabulary.shape} with ids from {vocabulary.min()} to {vocabulary.max()}."
            )

    def _walk_class(self) -> type[AnyWalk]:
        walk_type = super()._walk_class()
        if self.conditions is not None and not issubclass(walk_type, HopWalk):
            return SparseWalk  # the CPU kernels have no gradients for conditions
        return walk_type

    def _index_ids(self) -> dict[str, np.ndarray]:
        vocabulary = np.empty(0) if self.vocabulary is None else self.vocabulary
        return {**super()._index_ids(), "vocabularies": vocabulary}

    def _own_columns(self, rows: Tensor) -> Tensor:
        """Return [U, 2] the columns of each query relation and of its inverse."""
        # A vocabulary lists its own relation first.
        own = self.own_operators[rows] if self.vocabulary is None else torch.zeros_like(rows)
        inverse = (own + self.named // 2) % self.named
        return torch.stack([own, inverse], dim=1)

    def step_logits(self, rows: Tensor) -> Tensor:
        """Return [U, J, T, V] the controller's logits for these `rows`, plus `own_logits` and `stay_bias`."""
        logits, _ = self.logits(rows)
        if self.own_logits is None:
            return logits
        stay_column = self.shape.operators - 1
        columns = nn.functional.pad(self._own_columns(rows), (0, 1), value=stay_column)  # [U, 3]
        terms = nn.functional.pad(self.own_logits, (0, 1), value=self.stay_bias)  # [J, T, 3]
        terms = terms.expand(len(rows), -1, -1, -1)
        return logits.scatter_add(-1, columns[:, None, None].expand_as(terms), terms)

    def prior_weights(self, rows: Tensor) -> Tensor:
        """Return [U, 2 × named] the prior's weights for these `rows`: for having each operator, then for its degree."""
        weights = self.prior(rows).to(self.anchor.dtype)  # under autocast, a factorised table gives half precision
        if self.own_prior is None:
            return weights
        own = self._own_columns(rows)
        columns = torch.cat([own, own + self.named], dim=1)
        return weights.scatter_add(1, columns, self.own_prior.expand(len(rows), -1))

    def features(self, rows: np.ndarray) -> np.ndarray:
        """Return [U, 2 × named] the feature of `Profiles` that each of the `prior_weights` belongs to."""
        operators = np.tile(np.arange(self.named), (len(rows), 1)) if self.vocabulary is None else self.vocabulary[rows]
        return np.concatenate([operators, operators + 2 * self.relations], axis=1)

    @property
    def paths(self) -> Paths:
        return Paths(self.shape.length, self.damping, self.no_return, self.widest)

    def weights(self, rows: Tensor) -> Weights:
        """Return the weights of the equation for the query relations in these `rows`."""
        attention = self.step_logits(rows).softmax(-1)
        if self.conditions is None:
            conditions = attention.new_empty(len(rows), self.shape.rank, 0, self.named)
        else:
            conditions = self.conditions(rows).to(attention.dtype).unflatten(2, (self.shape.length, self.named))
        prior_weights = self.prior_weights(rows).view(len(rows), 2, self.named)
        if self.vocabulary is not None:  # neither has a weight for the column of all other operators
            conditions = nn.functional.pad(conditions, (0, 1))
            prior_weights = nn.functional.pad(prior_weights, (0, 1))
        return Weights(
            attention=attention,
            gain=self.log_gain.index_select(0, rows).exp(),
            weight=self.weight.index_select(0, rows),
            conditions=conditions,
            prior=prior_weights,
            itself=self.itself.index_select(0, rows),
        )

    def _vocabularies(self, walk: Walk) -> np.ndarray | None:
        """Return [U, named] the vocabularies of the walk's rows, if the model has any."""
        if self.vocabulary is None:
            return None
        rows, _ = self._rows_on_host(walk)
        return self.vocabulary[rows]

    def _operator_columns(self, walk: Walk) -> Sequence[np.ndarray]:
        vocabularies = self._vocabularies(walk)
        return [] if vocabularies is None else [operator_columns(walk.graph, vocabularies)]

    def _by_operator(self, walk: Walk, weights: Weights) -> Weights:
        return weights if self.vocabulary is None else weights.by_operator(*walk.upload(self._operator_columns))

    @staticmethod
    def scores(walk: HopWalk, weights: Weights, places: Tensor) -> Tensor:
        """Compute the model's equation: scores [B, N].

        `weights` have a column for each operator, and `places` [B] gives each query's row in them.
        """
        return evidence(walk, weights, places).scores() + prior(walk, weights, places).scores()

    def forward(self, graph: Graph, queries: Queries, fact_weights: Tensor | None = None) -> Tensor:
        """Return the scores [B, N] of all entities for each of the `queries`, from walks on `graph`."""
        return self._scores_of(self.begin(graph, queries, fact_weights))

    def _scores_of(self, walk: AnyWalk) -> Tensor:
        rows, places = self._rows_of(walk)
        weights = self.weights(rows)
        by_operator = self._by_operator(walk, weights)
        if isinstance(walk, HopWalk):
            return self.scores(walk, by_operator, places)
        by_rules = walk.signed_evidence(weights, places, self._vocabularies(walk))
        return by_rules + prior(walk, by_operator, places).scores()

    def loss_of(self, walk: AnyWalk) -> Tensor:
        losses = self._cross_entropy_losses(walk)
        if self.focus:
            return torch.expm1(-self.focus * losses) / -self.focus
        return losses

    def _cross_entropy_losses(self, walk: AnyWalk) -> Tensor:
        if self._overrides("forward"):
            return self._cross_entropy(walk, self._call_forward(walk))
        if self._overrides("scores"):
            return self._cross_entropy(walk, self._scores_of(walk))
        rows, places = self._rows_of(walk)
        weights = self.weights(rows)
        if not isinstance(walk, HopWalk):
            samples = self._negative_samples(walk) if self.rivals else None
            return walk.signed_losses(weights, places, self._vocabularies(walk), self.sample, samples)

        by_operator = self._by_operator(walk, weights)
        by_rules = evidence(walk, by_operator, places)
        by_degrees = prior(walk, by_operator, places)
        if isinstance(by_rules, FrontierState) and not self.rivals:
            return frontier_cross_entropy(walk, by_rules, by_degrees)
        return self._cross_entropy(walk, by_rules.scores() + by_degrees.scores())

    def _cross_entropy(self, walk: Walk, scores: Tensor) -> Tensor:
        if self.rivals:
            scores = over_samples(walk, scores, *walk.upload(self._negative_samples))
        return cross_entropy(walk, scores)

    def _negative_samples(self, walk: Walk) -> NegativeSamples:
        shift = torch.rand((), device="cpu").item() if self.training else 0.0
        return draw_negative_samples(walk.graph, walk.queries, self.rivals, shift)
