"""How many of each relation's facts its plain rules are fitted to, given the time for all relations together."""

import numpy as np

from nsrules.training.costs import CORES

QUICK_FIT = 20  # facts; every relation gets at least this
FULL_EFFORT = 60  # facts; a smaller sample also gets fewer optimisation steps
LARGEST_SAMPLE = 10_000  # bounds the memory
_LEVELS = np.geomspace(LARGEST_SAMPLE, 0.01, 140)
# The time of a fit on one core.
_SECONDS_PER_RELATION = 0.02
_SECONDS_PER_ENTITY = 4e-7  # the prior is computed at all entities
_SECONDS_TO_OPTIMISE = 0.15  # at full effort
_SECONDS_PER_FACT = 0.001
_SECONDS_PER_EDGE = 1e-8  # that the search's walk visits for one query


def effort(sample_size: int) -> float:
    """Return the share of the usual optimisation steps that a fit to so many facts takes."""
    return min(1, sample_size / FULL_EFFORT)


class SampleSizes:
    """Estimates the time of fits, and shares a given time among the relations."""

    def __init__(self, available: np.ndarray, entity_count: int, edges_per_query: float) -> None:
        """`available` [R] counts each relation's facts, once for each graph on which they can be asked."""
        self.available = available
        self.seconds_per_relation = _SECONDS_PER_RELATION + _SECONDS_PER_ENTITY * entity_count
        self.seconds_per_fact = _SECONDS_PER_FACT + _SECONDS_PER_EDGE * edges_per_query

    def seconds(self, relations: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Estimate the time that one core needs for each of the `relations`, with samples of these `sizes`."""
        facts = np.minimum(sizes, self.available[relations])
        optimising = _SECONDS_TO_OPTIMISE * np.minimum(1, sizes / FULL_EFFORT) * np.minimum(1, facts / FULL_EFFORT)
        return self.seconds_per_relation + optimising + self.seconds_per_fact * facts

    def within(self, relations: np.ndarray, seconds: float, cores: float = CORES) -> np.ndarray:
        """Return the largest samples of the `relations` that so many `cores` can fit in the `seconds`.

        A sample grows with the square root of its relation, because a larger relation is asked about more often.
        """
        roots = np.sqrt(self.available[relations])
        for level in _LEVELS:
            # A relation that is smaller than the level's sample may still take the full effort.
            sizes = np.clip(level * np.maximum(roots, np.sqrt(FULL_EFFORT)), QUICK_FIT, LARGEST_SAMPLE).astype(int)
            times = self.seconds(relations, sizes)
            if times.sum() <= cores * seconds and times.max() <= seconds:
                break
        return sizes
