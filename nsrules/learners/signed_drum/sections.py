"""The parts of a rulebook: one section of rules per relation and direction."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nsrules.predictors.chains import ChainRule


class DenseSection(NamedTuple):
    """A section's rules as arrays, with a column for each operator that any of them names."""

    vocabulary: list[int]  # those operators
    attention: list[np.ndarray]  # per rule
    log_factors: list[np.ndarray]  # per rule; empty if the section has no conditions


@dataclass(frozen=True)
class RulebookSection:
    """The rules and the prior of one query relation."""

    rules: tuple[ChainRule, ...] = ()
    prior: Mapping[int, float] = field(default_factory=dict)  # weights, by feature of `Profiles`
    itself: float = 0.0  # the prior's term for the query's source

    def number_count(self) -> int:
        """Count the parameters of the rules and the prior."""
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
