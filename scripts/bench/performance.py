"""Speed and memory. Each ratio is between two figures of the same run."""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

import nsrules
from bench import gpu
from bench.baseline import BATCH, RANK, baseline_speed
from bench.graphs import write_graph
from bench.measuring import command_seconds, in_own_process, public_set, say

DRUM = {"method": "drum", "rank": RANK, "batch_size": BATCH, "steps": [300]}
SIGNED = {"method": "signed-drum", "rank": 8, "steps": [10] * 20}  # a whole run's twenty rounds, pruning included
_LONG_SECONDS = 15


def _one_speed(data: nsrules.Dataset, device: str, **settings: Any) -> float:
    record = nsrules.learn(data, measure=False, device=device, **settings).record
    return record["train_queries"] / record["train_seconds"]


def training_speed(data: Path, device: str = "cpu", **settings: Any) -> float:
    """Return the training queries a second: the median of three runs."""
    loaded = nsrules.load_data(data)
    return statistics.median(_one_speed(loaded, device, **settings) for _ in range(3))


def _say_speed(what: str, beside: float | None, job: Any, *arguments: Any, **settings: Any) -> float:
    rate, peak = in_own_process(job, *arguments, **settings)
    ratio = None if beside is None else rate / beside
    say(what, f"{rate:,.0f} queries/s", ratio, peak)
    return rate


def beside_baseline(graph: str, length: int) -> None:
    """Print DRUM's speed with each controller, and its ratio to the baseline's fastest step."""
    data = public_set(graph)
    name = f"{graph}, length {length}"
    baseline = _say_speed(f"{name}: baseline, fastest step", None, baseline_speed, data, length)
    for controller in ("bilstm", "table"):
        settings = {"length": length, "controller": controller, **DRUM}
        _say_speed(f"{name}: DRUM, {controller}", baseline, training_speed, data, **settings)


def drum() -> None:
    for graph, length in (("wn18rr", 3), ("family", 2), ("umls", 2)):
        beside_baseline(graph, length)


def speeds_by_threads(data: Path) -> list[float]:
    """Measure on one thread and on two. They take turns, so that a slow minute of the machine falls on both."""
    loaded = nsrules.load_data(data)
    rates: dict[int, list[float]] = {1: [], 2: []}
    for _ in range(3):
        for threads, measured in rates.items():
            measured.append(_one_speed(loaded, "cpu", length=5, threads=threads, **SIGNED))
    return [statistics.median(measured) for measured in rates.values()]


def signed() -> None:
    (one, two), peak = in_own_process(speeds_by_threads, public_set("wn18rr"))
    say("wn18rr, length 5: signed DRUM, one thread", f"{one:,.0f} queries/s", None, peak)
    say("wn18rr, length 5: signed DRUM, two threads", f"{two:,.0f} queries/s", two / one, peak)


def commands(folder: Path) -> None:
    """Time each command on a saved model. A short one runs twice, in case the first run had kernels to compile."""
    data = nsrules.load(folder).contents.data
    head, relation, tail = data.known.named(data.test[0])
    query = ["--head", head, "--relation", relation]
    with tempfile.TemporaryDirectory() as scratch:
        for name, *options in [
            ["rules"],
            ["predict", *query],
            ["explain", *query, "--tail", tail],
            ["evaluate"],
            ["complete", "--out", Path(scratch, "new.tsv")],
            ["score"],
            ["report", "--out", Path(scratch, "report.html")],
        ]:
            seconds = command_seconds(name, folder, *options)
            if seconds < _LONG_SECONDS:
                seconds = command_seconds(name, folder, *options)
            say(f"{folder.name}: {name}", f"{seconds:.2f} s")


def load_and_learn(path: Path, seconds: float) -> tuple[float, dict[str, Any]]:
    began = time.monotonic()
    data = nsrules.load_data(path).with_held_out()
    loading = time.monotonic() - began
    model = nsrules.learn(data, method="signed-drum", seconds=seconds, device="cpu")
    model.save(path.with_suffix(".model"))
    return loading, model.record


def scale() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "facts.tsv")
        small = None
        for count in (200_000, 2_000_000):
            what = f"{count:,} facts, even degrees, length 3: signed DRUM"
            small = _say_speed(what, small, training_speed, write_graph(path, count, False), length=3, **SIGNED)
        for count in (3_000_000, 10_000_000):
            (loading, record), peak = in_own_process(load_and_learn, write_graph(path, count, True), 60)
            name = f"{count:,} facts, heavy tail"
            settings = record["settings"]
            say(f"{name}: read and split", f"{loading:.0f} s")
            what = f"{name}: length {settings['length']}, widest {settings['widest']}"
            say(what, f"{record['train_queries'] / record['train_seconds']:,.0f} queries/s", None, peak)


def cuda() -> None:
    if not torch.cuda.is_available():
        print("CUDA: skipped, for there is no GPU")
        return
    data = public_set("fb15k-237")
    print(torch.cuda.get_device_name())
    slow, fast = (gpu.hop_seconds(data, backend) for backend in ("sparse", "fused"))
    say("fb15k-237: one hop and its gradients, sparse", f"{1000 * slow:.2f} ms")
    say("fb15k-237: one hop and its gradients, fused", f"{1000 * fast:.2f} ms", slow / fast)
    bandwidth = gpu.bandwidth()
    say("the card's bandwidth, copying", f"{bandwidth / 1e9:,.0f} GB/s")
    for what, moved in zip(("least traffic", "traffic, with what caches serve"), gpu.hop_bytes(data), strict=True):
        say(f"the fused hop's {what}", f"{moved / fast / 1e9:,.0f} GB/s", moved / fast / bandwidth)
    baseline = _say_speed("fb15k-237, length 3: baseline, fastest step", None, baseline_speed, data, 3, "cuda")
    for backend in ("sparse", "fused"):
        what = f"fb15k-237, length 3: DRUM, bilstm, {backend}"
        _say_speed(what, baseline, training_speed, data, "cuda", length=3, backend=backend, **DRUM)


PARTS = {part.__name__: part for part in (drum, signed, scale, cuda)}
