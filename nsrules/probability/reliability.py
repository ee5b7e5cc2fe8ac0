"""A reliability table of the probabilities. It shares no sampling code with the fit, so it can expose its bias."""

import math

import numpy as np

from nsrules.evaluation import fixed_sample
from nsrules.graph.queries import Queries
from nsrules.predictors.context import Context, facts_asked
from nsrules.probability.calibration import Calibration
from nsrules.probability.logistic import sigmoid

_BINS = 10
_MIN_PROBABILITY = 0.01  # nearly all pairs lie below this, and would dominate the first bin
_MAX_RELATIONS = 40
_TOTAL_HEADS = 6000  # divided among the relations
_MAX_HEADS = 300  # per relation
_MAX_SLOW_HEADS = 50  # per relation, for a predictor that scores slowly
_SEED = 2**40  # differs from the seed of every relation's fit


def _probabilities(
    context: Context, calibration: Calibration, relation: int, heads: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities of the heads' stated facts, and of their other pairs that may reach the minimum."""
    graph = context.graph
    min_log_odds = math.log(_MIN_PROBABILITY / (1 - _MIN_PROBABILITY))
    queries = Queries.ask(heads, relation)
    rows, tails = queries.other_answers(context.stated)
    stated = calibration.log_odds(context, facts_asked(graph, Queries.ask(heads[rows], relation, tails)))

    upper_bound = calibration.upper_bound(context, relation)
    answers = []
    scores = []
    for row, candidates in context.candidates(queries):
        values = candidates.dense()
        (unstated,) = (values > -np.inf).nonzero()
        answers.append(unstated[upper_bound.at(heads[row], unstated, values[unstated]) >= min_log_odds])
        scores.append(values[answers[-1]])
    pairs = Queries.ask(heads.repeat([len(of_head) for of_head in answers]), relation, np.concatenate(answers))
    return sigmoid(stated), sigmoid(
        calibration.log_odds_of_answers(context, pairs, np.concatenate(scores), min_log_odds)
    )


def reliability(context: Context, calibration: Calibration) -> list[dict[str, float]]:
    """Bin every pair of a uniform sample of heads by its probability. On a small graph the sample is all heads.

    Returns each bin's number of pairs, scaled up to all heads, its mean probability and the share that is stated.
    """
    rng = np.random.default_rng(_SEED)
    entity_count = len(context.graph.entities)
    relations = fixed_sample(context.learned, _MAX_RELATIONS).tolist()
    max_heads = _MAX_SLOW_HEADS if context.predictor.scores_slowly(context.graph) else _MAX_HEADS
    head_count = min(entity_count, _TOTAL_HEADS // len(relations), max_heads)
    pairs = np.zeros(_BINS)
    expected = np.zeros(_BINS)
    stated = np.zeros(_BINS)
    for relation in relations:
        heads = np.sort(rng.choice(entity_count, head_count, replace=False))
        of_stated, of_unstated = _probabilities(context, calibration, relation, heads)
        probabilities = np.concatenate([of_stated, of_unstated])
        is_counted = probabilities >= _MIN_PROBABILITY
        bins = np.minimum(probabilities * _BINS, _BINS - 1).astype(int)
        pairs += np.bincount(bins, is_counted, _BINS)
        expected += np.bincount(bins, is_counted * probabilities, _BINS)
        stated += np.bincount(bins[: len(of_stated)], is_counted[: len(of_stated)], _BINS)
    return [
        {
            "answers": round(pairs[number] * entity_count / head_count),
            "probability": float(expected[number] / pairs[number]),
            "true": float(stated[number] / pairs[number]),
        }
        for number in np.flatnonzero(pairs)
    ]
