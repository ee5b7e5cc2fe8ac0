"""Training RNNLogic's reasoner: score(y) = Σ weight × paths + bias(y), by a softmax over reached entities.

Were the others in the softmax too, the weights would have to lift one path above thousands of entities, and a
candidate with many paths would then run away.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import softmax

from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.graph.queries import Queries
from nsrules.kernels.bodies import PathTable, list_paths, padded
from nsrules.util.progress import Progress

_BIAS_RIDGE = 30.0
_LEAST_RIDGE = 1e-6  # keeps the preconditioner finite for a rule that reaches no answer
_WRONG_ANSWER = 0.5
_FEWEST_QUERIES_AT_ONCE = 8


@dataclass(frozen=True)
class Groundings:
    """Some training queries of one relation, with a row for each candidate that a rule reaches or the graph knows."""

    paths: csr_array  # [rows, rules]
    entities: np.ndarray  # [rows]
    known: np.ndarray  # [rows] whether it is another true answer
    firsts: np.ndarray  # [queries] a query's first row, which is its answer's

    @property
    def rule_count(self) -> int:
        """The number of rules that were grounded."""
        return self.paths.shape[1]

    def is_reached(self) -> np.ndarray:
        """[rows] Mark the candidates that some rule reaches."""
        return np.diff(self.paths.indptr) > 0

    def by_query(self, values: np.ndarray) -> np.ndarray:
        """[queries, rules] Sum `values` × paths over each query's rows."""
        row_count = len(values)
        summing = csr_array((values, np.arange(row_count), np.append(self.firsts, row_count)))  # [queries, rows]
        return (summing @ self.paths).toarray()


class Solution(NamedTuple):
    """A fitted reasoner's numbers."""

    weights: list[np.ndarray]  # [rules] for each relation
    bias: np.ndarray  # [N]
    loss: float  # the mean for a query


def ground(graph: Graph, queries: Queries, bodies: list[Body], budget: float) -> Groundings:
    """Ground the sorted `bodies` for the first of the `queries`, until they have about `budget` cells."""
    padded_bodies = padded(bodies)
    tables: list[PathTable] = []  # one for each query
    cells = 0
    while len(tables) < len(queries):
        done = len(tables)
        count = max(_FEWEST_QUERIES_AT_ONCE, done // 4)  # so the budget is passed by about a quarter at most
        new_tables = list_paths(graph, queries[done : done + count], padded_bodies)
        tables += new_tables
        cells += sum(len(table.entities) + len(table.bodies) for table in new_tables)
        if cells >= budget:
            break
    return _stacked(graph, queries[: len(tables)], tables, len(bodies))


def _stacked(graph: Graph, queries: Queries, tables: list[PathTable], rule_count: int) -> Groundings:
    """Put the tables of the queries under each other."""
    entities = np.concatenate([table.entities for table in tables])
    row_sizes = np.concatenate([table.row_sizes for table in tables])
    rules = np.concatenate([table.bodies for table in tables])
    counts = np.concatenate([table.paths for table in tables])
    row_starts = np.append(0, row_sizes.cumsum()).astype(np.int32)
    paths = csr_array((counts, rules, row_starts), shape=(len(entities), rule_count))

    rows_a_query = np.array([len(table.entities) for table in tables])
    firsts = rows_a_query.cumsum() - rows_a_query
    known = graph.find_edges(queries.sources.repeat(rows_a_query), queries.relations[0], entities) >= 0
    known[firsts] = False
    return Groundings(paths, entities, known, firsts)


class Objective:
    """The summed loss of all relations with a ridge penalty, as a function of one flat vector.

    The vector holds each relation's weights and then the biases, in two changes of scale. The penalty takes a weight
    in units of its rule's typical number of paths, so that all are of one size. On top of that, a diagonal
    preconditioner stretches each number by about the square root of its curvature, which helps L-BFGS.
    """

    def __init__(self, groundings: Sequence[Groundings], entity_count: int, ridge: float) -> None:
        self.groundings = groundings
        self.ends_of_relations = np.cumsum([relation.rule_count for relation in groundings])
        rule_count = self.ends_of_relations[-1]
        self.size = rule_count + entity_count
        self.units = np.concatenate([*map(_weight_units, groundings), np.ones(entity_count)])
        self.ridges = np.concatenate([np.full(rule_count, ridge + _LEAST_RIDGE), np.full(entity_count, _BIAS_RIDGE)])

        answers = np.concatenate([relation.entities[relation.firsts] for relation in groundings])
        answers_of_entities = np.bincount(answers, minlength=entity_count)
        answers_touched = np.concatenate([*map(_answers_reached, groundings), answers_of_entities])
        self.stretch = np.sqrt(self.ridges + answers_touched / 2)
        self.query_count = len(answers)

    def weights_and_bias(self, vector: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Undo both changes of scale, and split the `vector` into each relation's weights and the biases."""
        *weights, bias = np.split(vector / self.stretch * self.units, self.ends_of_relations)
        return weights, bias

    def __call__(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the objective at `vector`, and its gradient."""
        weights, bias = self.weights_and_bias(vector)
        parts = [_softmax_loss(relation, own, bias) for relation, own in zip(self.groundings, weights, strict=True)]
        loss = sum(part.loss for part in parts)
        g_bias = np.sum([part.g_bias for part in parts], axis=0)
        g_loss = np.concatenate([*(part.g_weights for part in parts), g_bias]) * self.units

        in_units = vector / self.stretch
        penalty = self.ridges @ in_units**2 / 2
        g_penalty = self.ridges * in_units
        return loss + penalty, (g_loss + g_penalty) / self.stretch


def _weight_units(groundings: Groundings) -> np.ndarray:
    """[rules] Return one over the root mean square of each rule's path counts, smoothed by one count of 1."""
    rules = groundings.paths.indices
    squares = np.bincount(rules, groundings.paths.data**2, groundings.rule_count)
    uses = np.bincount(rules, minlength=groundings.rule_count)
    return np.sqrt((uses + 1) / (squares + 1))


def _answers_reached(groundings: Groundings) -> np.ndarray:
    """[rules] Count the answers that each rule reaches."""
    return np.bincount(groundings.paths[groundings.firsts].indices, minlength=groundings.rule_count)


def fit_weights(groundings: Sequence[Groundings], entity_count: int, ridge: float, iterations: int) -> Solution:
    """Minimise the `Objective` by so many `iterations` of L-BFGS, from zero."""
    objective = Objective(groundings, entity_count, ridge)
    start = np.zeros(objective.size)
    progress = Progress("Fitting the reasoner", iterations)
    options = {"maxiter": iterations}
    result = minimize(
        objective, start, jac=True, method="L-BFGS-B", options=options, callback=lambda _: progress.advance()
    )
    weights, bias = objective.weights_and_bias(result.x)
    return Solution(weights, bias, float(result.fun / objective.query_count))


class _Loss(NamedTuple):
    loss: float
    g_weights: np.ndarray  # [rules]
    g_bias: np.ndarray  # [N]


def _softmax_loss(groundings: Groundings, weights: np.ndarray, bias: np.ndarray) -> _Loss:
    """Return the cross-entropy, summed over the queries whose answer a rule reaches, and its gradients."""
    paths = groundings.paths
    firsts = groundings.firsts
    rows_a_query = np.diff(np.append(firsts, len(groundings.entities)))
    counts = groundings.is_reached()[firsts].astype(float)  # [queries] 1 if the query counts, and otherwise 0

    # Dense operands take the precision of the paths, or SciPy would copy the whole matrix to theirs.
    scores = paths @ weights.astype(paths.dtype) + bias[groundings.entities]  # [rows]
    scores[groundings.known] = -np.inf
    peaks = np.maximum.reduceat(scores, firsts)  # [queries]
    exponentials = np.exp(scores - peaks.repeat(rows_a_query))
    totals = np.add.reduceat(exponentials, firsts)
    loss = (np.log(totals) + peaks - scores[firsts]) @ counts

    g_scores = exponentials * (counts / totals).repeat(rows_a_query)  # the softmax, less 1 at the answer
    g_scores[firsts] -= counts
    g_weights = paths.T @ g_scores.astype(paths.dtype)
    g_bias = np.bincount(groundings.entities, g_scores, len(bias))
    return _Loss(loss, g_weights, g_bias)


def reasoner_contributions(groundings: Groundings, weights: np.ndarray) -> np.ndarray:
    """[rules] Sum over the queries a softmax over the rules' advantages.

    A rule's advantage is its score for the answer, less its mean score for the candidates that any rule reaches.
    """
    firsts = groundings.firsts
    is_candidate = groundings.is_reached() & ~groundings.known  # [rows]
    candidates = np.add.reduceat(is_candidate, firsts, dtype=int).clip(min=1)  # [queries]
    mean_paths = groundings.by_query(is_candidate.astype(np.float32)) / candidates[:, None]  # [queries, rules]
    advantages = weights * (groundings.paths[firsts].toarray() - mean_paths)
    return softmax(advantages[is_candidate[firsts]], axis=1).sum(axis=0)


def counted_contributions(groundings: Groundings) -> np.ndarray:
    """[rules] Count 1 for each answer that a rule reaches, and take off a half for each wrong entity."""
    values = np.where(groundings.known, 0, -_WRONG_ANSWER)
    values[groundings.firsts] = 1
    return (groundings.paths > 0).T @ values
