"""Weighted facts. The parameter "fact_weights" [F], where there is one, multiplies both edges of each fact."""

import numpy as np

from nsrules.reference.controllers import Parameters
from nsrules.reference.query import Query


class Operators:
    """The matrices M_k = W_k ∘ V_k of one query, where V_k holds the edges' values and W_k their facts' weights.

    A hidden fact has the value 0, so it carries no mass and gets no gradient, regardless of its weight.
    """

    def __init__(self, values: np.ndarray, query: Query, parameters: Parameters) -> None:
        self.values = values  # [K, N, N]
        self.matrices = values
        self.edges = []  # (k, h, t), each [F]: of the facts, and then of their inverses
        if "fact_weights" not in parameters:
            return
        if query.facts is None or len(query.facts) != len(parameters["fact_weights"]):
            raise ValueError("fact_weights needs one number for each distinct fact that make_query was given.")
        heads, relations, tails = query.facts.T
        self.edges = [(relations, heads, tails), (relations + len(query.adjacency) // 2, tails, heads)]
        self.matrices = values.copy()
        for edge in self.edges:
            self.matrices[edge] *= parameters["fact_weights"]

    def backward(self, u: np.ndarray, a: np.ndarray, g: np.ndarray, gradients: Parameters) -> None:
        """Add the fact weights' gradients from the hop v = Σ_k a[k] · u M_k, given g = ∂L/∂v."""
        # ∂L/∂M_k[h, t] = u[h] · a[k] · g[t], and ∂M_k[h, t]/∂w = V_k[h, t] at each of the fact's two edges.
        for k, h, t in self.edges:
            gradients["fact_weights"] += u[h] * a[k] * g[t] * self.values[k, h, t]
