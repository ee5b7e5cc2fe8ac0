"""The model folder: JSON and safetensors, never pickle. docs/user/model-folder.md describes it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import yaml

from nsrules.data import load_data
from nsrules.data.attributes.saving import attributes_from_files, attributes_to_files
from nsrules.data.dataset import SPLITS, Dataset
from nsrules.errors import InputError
from nsrules.graph.names import Names
from nsrules.learners.miner.predictor import CONSTANTS, MinedRules
from nsrules.learners.plain_rules.file import RULES_FILE, check_constants
from nsrules.learners.signed_drum.file import RULEBOOK
from nsrules.methods import METHODS
from nsrules.predictors.base import Predictor
from nsrules.predictors.files import WEIGHTS
from nsrules.rules.rule_file import read_ranking_rules
from nsrules.util.files import (
    PathLike,
    atomic_folder,
    explaining_write_errors,
    is_vacant,
    locked,
    unused_name,
    writable_folder,
)
from nsrules.util.progress import log

FORMAT = "nsrules-model"
VERSION = 1
MANIFEST = "model.json"
SETTINGS = "settings.json"  # a copy for the user, which loading does not depend on
UPDATES = "updates"  # the record's key for the list of update summaries
_NAMES = "names.json"
_FACTS = "facts.safetensors"
_NEGATIVES = ("negatives", "test_negatives", "train_negatives")
_WAITING = "waiting_negatives"  # the key in names.json for negatives that name an unknown entity
_OWN_CHECKSUM = "own_sha256"  # the manifest's key for the checksum of all its other keys

Manifest = dict[str, Any]
Snapshot = dict[str, str]  # checksums by file name, to detect that a folder has changed


@dataclass(frozen=True, eq=False)
class Contents:
    """Everything that a model consists of, and what saving needs to know about where it was loaded from."""

    predictor: Predictor
    data: Dataset
    learned: np.ndarray  # the ids of the relations that the model predicts
    settings: dict[str, Any]  # with all defaults resolved, so that they reproduce the run
    record: dict[str, Any]  # the run's statistics and metrics
    calibration: dict[str, Any] = field(default_factory=dict)  # the probability fits made so far
    edited: bool = False  # whether the rules have changed since the record's metrics were computed
    loaded: bool = False  # whether it was read from a model folder, as opposed to just learned
    # The user-editable files as they were when loaded. Overwriting files with exactly this content loses nothing.
    as_read: Mapping[str, bytes] = field(default_factory=dict)
    new_decisions: frozenset[str] = frozenset()  # rules that entered or left with_rule or without_rule since loading
    # The folder that it was loaded from, with its state when last read or saved. Updated copies share this dict, and
    # saving changes it.
    source: dict[Path, Snapshot] = field(default_factory=dict)


def _json(value: Any, indent: int | None = 1) -> bytes:
    return json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read_file(path: Path) -> bytes:
    """Read a model's file, with the line endings that it was saved with. Git on Windows changes those of JSON."""
    content = path.read_bytes()
    return content.replace(b"\r\n", b"\n") if path.suffix == ".json" else content


def _snapshot(folder: Path) -> Snapshot:
    """Checksum the user-editable files, and the manifest, which holds the checksums of all the others."""
    paths = (folder / name for name in (MANIFEST, SETTINGS, RULES_FILE, RULEBOOK))
    return {path.name: _checksum(_read_file(path)) for path in paths if path.is_file()}


def _own_checksum(manifest: Manifest) -> str:
    others = {key: value for key, value in manifest.items() if key != _OWN_CHECKSUM}
    return _checksum(json.dumps(others).encode())


def _was_changed(manifest: Manifest) -> bool:
    """Return whether the manifest has been edited. Those of the first release have no checksum, and pass."""
    return _OWN_CHECKSUM in manifest and manifest[_OWN_CHECKSUM] != _own_checksum(manifest)


def _read_manifest(folder: Path) -> Manifest | None:
    """Return the folder's manifest, or None if it has none that nsrules wrote."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, IsADirectoryError, ValueError, RecursionError):
        return None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        return None
    return manifest


def _recorded_checksums(manifest: Manifest | None) -> dict[str, str]:
    """Return the checksum of each of the model's files, by name. Names that lead out of the folder are ignored."""
    checksums = manifest.get("sha256") if manifest else None
    if not isinstance(checksums, dict):
        return {}
    return {name: checksum for name, checksum in checksums.items() if Path(name).name == name}


def _editable_names(manifest: Manifest) -> tuple[str, ...]:
    """Return the names of the user-editable rule files of a model with this manifest."""
    method = METHODS.get(manifest.get("settings", {}).get("method"))
    return method.predictor().editable_files if method else (RULES_FILE, RULEBOOK)


def _model_file_names(manifest: Manifest | None) -> set[str]:
    """Return the names of the files that saving replaces or removes, in a folder with this manifest."""
    return {SETTINGS, _NAMES, _FACTS, WEIGHTS, CONSTANTS, RULES_FILE, RULEBOOK, *_recorded_checksums(manifest)}


def _files(contents: Contents) -> dict[str, bytes]:
    """Return the content of every file of the model's folder, by name."""
    data = contents.data
    names = {
        "entities": data.entities.names,
        "relations": data.relations.names,
        "labels": {**data.relations.labels, **data.entities.labels},
        _WAITING: data.waiting_negatives,
    }
    facts = {split: np.ascontiguousarray(getattr(data, split), np.int32) for split in (*SPLITS, *_NEGATIVES, "added")}
    files = {
        _NAMES: _json(names, indent=None),
        _FACTS: safetensors.numpy.save(facts),
        SETTINGS: _json(contents.settings),
        **attributes_to_files(data.attributes),
        **contents.predictor.to_files(data),
    }
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "learned": [data.relations[relation] for relation in contents.learned],
        "walked": data.walked,
        "settings": contents.settings,
        "record": contents.record,
        "calibration": contents.calibration,
        "edited": contents.edited,
        "sha256": {name: _checksum(content) for name, content in files.items()},
    }
    manifest[_OWN_CHECKSUM] = _own_checksum(manifest)
    files[MANIFEST] = _json(manifest)
    # The user's edited settings are saved with the model. They fail the checksum, so they stay protected.
    if SETTINGS in contents.as_read:
        files[SETTINGS] = _with_decisions(contents.as_read[SETTINGS], contents)
    return files


def _with_decisions(edited: bytes, contents: Contents) -> bytes:
    """Update the user's edited settings file with the rules that updates have added and removed."""
    if not contents.new_decisions:
        return edited
    try:
        settings = dict(yaml.load(edited, yaml.BaseLoader))  # as a config file is read
    except (yaml.YAMLError, TypeError, ValueError, RecursionError):  # an invalid file cannot start a run anyway
        return edited
    for name in ("with_rule", "without_rule"):
        own = settings.pop(name, None) or []
        kept = [text for text in ([own] if isinstance(own, str) else own) if text not in contents.new_decisions]
        decided = [text for text in contents.settings.get(name, ()) if text in contents.new_decisions]
        if kept or decided:
            settings[name] = kept + decided
    return _json(settings)


def _user_edited_files(folder: Path, manifest: Manifest, written: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return the user-edited files that saving would replace or remove. `written` holds the files to be saved."""
    recorded = _recorded_checksums(manifest)
    edited = {}
    for name in sorted({*_model_file_names(manifest), *written} - {MANIFEST}):
        if not (folder / name).exists():
            continue
        content = _read_file(folder / name)
        saved_with_edits = manifest.get("edited") and name in _editable_names(manifest)
        if saved_with_edits or _checksum(content) != recorded.get(name):
            edited[name] = content
    return edited


def _loses_updates(manifest: Manifest, written: Mapping[str, bytes]) -> bool:
    """Return whether the folder's model has had an update that the model to be `written` lacks."""
    earlier = manifest.get("record", {}).get(UPDATES, [])
    later = json.loads(written[MANIFEST])["record"].get(UPDATES, []) if written else []
    return later[: len(earlier)] != earlier


def _reason_to_refuse(folder: Path, written: Mapping[str, bytes], as_read: Mapping[str, bytes]) -> str | None:
    """Return why writing the files `written` to this non-empty folder would lose work, or None if it would not."""
    manifest = _read_manifest(folder)
    if manifest is None:
        return "exists and is not an nsrules model"
    if manifest.get("version") != VERSION:
        return "is a model of another version of nsrules"
    if _was_changed(manifest):
        return f"has a {MANIFEST} that has been changed since the model was saved"
    if _loses_updates(manifest, written):
        return "is a model with updates that this would lose"
    for name, content in _user_edited_files(folder, manifest, written).items():
        if content in (written.get(name), as_read.get(name)):
            continue
        if name in _recorded_checksums(manifest):
            return f"has a {name} that has been changed since the model was learned"
        return f"has a {name} that nsrules did not write"
    return None


def _refuse_to_lose_work(
    path: PathLike, folder: Path, written: Mapping[str, bytes], as_read: Mapping[str, bytes]
) -> None:
    reason = None if is_vacant(folder) else _reason_to_refuse(folder, written, as_read)
    if reason:
        raise InputError(f"{path} {reason}, so it is left alone. Choose another folder, or write into it with --force.")


def _refuse_if_changed(path: PathLike, folder: Path, loaded: Snapshot) -> None:
    """Raise an `InputError` if the folder differs from the snapshot that was taken when it was `loaded`."""
    changed = [name for name, checksum in _snapshot(folder).items() if checksum != loaded.get(name)]
    if changed:
        raise InputError(
            f"{path} has changed since it was loaded ({', '.join(changed)}), so nothing was saved. "
            "Run the command again; in Python, load the model again and repeat your changes."
        )


def check_destination(path: PathLike, *, force: bool = False) -> Path:
    """Resolve `path`, and raise if a new model could not be saved there. This is cheap, so call it before a run."""
    folder = writable_folder(path)
    if not force:
        with explaining_write_errors(path):
            _refuse_to_lose_work(path, folder, written={}, as_read={})
    return folder


def save(contents: Contents, path: PathLike, *, force: bool = False) -> Path:
    """Write the model folder atomically, and return its path. Any other files in the folder are kept.

    Without `force`, no edit or update is lost, even one that another process saves at the same time. The result of an
    interrupted run replaces nothing, even with `force`: it goes to a new folder beside `path`.
    """
    folder = writable_folder(path)
    files = _files(contents)
    with explaining_write_errors(path), locked(folder):
        if contents.record.get("interrupted") and not contents.loaded and not is_vacant(folder):
            folder = unused_name(folder, "interrupted")
            log.warning("The run was interrupted, so %s is left as it is. Its result goes to %s", path, folder)
        is_source = folder in contents.source
        if not force:
            if is_source:
                _refuse_if_changed(path, folder, contents.source[folder])
            _refuse_to_lose_work(path, folder, files, contents.as_read)
        with atomic_folder(folder, outdated=_model_file_names(_read_manifest(folder))) as new:
            for name, content in files.items():
                (new / name).write_bytes(content)
        if is_source:
            contents.source[folder] = _snapshot(folder)
    return folder


def load(path: PathLike, data: Any = None) -> Contents:
    """Read a model folder, or an AnyBURL rule file with the `data` to apply it to."""
    location = Path(path).expanduser()
    try:
        if location.is_file():
            return load_rule_file(location, data)
        if data is not None:
            raise InputError("Only a rule file is opened with data. Give a model's methods their data instead.")
        return _load_consistently(path, location)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from error


def _load_consistently(path: PathLike, folder: Path) -> Contents:
    """Read the folder, and retry if a concurrent save replaced it. A lock would need write permission."""
    while True:
        snapshot = _snapshot(folder)
        try:
            contents = _load_folder(path, folder)
        except InputError:
            if _snapshot(folder) == snapshot:
                raise
            continue
        if _snapshot(folder) == snapshot:
            return replace(contents, source={folder.resolve(): snapshot})


def _load_folder(path: PathLike, folder: Path) -> Contents:
    """Read the folder, and report any corruption as an `InputError`."""
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{path} is not a model folder: it holds no {MANIFEST}. {_advice_without_model(folder)}")
    manifest = _read_manifest(folder)
    if manifest is None:
        raise _damaged(path, f"{MANIFEST} cannot be read")
    if manifest.get("version") != VERSION:
        raise InputError(
            f"{path} has format version {manifest.get('version')}; this nsrules reads {VERSION}. Upgrade nsrules."
        )
    try:
        return _read_contents(folder, manifest)
    except InputError as error:
        raise InputError(f"In the model {path}: {error}") from error
    except FileNotFoundError as error:
        raise _damaged(path, f"{Path(error.filename).name} is missing") from error
    except KeyError as error:
        raise _damaged(path, f"{MANIFEST} lacks or misspells {error}") from error
    except (ValueError, TypeError, RecursionError, safetensors.SafetensorError) as error:
        raise _damaged(path, str(error)) from error


def _advice_without_model(folder: Path) -> str:
    for sibling in folder.parent.glob("*.old-*"):
        if sibling.name.startswith(f"{folder.name}.old-"):
            return f"A save was cut short; the earlier model is {sibling}."
    return "`nsrules learn` makes one."


def _damaged(path: PathLike, fault: str) -> InputError:
    return InputError(f"The model {path} is damaged: {fault}. Restore it from a copy, or learn it again.")


def _read_contents(folder: Path, manifest: Manifest) -> Contents:
    method = manifest["settings"]["method"]
    if method not in METHODS:
        raise InputError(f"this nsrules does not know the method {method!r}. Upgrade nsrules.")
    predictor_class = METHODS[method].predictor()
    files, changed = _read_files(folder, manifest, editable=(SETTINGS, *predictor_class.editable_files))

    names = json.loads(files[_NAMES])
    data = _read_dataset(names, files[_FACTS], tuple(manifest["walked"]))
    data = data.with_attributes(attributes_from_files(files))
    excluded = manifest["settings"].get("exclude", ())  # names of relations, and any attributes
    data = data.excluding(name for name in excluded if name in data.relations.ids)
    if names.get("constants"):  # where folders of the first release keep them
        files[CONSTANTS] = _json(names["constants"])
    if RULES_FILE in changed:
        check_constants(files[RULES_FILE], data)
    as_read = {name: files[name] for name in (*predictor_class.editable_files, *changed)}
    rules_changed = bool(changed - {SETTINGS})
    is_calibration_valid = not rules_changed and not _was_changed(manifest)
    return Contents(
        predictor=predictor_class.from_files(files, data, manifest["settings"]),
        data=data,
        learned=np.array([data.relations.ids[name] for name in manifest["learned"]]),
        settings=dict(manifest["settings"]),
        record=dict(manifest["record"]),
        calibration=dict(manifest["calibration"]) if is_calibration_valid else {},
        edited=rules_changed or manifest["edited"],
        loaded=True,
        as_read=as_read,
    )


def _read_files(folder: Path, manifest: Manifest, editable: tuple[str, ...]) -> tuple[dict[str, bytes], set[str]]:
    """Return the model's files by name, and the names of those that have changed, which must be `editable`."""
    files = {}
    changed = set()
    for name, checksum in _recorded_checksums(manifest).items():
        if name == SETTINGS and not (folder / name).exists():
            continue
        files[name] = _read_file(folder / name)
        if _checksum(files[name]) == checksum:
            continue
        if name not in editable:
            raise ValueError(f"{name} has changed since it was saved")
        changed.add(name)
    return files, changed


def _read_dataset(names: dict[str, Any], facts_file: bytes, walked: tuple[str, ...]) -> Dataset:
    if not walked or walked != SPLITS[: len(walked)]:
        raise ValueError(f"{MANIFEST} names the splits {walked}")
    facts = {split: ids.astype(np.int64) for split, ids in safetensors.numpy.load(facts_file).items()}
    return Dataset(
        entities=Names("entity", names["entities"], names["labels"]),
        relations=Names("relation", names["relations"], names["labels"]),
        train=facts["train"],
        valid=facts["valid"],
        test=facts["test"],
        walked=walked,
        added=facts.get("added", np.empty((0, 3), np.int64)),
        negatives=facts["negatives"],
        train_negatives=facts.get("train_negatives", np.empty((0, 3), np.int64)),
        test_negatives=facts.get("test_negatives", np.empty((0, 3), np.int64)),  # earlier releases saved none
        false_triples={split: list(map(tuple, triples)) for split, triples in names.get(_WAITING, {}).items()},
    )


def load_rule_file(path: Path, data: Any) -> Contents:
    """Make a model from an AnyBURL rule file and the `data` to apply it to."""
    if data is None:
        raise InputError(f"{path} is a file, not a model folder. If it holds rules, name their graph with --data.")
    dataset = load_data(data)
    rows, predictions, correct, entities, relations = read_ranking_rules(path, dataset.graph_of("train"))
    rules = MinedRules(rows, predictions, correct, sampled=np.zeros(len(rows), bool), entities=entities)
    return Contents(
        predictor=rules,
        data=replace(dataset, relations=relations),
        learned=np.arange(len(relations)),
        settings={
            "method": "anyburl",
            "identity": True,
            "pessimism": rules.pessimism,
            "aggregation": rules.aggregation,
        },
        record={"method": "anyburl"},
    )
