"""Scores against an enumeration of paths, which borrows nothing from the code that it judges."""

import itertools
import math

import numpy as np
import pytest
import torch
from helpers import BACKENDS, dense, graph_of, hidden_facts, parameters_of, reference_queries, twins
from hypothesis import given
from hypothesis import strategies as st

from nsrules import Queries
from nsrules.training.attention import to_attention

ENTITIES, RELATIONS = 5, 2
entities = st.integers(0, ENTITIES - 1)
facts = st.lists(st.tuples(entities, st.integers(0, RELATIONS - 1), entities), min_size=1, max_size=10)


def path_mass(facts, source, steps, damping=0.0, no_return=False, widest=None):
    """[N] Σ over paths of Π attention × edge value."""
    edges = [*facts, *((t, r + RELATIONS, h) for h, r, t in facts)]
    mass = np.zeros(ENTITIES)

    def extend(at, weight, steps):
        if not len(steps):
            mass[at] += weight
            return
        extend(at, weight * steps[0][-1], steps[1:])
        for h, k, t in edges:
            leaving = sum(e[:2] == (h, k) for e in edges)
            if h == at and not (no_return and t == source) and leaving <= (widest or leaving):
                degrees = leaving * sum(e[1:] == (k, t) for e in edges)
                extend(t, weight * steps[0][k] * degrees**-damping, steps[1:])

    extend(source, 1.0, steps)
    return mass


def drum(module, facts, source):
    masses = [path_mass(facts, source, a) for a in module.attention(torch.tensor([0]))[0][0].numpy()]
    return sum(mass / mass.sum() if module.normalize else mass for mass in masses)


def neural_lp(module, facts, source):
    total = 0
    for a, b in zip(*(part[0].numpy() for part in module.attention(torch.tensor([0]))), strict=True):
        for used in itertools.product([False, True], repeat=len(a)):  # the steps that a path takes
            steps = [t for t in range(len(a)) if used[t]]
            recalled = math.prod(
                b[t, earlier] for t, earlier in zip([*steps, len(a)], [0, *(t + 1 for t in steps)], strict=True)
            )
            total = total + recalled * path_mass(facts, source, a[steps])
    return total


def signed_drum(module, facts, source):
    row = torch.tensor([0])
    a, prior = module.step_logits(row)[0].softmax(-1).numpy(), module.prior_weights(row)[0].numpy()
    scores = module.itself[0].item() * (np.arange(ENTITIES) == source)
    for steps, w, c in zip(a, module.weight[0].numpy(), module.log_gain[0].exp().numpy(), strict=True):
        scores += w * np.log(1 + c * path_mass(facts, source, steps, module.damping, module.no_return, module.widest))
    for y, k in itertools.product(range(ENTITIES), range(2 * RELATIONS)):
        count = sum(r == k % RELATIONS and y == (h if k < RELATIONS else t) for h, r, t in facts)
        scores[y] += prior[k] * (count > 0) + prior[2 * RELATIONS + k] * math.log(1 + count)
    return scores


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "kind, options, enumerate_paths",
    [
        ("Drum", {"normalize": False}, drum),
        ("Drum", {"normalize": True}, drum),
        ("NeuralLP", {"normalize": False, "stay": False}, neural_lp),
        ("SignedDrum", {"damping": 0.5, "no_return": True}, signed_drum),
        ("SignedDrum", {"damping": 0.3, "no_return": False, "widest": 1}, signed_drum),
    ],
)
@given(facts=facts, length=st.integers(1, 3), backwards=st.booleans(), every_link=st.booleans())
@torch.no_grad()
def test_scores_equal_the_sum_over_paths(kind, options, enumerate_paths, backend, facts, length, backwards, every_link):
    graph = graph_of(facts, ENTITIES, RELATIONS)
    query = Queries.from_facts(graph, np.array(facts[:1]))[[int(backwards)]].hiding(graph, every_link=every_link)
    hidden = {fact for fact in facts if {*fact[::2]} == {*facts[0][::2]}} if every_link else {facts[0]}
    assert hidden_facts(graph, query, 0) == hidden

    module, twin = twins(kind, "table", options, graph, query, length, 2, backend[0])
    expected = [enumerate_paths(module, sorted(set(facts) - hidden), query.sources[0])]
    np.testing.assert_allclose(
        twin.scores(parameters_of(module), reference_queries(graph, query)), expected, atol=1e-12
    )
    np.testing.assert_allclose(module.to(backend[1])(graph, query).cpu(), expected, atol=1e-12)
    if kind != "SignedDrum":
        np.testing.assert_allclose(dense(to_attention(module).score(graph, query)), expected, atol=1e-12)
