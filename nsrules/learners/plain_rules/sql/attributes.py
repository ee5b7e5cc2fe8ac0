"""The part of the SQL query that reads and validates the table `attributes`.

The engines' casts are lenient: DuckDB parses 31-01-20 as a date in the year 31, and Spark parses 1d as a number. So the
query accepts only formats that it parses as nsrules does, and fails on any other. A value that was misread or treated
as missing would silently give wrong scores.
"""

import re
from collections.abc import Collection, Iterator, Sequence

from nsrules.data.attributes.declared_types import POINT
from nsrules.graph.attributes import Attribute, Attributes, attribute_names, attribute_rows
from nsrules.graph.names import Names
from nsrules.learners.plain_rules.sql.literals import Value, literal, spellings_table, values_table

HEADING = """
-- It also reads attributes(entity, attribute, value), all text: numbers such as 135500.5, and dates as 2020-01-31.
-- A missing value is NULL or empty. A value that is written in another way stops the query."""

_NUMBER = "[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-2]?[0-9]{1,2})?"
_THOUSANDS = "[-+]?[1-9][0-9]{0,2}[.][0-9]{3}"  # such as 90.000, which may be 90 or 90000
_DATE = "-?[0-9]{4}-[0-9]{2}-[0-9]{2}"

# What the error message asks for, by format.
_EXPECTED = {
    "decimal": "a number such as 135500.5",
    "number": "a number such as 135500.5, in which a point cannot separate thousands: 90000 or 90.0000",
    "date": "a date such as 2020-01-31",
    "boolean": "true or false, spelled as in the model",
    "category": "a category without extra spaces",
}

# The engines have no common function to raise an error. A failed cast raises one, and its message quotes the text.
_VALUES = """\
nsr_values AS (
  SELECT a.entity, f.name, CASE WHEN CASE f.format
      WHEN 'decimal' THEN {is_number}
      WHEN 'number' THEN {is_number} AND NOT {may_be_thousands}
      WHEN 'date' THEN {is_date}
      WHEN 'boolean' THEN k.category IS NOT NULL
      ELSE k.category IS NOT NULL OR (a.value = TRIM(a.value) AND a.value NOT LIKE '%  %'
        AND LOWER(a.value) NOT IN ({missing_marks})) END
    THEN a.value
    ELSE CAST(CAST(f.name || ' of ' || a.entity || ' is ' || a.value || '. Write NULL or ' || f.expected AS INT)
      AS STRING) END AS value
  FROM nsr_attributes a
  JOIN nsr_attribute_names n ON n.spelling = a.attribute
  JOIN nsr_formats f ON f.id = n.id
  LEFT JOIN nsr_categories k ON k.id = f.id AND k.category = a.value)"""

_NON_EMPTY = "nsr_attributes AS (SELECT * FROM attributes WHERE entity <> '' AND attribute <> '' AND value <> '')"


def unambiguous_rows(attributes: Attributes, entities: Names) -> Iterator[tuple[str, str, str]]:
    """Yield (entity, attribute, value) as the query accepts them: the number 1.234 is written as 1.2340."""
    for entity, name, text in attribute_rows(attributes, entities):
        is_ambiguous = attributes[name].kind == "number" and re.fullmatch(_THOUSANDS, text)
        yield entity, name, f"{text}0" if is_ambiguous else text


def _matches(pattern: str) -> str:
    return f"REGEXP_EXTRACT(a.value, {literal(pattern)}, 0) = a.value"


def _format(attribute: Attribute) -> str:
    from nsrules.data.attributes.categorical import are_booleans  # imports pyarrow, which opening a model does not need

    if attribute.kind == "number" and attribute.way == POINT:
        return "decimal"
    return "boolean" if are_booleans(attribute.categories) else attribute.kind


def tables(attributes: Attributes, tested: Collection[str]) -> list[str]:
    """Write `nsr_attributes`, the non-empty rows, and `nsr_values`, the validated values of the `tested` attributes."""
    from nsrules.data.attributes.categorical import MISSING_VALUE_MARKERS

    formats: list[Sequence[Value]] = []
    categories: list[Sequence[Value]] = [(-1, "")]  # SQL has no empty list
    for number, (name, attribute) in enumerate(attributes.items()):
        if name in tested:
            own_format = _format(attribute)
            formats.append((number, name, own_format, _EXPECTED[own_format]))
            categories += [(number, category) for category in attribute.categories]
    values = _VALUES.format(
        is_number=_matches(_NUMBER),
        may_be_thousands=_matches(_THOUSANDS),
        is_date=_matches(_DATE),
        missing_marks=", ".join(map(literal, sorted(MISSING_VALUE_MARKERS))),
    )
    return [
        spellings_table("nsr_attribute_names", attribute_names(attributes)),
        values_table("nsr_formats", "id, name, format, expected", formats),
        values_table("nsr_categories", "id, category", categories),
        _NON_EMPTY,
        values,
    ]
