"""Training RNNLogic's reasoner: score(y) = Σ weight × paths + bias(y), by a softmax over reached entities.

Were the others in the softmax too, the weights would have to lift one path above thousands of entities, and a
candidate with many paths would then run away.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import softmax

from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.graph.queries import Queries
from nsrules.kernels.bodies import PathTable, list_paths, padded

_BIAS_RIDGE = 30.0
_WRONG_ANSWER = 0.5


@dataclass(frozen=True)
class Groundings:
    """Some training queries of one relation, with a row for each candidate that a rule reaches or the graph knows."""

    paths: csr_array  # [rows, rules]
    entities: np.ndarray  # [rows]
    known: np.ndarray  # [rows] whether it is another true answer
    firsts: np.ndarray  # [queries] a query's first row, which is its answer's

    def by_query(self, values: np.ndarray) -> np.ndarray:
        """[queries, rules] Σ over a query's rows of values × paths."""
        summing = csr_array((values, np.arange(len(values)), np.r_[self.firsts, len(values)]))
        return (summing @ self.paths).toarray()


def ground(graph: Graph, queries: Queries, bodies: list[Body], budget: float) -> Groundings:
    """Ground the sorted bodies for the first of the queries, until they have about `budget` cells."""
    padded_bodies = padded(bodies)
    parts: list[PathTable] = []
    cells = 0
    while len(parts) < len(queries) and (not parts or cells < budget):
        some = queries[len(parts) : len(parts) + max(8, len(parts) // 4)]
        fresh = list_paths(graph, some, padded_bodies)
        parts += fresh
        cells += sum(len(table.entities) + len(table.bodies) for table in fresh)
    entities, sizes, rules, counts = map(np.concatenate, zip(*parts, strict=True))
    rows_each = np.array([len(part.entities) for part in parts])
    firsts, asked = rows_each.cumsum() - rows_each, queries[: len(parts)]
    known = graph.find_edges(asked.sources.repeat(rows_each), asked.relations[0], entities) >= 0
    known[firsts] = False
    paths = csr_array((counts, rules, np.r_[0, sizes.cumsum()].astype(np.int32)), shape=(len(entities), len(bodies)))
    return Groundings(paths, entities, known, firsts)


def fit_weights(
    groundings: Sequence[Groundings], entity_count: int, ridge: float, iterations: int
) -> tuple[list[np.ndarray], np.ndarray, float]:
    """Each relation's rule weights, the entities' biases, and the mean loss."""
    # In units of its typical number of paths, every rule's weight is of the same size.
    units = []
    for some in groundings:
        rules, width = some.paths.indices, some.paths.shape[1]
        squares, uses = np.bincount(rules, some.paths.data**2, width), np.bincount(rules, minlength=width)
        units.append(np.sqrt((uses + 1) / (squares + 1)))
    unit, cuts = np.concatenate(units), np.cumsum([len(some) for some in units])
    # L-BFGS sees the weights stretched by about the square root of their curvature.
    at_answers = np.concatenate(
        [np.bincount(some.paths[some.firsts].indices, minlength=some.paths.shape[1]) for some in groundings]
    )
    answers = np.bincount(np.concatenate([some.entities[some.firsts] for some in groundings]), minlength=entity_count)
    ridges = np.r_[np.full(len(unit), ridge + 1e-6), np.full(entity_count, _BIAS_RIDGE)]
    stretch = np.sqrt(ridges + np.r_[at_answers, answers] / 2)

    def objective(stretched: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = stretched / stretch
        *weights, bias = np.split(parameters * np.r_[unit, np.ones(entity_count)], cuts)
        losses, g_weights, g_biases = zip(
            *(_softmax_loss(some, w, bias) for some, w in zip(groundings, weights, strict=True)), strict=True
        )
        gradient = np.r_[np.concatenate(g_weights) * unit, np.sum(g_biases, axis=0)] + ridges * parameters
        return sum(losses) + ridges @ parameters**2 / 2, gradient / stretch

    result = minimize(objective, np.zeros(len(ridges)), jac=True, method="L-BFGS-B", options={"maxiter": iterations})
    *weights, bias = np.split(result.x / stretch * np.r_[unit, np.ones(entity_count)], cuts)
    return weights, bias, float(result.fun / answers.sum())


def _softmax_loss(some: Groundings, weights: np.ndarray, bias: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The loss summed over the queries whose answer a rule reaches, and its gradients."""
    sizes, reached = np.diff(np.r_[some.firsts, len(some.entities)]), np.diff(some.paths.indptr)[some.firsts] > 0
    scores = some.paths @ weights.astype(np.float32) + bias[some.entities]
    scores[some.known] = -np.inf
    peaks = np.maximum.reduceat(scores, some.firsts)
    shares = np.exp(scores - peaks.repeat(sizes))
    totals = np.add.reduceat(shares, some.firsts)
    shares *= (reached / totals).repeat(sizes)
    shares[some.firsts] -= reached
    loss = (np.log(totals) + peaks - scores[some.firsts]) @ reached
    return loss, some.paths.T @ shares.astype(np.float32), np.bincount(some.entities, shares, len(bias))


def reasoner_contributions(some: Groundings, weights: np.ndarray) -> np.ndarray:
    """[rules] Σ over queries of the softmax over rules of (score for the answer − mean over reached candidates)."""
    reached = (np.diff(some.paths.indptr) > 0) & ~some.known
    means = (
        some.by_query(reached.astype(np.float32))
        / np.add.reduceat(reached, some.firsts, dtype=int).clip(min=1)[:, None]
    )
    advantages = weights * (some.paths[some.firsts].toarray() - means)
    return softmax(advantages[reached[some.firsts]], axis=1).sum(axis=0)


def counted_contributions(some: Groundings) -> np.ndarray:
    """[rules] 1 for each answer that a rule reaches, less a half for each wrong entity."""
    values = np.where(some.known, 0, -_WRONG_ANSWER)
    values[some.firsts] = 1
    return (some.paths > 0).T @ values
