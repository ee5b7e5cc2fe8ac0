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
from nsrules.predictors.distillation.choice import Fit, choose_rules, has_unlike_validation
from nsrules.predictors.distillation.descent import Scope, climb_down
from nsrules.predictors.distillation.examples import Asked
from nsrules.predictors.distillation.ladder import Ladder
from nsrules.predictors.plain_rules.predictor import PlainRules
from nsrules.predictors.plain_rules.rules import MOST_RULES, MOST_TESTS
from nsrules.predictors.rulebook.rulebook import Rulebook
from nsrules.settings import Settings, given_or
from nsrules.training import clock as clocks
from nsrules.training import costs
from nsrules.training.asking import hidden_queries
from nsrules.training.batches import thinned
from nsrules.training.decisions import decided_sections, read_decisions, report_left_out
from nsrules.training.fitted import Fitted
from nsrules.training.rehearsal import rehearsing
from nsrules.training.signed_drum import search
from nsrules.training.task import Task
from nsrules.training.training_data import MANY_FACTS, TrainingData
from nsrules.util.display import abridged, counted
from nsrules.util.parallel import thread_count, use_threads
from nsrules.util.process_group import process_group
from nsrules.util.progress import Progress, log

_NOTES = "plain rules"
_SEARCH_SHARE = 0.5  # of the budget, beyond what even the quickest fit of every relation takes
_LEAST_SEARCH_SHARE = 0.25  # of the whole budget
_GRACE_SECONDS = 3.0  # past the deadline, after which no further relation is fitted
# A relation's rules are fitted to so many facts at most. A fact counts once for each graph that it is asked on.
_MOST_FACTS = 10_000
_UNTIMED_FACTS = 1000  # the same, where no budget is given
_FEWEST_FACTS = 8
_FULL_EFFORT_FACTS = 60  # where time allows fewer, the fit is shortened too
_SMALL_RELATION = 400  # facts; a larger relation is allowed more, by the root of its size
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
    if allowed == 0:
        return Fit(Ladder.empty(), fact_count=0, is_validated=False)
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
    scope = Scope(plan.rules, plan.tests, effort=min(1, allowed / _FULL_EFFORT_FACTS))
    ladder = climb_down(teacher, relation, training, held_out, scope, rng)
    return Fit(ladder, fact_count + len(negatives), is_validated=len(valid) > 0)


class _Allowance:
    """Shares the time that is left among the relations that are left, at the pace that has been measured so far."""

    def __init__(self, task: Task, plan: Plan, deadline: float) -> None:
        self.clock = task.clock
        self.sizes = task.data.queries.counts[: len(task.data.graph.relations)]
        self.most_facts = self.sizes * len(plan.graphs)
        self.work_a_relation = costs.WORK_A_RELATION + costs.WORK_AN_ENTITY * len(task.data.graph.entities)
        # Fewer facts than this would save next to nothing.
        self.fewest_facts = int(np.clip(self.work_a_relation / 2, _FEWEST_FACTS, _MOST_FACTS))
        self.work_done: float = costs.FIRST_GUESS_WORK
        self.ends_at = clocks.now() + max(deadline - task.clock.elapsed(), 0)
        self.seconds_taken = costs.FIRST_GUESS_WORK * costs.FIRST_GUESS_SECONDS_A_FITTED_FACT

    def _work(self, relations: np.ndarray, allowed: np.ndarray) -> float:
        """Estimate the work of fitting these relations, in facts."""
        facts = np.minimum(allowed, self.most_facts[relations])
        effort = np.minimum(1, allowed / _FULL_EFFORT_FACTS)
        descent = costs.DESCENT_WORK_A_FACT * effort * np.minimum(facts, costs.FACTS_IN_A_DESCENT_BATCH)
        return float((facts + descent + self.work_a_relation).sum())

    def note(self, relation: int, allowed: int, seconds: float) -> None:
        """Take in how long one thread needed for a relation."""
        self.work_done += self._work(np.array([relation]), np.array([allowed]))
        self.seconds_taken += seconds

    def for_first(self, waiting: list[int], threads: int) -> int:
        """Return the facts that the first of the `waiting` relations may have: none, if the time is well past."""
        if self.clock.ctrl_c_pressed:
            return _FEWEST_FACTS
        seconds_left = self.ends_at - clocks.now()
        if seconds_left < -_GRACE_SECONDS:
            return 0
        relations = np.array(waiting)
        work_a_thread = seconds_left * self.work_done / max(self.seconds_taken, 1e-9)
        # The other threads are at work on relations that are no longer waiting.
        work = work_a_thread * threads * len(waiting) / (len(waiting) + (threads - 1) / 2)
        quickest = self._work(relations, np.full(len(relations), self.fewest_facts))
        if 0 < work < quickest / 2:
            # The smallest relations will not be reached whatever is done, so the largest do not starve for them.
            relations = relations[: math.ceil(len(relations) * work / quickest / 2)]
        weights = np.sqrt(np.maximum(self.sizes[relations] / _SMALL_RELATION, 1))
        for level in np.geomspace(_MOST_FACTS, self.fewest_facts, 40):
            allowed = np.minimum(level * weights, _MOST_FACTS)
            if self._work(relations, allowed) <= work and self._work(relations[:1], allowed[:1]) <= work_a_thread:
                return round(allowed[0])
        return self.fewest_facts


def _fixed_allowances(settings: Settings, relations: list[int], deadline: float) -> dict[int, int]:
    """Return the facts of each relation where the user has fixed them or no clock is to; otherwise nothing."""
    given = settings.fitted_facts
    if given is not None and len(given) not in (1, len(relations)):  # as when an earlier run's settings meet new data
        message = "Passing over the setting fitted_facts, which is for %d relations. This run learns %d"
        log.warning(message, len(given), len(relations))
        given = None
    if given is None:
        return dict.fromkeys(relations, _UNTIMED_FACTS) if deadline == math.inf else {}
    if len(given) == 1:
        return dict.fromkeys(relations, given[0])
    return dict(zip(relations, given, strict=True))


def _fit_relations(
    task: Task, teacher: Rulebook, plan: Plan, relations: list[int], fixed: dict[int, int], deadline: float
) -> Iterator[tuple[int, _Done]]:
    """Fit the relations side by side, and yield each when it is done."""
    allowance = _Allowance(task, plan, deadline)
    # The largest go early, so that the threads end together. A few small ones go first, to measure the pace.
    waiting = sorted(relations, key=lambda relation: -allowance.sizes[relation])
    middle = len(waiting) // 2
    waiting = waiting[middle : middle + 2] + waiting[:middle] + waiting[middle + 2 :]
    threads = max(1, min(thread_count(), len(relations)))
    threads_each = thread_count() // threads

    def on_a_thread(relation: int, allowed: int) -> tuple[int, _Done, float]:
        began = clocks.now()
        with use_threads(threads_each):
            fit = _fit_relation(task.data, teacher, plan, relation, allowed)
        return relation, _Done(allowed, fit), clocks.now() - began

    running: set[Future[tuple[int, _Done, float]]] = set()
    with ThreadPoolExecutor(threads) as pool:
        while waiting or running:
            while waiting and len(running) < threads:
                is_fixed = fixed and not task.clock.ctrl_c_pressed
                allowed = fixed[waiting[0]] if is_fixed else allowance.for_first(waiting, threads)
                running.add(pool.submit(on_a_thread, waiting.pop(0), allowed))
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for future in finished:
                relation, done, seconds = future.result()
                allowance.note(relation, done.allowed, seconds)
                yield relation, done


def _fit_all(task: Task, teacher: Rulebook, plan: Plan, fixed: dict[int, int], deadline: float) -> dict[int, _Done]:
    """Fit every relation that has facts, but for those that the checkpoint holds. Processes share the relations."""
    group = process_group()
    saved: dict[Any, Any] = task.checkpoint.notes(_NOTES)  # by relation
    done = {
        relation: _Done(state["allowed"], Fit(Ladder.restored(state["ladder"]), *state["figures"]))
        for relation, state in saved.items()
    }
    left = [relation for relation in _relations_with_facts(task.data) if relation not in done]
    own = left[group.number :: group.size]
    progress = Progress("Fitting the rules of relations", len(own))
    for relation, result in _fit_relations(task, teacher, plan, own, fixed, deadline):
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


def _search_seconds(budget: float, relation_count: int) -> float:
    spare = budget - costs.SECONDS_A_FITTED_RELATION * relation_count
    return max(_SEARCH_SHARE * spare, _LEAST_SEARCH_SHARE * budget)


def _warn_of_unfitted(done: dict[int, _Done]) -> None:
    unfitted = sum(result.allowed == 0 for result in done.values())
    if unfitted:
        log.warning(
            "The time ran out before %s of the %s relations were fitted, and those have no rules. They are the "
            "smallest. Give more --seconds, or leave that setting out.",
            f"{unfitted:,}",
            f"{len(done):,}",
        )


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
    relations = _relations_with_facts(data)
    settings, offered = read_decisions(data, settings)
    with rehearsing() as rehearsal:
        budget = search.time_budget(task, settings, costs.SECONDS_A_FITTED_RELATION * len(relations))
        fixed = _fixed_allowances(settings, relations, budget)
        searched = search.search(task, settings, _search_seconds(budget, len(relations)))
        if task.clock.heard_ctrl_c() and not task.clock.train_queries:
            raise KeyboardInterrupt  # the search took no step, so there is nothing to fit rules to
        with task.clock.paused():
            rehearsal.wait()
    teacher = searched.predictor

    plan = _plan(data, settings)
    log.info("Fitting at most %s a relation", counted(plan.rules, "plain rule"))
    with task.clock.paused():  # compiles the kernels
        _fit_relation(data, teacher, plan, relations[0], allowed=2)
    closing = costs.SECONDS_TO_COUNT_A_RELATION * len(relations)
    done = _fit_all(task, teacher, plan, fixed, (1 - costs.COUNTING_SHARE) * budget - closing)
    _warn_of_unfitted(done)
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
