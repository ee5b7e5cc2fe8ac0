"""The worked cases on the academic graph, as regression tests for both implementations."""

import math

import numpy as np
import pytest
import torch
from helpers import NEEDS_KERNELS, reference_queries

from nsrules import Queries, neural, reference
from nsrules.data import academic
from nsrules.graph.paths import replay
from nsrules.learners.drum.heaviest_bodies import heaviest_bodies
from nsrules.learners.drum.recipes import attention_arrays
from nsrules.predictors.automaton import Automaton
from nsrules.worked_cases.chains import case_queries

FLOOR = 4 * math.log(4)
DATA = academic()
GRAPH = DATA.train_graph
DOWN = GRAPH.relations.find("advises")
UP = GRAPH.inverse(DOWN)
ALICE, BOB, CAROL, DAVE, ERIN = GRAPH.entities.encode(["alice", "bob", "carol", "dave", "erin"])
# `auto` is the kernels, or without Numba the sparse backend. The last test shows that the two take the same steps.
implementations = pytest.mark.parametrize("implementation", ["auto", "numpy"])


def train_with_torch(backend, kind, case, rank, options, epochs=3000):
    """Twenty starts at once: each is a query relation with its own logits."""
    one, starts = case_queries(GRAPH, case), np.arange(20)
    queries = Queries.ask(np.tile(one.sources, 20), starts.repeat(len(one)), np.tile(one.answers, 20))
    torch.manual_seed(0)
    module = getattr(neural, kind)(5, 2, rank, "table", backend=backend, asked=starts, **options).double()
    module.controller.logits.shared = None
    walk = module.begin(GRAPH, queries)
    parameters = list(module.parameters())
    losses = []
    for _ in range(epochs):  # plain gradient descent, without the overhead of a torch optimiser
        loss = module.loss_of(walk).view(20, -1).sum(1)
        for parameter, gradient in zip(parameters, torch.autograd.grad(loss.sum(), parameters), strict=True):
            parameter.data.sub_(gradient, alpha=0.5)
        losses.append(loss.detach().numpy())
    scores = module(GRAPH, queries).detach().numpy().reshape(20, len(one), -1)
    return np.array(losses).T, scores, attention_arrays(module)


def train_with_numpy(kind, case, rank, options):
    queries = reference_queries(GRAPH, case_queries(GRAPH, case))
    twin = getattr(reference, kind)(reference.Table((rank, 2, 11)), asked=[11], **options)
    parameters = {"controller.logits.own": np.random.default_rng(0).normal(0, 0.1, (1, rank * 22))}
    if kind == "NeuralLP":
        parameters["memory"] = np.zeros((1, rank, 3, 3))
    losses = reference.descend(twin, parameters, queries, 0.5, 3000)
    a = reference.steps.softmax(parameters["controller.logits.own"].reshape(1, rank, 2, 11))
    b = reference.steps.softmax(np.where(np.tri(3), parameters["memory"], -np.inf)) if kind == "NeuralLP" else None
    return np.array([losses]), twin.scores(parameters, queries)[None], (a, b)


def train(implementation, kind, case, rank, **options):
    """Losses [starts, epochs], scores [starts, queries, N], and each start's bodies of weight 0.01 or more."""
    if implementation == "numpy":
        losses, scores, (a, b) = train_with_numpy(kind, case, rank, options)
    else:
        losses, scores, (a, b) = train_with_torch(implementation, kind, case, rank, options)
    automata = (Automaton.of(a[start], None if b is None else b[start]) for start in range(len(a)))
    found = (heaviest_bodies(automaton, GRAPH, np.arange(13), 8) for automaton in automata)
    return losses, scores, [{body: weight for body, weight in bodies.items() if weight >= 0.01} for bodies in found]


@implementations
def test_neural_lp_recovers_grand_advisor(implementation):
    losses, _, rules = train(implementation, "NeuralLP", "grandAdvisor", 1, normalize=False, stay=True)
    np.testing.assert_allclose(losses[:, -1], 0.002, atol=2e-4)
    assert rules == [{(DOWN, DOWN): pytest.approx(0.999, abs=5e-4)}] * len(rules)
    (body,) = rules[0]
    assert [replay(GRAPH, body, x) for x in (ALICE, BOB)] == [{CAROL}, {ERIN}]
    assert [replay(DATA.known, body, x) for x in (ALICE, BOB)] == [{CAROL, DAVE}, {ERIN}]


@implementations
def test_rank_one_approaches_the_floor_and_entangles_four_bodies(implementation):
    losses, scores, rules = train(implementation, "Drum", "acadLine", 1, normalize=False)
    assert losses.min() > FLOOR
    np.testing.assert_allclose(losses[:, -1], 5.5474, atol=1e-4)
    quarter = pytest.approx(0.25, abs=5e-4)
    assert rules == [{(a, b): quarter for a in (DOWN, UP) for b in (DOWN, UP)}] * len(rules)
    np.testing.assert_allclose(scores[:, 1, [BOB, ERIN]] - [0.5, 0.25], 0, atol=1e-3)


@implementations
def test_rank_two_separates_the_rules(implementation):
    losses, scores, rules = train(implementation, "Drum", "acadLine", 2, normalize=False)
    np.testing.assert_allclose(losses[:, -1], 0.0024, atol=1e-4)
    assert rules == [dict.fromkeys([(DOWN, DOWN), (UP, UP)], pytest.approx(0.999, abs=1e-3))] * len(rules)
    queries = case_queries(GRAPH, "acadLine")
    assert ((scores > 0.2) == np.eye(13, dtype=bool)[queries.answers]).all()
    for source, answer in zip(queries.sources, queries.answers, strict=True):
        assert set().union(*(replay(GRAPH, body, source) for body in rules[0])) == {answer}


@implementations
def test_normalisation_moves_the_stall(implementation):
    losses, _, _ = train(implementation, "Drum", "acadLine", 1, normalize=True)
    np.testing.assert_allclose(losses[:, -1], 3.5848, atol=2e-4)


@NEEDS_KERNELS
@pytest.mark.parametrize(
    "kind, case, rank, options",
    [
        ("NeuralLP", "grandAdvisor", 1, {"normalize": False, "stay": True}),
        ("Drum", "acadLine", 1, {"normalize": False}),
        ("Drum", "acadLine", 2, {"normalize": False}),
        ("Drum", "acadLine", 1, {"normalize": True}),
    ],
)
def test_sparse_descends_as_the_kernels_do(kind, case, rank, options):
    sparse, fused = (train_with_torch(backend, kind, case, rank, options, 200)[0] for backend in ("sparse", "fused"))
    np.testing.assert_allclose(sparse, fused, rtol=0, atol=1e-8)
