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

import torch

import nsrules
from bench.baseline import BATCH, RANK, baseline_speed
from bench.gpu_bandwidth import hop_seconds, report_hop_traffic
from bench.measuring import report
from nsrules.backends.choice import choose_backend, choose_device
from nsrules.neural import Drum, SignedDrum
from nsrules.training.batches import batches
from nsrules.training.checkpoints import Checkpoint
from nsrules.training.device import Device
from nsrules.training.task import Task
from nsrules.training.trainer import Trainer
from nsrules.training.training_data import TrainingData, prepare

GRAPHS = ("wn18rr", "fb15k-237", "umls")  # walks reach little of the first, and all of the last
LENGTH = 3
_ROOT = Path(__file__).parents[2]
_MAX_SOLVED_LOSS = 0.01  # rank 2 ends at a loss of 0.0024, and rank 1 cannot get below 5.5
_WARM_UP_STEPS = 3  # upload the graph, compile the kernels, and capture the step
_MODELS = {
    "DRUM": (Drum, RANK, "table"),
    "DRUM, BiLSTM": (Drum, RANK, "bilstm"),
    "signed DRUM": (SignedDrum, 8, "table"),
}
_TRITON = "Triton kernels"
# The floor and the aim on an H100 or H200. The aim of a time is the smaller number.
_TARGETS = {
    f"fb15k-237: signed DRUM, {_TRITON}, queries/s": (25_000, 60_000),
    f"umls: signed DRUM, {_TRITON}, queries/s": (100_000, 250_000),
    f"wn18rr: DRUM, {_TRITON}, over the baseline": (60, 150),
    "wn18rr: one dense hop and its gradients, ms": (0.8, 0.5),
    "fb15k-237: one dense hop and its gradients, ms": (1.4, 0.8),
    "train_drum.py on fused, s": (10, 6),
}

Figures = dict[str, float]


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
        variants.append(Variant(_TRITON, "fused", "cuda"))
    return [*variants, Variant("CPU kernels", "fused", "cpu")]


def _tests_pass(device: str) -> bool:
    """Run the tests that are named after the device, and those of the Triton kernels."""
    chosen = "cuda or triton or walks_the_same_edges" if device == "cuda" else "frontier and cpu"
    # One process is enough for one GPU.
    command = [sys.executable, "-m", "pytest", "--numprocesses", "0", "-q", "-k", chosen]
    return subprocess.run(command, cwd=_ROOT).returncode == 0


def _script_passes(device: str, backend: str, figures: Figures) -> bool:
    """Run `train_drum.py --rank 2`, which must separate the two rules."""
    options = ["--rank", "2", "--device", device, "--backend", backend]
    command = [sys.executable, str(_ROOT / "scripts" / "train_drum.py"), *options, "--json"]
    began = time.monotonic()
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    seconds = figures[f"train_drum.py on {backend}, s"] = time.monotonic() - began
    loss = json.loads(done.stdout)["loss"] if done.returncode == 0 else math.nan
    report(f"train_drum.py {' '.join(options)}", f"loss {loss:.4f}, {seconds:.1f} s")
    return loss < _MAX_SOLVED_LOSS


def _speed(data: TrainingData, model: str, variant: Variant, seconds: float) -> float:
    """Return the queries per second of `learn`'s training loop after warm-up, without clipping, penalty or dropout."""
    torch.manual_seed(0)
    task = Task.of(data, Checkpoint(), Device(variant.device, variant.backend))
    model_class, rank, controller = _MODELS[model]
    module = model_class(len(data.graph.relations), LENGTH, rank, controller, backend=variant.backend)
    forced = mock.patch("nsrules.backends.sparse.dense_seconds", return_value=variant.dense_seconds)
    with task.device.own_torch_state(), nullcontext() if variant.dense_seconds is None else forced:
        trainer = Trainer(task, module, batches(data.graph, data.queries, data.hiding, BATCH, seed=0), BATCH)
        optimizer = torch.optim.Adam(module.parameters(), 0.001, fused=True)
        trainer.train(optimizer, _WARM_UP_STEPS)
        if variant.name == _TRITON and not trainer.replays_steps:
            report(f"{model}, {_TRITON}", "eager, not replayed")
        clock = task.clock
        queries_before, seconds_before = clock.train_queries, clock.train_seconds
        trainer.train(optimizer, sys.maxsize, deadline=clock.elapsed() + seconds)
    return (clock.train_queries - queries_before) / (clock.train_seconds - seconds_before)


def _report_speed(what: str, measure: Callable[[], float], baseline: float = 0.0) -> float:
    """Print and return a speed, or 0 if the GPU runs out of memory. The baseline needs about 30 GB on FB15k-237."""
    try:
        speed = measure()
    except torch.OutOfMemoryError:
        report(what, "out of memory")
        return 0.0
    report(what, f"{speed:,.0f} queries/s", speed / baseline if baseline else None)
    return speed


def _time_variants(name: str, device: str, variants: list[Variant], seconds: float, figures: Figures) -> None:
    """Print each variant's speed on a graph, DRUM's speed-up over the baseline, and the fastest variant."""
    data = prepare(nsrules.load_data(name), ())
    baseline = _report_speed(f"{name}: baseline, fastest step", partial(baseline_speed, name, LENGTH, device))
    for model, (model_class, _, _) in _MODELS.items():
        speeds = {}
        for variant in variants:
            what = f"{name}: {model}, {variant.name}"
            measure = partial(_speed, data, model, variant, seconds)
            speeds[variant.name] = _report_speed(what, measure, baseline if model_class is Drum else 0.0)
            figures[f"{what}, queries/s"] = speeds[variant.name]
            if baseline:
                figures[f"{what}, over the baseline"] = speeds[variant.name] / baseline
        report(f"{name}: {model}, the fastest", max(speeds, key=speeds.__getitem__))


def _report_targets(figures: Figures) -> None:
    print("\nTargets on an H100 or H200")
    for what, (floor, aim) in _TARGETS.items():
        figure = f"{figures[what]:,.2f}" if what in figures else "not measured"
        print(f"{what:58}{figure:>20}   floor {floor:,}, aim {aim:,}")


def check_and_time(device: str, graphs: Sequence[str], seconds: float) -> bool:
    """Run every check on the `device`, time each variant for `seconds`, and return whether all checks passed."""
    chosen = choose_device(device)
    where = torch.cuda.get_device_name() if device == "cuda" else "the CPU"
    print(f"PyTorch {torch.__version__} on {where}, where `auto` is {choose_backend('auto', chosen)}", flush=True)
    figures: Figures = {}
    checks = {"the tests": _tests_pass(device)}
    for backend in ("sparse", "fused"):
        checks[f"train_drum.py on {backend}"] = _script_passes(device, backend, figures)
    for check, has_passed in checks.items():
        report(check, "passed" if has_passed else "FAILED")

    print(f"\nTraining at length {LENGTH}, {BATCH} queries a batch", flush=True)
    with_triton = device == "cuda" and checks["train_drum.py on fused"]  # a crash would stop the other timings
    for name in graphs:
        _time_variants(name, device, _variants(device, with_triton), seconds, figures)
        if with_triton:
            hop = hop_seconds(name)
            figures[f"{name}: one dense hop and its gradients, ms"] = 1000 * hop
            report_hop_traffic(name, hop)
    if with_triton:
        _report_targets(figures)
    return all(checks.values())
