"""A reliability table of the probabilities. It shares no sampling code with the fit, so it can expose its bias."""

import math
from functools import partial

import numpy as np

from nsrules.evaluation import filtered_scores, fixed_sample
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.graph.steps import step_sources
from nsrules.predictors.context import Context, facts_asked
from nsrules.probability.calibration import Calibration
from nsrules.probability.logistic import sigmoid

_BINS = 10
_MIN_PROBABILITY = 0.01  # nearly all pairs lie below this, and would dominate the first bin
_MIN_LOG_ODDS = math.log(_MIN_PROBABILITY / (1 - _MIN_PROBABILITY))
_MAX_RELATIONS = 40
_TOTAL_SOURCES = 6000  # divided among the relations
_MAX_SOURCES = 300  # per relation
_MAX_SLOW_SOURCES = 50  # per relation, for a predictor that scores slowly
_PILOT_SIZE = 8  # entities
_LONG_SHORTLIST = 100  # pairs per entity
_MIN_SOURCE_RATIO = 0.5  # so a sample of tails has at most about twice the variance of a sample of heads
_SEED = 2**40  # differs from the seed of every relation's fit


def _shortlist(
    context: Context, calibration: Calibration, asked: int, sources: np.ndarray
) -> tuple[Queries, np.ndarray]:
    """Return the sources' unstated pairs that may reach the minimum probability, and their scores from this end."""
    upper_bound = calibration.upper_bound(context, asked)
    answers = []
    scores = []
    score = partial(context.predictor.score_above, upper_bound, _MIN_LOG_ODDS)
    for row, candidates in filtered_scores(score, context.graph, context.stated, Queries.ask(sources, asked)):
        values = candidates.dense()
        (unstated,) = (values > -np.inf).nonzero()
        answers.append(unstated[upper_bound.at(sources[row], unstated, values[unstated]) >= _MIN_LOG_ODDS])
        scores.append(values[answers[-1]])
    pairs = Queries.ask(sources.repeat([len(of_source) for of_source in answers]), asked, np.concatenate(answers))
    return pairs, np.concatenate(scores)


def _effective_sources(graph: Graph, operator: int) -> float:
    """Return the effective number of an operator's sources, weighted by their degrees (Kish's formula)."""
    _, degrees = step_sources(graph, operator)
    return degrees.sum() ** 2 / max(np.square(degrees, dtype=float).sum(), 1)


def _query_relation(context: Context, calibration: Calibration, relation: int, pilot: np.ndarray) -> int:
    """Return the relation, or its inverse if that rules out more pairs of the `pilot` entities.

    If a fit relies on the score from one end, the scores from the other end rule out hardly any pair. But a sample
    of tails is too noisy if a few tails have most of the facts.
    """
    inverse = context.graph.inverse(relation)
    if _effective_sources(context.stated, inverse) < _MIN_SOURCE_RATIO * _effective_sources(context.stated, relation):
        return relation
    from_heads, _ = _shortlist(context, calibration, relation, pilot)
    if len(from_heads) <= _LONG_SHORTLIST * len(pilot):
        return relation
    from_tails, _ = _shortlist(context, calibration, inverse, pilot)
    return inverse if len(from_tails) < len(from_heads) else relation


def _probabilities(
    context: Context, calibration: Calibration, asked: int, sources: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities of the sources' stated facts, and of their other pairs that may reach the minimum."""
    rows, answers = Queries.ask(sources, asked).other_answers(context.stated)
    stated = calibration.log_odds(context, facts_asked(context.graph, Queries.ask(sources[rows], asked, answers)))
    pairs, scores = _shortlist(context, calibration, asked, sources)
    return sigmoid(stated), sigmoid(calibration.log_odds_of_answers(context, pairs, scores, _MIN_LOG_ODDS))


def reliability(context: Context, calibration: Calibration) -> list[dict[str, float]]:
    """Bin every pair of a uniform sample of entities by its probability. A small graph is sampled whole.

    Returns each bin's number of pairs, scaled up to all entities, its mean probability and the share that is stated.
    """
    rng = np.random.default_rng(_SEED)
    entity_count = len(context.graph.entities)
    relations = fixed_sample(context.learned, _MAX_RELATIONS).tolist()
    max_sources = _MAX_SLOW_SOURCES if context.predictor.scores_slowly(context.graph) else _MAX_SOURCES
    source_count = min(entity_count, _TOTAL_SOURCES // len(relations), max_sources)
    pilot = fixed_sample(np.arange(entity_count), _PILOT_SIZE)  # independent of the sample, so it adds no bias
    pairs = np.zeros(_BINS)
    expected = np.zeros(_BINS)
    stated = np.zeros(_BINS)
    for relation in relations:
        sources = np.sort(rng.choice(entity_count, source_count, replace=False))
        asked = _query_relation(context, calibration, relation, pilot)
        of_stated, of_unstated = _probabilities(context, calibration, asked, sources)
        probabilities = np.concatenate([of_stated, of_unstated])
        is_counted = probabilities >= _MIN_PROBABILITY
        bins = np.minimum(probabilities * _BINS, _BINS - 1).astype(int)
        pairs += np.bincount(bins, is_counted, _BINS)
        expected += np.bincount(bins, is_counted * probabilities, _BINS)
        stated += np.bincount(bins[: len(of_stated)], is_counted[: len(of_stated)], _BINS)
    return [
        {
            "answers": round(pairs[number] * entity_count / source_count),
            "probability": float(expected[number] / pairs[number]),
            "true": float(stated[number] / pairs[number]),
        }
        for number in np.flatnonzero(pairs)
    ]
