"""Building a DRUM or Neural-LP module from settings, and exporting its attention. Needs only torch and NumPy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from nsrules.neural.base import MassModel, evaluating, row_blocks
from nsrules.neural.controllers import ControllerChoice, fresh_controller
from nsrules.neural.drum import Drum
from nsrules.neural.neural_lp import NeuralLP
from nsrules.settings import Settings, given_or


@dataclass(frozen=True)
class DrumPlan:
    """The settings of DRUM or Neural-LP, with all defaults resolved."""

    length: int
    rank: int
    controller: ControllerChoice
    normalize: bool
    stay: bool
    batch_size: int
    learning_rate: float
    seed: int


def _build_drum(plan: DrumPlan, relations: int, backend: str, asked: np.ndarray) -> MassModel:
    controller = fresh_controller(plan.controller)
    return Drum(relations, plan.length, plan.rank, controller, normalize=plan.normalize, backend=backend, asked=asked)


def _build_neural_lp(plan: DrumPlan, relations: int, backend: str, asked: np.ndarray) -> MassModel:
    controller = fresh_controller(plan.controller)
    return NeuralLP(
        relations,
        plan.length,
        plan.rank,
        controller,
        stay=plan.stay,
        normalize=plan.normalize,
        backend=backend,
        asked=asked,
    )


@dataclass(frozen=True)
class Recipe:
    """A method's model and defaults. Training is otherwise the same for DRUM and Neural-LP."""

    make_model: Callable[[DrumPlan, int, str, np.ndarray], MassModel]
    rank: int
    controller: str
    stay: bool

    def plan(self, settings: Settings) -> DrumPlan:
        """Fill in the defaults for what `settings` leave unset."""
        controller = given_or(settings.controller, self.controller)
        return DrumPlan(
            length=given_or(settings.length, 2),
            rank=given_or(settings.rank, self.rank),
            controller=controller,
            normalize=given_or(settings.normalize, True),
            stay=given_or(settings.stay, self.stay),
            batch_size=given_or(settings.batch_size, 128),
            learning_rate=given_or(settings.learning_rate, 0.1 if controller == "table" else 0.003),
            seed=settings.seed,
        )

    def build(self, plan: DrumPlan, relations: int, backend: str, asked: np.ndarray) -> MassModel:
        """Build the `plan`'s untrained model for the `asked` query relations. `relations` is the graph's number."""
        torch.manual_seed(plan.seed)
        return self.make_model(plan, relations, backend, asked)


RECIPES = {
    "drum": Recipe(_build_drum, rank=3, controller="bilstm", stay=True),
    "neural-lp": Recipe(_build_neural_lp, rank=1, controller="lstm", stay=False),
}


def attention_arrays(model: MassModel) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the model's attention over operators [Q, J, T, K], and over memories [Q, J, T + 1, T + 1] if any."""
    model.check_can_be_saved()
    with evaluating(model):
        blocks = [model.attention(rows) for rows in row_blocks(model)]
    operators = torch.cat([over_operators for over_operators, _ in blocks]).cpu().numpy()
    memory_blocks = [over_memories for _, over_memories in blocks if over_memories is not None]
    memory = torch.cat(memory_blocks).cpu().numpy() if memory_blocks else None
    return operators, memory
