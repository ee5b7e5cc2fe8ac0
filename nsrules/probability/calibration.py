"""Calibration of a model's scores: one logistic regression per relation, fitted lazily and saved with the model."""

import math
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np

from nsrules.evaluation import fixed_sample
from nsrules.graph.queries import Queries
from nsrules.graph.steps import largest_relations_first
from nsrules.predictors.base import Curve
from nsrules.predictors.context import Context, Ends, facts_asked, queries_for
from nsrules.predictors.ranked import Ranked
from nsrules.predictors.tails import UpperBound
from nsrules.probability.features import by_relation, degree_features, features_of, suspicion
from nsrules.probability.fit import RelationFit, fit_relation, query_count
from nsrules.probability.logistic import NO_CAP, Features, Logistic
from nsrules.util.progress import Progress

_MIN_CHECKED, _MAX_CHECKED = 30, 4000  # validation facts, and likewise validation negatives
_MIN_CHECKED_FOR_KNOTS = 600
_CHECKED_KNOTS = (0.1, 0.5)
IMPOSSIBLE = -NO_CAP  # log-odds whose probability rounds to exactly 0
_WORK_PER_SECOND = 5e8  # queries × the graph's edges, on a typical machine
_MIN_EDGES = 100_000  # a fit on a smaller graph takes about as long as on one of this size
_SLOWDOWN = 10  # of a predictor that scores slowly

# The keys of the stored fits.
_RELATIONS = "relations"
_CHECKED = "checked_fit"
_VERSION = "version"
_CURRENT_VERSION = 2  # increase this when the meaning of a fit changes, so that saved fits are recomputed


def without_fits(stored: dict[str, Any], relations: list[str]) -> dict[str, Any]:
    """Return the `stored` fits without those of the named relations, and without the checked fit that uses them."""
    kept = {name: fit for name, fit in stored.get(_RELATIONS, {}).items() if name not in relations}
    return {_VERSION: stored.get(_VERSION), _RELATIONS: kept}


class Calibration:
    """A model's calibration fits. Each is computed on first use, unless it was loaded from the model folder.

    The methods take a command's `context`, whose graph may differ from the one that the fits were computed on.
    """

    def __init__(self, own: Context, stored: dict[str, Any]) -> None:
        """`own` is the model with its own data. `stored` holds the fits as JSON, and new fits are added to it."""
        self.own = own
        self.stored = stored
        if stored.get(_VERSION) != _CURRENT_VERSION:
            stored.clear()
            stored[_VERSION] = _CURRENT_VERSION

    def fit(self, relation: int) -> RelationFit:
        """Return a relation's fit."""
        fits = self.stored.setdefault(_RELATIONS, {})
        name = self.own.data.relations[relation]
        if name not in fits:
            fits[name] = asdict(fit_relation(self.own, int(relation)))
        saved = fits[name]
        return RelationFit(Logistic(**saved["logistic"]), saved["highest_logits"], saved["arbitrary"], saved["typical"])

    def curve(self, relation: int) -> Curve:
        """Return a relation's log-odds as a function of the score. The predictor must be `same_from_both_ends`."""
        logistic = self.fit(relation).logistic
        knots = logistic.knots[0] or [0.0]  # equal quantiles make one knot, and a relation without facts has none
        at_low_knot = Features(monotone=np.array([knots[:1]]), free=np.empty((1, 0)))
        return Curve(
            low_knot=knots[0],
            high_knot=knots[-1],
            at_low_knot=replace(logistic, cap=NO_CAP).log_odds(at_low_knot).item(),
            slope_below=logistic.slopes[0],
            slope_between=logistic.slopes[len(logistic.slopes) // 2],
            slope_above=logistic.slopes[-1],
            cap=logistic.cap,
        )

    def fit_missing(self, relations: list[int]) -> None:
        """Fit those of the `relations` that have no fit yet, and report progress."""
        fits = self.stored.get(_RELATIONS, {})
        missing = [relation for relation in relations if self.own.data.relations[relation] not in fits]
        if not missing:
            return
        progress = Progress("Fitting the probabilities of relations", len(missing))
        for relation in missing:
            self.fit(relation)
            progress.advance()

    def fit_within(self, seconds: float) -> None:
        """Fit relations, largest first, until their estimated cost reaches `seconds`.

        The cost is estimated and not timed. An update keeps the existing fits and computes later ones on the changed
        graph, so with a clock the probabilities would depend on the machine's load.
        """
        relations = largest_relations_first(self.own.data.train, self.own.learned).tolist()
        work_per_query = max(len(self.own.graph.keys), _MIN_EDGES)
        if self.own.predictor.scores_slowly(self.own.graph):
            work_per_query *= _SLOWDOWN
        work = np.cumsum([query_count(self.own, relation) * work_per_query for relation in relations])
        count = 1 + int(np.count_nonzero(work < seconds * _WORK_PER_SECOND))
        self.fit_missing(relations[:count])
        if count >= len(relations):
            self.checked_fit()

    def log_odds_of_scores(
        self, context: Context, facts: np.ndarray, scores: np.ndarray, hidden: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the log-odds of the facts [F, 3], given their `scores` [F, 2] as tails and as heads.

        `hidden` is that of `degree_features`.
        """
        self.fit_missing(np.unique(facts[:, 1]).tolist())
        features = features_of(context, facts, scores, hidden)
        log_odds = np.empty(len(facts))
        for relation, rows in by_relation(facts):
            log_odds[rows] = self.fit(relation).log_odds(Features(features.monotone[rows], features.free[rows]))
        return np.where(context.is_impossible(facts), IMPOSSIBLE, log_odds)

    def log_odds(self, context: Context, facts: np.ndarray, ends: Ends | None = None) -> np.ndarray:
        """Return the log-odds of the facts [F, 3]. Pass `ends` if they have been scored already."""
        if ends is None:
            ends = context.score_facts(facts)
        return self.log_odds_of_scores(context, facts, ends.scores())

    def log_odds_of_answers(
        self, context: Context, queries: Queries, scores: np.ndarray, min_log_odds: float = -math.inf
    ) -> np.ndarray:
        """Return the log-odds of the queries' answers, given their `scores`. They are scored in reverse if needed.

        An answer whose log-odds are below `min_log_odds` may get any value below that.
        """
        graph = context.graph
        facts = facts_asked(graph, queries)
        asks_head = queries.relations >= len(graph.relations)

        def log_odds_at(rows: np.ndarray, scores_back: np.ndarray) -> np.ndarray:
            here_and_back = np.column_stack([scores[rows], scores_back])
            both = np.where(asks_head[rows, None], here_and_back[:, ::-1], here_and_back)
            return self.log_odds_of_scores(context, facts[rows], both)

        if context.predictor.same_from_both_ends:
            return log_odds_at(np.arange(len(queries)), scores)
        self.fit_missing(np.unique(facts[:, 1]).tolist())
        with_two_scores = [asked for asked in np.unique(queries.relations) if self.uses_score_back(asked)]
        has_two_scores = np.isin(queries.relations, with_two_scores)
        log_odds = np.empty(len(queries))
        rows = np.flatnonzero(~has_two_scores)
        log_odds[rows] = log_odds_at(rows, scores[rows])  # the fit ignores the second score

        rows = np.flatnonzero(has_two_scores)
        bounds = context.predictor.bounds_from_other_end(graph, queries[rows], scores[rows])
        if bounds is not None:
            log_odds[rows] = log_odds_at(rows, bounds.upper)
            is_undecided = (bounds.lower < bounds.upper) & (log_odds[rows] >= min_log_odds)
            rows = rows[is_undecided | context.stated.holds(facts[rows])]  # a stated fact is scored with itself hidden
        reversed_queries = Queries.ask(queries.answers, graph.inverse(queries.relations), queries.sources)[rows]
        log_odds[rows] = log_odds_at(rows, context.score_answers(reversed_queries, "Asking from the other end").score)
        return log_odds

    def uses_score_back(self, asked: int) -> bool:
        """Return whether the log-odds of a query relation's answers depend on their scores from the other end."""
        end, relation = divmod(asked, len(self.own.data.relations))
        return self.fit(relation).uses_score(1 - end)

    def upper_bound(self, context: Context, asked: int, hides_answer: bool = False) -> UpperBound:
        """Bound the uncapped log-odds of a query relation's new answers, so that few must be scored in reverse.

        With `hides_answer`, the bound is for queries that hide one of their stated answers.
        """
        end, relation = divmod(asked, len(context.graph.relations))
        fit = self.fit(relation)
        logits = context.predictor.logits
        entities = np.arange(len(context.graph.entities))
        if context.predictor.same_from_both_ends:
            term = fit.logistic.term(0, fit.highest_logits[0])
            zeros = np.zeros(len(entities))
            return UpperBound(zeros + fit.logistic.intercept, zeros, lambda scores, _: term(logits(scores)))

        loops = np.column_stack(np.broadcast_arrays(entities, relation, entities))
        hidden = np.zeros((len(loops), 2), bool)
        hidden[:, end] = hides_answer
        columns = degree_features(context.graph, loops, hidden)
        terms = columns * fit.logistic.slopes[-columns.shape[1] :]  # head and tail columns alternate
        constant = fit.logistic.intercept + context.may_loop[relation] * max(fit.logistic.slopes[-1], 0)
        here = fit.logistic.term(end, fit.highest_logits[end])
        back = fit.logistic.term(1 - end, fit.highest_logits[1 - end])
        max_back = back(np.array(np.inf))

        def of_scores(scores: np.ndarray, scores_back: np.ndarray | None) -> np.ndarray:
            return here(logits(scores)) + (max_back if scores_back is None else back(logits(scores_back)))

        return UpperBound(
            of_heads=terms[:, end:-1:2].sum(axis=1) + constant,
            of_tails=terms[:, 1 - end : -1 : 2].sum(axis=1),
            of_scores=of_scores,
            max_of_scores=float(here(np.array(np.inf)) + max_back),
        )

    # The *checked* fit: a second regression, for data with validation negatives.

    def checked_fit(self) -> Logistic | None:
        """Return the regression of validation facts against validation negatives, or None if either are too few.

        It takes `checked_features`, and gives the log-odds that a triple is true, for triples that are distributed like
        the validation facts and negatives together.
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
        """Whether the checked fit uses a fact's softmax probability, which needs the scores of all candidates."""
        return not self.own.predictor.scores_slowly(self.own.graph)

    def _fit_checked(self) -> Logistic | None:
        data = self.own.data
        all_false = data.negatives[np.isin(data.negatives[:, 1], self.own.learned)]
        if len(all_false) < _MIN_CHECKED:
            return None
        all_true = data.valid[np.isin(data.valid[:, 1], self.own.learned) & ~data.train_graph.stated.holds(data.valid)]
        if len(all_true) < _MIN_CHECKED:
            return None
        true = fixed_sample(all_true, _MAX_CHECKED)
        false = fixed_sample(all_false, _MAX_CHECKED)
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
        knot_quantiles = _CHECKED_KNOTS if len(facts) > _MIN_CHECKED_FOR_KNOTS else ()
        return Logistic.fit(features, is_true, counts / counts.mean(), knot_quantiles)


def checked_features(context: Context, facts: np.ndarray, log_odds: np.ndarray, tails: Ranked | None) -> Features:
    """Return the features of the checked fit, from the facts' log-odds and, if given, their ranking as `tails`."""
    monotone = [log_odds - suspicion(context.stated, facts)]
    free = [degree_features(context.graph, facts)]
    if tails is not None:
        monotone.append(tails.log_share)
        free.append(np.log(tails.rank))  # unconstrained, since negatives are often chosen among high-ranked answers
    return Features(np.column_stack(monotone), np.column_stack(free), groups=facts[:, 1])
