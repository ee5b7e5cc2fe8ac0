"""Choosing a device, and ranking on one. The GPU is mocked where there is none."""

import numpy as np
import pytest
import torch
from helpers import BACKENDS

from nsrules import InputError, Queries
from nsrules.evaluation import rank_on_cpu
from nsrules.learners import device_ranking
from nsrules.learners.device_ranking import DeviceRanker
from nsrules.settings import Settings
from nsrules.training.device import Device, device_for


def test_auto_is_the_cpu_even_with_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert device_for(Settings()) == Device("cpu", "fused")
    assert device_for(Settings(conditions=4, backend="fused")) == Device("cpu", "sparse")


@pytest.mark.parametrize("backend", [case for case in BACKENDS if case.id != "fused-cpu"])
@pytest.mark.parametrize("method", ["signed-drum", "drum", "neural-lp"])
def test_ranking_on_a_device_equals_ranking_on_the_host(learned, trees, method, backend):
    queries = Queries.from_facts(trees.train_graph, trees.test[::8])
    arguments = learned(method).contents.predictor, trees.train_graph, trees.known, queries, None
    here, there = rank_on_cpu(*arguments), DeviceRanker(backend[0], torch.device(backend[1]))(*arguments)
    assert (here.reached == there.reached).all()
    # A different order of summation may separate two scores that are mathematically equal.
    assert np.mean((here.better == there.better) & (here.tied == there.tied)) > 0.9
    assert here.reciprocal().mean() == pytest.approx(there.reciprocal().mean(), abs=0.005)


def refuse(*_):
    raise InputError("One query may need 9 GB, and 1 GB is free.")


def run_out_of_memory(*_):
    raise torch.OutOfMemoryError


@pytest.mark.parametrize("name, failure", [("queries_that_fit", refuse), ("walk_class", run_out_of_memory)])
def test_a_device_without_memory_leaves_the_ranking_to_the_host(name, failure, learned, trees, monkeypatch):
    monkeypatch.setattr(device_ranking, name, failure)
    queries = Queries.from_facts(trees.train_graph, trees.test[::8])
    arguments = learned("signed-drum").contents.predictor, trees.train_graph, trees.known, queries, None
    assert np.array_equal(DeviceRanker("sparse", torch.device("cpu"))(*arguments), rank_on_cpu(*arguments))
