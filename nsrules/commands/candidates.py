"""A relation's candidate facts over the whole graph, with how plausible each is.

Scores compare only within one query: a query with nothing missing still has a best answer. So each relation's
candidates are set beside its stated facts, each judged with itself hidden, and a logistic fit tells how often a
pair that looks like this is stated. That *plausibility* compares across queries and relations.
"""

import numpy as np

from nsrules.commands.context import Context, both_ways
from nsrules.commands.logistic import Logistic
from nsrules.evaluation import sample_of
from nsrules.graph import Graph
from nsrules.graph.queries import Queries

_SHORTLIST = 10  # candidates a query, and one more for each answer that it has
_STATED_FACTS, _CANDIDATES_FITTED = 1000, 50_000
_LIKELY_HEAD = 0.05


def _likely_heads(graph: Graph, relation: int) -> np.ndarray:
    """Entities with some kind of edge whose owners head this relation fairly often, or more often than most do."""
    is_head = np.zeros(len(graph.entities), bool)
    is_head[graph.fan_sources[graph.fan_operators == relation]] = True
    shares = np.bincount(graph.fan_operators, is_head[graph.fan_sources]) / np.bincount(graph.fan_operators).clip(min=1)
    likely = shares >= min(_LIKELY_HEAD, is_head.mean())
    return np.unique(graph.fan_sources[likely[graph.fan_operators]])


def _shortlist(context: Context, relation: int, heads: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Candidate facts [C, 3] that rules speak for, with their scores and log shares as tails."""
    graph = context.graph
    queries = Queries.ask(heads, relation)
    room = _SHORTLIST + graph.degrees(queries.sources, queries.relations)
    parts = []
    for row, scores in context.candidates(queries, f"Asking for tails of {graph.relations.shown(relation)}"):
        best = ((scores.evidence > 0) & (scores.values > -np.inf)).nonzero()[0]
        if len(best) > room[row]:
            best = best[np.argpartition(-scores.values[best], room[row])[: room[row]]]
        values = scores.values[best]
        shares = context.log_shares(scores, values) if len(best) else values
        parts.append((queries.sources[row].repeat(len(best)), scores.entities[best], values, shares))
    heads, tails, values, shares = map(np.concatenate, zip(*parts, strict=True))
    return np.stack([heads, np.full(len(heads), relation), tails], axis=1), values, shares


def _as_heads(context: Context, facts: np.ndarray) -> np.ndarray:
    """[2, C] scores and log shares of the candidates' heads, each tail asked once."""
    graph, relation = context.graph, facts[0, 1]
    tails, places = np.unique(facts[:, 2], return_inverse=True)
    queries, found = Queries.ask(tails, graph.inverse(relation)), np.empty((2, len(facts)))
    order = np.argsort(places, kind="stable")
    starts = places[order].searchsorted(np.arange(len(tails) + 1))
    for row, scores in context.candidates(queries, f"Asking for heads of {graph.relations.shown(relation)}"):
        mine = order[starts[row] : starts[row + 1]]
        listed, positions = scores.listing(facts[mine, 0])
        found[:, mine] = listed.values[positions], context.log_shares(scores, listed.values[positions])
    return found


def candidates(
    context: Context, relation: int, most_heads: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Facts [C, 3] that the graph lacks, their scores and log-odds, and how many heads each asked one stands for."""
    graph, logits = context.graph, context.predictor.logits
    likely = _likely_heads(graph, relation)
    asked = sample_of(likely, most_heads or len(likely))
    facts, scores, shares = _shortlist(context, relation, asked)
    if not len(facts):
        return facts, scores, shares, 1.0
    head_scores, head_shares = _as_heads(context, facts)

    def answers_so_far(facts: np.ndarray) -> np.ndarray:
        return np.c_[graph.degrees(facts[:, 0], facts[:, 1]), graph.degrees(facts[:, 2], graph.inverse(facts[:, 1]))]

    def features(
        tail_scores: np.ndarray, head_scores: np.ndarray, *shares: np.ndarray, others: np.ndarray
    ) -> np.ndarray:
        either_way = np.c_[np.log1p(others), others > 0]  # further answers may speak for a fact, or against it
        return np.column_stack([logits(tail_scores), logits(head_scores), *shares, either_way, -either_way])

    stated = graph.facts[graph.facts[:, 1] == relation]
    sample = sample_of(stated, min(_STATED_FACTS, most_heads or _STATED_FACTS))
    tails, heads = both_ways(context, sample)
    others = answers_so_far(sample) - 1
    true = features(tails.score, heads.score, tails.log_share, heads.log_share, others=others)
    true = true[(tails.evidence > 0) & (tails.rank <= _SHORTLIST + others[:, 0])]  # those that would be shortlisted
    unknown = features(scores, head_scores, shares, head_shares, others=answers_so_far(facts))
    fitted, stands_for = sample_of(unknown, _CANDIDATES_FITTED), len(likely) / len(asked)
    counts = np.repeat([len(stated) / len(sample), stands_for * len(unknown) / len(fitted)], [len(true), len(fitted)])
    fit = Logistic.fit(np.r_[true, fitted], np.arange(len(counts)) < len(true), counts)
    return facts, scores, fit.log_odds(unknown), stands_for
