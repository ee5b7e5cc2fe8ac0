"""How the kernels refuse what only plain autograd can give: higher derivatives, `torch.func` and autocast."""

from typing import Any

import torch
from torch import Tensor

from nsrules.errors import InputError


def needs_sparse(what: str) -> InputError:
    """Make the error for something that only plain autograd can give."""
    return InputError(f'The fused backend cannot give {what}. Build the model with backend="sparse".')


class KernelFunction(torch.autograd.Function):
    """A kernel under autograd. It has no forward mode, and says which backend has."""

    @staticmethod
    def jvp(ctx: object, *tangents: Tensor | None) -> Tensor:
        raise needs_sparse("forward-mode derivatives")


class FirstOrderOnly(torch.autograd.Function):
    """Ties a kernel's gradient to all that it depends on, and refuses to be differentiated.

    Left alone, autograd would take that gradient for a constant and give a wrong second derivative. The decorator
    `once_differentiable` does not prevent this, for it objects only if the upstream gradient requires a gradient.
    """

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *depends_on: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, g_gradient: Tensor) -> tuple[Tensor, ...]:
        raise needs_sparse("second derivatives")


def is_under_torch_func() -> bool:
    """Tell whether a transform of `torch.func` is running. Its tensors have no storage that could be read."""
    return torch._C._are_functorch_transforms_active()


def refuse_transforms(device: torch.device) -> None:
    """Stop a kernel's walk under `torch.func` or autocast."""
    if is_under_torch_func():
        raise needs_sparse("the transforms of torch.func")
    if torch.is_autocast_enabled(device.type):
        raise needs_sparse("mixed precision under torch.autocast")
