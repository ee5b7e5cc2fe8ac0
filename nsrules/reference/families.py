"""Plain rules: score = Σ_g w_g · log(1 + Σ_b c[b, g] · m_b) + Σ_k u_k · fires_k + prior_X + prior_Y + itself · v_x."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nsrules.reference.controllers import Parameters
from nsrules.reference.model import Backward, Differentiable
from nsrules.reference.query import Query
from nsrules.reference.steps import softmax

Constant = tuple[int, int, int, int, int | None, int]


def _mass(steps: np.ndarray, body: Sequence[int], widest: int | None) -> np.ndarray:
    """Return [N, N] the body's mass for every pair (x, y), as a product of one matrix per step."""
    mass = np.eye(steps.shape[1])
    for depth, step in enumerate(body):
        leaving = steps[step].sum(axis=1, keepdims=True)
        arriving = steps[step].sum(axis=0, keepdims=True)
        values = steps[step] / np.sqrt(np.maximum(leaving * arriving, 1))
        if widest and depth > 0:
            values = values * (leaving <= widest)
        if widest and depth < len(body) - 1:
            values = values * (arriving <= widest)
        mass = mass @ values
    return mass


def _fires(steps: np.ndarray, rule: Constant) -> np.ndarray:
    """Return [N, N] whether a rule with constants fires for each pair (x, y)."""
    variable, step, target, answer, through, at_least = rule
    counts = steps[step][:, target]
    if through is not None:
        counts = steps[through] @ counts
    fires = np.outer(counts >= at_least, np.arange(len(counts)) == answer)
    return fires.T if variable else fires


@dataclass(frozen=True)
class Families(Differentiable):
    """One relation's `bodies` lead from X to Y. A step is an operator, or 2R for the wildcard step.

    `membership` [M, G] gives each body's families. A feature is (step, counts): the log degree if `counts`, and
    otherwise whether the entity has an edge of that step.

    Each of the `constants` is (variable, step, target, answer, through, at_least). It tests X if the variable is 0,
    and otherwise Y: that end has the step to the target, or `at_least` of its neighbours by the step `through` have it.
    The other end must be the answer.
    """

    bodies: Sequence[Sequence[int]]
    membership: np.ndarray
    features: Sequence[tuple[int, bool]]
    widest: int | None = None
    constants: Sequence[Constant] = ()

    def forward(self, parameters: Parameters, query: Query) -> tuple[np.ndarray, Backward]:
        steps = np.concatenate([query.adjacency, query.adjacency.sum(axis=0, keepdims=True)])
        asks_x = int(query.relation >= len(query.adjacency) // 2)
        by_pair = np.array([_mass(steps, body, self.widest) for body in self.bodies])
        m = by_pair[:, :, query.source] if asks_x else by_pair[:, query.source]  # [M, N]
        fires_by_pair = np.array([_fires(steps, rule) for rule in self.constants]).reshape(-1, *steps.shape[1:])
        fires = fires_by_pair[:, :, query.source] if asks_x else fires_by_pair[:, query.source]  # [C, N]
        degrees = steps.sum(axis=2)
        f = np.array([np.log1p(degrees[k]) if counts else degrees[k] > 0 for k, counts in self.features], float)

        c = np.exp(parameters["log_gain"]) * self.membership  # [M, G]
        w = parameters["weight"]
        u = parameters["constant_weight"] if self.constants else np.zeros(0)
        theta = parameters["prior"]  # [2, P] for Y, and for X
        sums = c.T @ m  # [G, N]
        prior = theta[asks_x] @ f + theta[1 - asks_x] @ f[:, query.source] + parameters["itself"] * query.start()

        def backward(g: np.ndarray, gradients: Parameters) -> None:
            # ∂score/∂sums_g = w_g / (1 + sums_g), and ∂sums_g/∂log c[b, g] = c[b, g] · m_b.
            g_sums = g * w[:, None] / (1 + sums)
            gradients["log_gain"] += c * (m @ g_sums.T)
            gradients["weight"] += np.log1p(sums) @ g
            gradients["prior"][asks_x] += f @ g
            gradients["prior"][1 - asks_x] += f[:, query.source] * g.sum()  # the source's prior is in every score
            gradients["itself"] += g[query.source]
            if self.constants:
                gradients["constant_weight"] += fires @ g

        return w @ np.log1p(sums) + u @ fires + prior, backward

    def query_loss(self, scores: np.ndarray, query: Query) -> tuple[float, np.ndarray]:
        """L = −Σ target · log softmax(scores) without the other known answers, and ∂L/∂scores = softmax − target."""
        target = np.eye(len(scores))[query.answer] if query.target is None else query.target
        takes_part = query.adjacency[query.relation, query.source] == 0
        takes_part[query.answer] = True
        probabilities = softmax(np.where(takes_part, scores, -np.inf))
        return -target[takes_part] @ np.log(probabilities[takes_part]), probabilities - target
