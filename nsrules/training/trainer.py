"""Optimisation steps, for any of the differentiable models."""

import copy
import gc
import itertools
import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from nsrules.backends.choice import queries_that_fit
from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.neural.base import ChainModel
from nsrules.neural.controllers import BUILT_IN
from nsrules.settings import Settings
from nsrules.training.batches import batches
from nsrules.training.task import Task
from nsrules.util.process_group import process_group
from nsrules.util.progress import Progress

Penalty = Callable[[Queries], Tensor]  # summed over the queries
_STEPS_UNCHECKED = 50  # reading the loss waits for the device


def fresh_controller(settings: Settings) -> Any:
    """Each run trains its own copy of a controller that came already built."""
    return (
        copy.deepcopy(settings.controller) if isinstance(settings.controller, torch.nn.Module) else settings.controller
    )


class _Objective(torch.nn.Module):
    """The loss as a module's `forward`, which is what DistributedDataParallel watches. The graph is no part of it."""

    def __init__(self, model: ChainModel, penalty: Penalty | None) -> None:
        super().__init__()
        self.model, self.penalty = model, penalty

    def forward(self, graph: Graph, queries: Queries) -> tuple[Tensor, Tensor]:
        """Summed over the queries: with the penalty, and without."""
        loss = self.model.loss(graph, queries).sum()
        return loss if self.penalty is None else loss + self.penalty(queries), loss.detach()


class Trainer:
    def __init__(
        self,
        task: Task,
        model: ChainModel,
        settings: Settings,
        penalty: Penalty | None = None,
        skip_stranded: bool = False,
    ) -> None:
        assert settings.batch_size is not None
        self.task, self.model, self.penalty = task, model.to(task.device), penalty
        self.batches = batches(
            task.graph,
            task.queries,
            task.hiding,
            settings.batch_size,
            settings.seed,
            settings.dropout or 0,
            skip_stranded,
        )
        self.loss: float | None = None
        shape = model.shape
        self.at_once = queries_that_fit(
            task.backend, task.device, task.graph, shape.rank * shape.length, settings.batch_size, shape.operators
        )
        with task.off_the_clock():
            torch.optim.Adam([torch.zeros(1)])  # the first optimiser imports much of torch
            model.loss(task.graph, task.queries[np.arange(1)].hiding(task.graph)).sum().backward()
            # Looking for parameters without a gradient costs time. A user's controller may leave some out now and then.
            self.leaves_out = settings.controller not in list(BUILT_IN) or any(
                p.grad is None for p in model.parameters()
            )
            model.zero_grad()
            self.adopt_parameters()
        self.progress = Progress("Training queries")

    def adopt_parameters(self) -> None:
        """Call this whenever the model has gained or lost some."""
        self.objective: Any = _Objective(self.model, self.penalty)
        if process_group().size > 1:
            gc.collect()  # an earlier wrapper's hooks go with it
            self.objective = DistributedDataParallel(self.objective, find_unused_parameters=self.leaves_out)

    def backward(self, graph: Graph, batch: Queries) -> Tensor:
        """Add the gradients of the batch's mean loss, in parts that fit in memory. Returns the own share's loss."""
        group = process_group()
        own = batch[group.share(len(batch))]
        # The team's gradients are averaged. A process without a query must still take part.
        own, counted = (own, 1) if len(own) else (batch[:1], 0)
        total: Any = 0
        for first in range(0, len(own), self.at_once):
            more = group.size > 1 and first + self.at_once < len(own)
            with self.objective.no_sync() if more else nullcontext():
                objective, loss = self.objective(graph, own[first : first + self.at_once])
                (objective * (counted * group.size / len(batch))).backward()
            total = total + counted * loss
        return total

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

    def train(self, optimizer: torch.optim.Optimizer, steps: float, until: float = math.inf, clip: float = 0) -> int:
        """Take `steps` steps, or as many as begin before the clock says `until`. Returns how many."""
        task, taken, queries = self.task, 0, 0
        began, total = task.elapsed(), self.model.anchor.new_zeros((), dtype=torch.float64)
        while taken < steps and task.elapsed() < until and not task.interrupted:
            graph, batch = next(self.batches)
            optimizer.zero_grad()
            total += self.backward(graph, batch)
            for parameter in self.model.parameters() if clip else ():
                if parameter.grad is not None:  # an answer with next to no mass can overflow float32
                    parameter.grad.nan_to_num_().clamp_(-clip, clip)
            optimizer.step()
            taken, queries = taken + 1, queries + len(batch)
            self.progress.advance(len(batch))
            if taken % _STEPS_UNCHECKED == 0:
                _checked(total)
        self.loss = _checked(total) / queries if queries else self.loss
        task.train_queries += queries
        task.train_seconds += task.elapsed() - began
        return taken


def _checked(loss: Tensor) -> float:
    """The team's sum."""
    if not math.isfinite(total := sum(process_group().gather(loss.item()))):
        raise InputError("Training diverged: the loss is not a finite number. Lower the learning rate.")
    return total
