"""What every fit is given: the parts of one run."""

from dataclasses import dataclass

from nsrules.evaluation import rank_here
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
        cls, data: TrainingData, checkpoint: Checkpoint, device: Device = CPU_KERNELS, uses_backend: bool = True
    ) -> "Task":
        """Put the parts together, with the clock of the `checkpoint`.

        Without `uses_backend`, the method walks with the CPU kernels, whichever `device` holds its network.
        """
        sizes = WalkSizes(data)
        costs: Costs = KernelCosts(sizes)
        validation = Validation(data, rank_here, costs)
        if uses_backend:
            costs = device.costs(sizes)
            if device.name == "cuda":
                validation = Validation(data, device.card_ranker(), costs)
        return cls(data, device, checkpoint.clock, checkpoint, sizes, costs, validation)
