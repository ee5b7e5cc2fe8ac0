"""A small weighted sample that stands for all the pairs that a relation does not state.

Nearly all of those pairs score low, and the few that score high decide a fit. So each stage is importance sampling: it
favours what matters, and weights what it draws by the inverse of its chance (the Horvitz–Thompson estimator).
"""

from itertools import islice
from typing import NamedTuple

import numpy as np

from nsrules.commands.context import Context, facts_asked, queries_for
from nsrules.commands.resemblance import resemblances
from nsrules.evaluation import dense_batches
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.graph.scores import Scores
from nsrules.graph.steps import owners_of

_UNREACHED_LOOKED_AT = 200  # entities, which stand for all that no rule reaches
_PAIRS_A_QUERY = 32
_EVEN_SHARE = 0.25  # of the draws, which ignore the scores
_HIGH_QUANTILE = 0.75  # of the stated facts' scores, above which a pair is favoured no further
_WIDEST_SHORTFALL = 200  # below that, in logits, so that no size is 0


class Sample(NamedTuple):
    """Some of many items."""

    items: np.ndarray
    counts: np.ndarray  # how many items each stands for


class Pairs(NamedTuple):
    """A weighted sample of P of a relation's pairs."""

    facts: np.ndarray  # [P, 3]
    scores: np.ndarray  # [P] from the end that was asked for
    counts: np.ndarray  # [P] how many pairs each stands for

    @classmethod
    def joined(cls, parts: list["Pairs"]) -> "Pairs":
        """Put several samples one after another."""
        return cls._make(np.concatenate(columns) for columns in zip(*parts, strict=True))

    def take(self, rows: np.ndarray) -> "Pairs":
        """Choose some pairs by their positions, or by a mask."""
        return Pairs._make(column[rows] for column in self)


class _Candidates(NamedTuple):
    """A weighted sample of the answers that some queries do not have. All are [P]."""

    sources: np.ndarray  # entities, or the positions of the queries in their batch
    answers: np.ndarray
    scores: np.ndarray
    counts: np.ndarray

    @classmethod
    def joined(cls, parts: list["_Candidates"]) -> "_Candidates":
        """Put several samples one after another."""
        return cls._make(np.concatenate(columns) for columns in zip(*parts, strict=True))

    def take(self, rows: np.ndarray) -> "_Candidates":
        """Choose some candidates by their positions, or by a mask."""
        return _Candidates._make(column[rows] for column in self)


def draw(sizes: np.ndarray, count: int, rng: np.random.Generator) -> Sample:
    """Draw at most `count` positions by systematic sampling, with probability proportional to `sizes`."""
    if len(sizes) <= count:
        return Sample(np.arange(len(sizes)), np.ones(len(sizes)))
    ends = sizes.cumsum()
    spacing = ends[-1] / count
    # An item is drawn if one of the evenly spaced points falls within it.
    points_passed = np.floor(ends / spacing + rng.random())
    is_drawn = points_passed > 0
    is_drawn[1:] = points_passed[1:] > points_passed[:-1]
    drawn = np.flatnonzero(is_drawn)
    return Sample(drawn, np.maximum(spacing / sizes[drawn], 1))


def _draw_sources(graph: Graph, operator: int, count: int, rng: np.random.Generator) -> Sample:
    """Sample all entities, but mostly those that have the operator's edges and those that resemble them."""
    entity_count = len(graph.entities)
    owners, answer_counts = owners_of(graph.with_edges_of(operator), operator)
    degrees = np.zeros(entity_count)
    degrees[owners] = answer_counts

    sizes = np.full(entity_count, 0.2 / entity_count)
    for part in (np.sqrt(degrees), np.where(degrees > 0, 0, resemblances(graph, operator))):
        if part.any():
            sizes += 0.4 * part / part.sum()
    return draw(sizes, count, rng)


def _candidates(scored: list[Scores], unreached: Sample, entity_count: int) -> _Candidates:
    """List the entities that these queries reach, and the `unreached` sample of those that they do not."""
    rows = np.repeat(np.arange(len(scored)), [len(scores.entities) for scores in scored])
    entities = np.concatenate([scores.entities for scores in scored])
    values = np.concatenate([scores.values for scores in scored])

    is_listed = np.zeros((len(scored), entity_count), bool)
    is_listed[rows, entities] = True
    other_rows, columns = np.nonzero(~is_listed[:, unreached.items])
    other_values = np.stack([scores.others.at(unreached.items) for scores in scored])
    listed = _Candidates(rows, entities, values, np.ones(len(rows))).take(values > -np.inf)
    others = _Candidates(
        other_rows, unreached.items[columns], other_values[other_rows, columns], unreached.counts[columns]
    )
    return _Candidates.joined([listed, others])


def _ask(
    context: Context, queries: Queries, query_counts: np.ndarray, high_logit: float, rng: np.random.Generator
) -> _Candidates:
    """Keep a few candidates of each query but its own answer, mostly those that come near the `high_logit`.

    The queries have one operator, and each stands for its `query_counts` of them.
    """
    graph = context.graph
    unreached = _draw_sources(graph, graph.inverse(queries.relations[0]), _UNREACHED_LOOKED_AT, rng)
    scored = (scores for _, scores in context.candidates(queries))  # in order, since they have one relation
    parts = []
    first = 0
    for batch in dense_batches(graph, queries):
        found = _candidates(list(islice(scored, len(batch))), unreached, len(graph.entities))
        found = found.take(found.answers != batch.answers[found.sources])
        counts = found.counts * query_counts[first + found.sources]
        shortfalls = np.clip(high_logit - context.predictor.logits(found.scores), 0, _WIDEST_SHORTFALL)
        high = counts * np.exp(-shortfalls / 2)
        sizes = _EVEN_SHARE * counts / counts.sum() + (1 - _EVEN_SHARE) * high / high.sum()
        drawn = draw(sizes, _PAIRS_A_QUERY * len(batch), rng)
        kept = found.take(drawn.items)
        parts.append(kept._replace(sources=batch.sources[kept.sources], counts=counts[drawn.items] * drawn.counts))
        first += len(batch)
    return _Candidates.joined(parts)


def _wrong_answers(
    context: Context,
    queries: Queries,
    query_counts: np.ndarray,
    stated: Pairs,
    pair_count: int,
    rng: np.random.Generator,
) -> Pairs:
    """Return at most `pair_count` of the queries' unstated pairs. Those that score like the `stated` are favoured."""
    high_logit = 0.0
    if len(stated.scores):
        high_logit = float(np.quantile(context.predictor.logits(stated.scores), _HIGH_QUANTILE))
    found = _ask(context, queries, query_counts, high_logit, rng)
    found = found.take(np.argsort(-found.scores, kind="stable"))
    # Below the first few, each doubling of a pair's rank among all pairs gets about as many draws.
    first_few = stated.counts.sum() / 10
    drawn = draw(found.counts / (found.counts.cumsum() + first_few), pair_count, rng)
    kept = found.take(drawn.items)
    facts = facts_asked(context.graph, Queries.ask(kept.sources, queries.relations[0], kept.answers))
    return Pairs(facts, kept.scores, kept.counts * drawn.counts)


def unstated_pairs(
    context: Context, operator: int, stated: Pairs, query_count: int, pair_count: int, rng: np.random.Generator
) -> Pairs:
    """Ask `query_count` entities for the answers of an operator, and return at most `pair_count` of the pairs.

    `stated` is a sample of the relation's facts, scored from the same end.
    """
    sources = _draw_sources(context.graph, operator, query_count, rng)
    return _wrong_answers(context, Queries.ask(sources.items, operator), sources.counts, stated, pair_count, rng)


def rivals_of_only_answers(
    context: Context, stated: Pairs, asks_head: bool, pair_count: int, rng: np.random.Generator
) -> Pairs:
    """Hide each of the `stated` facts that is its query's only answer, and sample that query's other candidates."""
    graph = context.graph
    queries = queries_for(graph, stated.facts, asks_head)
    is_only = context.stated.degrees(queries.sources, queries.relations) == 1
    if not is_only.any():
        return stated.take(is_only)
    return _wrong_answers(context, queries[is_only].hiding(graph), stated.counts[is_only], stated, pair_count, rng)
