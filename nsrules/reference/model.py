"""What the reference models share, with plain gradient descent and finite differences."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from nsrules.reference.controllers import Controller, Parameters
from nsrules.reference.query import Query
from nsrules.reference.steps import mass_loss

Backward = Callable[[np.ndarray, Parameters], None]  # (∂L/∂scores, the gradients to add to)


class Differentiable:
    """A model with a forward and a backward pass, and a loss."""

    def forward(self, parameters: Parameters, query: Query) -> tuple[np.ndarray, Backward]:
        """Return the scores [N], and the backward pass."""
        raise NotImplementedError

    def query_loss(self, scores: np.ndarray, query: Query) -> tuple[float, np.ndarray]:
        """Return L and ∂L/∂scores."""
        return mass_loss(scores, query.answer)

    def scores(self, parameters: Parameters, queries: Sequence[Query]) -> np.ndarray:
        return np.array([self.forward(parameters, query)[0] for query in queries])

    def loss(self, parameters: Parameters, queries: Sequence[Query]) -> float:
        """Return the sum of the queries' losses."""
        total = 0.0
        for query in queries:
            scores, _ = self.forward(parameters, query)
            loss, _ = self.query_loss(scores, query)
            total += loss
        return total

    def loss_and_gradients(self, parameters: Parameters, queries: Sequence[Query]) -> tuple[float, Parameters]:
        total = 0.0
        gradients = {name: np.zeros_like(values) for name, values in parameters.items()}
        for query in queries:
            scores, backward = self.forward(parameters, query)
            loss, g_scores = self.query_loss(scores, query)
            backward(g_scores, gradients)
            total += loss
        return total, gradients


@dataclass(frozen=True)
class AttentionModel(Differentiable):
    """A model whose attention comes from a controller."""

    controller: Controller
    asked: Sequence[int] | None = field(default=None, kw_only=True)  # the query relation of each row; default: all

    def row(self, query: Query) -> int:
        return query.relation if self.asked is None else list(self.asked).index(query.relation)


def descend(
    model: Differentiable, parameters: Parameters, queries: Sequence[Query], rate: float, epochs: int
) -> list[float]:
    """Full-batch gradient descent, in place. Returns the loss before each update."""
    losses = []
    for _ in range(epochs):
        loss, gradients = model.loss_and_gradients(parameters, queries)
        for name, gradient in gradients.items():
            parameters[name] -= rate * gradient
        losses.append(loss)
    return losses


def finite_differences(
    model: Differentiable, parameters: Parameters, queries: Sequence[Query], step: float = 1e-5
) -> Parameters:
    """(L(θ + h) − L(θ − h)) / 2h for every number in the parameters."""
    moved = {name: values.copy() for name, values in parameters.items()}
    gradients = {name: np.zeros_like(values) for name, values in parameters.items()}
    for name, values in parameters.items():
        for index in np.ndindex(values.shape):
            moved[name][index] = values[index] + step
            ahead = model.loss(moved, queries)
            moved[name][index] = values[index] - step
            behind = model.loss(moved, queries)
            moved[name][index] = values[index]
            gradients[name][index] = (ahead - behind) / (2 * step)
    return gradients
