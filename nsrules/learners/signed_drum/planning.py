"""Signed DRUM's hyperparameters, chosen from the graph and the budget. Costs are estimated, so plans are repeatable."""

import math
from dataclasses import dataclass

import numpy as np

from nsrules.neural.controllers import ControllerChoice
from nsrules.settings import Settings, given_or
from nsrules.training.budget import Budget
from nsrules.training.costs import WalkShape
from nsrules.training.task import Task
from nsrules.training.training_data import MANY_FACTS, TrainingData

CUTS = (1024, 256, 64, 16)  # values of the setting widest, which cuts paths at hubs; the mildest is first
_USUAL_LENGTH = 3
_MAX_LENGTH = 6
_MAX_DENSE_LENGTH = 8  # where the cost of a hop does not grow with the entities that it reaches
_USUAL_RANK = 8
_MIN_QUERIES = 10_000  # the budget must allow this many training queries at the usual length
_ENOUGH_QUERIES = 60_000  # and this many at any other length, or with a cut
_EPOCHS = 8
_MIN_STEPS = 300
_STEPS_FOR_FEW_FACTS = 1200
_LIGHT_DROPOUT = 0.1
_FOCUS = 0.2
_MOSTLY_IN_REACH = 0.85  # focus is used only if walks reach less than this share of the answers
_DEFAULT_BUDGET_EPOCHS = 2 * _EPOCHS  # one run, and the same time again for pooling or for fitting plain rules
_MIN_BUDGET = 30  # seconds; a default budget is a multiple of this
_MAX_BUDGET = 600


@dataclass(frozen=True)
class SignedDrumPlan:
    """The fully resolved settings of one run. A 0 turns off `widest`, `rivals` or `conditions`."""

    length: int
    rank: int
    widest: int
    rivals: int
    conditions: int
    controller: ControllerChoice
    keep: int
    damping: float
    no_return: bool
    batch_size: int
    learning_rate: float
    decay: float
    dropout: float
    focus: float
    seed: int

    @property
    def walk(self) -> WalkShape:
        """The part of the plan that decides what a query costs."""
        return WalkShape(self.length, self.rank, self.widest, self.rivals, self.conditions)

    def __str__(self) -> str:
        parts = [
            f"length {self.length}, rank {self.rank}, {self.keep} named relations per step",
            f"damping {self.damping:g}, decay {self.decay:g}",
        ]
        if self.conditions:
            parts.append(f"{self.conditions} conditions per rule")
        if self.dropout:
            parts.append(f"dropout {self.dropout:g}")
        if self.focus:
            parts.append(f"focus {self.focus:g}")
        if self.rivals:
            parts.append(f"{self.rivals} negative samples")
        if self.widest:
            parts.append(f"paths cut at more than {self.widest} facts of one relation")
        return ", ".join(parts)


def budget_of(task: Task, given: Settings) -> Budget:
    """Return the budget of a whole run: the user's time limit, or else an amount of work that suits the graph."""
    if given.seconds is None:
        return Budget(default_seconds(task, given))
    return Budget(given.seconds * task.device.speedup(), deadline=given.seconds)


def default_seconds(task: Task, given: Settings) -> float:
    """Return the estimated time of two runs at the usual length, clipped to between 30 and 600 seconds."""
    batch_size = 128
    walk = _walk(task, given, _USUAL_LENGTH, given_or(given.widest, 0))
    steps = _DEFAULT_BUDGET_EPOCHS * len(task.data.queries) / batch_size
    needed = steps * task.costs.seconds_per_step(walk, batch_size)
    rounded_up = _MIN_BUDGET * math.ceil(needed / _MIN_BUDGET)
    return float(np.clip(rounded_up, _MIN_BUDGET, _MAX_BUDGET))


def steps_per_run(data: TrainingData, batch_size: int) -> int:
    """Return the steps of a full run. With few facts, an ensemble gains more than a longer run does."""
    steps = max(_EPOCHS * data.steps_per_epoch(batch_size), _MIN_STEPS)
    if data.has_few_facts and steps > _STEPS_FOR_FEW_FACTS:
        return max(steps // 2, _STEPS_FOR_FEW_FACTS)
    return steps


def choose_walk(task: Task, given: Settings, seconds: float, for_teacher: bool = False) -> WalkShape:
    """Choose the cut, length, negative samples and rank that fit in the `seconds`, where none is `given`.

    The paths of a teacher become plain rules, which are walked on the CPU, so a GPU does not lengthen them.
    """
    if given.steps is not None:  # replaying a saved run, in which any unset option was off
        given = given.filled(widest=0, rivals=0)
    widest = _choose_cut(task, given, seconds)

    def is_affordable(length: int) -> bool:
        queries = _MIN_QUERIES if length == _USUAL_LENGTH and not widest else _ENOUGH_QUERIES
        return _is_affordable(task, seconds, _walk(task, given, length, widest), queries)

    length = given.length
    if length is None:
        is_dense = not task.costs.benefits_from_hub_cut and not for_teacher
        max_length = _MAX_DENSE_LENGTH if is_dense else _MAX_LENGTH
        length = task.sizes.useful_length(max_length, is_affordable, widest, may_reach_all=is_dense)
    walk = _walk(task, given, length, widest)
    return walk._replace(rank=given_or(given.rank, _choose_rank(task, walk, seconds)))


def first_plan(task: Task, given: Settings, walk: WalkShape) -> SignedDrumPlan:
    """Make a plan of the `walk` and the `given` settings, with defaults that suit the graph."""
    if given.steps is not None:  # replaying a saved run, in which any unset option was off
        given = given.filled(dropout=0.0, focus=0.0)
    has_few_facts = task.data.has_few_facts
    is_small_graph = task.data.graph.fact_count < MANY_FACTS  # dropout affects all relations, learned or not
    has_unreachable_answers = task.sizes.of(walk.length, walk.widest).reaches_answer < _MOSTLY_IN_REACH
    return SignedDrumPlan(
        length=walk.length,
        rank=walk.rank,
        widest=walk.widest,
        rivals=walk.rivals,
        conditions=walk.conditions,
        controller=given_or(given.controller, "table"),
        keep=given_or(given.keep, 4),
        damping=given_or(given.damping, 0.5),
        no_return=given_or(given.no_return, True),
        batch_size=given_or(given.batch_size, 64 if has_few_facts else 128),
        learning_rate=given_or(given.learning_rate, 0.05),
        decay=given_or(given.decay, 0.1 if has_few_facts else 0.03),
        dropout=given_or(given.dropout, _LIGHT_DROPOUT if is_small_graph else 0.0),
        focus=given_or(given.focus, _FOCUS if has_unreachable_answers and has_few_facts else 0.0),
        seed=given.seed,
    )


def _walk(task: Task, given: Settings, length: int, widest: int) -> WalkShape:
    """Return the walk of this length and cut, with a suitable number of negative samples."""
    rivals = given.rivals
    if rivals is None:
        rivals = 0 if widest else _choose_sample_count(task, length)
    return WalkShape(length, given_or(given.rank, _USUAL_RANK), widest, rivals, given_or(given.conditions, 0))


def _choose_sample_count(task: Task, length: int) -> int:
    """Return about 8 ∛entities if walks reach most entities and that many samples halve their cost; otherwise 0."""
    if length == 1 or not task.costs.benefits_from_sampling:
        return 0
    entities = len(task.data.graph.entities)
    rivals = 16 * math.ceil(math.cbrt(entities) / 2)
    size = task.sizes.of(length)
    reaches_most = size.entities > entities / 2
    are_few = rivals < entities / 8
    if reaches_most and are_few and task.sizes.work_with_sampling(length, rivals) < size.work / 2:
        return rivals
    return 0


def _choose_cut(task: Task, given: Settings, seconds: float) -> int:
    """Return 0 for no cut, unless hubs leave almost no time to train. Then return the mildest affordable cut."""
    if given.widest is not None:
        return given.widest
    has_fixed_epochs = given.epochs is not None and given.seconds is None
    if has_fixed_epochs or given.rivals or not task.costs.benefits_from_hub_cut:
        return 0
    uncut = _walk(task, given, given_or(given.length, _USUAL_LENGTH), widest=0)
    if _is_affordable(task, seconds, uncut, _MIN_QUERIES):
        return 0
    lengths = [_USUAL_LENGTH, 2] if given.length is None else [given.length]
    for length in lengths:
        for widest in CUTS:
            if _is_affordable(task, seconds, _walk(task, given, length, widest), _ENOUGH_QUERIES):
                return widest
    return CUTS[-1]


def _choose_rank(task: Task, walk: WalkShape, seconds: float) -> int:
    """Return 4 for very many relations, 16 where facts are plentiful and walks are cheap, and otherwise 8."""
    data = task.data
    if len(data.asked) > 2000:
        return 4
    has_plenty_of_facts = len(data.queries) / np.count_nonzero(data.queries.counts) >= 200
    has_small_tables = len(data.asked) * data.graph.stay < 10**5
    is_cheap = task.costs.seconds_per_query(walk) * len(data.queries) * _EPOCHS < seconds / 10
    if has_plenty_of_facts and has_small_tables and is_cheap:
        return 16
    return _USUAL_RANK


def _is_affordable(task: Task, seconds: float, walk: WalkShape, queries: int) -> bool:
    """Tell whether the `seconds` are enough for this many `queries`, or for two epochs if those are fewer."""
    queries = min(queries, 2 * len(task.data.queries))
    return task.costs.seconds_per_query(walk) * queries <= seconds
