"""The text of a plain rule with its tests, and the values and facts by which a path meets those tests."""

import json
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph, Triple
from nsrules.graph.attributes import date_text
from nsrules.graph.premises import (
    DATE_UNITS,
    WITHIN,
    Comparison,
    HasFact,
    IsEntity,
    Premise,
    Test,
    ValueTest,
    variables_of,
)
from nsrules.rules.clauses import ARROW, INNER_VARIABLES, Atom, Clause, Fact, constant_text
from nsrules.util.display import printable

_GROUPED_FROM = 10_000  # a smaller number may be a year
_WHOLE_BELOW = 1e15
# A category is quoted if it could be taken for a part of the rule.
_NEEDS_QUOTES = re.compile(r'^$|^[\s"]|\s$|[∧&←]|\([A-Z]\)$')


def variable_names(premise: Premise) -> list[str]:
    """Name a premise's variables, from X to Y."""
    return ["X", *INNER_VARIABLES[: premise.last - 1], "Y"]


def number_text(number: float) -> str:
    """Write a number exactly, with thousands separators if it is large."""
    grouping = "," if abs(number) >= _GROUPED_FROM else ""
    if number == round(number) and abs(number) < _WHOLE_BELOW:
        return format(round(number), grouping)
    return format(number, grouping)


def _value_text(kind: str, value: float | str) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False) if _NEEDS_QUOTES.search(value) else value
    if kind == "date":
        return date_text(value)
    return number_text(value)


def _attribute_text(graph: Graph, attribute: str, labels: bool) -> str:
    if not labels or attribute not in graph.attributes:
        return attribute
    names = graph.attribute_names
    return names.shown(names.ids[attribute])


def _entity_text(graph: Graph, name: str, labels: bool) -> str:
    if labels and name in graph.entities.ids:
        name = graph.entities.shown(graph.entities.ids[name])
    return constant_text(name)


def _comparison_text(graph: Graph, test: Comparison, terms: Sequence[str], labels: bool) -> str:
    first = f"{_attribute_text(graph, test.attribute, labels)}({terms[test.variable]})"
    second = f"{_attribute_text(graph, test.other_attribute, labels)}({terms[test.other_variable]})"
    amount = number_text(test.amount)
    if test.unit in DATE_UNITS:
        amount += " " + (test.unit.removesuffix("s") if test.amount == 1 else test.unit)
    if test.sign == WITHIN:
        return f"|{first} − {second}| ≤ {amount}"
    if test.amount == 0:
        return f"{first} {test.sign} {second}"
    return f"{first} − {second} {test.sign} {amount}"


def _test_text(
    graph: Graph, test: ValueTest | Comparison | HasFact, terms: Sequence[str], neighbour: str, labels: bool
) -> str:
    """Write a test. `neighbour` names the intermediate variable of a test with two steps."""
    if isinstance(test, Comparison):
        return _comparison_text(graph, test, terms, labels)
    if isinstance(test, ValueTest):
        attribute = _attribute_text(graph, test.attribute, labels)
        return f"{attribute}({terms[test.variable]}) {test.sign} {_value_text(test.kind, test.value)}"
    other_end = "_" if test.entity is None else _entity_text(graph, test.entity, labels)
    passed = [terms[test.variable], *[neighbour] * (len(test.steps) - 1), other_end]
    atoms = [Atom.of_step(passed[i], step, passed[i + 1], len(graph.relations)) for i, step in enumerate(test.steps)]
    parts = [atom.text(graph.entities, graph.relations, labels) for atom in atoms]
    if test.at_least > 1:
        parts.append(f"count({neighbour}) ≥ {test.at_least}")
    return " ∧ ".join(parts)


def path_atoms(graph: Graph, relation: int, premise: Premise, terms: Sequence[str]) -> list[Atom]:
    """List a rule's head and then the atoms of its body, with these `terms` for its variables."""
    atoms = [Atom(relation, terms[0], terms[-1])]
    for depth, step in enumerate(premise.body):
        atoms.append(Atom.of_step(terms[depth], step, terms[depth + 1], len(graph.relations)))
    return atoms


def premise_text(graph: Graph, relation: int, premise: Premise, labels: bool = False, verb: str = ARROW) -> str:
    """Write a rule, with each test after the atom that introduces its variables.

    `labels` writes labels in place of names, and `verb` replaces the arrow.
    """
    if not premise.tests:
        return Clause(relation, premise.body).text(graph.entities, graph.relations, labels, verb=verb)
    terms = variable_names(premise)
    for test in premise.tests:
        if isinstance(test, IsEntity):
            terms[test.variable] = _entity_text(graph, test.entity, labels)
    head, *body = (
        atom.text(graph.entities, graph.relations, labels) for atom in path_atoms(graph, relation, premise, terms)
    )
    two_step_tests = [test for test in premise.tests if isinstance(test, HasFact) and test.through is not None]
    neighbours: dict[Test, str] = {
        test: "Z" if len(two_step_tests) == 1 else f"Z{number}" for number, test in enumerate(two_step_tests, start=1)
    }
    parts = []
    for depth in range(premise.last):
        parts += body[depth : depth + 1]
        for test in premise.tests:
            if not isinstance(test, IsEntity) and max(*variables_of(test), 1) == depth + 1:
                parts.append(_test_text(graph, test, terms, neighbours.get(test, ""), labels))
    text = f"{head} {verb} {' ∧ '.join(parts)}" if parts else head
    return printable(text) if labels else text


class Finding(NamedTuple):
    """A value or a fact that satisfies a test."""

    named: Triple  # an entity, an attribute and a value as text; or a fact
    shown: str


def _values_found(graph: Graph, name: str, entity: int, category: float | str | None = None) -> list[Finding]:
    """List an entity's values of an attribute, or only the given `category` if that is a string."""
    attribute = graph.attributes[name]
    findings = []
    for value in attribute.of(entity).tolist():
        text = attribute.text(value)
        if isinstance(category, str) and text != category:
            continue
        shown = _value_text(attribute.kind, text if attribute.kind == "category" else value)
        shown = f"{_attribute_text(graph, name, labels=True)}({graph.entities.shown(entity)}) = {printable(shown)}"
        findings.append(Finding((graph.entities[entity], name, text), shown))
    return findings


def _facts_found(
    graph: Graph, entity: int, steps: Sequence[int], goal: str | None, hidden: Collection[Fact]
) -> list[Finding]:
    """Return the facts of one path along `steps` from `entity` to `goal`, or to any entity if `goal` is None."""
    _, targets = graph.follow(np.array([entity]), steps[0])
    for target in targets.tolist():
        fact = graph.as_fact(entity, steps[0], target)
        if fact in hidden:
            continue
        if len(steps) == 1 and goal in (None, graph.entities[target]):
            return [Finding(graph.named(fact), graph.shown(fact))]
        if len(steps) > 1 and (further := _facts_found(graph, target, steps[1:], goal, hidden)):
            return [Finding(graph.named(fact), graph.shown(fact)), *further]
    return []


def findings(graph: Graph, tests: Sequence[Test], path: Sequence[int], hidden: Collection[Fact] = ()) -> list[Finding]:
    """List the values and the facts by which the entities of a `path` meet the tests. `hidden` facts are not cited."""
    found = []
    for test in tests:
        entity = path[test.variable]
        if isinstance(test, ValueTest):
            found += _values_found(graph, test.attribute, entity, test.value)
        elif isinstance(test, Comparison):
            found += _values_found(graph, test.attribute, entity)
            found += _values_found(graph, test.other_attribute, path[test.other_variable])
        elif isinstance(test, HasFact):
            found += _facts_found(graph, entity, test.steps, test.entity, hidden)
    return list(dict.fromkeys(found))


def findings_text(found: Sequence[Finding]) -> str:
    """Join what `findings` gives, as in `salary(ann) = 135,500 ∧ won(bo, medal)`."""
    return " ∧ ".join(finding.shown for finding in found)
