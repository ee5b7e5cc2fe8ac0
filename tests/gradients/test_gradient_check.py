"""`check_gradients` against controllers with planted faults."""

import random

import pytest
import torch
from torch import nn

from nsrules import check_gradients
from nsrules.neural import Drum, NeuralLP, SignedDrum


class Planted(nn.Module):
    """A table of logits, passed through `change(logits, self)`."""

    def __init__(self, shape, change):
        super().__init__()
        block = (shape.queries, shape.rank, shape.length, shape.operators)
        self.table = nn.Parameter(torch.randn(block))
        self.minor = nn.Parameter(torch.randn(block[1:]))
        self.change = change

    def forward(self, relations):
        return self.change(self.table[relations], self)


def check(change, model_class=Drum):
    torch.manual_seed(0)
    return check_gradients(model_class(2, 2, 1, lambda shape: Planted(shape, change)), probes=2)


def wrong(values, factor):
    """The same values, with their gradient multiplied by `factor`."""
    return values.detach() + factor * (values - values.detach())


@pytest.mark.parametrize("model_class", [Drum, NeuralLP, SignedDrum])
@pytest.mark.parametrize("change", [lambda z, _: 0 * z, lambda z, _: 1e-9 * z, lambda z, _: torch.zeros_like(z)])
def test_a_controller_with_zero_or_tiny_gradients_fails(change, model_class):
    with pytest.raises(AssertionError, match="Every gradient of the controller is zero or tiny"):
        check(change, model_class)


@pytest.mark.parametrize("scale, factor", [(1, 1.0001), (1e-3, 1.001), (1e-6, 1.01), (1e-9, 2), (1e-9, 0)])
def test_a_gradient_is_judged_at_its_own_scale(scale, factor):
    assert check(lambda z, own: z + scale * own.minor.tanh()).max_error < 1e-6
    with pytest.raises(AssertionError, match="differ from finite differences"):
        check(lambda z, own: z + scale * wrong(own.minor.tanh(), factor))


def test_dropout_passes_and_leaves_the_callers_random_numbers_alone():
    module = SignedDrum(2, 2, 1, lambda shape: Planted(shape, lambda z, own: torch.dropout(z, 0.3, own.training)))
    module.rivals = 4
    before = torch.get_rng_state()
    assert check_gradients(module, probes=2).max_error < 1e-6
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda z, own: wrong(z, 1.01) if own.training else z, "differ from finite .* in training mode"),
        (lambda z, own: 0 * z if own.training else z, "zero or tiny in training mode"),
        (lambda z, _: wrong(z, 1.01) if len(z) == 1 else z, "differ from finite .* on a batch of one query"),
        (lambda z, _: z.squeeze(0), "fails in training mode on a batch of one query.*must return operator logits"),
        (lambda z, _: z / (z - z.mean(0)).norm(), "not a finite number in training mode on a batch of one query"),
        (lambda z, own: z * random.uniform(1, 2) if own.training else z, "Draw random numbers with torch"),
    ],
)
def test_a_fault_that_only_training_meets_fails(change, message):
    random.seed(0)
    with pytest.raises(AssertionError, match=message):
        check(change)
