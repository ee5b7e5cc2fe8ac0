"""Sampled groups and negative samples, which estimate a softmax over all entities."""

import numpy as np
import pytest
import torch
from training.training_helpers import random_graph

import nsrules
from nsrules.graph.negative_samples import draw_negative_samples
from nsrules.graph.profiles import profiles_of, sampled_groups


def test_sampled_groups_estimate_the_whole_softmax():
    graph, queries = random_graph(3000)
    sizes, sample = profiles_of(graph).sizes, sampled_groups(graph, 128)
    assert len(sizes) > 1000
    assert all(len(set(groups)) == 128 for groups in sample.groups)
    assert (sizes[sample.groups] * sample.weights).sum(axis=1).mean() == pytest.approx(3000, rel=0.01)
    torch.manual_seed(0)
    module = nsrules.neural.SignedDrum(6, length=2).double()
    torch.nn.init.normal_(module.prior.own, std=0.2)
    exact = module.loss(graph, queries).detach()
    module.sample = 128
    estimate = module.loss(graph, queries).detach()
    assert 0 < (estimate - exact).abs().max() < 0.3
    assert abs((estimate - exact).mean()) < 0.05
    assert nsrules.check_gradients(module, graph, queries, probes=2).max_error < 1e-6


def test_negative_samples_count_every_entity_once_on_average():
    graph, queries = random_graph(200)
    totals = np.zeros(200)
    for shift in np.arange(2000) / 2000:
        entities, counts = (rows[0] for rows in draw_negative_samples(graph, queries[:1], 30, shift))
        assert len(set(entities[counts > 0])) == np.count_nonzero(counts) > 20
        totals += np.bincount(entities, counts, 200)
    np.testing.assert_allclose(totals / 2000, 1, atol=0.03)
