"""Samples of the entities that an answer is compared with, so that a walk's last hop need only reach those."""

from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import Queries

_OUTSIDERS = 0.2  # the share of a sample for the entities that never answer the relation
_GOLDEN = 0.6180339887498949  # its multiples spread evenly
_RESCALINGS = 6


class NegativeSamples(NamedTuple):
    """A sum over a row, each entity taken `counts` times, estimates the sum over all entities without bias."""

    entities: np.ndarray  # [B, M]
    counts: np.ndarray  # [B, M]; 0 marks padding


class _Insiders(NamedTuple):
    """The entities that have an edge of each operator: one entry a segment, sorted by operator."""

    starts: np.ndarray  # [2R + 1] where each operator's entries begin
    entities: np.ndarray  # [S]
    chances: np.ndarray  # [S] of being drawn
    chances_before: np.ndarray  # [S + 1] their running sum


def _insiders(graph: Graph, count: int) -> _Insiders:
    """Give each operator's entities chances that add up to about `count`, and grow with the root of their degree."""
    order = np.argsort(graph.segment_operators, kind="stable")
    operators = graph.segment_operators[order]
    sizes = np.sqrt(np.diff(graph.segment_starts)[order])
    scales = count / np.bincount(operators, weights=sizes, minlength=graph.stay).clip(min=1)
    for _ in range(_RESCALINGS):  # a chance cannot pass 1, so what the certain ones cannot use goes to the others
        chances = np.minimum(sizes * scales[operators], 1)
        scales *= count / np.bincount(operators, weights=chances, minlength=graph.stay).clip(min=1)
    starts = operators.searchsorted(np.arange(graph.stay + 1))
    return _Insiders(starts, graph.segment_sources[order], chances, np.append(0, chances.cumsum()))


def _draw_insiders(graph: Graph, operators: np.ndarray, offsets: np.ndarray, count: int) -> NegativeSamples:
    """Sample the entities that have each of the operators [B, 1], with probability proportional to size."""
    insiders = graph.derived(("rivals", count), lambda: _insiders(graph, count))
    low = insiders.chances_before[insiders.starts[operators]]
    high = insiders.chances_before[insiders.starts[operators + 1]]
    points = low + offsets + np.arange(count)
    drawn = insiders.chances_before.searchsorted(points, "right") - 1
    drawn = np.minimum(drawn, len(insiders.entities) - 1)
    return NegativeSamples(insiders.entities[drawn], np.where(points < high, 1 / insiders.chances[drawn], 0))


def _draw_outsiders(graph: Graph, operators: np.ndarray, offsets: np.ndarray, count: int) -> NegativeSamples:
    """Sample all entities evenly, and count those that lack each of the operators [B, 1]."""
    spacing = len(graph.entities) / count
    points = (offsets + np.arange(count)) * spacing
    entities = np.minimum(points, len(graph.entities) - 1).astype(np.int64)
    return NegativeSamples(entities, np.where(graph.degrees(entities, operators) == 0, spacing, 0))


def draw_negative_samples(graph: Graph, queries: Queries, count: int, shift: float = 0.0) -> NegativeSamples:
    """Draw about `count` entities for each query by systematic sampling, in two strata.

    Insiders answer the query's relation somewhere in the graph, and outsiders never do. The sample depends on the
    query and on `shift` alone; a `shift` that is uniform in [0, 1) makes it unbiased.
    """
    graph = graph.with_edges_of(queries.relations)
    outsider_count = min(max(1, round(_OUTSIDERS * count)), len(graph.entities))
    insider_count = min(max(1, count - outsider_count), len(graph.entities))
    answering = graph.inverse(queries.relations)[:, None]  # an answer has an edge of the inverse
    query_hashes = queries.sources * 7 + queries.answers
    offsets = (query_hashes * _GOLDEN + shift + 0.5)[:, None] % 1
    insiders = _draw_insiders(graph, answering, offsets, insider_count)
    outsiders = _draw_outsiders(graph, answering, offsets, outsider_count)
    return NegativeSamples(
        np.hstack([insiders.entities, outsiders.entities]), np.hstack([insiders.counts, outsiders.counts])
    )
