"""`Reader`: the options and the accumulated state of reading one graph, and a report of the input that it used."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nsrules.data.attributes.cells import CellCollector
from nsrules.data.tables.name_encoder import NameEncoder
from nsrules.errors import InputError
from nsrules.util.display import printable

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
NO_TRUTH_COLUMN = "none"

Uses = Mapping[str, str | None]


@dataclass
class Reader:
    """The state of reading one graph, which may span several files. The first five fields come from `load_data`."""

    columns: str | Sequence[str | int | None] | None = None
    delimiter: str | None = None
    encoding: str | None = None
    header: bool | None = None
    label_from: str | None = None
    reads_queries: bool = False  # the rows are queries or triples to score, so none is dropped as false
    # The relation names and labels of the model that is being updated.
    known_relations: frozenset[str] = frozenset()

    encoder: NameEncoder = field(default_factory=NameEncoder)
    labels: dict[str, str] = field(default_factory=dict)
    # Each IRI's best label so far, after its precedence. The least precedence wins.
    rdf_labels: dict[str, tuple[tuple[int, ...], str]] = field(default_factory=dict)
    prefixed_names: dict[str, str] = field(default_factory=dict)  # the labels of IRIs that have no other
    literal_predicates: set[str] = field(default_factory=set)
    has_chosen_labels: bool = False  # whether any of those predicates is `label_from`
    nodes: set[str] = field(default_factory=set)  # the entities that node files list
    collector: CellCollector = field(default_factory=CellCollector)  # collects RDF literals and node properties
    attribute_files: list[Path] = field(default_factory=list)  # a folder's attributes table, or its shards
    dropped: Counter[str] = field(default_factory=Counter)  # the number of dropped items, by reason
    column_uses: dict[str, str | None] = field(default_factory=dict)
    file_uses: dict[Path, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.delimiter is not None:
            self.delimiter = _DELIMITER_NAMES.get(self.delimiter, self.delimiter)
            if len(self.delimiter) != 1 or self.delimiter in '"\r\n':
                raise InputError(f"The delimiter is one character, or tab or space; got {self.delimiter!r}.")
        if self.label_from is not None and not isinstance(self.label_from, str):
            raise InputError(f"label_from is the name of one predicate; got {self.label_from!r}.")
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
        """The truth column that the user named, `NO_TRUTH_COLUMN`, or None if the option has no fourth entry."""
        entries = self._entries()
        return entries[3] if len(entries) == 4 else None

    @property
    def all_labels(self) -> dict[str, str]:
        """Each name's preferred label: an explicit one, then an RDF literal, then a shortened IRI."""
        return self.prefixed_names | {name: label for name, (_, label) in self.rdf_labels.items()} | self.labels

    def record_columns(self, place: str, uses: Iterable[tuple[str, str | None]]) -> None:
        """Record the roles of a file's columns. A name that already has another role gets the file as a prefix."""
        for name, use in uses:
            if self.column_uses.setdefault(name, use) != use:
                self.column_uses[f"{Path(place).name}: {name}"] = use


def listed(names: Sequence[str], limit: int | None = None) -> str:
    """Join the names with commas. After `limit` names, say how many more there are."""
    shown = ", ".join(map(printable, names[:limit]))
    if limit is not None and len(names) > limit:
        return f"{shown} and {len(names) - limit:,} more"
    return shown


def usage_lines(columns: Uses, files: Uses, limit: int | None = None) -> list[str]:
    """Return a line on the roles of the files and one on the columns, if any. Each list has up to `limit` names."""
    lines = []
    for title, uses, unused in (("Files", files, "Not used for learning"), ("Columns", columns, "Ignored")):
        used = [f"{name} as {use}" for name, use in uses.items() if use is not None]
        ignored = [name for name, use in uses.items() if use is None]
        if ignored:
            lines.append(f"{title}: {listed(used, limit)}. {unused}: {listed(ignored, limit)}")
        elif used:
            lines.append(f"{title}: {listed(used, limit)}")
    return lines
