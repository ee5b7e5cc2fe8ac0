"""A relation's candidate facts over the whole graph, with how plausible each is.

Scores compare only within one query: a query with nothing missing still has a best answer. So each relation's
candidates are set beside its stated facts, each judged with itself hidden, and a logistic fit tells how often a
pair that looks like this is stated. That *plausibility* compares across queries and relations.
"""

from typing import NamedTuple

import numpy as np

from nsrules.commands.context import Context
from nsrules.commands.logistic import Logistic
from nsrules.evaluation import sample_of
from nsrules.graph import Graph
from nsrules.graph.queries import Queries

_SHORTLIST = 10  # candidates a query, and one more for each answer that it has
_STATED_FITTED = 1000
_CANDIDATES_FITTED = 50_000
_LIKELY_HEAD = 0.05  # the share of an operator's owners that must head a relation, for all of them to be asked


class Candidates(NamedTuple):
    """Facts that the graph lacks and rules speak for."""

    facts: np.ndarray  # [C, 3]
    scores: np.ndarray  # [C] as tails
    log_odds: np.ndarray  # [C] of the plausibility

    @classmethod
    def none(cls) -> "Candidates":
        """Make an empty list of candidates."""
        return cls(np.empty((0, 3), np.int64), np.empty(0), np.empty(0))

    def take(self, rows: np.ndarray) -> "Candidates":
        """Choose some candidates by their positions, or by a mask."""
        return Candidates(self.facts[rows], self.scores[rows], self.log_odds[rows])

    def followed_by(self, others: "Candidates") -> "Candidates":
        """Join two lists of candidates."""
        return Candidates._make(np.concatenate(columns) for columns in zip(self, others, strict=True))


class _End(NamedTuple):
    """How C facts score when one of their ends is asked for. Both are [C]."""

    scores: np.ndarray
    log_shares: np.ndarray


def _likely_heads(graph: Graph, relation: int) -> np.ndarray:
    """Return the entities with some kind of edge whose owners head this relation fairly often, or more than most."""
    is_head = np.zeros(len(graph.entities), bool)
    is_head[graph.fan_sources[graph.fan_operators == relation]] = True
    owners = np.bincount(graph.fan_operators).clip(min=1)  # of each operator
    heads_among_owners = np.bincount(graph.fan_operators, is_head[graph.fan_sources])
    telling = heads_among_owners / owners >= min(_LIKELY_HEAD, is_head.mean())
    return np.unique(graph.fan_sources[telling[graph.fan_operators]])


def _shortlist(context: Context, relation: int, heads: np.ndarray) -> tuple[np.ndarray, _End]:
    """Ask each of the `heads` for its best tails that rules speak for. Return the facts [C, 3] and their scores."""
    graph = context.graph
    queries = Queries.ask(heads, relation)
    limits = _SHORTLIST + graph.degrees(queries.sources, queries.relations)
    found_heads, found_tails, values, log_shares = [], [], [], []
    for row, scores in context.candidates(queries, f"Asking for tails of {graph.relations.shown(relation)}"):
        best = np.flatnonzero((scores.evidence > 0) & (scores.values > -np.inf))
        if len(best) > limits[row]:
            best = best[np.argpartition(-scores.values[best], limits[row])[: limits[row]]]
        if len(best):
            found_heads.append(np.full(len(best), heads[row]))
            found_tails.append(scores.entities[best])
            values.append(scores.values[best])
            log_shares.append(context.log_shares(scores, scores.values[best]))
    if not values:
        return np.empty((0, 3), np.int64), _End(np.empty(0), np.empty(0))
    tails = np.concatenate(found_tails)
    facts = np.column_stack([np.concatenate(found_heads), np.full(len(tails), relation), tails])
    return facts, _End(np.concatenate(values), np.concatenate(log_shares))


def _as_heads(context: Context, relation: int, facts: np.ndarray) -> _End:
    """Score the heads of a relation's candidate facts, asking each distinct tail once."""
    graph = context.graph
    tails, query_of_fact = np.unique(facts[:, 2], return_inverse=True)
    by_query = np.argsort(query_of_fact, kind="stable")
    starts = query_of_fact[by_query].searchsorted(np.arange(len(tails) + 1))
    queries = Queries.ask(tails, graph.inverse(relation))
    found = _End(np.empty(len(facts)), np.empty(len(facts)))
    for row, scores in context.candidates(queries, f"Asking for heads of {graph.relations.shown(relation)}"):
        own = by_query[starts[row] : starts[row + 1]]
        listed, positions = scores.listing(facts[own, 0])
        found.scores[own] = listed.values[positions]
        found.log_shares[own] = context.log_shares(scores, listed.values[positions])
    return found


def _answers_held(graph: Graph, facts: np.ndarray) -> np.ndarray:
    """Count [F, 2] the answers that the graph holds for each fact's two queries: tails, then heads."""
    heads, relations, tails = facts.T
    return np.column_stack([graph.degrees(heads, relations), graph.degrees(tails, graph.inverse(relations))])


def _features(context: Context, as_tails: _End, as_heads: _End, other_answers: np.ndarray) -> np.ndarray:
    """Describe facts by their scores and shares from both ends, and by the other answers [F, 2] at both ends."""
    logits = context.predictor.logits
    scores = [logits(as_tails.scores), logits(as_heads.scores), as_tails.log_shares, as_heads.log_shares]
    others = np.column_stack([np.log1p(other_answers), other_answers > 0])
    # The fit's slopes are positive, but further answers may speak for a fact or against it. So both signs are offered.
    return np.column_stack([*scores, others, -others])


def _stated_features(context: Context, stated: np.ndarray) -> np.ndarray:
    """Describe those of the `stated` facts that would be shortlisted if the graph lacked them."""
    tails, heads = context.rank_both_ends(stated)
    other_answers = _answers_held(context.graph, stated) - 1
    features = _features(context, _End(tails.score, tails.log_share), _End(heads.score, heads.log_share), other_answers)
    shortlisted = (tails.evidence > 0) & (tails.rank <= _SHORTLIST + other_answers[:, 0])
    return features[shortlisted]


def candidates(context: Context, relation: int, most_heads: int | None) -> tuple[Candidates, float]:
    """Find a relation's candidates, asking at most `most_heads` heads. Also return how many heads each stands for."""
    graph = context.graph
    likely = _likely_heads(graph, relation)
    asked = sample_of(likely, most_heads or len(likely))
    facts, as_tails = _shortlist(context, relation, asked)
    if not len(facts):
        return Candidates.none(), 1.0
    heads_per_asked = len(likely) / len(asked)
    features = _features(context, as_tails, _as_heads(context, relation, facts), _answers_held(graph, facts))

    stated = graph.facts[graph.facts[:, 1] == relation]
    stated_sample = sample_of(stated, min(_STATED_FITTED, most_heads or _STATED_FITTED))
    true = _stated_features(context, stated_sample)
    false = sample_of(features, _CANDIDATES_FITTED)
    is_true = np.arange(len(true) + len(false)) < len(true)
    counts = np.where(is_true, len(stated) / len(stated_sample), heads_per_asked * len(features) / len(false))
    fit = Logistic.fit(np.concatenate([true, false]), is_true, counts)
    return Candidates(facts, as_tails.scores, fit.log_odds(features)), heads_per_asked
