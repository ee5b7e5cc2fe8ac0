"""Remove comments, closing dots (as in `a knows b .`) and rows marked false from the tables of a graph.

Comments and dots are detected over all the files together, since a small split alone gives too little evidence.
"""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nsrules.data.formats.dialects import unquoted
from nsrules.data.reader import NO_TRUTH_COLUMN, Reader
from nsrules.data.tables.name_encoder import used_codes
from nsrules.data.tables.raw_table import may_be_comment
from nsrules.data.tables.triples import PARTS, TripleTable
from nsrules.errors import InputError
from nsrules.graph import Triple

_SIGN_AND_NAME = re.compile(r"[#%][^\s#%]")  # such as #tea; a comment more often starts with "# " or "##"
_CLEARLY_CLOSED = re.compile(r'.*(\S\s+|>|")\.', re.DOTALL)
_MIN_NAMES = 3  # distinct names needed before a pattern among them counts as evidence


def _names_in(parts: Iterable[np.ndarray], names: list[str]) -> set[str]:
    """Return the distinct names in some arrays of codes."""
    return {names[code] for code in used_codes(parts, len(names))}


def _looks_like_a_name(cell: str) -> bool:
    """Whether a cell starts with a comment sign but continues like a name."""
    return may_be_comment(cell) and bool(_SIGN_AND_NAME.match(cell))


class _PossibleComment(NamedTuple):
    """A row that starts with # or % and has as many cells as a fact."""

    table: TripleTable
    number: int
    first: str  # cell
    triple: Triple


def drop_comments(tables: list[TripleTable], reader: Reader) -> None:
    """Drop the rows that start with # or %, unless the first cell is evidently a name."""
    if not any(table.maybe_comments for table in tables):
        return
    names = list(reader.encoder.codes)
    plain = []  # for each table, the codes [F', 3] of the rows that cannot be comments
    rows = []
    for table in tables:
        may_be_comments = np.isin(table.numbers, list(table.maybe_comments))
        plain.append(table.triples[~may_be_comments])
        triples = reader.encoder.decode(table.triples[may_be_comments])
        for number, triple in zip(table.numbers[may_be_comments].tolist(), triples, strict=True):
            rows.append(_PossibleComment(table, number, table.maybe_comments[number], triple))

    stated = _names_in(plain, names)
    heads = _names_in((triples[:, 0] for triples in plain), names)
    # If the name after the # is the head of other facts, the row is a fact that was commented out.
    open_rows = [row for row in rows if _looks_like_a_name(row.first) and row.first[1:] not in heads]
    facts = stated
    if reader.reads_queries or _are_evidently_facts(open_rows, stated):
        facts = stated | {row.first for row in open_rows}
    elif len({row.first for row in open_rows}) >= _MIN_NAMES and all(row.triple[1] in stated for row in open_rows):
        row = open_rows[0]
        raise InputError(
            f"{row.table.place}, line {row.number}: {len(open_rows):,} rows such as {row.first!r} may be comments, "
            f"or facts whose names start with {row.first[0]}. Put a space after the {row.first[0]} of a comment, "
            "or put another column first, under a header."
        )
    for table in tables:
        comments = [number for number, first in table.maybe_comments.items() if first not in facts]
        table.drop_rows(np.isin(table.numbers, comments), "comments", reader)


def _are_evidently_facts(rows: list[_PossibleComment], stated: set[str]) -> bool:
    """Whether these rows are evidently facts.

    They are if a name such as #tea also occurs where it cannot start a comment, or if they share a relation that no
    other row has.
    """
    later = {name for row in rows for name in row.triple if name != row.first}
    if any(_looks_like_a_name(name) for name in stated | later):
        return True
    if not stated:
        return len(rows) > 1
    relations = Counter(relation for _, relation, _ in (row.triple for row in rows))
    return any(count > 1 and relation not in stated for relation, count in relations.items())


def _without_dot(name: str) -> str:
    return unquoted(name.removesuffix(".")) or name


def drop_closing_dots(tables: list[TripleTable], reader: Reader) -> None:
    """Strip the dot that ends a statement from the line's last name. A name such as `Acme Ltd.` keeps its dot."""
    if all(table.last_part is None for table in tables):
        return
    names = list(reader.encoder.codes)
    is_dotted = np.fromiter((name.endswith(".") for name in names), bool, len(names))
    if not is_dotted.any():
        return

    # A name's spelling is certain if it is not last on its line, or if few lines of its file end in a dot.
    mostly_dotted = []
    certain_codes = []
    for table in tables:
        parts = [0, 1, 2]
        if table.last_part is not None and 2 * is_dotted[table.triples[:, table.last_part]].sum() > len(table.triples):
            mostly_dotted.append(table)
            parts.remove(table.last_part)
        certain_codes.append(table.triples[:, parts])
    certain = _names_in(certain_codes, names)

    for table in tables:
        if table.last_part is None:
            continue
        last = table.triples[:, table.last_part]  # a view
        dotted = [names[code] for code in np.unique(last[is_dotted[last]]).tolist()]
        if any(table is other for other in mostly_dotted) and _dots_close(dotted, certain):
            closed = dotted
        else:
            closed = [name for name in dotted if _CLEARLY_CLOSED.fullmatch(name) and _without_dot(name) in certain]
        new_codes = np.arange(len(names), dtype=last.dtype)
        for name in closed:
            new_codes[reader.encoder.codes[name]] = reader.encoder.codes[_without_dot(name)]
        reader.dropped["closing dots"] += int((new_codes[last] != last).sum())
        last[:] = new_codes[last]


def _dots_close(dotted: list[str], certain: set[str]) -> bool:
    """Whether the dots that end most lines are punctuation, judging by how those names are spelled elsewhere."""
    with_dot = sum(name in certain for name in dotted)
    without_dot = sum(_without_dot(name) in certain or bool(_CLEARLY_CLOSED.fullmatch(name)) for name in dotted)
    return without_dot > with_dot


def take_false_rows(table: TripleTable, reader: Reader) -> np.ndarray:
    """Remove and return the rows that a truth column marks as false. Raise if a column is ambiguous."""
    taken = [table.triples[:0]]
    if reader.wanted_truth is None:
        for index in _review_columns(table) if table.holds_predictions else _truth_columns(table):
            table.uses[index] = "truth"
    for index, use in table.uses.items():
        if use != "truth":
            continue
        column = table.mark_columns[index]
        unclear = table.numbers[column.unclear_rows()]
        if len(unclear):
            values = ", ".join(f"{value!r:.40}" for value in column.unknown_values) or "something else"
            raise InputError(
                f"{table.place}, {table.unit} {unclear[0]}: the column {column.name!r} marks rows as true or false, "
                f"but holds {values}. Write true and false, or 1 and 0, "
                f"or keep all rows with {_option(table, NO_TRUTH_COLUMN)}."
            )
        taken.append(table.triples[column.false_rows])
        table.drop_rows(column.false_rows, "rows marked false", reader)
        if table.holds_predictions or (column.named_by_user and column.has_only_ticks()):
            table.drop_rows(~column.true_rows, "predictions marked neither true nor false", reader)
    return np.concatenate(taken)


def _option(table: TripleTable, truth: str) -> str:
    """Return the --columns option that keeps the table's current columns and names `truth` as the truth column."""
    name_of = {use: table.column_names[index] for index, use in table.uses.items()}
    columns = ",".join([*(name_of.get(part, "") for part in PARTS), truth])
    return f'--columns "{columns}"' if " " in columns else f"--columns {columns}"


def _review_columns(table: TripleTable) -> list[int]:
    """Return the columns with a reviewer's decisions. Raise if another non-empty column might hold decisions too."""
    understood = [index for index, column in table.mark_columns.items() if column.is_understood()]
    for index, column in table.mark_columns.items():
        if index not in understood and column.marks.any() and not column.is_row_index():
            marking = table.mark_columns[understood[0]] if understood else column
            raise InputError(
                f"{table.place} lists predictions, and the meaning of its column {column.name!r} is not known. "
                f"If yes, 1 or x under {marking.name!r} marks the {'false' if marking.negates else 'true'} rows, "
                f"add {_option(table, marking.name)}. To take all rows as facts, {_option(table, NO_TRUTH_COLUMN)}."
            )
    return understood


def _truth_columns(table: TripleTable) -> list[int]:
    columns = {index: column for index, column in table.mark_columns.items() if index not in table.uses}
    evident = [index for index, column in columns.items() if column.kinds and column.evidently_marks()]
    if evident or table.has_properties:
        return evident
    alone = len(table.column_names) == len(table.uses) + 1
    possible = [index for index, column in columns.items() if column.may_mark(alone)]
    if not possible or (table.is_headerless and len(possible) == 1):  # as in the benchmarks of triple classification
        return possible
    name = table.column_names[possible[0]]
    raise InputError(
        f"{table.place}: the column {name!r} holds only marks such as yes, no, x, 1 and 0, so it may select rows. "
        f"To take the true rows, add {_option(table, name)}. To keep all, {_option(table, NO_TRUTH_COLUMN)}."
    )
