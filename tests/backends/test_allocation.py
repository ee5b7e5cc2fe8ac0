"""What a step allocates."""

import tracemalloc

import pytest
from training.training_helpers import random_graph

import nsrules


@pytest.mark.parametrize("kind, options", [("Drum", {"controller": "table"}), ("SignedDrum", {"sample": 64})])
def test_a_step_allocates_no_more_on_a_graph_fifty_times_the_size(kind, options):
    peaks = []
    for entities in (2000, 100_000):
        (graph, queries), module = random_graph(entities), getattr(nsrules.neural, kind)(6, length=2, **options)
        with nsrules.util.parallel.use_threads(1):
            module.loss(graph, queries).sum().backward()
            tracemalloc.start()  # it sees NumPy's and Numba's arrays
            module.loss(graph, queries).sum().backward()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert 10_000 < peaks[1] < 1.3 * peaks[0]
