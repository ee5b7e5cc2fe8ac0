"""RNNLogic (Qu, Chen, Xhonneux, Bengio and Tang, 2021): a generator of rules and a reasoner, trained by EM."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from nsrules.graph.paths import Body
from nsrules.graph.steps import reverse
from nsrules.predictors.horn import join_directions
from nsrules.predictors.reasoner import Reasoner
from nsrules.rules.clauses import Clause
from nsrules.settings import Settings, given_or
from nsrules.training import costs, miner
from nsrules.training.checkpoints import Checkpoint
from nsrules.training.fitted import Fitted, History
from nsrules.training.rnnlogic import reasoning
from nsrules.training.rnnlogic.generators import Generator, LstmGenerator, TableGenerator
from nsrules.training.state_file import State
from nsrules.training.task import Task
from nsrules.training.trainer import load_optimizers
from nsrules.util.display import counted
from nsrules.util.progress import Progress, log

_STAGE = "rnnlogic"
_LONGEST = 5
_ROUNDS = 4
_RIDGES = (30.0, 3.0)  # validation chooses between these
_LEAST_EFFORT = 0.01
_MOST_EFFORT = 4
_FEWEST_RULES = 50
_MOST_RULES = 1000  # at effort 1 and above
_VALIDATION_SECONDS = 4  # at effort 1
_ITERATIONS_IN_A_ROUND = 20  # of L-BFGS, for the reasoner
_FINAL_ITERATIONS = 40
_MOST_GENERATOR_EFFORT = 1.5
_QUERIES_FOR_A_FULL_REFIT = 3000  # with fewer, the generator takes fewer steps


@dataclass(frozen=True)
class Plan:
    """RNNLogic's settings, with no choice left open."""

    length: int
    effort: float
    rules: int
    generator: str
    warm_start: bool
    contribution: str
    prior_weight: float
    head_only: tuple[str, ...]
    seed: int
    selected: int  # the rules that the M-step refits on, or 0 for all
    ridges: tuple[float, ...]
    rounds: int
    deadline: float
    keeps_last: bool  # the reasoner after the EM rounds, even if the warm start's is better

    @classmethod
    def of(cls, task: Task, settings: Settings) -> "Plan":
        """Fill in what the `settings` leave open."""
        length = settings.length
        if length is None:
            length = task.sizes.useful_length(_LONGEST, is_affordable=lambda _: True)
        affordable_effort = given_or(settings.seconds, costs.RNNLOGIC_SECONDS) / costs.RNNLOGIC_SECONDS
        effort = given_or(settings.effort, float(np.clip(affordable_effort, _LEAST_EFFORT, _MOST_EFFORT)))
        rules = int(np.clip(_MOST_RULES * math.sqrt(effort), _FEWEST_RULES, _MOST_RULES))
        return cls(
            length=length,
            effort=effort,
            rules=given_or(settings.rules, rules),
            generator=given_or(settings.generator, "lstm"),
            warm_start=given_or(settings.warm_start, True),
            contribution=given_or(settings.contribution, "reasoner"),
            prior_weight=given_or(settings.prior_weight, 0.001),
            head_only=settings.head_only,
            seed=settings.seed,
            selected=given_or(settings.select, 0),
            ridges=_RIDGES if settings.decay is None else (settings.decay,),
            rounds=given_or(settings.epochs, _ROUNDS) if settings.steps is None else sum(settings.steps),
            deadline=given_or(settings.seconds, math.inf),
            keeps_last=settings.steps is not None or not task.data.can_choose,
        )


class _Expectation(NamedTuple):
    """The E-step's result for one query relation."""

    targets: dict[Body, float]  # the weights of the bodies that the generator is refitted on
    best_body: Body
    best_score: float  # its H


class _Model:
    """The generator, and the training queries that its rules are grounded on. A *row* is one query relation."""

    def __init__(self, task: Task, plan: Plan) -> None:
        data = task.data
        self.task = task
        self.plan = plan
        self.graph = data.graph
        shuffled = data.queries[np.random.default_rng(plan.seed).permutation(len(data.queries))]
        queries = data.hiding.apply(data.graph, shuffled, np.random.default_rng(plan.seed))
        self.asked = np.unique(queries.relations)
        self.queries = [queries[queries.relations == asked] for asked in self.asked]  # by row

        # A larger relation gets more of the cells for path counts, though not in proportion.
        shares = np.sqrt([len(of_row) for of_row in self.queries])
        self.cells = shares * (costs.RNNLOGIC_CELLS * plan.effort / shares.sum())
        data_share = min(1, len(queries) / _QUERIES_FOR_A_FULL_REFIT)
        self.generator_effort = min(plan.effort, _MOST_GENERATOR_EFFORT) * data_share
        self.generator = self._make_generator()

    def _make_generator(self) -> Generator:
        plan = self.plan
        torch.manual_seed(plan.seed)
        walkable = self.task.data.walkable(plan.head_only)
        if plan.generator == "table":
            return TableGenerator(len(self.asked), np.flatnonzero(walkable), plan.length, plan.seed)
        return LstmGenerator(self.asked, walkable, plan.length).to(self.task.device.name)

    def compile_kernels(self) -> None:
        """Ground one body and rank one fact, so that compiling can be done while the clock is paused."""
        reasoning.ground(self.graph, self.queries[0][:1], [(0,)], budget=1)
        no_rules: dict = {relation: [] for relation in self.task.data.relations.tolist()}
        blank = Reasoner(no_rules, np.zeros(len(self.graph.entities)), self.graph.entities)
        self.task.validation.reciprocal_ranks(blank, sample_size=1)
        load_optimizers()

    def warm_start(self) -> None:
        """Fit the generator to mined rules, each weighted by its correct predictions and its confidence."""
        plan = self.plan
        chains_only = Settings(
            length=plan.length, closed_length=0, open_length=0, min_support=1, head_only=plan.head_only, seed=plan.seed
        )
        slices = math.ceil(costs.RNNLOGIC_SLICES * plan.effort) + 2 * plan.length
        without_checkpoints = replace(self.task, checkpoint=Checkpoint())  # this mining is short, and simply runs again
        mined, _ = miner.mine(without_checkpoints, miner.Plan.of(chains_only), slices)

        targets: dict[int, dict[Body, float]] = {asked: {} for asked in self.asked.tolist()}
        worth = np.sqrt(mined.correct * mined.confidences)
        for rule in np.argsort(-worth, kind="stable").tolist():
            clause = Clause.from_row(mined.rows[rule].tolist())
            if len(targets[clause.head]) < plan.rules:
                targets[clause.head][clause.body] = worth[rule]
                targets[self.graph.inverse(clause.head)][reverse(self.graph, clause.body)] = worth[rule]
        steps = 20 + int(costs.RNNLOGIC_WARM_STEPS * self.generator_effort)
        self.generator.refit(list(targets.values()), steps)

    def em_round(self, ridge: float) -> dict[str, Any]:
        """Sample rules, score them with a reasoner, and refit the generator on them.

        For the history, return the first row's best rule with its score H and its probability after the refit.
        """
        rows = range(len(self.asked))
        bodies = [sorted(self.generator.sample(row, self.plan.rules)) for row in rows]
        groundings = self._ground(bodies, self.cells)
        solution = reasoning.fit_weights(groundings, len(self.graph.entities), ridge, _ITERATIONS_IN_A_ROUND)
        expectations = [self._e_step(row, bodies[row], groundings[row], solution.weights[row]) for row in rows]

        steps = 10 + int(costs.RNNLOGIC_REFIT_STEPS * self.generator_effort)
        self.generator.refit([expectation.targets for expectation in expectations], steps)  # the M-step

        first = expectations[0]
        rule = Clause(int(self.asked[0]), first.best_body).text(self.graph.entities, self.graph.relations)
        (log_prior,) = self.generator.log_priors(0, [first.best_body])
        return {"rule": rule, "h": first.best_score, "mass": math.exp(log_prior)}

    def _e_step(
        self, row: int, bodies: list[Body], groundings: reasoning.Groundings, weights: np.ndarray
    ) -> _Expectation:
        """Score each body by H: its contribution, plus a small multiple of its log prior."""
        if self.plan.contribution == "counted":
            contributions = reasoning.counted_contributions(groundings)
        else:
            contributions = reasoning.reasoner_contributions(groundings, weights)
        h = contributions + self.plan.prior_weight * self.generator.log_priors(row, bodies)
        order = np.argsort(-h, kind="stable")
        if self.plan.selected:  # the top K, weighted by their contribution
            targets = {bodies[rule]: contributions[rule] for rule in order[: self.plan.selected] if h[rule] > 0}
        else:  # all rules, weighted by H, as the authors' code has it
            targets = {bodies[rule]: h[rule] for rule in order if h[rule] > 0}
        best = order[0]
        return _Expectation(targets, bodies[best], float(h[best]))

    def ground_likeliest(self) -> tuple[list[list[Body]], list[reasoning.Groundings]]:
        """Return each row's likeliest bodies and their groundings, for a final reasoner."""
        bodies = [sorted(self.generator.likeliest(row, self.plan.rules)) for row in range(len(self.asked))]
        return bodies, self._ground(bodies, 2 * self.cells)

    def _ground(self, bodies: list[list[Body]], cells: np.ndarray) -> list[reasoning.Groundings]:
        groundings = []
        progress = Progress("Grounding the rules of relations", len(self.queries))
        for row, queries in enumerate(self.queries):
            grounded = reasoning.ground(self.graph, queries, bodies[row], cells[row])
            self.task.clock.train_queries += len(grounded.firsts)
            groundings.append(grounded)
            progress.advance()
        return groundings

    def reasoner(self, bodies: list[list[Body]], solution: reasoning.Solution) -> Reasoner:
        """Join the weighted `bodies` of each relation's two directions into the predictor."""
        by_asked = {}
        for row, asked in enumerate(self.asked.tolist()):
            weighted = zip(bodies[row], solution.weights[row].tolist(), strict=True)
            by_asked[asked] = {body: weight for body, weight in weighted if weight != 0}
        rules = {}
        for relation in self.task.data.relations.tolist():
            for_tails = by_asked.get(relation, {})
            for_heads = by_asked.get(self.graph.inverse(relation), {})
            rules[relation] = join_directions(self.graph, for_tails, for_heads)
        return Reasoner(rules, solution.bias, self.graph.entities)


class _Run:
    """A warm start with its reasoner, then EM rounds while time remains, then a second reasoner."""

    def __init__(self, task: Task, settings: Settings, plan: Plan) -> None:
        self.task = task
        self.settings = settings
        self.plan = plan
        self.model = _Model(task, plan)
        with task.clock.paused():
            self.model.compile_kernels()
        walk = costs.WalkShape(plan.length)
        self.sample_size = task.validation.sample_size(_VALIDATION_SECONDS * plan.effort, walk)
        self.history: History = []
        self.rounds_done = 0

    def train(self) -> Fitted[Reasoner]:
        """Do what is left of the run, and return the reasoner to keep."""
        saved = self.task.checkpoint.resumed(_STAGE)
        if saved:
            self._restore(saved)
        else:
            self._start()
        self._em_rounds()
        if not self.rounds_done:
            return self.warm
        trained, _ = self._best_reasoner([self.ridge], f"after {counted(self.rounds_done, 'EM round')}")
        if self.plan.keeps_last or trained.mrr >= self.warm.mrr:
            return trained
        log.info("The EM rounds did not improve on the warm start, which is kept")
        return self.warm

    def _start(self) -> None:
        """Make the first reasoner, which also chooses the ridge and shows how long a reasoner takes."""
        if self.plan.warm_start:
            self.model.warm_start()
        began = self.task.clock.elapsed()
        self.warm, self.ridge = self._best_reasoner(self.plan.ridges, "warm start")
        self.seconds_a_reasoner = self.task.clock.elapsed() - began
        self.task.checkpoint.offer(_STAGE, self._state)

    def _em_rounds(self) -> None:
        clock = self.task.clock
        seconds_to_finish = costs.RNNLOGIC_FINISHING_MARGIN * self.seconds_a_reasoner
        seconds_a_round = self.seconds_a_reasoner  # until one has been timed
        while self.rounds_done < self.plan.rounds:
            if not clock.allows(self.plan.deadline, seconds_a_round + seconds_to_finish):
                return
            began = clock.elapsed()
            figures = self.model.em_round(self.ridge)
            seconds_a_round = clock.elapsed() - began
            self.rounds_done += 1
            self.history.append({"round": self.rounds_done, **figures})
            log.info("  EM round %d", self.rounds_done)
            self.task.checkpoint.offer(_STAGE, self._state)

    def _best_reasoner(self, ridges: Sequence[float], name: str) -> tuple[Fitted[Reasoner], float]:
        """Fit a reasoner for each of the `ridges`, and return the one that validates best, with its ridge."""
        bodies, groundings = self.model.ground_likeliest()
        by_ridge = {}
        for ridge in ridges:
            solution = reasoning.fit_weights(groundings, len(self.task.data.graph.entities), ridge, _FINAL_ITERATIONS)
            reasoner = self.model.reasoner(bodies, solution)
            reciprocal_ranks = self.task.validation.reciprocal_ranks(reasoner, self.sample_size)
            replay = self.settings.replaying(self.plan, steps=(self.rounds_done,), decay=ridge)
            by_ridge[ridge] = Fitted(reasoner, replay, self.history, solution.loss, reciprocal_ranks)
        best_ridge = max(ridges, key=lambda ridge: by_ridge[ridge].mrr)
        best = by_ridge[best_ridge]

        seconds = self.task.clock.elapsed()
        self.history.append({"seconds": seconds, "rounds": self.rounds_done, "loss": best.loss, "valid_mrr": best.mrr})
        log.info("  %s: loss %.3f, validation MRR %.3f", name, best.loss, best.mrr)
        return best, best_ridge

    def _state(self) -> State:
        return {
            "warm": self.warm.state(self.task.data.dataset),
            "ridge": self.ridge,
            "rounds_done": self.rounds_done,
            "seconds_a_reasoner": self.seconds_a_reasoner,
            "generator": self.model.generator.state_dict(),
            "random": torch.get_rng_state(),
        }

    def _restore(self, state: State) -> None:
        self.warm = Fitted.restored(Reasoner, state["warm"], self.task.data.dataset, self.settings)
        self.history = self.warm.history
        self.ridge = state["ridge"]
        self.rounds_done = state["rounds_done"]
        self.seconds_a_reasoner = state["seconds_a_reasoner"]
        self.model.generator.load_state_dict(state["generator"])
        torch.set_rng_state(state["random"])


def fit(task: Task, settings: Settings) -> Fitted[Reasoner]:
    """Learn RNNLogic with the effort, or in the time, that the `settings` give."""
    plan = Plan.of(task, settings)
    log.info("Learning rnnlogic: length %d, %s a relation and direction", plan.length, counted(plan.rules, "rule"))
    fitted = _Run(task, settings, plan).train()
    task.clock.train_seconds = task.clock.elapsed()  # its stages are not timed apart
    return fitted
