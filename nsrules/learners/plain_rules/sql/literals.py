"""SQL literals that DuckDB and Spark parse identically."""

import re
from collections.abc import Iterable, Sequence

from nsrules.graph.names import Names

# The engines treat quotes and backslashes in a string differently, and Spark substitutes ${...} there.
_NEEDS_CHR = re.compile(r"(['\\$\x00-\x1f\x7f])")

Value = int | float | str


def literal(value: Value) -> str:
    """Write a number or a string."""
    if isinstance(value, str):
        pieces = [piece for piece in _NEEDS_CHR.split(value) if piece]
        return " || ".join(f"CHR({ord(p)})" if _NEEDS_CHR.fullmatch(p) else f"'{p}'" for p in pieces) or "''"
    if isinstance(value, float) and "e" not in repr(value):
        return f"{value!r}E0"  # without an exponent, its type would be DECIMAL
    return repr(value)


def values_table(name: str, columns: str, rows: Iterable[Sequence[Value]]) -> str:
    """Write a common table expression that holds these rows. There must be at least one."""
    lines = ",\n".join(f"  ({', '.join(map(literal, row))})" for row in rows)
    return f"{name} AS (SELECT * FROM (VALUES\n{lines}) AS t({columns}))"


def spellings_table(name: str, names: Names) -> str:
    """Write a table of (spelling, id) that holds every name, and every label that belongs to exactly one name."""
    matches = {spelling: names.matching_ids(spelling) for spelling in [*names.names, *names.labels.values()]}
    rows = [(spelling, ids[0]) for spelling, ids in matches.items() if len(ids) == 1]
    return values_table(name, "spelling, id", rows)
