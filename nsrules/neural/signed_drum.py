"""Signed DRUM: each chain is a rule whose evidence saturates, and counts for an answer or against it."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from nsrules.graph import Graph
from nsrules.hop.walk import Prior, State, Walk
from nsrules.neural.base import ChainModel, by_step, require_answers
from nsrules.neural.controllers import ControllerChoice
from nsrules.neural.tables import Table
from nsrules.profiles import hidden_features
from nsrules.queries import Queries


class SignedDrum(ChainModel):
    """score(y) = Σ_j w_j · log(1 + c_j · p_j(y)) + prior(y), where p_j(y) is the mass that chain j carries to y.

    The loss is a softmax cross-entropy over all entities, the query's other known answers left out.

    With thousands of relations, logits for every operator are too many. A `vocabulary` [Q, 2n] then lists n
    operators and their n inverses for each query relation, itself first, and its logits and prior are over those.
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
        backend: str = "auto",
        asked: Sequence[int] | np.ndarray | None = None,
        vocabulary: np.ndarray | None = None,
    ) -> None:
        named = 2 * relations if vocabulary is None else vocabulary.shape[1]
        super().__init__(relations, length, rank, controller, backend, asked, named + 1 + (vocabulary is not None))
        self.damping, self.no_return, self.vocabulary = damping, no_return, vocabulary
        count, choices = len(self.asked), math.log(named)
        self.weight = nn.Parameter(torch.full((count, rank), 2 / rank))  # w
        # Even attention gives a path the mass (2R)^−T; c starts large enough for such a path to count.
        self.log_gain = nn.Parameter(torch.full((count, rank), 0.75 * min(length, 3) * choices + 2))  # log c
        self.prior: nn.Module = Table(count, (2 * named,), 0.0)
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

    def _read_out(self, graph: Graph, queries: Queries) -> tuple[Walk, State, Prior]:
        rows, places = self.rows(queries.relations)
        vocabulary = None if self.vocabulary is None else self.vocabulary[self.asked.searchsorted(queries.relations)]
        walk = self.begin(graph, queries, damping=self.damping, no_return=self.no_return, vocabulary=vocabulary)
        own = rows[places]  # [B]
        state = walk.start(self.shape.rank)
        for attention in by_step(self.step_logits(rows).softmax(-1), places):
            state = walk.hop(state, attention)
        evidence = walk.saturate(state, self.log_gain.index_select(0, own).exp(), self.weight.index_select(0, own))

        weights = self.prior_weights(rows)
        if self.vocabulary is not None:
            features = self.features(self.asked.searchsorted(np.unique(queries.relations)))
            weights = weights.new_zeros(len(rows), 2 * graph.stay).scatter(1, walk.index(features), weights)
        # The prior must see the degrees after hiding, or the answer's degree would give it away.
        features, changes = hidden_features(graph, queries)
        touched = weights.index_select(0, places).gather(1, walk.index(features).flatten(1))
        ends = (touched.view(changes.shape) * walk.tensor(changes)).sum(1)
        ends = ends + nn.functional.pad(self.itself.index_select(0, own)[:, None], (0, 1))
        return walk, evidence, Prior(weights, places, ends)

    def forward(self, graph: Graph, queries: Queries) -> Tensor:
        walk, evidence, prior = self._read_out(graph, queries)
        return walk.scores(evidence, prior)

    def loss(self, graph: Graph, queries: Queries) -> Tensor:
        require_answers(queries)
        walk, evidence, prior = self._read_out(graph, queries)
        return walk.cross_entropy(evidence, prior)
