"""Answering queries with counted clauses."""

from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE, Queries
from nsrules.kernels.buffers import grown
from nsrules.kernels.checks import require_ids, require_shape
from nsrules.kernels.clauses.dense import Bitsets, list_ends_densely, new_bitsets, open_all, settle, tables_of
from nsrules.kernels.clauses.grounding import Search, holds_at, list_ends, new_search, operator_at
from nsrules.kernels.clauses.owners import Owners, owners_of
from nsrules.kernels.clauses.rows import BODY, CONSTANT, END, HEAD, LENGTH, SELF, check_rows
from nsrules.kernels.clauses.ties import NODE, ROOT, Trie, fill_keys, has_space, is_alone, is_settled, move_down, plant
from nsrules.kernels.compiling import helper, inlined, kernel, signed, unsigned
from nsrules.kernels.counter import claim
from nsrules.kernels.layout import KernelGraph, kernel_graph
from nsrules.kernels.walkable import (
    KernelQueries,
    Query,
    hides_something,
    is_an_end,
    kernel_queries,
    query_at,
    single_query,
)
from nsrules.util.parallel import share_out

_HIGHEST_CONFIDENCE = 1 - 1e-16  # for the noisy-or, whose logarithms must be finite


class Book(NamedTuple):
    """Clauses in a graph's ids, sorted by relation and then by falling confidence.

    A book is applied many times and can be huge, so whoever makes it from a file must have called `check_rows`.
    """

    rows: np.ndarray  # [M, BODY + L]
    confidences: np.ndarray  # [M]
    firsts: np.ndarray  # [R + 1] each relation's first row


class _Surroundings(NamedTuple):
    """What lies next to a query's source. Each entry is the last query for which it held, so none need be cleared."""

    operators: np.ndarray  # [2R] the source has an edge of this operator
    neighbours: np.ndarray  # [N] the source has an edge to this entity


class _Scratch(NamedTuple):
    search: Search
    surroundings: _Surroundings
    bitsets: Bitsets


class _Results(NamedTuple):
    scores: np.ndarray  # [B, N] comes as zeros
    keys: np.ndarray  # [B, N] comes as zeros


def apply_clauses(
    graph: Graph, book: Book, queries: Queries, ranked: np.ndarray, identity: bool, top: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return scores [B, N], and keys [B, N] that order the candidates with a score exactly, the lowest first.

    A candidate's score is the noisy-or of its `top` best confidences. With `top` 0 it is the best one alone, and the
    others break ties. A query that names an entity in `ranked` [B] then ends once that one's rank is certain.
    """
    checked = kernel_queries(graph, queries)
    ranked = np.array(ranked, np.int64)
    require_shape("ranked entities", ranked, (len(queries),))
    require_ids("ranked entities", ranked, NONE, len(graph.entities))
    require_shape("each relation's first clause", book.firsts, (len(graph.relations) + 1,))
    layout = kernel_graph(graph)
    owners = owners_of(graph)
    tables = tables_of(graph)
    scores, keys = np.zeros((2, len(queries), len(graph.entities)))
    results = _Results(scores, keys)

    def on_a_thread(counter: np.ndarray) -> None:
        operators = np.full(graph.stay, NONE, np.int32)
        neighbours = np.full(layout.entity_count, NONE, np.int32)
        scratch = _Scratch(new_search(layout, book.rows), _Surroundings(operators, neighbours), new_bitsets(tables))
        if top == 0:
            _apply_by_max(counter, scratch, layout, owners, book, checked, bool(identity), ranked, results)
        else:
            _apply_by_noisy_or(counter, scratch, layout, owners, book, checked, bool(identity), top, results)

    share_out(on_a_thread, len(queries) * len(book.rows))
    return scores, keys


def fired(graph: Graph, rows: np.ndarray, query: Queries, identity: bool) -> np.ndarray:
    """Return [M] whether each of some clauses about the relation of one query concludes its answer."""
    rows = np.ascontiguousarray(rows, np.int32)
    check_rows(rows, len(graph.entities), len(graph.relations))
    layout = kernel_graph(graph)
    result = np.zeros(len(rows), bool)
    search = new_search(layout, rows)
    _find_fired(layout, owners_of(graph), single_query(graph, query), rows, bool(identity), search, result)
    return result


@kernel
def _find_fired(
    graph: KernelGraph,
    owners: Owners,
    query: Query,
    rows: np.ndarray,
    identity: bool,
    search: Search,
    result: np.ndarray,
) -> None:
    for m in range(len(rows)):
        size = _list_answers(graph, owners, query, rows[m], identity, search)
        for answer in search.found[:size]:
            if answer == query.answer:
                result[m] = True


@kernel
def _apply_by_max(
    counter: np.ndarray,
    scratch: _Scratch,
    graph: KernelGraph,
    owners: Owners,
    book: Book,
    queries: KernelQueries,
    identity: bool,
    ranked: np.ndarray,
    results: _Results,
) -> None:
    trie = Trie(np.empty(2 * graph.entity_count + 1, NODE), np.empty(graph.entity_count, np.int64))
    while True:
        b = claim(counter)
        if b >= len(ranked):
            break
        query = query_at(queries, b)
        scores = results.scores[b]
        _note_surroundings(graph, query, b, scratch.surroundings)
        open_all(scratch.bitsets, query)
        plant(trie)
        node_count = 1

        m, last = _clauses_for(book, query)
        while m < last:
            if not has_space(trie, node_count):
                trie = Trie(grown(trie.nodes, node_count), trie.node_of)
            m, node_count = _fill_trie(
                graph, owners, book, query, b, identity, ranked[b], m, scratch, trie, node_count, scores
            )
        fill_keys(trie, node_count, results.keys[b])


@helper
def _fill_trie(
    graph: KernelGraph,
    owners: Owners,
    book: Book,
    query: Query,
    b: int,
    identity: bool,
    ranked: int,
    first: int,
    scratch: _Scratch,
    trie: Trie,
    node_count: int,
    scores: np.ndarray,
) -> tuple[int, int]:
    """Apply clauses from the `first` on, while the trie has space. Return the next clause and the number of nodes."""
    _, last = _clauses_for(book, query)
    for m in range(first, last):
        confidence = book.confidences[m]
        if ranked != NONE and is_alone(trie, ranked) and confidence != book.confidences[m - 1]:
            break  # weaker rules cannot change its rank
        size = _fire(graph, owners, query, b, book.rows, unsigned(m), identity, scratch)
        if size == 0:
            continue
        for candidate in scratch.search.found[:size]:
            if trie.node_of[candidate] == ROOT:
                scores[candidate] = confidence
            node_count = move_down(trie, node_count, candidate, confidence)
            if is_settled(trie, candidate, confidence):
                settle(scratch.bitsets, candidate)
        if not has_space(trie, node_count):
            return m + 1, node_count
    return last, node_count


@kernel
def _apply_by_noisy_or(
    counter: np.ndarray,
    scratch: _Scratch,
    graph: KernelGraph,
    owners: Owners,
    book: Book,
    queries: KernelQueries,
    identity: bool,
    top: int,
    results: _Results,
) -> None:
    """A candidate's key is Σ log(1 − confidence), which still tells apart the scores that have rounded to 1."""
    rows, confidences, _ = book
    found = scratch.search.found
    rules_fired = np.empty(graph.entity_count, np.int64)
    while True:
        b = claim(counter)
        if b >= len(queries.sources):
            break
        query = query_at(queries, b)
        scores = results.scores[b]
        keys = results.keys[b]
        _note_surroundings(graph, query, b, scratch.surroundings)
        open_all(scratch.bitsets, query)
        rules_fired[:] = 0

        first, last = _clauses_for(book, query)
        for m in range(unsigned(first), unsigned(last)):
            size = _fire(graph, owners, query, b, rows, m, identity, scratch)
            for i in range(size):
                candidate = found[i]
                if rules_fired[candidate] < top:
                    rules_fired[candidate] += 1
                    keys[candidate] += np.log1p(-min(confidences[m], _HIGHEST_CONFIDENCE))
                    scores[candidate] = -np.expm1(keys[candidate])
                else:
                    settle(scratch.bitsets, candidate)


@inlined
def _clauses_for(book: Book, query: Query) -> tuple[int, int]:
    """Return the first and one-past-last clause about the query's relation, whichever end it asks for."""
    relation = query.relation % query.relation_count
    return book.firsts[relation], book.firsts[relation + 1]


@helper
def _note_surroundings(graph: KernelGraph, query: Query, b: int, surroundings: _Surroundings) -> None:
    for e in range(graph.starts[query.source], graph.starts[query.source + 1]):
        surroundings.operators[graph.operators[e]] = b
        surroundings.neighbours[graph.targets[e]] = b


@inlined
def _fire(
    graph: KernelGraph,
    owners: Owners,
    query: Query,
    b: int,
    rows: np.ndarray,
    m: int,
    identity: bool,
    scratch: _Scratch,
) -> int:
    """Do as `_list_answers` does for clause m. Settled candidates may be left out.

    Most clauses have a constant, and are decided here without a search.
    """
    constant = rows[m, CONSTANT]
    if constant >= 0 and rows[m, HEAD] != query.relation:  # the constant stands where the source does
        if constant != query.source:
            return 0
    elif constant >= 0:  # the constant is the answer, if the body holds at the source
        length = rows[m, LENGTH]
        end = rows[m, END]
        if length > 0 and scratch.surroundings.operators[rows[m, BODY]] != b:
            return 0
        if length == 1 and end >= 0 and scratch.surroundings.neighbours[end] != b:
            return 0
        any_edge_will_do = length == 1 and end == NONE and constant != query.source and not hides_something(query)
        if length == 0 or any_edge_will_do:
            scratch.search.found[0] = constant
            return 1
    elif constant == NONE and identity and rows[m, LENGTH] > 1 and len(scratch.bitsets.tables.fans):
        backwards = query.relation != rows[m, HEAD]
        first_step = operator_at(graph, rows[m], 0, backwards)
        if scratch.surroundings.operators[first_step] != b:
            return 0
        return list_ends_densely(graph, query, rows[m], backwards, scratch.bitsets, scratch.search)
    return _list_answers(graph, owners, query, rows[m], identity, scratch.search)


@inlined
def _list_answers(
    graph: KernelGraph, owners: Owners, query: Query, row: np.ndarray, identity: bool, search: Search
) -> int:
    """Put the entities that a clause gives as answers to the query into `search.found`, and return their number."""
    constant = row[CONSTANT]
    asks_for_v = query.relation != row[HEAD]
    if constant == NONE:
        return list_ends(graph, query, row, query.source, asks_for_v, identity, search)

    if constant == SELF or not asks_for_v:
        if not holds_at(graph, query, row, query.source, identity, True, search):
            return 0
        search.found[0] = query.source if constant == SELF else constant
        return 1

    # The answers are the values of V for which the body holds, if the source is the constant.
    if constant != query.source or row[LENGTH] == 0:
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
