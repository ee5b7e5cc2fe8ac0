"""Learning plain rules: signed DRUM searches the graph, and a few Horn rules are then fitted for each relation."""

import math
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.graph.steps import facts_of
from nsrules.learners.plain_rules.fit.asking import hidden_queries
from nsrules.learners.plain_rules.fit.choice import Fit, choose_rules, has_unlike_validation
from nsrules.learners.plain_rules.fit.decisions import decided_sections, read_decisions, report_left_out
from nsrules.learners.plain_rules.fit.examples import Asked
from nsrules.learners.plain_rules.fit.relation import Scope, fit_size_path
from nsrules.learners.plain_rules.fit.sample_sizes import FULL_EFFORT, LARGEST_SAMPLE, QUICK_FIT, SampleSizes, effort
from nsrules.learners.plain_rules.fit.size_path import SizePath
from nsrules.learners.plain_rules.predictor import PlainRules
from nsrules.learners.plain_rules.rules import MOST_RULES, MOST_TESTS
from nsrules.learners.precompile import precompiling
from nsrules.learners.signed_drum import planning
from nsrules.learners.signed_drum.rulebook import Rulebook
from nsrules.learners.signed_drum.search import Search
from nsrules.settings import Settings, given_or
from nsrules.training.batches import thinned
from nsrules.training.budget import Budget, announce_duration, warn_of_time_limit
from nsrules.training.costs import CORES
from nsrules.training.fitted import Fitted
from nsrules.training.task import Task
from nsrules.training.training_data import MANY_FACTS, TrainingData
from nsrules.util.display import abridged, counted
from nsrules.util.parallel import thread_count, use_threads
from nsrules.util.process_group import process_group
from nsrules.util.progress import Progress, log

_NOTES = "plain rules"
_SEARCH_SHARE = 0.5  # of the budget
_COUNTING_SHARE = 0.07  # of a time limit, for counting the rules that were kept and as a margin
_MOST_GRAPHS = 3  # that a fact of a small graph is asked on: the whole one, and thinned ones
_DROPOUT = 0.15
_HELD_OUT_SHARE = 0.25  # validation facts for each fact that is fitted
_HELD_BACK_SHARE = 0.15  # of the training facts of a relation without validation facts
_FEWEST_HELD_BACK, _MOST_HELD_OUT = 5, 400


@dataclass(frozen=True)
class Plan:
    """What the fit after the search goes by."""

    rules: int
    tests: int
    seed: int
    graphs: list[Graph]  # the training graph, then any thinned ones


class _Done(NamedTuple):
    """A relation that has been fitted."""

    allowed: int  # facts
    fit: Fit


def _fit_relation(data: TrainingData, teacher: Rulebook, plan: Plan, relation: int, allowed: int) -> Fit:
    """Fit one relation's ladder to at most `allowed` facts. The result does not depend on the other relations."""
    rng = np.random.default_rng([plan.seed, relation])
    facts = rng.permutation(facts_of(data.graph, relation))
    fact_count = len(facts)
    most_held_out = min(math.ceil(_HELD_OUT_SHARE * allowed), _MOST_HELD_OUT)
    valid = rng.permutation(data.valid[data.valid[:, 1] == relation])[:most_held_out]
    # Some negatives are held back too. Otherwise a rule that only they call for would look useless, and be dropped.
    negatives = rng.permutation(facts_of(data.negatives, relation))
    false_held_back = min(int(_HELD_BACK_SHARE * len(negatives)), most_held_out)
    held_out = None
    held_back = round(_HELD_BACK_SHARE * fact_count)
    if len(valid):
        queries = Queries.from_facts(data.graph, np.concatenate([valid, negatives[:false_held_back]]))
        held_out = Asked(data.graph, data.dataset.known, queries, data.negatives)
    elif held_back >= _FEWEST_HELD_BACK:
        held_back = min(held_back, most_held_out)
        held_out = hidden_queries(
            data, data.graph, np.concatenate([facts[:held_back], negatives[:false_held_back]]), rng
        )
        facts = facts[held_back:]
    else:
        false_held_back = 0

    graphs = plan.graphs[: max(1, allowed // len(facts))]
    triples = facts[:allowed]
    if len(negatives):
        triples = rng.permutation(np.concatenate([triples, negatives[false_held_back:][:allowed]]))
    training = [hidden_queries(data, graph, triples, rng) for graph in graphs]
    scope = Scope(plan.rules, plan.tests, effort(allowed))
    ladder = fit_size_path(teacher, relation, training, held_out, scope, rng)
    return Fit(ladder, fact_count + len(negatives), len(triples), is_validated=len(valid) > 0)


class _Schedule:
    """Gives each relation its sample size when its turn comes.

    The sizes are the user's or are planned from the data. Under a time limit, the time that is left is instead shared
    among the relations that are left, at the pace that has been measured so far.
    """

    def __init__(self, task: Task, settings: Settings, sizes: SampleSizes, budget: Budget) -> None:
        self.clock = task.clock
        self.sizes = sizes
        self.deadline = (1 - _COUNTING_SHARE) * budget.deadline
        self.estimated_seconds = self.measured_seconds = 0.5  # so that the first fits do not set the pace alone
        relations = np.array(_relations_with_facts(task.data))
        planned = sizes.within(relations, (1 - _SEARCH_SHARE) * budget.planned)
        if not budget.has_deadline:
            planned = np.maximum(planned, FULL_EFFORT)
        given = settings.fitted_facts
        if given is not None and len(given) not in (1, len(relations)):  # as when old settings meet new data
            message = "Passing over the setting fitted_facts, which is for %d relations. This run learns %d"
            log.warning(message, len(given), len(relations))
            given = None
        if given is not None:
            planned = np.broadcast_to(np.maximum(given, 1), len(relations))
        self.planned: dict[int, int] = dict(zip(relations.tolist(), planned.tolist(), strict=True))
        self.planned_seconds = sizes.seconds(relations, planned).sum() / CORES
        self.follows_clock = budget.has_deadline and given is None

    def note(self, relation: int, allowed: int, seconds: float) -> None:
        """Take in how long one thread needed for a relation."""
        self.estimated_seconds += self.sizes.seconds(np.array([relation]), np.array([allowed])).item()
        self.measured_seconds += seconds

    def next_size(self, waiting: list[int], threads: int) -> int:
        """Return the sample size of the first of the `waiting` relations."""
        if self.clock.ctrl_c_pressed:
            return QUICK_FIT
        if not self.follows_clock:
            return self.planned[waiting[0]]
        seconds_left = self.deadline - self.clock.own_seconds()
        # The other threads are at work on relations that are no longer waiting.
        cores = threads * len(waiting) / (len(waiting) + (threads - 1) / 2)
        pace = self.estimated_seconds / self.measured_seconds
        return int(self.sizes.within(np.array(waiting), pace * seconds_left, cores)[0])


def _fit_relations(
    task: Task, teacher: Rulebook, plan: Plan, relations: list[int], schedule: _Schedule
) -> Iterator[tuple[int, _Done]]:
    """Fit the relations side by side, and yield each when it is done."""
    # The largest go early, so that the threads end together. Two of middle size go first, to measure the pace.
    waiting = sorted(relations, key=lambda relation: -schedule.sizes.available[relation])
    middle = len(waiting) // 2
    waiting = waiting[middle : middle + 2] + waiting[:middle] + waiting[middle + 2 :]
    threads = max(1, min(thread_count(), len(relations)))
    threads_each = thread_count() // threads

    def on_a_thread(relation: int, allowed: int) -> tuple[int, _Done, float]:
        began = task.clock.own_seconds()
        with use_threads(threads_each):
            fit = _fit_relation(task.data, teacher, plan, relation, allowed)
        return relation, _Done(allowed, fit), task.clock.own_seconds() - began

    running: set[Future[tuple[int, _Done, float]]] = set()
    with ThreadPoolExecutor(threads) as pool:
        while waiting or running:
            while waiting and len(running) < threads:
                allowed = schedule.next_size(waiting, threads)
                running.add(pool.submit(on_a_thread, waiting.pop(0), allowed))
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for future in finished:
                relation, done, seconds = future.result()
                schedule.note(relation, done.allowed, seconds)
                yield relation, done


def _fit_all(task: Task, teacher: Rulebook, plan: Plan, schedule: _Schedule) -> dict[int, _Done]:
    """Fit every relation that has facts, but for those that the checkpoint holds. Processes share the relations."""
    group = process_group()
    saved: dict[Any, Any] = task.checkpoint.notes(_NOTES)  # by relation
    done = {
        relation: _Done(state["allowed"], Fit(SizePath.restored(state["ladder"]), *state["figures"]))
        for relation, state in saved.items()
    }
    left = [relation for relation in _relations_with_facts(task.data) if relation not in done]
    own = left[group.number :: group.size]
    progress = Progress("Fitting the rules of relations", len(own))
    for relation, result in _fit_relations(task, teacher, plan, own, schedule):
        done[relation] = result
        progress.advance()
        # Other processes finish their relations at other times, and an offer needs them all.
        if task.checkpoint.path and group.size == 1 and not task.clock.ctrl_c_pressed:
            ladder, *figures = result.fit
            saved[relation] = {"allowed": result.allowed, "ladder": ladder.state(), "figures": figures}
            task.checkpoint.offer(_NOTES, dict)
    return dict(sorted(item for part in group.gather(done) for item in part.items()))


def _relations_with_facts(data: TrainingData) -> list[int]:
    return data.relations[data.queries.counts[data.relations] > 0].tolist()


def _plan(data: TrainingData, settings: Settings) -> Plan:
    graphs = [data.graph]
    if data.graph.fact_count < MANY_FACTS:
        rng = np.random.default_rng(settings.seed)
        graphs += [thinned(data.graph, _DROPOUT, rng) for _ in range(_MOST_GRAPHS - 1)]
    return Plan(given_or(settings.rules, MOST_RULES), given_or(settings.tests, MOST_TESTS), settings.seed, graphs)


def _warn_of_small_samples(data: TrainingData, done: dict[int, _Done]) -> None:
    facts = data.queries.counts[list(done)]
    fitted = np.minimum(facts, [result.allowed for result in done.values()])
    if (fitted < np.minimum(facts, LARGEST_SAMPLE)).any():
        warn_of_time_limit(f"the rules were fitted to {fitted.sum():,} of {facts.sum():,} facts")


def _warn_of_unlike_validation(data: TrainingData, done: dict[int, _Done]) -> None:
    unlike = [relation for relation, result in done.items() if has_unlike_validation(result.fit)]
    if unlike:
        log.warning(
            "The rules of %s hold clearly for the training facts, but do not help to rank the validation facts. They "
            "are kept. Those facts may lack the paths that training facts have, so try a greater --length.",
            abridged([data.graph.relations.shown(relation) for relation in unlike]),
        )


def fit(task: Task, settings: Settings) -> Fitted[PlainRules]:
    """Search with signed DRUM in a share of the time, and fit plain rules in the rest."""
    data = task.data
    settings, offered = read_decisions(data, settings)
    plan = _plan(data, settings)
    with precompiling() as precompiler:
        budget = planning.budget_of(task, settings)
        search = Search(task, settings, budget.share(_SEARCH_SHARE))
        walk = search.first_plan
        available = len(plan.graphs) * data.queries.counts
        sizes = SampleSizes(available, len(data.graph.entities), task.sizes.of(walk.length, walk.widest).work)
        schedule = _Schedule(task, settings, sizes, budget)
        if not budget.has_deadline or schedule.planned_seconds > budget.planned:  # even quick fits take that long
            announce_duration(min(search.estimated_seconds(), search.deadline) + schedule.planned_seconds)
        searched = search.best_rulebook()
        if task.clock.heard_ctrl_c() and not task.clock.train_queries:
            raise KeyboardInterrupt  # the search took no step, so there is nothing to fit rules to
        with task.clock.paused():
            precompiler.wait()
    teacher = searched.predictor

    log.info("Fitting at most %s a relation", counted(plan.rules, "plain rule"))
    done = _fit_all(task, teacher, plan, schedule)
    if schedule.follows_clock and not task.clock.heard_ctrl_c():
        _warn_of_small_samples(data, done)
    _warn_of_unlike_validation(data, done)

    chosen = choose_rules({relation: result.fit for relation, result in done.items()})
    if settings.without_rule or offered:
        as_learned = PlainRules(chosen, teacher.widest)
        chosen = chosen | decided_sections(data, as_learned, settings.without_rule, offered, plan.seed)
        report_left_out(data.graph, chosen, offered)
    predictor = PlainRules.counted(chosen, teacher.widest, data.dataset.graph)
    rule_count = sum(len(rules.members()) for rules in chosen.values())
    log.info("Kept %s for %s", counted(rule_count, "rule"), counted(len(chosen), "relation"))
    allowed = tuple(result.allowed for result in done.values())
    replay = replace(
        searched.settings,
        rules=plan.rules,
        tests=plan.tests,
        fitted_facts=allowed[:1] if len(set(allowed)) == 1 else allowed,
    )
    history = [*searched.history, {"seconds": task.clock.elapsed(), "plain_rules": rule_count}]
    return Fitted(predictor, replay, history, searched.loss, trials=searched.trials)
