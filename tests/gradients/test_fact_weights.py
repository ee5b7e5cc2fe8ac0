"""Weighted facts: autograd against the hand-derived gradient, and that against finite differences."""

import numpy as np
import pytest
import torch
from helpers import (
    NEEDS_CUDA,
    NEEDS_KERNELS,
    VARIANTS,
    graph_of,
    hidden_facts,
    parameters_of,
    random_case,
    reference_queries,
    twins,
)

from nsrules import InputError, Queries
from nsrules.neural import Drum

MODELS = [(kind, "table", options) for kind, options in VARIANTS] + [("SignedDrum", "vocabulary", {})]


def weighted_case(model, seed=1):
    graph, queries = random_case(seed)
    module, twin = twins(*model, graph, queries, 3, 2)
    weights = np.random.default_rng(0).uniform(0.2, 1.5, graph.fact_count)
    return module, twin, graph, queries, weights


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
@pytest.mark.parametrize("model", MODELS)
def test_autograd_agrees_with_numpy(model, device):
    module, twin, graph, queries, weights = weighted_case(model)
    parameters = {**parameters_of(module), "fact_weights": weights}
    twin_queries = reference_queries(graph, queries)
    twin_loss, twin_gradients = twin.loss_and_gradients(parameters, twin_queries)

    tensor = torch.tensor(weights, device=device, requires_grad=True)
    loss = module.to(device).loss(graph, queries, tensor).sum()
    loss.backward()
    close = {"rtol": 0, "atol": 1e-10}
    np.testing.assert_allclose(loss.item(), twin_loss, **close)
    scores = module(graph, queries, tensor).detach().cpu()
    np.testing.assert_allclose(scores, twin.scores(parameters, twin_queries), **close)
    for name, parameter in [*module.named_parameters(), ("fact_weights", tensor)]:
        np.testing.assert_allclose(parameter.grad.cpu(), twin_gradients[name], err_msg=name, **close)


@pytest.mark.parametrize("model", MODELS)
def test_numpy_matches_finite_differences_in_every_weight(model):
    module, twin, graph, queries, weights = weighted_case(model, seed=0)
    parameters = parameters_of(module)
    twin_queries = reference_queries(graph, queries[:4])  # each hides a fact, and two hide a self-loop
    _, gradients = twin.loss_and_gradients({**parameters, "fact_weights": weights}, twin_queries)

    def loss(weights):
        return twin.loss({**parameters, "fact_weights": weights}, twin_queries)

    slopes = [(loss(weights + step) - loss(weights - step)) / 2e-5 for step in 1e-5 * np.eye(len(weights))]
    assert np.abs(slopes).max() > 1e-3
    np.testing.assert_allclose(gradients["fact_weights"], slopes, rtol=0, atol=1e-7)


@pytest.mark.parametrize("model", MODELS[::2])
def test_a_hidden_fact_neither_gives_its_weight_nor_takes_a_gradient(model):
    module, _, graph, queries, weights = weighted_case(model)
    is_hidden = torch.tensor([tuple(fact) in hidden_facts(graph, queries, 2) for fact in graph.facts])
    assert is_hidden.sum() >= 3
    weights = torch.tensor(weights, requires_grad=True)
    scores = module(graph, queries[[2]], weights)
    scores.square().sum().backward()
    assert not weights.grad[is_hidden].any() and weights.grad.any()
    assert torch.equal(module(graph, queries[[2]], weights.masked_fill(is_hidden, 1e6)), scores)


def test_a_path_is_worth_the_product_of_its_facts_weights():
    graph = graph_of([(0, 0, 1), (2, 0, 1)], 3, 1)
    module = Drum(1, length=2, rank=1, controller="table", normalize=False)  # `auto` leaves the kernels for this
    query = Queries.ask(0, 0)
    certain = module(graph, query, torch.ones(2))[0, 2]
    assert certain > 0
    torch.testing.assert_close(module(graph, query, torch.tensor([0.5, 0.2]))[0, 2], 0.1 * certain)


def test_an_overridden_forward_is_given_the_weights():
    class Halved(Drum):
        def forward(self, graph, queries, fact_weights=None):
            return super().forward(graph, queries, fact_weights) / 2

    graph, queries = random_case(0)
    module = Halved(2, controller="table")
    weights = torch.rand(graph.fact_count)
    at_answer = module(graph, queries, weights)[2, queries.answers[2]]
    torch.testing.assert_close(module.loss(graph, queries, weights)[2], -at_answer.log())


@pytest.mark.parametrize(
    "backend, weights, message",
    [
        ("sparse", torch.ones(3), r"2 numbers, one for each row of graph.facts, got shape \(3,\)"),
        ("sparse", [1.0, 1.0], "got a list"),
        ("sparse", torch.ones(2, device="meta"), "are on meta, and the model is on cpu"),
        ("sparse", torch.tensor([1, -0.1]), "0 or more"),
        ("sparse", torch.tensor([1, torch.nan]), "finite"),
        pytest.param("fused", torch.ones(2), 'weights to facts.*backend="sparse"', marks=NEEDS_KERNELS),
    ],
)
def test_weights_that_cannot_be_used_are_refused(backend, weights, message):
    module = Drum(1, controller="table", backend=backend)
    with pytest.raises(InputError, match=message):
        module(graph_of([(0, 0, 1), (2, 0, 1)], 3, 1), Queries.ask(0, 0), weights)
    assert not module.was_given_fact_weights
