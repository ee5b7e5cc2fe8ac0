"""Optimisation steps, for any of the differentiable models."""

import copy
import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from nsrules.errors import InputError
from nsrules.examples import batches
from nsrules.neural.base import ChainModel
from nsrules.progress import Progress
from nsrules.queries import Queries
from nsrules.settings import Settings
from nsrules.task import Task


def fresh_controller(settings: Settings) -> Any:
    """Each run trains its own copy of a controller that came already built."""
    return (
        copy.deepcopy(settings.controller) if isinstance(settings.controller, torch.nn.Module) else settings.controller
    )


class Trainer:
    def __init__(self, task: Task, model: ChainModel, settings: Settings) -> None:
        assert settings.batch_size is not None
        self.task, self.model = task, model.to(task.device)
        self.batches = batches(task.graph, task.queries, task.hiding, settings.batch_size, settings.seed)
        self.loss: float | None = None
        with task.off_the_clock():
            torch.optim.Adam([torch.zeros(1)])  # the first optimiser imports much of torch
            model.loss(task.graph, task.queries[:1].hiding(task.graph)).sum().backward()
        self.progress = Progress("Training queries")

    def state(self, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "random": torch.get_rng_state(),
            "loss": self.loss,
        }

    def restore(self, optimizer: torch.optim.Optimizer, state: dict[str, Any], steps: int) -> None:
        self.model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        torch.set_rng_state(state["random"])
        self.loss, self.batches = state["loss"], itertools.islice(self.batches, steps, None)

    def train(
        self,
        optimizer: torch.optim.Optimizer,
        steps: float,
        until: float = math.inf,
        penalty: Callable[[Queries], Tensor] | None = None,
        clip: float | None = None,
    ) -> int:
        """Take `steps` steps, or as many as begin before the clock says `until`. Returns how many."""
        task, taken, queries, total = self.task, 0, 0, 0.0
        began = task.elapsed()
        while taken < steps and task.elapsed() < until and not task.interrupted:
            batch = next(self.batches)
            optimizer.zero_grad()
            loss = self.model.loss(task.graph, batch).mean()
            if not math.isfinite(value := loss.item()):
                raise InputError("Training diverged: the loss is not a finite number. Lower the learning rate.")
            (loss if penalty is None else loss + penalty(batch)).backward()
            for parameter in self.model.parameters() if clip else ():
                if clip and parameter.grad is not None:  # an answer with next to no mass can overflow float32
                    parameter.grad.nan_to_num_().clamp_(-clip, clip)
            optimizer.step()
            taken, queries, total = taken + 1, queries + len(batch), total + value * len(batch)
            self.progress.advance(len(batch))
        task.train_queries += queries
        task.train_seconds += task.elapsed() - began
        self.loss = total / queries if queries else self.loss
        return taken
