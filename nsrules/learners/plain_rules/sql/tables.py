"""Write a model's graph as SQL statements that create the tables that its query reads."""

from collections.abc import Iterable, Iterator, Sequence

from nsrules.data.tables.name_encoder import batched
from nsrules.graph import Graph
from nsrules.learners.plain_rules.sql.attributes import unambiguous_rows
from nsrules.learners.plain_rules.sql.literals import literal

_ROWS_PER_STATEMENT = 1000


def _table(name: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    declared = ", ".join(f"{column} STRING" for column in columns)
    yield f"CREATE TABLE {name} ({declared});"
    for block in batched(rows, _ROWS_PER_STATEMENT):
        values = ", ".join(f"({', '.join(map(literal, row))})" for row in block)
        yield f"INSERT INTO {name} VALUES {values};"


def table_statements(graph: Graph) -> Iterator[str]:
    """Yield single-line statements that create and fill the tables `facts` and `attributes`."""
    yield from _table("facts", ("head", "relation", "tail"), map(graph.named, graph.facts))
    values = unambiguous_rows(graph.attributes, graph.entities)
    yield from _table("attributes", ("entity", "attribute", "value"), values)
