"""From a rulebook's patterns to the plain Horn rules that people read.

A pattern stands for many bodies. Paths drawn on the graph's own facts show which bodies carry its mass; those
then get one weight each, fitted by the model's own loss, and the ones that add nothing are dropped.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logsumexp

from nsrules.evaluation import candidates, sample_of
from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.graph.queries import NONE, Queries
from nsrules.kernels.bodies import count_paths, padded
from nsrules.predictors.drawing import bodies_of
from nsrules.predictors.horn import Weighted, reverse

if TYPE_CHECKING:
    from nsrules.predictors.rulebook.rulebook import Rulebook

MOST_RULES = 64
_FACTS = 300  # of a relation, each asked both ways
_BODIES_FOR, _BODIES_AGAINST = 96, 64
_RIVALS = 40
_RIVALS_TRACED, _DRAWS = 3, 2
_RIDGE = 0.5
_LEAST_GAIN = 0.3  # in log-likelihood over the sampled queries, for a rule to stay


def distil(rulebook: Rulebook, graph: Graph, relation: int, every_link: bool) -> list[Weighted]:
    """The exceptions, those that take most from near rivals first, then the rules."""
    rng = np.random.default_rng(0)
    facts = sample_of(graph.facts[graph.facts[:, 1] == relation], _FACTS)
    if not len(facts):
        return []
    queries = Queries.from_facts(graph, facts).hiding(graph, every_link=every_link)
    compared, log_counts = _rivals(rulebook, graph, queries, rng)
    votes = _vote(rulebook, graph, queries, compared[:, : 1 + _RIVALS_TRACED], rng)

    ranked = votes[0].most_common(_BODIES_FOR) + votes[1].most_common(_BODIES_AGAINST)
    bodies = [body for body in dict.fromkeys(body for body, _ in ranked) if body != (relation,)]
    if not bodies:
        return []
    paths = np.empty((*compared.shape, len(bodies)), np.float32)
    for half, walked in enumerate([bodies, [reverse(graph, body) for body in bodies]]):
        rows = slice(half * len(facts), (half + 1) * len(facts))
        paths[rows] = count_paths(
            graph, queries[rows], padded(walked), compared[rows], rulebook.no_return, rulebook.widest
        )

    features = np.log2(1 + paths)
    kept, weights = _select(features, log_counts, np.array([[body in side for body in bodies] for side in votes]))
    taken_from_rivals = -weights * features[:, 1:6, kept].mean(axis=(0, 1))
    rounded = weights.round(3).tolist()
    return [Weighted(bodies[kept[i]], rounded[i], rounded[i]) for i in np.argsort(-taken_from_rivals, kind="stable")]


def _rivals(rulebook: Rulebook, graph: Graph, queries: Queries, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Entities [B, C], the answer first, and log(how many each stands for). NONE stands for those out of reach."""
    # Rivals are ranked without the exceptions, so that those whom an exception rules out are among them.
    sections = {asked: rulebook.section(asked) for asked in np.unique(queries.relations).tolist()}
    for asked, section in sections.items():
        sections[asked] = replace(section, rules=tuple(rule for rule in section.rules if rule.weight > 0))
    entities, counts = np.full((len(queries), _RIVALS + 2), NONE), np.zeros((len(queries), _RIVALS + 2))
    entities[:, 0], counts[:, 0] = queries.answers, 1
    for row, scores in candidates(replace(rulebook, sections=sections).score, graph, graph, queries):
        scores = scores.listing(scores.others.best(_RIVALS))[0].without(queries.answers[row : row + 1])
        order = np.argsort(-scores.values.astype(np.float32))[: np.count_nonzero(scores.values > -np.inf)]
        # One rival from each band of ranks: bands of one at the top, ever wider below.
        bounds = np.minimum(np.arange(_RIVALS + 1), len(order))
        bounds[1:] = np.maximum(bounds[1:], (len(order) ** (np.arange(1, _RIVALS + 1) / _RIVALS)).round())
        sizes = np.diff(bounds)
        picks = (bounds[:-1] + rng.random(_RIVALS) * sizes).astype(int)
        entities[row, 1:-1][sizes > 0] = scores.entities[order[picks[sizes > 0]]]
        counts[row, 1:] = *sizes, len(graph.entities) - len(scores.entities)
    return entities, np.log(counts + 1e-30)


def _vote(
    rulebook: Rulebook, graph: Graph, queries: Queries, targets: np.ndarray, rng: np.random.Generator
) -> tuple[Counter[Body], Counter[Body]]:
    """Each rule shares its evidence for the answer among drawn paths; each exception, its evidence against rivals."""
    evidence, steps = rulebook.draw(graph, queries, targets.clip(min=0), _DRAWS, rng)  # [B, targets, J]
    evidence[:, 0], evidence[:, 1:] = evidence[:, 0].clip(min=0), evidence[:, 1:].clip(max=0)
    evidence[targets == NONE] = 0
    felt = np.nonzero(np.abs(evidence) > 0.05)
    bodies = bodies_of(steps[felt].reshape(-1, *steps.shape[-2:]))
    asks_head = (queries.relations[felt[0]] >= len(graph.relations)).repeat(_DRAWS).tolist()
    votes: tuple[Counter[Body], Counter[Body]] = Counter(), Counter()  # for, against
    for body, backwards, share in zip(bodies, asks_head, evidence[felt].repeat(_DRAWS).tolist(), strict=True):
        if body is not None:
            votes[share < 0][reverse(graph, body) if backwards else body] += abs(share)
    return votes


def horn_loss(features: np.ndarray, log_counts: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the softmax loss of candidate 0 with a ridge penalty, and the shares [B, C], for features [B, C, M]."""
    flat = features.reshape(-1, len(weights))
    scores = (flat @ weights.astype(features.dtype)).reshape(log_counts.shape) + log_counts
    log_shares = scores - logsumexp(scores, axis=1, keepdims=True)
    shares = np.exp(log_shares.clip(min=-40), dtype=features.dtype)
    return _RIDGE / 2 * weights @ weights - log_shares[:, 0].sum(), shares


def horn_derivatives(features: np.ndarray, shares: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient [M] and the Hessian [M, M] of `horn_loss`, given the shares that it found."""
    means = np.einsum("bc,bcm->bm", shares, features)
    gradient = means.sum(axis=0) - features[:, 0].sum(axis=0) + _RIDGE * weights
    centred = ((features - means[:, None]) * np.sqrt(shares)[..., None]).reshape(-1, len(weights))
    return gradient, centred.T @ centred + _RIDGE * np.eye(len(weights))


def _fit(features: np.ndarray, log_counts: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Minimise `horn_loss` by Newton's method, from `weights`. Return them and the Hessian."""
    loss, shares = horn_loss(features, log_counts, weights)
    for _ in range(30):
        gradient, hessian = horn_derivatives(features, shares, weights)
        step = np.linalg.solve(hessian, gradient)
        step /= max(1, np.abs(step).max() / 3)
        for _ in range(12):
            new_loss, new_shares = horn_loss(features, log_counts, weights - step)
            if new_loss <= loss:
                break
            step /= 2
        gained, loss, shares, weights = loss - new_loss, new_loss, new_shares, weights - step
        if gained < 0.1:
            break
    return weights, hessian


def _select(features: np.ndarray, log_counts: np.ndarray, voted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bodies to keep and their weights: fit, drop the least useful, and fit again.

    voted [2, M] says which bodies the rulebook uses for a fact and which against: only those signs may stay.
    """
    at_answers, at_rivals = (features[:, 0] > 0).sum(axis=0), (features[:, 1:3] > 0).mean(axis=1).sum(axis=0)
    # A minus sign must mean what a reader takes it for, and not merely offset an overlapping rule.
    may_favour, may_oppose = voted[0] & (at_answers > 0), voted[1] & (at_answers < at_rivals / 2)
    kept, weights = np.arange(features.shape[2]), np.zeros(features.shape[2])
    while len(kept):
        weights, hessian = _fit(features[..., kept], log_counts, weights)
        misleading = ~np.where(weights > 0, may_favour[kept], may_oppose[kept])
        inverse, alive = np.linalg.inv(hessian), np.ones(len(kept), bool)
        while alive.any() and (alive.sum() > 0.6 * len(kept) or alive.all()):
            gains = np.where(alive, np.where(misleading, -1, weights**2 / (2 * inverse.diagonal() + 1e-30)), np.inf)
            worst = gains.argmin()
            if gains[worst] >= _LEAST_GAIN and alive.sum() <= MOST_RULES:
                break
            # The others take over what they can (optimal brain surgeon).
            pivot = inverse[worst] / inverse[worst, worst]
            weights, inverse = weights - weights[worst] * pivot, inverse - np.outer(inverse[worst], pivot)
            alive[worst] = False
        if alive.all():
            break
        kept, weights = kept[alive], weights[alive]
    return kept, weights
