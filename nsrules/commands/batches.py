"""Looking up the rows of a batch, where a row with an unknown name must not stop the others."""

from collections.abc import Sequence
from dataclasses import dataclass

from nsrules.errors import InputError
from nsrules.predictors.context import Context
from nsrules.predictors.reasons import Fact
from nsrules.util.display import Result, counted, printable
from nsrules.util.progress import log

Row = tuple[str | None, str | None, str | None]  # head, relation and tail; None for what a query asks for

_ROWS_WITH_SUGGESTIONS = 100  # each suggestion compares a name with every entity's


@dataclass(frozen=True, repr=False)
class Unanswered(Result):
    """A row that could not be looked up, with its names as they were given."""

    head: str | None
    relation: str | None
    tail: str | None
    error: str

    def __str__(self) -> str:
        head, relation, tail = ("?" if name is None else name for name in (self.head, self.relation, self.tail))
        return printable(f"{relation}({head}, {tail}) is not answered. {self.error}")


def look_up(context: Context, rows: Sequence[tuple[str, Row]]) -> list[Fact | Unanswered]:
    """Return each row's ids, or why it has none, and warn of how many have none. A row comes after its place."""
    found: list[Fact | Unanswered] = []
    failures: list[str] = []
    for place, (head, relation, tail) in rows:
        try:
            found.append(context.ids(head, relation, tail, suggests=len(failures) < _ROWS_WITH_SUGGESTIONS))
        except InputError as error:
            found.append(Unanswered(head, relation, tail, str(error)))
            failures.append(f"{place}: {error}")
    if failures:
        share = f"{len(failures):,} of {counted(len(rows), 'row')}"
        log.warning("Cannot answer %s. The first: %s", share, printable(failures[0]))
    return found
