"""Signed DRUM: score = Σ_j w_j · log(1 + c_j · p_j) + features · θ + itself · v_x."""

from dataclasses import dataclass

import numpy as np

from nsrules.reference import steps
from nsrules.reference.controllers import Controller, Parameters, Table
from nsrules.reference.fact_weights import Operators
from nsrules.reference.model import AttentionModel, Backward
from nsrules.reference.query import Query
from nsrules.reference.steps import softmax, softmax_backward


def _chain(u: np.ndarray, a: np.ndarray, f: np.ndarray, operators: np.ndarray) -> list[np.ndarray]:
    """The states u_0 … u_T under attention a [T, K], each hop followed by the factors f [T, N] of its conditions."""
    states = [u]
    for attention, factors in zip(a, f, strict=True):
        states.append(steps.hop(states[-1], attention, operators) * factors)
    return states


@dataclass(frozen=True)
class SignedDrum(AttentionModel):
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

    def _named(self, query: Query) -> np.ndarray:
        """Return the operators that have a column of their own."""
        if self.vocabulary is None:
            return np.arange(len(query.adjacency))
        return self.vocabulary[self.row(query)]

    def _columns(self, query: Query) -> np.ndarray:
        """Return [K] the column of the attention that each operator uses."""
        if self.vocabulary is None:
            return np.arange(len(query.adjacency) + 1)
        named = self._named(query)
        columns = np.full(len(query.adjacency) + 1, len(named))
        columns[named] = np.arange(len(named))
        columns[-1] = len(named) + 1
        return columns

    def _own_columns(self, query: Query) -> list[int]:
        """Return the columns of the query relation and of its inverse."""
        count = len(query.adjacency)
        inverse = (query.relation + count // 2) % count
        named = list(self._named(query))
        return [named.index(query.relation), named.index(inverse)]

    def forward(self, parameters: Parameters, query: Query) -> tuple[np.ndarray, Backward]:
        row = self.row(query)
        named = self._named(query)
        own = self._own_columns(query)

        # The attention a [J, T, columns].
        logits = self.controller.forward(parameters, row)
        z = logits.operators.copy()
        z[..., own] += parameters.get("own_logits", 0)
        z[..., -1] += self.stay_bias
        a = softmax(z)
        rank, length, _ = a.shape

        # The prior's features [4R, N] and their weights θ.
        degrees = query.adjacency[named].sum(axis=2)
        has = (degrees > 0).astype(float)
        features = np.concatenate([has, np.log1p(degrees)])
        prior = self.prior.forward(parameters, row)
        own_terms = own + [len(named) + column for column in own]
        theta = prior.operators.copy()
        theta[own_terms] += parameters.get("own_prior", 0)

        # The conditions' factors f [J, T, N].
        conditions = None
        gamma = np.zeros((rank, length, len(named)))
        if self.conditions is not None:
            conditions = self.conditions.forward(parameters, row)
            gamma = conditions.operators.reshape(gamma.shape)
        f = np.exp(gamma @ has)

        operators = Operators(query.operators(self.damping, self.no_return, self.widest), query, parameters)
        columns = self._columns(query)
        by_operator = a[..., columns]
        chains = [_chain(query.start(), by_operator[j], f[j], operators.matrices) for j in range(rank)]
        p = np.array([states[-1] for states in chains])  # [J, N]
        w = parameters["weight"][row]
        c = np.exp(parameters["log_gain"][row])[:, None]
        scores = w @ np.log1p(c * p) + theta @ features + parameters["itself"][row] * query.start()

        def backward(g: np.ndarray, gradients: Parameters) -> None:
            # ∂score/∂p_j = w_j c_j / (1 + c_j p_j). Only the product c_j p_j matters, so ∂L/∂log c_j = p_j · ∂L/∂p_j.
            g_p = g * w[:, None] * c / (1 + c * p)
            gradients["weight"][row] += np.log1p(c * p) @ g
            gradients["log_gain"][row] += (g_p * p).sum(axis=1)
            gradients["itself"][row] += g[query.source]

            g_a = np.zeros_like(a)
            g_gamma = np.zeros_like(gamma)
            for j, states in enumerate(chains):
                g_u = g_p[j]
                for t in reversed(range(length)):
                    # u = f ∘ v with f = exp(γ · has), so ∂L/∂γ = has · (g ∘ u) and ∂L/∂v = g ∘ f.
                    g_gamma[j, t] = has @ (g_u * states[t + 1])
                    g_v = g_u * f[j, t]
                    g_u, g_by_operator = steps.hop_backward(states[t], by_operator[j, t], operators.matrices, g_v)
                    np.add.at(g_a[j, t], columns, g_by_operator)  # a column sums the gradients of its operators
                    operators.backward(states[t], by_operator[j, t], g_v, gradients)
            if conditions is not None:
                conditions.backward(g_gamma.reshape(conditions.operators.shape), None, gradients)

            g_z = softmax_backward(a, g_a)
            g_theta = features @ g
            logits.backward(g_z, None, gradients)
            prior.backward(g_theta, None, gradients)
            if "own_logits" in parameters:
                gradients["own_logits"] += g_z[..., own]
                gradients["own_prior"] += g_theta[own_terms]

        return scores, backward

    def query_loss(self, scores: np.ndarray, query: Query) -> tuple[float, np.ndarray]:
        """L = −log softmax(scores)[y] without the other known answers, and ∂L/∂scores = softmax − one-hot.

        With the focus q and p = softmax(scores)[y], L = (1 − p^q) / q, and the gradient is p^q times as large.
        """
        counts = np.ones(len(scores)) if query.counts is None else query.counts.copy()
        counts[query.source] = 1
        counts[query.adjacency[query.relation, query.source] > 0] = 0
        counts[query.answer] = 1
        with np.errstate(divide="ignore"):  # a count of 0 gives the logit −∞
            probabilities = softmax(scores + np.log(counts))

        p = probabilities[query.answer]
        g = probabilities.copy()
        g[query.answer] -= 1
        if self.focus:
            return (1 - p**self.focus) / self.focus, p**self.focus * g
        return -np.log(p), g
