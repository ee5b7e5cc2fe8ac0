"""What a rulebook is made of: sections of rules, and rules of steps."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Step:
    """The weight of each way in which a path may take one step of a rule."""

    named: Mapping[int, float]  # operator to weight
    stay: float = 0.0
    other: float = 0.0  # the wildcard: every operator that is not named
    # Operator to factor: after the step, the mass on an entity that has an edge of the operator is multiplied by it.
    conditions: Mapping[int, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Rule:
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


class DenseSection(NamedTuple):
    """A section's rules as arrays, with a column for each operator that any of them names."""

    vocabulary: list[int]  # those operators
    attention: list[np.ndarray]  # for each rule
    log_factors: list[np.ndarray]  # for each rule; empty if the section has no conditions


@dataclass(frozen=True)
class Section:
    """All that answers one relation in one direction."""

    rules: tuple[Rule, ...] = ()
    prior: Mapping[int, float] = field(default_factory=dict)  # feature of `Profiles` to weight
    itself: float = 0.0  # the prior's term for the query's own entity

    def number_count(self) -> int:
        """Count the numbers in the rules and the prior."""
        return sum(rule.number_count() for rule in self.rules) + len(self.prior) + 1

    @cached_property
    def dense(self) -> DenseSection:
        """The rules as arrays."""
        steps = [step for rule in self.rules for step in rule.steps]
        vocabulary = sorted({operator for step in steps for operator in (*step.named, *step.conditions)})
        columns = {operator: column for column, operator in enumerate(vocabulary)}
        attention = [rule.attention(columns) for rule in self.rules]
        log_factors = []
        if any(step.conditions for step in steps):
            log_factors = [rule.log_factors(columns) for rule in self.rules]
        return DenseSection(vocabulary, attention, log_factors)
