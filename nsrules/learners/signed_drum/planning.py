"""Signed DRUM's first plan, from the graph and the time budget alone. Costs are estimated, so that plans repeat."""

import math
from dataclasses import dataclass

import numpy as np

from nsrules.neural.controllers import ControllerChoice
from nsrules.settings import Settings, given_or
from nsrules.training.budget import Budget
from nsrules.training.costs import WalkShape
from nsrules.training.task import Task
from nsrules.training.training_data import MANY_FACTS, TrainingData

CUTS = (1024, 256, 64, 16)  # settings of widest, the mildest first
_USUAL_LENGTH = 3
# Every class is within reach of a short path. But to find like entities takes two steps out and two back, and then one.
_LENGTH_TO_CLASSIFY, _EPOCHS_TO_CLASSIFY = 5, 15
_LONGEST = 6
_USUAL_RANK = 8
_FEWEST_QUERIES = 10_000  # that the budget must pay for at the usual length
_ENOUGH_QUERIES = 60_000  # and at a greater length, or with a cut
_EPOCHS = 8
_FEWEST_STEPS = 300
_STEPS_FOR_FEW_FACTS = 1200
_LIGHT_DROPOUT = 0.1
_FOCUS = 0.2
_MOSTLY_IN_REACH = 0.85  # the share of answers that walks must reach for training to do without a focus
_DEFAULT_BUDGET_EPOCHS = 2 * _EPOCHS  # a run, and as long again for pooling or for fitting plain rules
_SHORTEST_BUDGET = 30  # seconds; a default budget is a multiple of this
_LONGEST_BUDGET = 600


@dataclass(frozen=True)
class Plan:
    """The settings of one run, with no choice left open. A 0 turns the cut, the rivals or the conditions off."""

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
            f"length {self.length}, rank {self.rank}, {self.keep} named relations a step",
            f"damping {self.damping:g}, decay {self.decay:g}",
        ]
        if self.conditions:
            parts.append(f"{self.conditions} conditions a rule")
        if self.dropout:
            parts.append(f"dropout {self.dropout:g}")
        if self.focus:
            parts.append(f"focus {self.focus:g}")
        if self.rivals:
            parts.append(f"{self.rivals} rivals")
        if self.widest:
            parts.append(f"paths cut at more than {self.widest} facts of one relation")
        return ", ".join(parts)


def budget_of(task: Task, given: Settings) -> Budget:
    """Return the budget of a whole run: the user's time limit, or else an amount of work that suits the graph."""
    if given.seconds is None:
        return Budget(default_seconds(task, given))
    return Budget(given.seconds * task.device.speedup(), deadline=given.seconds)


def default_seconds(task: Task, given: Settings) -> float:
    """Return the time for some epochs at the usual length, from half a minute to ten minutes."""
    batch_size = 128
    walk = _walk(task, given, _USUAL_LENGTH, given_or(given.widest, 0))
    steps = _DEFAULT_BUDGET_EPOCHS * len(task.data.queries) / batch_size
    needed = steps * task.costs.seconds_per_step(walk, batch_size)
    rounded_up = _SHORTEST_BUDGET * math.ceil(needed / _SHORTEST_BUDGET)
    return float(np.clip(rounded_up, _SHORTEST_BUDGET, _LONGEST_BUDGET))


def steps_per_run(data: TrainingData, batch_size: int) -> int:
    """Return the steps of a full run. Where facts are few, a further run to pool with is worth more than a long one."""
    steps = max(_EPOCHS * data.steps_per_epoch(batch_size), _FEWEST_STEPS)
    if data.has_few_facts and steps > _STEPS_FOR_FEW_FACTS:
        return max(steps // 2, _STEPS_FOR_FEW_FACTS)
    return steps


def choose_walk(task: Task, given: Settings, seconds: float) -> WalkShape:
    """Choose the cut, the length, the rivals and the rank that `seconds` can pay for, where none is `given`."""
    if given.steps is not None:  # a replay: what it does not name was not used
        given = given.filled(widest=0, rivals=0)
    widest = _choose_cut(task, given, seconds)

    def is_affordable(length: int) -> bool:
        queries = _FEWEST_QUERIES if length == _USUAL_LENGTH and not widest else _ENOUGH_QUERIES
        return _pays_for(task, seconds, _walk(task, given, length, widest), queries)

    length = given.length
    if length is None and task.data.only_classifies:
        queries = min(_ENOUGH_QUERIES, _EPOCHS_TO_CLASSIFY * len(task.data.queries))
        if _pays_for(task, seconds, _walk(task, given, _LENGTH_TO_CLASSIFY, widest), queries):
            length = _LENGTH_TO_CLASSIFY
    if length is None:
        length = task.sizes.useful_length(_LONGEST, is_affordable, widest)
    walk = _walk(task, given, length, widest)
    return walk._replace(rank=given_or(given.rank, _choose_rank(task, walk, seconds)))


def first_plan(task: Task, given: Settings, walk: WalkShape) -> Plan:
    """Make a plan of the `walk` and the `given` settings, with defaults that suit the graph."""
    if given.steps is not None:  # a replay: what it does not name was not used
        given = given.filled(dropout=0.0, focus=0.0)
    has_few_facts = task.data.has_few_facts
    is_small_graph = task.data.graph.fact_count < MANY_FACTS  # dropout thins all relations, asked or not
    has_hopeless_queries = task.sizes.of(walk.length, walk.widest).reaches_answer < _MOSTLY_IN_REACH
    return Plan(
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
        focus=given_or(given.focus, _FOCUS if has_hopeless_queries and has_few_facts else 0.0),
        seed=given.seed,
    )


def _walk(task: Task, given: Settings, length: int, widest: int) -> WalkShape:
    """Return the walk of this length and cut, with the rivals that suit it."""
    rivals = given.rivals
    if rivals is None:
        rivals = 0 if widest else _choose_rivals(task, length)
    return WalkShape(length, given_or(given.rank, _USUAL_RANK), widest, rivals, given_or(given.conditions, 0))


def _choose_rivals(task: Task, length: int) -> int:
    """Return about 3 √entities where the walk floods the graph and so many rivals halve its cost, and otherwise 0."""
    if length == 1 or not task.costs.gains_from_sampling:
        return 0
    entities = len(task.data.graph.entities)
    rivals = 16 * math.ceil(math.sqrt(entities) / 5)
    size = task.sizes.of(length)
    floods = size.entities > entities / 2
    are_few = rivals < entities / 8
    if floods and are_few and task.sizes.work_with_sampling(length, rivals) < size.work / 2:
        return rivals
    return 0


def _choose_cut(task: Task, given: Settings, seconds: float) -> int:
    """Return 0 for no cut, unless hubs leave next to no training. Then return the mildest cut that leaves enough."""
    if given.widest is not None:
        return given.widest
    has_no_deadline = given.epochs is not None and given.seconds is None
    if has_no_deadline or given.rivals or not task.costs.gains_from_a_cut:
        return 0
    uncut = _walk(task, given, given_or(given.length, _USUAL_LENGTH), widest=0)
    if _pays_for(task, seconds, uncut, _FEWEST_QUERIES):
        return 0
    lengths = [_USUAL_LENGTH, 2] if given.length is None else [given.length]
    for length in lengths:
        for widest in CUTS:
            if _pays_for(task, seconds, _walk(task, given, length, widest), _ENOUGH_QUERIES):
                return widest
    return CUTS[-1]


def _choose_rank(task: Task, walk: WalkShape, seconds: float) -> int:
    """Return 4 for very many relations, 16 where facts are plenty and walks are cheap, and otherwise 8."""
    data = task.data
    if len(data.asked) > 2000:
        return 4
    has_plenty_of_facts = len(data.queries) / np.count_nonzero(data.queries.counts) >= 200
    has_small_tables = len(data.asked) * data.graph.stay < 10**5
    is_cheap = task.costs.seconds_per_query(walk) * len(data.queries) * _EPOCHS < seconds / 10
    if has_plenty_of_facts and has_small_tables and is_cheap:
        return 16
    return _USUAL_RANK


def _pays_for(task: Task, seconds: float, walk: WalkShape, queries: int) -> bool:
    """Say whether the `seconds` pay for so many `queries`, or for two epochs if those are fewer."""
    queries = min(queries, 2 * len(task.data.queries))
    return task.costs.seconds_per_query(walk) * queries <= seconds
