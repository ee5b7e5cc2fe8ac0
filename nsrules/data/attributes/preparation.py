"""Prepare a dataset's attributes for training, or for use with a trained model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from nsrules.data.attributes.classes import ANY_CATEGORY, holds_classes, with_attribute_as_relation
from nsrules.data.attributes.declared_types import parse_header
from nsrules.data.attributes.leaks import without_leaks
from nsrules.data.attributes.loading import under_known_names, with_cells
from nsrules.data.dataset import Dataset
from nsrules.data.reader import listed
from nsrules.errors import InputError
from nsrules.graph.attributes import attribute_names, renumbered_attributes
from nsrules.util.display import counted
from nsrules.util.progress import log

_MAX_LISTED = 10


def _find_attribute(dataset: Dataset, text: str) -> str | None:
    """Return the attribute with this name, label or last IRI segment, or None. A relation takes precedence."""
    names = attribute_names(dataset.attributes)
    if dataset.relations.matching_ids(text):
        return None
    if names.matching_ids(text):
        return names[names.find(text)]
    ending_so = [name for name in names.names if name.endswith((f"#{text}", f"/{text}"))]
    return ending_so[0] if len(ending_so) == 1 else None


def _require_linked_values(dataset: Dataset) -> None:
    """Raise if no entity of the attributes table occurs in a fact, since nothing could be learned from the table."""
    origins = [result.cells for result in dataset.attribute_results if result.cells.origin.is_user_table]
    if not origins:
        return
    cells = origins[-1]
    ids = dataset.entities.encode(cells.entity_names)
    if not np.diff(dataset.known.starts)[ids].any():
        raise InputError(
            f"{cells.origin.place} names no entity that has a fact. Its first column holds {cells.entity_names[0]!r}, "
            f"and the facts {dataset.entities[dataset.train[0, 0]]!r}. Put the entities first, spelled as in the facts."
        )


def prepare_attributes(dataset: Dataset, relation_names: Sequence[str]) -> Dataset:
    """Prepare the dataset for learning the named relations. A named categorical attribute becomes a relation."""
    if not dataset.attributes and not dataset.attribute_results:
        return dataset
    for text in relation_names:
        name = _find_attribute(dataset, text)
        if name is not None:
            dataset = with_attribute_as_relation(dataset, name)
            if not dataset.relations.matching_ids(text):
                dataset = dataset.with_labels({name: text})
    _require_linked_values(dataset)
    learned = [dataset.relations.find(text) for text in relation_names] or list(range(len(dataset.relations)))
    return replace(without_leaks(dataset, learned), attribute_results=())


def without_attributes(dataset: Dataset, texts: Iterable[str]) -> tuple[Dataset, list[str]]:
    """Drop the attributes with these names or labels. Also return the texts that match no attribute."""
    found = {text: _find_attribute(dataset, text) for text in texts}
    names = [name for name in found.values() if name is not None]
    others = [text for text, name in found.items() if name is None]
    return dataset.without_attributes(names) if names else dataset, others


def without_predicted(dataset: Dataset, model_data: Dataset) -> Dataset:
    """Drop the attributes that hold classes and are named like one of the model's relations."""
    for name, attribute in dataset.attributes.items():
        if name in model_data.relations.ids and name not in model_data.attributes and holds_classes(attribute):
            log.warning(
                "Leaving out the attribute %r: the model has it as a relation. Add facts with `update --add-facts`",
                name,
            )
            dataset = dataset.without_attributes([name])
    return dataset


def with_types_of(dataset: Dataset, model_data: Dataset) -> Dataset:
    """Parse the dataset's attributes again with the types that they have in `model_data`.

    A few rows are too few to infer a type from. A categorical attribute that the model predicts becomes a relation.
    """
    known = dict(model_data.attributes)
    for name in model_data.relations.names:
        if name not in dataset.relations.ids and name not in known and name not in dataset.attributes:
            known[name] = ANY_CATEGORY
    all_cells = under_known_names([result.cells for result in dataset.attribute_results], known)
    with_results = zip(all_cells, dataset.attribute_results, strict=True)
    untyped = {cells.attribute for cells, result in with_results if not result.type_was_known}
    # Parse every source of such an attribute again, in order, so that a table still overrides an export.
    again = [cells for cells in all_cells if cells.attribute in untyped and cells.attribute in known]
    of_other_types = [
        cells.attribute
        for cells in again
        if cells.attribute in dataset.attributes
        and dataset.attributes[cells.attribute].kind != known[cells.attribute].kind
    ]
    dataset = dataset.without_attributes(of_other_types) if of_other_types else dataset
    for _, of_one_collector in groupby(again, key=lambda cells: id(cells.entity_names)):
        dataset = with_cells(dataset, list(of_one_collector), known)

    for name, attribute in dataset.attributes.items():
        if name in model_data.attributes and attribute.kind != model_data.attributes[name].kind:
            raise InputError(
                f"The model has {name!r} as a {model_data.attributes[name].kind}, the data as a {attribute.kind}."
            )
        is_predicted = name in model_data.relations.ids and name not in model_data.attributes
        if is_predicted and name not in dataset.relations.ids and holds_classes(attribute):
            dataset = with_attribute_as_relation(dataset, name, model_data)
    return dataset


def with_fallback_values(dataset: Dataset, model_data: Dataset, tested: Iterable[str]) -> Dataset:
    """Copy each attribute that the dataset lacks from `model_data`, for the entities that both have.

    Warn if any of those is among the attributes `tested` by the model's rules.
    """
    without_values = [parse_header(column).attribute for column, use in dataset.columns.items() if use is None]
    given = {*dataset.attributes, *without_values}
    lacking = {name: attribute for name, attribute in model_data.attributes.items() if name not in given}
    if not lacking:
        return dataset
    kept = renumbered_attributes(lacking, model_data.entities, dataset.entities)
    names = attribute_names(model_data.attributes)
    missed = [name for name in dict.fromkeys(tested) if name in lacking]
    if missed:
        valued = len(np.unique(np.concatenate([kept[name].entities for name in missed])))
        saved = f"The model's own values are used for {counted(valued, 'entity', 'entities')}, and no other"
        log.warning(
            "Rules test %s, which the data lacks. %s meets those tests. Give values with --attributes",
            listed([names.shown(names.ids[name]) for name in missed], _MAX_LISTED),
            saved if valued else "No entity",
        )
    return dataset.with_attributes({name: attribute for name, attribute in kept.items() if len(attribute.entities)})
