"""Estimating an operator's domain from the operators that occur together with it. Its range is its inverse's domain.

The *sources* of an operator are the entities that have an edge of it.
"""

import numpy as np

from nsrules.graph import Graph, spans
from nsrules.graph.steps import step_degrees, step_sources

_MIN_OVERLAP = (
    0.05  # if this share of one operator's sources have another operator, all are in the other's likely domain
)
_MAX_DISJOINT_OVERLAP = 0.15  # two operators are disjoint if at most this share of the rarer one's sources have both


def _source_counts(graph: Graph) -> np.ndarray:
    """Return [2R] each operator's number of sources."""
    return graph.derived(
        "source counts of operators", lambda: np.bincount(graph.segment_operators, minlength=graph.stay)
    )


def _shared_sources(graph: Graph, operator: int) -> np.ndarray:
    """Return [2R] for each operator the number of its sources that are also sources of `operator`."""
    sources, _ = step_sources(graph, operator)
    _, their_segments = spans(graph.first_segments[sources], graph.first_segments[sources + 1])
    return np.bincount(graph.segment_operators[their_segments], minlength=graph.stay)


def _overlap_with(graph: Graph, operator: int) -> np.ndarray:
    """Return [2R] for each operator the share of its sources that are also sources of `operator`."""
    return _shared_sources(graph, operator) / _source_counts(graph).clip(min=1)


def is_outside_domain(graph: Graph, operator: int, entities: np.ndarray) -> np.ndarray:
    """Return whether each entity has other operators, all of which are disjoint from `operator`.

    Each entity is left out of its own counts.
    """
    rows, segments = spans(graph.first_segments[entities], graph.first_segments[entities + 1])
    others = graph.segment_operators[segments]
    is_own = others == operator
    is_source = np.bincount(rows, is_own, len(entities))[rows]
    counts = _source_counts(graph)
    shared = _shared_sources(graph, operator)[others] - is_source
    possible = np.minimum(counts[operator] - is_source, counts[others] - 1)
    overlaps = ~is_own & (shared > _MAX_DISJOINT_OVERLAP * possible)
    is_disjoint = ~is_own & ~overlaps & (_MAX_DISJOINT_OVERLAP * possible >= 1)  # with fewer cases, nothing is known
    return (np.bincount(rows, is_disjoint, len(entities)) > 0) & (np.bincount(rows, overlaps, len(entities)) == 0)


def domain_similarity(graph: Graph, operator: int) -> np.ndarray:
    """Return [N] each entity's similarity to the operator's sources: the mean overlap of the entity's operators."""
    graph = graph.with_edges_of(operator)
    totals = np.bincount(
        graph.segment_sources, _overlap_with(graph, operator)[graph.segment_operators], len(graph.entities)
    )
    return totals / np.diff(graph.first_segments).clip(min=1)


def likely_domain(graph: Graph, operator: int) -> np.ndarray:
    """Return the entities that may have an edge of `operator`.

    An entity qualifies if it has an operator whose overlap with `operator` is at least _MIN_OVERLAP, or at least the
    share of all entities that have `operator`. For an entity without edges, its attributes take the place of operators.
    """
    graph = graph.with_edges_of(operator)
    sources, _ = step_sources(graph, operator)
    min_overlap = min(_MIN_OVERLAP, len(sources) / len(graph.entities))
    is_indicative = _overlap_with(graph, operator) >= min_overlap
    is_likely = np.zeros(len(graph.entities), bool)
    is_likely[graph.segment_sources[is_indicative[graph.segment_operators]]] = True
    for attribute in graph.attributes.values():
        have_no_edge = attribute.entities[step_degrees(graph, attribute.entities, graph.stay) == 0]
        if len(have_no_edge) and np.isin(attribute.entities, sources).mean() >= min_overlap:
            is_likely[have_no_edge] = True
    return np.flatnonzero(is_likely)
