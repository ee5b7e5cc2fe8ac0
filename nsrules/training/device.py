"""The device and backend of a run. This module imports torch only for methods that use it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from nsrules.errors import InputError
from nsrules.methods import METHODS
from nsrules.settings import Settings
from nsrules.training.costs import CORES, Costs, KernelCosts, MeasuredWalks, SparseCosts, TritonCosts
from nsrules.util.parallel import thread_count
from nsrules.util.process_group import process_group

_MAX_USEFUL_THREADS = 8  # in one process


class Device(NamedTuple):
    """A device and a backend, with `auto` resolved."""

    name: str = "cpu"
    backend: str = "fused"

    def costs(self, sizes: MeasuredWalks) -> Costs:
        """Return the cost model of this backend, on the graph whose walks have these `sizes`."""
        if self.backend == "sparse":
            return SparseCosts(sizes, on_gpu=self.name == "cuda")
        if self.name == "cpu":
            return KernelCosts(sizes)
        return TritonCosts(sizes.graph)

    def speedup(self) -> float:
        """Estimate the speed of this run's threads and processes, relative to the two cores of the cost models."""
        group = process_group()
        if self.name == "cuda" or self.backend == "sparse":
            return group.size
        return sum(group.gather(min(thread_count(), _MAX_USEFUL_THREADS))) / CORES

    @contextmanager
    def own_torch_state(self) -> Iterator[None]:
        """Configure torch for training within the block, then restore the caller's random state and thread count."""
        import torch

        callers_threads = torch.get_num_threads()
        # With the fused kernels, torch gets one thread: its idle threads spin, and would compete for the cores.
        torch.set_num_threads(1 if self.backend == "fused" else thread_count())
        gpus = [torch.cuda.current_device()] if self.name == "cuda" else []
        try:
            with torch.random.fork_rng(devices=gpus), torch.enable_grad():
                yield
        finally:
            torch.set_num_threads(callers_threads)


CPU_KERNELS = Device()


def device_for(settings: Settings) -> Device:
    """Resolve the device and backend. Raise an InputError if the method cannot run on them or on several processes."""
    method = METHODS[settings.method]
    if process_group().size > 1 and not method.distributed:
        raise InputError(f"The method {settings.method} runs in one process. Start it without torchrun.")
    if not method.uses_torch:
        return CPU_KERNELS
    from nsrules.backends.choice import choose_backend, choose_device

    if settings.device == "cuda":
        process_group().assign_gpu()
    device = choose_device(settings.device)
    backend = choose_backend(settings.backend, device)
    if settings.conditions and device.type == "cpu":
        backend = "sparse"  # the CPU kernels have no gradients for conditions; time and memory are planned accordingly
    return Device(device.type, backend)
