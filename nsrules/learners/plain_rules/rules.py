"""The data types that hold one relation's plain rules. For a fact r(x, y),

    score = Σ over families of  weight · log(1 + Σ over its rules of  gain · mass(x, y))
            +  the weights of the rules with constants that fire  +  the prior terms

`nsrules.kernels.bodies.body_walk` defines a body's mass.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nsrules.graph.paths import Body
from nsrules.graph.premises import HasFact, IsEntity, Premise, Test, ValueTest, in_order
from nsrules.graph.steps import Feature

ENDS = ("Y", "X")  # the variable that a query asks for: the tail, or the head
DEFAULT_MAX_RULES = 32  # per relation
DEFAULT_MAX_TESTS = 2  # per learned rule


class Rule(NamedTuple):
    """A path from X to Y. A step is an operator below 2R, or the wildcard 2R. A rule with tests may have no steps."""

    body: Body
    gain: float
    tests: tuple[Test, ...] = ()

    @property
    def premise(self) -> Premise:
        """The body with its tests."""
        return Premise(self.body, self.tests)


class Family(NamedTuple):
    """Near-redundant rules, whose masses are summed inside one logarithm. A negative weight makes them exceptions."""

    weight: float
    rules: tuple[Rule, ...]


class ConstantRule(NamedTuple):
    """A rule that tests one end of a fact and names the other: `instrument(X, piano) ← occupation(X, pianist)`."""

    test: HasFact | ValueTest  # of a given entity or category; its variable is 0 for X, and 1 for Y
    answer: str  # the entity at the other end
    weight: float
    # A training fact has helped to fit its own rules. So it is scored by the weight that they would have without it.
    held_out_weight: float

    @property
    def form(self) -> tuple[int, str, int, int, int]:
        """All of the test but its entity or category. Rules are stored in groups of one form."""
        test = self.test
        if isinstance(test, ValueTest):
            return test.variable, test.attribute, 0, 0, 0
        return test.variable, "", -1 if test.through is None else test.through, test.step, test.at_least

    @property
    def premise(self) -> Premise:
        """The rule as an empty body with two tests."""
        return Premise((), in_order([self.test, IsEntity(1 - self.test.variable, self.answer)]))


class PriorTerm(NamedTuple):
    """A term of the score that depends on one entity alone: weight × a feature of X or of Y."""

    end: str  # "X" or "Y"
    feature: Feature
    weight: float


class Member(NamedTuple):
    """A rule, with the index and the weight of its family."""

    family: int  # counted from 0
    weight: float
    premise: Premise
    gain: float


@dataclass(frozen=True)
class RelationRules:
    """The rules and prior terms that score the facts of one relation."""

    families: tuple[Family, ...] = ()
    priors: tuple[PriorTerm, ...] = ()
    itself: float = 0.0  # the prior term for X = Y
    constants: tuple[ConstantRule, ...] = ()

    def members(self) -> list[Member]:
        """List the rules of all families, in order. The rules with constants are not among them."""
        return [
            Member(number, family.weight, rule.premise, rule.gain)
            for number, family in enumerate(self.families)
            for rule in family.rules
        ]

    def premises(self) -> list[Premise]:
        """List the premises of all rules, in order."""
        return [rule.premise for family in self.families for rule in family.rules]

    def weights_by_premise(self) -> dict[Premise, float]:
        """Return the weight of each path rule's family, and of each rule with constants."""
        of_paths = {member.premise: member.weight for member in self.members()}
        return of_paths | {rule.premise: rule.weight for rule in self.constants}

    def priors_of(self, end: str) -> list[PriorTerm]:
        """List the prior terms of one end, which is "X" or "Y"."""
        return [prior for prior in self.priors if prior.end == end]

    @property
    def family_weights(self) -> np.ndarray:
        """[G] the weight of each family."""
        return np.array([family.weight for family in self.families], float)

    def family_sums(self, masses: np.ndarray) -> np.ndarray:
        """Return [facts, G] the sum of gain × mass over each family's rules, given their masses [facts, M]."""
        sums = np.zeros((len(masses), len(self.families)))
        for member, column in zip(self.members(), masses.T, strict=True):
            sums[:, member.family] += member.gain * column
        return sums
