"""The checkpoint file format: nested dicts, lists, arrays and tensors in one safetensors file, without pickle."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from nsrules.errors import InputError
from nsrules.util.files import atomic_file
from nsrules.util.progress import log

State = dict[str, Any]

_OUTLINE = "nsrules-checkpoint-4"  # the array that holds the JSON; its name is also the format's version


def write_state(path: Path, state: State) -> None:
    """Write the file atomically. A failure only logs a warning, because the run itself may still succeed."""
    arrays: dict[str, np.ndarray] = {}
    outline = json.dumps(_outline(state, arrays))
    arrays[_OUTLINE] = np.frombuffer(outline.encode(), np.uint8)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(path) as partial:
            partial.write_bytes(safetensors.numpy.save(arrays))
    except OSError as error:
        log.warning("Cannot write the checkpoint %s: %s", path, error.strerror)


def read_state(path: Path) -> State:
    """Read what `write_state` wrote. Tuples come back as lists."""
    try:
        arrays = safetensors.numpy.load_file(path)
        outline = json.loads(arrays[_OUTLINE].tobytes())
        return _filled_in(outline, arrays)
    except (safetensors.SafetensorError, OSError, KeyError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not a checkpoint of this release. Delete or move it.") from error


def _outline(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Convert `value` to JSON, moving its arrays into `arrays`. Anything but a scalar becomes [kind, content]."""

    def stored(array: np.ndarray) -> str:
        name = str(len(arrays))
        arrays[name] = np.array(array, order="C")
        return name

    if isinstance(value, dict):  # as pairs, since an optimiser's keys are numbers
        return ["dict", [[key, _outline(item, arrays)] for key, item in value.items()]]
    if isinstance(value, list | tuple):
        return ["list", [_outline(item, arrays) for item in value]]
    if isinstance(value, bytes):
        return ["bytes", stored(np.frombuffer(value, np.uint8))]
    if isinstance(value, np.ndarray):
        return ["array", stored(value)]
    if isinstance(value, np.generic):
        return value.item()
    if hasattr(value, "detach"):  # a tensor, recognised without importing torch
        return ["tensor", stored(value.detach().cpu().numpy())]
    return value


def _filled_in(outline: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The inverse of `_outline`."""
    if not isinstance(outline, list):
        return outline
    kind, content = outline
    if kind == "dict":
        return {key: _filled_in(item, arrays) for key, item in content}
    if kind == "list":
        return [_filled_in(item, arrays) for item in content]
    if kind == "bytes":
        return arrays[content].tobytes()
    if kind == "array":
        return np.array(arrays[content])
    import torch

    return torch.tensor(arrays[content])
