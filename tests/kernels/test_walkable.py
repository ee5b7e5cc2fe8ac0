"""The graph layout and the edge checks, compared with plain sets of facts. The helpers run uncompiled here."""

import itertools

import numpy as np
import pytest

from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.kernels.runtime.layout import kernel_graph, segment_edges
from nsrules.kernels.runtime.walkable import kernel_queries, may_leave, may_walk, query_at

RANDOM = np.random.default_rng(0).integers(0, [6, 2, 6], (30, 3))  # with self-loops, and pairs that are linked twice
GRAPH = Graph.from_triples((f"e{h}", f"r{r}", f"e{t}") for h, r, t in RANDOM)


def by_sets(source, answer, no_return, widest):
    """The edges that are left when every link between source and answer is hidden."""
    facts = [(h, r, t) for h, r, t in GRAPH.facts.tolist() if {h, t} != {source, answer}]
    edges = facts + [(t, r + 2, h) for h, r, t in facts]
    segments = [(h, k) for h, k, _ in edges]
    narrow = [(h, k, t) for h, k, t in edges if widest is None or segments.count((h, k)) <= widest]
    return {(h, k, t) for h, k, t in narrow if not (no_return and t == source)}


def by_kernels(layout, query):
    found = set()
    for h, k in itertools.product(range(layout.entity_count), range(4)):
        first, last = segment_edges(layout, h, k)
        if may_leave(query, h, k, last - first):
            found |= {(h, k, t) for t in layout.targets[first:last].tolist() if may_walk(query, h, k, t)}
    return found


@pytest.mark.parametrize(("tabulate", "no_return", "widest"), [(True, False, None), (False, True, 2), (True, False, 1)])
def test_a_query_walks_the_graph_that_hiding_leaves(tabulate, no_return, widest):
    queries = Queries.from_facts(GRAPH, GRAPH.facts).hiding(GRAPH, every_link=True)
    assert queries.hidden.shape[1] > 1
    assert (queries.sources == queries.answers).any()
    layout = kernel_graph(GRAPH, tabulate)
    checked = kernel_queries(GRAPH, queries, no_return, widest)
    for b in range(len(queries)):
        query = query_at(checked, b)
        assert by_kernels(layout, query) == by_sets(query.source, query.answer, no_return, widest)
