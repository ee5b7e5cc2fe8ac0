"""DRUM: p = Σ_j v_x Π_t (Σ_k a[j, t, k] · M_k)."""

from dataclasses import dataclass

import numpy as np

from nsrules.reference.controllers import Parameters
from nsrules.reference.model import Backward, Model
from nsrules.reference.query import Query
from nsrules.reference.steps import chain, chain_backward, softmax, softmax_backward


@dataclass(frozen=True)
class Drum(Model):
    normalize: bool = True

    def forward(self, parameters: Parameters, query: Query) -> tuple[np.ndarray, Backward]:
        logits = self.controller.forward(parameters, self.row(query))
        a = softmax(logits.operators)
        operators = query.operators()
        chains = [chain(query.start(), a_j, operators, self.normalize) for a_j in a]

        def backward(g_p: np.ndarray, gradients: Parameters) -> None:
            # p is the chains' sum, so each chain receives ∂L/∂p unchanged.
            g_a = [chain_backward(chains[j], a[j], operators, self.normalize, g_p) for j in range(len(a))]
            logits.backward(softmax_backward(a, np.array(g_a)), None, gradients)

        return np.sum([states[-1] for states in chains], axis=0), backward
