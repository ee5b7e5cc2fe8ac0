"""The model of plain rules under autograd against its NumPy twin."""

import numpy as np
import pytest
import torch
from family_cases import CASES, EXACT, FEATURES, case_of
from helpers import parameters_of, random_case, reference_queries

from nsrules import InputError, neural, reference
from nsrules.graph.steps import Feature


@pytest.mark.parametrize("soft", [True, False], ids=["soft targets", "answers"])
@pytest.mark.parametrize("seed, widest", CASES)
def test_autograd_and_the_gradients_by_hand_agree(seed, widest, soft):
    case = case_of(seed, widest)
    parameters = parameters_of(case.module)
    twin_queries = case.twin_queries if soft else reference_queries(case.graph, case.queries)
    twin_loss, twin_gradients = case.twin.loss_and_gradients(parameters, twin_queries)
    loss = case.module.loss(case.graph, case.queries, torch.tensor(case.targets) if soft else None).sum()
    loss.backward()

    scores = case.module(case.graph, case.queries).detach()
    np.testing.assert_allclose(scores, case.twin.scores(parameters, twin_queries), **EXACT)
    np.testing.assert_allclose(loss.item(), twin_loss, **EXACT)
    for name, parameter in case.module.named_parameters():
        assert parameter.grad.abs().max() > 1e-3
        np.testing.assert_allclose(parameter.grad, twin_gradients[name], err_msg=name, **EXACT)


def test_the_gradients_by_hand_are_the_finite_differences():
    case = case_of(3, 4)
    parameters = parameters_of(case.module)
    _, gradients = case.twin.loss_and_gradients(parameters, case.twin_queries)
    for name, differences in reference.finite_differences(case.twin, parameters, case.twin_queries).items():
        np.testing.assert_allclose(gradients[name], differences, rtol=0, atol=1e-8, err_msg=name)


def test_the_twins_agree_on_a_gradient_that_sees_the_sources_prior():
    """A softmax does not feel the source's prior, so no loss tests the gradient by it."""
    case = case_of(0, None)
    upstream = np.random.default_rng(0).normal(size=case.targets.shape)
    (case.module(case.graph, case.queries) * torch.tensor(upstream)).sum().backward()
    parameters = parameters_of(case.module)
    gradients = {name: np.zeros_like(values) for name, values in parameters.items()}
    for query, g_scores in zip(case.twin_queries, upstream, strict=True):
        _, backward = case.twin.forward(parameters, query)
        backward(g_scores, gradients)
    for name, parameter in case.module.named_parameters():
        np.testing.assert_allclose(parameter.grad, gradients[name], err_msg=name, **EXACT)


@pytest.mark.parametrize("bodies, features", [([(5,)], FEATURES), ([(-1,)], FEATURES), ([(0,)], [Feature(5, True)])])
def test_the_module_refuses_a_step_that_the_graph_lacks(bodies, features):
    with pytest.raises(InputError, match="from 0 to 4"):
        neural.Families(bodies, np.ones((1, 1), bool), features)(*random_case(0))
