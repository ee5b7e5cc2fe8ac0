"""Measure time and memory. Each job runs in its own process, so that other jobs do not affect its figures."""

import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def public_set(name: str) -> Path:
    if "NSRULES_DATA" not in os.environ:
        print("Skipped: NSRULES_DATA does not name a folder of the public data sets.", file=sys.stderr)
        sys.exit()
    return Path(os.environ["NSRULES_DATA"], name)


def _with_peak_memory(job: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    result = job(*arguments, **options)
    # ru_maxrss is unsuitable, because it starts at the parent process's peak.
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return result, int(peak.split()[1]) / 2**20


def in_own_process(job: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    """Return the job's result, and its peak memory in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak_memory, job, *arguments, **options).result()


def command_seconds(*arguments: Any, runs: int = 1) -> float:
    """Time the command line from the process's start to its end, and return the median of the runs."""
    seconds = []
    for _ in range(runs):
        began = time.monotonic()
        subprocess.run([sys.executable, "-m", "nsrules", *map(str, arguments)], check=True, capture_output=True)
        seconds.append(time.monotonic() - began)
    return sorted(seconds)[runs // 2]


def _times(ratio: float) -> str:
    if ratio < 3:
        return f"{ratio:.2f}×"
    if ratio < 30:
        return f"{ratio:.1f}×"
    return f"{ratio:,.0f}×"


def report(what: str, figure: str, ratio: float | None = None, peak: float | None = None) -> None:
    """Print a figure, with its ratio to another and the peak memory where there are any."""
    times = "" if ratio is None else _times(ratio)
    memory = "" if peak is None else f"{peak:.2f} GB"
    print(f"{what:58}{figure:>20}{times:>9}{memory:>10}", flush=True)
