"""Writing a folder of splits in the plainest form that reads back exactly."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from nsrules.data.dataset import SPLITS, Dataset
from nsrules.data.loading import from_folder
from nsrules.data.reader import Reader
from nsrules.data.tables import PARTS
from nsrules.errors import InputError
from nsrules.graph import Triple

_AWKWARD = re.compile(r'[\t\n\r\0]|^[\s\ufeff]|\s$|^".*"$')  # what tab-separated text would not give back

Parts = Mapping[str, list[Triple]]  # by a file's name without its suffix


def _write_text(path: Path, rows: Sequence[Sequence[str]]) -> None:
    path.write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")


def _write_parquet(path: Path, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    import pyarrow.parquet

    columns = {name: pyarrow.array([row[i] for row in rows], pyarrow.string()) for i, name in enumerate(header)}
    pyarrow.parquet.write_table(pyarrow.table(columns), path)


def _write_labels(folder: Path, labels: Mapping[str, str]) -> None:
    rows = [(name, " ".join(label.split())) for name, label in labels.items()]
    if any(_AWKWARD.search(cell) for row in rows for cell in row):
        _write_parquet(folder / "names.parquet", ("name", "label"), rows)
    elif rows:
        _write_text(folder / "names.tsv", rows)


def _same_facts(dataset: Dataset, split: str, triples: list[Triple]) -> bool:
    """Whether a split holds just these triples, which are in the order of their names, as its own facts are."""
    heads, relations, tails = getattr(dataset, split).T.tolist()
    entity = dataset.entities.names.__getitem__
    relation = dataset.relations.names.__getitem__
    return list(zip(map(entity, heads), map(relation, relations), map(entity, tails), strict=True)) == sorted(triples)


def _reads_back(folder: Path, parts: Parts) -> bool:
    """Text may be refused as ambiguous, or lose a name that looks like a comment, a header or a closing dot."""
    try:
        dataset = from_folder(folder, Reader())
    except InputError:
        return False
    if any(triples != parts[split] for split, triples in dataset.false_triples.items()):
        return False
    return all(_same_facts(dataset, split, parts[split]) for split in SPLITS)


def write_splits(folder: Path, parts: Parts, labels: Mapping[str, str]) -> dict[Path, int]:
    """Write plain text, or else text under a header, or else Parquet. Returns the number of triples in each file."""
    folder.mkdir(exist_ok=True)
    names = {name for triples in parts.values() for triple in triples for name in triple}
    paths = {part: folder / f"{part}.txt" for part in parts}
    fits_in_text = False
    if not any(map(_AWKWARD.search, names)):
        for header in ([], [PARTS]):
            for part, path in paths.items():
                _write_text(path, [*header, *parts[part]])
            fits_in_text = _reads_back(folder, parts)
            if fits_in_text:
                break
    if not fits_in_text:
        for part, text_path in paths.items():
            text_path.unlink(missing_ok=True)
            paths[part] = text_path.with_suffix(".parquet")
            _write_parquet(paths[part], PARTS, parts[part])
    _write_labels(folder, labels)
    return {path: len(parts[part]) for part, path in paths.items()}
