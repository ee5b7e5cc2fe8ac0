"""A logistic fit in which more of a feature never lowers the result, so that it keeps the order of scores."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import expit


@dataclass(frozen=True)
class Logistic:
    """log-odds = intercept + Σ a rising, piecewise linear function of each feature + the offset of the row's group."""

    knots: list[list[float]]  # for each feature: where it bends
    slopes: list[float]
    intercept: float
    offsets: list[float]

    @staticmethod
    def _pieces(features: np.ndarray, knots: list[list[float]]) -> np.ndarray:
        bounds = [(column, [-np.inf, *bends, np.inf]) for column, bends in zip(features.T, knots, strict=True)]
        return np.stack(
            [column.clip(low, high) for column, ends in bounds for low, high in pairwise(ends)],
            axis=1,
        )

    @classmethod
    def fit(
        cls,
        features: np.ndarray,
        labels: np.ndarray,
        counts: np.ndarray | float = 1.0,
        bends: int = 0,
        groups: np.ndarray | None = None,
    ) -> "Logistic":
        """Each row stands for `counts` cases. A negated column gives a feature that may only lower the result."""
        from scipy.optimize import minimize  # slow to import, and answering seldom fits

        # Bends go where the true cases are: that is where the result matters.
        knots: list[list[float]] = [
            np.unique(np.quantile(column[labels], np.arange(1, bends + 1) / (bends + 1))).tolist() if bends else []
            for column in features.T
        ]
        pieces = cls._pieces(features, knots)
        centre, spread = pieces.mean(axis=0), pieces.std(axis=0) + 1e-6
        x, width = (pieces - centre) / spread, pieces.shape[1]
        group_of = np.zeros(len(x), int) if groups is None else groups
        group_count = 0 if groups is None else int(groups.max()) + 1

        def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
            z = x @ w[:width] + w[width] + (w[width + 1 :][group_of] if group_count else 0)
            errors, ridge = counts * (expit(z) - labels), np.r_[w[:width], 0.01 * w[width], w[width + 1 :]]
            by_group = np.bincount(group_of, errors)[:group_count]
            gradient = np.r_[errors @ x, errors.sum(), by_group] + ridge
            return np.sum(counts * (np.logaddexp(0, z) - labels * z)) + w @ ridge / 2, gradient

        bounds = [(1e-4, None)] * width + [(None, None)] * (1 + group_count)
        w = minimize(loss, np.zeros(len(bounds)), jac=True, method="L-BFGS-B", bounds=bounds).x
        slopes = w[:width] / spread
        return cls(knots, slopes.tolist(), float(w[width] - slopes @ centre), w[width + 1 :].tolist())

    def log_odds(self, features: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
        offsets = 0 if groups is None else np.r_[self.offsets, 0][np.minimum(groups, len(self.offsets))]
        # Not a matrix product, which rounds by a row's position: equal rows must get equal results.
        return (self._pieces(features, self.knots) * self.slopes).sum(axis=1) + self.intercept + offsets
