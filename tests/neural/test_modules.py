"""The public modules as users extend, save and load them."""

import copy
import io

import numpy as np
import pytest
import torch
from helpers import random_case, reference_queries, twins

from nsrules import InputError, reference
from nsrules.learners.drum.training import to_attention
from nsrules.learners.signed_drum.pruning import InitialPruning
from nsrules.learners.signed_drum.to_rulebook import to_rulebook
from nsrules.neural import Drum, NeuralLP, SignedDrum

each_model = pytest.mark.parametrize("model_class", [Drum, NeuralLP, SignedDrum])


def build(model_class, **options):
    torch.manual_seed(0)
    return model_class(2, 2, 2, "table", **options).double()


def halved(model_class, how, **options):
    """A module whose scores are half the built-in ones."""

    def half_scores(*arguments):
        return model_class.scores(*arguments) / 2

    def half_forward(self, graph, queries):
        return model_class.forward(self, graph, queries) / 2

    if how == "subclass":
        return build(type("Halved", (model_class,), {"scores": staticmethod(half_scores)}), **options)
    if how == "forward":
        return build(type("Halved", (model_class,), {"forward": half_forward}), **options)
    module = build(model_class, **options)
    module.scores = half_scores
    return module


def save(module):
    if isinstance(module, SignedDrum):
        InitialPruning(module, 3, 5).apply()
        return to_rulebook(module, module.asked)
    return to_attention(module)


@each_model
@pytest.mark.parametrize("how", ["subclass", "instance", "forward"])
def test_an_overridden_equation_runs_and_is_not_saved_as_the_built_in_one(model_class, how):
    graph, queries = random_case(0)
    module, built_in = halved(model_class, how), build(model_class)
    torch.testing.assert_close(module(graph, queries), built_in(graph, queries) / 2)
    losses = module.loss(graph, queries)
    torch.testing.assert_close(losses, halved(model_class, "subclass", backend="sparse").loss(graph, queries))
    assert not torch.allclose(losses, built_in.loss(graph, queries))
    with pytest.raises(InputError, match="overrides (scores|forward), but a saved model"):
        save(module)


@each_model
def test_the_kernels_refuse_an_overridden_equation(model_class):
    with pytest.raises(InputError, match='Halved has in `scores`.*backend="sparse"'):
        halved(model_class, "subclass", backend="fused").loss(*random_case(0))


@each_model
def test_a_subclass_that_keeps_the_equation_keeps_the_kernels_and_is_saved(model_class):
    def doubled_loss(self, graph, queries):
        return 2 * model_class.loss(self, graph, queries)

    graph, queries = random_case(0)
    module = build(type("Doubled", (model_class,), {"loss": doubled_loss}))
    assert type(module.begin(graph, queries)).__name__ == "FusedWalk"
    assert len(list(save(module).score(graph, queries))) == len(queries)


def test_a_rulebook_is_not_read_past_overridden_weights():
    module = build(type("Mine", (SignedDrum,), {"weights": lambda self, rows: SignedDrum.weights(self, rows)}))
    with pytest.raises(InputError, match="overrides weights"):
        save(module)


@each_model
@pytest.mark.parametrize("strict", [True, False])
def test_one_relations_weights_do_not_load_as_anothers(model_class, strict):
    other = torch.nn.Sequential(build(model_class, asked=[1]))
    before = copy.deepcopy(other.state_dict())
    saved = {name: value + ("asked" not in name) for name, value in before.items()}
    saved["0.asked_relations"] = build(model_class, asked=[0]).state_dict()["asked_relations"]
    with pytest.raises(InputError, match=r"asked_relations \[0\], and this one has \[1\]"):
        other.load_state_dict(saved, strict=strict)
    torch.testing.assert_close(other.state_dict(), before)


def test_one_vocabularys_weights_do_not_load_as_anothers():
    one = build(SignedDrum, asked=[0], vocabulary=np.array([[0, 1, 2, 3]]))
    other = build(SignedDrum, asked=[0], vocabulary=np.array([[0, 3, 2, 1]]))
    with pytest.raises(InputError, match=r"vocabularies \[0, 1, 2, 3\]"):
        other.load_state_dict(one.state_dict())


@each_model
def test_a_state_dict_loads_from_a_file_and_so_do_the_weights_alone(model_class):
    graph, queries = random_case(0)
    module = build(model_class)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter)
    file = io.BytesIO()
    torch.save(module.state_dict(), file)
    for state in (torch.load(io.BytesIO(file.getvalue())), dict(module.named_parameters())):
        fresh = build(model_class)
        fresh.load_state_dict(state)
        assert torch.equal(fresh(graph, queries), module(graph, queries))


def test_a_state_dict_serves_as_the_numpy_twins_parameters():
    graph, queries = random_case(0)
    module, twin = twins("SignedDrum", "table", {}, graph, queries, 2, 2)
    parameters = {name: value.numpy().copy() for name, value in module.state_dict().items()}
    losses = reference.descend(twin, parameters, reference_queries(graph, queries), 0.01, 2)
    module.load_state_dict({name: torch.tensor(values) for name, values in parameters.items()})
    assert module.loss(graph, queries).sum().item() < losses[1] < losses[0]


@pytest.mark.parametrize(
    "model_class, options",
    [
        (Drum, {"asked": [-1]}),
        (Drum, {"asked": []}),
        (SignedDrum, {"asked": [4]}),
        (SignedDrum, {"asked": [0], "vocabulary": np.array([[0, 4]])}),
        (SignedDrum, {"asked": [0, 1], "vocabulary": np.array([[0, 2]])}),
    ],
)
def test_ids_that_name_no_operator_are_refused(model_class, options):
    with pytest.raises(InputError, match="asked"):
        build(model_class, **options)
