"""Training DRUM and Neural-LP: rounds of steps, each followed by validation, keeping the best."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from nsrules.errors import InputError
from nsrules.neural.base import MassModel, row_blocks
from nsrules.neural.drum import Drum
from nsrules.neural.neural_lp import NeuralLP
from nsrules.predictors.attention import Attention
from nsrules.settings import Settings
from nsrules.training.task import ENOUGH_TO_CHOOSE, Fitted, Task
from nsrules.training.trainer import Trainer, fresh_controller
from nsrules.util.progress import log

_STEPS_A_ROUND = 100
_MOST_ROUNDS = 8  # unless the user sets epochs or seconds, or one epoch takes more
_PATIENCE = 4  # rounds without a better validation MRR
_CLIP = 5.0
_MOST_ATTENTION = 2**28


def resolve(settings: Settings) -> Settings:
    if settings.method == "drum":
        settings = settings.filled(rank=3, controller="bilstm")
    else:
        settings = settings.filled(rank=1, controller="lstm", stay=False)
    rate = 0.1 if settings.controller == "table" else 0.003
    return settings.filled(length=2, normalize=True, batch_size=128, learning_rate=rate)


def build(settings: Settings, relations: int, backend: str, asked: np.ndarray) -> MassModel:
    torch.manual_seed(settings.seed)
    options: dict[str, Any] = {"normalize": settings.normalize, "backend": backend, "asked": asked}
    assert settings.length and settings.rank
    shape = relations, settings.length, settings.rank, fresh_controller(settings)
    return (
        Drum(*shape, **options) if settings.method == "drum" else NeuralLP(*shape, stay=bool(settings.stay), **options)
    )


@torch.no_grad()
def to_attention(model: MassModel) -> Attention:
    """What the controller computes now, as plain arrays."""
    model.check_can_be_saved()
    training = model.training
    model.eval()
    operators, memory = zip(*map(model.attention, row_blocks(model)), strict=True)
    model.train(training)
    memories = None if memory[0] is None else torch.cat(memory).cpu().numpy()
    return Attention(model.asked, torch.cat(operators).cpu().numpy(), memories, model.normalize)


def _rounds(task: Task, settings: Settings) -> list[int] | None:
    """The steps of each round, where the user has fixed them."""
    assert settings.batch_size
    if settings.epochs is None:
        return None if settings.steps is None else list(settings.steps)
    whole, rest = divmod(settings.epochs * task.steps_an_epoch(settings.batch_size), _STEPS_A_ROUND)
    return [_STEPS_A_ROUND] * whole + [rest] * bool(rest)


def fit(task: Task, settings: Settings) -> Fitted:
    settings = resolve(settings)
    assert settings.length and settings.rank and settings.batch_size and settings.learning_rate
    if len(task.asked) * settings.rank * settings.length * task.graph.operator_count > _MOST_ATTENTION:
        raise InputError(
            f"{settings.method} would save over 1 GB of attention for {len(task.relations):,} relations. "
            "Name the ones that you need with --relation, or use signed-drum."
        )
    model = build(settings, len(task.graph.relations), task.backend, task.asked)
    trainer = Trainer(task, model, settings)
    optimizer = torch.optim.Adam(model.parameters(), settings.learning_rate, fused=True)
    with task.off_the_clock():
        task.validate(to_attention(model), 1)
    log.info("Learning %s: length %d, rank %d; hiding %s", settings.method, settings.length, settings.rank, task.hiding)

    rounds = _rounds(task, settings)
    open_ended = rounds is None
    if rounds is None:
        epoch = task.steps_an_epoch(settings.batch_size) / _STEPS_A_ROUND
        rounds = [_STEPS_A_ROUND] * (10_000 if settings.seconds else max(_MOST_ROUNDS, math.ceil(2 * epoch)))
    budget = settings.seconds or math.inf
    limit = task.validation_limit(min(1.0, budget / 20), settings.length)
    best: Fitted | None = None
    taken: list[int] = []
    history: list[dict[str, Any]] = []
    validation_seconds = 0.0
    if state := task.resumed():
        taken, best = state["taken"], Fitted.restored(task, state["best"], settings)
        history = best.history
        trainer.restore(optimizer, state["trainer"], sum(taken))

    def snapshot() -> dict[str, Any]:
        assert best
        return {"taken": taken, "best": best.state(task), "trainer": trainer.state(optimizer)}

    for steps in rounds[len(taken) :]:
        taken.append(trainer.train(optimizer, steps, 0.98 * budget - validation_seconds, clip=_CLIP))
        began, scorer = task.elapsed(), to_attention(model)
        latest = Fitted(
            scorer,
            replace(settings, epochs=None, seconds=None, steps=tuple(taken)),
            trainer.loss,
            task.validate(scorer, limit),
            history,
        )
        validation_seconds = task.elapsed() - began
        history.append({"seconds": task.elapsed(), "steps": sum(taken), "loss": trainer.loss, "valid_mrr": latest.mrr})
        log.info("  step %s: loss %.3f, validation MRR %.3f", f"{sum(taken):,}", trainer.loss or math.nan, latest.mrr)
        if best is None or latest.mrr >= best.mrr or settings.steps or len(task.valid) < ENOUGH_TO_CHOOSE:
            best = latest
        stale = len(taken) - len(best.settings.steps or ())
        if (
            task.interrupted
            or taken[-1] < steps
            or (open_ended and (stale >= _PATIENCE or sum(taken) >= _step_limit(task, settings)))
        ):
            break
        task.keep(snapshot)
    assert best is not None
    return best


def _step_limit(task: Task, settings: Settings) -> int:
    """A tiny graph has nothing more to teach after a few hundred passes."""
    assert settings.batch_size
    return 300 * task.steps_an_epoch(settings.batch_size)
