"""Neural-LP (Yang, Yang and Cohen, 2017)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from nsrules.backends.states import State
from nsrules.backends.walk import HopWalk
from nsrules.errors import InputError
from nsrules.neural.base import MassModel, by_step, normalized
from nsrules.neural.controllers import ControllerChoice, memory_table


class NeuralLP(MassModel):
    """u_t = Σ_k a_t[k] · (Σ_{τ<t} b_t[τ] · u_τ) M_k, and score = Σ_τ b_{T+1}[τ] · u_τ.

    The published model has one chain and no *stay*. Further chains each have their own memory, and their scores add.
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
        self.normalize = normalize
        self.stay = stay
        self.memory: nn.Parameter | None = None
        if not self._controller_gives_memory():
            self.memory = memory_table(self.controller, self.shape)

    @torch.no_grad()
    def _controller_gives_memory(self) -> bool:
        device = next(self.controller.parameters(), self.anchor).device
        some_rows = torch.arange(min(2, len(self.asked)), device=device)
        _, memory = self.logits(some_rows)
        return memory is not None

    def attention(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        operators, memory = self.logits(rows)
        if self.stay:
            a = operators.softmax(-1)
        else:
            along_edges = operators[..., :-1].softmax(-1)
            a = nn.functional.pad(along_edges, (0, 1))

        if self.memory is not None:
            memory = self.memory.index_select(0, rows).to(a.dtype)  # a reused table may have another dtype
        if memory is None:
            raise InputError("The controller must return memory logits on every call, or on none.")
        future = memory.new_ones(memory.shape[-2:], dtype=torch.bool).triu(1)
        b = memory.masked_fill(future, -torch.inf).softmax(-1)
        return a, b

    @staticmethod
    def mass(walk: HopWalk, a: Tensor, b: Tensor, places: Tensor, normalize: bool) -> State:
        _, chains, length, _ = a.shape
        memory_weights = by_step(b, places)  # T + 1 of [T + 1, B, J]
        memories = [walk.start(chains)]

        def recall(t: int) -> State:
            blend = memories[0].times(memory_weights[t][0])
            for tau in range(1, t + 1):
                blend = blend + memories[tau].times(memory_weights[t][tau])
            return blend

        for t, attention in enumerate(by_step(a, places)):
            state = walk.hop(recall(t), attention)
            if normalize:
                state = normalized(state)
            memories.append(state)
        return recall(length)
