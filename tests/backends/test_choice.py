"""Choosing a device, against mocks of a GPU."""

import warnings

import pytest
import torch
from helpers import random_case

from nsrules import InputError
from nsrules.backends.choice import choose_backend, choose_device, queries_that_fit

CUDA = torch.device("cuda")


def refusal():
    with warnings.catch_warnings(action="error"), pytest.raises(InputError) as caught:
        choose_device("cuda")
    message = str(caught.value)
    assert "\n" not in message and "--device cpu" in message
    return message


def test_auto_means_the_cpu_even_beside_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert choose_device("auto") == torch.device("cpu")


def test_a_gpu_that_works_is_given(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", lambda size, device: torch.zeros(size))
    assert choose_device("cuda") == CUDA


@pytest.mark.parametrize(
    "error, expected",
    [
        (
            RuntimeError("CUDA error: no kernel image is available for execution\nFor debugging"),
            "too old",
        ),
        (RuntimeError("CUDA error: out of memory\nFor debugging"), "memory is full"),
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 MiB."), "memory is full"),
        (RuntimeError("CUDA driver initialization failed\nFor debugging"), "(CUDA driver initialization failed)"),
        (torch.cuda.DeferredCudaCallError("CUDA call failed lazily\n\nat"), "(CUDA call failed lazily)"),
    ],
)
def test_an_unusable_gpu_gets_one_line(error, expected, monkeypatch):
    def first_kernel(*_, **__):
        warnings.warn("Found GPU0 which is of cuda capability 3.5.\nPyTorch no longer supports it.", stacklevel=1)
        raise error

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", first_kernel)
    assert expected in refusal()


def test_a_driver_that_hides_the_gpu_is_named(monkeypatch):
    def is_available():
        warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old.\nUpdate it.", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    assert "no CUDA device (CUDA initialization: The NVIDIA driver on your system is too old.)" in refusal()


def test_cuda_is_sparse_without_the_c_compiler_that_triton_needs(monkeypatch, tmp_path):
    pytest.importorskip("triton")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CC", "cc")
    assert choose_backend("auto", CUDA) == "fused"
    monkeypatch.delenv("CC")
    assert choose_backend("auto", CUDA) == "sparse"


def test_batches_are_sized_to_the_gpus_free_memory(monkeypatch):
    graph, _ = random_case(0)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (100_000, 2**34))
    assert 1 < queries_that_fit("sparse", CUDA, graph, 6, 128) < queries_that_fit("sparse", CUDA, graph, 6, 128, 0, 100)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (0, 2**34))
    with pytest.raises(InputError, match="is free.*--device cpu"):
        queries_that_fit("sparse", CUDA, graph, 6, 128)
