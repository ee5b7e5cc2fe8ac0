"""Verdicts on facts, which agree with their probabilities."""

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

_ABOUT_AS_LIKELY = math.log(10)  # by so much may a fact fall short of its relation's typical one
_FAR_LIKELIER = math.log(10)  # than an arbitrary pair, in odds
_RIVAL_LEAD = math.log(100)  # over the fact that it contradicts
_LEAST_RIVAL = math.log(1 / 2)  # the log-odds that a rival needs, unless it is stated: a probability of one in three
_EXCEPTION_EVIDENCE = -1.0  # so much against a fact contradicts it, if it is less likely than an arbitrary pair
_CHECKED_FALSE = math.log(0.05 / 0.95)
_STATED_RIVALS = 3  # that are judged for one end of a fact
_JOB = "Judging facts"


class Rivals(NamedTuple):
    """The best alternative to each of F facts: the same relation with another head or tail."""

    facts: np.ndarray  # [F, 3]; NONE where rules speak for none
    leads: np.ndarray  # [F] the log of how many times likelier it is than the fact; −∞ where there is none
    shares: np.ndarray  # [F] of the softmax over the candidates; NaN for a rival that the graph holds
    is_strong: np.ndarray  # [F] whether it is good in itself, and at an end that has about one answer

    @classmethod
    def none(cls, count: int) -> "Rivals":
        """Make the arrays for `count` facts that have no rival."""
        return cls(np.full((count, 3), NONE), np.full(count, -np.inf), np.full(count, np.nan), np.zeros(count, bool))

    def contradict(self) -> np.ndarray:
        """Tell which rivals rule out their facts."""
        return self.is_strong & (self.leads >= _RIVAL_LEAD)

    def challenge(self, rows: np.ndarray, others: "Rivals") -> None:
        """Replace the rivals in some distinct `rows` by the `others` that contradict, or else that lead by more."""
        own = Rivals._make(column[rows] for column in self)
        one_contradicts = own.contradict() != others.contradict()
        is_better = np.where(one_contradicts, others.contradict(), others.leads > own.leads)
        for column, values in zip(self, others, strict=True):
            column[rows[is_better]] = values[is_better]


class Trial:
    """F facts, each judged with itself hidden. Ranks cost more than scores, so only those that are needed are found."""

    def __init__(self, context: Context, calibration: Calibration, facts: np.ndarray, ranks_all: bool) -> None:
        """Score the facts [F, 3]. `ranks_all` says that every fact's rank will be asked for, which spares a walk."""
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
        self.has_one_answer = np.asarray(self._one_answer.any(axis=1))  # at either end
        self._is_checked = np.isin(facts[:, 1], calibration.checked_relations)

    def _score(self, ranks_all: bool) -> Ends:
        """Score the facts from both ends. A walk that will be needed for a rank gives the score too."""
        if not ranks_all:
            return self.context.score_facts(self.facts, _JOB)
        ranked = self.ranked(np.arange(len(self.facts)), asks_head=False)
        tails = Scored(ranked.score, ranked.evidence)
        if self.context.predictor.same_from_both_ends:
            return Ends(tails, tails)
        queries = queries_for(self.context.graph, self.facts, asks_head=True)
        return Ends(tails, self.context.score_answers(queries, _JOB))

    def ranked(self, rows: np.ndarray, asks_head: bool) -> Ranked:
        """Rank one end of the facts in these `rows`."""
        end = int(asks_head)
        new = rows[~self._is_ranked[end, rows]]
        queries = queries_for(self.context.graph, self.facts[new], asks_head)
        self._ranked[end].put(new, self.context.rank_answers(queries, _JOB))
        self._is_ranked[end, new] = True
        return self._ranked[end].take(rows)

    def supported(self) -> np.ndarray:
        """Tell which facts are supported. For a relation with checked negatives, their fit decides."""
        about_as_likely = log_sigmoid(self.log_odds) >= log_sigmoid(self._typical) - _ABOUT_AS_LIKELY
        far_likelier = self.log_odds >= self._arbitrary + _FAR_LIKELIER
        by_rules = about_as_likely & far_likelier & (self.ends.evidence() > 0)
        if self.checked_log_odds is None:
            return by_rules
        return np.where(self._is_checked, (self.checked_log_odds >= 0) & (self.log_odds > self._arbitrary), by_rules)

    def verdicts(self) -> np.ndarray:
        """Return [F] each fact's verdict."""
        supported = self.supported()
        contradicted = (self.ends.evidence() <= _EXCEPTION_EVIDENCE) & (self.log_odds < self._arbitrary)
        if self.checked_log_odds is not None:  # that fit weighs a fact against its rivals too
            contradicted |= self._is_checked & self.has_one_answer & (self.checked_log_odds <= _CHECKED_FALSE)
        may_have_rival = np.flatnonzero(~supported & self.has_one_answer)
        contradicted[may_have_rival] |= self.rivals(may_have_rival).contradict()
        contradicted &= self.log_odds < 0  # a fact that is more likely than not is never contradicted
        contradicted |= self._is_impossible
        return np.select([supported, contradicted], [SUPPORTED, CONTRADICTED], NO_EVIDENCE)

    def rivals(self, rows: np.ndarray) -> Rivals:
        """Find the rivals of the facts in these `rows`: at the ends that have about one answer, or else the tail."""
        rivals = Rivals.none(len(rows))
        one_answer = self._one_answer[rows]
        for asks_head in (False, True):
            places = np.flatnonzero(one_answer[:, int(asks_head)])
            rivals.challenge(places, self._new_rivals(rows[places], asks_head))
            rivals.challenge(places, self._stated_rivals(rows[places], asks_head))
        places = np.flatnonzero(~self.has_one_answer[rows])
        rivals.challenge(places, self._new_rivals(rows[places], asks_head=False))
        return rivals

    def _new_rivals(self, rows: np.ndarray, asks_head: bool) -> Rivals:
        """Take the best other candidate at one end. To be strong, it must be likely in itself."""
        graph = self.context.stated
        ranked = self.ranked(rows, asks_head)
        asked = queries_for(graph, self.facts[rows], asks_head)
        facts = facts_asked(graph, Queries.ask(asked.sources, asked.relations, ranked.rival))
        has_evidence = ranked.rival_evidence > 0
        log_odds, leads = self._weigh_new_rivals(rows, facts, ranked, asks_head)
        scores_well = (log_odds >= self._typical[rows] - _ABOUT_AS_LIKELY) & (log_odds >= _LEAST_RIVAL)
        # Any path that returns speaks for the source itself. So that is a rival only if it scores well.
        is_rival = has_evidence & (scores_well | (ranked.rival != asked.sources))
        is_strong = is_rival & scores_well & self._one_answer[rows, int(asks_head)]
        return Rivals(facts, np.where(is_rival, leads, -np.inf), np.exp(ranked.rival_log_share), is_strong)

    def _weigh_new_rivals(
        self, rows: np.ndarray, rivals: np.ndarray, ranked: Ranked, asks_head: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-odds of the `rivals` [F, 3] while the facts in these `rows` are hidden, and their leads."""
        scores = np.where(ranked.rival_evidence > 0, ranked.rival_score, 0)
        if self.context.predictor.same_from_both_ends:
            log_odds = self.calibration.log_odds_of_scores(self.context, rivals, np.column_stack([scores, scores]))
            return log_odds, log_odds - self.log_odds[rows]
        # Their own log-odds would need a walk back, so they are reckoned from those of a typical stated fact.
        shortfalls = self._typical_logits[rows, int(asks_head)] - self.context.predictor.logits(scores)
        return self._typical[rows] - shortfalls, ranked.rival_log_share - ranked.log_share

    def _stated_rivals(self, rows: np.ndarray, asks_head: bool) -> Rivals:
        """Take the likeliest other answer that the graph states at one end, if rules speak for it."""
        graph = self.context.stated
        asked = queries_for(graph, self.facts[rows], asks_head)
        first_edges, last_edges = graph.segment_spans(asked.sources, asked.relations)
        owners, edges = spans(first_edges, np.minimum(last_edges, first_edges + _STATED_RIVALS))
        is_another = graph.targets[edges] != asked.answers[owners]
        owners = owners[is_another]
        facts = facts_asked(graph, Queries.ask(*graph.edge(edges[is_another])))
        ends = self.context.score_facts(facts, _JOB)
        leads = self.calibration.log_odds(self.context, facts, ends) - self.log_odds[rows[owners]]
        leads[ends.evidence() <= 0] = -np.inf

        best_first = np.argsort(-leads, kind="stable")
        places, firsts = np.unique(owners[best_first], return_index=True)
        best = best_first[firsts]
        rivals = Rivals.none(len(rows))
        rivals.facts[places] = facts[best]
        rivals.leads[places] = leads[best]
        rivals.is_strong[places] = True
        return rivals
