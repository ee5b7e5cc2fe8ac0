"""The built-in controllers, and how a model calls a user's."""

import numpy as np
import pytest
import torch
from helpers import parameters_of, random_case
from torch import nn

import nsrules
from nsrules import InputError, reference
from nsrules.neural import BiLstmController, Drum, NeuralLP, Shape, SignedDrum


@pytest.mark.parametrize("memory, tokens", [(False, [2, 2, 2]), (True, [2, 2, 2, -1])], ids=["DRUM", "Neural-LP"])
def test_the_batched_lstms_equal_torchs_own_and_read_an_end_token_only_for_memory(memory, tokens):
    controller = BiLstmController(Shape(queries=3, rank=2, length=3, operators=5, memory=memory), hidden=4).double()
    torch.nn.init.normal_(controller.bias)
    stock = torch.nn.LSTM(4, 4, bidirectional=True).double()
    for suffix, n in [("", 1), ("_reverse", 3)]:  # the second chain's two LSTMs
        getattr(stock, f"weight_ih_l0{suffix}").data = controller.input_weight[n].T
        getattr(stock, f"weight_hh_l0{suffix}").data = controller.hidden_weight[n].T
        getattr(stock, f"bias_ih_l0{suffix}").data = controller.bias[n, 0]
        getattr(stock, f"bias_hh_l0{suffix}").data.zero_()
    outputs, _ = stock(controller.embedding[tokens])
    logits = controller(torch.tensor([0, 2]))
    if memory:
        logits, memory_logits = logits
        torch.testing.assert_close(memory_logits[1, 1], outputs @ outputs.T)
    torch.testing.assert_close(logits[1, 1], outputs[:3] @ controller.output_weight + controller.output_bias)


@pytest.mark.parametrize("implementation", ["torch", "numpy"])
def test_the_lstms_start_as_the_published_ones_do(implementation):
    torch.manual_seed(0)
    start = parameters_of(Drum(relations=5, rank=1))
    if implementation == "numpy":
        drawn = reference.Lstm(1, 2, bidirectional=True).initial(10, 11, np.random.default_rng(0))
        assert {name: drawn[name].shape for name in drawn} == {name: start[name].shape for name in start}
        start = drawn
    assert (start["controller.bias"].reshape(2, 4, 128) == [[0], [1], [0], [0]]).all()  # the forget gate is second
    np.testing.assert_allclose(np.linalg.norm(start["controller.embedding"], axis=1), 1, rtol=1e-6)
    for name in ("controller.input_weight", "controller.hidden_weight"):
        assert np.abs(start[name]).max() == pytest.approx((6 / (256 + 512)) ** 0.5, rel=1e-3)
    assert start["controller.output_weight"].std() == pytest.approx(1, abs=0.05)


def test_weights_that_were_trained_with_an_end_token_are_not_taken_for_ours():
    module = Drum(2, 2, 1, lambda shape: BiLstmController(shape, hidden=2))
    state = module.state_dict()
    module.load_state_dict(state)
    state._metadata["controller"]["version"] = 1
    with pytest.raises(InputError, match="end token"):
        module.load_state_dict(state)
    module.load_state_dict(dict(state))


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
