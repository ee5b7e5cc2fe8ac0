"""New facts to a file, in the format that its name ends in."""

import csv
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nsrules.commands.complete import NewFact, NewFacts
from nsrules.rules.exports import n_triple
from nsrules.util.files import output_file

_DELIMITERS = {".tsv": "\t", ".txt": "\t", ".csv": ","}
SUFFIXES = (*_DELIMITERS, ".parquet", ".nt", ".jsonl")
_KINDS = {
    "head": str,
    "relation": str,
    "tail": str,
    "probability": float,
    "plausibility": float,
    "score": float,
    "mirror": bool,
    "rule": str,
    "evidence": str,
}
_LABELS = dict.fromkeys(["head_label", "relation_label", "tail_label"], str)
_FORMULA = re.compile(r"\s*[=+\-@]")
_PREVIEW, _ROW_GROUP = 10, 10_000


def write_new_facts(
    facts: Iterable[NewFact], out: str | os.PathLike[str], labelled: bool, force: bool
) -> tuple[int, NewFacts]:
    """Returns how many facts were written, and the first few."""
    count, preview, columns = 0, NewFacts(), _KINDS | (_LABELS if labelled else {})

    def watched() -> Iterator[NewFact]:
        nonlocal count
        for count, fact in enumerate(facts, start=1):
            preview.extend([fact] * (count <= _PREVIEW))
            yield fact

    with output_file(out, SUFFIXES, force) as path:
        rows = (
            (
                f.head,
                f.relation,
                f.tail,
                f.probability,
                f.plausibility,
                f.score,
                f.mirror,
                f.rule,
                f.shown[1],
                *f.labels * labelled,
            )
            for f in watched()
        )
        if path.suffix == ".parquet":
            _write_parquet(rows, columns, path)
            return count, preview
        with path.open("w", encoding="utf-8", newline="") as file:
            if path.suffix == ".nt":
                file.write("# New facts from nsrules, by falling plausibility\n")
                file.writelines(n_triple((fact.head, fact.relation, fact.tail)) + "\n" for fact in watched())
            elif path.suffix == ".jsonl":
                file.writelines(json.dumps(fact.to_dict()) + "\n" for fact in watched())
            else:
                writer = csv.writer(
                    file, delimiter=_DELIMITERS[path.suffix], lineterminator="\r\n" if path.suffix == ".csv" else "\n"
                )
                writer.writerow(columns)
                writer.writerows(map(_cell, row) for row in rows)
    return count, preview


def _cell(value: Any) -> str:
    if isinstance(value, str):  # a spreadsheet would run a cell that begins like a formula; an apostrophe keeps it text
        value = value.replace("\r", "\n")  # a lone carriage return would go unquoted, and start a new row
        return f"'{value}" if _FORMULA.match(value) else value
    return "" if value is None else str(value).lower() if isinstance(value, bool) else f"{value:.6g}"


def _write_parquet(rows: Iterator[tuple], columns: dict[str, Any], path: Path) -> None:
    import pyarrow.parquet

    types = {str: pyarrow.string(), float: pyarrow.float64(), bool: pyarrow.bool_()}
    schema = pyarrow.schema({name: types[kind] for name, kind in columns.items()})
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        while some := list(itertools.islice(rows, _ROW_GROUP)):
            writer.write_table(pyarrow.table(list(map(list, zip(*some, strict=True))), schema=schema))
