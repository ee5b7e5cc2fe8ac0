"""What one clause concludes for one query."""

from typing import NamedTuple

import numpy as np

from nsrules.graph.queries import NONE
from nsrules.kernels.clauses.grounding import Search, cannot_leave, holds_at, joins, list_ends, new_search
from nsrules.kernels.clauses.owners import Owners
from nsrules.kernels.clauses.rows import BODY, CONSTANT, END, HEAD, LENGTH, SELF
from nsrules.kernels.runtime.compiling import helper, inlined, signed
from nsrules.kernels.runtime.layout import KernelGraph
from nsrules.kernels.runtime.walkable import NO_LIMIT, Query, hides_something, is_an_end

_HIGHEST_CONFIDENCE = 1 - 1e-16  # for the noisy-or, whose logarithms must be finite
_VISITS_PER_CANDIDATE = 16  # about what it takes to try one by itself


class Grounder(NamedTuple):
    """One thread's means of grounding a body."""

    search: Search
    identity: bool


def new_grounder(graph: KernelGraph, rows: np.ndarray, identity: bool) -> Grounder:
    """Return one thread's scratch for any of these clauses, under object `identity` or without it."""
    return Grounder(new_search(graph, rows), bool(identity))


@inlined
def log_of_doubt(confidence: float) -> float:
    """Return log(1 − confidence). The sum of these still tells apart the noisy-ors that have rounded to 1."""
    return np.log1p(-min(confidence, _HIGHEST_CONFIDENCE))


@inlined
def names_its_answer(query: Query, row: np.ndarray) -> bool:
    """Tell whether the clause's constant is the one answer that it can give to the query."""
    return row[CONSTANT] >= 0 and row[HEAD] == query.relation


@inlined
def list_answers(graph: KernelGraph, owners: Owners, query: Query, row: np.ndarray, grounder: Grounder) -> int:
    """Put a clause's answers to the query into `search.found`, and return their number.

    The clause is one that `note_clauses` has chosen.
    """
    # Most clauses have one atom, whose edge the index has found already. They are decided without a call.
    is_one_edge = names_its_answer(query, row) and row[LENGTH] == 1 and row[END] != SELF
    if is_one_edge and not hides_something(query) and query.source != row[CONSTANT] and query.source != row[END]:
        grounder.search.found[0] = row[CONSTANT]
        return 1
    if row[CONSTANT] == NONE and cannot_leave(graph, row, query.source, query.relation != row[HEAD]):
        return 0
    return _search_answers(graph, owners, query, row, grounder)


@helper
def _search_answers(graph: KernelGraph, owners: Owners, query: Query, row: np.ndarray, grounder: Grounder) -> int:
    search, identity = grounder
    constant = row[CONSTANT]
    asks_for_v = query.relation != row[HEAD]
    if constant == NONE:
        return list_ends(graph, query, row, query.source, asks_for_v, identity, search)
    if constant != SELF and asks_for_v:
        return _list_values_of_v(graph, owners, query, row, identity, search)
    if not holds_at(graph, query, row, query.source, identity, True, search):
        return 0
    search.found[0] = query.source if constant == SELF else constant
    return 1


@inlined
def _list_values_of_v(
    graph: KernelGraph, owners: Owners, query: Query, row: np.ndarray, identity: bool, search: Search
) -> int:
    """List the entities at which the body holds. They answer a query whose source is the clause's constant."""
    if row[LENGTH] == 0:
        return 0
    if row[END] >= 0:
        return list_ends(graph, query, row, signed(row[END]), True, identity, search)
    size = 0
    operator = row[BODY]
    for owner in owners.entities[owners.firsts[operator] : owners.firsts[operator + 1]]:
        v = signed(owner)
        any_edge_will_do = row[LENGTH] == 1 and row[END] == NONE and not is_an_end(query, v)
        if any_edge_will_do or holds_at(graph, query, row, v, identity, True, search):
            search.found[size] = v
            size += 1
    return size


@helper
def list_answers_among(
    graph: KernelGraph, owners: Owners, query: Query, row: np.ndarray, grounder: Grounder, candidates: np.ndarray
) -> int:
    """Do as `list_answers` does, where only a few `candidates` matter. Any others may be left out.

    The clause must not name its answer. If listing all answers proves costly, each candidate is tried by itself.
    """
    meter = grounder.search.meter[0]
    lists_all_owners = row[CONSTANT] >= 0 and row[END] < 0
    if not lists_all_owners:
        meter.visits = 0
        meter.limit = _VISITS_PER_CANDIDATE * len(candidates)
        size = _search_answers(graph, owners, query, row, grounder)
        has_given_up = meter.visits > meter.limit
        meter.limit = NO_LIMIT
        if not has_given_up:
            return size

    size = 0
    for candidate in candidates:
        if concludes(graph, query, row, candidate, grounder):
            grounder.search.found[size] = candidate
            size += 1
    return size


@inlined
def concludes(graph: KernelGraph, query: Query, row: np.ndarray, candidate: int, grounder: Grounder) -> bool:
    """Tell whether a clause gives this candidate as an answer to the query.

    If the clause has an entity as its constant, that must be the source or the candidate, whichever is not V.
    """
    search, identity = grounder
    asks_for_v = query.relation != row[HEAD]
    v, other = (candidate, query.source) if asks_for_v else (query.source, candidate)
    if row[CONSTANT] == NONE:
        if cannot_leave(graph, row, v, False) or cannot_leave(graph, row, other, True):
            return False
        return joins(graph, query, row, v, other, identity, search)
    if row[CONSTANT] == SELF:
        if v != other:
            return False
    elif asks_for_v and row[LENGTH] == 0:
        return False
    return holds_at(graph, query, row, v, identity, True, search)
