import numpy as np
import pytest
from helpers import graph_of

from nsrules.graph.paths import Paths
from nsrules.predictors.subgraph import edges_between


@pytest.mark.parametrize("length", [1, 2, 3, 4])
def test_the_edges_between_are_those_of_the_short_walks(length):
    rng = np.random.default_rng(length)
    graph = graph_of(rng.integers([14, 2, 14], size=(20, 3)).tolist(), 14, 2)
    distances = np.where(np.eye(14), 0, 99)
    for _ in range(length):
        np.minimum.at(distances, graph.sources, distances[graph.targets] + 1)

    for source, answer in rng.integers(14, size=(30, 2)).tolist():
        is_on_a_walk = distances[source, graph.sources] + 1 + distances[graph.targets, answer] <= length
        assert edges_between(graph, source, answer, Paths(length)).tolist() == np.flatnonzero(is_on_a_walk).tolist()
