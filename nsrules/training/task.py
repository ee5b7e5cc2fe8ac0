"""The input that every fit receives."""

from dataclasses import dataclass

from nsrules.evaluation import Ranker, rank_on_cpu
from nsrules.training.checkpoints import Checkpoint
from nsrules.training.clock import Clock
from nsrules.training.costs import Costs, KernelCosts
from nsrules.training.device import CPU_KERNELS, Device
from nsrules.training.training_data import TrainingData
from nsrules.training.validation import Validation
from nsrules.training.walk_sizes import WalkSizes


@dataclass(frozen=True, eq=False)
class Task:
    """The components of one run. A fit is a function that takes a `Task` and `Settings`, and returns a `Fitted`."""

    data: TrainingData
    device: Device
    clock: Clock
    checkpoint: Checkpoint
    sizes: WalkSizes
    costs: Costs  # of training
    validation: Validation

    @classmethod
    def of(
        cls, data: TrainingData, checkpoint: Checkpoint, device: Device = CPU_KERNELS, gpu_ranker: Ranker | None = None
    ) -> "Task":
        """Assemble a task that uses the `checkpoint`'s clock. Without a `gpu_ranker`, validation runs on the CPU."""
        sizes = WalkSizes(data)
        costs = device.costs(sizes)
        validation = Validation(data, rank_on_cpu, KernelCosts(sizes))
        if gpu_ranker is not None:
            validation = Validation(data, gpu_ranker, costs)
        return cls(data, device, checkpoint.clock, checkpoint, sizes, costs, validation)
