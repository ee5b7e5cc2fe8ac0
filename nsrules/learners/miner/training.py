"""Anytime bottom-up rule mining, after AnyBURL (Meilicke, Chekol, Ruffinelli and Stuckenschmidt, 2019).

Mining runs in *slices*. Each slice samples ground paths, generalises them to rules, and counts the rules that are new.
Slices are sized by edge visits and never by the clock, so the same seed and number of slices give the same rules on any
machine and with any number of threads.
"""

import math
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np

from nsrules.graph.queries import NONE
from nsrules.kernels.clauses import BODY, CONSTANT, END, HEAD, LENGTH, SELF, count_clauses
from nsrules.kernels.clauses.hash_set import HashSet
from nsrules.kernels.clauses.sampling import sample_paths
from nsrules.learners.miner.predictor import PESSIMISM, MinedRules
from nsrules.rules import clauses
from nsrules.settings import Settings, given_or
from nsrules.training import costs
from nsrules.training.budget import announce_duration, warn_of_time_limit
from nsrules.training.fitted import Fitted, History
from nsrules.training.state_file import State
from nsrules.training.task import Task
from nsrules.training.training_data import TrainingData
from nsrules.util.columns import concatenate_rows
from nsrules.util.progress import Progress, log

_STAGE = "miner"
_QUERIES_PER_SECOND = 2000  # the default budget is one second per this many training queries
_MIN_SECONDS = 10  # limits on the default budget
_MAX_SECONDS = 300
_INITIAL_SAMPLE_SIZE = 250  # sample sizes are in edges, each of which starts a few paths
_MIN_SAMPLE_SIZE = 8
_MAX_SAMPLE_SIZE = 100_000
_MAX_GROWTH = 4  # the factor by which a sample may grow from one slice to the next
_SAMPLES_PER_EDGE = 4  # needed in one slice before a kind of path can count as exhausted
# The saturation is the share of a slice's sampled rules that had been seen before.
_SATURATED = 0.9  # above this, longer paths are sampled too
_EXHAUSTED = 0.9995
_MIN_CONFIDENCE = 0.0001


@dataclass(frozen=True)
class MinerPlan:
    """The miner's settings, with all defaults filled in."""

    length: int
    closed_length: int
    open_length: int
    head_only: tuple[str, ...]
    min_support: int
    identity: bool
    pessimism: float
    aggregation: str
    seed: int

    @classmethod
    def of(cls, settings: Settings) -> "MinerPlan":
        """Take the user's `settings`, and use the defaults for those that are unset."""
        return cls(
            length=given_or(settings.length, 5),
            closed_length=given_or(settings.closed_length, 1),
            open_length=given_or(settings.open_length, 1),
            head_only=settings.head_only,
            min_support=given_or(settings.min_support, 2),
            identity=given_or(settings.identity, True),
            pessimism=given_or(settings.pessimism, PESSIMISM),
            aggregation=given_or(settings.aggregation, "max"),
            seed=settings.seed,
        )


@dataclass
class _PathKind:
    """One kind of path to sample: its length, and whether it is closed (ends at its fact's other entity) or open."""

    closed: bool
    length: int
    sample_size: int = _INITIAL_SAMPLE_SIZE
    has_successor: bool = False  # whether the next longer kind has been started


class _CountedRules(NamedTuple):
    """M rules with their counts."""

    rows: np.ndarray  # [M, width] clauses
    predictions: np.ndarray  # [M]
    correct: np.ndarray  # [M]
    sampled: np.ndarray  # [M] whether the counts are estimates


class Miner:
    """Holds the rules that have been found so far, and the kinds of path that may give more."""

    def __init__(self, data: TrainingData, plan: MinerPlan) -> None:
        self.graph = data.graph.stated  # includes excluded relations; `walkable` keeps them out of bodies
        self.negatives = data.negatives
        self.plan = plan
        self.rng = np.random.default_rng(plan.seed)
        self.walkable = data.walkable(plan.head_only)
        self.head_edges = np.flatnonzero(np.isin(self.graph.operators, data.asked))
        self.width = BODY + max(plan.length, plan.open_length)
        # If the graph links no held-out pair, a cyclic body of one step can never be right on held-out facts.
        min_length = 2 if data.hiding.every_link and plan.length > 1 else 1
        self.kinds = [_PathKind(closed=True, length=min_length)]
        if plan.open_length > 0:
            self.kinds.append(_PathKind(closed=False, length=1))
        self.seen = HashSet()
        self.found: list[_CountedRules] = []
        self.work = 0  # edge visits in all slices so far

    def slice(self) -> None:
        """Mine one sample of each kind of path."""
        for kind in list(self.kinds):  # mining adds and removes kinds
            self.mine(kind)

    def mine(self, kind: _PathKind) -> None:
        """Sample paths of one `kind`, keep the new rules that they give, and size the kind's next sample."""
        plan = self.plan
        edges = self.rng.choice(self.head_edges, kind.sample_size)
        facts, bodies, ends, sampling_work = sample_paths(
            self.graph, self.walkable, edges, kind.length, kind.closed, plan.identity, self.rng
        )
        sampled = self._closed_rules(facts, bodies) if kind.closed else self._open_rules(facts, bodies, ends)
        new = self.seen.add(sampled)

        counts = clauses.count(self.graph, new, plan.identity, costs.MINER_WORK_PER_COUNT)
        is_supported = counts.correct >= plan.min_support
        is_confident = counts.correct >= _MIN_CONFIDENCE * counts.predictions
        kept = is_supported & is_confident
        predictions = counts.predictions[kept] + self._negatives_derived(new[kept])
        self.found.append(_CountedRules(new[kept], predictions, counts.correct[kept], counts.sampled[kept]))

        saturation = 1 - len(new) / max(len(sampled), 1)
        self._update_kinds(kind, saturation)
        work = sampling_work + int(counts.work.sum()) + costs.MINER_WORK_PER_RULE * len(sampled)
        self.work += work
        kind.sample_size = _next_sample_size(kind.sample_size, saturation, work)

    def _negatives_derived(self, rows: np.ndarray) -> np.ndarray:
        """Return [M] how many known negatives each rule derives. Each counts as one more wrong prediction."""
        if not self.negatives.fact_count:
            return np.zeros(len(rows), np.int64)
        budget = costs.MINER_WORK_PER_COUNT  # as for the other counts, so that both cover the same sample
        return count_clauses(self.graph, rows, self.plan.identity, budget, heads=self.negatives).correct

    def _update_kinds(self, kind: _PathKind, saturation: float) -> None:
        """Add the next longer kind once this `kind` is saturated, and drop this one once it is exhausted."""
        max_length = self.plan.length if kind.closed else self.plan.open_length
        if saturation >= _SATURATED and not kind.has_successor and kind.length < max_length:
            kind.has_successor = True
            self.kinds.append(_PathKind(kind.closed, kind.length + 1))
        was_thorough = kind.sample_size >= min(_MAX_SAMPLE_SIZE, _SAMPLES_PER_EDGE * len(self.head_edges))
        if saturation >= _EXHAUSTED and was_thorough:
            self.kinds.remove(kind)

    def _closed_rules(self, facts: np.ndarray, bodies: np.ndarray) -> np.ndarray:
        """Generalise paths from x to y: to a rule without constants and, if they are short, to one that names y."""
        if self.plan.identity:  # X and Y must differ
            is_loop = facts[:, 0] == facts[:, 2]
            facts = facts[~is_loop]
            bodies = bodies[~is_loop]
        _, heads, y = facts.T
        relation_count = len(self.graph.relations)
        # A rule without constants has one canonical form, whose head is not an inverse.
        is_inverse = heads >= relation_count
        forward_bodies = np.where(is_inverse[:, None], self.graph.inverse(bodies[:, ::-1]), bodies)
        rules = [self._rows(heads % relation_count, NONE, NONE, forward_bodies)]
        if bodies.shape[1] <= self.plan.closed_length:
            rules.append(self._rows(heads, y, y, bodies))
        return np.concatenate(rules)

    def _open_rules(self, facts: np.ndarray, bodies: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Generalise paths from x to rules that name y. The body ends in a constant or a variable, or is empty."""
        x, heads, y = facts.T
        is_loop = x == y
        heads = np.where(is_loop, heads % len(self.graph.relations), heads)
        constants = np.where(is_loop, SELF, y)
        to_constant = self._rows(heads, constants, ends, bodies)
        to_variable = self._rows(heads, constants, NONE, bodies)
        without_body = self._rows(heads, constants, NONE, bodies[:, :0])
        return np.concatenate([to_constant, to_variable, without_body[~is_loop]])

    def _rows(
        self, heads: np.ndarray, constants: np.ndarray | int, ends: np.ndarray | int, bodies: np.ndarray
    ) -> np.ndarray:
        """Encode M clauses as rows [M, width]."""
        length = bodies.shape[1]
        rows = np.full((len(heads), self.width), NONE, np.int32)
        rows[:, HEAD] = heads
        rows[:, CONSTANT] = constants
        rows[:, END] = ends
        rows[:, LENGTH] = length
        rows[:, BODY : BODY + length] = bodies
        return rows

    def rule_count(self) -> int:
        """Count the rules that have been kept."""
        return sum(len(part.rows) for part in self.found)

    def rules(self) -> MinedRules:
        """Return the rules found so far. At least one slice must have run."""
        found = concatenate_rows(self.found)
        return MinedRules(
            rows=found.rows,
            predictions=found.predictions,
            correct=found.correct,
            sampled=found.sampled.astype(bool),
            entities=self.graph.entities,
            identity=self.plan.identity,
            pessimism=self.plan.pessimism,
            aggregation=self.plan.aggregation,
        )

    def state(self) -> State:
        """Return the miner's state for a checkpoint."""
        return {
            "random": self.rng.bit_generator.state,
            "kinds": [asdict(kind) for kind in self.kinds],
            "seen": vars(self.seen),
            "found": self.found,
            "work": self.work,
        }

    def restore(self, state: State) -> None:
        """Resume from a checkpoint's `state`."""
        self.rng.bit_generator.state = state["random"]
        self.kinds = [_PathKind(**fields) for fields in state["kinds"]]
        vars(self.seen).update(state["seen"])
        self.found = [_CountedRules._make(arrays) for arrays in state["found"]]
        self.work = state["work"]


def _next_sample_size(size: int, saturation: float, work: int) -> int:
    """Scale a sample of this `size`, which cost `work` edge visits, to the budget of its kind of path."""
    # A kind of path that yields few new rules gets a smaller budget, down to a tenth.
    allowed_work = costs.MINER_WORK_PER_SLICE * min(1, 0.1 + 10 * (1 - saturation))
    growth = min(_MAX_GROWTH, allowed_work / max(work, 1))
    next_size = max(int(size * growth), _MIN_SAMPLE_SIZE)
    if saturation >= _EXHAUSTED:  # only a large sample can show that nothing is left
        next_size = max(next_size, 2 * size)
    return min(next_size, _MAX_SAMPLE_SIZE)


def _default_work(data: TrainingData) -> float:
    """Return the budget in edge visits for a run with no limit on time or slices."""
    seconds = np.clip(len(data.queries) / _QUERIES_PER_SECOND, _MIN_SECONDS, _MAX_SECONDS)
    return float(seconds * costs.MINER_WORK_PER_SECOND)


def mine(task: Task, plan: MinerPlan, settings: Settings) -> tuple[MinedRules, History]:
    """Mine until the slices or seconds of the `settings` are used up, or the default budget if neither is set.

    The first slice always runs, and mining ends early if every kind of path is exhausted. Return the rules, and a
    history with one entry per slice.
    """
    clock = task.clock
    miner = Miner(task.data, plan)
    history: History = []
    saved = task.checkpoint.resumed(_STAGE)
    if saved:
        miner.restore(saved["miner"])
        history = saved["history"]

    slices = given_or(settings.epochs, math.inf)
    deadline = costs.USABLE_SHARE * given_or(settings.seconds, math.inf)
    max_work = math.inf
    expected_seconds = deadline - clock.elapsed()
    if settings.epochs is None and settings.seconds is None:
        max_work = _default_work(task.data)
        expected_seconds = (max_work - miner.work) / costs.MINER_WORK_PER_SECOND
        announce_duration(expected_seconds)

    progress = Progress("Mining slices", None if slices == math.inf else int(slices) - len(history), expected_seconds)
    slowest_slice = 0.0  # seconds
    while miner.kinds and len(history) < slices and miner.work < max_work:
        if history and not clock.allows(deadline, slowest_slice):
            if miner.work < _default_work(task.data) and not clock.cut_short:
                warn_of_time_limit(f"the miner did {miner.work / _default_work(task.data):.0%} of its usual work")
            break
        began = clock.elapsed()
        miner.slice()
        ended = clock.elapsed()
        slowest_slice = max(slowest_slice, ended - began)
        history.append({"seconds": ended, "rules": miner.rule_count()})
        progress.advance()
        task.checkpoint.offer(_STAGE, lambda: {"miner": miner.state(), "history": history})
    return miner.rules(), history


def fit(task: Task, settings: Settings) -> Fitted[MinedRules]:
    """Mine rules for the time, or the number of slices, that the `settings` give."""
    plan = MinerPlan.of(settings)
    within = "" if settings.seconds is None else f" for {settings.seconds:g} s"
    log.info("Mining%s: paths of up to %d steps", within, plan.length)
    rules, history = mine(task, plan, settings)
    task.clock.train_seconds = task.clock.elapsed()  # the miner does nothing but train
    log.info("Kept %s rules from %s slices", f"{len(rules.rows):,}", f"{len(history):,}")
    return Fitted(rules, settings.replaying(plan, epochs=len(history)), history)
