"""The model folder: JSON and safetensors, never pickle. docs/model-folder.md describes it."""

import hashlib
import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from nsrules.data import load_data
from nsrules.data.dataset import SPLITS, Dataset
from nsrules.errors import InputError
from nsrules.graph.names import Names
from nsrules.methods import METHODS
from nsrules.predictors.base import Predictor
from nsrules.predictors.mined import CONSTANTS, MinedRules
from nsrules.rules.anyburl_file import read_rule_file
from nsrules.rules.clauses import to_rows
from nsrules.util.files import atomic_folder, explaining_write_errors, is_vacant, unused_name, writable_folder
from nsrules.util.progress import log

FORMAT, VERSION = "nsrules-model", 1
MANIFEST, RULEBOOK, SETTINGS = "model.json", "rulebook.json", "settings.json"
_NAMES, _FACTS, _WEIGHTS = "names.json", "facts.safetensors", "weights.safetensors"
_OWN_FILES = {MANIFEST, RULEBOOK, SETTINGS, _NAMES, _FACTS, _WEIGHTS}


@dataclass(frozen=True, eq=False)
class Contents:
    """All that a model is."""

    predictor: Predictor
    data: Dataset
    learned: np.ndarray  # the relations that it answers
    settings: dict[str, Any]  # as resolved: they replay the run
    record: dict[str, Any]  # of the run, with its metrics
    calibration: dict[str, Any] = field(default_factory=dict)  # the fits made so far
    edited: bool = False  # the rules are no longer those that the record measured
    loaded: bool = False  # it was read from a model folder, and does not come straight from a run


def _json(value: Any, indent: int | None = 1) -> bytes:
    return json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def _files(contents: Contents) -> dict[str, bytes]:
    data = contents.data
    names = {
        "entities": data.entities.names,
        "relations": data.relations.names,
        "labels": {**data.relations.labels, **data.entities.labels},
    }
    checked = {
        _NAMES: _json(names, None),
        _FACTS: safetensors.numpy.save(
            {split: np.ascontiguousarray(getattr(data, split), np.int32) for split in (*SPLITS, "negatives")}
        ),
    }
    editable = {SETTINGS: _json(contents.settings), **contents.predictor.to_files(data)}
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "learned": [data.relations[relation] for relation in contents.learned],
        "walked": data.walked,
        "settings": contents.settings,
        "record": contents.record,
        "calibration": contents.calibration,
        "edited": contents.edited,
        "sha256": {name: hashlib.sha256(content).hexdigest() for name, content in (checked | editable).items()},
    }
    return {**checked, **editable, MANIFEST: _json(manifest)}


def _manifest(folder: Path) -> dict[str, Any] | None:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return None
    return manifest if isinstance(manifest, dict) and manifest.get("format") == FORMAT else None


def check_destination(path: str | os.PathLike[str], *, force: bool = False) -> Path:
    """The folder that saving would write. Cheap, so that a long run can be refused before it starts."""
    folder = writable_folder(path)
    with explaining_write_errors(path):
        if force or is_vacant(folder):
            return folder
    if _manifest(folder) is None:
        raise InputError(
            f"{path} exists and is not an nsrules model, so it is left alone. "
            "Choose another folder, or write into it with --force."
        )
    return folder


def save(contents: Contents, path: str | os.PathLike[str], *, force: bool = False) -> Path:
    """Write the model folder whole or not at all, and return where it is. A user's own files in it are kept.

    The result of an interrupted run replaces nothing, even with `force`: it goes to a new folder beside `path`.
    """
    folder = writable_folder(path)
    with explaining_write_errors(path):
        if contents.record.get("interrupted") and not contents.loaded and not is_vacant(folder):
            folder = unused_name(folder, "interrupted")
            log.warning("The run was interrupted, so %s is left as it is. Its result goes to %s", path, folder)
            path, force = folder, False
        files = _files(contents)
        check_destination(path, force=force)
        with atomic_folder(folder, outdated=_OWN_FILES) as new:
            for name, content in files.items():
                (new / name).write_bytes(content)
    return folder


def load(path: str | os.PathLike[str]) -> Contents:
    folder = Path(path).expanduser()
    if not (folder / MANIFEST).is_file():
        earlier = [str(old) for old in folder.parent.glob("*.old-*") if old.name.startswith(f"{folder.name}.old-")]
        advice = (
            f"A save was cut short; the earlier model is {earlier[0]}." if earlier else "`nsrules learn` makes one."
        )
        raise InputError(f"{path} is not a model folder: it holds no {MANIFEST}. {advice}")
    damaged = f"The model {path} is damaged: {{}}. Restore it from a copy, or learn it again."
    manifest = _manifest(folder)
    if manifest is None:
        raise InputError(damaged.replace("{}", f"{MANIFEST} cannot be read"))
    if manifest.get("version") != VERSION:
        raise InputError(
            f"{path} has format version {manifest.get('version')}; this nsrules reads {VERSION}. Upgrade nsrules."
        )
    try:
        return _read(folder, manifest)
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(damaged.replace("{}", f"{Path(error.filename).name} is missing")) from error
    except KeyError as error:
        raise InputError(damaged.replace("{}", f"{MANIFEST} lacks or misspells {error}")) from error
    except (OSError, ValueError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(damaged.replace("{}", str(error))) from error


def _read(folder: Path, manifest: dict[str, Any]) -> Contents:
    def checked(name: str) -> bytes:
        content = (folder / name).read_bytes()
        if hashlib.sha256(content).hexdigest() != manifest["sha256"][name]:
            raise ValueError(f"{name} has changed since it was saved")
        return content

    names, facts = json.loads(checked(_NAMES)), safetensors.numpy.load(checked(_FACTS))
    entities = Names("entity", names["entities"], names["labels"])
    relations = Names("relation", names["relations"], names["labels"])
    walked = tuple(manifest["walked"])
    if not walked or walked != SPLITS[: len(walked)]:
        raise ValueError(f"{MANIFEST} names the splits {walked}")
    train, valid, test = (facts[split].astype(np.int64) for split in SPLITS)
    learned = np.array([relations.ids[name] for name in manifest["learned"]])
    data = Dataset(entities, relations, train, valid, test, walked, facts["negatives"].astype(np.int64))
    kind = METHODS[manifest["settings"]["method"]].predictor()
    files = {CONSTANTS: _json(names["constants"])} if names.get("constants") else {}
    edited = False
    for name in manifest["sha256"].keys() - {_NAMES, _FACTS, SETTINGS}:
        if name in kind.editable_files:
            files[name] = (folder / name).read_bytes()
            edited |= hashlib.sha256(files[name]).hexdigest() != manifest["sha256"][name]
        else:
            files[name] = checked(name)
    predictor = kind.from_files(files, data, manifest["settings"])
    calibration = {} if edited else dict(manifest["calibration"])  # changed rules are calibrated anew
    return Contents(
        predictor,
        data,
        learned,
        dict(manifest["settings"]),
        dict(manifest["record"]),
        calibration,
        edited or manifest["edited"],
        loaded=True,
    )


def load_rule_file(path: Path, data: Any) -> Contents:
    """AnyBURL's rules with their counts as they stand, over the data."""
    if data is None:
        raise InputError(
            f"{path} is a file, not a model folder. If it holds AnyBURL rules, name their graph with --data."
        )
    dataset = load_data(data)
    lines, entities, relations = read_rule_file(path, dataset.entities, dataset.relations)
    for line in (line for line in lines if line.counts is None):
        raise InputError(f"{path}, line {line.number}: the rule has no counts to rank by. `nsrules count` finds them.")
    predictions, correct = np.array([line.counts for line in lines]).T
    rules = MinedRules(
        to_rows([line.clause for line in lines]), predictions, correct, np.zeros(len(lines), bool), entities
    )
    settings = {"method": "anyburl", "identity": True, "pessimism": rules.pessimism, "aggregation": rules.aggregation}
    return Contents(
        rules, replace(dataset, relations=relations), np.arange(len(relations)), settings, {"method": "anyburl"}
    )
