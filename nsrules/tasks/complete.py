"""The best new facts of a whole graph.

Scores compare only within one query: a query with nothing missing still has a best answer. So each relation's
candidates are set beside its stated facts, each judged with itself hidden, and a logistic fit tells how often a
pair that looks like this is stated. That *plausibility* compares across queries and relations.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from nsrules.data.holdout import mirrors
from nsrules.display import Result, Results, table
from nsrules.evaluation import sample_of, scored_batches
from nsrules.graph import Graph, Triple, encode
from nsrules.progress import Progress
from nsrules.queries import Queries
from nsrules.tasks.context import Context
from nsrules.tasks.reasons import offers
from nsrules.tasks.predict import both_ways

_SHORTLIST = 10  # candidates a query, and one more for each answer that it has
_STATED_FACTS = 1000
_LIKELY_HEAD = 0.05
_MIRROR_SHARE = 0.7


@dataclass(frozen=True, repr=False)
class NewFact(Result):
    head: str
    relation: str
    tail: str
    plausibility: float
    score: float
    mirror: bool  # the graph holds the same fact the other way round
    rule: str  # the strongest path of the top rule, as a Horn clause
    evidence: list[Triple]
    labels: Triple
    shown: tuple[str, str] = field(repr=False)  # the fact and its evidence

    def __str__(self) -> str:
        return str(NewFacts([self]))


class NewFacts(Results[NewFact]):
    def __str__(self) -> str:
        rows = ([f"{f.plausibility:.3f}", f.shown[0] + " (mirror)" * f.mirror, f.shown[1]] for f in self)
        return table(["plausibility", "new fact", "evidence"], rows, "><<")


def _likely_heads(graph: Graph, relation: int) -> np.ndarray:
    """Entities with some kind of edge whose owners head this relation fairly often, or more often than most do."""
    is_head = np.zeros(len(graph.entities), bool)
    is_head[graph.fan_sources[graph.fan_operators == relation]] = True
    shares = np.bincount(graph.fan_operators, is_head[graph.fan_sources]) / np.bincount(graph.fan_operators).clip(min=1)
    likely = shares >= min(_LIKELY_HEAD, is_head.mean())
    return np.unique(graph.fan_sources[likely[graph.fan_operators]])


def _shortlist(context: Context, relation: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Candidate facts [C, 3] that rules speak for, with their scores and log shares as tails."""
    graph = context.graph
    queries = Queries.ask(_likely_heads(graph, relation), relation)
    room = _SHORTLIST + graph.degrees(queries.sources, queries.relations)
    parts = []
    for rows, scores in scored_batches(
        context.scorer, graph, queries, f"Asking for tails of {graph.relations.shown(relation)}"
    ):
        log_shares = context.log_shares(scores, queries[rows].other_answers(graph))
        for row, values, evidence, shares in zip(rows, *scores, log_shares, strict=True):
            tails = np.flatnonzero((evidence > 0) & np.isfinite(values))
            if len(tails) > room[row]:
                tails = tails[np.argpartition(-values[tails], room[row])[: room[row]]]
            parts.append((np.full(len(tails), queries.sources[row]), tails, values[tails], shares[tails]))
    heads, tails, values, shares = map(np.concatenate, zip(*parts, strict=True))
    return np.stack([heads, np.full(len(heads), relation), tails], axis=1), values, shares


def _as_heads(context: Context, facts: np.ndarray) -> np.ndarray:
    """[2, C] scores and log shares of the candidates' heads, each tail asked once."""
    graph, relation = context.graph, facts[0, 1]
    tails, places = np.unique(facts[:, 2], return_inverse=True)
    queries, found = Queries.ask(tails, graph.inverse(relation)), np.empty((2, len(facts)))
    order = np.argsort(places, kind="stable")
    starts = places[order].searchsorted(np.arange(len(tails) + 1))
    for rows, scores in scored_batches(
        context.scorer, graph, queries, f"Asking for heads of {graph.relations.shown(relation)}"
    ):
        log_shares = context.log_shares(scores, queries[rows].other_answers(graph))
        mine = order[starts[rows[0]] : starts[rows[-1] + 1]]
        cells = places[mine] - rows[0], facts[mine, 0]
        found[:, mine] = scores.values[cells], log_shares[cells]
    return found


def _log_odds(stated: np.ndarray, candidates: np.ndarray, stands_for: float) -> np.ndarray:
    """For the candidates' features, the log-odds of being stated. More score never makes a pair less plausible."""
    both = np.concatenate([stated, sample_of(candidates, 50_000)])
    is_stated = np.arange(len(both)) < len(stated)
    counts = np.where(is_stated, stands_for, len(candidates) / (len(both) - len(stated)))
    centre, spread = both.mean(axis=0), both.std(axis=0) + 1e-6
    x = np.c_[(both - centre) / spread, np.ones(len(both))]

    def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        z = x @ w
        return counts @ (np.logaddexp(0, z) - is_stated * z) + w @ w / 2, (counts * (expit(z) - is_stated)) @ x + w

    bounds = [(1e-3, None)] * 4 + [(None, None)] * (x.shape[1] - 4)
    w = minimize(loss, np.zeros(x.shape[1]), jac=True, method="L-BFGS-B", bounds=bounds).x
    return (candidates - centre) / spread @ w[:-1] + w[-1]


def _candidates(context: Context, relation: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A relation's new facts [C, 3], with their scores and log-odds."""
    graph, logits = context.graph, context.scorer.logits
    facts, scores, shares = _shortlist(context, relation)
    if not len(facts):
        return facts, scores, shares
    head_scores, head_shares = _as_heads(context, facts)

    def answers_so_far(facts: np.ndarray) -> np.ndarray:
        return np.c_[graph.degrees(facts[:, 0], facts[:, 1]), graph.degrees(facts[:, 2], graph.inverse(facts[:, 1]))]

    stated = graph.facts[graph.facts[:, 1] == relation]
    sample = sample_of(stated, _STATED_FACTS)
    tails, heads = both_ways(context, sample)
    others = answers_so_far(sample) - 1
    listed = (tails.evidence > 0) & (tails.rank <= _SHORTLIST + others[:, 0])
    stated_features = np.c_[
        logits(tails.score), logits(heads.score), tails.log_share, heads.log_share, np.log1p(others), others > 0
    ]
    others = answers_so_far(facts)
    features = np.c_[logits(scores), logits(head_scores), shares, head_shares, np.log1p(others), others > 0]
    odds = _log_odds(stated_features[listed], features, len(stated) / len(sample))
    new = ~context.data.known.holds(facts)
    return facts[new], scores[new], odds[new]


def complete(context: Context, relations: np.ndarray, top: int | None) -> Iterator[NewFact]:
    """The most plausible first. Only the running best are held, and evidence is found as each fact is taken."""
    graph = context.graph
    facts, scores, odds = np.empty((0, 3), np.int64), np.empty(0), np.empty(0)
    relations = relations[np.isin(relations, graph.facts[:, 1])]
    progress = Progress("Completing relations", len(relations))
    for relation in relations:
        facts, scores, odds = map(
            np.concatenate, zip((facts, scores, odds), _candidates(context, relation), strict=True)
        )
        best = np.argsort(-odds, kind="stable")[:top]
        facts, scores, odds = facts[best], scores[best], odds[best]
        progress.advance()

    is_mirror = np.zeros(len(facts), bool)
    for relation, mirror in mirrors(graph, _MIRROR_SHARE):
        reversed_facts = np.c_[facts[:, 2], np.full(len(facts), mirror), facts[:, 0]]
        is_mirror |= (facts[:, 1] == relation) & graph.holds(reversed_facts)

    progress = Progress("Finding evidence", len(facts))
    for fact, score, plausibility, mirror in zip(
        facts.tolist(), scores.tolist(), expit(odds).tolist(), is_mirror.tolist(), strict=True
    ):
        reasons = (make() for contribution, make in offers(context, fact, paths=1) if contribution > 0)
        reason = next(reason for reason in reasons if reason.paths)
        labels = graph.entities.shown(fact[0]), graph.relations.shown(fact[1]), graph.entities.shown(fact[2])
        shown = graph.shown(fact), " ∧ ".join(graph.shown(step) for step in encode(reason.paths[0], graph.entities, graph.relations))
        yield NewFact(
            *graph.named(fact), plausibility, score, mirror, reason.path_rules[0], reason.paths[0], labels, shown
        )
        progress.advance()
