"""Spending signed DRUM's time: a first run, trials of other dropouts, and further runs to pool with the best.

Validation data makes every choice. Another plan must be clearly better to replace the best so far.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nsrules.errors import InputError
from nsrules.predictors.rulebook.rulebook import Rulebook, averaged
from nsrules.predictors.rulebook.sections import Rule, Section, Step
from nsrules.settings import Settings, given_or
from nsrules.training import costs
from nsrules.training.fitted import Fitted
from nsrules.training.signed_drum import planning, run
from nsrules.training.signed_drum.planning import Plan
from nsrules.training.task import Task
from nsrules.training.validation import mean_reciprocal_rank
from nsrules.util.progress import log

_NOTES = "signed DRUM's search"
_FIRST_RUN = "the first plan"
_VALIDATION_SHARE = 1 / 100  # of the budget, for each validation
_MOST_TRIAL_QUERIES = 100_000  # longer runs are on graphs where no trial has shown a gain
_TRIAL_SHARE = 0.5  # of the budget, for the first run and the trials together
_RUNS_FOR_TRIALS = 3  # must fit in that share
_HEAVY_DROPOUT = 0.2
_ONE_OF_TWO = 0.44  # of the budget, for a run that is to leave time for its like
_MOST_POOLED_RULES = 48  # for each relation and direction
_LEAST_POOLING_GAIN = 0.001  # in MRR
_NEARLY_PERFECT = 0.985  # an MRR that leaves pooling nothing to gain


def fit(task: Task, settings: Settings) -> Fitted[Rulebook]:
    """Learn signed DRUM in the whole of the run's time."""
    return search(task, settings, time_budget(task, settings))


def time_budget(task: Task, settings: Settings, further_seconds: float = 0.0) -> float:
    """Return the run's seconds: the user's, infinity if epochs or steps bound it, or else what suits the graph.

    A fit that has more to do than the search adds `further_seconds` to that last figure.
    """
    if settings.seconds is not None:
        return settings.seconds
    if _is_bounded_by_steps(settings):
        return math.inf
    return _default_seconds(task, settings) + round(further_seconds)


def search(task: Task, settings: Settings, deadline: float) -> Fitted[Rulebook]:
    """Find the best rulebook by the time that the task's clock says `deadline`, which may be infinite.

    A fit that has more to do calls this first, with a share of `time_budget`. When such a run is resumed, the search
    takes its finished runs from the checkpoint, and ends as it did before.
    """
    if settings.steps is not None and len(settings.steps) > run.ROUNDS:
        raise InputError(f"The setting steps lists at most {run.ROUNDS} rounds for {settings.method}.")
    searching = _Search(task, settings, deadline)
    within = f" within {deadline:g} s" if deadline < math.inf else ""
    job = "Learning signed-drum" if settings.method == "signed-drum" else "Searching for rules with signed DRUM"
    log.info("%s%s: %s; hiding %s", job, within, searching.first_plan, task.data.hiding)

    single = searching.best_single_run()
    best, members = searching.pool_with(single)
    pooled = f", {members} runs pooled" if members > 1 else ""
    log.info("Chose %s%s, after %s steps", single.plan, pooled, f"{sum(single.steps_taken):,}")
    return replace(best, settings=replace(best.settings, members=members), trials=searching.comparisons)


def _is_bounded_by_steps(settings: Settings) -> bool:
    return settings.epochs is not None or settings.steps is not None


def _default_seconds(task: Task, settings: Settings) -> float:
    """Estimate the time that suits the graph. A resumed run keeps its estimate, though it may have other cores."""
    notes = task.checkpoint.notes(_NOTES)
    if "default_seconds" not in notes:
        _compile_measuring(task, settings)
        notes["default_seconds"] = planning.default_seconds(task, settings)
    return notes["default_seconds"]


def _compile_measuring(task: Task, settings: Settings) -> None:
    with task.clock.paused():
        task.sizes.of(1, given_or(settings.widest, 0))


def _is_clearly_better(one: Fitted, other: Fitted) -> bool:
    """Say whether `one` leads by more than a standard error of the paired difference in reciprocal ranks."""
    differences = one.reciprocal_ranks - other.reciprocal_ranks
    standard_error = differences.std() / math.sqrt(len(differences))
    return bool(differences.mean() > standard_error)


class _FinishedRun(NamedTuple):
    plan: Plan
    fitted: Fitted[Rulebook]
    steps_taken: Sequence[int]  # in each round
    seconds: float  # validation included


class _Search:
    """Holds what all runs of a search share. Its choices are noted in the checkpoint, so a resumed one keeps them."""

    def __init__(self, task: Task, given: Settings, deadline: float) -> None:
        self.task = task
        self.given = given
        self.deadline = deadline
        self.makes_choices = task.data.can_choose and not _is_bounded_by_steps(given)
        self.comparisons: dict[str, dict[str, Any]] = {}  # for the model's record
        self.notes = task.checkpoint.notes(_NOTES)
        self.notes.setdefault("finished", {})  # the state of each run, by its name
        self.notes.setdefault("running", None)  # the name of the run that is under way

        _compile_measuring(task, given)
        seconds = deadline if deadline < math.inf else _default_seconds(task, given)
        if "walk" not in self.notes:
            self.notes["walk"] = planning.choose_walk(task, given, seconds)
        walk = costs.WalkShape._make(self.notes["walk"])
        self.first_plan = planning.first_plan(task, given, walk)
        self.rounds = self._planned_rounds()

        self.sample_size = task.validation.sample_size(_VALIDATION_SHARE * seconds, walk)
        # A run ends by making a rulebook and validating it.
        self.closing_seconds = (
            costs.SECONDS_A_SAVED_STEP * len(task.data.asked) * walk.rank * walk.length
            + task.validation.seconds_for(self.sample_size, walk)
            + costs.CLOSING_SHARE * seconds
        )
        self._try_ranking()

    def _planned_rounds(self) -> list[int]:
        data = self.task.data
        batch_size = self.first_plan.batch_size
        if self.given.steps is not None:
            return list(self.given.steps)
        if self.given.epochs is not None:
            return run.even_rounds(self.given.epochs * data.steps_an_epoch(batch_size))
        return run.even_rounds(planning.steps_a_run(data, batch_size))

    def _try_ranking(self) -> None:
        """Rank one fact with blank rules of the planned size. That compiles the kernels, and shows that it fits."""
        plan = self.first_plan
        rule = Rule(weight=1.0, gain=1.0, steps=(Step({}),) * plan.length)
        section = Section((rule,) * (plan.rank * given_or(self.given.members, 1)))
        sections = dict.fromkeys(self.task.data.asked.tolist(), section)
        blank = Rulebook(sections, plan.damping, plan.no_return, plan.widest or None)
        with self.task.clock.paused():
            self.task.validation.reciprocal_ranks(blank, sample_size=1)

    def best_single_run(self) -> _FinishedRun:
        """Run the first plan and, if runs are short and time allows, the trials."""
        plan = self.first_plan
        seconds_a_member = self.deadline / given_or(self.given.members, 1)
        estimate = sum(self.rounds) * self.task.costs.seconds_a_step(plan.walk, plan.batch_size)

        # Where facts are few and a whole run would fit, two somewhat shorter ones do better.
        may_pool = self.makes_choices and self.given.members is None
        deadline = seconds_a_member
        if may_pool and self.task.data.has_few_facts and estimate < seconds_a_member:
            deadline = _ONE_OF_TWO * seconds_a_member

        trials_deadline = _TRIAL_SHARE * seconds_a_member
        is_short = sum(self.rounds) * plan.batch_size <= _MOST_TRIAL_QUERIES
        has_time = _RUNS_FOR_TRIALS * estimate < trials_deadline
        makes_trials = self.notes.setdefault("makes_trials", self.makes_choices and is_short and has_time)

        first = self._run(_FIRST_RUN, plan, self.rounds, deadline)
        if makes_trials and self.given.dropout is None:
            return self._best_dropout(first, trials_deadline)
        return first

    def _best_dropout(self, first: _FinishedRun, trials_deadline: float) -> _FinishedRun:
        """Try more dropout than the `first` run had and then none, and return the first that is clearly better."""
        for name, dropout in (("dropout", _HEAVY_DROPOUT), ("no dropout", 0.0)):
            if dropout == first.plan.dropout or not self._may_start(name, first.seconds, trials_deadline):
                continue
            tried = self._run(name, replace(first.plan, dropout=dropout), self.rounds, self.deadline)
            is_kept = _is_clearly_better(tried.fitted, first.fitted)
            self._note_comparison(name, first.fitted.mrr, tried.fitted.mrr, is_kept)
            if is_kept:
                return tried
        return first

    def pool_with(self, single: _FinishedRun) -> tuple[Fitted[Rulebook], int]:
        """Pool the `single` run with others from further seeds, and return the best pool with its number of members.

        Runs that differ in their seed alone overfit in different ways, so their mean overfits less.
        """
        is_users_choice = self.given.members is not None
        most_members = _MOST_POOLED_RULES // single.plan.rank if self.makes_choices else 1
        wanted = given_or(self.given.members, most_members)
        deadline = math.inf if is_users_choice else self.deadline

        members = [single.fitted]
        best = single.fitted
        best_size = 1
        history = single.fitted.history  # without its first round, which bears the costs of starting
        seconds_a_run = history[-1]["seconds"] - history[0]["seconds"] + self.closing_seconds
        while len(members) < wanted:
            name = f"run {len(members) + 1}"
            seconds_to_validate_pool = len(members) * self.closing_seconds / 2
            if not self._may_start(name, costs.REPLAY_MARGIN * seconds_a_run + seconds_to_validate_pool, deadline):
                break
            plan = replace(single.plan, seed=(single.plan.seed + len(members)) % 2**32)
            # It replays the first one's steps, so no clock may cut it short.
            latest = self._run(name, plan, single.steps_taken, deadline=math.inf)
            if self.task.clock.cut_short:
                break
            seconds_a_run = latest.seconds
            members.append(latest.fitted)

            pool = self._validated_pool(members)
            alone = mean_reciprocal_rank(np.mean([member.reciprocal_ranks for member in members], axis=0))
            # A pool nearly always beats its members, so it need only be worth its size.
            is_kept = is_users_choice or pool.mrr > alone + _LEAST_POOLING_GAIN
            if len(pool.reciprocal_ranks) and (is_kept or best_size == 1):
                self._note_comparison("pooling", alone, pool.mrr, is_kept)
            if is_kept:
                best = pool
                best_size = len(members)
            elif len(members) > 2 or alone > _NEARLY_PERFECT:
                break
        return best, best_size

    def _validated_pool(self, members: list[Fitted[Rulebook]]) -> Fitted[Rulebook]:
        """Average the `members`. The pool takes over the settings and the history of the first."""
        rulebook = averaged([member.predictor for member in members])
        reciprocal_ranks = self.task.validation.reciprocal_ranks(rulebook, self.sample_size)
        pool = replace(members[0], predictor=rulebook, reciprocal_ranks=reciprocal_ranks)
        if len(reciprocal_ranks):
            log.info("  pooled: validation MRR %.3f", pool.mrr)
        return pool

    def _may_start(self, name: str, seconds: float, deadline: float) -> bool:
        """Say whether a run of so many `seconds` would end in time or, after resuming, whether it had been started."""
        if name in self.notes["finished"]:
            return True
        if self.notes["running"] is not None:
            return name == self.notes["running"]
        return self.task.clock.allows(deadline, seconds)

    def _run(self, name: str, plan: Plan, rounds: Sequence[int], deadline: float) -> _FinishedRun:
        """Train and validate a `plan` by the `deadline`, unless the checkpoint holds the finished run of this name."""
        task = self.task
        dataset = task.data.dataset
        saved = self.notes["finished"].get(name)
        if saved:
            fitted = Fitted.restored(Rulebook, saved["fitted"], dataset, self.given)
            return _FinishedRun(plan, fitted, saved["steps_taken"], saved["seconds"])

        if name != _FIRST_RUN:
            log.info("Trying %s: %s", name, plan)
        began = task.clock.elapsed()
        self.notes["running"] = name
        trained = run.train(task, plan, rounds, deadline - self.closing_seconds, stage=f"signed DRUM: {name}")
        fitted = self._validated(plan, trained)
        self.notes["running"] = None
        seconds = task.clock.elapsed() - began
        if task.checkpoint.path:
            state = {"fitted": fitted.state(dataset), "steps_taken": trained.steps_taken, "seconds": seconds}
            self.notes["finished"][name] = state
        return _FinishedRun(plan, fitted, trained.steps_taken, seconds)

    def _validated(self, plan: Plan, trained: run.Trained) -> Fitted[Rulebook]:
        reciprocal_ranks = self.task.validation.reciprocal_ranks(trained.rulebook, self.sample_size)
        replay = self.given.replaying(plan, steps=trained.steps_taken)
        fitted = Fitted(trained.rulebook, replay, trained.history, trained.loss, reciprocal_ranks)
        fitted.history[-1]["valid_mrr"] = fitted.mrr
        fitted.log_figures(f"step {sum(trained.steps_taken):,}")
        return fitted

    def _note_comparison(self, change: str, mrr_without: float, mrr_with: float, is_kept: bool) -> None:
        self.comparisons[change] = {"without": mrr_without, "with": mrr_with, "kept": is_kept}
