"""Read a folder: named splits, OpenKE, Neo4j import files, KGX nodes and edges, Parquet parts, or edge lists."""

import re
from collections.abc import Callable
from pathlib import Path

from nsrules.data.dataset import NEGATIVE_SPLITS, SPLITS
from nsrules.data.formats import detection, neo4j
from nsrules.data.formats.files import open_node_table, read_file, read_labels
from nsrules.data.formats.frames import parquet_files
from nsrules.data.formats.nodes import id_part, named_column, read_nodes
from nsrules.data.formats.text import stem, suffix
from nsrules.data.reader import Reader, listed
from nsrules.data.tables.triples import TripleTable
from nsrules.errors import InputError

Tables = dict[str, list[TripleTable]]  # by split

_SPLIT_OF_NAME = {
    **{split: split for split in (*SPLITS, *NEGATIVE_SPLITS)},
    **dict.fromkeys(["validation", "val", "dev"], "valid"),
    "facts": "train",
}
_SPLIT_OF_OPENKE_NAME = {f"{split}2id": split for split in SPLITS}
_SHARD = re.compile(r"-\d+-of-\d+(-[0-9a-f]+)?$")  # as in train-00000-of-00002.parquet
_EDGES = re.compile(r"(^|[-_. ])edges($|[-_. ])", re.IGNORECASE)
_NODES = re.compile(r"(^|[-_. ])(nodes|vertices)($|[-_. ])", re.IGNORECASE)
_NOTES = ("readme", "license", "licence", "notice", "citation", "changelog", "_success")


def visible_entries(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]


def _name(path: Path) -> str:
    return path.name.lower().partition(".")[0]


def _is_table(path: Path) -> bool:
    if suffix(path) not in detection.TABLE_SUFFIXES:
        return False
    return bool(parquet_files(path)) if path.is_dir() else path.is_file()


def _holds_triples(path: Path) -> bool:
    return _is_table(path) or suffix(path) in detection.RDF_SUFFIXES


def _files_named(entries: list[Path], names: set[str]) -> list[tuple[str, Path]]:
    """Return (name, path) for each readable file with one of these names. Only shards may share a name."""
    found = []
    first_paths: dict[str, Path] = {}
    for path in entries:
        name = _SHARD.sub("", _name(path))
        if name not in names or not _holds_triples(path):
            continue
        first = first_paths.setdefault(name, path)
        if first != path and not (_SHARD.search(_name(first)) and _SHARD.search(_name(path))):
            raise InputError(f"{path.parent} holds both {first.name} and {path.name}. Keep one of them.")
        found.append((name, path))
    return found


def split_files(folder: Path) -> list[Path]:
    """Return the files of a folder that would be read as splits."""
    entries = visible_entries(folder)
    return [path for path in entries if _SHARD.sub("", _name(path)) in _SPLIT_OF_NAME and _holds_triples(path)]


def attribute_files(folder: Path) -> list[Path]:
    """Return the files of a folder that would be read as its attributes table."""
    return [path for path in visible_entries(folder) if _SHARD.sub("", _name(path)) == "attributes" and _is_table(path)]


def _record_use(path: Path, use: str, reader: Reader) -> None:
    for file in parquet_files(path) if path.is_dir() else [path]:
        reader.file_uses[file] = use


def _read_named_splits(folder: Path, entries: list[Path], split_of: dict[str, str], reader: Reader) -> Tables | None:
    files = [(split_of[name], path) for name, path in _files_named(entries, set(split_of))]
    if not any(split == "train" for split, _ in files):
        return None
    tables: Tables = {}
    for split, path in files:
        # The splits of an edge list share one relation, so it cannot be named after their files.
        tables.setdefault(split, []).append(read_file(path, reader, relation=folder.resolve().name))
        _record_use(path, split, reader)
    filled = [table for some in tables.values() for table in some if len(table.triples)]
    edge_lists = [table for table in filled if table.is_edge_list]
    if 0 < len(edge_lists) < len(filled):
        raise InputError(f"{edge_lists[0].place} has no column for the relation, as the other splits have. Add one.")
    return tables


def _read_splits(folder: Path, entries: list[Path], reader: Reader) -> Tables | None:
    return _read_named_splits(folder, entries, _SPLIT_OF_NAME, reader)


def _read_openke(folder: Path, entries: list[Path], reader: Reader) -> Tables | None:
    return _read_named_splits(folder, entries, _SPLIT_OF_OPENKE_NAME, reader)


def _read_neo4j(folder: Path, entries: list[Path], reader: Reader) -> Tables | None:
    groups = neo4j.import_groups([path for path in entries if _name(path) not in _NOTES], reader)
    return {"train": neo4j.read_import(groups, reader)} if groups else None


def _read_edges_and_nodes(folder: Path, entries: list[Path], reader: Reader) -> Tables | None:
    """Read the layout of KGX, Gephi and others: tables with `edges` or `nodes` in their file names."""
    tables = [path for path in entries if _is_table(path)]
    edge_files = [path for path in tables if _EDGES.search(stem(path))]
    if not edge_files:
        return None
    edges = []
    for path in edge_files:
        edges.append(read_file(path, reader))
        _record_use(path, "edges", reader)
    for path in tables:
        if path not in edge_files and _NODES.search(stem(path)) and read_nodes(open_node_table(path, reader), reader):
            _record_use(path, "nodes", reader)
    return {"train": edges}


def _read_parquet_parts(folder: Path, entries: list[Path], reader: Reader) -> Tables | None:
    if not parquet_files(folder):
        return None
    table = read_file(folder, reader, relation=stem(folder.resolve()))
    if table.is_edge_list and suffix(folder) != ".parquet" and not any(map(_is_part, parquet_files(folder))):
        return None  # each file is a relation of its own
    _record_use(folder, "facts", reader)
    return {"train": [table]}


def _is_part(path: Path) -> bool:
    """Whether a file is named like a numbered part of one table, such as `part-00001`."""
    return bool(re.match(r"(part|data|chunk)?[-_.]?\d", path.name))


def _lists_nodes(path: Path, reader: Reader) -> bool:
    """Whether a table has a column of IDs, and either `nodes` in its name or only a column of names besides."""
    scratch_reader = Reader(delimiter=reader.delimiter, encoding=reader.encoding)  # so that nothing is counted twice
    try:
        header = open_node_table(path, scratch_reader).column_names
    except InputError:
        return False  # the error is reported when it is read as an edge list
    if id_part(header) is None:
        return False
    has_only_names = len(header) == 2 and named_column(header, ("name", "title")) is not None
    return has_only_names or bool(_NODES.search(stem(path)))


def _read_edge_lists(folder: Path, entries: list[Path], reader: Reader) -> Tables | None:
    """Read a folder with one edge list per relation, and optional node tables."""
    tables: list[TripleTable] = []
    node_files = []
    for path in entries:
        if not _is_table(path) or _name(path) in (*_NOTES, "names"):
            continue
        if _lists_nodes(path, reader):
            node_files.append(path)
            continue
        try:
            table = read_file(path, reader)
        except InputError:
            if tables:
                raise
            return None  # the folder may have another layout
        if not table.is_edge_list or _name(path) in _SPLIT_OF_NAME:
            return None
        tables.append(table)
        _record_use(path, "edges", reader)
    if not tables:
        return None
    for path in node_files:
        read_nodes(open_node_table(path, reader), reader)
        _record_use(path, "nodes", reader)
    return {"train": tables}


_LAYOUTS: tuple[Callable[[Path, list[Path], Reader], Tables | None], ...] = (
    _read_splits,
    _read_openke,
    _read_neo4j,
    _read_edges_and_nodes,
    _read_parquet_parts,
    _read_edge_lists,
)


def read_folder(folder: Path, reader: Reader) -> Tables:
    """Read the first layout that matches. Any layout may include a `names` file and an `attributes` table."""
    entries = visible_entries(folder)
    of_attributes = [path for _, path in _files_named(attribute_files(folder), {"attributes"})]
    entries = [path for path in entries if path not in of_attributes]
    for read_layout in _LAYOUTS:
        tables = read_layout(folder, entries, reader)
        if tables is not None:
            for _, path in _files_named(entries, {"names"}):
                reader.labels.update(read_labels(path, reader.encoding))
                _record_use(path, "labels", reader)
            reader.attribute_files += [path for path in of_attributes if path not in reader.file_uses]
            return tables

    for path in entries:
        if _SPLIT_OF_NAME.get(_name(path)) == "train" and path.is_file():
            read_file(path, reader)  # raises an error that names the unsupported format
    if (folder / "entity_ids.del").exists():
        raise InputError(
            f"{folder} holds LibKGE's numbered files, which nsrules does not read. "
            "Add the train.txt, valid.txt and test.txt that they were made from."
        )
    names = listed([path.name for path in visible_entries(folder)], limit=10) or "nothing"
    raise InputError(
        f"{folder} holds neither a train file, nor Neo4j, KGX or OpenKE files, nor only Parquet parts or edge lists. "
        f"It holds {names}. Name a file of triples instead, or rename the splits to train, valid and test, "
        "and any false triples to train_negatives, valid_negatives and test_negatives."
    )


def file_uses(folder: Path, reader: Reader) -> dict[str, str | None]:
    """Return the role of each file in a folder, or None if it was ignored. An unread subfolder is one entry."""
    uses: dict[str, str | None] = {}
    read_folders = {parent for path in reader.file_uses for parent in path.parents}

    def visit(parent: Path) -> None:
        for path in visible_entries(parent):
            name = path.relative_to(folder).as_posix()
            if path in read_folders:
                visit(path)
            else:
                uses[f"{name}/" if path.is_dir() else name] = reader.file_uses.get(path)

    visit(folder)
    return uses
