"""Fitting one relation's probability. A probability of 0.8 means that 80% of such triples are in the graph.

The fit is a logistic regression of the stated facts, each scored with itself hidden, against the unstated pairs. That
needs no held-out facts. It depends on the model and the relation alone, so it is the same whenever it is made.
"""

from dataclasses import dataclass

import numpy as np

from nsrules.graph.steps import facts_of
from nsrules.predictors.context import Context
from nsrules.probability.features import features_of
from nsrules.probability.logistic import NO_CAP, Features, Logistic
from nsrules.probability.negative_sampling import draw_sample

_TOTAL_QUERIES = 12_000  # which the relations share
_QUERIES_PER_ROOT = 2.5  # of a relation's number of facts, so that one of 10,000 facts gets the most
_FEWEST_QUERIES, _MOST_QUERIES = 32, 256  # for one relation
_SLOW_QUERIES = 64  # the same, for a predictor that scores slowly
_ABOUT_ONE = 1.2  # answers, on average, for an entity that has any
# Quantiles of the stated facts' scores. The graph lacks some share of even the best pairs, so the log-odds level off.
# Where any one of several rules is enough, they do so far below the median.
_KNOTS = (0.1, 0.5)
_UNCLIPPED = 1e9  # beyond any score; JSON has no infinity


@dataclass(frozen=True)
class RelationFit:
    """One relation's probability, and what verdicts compare it with. A list of two is for tails, then heads."""

    logistic: Logistic
    highest_logits: list[float]  # scores are clipped to these, so that `complete` can bound one that it has not seen
    arbitrary: float  # the log-odds of a pair of which nothing is known
    typical: float  # the median log-odds of the stated facts
    typical_logits: list[float]  # the medians of their scores, as logits
    one_answer: list[bool]  # whether a query has about one answer

    def log_odds(self, features: Features) -> np.ndarray:
        """Return the log-odds of each row of `features_of`."""
        return self.logistic.log_odds(_clipped(features, self.highest_logits))


def _clipped(features: Features, highest_logits: list[float]) -> Features:
    return features._replace(rising=np.minimum(features.rising, highest_logits))


def _median(values: np.ndarray) -> float:
    return float(np.median(values)) if len(values) else 0.0


def query_count(context: Context, relation: int) -> int:
    """Give a relation an equal share of the queries, or more if it is large."""
    if context.predictor.scores_slowly(context.graph):
        return _SLOW_QUERIES
    by_size = _QUERIES_PER_ROOT * len(facts_of(context.graph, relation)) ** 0.5
    return int(np.clip(max(_TOTAL_QUERIES / len(context.learned), by_size), _FEWEST_QUERIES, _MOST_QUERIES))


def fit_relation(context: Context, relation: int) -> RelationFit:
    """Fit one relation's probability on the graph of the context."""
    stated = facts_of(context.graph, relation)
    one_answer = [len(stated) <= _ABOUT_ONE * len(np.unique(sources)) for sources in stated[:, ::2].T]
    single_ends = np.flatnonzero(one_answer).tolist()
    has_one_score = context.predictor.same_from_both_ends
    if not has_one_score:
        single_ends = single_ends[:1]
    rng = np.random.default_rng(relation)
    sample = draw_sample(context, relation, query_count(context, relation), single_ends, rng)
    stated_logits = context.predictor.logits(sample.scores[sample.is_stated])

    highest_logits = [_UNCLIPPED]
    if not has_one_score:
        highest_logits = stated_logits.max(axis=0, initial=-NO_CAP).tolist()
        # While a query's answer is hidden, its wrong answers can be scored from its own end alone. So the fit must do
        # without the other end's score, and clips it to a constant.
        for end in single_ends:
            highest_logits[1 - end] = -NO_CAP

    features = _clipped(features_of(context, sample.facts, sample.scores, sample.hidden), highest_logits)
    weights = sample.counts / sample.counts[sample.is_stated].max(initial=1)  # the ridge is relative to a sampled fact
    logistic = Logistic.fit(features, sample.is_stated, weights, _KNOTS)
    logistic = logistic.capped(features, sample.is_stated, weights)
    return RelationFit(
        logistic=logistic,
        highest_logits=highest_logits,
        arbitrary=float(np.log((len(stated) + 0.5) / (len(context.graph.entities) ** 2 - len(stated) + 0.5))),
        typical=_median(logistic.log_odds(features)[sample.is_stated]),
        typical_logits=[_median(of_one_end) for of_one_end in stated_logits.T],
        one_answer=one_answer,
    )
