"""Negative samples for a sampled softmax, so that the last hop of a walk need only reach the sampled entities."""

from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.core import positions
from nsrules.graph.queries import Queries

_OUT_OF_RANGE_SHARE = 0.2  # of the samples go to entities that never answer the query's relation
_GOLDEN_RATIO = 0.6180339887498949  # its multiples are spread evenly modulo 1
_RESCALINGS = 6


class NegativeSamples(NamedTuple):
    """M sampled entities per query. A sum over them, weighted by `counts`, estimates the sum over all entities."""

    entities: np.ndarray  # [B, M]
    counts: np.ndarray  # [B, M] the inverse of each inclusion probability; 0 marks padding


class _SourceTable(NamedTuple):
    """The sources of each operator, with one entry per segment, sorted by operator."""

    starts: np.ndarray  # [2R + 1] where each operator's entries begin
    keys: np.ndarray  # [S] operator × N + entity, ascending
    entities: np.ndarray  # [S + 1] the last is padding, for the points past the end
    probabilities: np.ndarray  # [S + 1] inclusion probabilities
    cumulative: np.ndarray  # [S + 1] the sum of those before each


def _source_table(graph: Graph, count: int) -> _SourceTable:
    """Give each operator's sources inclusion probabilities that grow as √degree and sum to about `count`."""
    order = np.argsort(graph.segment_operators, kind="stable")
    operators = graph.segment_operators[order]
    sizes = np.sqrt(np.diff(graph.segment_starts)[order])
    scales = count / np.bincount(operators, weights=sizes, minlength=graph.stay).clip(min=1)
    for _ in range(_RESCALINGS):  # probabilities are capped at 1, so redistribute the excess
        probabilities = np.minimum(sizes * scales[operators], 1)
        scales *= count / np.bincount(operators, weights=probabilities, minlength=graph.stay).clip(min=1)
    starts = operators.searchsorted(np.arange(graph.stay + 1))
    entities = graph.segment_sources[order]
    keys = operators.astype(np.int64) * len(graph.entities) + entities
    cumulative = np.append(0, probabilities.cumsum())
    return _SourceTable(starts, keys, np.append(entities, 0), np.append(probabilities, 1), cumulative)


def _sample_in_range(table: _SourceTable, operators: np.ndarray, offsets: np.ndarray, count: int) -> NegativeSamples:
    """Sample the sources of each of the `operators` [B, 1], with probability proportional to size."""
    low = table.cumulative[table.starts[operators]]
    high = table.cumulative[table.starts[operators + 1]]
    points = low + offsets + np.arange(count)
    drawn = table.cumulative.searchsorted(points, "right") - 1
    return NegativeSamples(table.entities[drawn], np.where(points < high, 1 / table.probabilities[drawn], 0))


def _sample_out_of_range(
    graph: Graph, table: _SourceTable, operators: np.ndarray, offsets: np.ndarray, count: int
) -> NegativeSamples:
    """Sample all entities uniformly. Those that are sources of the query's operator [B, 1] get a count of 0."""
    spacing = len(graph.entities) / count
    points = (offsets + np.arange(count)) * spacing
    entities = np.minimum(points, len(graph.entities) - 1).astype(np.int64)
    is_outside = positions(table.keys, operators * len(graph.entities) + entities) < 0
    return NegativeSamples(entities, is_outside * spacing)


def draw_negative_samples(graph: Graph, queries: Queries, count: int, shift: float = 0.0) -> NegativeSamples:
    """Draw about `count` entities per query by systematic sampling, in two strata.

    The first stratum is the range of the query's relation: the entities that answer it somewhere in the graph. The
    second holds all other entities. The sample is a deterministic function of the query and `shift`, and is unbiased
    if `shift` is uniform in [0, 1).
    """
    graph = graph.with_edges_of(queries.relations)
    outside_count = min(max(1, round(_OUT_OF_RANGE_SHARE * count)), len(graph.entities))
    inside_count = min(max(1, count - outside_count), len(graph.entities))
    answering = graph.inverse(queries.relations)[:, None]  # an answer has an edge of the inverse
    query_hashes = queries.sources * 7 + queries.answers
    offsets = (query_hashes * _GOLDEN_RATIO + shift + 0.5)[:, None] % 1
    table = graph.derived(("negative sampling", inside_count), lambda: _source_table(graph, inside_count))
    inside = _sample_in_range(table, answering, offsets, inside_count)
    outside = _sample_out_of_range(graph, table, answering, offsets, outside_count)
    return NegativeSamples(np.hstack([inside.entities, outside.entities]), np.hstack([inside.counts, outside.counts]))
