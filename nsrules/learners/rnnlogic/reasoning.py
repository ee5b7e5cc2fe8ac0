"""Training RNNLogic's reasoner for one relation, and measuring the contribution of each rule.

    score(y) = Σ weight × log(1 + paths) + prior(y)

The loss is the cross-entropy of a softmax over all entities, whose denominator is estimated from negative samples.
For a negative, an answer that is known to be false, the loss is −log(1 − p) instead of −log p.

The prior has a term for the entities that no rule reaches. Without it, each weight would have to be large enough to
lift a single path above thousands of entities, and a candidate with many rules would get far too high a score.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array

from nsrules.learners.rnnlogic.grounding import Groundings, Parameters
from nsrules.learners.rnnlogic.predictor import POPULARITY, PRIOR_TERMS, UNREACHED

_PRIOR_RIDGE = 1.0
_MIN_CURVATURE = 1e-6  # keeps the preconditioner finite for a rule that reaches nothing
_MIN_EXPONENT = -60  # far below this, exp gives float32's subnormal numbers, which are slow
_WRONG_ANSWER_PENALTY = 0.5
_SLACK = 0.01  # bounds the loss of a negative to which the reasoner gives probability 1


def default_priors() -> np.ndarray:
    """Return [2, PRIOR_TERMS], the prior weights of an untrained relation. The L2 penalty is centred on them."""
    priors = np.zeros((2, PRIOR_TERMS))
    priors[:, POPULARITY] = 0.5
    priors[:, UNREACHED] = -2
    return priors


class _Softmax(NamedTuple):
    probabilities: np.ndarray  # [rows] the total probability of the entities that each row represents
    loss: float  # summed over the queries
    slopes: np.ndarray  # [queries] ∂loss/∂(−log p): 1 for a true answer, and below 0 for a negative


def _softmax(groundings: Groundings, parameters: Parameters) -> _Softmax:
    # Cast the dense operands to the dtype of `paths`, or SciPy would convert the whole sparse matrix.
    precision = groundings.paths.dtype
    scores = groundings.paths @ parameters.weights.astype(precision)  # [rows]
    for rows, prior in zip(groundings.directions, parameters.priors, strict=True):
        scores[rows] += groundings.terms[rows] @ prior.astype(precision)
    firsts = groundings.firsts
    scores -= np.maximum.reduceat(scores, firsts).repeat(groundings.rows_per_query)
    powers = np.exp(np.maximum(scores, _MIN_EXPONENT)) * groundings.counts
    totals = np.add.reduceat(powers, firsts)  # [queries]
    losses = np.log(totals) - scores[firsts]
    slopes = np.ones_like(losses)
    false_probabilities = np.exp(-losses[groundings.is_false]) / (1 + _SLACK)
    losses[groundings.is_false] = -np.log1p(-false_probabilities)
    slopes[groundings.is_false] = -false_probabilities / (1 - false_probabilities)
    return _Softmax(powers / totals.repeat(groundings.rows_per_query), float(np.sum(losses, dtype=float)), slopes)


def _flat(parameters: Parameters) -> np.ndarray:
    return np.append(parameters.weights, parameters.priors)


def _by_parameter(groundings: Groundings, paths: csr_array, terms: np.ndarray, by_row: np.ndarray) -> np.ndarray:
    """Multiply a vector over the rows by `paths` and by `terms`, which gives one value per parameter."""
    return np.concatenate([by_row @ paths, *(by_row[rows] @ terms[rows] for rows in groundings.directions)])


class ReasonerObjective:
    """The loss with an L2 penalty, as a function of one flat vector of the rule weights and the prior weights.

    A diagonal preconditioner scales each parameter by roughly the square root of its curvature, which speeds up
    L-BFGS.
    """

    def __init__(self, groundings: Groundings, ridge: float, start: Parameters) -> None:
        self.groundings = groundings
        rule_count = len(start.weights)
        self.centre = _flat(Parameters(np.zeros(rule_count), default_priors()))
        self.ridges = np.append(np.full(rule_count, ridge), np.full(2 * PRIOR_TERMS, _PRIOR_RIDGE))

        relevance = _softmax(groundings, start).probabilities
        relevance[groundings.firsts] += 1
        paths = groundings.paths
        squares = csr_array((paths.data**2, paths.indices, paths.indptr), shape=paths.shape)
        curvatures = _by_parameter(groundings, squares, groundings.terms**2, relevance) / 8
        self.scale = np.sqrt(self.ridges + curvatures + _MIN_CURVATURE)
        self.start = _flat(start) * self.scale

    def parameters(self, vector: np.ndarray) -> Parameters:
        """Undo the preconditioning, and split the `vector` into weights and priors."""
        flat = vector / self.scale
        return Parameters(flat[: -2 * PRIOR_TERMS], flat[-2 * PRIOR_TERMS :].reshape(2, PRIOR_TERMS))

    def __call__(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the objective at `vector`, and its gradient."""
        groundings = self.groundings
        g_scores, loss, slopes = _softmax(groundings, self.parameters(vector))
        g_scores[groundings.firsts] -= 1
        g_scores *= slopes.repeat(groundings.rows_per_query)
        g_loss = _by_parameter(groundings, groundings.paths, groundings.terms, g_scores)

        offsets = vector / self.scale - self.centre
        penalty = self.ridges @ offsets**2 / 2
        g_penalty = self.ridges * offsets
        return loss + penalty, (g_loss + g_penalty) / self.scale


def fit_parameters(
    groundings: Groundings, start: Parameters, ridge: float, iterations: int
) -> tuple[Parameters, float]:
    """Minimise the objective with up to `iterations` steps of L-BFGS. Returns the parameters and their objective."""
    objective = ReasonerObjective(groundings, ridge, start)
    result = minimize(objective, objective.start, jac=True, method="L-BFGS-B", options={"maxiter": iterations})
    return objective.parameters(result.x), float(result.fun)


def reasoner_contributions(groundings: Groundings, parameters: Parameters) -> np.ndarray:
    """Return [M], the drop in the log-likelihood of the answers if each rule is removed.

    For one query, this is the rule's score for the answer, minus the log of the factor by which the rule raises the
    softmax's denominator. To first order, it is the rule's score for the answer minus its mean score over the
    candidates.
    """
    paths = groundings.paths
    row_sizes = np.diff(paths.indptr)
    effects = paths.data * parameters.weights[paths.indices]  # [entries] each rule's term in its row's score
    for rows, prior in zip(groundings.directions, parameters.priors, strict=True):
        only_entries = paths.indptr[:-1][rows][row_sizes[rows] == 1]  # without its rule, such a row is unreached
        effects[only_entries] -= prior[UNREACHED]

    def by_entry(values: np.ndarray) -> csr_array:
        return csr_array((values, paths.indices, paths.indptr), shape=paths.shape)

    fitted = _softmax(groundings, parameters)
    probabilities = fitted.probabilities.astype(float)
    row_count = len(probabilities)
    summing = csr_array(
        (probabilities, np.arange(row_count), np.append(groundings.firsts, row_count))
    )  # [queries, rows]
    changes = summing @ by_entry(np.expm1(-effects))  # [queries, M] the relative change of the denominator
    min_share = probabilities[groundings.firsts].repeat(np.diff(changes.indptr)) * 1e-6  # guards against rounding
    changes.data = np.log(np.maximum(1 + changes.data, min_share))
    drops = by_entry(effects)[groundings.firsts] + changes  # [queries, M] of log p
    true_drops = drops[np.flatnonzero(~groundings.is_false)].sum(axis=0)
    return true_drops + _drops_of_negatives(fitted.probabilities[groundings.firsts], drops, groundings.is_false)


def _drops_of_negatives(probabilities: np.ndarray, drops: csr_array, is_false: np.ndarray) -> np.ndarray:
    """Return [M], the drop in log(1 − p) summed over the negatives, given each answer's p and the `drops` in log p."""
    queries = np.flatnonzero(is_false)
    drops = drops[queries]
    before = probabilities[queries].astype(float).repeat(np.diff(drops.indptr))
    after = np.exp(np.minimum(np.log(before) - drops.data, 0))
    changes = np.log1p(-before / (1 + _SLACK)) - np.log1p(-after / (1 + _SLACK))
    return np.bincount(drops.indices, changes, drops.shape[1])


def counted_contributions(groundings: Groundings) -> np.ndarray:
    """Return [M], where a rule scores +1 per true tail that it reaches and −½ per wrong tail."""
    values = -_WRONG_ANSWER_PENALTY * groundings.counts.astype(float)
    values[groundings.firsts] = np.where(groundings.is_false, -2 * _WRONG_ANSWER_PENALTY, 1)  # a negative counts twice
    values[groundings.tail_rows :] = 0
    return values @ (groundings.paths > 0)
