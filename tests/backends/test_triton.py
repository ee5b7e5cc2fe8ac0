"""The Triton kernels: on a GPU where there is one, and otherwise in Triton's interpreter."""

import os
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

pytest.importorskip("triton")
from nsrules.backends import fused_cuda

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.mark.parametrize(
    "paths, dtype, chains",
    [
        (Paths(1), torch.float32, 19),
        (Paths(1, 0.5, True), torch.float64, 3),
        (Paths(1, 0.3, widest=2), torch.float64, 1),
    ],
)
def test_a_hop_and_its_gradients_equal_the_sparse_backends(paths, dtype, chains, monkeypatch):
    monkeypatch.setattr(fused_cuda, "PIECE", 9)  # so that hubs are shared among programs, at an awkward size
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda t, *shape, **more: t.new_full(shape, 12345, **more))
    small, asked = random_case(1)
    graph = graph_of(np.r_[small.facts, [[e, 1, 2] for e in range(8, 20)]], 21, 3)
    queries = Queries.ask(asked.sources, asked.relations + (asked.relations >= 2), asked.answers)
    queries = queries.hiding(graph, every_link=True)
    torch.manual_seed(0)
    state, attention, upstream = (
        torch.rand(rows, len(queries), chains, dtype=dtype).to(DEVICE).requires_grad_() for rows in (21, 7, 21)
    )
    results = []
    for kind in (SparseWalk, fused_cuda.TritonWalk):
        out = kind(graph, queries, paths, dtype, DEVICE).hop(DenseState(state), attention).dense()
        results.append([out, *torch.autograd.grad(out, (state, attention), upstream)])
    torch.testing.assert_close(*results)


def test_second_derivatives_are_refused():
    graph = graph_of([(0, 0, 1), (0, 0, 2), (1, 0, 2)], 3, 1)
    queries = Queries.ask(0, 0, 2).hiding(graph)
    torch.manual_seed(0)
    inputs, vectors = (tuple(torch.rand(2, 3, 1, 2, dtype=torch.float64).to(DEVICE)) for _ in range(2))
    walk = fused_cuda.TritonWalk(graph, queries, Paths(1, 0.5), torch.float64, DEVICE)
    with pytest.raises(InputError, match='second derivatives.*backend="sparse"'):
        vhp(lambda state, attention: walk.along_edges(state, attention[:2]).sum(), inputs, vectors)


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


def test_no_program_sums_more_than_a_piece_and_every_edge_is_summed_once():
    sizes = np.array([0, 3, 1_000_000, fused_cuda.PIECE, 0, fused_cuda.PIECE + 1])
    pieces, joins = fused_cuda.cut_into_pieces(sizes)
    assert (pieces[:, 1] - pieces[:, 0]).max() == fused_cuda.PIECE
    assert len(set(pieces[:, 2])) == len(pieces)  # no two write one row
    sums = np.bincount(pieces[:, 2], pieces[:, 1] - pieces[:, 0])
    for first, last, row in joins:
        sums[row] = sums[first:last].sum()
    assert sums[: len(sizes)].tolist() == sizes.tolist()


COMPILE = """
import sys
import triton
from triton.backends.compiler import GPUTarget
from nsrules.backends.triton_kernels import join_pieces, sum_pieces

for real in ("*fp32", "*fp64"):
    for kernel in (sum_pieces, join_pieces):
        constants = dict(zip(kernel.arg_names[-2:], map(int, sys.argv[1:])))
        types = dict.fromkeys(["values", "left", "right", "out", "rescalings"], real)
        types |= dict.fromkeys(constants, "constexpr")
        types |= dict.fromkeys(["relation_count", "chains", "width"], "i32")
        signature = {name: types.get(name, "*i32") for name in kernel.arg_names}
        source = triton.compiler.ASTSource(kernel, signature, constants)
        code = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm
        print(".target sm_90" in code["ptx"], "atom." in code["ptx"], len(code["cubin"]) > 1000)
"""


def test_the_kernels_compile_for_sm_90_without_atomics(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    sizes = str(fused_cuda.EDGE_BLOCK), str(fused_cuda.COLUMN_BLOCK)  # passed, so that torch is not imported
    done = subprocess.run([sys.executable, "-c", COMPILE, *sizes], env=environment, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["True False True"] * 4, done.stderr


def test_on_cuda_the_kernels_run_only_when_asked_for(monkeypatch):
    cuda = torch.device("cuda")
    assert backends.walk_class("auto", cuda) is SparseWalk
    assert backends.walk_class("fused", cuda) is fused_cuda.TritonWalk
    monkeypatch.setattr(backends, "find_spec", lambda _: None)
    with pytest.raises(InputError, match="with Triton installed"):
        backends.walk_class("fused", cuda)
