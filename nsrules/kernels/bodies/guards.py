"""The tests of plain rules, as the kernels apply them. A *guard* is the run of checks that one step must pass."""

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
from nsrules.kernels.runtime.walkable import Query, loses_an_edge, may_walk

_NEVER, _VALUE, _COMPARISON, _HAS_FACT, _IS_ENTITY = range(5)
_AT_SOURCE, _BEFORE_STEP, _AFTER_STEP = range(3)  # where a check finds its entity
_CHECK = np.dtype(
    [
        ("kind", "i4"),
        ("place", "i4"),
        ("other_place", "i4"),  # the same as `place`, except in a comparison
        ("column", "i4"),  # or the step of a fact
        ("other_column", "i4"),  # or an entity, or NONE
        ("through", "i4"),  # the step to the neighbour that must have the fact, or NONE
        ("ends_guard", "i4"),
        ("least", "f8"),
        ("greatest", "f8"),
    ],
    align=True,
)
_CELL = np.dtype([("column", "i8"), ("value", "f8")], align=True)
_FIRST_NUMPY_DAY = date(1970, 1, 1).toordinal()


class Guards(NamedTuple):
    """The checks of some rules, and the values of the graph that they are made on. A guard goes by its first check."""

    checks: np.ndarray  # of _CHECK
    starts: np.ndarray  # [N + 1] each entity's first cell
    cells: np.ndarray  # of _CELL


class _Values(NamedTuple):
    """A graph's attributes, entity by entity. A date attribute has a second column, on the calendar of months."""

    starts: np.ndarray
    cells: np.ndarray
    columns: dict[tuple[str, str], int]  # by an attribute's name and its kind, or "calendar"
    codes: dict[str, int]  # of the categories of all attributes, so that two attributes can be compared


def _on_calendar(ordinals: np.ndarray) -> np.ndarray:
    days = (ordinals.astype(np.int64) - _FIRST_NUMPY_DAY).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    return months.astype(np.int64) * DAYS_PER_CALENDAR_MONTH + (days - months).astype(np.int64)


def _lay_out_values(graph: Graph) -> _Values:
    codes: dict[str, int] = {}
    columns: dict[tuple[str, str], np.ndarray] = {}
    for name, attribute in graph.attributes.items():
        columns[name, attribute.kind] = attribute.values
        if attribute.kind == "date":
            columns[name, "calendar"] = _on_calendar(attribute.values)
        if attribute.kind == "category":
            own_codes = np.array([codes.setdefault(category, len(codes)) for category in attribute.categories])
            columns[name, attribute.kind] = own_codes[attribute.values.astype(np.int64)]

    entities = np.concatenate([np.empty(0, np.int64), *(graph.attributes[name].entities for name, _ in columns)])
    cells = np.empty(len(entities), _CELL)
    cells["column"] = np.repeat(np.arange(len(columns)), [len(values) for values in columns.values()])
    cells["value"] = np.concatenate([np.empty(0), *columns.values()])
    starts = np.concatenate([[0], np.bincount(entities, minlength=len(graph.entities)).cumsum()])
    numbers = {key: number for number, key in enumerate(columns)}
    return _Values(starts, cells[np.argsort(entities, kind="stable")], numbers, codes)


class _Check(NamedTuple):
    """What a test asks, apart from where its entities are found."""

    kind: int
    column: int = NONE
    other_column: int = NONE
    least: float = 0.0
    greatest: float = 0.0
    through: int = NONE


def _check_of(graph: Graph, values: _Values, test: Test) -> _Check:
    """Look up a test's names. If the graph lacks one, nothing meets the test."""
    if isinstance(test, ValueTest):
        column = values.columns.get((test.attribute, test.kind), NONE)
        if isinstance(test.value, str):
            code = values.codes.get(test.value, NONE)
            return _Check(_VALUE, column, NONE, code, code)
        return _Check(_VALUE, column, NONE, *bounds_of(test))
    if isinstance(test, Comparison):
        kind = "calendar" if test.unit in MONTHS_IN else test.kind
        column = values.columns.get((test.attribute, kind), NONE)
        other_column = values.columns.get((test.other_attribute, kind), NONE)
        return _Check(_COMPARISON, column, other_column, *bounds_of(test))
    if test.entity is not None and test.entity not in graph.entities.ids:
        return _Check(_NEVER)
    entity = NONE if test.entity is None else graph.entities.ids[test.entity]
    if isinstance(test, IsEntity):
        return _Check(_IS_ENTITY, other_column=entity)
    if not all(0 <= step < graph.stay for step in test.steps):
        raise ValueError(f"Expected a test of a step from 0 to {graph.stay - 1}.")
    return _Check(_HAS_FACT, test.step, entity, through=NONE if test.through is None else test.through)


def _place(variable: int, depth: int) -> int:
    """Say where a variable's entity is, for a walk that takes the step from variable `depth` to the next."""
    if variable == depth + 1:
        return _AFTER_STEP
    if variable == depth:
        return _BEFORE_STEP
    if variable == 0:
        return _AT_SOURCE
    raise ValueError("Expected a comparison of X with Y, or of two neighbouring variables.")


def kernel_guards(graph: Graph, guarded: Sequence[tuple[int, tuple[Test, ...]]]) -> tuple[Guards, list[int]]:
    """Lay out the tests of steps, each of which is given with its depth. Also return the number of each guard."""
    if not guarded:
        return Guards(np.empty(0, _CHECK), np.empty(0, np.int64), np.empty(0, _CELL)), []
    values = graph.derived("values by entity", lambda: _lay_out_values(graph))
    rows: list[tuple] = []
    numbers = []
    for depth, tests in guarded:
        numbers.append(len(rows))
        # A constant goes first, where `only_arrival` looks for it.
        ordered = sorted(tests, key=lambda test: not (isinstance(test, IsEntity) and test.variable > depth))
        for test in ordered:
            check = _check_of(graph, values, test)
            other_variable = test.other_variable if isinstance(test, Comparison) else test.variable
            places = _place(test.variable, depth), _place(other_variable, depth)
            columns = check.column, check.other_column, check.through
            rows.append((check.kind, *places, *columns, test is ordered[-1], check.least, check.greatest))
    return Guards(np.array(rows, _CHECK), values.starts, values.cells), numbers


@inlined
def _has_value(guards: Guards, entity: int, check: np.record, less: float) -> bool:
    """Tell whether one of an entity's values in the check's column, `less` so much, lies within its bounds."""
    found = False
    for i in range(guards.starts[entity], guards.starts[entity + 1]):
        cell = guards.cells[i]
        found |= (cell.column == check.column) & (check.least <= cell.value - less <= check.greatest)
    return found


@inlined
def _has_fact(graph: KernelGraph, query: Query, entity: int, step: int, target: int) -> bool:
    """Tell whether an edge that is not hidden leaves an entity by a step, for the `target` unless that is NONE."""
    first, last = segment_edges(graph, entity, step)
    if target == NONE:
        return last - first > signed(loses_an_edge(query, entity, step))
    return position_of(graph.targets, first, last, target) != NONE and may_walk(query, entity, step, target)


@inlined
def _leads_to_fact(graph: KernelGraph, query: Query, entity: int, check: np.record) -> bool:
    """Tell whether an entity has a check's fact or, if the check goes through a step, whether a neighbour has."""
    step = signed(check.column)
    target = signed(check.other_column)
    through = signed(check.through)
    if through == NONE:
        return _has_fact(graph, query, entity, step, target)
    first, last = segment_edges(graph, entity, through)
    for e in range(first, last):
        neighbour = signed(graph.targets[e])
        if may_walk(query, entity, through, neighbour) and _has_fact(graph, query, neighbour, step, target):
            return True
    return False


@inlined
def _entity_at(query: Query, place: int, h: int, t: int) -> int:
    if place == _AT_SOURCE:
        return query.source
    return h if place == _BEFORE_STEP else t


@helper
def passes(graph: KernelGraph, query: Query, guards: Guards, guard: int, h: int, t: int) -> bool:
    """Tell whether the step from h to t passes a guard. If t is NONE, only the checks that do not need it are made."""
    while True:
        check = guards.checks[guard]
        entity = _entity_at(query, check.place, h, t)
        other = _entity_at(query, check.other_place, h, t)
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
                if guards.cells[i].column == check.other_column:
                    is_met |= _has_value(guards, entity, check, guards.cells[i].value)
        if not is_met or check.ends_guard:
            return is_met
        guard += 1


@helper
def looks_at_source(guards: Guards, guard: int) -> bool:
    """Tell whether a guard compares with the query's source, so that the same edge may pass for one query only."""
    while True:
        check = guards.checks[guard]
        if check.place == _AT_SOURCE or check.other_place == _AT_SOURCE:
            return True
        if check.ends_guard:
            return False
        guard += 1


@inlined
def only_arrival(guards: Guards, guard: int) -> int:
    """Return the one entity that a guard lets its step arrive at, if it names one; otherwise NONE."""
    if guard == NONE:
        return NONE
    check = guards.checks[guard]
    if check.kind == _IS_ENTITY and check.place == _AFTER_STEP:
        return signed(check.other_column)
    return NONE
