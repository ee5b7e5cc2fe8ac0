"""Deciding how much a relation's rules with constants add to its teacher.

The best mixture, a × the teacher's score + b × their summed weights, becomes the new teacher. The rules are scaled by
b and then stay fixed, so that the path rules are fitted to what they leave unexplained.

Between a few classes, the regression's intercepts matter as much as its weights. Without them, the rules would favour
one class for every entity, and the best b would be far too small. So there they are kept, as rules without a body.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from nsrules.graph import Graph
from nsrules.graph.premises import IsEntity
from nsrules.graph.queries import Queries
from nsrules.learners.plain_rules.constants import ConstantIndex
from nsrules.learners.plain_rules.fit import hyperparameters as hp
from nsrules.learners.plain_rules.fit.conversion import rounded, scaled
from nsrules.learners.plain_rules.fit.examples import Examples
from nsrules.learners.plain_rules.rules import ConstantRule, Family, Rule

_MAX_INTERCEPTS_SHARE = 0.2  # of a relation's rules


class Blend(NamedTuple):
    """The scaled rules with constants, and the examples that have their sums as offsets."""

    rules: tuple[ConstantRule, ...]
    training: list[Examples]
    held_out: list[Examples]
    intercepts: tuple[Family, ...] = ()  # at most one family, whose scores are part of the offsets


class _Mixture:
    """The summed loss of the true answers of some examples, as a function of (a, b)."""

    def __init__(self, parts: Sequence[Examples]) -> None:
        self.scores = np.concatenate([[part.teacher, part.offsets] for part in parts], axis=1, dtype=float)
        self.log_counts = np.concatenate([part.log_counts for part in parts])
        self.targets = np.concatenate([part.true_targets() for part in parts])
        self.sizes = np.concatenate([np.diff(part.starts) for part in parts])
        self.starts = self.sizes.cumsum() - self.sizes

    def loss_and_gradient(self, factors: np.ndarray) -> tuple[float, np.ndarray]:
        scores = np.einsum("k,kc->c", factors, self.scores)  # `einsum` rounds alike on any number of threads
        logits = scores + self.log_counts
        peaks = np.maximum.reduceat(logits, self.starts)
        powers = np.exp(logits - peaks.repeat(self.sizes))
        totals = np.add.reduceat(powers, self.starts)
        residuals = powers / totals.repeat(self.sizes) - self.targets
        loss = np.sum(peaks + np.log(totals)) - np.sum(self.targets * scores)
        return loss, np.einsum("kc,c->k", self.scores, residuals)

    def best(self, max_b: float) -> tuple[np.ndarray, float]:
        """Return the best factors under a Gaussian prior, and their loss with that prior's penalty."""
        centre = np.minimum(hp.USUAL_MIXTURE, [np.inf, max_b])

        def penalised(factors: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = self.loss_and_gradient(factors)
            pull = np.array(hp.MIXTURE_RIDGES) * (factors - centre)
            return loss + pull @ (factors - centre) / 2, gradient + pull

        found = minimize(penalised, centre, jac=True, method="L-BFGS-B", bounds=[(0, None), (0, max_b)], tol=1e-5)
        return found.x, found.fun


def _mean_sums(graph: Graph, rules: tuple[ConstantRule, ...], labels: np.ndarray) -> np.ndarray:
    """Return [N] the summed weights of the rules for each class, averaged over the heads of the `labels` [F, 3]."""
    index = ConstantIndex.of(graph, rules)
    heads, relations, tails = labels.T
    means = np.zeros(len(graph.entities))
    for tail in np.unique(tails).tolist():
        means[tail] = index.sums_at_answers(Queries.ask(heads, relations, np.full(len(heads), tail)), False).mean()
    return means


def _with_added(part: Examples, by_tail: np.ndarray) -> Examples:
    """Add to the offset of each cell the value [N] of its tail. Where heads are asked for, that changes no ranking."""
    if part.asks_head:
        return part
    return replace(part, offsets=part.offsets + by_tail[part.entities].astype(np.float32))


def _intercept_family(graph: Graph, classes: np.ndarray, intercepts: np.ndarray) -> Family:
    """Return the rules `r(X, c)` that add the positive `intercepts` to the scores, as weight × log(1 + gain)."""
    weight = rounded(intercepts.max() / 2)  # so that the gains are in the range that a later refit allows
    rules = [
        Rule((), rounded(gain), (IsEntity(1, graph.entities[tail]),))
        for tail, gain in zip(classes.tolist(), np.expm1(intercepts / weight).tolist(), strict=True)
    ]
    return Family(weight, tuple(rules))


def blend(
    rules: tuple[ConstantRule, ...],
    training: list[Examples],
    held_out: list[Examples],
    labels: np.ndarray | None,
    max_rules: int,
) -> Blend:
    """Scale the rules, and add them to the examples' teacher. If they do not help, they are dropped.

    `labels` [F, 3] are the relation's facts if it sorts its heads into classes. Intercepts count towards `max_rules`.
    """
    without_rules = Blend((), training, held_out)
    if not rules:
        return without_rules
    graph = training[0].graph
    classifies = labels is not None
    if labels is not None and len(np.unique(labels[:, 2])) > _MAX_INTERCEPTS_SHARE * max_rules:
        labels = None  # with many classes each intercept is small, and the prior can stand in for it
    means = np.zeros(len(graph.entities)) if labels is None else _mean_sums(graph, rules, labels)
    training, held_out = (
        [_with_added(part.with_constants(rules, graph.stated), -means) for part in parts]
        for parts in (training, held_out)
    )
    # Asking for the members of a class sets them against unlabelled entities, many of which are members too.
    fitted, checked = (
        [
            part.first(hp.BLENDED_QUERIES)
            for part in parts
            if part.graph is graph and not (classifies and part.asks_head)
        ]
        for parts in (training, held_out)
    )
    if not fitted:
        return without_rules

    mixture = _Mixture(fitted + checked)
    alone, loss_alone = mixture.best(max_b=0)
    mixed, loss_mixed = mixture.best(max_b=np.inf)
    if loss_alone - loss_mixed < hp.NOISE_OF_CONSTANTS:
        return without_rules
    if checked:
        held_out_loss = _Mixture(checked).loss_and_gradient
        if held_out_loss(mixed)[0] > held_out_loss(alone)[0] + hp.NOISE_OF_CONSTANTS:
            return without_rules

    a, b = mixed.tolist()
    training, held_out = (
        [replace(part, teacher=a * part.teacher + b * part.offsets, offsets=b * part.offsets) for part in parts]
        for parts in (training, held_out)
    )
    if labels is None:
        return Blend(scaled(rules, b), training, held_out)

    # An average head scores the logarithm of each class's size, plus a constant by which every class outweighs all
    # other entities together. The prior then needs no term for either, which would not carry over to another graph.
    classes, sizes = np.unique(labels[:, 2], return_counts=True)
    intercepts = np.log(sizes) - b * means[classes]
    intercepts += 2 * np.log(len(graph.entities)) - intercepts.min()
    averages = np.zeros_like(means)
    averages[classes] = intercepts + b * means[classes]
    training, held_out = ([_with_added(part, averages) for part in parts] for parts in (training, held_out))
    return Blend(scaled(rules, b), training, held_out, (_intercept_family(graph, classes, intercepts),))
