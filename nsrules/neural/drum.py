"""DRUM (Sadeghian, Armandpour, Ding and Wang, 2019)."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from nsrules.backends.states import State
from nsrules.backends.walk import HopWalk
from nsrules.neural.base import MassModel, by_step, normalized
from nsrules.neural.controllers import ControllerChoice


class Drum(MassModel):
    """score = Σ_j v_x Π_t (Σ_k a[j, t, k] · M_k), each chain's state divided by its sum after each hop."""

    def __init__(
        self,
        relations: int,
        length: int = 2,
        rank: int = 3,
        controller: ControllerChoice = "bilstm",
        *,
        normalize: bool = True,
        backend: str = "auto",
        asked: Sequence[int] | np.ndarray | None = None,
    ) -> None:
        super().__init__(relations, length, rank, controller, backend, asked)
        self.normalize = normalize

    def attention(self, rows: Tensor) -> tuple[Tensor, None]:
        operators, _ = self.logits(rows)
        return operators.softmax(-1), None

    @staticmethod
    def mass(walk: HopWalk, a: Tensor, b: None, places: Tensor, normalize: bool) -> State:
        state = walk.start(chains=a.shape[1])
        for attention in by_step(a, places):
            state = walk.hop(state, attention)
            if normalize:
                state = normalized(state)
        return state
