"""The values that entities have: numbers, dates and categories."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Literal

import numpy as np

from nsrules.errors import InputError
from nsrules.graph.names import Names

Kind = Literal["number", "date", "category"]

_CYCLE_YEARS = 400  # after which the Gregorian calendar repeats, so that `date` serves for any year
_CYCLE_DAYS = 146_097


def calendar_day(ordinal: float) -> tuple[int, int, int]:
    """Return the year, month and day of a date's ordinal. As in ISO 8601, the year before 1 is 0."""
    cycles, days = divmod(int(ordinal) - 1, _CYCLE_DAYS)
    day = date.fromordinal(days + 1)
    return day.year + cycles * _CYCLE_YEARS, day.month, day.day


def ordinal_of(year: int, month: int, day: int) -> float:
    """Undo `calendar_day`. Raises a ValueError if the calendar has no such day."""
    cycles, years = divmod(year - 1, _CYCLE_YEARS)
    return float(date(years + 1, month, day).toordinal() + cycles * _CYCLE_DAYS)


def date_text(ordinal: float) -> str:
    """Write a date as 2020-01-31 or -0312-01-31."""
    year, month, day = calendar_day(ordinal)
    return f"{'-' if year < 0 else ''}{abs(year):04}-{month:02}-{day:02}"


def parse_date(text: str) -> float:
    """Undo `date_text`. Raises a ValueError for any other text."""
    parts = re.fullmatch(r"(-?\d{4})-(\d\d)-(\d\d)", text)
    if parts is None:
        raise ValueError(f"{text!r} is no ISO date")
    return ordinal_of(*map(int, parts.groups()))


@dataclass(frozen=True, eq=False)
class Attribute:
    """The V values of one attribute, sorted by entity and then by value. An entity may have none, or several.

    Every value is held as a number: a date as its `date.toordinal()`, and a category as its place in `categories`.
    """

    kind: Kind
    entities: np.ndarray  # [V] int64
    values: np.ndarray  # [V] float64, all finite
    categories: tuple[str, ...] = ()  # sorted
    label: str | None = None  # a short form of the name, such as an IRI needs; `attribute_names` shows it
    way: str | None = None  # how its table wrote numbers or dates, such as "mdy", if that was clear

    @classmethod
    def from_values(
        cls, kind: Kind, entities: np.ndarray, values: np.ndarray, texts: Sequence[str] = (), label: str | None = None
    ) -> "Attribute":
        """Make an attribute of [V] values in any order, which may repeat. A category's value is a place in `texts`."""
        categories: list[str] = []
        if kind == "category":
            used, places = np.unique(np.asarray(values, np.int64), return_inverse=True)
            categories = sorted({texts[place] for place in used.tolist()})
            position = {text: index for index, text in enumerate(categories)}
            values = np.array([position[texts[place]] for place in used.tolist()])[places]
        entities = np.asarray(entities, np.int64)
        values = np.asarray(values, np.float64) + 0.0  # which turns -0 into 0
        order = np.argsort(entities, kind="stable")
        if (np.diff(entities[order]) == 0).any():
            order = np.lexsort([values, entities])
        entities = entities[order]
        values = values[order]
        is_new = np.ones(len(order), bool)
        is_new[1:] = (entities[1:] != entities[:-1]) | (values[1:] != values[:-1])
        return cls(kind, entities[is_new], values[is_new], tuple(categories), label)

    def renumbered(self, ids: np.ndarray) -> "Attribute":
        """Return this attribute with each entity e as ids[e]. An entity whose id is negative is left out."""
        entities = ids[self.entities]
        kept = entities >= 0
        renumbered = Attribute.from_values(self.kind, entities[kept], self.values[kept], self.categories, self.label)
        return replace(renumbered, way=self.way)

    def text(self, value: float) -> str:
        """Write a value so that reading it gives the same one."""
        if self.kind == "category":
            return self.categories[int(value)]
        if self.kind == "date":
            return date_text(value)
        return np.format_float_positional(value, trim="-")

    def texts(self) -> list[str]:
        """Write all V values."""
        distinct, places = np.unique(self.values, return_inverse=True)
        texts = [self.text(value) for value in distinct]
        return [texts[place] for place in places.tolist()]

    def of(self, entity: int) -> np.ndarray:
        """Return one entity's values."""
        first, last = self.entities.searchsorted([entity, entity + 1])
        return self.values[first:last]


Attributes = Mapping[str, Attribute]  # by name


def attribute_names(attributes: Attributes) -> Names:
    """Return the attributes' names in their order, which are shown and found by their labels as relations are."""
    labels = {name: attribute.label for name, attribute in attributes.items() if attribute.label}
    return Names("attribute", list(attributes), labels)


def labelled_attributes(attributes: Attributes, labels: Mapping[str, str]) -> Attributes:
    """Return the attributes with more labels, by name. They replace those that the attributes have."""
    return {name: replace(attribute, label=labels.get(name, attribute.label)) for name, attribute in attributes.items()}


def renumbered_attributes(attributes: Attributes, old: Names, new: Names) -> Attributes:
    """Return attributes over the `old` entities as attributes over the `new` ones, without those that `new` lacks."""
    if not attributes:
        return {}
    ids = new.encode(old.names)
    return {name: attribute.renumbered(ids) for name, attribute in attributes.items()}


def merged_attributes(older: Attributes, newer: Attributes) -> Attributes:
    """Join two sets of attributes over the same entities. An entity's newer values of one replace its older ones."""
    merged = {**older, **newer}
    for name in older.keys() & newer.keys():
        old = older[name]
        new = newer[name]
        if old.kind != new.kind:
            raise InputError(f"The attribute {name!r} is a {old.kind}, but the new data gives it as a {new.kind}.")
        kept = ~np.isin(old.entities, new.entities)
        entities = np.concatenate([old.entities[kept], new.entities])
        values = np.concatenate([old.values[kept], new.values + len(old.categories)])  # places among both's categories
        texts = old.categories + new.categories
        both = Attribute.from_values(old.kind, entities, values, texts, new.label or old.label)
        merged[name] = replace(both, way=old.way or new.way)
    return merged


def attribute_rows(attributes: Attributes, entities: Names) -> Iterator[tuple[str, str, str]]:
    """Yield (entity, attribute, value) as text: the rows of the table `attributes` that the SQL export reads."""
    for name, attribute in attributes.items():
        for entity, text in zip(attribute.entities.tolist(), attribute.texts(), strict=True):
            yield entities[entity], name, text
