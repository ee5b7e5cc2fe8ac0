"""Second derivatives: `sparse` gives right ones by every route, and the CPU kernels refuse by every route."""

import pytest
import torch
from helpers import NEEDS_KERNELS, VARIANTS, random_case, twins
from torch import func, nn
from torch.autograd import functional

from nsrules import InputError

each_model = pytest.mark.parametrize("kind, options", VARIANTS[::2])
each_kernel_model = pytest.mark.parametrize("kind, options", [VARIANTS[0], VARIANTS[2], ("SignedDrum", {})])
each_output = pytest.mark.parametrize("output", ["loss", "scores"])


class Objective(nn.Module):
    """Linear in the model's output, so that no upstream gradient depends on the weights."""

    def __init__(self, model, output):
        super().__init__()
        self.model = model
        self.output = output

    def forward(self, graph, queries):
        if self.output == "loss":
            return self.model.loss(graph, queries).sum()
        return (self.model(graph, queries) * torch.arange(len(graph.entities))).sum()


def as_function(kind, options, backend, output):
    """The objective as a function of the controller's table, that table, and a direction to move it in."""
    graph, queries = random_case(0)
    module, _ = twins(kind, "table", options, graph, queries[2:4], 2, 1, backend)
    objective = Objective(module, output)

    def function(table):
        return func.functional_call(objective, {"model.controller.logits.own": table}, (graph, queries[2:4]))

    table = module.controller.logits.own.detach()
    return function, table, torch.randn_like(table)


def gradient_at(function, point, create_graph=False):
    return torch.autograd.grad(function(point.requires_grad_()), point, create_graph=create_graph)[0]


def twice_backward(function, point, vector):
    (gradient_at(function, point, create_graph=True) * vector).sum().backward()
    return point.grad


def times(hessian, vector):
    return torch.tensordot(hessian, vector, dims=2)


ROUTES = {
    "create_graph": twice_backward,
    "hvp": lambda f, x, v: functional.hvp(f, x, v)[1],
    "vhp": lambda f, x, v: functional.vhp(f, x, v)[1],
    "hessian": lambda f, x, v: times(functional.hessian(f, x), v),
    "vectorized hessian": lambda f, x, v: times(functional.hessian(f, x, vectorize=True), v),
    "func.hessian": lambda f, x, v: times(func.hessian(f)(x), v),
    "func.jacrev twice": lambda f, x, v: times(func.jacrev(func.jacrev(f))(x), v),
    "func.jvp of func.grad": lambda f, x, v: func.jvp(func.grad(f), (x,), (v,))[1],
}


@each_model
@each_output
def test_sparse_gives_right_second_derivatives(kind, options, output):
    function, point, vector = as_function(kind, options, "sparse", output)
    step = 1e-5 * vector
    expected = (gradient_at(function, point + step) - gradient_at(function, point - step)) / 2e-5
    assert expected.abs().max() > 1e-3
    for name, route in ROUTES.items():
        torch.testing.assert_close(route(function, point.clone(), vector), expected, rtol=0, atol=1e-7, msg=name)


@NEEDS_KERNELS
@each_kernel_model
@each_output
@pytest.mark.parametrize("route", ROUTES)
def test_the_default_backend_refuses_and_names_sparse(kind, options, output, route):
    with pytest.raises(InputError, match='backend="sparse"'):
        ROUTES[route](*as_function(kind, options, "auto", output))


@NEEDS_KERNELS
@each_output
def test_the_default_backend_refuses_forward_mode(output):
    function, point, vector = as_function("Drum", {}, "auto", output)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(InputError, match='backend="sparse"'):
        function(torch.autograd.forward_ad.make_dual(point, vector))


@NEEDS_KERNELS
@each_kernel_model
@each_output
def test_a_first_derivative_may_still_create_its_graph(kind, options, output):
    function, point, _ = as_function(kind, options, "auto", output)
    assert torch.equal(gradient_at(function, point, create_graph=True), gradient_at(function, point))


@NEEDS_KERNELS
def test_the_default_backend_refuses_autocast():
    function, point, _ = as_function("Drum", {}, "auto", "loss")
    with torch.autocast("cpu"), pytest.raises(InputError, match='autocast.*backend="sparse"'):
        function(point)
