"""Checking the probabilities by counting. This shares no sampling with the fit, so it can show that sampler's bias."""

import math

import numpy as np

from nsrules.evaluation import sample_of
from nsrules.graph.queries import Queries
from nsrules.predictors.context import Context, facts_asked
from nsrules.probability.calibration import Calibration
from nsrules.probability.logistic import sigmoid

_BINS = 10
_LEAST_PROBABILITY = 0.01  # nearly all pairs lie below it, and would drown the others
_MOST_RELATIONS = 40
_TOTAL_HEADS = 6000  # which the relations share
_MOST_HEADS = 300  # for one relation
_MOST_SLOW_HEADS = 50  # the same, for a predictor that scores slowly
_SEED = 2**40  # which no relation's fit uses


def _probabilities(
    context: Context, calibration: Calibration, relation: int, heads: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities of the heads' stated facts, and of all their other pairs that may reach the least."""
    graph = context.graph
    least = math.log(_LEAST_PROBABILITY / (1 - _LEAST_PROBABILITY))
    queries = Queries.ask(heads, relation)
    rows, tails = queries.other_answers(context.stated)
    stated = calibration.log_odds(context, facts_asked(graph, Queries.ask(heads[rows], relation, tails)))

    ceiling = calibration.ceiling(context, relation)
    answers = []
    scores = []
    for row, candidates in context.candidates(queries):
        values = candidates.dense()
        (unstated,) = (values > -np.inf).nonzero()
        answers.append(unstated[ceiling.at(heads[row], unstated, values[unstated]) >= least])
        scores.append(values[answers[-1]])
    pairs = Queries.ask(heads.repeat([len(of_head) for of_head in answers]), relation, np.concatenate(answers))
    return sigmoid(stated), sigmoid(calibration.log_odds_of_answers(context, pairs, np.concatenate(scores), least))


def reliability(context: Context, calibration: Calibration) -> list[dict[str, float]]:
    """Bin every pair of a uniform sample of heads by its probability. On a small graph the sample is all heads.

    Returns each bin's number of pairs, scaled up to all heads, its mean probability and the share that is stated.
    """
    rng = np.random.default_rng(_SEED)
    entity_count = len(context.graph.entities)
    relations = sample_of(context.learned, _MOST_RELATIONS).tolist()
    most_heads = _MOST_SLOW_HEADS if context.predictor.scores_slowly(context.graph) else _MOST_HEADS
    head_count = min(entity_count, _TOTAL_HEADS // len(relations), most_heads)
    pairs = np.zeros(_BINS)
    expected = np.zeros(_BINS)
    stated = np.zeros(_BINS)
    for relation in relations:
        heads = np.sort(rng.choice(entity_count, head_count, replace=False))
        of_stated, of_unstated = _probabilities(context, calibration, relation, heads)
        probabilities = np.concatenate([of_stated, of_unstated])
        is_counted = probabilities >= _LEAST_PROBABILITY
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
