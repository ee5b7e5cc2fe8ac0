"""A logistic fit in which more of a feature never lowers the result, so that it keeps the order of scores."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import expit

_LEAST_SLOPE = 1e-4  # of a standardised piece; it is above 0 so that different scores never tie
_INTERCEPT_RIDGE = 0.01  # the other parameters have a ridge of 1


@dataclass(frozen=True)
class Logistic:
    """log-odds = intercept + Σ a rising, piecewise linear function of each feature + the offset of the row's group."""

    knots: list[list[float]]  # for each feature: where it bends
    slopes: list[float]  # for each piece of each feature
    intercept: float
    offsets: list[float]  # for each group

    @classmethod
    def fit(
        cls,
        features: np.ndarray,
        labels: np.ndarray,
        counts: np.ndarray | float = 1.0,
        bends: int = 0,
        groups: np.ndarray | None = None,
    ) -> "Logistic":
        """Fit `features` [rows, features] to true or false `labels`. A negated column may only lower the result.

        Each row stands for `counts` cases. Each feature's function has at most `bends` knots. With `groups`, a small
        integer for each row, every group gets an offset of its own.
        """
        from scipy.optimize import minimize  # slow to import, and answering seldom fits

        knots = [_knots(column[labels], bends) for column in features.T]
        pieces = _pieces(features, knots)
        centre = pieces.mean(axis=0)
        spread = pieces.std(axis=0) + 1e-6
        width = pieces.shape[1]
        group_count = 0 if groups is None else int(groups.max()) + 1
        bounds = [(_LEAST_SLOPE, None)] * width + [(None, None)] * (1 + group_count)
        problem = ((pieces - centre) / spread, labels, counts, groups)
        found = minimize(loss_and_gradient, np.zeros(len(bounds)), problem, jac=True, method="L-BFGS-B", bounds=bounds)
        slopes, intercept, offsets = _split(found.x, width)
        slopes = slopes / spread
        return cls(knots, slopes.tolist(), float(intercept - slopes @ centre), offsets.tolist())

    def log_odds(self, features: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
        """Return the log-odds of each row of `features`. A group that the fit never saw has no offset."""
        # Not a matrix product, which rounds by a row's position: equal rows must get equal results.
        log_odds = (_pieces(features, self.knots) * self.slopes).sum(axis=1) + self.intercept
        if groups is not None:
            offsets = np.append(self.offsets, 0)
            log_odds += offsets[np.minimum(groups, len(self.offsets))]
        return log_odds

    def probabilities(self, features: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
        """Return `log_odds` as probabilities."""
        return expit(self.log_odds(features, groups))


def _knots(true_cases: np.ndarray, bends: int) -> list[float]:
    """Place a feature's knots at quantiles of its true cases, since that is where the result matters."""
    if not bends:
        return []
    return np.unique(np.quantile(true_cases, np.arange(1, bends + 1) / (bends + 1))).tolist()


def _pieces(features: np.ndarray, knots: list[list[float]]) -> np.ndarray:
    """Cut each feature at its knots into columns that each follow it between two knots, and are flat elsewhere."""
    columns = []
    for feature, own_knots in zip(features.T, knots, strict=True):
        for low, high in pairwise([-np.inf, *own_knots, np.inf]):
            columns.append(feature.clip(low, high))
    return np.stack(columns, axis=1)


def _split(parameters: np.ndarray, width: int) -> tuple[np.ndarray, float, np.ndarray]:
    """Take the optimiser's vector apart into the slopes of `width` pieces, the intercept and the groups' offsets."""
    return parameters[:width], parameters[width], parameters[width + 1 :]


def loss_and_gradient(
    parameters: np.ndarray,
    pieces: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray | float,
    groups: np.ndarray | None,
) -> tuple[float, np.ndarray]:
    """Return the cross-entropy with a ridge penalty, and its gradient by the slopes, intercept and offsets."""
    slopes, intercept, offsets = _split(parameters, pieces.shape[1])
    log_odds = pieces @ slopes + intercept
    if groups is not None:
        log_odds += offsets[groups]
    cross_entropy = np.sum(counts * (np.logaddexp(0, log_odds) - labels * log_odds))
    penalty_gradient = np.r_[slopes, _INTERCEPT_RIDGE * intercept, offsets]
    penalty = parameters @ penalty_gradient / 2

    errors = counts * (expit(log_odds) - labels)  # the gradient by each row's log-odds
    by_offset = np.empty(0) if groups is None else np.bincount(groups, errors)
    gradient = np.r_[errors @ pieces, errors.sum(), by_offset]
    return cross_entropy + penalty, gradient + penalty_gradient
