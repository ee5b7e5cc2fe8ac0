"""DRUM (Sadeghian, Armandpour, Ding and Wang, 2019)."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from nsrules.hop.walk import State, Walk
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
        return self.logits(rows)[0].softmax(-1), None

    def read_out(self, walk: Walk) -> State:
        rows, places = self.rows(walk.queries.relations)
        state = walk.start(self.shape.rank)
        for attention in by_step(self.attention(rows)[0], places):
            state = walk.hop(state, attention)
            if self.normalize:
                state = normalized(walk, state)
        return walk.sum_chains(state)
