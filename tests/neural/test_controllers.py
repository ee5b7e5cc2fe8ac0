"""The built-in controllers, and how a model calls a user's."""

import pytest
import torch
from helpers import random_case
from torch import nn

import nsrules
from nsrules import InputError
from nsrules.neural import BiLstmController, Drum, NeuralLP, Shape, SignedDrum


def test_the_batched_lstms_equal_torchs_own():
    controller = BiLstmController(Shape(queries=3, rank=2, length=3, operators=5), hidden=4).double()
    torch.nn.init.normal_(controller.bias)
    stock = torch.nn.LSTM(4, 4, bidirectional=True).double()
    for suffix, n in [("", 1), ("_reverse", 3)]:  # the second chain's two LSTMs
        getattr(stock, f"weight_ih_l0{suffix}").data = controller.input_weight[n].T
        getattr(stock, f"weight_hh_l0{suffix}").data = controller.hidden_weight[n].T
        getattr(stock, f"bias_ih_l0{suffix}").data = controller.bias[n, 0]
        getattr(stock, f"bias_hh_l0{suffix}").data.zero_()
    expected = stock(controller.embedding[[2, 2, 2, -1]])[0][:3] @ controller.output_weight + controller.output_bias
    torch.testing.assert_close(controller(torch.tensor([0, 2]))[1, 1], expected)


class WithBatchNorm(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.block = (shape.rank, shape.length, shape.operators)
        width = shape.rank * shape.length * shape.operators
        self.network = nn.Sequential(
            nn.Embedding(shape.queries, 4), nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, width)
        )

    def forward(self, relations):
        return self.network(relations).view(-1, *self.block)


@pytest.mark.parametrize("model_class", [Drum, NeuralLP, SignedDrum])
def test_under_batch_norm_a_loss_does_not_depend_on_its_batch(model_class):
    torch.manual_seed(0)
    graph, queries = random_case(0)
    module = model_class(2, 2, 2, WithBatchNorm).double()
    torch.testing.assert_close(module.loss(graph, queries[2:3]), module.loss(graph, queries)[2:3])
    assert nsrules.check_gradients(module, probes=2).max_error < 1e-6


@pytest.mark.parametrize("method", ["drum", "signed-drum"])
def test_a_controller_with_batch_norm_learns_from_batches_of_one(method):
    options = {"length": 2, "rank": 2, "batch_size": 1, "epochs": 1, "measure": False}
    model = nsrules.learn("academic", method=method, controller=WithBatchNorm, **options)
    assert 0 < model.record["loss"] < 50


def test_logits_of_the_wrong_shape_are_refused():
    graph, queries = random_case(0)
    module = Drum(2, 2, 1, nn.Embedding(4, 10))
    with pytest.raises(InputError, match=r"operator logits of shape \(1, 1, 2, 5\), got \(1, 10\)"):
        module(graph, queries[:1])
