"""Convert a categorical attribute that a model predicts into a relation, whose tails are the classes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nsrules.data.attributes.loading import with_cells
from nsrules.data.attributes.syntax import NUMBER
from nsrules.data.dataset import SPLITS, Dataset
from nsrules.data.tables.raw_table import normalized
from nsrules.errors import InputError
from nsrules.graph import Triple, distinct_facts, encode
from nsrules.graph.attributes import Attribute
from nsrules.graph.names import Names
from nsrules.graph.steps import facts_of

# As a known type, it makes any cells categorical.
ANY_CATEGORY = Attribute("category", np.empty(0, np.int64), np.empty(0))
_MAX_CLASSES = 20  # a numeric attribute with up to this many distinct values can be predicted


def holds_classes(attribute: Attribute) -> bool:
    """Whether an attribute's values can be the tails of a relation."""
    if attribute.kind == "number":
        return len(np.unique(attribute.values)) <= _MAX_CLASSES
    return attribute.kind == "category"


def _class_names(name: str, attribute: Attribute, dataset: Dataset, model_data: Dataset | None) -> list[str]:
    """Return the name of the entity for each of the attribute's V values, consistent with `model_data` if given.

    A value that is an entity's name means that entity, unless it is a number: class 3 is not node 3.
    """
    values = attribute.texts()
    numbers = set(filter(NUMBER.fullmatch, set(values)))
    if model_data is None:
        needs_prefix = any(number in dataset.entities.ids for number in numbers)
    else:
        needs_prefix = any(f"{name} {number}" in model_data.entities.ids for number in numbers)
    return [f"{name} {value}" if needs_prefix and value in numbers else value for value in values]


def with_attribute_as_relation(dataset: Dataset, name: str, model_data: Dataset | None = None) -> Dataset:
    """Turn an attribute into a relation whose tails are its values. Values from a held-out file stay held out.

    Pass `model_data` if the dataset is for a model that already has this relation.
    """
    attribute = dataset.attributes[name]
    if not holds_classes(attribute):
        raise InputError(
            f"{name!r} is an attribute that holds {attribute.kind}s. Rules can test it, but they predict only "
            f"relations, categories and numbers with up to {_MAX_CLASSES} different values."
        )
    values = _class_names(name, attribute, dataset, model_data)
    dataset = dataset.with_entities(values).with_relations([name])
    if attribute.label:
        dataset = dataset.with_labels({name: attribute.label})
    attribute = dataset.attributes[name]
    tails = dataset.entities.encode(values)
    facts = np.column_stack([attribute.entities, np.full(len(tails), dataset.relations.ids[name]), tails])

    split_of_entity = np.zeros(len(dataset.entities), np.int64)  # indexes into SPLITS
    for cells in (result.cells for result in dataset.attribute_results if result.cells.attribute == name):
        uses = [dataset.files.get(Path(origin.place).name) for origin in cells.origins]
        split_of_origin = np.array([SPLITS.index(use) if use in SPLITS else 0 for use in uses])
        ids = dataset.entities.encode(cells.entity_names)[cells.entities]
        np.maximum.at(split_of_entity, ids[ids >= 0], split_of_origin[cells.origin_ids][ids >= 0])
    train, valid, test = (
        distinct_facts(np.concatenate([getattr(dataset, split), facts[split_of_entity[facts[:, 0]] == place]]))
        for place, split in enumerate(SPLITS)
    )
    return replace(dataset.without_attributes([name]), train=train, valid=valid, test=test)


def _by_normalized_name(chosen: Sequence[str], names: Names) -> dict[str, str]:
    """Map the normalised forms of the `chosen` names, and of their labels, to those names."""
    by_label = {normalized(names.labels[name]): name for name in chosen if name in names.labels}
    return by_label | {normalized(name): name for name in chosen}


def _as_known_tails(classes: list[str], relation: str, model_data: Dataset) -> list[str]:
    """Respell the classes like the relation's tails, so that TRUE matches true. Raise if none matches."""
    facts = facts_of(model_data.known, model_data.relations.ids[relation])
    tails = [model_data.entities[tail] for tail in np.unique(facts[:, 2])]
    known = _by_normalized_name(tails, model_data.entities)
    names = [name if name in model_data.entities.ids else known.get(normalized(name), name) for name in classes]
    if names and tails and set(tails).isdisjoint(names):
        raise InputError(
            f"The table gives {relation!r} as {names[0]!r}, and the model as {tails[0]!r}. Write the classes alike."
        )
    return names


def take_classes(dataset: Dataset, model_data: Dataset) -> tuple[Dataset, list[Triple]]:
    """Extract the attribute columns that are named like one of a model's relations.

    `dataset` is `model_data` with an attributes table added. Return it without those columns, and the facts that they
    state.
    """
    headers = _by_normalized_name(model_data.relations.names, model_data.relations)
    triples: list[Triple] = []
    for result in dataset.attribute_results[len(model_data.attribute_results) :]:
        header = result.cells.attribute
        relation = headers.get(normalized(header))
        if relation is None or header in model_data.attributes:
            continue
        if result.attribute is None:  # classes that do not repeat look like identifiers
            dataset = with_cells(dataset, [result.cells], {header: ANY_CATEGORY})
        attribute = dataset.attributes.get(header, ANY_CATEGORY)
        if not holds_classes(attribute):
            continue
        tails = _as_known_tails(_class_names(relation, attribute, dataset, model_data), relation, model_data)
        for entity, tail in zip(attribute.entities.tolist(), tails, strict=True):
            triples.append((dataset.entities[entity], relation, tail))
        dataset = dataset.without_attributes([header])
    return dataset, triples


def with_split_of(dataset: Dataset, split: str, triples: list[Triple]) -> Dataset:
    """Return the dataset with `triples` as its `split`, which is "valid" or "test".

    Earlier held-out facts that are part of the user's graph join the training facts, unless they touch a head of
    `triples` and so might leak its class. The rest move to the other held-out split.
    """
    dataset = dataset.with_entities(tail for _, _, tail in triples)
    facts = distinct_facts(encode(triples, dataset.entities, dataset.relations))
    held_out = np.concatenate([dataset.valid, dataset.test])
    is_walked = dataset.graph.stated.holds(held_out) & ~np.isin(held_out[:, ::2], facts[:, 0]).any(axis=1)
    train = distinct_facts(np.concatenate([dataset.train, held_out[is_walked]]))
    valid, test = (facts, held_out[~is_walked]) if split == "valid" else (held_out[~is_walked], facts)
    none = facts[:0]  # the negatives were checked against other facts
    return replace(dataset, train=train, valid=valid, test=test, negatives=none, test_negatives=none)
