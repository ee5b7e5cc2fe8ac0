"""The Triton kernels: on a GPU where there is one, and otherwise in Triton's interpreter."""

import inspect
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import VARIANTS, assert_agree, graph_of, random_case, twins
from torch.autograd.functional import vhp

from nsrules import InputError, Queries
from nsrules.backends import choice as backends
from nsrules.backends.sparse import SparseWalk
from nsrules.backends.states import DenseState
from nsrules.graph.paths import Paths
from nsrules.neural import SignedDrum

pytest.importorskip("triton")
from nsrules.backends import edge_sums, fused_cuda, slices

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.mark.parametrize("from_the_source", [False, True], ids=["any state", "first hop"])
@pytest.mark.parametrize(
    "paths, dtype, chains",
    [
        (Paths(1), torch.float32, 19),  # two blocks of columns, of which the second is incomplete
        (Paths(1, 0.5, True), torch.float64, 6),
        (Paths(1, 0.3, widest=2), torch.float64, 1),
    ],
)
def test_a_hop_and_its_gradients_equal_the_sparse_backends(paths, dtype, chains, from_the_source, monkeypatch):
    # Hubs are shared among programs, which take several turns, at awkward sizes.
    monkeypatch.setattr(slices, "PIECE", 9)
    monkeypatch.setattr(edge_sums, "RUN_TILES", {"target": (2, 1), "operator": (1, 4)})
    monkeypatch.setattr(edge_sums, "_MAX_PROGRAMS_PER_QUERY", 2)
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda t, *shape, **more: t.new_full(shape, 12345, **more))
    small, asked = random_case(1)
    graph = graph_of(np.r_[small.facts, [[e, 1, 2] for e in range(8, 20)]], 21, 3)
    queries = Queries.ask(asked.sources, asked.relations + (asked.relations >= 2), asked.answers)
    queries = queries.hiding(graph, every_link=True)
    torch.manual_seed(0)
    mass, attention, upstream = (
        torch.rand(rows, len(queries), chains, dtype=dtype).to(DEVICE).requires_grad_() for rows in (21, 7, 21)
    )
    results = []
    for kind in (SparseWalk, fused_cuda.TritonWalk):
        walk = kind(graph, queries, paths, dtype, DEVICE)
        state = walk.start(chains).times(mass[0]) if from_the_source else DenseState(mass)
        out = walk.hop(state, attention).dense()
        results.append([out, *torch.autograd.grad(out, (mass, attention), upstream)])
    torch.testing.assert_close(*results)


def test_a_hidden_fact_leaves_no_rounding_residue():
    graph = graph_of([(0, 0, 1), (0, 0, 2), (0, 0, 3)], 4, 1)
    walk = fused_cuda.TritonWalk(graph, Queries.ask(0, 0, 2).hiding(graph), Paths(3, 0.3), torch.float32, DEVICE)
    state = walk.start(2)
    for _ in range(3):
        state = walk.hop(state, torch.full((3, 1, 2), 1e5 / 3, device=DEVICE))
    assert (state.dense()[:, 0] > 0).all(1).tolist() == [True, True, False, True]
    assert not state.dense()[2].any()


def test_second_derivatives_are_refused():
    graph = graph_of([(0, 0, 1), (0, 0, 2), (1, 0, 2)], 3, 1)
    queries = Queries.ask(0, 0, 2).hiding(graph)
    torch.manual_seed(0)
    inputs, vectors = (tuple(torch.rand(2, 3, 1, 2, dtype=torch.float64).to(DEVICE)) for _ in range(2))
    walk = fused_cuda.TritonWalk(graph, queries, Paths(1, 0.5), torch.float64, DEVICE)
    with pytest.raises(InputError, match='second derivatives.*backend="sparse"'):
        vhp(lambda state, attention: walk.hop(DenseState(state), attention).dense().sum(), inputs, vectors)


def test_torch_func_and_autocast_are_refused(monkeypatch):
    monkeypatch.setattr("nsrules.neural.base.walk_class", lambda *_: fused_cuda.TritonWalk)
    graph, queries = random_case(0)
    module, _ = twins("Drum", "table", {}, graph, queries, 2, 1)
    weights = dict(module.to(DEVICE).named_parameters())
    with pytest.raises(InputError, match='torch.func.*backend="sparse"'):
        torch.func.grad(lambda weights: torch.func.functional_call(module, weights, (graph, queries)).sum())(weights)
    with torch.autocast(DEVICE.type), pytest.raises(InputError, match='autocast.*backend="sparse"'):
        module(graph, queries)


@pytest.mark.parametrize("kind, options", VARIANTS[::2])
def test_each_model_agrees_with_numpy(kind, options, monkeypatch):
    monkeypatch.setattr("nsrules.neural.base.walk_class", lambda *_: fused_cuda.TritonWalk)
    graph, queries = random_case(0)
    module, twin = twins(kind, "table", options, graph, queries, 2, 2)
    assert_agree(module.to(DEVICE), twin, graph, queries)


def test_no_lane_sums_more_than_a_piece_and_every_edge_is_summed_once():
    sizes = np.array([0, 3, 100_000, slices.PIECE, 0, slices.PIECE + 1])
    order = np.random.default_rng(0).permutation(sizes.sum())
    edges, starts, out_rows, joins = slices.slices_of(order, sizes)
    assert np.diff(starts).max() == slices.PIECE and len(edges) < 1.002 * sizes.sum()
    written = out_rows[out_rows >= 0]
    assert sorted([*written, *joins[:, 2]]) == list(range(written.max() + 1))  # every row, and none twice

    row_of_slot = out_rows.reshape(-1, slices.ROWS).repeat(np.diff(starts), axis=0).ravel()
    for first, last, row in joins:
        row_of_slot[(first <= row_of_slot) & (row_of_slot < last)] = row
    is_edge = edges >= 0
    assert sorted(edges[is_edge]) == sorted(order)
    assert (row_of_slot[is_edge] == np.arange(len(sizes)).repeat(sizes)[order.argsort()[edges[is_edge]]]).all()


COMPILE = """
import json, sys
import triton
from triton.backends.compiler import GPUTarget
from nsrules.backends import triton_kernels

for name, types, constants, aligned in json.load(sys.stdin):
    kernel = getattr(triton_kernels, name)
    attributes = {(kernel.arg_names.index(name),): [["tt.divisibility", 16]] for name in aligned}
    source = triton.compiler.ASTSource(kernel, types, constants, attributes)
    code = triton.compile(source, GPUTarget("cuda", 90, 32), {"enable_fp_fusion": True}).asm
    print(json.dumps([code["ttgir"], code["ptx"]]))
"""
TYPES = {torch.float32: "*fp32", torch.float64: "*fp64", torch.int32: "*i32"}


class NotedKernel:
    """Stands for a kernel, and notes for each launch what Triton would compile."""

    def __init__(self, name, launches):
        self.name, self.launches = name, launches
        self.signature = inspect.signature(getattr(edge_sums, name).fn)

    def __getitem__(self, grid):
        return self.launch

    def launch(self, *arguments, enable_fp_fusion, **options):
        types, constants, aligned = {}, {}, []
        for name, value in self.signature.bind(*arguments, **options).arguments.items():
            is_tensor = isinstance(value, torch.Tensor)
            if name.isupper() or value is None or (not is_tensor and value == 1):
                types[name], constants[name] = "constexpr", value
                continue
            types[name] = TYPES[value.dtype] if is_tensor else "i32"
            if (value.data_ptr() if is_tensor else value) % 16 == 0:
                aligned.append(name)
        if [self.name, types, constants, aligned] not in self.launches:
            self.launches.append([self.name, types, constants, aligned])


@pytest.mark.parametrize(
    "dtype, count, rank, widest", [(torch.float32, 128, 8, None), (torch.float64, 5, 1, 3)], ids=["usual", "awkward"]
)
def test_the_kernels_compile_for_sm_90(dtype, count, rank, widest, tmp_path, monkeypatch):
    launches = []
    for name in ("sum_slices", "join_pieces", "sum_runs"):
        monkeypatch.setattr(edge_sums, name, NotedKernel(name, launches))
    monkeypatch.setattr("nsrules.neural.base.walk_class", lambda *_: fused_cuda.TritonWalk)
    graph = graph_of([(0, 0, e) for e in range(200)], 200, 1)
    module = SignedDrum(1, 2, rank, widest=widest).to(dtype)
    module.loss(graph, Queries.from_facts(graph, graph.facts)[:count].hiding(graph)).sum().backward()
    assert len(launches) == 8  # three sums of a hop, two of the first hop, two of the prior, and the join

    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", COMPILE]
    done = subprocess.run(command, input=json.dumps(launches), env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for (name, _, constants, _), line in zip(launches, done.stdout.splitlines(), strict=True):
        layouts, ptx = json.loads(line)
        assert ".target sm_90" in ptx and not re.search(r"\b(atom|red)\.", ptx)
        if name == "sum_slices" and count == 128:
            loop = layouts[layouts.index("scf.while") : layouts.rindex("scf.yield")]
            assert loop.count("tt.load") >= 5 and "convert_layout" not in loop and "bar.sync" not in ptx
            # The two rows, and the factors if there are any, are each one load of four numbers per thread.
            assert ptx[ptx.index("Loop Header") :].count("ld.global.v4") == (3 if constants["HIDES"] else 2)


def test_on_cuda_the_kernels_are_the_default_where_triton_is_installed(monkeypatch):
    cuda = torch.device("cuda")
    monkeypatch.setenv("CC", "cc")
    assert backends.walk_class("auto", cuda) is fused_cuda.TritonWalk
    assert backends.walk_class("sparse", cuda) is SparseWalk
    monkeypatch.setattr(backends, "find_spec", lambda _: None)
    assert backends.walk_class("auto", cuda) is SparseWalk
    with pytest.raises(InputError, match="Triton and a C compiler"):
        backends.walk_class("fused", cuda)
