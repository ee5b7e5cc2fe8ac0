"""Classes: the values of an attribute that a model predicts, and so holds as the tails of a relation."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nsrules.data.attributes.loading import with_cells
from nsrules.data.attributes.syntax import NUMBER
from nsrules.data.dataset import SPLITS, Dataset
from nsrules.data.tables.raw_table import loose_form
from nsrules.errors import InputError
from nsrules.graph import Triple, distinct_facts, encode
from nsrules.graph.attributes import Attribute
from nsrules.graph.names import Names
from nsrules.graph.steps import facts_of

ANY_CATEGORY = Attribute("category", np.empty(0, np.int64), np.empty(0))  # as a known type, for cells however few
_MOST_CLASSES = 20  # different numbers, up to which they can be predicted as classes


def holds_classes(attribute: Attribute) -> bool:
    """Whether an attribute's values can be the tails of a relation."""
    if attribute.kind == "number":
        return len(np.unique(attribute.values)) <= _MOST_CLASSES
    return attribute.kind == "category"


def _class_names(name: str, attribute: Attribute, dataset: Dataset, own: Dataset | None) -> list[str]:
    """Name the entity that stands for each of the V values. Data for a model follows the model's `own` data.

    A value that is an entity's name means that entity, unless it is a number: class 3 is not node 3.
    """
    values = attribute.texts()
    numbers = set(filter(NUMBER.fullmatch, set(values)))
    if own is None:
        needs_prefix = any(number in dataset.entities.ids for number in numbers)
    else:
        needs_prefix = any(f"{name} {number}" in own.entities.ids for number in numbers)
    return [f"{name} {value}" if needs_prefix and value in numbers else value for value in values]


def with_attribute_as_relation(dataset: Dataset, name: str, own: Dataset | None = None) -> Dataset:
    """Turn an attribute into a relation whose tails are its values. Those that a held-out file gave stay held out.

    If the data is for a model that has that relation already, `own` is the model's data.
    """
    attribute = dataset.attributes[name]
    if not holds_classes(attribute):
        raise InputError(
            f"{name!r} is an attribute that holds {attribute.kind}s. Rules can test it, but they predict only "
            f"relations, categories and numbers with up to {_MOST_CLASSES} different values."
        )
    values = _class_names(name, attribute, dataset, own)
    dataset = dataset.with_entities(values).with_relations([name])
    if attribute.label:
        dataset = dataset.with_labels({name: attribute.label})
    attribute = dataset.attributes[name]
    tails = dataset.entities.encode(values)
    facts = np.column_stack([attribute.entities, np.full(len(tails), dataset.relations.ids[name]), tails])

    split_of_entity = np.zeros(len(dataset.entities), np.int64)  # as places in SPLITS
    for cells in (outcome.cells for outcome in dataset.attribute_outcomes if outcome.cells.attribute == name):
        uses = [dataset.files.get(Path(origin.place).name) for origin in cells.origins]
        split_of_origin = np.array([SPLITS.index(use) if use in SPLITS else 0 for use in uses])
        ids = dataset.entities.encode(cells.entity_names)[cells.entities]
        np.maximum.at(split_of_entity, ids[ids >= 0], split_of_origin[cells.origin_ids][ids >= 0])
    train, valid, test = (
        distinct_facts(np.concatenate([getattr(dataset, split), facts[split_of_entity[facts[:, 0]] == place]]))
        for place, split in enumerate(SPLITS)
    )
    return replace(dataset.without_attributes([name]), train=train, valid=valid, test=test)


def _by_loose_form(chosen: Sequence[str], names: Names) -> dict[str, str]:
    """Map the loose forms of the `chosen` names, and of their labels, to those names."""
    by_label = {loose_form(names.labels[name]): name for name in chosen if name in names.labels}
    return by_label | {loose_form(name): name for name in chosen}


def _as_known_tails(classes: list[str], relation: str, own: Dataset) -> list[str]:
    """Spell the classes as the relation's tails are, so that TRUE is true. A column with none of those is refused."""
    facts = facts_of(own.known, own.relations.ids[relation])
    tails = [own.entities[tail] for tail in np.unique(facts[:, 2])]
    known = _by_loose_form(tails, own.entities)
    names = [name if name in own.entities.ids else known.get(loose_form(name), name) for name in classes]
    if names and tails and set(tails).isdisjoint(names):
        raise InputError(
            f"The table gives {relation!r} as {names[0]!r}, and the model as {tails[0]!r}. Write the classes alike."
        )
    return names


def take_classes(dataset: Dataset, own: Dataset) -> tuple[Dataset, list[Triple]]:
    """Take from a model's `own` data, to which a table was just added, the columns that are headed as a relation is.

    Return the data without them, and the facts that they state.
    """
    headers = _by_loose_form(own.relations.names, own.relations)
    triples: list[Triple] = []
    for outcome in dataset.attribute_outcomes[len(own.attribute_outcomes) :]:
        header = outcome.cells.attribute
        relation = headers.get(loose_form(header))
        if relation is None or header in own.attributes:
            continue
        if outcome.attribute is None:  # classes that do not repeat look like identifiers
            dataset = with_cells(dataset, [outcome.cells], {header: ANY_CATEGORY})
        attribute = dataset.attributes.get(header, ANY_CATEGORY)
        if not holds_classes(attribute):
            continue
        tails = _as_known_tails(_class_names(relation, attribute, dataset, own), relation, own)
        for entity, tail in zip(attribute.entities.tolist(), tails, strict=True):
            triples.append((dataset.entities[entity], relation, tail))
        dataset = dataset.without_attributes([header])
    return dataset, triples


def with_split_of(dataset: Dataset, split: str, triples: list[Triple]) -> Dataset:
    """Return the data with these facts as its `split`, "valid" or "test", and its own held-out facts out of the way.

    Those that answers walk are walked here too, unless they touch one of the new heads and so may give it away.
    """
    dataset = dataset.with_entities(tail for _, _, tail in triples)
    facts = distinct_facts(encode(triples, dataset.entities, dataset.relations))
    held_out = np.concatenate([dataset.valid, dataset.test])
    is_walked = dataset.graph.stated.holds(held_out) & ~np.isin(held_out[:, ::2], facts[:, 0]).any(axis=1)
    train = distinct_facts(np.concatenate([dataset.train, held_out[is_walked]]))
    valid, test = (facts, held_out[~is_walked]) if split == "valid" else (held_out[~is_walked], facts)
    none = facts[:0]  # the negatives were checked against other facts
    return replace(dataset, train=train, valid=valid, test=test, negatives=none, test_negatives=none)
