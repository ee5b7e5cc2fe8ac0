"""Time the Triton hop, and compare its memory traffic with the GPU's bandwidth."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import nsrules
from bench.baseline import BATCH
from bench.measuring import report
from nsrules.backends.states import DenseState
from nsrules.graph.paths import Paths

RANK = 8  # so a state has 1,024 columns


def _seconds(job: Callable[[], Any]) -> float:
    from triton.testing import do_bench  # clears the GPU's cache before each run

    return do_bench(job, return_mode="median") / 1000


def hop_seconds(data: str) -> float:
    """Time one hop, forward and backward, from a state with mass everywhere."""
    from nsrules.backends.fused_cuda import TritonWalk  # imports Triton

    graph = nsrules.load_data(data).train_graph
    device = torch.device("cuda")
    facts = graph.facts[np.random.default_rng(0).integers(len(graph.facts), size=BATCH // 2)]
    queries = nsrules.Queries.from_facts(graph, facts).hiding(graph)
    walk = TritonWalk(graph, queries, Paths(1), torch.float32, device)
    state = torch.rand(len(graph.entities), BATCH, RANK, device=device, requires_grad=True)
    attention = torch.rand(graph.operator_count, BATCH, RANK, device=device, requires_grad=True)
    upstream = torch.rand_like(state)
    return _seconds(
        lambda: torch.autograd.grad(walk.hop(DenseState(state), attention).dense(), (state, attention), upstream)
    )


def hop_bytes(data: str) -> tuple[int, int]:
    """Return the minimum bytes that a hop's three sums must move, and the bytes requested including cache hits."""
    graph = nsrules.load_data(data).train_graph
    row_bytes = 4 * BATCH * RANK
    edge_count = len(graph.keys) + len(graph.entities)  # each entity has a loop for the step that stays
    edge_bytes = 3 * 16 * edge_count  # each sum reads three ids and a value
    each_row_once = 3 * (2 * len(graph.entities) + graph.stay) * row_bytes
    two_rows_per_edge = 3 * 2 * edge_count * row_bytes
    return edge_bytes + each_row_once, edge_bytes + two_rows_per_edge


def bandwidth() -> float:
    """Measure the bytes read and written per second when copying one gigabyte."""
    source, copy = torch.empty(2, 2**28, device="cuda")
    return 2 * source.nbytes / _seconds(lambda: copy.copy_(source))


def report_hop_traffic(data: str, seconds: float) -> None:
    """Print the `seconds` of a hop on a graph, and the fraction of the GPU's bandwidth that it reaches."""
    report(f"{data}: one dense hop and its gradients", f"{1000 * seconds:.2f} ms")
    copying = bandwidth()
    report("the GPU's bandwidth, copying", f"{copying / 1e9:,.0f} GB/s")
    for what, moved in zip(("least traffic", "traffic, with what caches serve"), hop_bytes(data), strict=True):
        report(f"the hop's {what}", f"{moved / seconds / 1e9:,.0f} GB/s", moved / seconds / copying)
