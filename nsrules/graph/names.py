"""The mapping between names and ids, with display labels."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from nsrules.errors import InputError, Spellings
from nsrules.util.display import printable


class Names:
    """The names of a graph's entities, or of its relations. A name's id is its position."""

    def __init__(self, kind: str, names: Sequence[str], labels: Mapping[str, str] | None = None) -> None:
        self.kind = kind
        self.names = list(names)
        self.labels = {name: label for name, label in (labels or {}).items() if name in self.ids}
        self._shown: dict[int | np.integer, str] = {}

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int | np.integer) -> str:
        return self.names[index]

    @cached_property
    def ids(self) -> dict[str, int]:
        return dict(zip(self.names, range(len(self.names)), strict=True))

    @cached_property
    def _by_label(self) -> dict[str, list[str]]:
        labelled: dict[str, list[str]] = {}
        for name, label in self.labels.items():
            labelled.setdefault(label, []).append(name)
        return labelled

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings([*self._by_label, *self.names])

    def shown(self, index: int | np.integer) -> str:
        """Return the label, followed by the name where the label alone would be ambiguous."""
        if index not in self._shown:  # a table of facts shows the same names again and again
            self._shown[index] = self._display(self.names[index])
        return self._shown[index]

    def _display(self, name: str) -> str:
        label = self.labels.get(name, name)
        ambiguous = label != name and (label in self.ids or len(self._by_label[label]) > 1)
        return printable(f"{label} [{name}]" if ambiguous else label)

    def find(self, text: str, suggests: bool = True) -> int:
        """Return the id of a name or of a unique label. With `suggests`, the error lists similar spellings."""
        text = str(text)
        if text in self.ids:
            return self.ids[text]
        labelled = self._by_label.get(text, [])
        if len(labelled) > 1:
            choices = ", ".join(map(repr, labelled[:8]))
            raise InputError(f"The label {text!r} belongs to more than one {self.kind}. Use a name: {choices}.")
        if not labelled:
            suggestion = self._spellings.suggest(text) if suggests else ""
            raise InputError(f"Unknown {self.kind} {text!r}.{suggestion}")
        return self.ids[labelled[0]]

    def matching_ids(self, text: str) -> list[int]:
        """Return the id of the name `text`, or if there is no such name, the ids of all names with that label."""
        if text in self.ids:
            return [self.ids[text]]
        return [self.ids[name] for name in self._by_label.get(text, [])]

    def encode(self, names: Iterable[str]) -> np.ndarray:
        """Return the id of each name, or -1 if it is unknown. Labels are not matched."""
        return np.fromiter((self.ids.get(name, -1) for name in names), np.int64)
