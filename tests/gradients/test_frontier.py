"""The `sparse` backend by listed edges and by dense states. Left to itself, it would choose a mix of the two."""

import gc
import itertools
import math
import weakref
from collections import Counter
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import NEEDS_CUDA, NEEDS_KERNELS, VARIANTS, assert_agree, graph_of, random_case, reference_queries, twins
from torch import func
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nsrules import InputError, Queries
from nsrules.backends import hop_costs, sparse
from nsrules.backends.states import DenseState, FrontierState
from nsrules.neural import Drum, NeuralLP, SignedDrum
from nsrules.neural.tables import ParameterTable

each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
each_model = pytest.mark.parametrize("kind, options", VARIANTS[::2])


@pytest.fixture
def listed(monkeypatch):
    monkeypatch.setattr(sparse, "dense_seconds", lambda *_: math.inf)


@pytest.fixture(params=["listed", "dense", "listed once"])
def each_way(request, monkeypatch):
    def fills_the_graph(walk, state):
        has_moved = len(state.frontier) > len(walk.queries)
        return {"listed": False, "dense": True, "listed once": has_moved}[request.param]

    monkeypatch.setattr(sparse.SparseWalk, "_fills_the_graph", fills_the_graph)


def ring(entities):
    graph = graph_of([(e, e % 2, (e + 1) % entities) for e in range(entities)], entities, 2)
    return graph, Queries.from_facts(graph, graph.facts[:4]).hiding(graph)


@each_device
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("kind, options", VARIANTS)
def test_each_way_agrees_with_numpy(kind, options, seed, device, each_way, monkeypatch):
    monkeypatch.setattr(sparse, "_MAX_MESSAGES_PER_BLOCK", 100)  # so that later hops take one chain at a time
    graph, queries = random_case(seed)
    module, twin = twins(kind, "table", options, graph, queries, 3, 2)
    assert_agree(module.to(device), twin, graph, queries)


def test_the_softmax_by_groups_agrees_where_answers_are_out_of_reach_or_scores_are_huge(listed):
    graph = graph_of([(0, 0, e) for e in range(1, 5)] + [(5, 1, 6), (7, 1, 8)], 11, 2)
    queries = Queries.ask([0, 0, 5, 9], [0, 0, 1, 0], [1, 6, 8, 9]).hiding(graph)
    module, twin = twins("SignedDrum", "table", {"widest": 2}, graph, queries, 1, 2)  # the cut keeps 0 from 2, 3 and 4
    assert_agree(module, twin, graph, queries)
    for parameter in (module.weight, module.prior.own):
        parameter.data *= 1000
    scores = module(graph, queries).detach()
    scores[queries.other_answers(graph)] = -torch.inf
    expected = -scores.log_softmax(1)[range(4), queries.answers]
    torch.testing.assert_close(module.loss(graph, queries), expected)


def test_a_dense_state_that_an_equation_makes_is_still_walked_with_the_weights():
    graph, queries = random_case(1)
    walk = Drum(2).begin(graph, queries, torch.rand(graph.fact_count))
    attention = torch.rand(5, len(queries), 3)
    state = walk.hop(walk.start(3), attention)
    from_dense = walk.hop(DenseState(state.dense()), attention)
    torch.testing.assert_close(from_dense.dense(), walk.hop(state, attention).dense())


def test_a_walk_turns_dense_only_where_it_fills_the_graph_or_that_is_tiny(monkeypatch):
    def states(graph, queries):
        walk = Drum(2, backend="sparse").begin(graph, queries)
        state = walk.start(3)
        return [type(state := walk.hop(state, torch.ones(5, len(queries), 3))) for _ in range(2)]

    full = graph_of(list(itertools.product(range(60), [0], range(60))), 60, 2)
    assert states(*ring(200)) == [FrontierState, FrontierState]
    assert states(full, Queries.ask(0, 0)) == [FrontierState, DenseState]
    monkeypatch.setattr(sparse, "MIN_SECONDS_SAVED", hop_costs.MIN_SECONDS_SAVED)
    assert states(*ring(200)) == [DenseState, DenseState]
    assert states(*ring(20_000)) == [FrontierState, FrontierState]


class Watch(TorchDispatchMode):
    """Notes the largest tensor, and the operations for which a GPU's host would wait: those that read its numbers."""

    def __init__(self):
        super().__init__()
        self.waits = Counter()
        self.largest = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        waits = bool({torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & set(operation.tags))
        if operation.overloadpacket in (torch.ops.aten.index, torch.ops.aten.index_put, torch.ops.aten.index_put_):
            waits = any(index is not None and index.dtype == torch.bool for index in arguments[1])
        if waits and "output_size" not in (options or {}):
            self.waits[operation.overloadpacket.__name__] += 1
        result = operation(*arguments, **(options or {}))
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and not operation.is_view:
                self.largest = max(self.largest, tensor.numel())
        return result


def watched_step(kind, options, graph, queries, length):
    module, _ = twins(kind, "table", options, graph, queries, length, 2)
    module.loss(graph, queries)  # the graph travels to the device once
    watch = Watch()

    def tolist(tensor, original=torch.Tensor.tolist):
        watch.waits["tolist"] += 1
        return original(tensor)

    # On the CPU, these two read a tensor without any operation that could be watched.
    with mock.patch.multiple(torch.Tensor, tolist=tolist, numpy=None), watch:
        module.loss(graph, queries).sum().backward()
    return watch


@pytest.mark.parametrize("kind, options", VARIANTS)
def test_a_hop_waits_for_the_device_three_times(kind, options):
    for length in (1, 4):
        waits = watched_step(kind, options, *ring(500), length).waits
        last_conditions = int(options.get("conditions", False))  # they count the segments of the last frontier
        assert waits == {"tolist": length + last_conditions, "_local_scalar_dense": length, "_unique2": length}


@each_model
def test_a_step_makes_no_tensor_that_grows_with_the_graph(kind, options):
    small, large = (watched_step(kind, options, *ring(entities), 3).largest for entities in (500, 5000))
    assert small == large


@each_model
def test_a_step_frees_its_lists_without_the_garbage_collector(kind, options, each_way, monkeypatch):
    graph, queries = random_case(1)
    module, _ = twins(kind, "table", options, graph, queries, 2, 2)
    walks = []
    check = sparse.SparseWalk.__post_init__

    def noting(walk):
        walks.append(weakref.ref(walk))
        check(walk)

    monkeypatch.setattr(sparse.SparseWalk, "__post_init__", noting)
    gc.disable()
    try:
        module.loss(graph, queries).sum().backward()
        assert [walk() for walk in walks] == [None]
    finally:
        gc.enable()


@each_model
def test_the_listing_makes_no_tensor_off_the_models_device(kind, options, listed):
    graph, queries = random_case(1)
    module, _ = twins(kind, "table", options, graph, queries, 2, 2)
    weights = torch.ones(graph.fact_count, requires_grad=True)

    class NothingOnMeta(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            result = operation(*arguments, **(options or {}))
            assert not any(getattr(tensor, "is_meta", False) for tensor in tree_leaves(result)), operation
            return result

    with torch.device("meta"), NothingOnMeta():  # a tensor that is made without naming a device lands there
        (module.loss(graph, queries, weights).sum() + module(graph, queries).sum()).backward()
        with pytest.raises(AssertionError, match="zeros"):
            torch.zeros(1)
    assert weights.grad.any()


@each_model
def test_vmap_runs_an_ensemble_and_many_weightings(kind, options, each_way):
    graph, queries = random_case(0)
    module, _ = twins(kind, "table", options, graph, queries, 2, 2)
    tables = torch.randn(2, *module.controller.logits.own.shape, dtype=torch.float64)
    weightings = torch.rand(2, graph.fact_count, dtype=torch.float64)

    def scores(table, weights):
        return func.functional_call(module, {"controller.logits.own": table}, (graph, queries, weights))

    def gradient(weights):
        return func.grad(lambda weights: module.loss(graph, queries, weights).sum())(weights)

    ensemble = func.vmap(scores, in_dims=(0, None))(tables, None)
    torch.testing.assert_close(ensemble, torch.stack([scores(table, None) for table in tables]))
    torch.testing.assert_close(func.vmap(gradient)(weightings), torch.stack(list(map(gradient, weightings))))


@each_device
@each_model
def test_autocast_lowers_the_controllers_precision_and_not_the_walks(kind, options, device, each_way):
    graph, queries = random_case(0)

    def step(controller, enabled):
        module, _ = twins(kind, controller, options, graph, queries, 2, 2)
        if controller == "factorised" and kind == "SignedDrum":
            module.conditions = ParameterTable(len(module.asked), module.conditions.block, 0.5, factors=2, shared=False)
        module.to(device, torch.float32)
        with torch.autocast(device, torch.bfloat16, enabled):
            losses = module.loss(graph, queries)
        losses.sum().backward()
        return torch.cat([losses, *(parameter.grad.flatten() for parameter in module.parameters())])

    torch.testing.assert_close(step("table", True), step("table", False))
    for controller in ("factorised", "lstm"):
        mixed, full = step(controller, True), step(controller, False)
        assert not torch.equal(mixed, full)
        torch.testing.assert_close(mixed, full, rtol=0.05, atol=0.1)


@each_model
@pytest.mark.parametrize("first_use", ["inference mode", "torch.func"])
def test_a_graph_can_be_trained_on_whatever_its_first_use(kind, options, first_use, each_way):
    graph, queries = random_case(0)
    module, twin = twins(kind, "table", options, graph, queries, 2, 2)
    if first_use == "torch.func":
        func.grad(lambda weights: func.functional_call(module, weights, (graph, queries)).sum())(
            dict(module.named_parameters())
        )
    else:
        with torch.inference_mode():
            module(graph, queries)
    assert_agree(module, twin, graph, queries)


@pytest.mark.parametrize("model_class", [Drum, NeuralLP, SignedDrum])
def test_no_queries_and_no_facts_are_no_trouble(model_class):
    graph, queries = random_case(0)
    module = model_class(2, controller="table", backend="sparse")
    assert module(graph, queries[:0]).shape == (0, 8)
    assert module.loss(graph, queries[:0]).shape == (0,)
    assert module.loss(graph_of([], 8, 2), queries).isfinite().all()


class MaxProductDrum(Drum):
    def hop(self, edges, mass, attention):
        return edges.combine(mass * attention * edges.values, "amax")


@each_device
def test_an_own_hop_finds_the_best_path_that_the_query_may_walk(device):
    graph, queries = random_case(1)
    module = MaxProductDrum(2, length=3, rank=1, controller="table", normalize=False).double()
    torch.nn.init.normal_(module.controller.logits.own)
    attention = module.attention(torch.tensor(queries.relations))[0][:, 0].detach().numpy()  # [B, T, K]
    scores = module.to(device)(graph, queries).detach().cpu()
    for query, steps, found in zip(reference_queries(graph, queries), attention, scores, strict=True):
        best = query.start()
        for step in steps:
            best = (step[:, None, None] * best[:, None] * query.operators()).max(axis=(0, 1))
        np.testing.assert_allclose(found, best)


@pytest.mark.parametrize("how", ["sum", "amax", "amin"])
def test_a_lone_message_of_zero_takes_the_whole_gradient(how):
    module = Drum(1, length=1, rank=1, controller="table", normalize=False)
    module.hop = lambda edges, mass, attention: edges.combine(mass * edges.values, how)
    weights = torch.zeros(1, requires_grad=True)
    module(graph_of([(0, 0, 1)], 2, 1), Queries.ask(0, 0), weights)[0, 1].backward()
    assert weights.grad == 1


@pytest.mark.parametrize("function", [torch.sigmoid, torch.log, lambda mass: mass / mass])
def test_a_function_that_would_give_unreached_entities_a_mass_is_refused(function):
    listed = Drum(2, backend="sparse").begin(*ring(200)).start(3)
    for state in (listed, DenseState(listed.dense())):
        torch.testing.assert_close(state.apply(torch.tanh).dense(), state.dense().tanh())
        with pytest.raises(InputError, match="must turn 0 into 0"):
            state.apply(function)


@each_model
def test_a_hop_that_calls_the_built_in_one_changes_nothing(kind, options):
    graph, queries = random_case(1)
    module, twin = twins(kind, "table", options, graph, queries, 3, 2, "auto")
    calls = []
    module.hop = lambda *given: calls.append(1) or type(module).hop(module, *given)
    assert_agree(module, twin, graph, queries)
    assert len(calls) == 6  # three hops for the loss, and three for the scores


@NEEDS_KERNELS
def test_the_kernels_refuse_an_own_hop():
    with pytest.raises(InputError, match='MaxProductDrum has in `hop`.*backend="sparse"'):
        MaxProductDrum(2, controller="table", backend="fused").loss(*random_case(0))


def test_an_own_hop_is_not_saved_and_must_give_the_right_shape():
    graph, queries = random_case(0)
    module = MaxProductDrum(2, controller="table")
    with pytest.raises(InputError, match="overrides hop, but a saved model"):
        module.check_can_be_saved()
    module.hop = lambda edges, mass, attention: mass * attention
    with pytest.raises(InputError, match=r"End it with edges.combine\(messages\)"):
        module(graph, queries)
    module.hop = lambda edges, mass, attention: edges.combine(mass, "max")
    with pytest.raises(InputError, match="\"amax\".* got 'max'"):
        module(graph, queries)
