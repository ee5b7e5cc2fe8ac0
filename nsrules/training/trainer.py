"""The training loop that all differentiable models share."""

import gc
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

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
from nsrules.training.batches import TrainingBatch
from nsrules.training.costs import WalkShape
from nsrules.training.cuda_graph import ReplayedSteps, can_replay
from nsrules.training.objective import Objective, Penalty
from nsrules.training.state_file import State
from nsrules.training.task import Task
from nsrules.util.display import counted
from nsrules.util.process_group import process_group
from nsrules.util.progress import Progress, log

if TYPE_CHECKING:
    from nsrules.backends.static_walk import StaticWalk

_LOSS_CHECK_INTERVAL = 50  # steps between checks of the loss; reading it synchronises with the device
_NAN_STEPS_TO_FAIL = 10  # training fails if a round has at least this many steps, all with NaN gradients
_ADVICE = "Lower the learning rate or the length; with a controller of your own, try nsrules.check_gradients."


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
        self.data = task.data
        self.batch_size = batch_size
        self.loss: float | None = None  # the mean per query, over the last round that took a step
        self.nan_steps = 0  # the number of steps in the last round that had a NaN gradient
        shape = model.shape
        hops = shape.rank * shape.length
        frontier_bytes = task.costs.frontier_bytes(WalkShape(shape.length, shape.rank, model.paths.widest or 0))
        self.micro_batch_size = queries_that_fit(
            task.device.backend, device, task.data.graph, hops, batch_size, shape.operators, frontier_bytes
        )
        is_custom = type(model.controller) not in BUILT_IN.values()
        is_whole_batch = process_group().size == 1 and self.micro_batch_size == batch_size
        self._can_replay = can_replay(task.device.backend, device) and is_whole_batch and not is_custom
        self._replayed: ReplayedSteps | None = None
        with self.clock.paused():
            # A user's controller may skip parameters in some steps only.
            self._may_skip_parameters = self._warm_up() or is_custom
            self.adopt_parameters()
        self.expect(steps=None)

    def expect(self, steps: int | None, deadline: float = math.inf) -> None:
        """Set up the progress display for a total of `steps` over all rounds, or up to the `deadline`."""
        seconds = deadline - self.clock.elapsed() if deadline < math.inf else math.inf
        self.progress = Progress("Training steps", steps, seconds)

    @property
    def replays_steps(self) -> bool:
        """Whether the steps so far were set up as a CUDA graph, and its capture has not failed."""
        return self._replayed is not None and not self._replayed.has_failed

    def _warm_up(self) -> bool:
        """Compile the kernels on one query, and return whether that leaves some parameter without a gradient."""
        load_optimizers()
        graph = self.data.graph
        # Triton compiles for the size of the batch.
        query = self.data.queries[np.zeros(self.batch_size if self._can_replay else 1, int)].hiding(graph)
        losses, _ = Objective(self.model, None, self.data.negatives)(self.model.begin(graph, query))
        losses.sum().backward()
        skips_some = any(parameter.grad is None for parameter in self.model.parameters())
        self.model.zero_grad()
        return skips_some

    def adopt_parameters(self) -> None:
        """Set up gradient synchronisation across processes. Call this whenever parameters were added or removed."""
        self._objective: Any = Objective(self.model, self.penalty, self.data.negatives)
        group = process_group()
        if group.size > 1:
            gc.collect()  # frees the previous wrapper, which removes its hooks
            self._objective = DistributedDataParallel(
                self._objective,
                process_group=group.gradient_group,
                find_unused_parameters=self._may_skip_parameters,  # looking for them costs time
            )

    def train(
        self,
        optimizer: torch.optim.Optimizer,
        steps: int,
        deadline: float = math.inf,
        clip: float | None = None,
        also_updated: Sequence[Tensor] = (),
    ) -> int:
        """Run a round of `steps` steps, stopping early at the `deadline`. Return the number of steps taken.

        With `clip`, every element of a gradient is clamped to [−clip, clip]. `also_updated` lists any tensors that
        hooks update in each step.
        """
        began = self.clock.elapsed()
        take_step = self._stepper(optimizer, clip, also_updated)
        steps_taken = 0
        queries_seen = 0
        totals = self.model.anchor.new_zeros(2, dtype=torch.float64)
        loss_sum, nan_steps = totals
        while steps_taken < steps and self.clock.allows(deadline):
            batch = next(self.batches)
            totals += take_step(batch)
            steps_taken += 1
            queries_seen += len(batch.queries)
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

    def _stepper(
        self, optimizer: torch.optim.Optimizer, clip: float | None, also_updated: Sequence[Tensor]
    ) -> Callable[[TrainingBatch], Tensor]:
        """Return the function that takes a step on a batch, and returns the figures of `_step`."""
        if self._replayed is not None and self._replayed.has_failed:
            self._can_replay = False
        if not self._can_replay:
            return lambda batch: self._step(optimizer, clip, partial(self.backward, *batch))

        if self._replayed is None or not self._replayed.is_for(optimizer, also_updated):
            from nsrules.backends.static_walk import StaticInputs  # imports Triton

            graph = self.data.graph
            max_hidden = self.data.hiding.max_hidden(graph)
            self._inputs = StaticInputs(graph, self.model.paths, self.batch_size, max_hidden, self.model.anchor)
            self._replayed = ReplayedSteps(optimizer, also_updated)
        replayed = self._replayed

        def take_step(batch: TrainingBatch) -> Tensor:
            backward = partial(self._padded_backward, self._inputs.load(*batch))
            return replayed.take(partial(self._step, optimizer, clip, backward))

        return take_step

    def _step(self, optimizer: torch.optim.Optimizer, clip: float | None, backward: Callable[[], Tensor]) -> Tensor:
        """Update the parameters. Return [2] the summed loss, and 1 if clipping found a NaN gradient."""
        optimizer.zero_grad()
        loss = backward()
        has_nan = torch.zeros_like(loss) if clip is None else self._clip_gradients(clip)
        optimizer.step()
        return torch.stack([loss, has_nan])

    def _padded_backward(self, walk: "StaticWalk") -> Tensor:
        """As `backward`, for a batch with padding."""
        walk = replace(walk)  # a walk caches what it derives from the buffers, and each replay must derive it anew
        is_real = walk.is_real()
        objectives, losses = self._objective(walk)
        ((objectives * is_real).sum() / is_real.sum()).backward()
        return (losses * is_real).sum()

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
                objectives, losses = self._objective(self.model.begin(graph, own[first:last]))
                (objectives.sum() * scale).backward()
            loss_sum += losses.sum()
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
        self._replayed = None  # the optimiser's state has new addresses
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
