"""Reading one part of a plain rule: an atom such as `won(Y, _)`, or a test such as `salary(X) ≥ 90,000`.

Every name must be the graph's. That is what tells where a name with commas or brackets ends.
"""

import json
import math
import re
from collections.abc import Callable, Iterable
from datetime import date
from functools import partial
from typing import NamedTuple, TypeVar

from nsrules.errors import InputError, suggest
from nsrules.graph import Graph
from nsrules.graph.attributes import Kind
from nsrules.graph.premises import DATE_UNITS, WITHIN
from nsrules.rules.clauses import linked_name
from nsrules.rules.parsing import Term, WrittenNames, is_variable
from nsrules.util.display import printable

ANYTHING = Term("_", is_variable=True)

_SIGNS = {"≥": "≥", ">=": "≥", "≤": "≤", "<=": "≤", ">": ">", "<": "<", "==": "=", "=": "="}
_SIGN = re.compile(rf"(?<=[)|])\s*({'|'.join(_SIGNS)})\s*")
_MINUS = re.compile(r"(?<=\))\s*[−–-]\s*")
_NUMBER = re.compile(r"[-+]?(\d{1,3}(,\d{3})+(\.\d+)?|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)", re.IGNORECASE)

Read = TypeVar("Read")


class Link(NamedTuple):
    """An atom. With R relations, the relation R is *linked*."""

    relation: int
    head: Term
    tail: Term


class Value(NamedTuple):
    """An attribute of a term, as in `salary(X)`."""

    attribute: str
    term: Term


class Limit(NamedTuple):
    """A value beside a fixed one."""

    value: Value
    kind: Kind
    sign: str
    bound: float | str


class Difference(NamedTuple):
    """One value less another, beside an amount."""

    value: Value
    other: Value
    sign: str
    amount: float
    unit: str


Part = Link | Limit | Difference


class MisreadError(InputError):
    """A text has the form of a part, but something in it is wrong. The message is made only if it is shown."""

    def __init__(self, message: Callable[[], str]) -> None:
        self._message = message

    def __str__(self) -> str:
        return self._message()


def first_reading(readings: Iterable[Callable[[], Read]], expected: str) -> Read:
    """Return the first of the `readings` that succeeds. If none does, raise the first one's error."""
    errors = []
    for reading in readings:
        try:
            return reading()
        except InputError as error:
            errors.append(error)
    raise errors[0] if errors else InputError(expected)


def _calls(text: str) -> list[tuple[str, str]]:
    """List every way to read the text as `name(inside)`."""
    if not text.endswith(")"):
        return []
    return [(text[: at.start()], text[at.end() : -1]) for at in re.finditer(r"(?<=.)\(", text, re.DOTALL)]


def _name(written: WrittenNames, text: str) -> str:
    if written.meanings(text):
        return written.name(text)
    names = written.names

    def message() -> str:
        return f"unknown {names.kind} {text.strip()!r}.{suggest(text.strip(), [*names.labels.values(), *names.names])}"

    raise MisreadError(message)


def _number(text: str) -> float:
    digits = text.replace("−", "-")
    if not _NUMBER.fullmatch(digits) or not math.isfinite(number := float(digits.replace(",", ""))):
        raise InputError(f"expected a number such as 90,000 or 0.5, got {text!r}")
    return number


def _day(text: str) -> float:
    try:
        return float(date.fromisoformat(text).toordinal())
    except ValueError as error:
        raise InputError(f"expected a date such as 2020-01-31, got {text!r}") from error


def _time_span(text: str) -> tuple[float, str]:
    amount, _, word = text.rpartition(" ")
    unit = f"{word.removesuffix('s')}s"
    if unit not in DATE_UNITS:
        raise InputError(f"expected a number of {', '.join(DATE_UNITS)}, such as 5 years, got {text!r}")
    return _number(amount.strip()), unit


class PartReader:
    """Reads the parts of rules about one graph."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._entities = WrittenNames(graph.entities)
        self._relations = WrittenNames(graph.relations)
        self._attributes = WrittenNames(graph.attribute_names)

    def part(self, text: str) -> Part:
        """Read an atom or a test."""
        readings: list[Callable[[], Part]] = []
        for sign in _SIGN.finditer(text):
            readings.append(partial(self._test, text[: sign.start()], _SIGNS[sign[1]], text[sign.end() :]))
        readings.append(partial(self.link, text))
        return first_reading(readings, expected="")

    def link(self, text: str) -> Link:
        """Read an atom."""
        readings = []
        for relation, inside in _calls(text):
            for comma in re.finditer(",", inside):
                second = inside[comma.end() :].removeprefix(" ")
                readings.append(partial(self._link, relation, inside[: comma.start()], second))
        return first_reading(readings, f"expected an atom such as r(X, A) or a test such as age(X) ≥ 18, got {text!r}")

    def _link(self, relation: str, head: str, tail: str) -> Link:
        relations = self._graph.relations
        is_linked = relation.strip() == linked_name(relations)
        number = len(relations) if is_linked else relations.ids[_name(self._relations, relation)]
        return Link(number, self._term(head), self._term(tail))

    def _term(self, text: str) -> Term:
        if is_variable(text) or text.strip() == ANYTHING.name:
            return Term(text.strip(), is_variable=True)
        return Term(_name(self._entities, self._entities.unquoted(text)), is_variable=False)

    def _value(self, text: str) -> Value:
        def read(attribute: str, term: str) -> Value:
            return Value(_name(self._attributes, attribute), self._term(term))

        readings = (partial(read, *call) for call in _calls(text))
        return first_reading(readings, f"expected a value such as age(X), got {text!r}")

    def _kind(self, value: Value) -> Kind:
        return self._graph.attributes[value.attribute].kind

    def _test(self, left: str, sign: str, right: str) -> Limit | Difference:
        readings: list[Callable[[], Limit | Difference]] = []
        difference, its_sign = left, sign
        if left.startswith("|") and left.endswith("|") and sign == "≤":
            difference, its_sign = left[1:-1].strip(), WITHIN
        for minus in _MINUS.finditer(difference):
            first, second = difference[: minus.start()], difference[minus.end() :]
            readings.append(partial(self._difference, first, second, its_sign, right))
        if right.endswith(")"):
            readings.append(partial(self._difference, left, right, sign, None))
        readings.append(partial(self._limit, left, sign, right))
        return first_reading(readings, expected="")

    def _limit(self, text: str, sign: str, bound: str) -> Limit:
        value = self._value(text)
        kind = self._kind(value)
        if kind != "category":
            return Limit(value, kind, sign, _day(bound) if kind == "date" else _number(bound))
        if sign != "=":
            raise InputError(f"{value.attribute!r} is a category, which is tested with = and not with {sign}")
        return Limit(value, kind, sign, self._category(value.attribute, bound))

    def _category(self, attribute: str, text: str) -> str:
        categories = self._graph.attributes[attribute].categories
        for category in categories:
            forms = (category, json.dumps(category, ensure_ascii=False))
            if text in forms or text in map(printable, forms):
                return category
        raise MisreadError(lambda: f"no entity has the {attribute} {text!r}.{suggest(text, categories)}")

    def _difference(self, first: str, second: str, sign: str, amount: str | None) -> Difference:
        """Read `first − second` beside an `amount`, or without one, `first` beside `second`."""
        value = self._value(first)
        other = self._value(second)
        kind = self._kind(value)
        if self._kind(other) != kind:
            raise InputError(f"{value.attribute!r} is a {kind}, but {other.attribute!r} is a {self._kind(other)}")
        if kind == "category" and (sign != "=" or amount is not None):
            raise InputError(f"{value.attribute!r} is a category, so two of them can only be equal")
        if kind == "date":
            days, unit = (0.0, "days") if amount in (None, "0") else _time_span(str(amount))
            return Difference(value, other, sign, days, unit)
        return Difference(value, other, sign, 0.0 if amount is None else _number(amount), kind)
