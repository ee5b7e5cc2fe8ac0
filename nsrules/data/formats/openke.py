"""Read OpenKE files: a row count, then the ids of head, tail and relation. Two more files map names to ids."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nsrules.data.formats.text import lines, stem
from nsrules.data.reader import Reader
from nsrules.data.tables.triples import TripleTable
from nsrules.errors import InputError
from nsrules.graph import Triple

_FACTS_FILE = re.compile(r"(train|valid|test|triple)2id", re.IGNORECASE)


def is_facts_file(path: Path) -> bool:
    return bool(_FACTS_FILE.fullmatch(stem(path)))


def _rows(path: Path, reader: Reader) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines, and check them against the row count on the first line, if there is one."""
    promised = None
    found = 0
    for number, line in enumerate(lines(path, reader.encoding), start=1):
        line = line.strip()
        if number == 1 and line.isdecimal():
            promised = int(line)
        elif line:
            found += 1
            yield number, line
    if promised is not None and promised != found:
        raise InputError(f"{path}, line 1: it counts {promised:,} rows, but {found:,} follow. Is the file cut short?")


class _NameFile:
    """The `entity2id` or `relation2id` file next to a file of facts. If it is missing, the ids serve as names."""

    def __init__(self, facts: Path, kind: str, reader: Reader) -> None:
        self.path = facts.with_name(f"{kind}2id{facts.name.removeprefix(stem(facts))}")
        self.names: dict[str, str] | None = None
        if not self.path.is_file():
            return
        self.names = {}
        for number, line in _rows(self.path, reader):
            cells = line.rsplit(maxsplit=1)
            if len(cells) != 2 or not cells[1].isdecimal() or cells[1] in self.names:
                raise InputError(f"{self.path}, line {number}: expected a name and a new number, got {line!r:.100}.")
            name, identifier = cells
            self.names[identifier] = name
        if len(set(self.names.values())) < len(self.names):
            raise InputError(f"{self.path} gives one name to two numbers, which would merge them. Rename one.")
        reader.file_uses[self.path] = f"{kind} names"

    def name(self, identifier: str) -> str:
        return identifier if self.names is None else self.names[identifier]


def read_facts(path: Path, reader: Reader) -> TripleTable:
    entities = _NameFile(path, "entity", reader)
    relations = _NameFile(path, "relation", reader)
    numbers = []

    def triples() -> Iterator[Triple]:
        for number, line in _rows(path, reader):
            cells = line.split()
            if len(cells) != 3:
                raise InputError(f"{path}, line {number}: expected a head, a tail and a relation, got {line!r:.100}.")
            head, tail, relation = cells
            try:
                triple = entities.name(head), relations.name(relation), entities.name(tail)
            except KeyError as error:
                raise InputError(
                    f"{path}, line {number}: {error} is not listed in {entities.path.name} or {relations.path.name}. "
                    "OpenKE's order is head, tail, relation."
                ) from error
            numbers.append(number)
            yield triple

    coded = reader.encoder.encode(triples())
    uses = {0: "head", 1: "tail", 2: "relation"}
    return TripleTable(str(path), coded, np.array(numbers, int), column_names=["1", "2", "3"], uses=uses)
