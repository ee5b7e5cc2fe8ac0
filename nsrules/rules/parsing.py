"""Parsing one rule, as `rules` prints it, as AnyBURL writes it, or as a user types it.

The result is a head and a list of *parts* (atoms and tests), each of which `part_parsing` reads. `clause_of` and
`premise_parsing.premise_of` then find the path among the parts.
"""

import re
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.graph.queries import NONE
from nsrules.kernels.clauses import SELF
from nsrules.rules.clauses import ARROW, EXCEPTION_ARROW, Clause
from nsrules.rules.part_parsing import ANYTHING, ParsedAtom, ParsedTerm, Part, PartReader
from nsrules.settings import MAX_BODY_LENGTH

ARROWS = f"{ARROW}|<-|<=|:-|{EXCEPTION_ARROW}"
_HEAD_END = re.compile(rf"(?<=\))\s*({ARROWS}|$)\s*")
_CONJUNCTION = re.compile(r"\s*(?:∧|&&?|,|\sand\s)\s*")
_CLEAR_CONJUNCTION = re.compile(r"\s*(?:∧|&&?|\sand\s)\s*|(?<=\)),\s*")
# What may precede a rule: its id, a number or a dash, the mark of an exception, or any cell of a table.
_COLUMN = re.compile(r"(?:[0-9a-f]{10}|[-+~<]?[\d.,]+(?:e[-+]?\d+)?%?|–|exception:)\s+|[^(]+?(?:\s{2,}|\t)")
_CACHED_PARTS = 2**16  # a file repeats the same atoms


class ParsedRule(NamedTuple):
    """A parsed rule. It refers to entities and relations by name, and the graph may lack those names."""

    columns: str  # the text before the rule
    text: str
    head: ParsedAtom
    parts: list[Part]
    is_exception: bool

    @property
    def links(self) -> list[ParsedAtom]:
        """The atoms of the body."""
        return [part for part in self.parts if isinstance(part, ParsedAtom)]


class RuleParser:
    """Parses rules about one graph. Reuse it for many rules, since it builds an index of the labels on first use."""

    def __init__(self, graph: Graph, lenient: bool) -> None:
        """If `lenient`, rules may name relations and entities that the graph lacks."""
        self._reader = PartReader(graph)
        self._lenient = lenient
        self._part = lru_cache(_CACHED_PARTS)(self._part_or_none)

    def _part_or_none(self, text: str, lenient: bool) -> Part | None:
        with suppress(InputError):
            return self._reader.part(text, lenient)
        return None

    def parse(self, line: str) -> ParsedRule:
        """Parse one rule, with names or labels. The caller prefixes an `InputError`'s message with the location."""
        line = line.strip()
        starts = [0]
        while column := _COLUMN.match(line, starts[-1]):
            starts.append(column.end())
        # A relation's name may look like a number, so try each start. An unknown name begins after the last column.
        attempts = [(start, False) for start in starts] + [(starts[-1], True)] * self._lenient
        for start, lenient in attempts:
            for arrow in _HEAD_END.finditer(line, start):
                head = self._part(line[start : arrow.start()], lenient)
                if isinstance(head, ParsedAtom):
                    is_exception = arrow[1] == EXCEPTION_ARROW or "exception:" in line[:start]
                    return ParsedRule(line[:start], line[start:], head, self._body(line[arrow.end() :]), is_exception)
        if head_end := _HEAD_END.search(line, starts[-1]):
            self._reader.part(line[starts[-1] : head_end.start()], self._lenient)  # raises the head's error
        raise InputError(f"expected a rule such as aunt(X, Y) {ARROW} sister(X, A) ∧ mother(A, Y)")

    def _body(self, text: str) -> list[Part]:
        if not text:
            return []
        parts = self._parts(text, lenient=False) or self._parts(text, self._lenient)
        if parts:
            return parts
        # Assume that no name contains a conjunction. This accepts Prolog's full stop, or raises the most useful error.
        return [self._reader.part(part, self._lenient) for part in _CLEAR_CONJUNCTION.split(text.removesuffix("."))]

    def _parts(self, body: str, lenient: bool) -> list[Part] | None:
        """Split a body at the conjunctions that leave valid parts. The others are inside names or numbers."""
        cuts = [*_CONJUNCTION.finditer(body)]
        starts = [0, *(cut.end() for cut in cuts)]
        ends = [*(cut.start() for cut in cuts), len(body)]
        read_from: dict[int, list[Part]] = {len(starts): []}  # by start: the parts from there on, if they parse
        for first in reversed(range(len(starts))):
            for following in reversed(read_from):  # the nearest first
                if part := self._part(body[starts[first] : ends[following - 1]], lenient):
                    read_from[first] = [part, *read_from[following]]
                    break
        return read_from.get(0)


def step_of(graph: Graph, link: ParsedAtom, source: ParsedTerm) -> int:
    """Return the step that walks an atom from one of its terms."""
    if link.relation is None:
        return graph.stay
    relation = graph.relations.ids[link.relation]
    return relation if link.head == source else graph.inverse(relation)


def other_term(link: ParsedAtom, term: ParsedTerm) -> ParsedTerm:
    """Return the term at an atom's other end."""
    return link.tail if link.head == term else link.head


def clause_of(graph: Graph, rule: ParsedRule) -> Clause | None:
    """Return the rule as a clause, or None if its body is not a single path from a variable of the head."""
    start = rule.head.head if rule.head.head.is_variable else rule.head.tail
    concluded = other_term(rule.head, start)
    remaining = rule.links
    if rule.head.relation is None or not start.is_variable or not len(remaining) == len(rule.parts) <= MAX_BODY_LENGTH:
        return None
    passed = [start]
    body = []
    while remaining:
        touching = [link for link in remaining if passed[-1] in (link.head, link.tail)]
        if len(touching) != 1 or not passed[-1].is_variable:
            return None
        remaining.remove(touching[0])
        body.append(step_of(graph, touching[0], passed[-1]))
        passed.append(other_term(touching[0], passed[-1]))

    if body and passed[-1] == passed[-2]:
        end = SELF
        passed.pop()
    else:
        end = NONE if passed[-1].is_variable else graph.entities.ids[passed[-1].name]
    if len(set(passed)) < len(passed) or ANYTHING in passed:
        return None
    if concluded.is_variable and concluded != start:
        is_cyclic = (passed[-1], end) == (concluded, NONE)
        return Clause(step_of(graph, rule.head, start), tuple(body)) if is_cyclic else None
    if graph.stay in body:  # only a cyclic clause can have a wildcard step
        return None
    constant = SELF if concluded == start else graph.entities.ids[concluded.name]
    return Clause(step_of(graph, rule.head, start), tuple(body), constant, end)
