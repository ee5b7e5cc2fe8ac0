"""The Triton hop beside the dense hop of `sparse`, and its traffic beside the card's bandwidth."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import nsrules
from bench.baseline import BATCH, RANK
from bench.measuring import say
from nsrules.backends.choice import walk_class
from nsrules.backends.states import DenseState
from nsrules.backends.walk import HopWalk
from nsrules.graph.paths import Paths


def _seconds(job: Callable[[], Any]) -> float:
    from triton.testing import do_bench  # empties the card's cache before each run

    return do_bench(job, return_mode="median") / 1000


def hop_seconds(data: str, backend: str) -> float:
    """Time one hop, forward and backward, from a state with mass everywhere."""
    graph = nsrules.load_data(data).train_graph
    device = torch.device("cuda")
    facts = graph.facts[np.random.default_rng(0).integers(len(graph.facts), size=BATCH // 2)]
    queries = nsrules.Queries.from_facts(graph, facts).hiding(graph)
    walk_type = walk_class(backend, device)
    assert issubclass(walk_type, HopWalk)
    walk = walk_type(graph, queries, Paths(1), torch.float32, device)
    state = torch.rand(len(graph.entities), BATCH, RANK, device=device, requires_grad=True)
    attention = torch.rand(graph.operator_count, BATCH, RANK, device=device, requires_grad=True)
    upstream = torch.rand_like(state)
    return _seconds(
        lambda: torch.autograd.grad(walk.hop(DenseState(state), attention).dense(), (state, attention), upstream)
    )


def hop_bytes(data: str) -> tuple[int, int]:
    """Count what the three sums must move at the least, and what they ask of the caches and the memory together."""
    graph = nsrules.load_data(data).train_graph
    row_bytes = 4 * BATCH * RANK
    edge_bytes = 3 * 16 * len(graph.keys)  # each sum reads three ids and a value
    each_row_once = 3 * (2 * len(graph.entities) + graph.stay) * row_bytes
    two_rows_an_edge = 3 * 2 * len(graph.keys) * row_bytes
    return edge_bytes + each_row_once, edge_bytes + two_rows_an_edge


def bandwidth() -> float:
    """Measure the bytes read and written a second, in copying a gigabyte."""
    source, copy = torch.empty(2, 2**28, device="cuda")
    return 2 * source.nbytes / _seconds(lambda: copy.copy_(source))


def say_hop_traffic(data: str) -> None:
    """Print both dense hops' times on a graph, and how near the Triton kernels come to the card's bandwidth."""
    slow, fast = (hop_seconds(data, backend) for backend in ("sparse", "fused"))
    say(f"{data}: one dense hop and its gradients, sparse", f"{1000 * slow:.2f} ms")
    say(f"{data}: one dense hop and its gradients, Triton", f"{1000 * fast:.2f} ms", slow / fast)
    copying = bandwidth()
    say("the card's bandwidth, copying", f"{copying / 1e9:,.0f} GB/s")
    for what, moved in zip(("least traffic", "traffic, with what caches serve"), hop_bytes(data), strict=True):
        say(f"the Triton hop's {what}", f"{moved / fast / 1e9:,.0f} GB/s", moved / fast / copying)
