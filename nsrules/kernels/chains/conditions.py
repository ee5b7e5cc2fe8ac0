"""Signed DRUM's optional conditions: after each step, mass is multiplied by exp(Σ weights of the entity's operators).

Without them, a kernel is given None in their place. Numba then drops all but the first lines of each function here
before it compiles them, so the other models pay nothing.
"""

from typing import NamedTuple

import numpy as np

from nsrules.graph.profiles import Profiles
from nsrules.kernels.chains.kinds import Kinds, column_of, find_kinds, forget_kinds, terms_of
from nsrules.kernels.chains.scratch import KindScratch, Listing
from nsrules.kernels.runtime.compiling import builder, helper, inlined, unsigned
from nsrules.kernels.runtime.lane_functions import exp
from nsrules.kernels.runtime.lanes import LANES, fill_zeros, load, store, zeros
from nsrules.kernels.runtime.walkable import Query


class Conditions(NamedTuple):
    """The conditions of a batch."""

    profiles: Profiles
    weights: np.ndarray  # [U, C, T, V − 1, LANES]
    gradients: np.ndarray  # [B, C, T, V − 1, LANES], or without rows if there is no backward pass


class QueryConditions(NamedTuple):
    """The conditions of one query."""

    kinds: Kinds
    first_final: int  # the row of the listing at which the last state's entities begin
    weights: np.ndarray  # [C, T, V − 1, LANES]
    gradients: np.ndarray  # as the batch's
    factors: np.ndarray  # [C, T, kinds, LANES] filled by the forward pass
    g_exponents: np.ndarray  # [kinds, LANES] for one step at a time


@builder
def conditions_for(conditions: Conditions | None, place: int, kinds: Kinds, first_final: int) -> QueryConditions | None:
    """Return the conditions of a query for which every row's kind is known."""
    if conditions is None:
        return None
    weights = conditions.weights[place]
    blocks, length, _, _ = weights.shape
    factors = np.empty((blocks, length, len(kinds.groups), LANES), weights.dtype)
    g_exponents = np.empty((len(kinds.groups), LANES), weights.dtype)
    return QueryConditions(kinds, first_final, weights, conditions.gradients, factors, g_exponents)


@builder
def find_conditions(
    conditions: Conditions | None, place: int, query: Query, listing: Listing, listed: int, scratch: KindScratch
) -> QueryConditions | None:
    """Return the conditions of a query that has no other use for its kinds."""
    if conditions is None:
        return None
    no_sample = np.empty(0, np.uint32)
    kinds = find_kinds(conditions.profiles, query, listing, scratch, no_sample, 0, listed)
    forget_kinds(kinds)
    return conditions_for(conditions, place, kinds, 0)


@inlined
def _first_row(conditions: QueryConditions, t: int) -> int:
    """Return the row of the listing at which the entities of the state after step t begin."""
    is_last = t == conditions.weights.shape[1] - 1
    return conditions.first_final if is_last else 0


@helper
def apply_conditions(conditions: QueryConditions | None, block: int, t: int, state: np.ndarray) -> None:
    """Multiply the state after step t by each entity's factors, and keep those."""
    if conditions is None:
        return
    kinds = conditions.kinds
    weights = conditions.weights[block, t]
    factors = conditions.factors[block, t]

    exponents = factors  # they are turned into factors where they lie
    for kind in range(unsigned(len(kinds.groups))):
        total = zeros(weights)
        for term in terms_of(kinds, kind):
            total = total + load(weights, column_of(kinds, term))
        store(exponents, kind, total)
    for change in kinds.changes:
        store(exponents, change.kind, load(exponents, change.kind) + load(weights, change.column) * change.has)
    for kind in range(unsigned(len(kinds.groups))):
        store(factors, kind, exp(load(exponents, kind)))

    kind_of = kinds.of_row[_first_row(conditions, t) :]
    for row in range(unsigned(len(state))):
        store(state, row, load(state, row) * load(factors, kind_of[row]))


@helper
def conditions_backward(
    conditions: QueryConditions | None, block: int, t: int, state: np.ndarray, g_state: np.ndarray, b: int
) -> None:
    """Turn the gradient by a conditioned state into that by the state before, and fill query b's gradients."""
    if conditions is None:
        return
    kinds = conditions.kinds
    factors = conditions.factors[block, t]
    g_exponents = conditions.g_exponents
    g_weights = conditions.gradients[b, block, t]

    fill_zeros(g_exponents)
    kind_of = kinds.of_row[_first_row(conditions, t) :]
    for row in range(unsigned(len(state))):
        kind = kind_of[row]
        store(g_exponents, kind, load(g_exponents, kind) + load(g_state, row) * load(state, row))
        store(g_state, row, load(g_state, row) * load(factors, kind))

    fill_zeros(g_weights)
    for kind in range(unsigned(len(kinds.groups))):
        g_exponent = load(g_exponents, kind)
        for term in terms_of(kinds, kind):
            column = column_of(kinds, term)
            store(g_weights, column, load(g_weights, column) + g_exponent)
    for change in kinds.changes:
        store(g_weights, change.column, load(g_weights, change.column) + load(g_exponents, change.kind) * change.has)


@inlined
def factor_on(conditions: QueryConditions | None, block: int, lane: int, t: int, row: int) -> float:
    """Return the factor by which one chain's mass in a row was multiplied after step t."""
    if conditions is None:
        return 1.0
    kind = conditions.kinds.of_row[_first_row(conditions, t) + row]
    return conditions.factors[block, t, kind, lane]
