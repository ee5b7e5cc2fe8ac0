"""What every learner starts from and ends with: the task with its clock, and the fitted result."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from nsrules.data import Dataset
from nsrules.evaluation import Ranker, Scorer, rank, rank_here, sample_of
from nsrules.graph import Graph
from nsrules.graph.paths import Paths
from nsrules.graph.queries import Queries
from nsrules.kernels.walker import Size, Walker
from nsrules.methods import METHODS
from nsrules.predictors.base import Predictor
from nsrules.settings import Settings
from nsrules.training.batches import Examples, Hiding
from nsrules.training.checkpoints import Checkpoint
from nsrules.util.process_group import process_group
from nsrules.util.progress import log

# With fewer validation facts than this, choosing by them would be choosing by chance.
ENOUGH_TO_CHOOSE = 20
MANY_FACTS = 25_000
_WORTHWHILE_REACH = 0.02  # the share of answers that one more hop must bring within reach
_FLOODED = 0.25  # of all entities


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
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    ranker: Ranker = rank_here
    _signalled: bool = False
    _sizes: dict[Paths, Size] = field(default_factory=dict)

    def __post_init__(self) -> None:
        seconds, self.train_queries, self.train_seconds = self.checkpoint.state.pop("clock", (0.0, 0, 0.0))
        self.started -= seconds

    def resumed(self) -> dict[str, Any]:
        """What the killed run last gave `keep`; once only, and empty in a fresh run."""
        return self.checkpoint.state.pop("run", {})

    def keep(self, state: Callable[[], dict[str, Any]]) -> None:
        """Offer the state at the end of a round. A round that Ctrl-C cut short is no place to go on from."""
        clock = self.elapsed(), self.train_queries, self.train_seconds
        if not self.interrupted:
            self.checkpoint.offer(lambda: {"run": state(), "clock": clock})

    @property
    def graph(self) -> Graph:
        return self.data.train_graph

    @cached_property
    def asked(self) -> np.ndarray:
        return np.sort(np.r_[self.relations, self.graph.inverse(self.relations)])

    @cached_property
    def queries(self) -> Examples:
        facts, wanted = self.graph.facts, np.isin(self.graph.facts[:, 1], self.relations)
        return Examples(self.graph, facts if wanted.all() else facts[wanted])

    @property
    def has_few_facts(self) -> bool:
        return len(self.queries.facts) < MANY_FACTS

    @cached_property
    def hiding(self) -> Hiding:
        return Hiding.like(self.graph, self.valid, self.data.held_together)

    def elapsed(self) -> float:
        """By the leader's clock. Here a team also learns of Ctrl-C, so that all its members stop at the same step."""
        seconds, signalled = zip(
            *process_group().gather((time.monotonic() - self.started, self._signalled)), strict=True
        )
        self.interrupted |= any(signalled)
        return seconds[0]

    @contextmanager
    def stopping_on_ctrl_c(self) -> Iterator[None]:
        """The first Ctrl-C marks the task, so the learner stops between steps with a whole model. A second aborts."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def mark(*_: Any) -> None:
            self._signalled, self.interrupted = True, process_group().size == 1
            signal.signal(signal.SIGINT, before)
            log.warning("Interrupted: keeping the best model so far. Ctrl-C again gives it up.")

        before = signal.signal(signal.SIGINT, mark)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, before)

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """For compiling kernels, which is part of loading the program."""
        before = time.monotonic()
        yield
        self.started += time.monotonic() - before

    def steps_an_epoch(self, batch_size: int) -> int:
        return math.ceil(len(self.queries) / batch_size)

    @cached_property
    def probes(self) -> Queries:
        """Some training queries, to plan by."""
        queries = self.queries[np.random.default_rng(0).integers(len(self.queries), size=512)]
        return queries.hiding(self.graph, self.hiding.mirrors, self.hiding.every_link)

    def size(self, length: int, widest: int | None = None) -> Size:
        """Of a training query's walk."""
        paths = Paths(length, widest=widest or None)
        if paths not in self._sizes:
            self._sizes[paths] = Walker(self.graph, self.probes, paths).size()
        return self._sizes[paths]

    def useful_length(
        self, longest: int, affordable: Callable[[int], bool] = lambda _: True, widest: int | None = None
    ) -> int:
        """Three hops if they can be afforded; more while they bring answers within reach without flooding the graph."""
        length = 2
        while length < longest and affordable(length + 1):
            if length >= 3:
                near, far = self.size(length, widest), self.size(length + 1, widest)
                floods = far.entities > _FLOODED * len(self.graph.entities)
                if far.reaches_answer - near.reaches_answer < _WORTHWHILE_REACH or floods:
                    break
            length += 1
        return length

    def walkable(self, head_only: tuple[str, ...]) -> np.ndarray:
        """[2R] the operators that a rule's body may use."""
        barred = [self.graph.relations.find(name) for name in head_only]
        return ~np.isin(np.arange(self.graph.stay) % len(self.graph.relations), barred)

    @property
    def seconds_an_edge(self) -> float:
        """About how long a core takes over an edge when it trains: longer as the graph outgrows the caches."""
        return 1e-8 * min(max(len(self.graph.entities) / 150_000, 1), 8)

    def seconds_to_validate(self, facts: int, length: int, widest: int | None = None) -> float:
        """About. Each relation that is asked costs a pass over all entities."""
        facts = min(facts, len(self.valid))
        for_relations = 4e-8 * len(self.graph.entities) * min(2 * facts, len(self.asked))
        return for_relations + facts * (self.size(length, widest).work * self.seconds_an_edge + 1e-4)

    def validation_limit(self, seconds: float, length: int, widest: int | None = None) -> int:
        """How many validation facts to rank between rounds, for their walks to take about so long."""
        limit = int(np.clip(seconds / (self.size(length, widest).work * self.seconds_an_edge + 1e-4), 100, 3000))
        if limit < len(self.valid):
            log.info("Validating on a sample of %s of the %s facts", f"{limit:,}", f"{len(self.valid):,}")
        return limit

    def validate(self, scorer: Scorer, limit: int) -> np.ndarray:
        """The reciprocal ranks of the validation facts, each the mean of its two directions."""
        queries = Queries.from_facts(self.graph, sample_of(self.valid, limit))
        return (
            rank(scorer, self.graph, self.data.known, queries, ranker=self.ranker)
            .reciprocal()
            .reshape(2, -1)
            .mean(axis=0)
        )


@dataclass(eq=False)
class Fitted:
    scorer: Predictor
    settings: Settings  # resolved, with the steps that replay the run
    loss: float | None  # a query, over the last round
    reciprocal_ranks: np.ndarray  # on validation facts
    history: list[dict[str, Any]]
    trials: dict[str, dict[str, Any]] = field(default_factory=dict)  # what validation compared

    @property
    def mrr(self) -> float:
        return float(self.reciprocal_ranks.mean()) if len(self.reciprocal_ranks) else 0.0

    def state(self, task: Task) -> dict[str, Any]:
        saved = {name: np.frombuffer(content, np.uint8) for name, content in self.scorer.to_files(task.data).items()}
        return {
            "scorer": saved,
            "settings": self.settings.to_dict(),
            "figures": [self.loss, self.reciprocal_ranks, self.history],
        }

    @classmethod
    def restored(cls, task: Task, state: dict[str, Any], given: Settings) -> "Fitted":
        settings, saved = Settings.parse(state["settings"]), state["scorer"]
        if given.controller is not None:  # a checkpoint holds only its name
            settings = replace(settings, controller=given.controller)
        files = {name: content.tobytes() for name, content in saved.items()}
        predictor = METHODS[settings.method].predictor().from_files(files, task.data, state["settings"])
        return cls(predictor, settings, *state["figures"])
