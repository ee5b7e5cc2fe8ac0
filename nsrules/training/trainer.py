"""The training loop that all differentiable models share."""

import gc
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from nsrules.backends.choice import queries_that_fit
from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.neural.base import ChainModel
from nsrules.neural.controllers import BUILT_IN
from nsrules.neural.signed_drum import SignedDrum
from nsrules.training.batches import TrainingBatch
from nsrules.training.costs import WalkShape
from nsrules.training.state_file import State
from nsrules.training.task import Task
from nsrules.util.display import counted
from nsrules.util.process_group import process_group
from nsrules.util.progress import Progress, log

Penalty = Callable[[Queries], Tensor]  # summed over the queries

_LOSS_CHECK_INTERVAL = 50  # steps between checks of the loss; reading it synchronises with the device
_NAN_STEPS_TO_FAIL = 10  # training fails if a round has at least this many steps, all with NaN gradients
_SLACK = 0.01  # bounds the loss of a negative to which the model gives a probability near 1
_ADVICE = "Lower the learning rate or the length; with a controller of your own, try nsrules.check_gradients."
_BATCH_NORMS = (
    nn.BatchNorm1d,
    nn.BatchNorm2d,
    nn.BatchNorm3d,
    nn.SyncBatchNorm,
    nn.LazyBatchNorm1d,
    nn.LazyBatchNorm2d,
    nn.LazyBatchNorm3d,
)


def _losses_if_false(model: ChainModel, losses: Tensor) -> Tensor:
    """Convert the `losses` [B] that answers would have if they were true into their losses as negatives.

    Signed DRUM gives an answer a probability p, and the loss is −log(1 − p), as in unlikelihood training. The mass of
    DRUM and Neural-LP has no upper bound, so their loss is log(1 + mass). Both are functions of the ordinary loss, so
    every backend can train on them.
    """
    if not isinstance(model, SignedDrum):
        return nn.functional.softplus(-losses)
    return -torch.log1p(-_probabilities(losses, model.focus) / (1 + _SLACK))


def _probabilities(losses: Tensor, focus: float) -> Tensor:
    """Return p, given signed DRUM's loss: −log p, or (1 − p^q) / q with the focus q."""
    if not focus:
        return torch.exp(-losses)
    return (1 - focus * losses).clamp_min(0) ** (1 / focus)


class _LossModule(nn.Module):
    """Wraps the loss in a `forward` method, as DistributedDataParallel requires. The graph is not module state."""

    def __init__(self, model: ChainModel, penalty: Penalty | None, negatives: Graph) -> None:
        super().__init__()
        self.model = model
        self.negatives = negatives
        self.penalty = penalty
        batch_norms = [layer for layer in model.modules() if isinstance(layer, _BATCH_NORMS)]
        if not all(layer.track_running_stats for layer in batch_norms):
            raise InputError(
                "The controller has a BatchNorm layer without running statistics, so a relation's rules would depend "
                "on which other relations are in the batch. Give it track_running_stats=True, or use LayerNorm."
            )

    def forward(self, graph: Graph, queries: Queries) -> tuple[Tensor, Tensor]:
        """Return the loss summed over the queries, with the penalty and without it."""
        losses = self.model.loss(graph, queries)
        if self.negatives.fact_count:
            is_false = self.negatives.find_edges(queries.sources, queries.relations, queries.answers) >= 0
            is_false_here = torch.as_tensor(is_false).to(losses.device, non_blocking=True)
            losses = torch.where(is_false_here, _losses_if_false(self.model, losses), losses)
        loss = losses.sum()
        if self.penalty is None:
            return loss, loss.detach()
        return loss + self.penalty(queries), loss.detach()


class Trainer:
    """Trains a `model` on a stream of `batches` of up to `batch_size` queries, with an optional `penalty`."""

    def __init__(
        self,
        task: Task,
        model: ChainModel,
        batches: Iterator[TrainingBatch],
        batch_size: int,
        penalty: Penalty | None = None,
    ) -> None:
        model.check_can_be_saved()  # fail now, rather than after training
        device = torch.device(task.device.name)
        self.clock = task.clock
        self.model = model.to(device)
        self.batches = batches
        self.penalty = penalty
        self.negatives = task.data.negatives
        self.loss: float | None = None  # the mean per query, over the last round that took a step
        self.nan_steps = 0  # the number of steps in the last round that had a NaN gradient
        shape = model.shape
        hops = shape.rank * shape.length
        frontier_bytes = task.costs.frontier_bytes(WalkShape(shape.length, shape.rank, model.paths.widest or 0))
        self.micro_batch_size = queries_that_fit(
            task.device.backend, device, task.data.graph, hops, batch_size, shape.operators, frontier_bytes
        )
        with self.clock.paused():
            self._may_skip_parameters = self._warm_up(task)
            self.adopt_parameters()
        self.expect(steps=None)

    def expect(self, steps: int | None, deadline: float = math.inf) -> None:
        """Set up the progress display for a total of `steps` over all rounds, or up to the `deadline`."""
        seconds = deadline - self.clock.elapsed() if deadline < math.inf else math.inf
        self.progress = Progress("Training steps", steps, seconds)

    def _warm_up(self, task: Task) -> bool:
        """Compile the kernels on one query, and return whether a step may leave some parameter without a gradient."""
        load_optimizers()
        graph = task.data.graph
        query = task.data.queries[np.arange(1)].hiding(graph)
        loss, _ = _LossModule(self.model, None, self.negatives)(graph, query)
        loss.backward()
        skips_some = any(parameter.grad is None for parameter in self.model.parameters())
        self.model.zero_grad()
        is_custom = type(self.model.controller) not in BUILT_IN.values()  # it may skip parameters in some steps only
        return skips_some or is_custom

    def adopt_parameters(self) -> None:
        """Set up gradient synchronisation across processes. Call this whenever parameters were added or removed."""
        self._objective: Any = _LossModule(self.model, self.penalty, self.negatives)
        group = process_group()
        if group.size > 1:
            gc.collect()  # frees the previous wrapper, which removes its hooks
            self._objective = DistributedDataParallel(
                self._objective,
                process_group=group.gradient_group,
                find_unused_parameters=self._may_skip_parameters,  # looking for them costs time
            )

    def train(
        self, optimizer: torch.optim.Optimizer, steps: int, deadline: float = math.inf, clip: float | None = None
    ) -> int:
        """Run a round of `steps` steps, stopping early at the `deadline`. Return the number of steps taken.

        With `clip`, every element of a gradient is clamped to [−clip, clip].
        """
        began = self.clock.elapsed()
        steps_taken = 0
        queries_seen = 0
        loss_sum = self.model.anchor.new_zeros((), dtype=torch.float64)
        nan_steps = self.model.anchor.new_zeros((), dtype=torch.int64)
        while steps_taken < steps and self.clock.allows(deadline):
            graph, queries = next(self.batches)
            optimizer.zero_grad()
            loss_sum += self.backward(graph, queries)
            if clip is not None:
                nan_steps += self._clip_gradients(clip)
            optimizer.step()
            steps_taken += 1
            queries_seen += len(queries)
            self.progress.advance()
            if steps_taken % _LOSS_CHECK_INTERVAL == 0:
                _finite_group_sum(loss_sum)

        if queries_seen:
            self.loss = _finite_group_sum(loss_sum) / queries_seen
        # The losses so far reflect neither the last update nor the parameters of rarely queried relations.
        if any(parameter.isnan().any() for parameter in self.model.parameters()):
            raise InputError(f"Training diverged: a gradient was not a finite number. {_ADVICE}")
        self.nan_steps = int(nan_steps)
        _report_nan_steps(self.nan_steps, steps_taken)
        self.clock.count_training(queries_seen, self.clock.elapsed() - began)
        return steps_taken

    def backward(self, graph: Graph, batch: Queries) -> Tensor:
        """Accumulate the gradients of the `batch`'s mean loss. Return the summed loss of this process's queries."""
        group = process_group()
        own = batch[group.share(len(batch))]
        weight = 1
        if not len(own):  # a process without a query must still take part in averaging the gradients
            own = batch[:1]
            weight = 0
        scale = weight * group.size / len(batch)  # multiplying by the group size undoes that averaging

        loss_sum = self.model.anchor.new_zeros(())
        for first in range(0, len(own), self.micro_batch_size):
            last = first + self.micro_batch_size
            defers_sync = group.size > 1 and last < len(own)
            with self._objective.no_sync() if defers_sync else nullcontext():
                objective, loss = self._objective(graph, own[first:last])
                (objective * scale).backward()
            loss_sum += loss
        return weight * loss_sum

    def _clip_gradients(self, clip: float) -> Tensor:
        """Clip the gradients, replace each NaN with 0, and return whether there was any NaN.

        The gradient of an answer with almost no mass can overflow float32, and infinity times zero is NaN.
        """
        sums = []
        for parameter in self.model.parameters():
            if parameter.grad is not None:
                parameter.grad.clamp_(-clip, clip)  # this leaves NaN as it is
                sums.append(parameter.grad.sum())
                parameter.grad.nan_to_num_()
        return torch.stack(sums).isnan().any()

    def state(self, optimizer: torch.optim.Optimizer) -> State:
        """Return the state of the model, the `optimizer` and torch's random generator, for a checkpoint."""
        return {
            "model": self.model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "random": torch.get_rng_state(),
            "loss": self.loss,
        }

    def restore(self, optimizer: torch.optim.Optimizer, state: State, steps_taken: int) -> None:
        """Resume from a `state`, and skip the batches that the first `steps_taken` steps consumed."""
        self.model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        torch.set_rng_state(state["random"])
        self.loss = state["loss"]
        self.batches = itertools.islice(self.batches, steps_taken, None)


def load_optimizers() -> None:
    """Create a dummy optimiser. The first one imports much of torch, so call this while the clock is paused."""
    torch.optim.Adam([torch.zeros(1)])


def _finite_group_sum(loss: Tensor) -> float:
    """Sum the losses of all processes. Raise an InputError if training has diverged."""
    total = sum(process_group().gather(loss.item()))
    if not math.isfinite(total):
        raise InputError(f"Training diverged: the loss is not a finite number. {_ADVICE}")
    return total


def _report_nan_steps(nan_steps: int, steps: int) -> None:
    if nan_steps == steps and steps >= _NAN_STEPS_TO_FAIL:
        raise InputError(f"Training cannot continue: each of the last {steps} steps had NaN gradients. {_ADVICE}")
    if nan_steps:
        log.warning(
            "NaN gradients were taken as 0 in %d of the last %s. %s", nan_steps, counted(steps, "step"), _ADVICE
        )
