"""Checking the hand-derived gradients of the NumPy reference against finite differences and autograd."""

import numpy as np
import torch

from nsrules import reference
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.learners.drum.recipes import DrumPlan
from nsrules.neural.base import MassModel
from nsrules.reference.controllers import Controller, Parameters
from nsrules.reference.model import AttentionModel
from nsrules.worked_cases.chain_results import GradientErrors

_STEP = 1e-5
_MAX_PROBES = 66  # per parameter tensor: all of a table up to rank 3, but only an LSTM's largest gradients


def check_hand_gradients(model: MassModel, plan: DrumPlan, graph: Graph, queries: Queries) -> GradientErrors | None:
    """Return the errors at the float64 `model`'s current weights, or None if it has no NumPy reference."""
    numpy_model = _reference_model(model, plan)
    if numpy_model is None:
        return None
    sizes = len(graph.entities), len(graph.relations)
    asked = zip(queries.sources, queries.relations, queries.answers, strict=True)
    numpy_queries = [reference.make_query(graph.facts.tolist(), *sizes, *query) for query in asked]
    tensors = dict(model.named_parameters())
    parameters = {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}
    _, by_hand = numpy_model.loss_and_gradients(parameters, numpy_queries)

    loss = model.loss(graph, queries).sum()
    by_autograd = torch.autograd.grad(loss, list(tensors.values()), materialize_grads=True)
    from_autograd = []
    from_differences = []
    for name, gradient in zip(tensors, by_autograd, strict=True):
        from_autograd.append(np.abs(by_hand[name] - gradient.cpu().numpy()).max())
        for index in np.argsort(-np.abs(by_hand[name]), axis=None)[:_MAX_PROBES]:
            slope = _central_difference(numpy_model, parameters, numpy_queries, name, index)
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


def _reference_model(model: MassModel, plan: DrumPlan) -> AttentionModel | None:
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
    numpy_model: AttentionModel, parameters: Parameters, queries: list[reference.Query], name: str, index: int
) -> float:
    """Return (L(θ + h) − L(θ − h)) / 2h for the element at a flat `index` of one parameter tensor."""
    values = parameters[name]
    original = values.flat[index]
    values.flat[index] = original + _STEP
    ahead = numpy_model.loss(parameters, queries)
    values.flat[index] = original - _STEP
    behind = numpy_model.loss(parameters, queries)
    values.flat[index] = original
    return (ahead - behind) / (2 * _STEP)
