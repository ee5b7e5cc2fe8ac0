"""Choosing a device and a backend. What was asked for is given or refused, never swapped in silence."""

import torch

from nsrules.errors import InputError
from nsrules.hop.sparse import SparseWalk
from nsrules.hop.walk import Walk


def choose_device(name: str, backend: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() and backend != "fused" else "cpu"
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("CUDA was asked for, but this PyTorch finds no CUDA device. Use --device cpu.")
    return torch.device(name)


def choose_backend(name: str, device: torch.device) -> str:
    if name not in ("auto", "sparse", "fused"):
        raise InputError(f"Unknown backend {name!r}. Use auto, sparse or fused.")
    if name == "fused" and device.type != "cpu":
        raise InputError("The fused backend runs on the CPU only. Use --backend sparse or --device cpu.")
    if name == "auto":
        return "fused" if device.type == "cpu" else "sparse"
    return name


def walk_class(backend: str, device: torch.device) -> type[Walk]:
    if choose_backend(backend, device) == "sparse":
        return SparseWalk
    from nsrules.hop.fused import FusedWalk  # brings in Numba

    return FusedWalk
