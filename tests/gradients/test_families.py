"""The model of plain rules under autograd against its NumPy twin."""

import numpy as np
import pytest
import torch
from family_cases import CASES, CONSTANTS, EXACT, FEATURES, OF_NEIGHBOURS, case_of
from helpers import graph_of, hidden_facts, parameters_of, random_case, reference_queries

from nsrules import InputError, Queries, neural, reference
from nsrules.graph.steps import Feature
from nsrules.neural.families import Constant


@pytest.mark.parametrize("constants", [(), CONSTANTS + OF_NEIGHBOURS], ids=["paths", "constants"])
@pytest.mark.parametrize("soft", [True, False], ids=["soft targets", "answers"])
@pytest.mark.parametrize("seed, widest", CASES)
def test_autograd_and_the_gradients_by_hand_agree(seed, widest, soft, constants):
    case = case_of(seed, widest, constants=constants)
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
    case = case_of(3, 4, constants=CONSTANTS + OF_NEIGHBOURS)
    parameters = parameters_of(case.module)
    _, gradients = case.twin.loss_and_gradients(parameters, case.twin_queries)
    for name, differences in reference.finite_differences(case.twin, parameters, case.twin_queries).items():
        np.testing.assert_allclose(gradients[name], differences, rtol=0, atol=1e-8, err_msg=name)


def test_the_twins_agree_on_a_gradient_that_sees_the_sources_prior():
    """A softmax does not feel the source's prior, so no loss tests the gradient by it."""
    case = case_of(0, None, constants=CONSTANTS)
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


@pytest.mark.parametrize("seed, widest", CASES)
def test_rules_with_constants_fire_as_if_the_graph_lacked_the_hidden_facts(seed, widest):
    graph, queries, module, *_ = case_of(seed, widest, constants=CONSTANTS + OF_NEIGHBOURS)
    scores = module(graph, queries).detach()
    for b in range(len(queries)):
        visible = graph_of(sorted(set(map(tuple, graph.facts.tolist())) - hidden_facts(graph, queries, b)), 8, 2)
        alone = module(visible, Queries.ask(queries.sources[b], queries.relations[b]))
        np.testing.assert_allclose(scores[b], alone.detach()[0], **EXACT)


def test_a_module_without_constants_has_no_parameter_for_them():
    assert set(case_of(0, None).module.state_dict()) == {"membership", "log_gain", "weight", "prior", "itself"}


@pytest.mark.parametrize(
    "rule", [Constant(0, 0, 8, 0), Constant(0, 0, 0, -1), Constant(2, 0, 0, 0), Constant(0, 0, 0, 0, 5)]
)
def test_the_module_refuses_a_rule_with_constants_that_the_graph_cannot_have(rule):
    with pytest.raises(InputError, match="from 0 to|0 for X"):
        neural.Families([(0,)], np.ones((1, 1), bool), FEATURES, constants=[rule])(*random_case(0))
