"""Training signed DRUM within a budget: a first run, trials of other dropout rates, and an ensemble of further runs.

Every choice is made on validation data. A trial replaces the first run only if it is significantly better.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nsrules.errors import InputError
from nsrules.learners.signed_drum import planning, run
from nsrules.learners.signed_drum.planning import SignedDrumPlan
from nsrules.learners.signed_drum.rulebook import Rulebook, averaged
from nsrules.settings import Settings, given_or
from nsrules.training.budget import Budget, announce_duration, warn_of_time_limit
from nsrules.training.fitted import Fitted
from nsrules.training.task import Task
from nsrules.training.validation import mean_reciprocal_rank
from nsrules.util.progress import duration, log

_NOTES = "signed DRUM's search"
_FIRST_RUN = "the first plan"
_VALIDATION_SHARE = 1 / 100  # of the budget, for each validation
_MAX_TRIAL_QUERIES = 100_000  # longer runs are on graphs where no trial has shown a gain
_RUNS_FOR_TRIALS = 6  # trials are run only if the budget allows this many runs, which leaves time for pooling
_HEAVY_DROPOUT = 0.2
_MAX_POOLED_RULES = 48  # for each relation and direction
_MIN_POOLING_GAIN = 0.001  # in MRR
_NEARLY_PERFECT = 0.985  # above this MRR, pooling has nothing to gain
_SECONDS_PER_SAVED_STEP = 5e-5  # to write one step of one rule into a rulebook
_TIME_MARGIN = 1.2  # a further run, with its pool's validation, may take this many times as long as the first


def fit(task: Task, settings: Settings) -> Fitted[Rulebook]:
    """Learn signed DRUM in the whole of the run's budget."""
    search = SignedDrumSearch(task, settings, planning.budget_of(task, settings))
    if settings.seconds is None:
        announce_duration(search.estimated_seconds())
    return search.best_rulebook()


def _is_clearly_better(one: Fitted, other: Fitted) -> bool:
    """Say whether `one` leads by more than a standard error of the paired difference in reciprocal ranks."""
    differences = one.reciprocal_ranks - other.reciprocal_ranks
    standard_error = differences.std() / math.sqrt(len(differences))
    return bool(differences.mean() > standard_error)


class _FinishedRun(NamedTuple):
    plan: SignedDrumPlan
    fitted: Fitted[Rulebook]
    steps_taken: Sequence[int]  # in each round
    seconds: float  # validation included


class SignedDrumSearch:
    """Holds what all runs of a search share. A resumed search takes its finished runs from the checkpoint."""

    def __init__(self, task: Task, given: Settings, budget: Budget, for_teacher: bool = False) -> None:
        """If the search is `for_teacher`, there are no trials, and runs are pooled only if the user sets `members`."""
        if given.steps is not None and len(given.steps) > run.ROUNDS:
            raise InputError(f"The setting steps lists at most {run.ROUNDS} rounds for {given.method}.")
        self.task = task
        self.given = given
        self.deadline = budget.deadline
        self.comparisons: dict[str, dict[str, Any]] = {}  # for the model's record
        self.notes = task.checkpoint.notes(_NOTES)
        self.notes.setdefault("finished", {})  # the state of each run, by its name
        self.notes.setdefault("running", None)  # the name of the run that is under way
        # The planned work depends on the number of cores, which may differ after resuming. So keep the first value.
        seconds = self.notes.setdefault("planned", budget.planned)

        walk = planning.choose_walk(task, given, seconds, for_teacher)
        self.first_plan = planning.first_plan(task, given, walk)
        seconds_per_step = task.costs.seconds_per_step(walk, self.first_plan.batch_size)
        self.rounds = self._planned_rounds(math.inf if budget.has_deadline else seconds / seconds_per_step)
        self.seconds_per_run = max(sum(self.rounds), 1) * seconds_per_step
        self.for_teacher = for_teacher
        self.makes_choices = not for_teacher and task.data.can_choose and given.epochs is None and given.steps is None
        self.affordable_runs = max(1, int(seconds / self.seconds_per_run))

        self.sample_size = task.validation.sample_size(_VALIDATION_SHARE * seconds, walk)
        # A run ends by making a rulebook and validating it.
        saving = _SECONDS_PER_SAVED_STEP * len(task.data.asked) * walk.rank * walk.length
        self.closing_seconds = saving + task.validation.seconds_for(self.sample_size, walk)

    def _planned_rounds(self, max_steps: float) -> list[int]:
        data = self.task.data
        batch_size = self.first_plan.batch_size
        if self.given.steps is not None:
            return list(self.given.steps)
        if self.given.epochs is not None:
            return run.even_rounds(self.given.epochs * data.steps_per_epoch(batch_size))
        return run.even_rounds(math.ceil(min(planning.steps_per_run(data, batch_size), max_steps)))

    def _max_members(self) -> int:
        """Return the most runs that may be pooled."""
        if self.given.members is not None:
            return self.given.members
        if not self.makes_choices:
            return 1
        most = max(1, _MAX_POOLED_RULES // self.first_plan.rank)
        return most if self.deadline < math.inf else min(most, self.affordable_runs)

    def estimated_seconds(self) -> float:
        """Estimate the time of the search on two cores, if there is no time limit."""
        return self._max_members() * (self.seconds_per_run + self.closing_seconds)

    def best_rulebook(self) -> Fitted[Rulebook]:
        """Train the first plan, any trials and any further members, and return the rulebook that validation prefers."""
        within = f" within {duration(self.deadline)}" if self.deadline < math.inf else ""
        job = "Learning signed-drum" if self.given.method == "signed-drum" else "Searching for rules with signed DRUM"
        log.info("%s%s: %s; hiding %s", job, within, self.first_plan, self.task.data.hiding)

        single = self._best_single_run()
        steps = sum(single.steps_taken)
        if steps < sum(self.rounds) and not self.task.clock.cut_short:
            warn_of_time_limit(f"signed DRUM took {steps:,} of its {sum(self.rounds):,} steps")
        best, members = self._pool_with(single)
        pooled = f", {members} runs pooled" if members > 1 else ""
        log.info("Chose %s%s, after %s steps", single.plan, pooled, f"{steps:,}")
        return replace(best, settings=replace(best.settings, members=members), trials=self.comparisons)

    def _best_single_run(self) -> _FinishedRun:
        """Run the first plan and, if runs are short and the budget allows, the trials."""
        members = given_or(self.given.members, 1)
        first = self._run(_FIRST_RUN, self.first_plan, self.rounds, self.deadline / members)
        is_short = sum(self.rounds) * self.first_plan.batch_size <= _MAX_TRIAL_QUERIES
        has_time = self.affordable_runs >= _RUNS_FOR_TRIALS * members
        if self.makes_choices and self.given.dropout is None and is_short and has_time:
            return self._best_dropout(first)
        return first

    def _best_dropout(self, first: _FinishedRun) -> _FinishedRun:
        """Try more dropout than the `first` run had and then none, and return the first that is clearly better."""
        for name, dropout in (("dropout", _HEAVY_DROPOUT), ("no dropout", 0.0)):
            if dropout == first.plan.dropout or not self._may_start(name, _TIME_MARGIN * first.seconds, self.deadline):
                continue
            tried = self._run(name, replace(first.plan, dropout=dropout), self.rounds, self.deadline)
            is_kept = _is_clearly_better(tried.fitted, first.fitted)
            self._note_comparison(name, first.fitted.mrr, tried.fitted.mrr, is_kept)
            if is_kept:
                return tried
        return first

    def _pool_with(self, single: _FinishedRun) -> tuple[Fitted[Rulebook], int]:
        """Pool the `single` run with others from further seeds, and return the best pool with its number of members.

        Runs that differ in their seed alone overfit in different ways, so their mean overfits less.
        """
        is_users_choice = self.given.members is not None
        deadline = math.inf if is_users_choice else self.deadline

        members = [single.fitted]
        best = single.fitted
        best_size = 1
        while len(members) < self._max_members():
            name = f"run {len(members) + 1}"
            if not self._may_start(name, _TIME_MARGIN * single.seconds, deadline):
                break
            plan = replace(single.plan, seed=(single.plan.seed + len(members)) % 2**32)
            # A member has no deadline: it must take as many steps as the first, so that the settings reproduce it.
            latest = self._run(name, plan, single.steps_taken, deadline=math.inf)
            if self.task.clock.cut_short:
                break
            members.append(latest.fitted)

            pool = self._validated_pool(members)
            alone = mean_reciprocal_rank(np.mean([member.reciprocal_ranks for member in members], axis=0))
            # A pool nearly always beats its members, so a small gain is enough to justify its size.
            is_kept = is_users_choice or pool.mrr > alone + _MIN_POOLING_GAIN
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
        """Tell whether a run of this many `seconds` would end in time or, after resuming, had been started."""
        if name in self.notes["finished"]:
            return True
        if self.notes["running"] is not None:
            return name == self.notes["running"]
        return self.task.clock.allows(deadline, seconds)

    def _run(self, name: str, plan: SignedDrumPlan, rounds: Sequence[int], deadline: float) -> _FinishedRun:
        """Train and validate a `plan` by the `deadline`, unless the checkpoint holds the finished run of this name."""
        task = self.task
        dataset = task.data.dataset
        saved = self.notes["finished"].get(name)
        if saved:
            fitted = Fitted.restored(Rulebook, saved["fitted"], dataset, self.given)
            return _FinishedRun(plan, fitted, saved["steps_taken"], saved["seconds"])

        if name != _FIRST_RUN:
            log.info("Trying %s: %s", name, plan)
        began = self.notes.setdefault(f"start of {name}", task.clock.elapsed())  # a resumed run keeps its start
        self.notes["running"] = name
        trained = run.train(task, plan, rounds, deadline - self.closing_seconds, stage=f"signed DRUM: {name}")
        fitted = self._validated(plan, trained)
        self.notes["running"] = None
        seconds = task.clock.elapsed() - began
        if task.checkpoint.path:
            state = {"fitted": fitted.state(dataset), "steps_taken": trained.steps_taken, "seconds": seconds}
            self.notes["finished"][name] = state
        return _FinishedRun(plan, fitted, trained.steps_taken, seconds)

    def _validated(self, plan: SignedDrumPlan, trained: run.Trained) -> Fitted[Rulebook]:
        ranked = trained.rulebook.as_teacher() if self.for_teacher else trained.rulebook
        reciprocal_ranks = self.task.validation.reciprocal_ranks(ranked, self.sample_size)
        replay = self.given.replaying(plan, steps=trained.steps_taken)
        fitted = Fitted(trained.rulebook, replay, trained.history, trained.loss, reciprocal_ranks)
        fitted.history[-1]["valid_mrr"] = fitted.mrr
        fitted.log_figures(f"step {sum(trained.steps_taken):,}")
        return fitted

    def _note_comparison(self, change: str, mrr_without: float, mrr_with: float, is_kept: bool) -> None:
        self.comparisons[change] = {"without": mrr_without, "with": mrr_with, "kept": is_kept}
