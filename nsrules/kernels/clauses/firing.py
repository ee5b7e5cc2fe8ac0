"""What one clause concludes for one query."""

from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE
from nsrules.kernels.clauses.dense import Bitsets, list_ends_densely, new_bitsets, suits_bitsets, tables_of
from nsrules.kernels.clauses.grounding import Search, holds_at, joins, list_ends, new_search
from nsrules.kernels.clauses.owners import Owners
from nsrules.kernels.clauses.rows import BODY, CONSTANT, END, HEAD, LENGTH, SELF
from nsrules.kernels.compiling import inlined, signed
from nsrules.kernels.layout import KernelGraph, kernel_graph
from nsrules.kernels.walkable import Query, hides_something, is_an_end

_HIGHEST_CONFIDENCE = 1 - 1e-16  # for the noisy-or, whose logarithms must be finite


class Grounder(NamedTuple):
    """One thread's means of grounding a body."""

    search: Search
    bitsets: Bitsets
    identity: bool


def new_grounder(graph: Graph, rows: np.ndarray, identity: bool) -> Grounder:
    """Return one thread's scratch for any of these clauses, under object `identity` or without it."""
    return Grounder(new_search(kernel_graph(graph), rows), new_bitsets(tables_of(graph)), bool(identity))


@inlined
def log_of_doubt(confidence: float) -> float:
    """Return log(1 − confidence). The sum of these still tells apart the noisy-ors that have rounded to 1."""
    return np.log1p(-min(confidence, _HIGHEST_CONFIDENCE))


@inlined
def list_answers(graph: KernelGraph, owners: Owners, query: Query, row: np.ndarray, grounder: Grounder) -> int:
    """Put a clause's answers to the query into `search.found`, and return their number.

    The clause is one that `note_clauses` has chosen. Candidates that are settled in the bitsets may be left out.
    """
    search, bitsets, identity = grounder
    constant = row[CONSTANT]
    asks_for_v = query.relation != row[HEAD]
    if constant == NONE:
        if suits_bitsets(bitsets, row, identity):
            return list_ends_densely(graph, query, row, asks_for_v, bitsets, search)
        return list_ends(graph, query, row, query.source, asks_for_v, identity, search)
    if constant != SELF and asks_for_v:
        return _list_values_of_v(graph, owners, query, row, identity, search)

    # Most clauses have one atom, whose edge the index has found already.
    is_one_edge = constant != SELF and row[LENGTH] == 1 and row[END] != SELF
    is_certain = is_one_edge and not hides_something(query) and query.source != constant and query.source != row[END]
    if not is_certain and not holds_at(graph, query, row, query.source, identity, True, search):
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


@inlined
def concludes_answer(graph: KernelGraph, query: Query, row: np.ndarray, grounder: Grounder) -> bool:
    """Tell whether a clause concludes the query's own answer, which must be the one open candidate of the bitsets.

    If the clause has an entity as its constant, that must be the query's source or answer, whichever is not V.
    """
    search, bitsets, identity = grounder
    asks_for_v = query.relation != row[HEAD]
    v, other = (query.answer, query.source) if asks_for_v else (query.source, query.answer)
    if row[CONSTANT] == NONE:
        if suits_bitsets(bitsets, row, identity):
            return list_ends_densely(graph, query, row, asks_for_v, bitsets, search) > 0
        return joins(graph, query, row, v, other, identity, search)
    if row[CONSTANT] == SELF:
        if v != other:
            return False
    elif asks_for_v and row[LENGTH] == 0:
        return False
    return holds_at(graph, query, row, v, identity, True, search)
