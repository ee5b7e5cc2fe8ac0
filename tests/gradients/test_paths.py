"""Scores against an enumeration of paths, which borrows nothing from the code that it judges."""

import itertools
import math

import numpy as np
import pytest
import torch
from helpers import (
    BACKENDS,
    NEEDS_KERNELS,
    VARIANTS,
    controllers_of,
    dense,
    graph_of,
    hidden_facts,
    parameters_of,
    reference_queries,
    twins,
)

from nsrules import Queries

ENTITIES, RELATIONS = 5, 2
ROW = torch.tensor([0])  # each module is built for the one relation that it is asked


def path_mass(facts, source, steps, damping=0.0, no_return=False, widest=None, factors=None):
    """[N] Σ over paths of Π attention × edge value. `factors` [T, N] weigh the entity that each step ends on."""
    edges = [*facts, *((t, r + RELATIONS, h) for h, r, t in facts)]
    mass = np.zeros(ENTITIES)

    if factors is None:
        factors = np.ones((len(steps), ENTITIES))

    def extend(at, weight, done):
        if done == len(steps):
            mass[at] += weight
            return
        extend(at, weight * steps[done][-1] * factors[done, at], done + 1)
        for h, k, t in edges:
            leaving = sum(e[:2] == (h, k) for e in edges)
            if h == at and not (no_return and t == source) and leaving <= (widest or leaving):
                degrees = leaving * sum(e[1:] == (k, t) for e in edges)
                extend(t, weight * steps[done][k] * degrees**-damping * factors[done, t], done + 1)

    extend(source, 1.0, 0)
    return mass


def drum(module, facts, source):
    masses = [path_mass(facts, source, a) for a in module.attention(ROW)[0][0].numpy()]
    return sum(mass / mass.sum() if module.normalize else mass for mass in masses)


def neural_lp(module, facts, source):
    """A path takes any of the steps, and is divided by the total of each step that it takes."""

    def recalled(a, b, totals):
        """[N] the mass of all paths over the steps that have `totals`, as the next row of `b` reads them."""
        mass = np.zeros(ENTITIES)
        for used in itertools.product([False, True], repeat=len(totals)):
            steps = list(itertools.compress(range(len(totals)), used))
            reads = zip([*steps, len(totals)], [0, *(t + 1 for t in steps)], strict=True)
            weight = math.prod(b[t, earlier] for t, earlier in reads) / math.prod(totals[t] for t in steps)
            mass += weight * path_mass(facts, source, a[steps])
        return mass

    scores = np.zeros(ENTITIES)
    for a, b in zip(*(part[0].numpy() for part in module.attention(ROW)), strict=True):
        totals = []
        for step in a:
            before = recalled(a, b, totals)
            total = sum(before[x] * path_mass(facts, x, [step]).sum() for x in range(ENTITIES))
            totals.append(total if module.normalize and total else 1.0)
        scores += recalled(a, b, totals)
    return scores


def signed_drum(module, facts, source):
    weights = module.weights(ROW)
    columns = list(range(2 * RELATIONS))  # of each operator; those outside a vocabulary share the one after it
    if module.vocabulary is not None:
        named = module.vocabulary[0].tolist()
        columns = [named.index(k) if k in named else len(named) for k in columns]
    counts = np.zeros((2 * RELATIONS, ENTITIES))
    for head, relation, tail in facts:
        counts[relation, head] += 1
        counts[RELATIONS + relation, tail] += 1

    for_having, for_degree = weights.prior[0].numpy()[:, columns]
    scores = for_having @ (counts > 0) + for_degree @ np.log(1 + counts)
    scores[source] += weights.itself.item()
    for j in range(module.shape.rank):
        steps = weights.attention[0, j].numpy()[:, [*columns, -1]]
        conditions = weights.conditions[0, j].numpy()[:, columns]
        factors = np.exp(conditions @ (counts > 0)) if len(conditions) else None
        mass = path_mass(facts, source, steps, module.damping, module.no_return, module.widest, factors)
        scores += weights.weight[0, j].item() * np.log(1 + weights.gain[0, j].item() * mass)
    return scores


ENUMERATIONS = {"Drum": drum, "NeuralLP": neural_lp, "SignedDrum": signed_drum}
MODELS = [
    *VARIANTS,
    ("NeuralLP", {"normalize": True, "stay": True}),
    ("NeuralLP", {"normalize": False, "stay": False}),
    ("SignedDrum", {"damping": 0.3, "no_return": False, "widest": 1}),
]


def cases(kind, options, backend):
    """Yield a module, its twin, a graph, a query and its enumerated scores, for each controller at each length."""
    rng = np.random.default_rng(0)
    for controller, length in itertools.product(controllers_of(kind), [1, 2, 3]):
        drawn = rng.integers(0, [ENTITIES, RELATIONS, ENTITIES], (rng.integers(1, 13), 3))
        facts = list(map(tuple, drawn.tolist()))
        backwards, every_link = rng.integers(0, 2, 2)
        graph = graph_of(facts, ENTITIES, RELATIONS)
        query = Queries.from_facts(graph, drawn[:1])[[backwards]].hiding(graph, every_link=every_link)
        hidden = {fact for fact in facts if {*fact[::2]} == {*facts[0][::2]}} if every_link else {facts[0]}
        assert hidden_facts(graph, query, 0) == hidden

        module, twin = twins(kind, controller, options, graph, query, length, 2, backend)
        yield module, twin, graph, query, [ENUMERATIONS[kind](module, sorted(set(facts) - hidden), query.sources[0])]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind, options", MODELS)
@torch.no_grad()
def test_scores_equal_the_sum_over_paths(kind, options, backend):
    for module, twin, graph, query, expected in cases(kind, options, backend[0]):
        by_hand = twin.scores(parameters_of(module), reference_queries(graph, query))
        np.testing.assert_allclose(by_hand, expected, atol=1e-12)
        np.testing.assert_allclose(module.to(backend[1])(graph, query).cpu(), expected, atol=1e-12)


@NEEDS_KERNELS
@pytest.mark.parametrize("kind, options", MODELS)
@torch.no_grad()
def test_a_saved_modules_scores_equal_the_sum_over_paths(kind, options):
    from nsrules.learners.drum.training import to_attention
    from nsrules.learners.signed_drum.to_rulebook import whole_rulebook

    for module, _, graph, query, expected in cases(kind, options, "sparse"):
        saved = whole_rulebook(module, graph) if kind == "SignedDrum" else to_attention(module)
        np.testing.assert_allclose(dense(saved.score(graph, query)), expected, atol=1e-12)
