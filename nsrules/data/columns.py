"""Which columns hold head, relation and tail."""

import re
from collections.abc import Sequence
from typing import Any

from nsrules.data.source import Reader

# Where a header has several for one part, the earliest here wins: "source" may be a fact's provenance.
_USUAL = (
    "head subject startid headentity headid subjectid sourceid source from src start subj entity1 node1",
    "relation predicate relationship relationtype relationshiptype edgetype metaedge rel pred property type edge label",
    "tail object endid tailentity tailid objectid targetid target to dst end obj entity2 node2",
)
ASK_FOR_COLUMNS = "Name the head, relation and tail columns, in that order, with --columns."


def _word(cell: Any) -> str:
    """`:START_ID(Stock)` and `Start ID` alike become `startid`."""
    return re.sub(r"\(.*\)|[\W_]", "", str(cell).lower())


def by_number(reader: Reader) -> list[int] | None:
    """The columns, if the user gave them by number."""
    if reader.wanted and all(name.isdecimal() and int(name) for name in reader.wanted):
        return [int(name) - 1 for name in reader.wanted]
    return None


def usual_columns(cells: Sequence[Any]) -> list[int] | None:
    words = list(map(_word, cells))
    for letters in ("hrt", "spo"):
        if set(letters) <= set(words):
            return [words.index(letter) for letter in letters]
    found = [next((name for name in names.split() if name in words), "") for names in _USUAL]
    return [words.index(name) for name in found] if all(name and words.count(name) == 1 for name in found) else None


def header_columns(cells: Sequence[Any], reader: Reader) -> list[int] | None:
    """Where head, relation and tail stand, if these cells are a header: by the user's names, or by the usual ones."""
    if numbers := by_number(reader):
        return numbers if usual_columns(cells) else None
    if not reader.wanted:
        return usual_columns(cells)
    names = [str(cell).strip().lower() for cell in cells]
    wanted = [name.lower() for name in reader.wanted]
    return [names.index(name) for name in wanted] if all(names.count(name) == 1 for name in wanted) else None
