"""What queries hide, and the ids that must never reach a kernel or a tensor's index."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import BACKENDS, graph_of, random_case, twins

from nsrules import InputError, Queries

each_backend = pytest.mark.parametrize("backend", BACKENDS)
each_model = pytest.mark.parametrize("kind", ["Drum", "SignedDrum"])


@each_backend
@each_model
@pytest.mark.parametrize("every_link", [False, True])
def test_queries_hidden_against_one_graph_hide_the_right_facts_on_another(kind, backend, every_link):
    whole, queries = random_case(0)
    thinned = graph_of([fact for fact in whole.facts.tolist() if fact not in ([1, 0, 2], [0, 0, 0])], 8, 2)
    module, _ = twins(kind, "table", {}, whole, queries, 2, 2, backend[0])
    module.to(backend[1])
    for first, second in [(whole, thinned), (thinned, whole)]:
        stale = queries.hiding(first, every_link=every_link)[:5]
        fresh = queries.hiding(second, every_link=every_link)[:5]
        assert not np.array_equal(stale.hidden, fresh.hidden)
        torch.testing.assert_close(module(second, stale), module(second, fresh))
        torch.testing.assert_close(module.loss(second, pickle.loads(pickle.dumps(stale))), module.loss(second, fresh))


FAULTS = [
    ({"sources": [3]}, "entity id outside 0 to 2"),
    ({"sources": [-1]}, "entity id outside"),
    ({"answers": [3]}, "entity id outside"),
    ({"relations": [4]}, "relation"),
    ({"relations": [-1]}, "relation"),
    ({"hidden": [[4]]}, "operator outside 0 to 3"),
    ({"hidden": [[-2]]}, "operator outside"),
    ({"hidden": [[2]]}, "does not hold"),
    ({"answers": [-1], "hidden": [[1]]}, "does not hold|needs an answer"),
    ({"hidden": [[0, 0]]}, "once"),
    ({"hidden": [[-1, 0]]}, "before any padding"),
    ({"answers": [0], "hidden": [[0, 2]]}, "once"),  # a self-loop, both ways round
    ({"hidden": [[0], [0]]}, "shape"),
]


@pytest.mark.parametrize("fields, message", FAULTS)
def test_bad_ids_are_refused_by_the_check_and_on_every_backend(fields, message):
    graph = graph_of([(0, 0, 0), (0, 0, 1), (0, 1, 1), (0, 0, 2)], 3, 2)
    good = Queries.ask(0, 0, 1).hiding(graph)
    bad = replace(good, **{name: np.array(ids) for name, ids in fields.items()})
    with pytest.raises(InputError, match=message):
        bad.check(graph)
    for backend in ("sparse", "fused"):
        for kind, options in [("Drum", {}), ("NeuralLP", {}), ("SignedDrum", {})]:
            module, _ = twins(kind, "table", options, graph, good, 1, 1, backend)
            for call in (module, module.loss):
                with pytest.raises(InputError, match=message):
                    call(graph, bad)


def test_a_graph_refuses_facts_outside_its_names():
    with pytest.raises(ValueError, match="outside the graph"):
        graph_of([(0, 0, 2)], 2, 1)
