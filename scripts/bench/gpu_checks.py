"""Everything that needs a GPU, in one run: the CUDA tests, the training script, and the speed of each backend."""

import json
import math
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch

import nsrules
from bench.baseline import BATCH, RANK, baseline_speed
from bench.gpu_bandwidth import report_hop_traffic
from bench.measuring import report
from nsrules.backends.choice import choose_backend, choose_device
from nsrules.neural import Drum, SignedDrum

GRAPHS = ("wn18rr", "fb15k-237", "umls")  # walks reach little of the first, and all of the last
LENGTH = 3
_ROOT = Path(__file__).parents[2]
_MAX_SOLVED_LOSS = 0.01  # rank 2 ends at a loss of 0.0024, and rank 1 cannot get below 5.5
_WARM_UP_STEPS = 2  # upload the graph, and compile the kernels
_MIN_STEPS = 5


class Variant(NamedTuple):
    """A configuration of backend and device to time."""

    name: str
    backend: str
    device: str
    dense_seconds: float | None = None  # overrides the cost of a dense hop, so that `sparse` never or always uses one


def _variants(device: str, with_triton: bool) -> list[Variant]:
    variants = [
        Variant("sparse", "sparse", device),
        Variant("sparse, frontier only", "sparse", device, dense_seconds=math.inf),
        Variant("sparse, dense only", "sparse", device, dense_seconds=0.0),
    ]
    if with_triton:
        variants.append(Variant("Triton kernels", "fused", "cuda"))
    return [*variants, Variant("CPU kernels", "fused", "cpu")]


def _tests_pass(device: str) -> bool:
    """Run the tests that are named after the device, and those of the Triton kernels."""
    chosen = "cuda or triton or walks_the_same_edges" if device == "cuda" else "frontier and cpu"
    # One process is enough for one GPU.
    command = [sys.executable, "-m", "pytest", "--numprocesses", "0", "-q", "-k", chosen]
    return subprocess.run(command, cwd=_ROOT).returncode == 0


def _script_passes(device: str, backend: str) -> bool:
    """Run `train_drum.py --rank 2`, which must separate the two rules."""
    options = ["--rank", "2", "--device", device, "--backend", backend]
    command = [sys.executable, str(_ROOT / "scripts" / "train_drum.py"), *options, "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    loss = json.loads(done.stdout)["loss"] if done.returncode == 0 else math.nan
    report(f"train_drum.py {' '.join(options)}", f"loss {loss:.4f}")
    return loss < _MAX_SOLVED_LOSS


def _speed(graph: nsrules.Graph, model: str, variant: Variant, seconds: float) -> float:
    """Return the training queries per second after warm-up, with the table controller."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    model_class, rank = (Drum, RANK) if model == "DRUM" else (SignedDrum, 8)
    module = model_class(len(graph.relations), LENGTH, rank, "table", backend=variant.backend).to(variant.device)
    optimizer = torch.optim.Adam(module.parameters(), 0.01, fused=True)
    queries = nsrules.Queries.from_facts(graph, graph.facts)

    def step() -> float:
        began = time.perf_counter()
        batch = queries[rng.integers(len(queries), size=BATCH)].hiding(graph)
        optimizer.zero_grad()
        loss = module.loss(graph, batch).mean()
        loss.backward()
        optimizer.step()
        loss.item()  # waits for a GPU
        return time.perf_counter() - began

    forced = mock.patch("nsrules.backends.sparse.dense_seconds", return_value=variant.dense_seconds)
    with nullcontext() if variant.dense_seconds is None else forced:
        for _ in range(_WARM_UP_STEPS):
            step()
        times: list[float] = []
        while len(times) < _MIN_STEPS or sum(times) < seconds:
            times.append(step())
    return BATCH * len(times) / sum(times)


def _report_speed(what: str, measure: Callable[[], float], baseline: float = 0.0) -> float:
    """Print and return a speed, or 0 if the GPU runs out of memory. The baseline needs about 30 GB on FB15k-237."""
    try:
        speed = measure()
    except torch.OutOfMemoryError:
        report(what, "out of memory")
        return 0.0
    report(what, f"{speed:,.0f} queries/s", speed / baseline if baseline else None)
    return speed


def _time_variants(name: str, device: str, variants: list[Variant], seconds: float) -> None:
    """Print each variant's speed on a graph, DRUM's speed-up over the baseline, and the fastest variant."""
    graph = nsrules.load_data(name).train_graph
    baseline = _report_speed(f"{name}: baseline, fastest step", partial(baseline_speed, name, LENGTH, device))
    for model, reference in (("DRUM", baseline), ("signed DRUM", 0.0)):
        speeds = {}
        for variant in variants:
            measure = partial(_speed, graph, model, variant, seconds)
            speeds[variant.name] = _report_speed(f"{name}: {model}, {variant.name}", measure, reference)
        report(f"{name}: {model}, the fastest", max(speeds, key=speeds.__getitem__))


def check_and_time(device: str, graphs: Sequence[str], seconds: float) -> bool:
    """Run every check on the `device`, time each variant for `seconds`, and return whether all checks passed."""
    chosen = choose_device(device)
    where = torch.cuda.get_device_name() if device == "cuda" else "the CPU"
    print(f"PyTorch {torch.__version__} on {where}, where `auto` is {choose_backend('auto', chosen)}", flush=True)
    checks = {"the tests": _tests_pass(device)}
    for backend in ("sparse", "fused"):
        checks[f"train_drum.py on {backend}"] = _script_passes(device, backend)
    for check, has_passed in checks.items():
        report(check, "passed" if has_passed else "FAILED")

    print(f"\nTraining at length {LENGTH}, {BATCH} queries a batch", flush=True)
    with_triton = device == "cuda" and checks["train_drum.py on fused"]  # a crash would stop the other timings
    for name in graphs:
        _time_variants(name, device, _variants(device, with_triton), seconds)
    if with_triton:
        report_hop_traffic(graphs[0])
    return all(checks.values())
