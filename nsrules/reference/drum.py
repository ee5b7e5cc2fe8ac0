"""DRUM: p = Σ_j v_x Π_t (Σ_k a[j, t, k] · M_k)."""

from dataclasses import dataclass

import numpy as np

from nsrules.reference.controllers import Parameters
from nsrules.reference.fact_weights import Operators
from nsrules.reference.model import AttentionModel, Backward
from nsrules.reference.query import Query
from nsrules.reference.steps import chain, chain_backward, softmax, softmax_backward


@dataclass(frozen=True)
class Drum(AttentionModel):
    normalize: bool = True

    def forward(self, parameters: Parameters, query: Query) -> tuple[np.ndarray, Backward]:
        logits = self.controller.forward(parameters, self.row(query))
        a = softmax(logits.operators)
        operators = Operators(query.operators(), query, parameters)
        chains = [chain(query.start(), a_j, operators.matrices, self.normalize) for a_j in a]

        def backward(g_p: np.ndarray, gradients: Parameters) -> None:
            # p is the chains' sum, so each chain receives ∂L/∂p unchanged.
            g_a = np.zeros_like(a)
            for j, states in enumerate(chains):
                g_a[j], g_v = chain_backward(states, a[j], operators.matrices, self.normalize, g_p)
                for t in range(len(g_v)):
                    operators.backward(states[t], a[j, t], g_v[t], gradients)
            logits.backward(softmax_backward(a, g_a), None, gradients)

        return np.sum([states[-1] for states in chains], axis=0), backward
