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
_BANDS = 32  # of equal width, into which the logits of a batch's pairs are cut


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


def _source_sizes(graph: Graph, operator: int) -> np.ndarray:
    """Return [N] sizes to draw entities by, which favour the operator's owners and those that resemble them."""
    entity_count = len(graph.entities)
    owners, answer_counts = owners_of(graph.with_edges_of(operator), operator)
    degrees = np.zeros(entity_count)
    degrees[owners] = answer_counts

    sizes = np.full(entity_count, 0.2 / entity_count)
    for part in (np.sqrt(degrees), np.where(degrees > 0, 0, resemblances(graph, operator))):
        if part.any():
            sizes += 0.4 * part / part.sum()
    return sizes


def _chances(sizes: np.ndarray, count: int) -> np.ndarray:
    """Return the chance of each position to be among the `count` that `draw` takes."""
    if len(sizes) <= count:
        return np.ones(len(sizes))
    return np.minimum(count * sizes / sizes.sum(), 1)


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


def _favouring_rare_scores(counts: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Return sizes to draw pairs by. Each band of logits gets as many draws, however few pairs it stands for."""
    if not len(logits):
        return counts
    bands = np.digitize(logits, np.linspace(logits.min(), logits.max(), _BANDS))
    return counts / np.bincount(bands, counts)[bands]


class Sampler:
    """Samples the pairs that one relation does not state. A list of two is for asking for tails, then for heads."""

    def __init__(self, context: Context, relation: int, stated: list[Pairs], rng: np.random.Generator) -> None:
        """`stated` is a sample of the relation's facts, as either end scores it."""
        self.context = context
        self.stated = stated
        self.rng = rng
        self.operators = [relation, context.graph.inverse(relation)]
        self.source_sizes = [_source_sizes(context.graph, operator) for operator in self.operators]

    def from_one_end(self, asks_head: bool, query_count: int, pair_count: int) -> Pairs:
        """Ask `query_count` entities for one end, and return at most `pair_count` pairs that stand for all."""
        sources = draw(self.source_sizes[asks_head], query_count, self.rng)
        queries = Queries.ask(sources.items, self.operators[asks_head])
        return self._thinned(self._ask(asks_head, queries, sources.counts), asks_head, pair_count)

    def from_both_ends(self, query_count: int, pair_count: int) -> Pairs:
        """Do the same from each end, so that the two samples together stand for all pairs.

        The high scores may lie with a few heads that a sample of heads misses, or with a few tails. So a pair's weight
        comes from its chances to be found from either end: the balance heuristic of multiple importance sampling.
        """
        parts = []
        for asks_head in (False, True):
            sources = draw(self.source_sizes[asks_head], query_count, self.rng)
            queries = Queries.ask(sources.items, self.operators[asks_head])
            other_chances = _chances(self.source_sizes[not asks_head], query_count)
            found = self._ask(asks_head, queries, sources.counts, other_chances)
            parts.append(self._thinned(found, asks_head, pair_count))
        return Pairs.joined(parts)

    def rivals_of_only_answers(self, asks_head: bool, pair_count: int) -> Pairs:
        """Hide each stated fact that is its query's only answer, and sample that query's other candidates."""
        graph = self.context.graph
        stated = self.stated[asks_head]
        queries = queries_for(graph, stated.facts, asks_head)
        is_only = self.context.stated.degrees(queries.sources, queries.relations) == 1
        if not is_only.any():
            return stated.take(is_only)
        found = self._ask(asks_head, queries[is_only].hiding(graph), stated.counts[is_only])
        return self._thinned(found, asks_head, pair_count)

    def _ask(
        self, asks_head: bool, queries: Queries, query_counts: np.ndarray, other_chances: np.ndarray | None = None
    ) -> _Candidates:
        """Keep a few candidates of each query but its own answer, so that high scores are kept although they are rare.

        Each query stands for its `query_counts` of them. Each entity is itself asked with its `other_chances` [N].
        """
        graph = self.context.graph
        unreached = draw(self.source_sizes[not asks_head], _UNREACHED_LOOKED_AT, self.rng)
        scored = (scores for _, scores in self.context.candidates(queries))  # in order, since they have one relation
        parts = []
        first = 0
        for batch in dense_batches(graph, queries):
            found = _candidates(list(islice(scored, len(batch))), unreached, len(graph.entities))
            found = found.take(found.answers != batch.answers[found.sources])
            chances = 1 / query_counts[first + found.sources]
            if other_chances is not None:
                chances += other_chances[found.answers]
            counts = found.counts / chances
            sizes = _favouring_rare_scores(counts, self.context.predictor.logits(found.scores))
            drawn = draw(sizes, _PAIRS_A_QUERY * len(batch), self.rng)
            kept = found.take(drawn.items)
            parts.append(kept._replace(sources=batch.sources[kept.sources], counts=counts[drawn.items] * drawn.counts))
            first += len(batch)
        return _Candidates.joined(parts)

    def _thinned(self, found: _Candidates, asks_head: bool, pair_count: int) -> Pairs:
        """Keep at most `pair_count` candidates. Below the first few, each doubling of the rank gets about as many."""
        found = found.take(np.argsort(-found.scores, kind="stable"))
        first_few = self.stated[asks_head].counts.sum() / 10
        drawn = draw(found.counts / (found.counts.cumsum() + first_few), pair_count, self.rng)
        kept = found.take(drawn.items)
        facts = facts_asked(self.context.graph, Queries.ask(kept.sources, self.operators[asks_head], kept.answers))
        return Pairs(facts, kept.scores, kept.counts * drawn.counts)
