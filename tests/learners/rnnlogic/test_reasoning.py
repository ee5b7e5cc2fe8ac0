"""RNNLogic's reasoner in training: its groundings, its hand-written gradient and its rules' contributions."""

import math
from dataclasses import replace

import numpy as np
import pytest

import nsrules
from nsrules import Queries
from nsrules.learners.rnnlogic import reasoning
from nsrules.learners.rnnlogic.grounding import Parameters, ground
from nsrules.learners.rnnlogic.predictor import PRIOR_TERMS, UNREACHED, Reasoner
from nsrules.predictors.horn import Weighted
from nsrules.training.training_data import TrainingData

BODIES = [(1,), (0, 1), (2, 1), (3,), (1, 3, 0)]
RNG = np.random.default_rng(1)
POINT = Parameters(RNG.normal(size=len(BODIES)), RNG.normal(size=(2, PRIOR_TERMS)) / 2)


def random_data(entities, facts, exclude=()):
    ids = np.random.default_rng(0).integers(0, [entities, 2, entities], (facts, 3))
    triples = [(f"e{head}", f"r{relation}", f"e{tail}") for head, relation, tail in ids]
    data = TrainingData(nsrules.Dataset.from_splits({"train": triples}), np.arange(2)).excluding(exclude)
    stated = data.graph.stated.facts
    return data, stated[stated[:, 1] == 0]


@pytest.fixture(scope="module")
def groundings():
    data, facts = random_data(12, 50)
    grounded = ground(data, facts, BODIES, POINT, math.inf, np.random.default_rng(0))
    # The data covers each special case of the loss: unreached answers, rows with one rule, and several paths.
    assert 0 < grounded.terms[grounded.firsts, UNREACHED].mean() < 1
    assert 1 in np.diff(grounded.paths.indptr) and grounded.paths.max() > 1
    grounded = replace(grounded, is_false=np.arange(len(grounded.firsts)) % 3 == 0)  # as if these were negatives
    return replace(grounded, paths=grounded.paths.astype(np.float64), terms=grounded.terms.astype(np.float64))


def loss_at(groundings, parameters):
    return reasoning._softmax(groundings, parameters).loss


def test_the_objective_has_the_gradient_that_finite_differences_give(groundings):
    objective = reasoning.ReasonerObjective(groundings, ridge=0.3, start=POINT)
    point = objective.start
    _, gradient = objective(point)
    steps = 1e-5 * np.eye(len(point))
    differences = [(objective(point + step)[0] - objective(point - step)[0]) / 2e-5 for step in steps]
    assert np.abs(gradient).min() > 1e-3
    np.testing.assert_allclose(gradient, differences, rtol=1e-6, atol=1e-8)


def test_a_contribution_is_what_the_answers_lose_without_the_rule(groundings):
    losses = []
    for rule in range(len(BODIES)):
        others = np.delete(np.arange(len(BODIES)), rule)
        losses.append(loss_at(groundings.of_rules(others), POINT._replace(weights=POINT.weights[others])))
    expected = np.array(losses) - loss_at(groundings, POINT)
    np.testing.assert_allclose(reasoning.reasoner_contributions(groundings, POINT), expected, rtol=1e-6)


@pytest.mark.parametrize("exclude", [(), ("r0",)])
def test_the_sampled_loss_is_that_of_the_saved_model_with_each_fact_hidden(exclude):
    data, facts = random_data(70, 900, exclude)
    graph = data.graph
    facts = facts[:40]
    grounded = ground(data, facts, BODIES, POINT, math.inf, np.random.default_rng(0))
    assert grounded.rows_per_query.mean() < 45  # so the negatives are sampled

    rules = {0: [Weighted(body, weight, weight) for body, weight in zip(BODIES, POINT.weights, strict=True)]}
    reasoner = Reasoner(rules, POINT.priors.repeat(2, axis=0))
    queries = Queries.from_facts(graph, facts).hiding(graph)
    scores = np.array([of_query.dense() for of_query in reasoner.score(graph, queries)])
    of_answers = scores[np.arange(len(queries)), queries.answers]
    scores[queries.other_answers(graph.stated)] = -np.inf
    exact = np.log(np.exp(scores).sum(axis=1)) - of_answers
    assert loss_at(grounded, POINT) == pytest.approx(exact.sum(), rel=0.02)

    priors = POINT.priors.repeat(len(facts), axis=0)
    sampled = grounded.paths[grounded.firsts] @ POINT.weights + (grounded.terms[grounded.firsts] * priors).sum(axis=1)
    np.testing.assert_allclose(sampled, of_answers, atol=1e-5)


def test_grounding_stops_at_its_budget():
    data, facts = random_data(70, 900)
    whole = ground(data, facts, BODIES, POINT, math.inf, np.random.default_rng(0))
    third = ground(data, facts, BODIES, POINT, whole.work / 3, np.random.default_rng(0))
    assert len(whole.firsts) == 2 * len(facts)
    assert third.work == pytest.approx(whole.work / 3, rel=0.1)
