"""Choosing signed DRUM's settings from the graph, the time budget and validation data.

The graph and the budget give a first plan. While time remains, other plans are trained in full, and one replaces
the best so far if validation clearly prefers it, or has nothing clear against a simpler one.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from nsrules.errors import InputError
from nsrules.neural import fit_signed
from nsrules.parallel import thread_count
from nsrules.progress import log
from nsrules.rules.rulebook import Rule, Rulebook, Section, Step
from nsrules.settings import Settings
from nsrules.task import ENOUGH_TO_CHOOSE, Fitted, Task
from nsrules.team import team

_LONGEST = 6
CUTS = (0, 1024, 256, 64, 16)  # settings of widest
_EPOCHS, _FEWEST_STEPS = 8, 300
_QUERIES_NEEDED = 60_000  # a length that cannot train on this many in the budget is too dear
_SECONDS_A_STEP = 0.006  # besides the walk


def _seconds_a_query(task: Task, length: int, widest: int | None) -> float:
    """With all of the team's cores at work."""
    return task.seconds_a_query(length, widest or None) / sum(team().gather(min(thread_count(), 8)))


def _default_seconds(task: Task, widest: int | None) -> float:
    """Time for a few epochs at length 3, from half a minute to ten minutes."""
    needed = 4 * len(task.queries) * (_seconds_a_query(task, 3, widest) + _SECONDS_A_STEP / 64)
    return float(np.clip(30 * math.ceil(needed / 30), 30, 600))


def _affordable(task: Task, seconds: float, widest: int | None, length: int) -> bool:
    return _seconds_a_query(task, length, widest) * min(_QUERIES_NEEDED, 2 * len(task.queries)) <= seconds


def _cut(task: Task, settings: Settings, seconds: float) -> int:
    """The mildest cut that lets the budget pay for the length that was given, or else for three hops, or two."""
    if settings.steps is not None or (settings.epochs and not settings.seconds):
        return 0  # nothing has to fit in any time
    for length in [settings.length] if settings.length else [3, 2]:
        for widest in CUTS:
            if _affordable(task, seconds, widest, length):
                return widest
    return CUTS[-1]


def _first_plan(task: Task, settings: Settings, seconds: float) -> Settings:
    settings = settings.filled(controller="table", keep=4, no_return=True, learning_rate=0.05, batch_size=64)
    widest = _cut(task, settings, seconds) if settings.widest is None else settings.widest
    length = settings.length or task.useful_length(
        _LONGEST, partial(_affordable, task, seconds, widest), widest or None
    )
    queries_a_section = len(task.queries) / np.count_nonzero(task.queries.counts)
    cheap = _seconds_a_query(task, length, widest) * len(task.queries) * _EPOCHS < seconds / 4
    rank = 16 if cheap and queries_a_section >= 100 and len(task.asked) * task.graph.stay < 10**5 else 8
    rank = 4 if len(task.asked) > 2000 else rank
    return settings.filled(length=length, widest=widest, rank=rank, damping=0.5, decay=0.1)


def _alternatives(best: Settings, given: Settings) -> list[tuple[str, dict, float]]:
    """(what differs, the changed settings, a factor on the steps), for each choice that the user left open."""
    assert best.length and best.damping is not None and best.decay is not None
    plans: list[tuple[str, dict, float]] = []
    if given.length is None and best.length > 2:
        plans.append(("shorter", {"length": best.length - 1}, 1))
    if given.damping is None:
        plans.append(("less damping", {"damping": 0.0}, 1))
    if given.decay is None:
        plans.append(("more decay, fewer steps", {"decay": 0.3}, 0.4))
    return plans


def _describe(settings: Settings) -> str:
    return (
        f"length {settings.length}, rank {settings.rank}, {settings.keep} named relations a step, "
        f"damping {settings.damping:g}, decay {settings.decay:g}"
        + f", no path out of more than {settings.widest} facts of one relation"
        * bool(settings.widest)
    )


def fit(task: Task, given: Settings) -> Fitted:
    if given.steps is not None and len(given.steps) > fit_signed.ROUNDS:
        raise InputError(f"The setting steps lists at most {fit_signed.ROUNDS} rounds for signed-drum.")
    with task.off_the_clock():
        task.size(1, given.widest or None)
    seconds = given.seconds or _default_seconds(task, given.widest)
    bounded_by_steps = given.epochs is not None or given.steps is not None
    budget = math.inf if bounded_by_steps and not given.seconds else seconds
    settings = _first_plan(task, given, seconds)
    assert settings.length and settings.rank and settings.batch_size
    widest = settings.widest or None
    limit = task.validation_limit(seconds / 60, settings.length, widest)
    with task.off_the_clock():
        blank = Section((Rule(1.0, 1.0, (Step({}),)),))
        task.validate(Rulebook(dict.fromkeys(task.asked.tolist(), blank), settings.damping or 0, True, widest), 1)

    epoch = task.steps_an_epoch(settings.batch_size)
    steps = given.epochs * epoch if given.epochs else max(_EPOCHS * epoch, _FEWEST_STEPS)
    until = budget - max(0.015 * seconds, 0.1)
    within = f" within {budget:g} s" if budget < math.inf else ""
    log.info("Learning signed-drum%s: %s; hiding %s", within, _describe(settings), task.hiding)
    trials: list[tuple[str, dict, float]] = [
        ("", {}, 1.0),
        *(_alternatives(settings, given) if not bounded_by_steps and len(task.valid) >= ENOUGH_TO_CHOOSE else ()),
    ]
    first, saved, seconds_a_run = task.checkpoint.state.get("plan", (0, None, 0.0))
    best = saved and Fitted.restored(task, saved, given)
    for index, (name, changes, factor) in list(enumerate(trials))[first:]:
        if index > first and (task.interrupted or until - task.elapsed() < 0.8 * factor * seconds_a_run):
            continue
        plan = replace(best.settings, steps=None, **changes) if best else settings
        if best:
            log.info("Trying %s: %s", name, _describe(plan))
            task.checkpoint.state["plan"] = index, task.checkpoint.path and best.state(task), seconds_a_run
        began = task.elapsed()
        tried = fit_signed.fit(task, plan, factor * steps, until, limit)
        if (
            not best
            or fit_signed.clearly_better(tried, best)
            or ("length" in changes and tried.mrr >= best.mrr - 0.001)
        ):
            best, seconds_a_run = tried, task.elapsed() - began
    log.info("Chose %s, after %s steps", _describe(best.settings), f"{sum(best.settings.steps or ()):,}")
    return best
