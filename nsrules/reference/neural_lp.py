"""Neural-LP: c_t = Σ_{τ≤t} b_t[τ] · u_τ;  u_{t+1} = Σ_k a_t[k] · c_t M_k;  p = c_T, summed over chains."""

from dataclasses import dataclass

import numpy as np

from nsrules.reference import steps
from nsrules.reference.controllers import Parameters
from nsrules.reference.fact_weights import Operators
from nsrules.reference.model import AttentionModel, Backward
from nsrules.reference.query import Query


@dataclass(frozen=True)
class NeuralLP(AttentionModel):
    """Where the controller gives no memory logits, they are the parameter "memory", [Q, J, T + 1, T + 1]."""

    normalize: bool = True
    stay: bool = False

    def forward(self, parameters: Parameters, query: Query) -> tuple[np.ndarray, Backward]:
        row = self.row(query)
        operators = Operators(query.operators(), query, parameters)
        logits = self.controller.forward(parameters, row)
        rank, length, _ = logits.operators.shape
        memory = parameters["memory"][row] if logits.memory is None else logits.memory
        # A logit of −∞ gives attention 0, and so no gradient.
        z = logits.operators.copy()
        if not self.stay:
            z[..., -1] = -np.inf
        a = steps.softmax(z)
        b = steps.softmax(np.where(np.tri(length + 1, dtype=bool), memory, -np.inf))

        u = np.zeros((rank, length + 1, len(query.start())))
        u[:, 0] = query.start()
        for j, t in np.ndindex(rank, length):
            v = steps.hop(b[j, t] @ u[j], a[j, t], operators.matrices)
            u[j, t + 1] = steps.normalize(v) if self.normalize else v

        def backward(g_p: np.ndarray, gradients: Parameters) -> None:
            g_a, g_b, g_u = np.zeros_like(a), np.zeros_like(b), np.zeros_like(u)
            for j in range(rank):
                g_c = g_p
                for t in reversed(range(length + 1)):
                    if t < length:  # every later blend has added to ∂L/∂u_{t+1} by now
                        c = b[j, t] @ u[j]
                        g_v = g_u[j, t + 1]
                        if self.normalize:
                            g_v = steps.normalize_backward(steps.hop(c, a[j, t], operators.matrices), g_v)
                        g_c, g_a[j, t] = steps.hop_backward(c, a[j, t], operators.matrices, g_v)
                        operators.backward(c, a[j, t], g_v, gradients)
                    # The blend is linear: ∂L/∂b_t[τ] = g_c · u_τ, and u_τ receives b_t[τ] · g_c.
                    g_b[j, t] = u[j] @ g_c
                    g_u[j] += np.outer(b[j, t], g_c)
            g_memory = steps.softmax_backward(b, g_b)
            logits.backward(steps.softmax_backward(a, g_a), g_memory, gradients)
            if logits.memory is None:
                gradients["memory"][row] += g_memory

        return np.einsum("jt,jtn->n", b[:, -1], u), backward
