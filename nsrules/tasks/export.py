"""New facts to a file, which appears whole or not at all."""

import csv
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from nsrules.errors import InputError
from nsrules.tasks.complete import NewFact, NewFacts

_DELIMITERS = {".tsv": "\t", ".txt": "\t", ".csv": ",", ".jsonl": None}
_COLUMNS = ("head", "relation", "tail", "plausibility", "score", "mirror", "rule", "evidence")
_FORMULA = re.compile(r"\s*[=+\-@]")
_PREVIEW = 10


def _text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula; an apostrophe keeps it text."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _holds_new_facts(path: Path) -> bool:
    with path.open("rb") as file:
        return re.match(rb".*plausibility|\Z", file.readline(2**16)) is not None


def write_new_facts(facts: Iterable[NewFact], out: str | os.PathLike[str], labelled: bool) -> tuple[int, NewFacts]:
    """Returns how many facts were written, and the first few."""
    path = Path(out).expanduser().resolve()
    if path.suffix.lower() not in _DELIMITERS:
        raise InputError(f"Cannot tell the format of {out}. End its name in {', '.join(_DELIMITERS)}.")
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        if path.exists() and not _holds_new_facts(path):
            raise InputError(f"{out} exists and is not a file of new facts, so it is left alone. Choose another name.")
        with partial.open("w", encoding="utf-8", newline="") as file:
            written = _write(facts, file, _DELIMITERS[path.suffix.lower()], labelled)
        partial.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}.") from error
    finally:
        partial.unlink(missing_ok=True)
    return written


def _write(facts: Iterable[NewFact], file: TextIO, delimiter: str | None, labelled: bool) -> tuple[int, NewFacts]:
    writer = csv.writer(file, delimiter=delimiter or ",", lineterminator="\n")
    if delimiter:
        writer.writerow([*_COLUMNS, *["head_label", "relation_label", "tail_label"] * labelled])
    count, preview = 0, NewFacts()
    for count, fact in enumerate(facts, start=1):
        if delimiter:
            figures = f"{fact.plausibility:.6g}", f"{fact.score:.6g}", str(fact.mirror).lower()
            words = fact.rule, fact.shown[1], *fact.labels * labelled
            writer.writerow([*map(_text, (fact.head, fact.relation, fact.tail)), *figures, *map(_text, words)])
        else:
            file.write(json.dumps(fact.to_dict(), ensure_ascii=False) + "\n")
        if count <= _PREVIEW:
            preview.append(fact)
    return count, preview
