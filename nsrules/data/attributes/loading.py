"""Giving a dataset the attributes that were gathered for it, and saying what became of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nsrules.data.attributes.cells import Cells, Outcome
from nsrules.data.attributes.syntax import is_value
from nsrules.data.attributes.table import gather_table, refuse_pooled_values
from nsrules.data.dataset import Dataset
from nsrules.data.reader import Reader, listed
from nsrules.data.tables.raw_table import loose_form
from nsrules.graph.attributes import Attributes
from nsrules.graph.names import Names
from nsrules.util.display import counted, printable
from nsrules.util.progress import log

_MOST_LISTED = 12  # attributes in one remark
_MOST_REMARKS = 5


def with_cells(dataset: Dataset, all_cells: Sequence[Cells], known: Attributes) -> Dataset:
    """Return the data with the attributes of these cells, which come from one gatherer.

    Those that are `known` keep their types. An entity that has a value needs no fact.
    """
    if not all_cells:
        return dataset
    from nsrules.data.attributes.type_inference import read_attributes  # a graph without attributes needs no Arrow

    known = {**dataset.attributes, **known}
    outcomes = read_attributes(under_known_names(all_cells, known), known)
    refuse_pooled_values(outcomes)
    found = {outcome.cells.attribute: outcome.attribute for outcome in outcomes if outcome.attribute is not None}
    names = all_cells[0].entity_names
    has_value = np.zeros(len(names), bool)
    for attribute in found.values():
        has_value[attribute.entities] = True
    dataset = dataset.with_entities(names[code] for code in np.flatnonzero(has_value).tolist())
    ids = dataset.entities.encode(names)
    dataset = dataset.with_attributes({name: attribute.renumbered(ids) for name, attribute in found.items()})
    return replace(dataset, attribute_outcomes=(*dataset.attribute_outcomes, *outcomes))


def under_known_names(all_cells: Sequence[Cells], known: Attributes) -> list[Cells]:
    """A header that differs from a `known` attribute only in letter case or spaces stands for that attribute."""
    given = {cells.attribute for cells in all_cells}
    lacking = {loose_form(name): name for name in known if name not in given}
    return [
        cells
        if cells.attribute in known
        else replace(cells, attribute=lacking.pop(loose_form(cells.attribute), cells.attribute))
        for cells in all_cells
    ]


def with_table(dataset: Dataset, source: Any, reader: Reader, known: Attributes) -> Dataset:
    """Return the data with the attributes of a file or a data frame. Each of its rows is about an entity."""
    gatherer = gather_table(source, dataset.entities, reader)
    listed_entities = gatherer.entity_names
    _remark_on_new_entities(listed_entities, dataset.entities)
    return with_cells(dataset.with_entities(listed_entities), gatherer.finish({}), known)


def _remark_on_new_entities(names: list[str], entities: Names) -> None:
    """A row that no fact names may be a new entity, or a name that a spreadsheet or a typist has changed."""
    new = [name for name in names if name not in entities.ids]
    if not new:
        return
    by_plain_form = {_plain_form(name): name for name in entities.names}
    lookalikes = [name for name in new if _plain_form(name) in by_plain_form]
    if lookalikes:
        log.warning(
            "Keeping %s of the attributes table apart from the graph's, though %r looks like %r. Names must match",
            counted(len(lookalikes), "entity", "entities"),
            lookalikes[0],
            by_plain_form[_plain_form(lookalikes[0])],
        )
    log.info(
        "The attributes table adds %s that no fact names, such as %r", counted(len(new), "entity", "entities"), new[0]
    )


def _plain_form(name: str) -> str:
    """Undo what a spreadsheet does to a name too: 007 becomes 7, or 7.0."""
    return loose_form(name).removesuffix(".0").lstrip("0")


def note_outcomes(outcomes: Sequence[Outcome], reader: Reader) -> None:
    """Count the cells that are left out, and mark the columns that gave no attribute as ignored."""
    used: set[str] = set()
    for outcome in outcomes:
        reader.dropped[outcome.cells.origin.noun] += outcome.left_out
        if outcome.attribute is not None:
            used |= outcome.cells.headers
    for column, use in reader.column_uses.items():
        _, _, without_file = column.partition(": ")
        if use == "attribute" and column not in used and without_file not in used:
            reader.column_uses[column] = None


def say_outcomes(outcomes: Sequence[Outcome]) -> None:
    """Log each attribute's type, those that are left out, and the cells that the user should look at."""
    used = []
    unused = []
    for outcome in outcomes:
        if outcome.attribute is None:
            unused.append(f"{outcome.cells.shown} ({outcome.reason})")
        else:
            used.append(f"{outcome.cells.shown} ({outcome.attribute.kind})")
    if used:
        log.info("Attributes: %s", listed(used, _MOST_LISTED))
    if unused:
        log.info("Attributes left out: %s", listed(unused, _MOST_LISTED))
    remarks = [remark for outcome in outcomes for remark in outcome.remarks]
    for remark in remarks[:_MOST_REMARKS]:
        log.warning("%s", printable(remark))
    if len(remarks) > _MOST_REMARKS:
        log.warning("`nsrules inspect` has %s on attributes", counted(len(remarks) - _MOST_REMARKS, "more remark"))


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
