"""Facts in their splits, under one set of names."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from nsrules.data.coding import Codes
from nsrules.data.holdout import hold_out, mirrors
from nsrules.errors import InputError
from nsrules.graph import Graph, Triple, distinct_facts
from nsrules.graph.names import Names
from nsrules.util.display import counted
from nsrules.util.progress import log

SPLITS = ("train", "valid", "test")


@dataclass(frozen=True, eq=False)
class Dataset:
    entities: Names
    relations: Names
    train: np.ndarray  # [F, 3] ids
    valid: np.ndarray
    test: np.ndarray
    # The splits that came as the user's graph; nsrules may have held some of them out itself.
    walked: tuple[str, ...] = ("train",)
    negatives: np.ndarray = field(default_factory=lambda: np.empty((0, 3), np.int64))  # checked, beside `valid`
    dropped: Mapping[str, int] = field(default_factory=dict)  # what reading left out, by reason
    # What each column and each file was used as, or None where it was ignored.
    columns: Mapping[str, str | None] = field(default_factory=dict)
    files: Mapping[str, str | None] = field(default_factory=dict)
    held_together: list[tuple[int, int]] = field(default_factory=list)  # mirrored relations, held out as pairs
    _graphs: dict[tuple[str, ...], Graph] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_splits(cls, splits: Mapping[str, list[Triple]], labels: Mapping[str, str] | None = None) -> "Dataset":
        codes = Codes()
        return cls.from_codes({split: codes.rows(triples) for split, triples in splits.items()}, codes, labels)

    @classmethod
    def from_codes(cls, splits: Mapping[str, np.ndarray], codes: Codes, labels: Mapping[str, str] | None) -> "Dataset":
        """Ids follow the names' order, so the order of the facts changes nothing."""
        coded = [splits.get(split, np.empty((0, 3), np.int32)) for split in (*SPLITS, "valid_negatives")]
        names, kinds, ids = list(codes.of), [], np.full((2, len(codes.of)), -1, np.int32)
        for kind, columns, own in (("entity", slice(0, 3, 2), ids[0]), ("relation", 1, ids[1])):
            for facts in coded[:3]:
                own[facts[:, columns]] = 0
            used = sorted(np.flatnonzero(own == 0).tolist(), key=names.__getitem__)
            own[used] = np.arange(len(used))
            kinds.append(Names(kind, list(map(names.__getitem__, used)), labels))
        *known, negatives = (ids[[0, 1, 0], facts] for facts in coded)
        train, valid, test = map(distinct_facts, known)
        return cls(
            kinds[0], kinds[1], train, valid, test, negatives=negatives[(negatives >= 0).all(axis=1)].astype(int)
        )

    def graph_of(self, *splits: str) -> Graph:
        splits = tuple(split for split in splits if len(getattr(self, split))) or splits[:1]
        if splits not in self._graphs:
            parts = [getattr(self, split) for split in splits]
            facts = np.concatenate(parts) if len(parts) > 1 else parts[0]
            self._graphs[splits] = Graph(self.entities, self.relations, facts)
        return self._graphs[splits]

    @property
    def train_graph(self) -> Graph:
        """What learning and evaluation walk."""
        return self.graph_of("train")

    @property
    def known(self) -> Graph:
        """The facts of every split."""
        return self.graph_of(*SPLITS)

    @property
    def graph(self) -> Graph:
        """What answering walks: all that the user gave as the graph."""
        return self.graph_of(*self.walked)

    def with_held_out(self, relations: np.ndarray | None = None) -> "Dataset":
        """This data, with the splits that it lacks held out of its training facts."""
        if len(self.valid):
            return self
        graph = Graph(self.entities, self.relations, self.train)  # not kept: on a large graph its indexes are large
        pairs = mirrors(graph)
        train, valid, test = hold_out(graph, pairs, relations)
        walked = SPLITS[:2] if len(self.test) else SPLITS
        if len(self.test):
            train, test = distinct_facts(np.concatenate([train, test])), self.test
        return replace(self, train=train, valid=valid, test=test, walked=walked, held_together=pairs)

    def with_labels(self, labels: Mapping[str, str]) -> "Dataset":
        entities, relations = (
            Names(names.kind, names.names, {**names.labels, **labels}) for names in (self.entities, self.relations)
        )
        return replace(self, entities=entities, relations=relations)

    def with_fallback_labels(self, other: "Dataset") -> "Dataset":
        """Entities that have no label here take the one that they have there."""
        return self.with_labels({**other.entities.labels, **self.entities.labels}) if other.entities.labels else self

    def holders(self, facts: np.ndarray) -> list[str | None]:
        """For each fact: "graph" if answering walks it, else the split that holds it, else None."""
        holders: list[str | None] = ["graph" if held else None for held in self.graph.holds(facts)]
        for i in np.flatnonzero(self.known.holds(facts)):
            holders[i] = holders[i] or ("valid" if self.graph_of("valid").holds(facts[i : i + 1])[0] else "test")
        return holders

    def trains_on(self, other: "Dataset", facts: np.ndarray) -> np.ndarray:
        """Which facts, in the ids of other data with the same relations, are training facts here."""
        heads, tails = self.entities.encode(other.entities.names)[facts[:, ::2]].T
        return (heads >= 0) & (tails >= 0) & self.train_graph.holds(np.c_[heads, facts[:, 1], tails].clip(min=0))

    def under_relations(self, relations: Names) -> "Dataset":
        """This data as a model with these relations sees it: matched by name, the others left out."""
        ids = relations.encode(self.relations.names)
        if (ids < 0).all():
            raise InputError(f"The data has none of the model's relations, such as {relations[0]!r}.")
        if unknown := [repr(self.relations[index]) for index in np.flatnonzero(ids < 0)]:
            listed = ", ".join(unknown[:10]) + (", …" if len(unknown) > 10 else "")
            log.warning("Ignoring %s that the model does not know: %s", counted(len(unknown), "relation"), listed)

        def translate(facts: np.ndarray) -> np.ndarray:
            facts = np.stack([facts[:, 0], ids[facts[:, 1]], facts[:, 2]], axis=1)
            return facts[facts[:, 1] >= 0]

        relations = Names(relations.kind, relations.names, {**relations.labels, **self.relations.labels})
        train, valid, test = map(translate, (self.train, self.valid, self.test))
        return Dataset(self.entities, relations, train, valid, test, self.walked)

    def held_out(self, split: str, relations: np.ndarray) -> np.ndarray:
        """The facts of a split to measure on: those of the given relations that training does not hold too."""
        facts = getattr(self, split)
        facts = facts[np.isin(facts[:, 1], relations)]
        leaked = self.train_graph.holds(facts)
        if leaked.any():
            log.warning("Not measuring on %s that the training split holds too", counted(leaked.sum(), f"{split} fact"))
        return facts[~leaked]
