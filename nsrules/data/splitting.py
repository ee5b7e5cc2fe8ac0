"""Seeded splits of a graph, written as a folder."""

import os
import re
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nsrules.data.columns import usual_columns
from nsrules.data.holdout import mirrors
from nsrules.data.loading import load_data
from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.util.display import Result, counted
from nsrules.util.files import check_output_folder, output_folder

_INDUCTIVE_SHARE = 0.3  # of the entities
_AWKWARD = re.compile(r'[\t\n\r\0]|^[\s\ufeff]|\s$|^".*"$')  # what tab-separated text would not give back


@dataclass(frozen=True, repr=False)
class Split(Result):
    out: str
    files: dict[str, int]  # facts in each
    remarks: list[str]

    def __str__(self) -> str:
        return "\n".join(
            [*(f"{count:>10,}  {Path(self.out, name)}" for name, count in self.files.items()), *self.remarks]
        )


def _divide(graph: Graph, shares: tuple[float, float], rng: np.random.Generator) -> tuple[dict[str, np.ndarray], str]:
    """Mirrored facts stay together, and every held-out entity and relation keeps a training fact."""
    facts, count = graph.facts, len(graph.entities)
    paired = np.isin(facts[:, 1], np.ravel(mirrors(graph)))
    keys = np.where(paired, -1 - facts[:, ::2].min(axis=1) * count - facts[:, ::2].max(axis=1), np.arange(len(facts)))
    order = np.argsort(keys, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    names = facts + np.array([0, count, 0])  # entities, then relations
    uses = np.bincount(names.ravel()).tolist()

    wanted = {"test": round(shares[1] * len(facts)), "valid": round(shares[0] * len(facts))}
    held: dict[str, list[int]] = {"valid": [], "test": []}
    for group in rng.permutation(len(groups)):
        short = [name for name in held if len(held[name]) < wanted[name]]
        if not short:
            break
        used = names[groups[group]].ravel().tolist()
        if all(uses[name] > used.count(name) for name in used):
            held[min(short, key=lambda name: len(held[name]) / wanted[name])] += groups[group].tolist()
            for name in used:
                uses[name] -= 1
    parts = {
        "train": np.delete(facts, held["valid"] + held["test"], axis=0),
        **{name: facts[sorted(rows)] for name, rows in held.items()},
    }
    if all(len(held[name]) >= wanted[name] for name in held):
        return parts, ""
    return parts, (
        f"The ratios could not be met: {len(held['valid']):,} validation and {len(held['test']):,} test facts, not "
        f"{wanted['valid']:,} and {wanted['test']:,}. More would leave an entity or a relation with no training fact."
    )


def _region(graph: Graph, rng: np.random.Generator) -> np.ndarray:
    """[N] entities for the inductive graph, grown outwards from random ones so that few facts cross its border."""
    inside, size = np.zeros(len(graph.entities), bool), 0
    for seed in rng.permutation(len(inside)).tolist():
        queue = deque([seed])
        while queue and size < _INDUCTIVE_SHARE * len(inside):
            if not inside[entity := queue.popleft()]:
                inside[entity], size = True, size + 1
                queue.extend(rng.permutation(graph.targets[graph.starts[entity] : graph.starts[entity + 1]]).tolist())
    return inside


def _write(graph: Graph, parts: dict[str, np.ndarray], folder: Path) -> dict[str, int]:
    awkward = any(map(_AWKWARD.search, graph.entities.names + graph.relations.names))
    labels = {**graph.relations.labels, **graph.entities.labels}
    written = {}
    for name, facts in parts.items():
        path, triples = folder / f"{name}.{'parquet' if awkward else 'txt'}", list(map(graph.named, facts.tolist()))
        path.parent.mkdir(parents=True, exist_ok=True)
        if awkward:
            import pyarrow.parquet

            columns = {
                part: pyarrow.array([t[i] for t in triples], pyarrow.string())
                for i, part in enumerate(("head", "relation", "tail"))
            }
            pyarrow.parquet.write_table(pyarrow.table(columns), path)
        else:
            header = [("head", "relation", "tail")] * any(map(usual_columns, triples[:1]))
            path.write_text("".join("\t".join(triple) + "\n" for triple in header + triples), encoding="utf-8")
        if labels and path.stem == "train":
            rows = (f"{key}\t{' '.join(label.split())}\n" for key, label in labels.items() if not _AWKWARD.search(key))
            path.with_name("names.tsv").write_text("".join(rows), encoding="utf-8")
        written[path.relative_to(folder).as_posix()] = len(facts)
    return written


def split(
    data: Any,
    out: str | os.PathLike[str],
    *,
    valid: float = 0.1,
    test: float = 0.1,
    inductive: bool = False,
    seed: int = 0,
    force: bool = False,
) -> Split:
    """Write all the data's facts as train, valid and test files in a new folder.

    With `inductive`, the folder `inductive` inside it holds a second graph that shares no entity with the first.
    Without `force`, only an earlier split that nobody has changed is replaced.
    """
    if not (valid >= 0 and test >= 0 and valid + test < 1 and seed >= 0):
        raise InputError(
            f"valid and test are shares that add up to under 1, and seed is at least 0; got {valid}, {test} and {seed}."
        )
    check_output_folder(out, force)
    graph, rng = load_data(data).known, np.random.default_rng(seed)
    sides, parts, remarks = {"": graph.facts}, {}, []
    if inductive:
        inside = _region(graph, rng)[graph.facts[:, ::2]]
        first = ~inside.any(axis=1)
        second = inside.all(axis=1) & np.isin(graph.facts[:, 1], graph.facts[first, 1])
        if not second.any():
            raise InputError(
                "This graph does not fall into two parts with relations in common and no entity in common."
            )
        sides = {"": graph.facts[first], "inductive/": graph.facts[second]}
        parts["left-out"] = graph.facts[~first & ~second]
        remarks.append(
            f"Left out {counted(len(parts['left-out']), 'fact')} that link the two graphs, "
            "or whose relation the first lacks."
        )
    for prefix, facts in sides.items():
        divided, remark = _divide(Graph(graph.entities, graph.relations, facts), (valid, test), rng)
        parts |= {prefix + name: some for name, some in divided.items()}
        remarks += [f"In {prefix or 'the folder'}: " * inductive + remark] * bool(remark)

    with output_folder(out, force) as folder:
        files = _write(graph, parts, folder)
    return Split(str(out), files, remarks)
