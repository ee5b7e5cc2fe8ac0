"""Helpers for the tests of training. None of these tests reads the real clock."""

import itertools
import math
import random
import signal
from pathlib import Path

import numpy as np
from helpers import dense, graph_of, named

from nsrules import Dataset, Queries, learn, load_data
from nsrules.data import academic, family_trees
from nsrules.training import checkpoints, clock
from nsrules.training.device import CPU_KERNELS
from nsrules.training.task import Task
from nsrules.training.training_data import prepare

SMALL = family_trees(60)
CONFIGS = Path(__file__).parents[2] / "configs"
GOLD = "grandAdvisor(X, Y) ← advises(X, A) ∧ advises(A, Y)"
GRAND = [("alice", "grandAdvisor", "carol"), ("bob", "grandAdvisor", "erin")]
ACADEMIC = Dataset.from_splits({"train": named(academic(), "train") + GRAND, "test": named(academic(), "test")})


def learn_signed_drum(data, **settings):
    return learn(data, method="signed-drum", **settings)


def use_fake_clock(monkeypatch, tick):
    """Time moves by `tick` seconds whenever training reads it, which it does about once a step."""
    readings = itertools.count()
    monkeypatch.setattr(clock, "now", lambda: tick * next(readings))


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


class Killed(BaseException):
    pass


def kill_after_checkpoints(monkeypatch, count):
    """Make every round write a checkpoint, and end the run after the given number of them."""
    write, written = checkpoints.write_state, []

    def write_and_count(path, content):
        write(path, content)
        if content["state"]:
            written.append(path)
        if len(written) == count:
            raise Killed

    monkeypatch.setattr(checkpoints, "_MIN_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "_MAX_WRITING_SHARE", math.inf)
    monkeypatch.setattr(checkpoints, "write_state", write_and_count)


def task_of(data, device=CPU_KERNELS, relations=()):
    return Task.of(prepare(load_data(data), relations), checkpoints.Checkpoint(), device)


def all_scores(model):
    graph = model.contents.data.graph
    return dense(model.contents.predictor.score(graph, Queries.from_facts(graph, graph.facts[::5])))


def random_graph(entities):
    facts = np.random.default_rng(0).integers(0, [entities, 6, entities], (3 * entities, 3))
    graph = graph_of(facts, entities, 6)
    return graph, Queries.from_facts(graph, graph.facts[:: len(facts) // 16][:16]).hiding(graph)


def prizes(seed):
    """Of two teachers, a person cites the books of the one who has won a prize. No chain can tell the two apart."""
    rng, facts = random.Random(seed), []
    for person in range(400):
        teachers = [f"{seed}t{person}.{i}" for i in range(2)]
        rng.shuffle(teachers)
        facts += [(f"{seed}p{person}", "taught by", teacher) for teacher in teachers]
        facts += [(teacher, "wrote", f"book of {teacher}") for teacher in teachers]
        facts += [(teachers[0], "won", f"{seed}prize{person}"), (f"{seed}p{person}", "cites", f"book of {teachers[0]}")]
    return facts
