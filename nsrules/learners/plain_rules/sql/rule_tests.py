"""The tests of plain rules in SQL.

Everything that a test can inspect is a *cell* of one table: an attribute value, a fact, or an entity's name. A cell has
a column, a number and a text. Each test becomes a *check*, which requires a cell of a given column with a given text
and a number within bounds. A comparison instead requires that the cells of two entities have the same text, and that
the difference of their numbers is within bounds. A move along an edge is kept if it passes all checks of its node.

For a fact of an entity's neighbours, the cell's number is how many of them have it. No cell occurs twice.
"""

import math
import sys
from collections.abc import Sequence
from typing import NamedTuple

from nsrules.graph.attributes import Attributes
from nsrules.graph.premises import (
    DAYS_PER_CALENDAR_MONTH,
    MONTHS_IN,
    Comparison,
    HasFact,
    IsEntity,
    Test,
    ValueTest,
    bounds_of,
)
from nsrules.learners.plain_rules.sql import attributes as sql_attributes
from nsrules.learners.plain_rules.sql.literals import Value, values_table

_NO_COLUMN = -1

# The engines have no common function that counts days, so the Gregorian formula is written out. Years start in March.
_VALUE_CELLS = f"""
  UNION ALL SELECT DISTINCT entity, id,
    CASE kind WHEN 'number' THEN CAST(value AS DOUBLE) WHEN 'category' THEN 0E0
      WHEN 'calendar' THEN (12 * y + m) * {DAYS_PER_CALENDAR_MONTH} + d
      ELSE 365 * march_y + FLOOR(march_y / 4E0) - FLOOR(march_y / 1E2) + FLOOR(march_y / 4E2)
        + FLOOR((153 * ((m + 9) % 12) + 2) / 5E0) + d - 306 END,
    CASE kind WHEN 'category' THEN value ELSE '' END
  FROM (SELECT *, CASE WHEN m <= 2 THEN y - 1 ELSE y END AS march_y
    FROM (SELECT *, YEAR(dated) AS y, MONTH(dated) AS m, DAY(dated) AS d
      FROM (SELECT a.entity, c.id, c.kind, a.value,
          CAST(CASE WHEN c.kind IN ('date', 'calendar') THEN a.value END AS DATE) AS dated
        FROM nsr_values a JOIN nsr_columns c ON c.name = a.name) v) v) v"""

_CELLS = """\
nsr_entities AS (
  SELECT head AS entity FROM nsr_facts UNION SELECT tail FROM nsr_facts
  UNION SELECT label FROM nsr_checks k JOIN nsr_columns c ON c.id = k.col AND c.kind = 'name'{more_entities}),
nsr_cells AS (
  SELECT e.entity, c.id AS col, 0E0 AS amount, e.entity AS label
  FROM nsr_entities e JOIN nsr_columns c ON c.kind = 'name'
  UNION ALL SELECT DISTINCT s.source, c.id, 0E0, CASE c.kind WHEN 'target' THEN s.target ELSE '' END
  FROM nsr_steps s JOIN nsr_columns c ON c.step = s.step AND c.first_step < 0
  UNION ALL SELECT t.source, c.id, CAST(COUNT(*) AS DOUBLE), s.target
  FROM nsr_columns c JOIN (SELECT DISTINCT col, label FROM nsr_checks) k ON k.col = c.id
  JOIN nsr_steps s ON s.step = c.step AND s.target = k.label
  JOIN nsr_steps t ON t.step = c.first_step AND t.target = s.source
  GROUP BY t.source, c.id, s.target{values})"""

# An empty body moves from the head to its entity constant if it has one, and otherwise to every entity.
_MOVES_WITHOUT_EDGES = """
    UNION ALL SELECT m.head, m.relation, n.node, m.head, b.target, 1E0, 0E0
    FROM nsr_mass_0 m
    JOIN nsr_nodes n ON n.relation = m.relation
    JOIN (SELECT node, target FROM nsr_bodiless WHERE has_constant = 1
      UNION ALL SELECT node, entity FROM nsr_bodiless CROSS JOIN nsr_entities WHERE has_constant = 0) b
    ON b.node = n.node"""

_PASSING = """\
SELECT v.head, v.relation, v.node, v.target, MAX(v.mass) AS mass, MAX(v.arriving) AS arriving
  FROM (SELECT head, relation, node, source, target, SUM(mass) AS mass, MAX(arriving) AS arriving
    FROM ({moves}) edges
    GROUP BY head, relation, node, source, target) v
  LEFT JOIN nsr_checks k ON k.node = v.node
  LEFT JOIN nsr_cells a ON a.col = k.col
    AND a.entity = CASE k.place WHEN 0 THEN v.source WHEN 1 THEN v.target ELSE v.head END
  LEFT JOIN nsr_cells b ON b.col = k.other_col
    AND b.entity = CASE k.other_place WHEN 0 THEN v.source WHEN 1 THEN v.target ELSE v.head END
  GROUP BY v.head, v.relation, v.node, v.source, v.target
  HAVING COUNT(DISTINCT k.id) = COUNT(DISTINCT CASE
    WHEN k.other_col < 0 AND a.label = k.label AND a.amount BETWEEN k.lowest AND k.highest THEN k.id
    WHEN a.label = b.label AND a.amount - b.amount BETWEEN k.lowest AND k.highest THEN k.id END)"""


class Guarded(NamedTuple):
    """A node of the trie whose step has tests, or the test of some rules with constants."""

    node: int
    depth: int  # the index of the variable at which the step starts
    tests: tuple[Test, ...]
    has_edges: bool  # false for an empty body


class _CellColumn(NamedTuple):
    kind: str  # "number", "date", "calendar" or "category" of an attribute; "fact" or "target" of a step; or "name"
    name: str = ""
    step: int = -1
    first_step: int = -1  # the step to the neighbour that has the fact, or -1


class _CellCheck(NamedTuple):
    column: _CellColumn
    other_column: _CellColumn | None = None
    label: str = ""
    bounds: tuple[float, float] = (0.0, 0.0)


def _check_of(test: Test) -> _CellCheck:
    if isinstance(test, IsEntity):
        return _CellCheck(_CellColumn("name"), label=test.entity)
    if isinstance(test, HasFact):
        column = _CellColumn("fact" if test.entity is None else "target", step=test.step)
        if test.through is None:
            return _CellCheck(column, label=test.entity or "")
        return _CellCheck(column._replace(first_step=test.through), None, test.entity or "", (test.at_least, math.inf))
    if isinstance(test, Comparison):
        kind = "calendar" if test.unit in MONTHS_IN else test.kind
        return _CellCheck(
            _CellColumn(kind, test.attribute), _CellColumn(kind, test.other_attribute), bounds=bounds_of(test)
        )
    if isinstance(test.value, str):
        return _CellCheck(_CellColumn(test.kind, test.attribute), label=test.value)
    return _CellCheck(_CellColumn(test.kind, test.attribute), bounds=bounds_of(test))


def _tested_attributes(guarded: Sequence[Guarded]) -> set[str]:
    tests = [test for node in guarded for test in node.tests if isinstance(test, ValueTest | Comparison)]
    others = {test.other_attribute for test in tests if isinstance(test, Comparison)}
    return {test.attribute for test in tests} | others


def heading(guarded: Sequence[Guarded]) -> str:
    """Return the SQL comment that documents the table `attributes`, or "" if no test reads it."""
    return sql_attributes.HEADING if _tested_attributes(guarded) else ""


def _check_tables(guarded: Sequence[Guarded]) -> list[str]:
    """Write the tables of checks and columns. `place` is 0 for a step's source, 1 for its target, and < 0 for X."""
    columns: dict[_CellColumn, int] = {}
    rows: list[Sequence[Value]] = []
    for node, depth, tests, _ in guarded:
        for test in tests:
            check = _check_of(test)
            column = columns.setdefault(check.column, len(columns))
            other = [_NO_COLUMN, 0]
            if isinstance(test, Comparison) and check.other_column is not None:
                other = [columns.setdefault(check.other_column, len(columns)), test.other_variable - depth]
            lowest, highest = (
                min(max(float(bound), -sys.float_info.max), sys.float_info.max) for bound in check.bounds
            )
            rows.append((len(rows), node, column, test.variable - depth, *other, check.label, lowest, highest))
    return [
        values_table(
            "nsr_columns", "id, kind, name, step, first_step", [(number, *column) for column, number in columns.items()]
        ),
        values_table("nsr_checks", "id, node, col, place, other_col, other_place, label, lowest, highest", rows),
    ]


def _bodiless_row(guarded: Guarded) -> Sequence[Value]:
    constants = [test.entity for test in guarded.tests if isinstance(test, IsEntity) and test.variable == 1]
    return guarded.node, len(constants), "".join(constants)


def tables(guarded: Sequence[Guarded], attributes: Attributes, more_entities: str) -> list[str]:
    """Write the common table expressions that `passing` reads. `more_entities` is "", or a UNION that adds some."""
    if not guarded:
        return []
    parts = _check_tables(guarded)
    if bodiless := [_bodiless_row(node) for node in guarded if not node.has_edges]:
        parts.append(values_table("nsr_bodiless", "node, has_constant, target", bodiless))
    tested = _tested_attributes(guarded)
    if not tested:
        return [*parts, _CELLS.format(more_entities=more_entities, values="")]
    parts += sql_attributes.tables(attributes, tested)
    more_entities += "\n  UNION SELECT entity FROM nsr_attributes"
    return [*parts, _CELLS.format(more_entities=more_entities, values=_VALUE_CELLS)]


def passing(moves: str, guarded: Sequence[Guarded], depth: int) -> str:
    """Wrap the query for the moves at this depth, so that it keeps only those that pass their nodes' checks."""
    own = [node for node in guarded if node.depth == depth]
    if not own:
        return moves
    if not all(node.has_edges for node in own):
        moves += _MOVES_WITHOUT_EDGES
    return _PASSING.format(moves=moves)
