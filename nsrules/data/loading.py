"""From whatever a user names as DATA to a `Dataset`."""

import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nsrules.data import downloads, neo4j, rdf
from nsrules.data.builtin import academic, family_trees
from nsrules.data.dataset import SPLITS, Dataset
from nsrules.data.delimited import Table, read_labels, read_table, settle_guesses
from nsrules.data.frames import as_triples, read_parquet
from nsrules.data.source import Reader, suffix
from nsrules.errors import InputError, suggest
from nsrules.util.display import counted
from nsrules.util.progress import log

_SPLIT_OF_FILE = {
    **{name: name for name in (*SPLITS, "valid_negatives")},
    **dict.fromkeys(["validation", "val", "dev"], "valid"),
    "facts": "train",
}
_SUFFIXES = {"", ".txt", ".tsv", ".tab", ".csv", ".sif", ".parquet", *rdf.SUFFIXES}
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
_UNREAD = {".xlsx": "CSV", ".xls": "CSV", ".ods": "CSV", ".zip": "a folder", ".json": "CSV", ".jsonl": "CSV"}
_UNREAD |= dict.fromkeys([".rdf", ".owl", ".xml", ".jsonld", ".nq", ".trig"], "Turtle")


def load_data(
    data: Any,
    names: str | os.PathLike[str] | None = None,
    *,
    columns: str | Sequence[str | int] | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
) -> Dataset:
    """Read a file, a folder, a built-in or public set's name, triples, or a pandas, Polars or Arrow table.

    `names` is a file of labels. The keywords settle what a file leaves open: see `Reader`.
    """
    reader = Reader(columns, delimiter, encoding, header)
    if isinstance(data, Dataset):
        dataset = data
    elif isinstance(data, str | os.PathLike):
        dataset = _from_path(Path(data).expanduser(), reader)
    else:
        dataset = _assemble({"train": reader.codes.rows(as_triples(data, reader))}, reader)
    if not len(dataset.train):
        raise InputError(f"{data if isinstance(data, str | os.PathLike) else 'The data'} holds no facts to walk.")
    return dataset if names is None else dataset.with_labels(read_labels(Path(names).expanduser(), encoding))


def read_file(path: Path, reader: Reader) -> Table:
    """The triples of one file in any format, in its order."""
    if suffix(path) in _UNREAD:
        raise InputError(f"nsrules does not read {suffix(path)} files. Save {path} as {_UNREAD[suffix(path)]}.")
    if suffix(path) not in (".parquet", *rdf.SUFFIXES):
        return read_table(path, reader)
    triples = reader.codes.rows((read_parquet if suffix(path) == ".parquet" else rdf.read_rdf)(path, reader))
    return Table(path, np.arange(1, len(triples) + 1), triples, guessed=False)


def _remark_on_lookalikes(names: list[str]) -> None:
    """Names are never merged, but a no-break space or another form of an accent is seldom meant."""
    plain = {
        name: unicodedata.normalize("NFKC", name).translate(_STRAIGHT_QUOTES) for name in names if not name.isascii()
    }
    present = set(names) if plain else set()
    if pairs := [(name, other) for name, other in plain.items() if other != name and other in present]:
        log.warning(
            "Keeping apart %s of names that look alike, such as %a and %a", counted(len(pairs), "pair"), *pairs[0]
        )


def _assemble(splits: dict[str, np.ndarray], reader: Reader) -> Dataset:
    dataset = Dataset.from_codes(splits, reader.codes, reader.labels)
    reader.dropped["duplicates"] += sum(len(splits.get(split, ())) - len(getattr(dataset, split)) for split in SPLITS)
    dropped = dict(+reader.dropped)
    if worth_saying := [f"{reason}: {count:,}" for reason, count in dropped.items() if reason != "blank rows"]:
        log.info("Left out while reading: %s", "; ".join(worth_saying))
    _remark_on_lookalikes(dataset.entities.names + dataset.relations.names)
    return replace(dataset, dropped=dropped)


def _from_files(files: list[tuple[str, Path]], reader: Reader) -> Dataset:
    tables = [read_file(path, reader) for _, path in files]
    settle_guesses(tables, reader)
    parts: dict[str, list[np.ndarray]] = {}
    for (split, _), table in zip(files, tables, strict=True):
        parts.setdefault(split, []).append(table.triples)
    splits = {split: np.concatenate(some) for split, some in parts.items()}
    return _assemble(splits, reader)


def _from_path(path: Path, reader: Reader) -> Dataset:
    if path.is_dir():
        return _from_folder(path, reader)
    if path.exists():
        return _from_files([("train", path)], reader)
    name = path.as_posix()
    if name == "academic":
        return academic()
    if found := re.fullmatch(r"family-trees(?::(\d+)(?::(\d+))?)?", name):
        people, seed = found.groups()
        return family_trees() if people is None else family_trees(int(people), int(seed or 0))
    if name in downloads.registry():
        return _from_folder(downloads.fetch(name), reader)
    nearby = ["academic", "family-trees", *downloads.registry(), *map(str, path.parent.glob("*"))]
    raise InputError(f"There is no file, folder or data set {str(path)!r}.{suggest(name, nearby)}")


def _from_folder(folder: Path, reader: Reader) -> Dataset:
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        stem = path.name.lower().partition(".")[0]
        if path.is_file() and (stem in _SPLIT_OF_FILE or stem == "names") and suffix(path) in _SUFFIXES:
            if stem in files:
                raise InputError(f"{folder} holds both {files[stem].name} and {path.name}. Keep one of them.")
            files[stem] = path
    if not {"train", "facts"} & files.keys():
        if found := neo4j.import_files(folder, reader):
            return _assemble({"train": reader.codes.rows(neo4j.read_import(found, reader))}, reader)
        raise InputError(f"{folder} holds neither a train file nor Neo4j import files. Name a file of triples instead.")
    labels = read_labels(files.pop("names"), reader.encoding) if "names" in files else {}
    dataset = _from_files([(_SPLIT_OF_FILE[stem], path) for stem, path in files.items()], reader)
    return dataset.with_labels(labels) if labels else dataset
