"""Signed DRUM's first plan. The costs of a card are estimates, so these tests need none."""

import numpy as np
import torch
from training.training_helpers import random_graph, task_of

from nsrules.learners.signed_drum import planning
from nsrules.neural import SignedDrum
from nsrules.settings import Settings
from nsrules.training.checkpoints import Checkpoint
from nsrules.training.costs import WalkShape
from nsrules.training.device import Device
from nsrules.training.task import Task
from nsrules.util.parallel import use_threads

TENSORS = [Device("cpu", "sparse"), Device("cuda", "sparse"), Device("cuda", "fused")]
PEOPLE = [f"p{i}" for i in range(20_000)]
HUB = [(person, "lives in", "town") for person in PEOPLE] + [(PEOPLE[i], "knows", PEOPLE[i + 1]) for i in range(9000)]
FLOODED = [
    (f"e{h}", f"r{r}", f"e{t}") for h, r, t in np.random.default_rng(0).integers(0, [2000, 3, 2000], (40_000, 3))
]


def planned(task, seconds=1, **settings):
    given = Settings.parse(settings)
    with use_threads(2):
        return planning.first_plan(task, given, planning.choose_walk(task, given, seconds))


def on(device, task):
    return Task.of(task.data, Checkpoint(), device)


def test_paths_are_cut_only_where_a_hub_would_spoil_the_budget_and_a_cut_saves_time(trees):
    task = task_of(HUB)
    assert planned(task).widest == max(planning.CUTS)
    assert planned(task, epochs=1).widest == planned(task_of(trees)).widest == 0
    assert [planned(on(device, task), seconds=0.5).widest for device in TENSORS] == [1024, 1024, 0]
    assert planned(on(TENSORS[2], task), widest=16).widest == 16


def test_rivals_are_sampled_only_where_walks_flood_the_graph_and_rivals_save_time(trees):
    task = task_of(FLOODED)
    assert planned(task, length=3).rivals == 112
    assert planned(task_of(trees)).rivals == 0
    assert [planned(on(device, task), length=3).rivals for device in TENSORS] == [0, 0, 0]


def test_each_backend_is_planned_by_its_own_cost():
    ring = task_of([(f"e{i}", "next", f"e{(i + 1) % 20_000}") for i in range(20_000)])  # walks are tiny
    sparse, _, triton = (on(device, ring) for device in TENSORS)
    assert [planned(task, seconds=0.05).length for task in (ring, sparse, triton)] == [3, 3, 2]
    assert planned(triton, seconds=30).length == 3

    flooded = task_of(FLOODED)
    with use_threads(2):
        budgets = [planning.default_seconds(task, Settings()) for task in (sparse, on(TENSORS[0], flooded))]
    assert budgets == [30, 600]


def test_the_triton_kernels_afford_long_rules_on_a_sparse_graph_except_for_a_teacher():
    pairs = np.random.default_rng(0).integers(0, 3000, (5000, 2))
    task = task_of([(f"e{head}", "knows", f"e{tail}") for head, tail in pairs])
    triton = on(TENSORS[2], task)
    as_teacher = planning.choose_walk(triton, Settings(), 30, for_teacher=True)
    assert planned(triton, seconds=30).length == 8
    assert as_teacher.length == planned(task, seconds=30).length < 7


def test_the_sparse_backends_memory_is_planned_by_the_frontier():
    graph, queries = random_graph(5000)
    task = task_of([graph.named(fact) for fact in graph.facts], TENSORS[0])
    module = SignedDrum(6, length=3, rank=8, backend="sparse")
    module.loss(graph, queries)  # the graph travels once
    kept = {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        module.loss(graph, queries)
    a_query = sum(kept.values()) / len(queries)
    assert a_query < task.costs.frontier_bytes(WalkShape(3, 8)) < 10 * a_query


def test_few_facts_start_with_dropout_and_with_a_focus_where_many_answers_are_out_of_reach(trees):
    def chosen(task, **settings):
        plan = planned(task, length=3, **settings)
        return plan.dropout, plan.focus

    strangers = [(f"a{i}", "met", f"b{i}") for i in range(200)]
    assert chosen(task_of(trees)) == (0.1, 0)
    assert chosen(task_of(strangers)) == (0.1, 0.2)
    assert chosen(task_of(strangers), dropout=0, focus=0) == (0, 0)
    assert chosen(task_of(strangers), steps=[1]) == (0, 0)  # a replay uses only what it names
    others = [(f"a{i % 200}", "saw", f"c{i}") for i in range(25_000)]
    assert chosen(task_of(strangers + others, relations=("met",))) == (0, 0.2)
