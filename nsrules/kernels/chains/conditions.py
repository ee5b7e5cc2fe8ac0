"""Signed DRUM's optional conditions: after each step, mass is multiplied by exp(Σ weights of the entity's operators).

Only the forward pass is here, to score and explain saved rulebooks. Conditions are trained on the sparse backend.

For a model without conditions, a kernel receives None. Numba then removes everything after each function's `is None`
check before compiling it, so such models pay nothing.
"""

from typing import NamedTuple

import numpy as np

from nsrules.graph.profiles import Profiles
from nsrules.kernels.chains.entity_kinds import Kinds, column_of, find_kinds, reset_kinds, terms_of
from nsrules.kernels.chains.scratch import KindScratch, LocalIndex
from nsrules.kernels.runtime.compiling import builder, helper, inlined, unsigned
from nsrules.kernels.runtime.lane_functions import exp
from nsrules.kernels.runtime.lanes import LANES, load, store, zeros
from nsrules.kernels.runtime.walkable import KernelQuery


class Conditions(NamedTuple):
    """The conditions of a batch."""

    profiles: Profiles
    weights: np.ndarray  # [U, C, T, V − 1, LANES]


class QueryConditions(NamedTuple):
    """The conditions of one query."""

    kinds: Kinds
    weights: np.ndarray  # [C, T, V − 1, LANES]
    factors: np.ndarray  # [C, T, kinds, LANES] filled by `apply_conditions`


@builder
def find_conditions(
    conditions: Conditions | None,
    place: int,
    query: KernelQuery,
    local: LocalIndex,
    row_count: int,
    scratch: KindScratch,
) -> QueryConditions | None:
    """Return the conditions of one query."""
    if conditions is None:
        return None
    no_sample = np.empty(0, np.uint32)
    kinds = find_kinds(conditions.profiles, query, local, scratch, no_sample, 0, row_count)
    reset_kinds(kinds)
    weights = conditions.weights[place]
    blocks, length, _, _ = weights.shape
    return QueryConditions(kinds, weights, np.empty((blocks, length, len(kinds.groups), LANES), weights.dtype))


@helper
def apply_conditions(conditions: QueryConditions | None, block: int, t: int, state: np.ndarray) -> None:
    """Multiply the state after step t by each entity's condition factor, and record the factors for `factor_on`."""
    if conditions is None:
        return
    kinds = conditions.kinds
    weights = conditions.weights[block, t]
    factors = conditions.factors[block, t]

    exponents = factors  # computed in the same memory, and exponentiated in place
    for kind in range(unsigned(len(kinds.groups))):
        total = zeros(weights)
        for term in terms_of(kinds, kind):
            total = total + load(weights, column_of(kinds, term))
        store(exponents, kind, total)
    for change in kinds.changes:
        store(exponents, change.kind, load(exponents, change.kind) + load(weights, change.column) * change.has)
    for kind in range(unsigned(len(kinds.groups))):
        store(factors, kind, exp(load(exponents, kind)))

    for row in range(unsigned(len(state))):
        store(state, row, load(state, row) * load(factors, kinds.of_row[row]))


@inlined
def factor_on(conditions: QueryConditions | None, block: int, lane: int, t: int, row: int) -> float:
    """Return the factor by which one chain's mass in a row was multiplied after step t."""
    if conditions is None:
        return 1.0
    return conditions.factors[block, t, conditions.kinds.of_row[row], lane]
