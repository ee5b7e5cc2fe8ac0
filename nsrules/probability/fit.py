"""Fitting one relation's probability. A probability of 0.8 means that 80% of the triples with this score are stated.

In this package a *logit* is a model's score on the scale of its own softmax, and *log-odds* are what the fit returns.

The fit is a logistic regression of the stated facts, each scored with itself hidden, against the unstated pairs, so it
needs no held-out facts. It depends only on the model and the relation, and not on when it is computed.
"""

from dataclasses import dataclass

import numpy as np

from nsrules.graph.steps import facts_of
from nsrules.predictors.context import Context
from nsrules.probability.features import features_of
from nsrules.probability.logistic import NO_CAP, Features, Logistic
from nsrules.probability.negative_sampling import draw_sample

_TOTAL_QUERIES = 12_000  # divided among the relations
_QUERIES_PER_SQRT = 2.5  # queries per √(number of facts), so that a relation of 10,000 facts gets about the maximum
_MIN_QUERIES, _MAX_QUERIES = 32, 256  # per relation
_SLOW_QUERIES = 64  # per relation, for a predictor that scores slowly
_MAX_FUNCTIONAL_ANSWERS = 1.2  # a relation is functional if its sources have at most this many answers on average
# The knots, as quantiles of the stated facts' scores. The graph lacks some share of even the best pairs, so the
# log-odds level off. If one rule is enough to imply a fact, that happens at low scores, hence the first knot.
_KNOTS = (0.1, 0.5)
_UNCLIPPED = 1e9  # beyond any score; JSON has no infinity


@dataclass(frozen=True)
class RelationFit:
    """One relation's regression, and the reference values for verdicts."""

    logistic: Logistic
    highest_logits: list[float]  # one per score. Clipping to these gives `complete` an upper bound for skipping pairs
    arbitrary: float  # the base rate: the log-odds of a random pair
    typical: float  # the median log-odds of the stated facts

    def uses_score(self, end: int) -> bool:
        """Return whether the log-odds depend on the score as a tail (`end` 0), or on the score as a head (1)."""
        return end < len(self.highest_logits) and self.highest_logits[end] > -NO_CAP

    def log_odds(self, features: Features) -> np.ndarray:
        """Return the log-odds of each row of `features_of`."""
        return self.logistic.log_odds(_clipped(features, self.highest_logits))


def _clipped(features: Features, highest_logits: list[float]) -> Features:
    return features._replace(monotone=np.minimum(features.monotone, highest_logits))


def _median(values: np.ndarray) -> float:
    return float(np.median(values)) if len(values) else 0.0


def query_count(context: Context, relation: int) -> int:
    """Return a relation's number of queries: an equal share of the total, or more for a large relation."""
    if context.predictor.scores_slowly(context.graph):
        return _SLOW_QUERIES
    by_size = _QUERIES_PER_SQRT * len(facts_of(context.graph, relation)) ** 0.5
    return int(np.clip(max(_TOTAL_QUERIES / len(context.learned), by_size), _MIN_QUERIES, _MAX_QUERIES))


def single_ends(context: Context, relation: int) -> list[int]:
    """List the ends whose queries have about one answer: 0 if tail queries do, and 1 if head queries do."""
    stated = facts_of(context.graph, relation)
    one_answer = [len(stated) <= _MAX_FUNCTIONAL_ANSWERS * len(np.unique(sources)) for sources in stated[:, ::2].T]
    ends = np.flatnonzero(one_answer).tolist()
    if context.predictor.same_from_both_ends:
        return ends
    return ends[:1]  # each such end removes the other's score from the fit, and one score must remain


def fit_relation(context: Context, relation: int) -> RelationFit:
    """Fit one relation's probability on the graph of the context."""
    stated = facts_of(context.graph, relation)
    ends = single_ends(context, relation)
    has_one_score = context.predictor.same_from_both_ends
    rng = np.random.default_rng(relation)
    sample = draw_sample(context, relation, query_count(context, relation), ends, rng)
    stated_logits = context.predictor.logits(sample.scores[sample.is_stated])

    highest_logits = [_UNCLIPPED]
    if not has_one_score:
        highest_logits = stated_logits.max(axis=0, initial=-NO_CAP).tolist()
        # With a query's answer hidden, its wrong answers can only be scored from the query's own end. So the other
        # end's score is removed from the fit, by clipping it to a constant.
        for end in ends:
            highest_logits[1 - end] = -NO_CAP

    features = _clipped(features_of(context, sample.facts, sample.scores, sample.hidden), highest_logits)
    weights = sample.counts / sample.counts[sample.is_stated].max(initial=1)  # one sampled fact has weight 1
    logistic = Logistic.fit(features, sample.is_stated, weights, _KNOTS)
    logistic = logistic.capped(features, sample.is_stated, weights)
    return RelationFit(
        logistic=logistic,
        highest_logits=highest_logits,
        arbitrary=float(np.log((len(stated) + 0.5) / (len(context.graph.entities) ** 2 - len(stated) + 0.5))),
        typical=_median(logistic.log_odds(features)[sample.is_stated]),
    )
