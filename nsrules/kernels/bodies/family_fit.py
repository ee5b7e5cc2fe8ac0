"""Training plain rules on precomputed masses: the loss, its hand-derived gradients, and Adam.

    score(cell) = Σ_g w_g · log(1 + Σ_m c[m, g] · mass[cell, m]) + prior · features[cell] + offset[cell]

A *cell* is a pair of a query and a candidate, w_g is the weight of family g, and c[m, g] is the gain of rule m in
it. The families are the lanes of one SIMD register, so a rule that is in all families costs no more than a rule that
is in one. A query's loss is the cross-entropy between a target distribution and the softmax over its cells, where a
sampled cell may represent several entities.
"""

import math
from typing import NamedTuple

import numpy as np

from nsrules.kernels.runtime.compiling import ONE, helper, kernel, unsigned
from nsrules.kernels.runtime.lane_functions import log1p
from nsrules.kernels.runtime.lanes import LANES, lane_sum, load, store, zeros

_MIN_RESIDUAL = 1e-5  # in single precision, the backward pass skips cells whose probability is this near the target
_MIN_EXPONENT = -60.0
_MOMENTUM, _SQUARE_MOMENTUM, _EPSILON = 0.8, 0.98, 1e-7
_WARM_UP_STEPS = 4


class TrainingCells(NamedTuple):
    """Q training queries with C cells in total, and the masses of M rules at those cells as a CSR matrix."""

    starts: np.ndarray  # [Q + 1] each query's first cell
    ends: np.ndarray  # [Q] the row of `prior` that a query uses: 0 if it asks for Y, and 1 for X
    offsets: np.ndarray  # [C] the part of each score that is not trained
    log_counts: np.ndarray  # [C] the log of the number of entities that each cell represents
    targets: np.ndarray  # [C] the target distribution, which sums to 1 per query
    features: np.ndarray  # [C, P], where LANES divides P
    mass_starts: np.ndarray  # [C + 1] each cell's first mass
    rules: np.ndarray  # the rule of each mass
    masses: np.ndarray


class FamilyParameters(NamedTuple):
    """The model's parameters, or the gradients with respect to them."""

    gains: np.ndarray  # [M, LANES] c; 0 where a rule is not in a family
    families: np.ndarray  # [LANES] w
    prior: np.ndarray  # [2, P]


class ForwardPass(NamedTuple):
    """The intermediate results of the forward pass at each cell."""

    sums: np.ndarray  # [cells, LANES] Σ c · mass
    logs: np.ndarray  # [cells, LANES] log(1 + sum)
    shares: np.ndarray  # [cells] softmax probabilities


@helper
def _forward(cells: TrainingCells, q: int, weights: FamilyParameters, out: ForwardPass, offset: int) -> float:
    """Return the loss of query q, and write the results for its cell i to row `i - offset` of `out`."""
    first, last = cells.starts[q], cells.starts[q + 1]
    blocks = unsigned(cells.features.shape[1] // LANES)
    prior_row = unsigned(cells.ends[q]) * blocks
    w = load(weights.families, 0)
    max_score = -np.inf
    expected_score = 0.0
    for cell in range(unsigned(first), unsigned(last)):
        sums = zeros(weights.gains)
        for i in range(unsigned(cells.mass_starts[cell]), unsigned(cells.mass_starts[cell + ONE])):
            sums = sums + load(weights.gains, cells.rules[i]) * cells.masses[i]
        logs = log1p(sums)
        terms = w * logs
        for block in range(blocks):
            terms = terms + load(cells.features, cell * blocks + block) * load(weights.prior, prior_row + block)
        score = lane_sum(terms) + cells.offsets[cell]
        row = cell - unsigned(offset)
        store(out.sums, row, sums)
        store(out.logs, row, logs)
        out.shares[row] = score + cells.log_counts[cell]
        expected_score += cells.targets[cell] * score
        max_score = max(max_score, out.shares[row])

    total = 0.0
    real = out.shares.dtype.type
    for row in range(unsigned(first - offset), unsigned(last - offset)):
        out.shares[row] = math.exp(real(max(out.shares[row] - max_score, _MIN_EXPONENT)))
        total += out.shares[row]
    for row in range(unsigned(first - offset), unsigned(last - offset)):
        out.shares[row] *= real(1 / total)
    return math.log(total) + max_score - expected_score


@helper
def _backward(
    cells: TrainingCells,
    q: int,
    weights: FamilyParameters,
    done: ForwardPass,
    factor: float,
    gradients: FamilyParameters,
) -> None:
    """Accumulate factor × the gradients of query q's loss. `done` is its forward pass, starting at row 0."""
    first, last = cells.starts[q], cells.starts[q + 1]
    blocks = unsigned(cells.features.shape[1] // LANES)
    prior_row = unsigned(cells.ends[q]) * blocks
    min_residual = _MIN_RESIDUAL if done.shares.itemsize == 4 else 0.0
    w = load(weights.families, 0)
    g_w = load(gradients.families, 0)
    for cell in range(unsigned(first), unsigned(last)):
        row = cell - unsigned(first)
        residual = done.shares[row] - cells.targets[cell]  # ∂loss/∂score
        if abs(residual) < min_residual:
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
def _mean_gradients(
    cells: TrainingCells,
    batch: np.ndarray,
    weights: FamilyParameters,
    scratch: ForwardPass,
    gradients: FamilyParameters,
) -> None:
    """Accumulate the gradients of the mean loss over a batch of queries."""
    for q in batch:
        _forward(cells, q, weights, scratch, cells.starts[q])
        _backward(cells, q, weights, scratch, 1 / len(batch), gradients)


@kernel
def _assess(cells: TrainingCells, weights: FamilyParameters, out: ForwardPass, losses: np.ndarray) -> None:
    for q in range(len(losses)):
        losses[q] = _forward(cells, q, weights, out, 0)


@kernel
def _gradients(
    cells: TrainingCells,
    batch: np.ndarray,
    weights: FamilyParameters,
    scratch: ForwardPass,
    gradients: FamilyParameters,
) -> None:
    _mean_gradients(cells, batch, weights, scratch, gradients)


class AdamSettings(NamedTuple):
    """Adam's settings per parameter. Each array has the flat layout: log c [M, LANES], w [LANES], the prior [2, P]."""

    free: np.ndarray  # whether the parameter is in use; an unused gain is 0
    rates: np.ndarray  # learning rates
    ridges: np.ndarray  # the L2 penalty is ridge · (parameter − centre)² / 2
    centres: np.ndarray
    lowest: np.ndarray  # each step clips the parameter to [lowest, highest]
    highest: np.ndarray


class _AdamState(NamedTuple):
    """Adam's working arrays, in the flat layout of the parameters."""

    weights: np.ndarray  # the parameters, with c in place of log c
    gradients: np.ndarray  # with respect to `weights`
    means: np.ndarray
    squares: np.ndarray


@kernel
def _descend(
    cells: TrainingCells,
    batches: np.ndarray,
    numbers: np.ndarray,
    descent: AdamSettings,
    flat: _AdamState,
    weights: FamilyParameters,
    gradients: FamilyParameters,
    scratch: ForwardPass,
) -> None:
    """Take one Adam step per batch. `weights` and `gradients` are views of the arrays with those names in `flat`."""
    gain_count = weights.gains.size
    for step in range(len(batches)):
        for i in range(unsigned(len(numbers))):
            flat.gradients[i] = 0
            if descent.free[i]:
                flat.weights[i] = math.exp(numbers[i]) if i < unsigned(gain_count) else numbers[i]
        _mean_gradients(cells, batches[step], weights, scratch, gradients)

        # The learning rate has a short warm-up, stays constant, and decays linearly to 0 over the second half.
        rate_factor = min((step + 1) / _WARM_UP_STEPS, 1.0, 2 * (len(batches) - step - 0.5) / len(batches))
        rate_factor *= math.sqrt(1 - _SQUARE_MOMENTUM ** (step + 1.0)) / (1 - _MOMENTUM ** (step + 1.0))
        for i in range(unsigned(len(numbers))):
            if not descent.free[i]:
                continue
            gradient = flat.gradients[i]
            if i < unsigned(gain_count):
                gradient *= flat.weights[i]  # the gradient with respect to log c
            gradient += descent.ridges[i] * (numbers[i] - descent.centres[i])
            flat.means[i] += (1 - _MOMENTUM) * (gradient - flat.means[i])
            flat.squares[i] += (1 - _SQUARE_MOMENTUM) * (gradient * gradient - flat.squares[i])
            moved = numbers[i] - rate_factor * descent.rates[i] * flat.means[i] / (
                math.sqrt(flat.squares[i]) + _EPSILON
            )
            numbers[i] = min(max(moved, descent.lowest[i]), descent.highest[i])


@kernel
def _removals(
    cells: TrainingCells, weights: FamilyParameters, done: ForwardPass, chosen: np.ndarray, out: np.ndarray
) -> None:
    w = load(weights.families, 0)
    for row, cell in enumerate(chosen):
        sums = load(done.sums, cell) * (1 + 1e-6)  # so that rounding cannot make a sum less than one of its terms
        for i in range(cells.mass_starts[cell], cells.mass_starts[cell + 1]):
            own = load(weights.gains, cells.rules[i]) * cells.masses[i]
            out[row, cells.rules[i]] = lane_sum(w * log1p(own / (sums + own * -1 + 1)))


def unflatten(numbers: np.ndarray, feature_count: int) -> FamilyParameters:
    """View a flat parameter vector as the gains [M, LANES], the family weights [LANES] and the prior [2, P]."""
    gain_count = len(numbers) - LANES - 2 * feature_count
    gains, families, prior = np.split(numbers, [gain_count, gain_count + LANES])
    return FamilyParameters(gains.reshape(-1, LANES), families, prior.reshape(2, feature_count))


def _check_shapes(cells: TrainingCells, weights: FamilyParameters, queries: np.ndarray) -> None:
    """Raise ValueError for arguments that would make a kernel index outside its arrays."""
    count, width = cells.features.shape
    shapes_fit = (
        weights.gains.shape[1:] == weights.families.shape == (LANES,)
        and weights.prior.shape == (2, width)
        and width % LANES == 0
        and cells.starts[-1] == count == len(cells.targets) == len(cells.log_counts) == len(cells.mass_starts) - 1
        and len(cells.starts) - 1 == len(cells.ends)
        and len(cells.offsets) == count
        and cells.mass_starts[-1] == len(cells.rules) == len(cells.masses)
    )
    if (
        not shapes_fit
        or cells.rules.max(initial=-1) >= len(weights.gains)
        or queries.max(initial=-1) >= len(cells.ends)
    ):
        raise ValueError("The shapes or indices of the cells, the weights and the queries are inconsistent.")


def _allocate_pass(rows: int, dtype: np.dtype) -> ForwardPass:
    return ForwardPass(np.empty((rows, LANES), dtype), np.empty((rows, LANES), dtype), np.empty(rows, dtype))


def _query_scratch(cells: TrainingCells) -> ForwardPass:
    return _allocate_pass(np.diff(cells.starts).max(initial=0), cells.masses.dtype)


def assess(cells: TrainingCells, weights: FamilyParameters) -> tuple[np.ndarray, ForwardPass]:
    """Return each query's loss, and the forward pass at every cell."""
    _check_shapes(cells, weights, np.arange(0))
    losses = np.empty(len(cells.ends))
    out = _allocate_pass(len(cells.targets), cells.masses.dtype)
    _assess(cells, weights, out, losses)
    return losses, out


def mean_gradients(cells: TrainingCells, weights: FamilyParameters) -> FamilyParameters:
    """Return the gradients that `descend` follows: those of the mean loss over all queries."""
    batch = np.arange(len(cells.ends))
    _check_shapes(cells, weights, batch)
    gradients = FamilyParameters(*(np.zeros_like(part) for part in weights))
    _gradients(cells, batch, weights, _query_scratch(cells), gradients)
    return gradients


def descend(cells: TrainingCells, batches: np.ndarray, numbers: np.ndarray, descent: AdamSettings) -> None:
    """Update the flat parameter vector `numbers` in place, by one Adam step per row of query indices in `batches`."""
    flat = _AdamState(*np.zeros((4, len(numbers)), numbers.dtype))
    weights = unflatten(flat.weights, cells.features.shape[1])
    gradients = unflatten(flat.gradients, cells.features.shape[1])
    _check_shapes(cells, weights, batches)
    if any(len(part) != len(numbers) for part in descent):
        raise ValueError("Expected Adam's settings for each parameter.")
    _descend(cells, batches, numbers, descent, flat, weights, gradients, _query_scratch(cells))


def removals(cells: TrainingCells, weights: FamilyParameters, done: ForwardPass, chosen: np.ndarray) -> np.ndarray:
    """Return [chosen cells, M], the decrease in each cell's score if a rule is removed. `done` comes from `assess`."""
    _check_shapes(cells, weights, np.arange(0))
    chosen = np.arange(len(done.shares))[chosen]
    out = np.zeros((len(chosen), len(weights.gains)), cells.masses.dtype)
    _removals(cells, weights, done, chosen, out)
    return out
