"""Anytime bottom-up rule mining, after AnyBURL (Meilicke, Chekol, Ruffinelli and Stuckenschmidt, 2019).

A slice samples ground paths, generalises them to rules, and counts the new ones. Slices are sized by edges visited,
never by the clock, so a seed and a number of slices give the same rules on any machine and any number of threads.
"""

import math
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from nsrules.graph.queries import NONE
from nsrules.kernels.clauses import BODY, SELF
from nsrules.kernels.sampling import Seen, sample_paths
from nsrules.predictors.mined import PESSIMISM, MinedRules
from nsrules.rules import clauses
from nsrules.settings import Settings
from nsrules.training.task import Fitted, Task
from nsrules.util.progress import Progress, log

_WORK_A_SLICE = 12_000_000  # edges, for each kind of path
_EDGES_A_COUNT = 100_000
_WORK_A_RULE = 30  # to hash it and hand it out
_FIRST_SAMPLE, _LARGEST_SAMPLE = 250, 100_000
_SATURATED, _EXHAUSTED = 0.9, 0.9995  # shares of sampled rules already seen: to go longer, and to stop
_LEAST_CONFIDENCE = 0.0001


@dataclass
class _Source:
    """One kind of path at one length."""

    closed: bool
    length: int
    sample: int = _FIRST_SAMPLE
    lengthened: bool = False


def resolve(settings: Settings) -> Settings:
    return settings.filled(
        length=5, closed_length=1, open_length=1, pessimism=PESSIMISM, min_support=2, identity=True, aggregation="max"
    )


class Miner:
    def __init__(self, task: Task, settings: Settings) -> None:
        assert settings.length and settings.open_length is not None
        self.graph, self.settings, self.seen = task.graph, settings, Seen()
        self.rng = np.random.default_rng(settings.seed)
        self.walkable = task.walkable(settings.head_only)
        self.edges = np.flatnonzero(np.isin(self.graph.operators, task.asked))
        self.width = BODY + max(settings.length, settings.open_length)
        self.sources = [_Source(True, 1), *[_Source(False, 1)] * (settings.open_length > 0)]
        self.found: list[tuple[np.ndarray, ...]] = [(np.empty((0, self.width), np.int32), *np.empty((3, 0), int))]

    def _rows(
        self, head: np.ndarray, constant: np.ndarray | int, end: np.ndarray | int, bodies: np.ndarray
    ) -> np.ndarray:
        rows = np.full((len(head), self.width), NONE, np.int32)
        rows[:, :BODY] = np.stack(np.broadcast_arrays(head, constant, end, bodies.shape[1]), axis=1)
        rows[:, BODY : BODY + bodies.shape[1]] = bodies
        return rows

    def _generalise(self, source: _Source, facts: np.ndarray, bodies: np.ndarray, ends: np.ndarray) -> np.ndarray:
        (x, heads, y), count = facts.T, len(self.graph.relations)
        if not source.closed:
            heads, constants = np.where(x == y, heads % count, heads), np.where(x == y, SELF, y)
            no_body = self._rows(heads, constants, NONE, bodies[:, :0])[x != y]
            return np.concatenate(
                [self._rows(heads, constants, ends, bodies), self._rows(heads, constants, NONE, bodies), no_body]
            )
        forward = np.where((heads < count)[:, None], bodies, self.graph.inverse(bodies[:, ::-1]))
        kinds = [self._rows(heads % count, NONE, NONE, forward)]
        if source.length <= (self.settings.closed_length or 0):
            kinds.append(self._rows(heads, y, y, bodies))
        return np.concatenate([rows[(x != y) | (not self.settings.identity)] for rows in kinds])

    def _mine(self, source: _Source) -> None:
        settings, identity = self.settings, bool(self.settings.identity)
        edges = self.rng.choice(self.edges, source.sample)
        *paths, work = sample_paths(self.graph, self.walkable, edges, source.length, source.closed, identity, self.rng)
        sampled = self._generalise(source, *paths)
        rows = self.seen.add(sampled)
        counts = clauses.count(self.graph, rows, identity, _EDGES_A_COUNT)
        good = (counts.correct >= (settings.min_support or 1)) & (
            counts.correct >= _LEAST_CONFIDENCE * counts.predictions
        )
        self.found.append((rows[good], counts.predictions[good], counts.correct[good], counts.sampled[good]))

        saturation = 1 - len(rows) / max(len(sampled), 1)
        longest = settings.length if source.closed else settings.open_length
        if saturation >= _SATURATED and not source.lengthened and source.length < (longest or 0):
            source.lengthened = True
            self.sources.append(_Source(source.closed, source.length + 1))
        if saturation >= _EXHAUSTED and source.sample >= min(_LARGEST_SAMPLE, 4 * len(self.edges)):
            self.sources.remove(source)
        work += int(counts.work.sum()) + _WORK_A_RULE * len(sampled)
        # A source that finds little that is new gets less of the time.
        allowed = _WORK_A_SLICE * min(1, 0.1 + 10 * (1 - saturation))
        wanted = np.clip(source.sample * min(4, allowed / max(work, 1)), 8, _LARGEST_SAMPLE)
        source.sample = max(int(wanted), min(2 * source.sample, _LARGEST_SAMPLE) if saturation >= _EXHAUSTED else 0)

    def slice(self) -> None:
        for source in list(self.sources):
            self._mine(source)

    def state(self) -> dict[str, Any]:
        sources = [astuple(source) for source in self.sources]
        return {
            "random": self.rng.bit_generator.state,
            "sources": sources,
            "seen": vars(self.seen),
            "found": self.found,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state, self.found = state["random"], state["found"]
        self.sources = [_Source(*fields) for fields in state["sources"]]
        vars(self.seen).update(state["seen"])

    def rules(self) -> MinedRules:
        settings = self.settings
        assert settings.pessimism is not None and settings.aggregation
        rows, predictions, correct, sampled = map(np.concatenate, zip(*self.found, strict=True))
        options = bool(settings.identity), settings.pessimism, settings.aggregation
        return MinedRules(rows, predictions, correct, sampled.astype(bool), self.graph.entities, *options)


def mine(task: Task, settings: Settings, slices: float, until: float) -> tuple[MinedRules, list[dict[str, Any]]]:
    """The rules, and an entry for each slice. It stops early when every kind of path is exhausted."""
    with task.off_the_clock():
        Miner(task, settings)._mine(_Source(True, 1, sample=1))
    miner, longest, progress = Miner(task, settings), 0.0, Progress("Rules counted")
    history: list[dict[str, Any]] = []
    resumable = settings.method == "anyburl"  # as part of another method it is short, and simply runs again
    if resumable and (state := task.resumed()):
        miner.restore(state)
        history = state["history"]
    while (
        miner.sources
        and len(history) < slices
        and (not history or (task.elapsed() + longest < until and not task.interrupted))
    ):
        began, before = task.elapsed(), miner.seen.size
        miner.slice()
        longest = max(longest, task.elapsed() - began)
        history.append({"seconds": task.elapsed(), "rules": sum(len(found[0]) for found in miner.found)})
        progress.advance(miner.seen.size - before)
        if resumable:
            task.keep(lambda: {"history": history, **miner.state()})
    return miner.rules(), history


def fit(task: Task, settings: Settings) -> Fitted:
    settings = resolve(settings)
    seconds = settings.seconds or (math.inf if settings.epochs else float(np.clip(len(task.queries) // 2000, 10, 300)))
    log.info("Mining%s: paths of up to %d steps", f" for {seconds:g} s" if seconds < math.inf else "", settings.length)
    rules, history = mine(task, settings, settings.epochs or math.inf, 0.98 * seconds)
    task.train_seconds = task.elapsed()
    log.info("Kept %s rules from %s slices", f"{len(rules.rows):,}", f"{len(history):,}")
    return Fitted(rules, replace(settings, epochs=len(history), seconds=None), None, np.empty(0), history)
