"""Errors for what the fused kernels do not support: higher derivatives, `torch.func` and autocast."""

from typing import Any

import torch
from torch import Tensor

from nsrules.errors import InputError


def needs_sparse(what: str) -> InputError:
    """Return the error for a feature that only the sparse backend supports."""
    return InputError(f'The fused backend cannot give {what}. Build the model with backend="sparse".')


class KernelFunction(torch.autograd.Function):
    """The base class of the kernels' autograd wrappers. Forward-mode differentiation raises `needs_sparse`."""

    @staticmethod
    def jvp(ctx: object, *tangents: Tensor | None) -> Tensor:
        raise needs_sparse("forward-mode derivatives")


class FirstOrderOnly(torch.autograd.Function):
    """Makes a kernel's gradient depend on its inputs in the autograd graph, and raises if it is differentiated.

    Otherwise autograd would treat the gradient as a constant, and return a wrong second derivative. The decorator
    `once_differentiable` does not prevent this, because it raises only if the upstream gradient requires a gradient.
    """

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *depends_on: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, g_gradient: Tensor) -> tuple[Tensor, ...]:
        raise needs_sparse("second derivatives")


def is_under_torch_func() -> bool:
    """Return whether a `torch.func` transform is active. Its tensors have no storage that could be read."""
    return torch._C._are_functorch_transforms_active()


def require_no_transforms(device: torch.device) -> None:
    """Raise under `torch.func` or autocast, which the kernels do not support."""
    if is_under_torch_func():
        raise needs_sparse("the transforms of torch.func")
    if torch.is_autocast_enabled(device.type):
        raise needs_sparse("mixed precision under torch.autocast")
