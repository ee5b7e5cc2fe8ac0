"""The process group that `torchrun` starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist

from nsrules.errors import InputError
from nsrules.util.display import counted
from nsrules.util.parallel import thread_count, use_threads
from nsrules.util.process_group import ProcessGroup, working_in


class _TorchrunGroup(ProcessGroup):
    """A group whose processes communicate over gloo. They use no GPU unless a run asks for CUDA."""

    def __init__(self) -> None:
        self.number = dist.get_rank()
        self.size = dist.get_world_size()
        self.number_on_machine = int(os.environ["LOCAL_RANK"])
        self.processes_on_machine = int(os.environ["LOCAL_WORLD_SIZE"])
        # A separate group keeps these small messages from interleaving with the gradient all-reduce.
        self._value_group = dist.new_group(backend="gloo")

    def gather(self, value: Any) -> list[Any]:
        values = [None] * self.size
        dist.all_gather_object(values, value, self._value_group)
        return values

    def assign_gpu(self) -> None:
        if self.gradient_group is not None:
            return
        # Every process checks every machine's counts, so that all raise together and none is left waiting.
        machines = self.gather((self.processes_on_machine, torch.cuda.device_count()))
        processes, gpus = max(machines, key=lambda machine: machine[0] - machine[1])
        if processes > gpus:
            raise InputError(
                f"With --device cuda each process needs a GPU of its own, but torchrun started "
                f"{counted(processes, 'process', 'processes')} on a machine with {counted(gpus, 'GPU')}. "
                "Lower --nproc-per-node, or use --device cpu."
            )
        torch.cuda.set_device(self.number_on_machine)
        self.gradient_group = dist.new_group(backend="cpu:gloo,cuda:nccl")


@contextmanager
def together() -> Iterator[ProcessGroup]:
    """Within this block, `learn` and `evaluate` share their work with the other processes of a `torchrun`.

    Each process uses an equal share of its machine's cores. It uses a GPU only to learn with `device="cuda"`.
    """
    dist.init_process_group("gloo")
    try:
        group = _TorchrunGroup()
        own_cores = max(1, thread_count() // group.processes_on_machine)
        with working_in(group), use_threads(own_cores):
            yield group
    finally:
        dist.destroy_process_group()
