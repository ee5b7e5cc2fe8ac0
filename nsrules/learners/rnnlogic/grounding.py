"""Grounding one relation's rules on as many of its training queries as a work budget allows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from nsrules.graph.paths import Body
from nsrules.graph.queries import Queries
from nsrules.graph.steps import end_features
from nsrules.kernels.bodies.path_counts import padded, reversed_bodies
from nsrules.kernels.bodies.path_tables import NegativeProposal, PathTable, path_tables
from nsrules.learners.rnnlogic.predictor import (
    FEATURES,
    ITSELF,
    PRIOR_TERMS,
    UNREACHED,
    features_of_entities,
    prior_features,
)
from nsrules.training import costs
from nsrules.training.batches import is_worth_asking
from nsrules.training.training_data import TrainingData

_REACHED_SAMPLES = 32  # negative samples per query, among the entities that some rule reaches
_UNREACHED_SAMPLES = 8  # and among all other entities
_FIRST_FACTS = 8  # these are always grounded, to measure the cost per fact
_MAX_STORED_VALUES = 30_000_000  # per relation; the groundings and the fit then take about a gigabyte
_MAX_GROWTH = 4  # each batch has at most this many times the facts that have been grounded so far


class Parameters(NamedTuple):
    """The reasoner's parameters for one relation."""

    weights: np.ndarray  # [M] of its rules
    priors: np.ndarray  # [2, PRIOR_TERMS] for tail queries, and for head queries


@dataclass(frozen=True)
class Groundings:
    """Training queries of one relation. Each has one row for its answer, followed by one per negative sample."""

    paths: csr_array  # [rows, M] log(1 + paths)
    terms: np.ndarray  # [rows, PRIOR_TERMS]
    counts: np.ndarray  # [rows] how many entities each row represents
    firsts: np.ndarray  # [queries] a query's first row, which is its answer's
    is_false: np.ndarray  # [queries] whether that answer is a known negative
    tail_rows: int  # the first rows belong to tail queries, and the rest to head queries
    work: int  # the cost of building these groundings and of fitting them, in edges

    @cached_property
    def rows_per_query(self) -> np.ndarray:
        """[queries] The number of each query's rows."""
        return np.diff(np.append(self.firsts, len(self.counts)))

    @property
    def directions(self) -> tuple[slice, slice]:
        """The rows of the queries for tails, and of those for heads."""
        return slice(0, self.tail_rows), slice(self.tail_rows, None)

    def of_rules(self, rules: np.ndarray) -> "Groundings":
        """Return the groundings of some of the rules."""
        paths = self.paths[:, rules]
        terms = self.terms.copy()
        terms[:, UNREACHED] = np.diff(paths.indptr) == 0
        return replace(self, paths=paths, terms=terms)


class _Direction:
    """Collects the tables of the queries for a relation's tails, or for its heads."""

    def __init__(
        self, data: TrainingData, asked: int, bodies: np.ndarray, weights: np.ndarray, prior: np.ndarray
    ) -> None:
        self.data = data
        self.asked = asked
        self.order = np.lexsort(bodies.T[::-1])  # so that consecutive bodies share prefixes
        self.bodies = bodies[self.order]
        self.weights = weights[self.order]
        self.features = features_of_entities(data.graph, asked)
        self.priors = self.features @ prior[FEATURES]
        self.draw_probabilities = (softmax(self.priors) + 1 / len(self.priors)) / 2
        self.cumulative = self.draw_probabilities.cumsum()
        self.tables: list[PathTable] = []
        self.stored_values = 0  # the total size of the tables
        self.sources: list[np.ndarray] = []
        self.is_false: list[np.ndarray] = []
        self.answer_features: list[np.ndarray] = []

    def add(self, sources: np.ndarray, answers: np.ndarray, rng: np.random.Generator) -> int:
        """Ground more queries, and return the work that they add."""
        graph = self.data.graph
        queries = self.data.hiding.apply(graph, Queries.ask(sources, self.asked, answers), rng)
        queries = queries[is_worth_asking(graph, queries)]
        draws = self.cumulative[:-1].searchsorted(rng.random((len(queries), _UNREACHED_SAMPLES)))
        seeds = rng.integers(2**64, size=len(queries), dtype=np.uint64)
        proposal = NegativeProposal(
            self.weights,
            self.priors,
            _REACHED_SAMPLES,
            draws,
            1 / (_UNREACHED_SAMPLES * self.draw_probabilities[draws]),
            seeds,
        )
        tables = path_tables(graph, queries, self.bodies, proposal)
        self.tables += tables
        self.stored_values += sum(PRIOR_TERMS * len(table.entities) + len(table.values) for table in tables)
        self.sources.append(queries.sources)
        self.is_false.append(self.data.negatives.find_edges(queries.sources, self.asked, queries.answers) >= 0)
        self.answer_features.append(end_features(graph, queries, prior_features(graph, self.asked))[:, 1])
        return sum(map(_work_of, tables))

    def terms(self) -> np.ndarray:
        """Return [rows, PRIOR_TERMS], the inputs of the prior for each row's entity."""
        entities = np.concatenate([table.entities for table in self.tables])
        row_counts = np.array([len(table.entities) for table in self.tables])
        terms = np.empty((len(entities), PRIOR_TERMS), np.float32)
        terms[:, FEATURES] = self.features[entities]
        terms[row_counts.cumsum() - row_counts, FEATURES] = np.concatenate(self.answer_features)  # with facts hidden
        terms[:, ITSELF] = entities == np.concatenate(self.sources).repeat(row_counts)
        terms[:, UNREACHED] = np.concatenate([table.row_sizes for table in self.tables]) == 0
        return terms

    def rules(self) -> np.ndarray:
        """Return each table entry's rule, as its index before the bodies were sorted."""
        return self.order.astype(np.int32)[np.concatenate([table.bodies for table in self.tables])]


def _work_of(table: PathTable) -> int:
    return (
        table.work
        + costs.RNNLOGIC_WORK_PER_CELL * len(table.values)
        + costs.RNNLOGIC_WORK_PER_ROW * len(table.entities)
    )


def ground(
    data: TrainingData,
    facts: np.ndarray,
    bodies: list[Body],
    guess: Parameters,
    budget: float,
    rng: np.random.Generator,
) -> Groundings:
    """Ground the `bodies` on the tail and head queries of one relation's `facts` [F, 3], until `budget` is spent.

    The facts are used in order, and may include negatives. Entities that score highly under the parameters `guess`
    are the most likely to become negative samples.
    """
    graph = data.graph
    relation = int(facts[0, 1])
    forwards = padded(bodies)
    backwards = reversed_bodies(graph, forwards)
    tails = _Direction(data, relation, forwards, guess.weights, guess.priors[0])
    heads = _Direction(data, int(graph.inverse(relation)), backwards, guess.weights, guess.priors[1])
    done = 0
    work = 0
    count = _FIRST_FACTS
    while done < len(facts) and count >= _FIRST_FACTS:
        x, _, y = facts[done : done + count].T
        work += tails.add(x, y, rng) + heads.add(y, x, rng)
        done += len(x)
        headroom = min(
            budget / work, _MAX_STORED_VALUES / (tails.stored_values + heads.stored_values)
        )  # relative to the totals so far
        count = int(done * min(_MAX_GROWTH, headroom - 1))
    return _stacked(tails, heads, work)


def _stacked(tails: _Direction, heads: _Direction, work: int) -> Groundings:
    """Stack the tables of all queries vertically."""
    tables = tails.tables + heads.tables
    row_sizes = np.concatenate([table.row_sizes for table in tables])
    row_starts = np.append(0, row_sizes.cumsum()).astype(np.int32)
    values = np.concatenate([table.values for table in tables])
    rules = np.concatenate([tails.rules(), heads.rules()])
    row_counts = np.array([len(table.entities) for table in tables])
    return Groundings(
        paths=csr_array((values, rules, row_starts), shape=(len(row_sizes), len(tails.bodies))),
        terms=np.concatenate([tails.terms(), heads.terms()]),
        counts=np.concatenate([table.counts for table in tables]),
        firsts=row_counts.cumsum() - row_counts,
        is_false=np.concatenate(tails.is_false + heads.is_false),
        tail_rows=int(row_counts[: len(tails.tables)].sum()),
        work=work,
    )
