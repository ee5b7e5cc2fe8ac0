"""Finding the clauses that conclude one given answer, without listing the other candidates."""

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.kernels.clauses.firing import Grounder, concludes, log_complement, new_grounder
from nsrules.kernels.clauses.index import ClauseIndex, SortedKeys, concluding, without_constant
from nsrules.kernels.runtime.checks import require_shape
from nsrules.kernels.runtime.compiling import helper, inlined, kernel, signed
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.layout import KernelGraph, inverse, kernel_graph
from nsrules.kernels.runtime.walkable import (
    NO_LIMIT,
    KernelQueries,
    KernelQuery,
    kernel_queries,
    query_at,
    require_answers,
)
from nsrules.util.parallel import run_on_threads

_WORK_PER_PAIR = 1000  # estimated edge visits


def score_pairs(graph: Graph, indexed: ClauseIndex, queries: Queries, identity: bool, top: int) -> np.ndarray:
    """Return [B] the noisy-or of each answer's `top` highest confidences, or the highest one if `top` is 0."""
    scores, _, _ = _search_pairs(graph, indexed, queries, identity, top)
    return scores


def fired(graph: Graph, indexed: ClauseIndex, query: Queries, identity: bool, limit: int) -> np.ndarray:
    """Return the indexes of the `limit` most confident clauses that conclude one query's answer."""
    require_shape("sources", query.sources, (1,))
    _, (count,), (clauses,) = _search_pairs(graph, indexed, query, identity, limit)
    return clauses[:count]


def _search_pairs(
    graph: Graph, indexed: ClauseIndex, queries: Queries, identity: bool, top: int
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Return [B] scores, [B] how many clauses went into each, and the clauses of each thread's last query."""
    checked = kernel_queries(graph, queries)
    require_answers(checked)
    layout = kernel_graph(graph)
    scores = np.empty(len(queries))
    counts = np.empty(len(queries), np.int64)

    def on_a_thread(counter: np.ndarray) -> np.ndarray:
        clauses = np.empty(min(max(top, 1), len(indexed.rows)), np.int64)
        grounder = new_grounder(layout, indexed.rows, identity)
        _score_pairs(counter, grounder, clauses, layout, indexed, checked, top == 0, scores, counts)
        return clauses

    return scores, counts, run_on_threads(on_a_thread, _WORK_PER_PAIR * len(queries))


@kernel
def _score_pairs(
    counter: np.ndarray,
    grounder: Grounder,
    clauses: np.ndarray,
    graph: KernelGraph,
    indexed: ClauseIndex,
    queries: KernelQueries,
    by_max: bool,
    scores: np.ndarray,
    counts: np.ndarray,
) -> None:
    while True:
        b = claim(counter)
        if b >= len(scores):
            break
        counts[b] = _find_clauses(graph, indexed, query_at(queries, b), grounder, clauses)
        total = 0.0
        for i in range(counts[b]):
            total += log_complement(indexed.confidences[clauses[i]])
        if counts[b] == 0:
            scores[b] = 0.0
        elif by_max:
            scores[b] = indexed.confidences[clauses[0]]
        else:
            scores[b] = -np.expm1(total)


@helper
def _find_clauses(
    graph: KernelGraph, indexed: ClauseIndex, query: KernelQuery, grounder: Grounder, clauses: np.ndarray
) -> int:
    """Fill `clauses` with the most confident clauses that conclude the query's answer, and return their number.

    Three ranges of the index can hold such clauses. They are merged by confidence, so the search can stop as soon as
    `clauses` is full.
    """
    index = indexed.by_head
    general, last_general = without_constant(indexed)
    to_answer, last_to_answer = concluding(graph, indexed, query.relation, query.answer)
    to_source, last_to_source = concluding(graph, indexed, inverse(query.relation, graph.relation_count), query.source)

    count = 0
    while count < len(clauses):
        next_general = _clause_at(index, general, last_general)
        next_to_answer = _clause_at(index, to_answer, last_to_answer)
        m = min(next_general, next_to_answer, _clause_at(index, to_source, last_to_source))
        if m == NO_LIMIT:
            break
        if m == next_general:
            general += 1
        elif m == next_to_answer:
            to_answer += 1
        else:
            to_source += 1
        if concludes(graph, query, indexed.rows[m], query.answer, grounder):
            clauses[count] = m
            count += 1
    return count


@inlined
def _clause_at(index: SortedKeys, position: int, last: int) -> int:
    """Return the clause at a position of the index, or NO_LIMIT past the end of its range."""
    return signed(index.clauses[position]) if position < last else NO_LIMIT
