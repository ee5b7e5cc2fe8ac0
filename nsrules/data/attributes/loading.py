"""Add attributes to a dataset, and report how they were parsed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nsrules.data.attributes.cells import AttributeCells, ParseResult
from nsrules.data.attributes.syntax import is_value
from nsrules.data.attributes.table import collect_table, refuse_pooled_values
from nsrules.data.dataset import Dataset
from nsrules.data.reader import Reader, listed
from nsrules.data.tables.raw_table import normalized
from nsrules.graph.attributes import Attributes
from nsrules.graph.names import Names
from nsrules.util.display import counted, printable
from nsrules.util.progress import log

_MAX_LISTED = 12  # attributes in one log message
_MAX_WARNINGS = 5


def with_cells(dataset: Dataset, all_cells: Sequence[AttributeCells], known: Attributes) -> Dataset:
    """Parse the cells, which come from one collector, and return the dataset with their attributes added.

    The attributes in `known` keep their types. An entity that has a value is added even if it occurs in no fact.
    """
    if not all_cells:
        return dataset
    from nsrules.data.attributes.type_inference import parse_attributes  # a graph without attributes needs no Arrow

    known = {**dataset.attributes, **known}
    results = parse_attributes(under_known_names(all_cells, known), known)
    refuse_pooled_values(results)
    found = {result.cells.attribute: result.attribute for result in results if result.attribute is not None}
    names = all_cells[0].entity_names
    has_value = np.zeros(len(names), bool)
    for attribute in found.values():
        has_value[attribute.entities] = True
    dataset = dataset.with_entities(names[code] for code in np.flatnonzero(has_value).tolist())
    ids = dataset.entities.encode(names)
    dataset = dataset.with_attributes({name: attribute.renumbered(ids) for name, attribute in found.items()})
    return replace(dataset, attribute_results=(*dataset.attribute_results, *results))


def under_known_names(all_cells: Sequence[AttributeCells], known: Attributes) -> list[AttributeCells]:
    """Rename each attribute whose header differs from a `known` attribute only in case or spaces."""
    given = {cells.attribute for cells in all_cells}
    lacking = {normalized(name): name for name in known if name not in given}
    return [
        cells
        if cells.attribute in known
        else replace(cells, attribute=lacking.pop(normalized(cells.attribute), cells.attribute))
        for cells in all_cells
    ]


def with_table(dataset: Dataset, source: Any, reader: Reader, known: Attributes) -> Dataset:
    """Return the dataset with the attributes of a file or a data frame added, and with every entity that it lists."""
    collector = collect_table(source, dataset.entities, reader)
    listed_entities = collector.entity_names
    _log_new_entities(listed_entities, dataset.entities)
    return with_cells(dataset.with_entities(listed_entities), collector.finish({}), known)


def _log_new_entities(names: list[str], entities: Names) -> None:
    """Report the entities that occur in no fact. They may be new, or misspelled by a person or a spreadsheet."""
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
    """Normalise a name, also ignoring what spreadsheets do to numbers: 007 becomes 7 or 7.0."""
    return normalized(name).removesuffix(".0").lstrip("0")


def record_results(results: Sequence[ParseResult], reader: Reader) -> None:
    """Count the dropped cells, and mark the columns that gave no attribute as ignored."""
    used: set[str] = set()
    for result in results:
        reader.dropped[result.cells.origin.noun] += result.left_out
        if result.attribute is not None:
            used |= result.cells.headers
    for column, use in reader.column_uses.items():
        _, _, without_file = column.partition(": ")
        if use == "attribute" and column not in used and without_file not in used:
            reader.column_uses[column] = None


def log_results(results: Sequence[ParseResult]) -> None:
    """Log each attribute's type, the dropped attributes, and the first warnings about cells."""
    used = []
    unused = []
    for result in results:
        if result.attribute is None:
            unused.append(f"{result.cells.shown} ({result.reason})")
        else:
            used.append(f"{result.cells.shown} ({result.attribute.kind})")
    if used:
        log.info("Attributes: %s", listed(used, _MAX_LISTED))
    if unused:
        log.info("Attributes left out: %s", listed(unused, _MAX_LISTED))
    warnings = [warning for result in results for warning in result.warnings]
    for warning in warnings[:_MAX_WARNINGS]:
        log.warning("%s", printable(warning))
    if len(warnings) > _MAX_WARNINGS:
        log.warning("`nsrules inspect` shows %s on attributes", counted(len(warnings) - _MAX_WARNINGS, "more warning"))


def relations_with_value_tails(dataset: Dataset) -> list[int]:
    """List the relations whose tails are all numbers or dates, and so would work better as attributes.

    Numbers that serve as IDs do not count.
    """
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
