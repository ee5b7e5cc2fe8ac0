"""Ranking with a saved rulebook or attention on a backend's device. Only three numbers a query come back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nsrules.backends.choice import queries_that_fit, walk_class
from nsrules.errors import InputError
from nsrules.evaluation import Ranks, rank_here
from nsrules.graph import Graph
from nsrules.graph.paths import Paths
from nsrules.graph.queries import Queries
from nsrules.graph.scores import NOT_FINITE
from nsrules.neural.drum import Drum
from nsrules.neural.neural_lp import NeuralLP
from nsrules.neural.signed_drum import Weights, evidence
from nsrules.predictors.attention import Attention
from nsrules.predictors.rulebook.rulebook import Rulebook

_QUERIES = 256


@dataclass(frozen=True)
class DeviceRanker:
    backend: str
    device: torch.device

    def _scores(self, scorer: Rulebook | Attention, graph: Graph, queries: Queries) -> tuple[Any, Tensor, Tensor]:
        """The walk, its scores [B, N], and the part of them that comes from rules."""
        relations, places = np.unique(queries.relations, return_inverse=True)
        begin: Any = walk_class(self.backend, self.device)
        if isinstance(scorer, Attention):
            walk = begin(graph, queries, Paths(scorer.length), torch.float64, self.device)
            (a, b) = scorer.weights(relations)
            scores, memory = (Drum.scores, None) if b is None else (NeuralLP.scores, walk.tensor(b))
            mass = scores(walk, walk.tensor(a), memory, walk.index(places), scorer.normalize)  # type: ignore[arg-type]
            return walk, mass, mass
        weights, vocabularies, paths = scorer.weights(relations)
        walk = begin(graph, queries, paths, torch.float64, self.device)
        by_rules = evidence(
            walk, Weights(*map(walk.tensor, weights)).by_operator(walk, vocabularies), walk.index(places)
        )
        prior = walk.tensor(np.stack([scorer.unreached(graph, relation).values for relation in relations]))
        itself = walk.tensor([[scorer.section(relation).itself] for relation in queries.relations])
        return walk, (by_rules + prior[walk.index(places)]).scatter_add(1, walk.ends[:, :1], itself), by_rules

    @torch.no_grad()
    def __call__(self, scorer: Any, graph: Graph, known: Graph, queries: Queries, job: str | None) -> Ranks:
        if not isinstance(scorer, Rulebook | Attention) or not len(queries):
            return rank_here(scorer, graph, known, queries, job)
        chains = scorer.most_rules()
        numbers = 4 * chains  # in doubles; two states at once
        size = queries_that_fit(self.backend, self.device, graph, numbers, _QUERIES)
        order, parts = np.argsort(queries.relations, kind="stable"), []
        for first in range(0, len(order), size):
            some = queries[order[first : first + size]]
            walk, scores, by_rules = self._scores(scorer, graph, Queries.ask(some.sources, some.relations))
            answers = walk.index(some.answers)[:, None]
            own, finite = scores.gather(1, answers), scores.isfinite().all(1)
            scores = scores.masked_fill(walk.other_answers(known, answers[:, 0]), -torch.inf)
            reached = by_rules.gather(1, answers)[:, 0] != 0
            parts.append(torch.stack([(scores > own).sum(1), (scores == own).sum(1), reached, finite]))
        better, tied, reached_any, all_finite = torch.cat(parts, dim=1).cpu().numpy()[:, order.argsort()]
        if not all_finite.all():
            raise InputError(NOT_FINITE)
        return Ranks(better, tied, reached_any > 0)
