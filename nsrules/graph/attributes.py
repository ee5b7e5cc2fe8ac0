"""Attributes of entities: numbers, dates and categories."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Literal

import numpy as np

from nsrules.errors import InputError
from nsrules.graph.names import Names

Kind = Literal["number", "date", "category"]

_CYCLE_YEARS = 400  # the period of the Gregorian calendar; shifting by it lets `date` handle any year
_CYCLE_DAYS = 146_097


def calendar_day(ordinal: float) -> tuple[int, int, int]:
    """Return the year, month and day of a date's ordinal. As in ISO 8601, the year before 1 is 0."""
    cycles, days = divmod(int(ordinal) - 1, _CYCLE_DAYS)
    day = date.fromordinal(days + 1)
    return day.year + cycles * _CYCLE_YEARS, day.month, day.day


def ordinal_of(year: int, month: int, day: int) -> float:
    """The inverse of `calendar_day`. Raises a ValueError if the date does not exist."""
    cycles, years = divmod(year - 1, _CYCLE_YEARS)
    return float(date(years + 1, month, day).toordinal() + cycles * _CYCLE_DAYS)


def date_text(ordinal: float) -> str:
    """Write a date as 2020-01-31 or -0312-01-31."""
    year, month, day = calendar_day(ordinal)
    return f"{'-' if year < 0 else ''}{abs(year):04}-{month:02}-{day:02}"


def parse_date(text: str) -> float:
    """The inverse of `date_text`. Raises a ValueError for text in any other format."""
    parts = re.fullmatch(r"(-?\d{4})-(\d\d)-(\d\d)", text)
    if parts is None:
        raise ValueError(f"{text!r} is not an ISO date")
    return ordinal_of(*map(int, parts.groups()))


@dataclass(frozen=True, eq=False)
class Attribute:
    """The V values of one attribute, sorted by entity and then by value. An entity may have none, or several.

    Every value is stored as a number: a date as its `date.toordinal()`, and a category as its index in `categories`.
    """

    kind: Kind
    entities: np.ndarray  # [V] int64
    values: np.ndarray  # [V] float64, all finite
    categories: tuple[str, ...] = ()  # sorted
    label: str | None = None  # a short display name, for example of an IRI; see `attribute_names`
    way: str | None = None  # the format of numbers or dates in the source table, such as "mdy", if it was unambiguous

    @classmethod
    def from_values(
        cls, kind: Kind, entities: np.ndarray, values: np.ndarray, texts: Sequence[str] = (), label: str | None = None
    ) -> "Attribute":
        """Build an attribute from [V] values, which may be unsorted or repeated. Categories are indices in `texts`."""
        categories: list[str] = []
        if kind == "category":
            used, codes = np.unique(np.asarray(values, np.int64), return_inverse=True)
            categories = sorted({texts[code] for code in used.tolist()})
            position = {text: index for index, text in enumerate(categories)}
            values = np.array([position[texts[code]] for code in used.tolist()])[codes]
        entities = np.asarray(entities, np.int64)
        values = np.asarray(values, np.float64) + 0.0  # adding 0 turns -0 into 0
        order = np.argsort(entities, kind="stable")
        if (np.diff(entities[order]) == 0).any():
            order = np.lexsort([values, entities])
        entities = entities[order]
        values = values[order]
        is_new = np.ones(len(order), bool)
        is_new[1:] = (entities[1:] != entities[:-1]) | (values[1:] != values[:-1])
        return cls(kind, entities[is_new], values[is_new], tuple(categories), label)

    def renumbered(self, ids: np.ndarray) -> "Attribute":
        """Return this attribute with each entity e renumbered to ids[e], or dropped if that id is negative."""
        entities = ids[self.entities]
        kept = entities >= 0
        renumbered = Attribute.from_values(self.kind, entities[kept], self.values[kept], self.categories, self.label)
        return replace(renumbered, way=self.way)

    def text(self, value: float) -> str:
        """Format a value so that parsing the text gives the same value back."""
        if self.kind == "category":
            return self.categories[int(value)]
        if self.kind == "date":
            return date_text(value)
        return np.format_float_positional(value, trim="-")

    def texts(self) -> list[str]:
        """Format all V values."""
        distinct, codes = np.unique(self.values, return_inverse=True)
        texts = [self.text(value) for value in distinct]
        return [texts[code] for code in codes.tolist()]

    def of(self, entity: int) -> np.ndarray:
        """Return one entity's values."""
        first, last = self.entities.searchsorted([entity, entity + 1])
        return self.values[first:last]


Attributes = Mapping[str, Attribute]  # by name


def attribute_names(attributes: Attributes) -> Names:
    """Return the attributes' names, in order. As with relations, they are shown and looked up by their labels."""
    labels = {name: attribute.label for name, attribute in attributes.items() if attribute.label}
    return Names("attribute", list(attributes), labels)


def labelled_attributes(attributes: Attributes, labels: Mapping[str, str]) -> Attributes:
    """Return the attributes with the given `labels`, which are keyed by name and override existing labels."""
    return {name: replace(attribute, label=labels.get(name, attribute.label)) for name, attribute in attributes.items()}


def renumbered_attributes(attributes: Attributes, old: Names, new: Names) -> Attributes:
    """Convert attributes from the `old` entity ids to the `new` ones, dropping entities that are not in `new`."""
    if not attributes:
        return {}
    ids = new.encode(old.names)
    return {name: attribute.renumbered(ids) for name, attribute in attributes.items()}


def merged_attributes(older: Attributes, newer: Attributes) -> Attributes:
    """Merge two sets of attributes of the same entities. Per entity and attribute, newer values replace older ones."""
    merged = {**older, **newer}
    for name in older.keys() & newer.keys():
        old = older[name]
        new = newer[name]
        if old.kind != new.kind:
            raise InputError(f"The attribute {name!r} is a {old.kind}, but the new data gives it as a {new.kind}.")
        kept = ~np.isin(old.entities, new.entities)
        entities = np.concatenate([old.entities[kept], new.entities])
        values = np.concatenate([old.values[kept], new.values + len(old.categories)])  # indices in `texts`
        texts = old.categories + new.categories
        both = Attribute.from_values(old.kind, entities, values, texts, new.label or old.label)
        merged[name] = replace(both, way=old.way or new.way)
    return merged


def attribute_rows(attributes: Attributes, entities: Names) -> Iterator[tuple[str, str, str]]:
    """Yield (entity, attribute, value) as text: the rows of the table `attributes` that the SQL export reads."""
    for name, attribute in attributes.items():
        for entity, text in zip(attribute.entities.tolist(), attribute.texts(), strict=True):
            yield entities[entity], name, text
