"""Queries as plain arrays for the kernels, and the checks of which edges a query may follow.

A query may follow the edge (h, k, t) if it `may_leave` h by the segment of operator k, and `may_walk` that edge:

    query = query_at(queries, b)
    first, last = segment_edges(graph, h, k)
    if may_leave(query, h, k, last - first):
        for e in range(first, last):
            if may_walk(query, h, k, graph.targets[e]):
                ...

There are two different limits on hubs. `widest`, which DRUM uses, applies to every segment by which a path *leaves*
an entity, including its source. `hub_limit`, which plain rules use, applies only to the entities that a path *passes
through*, but both to the segment by which it arrives and to the one by which it leaves.
"""

from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE, Queries
from nsrules.kernels.runtime.checks import require_shape
from nsrules.kernels.runtime.compiling import builder, inlined
from nsrules.kernels.runtime.layout import KernelGraph, inverse, segment_edges

NO_LIMIT = 2**62


class KernelQueries(NamedTuple):
    """A batch of B queries, with the restrictions on their paths. `KernelQuery` describes the fields."""

    sources: np.ndarray  # [B]
    relations: np.ndarray  # [B]
    answers: np.ndarray  # [B], or NONE
    hidden: np.ndarray  # [B, H]
    relation_count: int
    no_return: bool
    widest: int
    hub_limit: int = NO_LIMIT


class KernelQuery(NamedTuple):
    """One query, with the restrictions on its paths."""

    source: int
    relation: int
    answer: int  # or NONE
    hidden: np.ndarray  # [H] operators of the hidden edges from source to answer, padded with NONE
    relation_count: int
    no_return: bool  # whether a path is forbidden to return to the source
    widest: int  # the maximum size of a segment by which a path leaves an entity
    hub_limit: int  # the maximum size of the two segments by which a path passes through an entity


class KnownAnswers(NamedTuple):
    """The known answers of B queries. Those of query b are `entities[firsts[b]:lasts[b]]`."""

    firsts: np.ndarray  # [B]
    lasts: np.ndarray  # [B]
    entities: np.ndarray


def known_answers(graph: Graph, queries: Queries) -> KnownAnswers:
    """Look up the answers that the graph holds for each query."""
    firsts, lasts = graph.segment_spans(queries.sources, queries.relations)
    return KnownAnswers(firsts, lasts, graph.targets)


def kernel_queries(
    graph: Graph, queries: Queries, no_return: bool = False, widest: int | None = None, hub_limit: int | None = None
) -> KernelQueries:
    """Validate queries against the graph, and convert them to arrays for the kernels."""
    queries.check(graph)
    return KernelQueries(
        sources=np.array(queries.sources, np.int64),
        relations=np.array(queries.relations, np.int64),
        answers=np.array(queries.answers, np.int64),
        hidden=np.array(queries.hidden, np.int64, order="C"),
        relation_count=len(graph.relations),
        no_return=bool(no_return),
        widest=min(widest or NO_LIMIT, NO_LIMIT),
        hub_limit=min(hub_limit or NO_LIMIT, NO_LIMIT),
    )


def unrestricted_query(graph: Graph) -> KernelQuery:
    """Return a query that may follow every edge."""
    return KernelQuery(NONE, NONE, NONE, np.empty(0, np.int64), len(graph.relations), False, NO_LIMIT, NO_LIMIT)


def single_query(graph: Graph, queries: Queries) -> KernelQuery:
    """Validate a batch of one query against the graph, and return that query."""
    require_shape("sources", queries.sources, (1,))
    return query_at(kernel_queries(graph, queries), 0)


def require_answers(queries: KernelQueries) -> None:
    """Raise ValueError unless every query has an answer. Some kernels use the answer as an index."""
    if NONE in queries.answers:
        raise ValueError("Expected an answer for every query, but some have none.")


@builder
def query_at(queries: KernelQueries, b: int) -> KernelQuery:
    """Return query b of the batch."""
    return KernelQuery(
        queries.sources[b],
        queries.relations[b],
        queries.answers[b],
        queries.hidden[b],
        queries.relation_count,
        queries.no_return,
        queries.widest,
        queries.hub_limit,
    )


@inlined
def is_an_end(query: KernelQuery, entity: int) -> bool:
    """Tell whether an entity is the query's source or answer. Only their edges can be hidden or forbidden."""
    return (entity == query.source) | (entity == query.answer)


@inlined
def hides_something(query: KernelQuery) -> bool:
    """Tell whether the query hides any fact."""
    return len(query.hidden) > 0 and query.hidden[0] != NONE


@inlined
def loses_an_edge(query: KernelQuery, entity: int, operator: int) -> bool:
    """Tell whether the query hides an edge of this segment. No segment loses more than one."""
    for forward in query.hidden:
        if forward == NONE:
            break
        if entity == query.source and operator == forward:
            return True
        if entity == query.answer and operator == inverse(forward, query.relation_count):
            return True
    return False


@inlined
def may_leave(query: KernelQuery, entity: int, operator: int, edge_count: int) -> bool:
    """Tell whether a segment of `edge_count` edges is within `widest`, once a hidden edge has been discounted."""
    if edge_count <= query.widest:
        return True
    return edge_count - 1 <= query.widest and loses_an_edge(query, entity, operator)


@inlined
def may_walk(query: KernelQuery, h: int, operator: int, t: int) -> bool:
    """Tell whether the edge from h to t is neither hidden nor a forbidden return to the source."""
    if query.no_return and t == query.source:
        return False
    # A hidden edge joins the source and the answer, so the sums must agree. This one test passes nearly all edges.
    if h + t != query.source + query.answer:
        return True
    return not loses_an_edge(query, h, operator)


@inlined
def known_answer_edges(graph: KernelGraph, query: KernelQuery) -> tuple[int, int]:
    """Return the half-open range of the edges from the source to its known answers, including a hidden one."""
    if query.relation >= 2 * graph.relation_count:  # a relation that is learned without facts in the graph
        return 0, 0
    return segment_edges(graph, query.source, query.relation)
