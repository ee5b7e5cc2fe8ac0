"""Giving facts a doubt, and a verdict that agrees with their probabilities.

A fact is supported if it is probable enough. Otherwise it is contradicted if it is less likely than not, and breaks a
regularity that the graph nearly always obeys.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nsrules.commands.regularities import Breach, Suspects, find_breaches
from nsrules.predictors.base import Scored
from nsrules.predictors.context import Context, Ends, queries_for
from nsrules.predictors.ranked import Ranked
from nsrules.probability.calibration import IMPOSSIBLE, Calibration, checked_features
from nsrules.probability.features import by_relation, suspicion
from nsrules.probability.logistic import log_sigmoid, sigmoid

CONTRADICTED = "contradicted"
NO_EVIDENCE = "no evidence"
SUPPORTED = "supported"

_MIN_PROBABILITY = 0.1  # of a supported fact
_MIN_PROBABILITY_IF_CHECKED = 0.01  # of one that the fit to negatives takes for true
_MIN_MARGIN_OVER_RANDOM = math.log(10)  # log of the factor by which a supported fact's odds exceed a random pair's
# Checked negatives are plausible triples, so their fit says little about absurd ones. For the doubt, the unchecked
# log-odds take over where they are lower by more than this.
_GROSS_ERROR_MARGIN = 13
_JOB = "Judging facts"


class Verdicts(NamedTuple):
    """The verdicts of F facts."""

    names: np.ndarray  # [F]
    breaches: dict[int, Breach]  # by row, the regularity that each contradicted fact breaks


class Assessment:
    """The scores, probabilities, doubts and verdicts of F facts, each with itself hidden from the graph."""

    def __init__(self, context: Context, calibration: Calibration, facts: np.ndarray, ranks_all: bool) -> None:
        """Score the facts [F, 3]. Set `ranks_all` if every fact's rank will be needed, which saves one pass."""
        self.context = context
        self.calibration = calibration
        self.facts = facts
        self._tail_queries = queries_for(context.graph, facts, asks_head=False)

        checked_fit = calibration.checked_fit()
        needs_shares = checked_fit is not None and calibration.checks_by_share
        self._ranked = None  # with the negatives among the candidates, so that they cannot leak into a probability
        if ranks_all or needs_shares:
            self._ranked = context.rank_against(context.stated, self._tail_queries, _JOB)
        self.ends = self._score()
        self.log_odds = calibration.log_odds(context, facts, self.ends)
        self.checked_log_odds = None
        if checked_fit is not None:
            features = checked_features(context, facts, self.log_odds, self._ranked if needs_shares else None)
            self.checked_log_odds = np.where(context.is_impossible(facts), IMPOSSIBLE, checked_fit.log_odds(features))

    def _score(self) -> Ends:
        """Score the facts as tails and as heads. If all have been ranked, the tail scores come from that pass."""
        if self._ranked is None:
            return self.context.score_facts(self.facts, _JOB)
        tails = Scored(self._ranked.score, self._ranked.evidence)
        if self.context.predictor.same_from_both_ends:
            return Ends(tails, tails)
        queries = queries_for(self.context.graph, self.facts, asks_head=True)
        return Ends(tails, self.context.score_answers(queries, _JOB))

    def ranked(self, rows: np.ndarray) -> Ranked:
        """Rank the tails of the facts in these `rows`."""
        queries = self._tail_queries[rows]
        if self._ranked is None:
            return self.context.rank_answers(queries, _JOB)
        return self.context.without_negatives(self._ranked.take(rows), queries, _JOB)

    @cached_property
    def doubts(self) -> np.ndarray:
        """[F] how strongly each fact suggests an error, as −log of a probability."""
        log_odds = self.log_odds - suspicion(self.context.stated, self.facts)
        if self.checked_log_odds is not None:
            log_odds = np.minimum(self.checked_log_odds, log_odds + _GROSS_ERROR_MARGIN)
        return np.abs(log_sigmoid(log_odds.clip(min=IMPOSSIBLE)))

    def supported(self) -> np.ndarray:
        """Return [F] whether each fact is supported. A fit to negatives must take it for true."""
        probabilities = sigmoid(self.log_odds)
        relations, places = np.unique(self.facts[:, 1], return_inverse=True)
        of_random_pairs = np.array([self.calibration.fit(relation).arbitrary for relation in relations])[places]
        is_favoured = (self.log_odds >= of_random_pairs + _MIN_MARGIN_OVER_RANDOM) & (self.ends.evidence() > 0)
        by_rules = is_favoured & (probabilities >= _MIN_PROBABILITY)
        if self.checked_log_odds is None:
            return by_rules
        is_checked = np.isin(self.facts[:, 1], self.calibration.checked_relations)
        is_probable = np.where(is_checked, probabilities >= _MIN_PROBABILITY_IF_CHECKED, by_rules)
        return is_probable & (self.checked_log_odds >= 0)

    def verdicts(self) -> Verdicts:
        """Judge each fact."""
        is_supported = self.supported()
        is_unlikely = self.log_odds < 0
        if self.checked_log_odds is not None:
            is_unlikely &= self.checked_log_odds < 0
        suspect_rows = np.flatnonzero(is_unlikely & ~is_supported)
        evidence = self.ends.evidence()
        breaches: dict[int, Breach] = {}
        for relation, places in by_relation(self.facts[suspect_rows]):
            rows = suspect_rows[places]
            suspects = Suspects(relation, self.facts[rows], self.log_odds[rows], evidence[rows])
            for place, breach in find_breaches(self.context, self.calibration, suspects):
                breaches.setdefault(int(rows[place]), breach)
        names = np.where(is_supported, SUPPORTED, NO_EVIDENCE).astype(object)
        names[list(breaches)] = CONTRADICTED
        return Verdicts(names, breaches)
