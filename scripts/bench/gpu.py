"""The Triton hop beside the sparse one, and its traffic beside the card's bandwidth."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import nsrules
from bench.baseline import BATCH, RANK
from nsrules.backends.choice import walk_class
from nsrules.graph.paths import Paths


def _seconds(job: Callable[[], Any]) -> float:
    from triton.testing import do_bench  # empties the card's cache before each run

    return do_bench(job, return_mode="median") / 1000


def hop_seconds(data: Path, backend: str) -> float:
    """Of one hop, forward and backward, from a state with mass everywhere."""
    graph, device = nsrules.load_data(data).train_graph, torch.device("cuda")
    facts = graph.facts[np.random.default_rng(0).integers(len(graph.facts), size=BATCH // 2)]
    queries = nsrules.Queries.from_facts(graph, facts).hiding(graph)
    walk: Any = walk_class(backend, device)(graph, queries, Paths(1), torch.float32, device)
    state, attention, upstream = (
        torch.rand(rows, BATCH, RANK, device=device, requires_grad=True)
        for rows in (len(graph.entities), graph.operator_count, len(graph.entities))
    )
    return _seconds(lambda: torch.autograd.grad(walk.hop(state, attention), (state, attention), upstream))


def hop_bytes(data: Path) -> tuple[int, int]:
    """What the three sums must move at the least, and what they ask of the caches and the memory together."""
    graph, row = nsrules.load_data(data).train_graph, 4 * BATCH * RANK
    edges = 3 * 16 * len(graph.keys)
    return edges + row * (6 * len(graph.entities) + 3 * graph.stay), edges + 3 * 2 * row * len(graph.keys)


def bandwidth() -> float:
    """Bytes read and written a second, in copying a gigabyte."""
    source, copy = torch.empty(2, 2**28, device="cuda")
    return 2 * source.nbytes / _seconds(lambda: copy.copy_(source))
