"""A fact's one probability: of all the pairs that look like this one, the share that the graph states.

Each relation has a logistic fit of its stated facts, each judged with itself hidden, against all its unstated pairs.
That needs no held-out facts. A fit depends on the model and its relation alone, so it is the same whenever it is made.
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nsrules.commands.context import Context, Ends, facts_asked, queries_for
from nsrules.commands.hard_negatives import best_rivals, favoured_pairs
from nsrules.commands.logistic import NO_CAP, Features, Logistic
from nsrules.commands.unstated import Pairs, Sampler
from nsrules.evaluation import sample_of
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.graph.steps import facts_of, largest_relations_first, step_degrees
from nsrules.predictors.base import Curve
from nsrules.predictors.ranked import Ranked
from nsrules.predictors.tails import Wanted
from nsrules.util.progress import Progress

_QUERIES_IN_ALL = 12_000  # which the relations share
_QUERIES_A_ROOT = 2.5  # so that a relation of 10,000 facts gets the most
_FEWEST_QUERIES, _MOST_QUERIES = 32, 256  # for one relation
_PAIRS_A_QUERY = 6  # where a pair needs no walk back
_MOST_QUERIES_AN_END = 128  # likewise
_FACTS_TO_LEVEL_OFF = 10  # that the fit of a single score needs before it may bend
_EARLY_BEND = 0.1  # as a quantile of the stated facts' scores
_FAR_BETTER = 0.8  # as a share of another fit's loss
_FACTS_TO_BEND = 50  # that a fit needs before its functions may bend
_THIRDS = (1 / 3, 2 / 3)  # the quantiles at which they then bend
_FEWEST_CHECKED, _MOST_CHECKED = 30, 4000  # true facts, and false ones
_CHECKED_TO_BEND = 600
_ABOUT_ONE = 1.2  # answers, on average, for an entity that has any

# The keys of the stored fits.
_RELATIONS = "relations"
_CHECKED = "checked_facts"


@dataclass(frozen=True)
class RelationFit:
    """One relation's probability, and what verdicts compare it with. A list of two is for tails, then heads."""

    logistic: Logistic
    arbitrary: float  # the log-odds of a pair of which nothing is known
    typical: float  # the median log-odds of the stated facts
    typical_logits: list[float]  # the medians of their scores, as logits
    one_answer: list[bool]  # whether a query has about one answer


class Cases(NamedTuple):
    """A weighted sample of C of a relation's pairs, the stated ones first."""

    facts: np.ndarray  # [C, 3]
    scores: np.ndarray  # [C, 2] as a tail, and as a head
    is_stated: np.ndarray  # [C]
    counts: np.ndarray  # [C] how many pairs each stands for

    def joined(self, others: "Cases") -> "Cases":
        """Return these cases, followed by some unstated ones."""
        return Cases._make(np.concatenate(columns) for columns in zip(self, others, strict=True))

    def take(self, rows: np.ndarray) -> "Cases":
        """Choose some cases by their positions, or by a mask."""
        return Cases._make(column[rows] for column in self)

    def with_new(self, others: "Cases") -> "Cases":
        """Return these cases, followed by the unstated `others` that they lack, each of them once."""
        both = self.joined(others)
        _, first_rows = np.unique(both.facts, axis=0, return_index=True)
        return self.joined(both.take(first_rows[first_rows >= len(self.facts)]))

    def weights(self) -> np.ndarray:
        """Return [C] the counts scaled so that a sampled fact is 1. A ridge then answers to the sample's size."""
        return self.counts / self.counts[self.is_stated].max(initial=1)


def _both_scores(ends: Ends) -> np.ndarray:
    return np.column_stack([ends.tails.score, ends.heads.score])


def _has_one_answer(graph: Graph, relation: int) -> list[bool]:
    """Tell whether a query for the relation's tails has about one answer, and whether one for its heads has."""
    stated = facts_of(graph, relation)
    return [len(stated) <= _ABOUT_ONE * len(np.unique(sources)) for sources in stated[:, ::2].T]


def _unstated_with_one_score(sampler: Sampler, one_answer: list[bool], query_count: int) -> Pairs:
    """Sample the unstated pairs for a predictor that is the `same_from_both_ends`.

    With its only answer hidden, an entity looks like one that has none yet. If just its right answer were counted in
    that state, any candidate of an entity without an answer would seem likely. So its wrong answers are counted too.
    """
    pair_count = _PAIRS_A_QUERY * query_count
    parts = [sampler.from_both_ends(min(query_count, _MOST_QUERIES_AN_END), pair_count // 2)]
    for asks_head in np.flatnonzero(one_answer).tolist():
        rivals = sampler.rivals_of_only_answers(bool(asks_head), pair_count)
        parts.append(rivals._replace(counts=rivals.counts / sum(one_answer)))  # two such ends count half each
    return Pairs.joined(parts)


def draw_cases(context: Context, relation: int, query_count: int, rng: np.random.Generator) -> Cases:
    """Sample at most `query_count` of a relation's facts, and its unstated pairs by asking as many entities."""
    graph = context.graph
    all_stated = facts_of(graph, relation)
    stated = all_stated[rng.choice(len(all_stated), min(query_count, len(all_stated)), replace=False)]
    stated_counts = np.full(len(stated), len(all_stated) / max(len(stated), 1))
    ends = context.score_facts(stated)
    sampler = Sampler(context, relation, [Pairs(stated, end.score, stated_counts) for end in ends], rng)

    if context.predictor.same_from_both_ends:
        pairs = _unstated_with_one_score(sampler, _has_one_answer(graph, relation), query_count)
        unstated = pairs.facts
        unstated_counts = pairs.counts
        unstated_scores = np.column_stack([pairs.scores, pairs.scores])
    else:
        # A pair may look good from one end alone. So each end finds half of the sample, at half the weight.
        of_tails = sampler.from_one_end(False, query_count // 2, query_count)
        of_heads = sampler.from_one_end(True, query_count // 2, query_count)
        unstated = np.concatenate([of_tails.facts, of_heads.facts])
        unstated_counts = np.concatenate([of_tails.counts, of_heads.counts]) / 2
        unstated_scores = _both_scores(context.score_facts(unstated))

    return Cases(
        facts=np.concatenate([stated, unstated]),
        scores=np.concatenate([_both_scores(ends), unstated_scores]),
        is_stated=np.arange(len(stated) + len(unstated)) < len(stated),
        counts=np.concatenate([stated_counts, unstated_counts]),
    )


def _with_negatives(cases: Cases, context: Context, relation: int, most: int) -> Cases:
    """Add at most so many of a relation's training negatives, weighted to stand for them all.

    The unstated pairs stand for them too. So a negative counts twice, being surer than a fact that is only missing.
    """
    all_false = facts_of(context.data.graph_of("train_negatives"), relation)
    if not len(all_false):
        return cases
    all_false = all_false[~context.stated.holds(all_false)]
    false = sample_of(all_false, most)
    return cases.joined(_unstated_cases(context, false, np.full(len(false), len(all_false) / max(len(false), 1))))


def _unstated_cases(context: Context, facts: np.ndarray, counts: np.ndarray) -> Cases:
    """Score some unstated facts, which stand for so many pairs each."""
    return Cases(facts, _both_scores(context.score_facts(facts)), np.zeros(len(facts), bool), counts)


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


def _about_the_entities(graph: Graph, facts: np.ndarray, are_new: bool = False) -> np.ndarray:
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


def _features(context: Context, facts: np.ndarray, scores: np.ndarray) -> Features:
    """Describe facts by their `scores` [F, 2]. Scores that depend on the end asked need help from the degrees."""
    logits = context.predictor.logits(scores)
    if context.predictor.same_from_both_ends:
        return Features(rising=logits[:, :1], free=np.empty((len(facts), 0)))
    return Features(rising=logits, free=_about_the_entities(context.graph, facts))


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
    count = max(_QUERIES_IN_ALL / len(context.learned), _QUERIES_A_ROOT * len(facts_of(context.graph, relation)) ** 0.5)
    return int(np.clip(count, _FEWEST_QUERIES, _MOST_QUERIES))


def _hard_negatives(
    context: Context, relation: int, logistic: Logistic, stated: Cases, rng: np.random.Generator
) -> Cases:
    """Look for unstated pairs that a fit rates highly: rivals of its best facts, and pairs of its favoured entities."""
    log_odds = logistic.log_odds(_features(context, stated.facts, stated.scores))
    rivals = best_rivals(context, stated.facts, log_odds, rng)

    everyone = np.arange(len(context.graph.entities))
    loops = np.column_stack([everyone, np.full_like(everyone, relation), everyone])
    columns = _about_the_entities(context.graph, loops, are_new=True)
    terms = (columns * logistic.slopes[-columns.shape[1] :])[:, :-1]  # a head's and a tail's columns alternate
    favoured = favoured_pairs(context, relation, terms[:, 0::2].sum(axis=1), terms[:, 1::2].sum(axis=1), rng)
    return _unstated_cases(context, *rivals).joined(_unstated_cases(context, *favoured))


def _fit_with_degrees(context: Context, relation: int, cases: Cases, rng: np.random.Generator) -> Logistic:
    """Fit to both ends' scores and the entities' degrees.

    A small sample may miss all the unstated pairs that score well or that join hubs, and a fit would then be sure of
    those. So they are looked for, and count towards its cap.
    """
    cases = _without_only_facts(context.graph, cases)
    stated = cases.take(cases.is_stated)
    bends = _THIRDS if len(stated.facts) >= _FACTS_TO_BEND else ()
    logistic = Logistic.fit(_features(context, cases.facts, cases.scores), cases.is_stated, cases.weights(), bends)
    seen = cases.with_new(_hard_negatives(context, relation, logistic, stated, rng))
    return logistic.capped(_features(context, seen.facts, seen.scores), seen.is_stated, seen.weights())


def _fit_relation(context: Context, relation: int) -> RelationFit:
    query_count = _query_count(context, relation)
    rng = np.random.default_rng(relation)
    cases = draw_cases(context, relation, query_count, rng)
    cases = _with_negatives(cases, context, relation, query_count)
    features = _features(context, cases.facts, cases.scores)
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
        one_answer=_has_one_answer(context.graph, relation),
    )


def _by_relation(facts: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each relation among the facts [F, 3], with the positions of its facts."""
    order = np.argsort(facts[:, 1], kind="stable")
    relations, starts = np.unique(facts[order, 1], return_index=True)
    return zip(relations.tolist(), np.split(order, starts)[1:], strict=True)


def without_fits(stored: dict[str, Any], relations: list[str]) -> dict[str, Any]:
    """Return a model's `stored` fits without those of the named relations, and the checked fit that builds on them."""
    return {_RELATIONS: {name: fit for name, fit in stored.get(_RELATIONS, {}).items() if name not in relations}}


class Calibration:
    """A model's fits. Each is made when it is first needed, unless the model's folder brought it.

    The methods take the `context` of a command, whose graph need not be the one that the fits were made on.
    """

    def __init__(self, own: Context, stored: dict[str, Any]) -> None:
        """`own` is the model over its own data. `stored` holds the fits as JSON, and new ones are added to it."""
        self.own = own
        self.stored = stored
        for outdated in stored.keys() - {_RELATIONS, _CHECKED}:  # earlier releases fitted other things
            del stored[outdated]

    def fit(self, relation: int) -> RelationFit:
        """Return a relation's fit."""
        fits = self.stored.setdefault(_RELATIONS, {})
        name = self.own.data.relations[relation]
        if name not in fits:
            fits[name] = asdict(_fit_relation(self.own, int(relation)))
        return RelationFit(**{**fits[name], "logistic": Logistic(**fits[name]["logistic"])})

    def curve(self, relation: int) -> Curve:
        """Return a relation's log-odds as a function of the score. This is for a predictor `same_from_both_ends`."""
        logistic = self.fit(relation).logistic
        (knot,) = logistic.knots[0] or [0.0]
        (at_knot,) = replace(logistic, cap=NO_CAP).log_odds(Features(rising=np.array([[knot]]), free=np.empty((1, 0))))
        slopes = logistic.slopes
        return Curve(knot, float(at_knot), slope_below=slopes[0], slope_above=slopes[-1], cap=logistic.cap)

    def _fit_missing(self, relations: list[int], seconds: float = math.inf) -> bool:
        """Fit those of the relations that have no fit, but begin none after so many seconds. Tell if all have one."""
        fits = self.stored.get(_RELATIONS, {})
        missing = [relation for relation in relations if self.own.data.relations[relation] not in fits]
        if not missing:
            return True
        self.fit(missing[0])  # off the clock, since it may have to import and compile
        deadline = time.monotonic() + seconds
        progress = Progress("Fitting the probabilities of relations", len(missing) - 1, seconds)
        for relation in missing[1:]:
            if time.monotonic() >= deadline:
                return False
            self.fit(relation)
            progress.advance()
        return True

    def fit_within(self, seconds: float) -> None:
        """Make the missing fits, those of the largest relations first, but begin none after so many seconds."""
        if self._fit_missing(largest_relations_first(self.own.data.train, self.own.learned).tolist(), seconds):
            self.checked_fit()

    def log_odds_of_scores(self, context: Context, facts: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return the log-odds of the facts [F, 3], given their `scores` [F, 2] as tails and as heads."""
        self._fit_missing(np.unique(facts[:, 1]).tolist())
        features = _features(context, facts, scores)
        log_odds = np.empty(len(facts))
        for relation, rows in _by_relation(facts):
            log_odds[rows] = self.fit(relation).logistic.log_odds(Features(features.rising[rows], features.free[rows]))
        return log_odds

    def log_odds(self, context: Context, facts: np.ndarray, ends: Ends | None = None) -> np.ndarray:
        """Return the log-odds of the facts [F, 3]. Give their `ends` where they have been scored already."""
        if ends is None:
            ends = context.score_facts(facts)
        return self.log_odds_of_scores(context, facts, _both_scores(ends))

    def log_odds_of_answers(
        self, context: Context, queries: Queries, scores: np.ndarray, least: float = -math.inf
    ) -> np.ndarray:
        """Return the log-odds of the queries' answers, given their `scores`. Any walk back is made here.

        An answer whose log-odds are below `least` may get any value below that.
        """
        graph = context.graph
        facts = facts_asked(graph, queries)
        asks_head = queries.relations >= len(graph.relations)

        def log_odds_at(rows: np.ndarray, scores_back: np.ndarray) -> np.ndarray:
            here_and_back = np.column_stack([scores[rows], scores_back])
            both = np.where(asks_head[rows, None], here_and_back[:, ::-1], here_and_back)
            return self.log_odds_of_scores(context, facts[rows], both)

        rows = np.arange(len(queries))
        if context.predictor.same_from_both_ends:
            return log_odds_at(rows, scores)
        log_odds = np.empty(len(queries))
        bounds = context.predictor.bounds_from_other_end(graph, queries, scores)
        if bounds is not None:
            log_odds = log_odds_at(rows, bounds.most)
            is_open = (bounds.least < bounds.most) & (log_odds >= least)
            rows = rows[is_open | context.stated.holds(facts)]  # a stated fact is judged with itself hidden
        turned = Queries.ask(queries.answers, graph.inverse(queries.relations), queries.sources)[rows]
        log_odds[rows] = log_odds_at(rows, context.score_answers(turned, "Asking from the other end").score)
        return log_odds

    def ceiling(self, context: Context, wanted: Wanted) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from scores [H, 2] to the most log-odds that any wanted fact of each head gets for them.

        This is for a predictor that is not the `same_from_both_ends`. A head, a tail, and their being one entity each
        add a term of their own to the log-odds, so one tail is the best for all heads.
        """
        logistic = self.fit(wanted.relation).logistic

        def described(heads: np.ndarray, tails: np.ndarray) -> np.ndarray:
            facts = np.column_stack(np.broadcast_arrays(heads, wanted.relation, tails))
            columns = _about_the_entities(context.graph, facts, are_new=True)
            columns[:, -1] = logistic.slopes[-1] > 0  # they are one entity, if that helps
            return columns

        of_tails = described(wanted.heads[:1], wanted.tails)
        best_tail = np.argmax(of_tails @ logistic.slopes[-of_tails.shape[1] :])
        of_heads = described(wanted.heads, wanted.tails[[best_tail]])
        return lambda scores: logistic.log_odds(Features(context.predictor.logits(scores), of_heads))

    # The second fit, for data that has facts which were checked to be false.

    def checked_fit(self) -> Logistic | None:
        """Return the fit of validation facts against validation negatives, or None if there are too few of either.

        It takes `checked_features`, and gives the log-odds that a fact is true in a mix like the checked one.
        """
        if _CHECKED not in self.stored:
            fit = self._fit_checked()
            self.stored[_CHECKED] = None if fit is None else asdict(fit)
        if self.stored[_CHECKED] is None:
            return None
        return Logistic(**self.stored[_CHECKED])

    @cached_property
    def checked_relations(self) -> np.ndarray:
        """The learned relations that have validation negatives."""
        return np.intersect1d(self.own.data.negatives[:, 1], self.own.learned)

    def _fit_checked(self) -> Logistic | None:
        data = self.own.data
        all_false = data.negatives[np.isin(data.negatives[:, 1], self.own.learned)]
        if len(all_false) < _FEWEST_CHECKED:
            return None
        all_true = data.valid[np.isin(data.valid[:, 1], self.own.learned) & ~data.train_graph.stated.holds(data.valid)]
        if len(all_true) < _FEWEST_CHECKED:
            return None
        true = sample_of(all_true, _MOST_CHECKED)
        false = sample_of(all_false, _MOST_CHECKED)
        facts = np.concatenate([true, false])
        is_true = np.arange(len(facts)) < len(true)
        counts = np.where(is_true, len(all_true) / len(true), len(all_false) / len(false))
        context = replace(self.own, training=True)
        queries = queries_for(context.graph, facts, asks_head=False)
        tails = context.rank_answers(queries, "Ranking checked facts")
        features = checked_features(context, facts, self.log_odds_of_answers(context, queries, tails.score), tails)
        bends = _THIRDS if len(facts) > _CHECKED_TO_BEND else ()
        return Logistic.fit(features, is_true, counts / counts.mean(), bends)


def checked_features(context: Context, facts: np.ndarray, log_odds: np.ndarray, tails: Ranked) -> Features:
    """Describe facts to the fit of checked ones, given their log-odds and how they rank as tails."""
    rising = np.column_stack([log_odds, tails.log_share])
    return Features(rising, _about_the_entities(context.graph, facts), groups=facts[:, 1])
