"""The gradient-equivalence suite: NumPy against autograd, and each against finite differences."""

import numpy as np
import pytest
import torch
from helpers import (
    BACKENDS,
    NEEDS_KERNELS,
    VARIANTS,
    academic_case,
    assert_agree,
    controllers_of,
    parameters_of,
    random_case,
    reference_queries,
    twins,
)
from torch.overrides import TorchFunctionMode

import nsrules
from nsrules import reference
from nsrules.backends.sparse import SparseWalk
from nsrules.graph.negative_samples import draw_negative_samples
from nsrules.util.parallel import use_threads

# The CPU kernels cannot train conditions, so one more variant tests them with signed DRUM's default paths.
WITHOUT_CONDITIONS = ("SignedDrum", {"damping": 0.5, "no_return": True})
KERNEL_VARIANTS = [*(variant for variant in VARIANTS if "conditions" not in variant[1]), WITHOUT_CONDITIONS]
ONE_PER_KERNEL_MODEL = [VARIANTS[0], VARIANTS[2], WITHOUT_CONDITIONS]
MODELS = [
    pytest.param((kind, controller, options), id=f"{kind}-{controller}-{'-'.join(map(str, options.values()))}")
    for kind, options in [*VARIANTS, WITHOUT_CONDITIONS]
    for controller in controllers_of(kind)
]
# (graph and queries, length, rank)
CASES = {
    "academic": (academic_case(), 2, 1),
    "random0": (random_case(0), 3, 2),
    "random1": (random_case(1), 4, 1),
    "random2": (random_case(2), 1, 3),
}


def prepared(model, case, backend="sparse"):
    (graph, queries), length, rank = CASES[case]
    return *twins(*model, graph, queries, length, rank, backend), graph, queries


def assert_matches_differences(module, twin, graph, queries):
    parameters, twin_queries = parameters_of(module), reference_queries(graph, queries)
    gradients = twin.loss_and_gradients(parameters, twin_queries)[1]
    for name, slopes in reference.finite_differences(twin, parameters, twin_queries).items():
        np.testing.assert_allclose(gradients[name], slopes, rtol=0, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("model", MODELS)
def test_autograd_agrees_with_numpy(model, case, backend):
    module, twin, graph, queries = prepared(model, case, backend[0])
    assert_agree(module.to(backend[1]), twin, graph, queries)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("model", MODELS)
def test_autograd_matches_finite_differences(model, backend, monkeypatch):
    module, _, graph, queries = prepared(model, "random0", backend[0])
    begin, walks = type(module).begin, {}

    def begin_once(module, graph, batch, fact_weights):
        """A walk knows no parameter, so all probes of one batch can share it."""
        if len(batch) not in walks:
            walks[len(batch)] = begin(module, graph, batch)
        return walks[len(batch)]

    monkeypatch.setattr(type(module), "begin", begin_once)
    assert nsrules.check_gradients(module.to(backend[1]), graph, queries, probes=1).max_error < 1e-6


@pytest.mark.parametrize("kind, options", VARIANTS)
def test_numpy_matches_finite_differences_in_every_number(kind, options):
    assert_matches_differences(*prepared((kind, "table", options), "random0"))


# The three models share the LSTMs' code, so one LSTM each covers it. The tests above take every pairing.
CONTROLLERS_IN_EVERY_NUMBER = {
    "Drum": ["factorised", "bilstm"],
    "NeuralLP": ["factorised", "lstm"],
    "SignedDrum": ["factorised", "lstm", "pruned", "vocabulary", "pruned-vocabulary"],
}


@pytest.mark.parametrize(
    "model",
    [(kind, name, options) for kind, options in VARIANTS[::2] for name in CONTROLLERS_IN_EVERY_NUMBER[kind]],
    ids=lambda model: f"{model[0]}-{model[1]}",
)
def test_numpy_matches_finite_differences_in_every_number_of_each_controller(model):
    (graph, queries), length, rank = CASES["random0"]
    queries = queries[1:4]  # two relations, of which one is asked twice
    assert_matches_differences(*twins(*model, graph, queries, length, rank), graph, queries)


@pytest.mark.parametrize("kind, options", VARIANTS)
def test_numpy_matches_finite_differences_on_the_academic_graph(kind, options):
    assert_matches_differences(*prepared((kind, "table", options), "academic"))


@NEEDS_KERNELS
@pytest.mark.parametrize("kind, options", KERNEL_VARIANTS)
def test_backends_agree_under_any_upstream_gradient_and_in_float32(kind, options):
    def outputs_and_gradients(backend, dtype):
        module, _, graph, queries = prepared((kind, "table", options), "random1", backend)
        outputs = module.to(dtype).loss(graph, queries)
        outputs = torch.cat([module(graph, queries).flatten(), outputs])
        outputs.backward(torch.randn(len(outputs), generator=torch.Generator().manual_seed(1)).to(dtype))
        return torch.cat([outputs.detach(), *(p.grad.flatten() for p in module.parameters())]).double()

    expected = outputs_and_gradients("sparse", torch.float64)
    found = outputs_and_gradients("fused", torch.float64)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-10)
    found = outputs_and_gradients("fused", torch.float32)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("check", [assert_agree, assert_matches_differences])
@pytest.mark.parametrize("kind, options", VARIANTS[::2])
def test_a_wrong_hand_derived_gradient_fails_the_suite(kind, options, check, monkeypatch):
    right = reference.steps.hop_backward
    monkeypatch.setattr(reference.steps, "hop_backward", lambda *given: [1.0001 * part for part in right(*given)])
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check(*prepared((kind, "table", options), "random0"))


@NEEDS_KERNELS
@pytest.mark.parametrize("kind, options", ONE_PER_KERNEL_MODEL)
def test_a_wrong_kernel_gradient_fails_the_suite(kind, options, monkeypatch):
    from nsrules.kernels.chains.walker import Walker

    right = Walker.weighted_sum
    monkeypatch.setattr(Walker, "weighted_sum", lambda *given: 1.0001 * right(*given))
    module, twin, graph, queries = prepared((kind, "table", options), "random0", "fused")
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_agree(module, twin, graph, queries)
    with pytest.raises(AssertionError, match="finite differences"):
        nsrules.check_gradients(module, graph, queries)


@NEEDS_KERNELS
@pytest.mark.parametrize("kind, options", ONE_PER_KERNEL_MODEL)
def test_more_chains_than_lanes_agree(kind, options):
    graph, queries = random_case(1)
    assert_agree(*twins(kind, "table", options, graph, queries, 2, 11, "fused"), graph, queries)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    "controller, options",
    [
        ("table", {}),
        ("table", {"conditions": True}),
        ("pruned-vocabulary", {"no_return": False}),
        ("table", {"damping": 0.0, "focus": 0.2}),
    ],
)
def test_the_loss_over_negative_samples_agrees(controller, options, case, backend):
    module, twin, graph, queries = prepared(("SignedDrum", controller, options), case, backend[0])
    whole = module.loss(graph, queries) if backend[1] == "cpu" else None
    module.rivals = 4
    assert_agree(module.eval().to(backend[1]), twin, graph, queries, draw_negative_samples(graph, queries, 4))
    if case == "random0":
        assert nsrules.check_gradients(module, graph, queries, probes=1).max_error < 1e-6
    if whole is not None:
        assert not torch.allclose(module.loss(graph, queries), whole)
        module.rivals = 100  # more than there are
        torch.testing.assert_close(module.loss(graph, queries), whole)


@NEEDS_KERNELS
@pytest.mark.parametrize("backend", ["auto", "fused"])
def test_conditions_train_on_the_sparse_backend_without_being_asked_to(backend):
    module, twin, graph, queries = prepared(("SignedDrum", "table", {"conditions": True}), "random0", backend)
    assert isinstance(module.begin(graph, queries), SparseWalk)
    assert_agree(module, twin, graph, queries)


@NEEDS_KERNELS
def test_threads_change_no_bit(trees):
    graph = trees.train_graph
    queries, results = nsrules.Queries.from_facts(graph, graph.facts[:400]).hiding(graph), []
    for threads in (1, 3):
        torch.manual_seed(0)
        module = nsrules.neural.SignedDrum(len(graph.relations), backend="fused")
        with use_threads(threads):
            module.loss(graph, queries).sum().backward()
        results.append(torch.cat([parameter.grad.flatten() for parameter in module.parameters()]))
    assert torch.equal(*results)


class StaysOnDevice(TorchFunctionMode):
    """With "meta" as the default device, a tensor that was made without asking the model for its device lands there."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        assert function.__name__ not in ("numpy", "cpu", "__array__"), f"{function.__name__} leaves the device"
        result = function(*arguments, **(options or {}))
        assert not (isinstance(result, torch.Tensor) and result.is_meta), f"{function.__name__} ignores the device"
        return result


@pytest.mark.parametrize("model", MODELS)
def test_no_tensor_is_made_off_the_models_device(model, monkeypatch):
    graph, queries = random_case(0)  # a new graph, with no tensors cached
    module, _ = twins(*model, graph, queries, 4, 2)
    monkeypatch.delattr(torch, "from_numpy")  # it knows only the CPU
    with torch.device("meta"), StaysOnDevice():
        (module.loss(graph, queries).sum() + module(graph, queries).sum()).backward()
        with pytest.raises(AssertionError, match="ignores the device"):
            torch.zeros(1)
    assert all(parameter.grad is not None for parameter in module.parameters())
