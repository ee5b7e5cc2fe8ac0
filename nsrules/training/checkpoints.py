"""Checkpoints: the state that a run saves between rounds, so that it can be resumed after it was killed."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from nsrules.data import Dataset
from nsrules.data.attributes.saving import attributes_to_files
from nsrules.errors import InputError
from nsrules.settings import Settings
from nsrules.training import clock as clocks
from nsrules.training.state_file import State, read_state, write_state
from nsrules.util.process_group import process_group
from nsrules.util.progress import log

_FREE_SETTINGS = ("threads", "device", "backend")  # these may change when a run is resumed
_MIN_INTERVAL_SECONDS = 1.0
_MAX_WRITING_SHARE = 0.02  # the maximum fraction of a run's time that is spent writing checkpoints


class Checkpoint:
    """Holds the clock, notes that persist for the whole run, and the state of the current stage.

    A checkpoint without a `path` writes nothing. `identity` is a fingerprint of the run's data and settings.
    """

    def __init__(self, path: Path | None = None, identity: State | None = None, saved: State | None = None) -> None:
        self.path = path
        self.clock = clocks.Clock()
        self._identity = identity
        self._notes: dict[str, State] = {}
        self._stages: dict[str, State] = {}
        self._next_due = clocks.now() + _MIN_INTERVAL_SECONDS
        if saved:
            self.clock.restore(saved["clock"])
            self._notes = saved["notes"]
            self._stages = saved["stages"]

    @classmethod
    def open(cls, path: Path | None, dataset: Dataset, settings: Settings, resume: bool) -> "Checkpoint":
        """Start a checkpoint at `path`, or `resume` an existing one. Only the first process accesses the file."""
        if path is None:
            if resume:
                raise InputError("resume needs the path of a checkpoint.")
            return cls()
        identity = _identity_of(dataset, settings)
        saved = process_group().from_leader(lambda: _state_to_start_from(path, identity, resume))
        return cls(path if process_group().leads else None, identity, saved)

    def notes(self, owner: str) -> State:
        """Return the `owner`'s mutable notes. They are saved with every later checkpoint, and restored on resuming."""
        return self._notes.setdefault(owner, {})

    def resumed(self, stage: str) -> State:
        """Return the saved state of this `stage`, or an empty one if the checkpoint was not written in that stage."""
        return self._stages.pop(stage, {})

    def offer(self, stage: str, make_state: Callable[[], State]) -> None:
        """Save a `stage`'s state at the end of a round. `make_state` is called only if a checkpoint is due."""
        clock_state = self.clock.state()  # a collective operation, so every process must call it
        if self.clock.cut_short:  # an interrupted round is not a valid point to resume from
            return
        began = clocks.now()
        if self.path is None or began < self._next_due:
            return
        state = {"clock": clock_state, "notes": self._notes, "stages": {stage: make_state()}}
        write_state(self.path, {"identity": self._identity, "state": state})
        ended = clocks.now()
        self._next_due = ended + max(_MIN_INTERVAL_SECONDS, (ended - began) / _MAX_WRITING_SHARE)

    def discard_if_empty(self) -> None:
        """Delete the file if it holds no state yet, so that a run that fails on its input leaves nothing behind."""
        if self.path and self.path.exists() and not read_state(self.path)["state"]:
            self.path.unlink()


def _identity_of(dataset: Dataset, settings: Settings) -> dict[str, Any]:
    """Return a fingerprint of the data and settings that must not change when a run is resumed."""
    outline = [dataset.entities.names, dataset.relations.names, len(dataset.train), len(dataset.valid)]
    digest = hashlib.sha256(json.dumps(outline).encode())
    for facts in (dataset.train, dataset.valid, dataset.test, dataset.train_negatives):
        digest.update(np.ascontiguousarray(facts).ravel().data)
    for content in attributes_to_files(dataset.attributes).values():
        digest.update(content)
    fixed = {name: value for name, value in settings.to_dict().items() if name not in _FREE_SETTINGS}
    return {"data": digest.hexdigest(), "settings": fixed}


def _state_to_start_from(path: Path, identity: State, resume: bool) -> State:
    """Return the saved state to `resume` from, or an empty one for a fresh run."""
    found = read_state(path) if path.exists() else {}
    if resume and found:
        _require_same_run(path, found["identity"], identity)
        log.info("Resuming from %s", path)
        return found["state"]
    if found.get("state"):  # the file is kept until this run writes its first checkpoint
        log.warning(
            "Starting from scratch. To continue from %s instead, press Ctrl-C twice now and add --resume.", path
        )
        return {}
    if resume:
        log.warning("There is no checkpoint to resume: starting from scratch")
    write_state(path, {"identity": identity, "state": {}})
    return {}


def _require_same_run(path: Path, saved: State, wanted: State) -> None:
    if saved["data"] != wanted["data"]:
        raise InputError(f"The data has changed since {path} was written. Restore it, or start again without --resume.")
    if saved["settings"] != wanted["settings"]:
        raise InputError(f"{path} was written with other settings: {json.dumps(saved['settings'])}. Use those.")
