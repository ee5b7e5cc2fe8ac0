"""The premise of a plain rule: a path between two entities, and tests on the entities along it.

A variable is identified by its index on the path: X is 0, and Y is the last. An empty body connects every X, at index
0, to every Y, at index 1. Tests refer to attributes and entities by name, so that they also apply to other graphs.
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
WITHIN = "within"  # the sign of a comparison that bounds the absolute difference
MONTHS_IN = {"months": 1, "years": 12}
DATE_UNITS = ("days", *MONTHS_IN)
# For comparisons in months, every month has 31 days, so that one year after a date is the same date in the next year.
DAYS_PER_CALENDAR_MONTH = 31


@dataclass(frozen=True)
class ValueTest:
    """Compares an attribute with a constant, as in `salary(X) ≥ 90,000` or `type(A) = Kinase`.

    If the entity has several values, the test holds when any of them passes.
    """

    variable: int
    attribute: str
    kind: Kind
    sign: str
    value: float | str  # a number, a date's `toordinal()`, or a category


@dataclass(frozen=True)
class Comparison:
    """Compares the difference between attributes of two variables with an amount. Any pair of values may pass.

    An example is `hired(Y) − hired(X) ≥ 5 years`. Categories can only be tested for equality: "=" with an amount of 0.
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
    """The variable has a fact with any entity, as in `won(Y, _)`, or with a given one, as in `type(A, Kinase)`.

    With `through`, some neighbour of the variable has the fact, as in `hasAtom(X, Z) ∧ type(Z, Bromine)`, or at least
    some number of them, as in `… ∧ count(Z) ≥ 4`. Neither step can be a wildcard.
    """

    variable: int
    step: int
    entity: str | None = None
    through: int | None = None  # the step from the variable to the neighbour
    at_least: int = 1  # neighbours

    @property
    def steps(self) -> tuple[int, ...]:
        """The one or two steps, in order."""
        return (self.step,) if self.through is None else (self.through, self.step)


@dataclass(frozen=True)
class IsEntity:
    """Fixes X or Y to an entity constant, as in `grade(X, senior) ← …`."""

    variable: int
    entity: str


Test = ValueTest | Comparison | HasFact | IsEntity
TEST_TYPES: dict[str, type] = {kind.__name__: kind for kind in (ValueTest, Comparison, HasFact, IsEntity)}


def variables_of(test: Test) -> tuple[int, ...]:
    """Return the one or two variables that a test refers to."""
    if isinstance(test, Comparison):
        return test.variable, test.other_variable
    return (test.variable,)


def _sort_key(test: Test) -> tuple:
    subject = ("", (0.0, 0.0))
    if isinstance(test, ValueTest | Comparison) and test.kind != "category":
        lower_bound, upper_bound = bounds_of(test)
        subject = (test.attribute, (-lower_bound, upper_bound))  # so that a lower bound comes before an upper one
    return max(variables_of(test)), type(test).__name__, subject, str(astuple(test))


def in_order(tests: Iterable[Test]) -> tuple[Test, ...]:
    """Put tests in canonical form: without duplicates, and sorted by their last variable."""
    return tuple(sorted(set(tests), key=_sort_key))


def bounds_of(test: ValueTest | Comparison) -> tuple[float, float]:
    """Return the minimum and the maximum value, both inclusive, that pass a test of numbers or dates."""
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
    """A body with its tests. Its mass is the sum over the body's paths that pass every test."""

    body: Body
    tests: tuple[Test, ...] = ()  # in the canonical form of `in_order`

    @property
    def last(self) -> int:
        """The index of Y."""
        return max(len(self.body), 1)

    @property
    def test_count(self) -> int:
        """The number of tests, not counting entity constants in the rule's head."""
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
        """If the body is empty and one end is an entity constant, the variable at the other end; otherwise None."""
        constants = [test.variable for test in self.tests if isinstance(test, IsEntity)]
        return 1 - constants[0] if constants and not self.body else None

    def may_compare(self, first: int, second: int) -> bool:
        """Tell whether two variables are adjacent, or are X and Y. Only then is the rule still a chain of joins."""
        return abs(first - second) in (1, self.last)

    def tests_of_step(self, depth: int) -> tuple[Test, ...]:
        """Return the tests that a walk applies as it takes the step from variable `depth` to the next.

        A test of one variable is applied when the walk leaves it, so that it runs once and not once per arriving edge.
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
