"""Logistic regression that is monotone in chosen features, so that probabilities keep the order of scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nsrules.predictors.base import MIN_SLOPE

NO_CAP = 1e3  # log-odds far beyond those whose probability rounds to 1; JSON and SQL have no infinity
_INTERCEPT_RIDGE = 1e-3  # the L2 penalty on the intercept; on the other parameters it is 1


def log_sigmoid(log_odds: np.ndarray) -> np.ndarray:
    """Turn log-odds into the logarithms of probabilities."""
    return -np.logaddexp(0, -log_odds)


def sigmoid(log_odds: np.ndarray) -> np.ndarray:
    """Turn log-odds into probabilities. SciPy's `expit` is the same, but its import would slow every command."""
    return np.exp(log_sigmoid(log_odds))


class Features(NamedTuple):
    """The features of F facts."""

    monotone: np.ndarray  # [F, any] columns in which the log-odds must increase
    free: np.ndarray  # [F, any] columns with unconstrained slopes
    groups: np.ndarray | None = None  # [F] small integer labels; each label gets its own offset


@dataclass(frozen=True)
class Logistic:
    """log-odds = intercept + Σ a piecewise linear function of each feature + the offset of the row's group."""

    knots: list[list[float]]  # the breakpoints of each monotone feature
    slopes: list[float]  # one per piece of each monotone feature, then one per unconstrained feature
    intercept: float
    offsets: list[float]  # for each group
    cap: float = NO_CAP  # above this, the log-odds rise with slope MIN_SLOPE, which only keeps their order

    @classmethod
    def fit(
        cls, features: Features, labels: np.ndarray, counts: np.ndarray, knot_quantiles: Sequence[float] = ()
    ) -> "Logistic":
        """Fit the `features` to boolean `labels`, with `counts` as sample weights.

        Each monotone feature has its knots at the `knot_quantiles` of the positive rows, since that is where accuracy
        matters. Those features are logits, so an L2 penalty shrinks their slopes towards 1. It shrinks the other slopes
        towards 0.
        """
        from scipy.optimize import minimize  # slow to import, and answering seldom fits

        knots = [_knots(column[labels], knot_quantiles) for column in features.monotone.T]
        pieces = _pieces(features, knots)
        width = pieces.shape[1]
        centre = pieces.mean(axis=0)

        free_count = features.free.shape[1]
        group_count = 0 if features.groups is None else int(features.groups.max()) + 1
        bounds = [(MIN_SLOPE, None)] * (width - free_count) + [(None, None)] * (free_count + 1 + group_count)
        prior_mean = np.zeros(len(bounds))
        prior_mean[: width - free_count] = 1
        prior_mean[width] = np.log((counts[labels].sum() + 0.5) / (counts[~labels].sum() + 0.5))
        problem = (pieces - centre, labels, counts, features.groups, prior_mean)
        found = minimize(loss_and_gradient, prior_mean, problem, jac=True, method="L-BFGS-B", bounds=bounds)
        slopes, intercept, offsets = _split(found.x, width)
        return cls(knots, slopes.tolist(), float(intercept - slopes @ centre), offsets.tolist())

    def log_odds(self, features: Features) -> np.ndarray:
        """Return the log-odds of each row of `features`. A group that the fit never saw has no offset."""
        # Not a matrix product, which rounds by a row's position: equal rows must get equal results.
        log_odds = (_pieces(features, self.knots) * self.slopes).sum(axis=1) + self.intercept
        if features.groups is not None:
            offsets = np.append(self.offsets, 0)
            log_odds += offsets[np.minimum(features.groups, len(self.offsets))]
        return np.minimum(log_odds, self.cap + MIN_SLOPE * (log_odds - self.cap))

    def term(self, feature: int, highest: float) -> Callable[[np.ndarray], np.ndarray]:
        """Return one monotone feature's term in the log-odds, as a function that is constant above `highest`."""
        knots = self.knots[feature]
        first = sum(len(earlier) + 1 for earlier in self.knots[:feature])
        corners = np.unique(np.minimum([-NO_CAP, *knots, highest], highest))
        pieces = _pieces(Features(corners[:, None], np.empty((len(corners), 0))), [knots])
        heights = pieces @ self.slopes[first : first + len(knots) + 1]
        return lambda values: np.interp(values, corners, heights)

    def capped(self, features: Features, labels: np.ndarray, counts: np.ndarray) -> "Logistic":
        """Return this fit, capped at the highest log-odds that the data support, so that it does not extrapolate.

        A level is supported if the rows at or above it have at least those empirical odds. One negative row is added to
        them, as in Laplace's rule of succession, so that a few positives do not imply certainty.
        """
        if not labels.any():
            return self
        log_odds = self.log_odds(features)
        best_first = np.lexsort([labels, -log_odds])  # in a tie, negative rows come first
        is_true = labels[best_first]
        true_so_far = np.cumsum(counts[best_first] * is_true)[is_true]
        false_so_far = np.cumsum(counts[best_first] * ~is_true)[is_true]
        supported = np.minimum(log_odds[best_first][is_true], np.log(true_so_far / (false_so_far + 1)))
        return replace(self, cap=float(supported.max()))


def _knots(true_cases: np.ndarray, knot_quantiles: Sequence[float]) -> list[float]:
    if not knot_quantiles or not len(true_cases):
        return []
    return np.unique(np.quantile(true_cases, knot_quantiles)).tolist()


def _pieces(features: Features, knots: list[list[float]]) -> np.ndarray:
    """Return the design matrix. Each monotone feature gives one column per piece, clipped to that piece's knots."""
    columns = []
    for feature, own_knots in zip(features.monotone.T, knots, strict=True):
        for low, high in pairwise([-np.inf, *own_knots, np.inf]):
            columns.append(feature.clip(low, high))
    return np.column_stack([*columns, features.free])


def _split(parameters: np.ndarray, width: int) -> tuple[np.ndarray, float, np.ndarray]:
    """Split the parameter vector into `width` slopes, the intercept and the groups' offsets."""
    return parameters[:width], parameters[width], parameters[width + 1 :]


def loss_and_gradient(
    parameters: np.ndarray,
    pieces: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
    groups: np.ndarray | None,
    prior_mean: np.ndarray,
) -> tuple[float, np.ndarray]:
    """Return the weighted cross-entropy plus an L2 penalty centred on `prior_mean`, and the gradient."""
    slopes, intercept, offsets = _split(parameters, pieces.shape[1])
    # `einsum` stays out of BLAS, whose rounding depends on its number of threads.
    log_odds = np.einsum("fp,p->f", pieces, slopes) + intercept
    if groups is not None:
        log_odds += offsets[groups]
    penalty_gradient = parameters - prior_mean
    penalty_gradient[len(slopes)] *= _INTERCEPT_RIDGE
    penalty = (parameters - prior_mean) @ penalty_gradient / 2

    errors = counts * (sigmoid(log_odds) - labels)  # the gradient with respect to each row's log-odds
    by_offset = np.empty(0) if groups is None else np.bincount(groups, errors)
    gradient = np.concatenate([np.einsum("f,fp->p", errors, pieces), [errors.sum()], by_offset])
    cross_entropy = float(np.sum(counts * (np.logaddexp(0, log_odds) - labels * log_odds)))
    return cross_entropy + penalty, gradient + penalty_gradient
