"""Sampling negatives by a teacher's scores, with importance weights that estimate the denominator of any softmax.

There are two stages, and both use systematic sampling with probability proportional to size. The first samples a few
of the entities that the teacher's paths do not reach, so that the cost per query does not grow with their number.
The second samples the negatives from those and from the reached entities.
"""

import math
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.scores import Scores, Unreached
from nsrules.kernels.runtime.compiling import helper, kernel, unsigned

TEMPERATURE = 2.0  # of the softmax over the teacher's scores, which flattens the sampling distribution
# The expected numbers of negatives sampled by the teacher's scores, uniformly, and among the source's neighbours.
# The last two groups provide examples of what the teacher rules out.
_BY_SCORE, _UNIFORM, _NEIGHBOURS = 30, 8, 6
_BEST_UNREACHED, _SAMPLED_UNREACHED = 24, 24  # the first stage keeps the best by prior, and samples among the rest
_MIN_EXPONENT = -60.0


class ScoredSample(NamedTuple):
    """Sampled entities, with the teacher's scores and the number of entities that each one represents."""

    entities: np.ndarray
    scores: np.ndarray
    counts: np.ndarray


class _PriorSampler(NamedTuple):
    """The scores of the entities when no path reaches them, and the first stage's sampling distribution."""

    scores: np.ndarray  # [N]
    best: np.ndarray  # the entities with the highest priors, which are always candidates
    cumulative: np.ndarray  # [N + 1] the cumulative inclusion probabilities of the other entities


class _SampledQuery(NamedTuple):
    source: int
    answer: int
    known: np.ndarray  # the other true answers, which must not be sampled
    neighbours: np.ndarray  # of the source
    offsets: np.ndarray  # [2] uniform in [0, 1): the random start of each stage


class _NegativeScratch(NamedTuple):
    """Arrays that are reused from one query to the next."""

    slots: np.ndarray  # [N] each entity's index in `candidates`, plus 1; all 0 between queries
    candidates: ScoredSample
    probabilities: np.ndarray  # [N] each candidate's inclusion probability
    cumulative: np.ndarray  # [N + 1] their cumulative sum
    chosen: np.ndarray  # the indices that `_systematic_sample` returns


@helper
def _systematic_sample(cumulative: np.ndarray, count: int, offset: float, chosen: np.ndarray) -> int:
    """Sample among `count` items, write their indices to `chosen`, and return how many were chosen.

    `cumulative` [count + 1] is the cumulative sum of the inclusion probabilities. Item i is chosen for each of the
    points offset, offset + 1, ... that falls in [cumulative[i], cumulative[i + 1]).
    """
    size = 0
    point = offset
    while point < cumulative[count]:
        low = 0
        high = count
        while high - low > 1:
            middle = (low + high) // 2
            if cumulative[middle] <= point:
                low = middle
            else:
                high = middle
        chosen[size] = low
        size += 1
        point += 1
    return size


@helper
def _add_candidate(
    prior: _PriorSampler, entity: int, count: float, slots: np.ndarray, candidates: ScoredSample, size: int
) -> int:
    """Append an entity, scored by its prior, unless it is a candidate already. Returns the new number of candidates."""
    if slots[entity]:
        return size
    candidates.entities[size] = entity
    candidates.scores[size] = prior.scores[entity]
    candidates.counts[size] = count
    slots[entity] = size + 1
    return size + 1


@helper
def _add_unreached(prior: _PriorSampler, query: _SampledQuery, scratch: _NegativeScratch, size: int) -> int:
    """Append the answer, the best entities by prior, and a sample of the others. Returns the number of candidates."""
    slots, candidates = scratch.slots, scratch.candidates
    size = _add_candidate(prior, query.answer, 1.0, slots, candidates, size)
    for entity in prior.best:
        size = _add_candidate(prior, entity, 1.0, slots, candidates, size)
    for i in range(_systematic_sample(prior.cumulative, len(prior.scores), query.offsets[0], scratch.chosen)):
        entity = scratch.chosen[i]
        probability = prior.cumulative[entity + 1] - prior.cumulative[entity]
        size = _add_candidate(prior, entity, max(1 / probability, 1.0), slots, candidates, size)
    return size


@helper
def _set_probabilities(
    candidates: ScoredSample, size: int, answer_slot: int, entity_count: int, probabilities: np.ndarray
) -> float:
    """Set the candidates' inclusion probabilities from their scores and counts. Returns the maximum score."""
    max_score = -np.inf
    for i in range(unsigned(size)):
        max_score = max(max_score, candidates.scores[i])
    total = 1e-30
    for i in range(unsigned(size)):
        exponent = max((candidates.scores[i] - max_score) / TEMPERATURE, _MIN_EXPONENT)
        probabilities[i] = candidates.counts[i] * math.exp(np.float32(exponent)) * (i != unsigned(answer_slot))
        total += probabilities[i]
    scale = _BY_SCORE / total
    for _ in range(2):  # probabilities are capped at 1, so redistribute the excess
        total = 0.0
        for i in range(unsigned(size)):
            total += min(scale * probabilities[i], 1.0)
        scale *= _BY_SCORE / max(total, 1.0)
    for i in range(unsigned(size)):
        probabilities[i] = scale * probabilities[i] + candidates.counts[i] * (_UNIFORM / entity_count)
    return max_score


@kernel
def _sample(
    entities: np.ndarray,
    scores: np.ndarray,
    prior: _PriorSampler,
    query: _SampledQuery,
    scratch: _NegativeScratch,
    out: ScoredSample,
) -> int:
    """Write the answer and then its negative samples to `out`, and return the number of rows."""
    slots, candidates, probabilities, cumulative, chosen = scratch
    for i in range(unsigned(len(entities))):
        candidates.entities[i] = entities[i]
        candidates.scores[i] = scores[i]
        candidates.counts[i] = 1
        slots[entities[i]] = i + 1
    size = _add_candidate(prior, query.source, 1.0, slots, candidates, len(entities))
    size = _add_unreached(prior, query, scratch, size)
    for entity in query.known:
        if slots[entity] and entity != query.answer:
            candidates.scores[slots[entity] - 1] = -np.inf

    answer_slot = slots[query.answer] - 1
    max_score = _set_probabilities(candidates, size, answer_slot, len(slots), probabilities)
    for entity in query.neighbours:
        if slots[entity]:
            probabilities[slots[entity] - 1] += _NEIGHBOURS / len(query.neighbours)
    probabilities[slots[query.source] - 1] = 1

    for i in range(size):
        slots[candidates.entities[i]] = 0
        is_excluded = i == answer_slot or candidates.scores[i] == -np.inf
        probabilities[i] = 0.0 if is_excluded else min(probabilities[i], 1.0)
        cumulative[i + 1] = cumulative[i] + probabilities[i]

    out.entities[0] = query.answer
    out.scores[0] = candidates.scores[answer_slot] - max_score
    out.counts[0] = 1
    taken = 1 + _systematic_sample(cumulative, size, 1 - query.offsets[1], chosen)
    for row in range(1, taken):
        i = chosen[row - 1]
        out.entities[row] = candidates.entities[i]
        out.scores[row] = candidates.scores[i] - max_score
        out.counts[row] = candidates.counts[i] / probabilities[i]
    return taken


def _empty_sample(size: int) -> ScoredSample:
    return ScoredSample(np.empty(size, np.int64), np.empty(size), np.empty(size))


class NegativeSampler:
    """Samples negatives for the queries of one relation, which share the scores of the unreached entities."""

    def __init__(self, graph: Graph, unreached: Unreached, rng: np.random.Generator) -> None:
        count = len(graph.entities)
        if len(unreached.values) != count:
            raise ValueError(f"Expected a score for each of the graph's {count} entities.")
        self.graph = graph
        self.rng = rng
        scores = unreached.at(np.arange(count))
        best = np.array(unreached.best(_BEST_UNREACHED), np.int64)
        softmax_terms = np.exp((scores - scores.max()) / TEMPERATURE)
        probabilities = softmax_terms / softmax_terms.sum() + 1 / count
        probabilities[best] = 0
        probabilities *= _SAMPLED_UNREACHED / max(probabilities.sum(), 1e-300)
        self.prior = _PriorSampler(scores, best, np.concatenate([[0], probabilities.cumsum()]))
        self.scratch = _NegativeScratch(
            slots=np.zeros(count, np.int32),
            candidates=_empty_sample(count),
            probabilities=np.empty(count),
            cumulative=np.zeros(count + 1),
            chosen=np.empty(max(count, _SAMPLED_UNREACHED) + 1, np.int64),
        )
        self.out = _empty_sample(count)

    def sample(self, scores: Scores, source: int, answer: int, known: np.ndarray) -> ScoredSample:
        """Return the answer followed by its negative samples, which exclude the `known` answers.

        The scores are shifted so that the best candidate has 0.
        """
        neighbours = self.graph.targets[self.graph.starts[source] : self.graph.starts[source + 1]]
        query = _SampledQuery(source, answer, known, neighbours, self.rng.random(2))
        taken = _sample(scores.entities, scores.values, self.prior, query, self.scratch, self.out)
        return ScoredSample._make(column[:taken].copy() for column in self.out)
