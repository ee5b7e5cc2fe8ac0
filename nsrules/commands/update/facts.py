"""A model's data with facts added and removed."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nsrules.commands.update.given import Given
from nsrules.data import Dataset
from nsrules.data.dataset import FIELD_OF_NEGATIVES, SPLITS, TRIPLE_FIELDS
from nsrules.errors import InputError
from nsrules.graph import Graph, distinct_facts
from nsrules.graph.names import Names


@dataclass(frozen=True, eq=False)
class FactChanges:
    """What became of the facts that were given. The numbers count facts."""

    added: int  # to the graph that answers use
    already_stated: int
    no_longer_held_out: int  # of those added
    no_longer_negatives: int  # likewise
    removed: int  # from any split
    not_found: int  # of those to remove
    negatives_added: int
    negatives_with_unknown_names: int
    by_relation: np.ndarray  # [R] those that entered or left the graph that answers use


def _among(triples: np.ndarray, others: np.ndarray, data: Dataset) -> np.ndarray:
    """Tell which of the `triples` [F, 3] are among the `others`. Both have the ids of `data`."""
    return Graph(data.entities, data.relations, others).holds(triples)


def _without(data: Dataset, fields: tuple[str, ...], triples: np.ndarray) -> Dataset:
    """Take the `triples` [F, 3] out of the named fields."""
    unwanted = Graph(data.entities, data.relations, triples)
    kept: dict[str, Any] = {name: getattr(data, name)[~unwanted.holds(getattr(data, name))] for name in fields}
    return replace(data, **kept)


def _joined(data: Dataset, name: str, triples: np.ndarray) -> Dataset:
    """Put the `triples` [F, 3] into the named field."""
    joined: dict[str, Any] = {name: distinct_facts(np.concatenate([getattr(data, name), triples]))}
    return replace(data, **joined)


def _held(data: Dataset, fields: tuple[str, ...], triples: np.ndarray) -> np.ndarray:
    """Tell which of the `triples` [F, 3] any of the named fields holds."""
    # Indexing the few triples, and not the whole graph, spares a large graph most of the sorting.
    asked = Graph(data.entities, data.relations, triples)
    found = [held[asked.holds(held)] for held in (getattr(data, name) for name in fields)]
    return _among(triples, np.concatenate(found), data)


def _without_bare_entities(data: Dataset, suspects: np.ndarray) -> Dataset:
    """Forget those of the `suspects` that no fact, negative or value mentions, so that they answer no query."""
    is_kept = np.ones(len(data.entities), bool)
    is_kept[suspects] = False
    for name in TRIPLE_FIELDS:
        is_kept[getattr(data, name)[:, ::2]] = True
    for attribute in data.attributes.values():
        is_kept[attribute.entities] = True
    if is_kept.all():
        return data

    entities = Names("entity", [data.entities[entity] for entity in np.flatnonzero(is_kept)], data.entities.labels)
    return data.under_names(entities, data.relations)


def _with_entities_of(data: Dataset, given: Given) -> Dataset:
    """Add the entities that have a fact or a value in `given`, with their values, and labels where they have none."""
    mentioned = [given.facts[:, 0], given.facts[:, 2], *(values.entities for values in given.attributes.values())]
    data = data.with_entities(given.entities[entity] for entity in np.unique(np.concatenate(mentioned)))
    if given.labels:
        entities = Names("entity", data.entities.names, {**given.labels, **data.entities.labels})
        data = replace(data, entities=entities)
    return data.with_attributes(given.attributes_in(data))


def change_facts(
    old: Dataset, to_add: Given, to_remove: Given, add_held_out: bool, concluded: list[str]
) -> tuple[Dataset, FactChanges]:
    """Return the data with the changes made. What is given now overrules what the data held.

    A fact that is both to be added and to be removed stays, so that one version of a file can replace another.
    The entities that rules have `concluded` stay even without a fact.
    """
    # The negatives as they were first read would undo earlier updates when the entities are numbered anew.
    data = _with_entities_of(replace(old, false_triples={}), to_add)
    negatives = tuple(FIELD_OF_NEGATIVES.values())
    stated = distinct_facts(to_add.facts_in(data))
    false = {name: to_add.negatives_in(data, split) for split, name in FIELD_OF_NEGATIVES.items()}
    nameless = sum(map(len, to_add.false_triples.values())) - sum(map(len, false.values()))
    false = {name: distinct_facts(triples[~_among(triples, stated, data)]) for name, triples in false.items()}

    named = to_remove.facts_in(data)
    has_names = (named >= 0).all(axis=1)
    not_found = np.count_nonzero(~has_names) + np.count_nonzero(~_held(data, SPLITS, named[has_names]))
    leaving = distinct_facts(np.concatenate([named[has_names], false["train_negatives"]]))
    leaving = leaving[_held(data, SPLITS, leaving) & ~_among(leaving, stated, data)]
    changed = [leaving[_held(data, data.walked, leaving)]]
    data = _without(data, (*SPLITS, "added"), leaving)

    if add_held_out:
        held_out = distinct_facts(np.concatenate([data.valid, data.test]))
        changed.append(held_out[~_held(data, data.walked, held_out)])
        data = replace(data, walked=SPLITS)

    is_new = ~_held(data, data.walked, stated)
    new = stated[is_new]
    changed.append(new)
    was_held_out = _held(data, SPLITS, new)
    was_negative = _held(data, negatives, stated)
    data = _without(_without(data, SPLITS, new), negatives, stated)
    data = _joined(_joined(data, "train", new), "added", new)
    if not len(data.train):
        raise InputError("That would remove all the facts that the model was learned from.")

    negatives_added = 0
    for name, triples in false.items():
        unheard_of = triples[~_held(data, (*SPLITS, *negatives), triples)]
        negatives_added += len(unheard_of)
        data = _joined(data, name, unheard_of)

    changes = FactChanges(
        added=sum(map(len, changed[1:])),
        already_stated=int(np.count_nonzero(~is_new)),
        no_longer_held_out=int(np.count_nonzero(was_held_out)),
        no_longer_negatives=int(np.count_nonzero(was_negative)),
        removed=len(leaving),
        not_found=int(not_found),
        negatives_added=negatives_added,
        negatives_with_unknown_names=nameless,
        by_relation=np.bincount(np.concatenate(changed)[:, 1], minlength=len(data.relations)),
    )
    suspects = np.setdiff1d(leaving[:, ::2], data.entities.encode(concluded))
    return _without_bare_entities(data, suspects), changes
