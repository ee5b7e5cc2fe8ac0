"""`split`: draw seeded train, validation and test splits of a graph, and write them to a folder."""

import os
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nsrules.data.dataset import NEGATIVE_SPLITS, SPLITS, Dataset
from nsrules.data.formats.folders import attribute_files, split_files
from nsrules.data.loading import load_data
from nsrules.data.splits.holdout import mirrors
from nsrules.data.splits.writing import Parts, write_attributes, write_splits
from nsrules.errors import InputError
from nsrules.graph import Graph, Triple
from nsrules.util.display import Result, counted
from nsrules.util.files import check_output_folder, output_folder

_INDUCTIVE_SHARE = 0.3  # of the entities
_INDUCTIVE_FOLDER = "inductive"
_OWN_FILES = {f"{split}{suffix}" for split in (*SPLITS, *NEGATIVE_SPLITS) for suffix in (".txt", ".parquet")}
_OWN_FILES |= {"attributes.csv", "attributes.parquet"}


@dataclass(frozen=True, repr=False)
class SplitResult(Result):
    out: str
    files: dict[str, int]  # the number of facts in each file, or of rows in the attributes table
    remarks: list[str]

    def __str__(self) -> str:
        lines = [f"{count:>10,}  {Path(self.out, name)}" for name, count in self.files.items()]
        return "\n".join(lines + self.remarks)


def _mirror_groups(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """Group the facts that must go to the same split. Return their row indexes by group, and the groups' offsets.

    The facts of mirrored relations are grouped by their pair of entities. Any other fact is a group of its own.
    """
    facts = graph.facts
    ends = facts[:, ::2]
    pair_keys = ends.min(axis=1) * len(graph.entities) + ends.max(axis=1)
    is_mirrored = np.isin(facts[:, 1], np.ravel(mirrors(graph)))
    keys = np.where(is_mirrored, -1 - pair_keys, np.arange(len(facts)))
    rows = np.argsort(keys, kind="stable")
    borders = np.flatnonzero(np.diff(keys[rows])) + 1
    return rows, np.concatenate([[0], borders, [len(rows)]])


def _draw_held_out(graph: Graph, wanted: dict[str, int], rng: np.random.Generator) -> dict[str, list[int]]:
    """Sample the row indexes of about `wanted[split]` facts for each split, or of as many as can be held out.

    Every relation keeps a training fact, and so does every entity that has no value of an attribute.
    """
    rows, starts = _mirror_groups(graph)
    names = graph.facts + np.array([0, len(graph.entities), 0])  # the entities' ids, then the relations'
    uses = np.bincount(names.ravel(), minlength=len(graph.entities))
    uses[: len(graph.entities)] += graph.has_values  # attribute values count as one training fact
    training_uses = uses.tolist()
    held: dict[str, list[int]] = {split: [] for split in wanted}
    for group in rng.permutation(len(starts) - 1):
        short = [split for split in held if len(held[split]) < wanted[split]]
        if not short:
            break
        group_rows = rows[starts[group] : starts[group + 1]]
        used = names[group_rows].ravel().tolist()
        if all(training_uses[name] > used.count(name) for name in used):
            emptiest = min(short, key=lambda split: len(held[split]) / wanted[split])
            held[emptiest] += group_rows.tolist()
            for name in used:
                training_uses[name] -= 1
    return held


def _named(graph: Graph, facts: np.ndarray) -> list[Triple]:
    entities = graph.entities.names
    relations = graph.relations.names
    return [(entities[head], relations[relation], entities[tail]) for head, relation, tail in facts.tolist()]


def _divide(graph: Graph, valid: float, test: float, rng: np.random.Generator) -> tuple[Parts, str | None]:
    """Return the three splits of a graph, and a warning if the requested fractions could not be held out."""
    facts = graph.facts
    wanted = {"valid": round(valid * len(facts)), "test": round(test * len(facts))}
    held = _draw_held_out(graph, wanted, rng)
    parts = {"train": _named(graph, np.delete(facts, held["valid"] + held["test"], axis=0))}
    for split, rows in held.items():
        parts[split] = _named(graph, facts[sorted(rows)])
    if all(len(held[split]) >= wanted[split] for split in held):
        return parts, None
    return parts, (
        f"The ratios could not be met: {len(held['valid']):,} validation and {len(held['test']):,} test facts, not "
        f"{wanted['valid']:,} and {wanted['test']:,}. More would leave an entity or a relation with no training fact."
    )


def _inductive_entities(graph: Graph, rng: np.random.Generator) -> np.ndarray:
    """Choose the entities of the inductive graph, as a mask [N]. Breadth-first search keeps the cut small."""
    inside = np.zeros(len(graph.entities), bool)
    wanted = _INDUCTIVE_SHARE * len(inside)
    size = 0
    for seed in rng.permutation(len(inside)).tolist():
        queue = deque([seed])
        while queue and size < wanted:
            entity = queue.popleft()
            if inside[entity]:
                continue
            inside[entity] = True
            size += 1
            neighbours = graph.targets[graph.starts[entity] : graph.starts[entity + 1]]
            queue.extend(rng.permutation(neighbours).tolist())
    return inside


def _names_in(parts: Parts) -> set[str]:
    return {name for split in SPLITS for triple in parts[split] for name in triple}


def _inductive_folders(
    dataset: Dataset, valid: float, test: float, rng: np.random.Generator
) -> tuple[dict[str, Parts], list[str]]:
    """Split the data into two graphs that share no entity. Return their files by folder name, and any warnings."""
    graph = dataset.known
    relations = graph.facts[:, 1]
    ends_inside = _inductive_entities(graph, rng)[graph.facts[:, ::2]]  # [F, 2]
    in_first = ~ends_inside.any(axis=1)
    in_second = ends_inside.all(axis=1) & np.isin(relations, relations[in_first])
    if not in_second.any():
        raise InputError("This graph does not fall into two parts with relations in common and no entity in common.")
    left_out = _named(graph, graph.facts[~in_first & ~in_second])
    remarks = [
        f"Left out {counted(len(left_out), 'fact')} that link the two graphs, or whose relation the first lacks."
    ]

    folders = {}
    for name, place, rows in (("", "the folder", in_first), (_INDUCTIVE_FOLDER, f"{_INDUCTIVE_FOLDER}/", in_second)):
        folders[name], warning = _divide(
            Graph(graph.entities, graph.relations, graph.facts[rows], graph.attributes), valid, test, rng
        )
        if warning is not None:
            remarks.append(f"In {place}: {warning}")
    folders[""]["left-out"] = left_out

    # A negative goes to the graph that has all its names.
    names = {name: _names_in(parts) for name, parts in folders.items()}
    for split, triples in dataset.false_triples.items():
        for triple in triples:
            folder = next((name for name in folders if names[name].issuperset(triple)), None)
            if folder is None:
                folders[""].setdefault("left-out_negatives", []).append(triple)
            else:
                folders[folder].setdefault(split, []).append(triple)
    return folders, remarks


def _listed_entities(dataset: Dataset, folders: dict[str, Parts]) -> dict[str, np.ndarray]:
    """For each folder, return a mask [N] of the entities whose attribute values are written there."""
    in_second = np.zeros(len(dataset.entities), bool)
    if _INDUCTIVE_FOLDER not in folders:
        return {"": ~in_second}
    ends = {name for split in SPLITS for triple in folders[_INDUCTIVE_FOLDER][split] for name in triple[::2]}
    in_second[dataset.entities.encode(ends)] = True
    return {"": ~in_second, _INDUCTIVE_FOLDER: in_second}


def _read_files(folder: Path) -> list[Path]:
    return split_files(folder) + attribute_files(folder) if folder.is_dir() else []


def _refuse_conflicting_files(folder: Path) -> None:
    """Raise if the folder has a user's file, such as `dev.csv`, that would be read as part of the new splits."""
    conflicts = [path for path in _read_files(folder) if path.name not in _OWN_FILES]
    if conflicts:
        raise InputError(
            f"{conflicts[0]} would be read together with the new splits. Move it, or choose another folder."
        )


def split(
    data: Any,
    out: str | os.PathLike[str],
    *,
    attributes: Any = None,
    valid: float = 0.1,
    test: float = 0.1,
    inductive: bool = False,
    seed: int = 0,
    force: bool = False,
) -> SplitResult:
    """Write all the facts of `data` to `out` as train, valid and test files, with labels and attributes.

    `attributes` is a table of the entities' values, as `load_data` takes one.
    `valid` and `test` are the fractions of facts to hold out, sampled with `seed`. With `inductive`, the folder
    `inductive` inside it holds a second graph that shares no entity with the first. Without `force`, only an earlier
    split that nobody has changed is replaced.
    """
    if not (valid >= 0 and test >= 0 and valid + test < 1 and seed >= 0):
        raise InputError(
            f"valid and test are shares that add up to under 1, and seed is at least 0; got {valid}, {test} and {seed}."
        )
    destination = check_output_folder(out, force)
    _refuse_conflicting_files(destination)
    dataset = load_data(data, attributes=attributes)
    rng = np.random.default_rng(seed)
    if inductive:
        folders, remarks = _inductive_folders(dataset, valid, test, rng)
    else:
        parts, warning = _divide(dataset.known, valid, test, rng)
        folders = {"": {**parts, **dataset.false_triples}}
        remarks = [] if warning is None else [warning]

    labels = dataset.graph.attribute_names.labels | dataset.relations.labels | dataset.entities.labels
    listed = _listed_entities(dataset, folders)
    files = {}
    with output_folder(out, force) as new:
        for name, parts in folders.items():
            written = write_splits(new / name, parts, labels) | write_attributes(new / name, dataset, listed[name])
            for path, count in written.items():
                files[path.relative_to(new).as_posix()] = count
    for path in _read_files(destination):
        if path.name not in files:
            remarks.append(f"{Path(out, path.name)} was there before, and stays. Move it, or it is read with these.")
    return SplitResult(str(out), files, remarks)
