"""Signed DRUM's loss: softmax cross-entropy over all entities, excluding the query's other known answers."""

import numpy as np
import torch
from torch import Tensor, nn

from nsrules.backends.states import FrontierState, scatter_sum
from nsrules.backends.walk import FeatureSums, Walk


def over_samples(walk: Walk, scores: Tensor, entities: Tensor, counts: Tensor) -> Tensor:
    """Return scores [B, N] whose softmax runs over only the negative samples `entities`, weighted by their `counts`."""
    by_entity = torch.zeros_like(scores).scatter_add_(1, entities, counts)
    by_entity.scatter_(1, walk.ends, 1)  # the source and the answer count once, whether sampled or not
    return scores + by_entity.log()


def cross_entropy(walk: Walk, scores: Tensor) -> Tensor:
    """Return [B] −log softmax(scores [B, N])[answer]."""
    answers = walk.ends[:, 1]
    scores = scores.masked_fill(walk.other_answers(walk.graph, answers), -torch.inf)
    return nn.functional.cross_entropy(scores, answers, reduction="none")


def frontier_cross_entropy(walk: Walk, evidence: FrontierState, prior: FeatureSums) -> Tensor:
    """Return `cross_entropy` of the scores evidence + prior, without a pass over all entities.

    An unreached entity's score is the prior of its group, so each group is one term, multiplied by its number of
    unreached members. These are counted in integers, which avoids floating-point cancellation.
    """
    frontier = evidence.frontier
    count = frontier.query_count
    queries = torch.arange(count, device=walk.device)
    sources, answers = walk.ends.T
    by_group = prior.by_group.flatten()  # [G × B], since the prior has one chain
    at_source, at_answer = prior.at_ends.squeeze(2)

    def group_cells(queries: Tensor, entities: Tensor) -> Tensor:
        return prior.groups.index_select(0, entities) * count + queries

    # The reached (query, entity) pairs.
    reached_cells = group_cells(frontier.queries, frontier.entities)
    source_places, _ = frontier.find(queries, sources)
    reached = evidence.mass.sum(0) + by_group.index_select(0, reached_cells)
    reached = reached.index_add(0, source_places, at_source)

    # The query's answer gets a separate term, and its other known answers are masked.
    answer_scores = evidence.scores_at(answers) + by_group.index_select(0, group_cells(queries, answers))
    answer_scores = answer_scores + at_answer + at_source.where(sources == answers, 0)
    own_answers = np.arange(count), walk.queries.answers
    known_queries, known_entities = walk.index(np.hstack([own_answers, walk.queries.other_answers(walk.graph)]))
    known_places, is_reached = frontier.find(known_queries, known_entities)
    reached = reached.masked_fill(scatter_sum(is_reached.long(), known_places, len(frontier)) > 0, -torch.inf)

    # All other entities, by group.
    members = prior.sizes.repeat_interleave(count)
    members = members - scatter_sum(torch.ones_like(reached_cells), reached_cells, len(members))
    members = members - scatter_sum((~is_reached).long(), group_cells(known_queries, known_entities), len(members))
    unreached = (by_group + members.clamp_min(1).to(walk.dtype).log()).masked_fill(members == 0, -torch.inf)

    others = torch.cat([unreached.view(len(prior.sizes), count), answer_scores[None]])  # [G + 1, B]
    return _log_sum_exp(others, reached, frontier.queries) - answer_scores


def _log_sum_exp(columns: Tensor, listed: Tensor, queries: Tensor) -> Tensor:
    """Return [B] log Σ exp over each query's column of `columns` [G, B] and its part of `listed` [P]."""
    maxima = columns.detach().amax(0).scatter_reduce(0, queries, listed.detach(), "amax")
    exponentials = (listed - maxima.index_select(0, queries)).exp()
    sums = (columns - maxima).exp().sum(0) + scatter_sum(exponentials, queries, len(maxima))
    return maxima + sums.log()
