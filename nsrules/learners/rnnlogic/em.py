"""RNNLogic (Qu, Chen, Xhonneux, Bengio and Tang, 2021): a rule generator and a reasoner, trained by EM.

The warm start is round 0. Every round does the same amount of work, and ends with a complete reasoner.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from nsrules.graph.paths import Body
from nsrules.learners.rnnlogic.generators import Generator, LstmGenerator, TableGenerator
from nsrules.learners.rnnlogic.grounding import Parameters
from nsrules.learners.rnnlogic.plan import EmPlan
from nsrules.learners.rnnlogic.predictor import Reasoner
from nsrules.learners.rnnlogic.reasoning import default_priors
from nsrules.learners.rnnlogic.relation import RelationModel, RelationTrainer, RoundResult
from nsrules.predictors.horn import Weighted
from nsrules.rules.clauses import Clause
from nsrules.settings import Settings
from nsrules.training import costs
from nsrules.training.budget import announce_duration, warn_of_time_limit
from nsrules.training.fitted import Fitted, History
from nsrules.training.state_file import State
from nsrules.training.task import Task
from nsrules.training.trainer import load_optimizers
from nsrules.util.display import counted
from nsrules.util.parallel import thread_count, use_threads
from nsrules.util.progress import Progress, log

_STAGE = "rnnlogic"
_SAMPLED_PER_RULE = 3  # many sampled bodies are already in the reasoner, or cannot reach an answer


class _Expectation(NamedTuple):
    """The E-step's result for one relation."""

    targets: dict[Body, float]  # the weights of the bodies that the generator is refitted on
    scores: dict[Body, float]  # each body's score H, in descending order


class _EmRun:
    """A warm start, followed by EM rounds while time remains. `rows` maps each relation to its row in the generator."""

    def __init__(self, task: Task, settings: Settings, plan: EmPlan) -> None:
        self.task = task
        self.settings = settings
        self.plan = plan
        self.trainer = RelationTrainer(task.data, plan)
        self.rows = {relation: row for row, relation in enumerate(sorted(self.trainer.relations))}
        self.generator = self._make_generator()
        self.models = {relation: RelationModel.empty() for relation in self.rows}
        self.history: History = []
        self.ridge = plan.ridges[0]
        self.next_round = 0
        self.best: Fitted[Reasoner] | None = None
        # The cost of the last round, from which the time of the next is estimated.
        self.work = dict.fromkeys(self.rows, 0)  # by relation
        self.seconds = {"trials": 0.0, "validation": 0.0}  # "trials" is the training of all relations
        with task.clock.paused():
            load_optimizers()

    def _make_generator(self) -> Generator:
        plan = self.plan
        torch.manual_seed(plan.seed)
        walkable = self.trainer.walkable
        if plan.generator == "table":
            return TableGenerator(len(self.rows), np.flatnonzero(walkable), plan.length, plan.seed)
        return LstmGenerator(np.array(list(self.rows)), walkable, plan.length).to(self.task.device.name)

    def train(self) -> Fitted[Reasoner]:
        """Run the remaining rounds, resuming from a checkpoint if there is one, and return the reasoner to keep."""
        saved = self.task.checkpoint.resumed(_STAGE)
        if saved:
            self._restore(saved)
        while self.next_round <= self.plan.rounds:
            is_complete = self._em_round() if self.next_round else self._warm_start()
            if not is_complete:
                break
            self.next_round += 1
            self.task.checkpoint.offer(_STAGE, self._state)
        assert self.best is not None  # the warm start always gives a reasoner
        return self.best

    def _warm_start(self) -> bool:
        """Train a reasoner on mined rules, and fit the generator to them. Returns whether EM can continue."""
        results = self._train_relations(lambda relation: partial(self.trainer.warm_start, relation))
        self._accept(results, self.plan.ridges, "warm start")
        if len(results) < len(self.rows):
            without = counted(len(self.rows) - len(results), "relation")
            log.warning("The run stopped before it had rules for %s. Allow more seconds to learn them all", without)
            return False
        if self.plan.rounds == 0:
            return False
        if not self.plan.warm_start:  # the generator starts untrained
            return True
        by_row = [results[relation] for relation in self.rows]
        targets = [_mixture(result.mined, _square_roots(result.contributions)) for result in by_row]
        return self._m_step(targets)

    def _em_round(self) -> bool:
        """Sample rules, score them with a reasoner, and refit the generator. Returns whether the round completed."""

        def job(relation: int) -> Callable[[], RoundResult]:
            sampled = self.generator.sample(self.rows[relation], _SAMPLED_PER_RULE * self.plan.rules)
            return partial(self.trainer.em_round, relation, self.next_round, self.models[relation], sampled, self.ridge)

        results = self._train_relations(job)
        if results:
            self._accept(results, [self.ridge], f"EM round {self.next_round}")
        if len(results) < len(self.rows):
            return False
        expectations = [self._e_step(row, results[relation].contributions) for relation, row in self.rows.items()]
        if not self._m_step([expectation.targets for expectation in expectations]):
            return False
        self.history.append({"round": self.next_round, **self._trace(expectations[0])})
        return True

    def _e_step(self, row: int, contributions: dict[Body, float]) -> _Expectation:
        """Score each body by H: its contribution, plus a small multiple of its log prior."""
        bodies = list(contributions)
        h = np.array(list(contributions.values())) + self.plan.prior_weight * self.generator.log_priors(row, bodies)
        scores = {bodies[rule]: float(h[rule]) for rule in np.argsort(-h, kind="stable").tolist()}
        if self.plan.selected:  # the top K, weighted by their contribution
            top = list(scores)[: self.plan.selected]
            return _Expectation({body: contributions[body] for body in top if scores[body] > 0}, scores)
        return _Expectation(_square_roots(scores), scores)

    def _m_step(self, targets: list[dict[Body, float]]) -> bool:
        """Refit the generator while time remains. Returns whether it completed all its steps."""
        has_time = partial(self.task.clock.allows, self.plan.deadline, self._seconds_to_validate())
        return self.generator.refit(targets, self.plan.generator_steps(self.next_round), has_time)

    def _trace(self, first: _Expectation) -> dict[str, Any]:
        """Return a history entry: the first relation's best rule, its score H, and its probability after the M-step."""
        if not first.scores:
            return {}
        graph = self.task.data.graph
        (body, h), *others = first.scores.items()
        (log_prior,) = self.generator.log_priors(0, [body])
        rule = Clause(min(self.rows), body).text(graph.entities, graph.relations)
        runner_up_h = others[0][1] if others else None
        return {
            "rule": rule,
            "h": h,
            "mass": math.exp(log_prior),
            "selected": len(first.targets),
            "runner_up_h": runner_up_h,
        }

    def _train_relations(self, make_job: Callable[[int], Callable[[], RoundResult]]) -> dict[int, RoundResult]:
        """Run one job per relation on a thread pool, largest relation first, until time runs out."""
        relations = self.trainer.relations
        if self.next_round == self.plan.rounds:
            relations = relations[: self.plan.last_relations]
        threads = min(thread_count(), len(self.rows))
        threads_each = thread_count() // threads
        progress = Progress("Fitting the rules of each relation", len(relations))

        def on_a_thread(job: Callable[[], RoundResult]) -> RoundResult:
            with use_threads(threads_each):
                return job()

        futures: dict[int, Future[RoundResult]] = {}
        running: set[Future[RoundResult]] = set()
        with self._timed("trials"), ThreadPoolExecutor(threads) as pool:
            for relation in relations:
                job = make_job(relation)
                if len(running) == threads:
                    finished, running = wait(running, return_when=FIRST_COMPLETED)
                    progress.advance(len(finished))
                is_very_first = self.next_round == 0 and not futures
                if not is_very_first and not self._has_time_for(relation, threads):
                    break
                futures[relation] = pool.submit(on_a_thread, job)
                running.add(futures[relation])

        results = {relation: future.result() for relation, future in futures.items()}
        for relation, result in results.items():
            self.work[relation] = result.work
            self.task.clock.train_queries += result.queries
        return results

    def _has_time_for(self, relation: int, threads: int) -> bool:
        share = min(1, threads * self.work[relation] / max(1, sum(self.work.values())))
        seconds = costs.RNNLOGIC_TIME_MARGIN * share * self.seconds["trials"]
        return self.task.clock.allows(self.plan.deadline, seconds + self._seconds_to_validate())

    def _seconds_to_validate(self) -> float:
        """Estimate the time to validate a reasoner. Until that has been measured, use a share of the elapsed time."""
        if not self.seconds["validation"]:
            return costs.RNNLOGIC_TIME_MARGIN * costs.RNNLOGIC_VALIDATION_SHARE * self.task.clock.elapsed()
        return costs.RNNLOGIC_TIME_MARGIN * self.seconds["validation"]

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        began = self.task.clock.elapsed()
        yield
        self.seconds[stage] = self.task.clock.elapsed() - began

    def _reasoner(self, models: dict[int, RelationModel]) -> Reasoner:
        """Combine the relations' `models` into one predictor."""
        priors = np.repeat(default_priors()[:, None], len(self.task.data.graph.relations), axis=1)  # [2, R, terms]
        rules = {}
        for relation, model in models.items():
            priors[:, relation] = model.parameters.priors
            weights = model.parameters.weights.tolist()
            rules[relation] = list(map(Weighted, model.bodies, weights, weights))
        return Reasoner(rules, np.concatenate(priors))

    def _validated(self, results: dict[int, RoundResult], ridge: float) -> Fitted[Reasoner]:
        """Build the reasoner that the `results` give for one ridge penalty, and rank the validation facts with it."""
        reasoner = self._reasoner(self.models | _models_of(results, ridge))
        with self._timed("validation"):
            reciprocal_ranks = self.task.validation.reciprocal_ranks(reasoner, self.plan.validated_facts)
        query_count = sum(result.queries for result in results.values())
        loss = sum(result.losses[ridge] for result in results.values()) / query_count
        steps = (self.next_round,) if len(results) == len(self.rows) else (self.next_round, len(results))
        replay = self.settings.replaying(self.plan, steps=steps, decay=ridge)
        return Fitted(reasoner, replay, self.history, loss, reciprocal_ranks)

    def _accept(self, results: dict[int, RoundResult], ridges: Sequence[float], name: str) -> None:
        """Adopt the `results` under the ridge penalty that validates best, and update the best reasoner so far."""
        clock = self.task.clock
        by_ridge = {}
        for ridge in ridges:
            by_ridge[ridge] = self._validated(results, ridge)
            is_last = ridge == ridges[-1] or not self.task.data.can_choose
            if is_last or not clock.allows(self.plan.deadline, self._seconds_to_validate()):
                break
        self.ridge, fitted = max(by_ridge.items(), key=lambda entry: entry[1].mrr)
        self.models |= _models_of(results, self.ridge)
        if self.best is None or self.plan.keeps_last or fitted.mrr >= self.best.mrr:
            self.best = fitted

        figures = {"seconds": clock.elapsed(), "rounds": self.next_round, "loss": fitted.loss, "valid_mrr": fitted.mrr}
        self.history.append(figures)
        if len(results) < len(self.rows):
            name += f", for {len(results):,} of {len(self.rows):,} relations"
        fitted.log_figures(name)

    def _state(self) -> State:
        assert self.best is not None
        dataset = self.task.data.dataset
        return {
            "best": self.best.state(dataset),
            "ridge": self.ridge,
            "sections": self.models,
            "next_round": self.next_round,
            "work": self.work,
            "seconds": self.seconds,
            "generator": self.generator.state_dict(),
            "random": torch.get_rng_state(),
        }

    def _restore(self, state: State) -> None:
        dataset = self.task.data.dataset
        self.best = Fitted.restored(Reasoner, state["best"], dataset, self.settings)
        self.history = self.best.history
        for relation, (bodies, parameters, mean_contributions) in state["sections"].items():
            self.models[relation] = RelationModel(list(map(tuple, bodies)), Parameters(*parameters), mean_contributions)
        self.ridge = state["ridge"]
        self.next_round = state["next_round"]
        self.work = state["work"]
        self.seconds = state["seconds"]
        self.generator.load_state_dict(state["generator"])
        torch.set_rng_state(state["random"])


def _models_of(results: dict[int, RoundResult], ridge: float) -> dict[int, RelationModel]:
    return {relation: result.models[ridge] for relation, result in results.items()}


def _square_roots(scores: dict[Body, float]) -> dict[Body, float]:
    """Weight each body by the square root of its positive score, so that the best does not dominate the samples."""
    return {body: math.sqrt(score) for body, score in scores.items() if score > 0}


def _mixture(*parts: Mapping[Body, float]) -> dict[Body, float]:
    """Sum several weightings of bodies, each normalised to sum to 1."""
    mixture: dict[Body, float] = {}
    for weights in parts:
        total = sum(weights.values())
        for body, weight in weights.items():
            mixture[body] = mixture.get(body, 0) + weight / total
    return mixture


def fit(task: Task, settings: Settings) -> Fitted[Reasoner]:
    """Learn RNNLogic with the effort or the time limit that the `settings` give."""
    plan = EmPlan.of(task, settings)
    log.info("Learning rnnlogic: length %d, up to %s per relation", plan.length, counted(plan.rules, "rule"))
    if plan.validated_facts < len(task.data.valid):
        log.info(
            "Validating on a sample of %s of the %s facts", f"{plan.validated_facts:,}", f"{len(task.data.valid):,}"
        )
    if settings.seconds is None:
        announce_duration(plan.estimated_seconds(task.data))
    elif settings.effort is None and plan.effort < 1:
        warn_of_time_limit(f"RNNLogic works with effort {plan.effort:.2g} in place of 1")
    fitted = _EmRun(task, settings, plan).train()
    task.clock.train_seconds = task.clock.elapsed()  # its stages are not timed separately
    return fitted
