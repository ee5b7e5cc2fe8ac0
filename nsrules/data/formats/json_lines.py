"""Read JSON Lines into a `RawTable`. Each line holds an object, whose keys are the columns."""

import itertools
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from nsrules.data.formats.frames import typed_batch
from nsrules.data.formats.text import lines
from nsrules.data.reader import Reader
from nsrules.data.tables.name_encoder import batched
from nsrules.data.tables.raw_table import RawTable, RowBatch
from nsrules.errors import InputError

JSON_LINES = (".jsonl", ".ndjson")
_MAX_DEPTH = 100  # levels of nesting; far below those at which parsing or printing a value exhausts the stack
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|([\[\]{}])')
_DEPTH_CHANGE = {"[": 1, "{": 1, "]": -1, "}": -1, "": 0}

Record = dict[str, Any]


def check_nesting(content: str, place: str) -> None:
    """Refuse JSON that is nested too deeply, before a recursive parser sees it."""
    if content.count("{") + content.count("[") <= _MAX_DEPTH:
        return
    depths = itertools.accumulate(_DEPTH_CHANGE[bracket] for bracket in _STRING_OR_BRACKET.findall(content))
    if max(depths) > _MAX_DEPTH:
        raise InputError(f"{place}: the JSON is nested over {_MAX_DEPTH} levels deep. Flatten it.")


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


def open_json_lines(path: Path, reader: Reader, flatten: Callable[[Record], Record] = dict) -> RawTable:
    """Open a JSON Lines file. It is read twice, since a key such as `negated` may first appear on any line."""
    header = list(dict.fromkeys(key for _, record in _records(path, reader) for key in flatten(record)))

    def batch(numbered: list[tuple[int, Record]]) -> RowBatch:
        numbers = [number for number, _ in numbered]
        records = [flatten(record) for _, record in numbered]
        return typed_batch(str(path), "line", numbers, lambda index: [record.get(header[index]) for record in records])

    later = map(batch, batched(_records(path, reader)))
    first = next(later, None)
    if first is None:
        return RawTable(str(path), None, 3, [], iter(()))
    sample = [list(cells) for cells in zip(*map(first.cells, range(len(header))), strict=True)]
    return RawTable(str(path), header, len(header), sample, itertools.chain([first], later))
