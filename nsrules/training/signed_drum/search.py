"""Spending signed DRUM's time: trials of other plans, a full run of the best, and further runs to pool with it.

Validation data makes every choice. Another plan must be clearly better to replace the best so far.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from nsrules.errors import InputError
from nsrules.predictors.rulebook.rulebook import Rulebook, averaged
from nsrules.predictors.rulebook.sections import Rule, Section, Step
from nsrules.settings import Settings
from nsrules.training.signed_drum import planning
from nsrules.training.signed_drum import run as fit_signed
from nsrules.training.task import ENOUGH_TO_CHOOSE, Fitted, Task
from nsrules.util.progress import log

_TRIAL_QUERIES = 100_000
_TRIAL_SHARE, _SHORT_TRIAL_SHARE = 0.5, 0.25  # of the budget: where trials are full runs, and where they are not
_ONE_OF_TWO = 0.44  # of the budget, for a run that is to leave time for its like
_MOST_RULES = 48  # for each relation and direction, in a pool
_LEAST_POOLING_GAIN, _NEARLY_PERFECT = 0.001, 0.985  # in MRR
_ALTERNATIVES: dict[str, tuple[str, Any]] = {
    "dropout": ("dropout", 0.2),
    "no dropout": ("dropout", 0.0),
    "conditions": ("conditions", 4),
    "focus": ("focus", planning.FOCUS),
    "no focus": ("focus", 0.0),
    "no damping": ("damping", 0.0),
}


def _clearly_better(one: np.ndarray, other: np.ndarray, errors: int = 1) -> bool:
    """By more than so many standard errors of the paired difference in reciprocal ranks."""
    differences = one - other
    return bool(differences.mean() > errors * differences.std() / math.sqrt(len(differences)))


def _describe(plan: Settings) -> str:
    parts = {
        f"length {plan.length}, rank {plan.rank}, {plan.keep} named relations a step": True,
        f"damping {plan.damping:g}, decay {plan.decay:g}": True,
        f"{plan.conditions} conditions a rule": plan.conditions,
        f"dropout {plan.dropout:g}": plan.dropout,
        f"focus {plan.focus:g}": plan.focus,
        f"{plan.rivals} rivals": plan.rivals,
        f"paths cut at more than {plan.widest} facts of one relation": plan.widest,
        f"{plan.members} runs pooled": (plan.members or 1) > 1,
    }
    return ", ".join(part for part, used in parts.items() if used)


class _Search:
    def __init__(self, task: Task, given: Settings) -> None:
        self.task, self.given = task, given
        with task.off_the_clock():
            task.size(1, given.widest)
        # A resumed search keeps its choices, though it may have other cores, and takes finished runs from here.
        self.state: dict[str, Any] = task.checkpoint.state.setdefault("search", {"finished": {}, "running": None})
        self.seconds = self.state.setdefault("seconds", given.seconds or planning.default_seconds(task, given))
        fixed = given.epochs is not None or given.steps is not None
        self.budget = math.inf if fixed and not given.seconds else self.seconds
        self.choosing = not fixed and len(task.valid) >= ENOUGH_TO_CHOOSE
        plan = planning.first_plan(task, given, self.seconds)
        by_cost = {name: getattr(plan, name) for name in ("length", "rank", "rivals", "widest", "focus")}
        self.first = plan = replace(plan, **self.state.setdefault("plan", by_cost))
        assert plan.length and plan.rank and plan.batch_size
        self.limit = task.validation_limit(self.seconds / 100, plan.length, plan.widest)
        # To make a rulebook and validate it.
        self.closing = task.seconds_to_validate(self.limit, plan.length, plan.widest) + 0.01 * self.seconds
        self.closing += 5e-5 * len(task.asked) * plan.rank * plan.length
        with task.off_the_clock():
            blank = dict.fromkeys(task.asked.tolist(), Section((Rule(1.0, 1.0, (Step({}),)),)))
            task.validate(Rulebook(blank, plan.damping or 0, True, plan.widest or None), 1)
        epoch = task.steps_an_epoch(plan.batch_size)
        self.steps = given.epochs * epoch if given.epochs else planning.steps_a_run(task, plan.batch_size)
        self.took = 0.0  # seconds, of the last run
        self.compared: dict[str, dict[str, Any]] = {}

    def note(self, change: str, without: float, with_: float, kept: bool) -> None:
        """For the model's record: the validation MRR without a change and with it."""
        self.compared[change] = {"without": without, "with": with_, "kept": kept}

    def may_start(self, name: str, needs: float, until: float) -> bool:
        """Whether a run that needs so many seconds would end in time. After a resume, whether it had started."""
        if name in self.state["finished"] or self.state["running"] is not None:
            return name in (*self.state["finished"], self.state["running"])
        return self.task.elapsed() + needs <= until and not self.task.interrupted

    def run(self, name: str, plan: Settings, steps: float, until: float) -> Fitted:
        task, state = self.task, self.state
        if name in state["finished"]:
            saved, self.took = state["finished"][name]
            return Fitted.restored(task, saved, self.given)
        began = task.elapsed()
        if name:
            log.info("Trying %s: %s", name, _describe(plan))
        state["running"] = name
        fitted = fit_signed.fit(task, plan, steps, until - self.closing, self.limit)
        state["running"], self.took = None, task.elapsed() - began
        if task.checkpoint.path:
            state["finished"][name] = fitted.state(task), self.took
        return fitted

    def alternative(self, name: str, best: Settings) -> Settings | None:
        """For each choice that the user left open, and no trial has changed."""
        given, plan = self.given, replace(best, steps=None)
        assert best.length
        if name in ("shorter", "longer"):
            length = best.length + (1 if name == "longer" else -1)
            if given.length or not 2 <= length <= planning.LONGEST or best.length != self.first.length:
                return None
            return planning.with_length(self.task, replace(plan, rivals=given.rivals), length)
        setting, value = _ALTERNATIVES[name]
        if getattr(given, setting) is not None or getattr(best, setting) != getattr(self.first, setting):
            return None
        return replace(plan, **{setting: value})

    def first_deadline(self, share: float) -> float:
        """Where facts are few and a whole run would fit, two somewhat shorter ones do better."""
        fits = self.steps * planning.seconds_a_step(self.task, self.first) < share
        pools = self.choosing and self.task.has_few_facts and not self.given.members
        return _ONE_OF_TWO * share if fits and pools else share

    def trials(self, steps: int, until: float, names: list[str]) -> Fitted:
        best = self.run("", self.first, steps, self.first_deadline(self.budget))
        pace = self.took / planning.seconds_a_step(self.task, best.settings)  # how the estimates compare
        for name in names:
            plan = self.alternative(name, best.settings)
            if plan and self.may_start(name, pace * planning.seconds_a_step(self.task, plan), until):
                tried = self.run(name, plan, steps, self.budget)
                as_good = name == "shorter" and tried.mrr >= best.mrr - 0.001
                errors = 2 if name == "conditions" else 1  # they slow every later run, and lengthen every rule
                kept = as_good or _clearly_better(tried.reciprocal_ranks, best.reciprocal_ranks, errors)
                self.note(name, best.mrr, tried.mrr, kept)
                best = tried if kept else best
        return best

    def single(self) -> Fitted:
        """The best plan, trained in full."""
        plan, share = self.first, self.budget / (self.given.members or 1)
        assert plan.batch_size
        steps = min(self.steps, _TRIAL_QUERIES // plan.batch_size)
        whole = steps == self.steps
        until = share * (_TRIAL_SHARE if whole else _SHORT_TRIAL_SHARE)
        a_step = planning.seconds_a_step(self.task, plan)
        trying = self.choosing and 3 * steps * a_step < until and self.steps * a_step < 2 * share
        if not self.state.setdefault("trying", trying):
            return self.run("", plan, self.steps, self.first_deadline(share))
        if whole:
            flips = ["no dropout"] * bool(plan.dropout) + ["no focus" if plan.focus else "focus"]
            return self.trials(steps, until, ["dropout", "conditions", *flips, "shorter", "no damping", "longer"])
        best = self.trials(steps, until, ["conditions", "dropout", "no damping"])
        if not self.may_start("a full run", 2 * self.took, share):
            return best
        full = self.run("a full run", replace(best.settings, steps=None), self.steps, share)
        return best if _clearly_better(best.reciprocal_ranks, full.reciprocal_ranks) else full

    def pooled(self, single: Fitted) -> Fitted:
        """Runs that differ in their seed alone overfit in different ways, so their mean does less."""
        task, plan, runs, best = self.task, single.settings, [single], single
        wanted = self.given.members or (_MOST_RULES // (plan.rank or 8) if self.choosing else 1)
        took = single.history[-1]["seconds"] - single.history[0]["seconds"] + self.closing
        while len(runs) < wanted:
            name, needs = f"run {len(runs) + 1}", 1.15 * took + len(runs) * self.closing / 2
            if not self.may_start(name, needs, math.inf if self.given.members else self.budget):
                break
            # It replays the first one's steps, so no clock may cut it short.
            runs.append(self.run(name, replace(plan, seed=(plan.seed + len(runs)) % 2**32), 0, math.inf))
            if task.interrupted:
                break
            took, rulebook = self.took, averaged([run.scorer for run in runs])  # type: ignore[misc]
            pool = replace(single, scorer=rulebook, reciprocal_ranks=task.validate(rulebook, self.limit))
            log.info("  pooled: validation MRR %.3f", pool.mrr)
            alone = np.mean([run.reciprocal_ranks for run in runs], axis=0)
            # A pool nearly always beats its members, so it need only be worth its size.
            kept = bool(self.given.members) or bool(pool.mrr > alone.mean() + _LEAST_POOLING_GAIN)
            if len(alone) and (kept or best is single):
                self.note("pooling", float(alone.mean()), pool.mrr, kept)
            if kept:
                best = replace(pool, settings=replace(plan, members=len(runs)))
            elif len(runs) > 2 or alone.mean() > _NEARLY_PERFECT:
                break
        return best


def fit(task: Task, given: Settings) -> Fitted:
    if given.steps is not None and len(given.steps) > fit_signed.ROUNDS:
        raise InputError(f"The setting steps lists at most {fit_signed.ROUNDS} rounds for signed-drum.")
    search = _Search(task, given)
    within = f" within {search.budget:g} s" if search.budget < math.inf else ""
    log.info("Learning signed-drum%s: %s; hiding %s", within, _describe(search.first), task.hiding)
    single = search.single()
    best = search.pooled(replace(single, settings=replace(single.settings, members=1)))
    log.info("Chose %s, after %s steps", _describe(best.settings), f"{sum(best.settings.steps or ()):,}")
    return replace(best, trials=search.compared)
