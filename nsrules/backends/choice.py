"""Choosing a device and a backend, and a batch size that fits in their memory."""

import gc
import math
import os
import shutil
import warnings
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeAlias

import torch

from nsrules.backends.sparse import SparseWalk
from nsrules.backends.walk import HopWalk
from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.util.memory import how_many_fit

if TYPE_CHECKING:
    from nsrules.backends.fused import FusedWalk

# A model computes its equation hop by hop on a `HopWalk`. The kernels of a `FusedWalk` compute the whole equation.
AnyWalk: TypeAlias = "HopWalk | FusedWalk"

_FLOAT_BYTES = 4
_COPIES_OF_ATTENTION = 8  # logits, softmax and the hop's layout, each with a gradient, plus a margin


def choose_device(name: str) -> torch.device:
    """Return the named device, after checking that it works. `auto` is the CPU until the GPU path has been timed."""
    device = torch.device("cpu" if name == "auto" else name)
    if device.type == "cuda":
        _check_gpu(device)
    return device


def _check_gpu(device: torch.device) -> None:
    """Run one small kernel, because PyTorch reports a GPU as available even if it is full or too old for the build."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if not torch.cuda.is_available():
            reason = f" ({first_line(caught[0].message)})" if caught else ""
            raise InputError(f"CUDA was asked for, but this PyTorch finds no CUDA device{reason}. Use --device cpu.")
        try:
            torch.ones(1, device=device).add(1).item()
        except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
            raise InputError(_why_unusable(first_line(error))) from error


def _why_unusable(reason: str) -> str:
    if "out of memory" in reason:
        return "The GPU's memory is full. Stop what else runs on it, or use --device cpu."
    if "no kernel image" in reason:
        return (
            f"PyTorch {torch.__version__} has no kernels for this GPU, which is too old or too new for it. "
            "Install a build that supports the GPU, or use --device cpu."
        )
    return f"The GPU cannot be used ({reason}). Check its driver, or use --device cpu."


def first_line(problem: BaseException | str) -> str:
    """Return the first line of an error or a warning. Those of PyTorch have many."""
    return str(problem).strip().partition("\n")[0]


def choose_backend(name: str, device: torch.device) -> str:
    """Return `sparse` or `fused`. `auto` is `fused` wherever the device's kernels are installed."""
    if name not in ("auto", "sparse", "fused"):
        raise InputError(f"Unknown backend {name!r}. Use auto, sparse or fused.")
    if name == "auto":
        return "fused" if _has_kernels(device) else "sparse"
    if name == "fused" and not _has_kernels(device):
        raise InputError(
            "The fused backend needs Numba on the CPU, and Triton and a C compiler on CUDA. Use --backend sparse."
        )
    return name


def _has_kernels(device: torch.device) -> bool:
    if device.type == "cuda":
        has_compiler = "CC" in os.environ or any(map(shutil.which, ("gcc", "clang")))  # where Triton looks for one
        return has_compiler and find_spec("triton") is not None
    return device.type == "cpu" and find_spec("numba") is not None


def walk_class(backend: str, device: torch.device) -> "type[AnyWalk]":
    """Return the `Walk` subclass that implements this backend on this device."""
    if choose_backend(backend, device) == "sparse":
        return SparseWalk
    if device.type == "cuda":
        from nsrules.backends.fused_cuda import TritonWalk  # imports Triton

        return TritonWalk
    from nsrules.backends.fused import FusedWalk  # imports Numba

    return FusedWalk


def queries_that_fit(
    backend: str,
    device: torch.device,
    graph: Graph,
    hops: int,
    wanted: int,
    columns: int = 0,
    frontier_bytes: float = math.inf,
) -> int:
    """Return the largest float32 batch size that fits in memory, up to `wanted`.

    `hops` is rank × length, and `columns` is the width of a step's attention, by default K. A walk is assumed to reach
    the whole graph, unless `frontier_bytes` gives a smaller estimate per query.
    """
    bytes_per_query = _FLOAT_BYTES * hops * _COPIES_OF_ATTENTION * (columns or graph.operator_count)
    advice = "Lower the rank or the length."
    walk_type = walk_class(backend, device)
    if issubclass(walk_type, HopWalk):
        # A hop takes attention for every operator, even if the model has a vocabulary.
        bytes_per_query = _FLOAT_BYTES * hops * _COPIES_OF_ATTENTION * graph.operator_count
        bytes_per_query += math.ceil(min(_FLOAT_BYTES * hops * walk_type.numbers_per_hop(graph), frontier_bytes))
        advice = "Lower the rank or the length, or use --device cpu with the fused backend."
    free = _free_on_gpu() if device.type == "cuda" else None
    return how_many_fit(wanted, bytes_per_query, f"One query on the {backend} backend", advice, free)


def _free_on_gpu() -> int:
    """Return the GPU's free bytes, after releasing the CUDA graphs of finished runs and PyTorch's cache."""
    gc.collect()
    torch.cuda.empty_cache()
    free, _ = torch.cuda.mem_get_info()
    return free
