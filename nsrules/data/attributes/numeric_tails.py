"""Finding the relations whose tails are values, which a graph takes for names without an order."""

import numpy as np

from nsrules.data.attributes.syntax import is_value
from nsrules.data.dataset import Dataset


def relations_of_values(dataset: Dataset) -> list[int]:
    """List the relations whose tails are all numbers or dates. Numbers that serve as IDs do not count."""
    names = dataset.entities.names
    heads, relations, tails = dataset.train.T
    some_tail = np.full(len(dataset.relations), -1)
    some_tail[relations] = tails
    candidates = [relation for relation, tail in enumerate(some_tail.tolist()) if tail >= 0 and is_value(names[tail])]
    if not candidates or all(map(str.isdecimal, names)):
        return []
    is_head = np.zeros(len(names), bool)
    is_head[heads] = True
    found = []
    for relation in candidates:
        own_tails = np.unique(tails[relations == relation])
        are_ids = is_head[own_tails].mean() >= 0.5 or names[own_tails[0]] in dataset.entities.labels
        if not are_ids and all(is_value(names[tail]) for tail in own_tails.tolist()):
            found.append(relation)
    return [relation for relation in found if dataset.relations[relation] not in dataset.attributes]
