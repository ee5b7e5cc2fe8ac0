"""What every fit is given: the parts of one run."""

from dataclasses import dataclass

from nsrules.evaluation import Ranker, rank_here
from nsrules.training.checkpoints import Checkpoint
from nsrules.training.clock import Clock
from nsrules.training.costs import Costs, KernelCosts
from nsrules.training.device import CPU_KERNELS, Device
from nsrules.training.training_data import TrainingData
from nsrules.training.validation import Validation
from nsrules.training.walk_sizes import WalkSizes


@dataclass(frozen=True, eq=False)
class Task:
    """The parts of one run, each with one job. A fit is a function of a `Task` and `Settings` that gives a `Fitted`."""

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
        """Put the parts together, with the clock of the `checkpoint`. Without a `gpu_ranker`, the CPU validates."""
        sizes = WalkSizes(data)
        costs = device.costs(sizes)
        validation = Validation(data, rank_here, KernelCosts(sizes))
        if gpu_ranker is not None:
            validation = Validation(data, gpu_ranker, costs)
        return cls(data, device, checkpoint.clock, checkpoint, sizes, costs, validation)
