import itertools

import numpy as np
import pytest
from helpers import graph_of, random_case, twins

from nsrules.learners.drum.training import to_attention


@pytest.mark.parametrize("kind", ["Drum", "NeuralLP"])
def test_best_first_search_finds_the_heaviest_bodies(kind):
    graph, queries = graph_of([(0, 0, 0), (0, 1, 0)], 1, 2), random_case(0)[1]  # every body can be walked
    attention = to_attention(twins(kind, "table", {}, graph, queries, 3, 2)[0])
    automaton = attention.automaton(0)
    weights = {body: automaton.weight(body) for n in range(4) for body in itertools.product(range(4), repeat=n)}
    assert sum(weights.values()) == pytest.approx(2)  # each chain's attention is a distribution over bodies
    found = attention.top_bodies(graph, 0, 12)
    assert list(found) == sorted(weights, key=weights.get, reverse=True)[:12]
    np.testing.assert_allclose(list(found.values()), [weights[body] for body in found])
