"""Classifying facts as supported, contradicted or without evidence, consistently with their probabilities.

A fact is supported if it is about as probable as a typical fact of its relation, and far more probable than a random
pair. It is contradicted if exceptions apply to it, or if its relation is nearly functional (about one answer per query)
and a competing answer is far more probable.
"""

import math
from typing import NamedTuple

import numpy as np

from nsrules.graph import spans
from nsrules.graph.queries import NONE, Queries
from nsrules.predictors.base import Scored
from nsrules.predictors.context import Context, Ends, facts_asked, queries_for
from nsrules.predictors.ranked import Ranked
from nsrules.probability.calibration import IMPOSSIBLE, Calibration, checked_features
from nsrules.probability.logistic import log_sigmoid

CONTRADICTED = "contradicted"
NO_EVIDENCE = "no evidence"
SUPPORTED = "supported"

_MAX_SHORTFALL = math.log(10)  # log of the factor by which a supported fact may be less probable than a typical fact
_MIN_MARGIN_OVER_RANDOM = math.log(10)  # log of the factor by which a supported fact's odds exceed a random pair's
_MIN_COMPETITOR_MARGIN = math.log(
    100
)  # log of the factor by which a competing answer must be more likely, to contradict
_MIN_COMPETITOR_LOG_ODDS = math.log(1 / 2)  # for an unstated competing answer: a probability of 1/3
_EXCEPTION_EVIDENCE = -1.0  # evidence this low contradicts a fact that is less likely than a random pair
_CHECKED_FALSE = math.log(0.05 / 0.95)
_MAX_STATED_COMPETITORS = 3  # scored per fact and side
_JOB = "Judging facts"


class Competitors(NamedTuple):
    """The best competing answer to each of F facts: a triple with the same relation and another head or tail."""

    facts: np.ndarray  # [F, 3]; NONE where no competing answer has positive evidence
    margins: np.ndarray  # [F] log of how many times more likely it is than the fact; −∞ where there is none
    shares: np.ndarray  # [F] its softmax probability among the candidates; NaN if it is in the graph
    is_strong: np.ndarray  # [F] whether it is likely in itself, and on a side that has about one answer

    @classmethod
    def none(cls, count: int) -> "Competitors":
        """Make the arrays for `count` facts that have no competing answer."""
        return cls(np.full((count, 3), NONE), np.full(count, -np.inf), np.full(count, np.nan), np.zeros(count, bool))

    def contradict(self) -> np.ndarray:
        """Return [F] whether each competing answer contradicts its fact."""
        return self.is_strong & (self.margins >= _MIN_COMPETITOR_MARGIN)

    def keep_better(self, rows: np.ndarray, others: "Competitors") -> None:
        """In the distinct `rows`, take the `others` where better: contradicting first, then more likely."""
        own = Competitors._make(column[rows] for column in self)
        one_contradicts = own.contradict() != others.contradict()
        is_better = np.where(one_contradicts, others.contradict(), others.margins > own.margins)
        for column, values in zip(self, others, strict=True):
            column[rows[is_better]] = values[is_better]


class Assessment:
    """The scores, probabilities and verdicts of F facts, each with itself hidden from the graph.

    Ranks are more expensive than scores, so they are computed only on demand.
    """

    def __init__(self, context: Context, calibration: Calibration, facts: np.ndarray, ranks_all: bool) -> None:
        """Score the facts [F, 3]. Set `ranks_all` if every fact's rank will be needed, which saves one pass."""
        self.context = context
        self.calibration = calibration
        self.facts = facts
        self._ranked = [Ranked.blank(len(facts)), Ranked.blank(len(facts))]  # as tails, and as heads
        self._is_ranked = np.zeros((2, len(facts)), bool)

        checked_fit = calibration.checked_fit()
        needs_shares = checked_fit is not None and calibration.checks_by_share
        self.ends = self._score(ranks_all or needs_shares)
        self.log_odds = calibration.log_odds(context, facts, self.ends)
        self._is_impossible = context.is_impossible(facts)
        self.checked_log_odds = None
        if checked_fit is not None:
            tails = self.ranked(np.arange(len(facts)), asks_head=False) if needs_shares else None
            self.checked_log_odds = checked_fit.log_odds(checked_features(context, facts, self.log_odds, tails))
            self.checked_log_odds[self._is_impossible] = IMPOSSIBLE

        relations, places = np.unique(facts[:, 1], return_inverse=True)
        fits = [calibration.fit(relation) for relation in relations]
        self._arbitrary = np.array([fit.arbitrary for fit in fits])[places]
        self._typical = np.array([fit.typical for fit in fits])[places]
        self._typical_logits = np.array([fit.typical_logits for fit in fits]).reshape(-1, 2)[places]
        self._one_answer = np.array([fit.one_answer for fit in fits], bool).reshape(-1, 2)[places]
        self.has_one_answer = np.asarray(self._one_answer.any(axis=1))  # on either side
        self._is_checked = np.isin(facts[:, 1], calibration.checked_relations)

    def _score(self, ranks_all: bool) -> Ends:
        """Score the facts as tails and as heads. If all are ranked anyway, the tail scores come from that pass."""
        if not ranks_all:
            return self.context.score_facts(self.facts, _JOB)
        ranked = self.ranked(np.arange(len(self.facts)), asks_head=False)
        tails = Scored(ranked.score, ranked.evidence)
        if self.context.predictor.same_from_both_ends:
            return Ends(tails, tails)
        queries = queries_for(self.context.graph, self.facts, asks_head=True)
        return Ends(tails, self.context.score_answers(queries, _JOB))

    def ranked(self, rows: np.ndarray, asks_head: bool) -> Ranked:
        """Return the ranks of the heads or the tails of the facts in these `rows`. Ranks are cached."""
        end = int(asks_head)
        new = rows[~self._is_ranked[end, rows]]
        queries = queries_for(self.context.graph, self.facts[new], asks_head)
        self._ranked[end].put(new, self.context.rank_answers(queries, _JOB))
        self._is_ranked[end, new] = True
        return self._ranked[end].take(rows)

    def supported(self) -> np.ndarray:
        """Return [F] whether each fact is supported. For a relation with negatives, the fit to those decides."""
        about_as_likely = log_sigmoid(self.log_odds) >= log_sigmoid(self._typical) - _MAX_SHORTFALL
        far_likelier = self.log_odds >= self._arbitrary + _MIN_MARGIN_OVER_RANDOM
        by_rules = about_as_likely & far_likelier & (self.ends.evidence() > 0)
        if self.checked_log_odds is None:
            return by_rules
        return np.where(self._is_checked, (self.checked_log_odds >= 0) & (self.log_odds > self._arbitrary), by_rules)

    def verdicts(self) -> np.ndarray:
        """Return [F] each fact's verdict."""
        supported = self.supported()
        contradicted = (self.ends.evidence() <= _EXCEPTION_EVIDENCE) & (self.log_odds < self._arbitrary)
        if self.checked_log_odds is not None:  # the fit to negatives also compares a fact with its competitors
            contradicted |= self._is_checked & self.has_one_answer & (self.checked_log_odds <= _CHECKED_FALSE)
        may_have_competitor = np.flatnonzero(~supported & self.has_one_answer)
        contradicted[may_have_competitor] |= self.competitors(may_have_competitor).contradict()
        contradicted &= self.log_odds < 0  # a fact that is more likely than not is never contradicted
        if self.checked_log_odds is not None:
            contradicted &= ~self._is_checked | (self.checked_log_odds < 0)
        contradicted |= self._is_impossible
        return np.select([supported, contradicted], [SUPPORTED, CONTRADICTED], NO_EVIDENCE)

    def competitors(self, rows: np.ndarray) -> Competitors:
        """Find the best competing answers for these `rows`, on each side with about one answer, or else as tails."""
        competitors = Competitors.none(len(rows))
        one_answer = self._one_answer[rows]
        for asks_head in (False, True):
            places = np.flatnonzero(one_answer[:, int(asks_head)])
            competitors.keep_better(places, self._new_competitors(rows[places], asks_head))
            competitors.keep_better(places, self._stated_competitors(rows[places], asks_head))
        places = np.flatnonzero(~self.has_one_answer[rows])
        competitors.keep_better(places, self._new_competitors(rows[places], asks_head=False))
        return competitors

    def _new_competitors(self, rows: np.ndarray, asks_head: bool) -> Competitors:
        """Return the best unstated competing answers on one side. One is strong only if it is likely in itself."""
        graph = self.context.stated
        ranked = self.ranked(rows, asks_head)
        asked = queries_for(graph, self.facts[rows], asks_head)
        facts = facts_asked(graph, Queries.ask(asked.sources, asked.relations, ranked.rival))
        has_evidence = ranked.rival_evidence > 0
        log_odds, margins = self._weigh_new_competitors(rows, facts, ranked, asks_head)
        scores_well = (log_odds >= self._typical[rows] - _MAX_SHORTFALL) & (log_odds >= _MIN_COMPETITOR_LOG_ODDS)
        # Every path that returns to the source is evidence for the source itself, so the source competes only if it
        # scores well.
        competes = has_evidence & (scores_well | (ranked.rival != asked.sources))
        is_strong = competes & scores_well & self._one_answer[rows, int(asks_head)]
        return Competitors(facts, np.where(competes, margins, -np.inf), np.exp(ranked.rival_log_share), is_strong)

    def _weigh_new_competitors(
        self, rows: np.ndarray, competitors: np.ndarray, ranked: Ranked, asks_head: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-odds of the `competitors` [F, 3] with the facts in `rows` hidden, and their margins."""
        scores = np.where(ranked.rival_evidence > 0, ranked.rival_score, 0)
        if self.context.predictor.same_from_both_ends:
            log_odds = self.calibration.log_odds_of_scores(self.context, competitors, np.column_stack([scores, scores]))
            return log_odds, log_odds - self.log_odds[rows]
        # Their exact log-odds would need the reverse queries, so they are estimated from those of a typical stated
        # fact.
        shortfalls = self._typical_logits[rows, int(asks_head)] - self.context.predictor.logits(scores)
        return self._typical[rows] - shortfalls, ranked.rival_log_share - ranked.log_share

    def _stated_competitors(self, rows: np.ndarray, asks_head: bool) -> Competitors:
        """Return the most likely competing answers on one side that are in the graph and have positive evidence."""
        graph = self.context.stated
        asked = queries_for(graph, self.facts[rows], asks_head)
        first_edges, last_edges = graph.segment_spans(asked.sources, asked.relations)
        query_rows, edges = spans(first_edges, np.minimum(last_edges, first_edges + _MAX_STATED_COMPETITORS))
        is_another = graph.targets[edges] != asked.answers[query_rows]
        query_rows = query_rows[is_another]
        facts = facts_asked(graph, Queries.ask(*graph.edge(edges[is_another])))
        ends = self.context.score_facts(facts, _JOB)
        margins = self.calibration.log_odds(self.context, facts, ends) - self.log_odds[rows[query_rows]]
        margins[ends.evidence() <= 0] = -np.inf

        best_first = np.argsort(-margins, kind="stable")
        places, firsts = np.unique(query_rows[best_first], return_index=True)
        best = best_first[firsts]
        competitors = Competitors.none(len(rows))
        competitors.facts[places] = facts[best]
        competitors.margins[places] = margins[best]
        competitors.is_strong[places] = True
        return competitors
