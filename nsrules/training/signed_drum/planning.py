"""Signed DRUM's first plan, from the graph and the time budget alone. Costs are estimated, so that plans repeat."""

import math
from dataclasses import replace

import numpy as np

from nsrules.graph.rivals import draw_rivals
from nsrules.settings import Settings
from nsrules.training.task import MANY_FACTS, Task
from nsrules.util.parallel import thread_count
from nsrules.util.process_group import process_group

LONGEST = 6
FOCUS = 0.2
_LIGHT_DROPOUT = 0.1
CUTS = (1024, 256, 64, 16)  # settings of widest
_FEWEST_QUERIES, _ENOUGH_QUERIES = 10_000, 60_000  # that the budget must pay for: at three hops, and at more
_EPOCHS, _FEWEST_STEPS, _STEPS_FOR_FEW_FACTS = 8, 300, 1200
_MOSTLY_IN_REACH = 0.85  # of the answers; with fewer, training starts with a focus
_SECONDS_A_STEP = 0.004  # besides the walk


def _rival_edges(task: Task, length: int, rivals: int) -> float:
    """The edges, and their like in other work, of a walk that meets its rivals."""
    sample = draw_rivals(task.graph, task.probes[:64], rivals)
    last_hop = (np.diff(task.graph.starts)[sample.entities] + 3) * (sample.counts > 0)
    return task.size(length - 1).work + last_hop.sum(axis=1).mean()


def _seconds_a_query(task: Task, plan: Settings) -> float:
    """With all of the team's cores at work."""
    assert plan.length
    meeting = plan.rivals and plan.length > 1
    work = _rival_edges(task, plan.length, plan.rivals or 0) if meeting else task.size(plan.length, plan.widest).work
    return work * task.seconds_an_edge / sum(process_group().gather(min(thread_count(), 8)))


def seconds_a_step(task: Task, plan: Settings) -> float:
    widths = (1 + math.ceil((plan.rank or 8) / 8)) / 2 * (1.5 if plan.conditions else 1)
    return _SECONDS_A_STEP + _seconds_a_query(task, plan) * (plan.batch_size or 64) * widths


def with_length(task: Task, given: Settings, length: int) -> Settings:
    """With rivals, unless the user has chosen, where the walk floods the graph and they halve its cost."""
    plan, entities = replace(given, length=length), len(task.graph.entities)
    if given.rivals is not None:
        return plan
    rivals, meets = 16 * math.ceil(math.sqrt(entities) / 5), False
    if not given.widest and length > 1 and (task.backend, task.device.type) == ("fused", "cpu"):
        size = task.size(length)
        meets = size.entities > entities / 2 > 4 * rivals and 2 * _rival_edges(task, length, rivals) < size.work
    return replace(plan, rivals=rivals if meets else 0)


def default_seconds(task: Task, given: Settings) -> float:
    """Time for a few epochs at length 3, from half a minute to ten minutes."""
    needed = 6 * len(task.queries) / 64 * seconds_a_step(task, with_length(task, replace(given, batch_size=64), 3))
    return float(np.clip(30 * math.ceil(needed / 30), 30, 600))


def steps_a_run(task: Task, batch_size: int) -> int:
    """Where facts are few, a further run to pool with is worth more than a second half."""
    steps = max(_EPOCHS * task.steps_an_epoch(batch_size), _FEWEST_STEPS)
    return max(steps // 2, min(steps, _STEPS_FOR_FEW_FACTS)) if task.has_few_facts else steps


def _pays_for(task: Task, plan: Settings, seconds: float, queries: int) -> bool:
    return _seconds_a_query(task, plan) * min(queries, 2 * len(task.queries)) <= seconds


def _cut(task: Task, given: Settings, seconds: float) -> int:
    """None, unless hubs leave next to no training; then the mildest that leaves enough."""
    if given.rivals or _pays_for(task, with_length(task, given, given.length or 3), seconds, _FEWEST_QUERIES):
        return 0
    for length in [given.length] if given.length else [3, 2]:
        for widest in CUTS:
            if _pays_for(task, replace(given, length=length, widest=widest), seconds, _ENOUGH_QUERIES):
                return widest
    return CUTS[-1]


def first_plan(task: Task, given: Settings, seconds: float) -> Settings:
    if given.steps is not None:  # a replay: what it does not name was not used
        given = given.filled(widest=0, rivals=0, dropout=0.0, focus=0.0)
    if given.widest is None:  # with epochs alone, nothing has to fit in any time
        given = replace(given, widest=0 if given.epochs and not given.seconds else _cut(task, given, seconds))

    def affordable(length: int) -> bool:
        needed = _FEWEST_QUERIES if length == 3 and not given.widest else _ENOUGH_QUERIES
        return _pays_for(task, with_length(task, given, length), seconds, needed)

    plan = with_length(task, given, given.length or task.useful_length(LONGEST, affordable, given.widest))
    queries_a_section = len(task.queries) / np.count_nonzero(task.queries.counts)
    cheap = _seconds_a_query(task, plan) * len(task.queries) * _EPOCHS < seconds / 4
    rank = 16 if cheap and queries_a_section >= 200 and len(task.asked) * task.graph.stay < 10**5 else 8
    assert plan.length
    hopeless = task.size(plan.length, plan.widest).reaches_answer < _MOSTLY_IN_REACH
    return plan.filled(
        rank=4 if len(task.asked) > 2000 else rank,
        batch_size=64 if task.has_few_facts else 128,
        decay=0.1 if task.has_few_facts else 0.03,
        controller="table",
        keep=4,
        no_return=True,
        learning_rate=0.05,
        damping=0.5,
        conditions=0,
        dropout=_LIGHT_DROPOUT if task.graph.fact_count < MANY_FACTS else 0.0,  # it thins all relations, asked or not
        focus=FOCUS if hopeless and task.has_few_facts else 0.0,
    )
