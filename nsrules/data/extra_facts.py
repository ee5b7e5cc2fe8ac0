"""Facts that a run's settings add to its data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nsrules.data.dataset import Dataset
from nsrules.graph import distinct_facts, encode


def with_extra_facts(data: Dataset, triples: Sequence[Sequence[str]]) -> Dataset:
    """Return the data with these `triples` among its training facts. Their entities and relations may be new."""
    if not triples:
        return data
    named = [(head, relation, tail) for head, relation, tail in triples]
    heads, relations, tails = zip(*named, strict=True)
    data = data.with_entities(heads + tails).with_relations(relations)
    facts = encode(named, data.entities, data.relations)
    return replace(data, train=distinct_facts(np.concatenate([data.train, facts])))
