"""A training run's state in one safetensors file, so that a killed run can go on. No pickle."""

import hashlib
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from nsrules.data import Dataset
from nsrules.errors import InputError
from nsrules.settings import Settings
from nsrules.util.files import atomic_file
from nsrules.util.progress import log

_FORMAT = "nsrules-checkpoint-3"
_FREE_SETTINGS = ("threads", "device", "backend")  # a run may go on with others
_LEAST_SECONDS_BETWEEN, _WRITING_SHARE = 1.0, 0.02


def _flatten(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The value as JSON, its arrays and tensors moved into `arrays`. Every container is tagged with its kind."""
    if isinstance(value, torch.Tensor | np.ndarray):
        is_tensor, name = isinstance(value, torch.Tensor), str(len(arrays))
        arrays[name] = np.array(value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else value, order="C")
        return ["tensor" if is_tensor else "array", name]
    if isinstance(value, dict):
        return ["dict", [[key, _flatten(item, arrays)] for key, item in value.items()]]
    if isinstance(value, list | tuple):
        return ["list", [_flatten(item, arrays) for item in value]]
    return value.item() if isinstance(value, np.generic) else value


def _restore(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if not isinstance(value, list):
        return value
    kind, content = value
    if kind == "dict":
        return {key: _restore(item, arrays) for key, item in content}
    if kind == "list":
        return [_restore(item, arrays) for item in content]
    return torch.tensor(arrays[content]) if kind == "tensor" else np.array(arrays[content])


class Checkpoint:
    """`state` holds named parts; each learner sets its own, and finds them again after `--resume`."""

    def __init__(self, path: Path | None = None, identity: dict[str, Any] | None = None) -> None:
        self.path, self.identity = path, identity
        self.state: dict[str, Any] = {}
        self._due = time.monotonic() + _LEAST_SECONDS_BETWEEN

    @classmethod
    def open(cls, path: Path | None, data: Dataset, settings: Settings, resume: bool) -> "Checkpoint":
        if path is None:
            if resume:
                raise InputError("resume needs the path of a checkpoint.")
            return cls()
        digest = hashlib.sha256(
            json.dumps([data.entities.names, data.relations.names, len(data.train), len(data.valid)]).encode()
        )
        for facts in (data.train, data.valid, data.test):
            digest.update(np.ascontiguousarray(facts).ravel().data)
        fixed = {name: value for name, value in settings.to_dict().items() if name not in _FREE_SETTINGS}
        checkpoint = cls(path, {"data": digest.hexdigest(), "settings": fixed})
        found = checkpoint._read() if path.exists() else None
        if resume and found:
            if found["identity"]["data"] != digest.hexdigest():
                raise InputError(
                    f"The data has changed since {path} was written. Restore it, or start anew without --resume."
                )
            if found["identity"]["settings"] != fixed:
                raise InputError(
                    f"{path} was written with other settings: {json.dumps(found['identity']['settings'])}. Use those."
                )
            checkpoint.state = found["state"]
            log.info("Resuming from %s", path)
            return checkpoint
        if found and found["state"]:  # left as it is until this run has something to put in its place
            log.warning("Starting anew. To go on from %s instead, press Ctrl-C twice now and add --resume.", path)
            return checkpoint
        if resume:
            log.warning("There is no checkpoint to resume: starting anew")
        checkpoint._write()
        return checkpoint

    def discard_if_empty(self) -> None:
        """A run that was refused before it trained leaves nothing behind."""
        if self.path and self.path.exists() and not self._read()["state"]:
            self.path.unlink()

    def _read(self) -> dict[str, Any]:
        assert self.path
        try:
            arrays = safetensors.numpy.load_file(self.path)
            return _restore(json.loads(arrays[_FORMAT].tobytes()), arrays)
        except (safetensors.SafetensorError, OSError, KeyError, ValueError) as error:
            raise InputError(
                f"{self.path} is damaged, or is no checkpoint of this release. Delete or move it."
            ) from error

    def _write(self) -> None:
        assert self.path
        began = time.monotonic()
        arrays: dict[str, np.ndarray] = {}
        text = json.dumps(_flatten({"identity": self.identity, "state": self.state}, arrays))
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_file(self.path) as partial:
                partial.write_bytes(safetensors.numpy.save({**arrays, _FORMAT: np.frombuffer(text.encode(), np.uint8)}))
        except OSError as error:  # the run itself may still succeed
            log.warning("Cannot write the checkpoint %s: %s", self.path, error.strerror)
        now = time.monotonic()
        self._due = now + max(_LEAST_SECONDS_BETWEEN, (now - began) / _WRITING_SHARE)

    def offer(self, parts: Callable[[], dict[str, Any]]) -> None:
        """Write these parts with the rest of the state, if a checkpoint is due."""
        if self.path and time.monotonic() >= self._due:
            kept, self.state = self.state, {**self.state, **parts()}
            self._write()
            self.state = kept
