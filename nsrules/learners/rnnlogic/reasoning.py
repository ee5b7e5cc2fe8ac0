"""Training RNNLogic's reasoner for one relation, and measuring what each of its rules contributes.

score(y) = Σ weight × log(1 + paths) + prior(y), and the loss is the cross-entropy of a softmax over all entities, whose
denominator is estimated from the sampled rivals. The prior has a term for entities that no rule reaches. Without it
each weight would have to lift one path above thousands of entities, and a candidate with many rules would run away.
An answer that is known to be false costs −log(1 − p) in place of −log p.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array

from nsrules.learners.rnnlogic.grounding import Groundings, Parameters
from nsrules.learners.rnnlogic.predictor import POPULARITY, PRIOR_TERMS, UNREACHED

_PRIOR_RIDGE = 1.0
_LEAST_CURVATURE = 1e-6  # keeps the preconditioner finite for a rule that reaches nothing
_LEAST_EXPONENT = -60  # far below this, exp gives float32's subnormal numbers, which are slow
_WRONG_ANSWER = 0.5
_SLACK = 0.01  # bounds the loss of a false answer that the reasoner is sure of


def usual_priors() -> np.ndarray:
    """[2, PRIOR_TERMS] Return the priors of a relation that nothing is known of. The ridge pulls towards them."""
    priors = np.zeros((2, PRIOR_TERMS))
    priors[:, POPULARITY] = 0.5
    priors[:, UNREACHED] = -2
    return priors


class _Softmax(NamedTuple):
    chances: np.ndarray  # [rows] of all the entities that a row stands for
    loss: float  # summed over the queries
    slopes: np.ndarray  # [queries] of each loss by −log p: 1 for a true answer, and below 0 for a false one


def _softmax(groundings: Groundings, parameters: Parameters) -> _Softmax:
    # Dense operands take the precision of the paths, or SciPy would copy the whole matrix to theirs.
    precision = groundings.paths.dtype
    scores = groundings.paths @ parameters.weights.astype(precision)  # [rows]
    for rows, prior in zip(groundings.directions, parameters.priors, strict=True):
        scores[rows] += groundings.terms[rows] @ prior.astype(precision)
    firsts = groundings.firsts
    scores -= np.maximum.reduceat(scores, firsts).repeat(groundings.rows_per_query)
    powers = np.exp(np.maximum(scores, _LEAST_EXPONENT)) * groundings.counts
    totals = np.add.reduceat(powers, firsts)  # [queries]
    losses = np.log(totals) - scores[firsts]
    slopes = np.ones_like(losses)
    false_chances = np.exp(-losses[groundings.is_false]) / (1 + _SLACK)
    losses[groundings.is_false] = -np.log1p(-false_chances)
    slopes[groundings.is_false] = -false_chances / (1 - false_chances)
    return _Softmax(powers / totals.repeat(groundings.rows_per_query), float(np.sum(losses, dtype=float)), slopes)


def _flat(parameters: Parameters) -> np.ndarray:
    return np.append(parameters.weights, parameters.priors)


def _by_parameter(groundings: Groundings, paths: csr_array, terms: np.ndarray, by_row: np.ndarray) -> np.ndarray:
    """Multiply a number for each row by the `paths` and the `terms`, and sum over the rows."""
    return np.concatenate([by_row @ paths, *(by_row[rows] @ terms[rows] for rows in groundings.directions)])


class Objective:
    """The loss with a ridge penalty, as a function of one flat vector of the weights and the priors.

    A diagonal preconditioner stretches each number by about the square root of its curvature, which helps L-BFGS.
    """

    def __init__(self, groundings: Groundings, ridge: float, start: Parameters) -> None:
        self.groundings = groundings
        rule_count = len(start.weights)
        self.centre = _flat(Parameters(np.zeros(rule_count), usual_priors()))
        self.ridges = np.append(np.full(rule_count, ridge), np.full(2 * PRIOR_TERMS, _PRIOR_RIDGE))

        relevance = _softmax(groundings, start).chances
        relevance[groundings.firsts] += 1
        paths = groundings.paths
        squares = csr_array((paths.data**2, paths.indices, paths.indptr), shape=paths.shape)
        curvatures = _by_parameter(groundings, squares, groundings.terms**2, relevance) / 8
        self.stretch = np.sqrt(self.ridges + curvatures + _LEAST_CURVATURE)
        self.start = _flat(start) * self.stretch

    def parameters(self, vector: np.ndarray) -> Parameters:
        """Undo the stretch, and split the `vector`."""
        numbers = vector / self.stretch
        return Parameters(numbers[: -2 * PRIOR_TERMS], numbers[-2 * PRIOR_TERMS :].reshape(2, PRIOR_TERMS))

    def __call__(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the objective at `vector`, and its gradient."""
        groundings = self.groundings
        g_scores, loss, slopes = _softmax(groundings, self.parameters(vector))
        g_scores[groundings.firsts] -= 1
        g_scores *= slopes.repeat(groundings.rows_per_query)
        g_loss = _by_parameter(groundings, groundings.paths, groundings.terms, g_scores)

        offsets = vector / self.stretch - self.centre
        penalty = self.ridges @ offsets**2 / 2
        g_penalty = self.ridges * offsets
        return loss + penalty, (g_loss + g_penalty) / self.stretch


def fit_parameters(
    groundings: Groundings, start: Parameters, ridge: float, iterations: int
) -> tuple[Parameters, float]:
    """Minimise the `Objective` by so many `iterations` of L-BFGS, and return the result with the objective there."""
    objective = Objective(groundings, ridge, start)
    result = minimize(objective, objective.start, jac=True, method="L-BFGS-B", options={"maxiter": iterations})
    return objective.parameters(result.x), float(result.fun)


def reasoner_contributions(groundings: Groundings, parameters: Parameters) -> np.ndarray:
    """[M] Return by how much the log-likelihood of the answers would fall without each rule.

    For one query that is the rule's score for the answer, less the log of the factor by which the rule raises the
    softmax's denominator. To first order, it is the rule's score for the answer less its mean for the candidates.
    """
    paths = groundings.paths
    row_sizes = np.diff(paths.indptr)
    effects = paths.data * parameters.weights[paths.indices]  # [cells] on the row's score
    for rows, prior in zip(groundings.directions, parameters.priors, strict=True):
        only_cells = paths.indptr[:-1][rows][row_sizes[rows] == 1]  # without its rule, such a row is unreached
        effects[only_cells] -= prior[UNREACHED]

    def by_cell(values: np.ndarray) -> csr_array:
        return csr_array((values, paths.indices, paths.indptr), shape=paths.shape)

    fitted = _softmax(groundings, parameters)
    chances = fitted.chances.astype(float)
    row_count = len(chances)
    summing = csr_array((chances, np.arange(row_count), np.append(groundings.firsts, row_count)))  # [queries, rows]
    changes = summing @ by_cell(np.expm1(-effects))  # [queries, M] the denominator's, as a share of it
    least_share = chances[groundings.firsts].repeat(np.diff(changes.indptr)) * 1e-6  # guards against rounding
    changes.data = np.log(np.maximum(1 + changes.data, least_share))
    falls = by_cell(effects)[groundings.firsts] + changes  # [queries, M] of log p
    true_falls = falls[np.flatnonzero(~groundings.is_false)].sum(axis=0)
    return true_falls + _false_falls(fitted.chances[groundings.firsts], falls, groundings.is_false)


def _false_falls(chances: np.ndarray, falls: csr_array, is_false: np.ndarray) -> np.ndarray:
    """[M] Sum the falls of log(1 − p) over the false answers, given each answer's p and the `falls` of log p."""
    queries = np.flatnonzero(is_false)
    falls = falls[queries]
    before = chances[queries].astype(float).repeat(np.diff(falls.indptr))
    after = np.exp(np.minimum(np.log(before) - falls.data, 0))
    changes = np.log1p(-before / (1 + _SLACK)) - np.log1p(-after / (1 + _SLACK))
    return np.bincount(falls.indices, changes, falls.shape[1])


def counted_contributions(groundings: Groundings) -> np.ndarray:
    """[M] Count 1 for each tail that a rule finds, and take off a half for each wrong entity that it reaches."""
    values = -_WRONG_ANSWER * groundings.counts.astype(float)
    values[groundings.firsts] = np.where(groundings.is_false, -2 * _WRONG_ANSWER, 1)  # a negative counts twice
    values[groundings.tail_rows :] = 0
    return values @ (groundings.paths > 0)
