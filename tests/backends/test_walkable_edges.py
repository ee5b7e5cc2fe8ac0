"""Every backend walks the same edges, at the same values: those of a graph that never held the hidden facts."""

from importlib.util import find_spec
from unittest import mock

import numpy as np
import torch
from helpers import graph_of, reference_queries
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nsrules import Queries
from nsrules.backends.fused import FusedWalk
from nsrules.backends.sparse import SparseWalk
from nsrules.backends.states import DenseState
from nsrules.graph.paths import Paths, QueryView
from nsrules.kernels.chains.workspace import Workspace
from nsrules.neural.signed_drum import Weights

ENTITIES, RELATIONS = 4, 2
OPERATORS = 2 * RELATIONS
CPU = torch.device("cpu")
entities = st.integers(0, ENTITIES - 1)
facts = st.lists(st.tuples(entities, st.integers(0, RELATIONS - 1), entities), min_size=3, max_size=14)
two_steps = st.builds(Paths, st.just(2), st.sampled_from([0.0, 0.5]), st.booleans(), st.sampled_from([None, 1, 2]))


def by_query_view(graph, query, paths):
    """[2R, N, N] the value of each edge."""
    edges, values = QueryView(graph, query).walkable(np.arange(len(graph.keys)), paths)
    sources, operators, targets = graph.edge(edges)
    matrices = np.zeros((OPERATORS, ENTITIES, ENTITIES))
    matrices[operators, sources, targets] = values
    return matrices


def by_hops(walk_type, graph, query, paths, device):
    """[2R, N, N] from one hop, with a chain for each operator and entity to start from."""
    walk = walk_type(graph, query, paths, torch.float64, device)
    operators, starts = np.divmod(np.arange(OPERATORS * ENTITIES), ENTITIES)
    state = walk.tensor(np.eye(ENTITIES)[:, None, starts])
    attention = walk.tensor(np.eye(OPERATORS + 1)[:, None, operators])
    return walk.hop(DenseState(state), attention).dense().cpu().numpy().T.reshape(OPERATORS, ENTITIES, ENTITIES)


def by_listing(graph, query, paths):
    """[K, N, N] from the edges that a hop is given, from a state with mass at every entity."""
    matrices = np.zeros((OPERATORS + 1, ENTITIES, ENTITIES))

    def note_edges(edges, mass, attention):
        ids = edges.sources.numpy(), edges.operators.numpy(), edges.targets.numpy()
        sources, operators, targets = ids
        listed = graph.find_edges(*ids)[operators != graph.stay]
        assert not np.isin(listed, query.hidden_fans(graph).edges).any()  # not even with the value 0
        np.add.at(matrices, (operators, sources, targets), edges.values.numpy())
        return edges.combine(mass)

    walk = SparseWalk(graph, query, paths, torch.float64, CPU, own_hop=note_edges)
    walk.hop(DenseState(torch.ones(ENTITIES, 1, 1)), torch.ones(OPERATORS + 1, 1, 1))
    return matrices


def by_kernels(graph, query, paths, attention):
    """[N] the mass after two steps. The kernels show no single hop."""
    walk = FusedWalk(graph, query, paths, torch.float64, CPU)
    one = walk.tensor([[1.0]])
    no_conditions = walk.tensor(np.zeros((1, 1, 0, OPERATORS)))
    no_prior = walk.tensor(np.zeros((1, 2, OPERATORS)))
    weights = Weights(walk.tensor(attention[None, None]), one, one, no_conditions, no_prior, walk.tensor([0.0]))
    return walk.signed_evidence(weights, walk.index([0]), None)[0].expm1().numpy()


@settings(max_examples=20)
@given(facts=facts, paths=two_steps, backwards=st.booleans(), every_link=st.booleans())
@example([(0, 0, 0), (0, 1, 0), (0, 0, 1), (2, 0, 0)], Paths(2, 0.5, False, 1), False, True)
@example([(0, 0, 1), (0, 0, 2), (1, 1, 0), (2, 0, 1), (1, 0, 3)], Paths(2, 0.5, True, 1), False, True)
def test_every_backend_walks_the_same_edges(facts, paths, backwards, every_link):
    graph = graph_of(facts, ENTITIES, RELATIONS)
    query = Queries.from_facts(graph, np.array(facts[:1]))[[int(backwards)]].hiding(graph, every_link=every_link)
    (plain,) = reference_queries(graph, query)
    expected = plain.operators(paths.damping, paths.no_return, paths.widest)

    np.testing.assert_allclose(by_query_view(graph, query, paths), expected[:-1])
    np.testing.assert_allclose(by_hops(SparseWalk, graph, query, paths, CPU), expected[:-1])
    np.testing.assert_allclose(by_listing(graph, query, paths), expected)
    if find_spec("triton"):
        from nsrules.backends.fused_cuda import TritonWalk

        device = torch.device("cuda") if torch.cuda.is_available() else CPU
        np.testing.assert_allclose(by_hops(TritonWalk, graph, query, paths, device), expected[:-1])

    attention = np.random.default_rng(0).random((2, OPERATORS + 1))
    first, second = np.tensordot(attention, expected, axes=1)
    for has_dense_last_hop in (False, True):
        with mock.patch.object(Workspace, "fills_the_graph", return_value=has_dense_last_hop):
            np.testing.assert_allclose(by_kernels(graph, query, paths, attention), plain.start() @ first @ second)
