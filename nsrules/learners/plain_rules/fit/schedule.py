"""Deciding how many of each relation's facts its rules are fitted to."""

import numpy as np

from nsrules.training.budget import Budget
from nsrules.training.clock import Clock
from nsrules.training.costs import CORES, USABLE_SHARE
from nsrules.util.progress import log

QUICK_FIT = 20  # facts; the smallest planned sample, which is also used after the deadline or Ctrl-C
FULL_EFFORT = 60  # facts; a smaller sample also gets fewer optimisation steps
MAX_SAMPLE_SIZE = 10_000  # bounds the memory
_SCALES = np.geomspace(MAX_SAMPLE_SIZE, 0.01, 140)

# The cost model, in seconds on one core.
_SECONDS_PER_RELATION = 0.02
_SECONDS_PER_ENTITY = 4e-7  # the prior is computed at all entities
_SECONDS_TO_OPTIMISE = 0.15  # at full effort
_SECONDS_PER_FACT = 0.001
_SECONDS_PER_REGRESSED_FACT, _MAX_REGRESSED_FACTS = 4e-5, 50_000  # rules with constants use all facts, not a sample
_SECONDS_PER_EDGE = 6e-9  # per fact, for each edge that the teacher's walk visits in one query
# After the fits, the templates are fitted and the selected rules are counted.
_SECONDS_FOR_TEMPLATES = 0.5
_SECONDS_PER_COUNTED_RELATION, _SECONDS_PER_COUNTED_FACT = 0.012, 4e-5


def effort(sample_size: int) -> float:
    """Return the share of the usual optimisation steps that a fit to this many facts takes."""
    return min(1, sample_size / FULL_EFFORT)


class FitCosts:
    """Estimates the time of fits, and divides a given time among the relations."""

    def __init__(self, available: np.ndarray, entity_count: int, edges_per_query: float) -> None:
        """`available` [2R] counts each relation's facts, once for each graph on which they can be asked."""
        self.available = available
        self.seconds_per_relation = _SECONDS_PER_RELATION + _SECONDS_PER_ENTITY * entity_count
        self.seconds_per_fact = _SECONDS_PER_FACT + _SECONDS_PER_EDGE * edges_per_query

    def seconds(self, relations: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Estimate the time that one core needs for each of the `relations`, with samples of these `sizes`."""
        facts = np.minimum(sizes, self.available[relations])
        optimising = _SECONDS_TO_OPTIMISE * np.minimum(1, sizes / FULL_EFFORT) * np.minimum(1, facts / FULL_EFFORT)
        regressing = _SECONDS_PER_REGRESSED_FACT * np.minimum(self.available[relations], _MAX_REGRESSED_FACTS)
        return self.seconds_per_relation + regressing + optimising + self.seconds_per_fact * facts

    def closing_seconds(self, relations: np.ndarray) -> float:
        """Estimate the time that one core needs after the fits of the `relations`."""
        facts = np.minimum(self.available[relations], _MAX_REGRESSED_FACTS).sum()
        counting = _SECONDS_PER_COUNTED_RELATION * len(relations) + _SECONDS_PER_COUNTED_FACT * facts
        return _SECONDS_FOR_TEMPLATES + counting

    def sizes_within(self, relations: np.ndarray, seconds: float, cores: float = CORES) -> np.ndarray:
        """Return the largest sample sizes for the `relations` whose fits take at most `seconds` on these `cores`.

        A sample grows with the square root of its relation's size, because a larger relation gets more queries.
        """
        roots = np.sqrt(np.maximum(self.available[relations], FULL_EFFORT))
        for scale in _SCALES:
            sizes = np.clip(scale * roots, QUICK_FIT, MAX_SAMPLE_SIZE).astype(int)
            times = self.seconds(relations, sizes)
            if times.sum() <= cores * seconds and times.max() <= seconds:
                break
        return sizes


class Schedule:
    """Gives each relation its sample size when its fit starts.

    The sizes are the user's, or are planned from the data. Under a time limit, the remaining time is instead divided
    among the remaining relations, at the speed that has been measured so far.
    """

    def __init__(
        self, relations: list[int], costs: FitCosts, budget: Budget, clock: Clock, given: tuple[int, ...] | None
    ) -> None:
        """`given` is the setting fitted_facts: one size for all the `relations`, or one for each."""
        self.relations = relations
        self.costs = costs
        self.clock = clock
        self.deadline = USABLE_SHARE * budget.deadline
        self.estimated_so_far = self.measured_so_far = 0.5  # seconds; a prior that damps the first measurements
        if given is not None and len(given) not in (1, len(relations)):  # e.g. settings saved for other data
            message = "Ignoring the setting fitted_facts, which is for %d relations. This run learns %d"
            log.warning(message, len(given), len(relations))
            given = None
        self.follows_clock = budget.has_deadline and given is None

        ids = np.array(relations, int)
        self.closing_seconds = costs.closing_seconds(ids)
        if given is not None:
            sizes = np.broadcast_to([size or QUICK_FIT for size in given], len(ids))
        elif budget.has_deadline:
            sizes = costs.sizes_within(ids, budget.planned)
        else:
            sizes = np.maximum(costs.sizes_within(ids, budget.planned), FULL_EFFORT)
        self.planned_sizes: dict[int, int] = dict(zip(relations, sizes.tolist(), strict=True))
        self.planned_seconds = costs.seconds(ids, sizes).sum() / CORES

    def fixed_seconds(self) -> float:
        """Estimate the time on two cores that the fits need however small their samples, if each has full effort."""
        ids = np.array(self.relations, int)
        return (self.costs.seconds(ids, np.full(len(ids), FULL_EFFORT)).sum() + self.closing_seconds) / CORES

    def in_order(self, relations: list[int]) -> list[int]:
        """Put two relations of middle size first, to measure the speed, and then the others from the largest down."""
        ordered = sorted(relations, key=lambda relation: -self.costs.available[relation])
        middle = len(ordered) // 2
        return ordered[middle : middle + 2] + ordered[:middle] + ordered[middle + 2 :]

    def record(self, relation: int, size: int, seconds: float) -> None:
        """Record how long one thread needed for a relation."""
        self.estimated_so_far += self.costs.seconds(np.array([relation]), np.array([size])).item()
        self.measured_so_far += seconds

    def next_size(self, waiting: list[int], threads: int) -> int:
        """Return the sample size for the first of the `waiting` relations."""
        if self.clock.ctrl_c_pressed:
            return min(QUICK_FIT, self.planned_sizes[waiting[0]])
        if not self.follows_clock:
            return self.planned_sizes[waiting[0]]
        seconds_left = self.deadline - self.clock.local_seconds()
        # The other threads are still busy with relations that are no longer waiting.
        cores = threads * len(waiting) / (len(waiting) + (threads - 1) / 2)
        speed = self.estimated_so_far / self.measured_so_far
        seconds = speed * seconds_left - self.closing_seconds / threads
        return int(self.costs.sizes_within(np.array(waiting), seconds, cores)[0])
