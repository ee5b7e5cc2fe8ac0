"""Turning a parsed rule into a plain rule: a path from X to Y, and tests."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import permutations
from typing import NamedTuple

from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.graph.premises import Comparison, HasFact, IsEntity, Premise, Test, ValueTest, in_order
from nsrules.rules.parsing import ParsedRule, RuleParser, other_term, step_of
from nsrules.rules.part_parsing import (
    ANYTHING,
    Difference,
    NeighbourCount,
    ParsedAtom,
    ParsedTerm,
    Part,
    Threshold,
    first_reading,
)
from nsrules.settings import MAX_BODY_LENGTH

LINE_UNDER_A_RULE = re.compile(r"\n\s*(?:e\.g\.|holds for) .*")
_MAX_PARTS = 2 * MAX_BODY_LENGTH


class WrittenRule(NamedTuple):
    """A plain rule without its learned parameters."""

    relation: int
    premise: Premise
    is_exception: bool


def parse_premise(graph: Graph, line: str) -> WrittenRule:
    """Parse one rule, with the graph's names or labels. Any numbers that precede it are ignored."""
    line = LINE_UNDER_A_RULE.sub("", line.strip()).strip()
    try:
        return premise_of(graph, RuleParser(graph, lenient=False).parse(line))
    except InputError as error:
        reason = str(error)
        raise InputError(f"Cannot read the rule {line!r}: {reason}{'' if reason[-1] in '.?' else '.'}") from error


def _terms(part: Part) -> list[ParsedTerm]:
    if isinstance(part, ParsedAtom):
        return [part.head, part.tail]
    if isinstance(part, NeighbourCount):
        return []  # it only qualifies the two atoms that use its variable
    return [part.value.term] if isinstance(part, Threshold) else [part.value.term, part.other.term]


class _AtomPath(NamedTuple):
    """Some atoms in the order in which they lead from one end of the head to the other."""

    terms: list[ParsedTerm]
    links: list[ParsedAtom]


def _paths(so_far: _AtomPath, goal: ParsedTerm, links: list[ParsedAtom]) -> Iterator[_AtomPath]:
    """Yield each extension of the path to `goal`, through named variables that it has not passed yet."""
    here = so_far.terms[-1]
    for link in links:
        if here not in (link.head, link.tail):
            continue
        there = other_term(link, here)
        longer = _AtomPath([*so_far.terms, there], [*so_far.links, link])
        if there == goal:
            yield longer
        elif there.is_variable and there != ANYTHING and there not in so_far.terms:
            yield from _paths(longer, goal, links)


def premise_of(graph: Graph, rule: ParsedRule) -> WrittenRule:
    """Find a path among the atoms such that all other parts are valid tests. If there is none, the body is empty."""
    head = rule.head
    if head.relation is None or head.head == head.tail or ANYTHING in (head.head, head.tail):
        raise InputError("the head must name a relation and two different ends, as in r(X, Y)")
    parts = list(dict.fromkeys(rule.parts))
    if len(parts) > _MAX_PARTS:
        raise InputError(f"a rule has at most {MAX_BODY_LENGTH} steps, and as many tests")
    links = [part for part in parts if isinstance(part, ParsedAtom)]
    paths = [*_paths(_AtomPath([head.head], []), head.tail, links), _AtomPath([head.head, head.tail], [])]
    if not (head.head.is_variable and head.tail.is_variable):
        # Two atoms that lead to the head's constant may be a path or a test. A test's neighbour is printed as Z.
        paths.sort(key=lambda path: any(term.is_variable and term.name[0] == "Z" for term in path.terms[1:-1]))
    uses = Counter(term for part in (head, *parts) for term in _terms(part))
    premise = first_reading((partial(_premise_along, graph, path, parts, uses) for path in paths), expected="")
    return WrittenRule(graph.relations.ids[head.relation], premise, rule.is_exception)


def _premise_along(graph: Graph, path: _AtomPath, parts: list[Part], uses: Counter[ParsedTerm]) -> Premise:
    untested = Premise(tuple(step_of(graph, link, term) for link, term in zip(path.links, path.terms, strict=False)))
    tests: list[Test] = [
        IsEntity(variable, term.name) for variable, term in enumerate(path.terms) if not term.is_variable
    ]
    tests += [_test_of_values(part, path, untested) for part in parts if isinstance(part, Threshold | Difference)]
    minimums = dict(sorted(part for part in parts if isinstance(part, NeighbourCount)))  # the highest for each variable
    off_the_path = [part for part in parts if isinstance(part, ParsedAtom) and part not in path.links]
    for first, second in permutations(off_the_path.copy(), 2):
        if test := _test_through_a_neighbour(graph, first, second, path, uses):
            neighbour = other_term(first, path.terms[test.variable])
            tests.append(replace(test, at_least=minimums.pop(neighbour, 1)))
            off_the_path = [link for link in off_the_path if link not in (first, second)]
    if minimums:
        raise InputError("count(Z) goes with a test of neighbours, as in hasAtom(X, Z) ∧ type(Z, Bromine)")
    tests += [_test_of_facts(graph, link, path, uses) for link in off_the_path]
    if len(untested.body) > MAX_BODY_LENGTH or not (untested.body or tests):
        raise InputError(f"a rule has 1 to {MAX_BODY_LENGTH} steps, or a test")
    return Premise(untested.body, in_order(tests))


def _not_one_path(path: _AtomPath) -> InputError:
    ends = f"from {path.terms[0].name} to {path.terms[-1].name}"
    return InputError(f"the body must be one path {ends}, with tests of its variables such as won(Y, _) or age(A) ≥ 18")


def _test_through_a_neighbour(
    graph: Graph, first: ParsedAtom, second: ParsedAtom, path: _AtomPath, uses: Counter[ParsedTerm]
) -> HasFact | None:
    """Read two atoms as a test if they lead from the path to a constant, through a variable that only they use."""
    for here, neighbour in ((first.head, first.tail), (first.tail, first.head)):
        is_neighbour = neighbour.is_variable and neighbour not in (ANYTHING, *path.terms) and uses[neighbour] == 2
        if here in path.terms and is_neighbour and neighbour in (second.head, second.tail):
            goal = other_term(second, neighbour)
            if not goal.is_variable and None not in (first.relation, second.relation):
                return HasFact(
                    path.terms.index(here), step_of(graph, second, neighbour), goal.name, step_of(graph, first, here)
                )
    return None


def _test_of_facts(graph: Graph, link: ParsedAtom, path: _AtomPath, uses: Counter[ParsedTerm]) -> HasFact:
    """Read an atom as a test if it leads from the path to a constant, or to a variable that occurs nowhere else."""
    for here, there in ((link.head, link.tail), (link.tail, link.head)):
        is_anything = there == ANYTHING or (there.is_variable and uses[there] == 1)
        if here not in path.terms or not (is_anything or not there.is_variable):
            continue
        # Without a path, a dangling variable such as A in r(X, A) ∧ s(B, Y) is more often a mistake than a test.
        if is_anything and there != ANYTHING and not path.links and all(term.is_variable for term in path.terms):
            break
        if link.relation is None:
            raise InputError("only a step of the path can be linked; a test names its relation")
        return HasFact(path.terms.index(here), step_of(graph, link, here), None if is_anything else there.name)
    raise _not_one_path(path)


def _test_of_values(part: Threshold | Difference, path: _AtomPath, untested: Premise) -> Test:
    if any(term not in path.terms for term in _terms(part)):
        raise _not_one_path(path)
    variable = path.terms.index(part.value.term)
    if isinstance(part, Threshold):
        return ValueTest(variable, part.value.attribute, part.kind, part.sign, part.bound)
    other = path.terms.index(part.other.term)
    if not untested.may_compare(variable, other):
        raise InputError("a test compares X with Y, or two variables that one atom joins")
    return Comparison(variable, part.value.attribute, other, part.other.attribute, part.sign, part.amount, part.unit)
