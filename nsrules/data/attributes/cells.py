"""The cells of attributes as text, gathered from any source before their types are known."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nsrules.data.attributes.declared import IGNORE, POINT, Declared, Heading, agreed, declared_by
from nsrules.data.tables.coding import Codes
from nsrules.data.tables.raw_table import Block
from nsrules.errors import InputError
from nsrules.graph.attributes import Attribute

MOST_ATTRIBUTES = 20_000
_LONGEST_LIST = 32  # items; a longer list of numbers is a vector, such as an embedding
_TYPED_LITERAL = re.compile(r'"?(?P<text>.*?)"?\^\^<?(?P<datatype>\w+:[^\s<>^]+)>?(?: \.)?')  # "694"^^xsd:integer


def require_few_attributes(count: int, place: str) -> None:
    """Refuse more attributes than the limit."""
    if count > MOST_ATTRIBUTES:
        raise InputError(
            f"{place} has over {MOST_ATTRIBUTES:,} attributes, which is the limit. Keep those that rules should test."
        )


class Origin(NamedTuple):
    """A file or data frame that cells come from."""

    place: str
    noun: str  # what its cells are called where they are counted as left out
    unit: str | None = None  # what its numbers count; RDF has none
    # The user made it for nsrules, and can mend it. An export of a database is taken as it comes.
    is_own_table: bool = False
    delimiter: str | None = None


@dataclass(frozen=True, eq=False)
class Cells:
    """The C cells of one attribute that are not empty. They hold D different texts."""

    attribute: str
    shown: str  # the attribute's label, or else its name
    headers: frozenset[str]  # of the columns that they stood in
    declared: Declared
    entity_names: Sequence[str]
    entities: np.ndarray  # [C] places in `entity_names`
    texts: Any  # [D] an Arrow array, in the order of first appearance
    text_ids: np.ndarray  # [C]
    origins: Sequence[Origin]
    origin_ids: np.ndarray  # [C]
    numbers: np.ndarray  # [C] of their lines or rows

    @property
    def origin(self) -> Origin:
        """Where the first cell comes from. The others come from files of the same format."""
        return self.origins[self.origin_ids[0]]

    def first(self, is_marked: np.ndarray) -> tuple[str, int]:
        """Find the first cell whose text is marked in [D]. Return where it is, for a message, and its text's id."""
        cell = int(is_marked[self.text_ids].argmax())
        origin = self.origins[self.origin_ids[cell]]
        within = f"{origin.unit} {self.numbers[cell]}" if origin.unit else self.entity_names[self.entities[cell]]
        return f"{origin.place}, {within}", int(self.text_ids[cell])


@dataclass(eq=False)
class Outcome:
    """What became of one attribute's cells."""

    cells: Cells
    had_its_type: bool  # from a model
    attribute: Attribute | None = None  # whose entities are places in the cells' `entity_names`
    reason: str | None = None  # why there is no attribute
    left_out: int = 0  # cells, not counting the marks of a missing value
    remarks: list[str] = field(default_factory=list)


class Rows(NamedTuple):
    """Some rows of one source."""

    origin: int  # its place among the gatherer's origins
    entities: np.ndarray  # [R] in the gatherer's codes
    numbers: np.ndarray  # [R] of their lines or rows

    def only(self, positions: Sequence[int]) -> "Rows":
        """The rows at these positions, which may repeat."""
        chosen = np.array(positions, np.int64)
        return Rows(self.origin, self.entities[chosen], self.numbers[chosen])


@dataclass
class _Pieces:
    rows: list[Rows] = field(default_factory=list)
    texts: list[Any] = field(default_factory=list)  # an Arrow array for each of the rows
    headers: set[str] = field(default_factory=set)
    declarations: set[Declared] = field(default_factory=set)


class Gatherer:
    """Collects cells, some rows of one attribute at a time."""

    def __init__(self) -> None:
        self._entities = Codes()
        self._origins: dict[Origin, int] = {}
        self._pieces: dict[str, _Pieces] = {}

    @property
    def entity_names(self) -> list[str]:
        """The entities of all the rows so far, even those without a value."""
        return list(self._entities.of)

    def rows(self, origin: Origin, entities: Iterable[str], numbers: Sequence[int]) -> Rows:
        """Number the entities of some rows, once for all their columns."""
        codes = np.fromiter(map(self._entities.of.__getitem__, entities), np.int32)
        return Rows(self._origins.setdefault(origin, len(self._origins)), codes, np.asarray(numbers, np.int32))

    def add(self, attribute: str, declared: Declared, rows: Rows, texts: list[str], header: str = "") -> None:
        """Take one text for each of the rows. An empty one is no cell, and an RDF literal brings its type."""
        if "^^" not in "".join(texts):
            self._append(attribute, declared, rows, texts, header)
            return
        groups: dict[Declared, dict[int, str]] = defaultdict(dict)  # the texts by position
        for position, text in enumerate(texts):
            literal = _TYPED_LITERAL.fullmatch(text)
            is_open = declared.kind is None  # a header's type overrules a cell's
            group = groups[declared_by(literal["datatype"]) if literal and is_open else declared]
            group[position] = literal["text"] if literal else text
        for own_type, group in groups.items():
            self._append(attribute, own_type, rows.only(list(group)), list(group.values()), header)

    def _append(self, attribute: str, declared: Declared, rows: Rows, texts: list[str], header: str) -> None:
        if not any(texts):
            return
        if attribute not in self._pieces:
            require_few_attributes(len(self._pieces) + 1, list(self._origins)[rows.origin].place)
        pieces = self._pieces.setdefault(attribute, _Pieces())
        pieces.rows.append(rows)
        pieces.texts.append(_arrow_texts(texts))
        pieces.headers.add(header)
        pieces.declarations.add(declared)

    def add_values(self, header: str, heading: Heading, rows: Rows, values: list[Any]) -> None:
        """Take one value for each of the rows: a text, or anything that a data frame or JSON holds."""
        if heading.declared == IGNORE:
            return
        declared = heading.declared
        types = set(map(type, values))
        if heading.separator is not None or any(issubclass(kind, list | tuple | set | np.ndarray) for kind in types):
            lists = [_items(value, heading) for value in values]
            rows = rows.only([row for row, items in enumerate(lists) for _ in items])
            values = [item for items in lists for item in items]
            types = set(map(type, values))
        if any(issubclass(kind, float) for kind in types) and any(map(_is_finite_float, values)):
            declared = declared._replace(way=POINT)
        texts = values if types <= {str} else list(map(_as_text, values))
        self.add(heading.attribute, declared, rows, texts, header)

    def add_column(self, header: str, heading: Heading, rows: Rows, block: Block, column: int) -> None:
        """Take a column of the block that the rows come from."""
        if block.values is None and heading.separator is None and heading.declared != IGNORE:
            self.add(heading.attribute, heading.declared, rows, block.cells(column), header)
        else:
            self.add_values(header, heading, rows, (block.values or block.cells)(column))

    def finish(self, labels: Mapping[str, str]) -> list[Cells]:
        """Return the cells of each attribute that has any. `labels` are by name."""
        names = self.entity_names
        origins = list(self._origins)
        return [
            _joined(name, labels.get(name, name), self._pieces.pop(name), names, origins) for name in list(self._pieces)
        ]


def _arrow_texts(texts: list[str]) -> Any:
    import pyarrow

    try:
        return pyarrow.array(texts, pyarrow.large_string())
    except UnicodeEncodeError:  # JSON can hold half a surrogate pair
        return _arrow_texts([text.encode(errors="replace").decode() for text in texts])


def _is_finite_float(value: Any) -> bool:
    return isinstance(value, float) and value - value == 0


def _as_text(value: Any) -> str:
    """Write a typed value as a table would hold it. A missing one is empty."""
    if isinstance(value, float):
        return "" if value != value else str(value).removesuffix(".0")
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if value is None or type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return ""
    return str(value)


def _items(value: Any, heading: Heading) -> list[Any]:
    """Return the values of a cell that may hold several."""
    if isinstance(value, str) and heading.separator is not None:
        items = [item.strip() for item in heading.separator.split(value)]
    elif isinstance(value, list | tuple | set | np.ndarray):
        items = list(value)
    else:
        return [value]
    is_vector = len(items) > _LONGEST_LIST and _as_text(items[0]).lstrip("-")[:1].isdigit()
    return [json.dumps(list(map(_as_text, items)))] if is_vector else items


def _joined(attribute: str, shown: str, pieces: _Pieces, entity_names: list[str], origins: list[Origin]) -> Cells:
    import pyarrow.compute

    texts = pyarrow.concat_arrays(pieces.texts)
    is_filled = pyarrow.compute.binary_length(texts).to_numpy() > 0
    encoded = texts.filter(is_filled).dictionary_encode()
    sizes = [len(rows.entities) for rows in pieces.rows]
    return Cells(
        attribute,
        shown,
        frozenset(pieces.headers),
        agreed(pieces.declarations),
        entity_names,
        entities=np.concatenate([rows.entities for rows in pieces.rows])[is_filled],
        texts=encoded.dictionary,
        text_ids=encoded.indices.to_numpy(),
        origins=origins,
        origin_ids=np.array([rows.origin for rows in pieces.rows], np.int32).repeat(sizes)[is_filled],
        numbers=np.concatenate([rows.numbers for rows in pieces.rows])[is_filled],
    )
