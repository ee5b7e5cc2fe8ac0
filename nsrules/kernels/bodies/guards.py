"""The tests of plain rules, in the form that the kernels evaluate.

Each test becomes a *check*, a fixed-size record. A *guard* is the sequence of checks that one step must pass.
"""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.premises import (
    DAYS_PER_CALENDAR_MONTH,
    MONTHS_IN,
    Comparison,
    IsEntity,
    Test,
    ValueTest,
    bounds_of,
)
from nsrules.graph.queries import NONE
from nsrules.kernels.runtime.compiling import helper, inlined, signed
from nsrules.kernels.runtime.layout import KernelGraph, position_of, segment_edges
from nsrules.kernels.runtime.walkable import KernelQuery, loses_an_edge, may_walk

_NEVER, _VALUE, _COMPARISON, _HAS_FACT, _IS_ENTITY = range(5)
_AT_SOURCE, _BEFORE_STEP, _AFTER_STEP = range(3)  # the position on the path of the entity that a check is about
_CHECK = np.dtype(
    [
        ("kind", "i4"),
        ("position", "i4"),
        ("other_position", "i4"),  # the same as `position`, except in a comparison
        ("column", "i4"),  # an attribute's column, or the operator of a required fact
        ("other_column", "i4"),  # the other column of a comparison, or an entity constant, or NONE
        ("through", "i4"),  # the step to the neighbour that must have the fact, or NONE
        ("ends_guard", "i4"),  # whether this is the last check of its guard
        ("lower", "f8"),
        ("upper", "f8"),
    ],
    align=True,
)
_ATTRIBUTE_VALUE = np.dtype([("column", "i8"), ("value", "f8")], align=True)
_FIRST_NUMPY_DAY = date(1970, 1, 1).toordinal()


class Guards(NamedTuple):
    """The checks of some rules, and the graph's attribute values. A guard's id is the index of its first check."""

    checks: np.ndarray  # of _CHECK
    starts: np.ndarray  # [N + 1] each entity's first index in `values`
    values: np.ndarray  # of _ATTRIBUTE_VALUE


class _AttributeTable(NamedTuple):
    """A graph's attribute values, sorted by entity. A date has a second column, for differences in calendar months."""

    starts: np.ndarray
    values: np.ndarray
    columns: dict[tuple[str, str], int]  # by an attribute's name and its kind, or "calendar"
    codes: dict[str, int]  # shared by the categories of all attributes, so that two attributes can be compared


def _calendar_positions(ordinals: np.ndarray) -> np.ndarray:
    """Map date ordinals to a scale on which every month has the same length."""
    days = (ordinals.astype(np.int64) - _FIRST_NUMPY_DAY).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    return months.astype(np.int64) * DAYS_PER_CALENDAR_MONTH + (days - months).astype(np.int64)


def _attribute_table(graph: Graph) -> _AttributeTable:
    codes: dict[str, int] = {}
    columns: dict[tuple[str, str], np.ndarray] = {}
    for name, attribute in graph.attributes.items():
        columns[name, attribute.kind] = attribute.values
        if attribute.kind == "date":
            columns[name, "calendar"] = _calendar_positions(attribute.values)
        if attribute.kind == "category":
            own_codes = np.array([codes.setdefault(category, len(codes)) for category in attribute.categories])
            columns[name, attribute.kind] = own_codes[attribute.values.astype(np.int64)]

    entities = np.concatenate([np.empty(0, np.int64), *(graph.attributes[name].entities for name, _ in columns)])
    records = np.empty(len(entities), _ATTRIBUTE_VALUE)
    records["column"] = np.repeat(np.arange(len(columns)), [len(values) for values in columns.values()])
    records["value"] = np.concatenate([np.empty(0), *columns.values()])
    starts = np.concatenate([[0], np.bincount(entities, minlength=len(graph.entities)).cumsum()])
    numbers = {key: number for number, key in enumerate(columns)}
    return _AttributeTable(starts, records[np.argsort(entities, kind="stable")], numbers, codes)


class _ResolvedTest(NamedTuple):
    """The part of a check that does not depend on the position of its entities on the path."""

    kind: int
    column: int = NONE
    other_column: int = NONE
    lower: float = 0.0
    upper: float = 0.0
    through: int = NONE


def _resolve(graph: Graph, table: _AttributeTable, test: Test) -> _ResolvedTest:
    """Resolve a test's names to ids. If the graph lacks one of the names, no entity passes the test."""
    if isinstance(test, ValueTest):
        column = table.columns.get((test.attribute, test.kind), NONE)
        if isinstance(test.value, str):
            code = table.codes.get(test.value, NONE)
            return _ResolvedTest(_VALUE, column, NONE, code, code)
        return _ResolvedTest(_VALUE, column, NONE, *bounds_of(test))
    if isinstance(test, Comparison):
        kind = "calendar" if test.unit in MONTHS_IN else test.kind
        column = table.columns.get((test.attribute, kind), NONE)
        other_column = table.columns.get((test.other_attribute, kind), NONE)
        return _ResolvedTest(_COMPARISON, column, other_column, *bounds_of(test))
    if test.entity is not None and test.entity not in graph.entities.ids:
        return _ResolvedTest(_NEVER)
    entity = NONE if test.entity is None else graph.entities.ids[test.entity]
    if isinstance(test, IsEntity):
        return _ResolvedTest(_IS_ENTITY, other_column=entity)
    if not all(0 <= step < graph.stay for step in test.steps):
        raise ValueError(f"Expected a test of a step from 0 to {graph.stay - 1}.")
    return _ResolvedTest(
        _HAS_FACT, test.step, entity, test.at_least, through=NONE if test.through is None else test.through
    )


def _position(variable: int, depth: int) -> int:
    """Return a variable's position relative to the step from variable `depth` to variable `depth + 1`."""
    if variable == depth + 1:
        return _AFTER_STEP
    if variable == depth:
        return _BEFORE_STEP
    if variable == 0:
        return _AT_SOURCE
    raise ValueError("Expected a comparison of X with Y, or of two neighbouring variables.")


def kernel_guards(graph: Graph, guarded: Sequence[tuple[int, tuple[Test, ...]]]) -> tuple[Guards, list[int]]:
    """Build a guard from each (depth, tests) pair. Returns the guards, and the id of each."""
    if not guarded:
        return Guards(np.empty(0, _CHECK), np.empty(0, np.int64), np.empty(0, _ATTRIBUTE_VALUE)), []
    table = graph.derived("values by entity", lambda: _attribute_table(graph))
    rows: list[tuple] = []
    numbers = []
    for depth, tests in guarded:
        numbers.append(len(rows))
        # An entity constant for the step's target goes first, where `target_constant` looks for it.
        ordered = sorted(tests, key=lambda test: not (isinstance(test, IsEntity) and test.variable > depth))
        for test in ordered:
            check = _resolve(graph, table, test)
            other_variable = test.other_variable if isinstance(test, Comparison) else test.variable
            positions = _position(test.variable, depth), _position(other_variable, depth)
            columns = check.column, check.other_column, check.through
            rows.append((check.kind, *positions, *columns, test is ordered[-1], check.lower, check.upper))
    return Guards(np.array(rows, _CHECK), table.starts, table.values), numbers


@inlined
def _has_value(guards: Guards, entity: int, check: np.record, offset: float) -> bool:
    """Tell whether the entity has a value in the check's column with lower ≤ value − offset ≤ upper."""
    found = False
    for i in range(guards.starts[entity], guards.starts[entity + 1]):
        record = guards.values[i]
        found |= (record.column == check.column) & (check.lower <= record.value - offset <= check.upper)
    return found


@inlined
def _has_fact(graph: KernelGraph, query: KernelQuery, entity: int, step: int, target: int) -> bool:
    """Tell whether the entity has a visible edge of this step, which must lead to `target` unless that is NONE."""
    first, last = segment_edges(graph, entity, step)
    if target == NONE:
        return last - first > signed(loses_an_edge(query, entity, step))
    return position_of(graph.targets, first, last, target) != NONE and may_walk(query, entity, step, target)


@inlined
def _leads_to_fact(graph: KernelGraph, query: KernelQuery, entity: int, check: np.record) -> bool:
    """Tell whether the entity has the check's fact or, if `check.through` is set, whether enough neighbours have it."""
    step = signed(check.column)
    target = signed(check.other_column)
    through = signed(check.through)
    if through == NONE:
        return _has_fact(graph, query, entity, step, target)
    first, last = segment_edges(graph, entity, through)
    found = 0
    for e in range(first, last):
        neighbour = signed(graph.targets[e])
        if may_walk(query, entity, through, neighbour) and _has_fact(graph, query, neighbour, step, target):
            found += 1
            if found >= check.lower:
                return True
    return False


@inlined
def _entity_at(query: KernelQuery, position: int, h: int, t: int) -> int:
    if position == _AT_SOURCE:
        return query.source
    return h if position == _BEFORE_STEP else t


@helper
def passes_guard(graph: KernelGraph, query: KernelQuery, guards: Guards, guard: int, h: int, t: int) -> bool:
    """Tell whether the step from h to t passes a guard. If t is NONE, the checks that involve t are skipped."""
    while True:
        check = guards.checks[guard]
        entity = _entity_at(query, check.position, h, t)
        other = _entity_at(query, check.other_position, h, t)
        if check.kind == _NEVER:
            is_met = False
        elif entity == NONE or other == NONE:
            is_met = True
        elif check.kind == _IS_ENTITY:
            is_met = entity == check.other_column
        elif check.kind == _HAS_FACT:
            is_met = _leads_to_fact(graph, query, entity, check)
        elif check.kind == _VALUE:
            is_met = _has_value(guards, entity, check, 0.0)
        else:
            is_met = False
            for i in range(guards.starts[other], guards.starts[other + 1]):
                if guards.values[i].column == check.other_column:
                    is_met |= _has_value(guards, entity, check, guards.values[i].value)
        if not is_met or check.ends_guard:
            return is_met
        guard += 1


@helper
def depends_on_source(guards: Guards, guard: int) -> bool:
    """Tell whether a guard refers to the query's source, in which case its result can differ between queries."""
    while True:
        check = guards.checks[guard]
        if check.position == _AT_SOURCE or check.other_position == _AT_SOURCE:
            return True
        if check.ends_guard:
            return False
        guard += 1


@inlined
def target_constant(guards: Guards, guard: int) -> int:
    """Return the entity constant that a guard requires as its step's target, or NONE if there is none."""
    if guard == NONE:
        return NONE
    check = guards.checks[guard]
    if check.kind == _IS_ENTITY and check.position == _AFTER_STEP:
        return signed(check.other_column)
    return NONE
