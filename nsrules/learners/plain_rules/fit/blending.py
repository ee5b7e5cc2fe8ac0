"""Deciding how much a relation's rules with constants add to its teacher.

The best mixture, a × the teacher's score + b × their summed weights, becomes the new teacher. The rules are scaled by
b and then stay fixed, so that the path rules are fitted to what they leave unexplained.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from nsrules.learners.plain_rules.fit import hyperparameters as hp
from nsrules.learners.plain_rules.fit.conversion import rounded
from nsrules.learners.plain_rules.fit.examples import Examples
from nsrules.learners.plain_rules.rules import ConstantRule


class _Mixture:
    """The summed loss of the true answers of some examples, as a function of (a, b)."""

    def __init__(self, parts: Sequence[Examples]) -> None:
        self.scores = np.concatenate([np.stack([part.teacher, part.offsets]) for part in parts], axis=1, dtype=float)
        self.log_counts = np.concatenate([part.log_counts for part in parts])
        self.targets = np.concatenate([part.true_targets() for part in parts])
        self.sizes = np.concatenate([np.diff(part.starts) for part in parts])
        self.starts = self.sizes.cumsum() - self.sizes

    def loss_and_gradient(self, factors: np.ndarray) -> tuple[float, np.ndarray]:
        scores = np.einsum("k,kc->c", factors, self.scores)  # `einsum` rounds alike on any number of threads
        logits = scores + self.log_counts
        log_totals = np.logaddexp.reduceat(logits, self.starts)
        residuals = np.exp(logits - log_totals.repeat(self.sizes)) - self.targets
        return log_totals.sum() - np.sum(self.targets * scores), np.einsum("kc,c->k", self.scores, residuals)

    def best(self, max_b: float) -> tuple[np.ndarray, float]:
        """Return the best factors under a Gaussian prior, and their loss with that prior's penalty."""
        centre = np.minimum(hp.USUAL_MIXTURE, [np.inf, max_b])

        def penalised(factors: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = self.loss_and_gradient(factors)
            pull = np.array(hp.MIXTURE_RIDGES) * (factors - centre)
            return loss + pull @ (factors - centre) / 2, gradient + pull

        found = minimize(penalised, centre, jac=True, method="L-BFGS-B", bounds=[(0, None), (0, max_b)], tol=1e-5)
        return found.x, found.fun


def blend(
    rules: tuple[ConstantRule, ...], training: list[Examples], held_out: list[Examples], classifies: bool
) -> tuple[tuple[ConstantRule, ...], list[Examples], list[Examples]]:
    """Return the scaled rules and the examples that allow for them. If the rules do not help, nothing changes."""
    unchanged = (), training, held_out
    if not rules:
        return unchanged
    trained_on = training[0].graph.stated
    training = [part.with_constants(rules, trained_on) for part in training]
    held_out = [part.with_constants(rules, trained_on) for part in held_out]
    # Asking for the members of a class sets them against unlabelled entities, many of which are members too.
    ends = [False] if classifies else [False, True]
    whole = [part.first(hp.BLENDED_QUERIES) for part in training if part.graph is training[0].graph]
    judged = [part for part in whole + held_out if part.asks_head in ends]
    if not judged:
        return unchanged
    mixture = _Mixture(judged)
    alone, loss_alone = mixture.best(max_b=0)
    mixed, loss_mixed = mixture.best(max_b=np.inf)
    if loss_alone - loss_mixed < hp.MIN_GAIN_OF_CONSTANTS:
        return unchanged
    if checked := [part for part in held_out if part.asks_head in ends]:
        validation = _Mixture(checked)
        if validation.loss_and_gradient(mixed)[0] > validation.loss_and_gradient(alone)[0] + hp.MAX_HARM:
            return unchanged

    a, b = mixed.tolist()
    scaled = tuple(
        ConstantRule(test, answer, rounded(b * one), rounded(b * other)) for test, answer, one, other in rules
    )
    training, held_out = (
        [replace(part, teacher=a * part.teacher + b * part.offsets, offsets=b * part.offsets) for part in parts]
        for parts in (training, held_out)
    )
    return scaled, training, held_out
