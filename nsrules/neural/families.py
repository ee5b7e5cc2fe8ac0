"""The model of plain rules as a PyTorch module: fixed bodies, grouped in families that each share one logarithm."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.steps import Feature, reverse


class Constant(NamedTuple):
    """A rule with constants, by ids: if one end has a `step` to the entity `target`, the other end is `answer`."""

    variable: int  # the tested end: 0 for X, and 1 for Y
    step: int
    target: int
    answer: int
    through: int | None = None  # if given, the test is of the neighbours that this step leads to
    at_least: int = 1  # neighbours


class _VisibleGraph:
    """A graph as each of B queries sees it, without the facts that it hides."""

    def __init__(self, graph: Graph, queries: Queries, like: Tensor) -> None:
        self.graph = graph
        self.like = like
        hidden = queries.hidden_fans(graph).edges  # [B, H, 2]
        rows, _, _ = np.nonzero(hidden != NONE)
        self.visible = like.new_ones(len(queries), len(graph.keys))  # [B, E]
        self.visible[self.index(rows), self.index(hidden[hidden != NONE])] = 0
        self.start = nn.functional.one_hot(self.index(queries.sources), len(graph.entities)).to(like.dtype)

    def index(self, ids: np.ndarray) -> Tensor:
        """Return ids as a tensor on the module's device."""
        return torch.tensor(ids, dtype=torch.int64, device=self.like.device)

    def edges(self, step: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the sources and targets of a step's edges, and [B, edges] which queries see them."""
        if not 0 <= step <= self.graph.stay:
            raise InputError(f"A step on this graph is a number from 0 to {self.graph.stay}, not {step}.")
        chosen = np.flatnonzero((self.graph.operators == step) | (step == self.graph.stay))
        visible = self.visible[:, self.index(chosen)]
        return self.index(self.graph.sources[chosen]), self.index(self.graph.targets[chosen]), visible

    def sum_by_entity(self, entities: Tensor, amounts: Tensor) -> Tensor:
        """Return [B, N] the sums of `amounts` [B, edges], grouped by each edge's entity in `entities`."""
        return torch.zeros_like(self.start).index_add(1, entities, amounts)

    def mass(self, body: Body, widest: int | None) -> Tensor:
        """Return [B, N] the sum over the body's paths from each source of the product of their edges' values."""
        state = self.start
        for depth, step in enumerate(body):
            sources, targets, visible = self.edges(step)
            leaving = self.sum_by_entity(sources, visible)[:, sources]
            arriving = self.sum_by_entity(targets, visible)[:, targets]
            values = visible * (leaving * arriving).clamp_min(1).rsqrt()
            # `widest` forbids a path to pass through a hub, but it may start or end at one.
            if widest and depth > 0:
                values = values * (leaving <= widest)
            if widest and depth < len(body) - 1:
                values = values * (arriving <= widest)
            state = self.sum_by_entity(targets, state[:, sources] * values)
        return state

    def feature(self, feature: Feature) -> Tensor:
        """Return [B, N] a feature of every entity."""
        sources, _, visible = self.edges(feature.step)
        degrees = self.sum_by_entity(sources, visible)
        return degrees.log1p() if feature.counts else degrees.clamp_max(1)

    def _only(self, entity: int) -> Tensor:
        """Return [B, N] ones at one entity."""
        if not 0 <= entity < len(self.graph.entities):
            raise InputError(f"An entity of this graph is from 0 to {len(self.graph.entities) - 1}, not {entity}.")
        return torch.zeros_like(self.start).index_fill(1, self.index(np.array([entity])), 1)

    def _steps_into(self, step: int, marked: Tensor) -> Tensor:
        """Return [B, N] how many of each entity's edges of a step lead to a `marked` [B, N] entity."""
        sources, targets, visible = self.edges(step)
        return self.sum_by_entity(sources, visible * marked[:, targets])

    def fires(self, rule: Constant, asks_x: Tensor) -> Tensor:
        """Return [B, N] whether a rule with constants fires for each query's source and each candidate."""
        counts = self._steps_into(rule.step, self._only(rule.target))
        if rule.through is not None:
            counts = self._steps_into(rule.through, counts)
        tested = (counts >= rule.at_least).to(counts.dtype)
        named = self._only(rule.answer)
        tests_the_source = (asks_x == rule.variable)[:, None]
        of_sources = torch.where(tests_the_source, tested, named)
        of_candidates = torch.where(tests_the_source, named, tested)
        return (self.start * of_sources).sum(1, keepdim=True) * of_candidates


class Families(nn.Module):
    """score(x, y) = Σ_g w_g · log(1 + Σ_b c[b, g] · m_b(x, y)) + prior_X(x) + prior_Y(y) + itself · [x = y].

    The module models one relation, and its M `bodies` lead from X to Y. `membership` [M, G] gives each body's families.
    Both priors are linear in the same P `features`. No path passes through a segment of more than `widest` edges.
    Each of the `constants` adds its `constant_weight` where it fires. Without any, the module lacks that parameter.
    """

    membership: Tensor

    def __init__(
        self,
        bodies: Sequence[Body],
        membership: np.ndarray,
        features: Sequence[Feature],
        widest: int | None = None,
        constants: Sequence[Constant] = (),
    ) -> None:
        super().__init__()
        if not bodies or not features or np.ndim(membership) != 2 or len(membership) != len(bodies):
            raise InputError("Families needs at least one body and one feature, and a row of membership for each body.")
        if any(rule.variable not in (0, 1) for rule in constants):
            raise InputError("The variable of a rule with constants is 0 for X, or 1 for Y.")
        self.bodies = list(bodies)
        self.features = list(features)
        self.widest = widest
        self.constants = list(constants)
        self.register_buffer("membership", torch.tensor(membership, dtype=torch.bool))
        self.log_gain = nn.Parameter(torch.zeros(self.membership.shape))  # log c
        self.weight = nn.Parameter(torch.ones(self.membership.shape[1]))  # w
        self.prior = nn.Parameter(torch.zeros(2, len(features)))  # for Y, and for X
        self.itself = nn.Parameter(torch.zeros(()))
        if self.constants:
            self.constant_weight = nn.Parameter(torch.zeros(len(self.constants)))

    def forward(self, graph: Graph, queries: Queries) -> Tensor:
        """Return the scores [B, N]. A query relation of R or more asks for X, and any other for Y."""
        queries = queries.on(graph)
        queries.check(graph)
        view = _VisibleGraph(graph, queries, self.weight)
        ends = view.index(queries.relations >= len(graph.relations))  # [B] the prior's row for the asked variable

        forwards = torch.stack([view.mass(body, self.widest) for body in self.bodies], dim=-1)  # [B, N, M]
        backwards = torch.stack([view.mass(reverse(graph, body), self.widest) for body in self.bodies], dim=-1)
        masses = torch.where(ends[:, None, None] == 1, backwards, forwards)
        evidence = torch.log1p(masses @ (self.log_gain.exp() * self.membership)) @ self.weight
        if self.constants:
            fires = torch.stack([view.fires(rule, ends) for rule in self.constants], dim=-1)  # [B, N, C]
            evidence = evidence + fires @ self.constant_weight

        features = torch.stack([view.feature(feature) for feature in self.features], dim=-1)  # [B, N, P]
        of_candidates = (features * self.prior[ends, None]).sum(-1)
        of_source = (view.start[..., None] * features * self.prior[1 - ends, None]).sum((1, 2))
        return evidence + of_candidates + of_source[:, None] + self.itself * view.start

    def loss(self, graph: Graph, queries: Queries, targets: Tensor | None = None) -> Tensor:
        """Return [B] the cross-entropy of `targets` [B, N], by default the answers, without other known answers."""
        if NONE in queries.answers:
            raise InputError("A loss needs an answer for every query.")
        scores = self(graph, queries)
        is_other_answer = np.zeros(scores.shape, bool)
        is_other_answer[queries.other_answers(graph)] = True
        left_out = torch.tensor(is_other_answer, device=scores.device)
        log_probabilities = scores.masked_fill(left_out, -torch.inf).log_softmax(1).masked_fill(left_out, 0)
        if targets is None:
            return -log_probabilities.gather(1, torch.tensor(queries.answers[:, None], device=scores.device))[:, 0]
        return -(targets * log_probabilities).sum(1)
