"""The hand-written gradient of RNNLogic's reasoner."""

import math
from dataclasses import replace

import numpy as np
from helpers import graph_of

from nsrules import Queries
from nsrules.training.rnnlogic import reasoning


def test_the_objective_has_the_gradient_that_finite_differences_give():
    facts = np.random.default_rng(0).integers(0, [12, 2, 12], (50, 3))
    graph = graph_of(facts, 12, 2)
    queries = Queries.from_facts(graph, graph.facts).hiding(graph)
    bodies = [(0,), (0, 1), (1,), (2, 1), (3,)]
    groundings = []
    for relation in (0, 3):
        grounded = reasoning.ground(graph, queries[queries.relations == relation], bodies, math.inf)
        groundings.append(replace(grounded, paths=grounded.paths.astype(np.float64)))
        # The case holds all that the loss treats apart: other true answers, unreached answers, and several paths.
        assert grounded.known.any() and 0 < grounded.is_reached()[grounded.firsts].mean() < 1
    assert max(grounded.paths.max() for grounded in groundings) > 1

    objective = reasoning.Objective(groundings, entity_count=12, ridge=0.3)
    point = np.random.default_rng(1).normal(size=objective.size)
    _, gradient = objective(point)
    steps = 1e-5 * np.eye(objective.size)
    differences = [(objective(point + step)[0] - objective(point - step)[0]) / 2e-5 for step in steps]
    assert np.abs(gradient).min() > 1e-3
    np.testing.assert_allclose(gradient, differences, rtol=1e-6, atol=1e-8)
