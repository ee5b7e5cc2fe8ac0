"""What a plain rule asks of a pair of entities: a path between them, and tests on the entities along it.

A variable goes by its place on the path, from X at 0 to Y at the last. An empty body joins every X, at 0, to every Y,
at 1. Tests hold attributes and entities by name, so that they mean the same in another graph.
"""

import math
from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace
from typing import NamedTuple

from nsrules.graph import Graph
from nsrules.graph.attributes import Kind
from nsrules.graph.paths import Body
from nsrules.graph.steps import reverse

SIGNS = ("≥", ">", "≤", "<", "=")
WITHIN = "within"  # as the sign of a comparison: the difference is at most so large, either way
MONTHS_IN = {"months": 1, "years": 12}
DATE_UNITS = ("days", *MONTHS_IN)
# Months are counted on a calendar in which each has 31 days, so that a year after a date is that date in the next year.
DAYS_PER_CALENDAR_MONTH = 31


@dataclass(frozen=True)
class ValueTest:
    """Some value of an attribute compares so with a fixed one, as in `salary(X) ≥ 90,000` or `type(A) = Kinase`."""

    variable: int
    attribute: str
    kind: Kind
    sign: str
    value: float | str  # a number, a date's `toordinal()`, or a category


@dataclass(frozen=True)
class Comparison:
    """Some value of one variable less some value of another compares so with an amount.

    An example is `hired(Y) − hired(X) ≥ 5 years`. Categories can only be equal, which is "=" with an amount of 0.
    """

    variable: int
    attribute: str
    other_variable: int
    other_attribute: str
    sign: str
    amount: float
    unit: str  # "number", "category", or one of DATE_UNITS

    @property
    def kind(self) -> str:
        """The kind of both attributes."""
        return "date" if self.unit in DATE_UNITS else self.unit


@dataclass(frozen=True)
class HasFact:
    """A named step leads from the variable to any entity, as in `won(Y, _)`, or to one, as in `type(A, Kinase)`.

    With `through`, that step leads from some neighbour to the entity, as in `hasAtom(X, Z) ∧ type(Z, Bromine)`.
    """

    variable: int
    step: int
    entity: str | None = None
    through: int | None = None  # the named step from the variable to the neighbour

    @property
    def steps(self) -> tuple[int, ...]:
        """The one or two steps, in order."""
        return (self.step,) if self.through is None else (self.through, self.step)


@dataclass(frozen=True)
class IsEntity:
    """X or Y is this entity, so the rule concludes a constant, as in `grade(X, senior) ← …`."""

    variable: int
    entity: str


Test = ValueTest | Comparison | HasFact | IsEntity
TEST_TYPES: dict[str, type] = {kind.__name__: kind for kind in (ValueTest, Comparison, HasFact, IsEntity)}


def variables_of(test: Test) -> tuple[int, ...]:
    """Return the one or two variables that a test looks at."""
    if isinstance(test, Comparison):
        return test.variable, test.other_variable
    return (test.variable,)


def _place_in_order(test: Test) -> tuple:
    subject = ("", (0.0, 0.0))
    if isinstance(test, ValueTest | Comparison) and test.kind != "category":
        least, greatest = bounds_of(test)
        subject = (test.attribute, (-least, greatest))  # so that a lower bound comes before an upper one
    return max(variables_of(test)), type(test).__name__, subject, str(astuple(test))


def in_order(tests: Iterable[Test]) -> tuple[Test, ...]:
    """Sort tests by their last variable, each once, so that one rule has one form."""
    return tuple(sorted(set(tests), key=_place_in_order))


def bounds_of(test: ValueTest | Comparison) -> tuple[float, float]:
    """Return the least and the greatest number that meet a test of numbers or dates. Both are included."""
    if isinstance(test, ValueTest):
        bound = float(test.value)
    elif test.unit in MONTHS_IN:
        bound = test.amount * MONTHS_IN[test.unit] * DAYS_PER_CALENDAR_MONTH
    else:
        bound = test.amount
    by_sign = {
        "≥": (bound, math.inf),
        ">": (math.nextafter(bound, math.inf), math.inf),
        "≤": (-math.inf, bound),
        "<": (-math.inf, math.nextafter(bound, -math.inf)),
        "=": (bound, bound),
        WITHIN: (-bound, bound),
    }
    return by_sign[test.sign]


class Premise(NamedTuple):
    """A body with its tests. Its mass is the sum over those of the body's paths that meet every test."""

    body: Body
    tests: tuple[Test, ...] = ()  # as `in_order` gives them

    @property
    def last(self) -> int:
        """The place of Y."""
        return max(len(self.body), 1)

    @property
    def test_count(self) -> int:
        """The number of tests, not counting a constant that the rule concludes."""
        return sum(not isinstance(test, IsEntity) for test in self.tests)

    def with_test(self, test: Test) -> "Premise":
        """Return this premise with one more test."""
        return Premise(self.body, in_order([*self.tests, test]))

    def constant_at(self, variable: int) -> str | None:
        """Return the name of the entity that a variable is fixed to, if it is."""
        for test in self.tests:
            if isinstance(test, IsEntity) and test.variable == variable:
                return test.entity
        return None

    @property
    def classified(self) -> int | None:
        """If the premise has no path and concludes a constant, the variable at the other end; otherwise None."""
        constants = [test.variable for test in self.tests if isinstance(test, IsEntity)]
        return 1 - constants[0] if constants and not self.body else None

    def may_compare(self, first: int, second: int) -> bool:
        """Tell whether two variables are X and Y, or neighbours. Only so does a rule stay a chain of joins."""
        return abs(first - second) in (1, self.last)

    def tests_of_step(self, depth: int) -> tuple[Test, ...]:
        """Return the tests that a walk applies as it takes the step from variable `depth` to the next.

        A test of one variable waits until the walk leaves it, so that it is made once and not for each arriving edge.
        """
        chosen = []
        for test in self.tests:
            if isinstance(test, Comparison):
                own_depth = max(variables_of(test)) - 1
            else:
                own_depth = min(test.variable, self.last - 1)
            if own_depth == depth:
                chosen.append(test)
        return tuple(chosen)

    def reversed(self, graph: Graph) -> "Premise":
        """Return the premise that has the same mass from Y to X."""
        tests = []
        for test in self.tests:
            if isinstance(test, Comparison):
                test = replace(test, other_variable=self.last - test.other_variable)
            tests.append(replace(test, variable=self.last - test.variable))
        return Premise(reverse(graph, self.body), in_order(tests))
