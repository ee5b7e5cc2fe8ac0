"""Benchmarks of speed and memory. Each ratio compares two measurements from the same run."""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import nsrules
from bench.baseline import BATCH, RANK, baseline_speed
from bench.graphs import write_graph
from bench.hubs import hubs
from bench.measuring import in_own_process, public_set, report

DRUM = {"method": "drum", "rank": RANK, "batch_size": BATCH, "steps": [300]}
SIGNED = {"method": "signed-drum", "rank": 8, "steps": [10] * 20}  # a whole run's twenty rounds, pruning included


def _one_speed(data: nsrules.Dataset, device: str, **settings: Any) -> float:
    record = nsrules.learn(data, measure=False, device=device, **settings).record
    return record["train_queries"] / record["train_seconds"]


def training_speed(data: Path, device: str = "cpu", **settings: Any) -> float:
    """Return the training queries per second, as the median of three runs."""
    loaded = nsrules.load_data(data)
    return statistics.median(_one_speed(loaded, device, **settings) for _ in range(3))


def _report_speed(what: str, reference: float | None, job: Any, *arguments: Any, **settings: Any) -> float:
    rate, peak = in_own_process(job, *arguments, **settings)
    ratio = None if reference is None else rate / reference
    report(what, f"{rate:,.0f} queries/s", ratio, peak)
    return rate


def compare_with_baseline(graph: str, length: int) -> None:
    """Print DRUM's speed with each controller, and its ratio to the baseline's fastest step."""
    data = public_set(graph)
    name = f"{graph}, length {length}"
    baseline = _report_speed(f"{name}: baseline, fastest step", None, baseline_speed, data, length)
    for controller in ("bilstm", "table"):
        settings = {"length": length, "controller": controller, **DRUM}
        _report_speed(f"{name}: DRUM, {controller}", baseline, training_speed, data, **settings)


def drum() -> None:
    for graph, length in (("wn18rr", 3), ("family", 2), ("umls", 2)):
        compare_with_baseline(graph, length)


def speeds_by_threads(data: Path) -> list[float]:
    """Measure with one thread and with two, alternately, so that changes in the machine's load affect both."""
    loaded = nsrules.load_data(data)
    rates: dict[int, list[float]] = {1: [], 2: []}
    for _ in range(3):
        for threads, measured in rates.items():
            measured.append(_one_speed(loaded, "cpu", length=5, threads=threads, **SIGNED))
    return [statistics.median(measured) for measured in rates.values()]


def signed() -> None:
    (one, two), peak = in_own_process(speeds_by_threads, public_set("wn18rr"))
    report("wn18rr, length 5: signed DRUM, one thread", f"{one:,.0f} queries/s", None, peak)
    report("wn18rr, length 5: signed DRUM, two threads", f"{two:,.0f} queries/s", two / one, peak)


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
            small = _report_speed(what, small, training_speed, write_graph(path, count, False), length=3, **SIGNED)
        for count in (3_000_000, 10_000_000):
            (loading, record), peak = in_own_process(load_and_learn, write_graph(path, count, True), 60)
            name = f"{count:,} facts, heavy tail"
            settings = record["settings"]
            report(f"{name}: read and split", f"{loading:.0f} s")
            what = f"{name}: length {settings['length']}, widest {settings['widest']}"
            report(what, f"{record['train_queries'] / record['train_seconds']:,.0f} queries/s", None, peak)


def sparse() -> None:
    """Print the speed of plain autograd, where walks reach little of the graph and where they fill it."""
    for graph, length in (("wn18rr", 3), ("family", 2), ("umls", 2)):
        data = public_set(graph)
        name = f"{graph}, length {length}"
        baseline = _report_speed(f"{name}: baseline, fastest step", None, baseline_speed, data, length)
        settings = {"length": length, "controller": "table", "backend": "sparse", **DRUM}
        _report_speed(f"{name}: DRUM, table, sparse", baseline, training_speed, data, **settings)
    settings = {**SIGNED, "length": 5, "backend": "sparse", "steps": [2] * 20}
    _report_speed("wn18rr, length 5: signed DRUM, sparse", None, training_speed, public_set("wn18rr"), **settings)


PARTS = {part.__name__: part for part in (drum, signed, sparse, scale, hubs)}
