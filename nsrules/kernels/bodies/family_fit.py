"""The family model on stored masses: its loss, its gradients by hand, and Adam.

    score(cell) = Σ_g w_g · log(1 + Σ_m c[m, g] · mass[cell, m]) + prior · features[cell]

The families are the lanes of one register, so a rule may be in all of them at the price of one. A query's loss is the
cross-entropy of a target against the softmax over its cells, each of which may stand for several entities.
"""

import math
from typing import NamedTuple

import numpy as np

from nsrules.kernels.runtime.compiling import ONE, helper, kernel, unsigned
from nsrules.kernels.runtime.lane_functions import log1p
from nsrules.kernels.runtime.lanes import LANES, lane_sum, load, store, zeros

_FAINT = 1e-5  # in single precision, a cell whose share is this near its target is not worth a backward pass
_LEAST_LOG = -60.0
_MOMENTUM, _SQUARE_MOMENTUM, _EPSILON = 0.8, 0.98, 1e-7
_WARM_UP_STEPS = 4


class Cells(NamedTuple):
    """Q queries with C cells in all, and the masses of M rules there as a sparse matrix."""

    starts: np.ndarray  # [Q + 1] each query's first cell
    ends: np.ndarray  # [Q] the row of `prior` that a query uses: 0 if it asks for Y, and 1 for X
    importance: np.ndarray  # [Q] a factor on each query's loss
    log_counts: np.ndarray  # [C] of the entities that a cell stands for
    targets: np.ndarray  # [C] they add up to 1 in each query
    features: np.ndarray  # [C, P], where LANES divides P
    mass_starts: np.ndarray  # [C + 1] each cell's first mass
    rules: np.ndarray  # the rule of each mass
    masses: np.ndarray


class Weights(NamedTuple):
    """The model's numbers, or the gradients by them."""

    gains: np.ndarray  # [M, LANES] c; 0 where a rule is not in a family
    families: np.ndarray  # [LANES] w
    prior: np.ndarray  # [2, P]


class Pass(NamedTuple):
    """What the forward pass leaves at each cell."""

    sums: np.ndarray  # [cells, LANES] Σ c · mass
    logs: np.ndarray  # [cells, LANES] log(1 + sum)
    shares: np.ndarray  # [cells] of the query's softmax


@helper
def _forward(cells: Cells, q: int, weights: Weights, out: Pass, offset: int) -> float:
    """Return query q's loss, and write its cells to `out`, each `offset` rows earlier."""
    first, last = cells.starts[q], cells.starts[q + 1]
    blocks = unsigned(cells.features.shape[1] // LANES)
    prior_row = unsigned(cells.ends[q]) * blocks
    w = load(weights.families, 0)
    peak = -np.inf
    expected_score = 0.0
    for cell in range(unsigned(first), unsigned(last)):
        sums = zeros(weights.gains)
        for i in range(unsigned(cells.mass_starts[cell]), unsigned(cells.mass_starts[cell + ONE])):
            sums = sums + load(weights.gains, cells.rules[i]) * cells.masses[i]
        logs = log1p(sums)
        terms = w * logs
        for block in range(blocks):
            terms = terms + load(cells.features, cell * blocks + block) * load(weights.prior, prior_row + block)
        score = lane_sum(terms)
        row = cell - unsigned(offset)
        store(out.sums, row, sums)
        store(out.logs, row, logs)
        out.shares[row] = score + cells.log_counts[cell]
        expected_score += cells.targets[cell] * score
        peak = max(peak, out.shares[row])

    total = 0.0
    real = out.shares.dtype.type
    for row in range(unsigned(first - offset), unsigned(last - offset)):
        out.shares[row] = math.exp(real(max(out.shares[row] - peak, _LEAST_LOG)))
        total += out.shares[row]
    for row in range(unsigned(first - offset), unsigned(last - offset)):
        out.shares[row] *= real(1 / total)
    return math.log(total) + peak - expected_score


@helper
def _backward(cells: Cells, q: int, weights: Weights, done: Pass, factor: float, gradients: Weights) -> None:
    """Add factor × the gradients of query q's loss. `done` holds its cells from the first row on."""
    first, last = cells.starts[q], cells.starts[q + 1]
    blocks = unsigned(cells.features.shape[1] // LANES)
    prior_row = unsigned(cells.ends[q]) * blocks
    faint = _FAINT if done.shares.itemsize == 4 else 0.0
    w = load(weights.families, 0)
    g_w = load(gradients.families, 0)
    for cell in range(unsigned(first), unsigned(last)):
        row = cell - unsigned(first)
        residual = done.shares[row] - cells.targets[cell]  # ∂loss/∂score
        if abs(residual) < faint:
            continue
        g_score = residual * factor
        g_w = g_w + load(done.logs, row) * g_score
        g_sums = w * g_score / (load(done.sums, row) + 1)
        for i in range(unsigned(cells.mass_starts[cell]), unsigned(cells.mass_starts[cell + ONE])):
            rule = cells.rules[i]
            store(gradients.gains, rule, load(gradients.gains, rule) + g_sums * cells.masses[i])
        for block in range(blocks):
            g_prior = load(cells.features, cell * blocks + block) * g_score
            store(gradients.prior, prior_row + block, load(gradients.prior, prior_row + block) + g_prior)
    store(gradients.families, 0, g_w)


@helper
def _mean_gradients(cells: Cells, batch: np.ndarray, weights: Weights, scratch: Pass, gradients: Weights) -> None:
    """Add the gradients of the mean of importance × loss over a batch of queries."""
    for q in batch:
        _forward(cells, q, weights, scratch, cells.starts[q])
        _backward(cells, q, weights, scratch, cells.importance[q] / len(batch), gradients)


@kernel
def _assess(cells: Cells, weights: Weights, out: Pass, losses: np.ndarray) -> None:
    for q in range(len(losses)):
        losses[q] = _forward(cells, q, weights, out, 0)


@kernel
def _gradients(cells: Cells, batch: np.ndarray, weights: Weights, scratch: Pass, gradients: Weights) -> None:
    _mean_gradients(cells, batch, weights, scratch, gradients)


class Descent(NamedTuple):
    """How Adam treats each number. All are flat like the numbers: log c [M, LANES], w [LANES], the prior [2, P]."""

    free: np.ndarray  # whether the number is in use; a gain that is not is 0
    rates: np.ndarray
    ridges: np.ndarray  # the penalty is ridge · (number − centre)² / 2
    centres: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray


class _Flat(NamedTuple):
    """Adam's scratch, flat like the numbers."""

    weights: np.ndarray  # the numbers, with c in place of log c
    gradients: np.ndarray  # by those
    means: np.ndarray
    squares: np.ndarray


@kernel
def _descend(
    cells: Cells,
    batches: np.ndarray,
    numbers: np.ndarray,
    descent: Descent,
    flat: _Flat,
    weights: Weights,
    gradients: Weights,
    scratch: Pass,
) -> None:
    """Take a step for each batch. `weights` and `gradients` are views of the arrays of those names in `flat`."""
    gain_count = weights.gains.size
    for step in range(len(batches)):
        for i in range(unsigned(len(numbers))):
            flat.gradients[i] = 0
            if descent.free[i]:
                flat.weights[i] = math.exp(numbers[i]) if i < unsigned(gain_count) else numbers[i]
        _mean_gradients(cells, batches[step], weights, scratch, gradients)

        # The rate rises for a few steps, stays level, and in the second half falls to nothing.
        pace = min((step + 1) / _WARM_UP_STEPS, 1.0, 2 * (len(batches) - step - 0.5) / len(batches))
        pace *= math.sqrt(1 - _SQUARE_MOMENTUM ** (step + 1.0)) / (1 - _MOMENTUM ** (step + 1.0))
        for i in range(unsigned(len(numbers))):
            if not descent.free[i]:
                continue
            gradient = flat.gradients[i]
            if i < unsigned(gain_count):
                gradient *= flat.weights[i]  # by log c
            gradient += descent.ridges[i] * (numbers[i] - descent.centres[i])
            flat.means[i] += (1 - _MOMENTUM) * (gradient - flat.means[i])
            flat.squares[i] += (1 - _SQUARE_MOMENTUM) * (gradient * gradient - flat.squares[i])
            moved = numbers[i] - pace * descent.rates[i] * flat.means[i] / (math.sqrt(flat.squares[i]) + _EPSILON)
            numbers[i] = min(max(moved, descent.lowest[i]), descent.highest[i])


@kernel
def _removals(cells: Cells, weights: Weights, done: Pass, chosen: np.ndarray, out: np.ndarray) -> None:
    w = load(weights.families, 0)
    for row, cell in enumerate(chosen):
        sums = load(done.sums, cell) * (1 + 1e-6)  # so that rounding cannot leave less than a rule's own part
        for i in range(cells.mass_starts[cell], cells.mass_starts[cell + 1]):
            own = load(weights.gains, cells.rules[i]) * cells.masses[i]
            out[row, cells.rules[i]] = lane_sum(w * log1p(own / (sums + own * -1 + 1)))


def unflatten(numbers: np.ndarray, feature_count: int) -> Weights:
    """View flat numbers as gains [M, LANES], the families' weights [LANES] and the prior [2, P]."""
    gain_count = len(numbers) - LANES - 2 * feature_count
    gains, families, prior = np.split(numbers, [gain_count, gain_count + LANES])
    return Weights(gains.reshape(-1, LANES), families, prior.reshape(2, feature_count))


def _check(cells: Cells, weights: Weights, queries: np.ndarray) -> None:
    """Refuse what would lead a kernel outside its arrays."""
    count, width = cells.features.shape
    shapes_fit = (
        weights.gains.shape[1:] == weights.families.shape == (LANES,)
        and weights.prior.shape == (2, width)
        and width % LANES == 0
        and cells.starts[-1] == count == len(cells.targets) == len(cells.log_counts) == len(cells.mass_starts) - 1
        and len(cells.starts) - 1 == len(cells.ends) == len(cells.importance)
        and cells.mass_starts[-1] == len(cells.rules) == len(cells.masses)
    )
    if (
        not shapes_fit
        or cells.rules.max(initial=-1) >= len(weights.gains)
        or queries.max(initial=-1) >= len(cells.ends)
    ):
        raise ValueError("The cells, the weights and the queries do not fit each other.")


def _new_pass(rows: int, dtype: np.dtype) -> Pass:
    return Pass(np.empty((rows, LANES), dtype), np.empty((rows, LANES), dtype), np.empty(rows, dtype))


def _query_scratch(cells: Cells) -> Pass:
    return _new_pass(np.diff(cells.starts).max(initial=0), cells.masses.dtype)


def assess(cells: Cells, weights: Weights) -> tuple[np.ndarray, Pass]:
    """Return each query's loss, and the forward pass at every cell."""
    _check(cells, weights, np.arange(0))
    losses = np.empty(len(cells.ends))
    out = _new_pass(len(cells.targets), cells.masses.dtype)
    _assess(cells, weights, out, losses)
    return losses, out


def mean_gradients(cells: Cells, weights: Weights) -> Weights:
    """Return the gradients that `descend` follows: those of the mean of importance × loss over all queries."""
    batch = np.arange(len(cells.ends))
    _check(cells, weights, batch)
    gradients = Weights(*(np.zeros_like(part) for part in weights))
    _gradients(cells, batch, weights, _query_scratch(cells), gradients)
    return gradients


def descend(cells: Cells, batches: np.ndarray, numbers: np.ndarray, descent: Descent) -> None:
    """Change the flat `numbers` by one step of Adam for each row of queries in `batches`."""
    flat = _Flat(*np.zeros((4, len(numbers)), numbers.dtype))
    weights = unflatten(flat.weights, cells.features.shape[1])
    gradients = unflatten(flat.gradients, cells.features.shape[1])
    _check(cells, weights, batches)
    if any(len(part) != len(numbers) for part in descent):
        raise ValueError("Expected Adam's settings for each number.")
    _descend(cells, batches, numbers, descent, flat, weights, gradients, _query_scratch(cells))


def removals(cells: Cells, weights: Weights, done: Pass, chosen: np.ndarray) -> np.ndarray:
    """Return [chosen cells, M] how much each cell's score would fall without each rule. `done` is from `assess`."""
    _check(cells, weights, np.arange(0))
    chosen = np.arange(len(done.shares))[chosen]
    out = np.zeros((len(chosen), len(weights.gains)), cells.masses.dtype)
    _removals(cells, weights, done, chosen, out)
    return out
