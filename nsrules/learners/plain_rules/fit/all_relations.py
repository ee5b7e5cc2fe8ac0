"""Fitting the size paths of all relations of a run, in parallel and with checkpoints."""

import math
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.graph.steps import facts_of
from nsrules.learners.plain_rules.fit import hyperparameters as hp
from nsrules.learners.plain_rules.fit.candidates import Teacher
from nsrules.learners.plain_rules.fit.examples import QuerySet, training_queries
from nsrules.learners.plain_rules.fit.relation import FitOptions, fit_size_path
from nsrules.learners.plain_rules.fit.schedule import MAX_SAMPLE_SIZE, Schedule, effort
from nsrules.learners.plain_rules.fit.size_path import FittedRelation
from nsrules.learners.plain_rules.rules import DEFAULT_MAX_RULES, DEFAULT_MAX_TESTS
from nsrules.settings import Settings, given_or
from nsrules.training.batches import with_edge_dropout
from nsrules.training.budget import warn_of_time_limit
from nsrules.training.task import Task
from nsrules.training.training_data import MANY_FACTS, TrainingData
from nsrules.util.parallel import thread_count, use_threads
from nsrules.util.process_group import process_group
from nsrules.util.progress import Progress

_CHECKPOINT_KEY = "plain rules"


@dataclass(frozen=True)
class FitPlan:
    """The settings that the fits of all relations share."""

    options: FitOptions
    seed: int
    graphs: list[Graph]  # the training graph, and for a small graph its copies with edge dropout

    @classmethod
    def of(cls, data: TrainingData, settings: Settings) -> "FitPlan":
        """Fill in the defaults of the `settings`, and draw the edge dropout."""
        graphs = [data.graph]
        if data.graph.fact_count < MANY_FACTS:
            rng = np.random.default_rng(settings.seed)
            graphs += [with_edge_dropout(data.graph, hp.DROPOUT, rng) for _ in range(hp.DROPOUT_GRAPHS)]
        max_tests = given_or(settings.tests, DEFAULT_MAX_TESTS)
        options = FitOptions(
            max_rules=given_or(settings.rules, DEFAULT_MAX_RULES),
            max_tests=max_tests,
            has_wildcards=not settings.no_linked,
            has_constants=max_tests > 0 and not settings.no_constants,
        )
        return cls(options, settings.seed, graphs)


def fit_relation(data: TrainingData, teacher: Teacher, plan: FitPlan, relation: int, size: int) -> FittedRelation:
    """Fit one relation to at most `size` facts and `size` negatives, independently of the other relations."""
    rng = np.random.default_rng([plan.seed, relation])
    facts = rng.permutation(facts_of(data.graph, relation))
    max_held_out = min(math.ceil(hp.HELD_OUT_SHARE * size), hp.MAX_HELD_OUT)
    valid = rng.permutation(data.valid[data.valid[:, 1] == relation])[:max_held_out]
    negatives = rng.permutation(facts_of(data.negatives, relation))
    fact_count = len(facts) + len(negatives)

    # Some negatives are held out too. Otherwise a rule that only rejects negatives would look useless.
    false_count = min(int(hp.HELD_BACK_SHARE * len(negatives)), max_held_out)
    held_back = round(hp.HELD_BACK_SHARE * len(facts))
    if len(valid):
        queries = Queries.from_facts(data.graph, np.concatenate([valid, negatives[:false_count]]))
        held_out = QuerySet(data.graph, data.dataset.known, queries, data.negatives)
    elif held_back >= hp.MIN_HELD_BACK:
        held_back = min(held_back, max_held_out)
        held_out = training_queries(data, data.graph, np.concatenate([facts[:held_back], negatives[:false_count]]), rng)
        facts = facts[held_back:]
    else:
        held_out = None
        false_count = 0

    triples = facts[:size]
    if len(negatives):
        triples = rng.permutation(np.concatenate([triples, negatives[false_count:][:size]]))
    # A fact counts towards the size once for each graph on which it is asked.
    training = [training_queries(data, graph, triples, rng) for graph in plan.graphs[: max(1, size // len(facts))]]
    options = plan.options._replace(effort=effort(size))
    path = fit_size_path(teacher, relation, training, held_out, options, rng)
    return FittedRelation(path, fact_count, sample_size=len(triples), is_validated=len(valid) > 0, allowed_size=size)


def _fit_in_parallel(
    task: Task, teacher: Teacher, plan: FitPlan, relations: list[int], schedule: Schedule
) -> Iterator[tuple[int, FittedRelation]]:
    """Fit the relations on a pool of threads, and yield each one when it is done."""
    waiting = schedule.in_order(relations)
    threads = max(1, min(thread_count(), len(relations)))
    threads_per_relation = thread_count() // threads

    def timed_fit(relation: int, size: int) -> tuple[int, FittedRelation, float]:
        began = task.clock.local_seconds()
        with use_threads(threads_per_relation):
            fitted = fit_relation(task.data, teacher, plan, relation, size)
        return relation, fitted, task.clock.local_seconds() - began

    running: set[Future[tuple[int, FittedRelation, float]]] = set()
    with ThreadPoolExecutor(threads) as pool:
        while waiting or running:
            while waiting and len(running) < threads:
                size = schedule.next_size(waiting, threads)
                running.add(pool.submit(timed_fit, waiting.pop(0), size))
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for future in finished:
                relation, fitted, seconds = future.result()
                schedule.record(relation, fitted.allowed_size, seconds)
                yield relation, fitted


def fit_all_relations(task: Task, teacher: Teacher, plan: FitPlan, schedule: Schedule) -> dict[int, FittedRelation]:
    """Fit the relations of the `schedule` that are not in the checkpoint. Under torchrun, the processes share them."""
    group = process_group()
    saved: dict[Any, Any] = task.checkpoint.notes(_CHECKPOINT_KEY)  # by relation
    fits = {relation: FittedRelation.restored(state) for relation, state in saved.items()}
    own = [relation for relation in schedule.relations if relation not in fits][group.number :: group.size]
    # Progress is counted in facts, since the largest relations come first and take most of the time.
    facts = {
        relation: int(min(schedule.planned_sizes[relation], task.data.queries.counts[relation])) for relation in own
    }
    progress = Progress("Fitting rules to facts", sum(facts.values()))
    for relation, fitted in _fit_in_parallel(task, teacher, plan, own, schedule):
        fits[relation] = fitted
        progress.advance(facts[relation])
        # Saving a checkpoint needs all processes, but they finish their relations at different times.
        if task.checkpoint.path and group.size == 1 and not task.clock.ctrl_c_pressed:
            saved[relation] = fitted.state()
            task.checkpoint.offer(_CHECKPOINT_KEY, dict)
    fits = dict(sorted(item for part in group.gather(fits) for item in part.items()))
    if schedule.follows_clock and not task.clock.heard_ctrl_c():
        _warn_of_small_samples(task.data, fits)
    return fits


def _warn_of_small_samples(data: TrainingData, fits: dict[int, FittedRelation]) -> None:
    facts = data.queries.counts[list(fits)]
    used = np.minimum(facts, [fitted.allowed_size for fitted in fits.values()])
    if (used < np.minimum(facts, MAX_SAMPLE_SIZE)).any():
        warn_of_time_limit(f"the rules were fitted to {used.sum():,} of {facts.sum():,} facts")
