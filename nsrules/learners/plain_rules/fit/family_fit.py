"""One relation's families while they are trained, thinned and grown."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from nsrules.kernels.bodies.family_fit import Cells, Descent, Pass, Weights, assess, descend, removals, unflatten
from nsrules.kernels.runtime.lanes import LANES

_LEAST_WEIGHT, _MOST_WEIGHT = 0.02, 20.0
# Masses are in units of their typical size, so one range of log gains serves all rules.
_FIRST_LOG_GAIN, _CENTRE_LOG_GAIN, _LOWEST_LOG_GAIN, _HIGHEST_LOG_GAIN = -2.0, -1.0, -12.0, 8.0
_GAIN_RATE, _FAMILY_RATE, _PRIOR_RATE = 0.375, 0.1, 0.075
_GAIN_RIDGE, _FAMILY_RIDGE, _PRIOR_RIDGE = 0.08, 0.6, 0.3  # in nats over all queries
_SMALLEST_BATCH, _BATCHES_PER_EPOCH = 96, 16
_LIKELY = 2e-3  # the share of the softmax from which a cell counts in thinning
_MOST_LIKELY_CELLS = 60_000
_SPARED_WORTH = 1e12
_DAMPING = 0.02  # of the curvature's diagonal: one rule never takes over quite all that another did


@dataclass(frozen=True, eq=False)
class Pool:
    """The candidate bodies and prior terms of a relation, on its training queries."""

    cells: Cells  # without masses
    masses: csr_array  # [C, candidates]
    signs: np.ndarray  # [candidates] 1 for a rule, −1 for an exception, and 0 for a body that may be neither
    prices: np.ndarray  # [candidates] how many times as useful as the cheapest kind a body must be
    starts_out: np.ndarray  # [candidates] whether a body may be among the first rules, or can only be added later
    taxes: np.ndarray  # [candidates] the nats that the mean query pays for each unit of a rule's log gain
    query_count: int  # of different queries, which the penalties are set against


def with_masses(cells: Cells, masses: csr_array) -> Cells:
    """Return the cells with these masses [C, M]."""
    return cells._replace(mass_starts=masses.indptr, rules=masses.indices, masses=masses.data)


def _cell_owners(cells: Cells) -> np.ndarray:
    return np.arange(len(cells.ends)).repeat(np.diff(cells.starts))


def _few_enough(cells: Cells, is_wanted: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the wanted cells of every n-th query, so that both ends are asked for among them, and that n."""
    stride = max(1, math.ceil(np.count_nonzero(is_wanted) / _MOST_LIKELY_CELLS))
    return np.flatnonzero(is_wanted & (_cell_owners(cells) % stride == 0)), stride


class FamilyFit:
    """M rules from a pool. A new rule starts in every family of its sign, until `settle` keeps it in one."""

    def __init__(self, pool: Pool, first_rules: np.ndarray, rng: np.random.Generator, negative: int = 0) -> None:
        """`negative` is the number of families for exceptions. By default it follows their share of the rules."""
        self.pool = pool
        self.rng = rng
        self.rules = first_rules  # [M] candidates
        self.masses = pool.masses[:, first_rules]
        # Exceptions get one family or, where many bodies may be one, up to half of them.
        exceptions = np.count_nonzero(pool.signs[first_rules] < 0) / max(len(first_rules), 1)
        negative = negative or int(np.clip(round(LANES * exceptions), 1, LANES // 2))
        self.signs = np.where(np.arange(LANES) < LANES - negative, 1, -1)  # of the families' weights
        self.membership = self._families_open_to(first_rules)  # [M, LANES]
        crowding = np.log(max(len(first_rules) / 32, 1))
        self.log_gains = rng.normal(_FIRST_LOG_GAIN - crowding, 1, self.membership.shape)
        self.family_weights = np.where(self.signs > 0, 2 / np.count_nonzero(self.signs > 0), -0.5)
        self.prior = np.zeros((2, pool.cells.features.shape[1]))  # the last column is the term for X = Y
        self.prior_in_use = np.ones(self.prior.shape, bool)

    def _families_open_to(self, rules: np.ndarray) -> np.ndarray:
        return self.pool.signs[rules, None] == self.signs

    def place(self, row: int, family: int, weight: float, gain: float) -> None:
        """Put a rule in one family alone, with this gain, and give that family a weight."""
        self.membership[row] = np.arange(LANES) == family
        self.log_gains[row] = np.clip(math.log(max(gain, 1e-300)), _LOWEST_LOG_GAIN, _HIGHEST_LOG_GAIN)
        self.family_weights[family] = weight

    @property
    def cells(self) -> Cells:
        """Return the training cells, with the masses of the present rules."""
        return with_masses(self.pool.cells, self.masses)

    @property
    def weights(self) -> Weights:
        """Return the present numbers as the kernels take them."""
        parts = np.exp(self.log_gains) * self.membership, self.family_weights, self.prior
        return Weights(*(np.ascontiguousarray(part, np.float32) for part in parts))

    def _flat(self, for_gains: object, for_families: object, for_prior: object, dtype: type = np.float32) -> np.ndarray:
        """Lay values for the three kinds of number end to end. One value may stand for a whole kind."""
        flat: np.ndarray = np.empty(self.membership.size + LANES + self.prior.size, dtype)
        for part, values in zip(
            unflatten(flat, self.prior.shape[1]), (for_gains, for_families, for_prior), strict=True
        ):
            part[...] = values
        return flat

    def train(self, steps: int, pace: float = 1.0) -> None:
        """Take steps of Adam, at `pace` times the usual learning rates."""
        count = len(self.pool.cells.ends)
        size = min(count, max(_SMALLEST_BATCH, count // _BATCHES_PER_EPOCH))
        epochs = [self.rng.permutation(count) for _ in range(-(-steps * size // count))]
        batches = np.concatenate(epochs)[: steps * size].reshape(steps, size)
        # A penalty that is linear in a number only moves the centre of its ridge.
        taxes = self.pool.query_count * self.pool.taxes[self.rules, None]
        descent = Descent(
            free=self._flat(self.membership, self.membership.any(axis=0), self.prior_in_use, bool),
            rates=self._flat(pace * _GAIN_RATE, pace * _FAMILY_RATE, pace * _PRIOR_RATE),
            ridges=self._flat(_GAIN_RIDGE, _FAMILY_RIDGE, _PRIOR_RIDGE) / self.pool.query_count,
            centres=self._flat(_CENTRE_LOG_GAIN - taxes / _GAIN_RIDGE, 0, 0),
            lowest=self._flat(_LOWEST_LOG_GAIN, np.where(self.signs > 0, _LEAST_WEIGHT, -_MOST_WEIGHT), -_MOST_WEIGHT),
            highest=self._flat(_HIGHEST_LOG_GAIN, np.where(self.signs > 0, _MOST_WEIGHT, -_LEAST_WEIGHT), _MOST_WEIGHT),
        )
        numbers = self._flat(self.log_gains, self.family_weights, self.prior)
        descend(self.cells, batches, numbers, descent)
        self.log_gains, self.family_weights, self.prior = unflatten(numbers, self.prior.shape[1])

    def loss(self, without: int | None = None) -> float:
        """Return the loss of the mean query; or what it would be `without` the rule of that row, all else the same."""
        weights = self.weights
        if without is not None:
            weights.gains[without] = 0
        return float(np.average(assess(self.cells, weights)[0], weights=self.pool.cells.importance))

    def aimed_at(self, targets: np.ndarray) -> "FamilyFit":
        """Return a copy of the fit that has other targets [C]."""
        aimed = copy(self)
        aimed.pool = replace(self.pool, cells=self.pool.cells._replace(targets=targets))
        return aimed

    def keep(self, kept: np.ndarray) -> None:
        """Drop the rules that the mask [M] leaves out."""
        self.rules = self.rules[kept]
        self.masses = self.masses[:, np.flatnonzero(kept)]
        self.membership = self.membership[kept]
        self.log_gains = self.log_gains[kept]

    def drop_priors(self, end: int) -> None:
        """Drop the prior terms of Y, for 0, or of X, for 1. The term for X = Y stays."""
        self.prior_in_use = self.prior_in_use.copy()
        self.prior_in_use[end, :-1] = False
        self.prior = self.prior * self.prior_in_use

    def _curvature(self, done: Pass) -> np.ndarray:
        """Return the Gauss-Newton matrix of the summed loss, by a factor on each rule's effect and by the prior."""
        cells = self.cells
        likely, stride = _few_enough(cells, np.maximum(done.shares, cells.targets) > _LIKELY)
        owners = _cell_owners(cells)[likely]
        features = cells.features[likely]
        for_x = cells.ends[owners, None] == 1
        effects = np.hstack([removals(cells, self.weights, done, likely), features * ~for_x, features * for_x])

        # A softmax feels only how an effect differs from its mean over the query's cells.
        shares = done.shares[likely]
        totals = np.bincount(owners, shares).clip(min=1e-20).astype(np.float32)
        averaging = csr_array((shares / totals[owners], (owners, np.arange(len(likely)))))
        effects -= (averaging @ effects)[owners]
        effects *= np.sqrt(shares * cells.importance[owners])[:, None]
        return (effects.T @ effects).astype(float) * stride * self.pool.query_count / len(cells.ends)

    def _worth_beyond_curvature(self, done: Pass) -> np.ndarray:
        """Return [M] the nats that each exception saves at cells where the curvature cannot see it.

        The better an exception rules a cell out, the flatter the loss is there. Without it, the cell's share would grow
        exponentially, and this counts the terms of that series from the third on.
        """
        cells = self.cells
        weights = self.weights
        against = done.logs @ -weights.families.clip(max=0)
        would_be_likely = np.log(done.shares.clip(min=1e-30)) + against > np.log(_LIKELY)
        ruled_out, stride = _few_enough(cells, would_be_likely & (against > 1))
        rises = -removals(cells, weights, done, ruled_out).astype(float).clip(-60, 0)
        growth = np.expm1(rises) - rises - rises**2 / 2
        places = _cell_owners(cells)[ruled_out], np.arange(len(ruled_out))
        by_query = csr_array((done.shares[ruled_out], places), shape=(len(cells.ends), len(ruled_out)))
        return cells.importance @ np.log1p(by_query @ growth) * stride * self.pool.query_count / len(cells.ends)

    def thin(
        self, most_rules: int, most_priors: int, least_prior_worth: float = 0.0, spared: Sequence[int] = ()
    ) -> None:
        """Drop the rules and prior terms that the loss misses least once the others have made up for them.

        This is Optimal Brain Surgeon. `most_priors` is for each end; a term also goes if it saves too few nats.
        The rules of the rows `spared` go last.
        """
        count, width = len(self.rules), self.prior.shape[1]
        numbers = np.concatenate([np.ones(count), self.prior.ravel()])
        alive = np.concatenate([np.ones(count, bool), self.prior_in_use.ravel()])
        prices = np.concatenate([self.pool.prices[self.rules], np.ones(2 * width)])
        groups = np.repeat([0, 1, 3, 2, 3], [count, width - 1, 1, width - 1, 1])  # rules, Y, X, and X = Y
        limits = np.array([most_rules, most_priors, most_priors, 2])
        least_worths = np.array([0, least_prior_worth, least_prior_worth, 0])[groups]

        done = assess(self.cells, self.weights)[1]
        curvature = self._curvature(done) * np.outer(alive, alive)
        unseen_worths = np.concatenate([self._worth_beyond_curvature(done), np.zeros(2 * width)])
        unseen_worths[list(spared)] += _SPARED_WORTH
        ridges = np.concatenate([np.full(count, _GAIN_RIDGE), np.full(2 * width, _PRIOR_RIDGE)])
        inverse = np.linalg.inv(curvature + np.diag(_DAMPING * curvature.diagonal() + ridges))
        while True:
            worths = (numbers**2 / (2 * inverse.diagonal().clip(min=1e-30)) + unseen_worths) / prices
            crowded = np.bincount(groups[alive], minlength=len(limits)) > limits
            may_go = alive & (crowded[groups] | (worths < least_worths))
            if not may_go.any():
                break
            worst = np.where(may_go, worths, np.inf).argmin()
            pivot = inverse[worst] / inverse[worst, worst]
            numbers -= numbers[worst] * pivot
            inverse -= np.outer(inverse[worst], pivot)
            alive[worst] = False

        self.keep(alive[:count])
        self.prior_in_use = alive[count:].reshape(self.prior.shape)
        self.prior = self.prior * self.prior_in_use

    def settle(self) -> None:
        """Keep each rule in the one family through which it acts most."""
        if self.membership.sum(axis=1).max(initial=0) <= 1:
            return
        weights = self.weights
        done = assess(self.cells, weights)[1]
        slopes = (done.shares + self.pool.cells.targets)[:, None] * np.abs(weights.families) / (1 + done.sums)
        action = (self.masses.T @ slopes) * weights.gains
        best = np.where(self.membership, action, -1).argmax(axis=1)
        self.membership = best[:, None] == np.arange(LANES)

    def grow(self, count: int) -> None:
        """Add the candidates that best explain the residual, by a score test, and let all rules change family."""
        pool = self.pool
        cells = pool.cells
        shares = assess(self.cells, self.weights)[1].shares
        importance = cells.importance[_cell_owners(cells)]
        effects = csr_array((np.log1p(pool.masses.data), pool.masses.indices, pool.masses.indptr), pool.masses.shape)
        slopes = pool.signs * (effects.T @ ((cells.targets - shares) * importance))
        effects.data **= 2
        variances = effects.T @ (shares * (1 - shares) * importance)
        scores = slopes / np.sqrt((variances + 1) * pool.prices)
        scores[self.rules] = 0
        new = np.argsort(-scores, kind="stable")[: min(count, np.count_nonzero(scores > 0))]

        own = (self.log_gains * self.membership).sum(axis=1, keepdims=True)
        faint = _FIRST_LOG_GAIN - 0.5
        log_gains = np.where(self.membership, self.log_gains, np.minimum(own - 3, faint))
        self.log_gains = np.concatenate([log_gains, np.full((len(new), LANES), faint)])
        self.rules = np.concatenate([self.rules, new])
        self.membership = self._families_open_to(self.rules)
        self.masses = pool.masses[:, self.rules]
