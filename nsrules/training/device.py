"""Where a run computes. This module imports torch only for a method that uses it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from nsrules.errors import InputError
from nsrules.methods import METHODS
from nsrules.settings import Settings
from nsrules.training.costs import CORES, Costs, KernelCosts, MeasuredWalks, SparseCosts, TritonCosts
from nsrules.util.parallel import thread_count
from nsrules.util.process_group import process_group

_MOST_USEFUL_THREADS = 8  # in one process


class Device(NamedTuple):
    """A device and a backend, neither of which is `auto` any more."""

    name: str = "cpu"
    backend: str = "fused"

    def costs(self, sizes: MeasuredWalks) -> Costs:
        """Return the cost model of this backend, on the graph whose walks have these `sizes`."""
        if self.backend == "sparse":
            return SparseCosts(sizes, on_gpu=self.name == "cuda")
        if self.name == "cpu":
            return KernelCosts(sizes)
        import torch

        from nsrules.backends.choice import walk_class

        walk = walk_class(self.backend, torch.device(self.name))
        return TritonCosts(sizes.graph, walk.numbers_per_hop(sizes.graph))  # type: ignore[union-attr]

    def speedup(self) -> float:
        """Estimate how many times as fast as the cost models assume this run's threads and processes work."""
        group = process_group()
        if self.name == "cuda" or self.backend == "sparse":
            return group.size
        return sum(group.gather(min(thread_count(), _MOST_USEFUL_THREADS))) / CORES

    @contextmanager
    def own_torch_state(self) -> Iterator[None]:
        """Set torch up for training within the block, and leave the caller's random state and threads as they were."""
        import torch

        callers_threads = torch.get_num_threads()
        # Beside the fused kernels torch gets one thread: its idle threads spin, and would take the kernels' cores.
        torch.set_num_threads(1 if self.backend == "fused" else thread_count())
        cards = [torch.cuda.current_device()] if self.name == "cuda" else []
        try:
            with torch.random.fork_rng(devices=cards), torch.enable_grad():
                yield
        finally:
            torch.set_num_threads(callers_threads)


CPU_KERNELS = Device()


def device_for(settings: Settings) -> Device:
    """Resolve the settings' device and backend, or refuse if the method cannot run on them with these processes."""
    method = METHODS[settings.method]
    if process_group().size > 1 and not method.distributed:
        raise InputError(f"The method {settings.method} runs in one process. Start it without torchrun.")
    if not method.uses_torch:
        return CPU_KERNELS
    from nsrules.backends.choice import choose_backend, choose_device

    if settings.device == "cuda":
        process_group().take_gpu()
    device = choose_device(settings.device)
    return Device(device.type, choose_backend(settings.backend, device))
