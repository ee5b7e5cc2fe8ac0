"""What an RNNLogic run will do, worked out from its settings and the size of its data, and never from timings."""

import math
from dataclasses import dataclass

import numpy as np

from nsrules.settings import Settings, given_or
from nsrules.training import costs
from nsrules.training.task import Task
from nsrules.training.training_data import TrainingData

_LONGEST = 5
_ROUNDS = 4
_MOST_ROUNDS = 12  # where `seconds` bounds the run
# The warm start picks its rules under the first ridge, and validation then chooses among them all.
RIDGES = (6.0, 2.0, 20.0, 60.0)
_EFFORTS = (0.01, 30)  # the least and the most
# More work buys more rules and more queries alike, so both limits go by the square root of a relation's work.
# Where the queries run out first, what is left buys rules alone.
_RULES_PER_ROOT = 0.025
_RULES = (20, 1000)
_WORK_PER_RULE_AND_QUERY = 250
_WALK_PER_ROOT = 10
_WALKS = (10_000, 150_000)
_VALIDATED_FACTS = (100, 20_000)
_QUERIES_FOR_A_FULL_REFIT = 3000  # with fewer, the generator takes fewer steps
_GENERATOR_EFFORT_PER_RELATION = 0.1  # more would only teach it the same few bodies again


@dataclass(frozen=True)
class Plan:
    """RNNLogic's settings, with no choice left open."""

    length: int
    effort: float
    rules: int  # that a relation keeps; a round tries as many new ones
    walk: float  # the edges that one query may visit along those rules
    generator: str
    generator_effort: float
    warm_start: bool
    contribution: str
    prior_weight: float
    head_only: tuple[str, ...]
    seed: int
    selected: int  # the rules that the M-step refits on, or 0 for all
    ridges: tuple[float, ...]
    rounds: int
    last_relations: int | None  # how many the last round gets through, in a replay of one that was cut short
    deadline: float
    validated_facts: int
    keeps_last: bool  # the last round's reasoner, even if an earlier one validates better

    @classmethod
    def of(cls, task: Task, settings: Settings) -> "Plan":
        """Fill in what the `settings` leave open."""
        data = task.data
        length = settings.length
        if length is None:
            length = task.sizes.useful_length(_LONGEST, is_affordable=lambda _: True)
        affordable_effort = given_or(settings.seconds, costs.RNNLOGIC_SECONDS) / costs.RNNLOGIC_SECONDS
        effort = given_or(settings.effort, float(np.clip(affordable_effort, *_EFFORTS)))

        work = costs.RNNLOGIC_WORK_PER_ROUND * effort
        root = math.sqrt(work / len(data.relations))
        work_per_query = work / len(data.queries)
        rules = int(np.clip(max(_RULES_PER_ROOT * root, work_per_query / _WORK_PER_RULE_AND_QUERY), *_RULES))
        walk = float(np.clip(max(_WALK_PER_ROOT * root, work_per_query), *_WALKS))
        data_share = min(1, len(data.queries) / _QUERIES_FOR_A_FULL_REFIT)

        rounds = given_or(settings.epochs, _ROUNDS if settings.seconds is None else _MOST_ROUNDS)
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
            validated_facts=int(np.clip(costs.RNNLOGIC_VALIDATION_SHARE * work / (2 * walk), *_VALIDATED_FACTS)),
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
