"""Helpers for predictors' files: named arrays in safetensors, and JSON that a user may edit.

In the checks of JSON, `where` is a value's location, for error messages.
"""

import json
import math
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import Any

import numpy as np
import safetensors.numpy

from nsrules.errors import InputError, suggest
from nsrules.graph.names import Names

WEIGHTS = "weights.safetensors"
UNKNOWN_ID = "a rule names an entity or a relation that the model lacks"


def weights_file(**arrays: np.ndarray | None) -> dict[str, bytes]:
    """Return {file name: content} for a file that holds these arrays. Arrays that are None are skipped."""
    present = {name: np.ascontiguousarray(array) for name, array in arrays.items() if array is not None}
    return {WEIGHTS: safetensors.numpy.save(present)}


def read_weights(files: Mapping[str, bytes]) -> dict[str, np.ndarray]:
    """Return the arrays that `weights_file` was given."""
    return safetensors.numpy.load(files[WEIGHTS])


def parse_json(content: bytes, where: str) -> Any:
    """Parse a file, with every number as a float. A duplicate key in an object is an error."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = {}
        for key, value in pairs:
            if key in found:
                raise InputError(f"{where}: the key {key!r} stands twice in one object.")
            found[key] = value
        return found

    try:
        return json.loads(content, object_pairs_hook=without_repeats, parse_int=float)
    except UnicodeDecodeError as error:
        raise InputError(f"{where} is not UTF-8 text. Save it as UTF-8.") from error
    except json.JSONDecodeError as error:
        raise InputError(f"{where}, line {error.lineno}: not valid JSON. {error.msg}.") from error
    except RecursionError as error:
        raise InputError(f"{where} is nested too deeply to be read. Check its brackets.") from error


def check_keys(
    value: Any, where: str, required: tuple[str, ...] = (), optional: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Check that the value is an object with all the `required` keys and no others but `optional` ones. Return it."""
    if not isinstance(value, dict):
        raise InputError(f"{where}: expected an object in braces, got {value!r:.60}.")
    known = required + optional
    for key in value:
        if key not in known:
            raise InputError(f"{where}: unknown key {key!r}.{suggest(key, known)}")
    for key in required:
        if key not in value:
            raise InputError(f"{where}: {key!r} is missing.")
    return value


def numbered_items(value: Any, where: str, noun: str) -> list[tuple[Any, str]]:
    """Pair each item of a list with its location: `where`, the `noun` and the item's number, counted from 1."""
    if not isinstance(value, list):
        raise InputError(f"{where}: expected a list in brackets, with an item for each {noun}, got {value!r:.60}.")
    return [(item, f"{where}, {noun} {number}") for number, item in enumerate(value, start=1)]


def checked_number(value: Any, where: str, *, signed: bool = False) -> float:
    """Check that the value is a finite number, and non-negative unless `signed`. Return it."""
    if isinstance(value, float) and math.isfinite(value) and (signed or value >= 0):
        return value
    wanted = "a finite number" if signed else "a finite number of at least 0"
    raise InputError(f"{where}: expected {wanted}, got {value!r:.60}.")


def checked_relation(value: Any, where: str, relations: Names) -> int:
    """Return the id of the relation that the value names."""
    if not isinstance(value, str) or value not in relations.ids:
        raise InputError(f"{where}: unknown relation {value!r}.{suggest(str(value), relations.names)}")
    return relations.ids[value]


def parse_rules_file(content: bytes, name: str, format_name: str, version: int, relations: Names) -> dict[str, Any]:
    """Parse a file of rules. It must state its format, a version up to the given one, and the model's relations."""
    value = parse_json(content, name)
    if not isinstance(value, dict) or value.get("format") != format_name:
        raise InputError(f'{name} is not a rulebook: it lacks "format": "{format_name}".')
    if checked_number(value.get("version"), f"{name}, version") not in range(1, version + 1):
        raise InputError(f"{name} is not of a version up to {version}, which this nsrules reads. Upgrade nsrules.")
    listed = [item for item, _ in numbered_items(value.get("relations"), f'{name}, "relations"', "relation")]
    for number, (found, expected) in enumerate(zip_longest(listed, relations.names), start=1):
        if found != expected:
            raise InputError(
                f'{name}: "relations" is not the list that this model was learned with: '
                f"item {number} is {found!a:.60}, not {expected!a:.60}. Restore that list."
            )
    return value


def checked_widest(value: dict[str, Any], name: str) -> int | None:
    """Return the hub cutoff `widest` of a parsed rules file, or None if it has none."""
    widest = checked_number(value.get("widest", 0.0), f"{name}, widest")
    if not widest.is_integer():
        raise InputError(f'{name}: "widest" is a whole number of facts, not {widest}.')
    return int(widest) or None


def to_json(value: Any) -> str:
    """Write a value on one line, without escaping non-ASCII names."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def list_text(items: Iterable[str], indent: int) -> str:
    """Write a JSON list with each item on a line of its own."""
    return "[" + ",".join("\n" + " " * indent + item for item in items) + "]"
