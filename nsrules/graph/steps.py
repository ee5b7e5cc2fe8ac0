"""The steps of rules, and the entity features of priors. A step is an operator, or 2R for the wildcard `linked`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.core import positions
from nsrules.graph.paths import Body
from nsrules.graph.queries import Queries


class Feature(NamedTuple):
    """A feature of an entity, computed from the number n of edges that leave it by a step."""

    step: int
    counts: bool  # if true, the feature is log(1 + n); otherwise it is 1 if n > 0, and else 0

    def of(self, degrees: np.ndarray) -> np.ndarray:
        """Return the feature's value for each of these degrees."""
        return np.log1p(degrees) if self.counts else np.minimum(degrees, 1.0)


def reverse(graph: Graph, body: Body) -> Body:
    """Return the body that walks the same paths from their other end."""
    return tuple(step if step == graph.stay else int(graph.inverse(step)) for step in reversed(body))


def step_degrees(graph: Graph, entities: np.ndarray, step: int) -> np.ndarray:
    """Count the edges that leave each of the entities by a step."""
    if step == graph.stay:
        return graph.starts[entities + 1] - graph.starts[entities]
    sources, degrees = step_sources(graph, step)  # far fewer to search than all edges
    places = positions(sources, entities)
    counts = np.zeros(places.shape, np.int64)
    counts[places >= 0] = degrees[places[places >= 0]]
    return counts


def _group_by(keys: np.ndarray, key_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the stable order that sorts the keys, and [key_count + 1] the offset of each key's group in that order."""
    sizes = np.bincount(keys, minlength=key_count)
    return np.argsort(keys, kind="stable").astype(np.int32), np.append(0, sizes.cumsum())


def step_sources(graph: Graph, step: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sources of a step's edges and their degrees. For the wildcard step, return all entities."""
    if step == graph.stay:
        return np.arange(len(graph.entities)), np.diff(graph.starts)

    order, starts = graph.derived("segments by operator", lambda: _group_by(graph.segment_operators, graph.stay))
    segments = order[starts[step] : starts[step + 1]]
    return graph.segment_sources[segments], graph.segment_sizes[segments]


def end_features(graph: Graph, queries: Queries, features: Sequence[Feature]) -> np.ndarray:
    """Return [B, 2, P] the features of each query's source and of its answer, without the facts that it hides."""
    ends = np.stack([queries.sources, queries.answers.clip(min=0)], axis=1)
    segments = queries.hidden_fans(graph)
    # [B, 2, H, 2] whether a hidden edge leaves that end. Both edges of a self-loop leave both ends.
    leaves = (segments.entities[:, None] == ends[:, :, None, None]) & (segments.degrees > 0)[:, None]
    values = np.empty((len(queries), 2, len(features)))
    for column, feature in enumerate(features):
        lost = leaves if feature.step == graph.stay else leaves & (segments.operators == feature.step)[:, None]
        values[..., column] = feature.of(step_degrees(graph, ends, feature.step) - lost.sum(axis=(2, 3)))
    return values


def facts_of(graph: Graph, relation: int) -> np.ndarray:
    """Return [F, 3] the stated facts of one relation, without a pass over all the others."""
    graph = graph.stated
    order, starts = graph.derived("facts by relation", lambda: _group_by(graph.facts[:, 1], len(graph.relations)))
    return graph.facts[order[starts[relation] : starts[relation + 1]]]


def largest_relations_first(facts: np.ndarray, relations: np.ndarray) -> np.ndarray:
    """Sort the relations by their number of facts among `facts` [F, 3], in descending order. The sort is stable."""
    sizes = np.bincount(facts[:, 1], minlength=relations.max(initial=0) + 1)
    return relations[np.argsort(-sizes[relations], kind="stable")]
