"""Sampling a query's rivals by a teacher's scores, so that their counts estimate the sum of any softmax.

Both stages are systematic sampling with probability proportional to size. The first draws a few of the entities that
the teacher's paths do not reach, so a query's cost does not grow with their number. The second draws the rivals.
"""

import math
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.scores import Scores, Unreached
from nsrules.kernels.runtime.compiling import helper, kernel, unsigned

TEMPERATURE = 2.0  # rivals are drawn by a softmax this much flatter than the teacher's
# How many rivals are drawn by the teacher's scores, from all entities alike, and from the source's neighbours.
# The last two kinds show what the teacher rules out.
_LIKELY, _ARBITRARY, _NEIGHBOURS = 30, 8, 6
_BEST_UNREACHED, _DRAWN_UNREACHED = 24, 24
_LEAST_EXPONENT = -60.0


class Sample(NamedTuple):
    """Some entities, with the teacher's scores and how many entities each stands for."""

    entities: np.ndarray
    scores: np.ndarray
    counts: np.ndarray


class _Prior(NamedTuple):
    """What the entities score where no path reaches them."""

    scores: np.ndarray  # [N]
    best: np.ndarray  # these are always among the candidates
    running: np.ndarray  # [N + 1] the running sum of the others' chances of being drawn


class _Asked(NamedTuple):
    source: int
    answer: int
    known: np.ndarray  # the other true answers, which are no rivals
    neighbours: np.ndarray  # of the source
    offsets: np.ndarray  # [2] from 0 to 1: where each stage's evenly spaced points begin


class _SamplerScratch(NamedTuple):
    """Arrays that are reused from one query to the next."""

    places: np.ndarray  # [N] each entity's index in `candidates`, plus 1; all 0 between queries
    candidates: Sample
    chances: np.ndarray  # [N] each candidate's inclusion probability
    running: np.ndarray  # [N + 1] their cumulative sum
    chosen: np.ndarray  # the indices that `_systematic_sample` returns


@helper
def _systematic_sample(running: np.ndarray, count: int, offset: float, chosen: np.ndarray) -> int:
    """Sample among `count` items, write their indices to `chosen`, and return how many were chosen.

    `running` [count + 1] is the cumulative sum of the inclusion probabilities. Item i is chosen for each of the points
    offset, offset + 1, ... that falls in [running[i], running[i + 1]).
    """
    size = 0
    point = offset
    while point < running[count]:
        low = 0
        high = count
        while high - low > 1:
            middle = (low + high) // 2
            if running[middle] <= point:
                low = middle
            else:
                high = middle
        chosen[size] = low
        size += 1
        point += 1
    return size


@helper
def _add(prior: _Prior, entity: int, count: float, places: np.ndarray, candidates: Sample, size: int) -> int:
    """List an entity with its prior, unless it is listed already. Returns the new size of the list."""
    if places[entity]:
        return size
    candidates.entities[size] = entity
    candidates.scores[size] = prior.scores[entity]
    candidates.counts[size] = count
    places[entity] = size + 1
    return size + 1


@helper
def _add_unreached(prior: _Prior, asked: _Asked, scratch: _SamplerScratch, size: int) -> int:
    """List the answer, the best entities by the prior, and a sample of the others. Returns the new size."""
    places, candidates = scratch.places, scratch.candidates
    size = _add(prior, asked.answer, 1.0, places, candidates, size)
    for entity in prior.best:
        size = _add(prior, entity, 1.0, places, candidates, size)
    for i in range(_systematic_sample(prior.running, len(prior.scores), asked.offsets[0], scratch.chosen)):
        entity = scratch.chosen[i]
        chance = prior.running[entity + 1] - prior.running[entity]
        size = _add(prior, entity, max(1 / chance, 1.0), places, candidates, size)
    return size


@helper
def _chances(candidates: Sample, size: int, own: int, entity_count: int, chances: np.ndarray) -> float:
    """Fill in each candidate's chance by its score and by its count. `own` is the answer's. Returns the top score."""
    peak = -np.inf
    for i in range(unsigned(size)):
        peak = max(peak, candidates.scores[i])
    total = 1e-30
    for i in range(unsigned(size)):
        exponent = max((candidates.scores[i] - peak) / TEMPERATURE, _LEAST_EXPONENT)
        chances[i] = candidates.counts[i] * math.exp(np.float32(exponent)) * (i != unsigned(own))
        total += chances[i]
    scale = _LIKELY / total
    for _ in range(2):  # what the certain ones cannot use goes to the others
        total = 0.0
        for i in range(unsigned(size)):
            total += min(scale * chances[i], 1.0)
        scale *= _LIKELY / max(total, 1.0)
    for i in range(unsigned(size)):
        chances[i] = scale * chances[i] + candidates.counts[i] * (_ARBITRARY / entity_count)
    return peak


@kernel
def _sample(
    entities: np.ndarray, scores: np.ndarray, prior: _Prior, asked: _Asked, scratch: _SamplerScratch, out: Sample
) -> int:
    """Write the answer and its rivals to `out`, and return their number."""
    places, candidates, chances, running, chosen = scratch
    for i in range(unsigned(len(entities))):
        candidates.entities[i] = entities[i]
        candidates.scores[i] = scores[i]
        candidates.counts[i] = 1
        places[entities[i]] = i + 1
    size = _add(prior, asked.source, 1.0, places, candidates, len(entities))
    size = _add_unreached(prior, asked, scratch, size)
    for entity in asked.known:
        if places[entity] and entity != asked.answer:
            candidates.scores[places[entity] - 1] = -np.inf

    own = places[asked.answer] - 1
    peak = _chances(candidates, size, own, len(places), chances)
    for entity in asked.neighbours:
        if places[entity]:
            chances[places[entity] - 1] += _NEIGHBOURS / len(asked.neighbours)
    chances[places[asked.source] - 1] = 1

    for i in range(size):
        places[candidates.entities[i]] = 0
        is_excluded = i == own or candidates.scores[i] == -np.inf
        chances[i] = 0.0 if is_excluded else min(chances[i], 1.0)
        running[i + 1] = running[i] + chances[i]

    out.entities[0] = asked.answer
    out.scores[0] = candidates.scores[own] - peak
    out.counts[0] = 1
    taken = 1 + _systematic_sample(running, size, 1 - asked.offsets[1], chosen)
    for row in range(1, taken):
        i = chosen[row - 1]
        out.entities[row] = candidates.entities[i]
        out.scores[row] = candidates.scores[i] - peak
        out.counts[row] = candidates.counts[i] / chances[i]
    return taken


def _empty_sample(size: int) -> Sample:
    return Sample(np.empty(size, np.int64), np.empty(size), np.empty(size))


class NegativeSampler:
    """Samples for the queries of one relation, which share the scores of the entities that no path reaches."""

    def __init__(self, graph: Graph, unreached: Unreached, rng: np.random.Generator) -> None:
        count = len(graph.entities)
        if len(unreached.values) != count:
            raise ValueError(f"Expected a score for each of the graph's {count} entities.")
        self.graph = graph
        self.rng = rng
        scores = unreached.at(np.arange(count))
        best = np.array(unreached.best(_BEST_UNREACHED), np.int64)
        likely = np.exp((scores - scores.max()) / TEMPERATURE)
        chances = likely / likely.sum() + 1 / count
        chances[best] = 0
        chances *= _DRAWN_UNREACHED / max(chances.sum(), 1e-300)
        self.prior = _Prior(scores, best, np.concatenate([[0], chances.cumsum()]))
        self.scratch = _SamplerScratch(
            places=np.zeros(count, np.int32),
            candidates=_empty_sample(count),
            chances=np.empty(count),
            running=np.zeros(count + 1),
            chosen=np.empty(max(count, _DRAWN_UNREACHED) + 1, np.int64),
        )
        self.out = _empty_sample(count)

    def sample(self, scores: Scores, source: int, answer: int, known: np.ndarray) -> Sample:
        """Return the answer and then its rivals, their scores less the highest. The `known` answers are no rivals."""
        neighbours = self.graph.targets[self.graph.starts[source] : self.graph.starts[source + 1]]
        asked = _Asked(source, answer, known, neighbours, self.rng.random(2))
        taken = _sample(scores.entities, scores.values, self.prior, asked, self.scratch, self.out)
        return Sample(self.out.entities[:taken].copy(), self.out.scores[:taken].copy(), self.out.counts[:taken].copy())
