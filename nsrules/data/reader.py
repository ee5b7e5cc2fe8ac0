"""The user's options for reading, and what reading has found so far."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nsrules.data.attributes.cells import Gatherer
from nsrules.data.tables.coding import Codes
from nsrules.errors import InputError
from nsrules.util.display import printable

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
NO_TRUTH_COLUMN = "none"

Uses = Mapping[str, str | None]


@dataclass
class Reader:
    """One reading of one graph, which may lie in several files. The first four fields are `load_data`'s keywords."""

    columns: str | Sequence[str | int | None] | None = None
    delimiter: str | None = None
    encoding: str | None = None
    header: bool | None = None
    asked: bool = False  # the rows are questions about a graph, so none is left out for what it says
    known_relations: frozenset[str] = frozenset()  # the names and labels of a graph that the rows belong to

    codes: Codes = field(default_factory=Codes)
    labels: dict[str, str] = field(default_factory=dict)
    foreign_labels: dict[str, str] = field(default_factory=dict)  # used where an IRI has no English rdfs:label
    prefixed_names: dict[str, str] = field(default_factory=dict)  # the labels of IRIs that have no rdfs:label
    nodes: set[str] = field(default_factory=set)  # the entities that node files list
    gatherer: Gatherer = field(default_factory=Gatherer)  # holds RDF's literals and the nodes' properties
    attribute_files: list[Path] = field(default_factory=list)  # a folder's attributes table, or its shards
    dropped: Counter[str] = field(default_factory=Counter)  # by reason
    column_uses: dict[str, str | None] = field(default_factory=dict)
    file_uses: dict[Path, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.delimiter is not None:
            self.delimiter = _DELIMITER_NAMES.get(self.delimiter, self.delimiter)
            if len(self.delimiter) != 1 or self.delimiter in '"\r\n':
                raise InputError(f"The delimiter is one character, or tab or space; got {self.delimiter!r}.")
        if self.columns is not None:
            entries = self._entries()
            if len(entries) not in (3, 4) or len(set(entries)) != len(entries) or "" in (entries[0], *entries[2:]):
                raise InputError(
                    f"columns names three different ones: head, relation and tail; got {self.columns!r}. "
                    "For an edge list, leave the relation empty, as in 1,,2."
                )

    def _entries(self) -> list[str]:
        if isinstance(self.columns, str):
            return [entry.strip() for entry in self.columns.split(",")]
        return ["" if entry is None else str(entry).strip() for entry in self.columns or ()]

    @property
    def wanted(self) -> list[str]:
        """The head, relation and tail columns that the user named, if any. An edge list's relation is empty."""
        return self._entries()[:3]

    @property
    def wants_numbers(self) -> bool:
        """Whether the user gave the columns by their numbers, which count from 1."""
        return bool(self.wanted) and all(entry.isdecimal() and int(entry) > 0 for entry in self.wanted if entry)

    @property
    def wanted_truth(self) -> str | None:
        """The column that the user says marks false rows, or `NO_TRUTH_COLUMN`, or None if they did not say."""
        entries = self._entries()
        return entries[3] if len(entries) == 4 else None

    @property
    def all_labels(self) -> dict[str, str]:
        """The best label that the files give each name."""
        return self.prefixed_names | self.foreign_labels | self.labels

    def note_columns(self, place: str, uses: Iterable[tuple[str, str | None]]) -> None:
        """Record what each column of a file was used as. A name with another use elsewhere gets the file's name too."""
        for name, use in uses:
            if self.column_uses.setdefault(name, use) != use:
                self.column_uses[f"{Path(place).name}: {name}"] = use


def listed(names: Sequence[str], most: int | None = None) -> str:
    """The names with commas between them, cut short after `most`."""
    shown = ", ".join(map(printable, names[:most]))
    if most is not None and len(names) > most:
        return f"{shown} and {len(names) - most:,} more"
    return shown


def account_lines(columns: Uses, files: Uses, most: int | None = None) -> list[str]:
    """A line for the files and one for the columns, where there are any. Each list has up to `most` names."""
    lines = []
    for title, uses, unused in (("Files", files, "Not used for learning"), ("Columns", columns, "Ignored")):
        used = [f"{name} as {use}" for name, use in uses.items() if use is not None]
        ignored = [name for name, use in uses.items() if use is None]
        if ignored:
            lines.append(f"{title}: {listed(used, most)}. {unused}: {listed(ignored, most)}")
        elif used:
            lines.append(f"{title}: {listed(used, most)}")
    return lines
