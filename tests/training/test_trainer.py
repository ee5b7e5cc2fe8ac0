"""Optimisation steps: controllers, backends, NaN gradients and memory."""

import math

import numpy as np
import pytest
import torch
from conftest import NEURAL
from helpers import BACKENDS, named, write_triples
from training.training_helpers import (
    SMALL,
)

import nsrules
from nsrules import InputError
from nsrules.neural import TableController
from nsrules.util import memory


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("controller", ["table", "lstm", "bilstm"])
@pytest.mark.parametrize("method", NEURAL)
def test_every_controller_trains_on_every_backend(method, controller, backend):
    options = {"method": method, "controller": controller, "backend": backend[0], "device": backend[1], "length": 2}
    options["threads"] = 1  # on a busy machine, torch's would wait for each other
    rounds = 20 if method == "signed-drum" else 1
    untrained, trained = (nsrules.learn(SMALL, steps=[steps // rounds] * rounds, **options) for steps in (0, 20))
    assert (trained.record["backend"], trained.record["device"]) == backend
    assert trained.record["valid"]["mrr"] > untrained.record["valid"]["mrr"] + 0.05


class Normalised(torch.nn.Module):
    def __init__(self, shape, track_running_stats=True):
        super().__init__()
        self.steps = shape.rank, shape.length, shape.operators
        self.layers = torch.nn.Sequential(
            torch.nn.Embedding(shape.queries, 32),
            torch.nn.BatchNorm1d(32, track_running_stats=track_running_stats),
            torch.nn.Linear(32, math.prod(self.steps)),
        )

    def forward(self, relations):
        return self.layers(relations).unflatten(1, self.steps)


@pytest.mark.parametrize("method, rounds", [("drum", 1), ("signed-drum", 20)])
def test_a_controller_with_batch_norm_trains_though_some_batches_hold_one_relation(method, rounds):
    options = {"method": method, "controller": Normalised, "length": 2, "learning_rate": 0.05}
    untrained = nsrules.learn(SMALL, steps=[0] * rounds, **options)
    trained = nsrules.learn(SMALL, steps=[40 // rounds] * rounds, **options)
    assert trained.record["valid"]["mrr"] > untrained.record["valid"]["mrr"] + 0.05
    one_query_a_batch = nsrules.learn(SMALL, steps=[5], batch_size=1, measure=False, **options)
    assert one_query_a_batch.record["train_queries"] == 5


def test_batch_norm_without_running_statistics_is_refused():
    with pytest.raises(InputError, match="BatchNorm layer without running statistics"):
        nsrules.learn(SMALL, method="drum", controller=lambda shape: Normalised(shape, track_running_stats=False))


def with_nan_gradients(steps):
    """Make a controller whose gradient is NaN in those steps. Its step 0 is the warm-up."""

    class Spoiled(TableController):
        step = 0

        def forward(self, relations):
            logits = super().forward(relations)
            if logits.requires_grad:
                if self.step in steps:
                    logits.register_hook(lambda gradient: gradient * math.nan)
                self.step += 1
            return logits

    return Spoiled


def test_steps_with_nan_gradients_are_counted_and_reported(caplog):
    model = nsrules.learn(SMALL, method="drum", controller=with_nan_gradients({2, 5}), steps=[10, 3], measure=False)
    assert [entry["nan_steps"] for entry in model.record["history"]] == [2, 0]
    assert caplog.text.count("NaN gradients") == 1 and "in 2 of the last 10 steps" in caplog.text
    assert np.isfinite(model.contents.predictor.operators).all()


@pytest.mark.parametrize(
    "method, spoiled, message",
    [("drum", range(11), "each of the last 10 steps had NaN gradients"), ("signed-drum", {10}, "Training diverged")],
)
def test_nan_gradients_that_would_spoil_the_model_are_refused(method, spoiled, message):
    with pytest.raises(InputError, match=message):
        nsrules.learn(SMALL, method=method, controller=with_nan_gradients(spoiled), length=2, steps=[10])


def test_batches_that_do_not_fit_are_split_and_what_cannot_fit_is_refused(trees, monkeypatch, tmp_path):
    def learn(free, **settings):
        monkeypatch.setattr(memory, "free_bytes", lambda: free)
        return nsrules.learn(trees, method="drum", controller="table", steps=[2], measure=False, **settings)

    sizes, loss = [], nsrules.neural.Drum.loss_of
    monkeypatch.setattr(memory, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(
        nsrules.neural.Drum, "loss_of", lambda drum, walk: sizes.append(len(walk.queries)) or loss(drum, walk)
    )
    whole = learn(2**40, backend="sparse").contents.predictor.operators
    assert max(sizes) == 128
    sizes.clear()
    # Adam magnifies the rounding of gradients near zero. A step of the wrong sign would move a weight by 0.01.
    np.testing.assert_allclose(learn(2**22, backend="sparse").contents.predictor.operators, whole, atol=1e-3)
    assert 1 < max(sizes) < 64
    for backend in ("sparse", "fused"):
        with pytest.raises(InputError, match="may need .* is free. Lower the rank"):
            learn(2**19, backend=backend, rank=100, length=4)
    with pytest.raises(InputError, match="Learning from 1,738 facts may need"):
        learn(2**16)
    with pytest.raises(InputError, match="Reading .* may need"):
        nsrules.load_data(write_triples(tmp_path / "facts.tsv", named(trees, "train")))
