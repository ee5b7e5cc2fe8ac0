"""One relation's rules during the fit: optimising their weights, pruning them, and adding new ones."""

import math
from copy import copy
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from nsrules.kernels.bodies.family_fit import (
    AdamSettings,
    FamilyParameters,
    TrainingCells,
    assess,
    descend,
    removals,
    unflatten,
)
from nsrules.kernels.runtime.lanes import LANES
from nsrules.learners.plain_rules.fit import hyperparameters as hp
from nsrules.learners.plain_rules.fit.pool import Pool, with_values

# The Hessian is estimated from a limited number of cells, among those with at least this probability.
_MIN_PROBABILITY = 2e-3
_MAX_HESSIAN_CELLS = 60_000


def with_masses(cells: TrainingCells, masses: csr_array) -> TrainingCells:
    """Return the cells with these masses [C, M]."""
    return cells._replace(mass_starts=masses.indptr, rules=masses.indices, masses=masses.data)


class FamilyFit:
    """M rules from a pool, with their weights. Each family is one SIMD lane.

    A new rule belongs to every family of its sign, with a gain in each, until `assign_families` selects one.
    """

    def __init__(self, pool: Pool, rules: np.ndarray, rng: np.random.Generator, exception_families: int) -> None:
        self.pool = pool
        self.rng = rng
        self.rules = rules  # [M] columns of the pool
        self.masses = pool.masses[:, rules]
        self.signs = np.where(np.arange(LANES) < LANES - exception_families, 1, -1)  # of the families' weights
        self.membership = self._allowed_families(rules)  # [M, LANES]
        # More rules start with smaller gains, so that the sum inside each logarithm stays about the same.
        mean_log_gain = hp.INITIAL_LOG_GAIN - np.log(max(len(rules) / 32, 1))
        self.log_gains = rng.normal(mean_log_gain, 1, self.membership.shape)
        self.family_weights = np.where(self.signs > 0, 2 / np.count_nonzero(self.signs > 0), -0.5)
        self.prior = np.zeros((2, pool.cells.features.shape[1]))  # the last column is the term for X = Y
        self.prior_in_use = np.ones(self.prior.shape, bool)

    def _allowed_families(self, rules: np.ndarray) -> np.ndarray:
        return self.pool.signs[rules, None] == self.signs

    def place(self, row: int, family: int, weight: float, gain: float) -> None:
        """Put a rule in one family with this gain, and set that family's weight."""
        self.membership[row] = np.arange(LANES) == family
        self.log_gains[row] = np.clip(math.log(max(gain, 1e-300)), *hp.LOG_GAIN_RANGE)
        self.family_weights[family] = weight

    @property
    def cells(self) -> TrainingCells:
        """Return the training cells, with the masses of the current rules."""
        return with_masses(self.pool.cells, self.masses)

    @property
    def weights(self) -> FamilyParameters:
        """Return the current parameters in the kernels' format."""
        parts = np.exp(self.log_gains) * self.membership, self.family_weights, self.prior
        return FamilyParameters(*(np.ascontiguousarray(part, np.float32) for part in parts))

    def _flat(self, for_gains: object, for_families: object, for_prior: object, dtype: type = np.float32) -> np.ndarray:
        """Concatenate values for the three kinds of parameter. A scalar is broadcast over its kind."""
        flat: np.ndarray = np.empty(self.membership.size + LANES + self.prior.size, dtype)
        parts = unflatten(flat, self.prior.shape[1])
        for part, values in zip(parts, (for_gains, for_families, for_prior), strict=True):
            part[...] = values
        return flat

    def train(self, steps: int, rate_factor: float = 1.0) -> None:
        """Take `steps` of Adam on minibatches, at `rate_factor` times the usual learning rates."""
        count = len(self.pool.cells.ends)
        batch_size = min(count, max(hp.MIN_BATCH_SIZE, count // hp.BATCHES_PER_EPOCH))
        epochs = [self.rng.permutation(count) for _ in range(math.ceil(steps * batch_size / count))]
        batches = np.concatenate(epochs)[: steps * batch_size].reshape(steps, batch_size)
        min_log_gain, max_log_gain = hp.LOG_GAIN_RANGE
        min_weight, max_weight = hp.WEIGHT_RANGE
        descent = AdamSettings(
            free=self._flat(self.membership, self.membership.any(axis=0), self.prior_in_use, bool),
            rates=rate_factor * self._flat(hp.GAIN_RATE, hp.FAMILY_RATE, hp.PRIOR_RATE),
            ridges=self._flat(hp.GAIN_RIDGE, hp.FAMILY_RIDGE, hp.PRIOR_RIDGE) / self.pool.query_count,
            centres=self._flat(hp.MEAN_LOG_GAIN, 0, 0),
            lowest=self._flat(min_log_gain, np.where(self.signs > 0, min_weight, -max_weight), -max_weight),
            highest=self._flat(max_log_gain, np.where(self.signs > 0, max_weight, -min_weight), max_weight),
        )
        parameters = self._flat(self.log_gains, self.family_weights, self.prior)
        descend(self.cells, batches, parameters, descent)
        self.log_gains, self.family_weights, self.prior = unflatten(parameters, self.prior.shape[1])

    def loss(self, without: int | None = None) -> float:
        """Return the mean loss per query, optionally `without` the rule of that row."""
        weights = self.weights
        if without is not None:
            weights.gains[without] = 0
        losses, _ = assess(self.cells, weights)
        return float(losses.mean())

    def with_targets(self, targets: np.ndarray) -> "FamilyFit":
        """Return a copy of the fit that has other targets [C]."""
        other = copy(self)
        other.pool = replace(self.pool, cells=self.pool.cells._replace(targets=targets))
        return other

    def keep(self, is_kept: np.ndarray) -> None:
        """Keep the rules that the mask [M] selects."""
        self.rules = self.rules[is_kept]
        self.masses = self.masses[:, np.flatnonzero(is_kept)]
        self.membership = self.membership[is_kept]
        self.log_gains = self.log_gains[is_kept]

    def drop_priors(self, end: int) -> None:
        """Remove the prior terms of Y if `end` is 0, or of X if it is 1. The term for X = Y stays."""
        self.prior_in_use = self.prior_in_use.copy()
        self.prior_in_use[end, :-1] = False
        self.prior = self.prior * self.prior_in_use

    def _hessian(self) -> np.ndarray:
        """Return the summed loss's Gauss–Newton matrix, with respect to a scale factor per rule and the prior."""
        cells = self.cells
        _, forward = assess(cells, self.weights)
        query_of_cell = np.arange(len(cells.ends)).repeat(np.diff(cells.starts))
        is_likely = np.maximum(forward.shares, cells.targets) > _MIN_PROBABILITY
        stride = max(1, math.ceil(np.count_nonzero(is_likely) / _MAX_HESSIAN_CELLS))  # every stride-th query is used
        used = np.flatnonzero(is_likely & (query_of_cell % stride == 0))
        queries = query_of_cell[used]
        features = cells.features[used]
        asks_head = cells.ends[queries, None] == 1
        of_rules = removals(cells, self.weights, forward, used)
        effects = np.hstack([of_rules, features * ~asks_head, features * asks_head])

        # A softmax depends only on how an effect differs from its mean over the query's cells.
        probabilities = forward.shares[used]
        totals = np.bincount(queries, probabilities).clip(min=1e-20).astype(np.float32)
        averaging = csr_array((probabilities / totals[queries], (queries, np.arange(len(used)))))
        effects -= (averaging @ effects)[queries]
        effects *= np.sqrt(probabilities)[:, None]
        return (effects.T @ effects).astype(float) * stride * self.pool.query_count / len(cells.ends)

    def prune(self, max_rules: int) -> None:
        """Prune the rules and the prior terms to their limits, by Optimal Brain Surgeon (Hassibi and Stork, 1993).

        The saliency of parameter w_i is w_i² / (2 [H⁻¹]_ii): the rise in the loss if it is set to 0 and all others are
        adjusted. The least salient one is removed in each step. A rule's parameter is a factor on its effect.
        """
        count, width = len(self.rules), self.prior.shape[1]
        parameters = np.concatenate([np.ones(count), self.prior.ravel()])
        is_alive = np.concatenate([np.ones(count, bool), self.prior_in_use.ravel()])
        penalties = np.concatenate([self.pool.penalties[self.rules], np.ones(2 * width)])
        groups = np.repeat([0, 1, 3, 2, 3], [count, width - 1, 1, width - 1, 1])  # rules, Y, X, and X = Y
        limits = np.array([max_rules, hp.MAX_PRIOR_TERMS, hp.MAX_PRIOR_TERMS, 2])
        min_saliencies = np.array([0, hp.MIN_PRIOR_SALIENCY, hp.MIN_PRIOR_SALIENCY, 0])[groups]

        ridges = np.concatenate([np.full(count, hp.GAIN_RIDGE), np.full(2 * width, hp.PRIOR_RIDGE)])
        hessian = self._hessian() * np.outer(is_alive, is_alive)
        inverse = np.linalg.inv(hessian + np.diag(hp.DAMPING * hessian.diagonal() + ridges))
        while True:
            saliencies = parameters**2 / (2 * inverse.diagonal().clip(min=1e-30)) / penalties
            is_over_limit = np.bincount(groups[is_alive], minlength=len(limits)) > limits
            is_removable = is_alive & (is_over_limit[groups] | (saliencies < min_saliencies))
            if not is_removable.any():
                break
            worst = np.where(is_removable, saliencies, np.inf).argmin()
            pivot = inverse[worst] / inverse[worst, worst]
            parameters -= parameters[worst] * pivot
            inverse -= np.outer(inverse[worst], pivot)
            is_alive[worst] = False

        self.keep(is_alive[:count])
        self.prior_in_use = is_alive[count:].reshape(self.prior.shape)
        self.prior = self.prior * self.prior_in_use

    def assign_families(self) -> None:
        """Keep each rule only in the family through which it has the largest effect on the scores."""
        if self.membership.sum(axis=1).max(initial=0) <= 1:
            return
        weights = self.weights
        _, forward = assess(self.cells, weights)
        slopes = (forward.shares + self.pool.cells.targets)[:, None] * np.abs(weights.families) / (1 + forward.sums)
        effects = (self.masses.T @ slopes) * weights.gains  # [M, LANES]
        best = np.where(self.membership, effects, -1).argmax(axis=1)
        self.membership = best[:, None] == np.arange(LANES)

    def grow(self, count: int) -> None:
        """Add the candidates that best explain the residual, by a score test, and let all rules change family."""
        pool = self.pool
        cells = pool.cells
        _, forward = assess(self.cells, self.weights)
        effects = with_values(pool.masses, np.log1p(pool.masses.data))
        gradients = pool.signs * (effects.T @ (cells.targets - forward.shares))
        effects.data **= 2
        variances = effects.T @ (forward.shares * (1 - forward.shares))
        statistics = gradients / np.sqrt((variances + 1) * pool.penalties)
        statistics[self.rules] = 0
        new = np.argsort(-statistics, kind="stable")[: min(count, np.count_nonzero(statistics > 0))]

        # New rules start with small gains, and so do the present ones in the families that they may now join.
        small = hp.INITIAL_LOG_GAIN - 0.5
        current = (self.log_gains * self.membership).sum(axis=1, keepdims=True)
        log_gains = np.where(self.membership, self.log_gains, np.minimum(current - 3, small))
        self.log_gains = np.concatenate([log_gains, np.full((len(new), LANES), small)])
        self.rules = np.concatenate([self.rules, new])
        self.membership = self._allowed_families(self.rules)
        self.masses = pool.masses[:, self.rules]
