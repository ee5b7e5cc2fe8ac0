"""A model's fits of probabilities: making them when they are needed, keeping them, and applying them."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np

from nsrules.commands.cases import both_scores
from nsrules.commands.context import Context, Ends, facts_asked, queries_for
from nsrules.commands.logistic import NO_CAP, Features, Logistic
from nsrules.commands.relation_fit import THIRDS, RelationFit, about_the_entities, features_of, fit_relation
from nsrules.evaluation import sample_of
from nsrules.graph.queries import Queries
from nsrules.graph.steps import largest_relations_first
from nsrules.predictors.base import Curve
from nsrules.predictors.ranked import Ranked
from nsrules.predictors.tails import Wanted
from nsrules.util.progress import Progress

_FEWEST_CHECKED, _MOST_CHECKED = 30, 4000  # true facts, and false ones
_CHECKED_TO_BEND = 600

# The keys of the stored fits.
_RELATIONS = "relations"
_CHECKED = "checked_facts"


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
            fits[name] = asdict(fit_relation(self.own, int(relation)))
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
        features = features_of(context, facts, scores)
        log_odds = np.empty(len(facts))
        for relation, rows in _by_relation(facts):
            log_odds[rows] = self.fit(relation).logistic.log_odds(Features(features.rising[rows], features.free[rows]))
        return log_odds

    def log_odds(self, context: Context, facts: np.ndarray, ends: Ends | None = None) -> np.ndarray:
        """Return the log-odds of the facts [F, 3]. Give their `ends` where they have been scored already."""
        if ends is None:
            ends = context.score_facts(facts)
        return self.log_odds_of_scores(context, facts, both_scores(ends))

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
            columns = about_the_entities(context.graph, facts, are_new=True)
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

    @cached_property
    def checks_by_share(self) -> bool:
        """Whether that fit takes a fact's softmax share, which needs the scores of all its rivals."""
        return not self.own.predictor.scores_slowly(self.own.graph)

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
        tails = context.rank_answers(queries, "Ranking checked facts") if self.checks_by_share else None
        log_odds = (
            self.log_odds(context, facts) if tails is None else self.log_odds_of_answers(context, queries, tails.score)
        )
        features = checked_features(context, facts, log_odds, tails)
        bends = THIRDS if len(facts) > _CHECKED_TO_BEND else ()
        return Logistic.fit(features, is_true, counts / counts.mean(), bends)


def checked_features(context: Context, facts: np.ndarray, log_odds: np.ndarray, tails: Ranked | None) -> Features:
    """Describe facts to the fit of checked ones, given their log-odds and perhaps how they rank as tails."""
    rising = log_odds[:, None] if tails is None else np.column_stack([log_odds, tails.log_share])
    return Features(rising, about_the_entities(context.graph, facts), groups=facts[:, 1])
