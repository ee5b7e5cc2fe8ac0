"""Constants in SQL, written so that DuckDB and Spark read them alike."""

import re
from collections.abc import Iterable, Sequence

from nsrules.graph.names import Names

# Engines disagree on quotes and backslashes inside a literal, and Spark replaces ${...} there.
_SPELLED_OUT = re.compile(r"(['\\$\x00-\x1f\x7f])")

Value = int | float | str


def literal(value: Value) -> str:
    """Write a number or a text."""
    if isinstance(value, str):
        pieces = [piece for piece in _SPELLED_OUT.split(value) if piece]
        return " || ".join(f"CHR({ord(p)})" if _SPELLED_OUT.fullmatch(p) else f"'{p}'" for p in pieces) or "''"
    if isinstance(value, float) and "e" not in repr(value):
        return f"{value!r}E0"  # without an exponent it would be a decimal
    return repr(value)


def values_table(name: str, columns: str, rows: Iterable[Sequence[Value]]) -> str:
    """Write a common table expression that holds these rows, of which there must be some."""
    lines = ",\n".join(f"  ({', '.join(map(literal, row))})" for row in rows)
    return f"{name} AS (SELECT * FROM (VALUES\n{lines}) AS t({columns}))"


def spellings_table(name: str, names: Names) -> str:
    """Write a table of (spelling, id), with each name and each label that only one name bears."""
    bearers = {spelling: names.bearers(spelling) for spelling in [*names.names, *names.labels.values()]}
    rows = [(spelling, ids[0]) for spelling, ids in bearers.items() if len(ids) == 1]
    return values_table(name, "spelling, id", rows)
