"""A rule of signed DRUM: a weighted chain of steps. Other models also use it to search for paths to cite."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Step:
    """The weight of each way in which a path may take one step of a rule."""

    named: Mapping[int, float]  # by operator
    stay: float = 0.0
    other: float = 0.0  # the wildcard: every operator that is not named
    # A factor per operator: after the step, it multiplies the mass on each entity that has an edge of that operator.
    conditions: Mapping[int, float] = field(default_factory=dict)


@dataclass(frozen=True)
class ChainRule:
    """Adds weight · log(1 + gain · the mass of the paths that match its steps) to a candidate's score."""

    weight: float
    gain: float
    steps: tuple[Step, ...]

    def attention(self, columns: Mapping[int, int] | range) -> np.ndarray:
        """Return the weights [steps, columns + 2]: each operator in its column, then all others, then *stay*."""
        attention = np.empty((len(self.steps), len(columns) + 2))
        for row, step in zip(attention, self.steps, strict=True):
            row[:-1] = step.other
            row[-1] = step.stay
            row[[columns[operator] for operator in step.named]] = list(step.named.values())
        return attention

    def log_factors(self, columns: Mapping[int, int]) -> np.ndarray:
        """Return the logarithms [steps, columns] of the conditions' factors, each operator in its column."""
        factors = np.ones((len(self.steps), len(columns)))
        for row, step in zip(factors, self.steps, strict=True):
            row[[columns[operator] for operator in step.conditions]] = list(step.conditions.values())
        return np.log(factors.clip(min=1e-300))

    def number_count(self) -> int:
        """Count the weight, the gain, and for each step *stay*, *other*, its named weights and its conditions."""
        return 2 + sum(2 + len(step.named) + len(step.conditions) for step in self.steps)
