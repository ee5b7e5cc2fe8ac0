"""A module from a user's own loop becomes a model with the same scores, or is refused."""

import numpy as np
import pytest
import torch
from helpers import dense
from torch import nn

import nsrules
from nsrules import InputError, Model, Queries
from nsrules.data import family_trees
from nsrules.neural import Drum, NeuralLP, SignedDrum

DATA = family_trees(30)
GRAPH = DATA.train_graph
RELATIONS = len(GRAPH.relations)
MOTHER = GRAPH.relations.find("mother")
MOTHERS = Queries.from_facts(GRAPH, GRAPH.facts[GRAPH.facts[:, 1] == MOTHER]).hiding(GRAPH)
HEAD = GRAPH.entities[MOTHERS.sources[0]]


def trained(model_class, controller="table", **options):
    """A module for one relation, with every weight far from its start."""
    torch.manual_seed(0)
    module = model_class(RELATIONS, 2, 2, controller, asked=[MOTHER, GRAPH.inverse(MOTHER)], **options)
    for parameter in module.parameters():
        nn.init.normal_(parameter)
    return module


def assert_scores_as(model, module):
    with torch.no_grad():
        own = module(GRAPH, MOTHERS).numpy()
    np.testing.assert_allclose(dense(model.contents.predictor.score(GRAPH, MOTHERS)), own, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "model_class, options",
    [
        (Drum, {"normalize": False}),
        (NeuralLP, {"stay": True}),
        (SignedDrum, {"damping": 0.3, "no_return": False, "widest": 3, "conditions": True}),
    ],
)
def test_the_folder_scores_and_explains_as_the_module_does(model_class, options, tmp_path):
    module = trained(model_class, backend="sparse", **options)
    model = nsrules.load(Model.from_module(module, DATA).save(tmp_path / "model"))
    assert_scores_as(model, module)
    assert module.training and model.settings["relation"] == ["mother"]

    best = model.predict(HEAD, "mother", top=1).answers[0]
    own_scores = module(GRAPH, Queries.ask(GRAPH.entities.find(HEAD), MOTHER))[0]
    own_score = own_scores[GRAPH.entities.find(best.entity)].item()
    explanation = model.explain(HEAD, "mother", best.entity)
    assert (best.score, explanation.score) == pytest.approx((own_score, own_score), rel=1e-4)
    assert explanation.reasons and 0 < best.probability < 1
    with pytest.raises(InputError, match="aunt"):
        model.predict(HEAD, "aunt")


def test_a_graph_serves_as_the_data_and_later_training_leaves_the_model_alone():
    module = trained(NeuralLP)
    model = Model.from_module(module, GRAPH)
    for parameter in module.parameters():
        nn.init.zeros_(parameter)
    assert_scores_as(model, trained(NeuralLP))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_trained_controller_brings_neural_lps_memory_to_learn(dtype):
    module = trained(NeuralLP).to(dtype)
    memory = module.memory.detach().clone()
    options = {"method": "neural-lp", "rank": 2, "relation": "mother", "measure": False}
    assert_scores_as(nsrules.learn(DATA, controller=module.controller, steps=[0], **options), module)
    assert [name for name in module.state_dict() if "memory" in name] == ["memory"]
    if dtype == torch.float32:
        nsrules.learn(DATA, controller=module.controller, steps=[2], **options)
        assert torch.equal(module.memory, memory)  # the run trained a copy


def test_a_module_that_has_walked_weighted_facts_is_refused_unless_they_are_to_be_ignored():
    module = trained(Drum)
    module.loss(GRAPH, MOTHERS, torch.rand(GRAPH.fact_count))
    with pytest.raises(InputError, match="has been given fact_weights"):
        Model.from_module(module, DATA)
    assert_scores_as(Model.from_module(module, DATA, ignore_fact_weights=True), module)


def with_a_hook():
    module = trained(Drum)
    module.register_forward_hook(lambda _module, _inputs, scores: scores.sqrt())
    return module


def diverged():
    module = trained(NeuralLP)
    nn.init.constant_(module.memory, torch.nan)
    return module


def with_its_own_hop(model_class):
    return trained(type("Own", (model_class,), {"hop": lambda *given: 2 * model_class.hop(*given)}))


@pytest.mark.parametrize(
    "make_module, message",
    [
        (lambda: with_its_own_hop(Drum), "overrides hop"),
        (lambda: with_its_own_hop(SignedDrum), "overrides hop"),
        (with_a_hook, "scores differ"),
        (diverged, "memory is not finite"),
        (lambda: nn.Sequential(trained(Drum)), "got Sequential"),
        (lambda: trained(Drum).bfloat16(), r"module.float\(\)"),
        (lambda: Drum(3, controller="table"), f"3 relations and the data {RELATIONS}"),
        (lambda: Drum(RELATIONS, controller="table", asked=[MOTHER]), "only one direction of 'mother'"),
        (lambda: Drum(RELATIONS, controller="table", asked=[GRAPH.stay]), "which the data does not name"),
    ],
)
def test_what_a_model_cannot_hold_is_refused(make_module, message):
    with pytest.raises(InputError, match=message):
        Model.from_module(make_module(), DATA)
