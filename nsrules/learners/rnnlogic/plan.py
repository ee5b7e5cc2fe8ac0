"""The plan of an RNNLogic run. It follows from the settings and the size of the data, and never from timings."""

import math
from dataclasses import dataclass

import numpy as np

from nsrules.settings import Settings, given_or
from nsrules.training import costs
from nsrules.training.task import Task
from nsrules.training.training_data import TrainingData

_MAX_LENGTH = 5
_ROUNDS = 4
_MAX_ROUNDS = 12  # if the setting `seconds` limits the run
# Strengths of the L2 penalty. The warm start selects its rules with the first; validation then chooses among all.
RIDGES = (6.0, 2.0, 20.0, 60.0)
_EFFORT_RANGE = (0.01, 30)  # the limits on the effort that `seconds` can imply
# Extra work is split evenly between more rules and more queries, so both limits grow as √(work per relation).
# If there are too few queries to use it, the remaining work goes to more rules.
_RULES_PER_SQRT_WORK = 0.025
_RULES_RANGE = (20, 1000)
_WORK_PER_RULE_AND_QUERY = 250
_WALK_PER_SQRT_WORK = 10
_WALK_RANGE = (10_000, 150_000)
_VALIDATED_FACTS_RANGE = (100, 20_000)
_QUERIES_FOR_A_FULL_REFIT = 3000  # with fewer, the generator takes fewer steps
_GENERATOR_EFFORT_PER_RELATION = 0.1  # more would only overfit the same few bodies


@dataclass(frozen=True)
class EmPlan:
    """RNNLogic's settings, with every default resolved."""

    length: int
    effort: float
    rules: int  # the maximum per relation; each round also tries this many new ones
    walk: float  # the maximum number of edges that one query may visit along those rules
    generator: str
    generator_effort: float
    warm_start: bool
    contribution: str
    prior_weight: float
    head_only: tuple[str, ...]
    seed: int
    selected: int  # the number of rules that the M-step refits on, or 0 for all
    ridges: tuple[float, ...]
    rounds: int
    last_relations: int | None  # the number of relations in the last round, to replay a run that was cut short
    deadline: float
    validated_facts: int
    keeps_last: bool  # keep the last round's reasoner, even if an earlier one validates better

    @classmethod
    def of(cls, task: Task, settings: Settings) -> "EmPlan":
        """Resolve the defaults of the `settings` for this task."""
        data = task.data
        length = settings.length
        if length is None:
            length = task.sizes.useful_length(_MAX_LENGTH, is_affordable=lambda _: True)
        affordable_effort = given_or(settings.seconds, costs.RNNLOGIC_SECONDS) / costs.RNNLOGIC_SECONDS
        effort = given_or(settings.effort, float(np.clip(affordable_effort, *_EFFORT_RANGE)))

        work = costs.RNNLOGIC_WORK_PER_ROUND * effort
        sqrt_work = math.sqrt(work / len(data.relations))
        work_per_query = work / len(data.queries)
        rules = int(
            np.clip(max(_RULES_PER_SQRT_WORK * sqrt_work, work_per_query / _WORK_PER_RULE_AND_QUERY), *_RULES_RANGE)
        )
        walk = float(np.clip(max(_WALK_PER_SQRT_WORK * sqrt_work, work_per_query), *_WALK_RANGE))
        data_share = min(1, len(data.queries) / _QUERIES_FOR_A_FULL_REFIT)

        rounds = given_or(settings.epochs, _ROUNDS if settings.seconds is None else _MAX_ROUNDS)
        last_relations = None
        if settings.steps:
            rounds = settings.steps[0]
            if len(settings.steps) > 1:
                last_relations = max(1, settings.steps[1])
        return cls(
            length=length,
            effort=effort,
            rules=given_or(settings.rules, rules),
            walk=walk,
            generator=given_or(settings.generator, "lstm"),
            generator_effort=min(effort, 1 + _GENERATOR_EFFORT_PER_RELATION * len(data.relations)) * data_share,
            warm_start=given_or(settings.warm_start, True),
            contribution=given_or(settings.contribution, "reasoner"),
            prior_weight=given_or(settings.prior_weight, 0.001),
            head_only=settings.head_only,
            seed=settings.seed,
            selected=given_or(settings.select, 0),
            ridges=RIDGES if settings.decay is None else (settings.decay,),
            rounds=rounds,
            last_relations=last_relations,
            deadline=costs.USABLE_SHARE * given_or(settings.seconds, math.inf),
            validated_facts=int(np.clip(costs.RNNLOGIC_VALIDATION_SHARE * work / (2 * walk), *_VALIDATED_FACTS_RANGE)),
            keeps_last=settings.steps is not None or not data.can_choose,
        )

    def estimated_seconds(self, data: TrainingData) -> float:
        """Estimate the time of all rounds on two cores. A small graph has too few queries to use all the work."""
        work = min(costs.RNNLOGIC_WORK_PER_ROUND * self.effort, len(data.queries) * self.walk)
        return costs.RNNLOGIC_SECONDS * work / costs.RNNLOGIC_WORK_PER_ROUND * (1 + self.rounds) / (1 + _ROUNDS)

    def generator_steps(self, round_number: int) -> int:
        """Return the generator's gradient steps after a round. The warm start is round 0."""
        if round_number == 0:
            return 20 + int(costs.RNNLOGIC_WARM_STEPS * self.generator_effort)
        return 10 + int(costs.RNNLOGIC_REFIT_STEPS * self.generator_effort)
