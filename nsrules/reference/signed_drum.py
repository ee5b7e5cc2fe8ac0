"""Signed DRUM: score = Σ_j w_j · log(1 + c_j · p_j) + features · θ + itself · v_x."""

from dataclasses import dataclass

import numpy as np

from nsrules.reference import steps
from nsrules.reference.controllers import Controller, Parameters, Table
from nsrules.reference.model import Backward, Model
from nsrules.reference.query import Query
from nsrules.reference.steps import softmax, softmax_backward


def _chain(u: np.ndarray, a: np.ndarray, f: np.ndarray, operators: np.ndarray) -> list[np.ndarray]:
    """The states u_0 … u_T under attention a [T, K], each hop followed by the factors f [T, N] of its conditions."""
    states = [u]
    for attention, factors in zip(a, f, strict=True):
        states.append(steps.hop(states[-1], attention, operators) * factors)
    return states


@dataclass(frozen=True)
class SignedDrum(Model):
    """Before pruning, "own_logits" and "own_prior" add to the terms of the query relation and of its inverse.

    With a `vocabulary` [Q, 2n], a row's logits are those of its 2n operators, of all others together, and of *stay*.
    """

    damping: float = 0.5
    no_return: bool = True
    stay_bias: float = 0.0
    prior: Controller = Table((-1,), "prior")
    vocabulary: np.ndarray | None = None
    widest: int | None = None
    conditions: Controller | None = None  # gives [J, T × operators]
    focus: float = 0.0

    def forward(self, parameters: Parameters, query: Query) -> tuple[np.ndarray, Backward]:
        row, count = self.row(query), len(query.adjacency)
        logits, prior = self.controller.forward(parameters, row), self.prior.forward(parameters, row)
        z, theta = logits.operators.copy(), prior.operators.copy()
        named = np.arange(count) if self.vocabulary is None else self.vocabulary[row]
        own = [list(named).index(k) for k in (query.relation, (query.relation + count // 2) % count)]
        own_terms = [*own, *(len(named) + k for k in own)]
        z[..., own] += parameters.get("own_logits", 0)
        z[..., -1] += self.stay_bias
        theta[own_terms] += parameters.get("own_prior", 0)

        a, operators = softmax(z), query.operators(self.damping, self.no_return, self.widest)
        if self.vocabulary is not None:
            others = np.delete(operators[:-1], named, axis=0).sum(axis=0)
            operators = np.array([*operators[named], others, operators[-1]])
        degrees = query.adjacency[named].sum(axis=2)
        features = np.concatenate([degrees > 0, np.log1p(degrees)])  # [4R, N]
        has, conditions = features[: len(named)], self.conditions and self.conditions.forward(parameters, row)
        gamma = conditions.operators.reshape(*a.shape[:2], -1) if conditions else np.zeros((*a.shape[:2], len(named)))
        f = np.exp(gamma @ has)  # [J, T, N]
        chains = [_chain(query.start(), a_j, f_j, operators) for a_j, f_j in zip(a, f, strict=True)]
        p = np.array([states[-1] for states in chains])  # [J, N]
        w, c = parameters["weight"][row], np.exp(parameters["log_gain"][row])[:, None]

        def backward(g: np.ndarray, gradients: Parameters) -> None:
            # ∂score/∂p_j = w_j c_j / (1 + c_j p_j). Only the product c_j p_j matters, so ∂L/∂log c_j = p_j · ∂L/∂p_j.
            g_p = g * w[:, None] * c / (1 + c * p)
            gradients["weight"][row] += np.log1p(c * p) @ g
            gradients["log_gain"][row] += (g_p * p).sum(axis=1)
            gradients["itself"][row] += g[query.source]
            g_a, g_gamma = np.zeros_like(a), np.zeros_like(gamma)
            for j, (states, g_u) in enumerate(zip(chains, g_p, strict=True)):
                for t in reversed(range(a.shape[1])):
                    # u = f ∘ v with f = exp(γ · has), so ∂L/∂γ = has · (g ∘ u) and ∂L/∂v = g ∘ f.
                    g_gamma[j, t] = has @ (g_u * states[t + 1])
                    g_u, g_a[j, t] = steps.hop_backward(states[t], a[j, t], operators, g_u * f[j, t])
            if conditions:
                conditions.backward(g_gamma.reshape(conditions.operators.shape), None, gradients)
            g_z, g_theta = softmax_backward(a, g_a), features @ g
            logits.backward(g_z, None, gradients)
            prior.backward(g_theta, None, gradients)
            if "own_logits" in parameters:
                gradients["own_logits"] += g_z[..., own]
                gradients["own_prior"] += g_theta[own_terms]

        return w @ np.log1p(c * p) + theta @ features + parameters["itself"][row] * query.start(), backward

    def query_loss(self, scores: np.ndarray, query: Query) -> tuple[float, np.ndarray]:
        """L = −log softmax(scores)[y] without the other known answers, and ∂L/∂scores = softmax − one-hot.

        With the focus q and p = softmax(scores)[y], L = (1 − p^q) / q, and the gradient is p^q times as large.
        """
        counts = np.ones(len(scores)) if query.counts is None else query.counts.copy()
        counts[query.source] = 1
        counts[query.adjacency[query.relation, query.source] > 0] = 0
        counts[query.answer] = 1
        shares = softmax(np.where(counts > 0, scores + np.log(counts.clip(min=1e-300)), -np.inf))
        p, q = shares[query.answer], self.focus
        return (1 - p**q) / q if q else -np.log(p), p**q * (shares - np.eye(len(scores))[query.answer])
