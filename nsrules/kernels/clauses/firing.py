"""The answers that one clause gives to one query."""

from typing import NamedTuple

import numpy as np

from nsrules.graph.queries import NONE
from nsrules.kernels.clauses.domains import Domains
from nsrules.kernels.clauses.grounding import (
    GroundingScratch,
    cannot_leave,
    holds_at,
    joins,
    list_ends,
    new_scratch,
)
from nsrules.kernels.clauses.rows import BODY, CONSTANT, END, HEAD, LENGTH, SELF
from nsrules.kernels.runtime.compiling import helper, inlined, signed
from nsrules.kernels.runtime.layout import KernelGraph
from nsrules.kernels.runtime.walkable import NO_LIMIT, KernelQuery, hides_something, is_an_end

_MAX_CONFIDENCE = 1 - 1e-16  # keeps the logarithms of the noisy-or finite
_VISITS_PER_CANDIDATE = 16  # the estimated cost of testing a single candidate


class Grounder(NamedTuple):
    """One thread's search scratch, and whether object identity applies."""

    search: GroundingScratch
    identity: bool


def new_grounder(graph: KernelGraph, rows: np.ndarray, identity: bool) -> Grounder:
    """Allocate one thread's scratch for grounding any of these clauses."""
    return Grounder(new_scratch(graph, rows), bool(identity))


@inlined
def log_complement(confidence: float) -> float:
    """Return log(1 − confidence). Sums of these still order the noisy-or scores that round to 1."""
    return np.log1p(-min(confidence, _MAX_CONFIDENCE))


@inlined
def names_its_answer(query: KernelQuery, row: np.ndarray) -> bool:
    """Return whether the clause's constant is the only answer that it can give to the query."""
    return row[CONSTANT] >= 0 and row[HEAD] == query.relation


@inlined
def list_answers(graph: KernelGraph, domains: Domains, query: KernelQuery, row: np.ndarray, grounder: Grounder) -> int:
    """Write a clause's answers to the query into `search.found`, and return their number.

    The clause must be one that `flag_clauses` has selected for the query.
    """
    # Most clauses have one atom, whose edge the index has already matched, so they need no search.
    is_one_edge = names_its_answer(query, row) and row[LENGTH] == 1 and row[END] != SELF
    if is_one_edge and not hides_something(query) and query.source != row[CONSTANT] and query.source != row[END]:
        grounder.search.found[0] = row[CONSTANT]
        return 1
    if row[CONSTANT] == NONE and cannot_leave(graph, row, query.source, query.relation != row[HEAD]):
        return 0
    return _search_answers(graph, domains, query, row, grounder)


@helper
def _search_answers(
    graph: KernelGraph, domains: Domains, query: KernelQuery, row: np.ndarray, grounder: Grounder
) -> int:
    search, identity = grounder
    constant = row[CONSTANT]
    asks_for_v = query.relation != row[HEAD]
    if constant == NONE:
        return list_ends(graph, query, row, query.source, asks_for_v, identity, search)
    if constant != SELF and asks_for_v:
        return _list_values_of_v(graph, domains, query, row, identity, search)
    if not holds_at(graph, query, row, query.source, identity, True, search):
        return 0
    search.found[0] = query.source if constant == SELF else constant
    return 1


@inlined
def _list_values_of_v(
    graph: KernelGraph, domains: Domains, query: KernelQuery, row: np.ndarray, identity: bool, search: GroundingScratch
) -> int:
    """List the values of V for which the body holds. They answer a query whose source is the clause's constant."""
    if row[LENGTH] == 0:
        return 0
    if row[END] >= 0:
        return list_ends(graph, query, row, signed(row[END]), True, identity, search)
    size = 0
    operator = row[BODY]
    for source in domains.entities[domains.firsts[operator] : domains.firsts[operator + 1]]:
        v = signed(source)
        any_edge_will_do = row[LENGTH] == 1 and row[END] == NONE and not is_an_end(query, v)
        if any_edge_will_do or holds_at(graph, query, row, v, identity, True, search):
            search.found[size] = v
            size += 1
    return size


@inlined
def list_answers_within(
    graph: KernelGraph, domains: Domains, query: KernelQuery, row: np.ndarray, grounder: Grounder, max_visits: int
) -> int:
    """Like `list_answers`, but give up and return NONE after `max_visits` edge visits."""
    meter = grounder.search.meter[0]
    meter.visits = 0
    meter.limit = max_visits
    size = _search_answers(graph, domains, query, row, grounder)
    meter.limit = NO_LIMIT
    return size if meter.visits <= max_visits else NONE


@helper
def list_answers_among(
    graph: KernelGraph,
    domains: Domains,
    query: KernelQuery,
    row: np.ndarray,
    grounder: Grounder,
    candidates: np.ndarray,
) -> int:
    """Like `list_answers`, but answers other than the given few `candidates` may be omitted.

    The clause must not name its answer. If listing all answers exceeds a work limit, each candidate is tested
    separately.
    """
    scans_domain = row[CONSTANT] >= 0 and row[END] < 0
    if not scans_domain:
        size = list_answers_within(graph, domains, query, row, grounder, _VISITS_PER_CANDIDATE * len(candidates))
        if size != NONE:
            return size

    size = 0
    for candidate in candidates:
        if concludes(graph, query, row, candidate, grounder):
            grounder.search.found[size] = candidate
            size += 1
    return size


@inlined
def concludes(graph: KernelGraph, query: KernelQuery, row: np.ndarray, candidate: int, grounder: Grounder) -> bool:
    """Return whether a clause gives this candidate as an answer to the query.

    If the clause's constant is an entity, it must be the source or the candidate, whichever is not V.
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
