"""Checking the probabilities by counting."""

import numpy as np

from nsrules.commands.calibration import Calibration
from nsrules.commands.cases import draw_cases
from nsrules.commands.context import Context
from nsrules.commands.logistic import sigmoid
from nsrules.evaluation import sample_of

_BINS = 10
_LEAST_PROBABILITY = 0.01  # nearly all pairs lie below it, and would drown the others
_MOST_RELATIONS = 40
_QUERIES = 64  # for each relation
_SEED = 2**40  # which no relation's fit uses


def reliability(context: Context, calibration: Calibration) -> list[dict[str, float]]:
    """Bin a fresh sample of pairs by probability, and estimate each bin's pairs, mean probability and share stated."""
    rng = np.random.default_rng(_SEED)
    pairs = np.zeros(_BINS)
    expected = np.zeros(_BINS)
    stated = np.zeros(_BINS)
    for relation in sample_of(context.learned, _MOST_RELATIONS).tolist():
        cases = draw_cases(context, relation, _QUERIES, rng)
        probabilities = sigmoid(calibration.log_odds_of_scores(context, cases.facts, cases.scores))
        counts = np.where(probabilities >= _LEAST_PROBABILITY, cases.counts, 0)
        bins = np.minimum(probabilities * _BINS, _BINS - 1).astype(int)
        pairs += np.bincount(bins, counts, _BINS)
        expected += np.bincount(bins, counts * probabilities, _BINS)
        stated += np.bincount(bins, counts * cases.is_stated, _BINS)
    return [
        {
            "answers": round(pairs[number]),
            "probability": float(expected[number] / pairs[number]),
            "true": float(stated[number] / pairs[number]),
        }
        for number in np.flatnonzero(pairs)
    ]
