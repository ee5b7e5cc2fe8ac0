"""Neural-LP (Yang, Yang and Cohen, 2017)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from nsrules.backends.walk import DenseWalk
from nsrules.neural.base import MassModel, by_step, normalized
from nsrules.neural.controllers import ControllerChoice


class NeuralLP(MassModel):
    """u_t = Σ_k a_t[k] · (Σ_{τ<t} b_t[τ] · u_τ) M_k, and score = Σ_τ b_{T+1}[τ] · u_τ.

    The published model has one chain and no *stay*. Further chains each have their own memory, and add up.
    """

    uses_memory = True

    def __init__(
        self,
        relations: int,
        length: int = 2,
        rank: int = 1,
        controller: ControllerChoice = "lstm",
        *,
        normalize: bool = True,
        stay: bool = False,
        backend: str = "auto",
        asked: Sequence[int] | np.ndarray | None = None,
    ) -> None:
        super().__init__(relations, length, rank, controller, backend, asked)
        self.normalize, self.stay = normalize, stay
        # A controller may leave the memory logits to the model.
        self.memory: nn.Parameter | None = None
        with torch.no_grad():
            device = next(self.controller.parameters(), self.anchor).device
            if self.logits(torch.arange(min(2, len(self.asked)), device=device))[1] is None:
                self.memory = nn.Parameter(torch.zeros(len(self.asked), rank, length + 1, length + 1))

    def attention(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        operators, memory = self.logits(rows)
        if self.memory is not None:
            memory = self.memory.index_select(0, rows)
        assert memory is not None
        a = operators.softmax(-1) if self.stay else nn.functional.pad(operators[..., :-1].softmax(-1), (0, 1))
        future = memory.new_ones(memory.shape[-2:], dtype=torch.bool).triu(1)
        return a, memory.masked_fill(future, -torch.inf).softmax(-1)

    @staticmethod
    def scores(walk: DenseWalk, a: Tensor, b: Tensor, places: Tensor, normalize: bool) -> Tensor:
        shares = by_step(b, places)  # T + 1 of [T + 1, B, J]
        memories = [walk.at_source.expand(-1, -1, a.shape[1])]

        def recall(t: int) -> Tensor:
            return (torch.stack(memories) * shares[t][: t + 1, None]).sum(0)

        for t, attention in enumerate(by_step(a, places)):
            state = walk.hop(recall(t), attention)
            memories.append(normalized(state) if normalize else state)
        return recall(len(memories) - 1).sum(-1).T
