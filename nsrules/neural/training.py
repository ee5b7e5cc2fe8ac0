"""What every learner's training has in common: the task, the clock, and optimisation steps."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nsrules.data import Dataset
from nsrules.data.holdout import mirrors
from nsrules.errors import InputError
from nsrules.evaluation import Scorer, rank, sample_of
from nsrules.graph import Graph
from nsrules.hop.frontier import Frontier
from nsrules.neural.base import ChainModel
from nsrules.neural.examples import Hiding, batches
from nsrules.progress import Progress
from nsrules.queries import Queries
from nsrules.rules.attention import Attention
from nsrules.rules.rulebook import Rulebook
from nsrules.settings import Settings

# With fewer validation facts than this, choosing by them would be choosing by chance.
ENOUGH_TO_CHOOSE = 20
# About how long a core takes over an edge of a frontier when it trains; planning uses it, so that plans repeat.
SECONDS_AN_EDGE = 1.4e-8


@dataclass(eq=False)
class Task:
    """One call of `learn`."""

    data: Dataset
    relations: np.ndarray  # to learn
    valid: np.ndarray  # facts
    device: torch.device
    backend: str
    started: float = field(default_factory=time.monotonic)
    train_queries: int = 0
    train_seconds: float = 0.0  # in optimisation steps alone
    interrupted: bool = False

    @property
    def graph(self) -> Graph:
        return self.data.train_graph

    @cached_property
    def asked(self) -> np.ndarray:
        return np.sort(np.r_[self.relations, self.graph.inverse(self.relations)])

    @cached_property
    def queries(self) -> Queries:
        return Queries.from_facts(self.graph, self.graph.facts[np.isin(self.graph.facts[:, 1], self.relations)])

    @cached_property
    def hiding(self) -> Hiding:
        return Hiding.like(self.graph, self.valid, mirrors(self.data.graph) if "valid" in self.data.walked else [])

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """For compiling kernels, which is part of loading the program."""
        before = time.monotonic()
        yield
        self.started += time.monotonic() - before

    def steps_an_epoch(self, batch_size: int) -> int:
        return math.ceil(len(self.queries) / batch_size)

    def probe(self, length: int, count: int) -> Frontier:
        """The walk of some training queries."""
        queries = self.queries[sample_of(np.arange(len(self.queries)), count)]
        return Frontier(self.graph, queries.hiding(self.graph, self.hiding.mirrors, self.hiding.every_link), length)

    def reach(self, length: int) -> tuple[float, float]:
        """The shares of the answers, and of all entities, that lie within this many hops of a query."""
        frontier = self.probe(length, 512)
        return float(frontier.answer_in_reach.mean()), frontier.sizes[-1].mean() / len(self.graph.entities)

    def seconds_a_query(self, length: int) -> float:
        """About how long one core takes to train on a query."""
        frontier = self.probe(length, 32)
        return (frontier.work.sum() + 3 * frontier.sizes[-1].sum()) / len(frontier.queries) * SECONDS_AN_EDGE

    def facts_within(self, seconds: float, length: int) -> int:
        """About how many facts can be ranked in that time."""
        return int(seconds / (self.seconds_a_query(length) + 1e-8 * len(self.graph.entities) + 2e-5))

    def validate(self, scorer: Scorer, limit: int) -> np.ndarray:
        """The reciprocal ranks of the validation facts, each the mean of its two directions."""
        queries = Queries.from_facts(self.graph, sample_of(self.valid, limit))
        return rank(scorer, self.graph, self.data.known, queries).reciprocal().reshape(2, -1).mean(axis=0)


@dataclass(eq=False)
class Fitted:
    scorer: Rulebook | Attention
    settings: Settings  # resolved, with the steps that replay the run
    loss: float | None  # a query, over the last round
    reciprocal_ranks: np.ndarray  # on validation facts
    history: list[dict[str, Any]]

    @property
    def mrr(self) -> float:
        return float(self.reciprocal_ranks.mean()) if len(self.reciprocal_ranks) else 0.0


def fresh_controller(settings: Settings) -> Any:
    """Each run trains its own copy of a controller that came already built."""
    return (
        copy.deepcopy(settings.controller) if isinstance(settings.controller, torch.nn.Module) else settings.controller
    )


class Trainer:
    def __init__(self, task: Task, model: ChainModel, settings: Settings) -> None:
        assert settings.batch_size is not None
        self.task, self.model = task, model.to(task.device)
        self.batches = batches(task.graph, task.queries, task.hiding, settings.batch_size, settings.seed)
        self.loss: float | None = None
        with task.off_the_clock():
            torch.optim.Adam([torch.zeros(1)])  # the first optimiser imports much of torch
            model.loss(task.graph, task.queries[:1].hiding(task.graph)).sum().backward()
        self.progress = Progress("Training queries")

    def train(
        self,
        optimizer: torch.optim.Optimizer,
        steps: float,
        until: float = math.inf,
        penalty: Callable[[Queries], Tensor] | None = None,
        clip: float | None = None,
    ) -> int:
        """One round: take `steps` steps, or as many as begin before the task's clock says `until`. Returns how many.

        Ctrl-C ends the round and marks the task as interrupted.
        """
        task, taken, queries, total = self.task, 0, 0, 0.0
        began = task.elapsed()
        try:
            while taken < steps and task.elapsed() < until:
                batch = next(self.batches)
                optimizer.zero_grad()
                loss = self.model.loss(task.graph, batch).mean()
                if not math.isfinite(value := loss.item()):
                    raise InputError("Training diverged: the loss is not a finite number. Lower the learning rate.")
                (loss if penalty is None else loss + penalty(batch)).backward()
                for parameter in self.model.parameters() if clip else ():
                    if clip and parameter.grad is not None:  # an answer with next to no mass can overflow float32
                        parameter.grad.nan_to_num_().clamp_(-clip, clip)
                optimizer.step()
                taken, queries, total = taken + 1, queries + len(batch), total + value * len(batch)
                self.progress.advance(len(batch))
        except KeyboardInterrupt:
            task.interrupted = True
        task.train_queries += queries
        task.train_seconds += task.elapsed() - began
        self.loss = total / queries if queries else self.loss
        return taken
