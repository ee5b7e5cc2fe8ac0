"""A folder of Neo4j import files. An entity is named SPACE:ID where its ID has a space, and `name` is its label."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from nsrules.data.delimited import read_rows
from nsrules.data.source import Reader, lines, suffix
from nsrules.errors import InputError
from nsrules.graph import Triple

_FIELD = re.compile(r".*:(ID|START_ID|END_ID|TYPE)(?:\((.*?)\))?(?:\{.*\})?", re.IGNORECASE)
_IN_HEADER = re.compile(r":(START_)?ID\b", re.IGNORECASE)


def import_files(folder: Path, reader: Reader) -> list[Path]:
    """The folder's tables, if any has the header of a node or edge file."""
    tables = [path for path in sorted(folder.iterdir()) if path.is_file() and suffix(path) in (".csv", ".tsv")]
    headers = (next(filter(str.strip, lines(path, reader.encoding)), "") for path in tables)
    return tables if any(map(_IN_HEADER.search, headers)) else []


def read_import(files: list[Path], reader: Reader) -> Iterator[Triple]:
    nodes: set[str] = set()
    linked: set[str] = set()
    for path in files:
        rows = read_rows(path, replace(reader, columns=None), least=2)
        number, header = next(rows, (1, []))
        fields = {found[1].upper(): (i, found[2]) for i, cell in enumerate(header) if (found := _FIELD.fullmatch(cell))}
        needed = ["ID"] if "ID" in fields else ["START_ID", "TYPE", "END_ID"]
        if missing := [f":{name}" for name in needed if name not in fields]:
            raise InputError(
                f"{path}, line {number}: the header has neither :ID nor {' and '.join(missing)}. "
                "Add that, or move the file."
            )
        label = next((i for i, cell in enumerate(header) if cell.partition(":")[0].lower() == "name"), len(header))
        places = [fields[name] for name in needed]
        for number, cells in rows:
            if len(cells) > len(header) or not all(i < len(cells) and cells[i] for i, _ in places):
                raise InputError(
                    f"{path}, line {number}: expected the header's {len(header)} columns, "
                    f"with :{', :'.join(needed)} filled in."
                )
            names = [f"{space}:{cells[i]}" if space else cells[i] for i, space in places]
            if len(names) == 3:
                linked.update(names[::2])
                yield names[0], names[1], names[2]
                continue
            nodes.add(names[0])
            if label < len(cells) and cells[label]:
                reader.labels[names[0]] = cells[label]
    reader.dropped["nodes without edges"] += len(nodes - linked)
