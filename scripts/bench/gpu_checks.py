"""All that needs a GPU, in one run: the CUDA tests, the training script, and each way to walk beside the baseline."""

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
from bench.gpu_bandwidth import say_hop_traffic
from bench.measuring import say
from nsrules.backends.choice import choose_backend, choose_device
from nsrules.neural import Drum, SignedDrum

GRAPHS = ("wn18rr", "fb15k-237", "umls")  # walks reach little of the first, and fill the last at once
LENGTH = 3
_ROOT = Path(__file__).parents[2]
_SOLVED = 0.01  # rank 2 ends at a loss of 0.0024, and rank 1 cannot go under 5.5
_WARM_STEPS = 2  # upload the graph, and compile the kernels
_LEAST_STEPS = 5


class Way(NamedTuple):
    """A way to walk."""

    name: str
    backend: str
    device: str
    dense_seconds: float | None = None  # what `sparse` is told that a dense hop costs, so that it never or always turns


def _ways(device: str, with_triton: bool) -> list[Way]:
    ways = [
        Way("sparse", "sparse", device),
        Way("sparse, frontier only", "sparse", device, dense_seconds=math.inf),
        Way("sparse, dense only", "sparse", device, dense_seconds=0.0),
    ]
    if with_triton:
        ways.append(Way("Triton kernels", "fused", "cuda"))
    return [*ways, Way("CPU kernels", "fused", "cpu")]


def _tests_pass(device: str) -> bool:
    """Run the tests whose names hold the device's, and those of the Triton kernels."""
    chosen = "cuda or triton or walks_the_same_edges" if device == "cuda" else "frontier and cpu"
    # One process is enough for one card.
    command = [sys.executable, "-m", "pytest", "--numprocesses", "0", "-q", "-k", chosen]
    return subprocess.run(command, cwd=_ROOT).returncode == 0


def _script_passes(device: str, backend: str) -> bool:
    """Run `train_drum.py --rank 2`, which must separate the two rules."""
    options = ["--rank", "2", "--device", device, "--backend", backend]
    command = [sys.executable, str(_ROOT / "scripts" / "train_drum.py"), *options, "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    loss = json.loads(done.stdout)["loss"] if done.returncode == 0 else math.nan
    say(f"train_drum.py {' '.join(options)}", f"loss {loss:.4f}")
    return loss < _SOLVED


def _speed(graph: nsrules.Graph, model: str, way: Way, seconds: float) -> float:
    """Return the training queries a second over all steps but the first few, with the table controller."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    model_class, rank = (Drum, RANK) if model == "DRUM" else (SignedDrum, 8)
    module = model_class(len(graph.relations), LENGTH, rank, "table", backend=way.backend).to(way.device)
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

    forced = mock.patch("nsrules.backends.sparse.dense_seconds", return_value=way.dense_seconds)
    with nullcontext() if way.dense_seconds is None else forced:
        for _ in range(_WARM_STEPS):
            step()
        times: list[float] = []
        while len(times) < _LEAST_STEPS or sum(times) < seconds:
            times.append(step())
    return BATCH * len(times) / sum(times)


def _say_speed(what: str, measure: Callable[[], float], baseline: float = 0.0) -> float:
    """Print and return a speed, which is 0 if the card is too small. The baseline needs some 30 GB on FB15k-237."""
    try:
        speed = measure()
    except torch.OutOfMemoryError:
        say(what, "out of memory")
        return 0.0
    say(what, f"{speed:,.0f} queries/s", speed / baseline if baseline else None)
    return speed


def _time_ways(name: str, device: str, ways: list[Way], seconds: float) -> None:
    """Print each way's speed on a graph, with DRUM's ratio to the baseline, and which way wins."""
    graph = nsrules.load_data(name).train_graph
    baseline = _say_speed(f"{name}: baseline, fastest step", partial(baseline_speed, name, LENGTH, device))
    for model, beside in (("DRUM", baseline), ("signed DRUM", 0.0)):
        speeds = {}
        for way in ways:
            measure = partial(_speed, graph, model, way, seconds)
            speeds[way.name] = _say_speed(f"{name}: {model}, {way.name}", measure, beside)
        say(f"{name}: {model}, the fastest", max(speeds, key=speeds.__getitem__))


def check_and_time(device: str, graphs: Sequence[str], seconds: float) -> bool:
    """Run every check on the `device`, time each way for so many `seconds`, and tell whether all checks passed."""
    chosen = choose_device(device)
    where = torch.cuda.get_device_name() if device == "cuda" else "the CPU"
    print(f"PyTorch {torch.__version__} on {where}, where `auto` is {choose_backend('auto', chosen)}", flush=True)
    checks = {"the tests": _tests_pass(device)}
    for backend in ("sparse", "fused"):
        checks[f"train_drum.py on {backend}"] = _script_passes(device, backend)
    for check, has_passed in checks.items():
        say(check, "passed" if has_passed else "FAILED")

    print(f"\nTraining at length {LENGTH}, {BATCH} queries a batch", flush=True)
    with_triton = device == "cuda" and checks["train_drum.py on fused"]  # or they would stop the other timings
    for name in graphs:
        _time_ways(name, device, _ways(device, with_triton), seconds)
    if with_triton:
        say_hop_traffic(graphs[0])
    return all(checks.values())
