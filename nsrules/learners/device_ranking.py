"""Ranking with a saved rulebook or attention on a GPU. Only a few numbers per query are copied back to the host."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nsrules.backends.choice import queries_that_fit, walk_class
from nsrules.backends.walk import HopWalk
from nsrules.errors import InputError
from nsrules.evaluation import Ranks, rank_on_cpu
from nsrules.graph import Graph
from nsrules.graph.paths import Paths, operator_columns
from nsrules.graph.queries import Queries
from nsrules.graph.scores import NOT_FINITE
from nsrules.learners.drum.predictor import Attention
from nsrules.learners.signed_drum.rulebook import Rulebook
from nsrules.neural.drum import Drum
from nsrules.neural.neural_lp import NeuralLP
from nsrules.neural.signed_drum import Weights, evidence

_MAX_BATCH_SIZE = 256
_FLOATS_PER_CHAIN = 4  # two states at once, in double precision

BeginWalk = Callable[[Paths], HopWalk]  # starts the walk of the queries


class _Scored(NamedTuple):
    """A batch of queries, scored on the device."""

    walk: HopWalk
    scores: Tensor  # [B, N]
    evidence: Tensor  # [B, N] the part of the scores that comes from rules


def _attention_scores(attention: Attention, queries: Queries, begin: BeginWalk) -> _Scored:
    relations, places = np.unique(queries.relations, return_inverse=True)
    operators, memory = attention.weights(relations)
    walk = begin(Paths(attention.length))
    if memory is None:
        mass = Drum.scores(walk, walk.tensor(operators), None, walk.index(places), attention.normalize)
    else:
        mass = NeuralLP.scores(
            walk, walk.tensor(operators), walk.tensor(memory), walk.index(places), attention.normalize
        )
    return _Scored(walk, scores=mass, evidence=mass)


def _rulebook_scores(rulebook: Rulebook, queries: Queries, begin: BeginWalk) -> _Scored:
    relations, places = np.unique(queries.relations, return_inverse=True)
    arrays, vocabularies, paths = rulebook.weights(relations)
    walk = begin(paths)
    weights = Weights(*map(walk.tensor, arrays))
    if vocabularies is not None:
        weights = weights.by_operator(walk.index(operator_columns(walk.graph, vocabularies)))
    by_rules = evidence(walk, weights, walk.index(places)).scores()

    priors = walk.tensor(np.stack([rulebook.unreached(walk.graph, relation).values for relation in relations]))
    itself = walk.tensor([[rulebook.section(relation).itself] for relation in queries.relations])  # [B, 1]
    sources = walk.index(queries.sources)[:, None]
    scores = (by_rules + priors[walk.index(places)]).scatter_add(1, sources, itself)
    return _Scored(walk, scores, by_rules)


_SCORES_ON_A_DEVICE: dict[type, Callable[[Any, Queries, BeginWalk], _Scored]] = {
    Attention: _attention_scores,
    Rulebook: _rulebook_scores,
}


@dataclass(frozen=True)
class DeviceRanker:
    """A `Ranker` on a `HopWalk` backend. It falls back to the CPU kernels for other predictors, or out of memory."""

    backend: str
    device: torch.device

    def __call__(self, scorer: Any, graph: Graph, known: Graph, queries: Queries, job: str | None) -> Ranks:
        if type(scorer) not in _SCORES_ON_A_DEVICE or not len(queries):
            return rank_on_cpu(scorer, graph, known, queries, job)
        try:
            floats = _FLOATS_PER_CHAIN * scorer.max_rules()
            batch_size = queries_that_fit(self.backend, self.device, graph, floats, _MAX_BATCH_SIZE)
        except InputError:  # not even one query fits
            return rank_on_cpu(scorer, graph, known, queries, job)
        try:
            return self._rank(scorer, graph, known, queries, batch_size)
        except torch.OutOfMemoryError:  # the estimate was too low, or another program has taken the memory
            return rank_on_cpu(scorer, graph, known, queries, job)

    def _rank(self, scorer: Any, graph: Graph, known: Graph, queries: Queries, batch_size: int) -> Ranks:
        order = np.argsort(queries.relations, kind="stable")
        batches = (queries[order[first : first + batch_size]] for first in range(0, len(order), batch_size))
        counts = torch.cat([self._rank_batch(scorer, graph, known, batch) for batch in batches], dim=1)
        better, tied, reached, finite = counts.cpu().numpy()[:, order.argsort()]
        if not finite.all():
            raise InputError(NOT_FINITE)
        return Ranks(better, tied, reached > 0)

    @torch.no_grad()
    def _rank_batch(self, scorer: Any, graph: Graph, known: Graph, queries: Queries) -> Tensor:
        """Return [4, B]: the counts of better and tied candidates, and flags for a reached answer and finite scores."""
        unanswered = Queries.ask(queries.sources, queries.relations)

        def begin(paths: Paths) -> Any:
            return walk_class(self.backend, self.device)(graph, unanswered, paths, torch.float64, self.device)

        walk, scores, by_rules = _SCORES_ON_A_DEVICE[type(scorer)](scorer, unanswered, begin)
        answers = walk.index(queries.answers)
        finite = scores.isfinite().all(1)
        answer_scores = scores.gather(1, answers[:, None])  # [B, 1]
        reached = by_rules.gather(1, answers[:, None])[:, 0] != 0
        filtered = scores.masked_fill(walk.other_answers(known, answers), -torch.inf)
        better = (filtered > answer_scores).sum(1)
        tied = (filtered == answer_scores).sum(1)
        return torch.stack([better, tied, reached, finite])
