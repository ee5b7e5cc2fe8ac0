"""From whatever a user names as DATA to a `Dataset`."""

import os
import re
from pathlib import Path
from typing import Any

from nsrules.data.builtin import academic, family_trees
from nsrules.data.dataset import Dataset
from nsrules.data.triples import as_triples, read_labels, read_triples
from nsrules.errors import InputError, suggest
from nsrules.graph import Triple

_SPLIT_OF_FILE = {
    "train": "train",
    "facts": "train",
    "valid": "valid",
    "validation": "valid",
    "val": "valid",
    "dev": "valid",
    "test": "test",
}


def load_data(data: Any, names: str | os.PathLike[str] | None = None) -> Dataset:
    """Read a file, a folder of splits, a built-in name, triples or a DataFrame. `names` is a file of labels."""
    if isinstance(data, Dataset):
        dataset = data
    elif isinstance(data, str | os.PathLike):
        dataset = _from_path(Path(data).expanduser())
    else:
        dataset = Dataset.from_splits({"train": as_triples(data)})
    if not len(dataset.train):
        raise InputError(f"{data if isinstance(data, str | os.PathLike) else 'The data'} holds no facts to walk.")
    return dataset if names is None else dataset.with_labels(read_labels(Path(names).expanduser()))


def _from_path(path: Path) -> Dataset:
    if path.is_dir():
        return _from_folder(path)
    if path.exists():
        return Dataset.from_splits({"train": read_triples(path)})
    if str(path) == "academic":
        return academic()
    if found := re.fullmatch(r"family-trees(?::(\d+)(?::(\d+))?)?", str(path)):
        people, seed = found.groups()
        return family_trees() if people is None else family_trees(int(people), int(seed or 0))
    nearby = ["academic", "family-trees", *map(str, path.parent.glob("*"))]
    raise InputError(
        f"There is no file or folder {str(path)!r}.{suggest(str(path), nearby)} "
        "The built-in graphs are academic and family-trees[:PEOPLE[:SEED]]."
    )


def _from_folder(folder: Path) -> Dataset:
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        stem = path.name.lower().partition(".")[0]
        if path.is_file() and (stem in _SPLIT_OF_FILE or stem == "names") and path.suffix.lower() in _SUFFIXES:
            if stem in files:
                raise InputError(f"{folder} holds both {files[stem].name} and {path.name}. Keep one of them.")
            files[stem] = path
    if not {"train", "facts"} & files.keys():
        raise InputError(f"{folder} holds no train.txt or train.tsv. Name a file of triples or a folder of splits.")
    labels = read_labels(files.pop("names")) if "names" in files else None
    splits: dict[str, list[Triple]] = {}
    for stem, path in files.items():
        splits.setdefault(_SPLIT_OF_FILE[stem], []).extend(read_triples(path))
    return Dataset.from_splits(splits, labels)


# A split in a format that cannot be read is refused by the reader, not passed over.
_SUFFIXES = {"", ".txt", ".tsv", ".tab", ".csv", ".gz"}
