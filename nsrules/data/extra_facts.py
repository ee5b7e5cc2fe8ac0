"""Facts that a run's settings add to its data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nsrules.data.dataset import Dataset
from nsrules.graph import distinct_facts, encode
from nsrules.graph.names import Names


def with_extra_facts(data: Dataset, triples: Sequence[Sequence[str]]) -> Dataset:
    """Return the data with these `triples` among its training facts. Their entities and relations may be new."""
    if not triples:
        return data
    named = [(head, relation, tail) for head, relation, tail in triples]
    heads, relations, tails = zip(*named, strict=True)
    data = _with_relations(data.with_entities(heads + tails), relations)
    facts = encode(named, data.entities, data.relations)
    return replace(data, train=distinct_facts(np.concatenate([data.train, facts])))


def _with_relations(data: Dataset, names: Sequence[str]) -> Dataset:
    """Give the data these relations too. Ids still follow the names' order."""
    relations = Names("relation", sorted({*data.relations.names, *names}), data.relations.labels)
    ids = relations.encode(data.relations.names)
    renumbered: dict[str, Any] = {}
    for name, facts in vars(data).items():
        if isinstance(facts, np.ndarray):
            renumbered[name] = np.stack([facts[:, 0], ids[facts[:, 1]], facts[:, 2]], axis=1)
    held_together = [(int(ids[one]), int(ids[other])) for one, other in data.held_together]
    return replace(data, relations=relations, held_together=held_together, **renumbered)
