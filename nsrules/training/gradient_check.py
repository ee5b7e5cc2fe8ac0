"""Checking a model's gradients against central finite differences."""

import copy
from dataclasses import dataclass

import numpy as np
import torch

from nsrules.graph import Graph
from nsrules.graph.names import Names
from nsrules.graph.queries import Queries
from nsrules.neural.base import ChainModel
from nsrules.util.display import Result, table

_STEP = 1e-5


@dataclass(frozen=True, repr=False)
class GradientCheck(Result):
    errors: dict[str, float]  # by parameter: the largest difference, relative to the gradient where that exceeds 1

    @property
    def max_error(self) -> float:
        return float(np.max(list(self.errors.values())))

    def __str__(self) -> str:
        return table(["error", "parameter"], ([f"{error:.1e}", name] for name, error in self.errors.items()), "><")


def check_gradients(
    model: ChainModel,
    graph: Graph | None = None,
    queries: Queries | None = None,
    *,
    tolerance: float = 1e-6,
    probes: int = 24,
    seed: int = 0,
) -> GradientCheck:
    """Compare autograd with finite differences on a float64 copy of the model; raise AssertionError if they differ.

    Each parameter is probed along a random direction through all its numbers, and at up to `probes` single numbers:
    those with the largest gradients and some at random. Without a graph and queries, small random ones are made.
    """
    rng = np.random.default_rng(seed)
    model = copy.deepcopy(model).double().eval()
    model.zero_grad()
    graph = graph or _random_graph(model.relations, rng)
    if queries is None:
        edges = rng.choice(len(graph.targets), 12)  # an answer one hop away is seldom out of reach
        queries = Queries.ask(graph.sources[edges], rng.choice(model.asked, 12), graph.targets[edges]).hiding(graph)
    model.loss(graph, queries).sum().backward()

    errors = {}
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad or not parameter.numel():
            continue
        original = parameter.detach().clone()
        gradient = np.zeros(original.numel()) if parameter.grad is None else parameter.grad.cpu().numpy().ravel()
        order = np.argsort(-np.abs(gradient))
        singles = np.r_[order[: probes // 2], rng.permutation(order[probes // 2 :])[: probes - probes // 2]]
        directions = [
            rng.normal(size=len(gradient)) / np.sqrt(len(gradient)),
            *(np.arange(len(gradient)) == i for i in singles),
        ]
        differences = []
        with torch.no_grad():
            for direction in directions:
                losses = []
                for step in (_STEP, -_STEP):
                    parameter.copy_(original + original.new_tensor(step * direction).view(original.shape))
                    losses.append(model.loss(graph, queries))
                slope = (losses[0] - losses[1]).sum().item() / (2 * _STEP)
                differences.append(abs(slope - gradient @ direction) / max(1, abs(slope)))
            parameter.copy_(original)
        errors[name] = float(np.max(differences))

    check = GradientCheck(errors)
    if not check.max_error <= tolerance:
        raise AssertionError(f"Gradients differ from finite differences by more than {tolerance:g}:\n{check}")
    return check


def _random_graph(relations: int, rng: np.random.Generator, entities: int = 12) -> Graph:
    facts = rng.integers(0, [entities, relations, entities], (max(40, 3 * relations), 3))
    return Graph(
        Names("entity", list(map(str, range(entities)))), Names("relation", list(map(str, range(relations)))), facts
    )
