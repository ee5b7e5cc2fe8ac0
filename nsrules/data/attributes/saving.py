"""Attributes in a model folder: their descriptions as JSON, and their values as safetensors."""

import json
from collections.abc import Mapping

import numpy as np
import safetensors.numpy

from nsrules.graph.attributes import Attribute, Attributes

_DESCRIPTIONS = "attributes.json"
_VALUES = "attributes.safetensors"


def attributes_to_files(attributes: Attributes) -> dict[str, bytes]:
    """Return the contents of the files, keyed by file name. There are none if there are no attributes."""
    if not attributes:
        return {}
    descriptions = []
    arrays = {}
    for index, (name, attribute) in enumerate(attributes.items()):
        descriptions.append(
            {
                "name": name,
                "label": attribute.label,
                "type": attribute.kind,
                "categories": attribute.categories,
                "way": attribute.way,
            }
        )
        arrays[f"{index}.entities"] = np.ascontiguousarray(attribute.entities, np.int32)
        arrays[f"{index}.values"] = np.ascontiguousarray(attribute.values, np.float64)
    return {
        _DESCRIPTIONS: json.dumps(descriptions, indent=1, ensure_ascii=False).encode() + b"\n",
        _VALUES: safetensors.numpy.save(arrays),
    }


def attributes_from_files(files: Mapping[str, bytes]) -> Attributes:
    """Undo `attributes_to_files`."""
    if _DESCRIPTIONS not in files:
        return {}
    arrays = safetensors.numpy.load(files[_VALUES])
    attributes = {}
    for index, description in enumerate(json.loads(files[_DESCRIPTIONS])):
        attributes[description["name"]] = Attribute(
            description["type"],
            arrays[f"{index}.entities"].astype(np.int64),
            arrays[f"{index}.values"],
            tuple(description["categories"]),
            description["label"],
            description.get("way"),
        )
    return attributes
