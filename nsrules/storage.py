"""The model folder: JSON and safetensors, never pickle. docs/model-folder.md describes it."""

import hashlib
import json
import os
import shutil
import uuid
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from nsrules.data import load_data
from nsrules.data.dataset import SPLITS, Dataset
from nsrules.data.source import read_text
from nsrules.errors import InputError
from nsrules.graph.names import Names
from nsrules.predictors.mined import MinedRules
from nsrules.predictors.rulebook.file import parse_rulebook, rulebook_text
from nsrules.predictors.rulebook.rulebook import Rulebook
from nsrules.predictors.scorers import Learned, check_ids, from_arrays, to_arrays
from nsrules.rules.anyburl_file import read_rule_file
from nsrules.rules.clauses import to_rows
from nsrules.settings import Settings

FORMAT, VERSION = "nsrules-model", 1
MANIFEST, RULEBOOK, SETTINGS = "model.json", "rulebook.json", "settings.json"
_NAMES, _FACTS, _WEIGHTS = "names.json", "facts.safetensors", "weights.safetensors"
_OWN_FILES = {MANIFEST, RULEBOOK, SETTINGS, _NAMES, _FACTS, _WEIGHTS}


@dataclass(frozen=True, eq=False)
class Contents:
    """All that a model is."""

    scorer: Learned
    data: Dataset
    learned: np.ndarray  # the relations that it answers
    settings: dict[str, Any]  # as resolved: they replay the run
    record: dict[str, Any]  # of the run, with its metrics
    calibration: dict[str, Any] = field(default_factory=dict)  # the fits made so far
    edited: bool = False  # the rules are no longer those that the record measured


def _json(value: Any, indent: int | None = 1) -> bytes:
    return json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def _files(contents: Contents) -> dict[str, bytes]:
    data, scorer = contents.data, contents.scorer
    names = {
        "entities": data.entities.names,
        "relations": data.relations.names,
        "labels": {**data.relations.labels, **data.entities.labels},
    }
    if isinstance(scorer, MinedRules):  # a rule file may name entities that the graph lacks
        names["constants"] = scorer.entities.names[len(data.entities) :]
    checked = {
        _NAMES: _json(names, None),
        _FACTS: safetensors.numpy.save(
            {split: np.ascontiguousarray(getattr(data, split), np.int32) for split in (*SPLITS, "negatives")}
        ),
    }
    editable = {SETTINGS: _json(contents.settings)}
    if isinstance(scorer, Rulebook):
        editable[RULEBOOK] = rulebook_text(scorer, data.relations).encode()
    else:
        checked[_WEIGHTS] = safetensors.numpy.save(to_arrays(scorer))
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


def check_destination(path: str | os.PathLike[str]) -> Path:
    """The folder that saving would write. Cheap, so that a long run can be refused before it starts."""
    folder = Path(path).expanduser().resolve()
    if folder.exists() and not (folder.is_dir() and (_manifest(folder) or not any(folder.iterdir()))):
        raise InputError(f"{path} exists and is not an nsrules model, so it is left alone. Choose another folder.")
    if Path.cwd().is_relative_to(folder):
        raise InputError(f"{path} is the working folder, which cannot be replaced. Name a folder inside it.")
    parent = next(parent for parent in folder.parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"Cannot save {path}: {parent} is not a folder that can be written to.")
    return folder


def save(contents: Contents, path: str | os.PathLike[str]) -> None:
    """Write a new folder beside the old, then swap the two. A user's own files in the old one are kept."""
    folder = check_destination(path)
    mark = uuid.uuid4().hex[:8]
    new, old = folder.with_name(f".{folder.name}.new-{mark}"), folder.with_name(f"{folder.name}.old-{mark}")
    try:
        if folder.exists():
            shutil.copytree(folder, new, symlinks=True, ignore=lambda at, _: _OWN_FILES if Path(at) == folder else ())
        new.mkdir(parents=True, exist_ok=True)
        for name, content in _files(contents).items():
            with (new / name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        if folder.exists():
            folder.rename(old)
        new.rename(folder)
    except OSError as error:
        raise InputError(f"Cannot save {path}: {error.strerror or error}. Any earlier model is unchanged.") from error
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)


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
    edited = False
    scorer: Learned
    if manifest["settings"]["method"] == "signed-drum":
        scorer = parse_rulebook(read_text(folder / RULEBOOK), relations, str(folder / RULEBOOK))
        edited = hashlib.sha256((folder / RULEBOOK).read_bytes()).hexdigest() != manifest["sha256"][RULEBOOK]
    else:
        constants = Names("entity", entities.names + names["constants"]) if names.get("constants") else entities
        scorer = from_arrays(safetensors.numpy.load(checked(_WEIGHTS)), Settings.parse(manifest["settings"]), constants)
        check_ids(scorer, 2 * len(relations))
    learned = np.array([relations.ids[name] for name in manifest["learned"]])
    data = Dataset(entities, relations, train, valid, test, walked, facts["negatives"].astype(np.int64))
    calibration = {} if edited else dict(manifest["calibration"])  # changed rules are calibrated anew
    return Contents(
        scorer,
        data,
        learned,
        dict(manifest["settings"]),
        dict(manifest["record"]),
        calibration,
        edited or manifest["edited"],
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
