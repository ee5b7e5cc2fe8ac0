"""What a rulebook is made of: sections of rules, and rules of steps."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Step:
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
        """[steps, columns + 2]: each operator in its column, then all other operators, then *stay*."""
        attention = np.empty((len(self.steps), len(columns) + 2))
        for row, step in zip(attention, self.steps, strict=True):
            row[:-1], row[-1] = step.other, step.stay
            row[[columns[operator] for operator in step.named]] = list(step.named.values())
        return attention

    def log_factors(self, columns: Mapping[int, int]) -> np.ndarray:
        """[steps, columns] of the conditions."""
        factors = np.ones((len(self.steps), len(columns)))
        for row, step in zip(factors, self.steps, strict=True):
            row[[columns[operator] for operator in step.conditions]] = list(step.conditions.values())
        return np.log(factors.clip(min=1e-300))


@dataclass(frozen=True)
class Section:
    """All that answers one relation in one direction."""

    rules: tuple[Rule, ...] = ()
    prior: Mapping[int, float] = field(default_factory=dict)  # feature of `Profiles` to weight
    itself: float = 0.0  # the prior's term for the query's own entity

    @cached_property
    def dense(self) -> tuple[list[int], list[np.ndarray], list[np.ndarray]]:
        """The operators that any rule names, and over them each rule's attention and, if there are any, conditions."""
        steps = [step for rule in self.rules for step in rule.steps]
        vocabulary = sorted({operator for step in steps for operator in (*step.named, *step.conditions)})
        columns = {operator: column for column, operator in enumerate(vocabulary)}
        conditioned = self.rules if any(step.conditions for step in steps) else ()
        return (
            vocabulary,
            [rule.attention(columns) for rule in self.rules],
            [rule.log_factors(columns) for rule in conditioned],
        )
