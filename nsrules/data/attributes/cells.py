"""Collect the cells of attributes as text, from any source, before their types are inferred."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nsrules.data.attributes.declared_types import (
    IGNORE,
    POINT,
    ColumnHeader,
    DeclaredType,
    merged_declarations,
    type_of_datatype,
)
from nsrules.data.tables.name_encoder import NameEncoder
from nsrules.data.tables.raw_table import RowBatch
from nsrules.errors import InputError
from nsrules.graph.attributes import Attribute

MAX_ATTRIBUTES = 20_000
_MAX_LIST_LENGTH = 32  # items; a longer list of numbers is a vector, such as an embedding
_TYPED_LITERAL = re.compile(r'"?(?P<text>.*?)"?\^\^<?(?P<datatype>\w+:[^\s<>^]+)>?(?: \.)?')  # "694"^^xsd:integer


def require_few_attributes(count: int, place: str) -> None:
    """Raise if there are more than `MAX_ATTRIBUTES` attributes."""
    if count > MAX_ATTRIBUTES:
        raise InputError(
            f"{place} has over {MAX_ATTRIBUTES:,} attributes, which is the limit. Keep those that rules should test."
        )


class CellOrigin(NamedTuple):
    """A file or data frame that cells come from."""

    place: str
    noun: str  # what its cells are called in the report of dropped items
    unit: str | None = None  # "line" or "row"; None for RDF
    # True for a table that the user wrote for nsrules and can correct. Errors in a database export are tolerated.
    is_user_table: bool = False
    delimiter: str | None = None


@dataclass(frozen=True, eq=False)
class AttributeCells:
    """The C non-empty cells of one attribute, dictionary-encoded as D distinct texts."""

    attribute: str
    shown: str  # the attribute's label, or else its name
    headers: frozenset[str]  # of the columns that the cells come from
    declared: DeclaredType
    entity_names: Sequence[str]
    entities: np.ndarray  # [C] indexes into `entity_names`
    texts: Any  # [D] an Arrow array, in the order of first appearance
    text_ids: np.ndarray  # [C]
    origins: Sequence[CellOrigin]
    origin_ids: np.ndarray  # [C]
    numbers: np.ndarray  # [C] line or row numbers

    @property
    def origin(self) -> CellOrigin:
        """The origin of the first cell. The other cells come from files of the same format."""
        return self.origins[self.origin_ids[0]]

    def first(self, is_marked: np.ndarray) -> tuple[str, int]:
        """Find the first cell whose text is in the mask `is_marked` [D]. Return its location and its text's id."""
        cell = int(is_marked[self.text_ids].argmax())
        origin = self.origins[self.origin_ids[cell]]
        within = f"{origin.unit} {self.numbers[cell]}" if origin.unit else self.entity_names[self.entities[cell]]
        return f"{origin.place}, {within}", int(self.text_ids[cell])


@dataclass(eq=False)
class ParseResult:
    """The result of parsing one attribute's cells: the attribute, or the reason why it was dropped."""

    cells: AttributeCells
    type_was_known: bool  # its type was known beforehand, and not inferred
    attribute: Attribute | None = None  # its entities are indexes into `cells.entity_names`
    reason: str | None = None  # why the attribute was dropped
    left_out: int = 0  # the number of dropped cells, not counting missing values
    warnings: list[str] = field(default_factory=list)


class EntityRows(NamedTuple):
    """The entities and locations of R rows of one origin."""

    origin: int  # an index into the collector's origins
    entities: np.ndarray  # [R] in the collector's codes
    numbers: np.ndarray  # [R] line or row numbers

    def only(self, positions: Sequence[int]) -> "EntityRows":
        """The rows at these positions, which may repeat."""
        chosen = np.array(positions, np.int64)
        return EntityRows(self.origin, self.entities[chosen], self.numbers[chosen])


@dataclass
class _Pieces:
    rows: list[EntityRows] = field(default_factory=list)
    texts: list[Any] = field(default_factory=list)  # one Arrow array per entry of `rows`
    headers: set[str] = field(default_factory=set)
    declarations: set[DeclaredType] = field(default_factory=set)


class CellCollector:
    """Accumulates cells in batches, each of one attribute."""

    def __init__(self) -> None:
        self._entities = NameEncoder()
        self._origins: dict[CellOrigin, int] = {}
        self._pieces: dict[str, _Pieces] = {}

    @property
    def entity_names(self) -> list[str]:
        """The entities of all the rows so far, even those without a value."""
        return list(self._entities.codes)

    def rows(self, origin: CellOrigin, entities: Iterable[str], numbers: Sequence[int]) -> EntityRows:
        """Encode the entities of some rows, once for all their columns."""
        codes = np.fromiter(map(self._entities.codes.__getitem__, entities), np.int32)
        return EntityRows(self._origins.setdefault(origin, len(self._origins)), codes, np.asarray(numbers, np.int32))

    def add(self, attribute: str, declared: DeclaredType, rows: EntityRows, texts: list[str], header: str = "") -> None:
        """Add one text per row. Empty texts are skipped, and a typed RDF literal declares its own type."""
        if "^^" not in "".join(texts):
            self._append(attribute, declared, rows, texts, header)
            return
        groups: dict[DeclaredType, dict[int, str]] = defaultdict(dict)  # the texts by position
        for position, text in enumerate(texts):
            literal = _TYPED_LITERAL.fullmatch(text)
            is_open = declared.kind is None  # a header's type overrules a cell's
            group = groups[type_of_datatype(literal["datatype"]) if literal and is_open else declared]
            group[position] = literal["text"] if literal else text
        for own_type, group in groups.items():
            self._append(attribute, own_type, rows.only(list(group)), list(group.values()), header)

    def _append(self, attribute: str, declared: DeclaredType, rows: EntityRows, texts: list[str], header: str) -> None:
        if not any(texts):
            return
        if attribute not in self._pieces:
            require_few_attributes(len(self._pieces) + 1, list(self._origins)[rows.origin].place)
        pieces = self._pieces.setdefault(attribute, _Pieces())
        pieces.rows.append(rows)
        pieces.texts.append(_arrow_texts(texts))
        pieces.headers.add(header)
        pieces.declarations.add(declared)

    def add_values(self, header: str, heading: ColumnHeader, rows: EntityRows, values: list[Any]) -> None:
        """Add one value per row: a string, or anything that a data frame or JSON can hold."""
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
            declared = declared._replace(notation=POINT)
        texts = values if types <= {str} else list(map(_as_text, values))
        self.add(heading.attribute, declared, rows, texts, header)

    def add_column(self, header: str, heading: ColumnHeader, rows: EntityRows, batch: RowBatch, column: int) -> None:
        """Add one column of the batch that `rows` was made from."""
        if batch.values is None and heading.separator is None and heading.declared != IGNORE:
            self.add(heading.attribute, heading.declared, rows, batch.cells(column), header)
        else:
            self.add_values(header, heading, rows, (batch.values or batch.cells)(column))

    def finish(self, labels: Mapping[str, str]) -> list[AttributeCells]:
        """Return the cells of each attribute that has any. `labels` maps attribute names to labels."""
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
    """Format a typed value as a cell of text. A missing value becomes the empty string."""
    if isinstance(value, float):
        return "" if value != value else str(value).removesuffix(".0")
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if value is None or type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return ""
    return str(value)


def _items(value: Any, heading: ColumnHeader) -> list[Any]:
    """Return the values of a cell that may hold several."""
    if isinstance(value, str) and heading.separator is not None:
        items = [item.strip() for item in heading.separator.split(value)]
    elif isinstance(value, list | tuple | set | np.ndarray):
        items = list(value)
    else:
        return [value]
    is_vector = len(items) > _MAX_LIST_LENGTH and _as_text(items[0]).lstrip("-")[:1].isdigit()
    return [json.dumps(list(map(_as_text, items)))] if is_vector else items


def _joined(
    attribute: str, shown: str, pieces: _Pieces, entity_names: list[str], origins: list[CellOrigin]
) -> AttributeCells:
    import pyarrow.compute

    texts = pyarrow.concat_arrays(pieces.texts)
    is_filled = pyarrow.compute.binary_length(texts).to_numpy() > 0
    encoded = texts.filter(is_filled).dictionary_encode()
    sizes = [len(rows.entities) for rows in pieces.rows]
    return AttributeCells(
        attribute,
        shown,
        frozenset(pieces.headers),
        merged_declarations(pieces.declarations),
        entity_names,
        entities=np.concatenate([rows.entities for rows in pieces.rows])[is_filled],
        texts=encoded.dictionary,
        text_ids=encoded.indices.to_numpy(),
        origins=origins,
        origin_ids=np.array([rows.origin for rows in pieces.rows], np.int32).repeat(sizes)[is_filled],
        numbers=np.concatenate([rows.numbers for rows in pieces.rows])[is_filled],
    )
