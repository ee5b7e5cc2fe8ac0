"""A fact's one probability: of all the pairs that look like this one, the share that the graph states.

Each relation has a logistic fit of its stated facts, each judged with itself hidden, against all its unstated pairs.
That needs no held-out facts. A fit depends on the model and its relation alone, so it is the same whenever it is made.
"""

from dataclasses import dataclass

import numpy as np

from nsrules.commands.cases import Cases, draw_cases, has_one_answer, unstated_cases, with_negatives
from nsrules.commands.context import Context
from nsrules.commands.hard_negatives import best_rivals, favoured_pairs
from nsrules.commands.logistic import Features, Logistic
from nsrules.graph import Graph
from nsrules.graph.steps import facts_of, step_degrees

_QUERIES_IN_ALL = 12_000  # which the relations share
_QUERIES_A_ROOT = 2.5  # so that a relation of 10,000 facts gets the most
_FEWEST_QUERIES, _MOST_QUERIES = 32, 256  # for one relation
_FACTS_TO_LEVEL_OFF = 10  # that the fit of a single score needs before it may bend
_EARLY_BEND = 0.1  # as a quantile of the stated facts' scores
_FAR_BETTER = 0.8  # as a share of another fit's loss
_FACTS_TO_BEND = 50  # that a fit needs before its functions may bend
THIRDS = (1 / 3, 2 / 3)  # the quantiles at which they then bend


@dataclass(frozen=True)
class RelationFit:
    """One relation's probability, and what verdicts compare it with. A list of two is for tails, then heads."""

    logistic: Logistic
    arbitrary: float  # the log-odds of a pair of which nothing is known
    typical: float  # the median log-odds of the stated facts
    typical_logits: list[float]  # the medians of their scores, as logits
    one_answer: list[bool]  # whether a query has about one answer


def _other_facts(graph: Graph, facts: np.ndarray, are_held: np.ndarray) -> np.ndarray:
    """Count [F, 2] the facts of each head and tail. Of the facts that `are_held` [F], each is itself left out."""
    own_edges = are_held * np.where(facts[:, 0] == facts[:, 2], 2, 1)
    return step_degrees(graph, facts[:, ::2], graph.stay) - own_edges[:, None]


def _without_only_facts(graph: Graph, cases: Cases) -> Cases:
    """Leave out each stated fact that is the only one of its head or of its tail.

    Such an entity is in the graph only through that fact. With the fact hidden it has no edge, as no entity of an
    unstated pair has, so a fit would learn that having few edges makes a pair all but certain.
    """
    has_bare_end = (_other_facts(graph, cases.facts, graph.holds(cases.facts)) == 0).any(axis=1)
    return cases.take(~(cases.is_stated & has_bare_end))


def about_the_entities(graph: Graph, facts: np.ndarray, are_new: bool = False) -> np.ndarray:
    """Describe each fact's head and tail by their other facts, of its relation and of any, and say if they are one.

    Facts that `are_new` are described as if the graph lacked them and kept its degrees. An entity without another
    fact counts as having one, so that a degree of 0 does not give a hidden fact away.
    """
    heads, relations, tails = facts.T
    are_held = np.zeros(len(facts), bool) if are_new else graph.holds(facts)
    answers = np.column_stack([graph.degrees(heads, relations), graph.degrees(tails, graph.inverse(relations))])
    other_answers = answers - are_held[:, None]
    other_facts = np.maximum(_other_facts(graph, facts, are_held), 1)
    return np.column_stack([np.log1p(other_answers), other_answers > 0, np.log1p(other_facts), heads == tails])


def features_of(context: Context, facts: np.ndarray, scores: np.ndarray) -> Features:
    """Describe facts by their `scores` [F, 2]. Scores that depend on the end asked need help from the degrees."""
    logits = context.predictor.logits(scores)
    if context.predictor.same_from_both_ends:
        return Features(rising=logits[:, :1], free=np.empty((len(facts), 0)))
    return Features(rising=logits, free=about_the_entities(context.graph, facts))


def _median(values: np.ndarray) -> float:
    return float(np.median(values)) if len(values) else 0.0


def _levelling_fit(features: Features, is_stated: np.ndarray, counts: np.ndarray) -> Logistic:
    """Fit one score's log-odds as a line that may rise more slowly above the median of the stated facts.

    However well pairs score, the graph lacks some share of them, and a straight line would run on to near-certainty.
    Where any one of several rules is enough, that share is reached far below the median, so an early bend is tried too.
    It must fit far better, since it cannot tell the pairs that only just reach it from the best.
    """
    line = Logistic.fit(features, is_stated, counts, usual_slope=1.0)
    if is_stated.sum() < _FACTS_TO_LEVEL_OFF:
        return line

    def levelling_off_at(quantile: float) -> Logistic:
        bent = Logistic.fit(features, is_stated, counts, bends=[quantile], usual_slope=1.0)
        slope_below, slope_above = bent.slopes
        return bent if slope_above <= slope_below else line

    usual = levelling_off_at(0.5)
    early = levelling_off_at(_EARLY_BEND)
    if early.loss(features, is_stated, counts) < _FAR_BETTER * usual.loss(features, is_stated, counts):
        return early
    return usual


def _query_count(context: Context, relation: int) -> int:
    """Give a relation an equal share of the queries, or more if it is large, by the root of its number of facts."""
    if context.predictor.scores_slowly(context.graph):
        return _FEWEST_QUERIES
    count = max(_QUERIES_IN_ALL / len(context.learned), _QUERIES_A_ROOT * len(facts_of(context.graph, relation)) ** 0.5)
    return int(np.clip(count, _FEWEST_QUERIES, _MOST_QUERIES))


def _hard_negatives(
    context: Context, relation: int, logistic: Logistic, stated: Cases, rng: np.random.Generator
) -> Cases:
    """Look for unstated pairs that a fit rates highly: rivals of its best facts, and pairs of its favoured entities."""
    log_odds = logistic.log_odds(features_of(context, stated.facts, stated.scores))
    rivals = best_rivals(context, stated.facts, log_odds, rng)

    everyone = np.arange(len(context.graph.entities))
    loops = np.column_stack([everyone, np.full_like(everyone, relation), everyone])
    columns = about_the_entities(context.graph, loops, are_new=True)
    terms = (columns * logistic.slopes[-columns.shape[1] :])[:, :-1]  # a head's and a tail's columns alternate
    favoured = favoured_pairs(context, relation, terms[:, 0::2].sum(axis=1), terms[:, 1::2].sum(axis=1), rng)
    return unstated_cases(context, *rivals).joined(unstated_cases(context, *favoured))


def _fit_with_degrees(context: Context, relation: int, cases: Cases, rng: np.random.Generator) -> Logistic:
    """Fit to both ends' scores and the entities' degrees.

    A small sample may miss all the unstated pairs that score well or that join hubs, and a fit would then be sure of
    those. So they are looked for, and count towards its cap.
    """
    cases = _without_only_facts(context.graph, cases)
    stated = cases.take(cases.is_stated)
    bends = THIRDS if len(stated.facts) >= _FACTS_TO_BEND else ()
    logistic = Logistic.fit(features_of(context, cases.facts, cases.scores), cases.is_stated, cases.weights(), bends)
    seen = cases.with_new(_hard_negatives(context, relation, logistic, stated, rng))
    return logistic.capped(features_of(context, seen.facts, seen.scores), seen.is_stated, seen.weights())


def fit_relation(context: Context, relation: int) -> RelationFit:
    """Fit one relation's probability on the graph of the context."""
    query_count = _query_count(context, relation)
    rng = np.random.default_rng(relation)
    cases = draw_cases(context, relation, query_count, rng)
    cases = with_negatives(cases, context, relation, query_count)
    features = features_of(context, cases.facts, cases.scores)
    if context.predictor.same_from_both_ends:
        logistic = _levelling_fit(features, cases.is_stated, cases.weights())
        logistic = logistic.capped(features, cases.is_stated, cases.weights())
    else:
        logistic = _fit_with_degrees(context, relation, cases, rng)

    stated = facts_of(context.graph, relation)
    pair_count = len(context.graph.entities) ** 2
    stated_logits = context.predictor.logits(cases.scores[cases.is_stated])
    return RelationFit(
        logistic=logistic,
        arbitrary=float(np.log((len(stated) + 0.5) / (pair_count - len(stated) + 0.5))),
        typical=_median(logistic.log_odds(features)[cases.is_stated]),
        typical_logits=[_median(of_one_end) for of_one_end in stated_logits.T],
        one_answer=has_one_answer(context.graph, relation),
    )
