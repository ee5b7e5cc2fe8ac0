"""Adding facts to a model's dataset, and removing facts from it."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from nsrules.commands.update.inputs import FactInput
from nsrules.data import Dataset
from nsrules.data.dataset import FIELD_OF_NEGATIVES, SPLITS, TRIPLE_FIELDS
from nsrules.errors import InputError
from nsrules.graph import Graph, Triple, distinct_facts
from nsrules.graph.names import Names


@dataclass(frozen=True, eq=False)
class FactChanges:
    """What happened to the facts that the user gave, as counts."""

    added: int  # to the graph that predictions use
    already_stated: int
    no_longer_held_out: int  # added facts that were held out: predictions now use them, but they stay in their splits
    no_longer_negatives: int  # added facts that were known to be false
    removed: int  # from any split
    not_found: int  # facts to remove that are in no split
    negatives_added: int
    negatives_removed: int
    negatives_not_found: int  # negatives to remove that the data does not have
    waiting: list[Triple]  # the added negatives that name an entity which the graph lacks
    by_relation: np.ndarray  # [R] the facts that entered or left the graph that predictions use


def _among(triples: np.ndarray, others: np.ndarray, data: Dataset) -> np.ndarray:
    """Return a mask of the `triples` [F, 3] that are among the `others`. Both use the ids of `data`."""
    return Graph(data.entities, data.relations, others).holds(triples)


def _without(data: Dataset, fields: tuple[str, ...], triples: np.ndarray) -> Dataset:
    """Remove the `triples` [F, 3] from the named fields of `data`."""
    unwanted = Graph(data.entities, data.relations, triples)
    kept: dict[str, Any] = {name: getattr(data, name)[~unwanted.holds(getattr(data, name))] for name in fields}
    return replace(data, **kept)


def _joined(data: Dataset, name: str, triples: np.ndarray) -> Dataset:
    """Add the `triples` [F, 3] to the named field of `data`."""
    joined: dict[str, Any] = {name: distinct_facts(np.concatenate([getattr(data, name), triples]))}
    return replace(data, **joined)


def _held(data: Dataset, fields: tuple[str, ...], triples: np.ndarray) -> np.ndarray:
    """Return a mask of the `triples` [F, 3] that are in any of the named fields of `data`."""
    # Index the few triples and not the whole graph, which avoids sorting a large graph.
    asked = Graph(data.entities, data.relations, triples)
    found = [held[asked.holds(held)] for held in (getattr(data, name) for name in fields)]
    return _among(triples, np.concatenate(found), data)


def _without_isolated_entities(data: Dataset, removable: np.ndarray) -> Dataset:
    """Drop the `removable` entities that have no fact, negative or attribute, so that they are never predicted."""
    is_kept = np.ones(len(data.entities), bool)
    is_kept[removable] = False
    for name in TRIPLE_FIELDS:
        is_kept[getattr(data, name)[:, ::2]] = True
    for attribute in data.attributes.values():
        is_kept[attribute.entities] = True
    if is_kept.all():
        return data

    entities = Names("entity", [data.entities[entity] for entity in np.flatnonzero(is_kept)], data.entities.labels)
    return data.under_names(entities, data.relations)


def without_added(data: Dataset, concluded: list[str]) -> Dataset:
    """Remove the facts that updates added, and entities that only they mention, except rules' `concluded` constants."""
    if not len(data.added):
        return data
    removable = np.setdiff1d(data.added[:, ::2], data.entities.encode(concluded))
    return _without_isolated_entities(_without(data, ("train", "added"), data.added), removable)


def for_refitting(data: Dataset) -> Dataset:
    """Remove the added facts that are also held out, since the refitted rules will be evaluated on them."""
    held_out = data.added[_held(data, ("valid", "test"), data.added)]
    return _without(data, ("train", "added"), held_out) if len(held_out) else data


def _with_entities_of(data: Dataset, given: FactInput) -> Dataset:
    """Add the entities that have a fact or an attribute in `given`, with their attributes and any missing labels."""
    mentioned = [given.facts[:, 0], given.facts[:, 2], *(values.entities for values in given.attributes.values())]
    data = data.with_entities(given.entities[entity] for entity in np.unique(np.concatenate(mentioned)))
    if given.labels:
        entities = Names("entity", data.entities.names, {**given.labels, **data.entities.labels})
        data = replace(data, entities=entities)
    return data.with_attributes(given.attributes_in(data.entities))


def _without_negatives_of(data: Dataset, given: FactInput) -> tuple[Dataset, int, int]:
    """Remove the negatives of `given`. Return the data, and the numbers of negatives found and not found."""
    named = {triple for triples in given.false_triples.values() for triple in triples}
    waiting = data.waiting_negatives
    still_waiting = {split: [triple for triple in triples if triple not in named] for split, triples in waiting.items()}
    ids = distinct_facts(np.concatenate([given.negatives_in(data, split) for split in FIELD_OF_NEGATIVES]))
    negatives = tuple(FIELD_OF_NEGATIVES.values())
    found = int(np.count_nonzero(_held(data, negatives, ids))) + len(named.intersection(chain(*waiting.values())))
    return replace(_without(data, negatives, ids), false_triples=still_waiting), found, len(named) - found


def _with_waiting_negatives_of(data: Dataset, given: FactInput) -> tuple[Dataset, list[Triple]]:
    """Store the negatives of `given` that name an unknown entity, until it is added. Return the data and those."""
    new = replace(data, false_triples=given.false_triples).waiting_negatives
    old = data.waiting_negatives
    waiting = {split: [*old.get(split, ()), *new.get(split, ())] for split in FIELD_OF_NEGATIVES}
    return replace(data, false_triples=waiting), sorted(set(chain(*new.values())))


def change_facts(
    old: Dataset, to_add: FactInput, to_remove: FactInput, add_held_out: bool, concluded: list[str]
) -> tuple[Dataset, FactChanges]:
    """Return the changed data and the counts of the changes. The given facts override what the data held.

    A fact that is both added and removed stays, so that one version of a file can replace another. The entities in
    `concluded`, which are constants in the heads of rules, stay even if they have no fact left.
    """
    data, negatives_removed, negatives_not_found = _without_negatives_of(old, to_remove)
    data, waiting = _with_waiting_negatives_of(_with_entities_of(data, to_add), to_add)
    negatives = tuple(FIELD_OF_NEGATIVES.values())
    stated = distinct_facts(to_add.facts_in(data.entities))
    false = {name: to_add.negatives_in(data, split) for split, name in FIELD_OF_NEGATIVES.items()}
    false = {name: distinct_facts(triples[~_among(triples, stated, data)]) for name, triples in false.items()}

    named = to_remove.facts_in(data.entities)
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
    data = _without(data, negatives, stated)
    data = _joined(_joined(data, "train", new), "added", new)
    if not len(data.train):
        raise InputError("That would remove all the facts that the model was learned from.")

    negatives_added = 0
    for name, triples in false.items():
        new_negatives = triples[~_held(data, (*SPLITS, *negatives), triples)]
        negatives_added += len(new_negatives)
        data = _joined(data, name, new_negatives)

    changes = FactChanges(
        added=sum(map(len, changed[1:])),
        already_stated=int(np.count_nonzero(~is_new)),
        no_longer_held_out=int(np.count_nonzero(was_held_out)),
        no_longer_negatives=int(np.count_nonzero(was_negative)),
        removed=len(leaving),
        not_found=int(not_found),
        negatives_added=negatives_added,
        negatives_removed=negatives_removed,
        negatives_not_found=negatives_not_found,
        waiting=waiting,
        by_relation=np.bincount(np.concatenate(changed)[:, 1], minlength=len(data.relations)),
    )
    withdrawn = [to_remove.negatives_in(data, split) for split in FIELD_OF_NEGATIVES]
    removable = np.setdiff1d(np.concatenate([leaving, *withdrawn])[:, ::2], data.entities.encode(concluded))
    return _without_isolated_entities(data, removable), changes
