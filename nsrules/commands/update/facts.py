"""A model's data with facts added and removed."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from nsrules.commands.update.inputs import Given
from nsrules.data import Dataset
from nsrules.data.dataset import FIELD_OF_NEGATIVES, SPLITS, TRIPLE_FIELDS
from nsrules.errors import InputError
from nsrules.graph import Graph, Triple, distinct_facts
from nsrules.graph.names import Names


@dataclass(frozen=True, eq=False)
class FactChanges:
    """What became of the facts that were given. The numbers count facts."""

    added: int  # to the graph that answers use
    already_stated: int
    no_longer_held_out: int  # of those added: answers now use them, though they stay in their splits
    no_longer_negatives: int  # likewise
    removed: int  # from any split
    not_found: int  # of those to remove
    negatives_added: int
    negatives_removed: int
    negatives_not_found: int  # of those to remove
    waiting: list[Triple]  # the added false triples that name an entity which the graph lacks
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


def without_added(data: Dataset, concluded: list[str]) -> Dataset:
    """Take out the facts that updates added, and the entities that only those mention and no rule has `concluded`."""
    if not len(data.added):
        return data
    suspects = np.setdiff1d(data.added[:, ::2], data.entities.encode(concluded))
    return _without_bare_entities(_without(data, ("train", "added"), data.added), suspects)


def for_refitting(data: Dataset) -> Dataset:
    """Take out the added facts that are also held out, since the refitted rules will be measured on them."""
    held_out = data.added[_held(data, ("valid", "test"), data.added)]
    return _without(data, ("train", "added"), held_out) if len(held_out) else data


def _with_entities_of(data: Dataset, given: Given) -> Dataset:
    """Add the entities that have a fact or a value in `given`, with their values, and labels where they have none."""
    mentioned = [given.facts[:, 0], given.facts[:, 2], *(values.entities for values in given.attributes.values())]
    data = data.with_entities(given.entities[entity] for entity in np.unique(np.concatenate(mentioned)))
    if given.labels:
        entities = Names("entity", data.entities.names, {**given.labels, **data.entities.labels})
        data = replace(data, entities=entities)
    return data.with_attributes(given.attributes_in(data.entities))


def _without_negatives_of(data: Dataset, given: Given) -> tuple[Dataset, int, int]:
    """Withdraw the false triples of `given`. Return the data, how many it had, and how many it had not."""
    named = {triple for triples in given.false_triples.values() for triple in triples}
    waiting = data.waiting_negatives
    still_waiting = {split: [triple for triple in triples if triple not in named] for split, triples in waiting.items()}
    ids = distinct_facts(np.concatenate([given.negatives_in(data, split) for split in FIELD_OF_NEGATIVES]))
    negatives = tuple(FIELD_OF_NEGATIVES.values())
    found = int(np.count_nonzero(_held(data, negatives, ids))) + len(named.intersection(chain(*waiting.values())))
    return replace(_without(data, negatives, ids), false_triples=still_waiting), found, len(named) - found


def _with_waiting_negatives_of(data: Dataset, given: Given) -> tuple[Dataset, list[Triple]]:
    """Keep the false triples of `given` that name an entity which the data lacks, and return those too."""
    new = replace(data, false_triples=given.false_triples).waiting_negatives
    old = data.waiting_negatives
    waiting = {split: [*old.get(split, ()), *new.get(split, ())] for split in FIELD_OF_NEGATIVES}
    return replace(data, false_triples=waiting), sorted(set(chain(*new.values())))


def change_facts(
    old: Dataset, to_add: Given, to_remove: Given, add_held_out: bool, concluded: list[str]
) -> tuple[Dataset, FactChanges]:
    """Return the data with the changes made. What is given now overrules what the data held.

    A fact that is both to be added and to be removed stays, so that one version of a file can replace another.
    The entities that rules have `concluded` stay even without a fact.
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
        negatives_removed=negatives_removed,
        negatives_not_found=negatives_not_found,
        waiting=waiting,
        by_relation=np.bincount(np.concatenate(changed)[:, 1], minlength=len(data.relations)),
    )
    withdrawn = [to_remove.negatives_in(data, split) for split in FIELD_OF_NEGATIVES]
    suspects = np.setdiff1d(np.concatenate([leaving, *withdrawn])[:, ::2], data.entities.encode(concluded))
    return _without_bare_entities(data, suspects), changes
