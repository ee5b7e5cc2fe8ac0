"""The triples that a user asks about: facts to score, and queries with a question mark."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nsrules.data.formats.files import read_file
from nsrules.data.formats.frames import read_object
from nsrules.data.formats.text import explaining_os_errors
from nsrules.data.reader import Reader
from nsrules.data.tables import cleaning
from nsrules.graph import Triple


def located_triples(source: Any, reading: Mapping[str, Any]) -> list[tuple[str, Triple]]:
    """The triples of a file or of Python rows, in order, each with its place for messages.

    `reading` holds the keywords of `load_data`. These rows are no graph: none is left out for being repeated or marked
    false, and their columns need not look like a graph's.
    """
    reader = Reader(**reading, asked=True)
    if isinstance(source, str | os.PathLike):
        with explaining_os_errors(source):
            table = read_file(Path(source).expanduser(), reader)
        cleaning.drop_comments([table], reader)
        cleaning.drop_closing_dots([table], reader)
        place = f"{source}, {table.unit}"
    else:
        table = read_object(source, reader)
        place = "Row"
    triples = reader.codes.triples(table.triples)
    return [(f"{place} {number}", triple) for number, triple in zip(table.numbers.tolist(), triples, strict=True)]
