"""A small weighted sample that represents all pairs of a relation, both stated and unstated.

Nearly all unstated pairs score low, but the few that score high determine the fit. So each stage uses importance
sampling, and weights each item by the inverse of its inclusion probability (the Horvitz–Thompson estimator).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nsrules.evaluation import dense_batches, fixed_sample
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.graph.steps import facts_of, step_sources
from nsrules.predictors.context import Context, facts_asked, queries_for
from nsrules.probability.domain_range import domain_similarity
from nsrules.util.columns import concatenate_rows, take_rows

_UNREACHED_SAMPLED = 200  # sampled entities, which represent all those that no rule reaches
_PAIRS_PER_QUERY = 6
_SHORTLISTED_PER_QUERY = 32  # pairs kept from each batch, before the final subsample
_STRATA = 32  # equal-width bins of the logits


class _WrongAnswers(NamedTuple):
    """A weighted sample of P wrong answers to some queries. All fields are [P]."""

    sources: np.ndarray
    answers: np.ndarray
    scores: np.ndarray
    counts: np.ndarray  # how many pairs each one represents


class PairSample(NamedTuple):
    """A weighted sample of P pairs of one relation."""

    facts: np.ndarray  # [P, 3]
    scores: np.ndarray  # [P, 2] when the tail is asked for, and when the head is
    is_stated: np.ndarray  # [P]
    counts: np.ndarray  # [P] how many pairs each one represents
    hidden: np.ndarray  # [P, 2] whether the pair was scored with a fact of its head hidden, and with one of its tail

    @classmethod
    def of(cls, context: Context, facts: np.ndarray, counts: np.ndarray) -> "PairSample":
        """Score the facts [P, 3] from both ends. A stated one is hidden."""
        is_stated = context.stated.holds(facts)
        hidden = np.column_stack([is_stated, is_stated])
        return cls(facts, context.score_facts(facts).scores(), is_stated, counts, hidden)


def systematic_sample(sizes: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Sample at most `count` indexes with probability proportional to `sizes`. Return them and their weights."""
    if len(sizes) <= count:
        return np.arange(len(sizes)), np.ones(len(sizes))
    probabilities = np.minimum(count * sizes / sizes.sum(), 1)
    # Lay the probabilities end to end, and select each interval that holds a point of a randomly shifted unit grid.
    points_passed = np.floor(probabilities.cumsum() + rng.random())
    drawn = np.flatnonzero(np.diff(points_passed, prepend=0))
    return drawn, 1 / probabilities[drawn]


def _entity_sizes(graph: Graph, operator: int) -> np.ndarray:
    """Return [N] sampling weights that favour the operator's sources, and the entities that resemble them."""
    entity_count = len(graph.entities)
    sources, answer_counts = step_sources(graph.with_edges_of(operator), operator)
    degrees = np.zeros(entity_count)
    degrees[sources] = answer_counts

    sizes = np.full(entity_count, 0.2 / entity_count)
    for part in (np.sqrt(degrees), np.where(degrees > 0, 0, domain_similarity(graph, operator))):
        if part.any():
            sizes += 0.4 * part / part.sum()
    return sizes


class _Sampler:
    """Samples a relation's unstated pairs by querying for one `end`: 0 for tails, and 1 for heads."""

    def __init__(self, context: Context, relation: int, end: int, rng: np.random.Generator) -> None:
        self.context = context
        self.graph = context.graph
        self.end = end
        self.rng = rng
        self.may_loop = context.may_loop[relation]
        self.operator = self.graph.inverse(relation) if end else relation
        self.source_sizes = _entity_sizes(self.graph, self.operator)
        self.answer_sizes = _entity_sizes(self.graph, self.graph.inverse(self.operator))

    def unstated(self, query_count: int) -> PairSample:
        """Query at most `query_count` entities, and return a sample that represents all unstated pairs."""
        sources, query_counts = systematic_sample(self.source_sizes, query_count, self.rng)
        predictor = self.context.predictor
        guide = replace(self.context, predictor=predictor.approximation(self.graph))
        sample = self._ask(guide, Queries.ask(sources, self.operator), query_counts, _PAIRS_PER_QUERY * query_count)
        if guide.predictor is not predictor:  # the weights are valid for any guide, but the scores must be exact
            return PairSample.of(self.context, sample.facts, sample.counts)
        if not predictor.same_from_both_ends:
            reversed_queries = queries_for(self.graph, sample.facts, asks_head=not self.end)
            sample.scores[:, 1 - self.end] = self.context.score_answers(reversed_queries).score
        return sample

    def wrong_answers(self, stated: PairSample) -> PairSample:
        """Hide each `stated` fact that is its query's only answer, and sample that query's other candidates."""
        queries = queries_for(self.graph, stated.facts, asks_head=bool(self.end))
        is_only = self.context.stated.degrees(queries.sources, queries.relations) == 1
        if not is_only.any():
            return take_rows(stated, is_only)
        hiding = queries[is_only].hiding(self.graph)
        sample = self._ask(self.context, hiding, stated.counts[is_only], _PAIRS_PER_QUERY * len(queries))
        sample.hidden[:, self.end] = True
        return sample

    def _ask(self, context: Context, queries: Queries, query_counts: np.ndarray, pair_count: int) -> PairSample:
        """Sample the candidates of queries with weights `query_counts` [B]. Both score columns are from this end."""
        unreached = systematic_sample(self.answer_sizes, _UNREACHED_SAMPLED, self.rng)
        parts = []
        first = 0
        for batch in dense_batches(self.graph, queries):
            pairs = self._candidates(context, batch, query_counts[first : first + len(batch)], *unreached)
            parts.append(self._subsample(pairs, _SHORTLISTED_PER_QUERY * len(batch)))
            first += len(batch)
        kept = self._subsample(concatenate_rows(parts), pair_count)
        return PairSample(
            facts=facts_asked(self.graph, Queries.ask(kept.sources, self.operator, kept.answers)),
            scores=np.column_stack([kept.scores, kept.scores]),
            is_stated=np.zeros(len(kept.scores), bool),
            counts=kept.counts,
            hidden=np.zeros((len(kept.scores), 2), bool),
        )

    def _candidates(
        self,
        context: Context,
        queries: Queries,
        query_counts: np.ndarray,
        unreached: np.ndarray,
        unreached_counts: np.ndarray,
    ) -> _WrongAnswers:
        """List the wrong answers that rules reach for each query, and a sample of the unreached ones.

        They are sorted by id, so that the sample does not depend on the order in which a kernel lists them.
        """
        scores = np.zeros((len(queries), len(self.graph.entities)))
        counts = np.zeros(scores.shape)
        counts[:, unreached] = unreached_counts
        for row, own in context.candidates(queries):
            scores[row, unreached] = own.others.at(unreached)
            scores[row, own.entities] = own.values
            counts[row, own.entities] = own.values > -np.inf
        rows, answers = (counts > 0).nonzero()
        is_wrong = (answers != queries.answers[rows]) & (self.may_loop | (answers != queries.sources[rows]))
        rows, answers = rows[is_wrong], answers[is_wrong]
        return _WrongAnswers(
            queries.sources[rows], answers, scores[rows, answers], counts[rows, answers] * query_counts[rows]
        )

    def _subsample(self, pairs: _WrongAnswers, count: int) -> _WrongAnswers:
        """Keep at most `count` pairs, by stratified sampling with equally many per bin of scores.

        Within a bin, pairs of high-degree entities are favoured. Such pairs are rare, and a fit that saw no unstated
        one would give them all a probability near 1.
        """
        if len(pairs.scores) <= count:
            return pairs
        logits = self.context.predictor.logits(pairs.scores)
        strata = np.digitize(logits, np.linspace(logits.min(), logits.max(), _STRATA)).astype(np.int8)
        sizes = pairs.counts * self.source_sizes[pairs.sources] * self.answer_sizes[pairs.answers]
        sizes /= np.bincount(strata, sizes)[strata]
        order = np.argsort(strata, kind="stable")
        drawn, factors = systematic_sample(sizes[order], count, self.rng)
        kept = take_rows(pairs, order[drawn])
        return kept._replace(counts=kept.counts * factors)


def draw_sample(
    context: Context, relation: int, query_count: int, single_ends: list[int], rng: np.random.Generator
) -> PairSample:
    """Sample at most `query_count` of a relation's facts, and sample its unstated pairs with about as many queries.

    At the `single_ends`, a query has about one answer. With that answer hidden, its source looks like an entity that
    has no answer yet. If only the right answer were sampled in that state, every candidate of an entity without an
    answer would seem probable. So the wrong answers in that state are sampled too.
    """
    stated = _uniform_sample(context, facts_of(context.graph, relation), query_count)
    parts = [stated]
    for end in (0, 1):
        sampler = _Sampler(context, relation, end, rng)
        # The high scores may belong to a few heads or to a few tails, so each end supplies half of the weight.
        unstated = sampler.unstated(query_count // 2)
        parts.append(unstated._replace(counts=unstated.counts / 2))
        if end in single_ends:
            wrong = sampler.wrong_answers(stated)
            parts.append(wrong._replace(counts=wrong.counts / len(single_ends)))

    # The training negatives are among the unstated pairs too. They count twice, since they are known to be false.
    negatives = facts_of(context.data.graph_of("train_negatives"), relation)
    parts.append(_uniform_sample(context, negatives[~context.stated.holds(negatives)], query_count))
    return concatenate_rows(parts)


def _uniform_sample(context: Context, facts: np.ndarray, count: int) -> PairSample:
    chosen = fixed_sample(facts, count)
    return PairSample.of(context, chosen, np.full(len(chosen), len(facts) / max(len(chosen), 1)))
