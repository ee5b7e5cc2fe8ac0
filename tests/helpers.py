"""Small graphs, and each PyTorch model beside its NumPy twin."""

from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from nsrules import Graph, Queries, neural, reference
from nsrules.data import academic
from nsrules.graph.names import Names
from nsrules.learners.signed_drum.pruning import InitialPruning
from nsrules.neural.tables import ParameterTable

NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
HAS_KERNELS = find_spec("numba") is not None
NEEDS_KERNELS = pytest.mark.skipif(not HAS_KERNELS, reason="the CPU kernels need numba")
BACKENDS = [
    pytest.param(("sparse", "cpu"), id="sparse-cpu"),
    pytest.param(("fused", "cpu"), id="fused-cpu", marks=NEEDS_KERNELS),
    pytest.param(("sparse", "cuda"), id="sparse-cuda", marks=NEEDS_CUDA),
    pytest.param(("fused", "cuda"), id="fused-cuda", marks=NEEDS_CUDA),
]
VARIANTS = [
    ("Drum", {"normalize": True}),
    ("Drum", {"normalize": False}),
    ("NeuralLP", {"normalize": True, "stay": False}),
    ("NeuralLP", {"normalize": False, "stay": True}),
    ("SignedDrum", {"damping": 0.5, "no_return": True, "conditions": True}),
    ("SignedDrum", {"damping": 0.0, "no_return": False, "widest": 1, "focus": 0.3}),
]


def write_triples(path, triples):
    path.write_text("".join("\t".join(triple) + "\n" for triple in triples), encoding="utf-8")
    return path


def named(data, split):
    return [data.known.named(fact) for fact in getattr(data, split)]


def dense(scores):
    return np.array([row.dense() for row in scores])


def graph_of(facts, entities, relations):
    return Graph(
        Names("entity", [f"e{i}" for i in range(entities)]),
        Names("relation", [f"r{i}" for i in range(relations)]),
        facts,
    )


def academic_case():
    data = academic()
    graph = data.train_graph
    return graph, Queries.from_facts(graph, np.r_[data.train[[0, 5]], data.test[:1]]).hiding(graph)


def random_case(seed):
    """Entity 7 is isolated, 0 has self-loops, and three facts link 1 and 2. Odd seeds hide every link of a pair."""
    rng = np.random.default_rng(seed)
    awkward = [[0, 0, 0], [0, 1, 0], [1, 0, 2], [1, 1, 2], [2, 0, 1], [1, 0, 3], [4, 0, 2], [0, 0, 5]]
    graph = graph_of(np.r_[awkward, rng.integers(0, [7, 2, 7], (8, 3))], 8, 2)
    asked = np.array([[0, 0, 0], [0, 3, 0], [1, 0, 2], [2, 3, 1], [3, 1, 7], [7, 2, 3], rng.integers(0, [7, 4, 7])])
    return graph, Queries.ask(*asked.T).hiding(graph, every_link=seed % 2 == 1)


def hidden_facts(graph, queries, b):
    return {graph.as_fact(queries.sources[b], k, queries.answers[b]) for k in queries.hidden[b] if k >= 0}


def reference_queries(graph, queries):
    sizes = len(graph.entities), len(graph.relations)
    return [
        reference.make_query(graph.facts.tolist(), *sizes, *query, hidden_facts(graph, queries, b))
        for b, query in enumerate(zip(queries.sources, queries.relations, queries.answers, strict=True))
    ]


def parameters_of(module):
    return {name: value.detach().cpu().numpy().copy() for name, value in module.named_parameters()}


CONTROLLERS = {
    "table": "table",
    "factorised": partial(neural.TableController, factors=2),
    "lstm": partial(neural.LstmController, hidden=2),
    "bilstm": partial(neural.BiLstmController, hidden=2),
    "pruned": "table",
    "vocabulary": "table",
    "pruned-vocabulary": "table",
}


def controllers_of(kind):
    controllers = ["table", "factorised", "lstm", "bilstm"]
    if kind == "SignedDrum":
        controllers += ["pruned", "vocabulary", "pruned-vocabulary"]
    return controllers


def twins(kind, controller, options, graph, queries, length, rank, backend="sparse"):
    """A float64 module with random parameters, and its NumPy twin."""
    torch.manual_seed(0)
    asked = np.unique(queries.relations)
    if "vocabulary" in controller:
        options = {**options, "vocabulary": np.c_[asked, graph.inverse(asked)]}
    module = getattr(neural, kind)(
        len(graph.relations), length, rank, CONTROLLERS[controller], backend=backend, asked=asked, **options
    )
    twin_controller = reference.Table((rank, length, module.shape.operators))
    if "lstm" in controller:
        twin_controller = reference.Lstm(rank, length, controller == "bilstm", memory=kind == "NeuralLP")
    if kind == "SignedDrum":
        options = {**options, "stay_bias": module.stay_bias}
        options["conditions"] = reference.Table((rank, -1), "conditions") if options.get("conditions") else None
        if controller == "factorised":
            module.prior = ParameterTable(len(asked), (2 * graph.stay,), 1.0, factors=2)
        if "pruned" in controller:
            tables = InitialPruning(module, 3, 5, 3).apply()
            tables[0].shrink(2, None, fixed=1)
            tables[1].shrink(3, None)
            twin_controller, prior, *conditions = (
                reference.PrunedTable(table.width, table.kept.numpy(), table.alive.numpy(), name)
                for table, name in zip(tables, ["controller", "prior", "conditions"], strict=False)
            )
            options.update(prior=prior, conditions=next(iter(conditions), None), stay_bias=0.0)
    with torch.no_grad():
        for parameter in module.double().parameters():
            parameter.normal_(std=0.8)
    return module, getattr(reference, kind)(twin_controller, asked=asked.tolist(), **options)


def assert_agree(module, twin, graph, queries, rivals=None):
    """Scores, loss and every gradient are the same in a module and in its NumPy twin."""
    parameters = parameters_of(module)
    twin_queries = reference_queries(graph, queries)
    if rivals is not None:
        for b, query in enumerate(twin_queries):
            counts = np.bincount(rivals.entities[b], rivals.counts[b], len(graph.entities))
            twin_queries[b] = replace(query, counts=counts)
    twin_loss, twin_gradients = twin.loss_and_gradients(parameters, twin_queries)
    loss = module.loss(graph, queries).sum()
    loss.backward()
    close = {"rtol": 0, "atol": 1e-10}
    np.testing.assert_allclose(module(graph, queries).detach().cpu(), twin.scores(parameters, twin_queries), **close)
    np.testing.assert_allclose(loss.item(), twin_loss, **close)
    assert any(np.abs(gradient).max() > 1e-4 for name, gradient in twin_gradients.items() if "controller" in name)
    for name, parameter in module.named_parameters():
        gradient = 0 if parameter.grad is None else parameter.grad.cpu()  # one step needs no recurrent weights
        np.testing.assert_allclose(gradient, twin_gradients[name], err_msg=name, **close)
