"""JSON Lines as a sheet: an object on each line, whose keys are the columns."""

import itertools
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from nsrules.data.formats.frames import value_block
from nsrules.data.formats.text import lines
from nsrules.data.reader import Reader
from nsrules.data.tables.coding import blocks
from nsrules.data.tables.raw_table import Block, Sheet
from nsrules.errors import InputError

JSON_LINES = (".jsonl", ".ndjson")
_DEEPEST = 100  # levels of nesting; far below those at which parsing or printing a value exhausts the stack
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|([\[\]{}])')
_DEPTH_CHANGE = {"[": 1, "{": 1, "]": -1, "}": -1, "": 0}

Record = dict[str, Any]


def check_nesting(content: str, place: str) -> None:
    """Refuse JSON that is nested too deeply, before a recursive parser sees it."""
    if content.count("{") + content.count("[") <= _DEEPEST:
        return
    depths = itertools.accumulate(_DEPTH_CHANGE[bracket] for bracket in _STRING_OR_BRACKET.findall(content))
    if max(depths) > _DEEPEST:
        raise InputError(f"{place}: the JSON is nested over {_DEEPEST} levels deep. Flatten it.")


def _records(path: Path, reader: Reader) -> Iterator[tuple[int, Record]]:
    for number, line in enumerate(lines(path, reader.encoding), start=1):
        if not line.strip():
            continue
        check_nesting(line, f"{path}, line {number}")
        try:
            record = json.loads(line)
        except ValueError:
            record = None
        if not isinstance(record, dict):
            raise InputError(
                f"{path}, line {number}: expected one JSON object on each line, got {line.strip()!r:.100}."
            )
        yield number, record


def json_sheet(path: Path, reader: Reader, flatten: Callable[[Record], Record] = dict) -> Sheet:
    """The file is read twice, since a key such as `negated` may first appear on any line."""
    header = list(dict.fromkeys(key for _, record in _records(path, reader) for key in flatten(record)))

    def block(numbered: list[tuple[int, Record]]) -> Block:
        numbers = [number for number, _ in numbered]
        records = [flatten(record) for _, record in numbered]
        return value_block(str(path), "line", numbers, lambda index: [record.get(header[index]) for record in records])

    later = map(block, blocks(_records(path, reader)))
    first = next(later, None)
    if first is None:
        return Sheet(str(path), None, 3, [], iter(()))
    sample = [list(cells) for cells in zip(*map(first.cells, range(len(header))), strict=True)]
    return Sheet(str(path), header, len(header), sample, itertools.chain([first], later))
