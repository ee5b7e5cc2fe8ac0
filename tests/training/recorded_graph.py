"""A stand-in for a CUDA graph on the CPU. Like the real one, it replays operations on fixed memory, and no Python."""

from functools import partial
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from nsrules.backends import edge_sums

# These copy between the host and the device, or make the host wait for a shape.
NOT_CAPTURABLE = ("_local_scalar_dense", "lift_fresh", "nonzero", "unique", "masked_select", "equal", "sparse")


class RecordedGraph(TorchDispatchMode):
    """Has the methods of `CudaGraph`."""

    def __init__(self):
        super().__init__()
        self.operations = []
        self.overwritten = []  # (tensor, its earlier values)

    def warm_up(self, step):
        return step()

    def capture(self, step):
        kernels = {name: RecordedKernel(getattr(edge_sums, name), self) for name in KERNELS}
        try:
            with mock.patch.multiple(edge_sums, **kernels), self:
                return step()
        finally:
            for tensor, values in reversed(self.overwritten):  # a real capture runs nothing
                tensor.data.copy_(values)

    @torch.no_grad()
    def replay(self):
        for operation in self.operations:
            operation()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        options = options or {}
        is_masking = "index" in function.name() and any(
            isinstance(index, torch.Tensor) and index.dtype == torch.bool for index in tree_leaves(arguments[1])
        )
        if is_masking or any(name in function.name() for name in NOT_CAPTURABLE):
            raise RuntimeError(f"{function.name()} is not permitted when the stream is capturing\nMore advice")
        schema = function._schema
        for parameter, argument in zip(schema.arguments, arguments, strict=False):
            if parameter.is_write:
                self.overwritten += [(tensor, tensor.detach().clone()) for tensor in tree_leaves(argument)]
        result = function(*arguments, **options)
        call = partial(function, *arguments, **options)
        if schema.is_mutable:
            self.operations.append(call)
        elif not function.is_view and function.namespace == "aten":
            self.operations.append(partial(_write_results, call, result))
        return result


def _write_results(call, outputs):
    for output, result in zip(tree_leaves(outputs), tree_leaves(call()), strict=True):
        if output is not None:
            output.data.copy_(result)


KERNELS = ("sum_slices", "join_pieces", "sum_runs")


class RecordedKernel:
    def __init__(self, kernel, graph):
        self.kernel, self.graph = kernel, graph

    def __getitem__(self, grid):
        def launch(*arguments, **options):
            self.graph.operations.append(partial(self.kernel[grid], *arguments, **options))
            with _disable_current_modes():
                self.graph.operations[-1]()

        return launch
