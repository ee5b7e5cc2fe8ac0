"""Choosing a device and a backend. What was asked for is given or refused, never swapped in silence."""

from importlib.util import find_spec

import torch

from nsrules.backends.sparse import SparseWalk
from nsrules.backends.walk import DenseWalk, Walk
from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.util.memory import how_many_fit


def choose_device(name: str, backend: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() and backend != "fused" else "cpu"
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("CUDA was asked for, but this PyTorch finds no CUDA device. Use --device cpu.")
    return torch.device(name)


def choose_backend(name: str, device: torch.device) -> str:
    """`auto` leaves the Triton kernels alone until they have passed the tests on a real GPU."""
    if name not in ("auto", "sparse", "fused"):
        raise InputError(f"Unknown backend {name!r}. Use auto, sparse or fused.")
    if name == "fused" and device.type != "cpu" and (device.type != "cuda" or not find_spec("triton")):
        raise InputError("The fused backend runs on the CPU, or on CUDA with Triton installed. Use --backend sparse.")
    if name == "auto":
        return "fused" if device.type == "cpu" else "sparse"
    return name


def walk_class(backend: str, device: torch.device) -> type[Walk]:
    if choose_backend(backend, device) == "sparse":
        return SparseWalk
    if device.type == "cuda":
        from nsrules.backends.fused_cuda import TritonWalk  # brings in Triton

        return TritonWalk
    from nsrules.backends.fused import FusedWalk  # brings in Numba

    return FusedWalk


def queries_that_fit(backend: str, device: torch.device, graph: Graph, hops: int, wanted: int, columns: int = 0) -> int:
    """How many queries to walk at once in float32, up to `wanted`. `hops` is rank × length."""
    kind, free = walk_class(backend, device), None
    if device.type == "cuda":
        free = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    numbers = 8 * (columns or graph.operator_count)  # attention and its gradient
    advice = "Lower the rank or the length"
    if issubclass(kind, DenseWalk):
        numbers += kind.numbers_a_hop(graph)
        advice += ", or use --device cpu with the fused backend"
    return how_many_fit(wanted, 4 * hops * numbers, f"One query on the {backend} backend", f"{advice}.", free)
