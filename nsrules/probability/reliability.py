"""A reliability table of the probabilities. It shares no sampling code with the fit, so it can expose its bias."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from nsrules.evaluation import filtered_scores, fixed_sample
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.graph.steps import step_sources
from nsrules.predictors.context import Context, facts_asked, queries_for
from nsrules.predictors.tails import Tails, UpperBound
from nsrules.probability.calibration import Calibration
from nsrules.probability.fit import single_ends
from nsrules.probability.logistic import sigmoid
from nsrules.util.columns import concatenate_rows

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


class _Pairs(NamedTuple):
    """P pairs of a sample. All fields are [P]."""

    log_odds: np.ndarray
    is_stated: np.ndarray
    counts: np.ndarray  # how many pairs of the sample each one represents

    @classmethod
    def of(cls, log_odds: np.ndarray, is_stated: bool, count: float = 1.0) -> "_Pairs":
        """Make a table of pairs that differ only in their log-odds."""
        return cls(log_odds, np.full(len(log_odds), is_stated), np.full(len(log_odds), count))


def _shortlist(context: Context, upper_bound: UpperBound, queries: Queries) -> tuple[Queries, np.ndarray]:
    """Return the unstated answers that may reach the minimum probability, and their scores from this end."""
    parts = [Tails.empty()]
    score = partial(context.predictor.score_above, upper_bound, _MIN_LOG_ODDS)
    for row, candidates in filtered_scores(score, context.graph, context.stated, queries):
        values = candidates.dense()
        (answers,) = (values > -np.inf).nonzero()
        may_reach = upper_bound.at(queries.sources[row], answers, values[answers]) >= _MIN_LOG_ODDS
        answers = answers[may_reach & (answers != queries.answers[row])]
        parts.append(Tails(np.full(len(answers), queries.sources[row]), answers, values[answers]))
    found = concatenate_rows(parts)
    return Queries.ask(found.heads, queries.relations[0], found.tails), found.scores


def _unstated(
    context: Context, calibration: Calibration, asked: int, sources: np.ndarray
) -> tuple[Queries, np.ndarray]:
    return _shortlist(context, calibration.upper_bound(context, asked), Queries.ask(sources, asked))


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
    from_heads, _ = _unstated(context, calibration, relation, pilot)
    if len(from_heads) <= _LONG_SHORTLIST * len(pilot):
        return relation
    from_tails, _ = _unstated(context, calibration, inverse, pilot)
    return inverse if len(from_tails) < len(from_heads) else relation


def _competitors(context: Context, calibration: Calibration, facts: np.ndarray, end: int, limit: int) -> _Pairs:
    """Hide each of the `facts` that is its query's only answer, and return that query's other candidates.

    A stated fact gets its probability in that state. Without its competitors, either of two equally likely answers
    would seem always right.
    """
    queries = queries_for(context.graph, facts, asks_head=bool(end))
    (rows,) = np.nonzero(context.stated.degrees(queries.sources, queries.relations) == 1)
    if not len(rows):
        return _Pairs.of(np.empty(0), is_stated=False)
    hiding = queries[fixed_sample(rows, limit)].hiding(context.graph)
    upper_bound = calibration.upper_bound(context, hiding.relations[0], hides_answer=True)
    pairs, scores = _shortlist(context, upper_bound, hiding)
    both_scores = np.column_stack([scores, scores])  # the fit ignores the score from the other end
    hidden = np.zeros((len(pairs), 2), bool)
    hidden[:, end] = True
    log_odds = calibration.log_odds_of_scores(context, facts_asked(context.graph, pairs), both_scores, hidden)
    return _Pairs.of(log_odds, is_stated=False, count=len(rows) / len(hiding))


def _pairs(context: Context, calibration: Calibration, asked: int, sources: np.ndarray) -> _Pairs:
    """Return the sources' stated facts, and their other pairs that may reach the minimum probability."""
    rows, answers = Queries.ask(sources, asked).other_answers(context.stated)
    facts = facts_asked(context.graph, Queries.ask(sources[rows], asked, answers))
    pairs, scores = _unstated(context, calibration, asked, sources)
    parts = [
        _Pairs.of(calibration.log_odds(context, facts), is_stated=True),
        _Pairs.of(calibration.log_odds_of_answers(context, pairs, scores, _MIN_LOG_ODDS), is_stated=False),
    ]
    ends = single_ends(context, asked % len(context.graph.relations))
    for end in ends:
        competitors = _competitors(context, calibration, facts, end, len(sources))
        parts.append(competitors._replace(counts=competitors.counts / len(ends)))
    return concatenate_rows(parts)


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
        sample = _pairs(context, calibration, asked, sources)
        probabilities = sigmoid(sample.log_odds)
        counts = sample.counts * (probabilities >= _MIN_PROBABILITY)
        bins = np.minimum(probabilities * _BINS, _BINS - 1).astype(int)
        pairs += np.bincount(bins, counts, _BINS)
        expected += np.bincount(bins, counts * probabilities, _BINS)
        stated += np.bincount(bins, counts * sample.is_stated, _BINS)
    return [
        {
            "answers": round(pairs[number] * entity_count / source_count),
            "probability": float(expected[number] / pairs[number]),
            "true": float(stated[number] / pairs[number]),
        }
        for number in np.flatnonzero(pairs)
    ]
