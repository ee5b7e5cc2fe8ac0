"""Writing the results of `complete` to a file, in the format given by its suffix."""

import csv
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from nsrules.commands.complete import NewFact, NewFacts
from nsrules.commands.labels import LABEL_COLUMNS
from nsrules.rules.exports.sparql import n_triple
from nsrules.util.files import output_file

SUFFIXES = (".tsv", ".txt", ".csv", ".parquet", ".nt", ".jsonl")

_COLUMN_TYPES: dict[str, type] = {
    "head": str,
    "relation": str,
    "tail": str,
    "probability": float,
    "score": float,
    "mirror": bool,
    "rule": str,
    "evidence": str,
}
_FORMULA = re.compile(r"'*\s*[=+\-@]")  # also after apostrophes, so that a reader can always strip exactly one
_FACTS_IN_PREVIEW = 10
_FACTS_PER_ROW_GROUP = 10_000

Cell = str | float | bool | None


def write_new_facts(
    facts: Iterable[NewFact], out: str | os.PathLike[str], labelled: bool, force: bool
) -> tuple[int, NewFacts]:
    """Stream the facts to `out`, and return their number and the first few.

    If the graph is `labelled`, tabular formats get label columns. `force` replaces a file that nsrules did not write.
    """
    count = 0
    preview = NewFacts()

    def tallied() -> Iterator[NewFact]:
        nonlocal count
        for fact in facts:
            count += 1
            if count <= _FACTS_IN_PREVIEW:
                preview.append(fact)
            yield fact

    columns = dict(_COLUMN_TYPES)
    if labelled:
        columns |= dict.fromkeys(LABEL_COLUMNS, str)

    with output_file(out, SUFFIXES, force) as path:
        if path.suffix == ".nt":
            _write_n_triples(tallied(), path)
        elif path.suffix == ".jsonl":
            _write_json_lines(tallied(), path)
        elif path.suffix == ".parquet":
            _write_parquet(tallied(), columns, path)
        else:
            _write_delimited(tallied(), list(columns), path)
    return count, preview


def _row(fact: NewFact) -> dict[str, Cell]:
    _, evidence = fact.shown
    return {
        "head": fact.head,
        "relation": fact.relation,
        "tail": fact.tail,
        "probability": fact.probability,
        "score": fact.score,
        "mirror": fact.mirror,
        "rule": fact.rule,
        "evidence": evidence,
        **dict(zip(LABEL_COLUMNS, fact.labels, strict=True)),
    }


def _write_n_triples(facts: Iterator[NewFact], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("# New facts from nsrules, by falling probability\n")
        for fact in facts:
            file.write(n_triple((fact.head, fact.relation, fact.tail)) + "\n")


def _write_json_lines(facts: Iterator[NewFact], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for fact in facts:
            file.write(json.dumps(fact.to_dict()) + "\n")


def _write_delimited(facts: Iterator[NewFact], columns: list[str], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.writer(file, delimiter=",", lineterminator="\r\n")
        else:
            writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(columns)
        for row in map(_row, facts):
            writer.writerow(_cell_text(row[column]) for column in columns)


def _cell_text(value: Cell) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if not isinstance(value, str):
        return f"{value:.6g}"
    text = value.replace("\r", "\n")  # a lone carriage return would go unquoted, and start a new row
    if _FORMULA.match(text):  # a spreadsheet would evaluate this cell; an apostrophe keeps it text
        return f"'{text}"
    return text


def _write_parquet(facts: Iterator[NewFact], columns: dict[str, type], path: Path) -> None:
    import pyarrow.parquet

    arrow_types = {str: pyarrow.string(), float: pyarrow.float64(), bool: pyarrow.bool_()}
    schema = pyarrow.schema({name: arrow_types[kind] for name, kind in columns.items()})
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        while rows := [_row(fact) for fact in itertools.islice(facts, _FACTS_PER_ROW_GROUP)]:
            writer.write_table(pyarrow.Table.from_pylist(rows, schema=schema))
