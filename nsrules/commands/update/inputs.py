"""Reading the facts to add or remove, and mapping their names and labels to those of the model."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from nsrules.data import Dataset
from nsrules.data.dataset import SPLITS
from nsrules.data.loading import load_changes
from nsrules.errors import InputError
from nsrules.graph import Triple
from nsrules.graph.attributes import Attributes, merged_attributes
from nsrules.graph.core import encode
from nsrules.graph.names import Names


@dataclass(frozen=True, eq=False)
class FactInput:
    """Facts to add or remove, with the model's names. Entities may be new, but relations must be the model's."""

    entities: list[str] = field(default_factory=list)
    # [F, 3] the facts of all splits. An entity is an index into `entities`, and a relation has the model's id.
    facts: np.ndarray = field(default_factory=lambda: np.empty((0, 3), np.int64))
    false_triples: Mapping[str, list[Triple]] = field(default_factory=dict)  # by split, as in `Dataset`
    labels: Mapping[str, str] = field(default_factory=dict)  # of the entities
    attributes: Attributes = field(default_factory=dict)  # over `entities`
    unknown_relations: Mapping[str, int] = field(default_factory=dict)  # the number of rows dropped, by relation

    def facts_in(self, entities: Names) -> np.ndarray:
        """Return the facts [F, 3] in the ids of these `entities`, with -1 for one that is not among them."""
        ids = entities.encode(self.entities)
        heads, relations, tails = self.facts.T
        return np.column_stack([ids[heads], relations, ids[tails]])

    def negatives_in(self, data: Dataset, split: str) -> np.ndarray:
        """Return the negatives [F, 3] of a split such as "train_negatives", except those with unknown names."""
        triples = encode(self.false_triples.get(split, []), data.entities, data.relations)
        return triples[(triples >= 0).all(axis=1)]

    def attributes_in(self, entities: Names) -> Attributes:
        """Return the attributes, renumbered to the ids of these `entities`."""
        ids = entities.encode(self.entities)
        return {name: attribute.renumbered(ids) for name, attribute in self.attributes.items()}


def _as_names(texts: list[str], known: Names, labelled: Mapping[str, str]) -> list[str]:
    """Replace the labels of `known` by their names. A text that has a label in `labelled` is always taken as a name."""
    labels = set(known.labels.values()) - labelled.keys()
    return [known[known.find(text)] if text in labels else text for text in texts]


def read_fact_input(source: Any, own: Dataset, reading: Mapping[str, Any]) -> FactInput:
    """Read `source`, which is what `load_data` takes, a list of paths, or None. `own` is the model's dataset."""
    if source is None:
        return FactInput()
    is_paths = isinstance(source, list) and all(isinstance(path, str | os.PathLike) for path in source)
    if not is_paths:
        return _read_one(source, own, reading)
    return reduce(_merged, (_read_one(path, own, reading) for path in source), FactInput())


def _merged(first: FactInput, second: FactInput) -> FactInput:
    """Merge two inputs. If both give an entity a label or attribute values, those of the `second` win."""
    if not first.entities and not first.false_triples and not first.unknown_relations:
        return second
    entities = Names("entity", list(dict.fromkeys(first.entities + second.entities)))
    splits = dict.fromkeys([*first.false_triples, *second.false_triples])
    return FactInput(
        entities=entities.names,
        facts=np.concatenate([first.facts_in(entities), second.facts_in(entities)]),
        false_triples={
            split: [*first.false_triples.get(split, ()), *second.false_triples.get(split, ())] for split in splits
        },
        labels={**first.labels, **second.labels},
        attributes=merged_attributes(first.attributes_in(entities), second.attributes_in(entities)),
        unknown_relations=Counter(first.unknown_relations) + Counter(second.unknown_relations),
    )


def _read_one(source: Any, own: Dataset, reading: Mapping[str, Any]) -> FactInput:
    data = load_changes(source, own, **reading)
    relations = own.relations.encode(_as_names(data.relations.names, own.relations, {}))
    is_edge_list = bool(data.columns) and "relation" not in data.columns.values()
    # An edge list's relation is named after its file.
    if is_edge_list and len(own.relations) == len(data.relations) == 1:
        relations[:] = 0
    facts = np.concatenate([getattr(data, split) for split in SPLITS])
    sizes = np.bincount(facts[:, 1], minlength=len(relations))
    unknown = Counter({data.relations[relation]: int(sizes[relation]) for relation in np.flatnonzero(relations < 0)})
    if unknown and (relations < 0).all():
        _refuse_relation(next(iter(unknown)), own.relations)
    facts[:, 1] = relations[facts[:, 1]]

    false_triples = {}
    for split, triples in data.false_triples.items():
        heads = _as_names([head for head, _, _ in triples], own.entities, data.entities.labels)
        relation_names = _as_names([relation for _, relation, _ in triples], own.relations, {})
        tails = _as_names([tail for _, _, tail in triples], own.entities, data.entities.labels)
        unknown.update(kind for kind in relation_names if kind not in own.relations.ids)
        renamed = zip(heads, relation_names, tails, strict=True)
        false_triples[split] = [triple for triple in renamed if triple[1] in own.relations.ids]
    return FactInput(
        entities=_as_names(data.entities.names, own.entities, data.entities.labels),
        facts=facts[facts[:, 1] >= 0],
        false_triples=false_triples,
        labels=data.entities.labels,
        attributes=data.attributes,
        unknown_relations=unknown,
    )


def _refuse_relation(name: str, relations: Names) -> None:
    try:
        relations.find(name)
    except InputError as error:
        raise InputError(
            f"The data has none of the model's relations, and a new relation needs `nsrules learn`. {error}"
        ) from error
