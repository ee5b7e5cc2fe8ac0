"""Training DRUM and Neural-LP in rounds of steps. Each round ends with a validation, and the best round is kept."""

import math
from dataclasses import dataclass

import torch

from nsrules.errors import InputError
from nsrules.learners.drum.predictor import Attention
from nsrules.learners.drum.recipes import RECIPES, DrumPlan, attention_arrays
from nsrules.neural.base import MassModel
from nsrules.settings import Settings, given_or
from nsrules.training.batches import batches
from nsrules.training.budget import announce_duration, warn_of_time_limit
from nsrules.training.costs import USABLE_SHARE, WalkShape
from nsrules.training.fitted import Fitted, History
from nsrules.training.state_file import State
from nsrules.training.task import Task
from nsrules.training.trainer import Trainer
from nsrules.util.progress import log

_STAGE = "attention"
_STEPS_PER_ROUND = 100
_USUAL_ROUNDS = 8  # unless the user sets epochs or seconds, or two epochs take more
_ROUNDS_FOR_A_TIME_BUDGET = 10_000
_MAX_EPOCHS = 300  # on a tiny graph, more epochs bring no gain
_PATIENCE = 4  # rounds without a better validation MRR
_VALIDATION_SHARE = 1 / 20  # of the time budget, per validation, up to one second
_SECONDS_PER_LSTM_STEP = 0.004  # the extra time of a neural controller and its optimiser
_GRADIENT_CLIP = 5.0
_MAX_ATTENTION_SIZE = 2**28  # numbers


def fit(task: Task, settings: Settings) -> Fitted[Attention]:
    """Learn DRUM or Neural-LP, whichever the `settings` name."""
    data = task.data
    recipe = RECIPES[settings.method]
    plan = recipe.plan(settings)
    if len(data.asked) * plan.rank * plan.length * data.graph.operator_count > _MAX_ATTENTION_SIZE:
        raise InputError(
            f"{settings.method} would save over 1 GB of attention for {len(data.relations):,} relations. "
            "Name the ones that you need with --relation, or use signed-drum."
        )
    model = recipe.build(plan, len(data.graph.relations), task.device.backend, data.asked)
    return _Training(task, settings, plan, model).train()


def to_attention(model: MassModel) -> Attention:
    """Return a predictor with the same scores as the model's current weights."""
    operators, memory = attention_arrays(model)
    return Attention(model.asked, operators, memory, model.normalize)


@dataclass(frozen=True)
class _Schedule:
    """How long a run is, and which of its rounds is kept."""

    rounds: list[int]  # the number of steps in each round
    seconds: float  # infinite if there is no time budget
    stops_early: bool  # when the validation MRR stops improving
    keeps_last: bool  # instead of the best round


def _schedule(task: Task, settings: Settings, batch_size: int) -> _Schedule:
    seconds = given_or(settings.seconds, math.inf)
    steps_per_epoch = task.data.steps_per_epoch(batch_size)
    if settings.steps is not None:
        return _Schedule(list(settings.steps), seconds, stops_early=False, keeps_last=True)

    keeps_last = not task.data.can_choose
    if settings.epochs is not None:
        whole_rounds, rest = divmod(settings.epochs * steps_per_epoch, _STEPS_PER_ROUND)
        rounds = [_STEPS_PER_ROUND] * whole_rounds
        if rest:
            rounds.append(rest)
        return _Schedule(rounds, seconds, stops_early=False, keeps_last=keeps_last)

    if settings.seconds is None:
        count = max(_USUAL_ROUNDS, math.ceil(2 * steps_per_epoch / _STEPS_PER_ROUND))
    else:
        count = _ROUNDS_FOR_A_TIME_BUDGET
    count = min(count, math.ceil(_MAX_EPOCHS * steps_per_epoch / _STEPS_PER_ROUND))
    return _Schedule([_STEPS_PER_ROUND] * count, seconds, stops_early=True, keeps_last=keeps_last)


class _Training:
    """The state of one model's training, including the rounds completed so far."""

    def __init__(self, task: Task, settings: Settings, plan: DrumPlan, model: MassModel) -> None:
        data = task.data
        self.task = task
        self.settings = settings
        self.plan = plan
        self.model = model
        stream = batches(data.graph, data.queries_with_negatives, data.hiding, plan.batch_size, plan.seed)
        self.trainer = Trainer(task, model, stream, plan.batch_size)
        self.optimizer = torch.optim.Adam(model.parameters(), plan.learning_rate, fused=True)
        log.info("Learning %s: length %d, rank %d; hiding %s", settings.method, plan.length, plan.rank, data.hiding)

        self.schedule = _schedule(task, settings, plan.batch_size)
        seconds_per_validation = min(1.0, _VALIDATION_SHARE * self.schedule.seconds)
        self.sample_size = task.validation.sample_size(seconds_per_validation, WalkShape(plan.length, plan.rank))
        if settings.seconds is None:
            announce_duration(self._estimated_seconds())
        self.validation_seconds = 0.0  # the duration of the last validation
        self.steps_taken: list[int] = []  # in each round
        self.history: History = []
        self.rounds_without_gain = 0

    def _estimated_seconds(self) -> float:
        walk = WalkShape(self.plan.length, self.plan.rank)
        seconds_per_step = self.task.costs.seconds_per_step(walk, self.plan.batch_size)
        if self.plan.controller != "table":
            seconds_per_step += _SECONDS_PER_LSTM_STEP
        validating = self.task.validation.seconds_for(self.sample_size, walk)
        return sum(steps * seconds_per_step + validating for steps in self.schedule.rounds)

    def train(self) -> Fitted[Attention]:
        """Run the remaining rounds, and return the one to keep."""
        checkpoint = self.task.checkpoint
        saved = checkpoint.resumed(_STAGE)
        if saved:
            self.best = self._restore(saved)
        self.trainer.expect(sum(self.schedule.rounds[len(self.steps_taken) :]), self.schedule.seconds)
        if not saved:
            self.best = self._train_a_round()
        while self._has_more_to_do():
            checkpoint.offer(_STAGE, self._state)
            if not self.task.clock.allows():
                break
            latest = self._train_a_round()
            if self.schedule.keeps_last or latest.mrr >= self.best.mrr:
                self.best = latest
                self.rounds_without_gain = 0
            else:
                self.rounds_without_gain += 1
        self.trainer.progress.close()
        if self._last_round_was_cut_short() and not self.task.clock.cut_short:
            warn_of_time_limit(f"training stopped after {sum(self.steps_taken):,} steps, before it had converged")
        return self.best

    def _last_round_was_cut_short(self) -> bool:
        return self.steps_taken[-1] < self.schedule.rounds[len(self.steps_taken) - 1]

    def _has_more_to_do(self) -> bool:
        has_rounds_left = len(self.steps_taken) < len(self.schedule.rounds)
        has_stalled = self.schedule.stops_early and self.rounds_without_gain >= _PATIENCE
        return has_rounds_left and not self._last_round_was_cut_short() and not has_stalled

    def _train_a_round(self) -> Fitted[Attention]:
        """Take the next round's steps, and validate."""
        clock = self.task.clock
        steps = self.schedule.rounds[len(self.steps_taken)]
        deadline = USABLE_SHARE * self.schedule.seconds - self.validation_seconds
        self.steps_taken.append(self.trainer.train(self.optimizer, steps, deadline, _GRADIENT_CLIP))

        began = clock.elapsed()
        attention = to_attention(self.model)
        reciprocal_ranks = self.task.validation.reciprocal_ranks(attention, self.sample_size)
        ended = clock.elapsed()
        self.validation_seconds = ended - began

        replay = self.settings.replaying(self.plan, steps=tuple(self.steps_taken))
        # All rounds share one history list, so the kept round's history includes the later rounds.
        latest = Fitted(attention, replay, self.history, self.trainer.loss, reciprocal_ranks)
        self.history.append(
            {
                "seconds": ended,
                "steps": sum(self.steps_taken),
                "loss": latest.loss,
                "valid_mrr": latest.mrr,
                "nan_steps": self.trainer.nan_steps,
            }
        )
        latest.log_figures(f"step {sum(self.steps_taken):,}")
        return latest

    def _state(self) -> State:
        return {
            "best": self.best.state(self.task.data.dataset),
            "steps_taken": self.steps_taken,
            "rounds_without_gain": self.rounds_without_gain,
            "trainer": self.trainer.state(self.optimizer),
        }

    def _restore(self, state: State) -> Fitted[Attention]:
        """Resume from a checkpoint's `state`, and return its best round."""
        best = Fitted.restored(Attention, state["best"], self.task.data.dataset, self.settings)
        self.history = best.history
        self.steps_taken = state["steps_taken"]
        self.rounds_without_gain = state["rounds_without_gain"]
        self.trainer.restore(self.optimizer, state["trainer"], sum(self.steps_taken))
        return best
