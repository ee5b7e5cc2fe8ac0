"""Estimating an operator's domain from the kinds of edge that entities have. Its range is its inverse's domain.

An operator's *owners* are the entities that have an edge of it.
"""

import numpy as np

from nsrules.graph import Graph, spans
from nsrules.graph.steps import owners_of, step_degrees

_LIKELY = 0.05  # the share of a kind of edge's owners that must have an operator, for all of them to resemble its own


def _shares_with(graph: Graph, operator: int) -> np.ndarray:
    """Return [2R] for each kind of edge the share of its owners that have the operator too."""
    owner_counts = graph.derived(
        "owners of operators", lambda: np.bincount(graph.segment_operators, minlength=graph.stay)
    )
    owners, _ = owners_of(graph, operator)
    _, their_segments = spans(graph.first_segments[owners], graph.first_segments[owners + 1])
    return np.bincount(graph.segment_operators[their_segments], minlength=graph.stay) / owner_counts.clip(min=1)


def domain_similarity(graph: Graph, operator: int) -> np.ndarray:
    """Return [N] how far each entity resembles the operator's owners: the mean share over its own kinds of edge."""
    graph = graph.with_edges_of(operator)
    totals = np.bincount(
        graph.segment_sources, _shares_with(graph, operator)[graph.segment_operators], len(graph.entities)
    )
    return totals / np.diff(graph.first_segments).clip(min=1)


def likely_domain(graph: Graph, operator: int) -> np.ndarray:
    """Return the entities with some kind of edge whose owners have this operator fairly often, or more than most.

    An entity without any edge goes by its attributes in the same way.
    """
    graph = graph.with_edges_of(operator)
    owners, _ = owners_of(graph, operator)
    least_share = min(_LIKELY, len(owners) / len(graph.entities))
    is_telling = _shares_with(graph, operator) >= least_share
    is_likely = np.zeros(len(graph.entities), bool)
    is_likely[graph.segment_sources[is_telling[graph.segment_operators]]] = True
    for attribute in graph.attributes.values():
        have_no_edge = attribute.entities[step_degrees(graph, attribute.entities, graph.stay) == 0]
        if len(have_no_edge) and np.isin(attribute.entities, owners).mean() >= least_share:
            is_likely[have_no_edge] = True
    return np.flatnonzero(is_likely)
