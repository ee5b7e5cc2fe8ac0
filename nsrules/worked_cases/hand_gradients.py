"""Holding the hand-derived gradients of a module's NumPy twin to finite differences and to autograd."""

import numpy as np
import torch

from nsrules import reference
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.learners.drum.recipes import Plan
from nsrules.neural.base import MassModel
from nsrules.reference.controllers import Controller, Parameters
from nsrules.reference.model import Model
from nsrules.worked_cases.chain_results import GradientErrors

_STEP = 1e-5
_MOST_PROBES = 66  # for a parameter: all of a table up to rank 3, but only the largest gradients of an LSTM


def check_hand_gradients(model: MassModel, plan: Plan, graph: Graph, queries: Queries) -> GradientErrors | None:
    """Measure the errors at the weights that the float64 `model` has now. Return None if it has no twin."""
    twin = _twin(model, plan)
    if twin is None:
        return None
    sizes = len(graph.entities), len(graph.relations)
    asked = zip(queries.sources, queries.relations, queries.answers, strict=True)
    twin_queries = [reference.make_query(graph.facts.tolist(), *sizes, *query) for query in asked]
    tensors = dict(model.named_parameters())
    parameters = {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}
    _, by_hand = twin.loss_and_gradients(parameters, twin_queries)

    loss = model.loss(graph, queries).sum()
    by_autograd = torch.autograd.grad(loss, list(tensors.values()), materialize_grads=True)
    from_autograd = []
    from_differences = []
    for name, gradient in zip(tensors, by_autograd, strict=True):
        from_autograd.append(np.abs(by_hand[name] - gradient.cpu().numpy()).max())
        for index in np.argsort(-np.abs(by_hand[name]), axis=None)[:_MOST_PROBES]:
            slope = _central_difference(twin, parameters, twin_queries, name, index)
            from_differences.append(abs(by_hand[name].flat[index] - slope))

    largest = float(max(np.abs(gradient).max() for gradient in by_hand.values()))
    scale = largest if largest else 1.0
    return GradientErrors(
        largest=largest,
        finite_differences=float(np.max(from_differences) / scale),
        probed=len(from_differences),
        autograd=float(np.max(from_autograd) / scale),
        numbers=sum(values.size for values in parameters.values()),
    )


def _twin(model: MassModel, plan: Plan) -> Model | None:
    controller: Controller
    if plan.controller == "table":
        controller = reference.Table((plan.rank, plan.length, model.shape.operators))
    elif plan.controller in ("lstm", "bilstm"):
        controller = reference.Lstm(plan.rank, plan.length, plan.controller == "bilstm", model.uses_memory)
    else:
        return None
    asked = model.asked.tolist()
    if model.uses_memory:
        return reference.NeuralLP(controller, asked=asked, normalize=plan.normalize, stay=plan.stay)
    return reference.Drum(controller, asked=asked, normalize=plan.normalize)


def _central_difference(
    twin: Model, parameters: Parameters, queries: list[reference.Query], name: str, index: int
) -> float:
    """Return (L(θ + h) − L(θ − h)) / 2h for the number at a flat `index` of one parameter."""
    values = parameters[name]
    original = values.flat[index]
    values.flat[index] = original + _STEP
    ahead = twin.loss(parameters, queries)
    values.flat[index] = original - _STEP
    behind = twin.loss(parameters, queries)
    values.flat[index] = original
    return (ahead - behind) / (2 * _STEP)
