"""Parsing one *part* of a rule: an atom such as `won(Y, _)`, or a test such as `salary(X) ≥ 90,000`.

Names are not quoted, and may contain commas and brackets. The graph's names and labels determine where one ends.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple, TypeVar

from nsrules.errors import InputError, suggest
from nsrules.graph import Graph
from nsrules.graph.attributes import Kind, parse_date
from nsrules.graph.names import Names
from nsrules.graph.premises import DATE_UNITS, WITHIN
from nsrules.rules.clauses import linked_name
from nsrules.util.display import printable

ITSELF = "me_myself_i"  # AnyBURL's constant for "the other argument of this atom"

_VARIABLE = re.compile(r"[A-Z_]")
_NUMBERED_VARIABLE = re.compile(r"Z\d+")  # as `premise_text` names the neighbours of several tests
_COUNT = re.compile(r"count\(\s*([A-Z]|Z\d+)\s*\)")
_LABEL_AND_NAME = re.compile(r".*? \[(.+)\]")
_PUNCTUATION = re.compile(r"[()∧&]")
_SIGNS = {"≥": "≥", ">=": "≥", "≤": "≤", "<=": "≤", ">": ">", "<": "<", "==": "=", "=": "="}
_SIGN = re.compile(rf"(?<=[)|])\s*({'|'.join(_SIGNS)})\s*")
_MINUS = re.compile(r"(?<=\))\s*[−–-]\s*")
_NUMBER = re.compile(r"[-+]?(\d{1,3}(,\d{3})+(\.\d+)?|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)", re.IGNORECASE)

Read = TypeVar("Read")


class ParsedTerm(NamedTuple):
    """An argument of an atom. A variable and an entity may have the same name."""

    name: str
    is_variable: bool


ANYTHING = ParsedTerm("_", is_variable=True)


class ParsedAtom(NamedTuple):
    """An atom, as written."""

    relation: str | None  # None for the wildcard step
    head: ParsedTerm
    tail: ParsedTerm


class AttributeOf(NamedTuple):
    """An attribute of a term, as in `salary(X)`."""

    attribute: str
    term: ParsedTerm


class Threshold(NamedTuple):
    """A comparison of a value with a constant, as in `age(X) ≥ 18`."""

    value: AttributeOf
    kind: Kind
    sign: str
    bound: float | str


class Difference(NamedTuple):
    """A comparison of the difference of two values with a constant, as in `age(X) − age(Y) ≥ 18`."""

    value: AttributeOf
    other: AttributeOf
    sign: str
    amount: float
    unit: str


class NeighbourCount(NamedTuple):
    """The minimum number of neighbours that pass a test, as in `hasAtom(X, Z) ∧ type(Z, Bromine) ∧ count(Z) ≥ 4`."""

    term: ParsedTerm
    at_least: int


Part = ParsedAtom | Threshold | Difference | NeighbourCount


class MisreadError(InputError):
    """A part is well formed but has an unknown name. The message is built lazily, since suggestions are slow."""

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


def _is_balanced(text: str) -> bool:
    depth = 0
    for bracket in re.findall(r"[()]", text):
        depth += 1 if bracket == "(" else -1
        if depth < 0:
            return False
    return depth == 0


class WrittenNames:
    """Resolves the names of one kind from the forms in which they may be written."""

    def __init__(self, names: Names) -> None:
        self.names = names

    @cached_property
    def _by_printed_form(self) -> dict[str, set[str]]:
        """Map each label, and each name whose printed form differs from it, to the names that it may stand for."""
        meanings = defaultdict(set)
        for name, label in self.names.labels.items():
            meanings[printable(label).strip()].add(name)
            meanings[printable(f"{label} [{name}]").strip()].add(name)
        for name in self.names.names:
            printed = printable(name).strip()
            if printed != name:
                meanings[printed].add(name)
        return dict(meanings)

    def meanings(self, text: str) -> list[str]:
        """List the names that the text may stand for. A name takes precedence over a label with the same spelling."""
        stripped = text.strip()
        for name in (text, stripped):
            if name in self.names.ids:
                return [name]
        if stripped in self._by_printed_form:
            return sorted(self._by_printed_form[stripped])
        labelled = _LABEL_AND_NAME.fullmatch(stripped)  # this data may lack the label, and still have the name
        if labelled and labelled[1] in self.names.ids:
            return [labelled[1]]
        return []

    def name(self, text: str, may_be_unknown: bool = False) -> str:
        """Return the name that the text stands for. If `may_be_unknown`, an unknown name is returned as written."""
        meanings = self.meanings(text)
        if len(meanings) > 1:
            choices = ", ".join(map(repr, meanings[:8]))
            raise InputError(f"the label {text!r} belongs to more than one {self.names.kind}; use a name: {choices}")
        if meanings:
            return meanings[0]
        name = text.strip()
        if name and may_be_unknown:
            return name
        known = chain(self.names.labels.values(), self.names.names)
        raise MisreadError(lambda: f"unknown {self.names.kind} {name!r}.{suggest(name, known)}")


def _number(text: str) -> float:
    digits = text.replace("−", "-")
    if not _NUMBER.fullmatch(digits) or not math.isfinite(number := float(digits.replace(",", ""))):
        raise InputError(f"expected a number such as 90,000 or 0.5, got {text!r}")
    return number


def _day(text: str) -> float:
    try:
        return parse_date(text)
    except ValueError as error:
        raise InputError(f"expected a date such as 2020-01-31, got {text!r}") from error


def _time_span(text: str) -> tuple[float, str]:
    amount, _, word = text.rpartition(" ")
    unit = f"{word.removesuffix('s')}s"
    if unit not in DATE_UNITS:
        raise InputError(f"expected a number of {', '.join(DATE_UNITS)}, such as 5 years, got {text!r}")
    return _number(amount.strip()), unit


def _neighbour_count(variable: str, sign: str, bound: str) -> NeighbourCount:
    at_least = _number(bound)
    if sign != "≥" or at_least < 1 or not at_least.is_integer():
        raise InputError(f"expected count({variable}) ≥ a whole number above 0, got {sign} {bound}")
    return NeighbourCount(ParsedTerm(variable, is_variable=True), int(at_least))


class PartReader:
    """Reads the parts of rules about one graph."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._entities = WrittenNames(graph.entities)
        self._relations = WrittenNames(graph.relations)
        self._attributes = WrittenNames(graph.attribute_names)
        self._linked = linked_name(graph.relations)

    def part(self, text: str, lenient: bool) -> Part:
        """Read an atom or a test. If `lenient`, an atom may name a relation or an entity that the graph lacks."""
        readings: list[Callable[[], Part]] = []
        for sign in _SIGN.finditer(text):
            readings.append(partial(self._test, text[: sign.start()], _SIGNS[sign[1]], text[sign.end() :]))
        for relation, inside in _calls(text):
            splits = [(inside[: comma.start()], inside[comma.end() :]) for comma in re.finditer(", ?", inside)]
            if lenient:  # an unknown name may hold commas, so only a variable shows where it ends
                splits = [terms for terms in splits if any(_VARIABLE.fullmatch(t.strip()) for t in terms)] or splits
            readings += [partial(self._link, relation, *terms, lenient) for terms in splits]
        return first_reading(readings, f"expected an atom such as r(X, A) or a test such as age(X) ≥ 18, got {text!r}")

    def _link(self, relation: str, head: str, tail: str, lenient: bool) -> ParsedAtom:
        name = None
        if relation.strip() != self._linked:
            name = self._relations.name(relation, may_be_unknown=lenient and not _PUNCTUATION.search(relation))
        if ITSELF not in self._graph.entities.ids:
            head = tail if head.strip() == ITSELF else head
            tail = head if tail.strip() == ITSELF else tail
        return ParsedAtom(name, self._term(head, lenient), self._term(tail, lenient))

    def _term(self, text: str, lenient: bool = False) -> ParsedTerm:
        stripped = text.strip()
        if _VARIABLE.fullmatch(stripped):
            return ParsedTerm(stripped, is_variable=True)
        if not self._entities.meanings(text):
            if _NUMBERED_VARIABLE.fullmatch(stripped):
                return ParsedTerm(stripped, is_variable=True)
            if re.fullmatch(r'"\w"', stripped):  # a constant that would read as a variable is printed in quotes
                text = stripped[1]
        return ParsedTerm(self._entities.name(text, may_be_unknown=lenient and _is_balanced(text)), is_variable=False)

    def _value(self, text: str) -> AttributeOf:
        def read(attribute: str, term: str) -> AttributeOf:
            return AttributeOf(self._attributes.name(attribute), self._term(term))

        readings = (partial(read, *call) for call in _calls(text))
        return first_reading(readings, f"expected a value such as age(X), got {text!r}")

    def _kind(self, value: AttributeOf) -> Kind:
        return self._graph.attributes[value.attribute].kind

    def _test(self, left: str, sign: str, right: str) -> Part:
        count = _COUNT.fullmatch(left)
        if count and (count[1].startswith("Z") or not self._attributes.meanings("count")):  # Z is never on a path
            return _neighbour_count(count[1], sign, right)
        readings: list[Callable[[], Threshold | Difference]] = []
        difference, its_sign = left, sign
        if left.startswith("|") and left.endswith("|") and sign == "≤":
            difference, its_sign = left[1:-1].strip(), WITHIN
        for minus in _MINUS.finditer(difference):
            first, second = difference[: minus.start()], difference[minus.end() :]
            readings.append(partial(self._difference, first, second, its_sign, right))
        if right.endswith(")"):
            readings.append(partial(self._difference, left, right, sign, None))
        readings.append(partial(self._threshold, left, sign, right))
        return first_reading(readings, expected="")

    def _threshold(self, text: str, sign: str, bound: str) -> Threshold:
        value = self._value(text)
        kind = self._kind(value)
        if kind != "category":
            return Threshold(value, kind, sign, _day(bound) if kind == "date" else _number(bound))
        if sign != "=":
            raise InputError(f"{value.attribute!r} is a category, which is tested with = and not with {sign}")
        return Threshold(value, kind, sign, self._category(value.attribute, bound))

    def _category(self, attribute: str, text: str) -> str:
        categories = self._graph.attributes[attribute].categories
        for category in categories:
            forms = (category, json.dumps(category, ensure_ascii=False))
            if text in forms or text in map(printable, forms):
                return category
        raise MisreadError(lambda: f"no entity has the {attribute} {text!r}.{suggest(text, categories)}")

    def _difference(self, first: str, second: str, sign: str, amount: str | None) -> Difference:
        """Parse a comparison of `first − second` with `amount`, or of `first` with `second` if `amount` is None."""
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
