"""Entities grouped by how many edges of each operator they have, which is all that the prior sees of them."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from nsrules.graph import Graph
from nsrules.queries import Queries


@dataclass(frozen=True)
class Profiles:
    """G groups of entities. Feature k is "has an edge of operator k"; feature 2R + k is log(1 + how many)."""

    groups: np.ndarray  # [N] each entity's group
    sizes: np.ndarray  # [G]
    features: csr_array  # [G, 4R]

    @staticmethod
    def of(graph: Graph) -> "Profiles":
        return graph.derived("profiles", lambda: _group(graph))


def _group(graph: Graph) -> Profiles:
    count = len(graph.entities)
    fans = np.stack([graph.fan_operators, graph.fan_sizes], axis=1)
    starts = graph.first_fans.tolist()
    seen: dict[bytes, int] = {}
    groups = np.array([seen.setdefault(fans[starts[e] : starts[e + 1]].tobytes(), len(seen)) for e in range(count)])
    _, members, sizes = np.unique(groups, return_index=True, return_counts=True)
    values = np.r_[np.ones(len(fans)), np.log1p(graph.fan_sizes)]
    cells = np.tile(graph.fan_sources, 2), np.r_[graph.fan_operators, graph.fan_operators + graph.stay]
    return Profiles(groups.astype(np.int32), sizes, csr_array((values, cells), shape=(count, 2 * graph.stay))[members])


def hidden_features(graph: Graph, queries: Queries) -> tuple[np.ndarray, np.ndarray]:
    """What hiding does to the features of each query's source and answer: (feature, change), both [B, 2H, 2]."""
    operators, degrees = queries.hidden_fans(graph)
    changes = [np.where(degrees == 1, -1.0, 0.0), np.log1p(np.maximum(degrees - 1, 0)) - np.log1p(degrees)]
    return np.concatenate([operators, operators + graph.stay], axis=1), np.concatenate(changes, axis=1)
