"""The triples that a user asks about: facts to score, and queries with a question mark."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nsrules.data.frames import as_triples
from nsrules.data.loading import read_file
from nsrules.data.source import Reader
from nsrules.graph import Triple


def located_triples(source: Any, reading: Mapping[str, Any]) -> list[tuple[str, Triple]]:
    """The triples of a file or of Python rows, in order, each with its place for messages."""
    reader = Reader(**reading)
    if isinstance(source, str | os.PathLike):
        table = read_file(Path(source).expanduser(), reader)
        places = (f"{source}, line {number}" for number in table.numbers.tolist())
        return list(zip(places, reader.codes.triples(table.triples), strict=True))
    return [(f"Row {number}", triple) for number, triple in enumerate(as_triples(source, reader), start=1)]
