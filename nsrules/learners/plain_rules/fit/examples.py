"""Training examples: queries, each with its answer, a set of negative samples, and the teacher's scores for them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy.sparse import csr_array, vstack

from nsrules.graph import Graph
from nsrules.graph.premises import Premise
from nsrules.graph.queries import Queries
from nsrules.graph.scores import Scores
from nsrules.graph.steps import Feature, end_features, step_degrees
from nsrules.kernels.bodies.masses import Targets, masses_at
from nsrules.kernels.bodies.negative_sampling import NegativeSampler
from nsrules.learners.plain_rules.constants import ConstantIndex
from nsrules.learners.plain_rules.rules import ConstantRule
from nsrules.training.batches import is_worth_asking
from nsrules.training.training_data import TrainingData

_MASSES_PER_BATCH = 2**20


class BodyMasses(NamedTuple):
    """The masses of M bodies at C cells."""

    at_cells: csr_array  # [C, M]
    work: np.ndarray  # [M] the mean number of edges per query that it takes to evaluate the body at all entities


@dataclass(frozen=True, eq=False)
class Examples:
    """Queries that ask for the same end of one relation. A *cell* is one (query, candidate entity) pair.

    A query's first cell is its answer, which may be a known negative. Its negative samples follow, in order of
    decreasing score under the teacher.
    """

    graph: Graph
    queries: Queries
    starts: np.ndarray  # [Q + 1] each query's first cell
    entities: np.ndarray  # [C]
    log_counts: np.ndarray  # [C] the logarithm of the number of entities that a cell represents
    teacher: np.ndarray  # [C] the teacher's score, shifted so that a query's maximum is near 0
    is_false: np.ndarray  # [C] whether the cell is a known negative
    offsets: np.ndarray  # [C] the fixed part of the scores: rules with constants, and any intercepts

    @cached_property
    def asks_head(self) -> bool:
        """Tell whether the queries ask for X."""
        return bool(self.queries.relations[0] >= len(self.graph.relations))

    @property
    def has_false_answer(self) -> np.ndarray:
        """[Q] Tell which queries have a known negative as their answer."""
        return self.is_false[self.starts[:-1]]

    def first(self, count: int) -> "Examples":
        """Return the examples of the first `count` queries."""
        starts = self.starts[: count + 1]
        cells = slice(starts[-1])
        queries = self.queries[:count]
        columns = self.entities, self.log_counts, self.teacher, self.is_false, self.offsets
        return Examples(self.graph, queries, starts, *(column[cells] for column in columns))

    @property
    def owners(self) -> np.ndarray:
        """[C] the query of each cell."""
        return np.arange(len(self.queries)).repeat(np.diff(self.starts))

    def with_constants(self, rules: tuple[ConstantRule, ...], trained_on: Graph) -> "Examples":
        """Return the examples with the summed weights of these rules as their offsets.

        If an answer is a fact of `trained_on`, the rules that it supports get their held-out weights in its query.
        """
        index = ConstantIndex.of(self.graph, rules)
        queries = self.queries
        cells, tried, fires = index.tried(queries, self.owners, self.entities)
        is_trained = np.zeros(len(self.entities), bool)
        is_trained[self.starts[:-1]] = trained_on.find_edges(queries.sources, queries.relations, queries.answers) >= 0
        keys = self.owners[cells] * len(rules) + tried
        is_held_out = np.isin(keys, keys[is_trained[cells] & fires])
        weights = np.where(is_held_out, index.held_out_weights[tried], index.weights[tried]) * fires
        return replace(self, offsets=np.bincount(cells, weights, len(self.entities)).astype(np.float32))

    def soft_targets(self) -> np.ndarray:
        """Return [C] the teacher's distribution over each query's cells, with probability 0 for known negatives."""
        return softmax_by_query(np.where(self.is_false, -np.inf, self.teacher + self.log_counts), self.starts)

    def true_targets(self) -> np.ndarray:
        """Return [C] one-hot targets at the answers. A query whose answer is false gets the soft targets."""
        targets = np.zeros(len(self.entities), np.float32)
        targets[self.starts[:-1]] = 1
        if self.has_false_answer.any():
            cells = self.has_false_answer.repeat(np.diff(self.starts))
            targets[cells] = self.soft_targets()[cells]
        return targets

    def masses(self, premises: Sequence[Premise], hub_limit: int | None) -> BodyMasses:
        """Compute the masses of the premises, which lead from X to Y, at every cell."""
        if self.asks_head:
            premises = [premise.reversed(self.graph) for premise in premises]
        width = max(len(premises), 1)
        size = max(1, _MASSES_PER_BATCH // (width * int(np.diff(self.starts).max())))
        blocks = []
        work = np.zeros(len(premises))
        for first in range(0, len(self.queries), size):
            starts = self.starts[first : first + size + 1]
            targets = Targets(starts - starts[0], self.entities[starts[0] : starts[-1]])
            found = masses_at(self.graph, self.queries[first : first + size], targets, premises, hub_limit)
            blocks.append(_sparse(found.at_cells))
            work += found.work.sum(axis=0)
        return BodyMasses(vstack(blocks, format="csr"), work / len(self.queries))

    def features(self, features: Sequence[Feature], width: int) -> np.ndarray:
        """Return [C, width] each cell's features after hiding, then zeros, and last whether it is the source."""
        distinct, places = np.unique(self.entities, return_inverse=True)
        table = np.zeros((len(distinct), width), np.float32)
        for column, feature in enumerate(features):
            table[:, column] = feature.of(step_degrees(self.graph, distinct, feature.step))
        values = table[places]

        owners = self.owners
        is_source = self.entities == self.queries.sources[owners]
        at_ends = end_features(self.graph, self.queries, features)
        values[is_source, : len(features)] = at_ends[owners[is_source], 0]
        values[self.starts[:-1], : len(features)] = at_ends[:, 1]
        values[:, -1] = is_source
        return values


def softmax_by_query(logits: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Take a softmax over each query's cells. A query whose logits are all −∞ gets zeros."""
    powers = np.exp(logits.astype(float))
    totals = np.add.reduceat(powers, starts[:-1]).clip(min=1e-300)
    return powers / totals.repeat(np.diff(starts))


def _sparse(masses: np.ndarray) -> csr_array:
    """Return `csr_array(masses)` in single precision, several times as fast as that constructor."""
    cell_count, width = masses.shape
    places = np.flatnonzero(masses != 0).astype(np.int32)
    starts = places.searchsorted(np.arange(cell_count + 1, dtype=np.int32) * width).astype(np.int32)
    return csr_array((masses.take(places).astype(np.float32), places % max(width, 1), starts), shape=masses.shape)


class QueryScorer(Protocol):
    """The part of a teacher's interface that is needed to draw examples."""

    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        """Yield each query's scores, as logits."""


def draw_examples(
    teacher: QueryScorer,
    graph: Graph,
    known: Graph,
    queries: Queries,
    rng: np.random.Generator,
    negatives: Graph | None = None,
) -> Examples:
    """Score queries for one end of one relation, and draw negative samples among the answers that `known` lacks.

    The cells that are among the `negatives` are marked as false.
    """
    queries.check(known)
    first_edges, last_edges = known.segment_spans(queries.sources, queries.relations)
    asked = zip(
        queries.sources.tolist(), queries.answers.tolist(), first_edges.tolist(), last_edges.tolist(), strict=True
    )
    sampler = None
    samples = []
    for of_query, (source, answer, first, last) in zip(teacher.score(graph, queries), asked, strict=True):
        sampler = sampler or NegativeSampler(graph, of_query.others, rng)
        samples.append(sampler.sample(of_query, source, answer, known.targets[first:last]))

    sizes = [len(sample.entities) for sample in samples]
    starts = np.cumsum([0, *sizes])
    entities, scores, counts = map(np.concatenate, zip(*samples, strict=True))
    # Scores are at most 0, so this key keeps each query's cells together, with the answer first.
    keys = np.arange(len(sizes)).repeat(sizes) + 1 - 0.5 / (1 - scores)
    keys[starts[:-1]] = np.arange(len(sizes))
    order = np.argsort(keys, kind="stable")
    log_counts = np.log(counts[order], dtype=np.float32)
    is_false = np.zeros(len(order), bool)
    if negatives is not None and negatives.fact_count:
        is_false = negatives.find_edges(queries.sources.repeat(sizes), queries.relations[0], entities[order]) >= 0
    teacher_scores = scores[order].astype(np.float32)
    offsets = np.zeros(len(order), np.float32)
    return Examples(graph, queries, starts, entities[order], log_counts, teacher_scores, is_false, offsets)


class QuerySet(NamedTuple):
    """Queries of one relation, for either end, each with its facts hidden."""

    graph: Graph  # to walk
    known: Graph  # holds the other true answers
    queries: Queries
    negatives: Graph | None = None  # holds the answers that are false


def training_queries(data: TrainingData, graph: Graph, triples: np.ndarray, rng: np.random.Generator) -> QuerySet:
    """Make both queries of each training fact or negative, with the same facts hidden as in signed DRUM's training."""
    queries = data.hiding.apply(graph, Queries.from_facts(graph, triples), rng)
    return QuerySet(graph, data.graph.stated, queries[is_worth_asking(graph, queries)], data.negatives)


def examples_of(teacher: QueryScorer, query_set: QuerySet, rng: np.random.Generator) -> list[Examples]:
    """Draw the examples for each end that is asked for."""
    relations = query_set.queries.relations
    ends = [query_set.queries[relations == relation] for relation in np.unique(relations)]
    return [
        draw_examples(teacher, query_set.graph, query_set.known, queries, rng, query_set.negatives) for queries in ends
    ]
