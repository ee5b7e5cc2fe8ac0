"""A logistic fit in which a higher score never lowers the result, so that it keeps the order of scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nsrules.predictors.base import LEAST_SLOPE

NO_CAP = 1e3  # log-odds far beyond those whose probability rounds to 1; JSON and SQL have no infinity
_INTERCEPT_RIDGE = 1e-3  # the other parameters have a ridge of 1


def log_sigmoid(log_odds: np.ndarray) -> np.ndarray:
    """Turn log-odds into the logarithms of probabilities."""
    return -np.logaddexp(0, -log_odds)


def sigmoid(log_odds: np.ndarray) -> np.ndarray:
    """Turn log-odds into probabilities. SciPy's `expit` is the same, but its import would slow every command."""
    return np.exp(log_sigmoid(log_odds))


class Features(NamedTuple):
    """What a fit sees of F facts."""

    rising: np.ndarray  # [F, any] columns of which more may only raise the result
    free: np.ndarray  # [F, any] columns that may raise it or lower it
    groups: np.ndarray | None = None  # [F] small integers, each of which gets an offset of its own


@dataclass(frozen=True)
class Logistic:
    """log-odds = intercept + Σ a piecewise linear function of each feature + the offset of the row's group."""

    knots: list[list[float]]  # for each rising feature: where it bends
    slopes: list[float]  # for each piece of each rising feature, and then for each free one
    intercept: float
    offsets: list[float]  # for each group
    cap: float = NO_CAP  # log-odds above this hardly rise: just enough to keep their order

    @classmethod
    def fit(cls, features: Features, labels: np.ndarray, counts: np.ndarray, bends: Sequence[float] = ()) -> "Logistic":
        """Fit the `features` to true or false `labels`, where each row stands for `counts` cases.

        Each rising feature's function has its knots at the quantiles `bends` of the true cases, since that is where
        the result matters. Those features are logits, so a ridge pulls their slopes towards 1. It pulls the other
        slopes towards 0.
        """
        from scipy.optimize import minimize  # slow to import, and answering seldom fits

        knots = [_knots(column[labels], bends) for column in features.rising.T]
        pieces = _pieces(features, knots)
        width = pieces.shape[1]
        centre = pieces.mean(axis=0)

        free_count = features.free.shape[1]
        group_count = 0 if features.groups is None else int(features.groups.max()) + 1
        bounds = [(LEAST_SLOPE, None)] * (width - free_count) + [(None, None)] * (free_count + 1 + group_count)
        usual = np.zeros(len(bounds))
        usual[: width - free_count] = 1
        usual[width] = np.log((counts[labels].sum() + 0.5) / (counts[~labels].sum() + 0.5))
        problem = (pieces - centre, labels, counts, features.groups, usual)
        found = minimize(loss_and_gradient, usual, problem, jac=True, method="L-BFGS-B", bounds=bounds)
        slopes, intercept, offsets = _split(found.x, width)
        return cls(knots, slopes.tolist(), float(intercept - slopes @ centre), offsets.tolist())

    def log_odds(self, features: Features) -> np.ndarray:
        """Return the log-odds of each row of `features`. A group that the fit never saw has no offset."""
        # Not a matrix product, which rounds by a row's position: equal rows must get equal results.
        log_odds = (_pieces(features, self.knots) * self.slopes).sum(axis=1) + self.intercept
        if features.groups is not None:
            offsets = np.append(self.offsets, 0)
            log_odds += offsets[np.minimum(features.groups, len(self.offsets))]
        return np.minimum(log_odds, self.cap + LEAST_SLOPE * (log_odds - self.cap))

    def term(self, feature: int, highest: float) -> Callable[[np.ndarray], np.ndarray]:
        """Return the function by which one rising feature adds to the log-odds. It is flat from `highest` on."""
        knots = self.knots[feature]
        first = sum(len(earlier) + 1 for earlier in self.knots[:feature])
        corners = np.unique(np.minimum([-NO_CAP, *knots, highest], highest))
        pieces = _pieces(Features(corners[:, None], np.empty((len(corners), 0))), [knots])
        heights = pieces @ self.slopes[first : first + len(knots) + 1]
        return lambda values: np.interp(values, corners, heights)

    def capped(self, features: Features, labels: np.ndarray, counts: np.ndarray) -> "Logistic":
        """Return this fit with a cap at the highest log-odds that the cases bear out, so that it does not extrapolate.

        A level is borne out if the cases at it or above it have at least those odds of being true. One false case is
        added to them, as in the rule of succession, so that a few true cases do not make for certainty.
        """
        if not labels.any():
            return self
        log_odds = self.log_odds(features)
        best_first = np.lexsort([labels, -log_odds])  # among equals, the false cases come first
        is_true = labels[best_first]
        true_so_far = np.cumsum(counts[best_first] * is_true)[is_true]
        false_so_far = np.cumsum(counts[best_first] * ~is_true)[is_true]
        borne_out = np.minimum(log_odds[best_first][is_true], np.log(true_so_far / (false_so_far + 1)))
        return replace(self, cap=float(borne_out.max()))


def _knots(true_cases: np.ndarray, bends: Sequence[float]) -> list[float]:
    if not bends or not len(true_cases):
        return []
    return np.unique(np.quantile(true_cases, bends)).tolist()


def _pieces(features: Features, knots: list[list[float]]) -> np.ndarray:
    """Cut each rising feature into columns that follow it between two of its knots, and are flat elsewhere."""
    columns = []
    for feature, own_knots in zip(features.rising.T, knots, strict=True):
        for low, high in pairwise([-np.inf, *own_knots, np.inf]):
            columns.append(feature.clip(low, high))
    return np.column_stack([*columns, features.free])


def _split(parameters: np.ndarray, width: int) -> tuple[np.ndarray, float, np.ndarray]:
    """Take the optimiser's vector apart into the slopes of `width` pieces, the intercept and the groups' offsets."""
    return parameters[:width], parameters[width], parameters[width + 1 :]


def loss_and_gradient(
    parameters: np.ndarray,
    pieces: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
    groups: np.ndarray | None,
    usual: np.ndarray,
) -> tuple[float, np.ndarray]:
    """Return the cross-entropy with a ridge around the `usual` parameters, and its gradient."""
    slopes, intercept, offsets = _split(parameters, pieces.shape[1])
    # `einsum` stays out of BLAS, whose rounding depends on its number of threads.
    log_odds = np.einsum("fp,p->f", pieces, slopes) + intercept
    if groups is not None:
        log_odds += offsets[groups]
    penalty_gradient = parameters - usual
    penalty_gradient[len(slopes)] *= _INTERCEPT_RIDGE
    penalty = (parameters - usual) @ penalty_gradient / 2

    errors = counts * (sigmoid(log_odds) - labels)  # the gradient by each row's log-odds
    by_offset = np.empty(0) if groups is None else np.bincount(groups, errors)
    gradient = np.concatenate([np.einsum("f,fp->p", errors, pieces), [errors.sum()], by_offset])
    cross_entropy = float(np.sum(counts * (np.logaddexp(0, log_odds) - labels * log_odds)))
    return cross_entropy + penalty, gradient + penalty_gradient
