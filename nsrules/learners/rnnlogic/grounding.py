"""Grounding one relation's rules on its training queries, for as many of them as a budget of work allows."""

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
from nsrules.kernels.bodies.path_tables import PathTable, Proposal, path_tables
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

_RIVALS = 32  # for each query, among the entities that some rule reaches
_DRAWS = 8  # and among the others
_FIRST_FACTS = 8  # are always grounded, and show what a fact costs
_MOST_NUMBERS = 30_000_000  # in one relation's groundings, which with the fit then take about a gigabyte
_FASTEST_GROWTH = 4  # of the facts that are grounded at once


class Parameters(NamedTuple):
    """The reasoner's numbers for one relation."""

    weights: np.ndarray  # [M] of its rules
    priors: np.ndarray  # [2, PRIOR_TERMS] when the tail is asked for, and when the head is


@dataclass(frozen=True)
class Groundings:
    """Training queries of one relation, each with a row for its answer and rows for a sample of its rivals."""

    paths: csr_array  # [rows, M] log(1 + paths)
    terms: np.ndarray  # [rows, PRIOR_TERMS]
    counts: np.ndarray  # [rows] how many entities each row stands for
    firsts: np.ndarray  # [queries] a query's first row, which is its answer's
    is_false: np.ndarray  # [queries] whether that answer is a known negative
    tail_rows: int  # so many rows are those of queries for tails; the rest are for heads
    work: int  # that it took to make these, and will take to fit them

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
        self.order = np.lexsort(bodies.T[::-1])  # in which neighbours share their first steps
        self.bodies = bodies[self.order]
        self.weights = weights[self.order]
        self.features = features_of_entities(data.graph, asked)
        self.priors = self.features @ prior[FEATURES]
        self.draw_chances = (softmax(self.priors) + 1 / len(self.priors)) / 2
        self.cumulative_chances = self.draw_chances.cumsum()
        self.tables: list[PathTable] = []
        self.numbers = 0  # that the tables' rows and cells hold
        self.sources: list[np.ndarray] = []
        self.is_false: list[np.ndarray] = []
        self.answer_features: list[np.ndarray] = []

    def add(self, sources: np.ndarray, answers: np.ndarray, rng: np.random.Generator) -> int:
        """Ground more queries, and return the work that they bring."""
        graph = self.data.graph
        queries = self.data.hiding.apply(graph, Queries.ask(sources, self.asked, answers), rng)
        queries = queries[is_worth_asking(graph, queries)]
        draws = self.cumulative_chances[:-1].searchsorted(rng.random((len(queries), _DRAWS)))
        seeds = rng.integers(2**64, size=len(queries), dtype=np.uint64)
        proposal = Proposal(self.weights, self.priors, _RIVALS, draws, 1 / (_DRAWS * self.draw_chances[draws]), seeds)
        tables = path_tables(graph, queries, self.bodies, proposal)
        self.tables += tables
        self.numbers += sum(PRIOR_TERMS * len(table.entities) + len(table.values) for table in tables)
        self.sources.append(queries.sources)
        self.is_false.append(self.data.negatives.find_edges(queries.sources, self.asked, queries.answers) >= 0)
        self.answer_features.append(end_features(graph, queries, prior_features(graph, self.asked))[:, 1])
        return sum(map(_work_of, tables))

    def terms(self) -> np.ndarray:
        """[rows, PRIOR_TERMS] Describe each row's entity to the prior."""
        entities = np.concatenate([table.entities for table in self.tables])
        heights = np.array([len(table.entities) for table in self.tables])
        terms = np.empty((len(entities), PRIOR_TERMS), np.float32)
        terms[:, FEATURES] = self.features[entities]
        terms[heights.cumsum() - heights, FEATURES] = np.concatenate(self.answer_features)  # these lack hidden facts
        terms[:, ITSELF] = entities == np.concatenate(self.sources).repeat(heights)
        terms[:, UNREACHED] = np.concatenate([table.row_sizes for table in self.tables]) == 0
        return terms

    def rules(self) -> np.ndarray:
        """[cells] Return each cell's rule, by its place before the bodies were sorted."""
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
    """Ground the `bodies` for both queries of the first `facts` [F, 3] of one relation, until the `budget` is spent.

    Some of the facts may be known negatives. Rivals that score high under the `guess` are the likeliest to be drawn.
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
        room = min(budget / work, _MOST_NUMBERS / (tails.numbers + heads.numbers))  # as a multiple of what is done
        count = int(done * min(_FASTEST_GROWTH, room - 1))
    return _stacked(tails, heads, work)


def _stacked(tails: _Direction, heads: _Direction, work: int) -> Groundings:
    """Put the tables of all queries under each other."""
    tables = tails.tables + heads.tables
    row_sizes = np.concatenate([table.row_sizes for table in tables])
    row_starts = np.append(0, row_sizes.cumsum()).astype(np.int32)
    values = np.concatenate([table.values for table in tables])
    rules = np.concatenate([tails.rules(), heads.rules()])
    heights = np.array([len(table.entities) for table in tables])
    return Groundings(
        paths=csr_array((values, rules, row_starts), shape=(len(row_sizes), len(tails.bodies))),
        terms=np.concatenate([tails.terms(), heads.terms()]),
        counts=np.concatenate([table.counts for table in tables]),
        firsts=heights.cumsum() - heights,
        is_false=np.concatenate(tails.is_false + heads.is_false),
        tail_rows=int(heights[: len(tails.tables)].sum()),
        work=work,
    )
