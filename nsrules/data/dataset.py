"""Facts in their splits, under one set of names."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nsrules.data.attributes.cells import Outcome
from nsrules.data.reader import listed
from nsrules.data.splits.holdout import hold_out, mirrors
from nsrules.data.tables.coding import Codes, used_codes
from nsrules.errors import InputError
from nsrules.graph import Graph, Triple, distinct_facts, encode
from nsrules.graph.attributes import Attributes, labelled_attributes, merged_attributes, renumbered_attributes
from nsrules.graph.names import Names
from nsrules.util.display import counted
from nsrules.util.progress import log

SPLITS = ("train", "valid", "test")
NEGATIVE_SPLITS = tuple(f"{split}_negatives" for split in SPLITS)
FIELD_OF_NEGATIVES = dict(zip(NEGATIVE_SPLITS, ("train_negatives", "negatives", "test_negatives"), strict=True))
TRIPLE_FIELDS = (*SPLITS, *FIELD_OF_NEGATIVES.values(), "added")  # all the arrays [F, 3] of a `Dataset`
_MOST_LISTED = 10  # names in one remark


def _no_facts() -> np.ndarray:
    return np.empty((0, 3), np.int64)


def _number_by_name(parts: list[np.ndarray], names: list[str]) -> tuple[list[str], np.ndarray]:
    """The names that these codes stand for, sorted, and each code's position among them, or -1 if it is unused."""
    in_order = sorted(used_codes(parts, len(names)), key=names.__getitem__)
    ids = np.full(len(names), -1, np.int32)
    ids[in_order] = np.arange(len(in_order))
    return [names[code] for code in in_order], ids


def _renumbered(triples: np.ndarray, entity_ids: np.ndarray, relation_ids: np.ndarray) -> np.ndarray:
    """Return the triples [F, 3] with each id replaced by its entry in `entity_ids` or `relation_ids`."""
    heads, relations, tails = triples.T
    return np.column_stack([entity_ids[heads], relation_ids[relations], entity_ids[tails]])


@dataclass(frozen=True, eq=False)
class Dataset:
    """A graph's facts in their splits. Each split is an array [F, 3] of head, relation and tail ids."""

    entities: Names
    relations: Names
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray
    # The splits that came as the user's graph; nsrules may have held some of them out itself.
    walked: tuple[str, ...] = ("train",)
    negatives: np.ndarray = field(default_factory=_no_facts)  # the validation negatives whose names the facts have
    test_negatives: np.ndarray = field(default_factory=_no_facts)  # and the same for testing
    dropped: Mapping[str, int] = field(default_factory=dict)  # what reading left out, by reason
    # What each column and each file was used as, or None where it was ignored.
    columns: Mapping[str, str | None] = field(default_factory=dict)
    files: Mapping[str, str | None] = field(default_factory=dict)
    # By the names in NEGATIVE_SPLITS, every triple that was read as false, even if no fact has its entities.
    # The data of a saved or updated model has only its `waiting_negatives` here.
    false_triples: Mapping[str, list[Triple]] = field(default_factory=dict)
    held_together: list[tuple[int, int]] = field(default_factory=list)  # mirrored relations, held out as pairs
    attributes: Attributes = field(default_factory=dict)  # the entities' values, which all splits share
    train_negatives: np.ndarray = field(default_factory=_no_facts)  # the false triples that are learned from
    excluded: tuple[str, ...] = ()  # the names of the relations that no rule may use
    # The facts that updates have put into `train`. One that was held out is still in its split too.
    added: np.ndarray = field(default_factory=_no_facts)
    # How each attribute was read, with its cells, so that a model can read them again as its own types.
    attribute_outcomes: tuple[Outcome, ...] = field(default=(), repr=False)
    _graphs: dict[tuple[str, ...], Graph] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_splits(cls, splits: Mapping[str, list[Triple]], labels: Mapping[str, str] | None = None) -> "Dataset":
        """`splits` holds triples under "train", "valid", "test", "valid_negatives" and so on. `labels` are by name."""
        codes = Codes()
        return cls.from_codes({split: codes.rows(triples) for split, triples in splits.items()}, codes, labels)

    @classmethod
    def from_codes(cls, splits: Mapping[str, np.ndarray], codes: Codes, labels: Mapping[str, str] | None) -> "Dataset":
        """The same from rows of `codes`. Ids follow the names' order, so the order of the facts changes nothing."""
        names = list(codes.of)
        given = [splits[split] for split in SPLITS if split in splits]
        entities, entity_ids = _number_by_name([facts[:, ::2] for facts in given], names)
        relations, relation_ids = _number_by_name([facts[:, 1] for facts in given], names)

        def ids_of(split: str) -> np.ndarray:
            return _renumbered(splits.get(split, _no_facts()), entity_ids, relation_ids)

        def negatives_of(split: str) -> np.ndarray:
            ids = ids_of(f"{split}_negatives")
            return ids[(ids >= 0).all(axis=1)].astype(np.int64)

        return cls(
            Names("entity", entities, labels),
            Names("relation", relations, labels),
            train=distinct_facts(ids_of("train")),
            valid=distinct_facts(ids_of("valid")),
            test=distinct_facts(ids_of("test")),
            negatives=negatives_of("valid"),
            test_negatives=negatives_of("test"),
            train_negatives=negatives_of("train"),
            false_triples={split: codes.triples(splits[split]) for split in NEGATIVE_SPLITS if split in splits},
        )

    @classmethod
    def of_graph(cls, graph: Graph) -> "Dataset":
        """The facts that a graph walks, all as training facts."""
        return cls(graph.entities, graph.relations, graph.facts, _no_facts(), _no_facts(), attributes=graph.attributes)

    def graph_of(self, *splits: str) -> Graph:
        """The graph of the named splits together. It is built once."""
        filled = tuple(split for split in splits if len(getattr(self, split)))
        key = filled or splits[:1]
        if key not in self._graphs:
            parts = [getattr(self, split) for split in key]
            facts = np.concatenate(parts) if len(parts) > 1 else parts[0]
            self._graphs[key] = Graph(self.entities, self.relations, facts, self.attributes)
        return self._graphs[key]

    def _to_walk(self, *splits: str) -> Graph:
        """The graph of these splits, without the edges of the excluded relations."""
        stated = self.graph_of(*splits)
        if not self.excluded:
            return stated
        relations = [self.relations.ids[name] for name in self.excluded]
        return stated.derived("without the excluded", lambda: stated.excluding(relations))

    @property
    def train_graph(self) -> Graph:
        """What learning and evaluation walk."""
        return self._to_walk("train")

    @property
    def known(self) -> Graph:
        """The facts of every split."""
        return self.graph_of(*SPLITS)

    @property
    def graph(self) -> Graph:
        """What answering walks: all that the user gave as the graph, but for the excluded relations."""
        return self._to_walk(*self.walked)

    @property
    def known_false(self) -> Graph:
        """The negatives of every split."""
        return self.graph_of("train_negatives", "negatives", "test_negatives")

    @property
    def waiting_negatives(self) -> dict[str, list[Triple]]:
        """By split, the false triples with a name that this data lacks. They become negatives when it arrives."""
        waiting = {}
        for split, triples in self.false_triples.items():
            lacks_a_name = (encode(triples, self.entities, self.relations) < 0).any(axis=1)
            if lacks_a_name.any():
                waiting[split] = sorted({triples[row] for row in np.flatnonzero(lacks_a_name)})
        return waiting

    def excluding(self, names: Iterable[str]) -> "Dataset":
        """This data with just these relations kept from rules. They may be given by their labels."""
        ids = sorted({self.relations.find(name) for name in names})
        excluded = tuple(self.relations[relation] for relation in ids)
        return self if excluded == self.excluded else replace(self, excluded=excluded)

    def with_negatives_of(self, other: "Dataset") -> "Dataset":
        """This data, in which all negatives of `other` data with the same relations are known to be false too."""
        heads, relations, tails = other.known_false.facts.T
        waiting = [encode(some, self.entities, self.relations) for some in other.waiting_negatives.values()]
        if not len(heads) and not waiting:
            return self
        own_ids = self.entities.encode(other.entities.names)
        triples = np.concatenate([np.column_stack([own_ids[heads], relations, own_ids[tails]]), *waiting])
        has_names = (triples >= 0).all(axis=1)
        return replace(self, train_negatives=np.concatenate([self.train_negatives, triples[has_names]]))

    def with_held_out(self, relations: np.ndarray | None = None) -> "Dataset":
        """This data, with the splits that it lacks held out of its training facts, or of those of `relations`."""
        if len(self.valid):
            return self
        graph = Graph(self.entities, self.relations, self.train)  # not kept: on a large graph its indexes are large
        pairs = mirrors(graph)
        train, valid, test = hold_out(graph, pairs, relations)
        if len(self.test):  # the user's test split stays, so the facts drawn for testing go back to training
            train = distinct_facts(np.concatenate([train, test]))
            return replace(self, train=train, valid=valid, walked=("train", "valid"), held_together=pairs)
        return replace(self, train=train, valid=valid, test=test, walked=SPLITS, held_together=pairs)

    def with_labels(self, labels: Mapping[str, str]) -> "Dataset":
        """This data with more labels, by name. They replace those that it has."""

        def labelled(names: Names) -> Names:
            return Names(names.kind, names.names, {**names.labels, **labels})

        attributes = labelled_attributes(self.attributes, labels)
        return replace(
            self, entities=labelled(self.entities), relations=labelled(self.relations), attributes=attributes
        )

    def with_entities(self, names: Iterable[str]) -> "Dataset":
        """This data with these entities too, which need no fact. Ids still follow the names' order."""
        new = [name for name in dict.fromkeys(names) if name not in self.entities.ids]
        if not new:
            return self
        entities = Names("entity", sorted(self.entities.names + new), self.entities.labels)
        return self.under_names(entities, self.relations)

    def with_relations(self, names: Iterable[str]) -> "Dataset":
        """This data with these relations too, which need no fact. Ids still follow the names' order."""
        relations = Names("relation", sorted({*self.relations.names, *names}), self.relations.labels)
        return self.under_names(self.entities, relations)

    def under_names(self, entities: Names, relations: Names) -> "Dataset":
        """This data numbered anew, by names that include all it uses. Negatives may have been waiting for those."""
        entity_ids = entities.encode(self.entities.names)
        relation_ids = relations.encode(self.relations.names)
        changes: dict[str, Any] = {}
        for split in TRIPLE_FIELDS:
            changes[split] = _renumbered(getattr(self, split), entity_ids, relation_ids)
        for split, triples in self.waiting_negatives.items():
            ids = encode(triples, entities, relations)
            name = FIELD_OF_NEGATIVES[split]
            changes[name] = np.concatenate([changes[name], ids[(ids >= 0).all(axis=1)]])
        changes["held_together"] = [tuple(relation_ids[list(pair)].tolist()) for pair in self.held_together]
        changes["attributes"] = renumbered_attributes(self.attributes, self.entities, entities)
        return replace(self, entities=entities, relations=relations, **changes)

    def with_attributes(self, attributes: Attributes) -> "Dataset":
        """This data with more values of its entities. An entity's new values of an attribute replace its old ones."""
        return replace(self, attributes=merged_attributes(self.attributes, attributes))

    def without_attributes(self, names: Iterable[str]) -> "Dataset":
        """This data without the attributes of these names."""
        unwanted = set(names)
        return replace(self, attributes={name: kept for name, kept in self.attributes.items() if name not in unwanted})

    def with_fallback_labels(self, other: "Dataset") -> "Dataset":
        """Entities that have no label here take the one that they have in `other`."""
        if not other.entities.labels:
            return self
        return self.with_labels({**other.entities.labels, **self.entities.labels})

    def holders(self, facts: np.ndarray) -> list[str | None]:
        """For each fact: "graph" if the graph states it, else the split that holds it, "negatives" or None."""
        holders: list[str | None] = [None] * len(facts)
        for row in np.flatnonzero(self.known_false.holds(facts)):
            holders[row] = "negatives"
        is_walked = self.graph.stated.holds(facts)
        for row in np.flatnonzero(is_walked):
            holders[row] = "graph"
        held_out = np.flatnonzero(self.known.holds(facts) & ~is_walked)
        if len(held_out):
            for row, is_valid in zip(held_out, self.graph_of("valid").holds(facts[held_out]), strict=True):
                holders[row] = "valid" if is_valid else "test"
        return holders

    def trains_on(self, other: "Dataset", facts: np.ndarray) -> np.ndarray:
        """Which `facts`, in the ids of `other` data with the same relations, a model of this data was trained on."""
        if other.entities is self.entities:
            return self.train_graph.stated.holds(facts) & ~self.graph_of("added").holds(facts)
        own_ids = self.entities.encode(other.entities.names)
        own_facts = np.stack([own_ids[facts[:, 0]], facts[:, 1], own_ids[facts[:, 2]]], axis=1)
        is_known = (own_facts >= 0).all(axis=1)
        return is_known & self.trains_on(self, own_facts.clip(min=0))

    def under_relations(self, relations: Names) -> "Dataset":
        """This data as a model with these relations sees it: matched by name or label, the others left out."""
        bearers = map(relations.bearers, self.relations.names)
        ids = np.array([found[0] if len(found) == 1 else -1 for found in bearers], np.int64)
        if len(ids) and (ids < 0).all():
            raise InputError(f"The data has none of the model's relations, such as {relations[0]!r}.")
        unknown = [repr(self.relations[index]) for index in np.flatnonzero(ids < 0)]
        if unknown:
            log.warning(
                "Ignoring %s that the model does not know: %s",
                counted(len(unknown), "relation"),
                listed(unknown, _MOST_LISTED),
            )

        def translate(facts: np.ndarray) -> np.ndarray:
            facts = np.stack([facts[:, 0], ids[facts[:, 1]], facts[:, 2]], axis=1)
            return facts[facts[:, 1] >= 0]

        relations = Names(relations.kind, relations.names, {**relations.labels, **self.relations.labels})
        train, valid, test = map(translate, (self.train, self.valid, self.test))
        negatives, test_negatives = map(translate, (self.negatives, self.test_negatives))
        data = Dataset(self.entities, relations, train, valid, test, self.walked, negatives, test_negatives)
        data = replace(data, train_negatives=translate(self.train_negatives))
        return data.with_attributes(self.attributes)

    def held_out(self, split: str, relations: np.ndarray) -> np.ndarray:
        """The facts of a split to measure on: those of the given relations that training does not hold too."""
        facts = getattr(self, split)
        facts = facts[np.isin(facts[:, 1], relations)]
        leaked = self.trains_on(self, facts)
        if leaked.any():
            log.warning("Not measuring on %s that the training split holds too", counted(leaked.sum(), f"{split} fact"))
        return facts[~leaked]


def with_extra_facts(data: Dataset, triples: Sequence[Sequence[str]]) -> Dataset:
    """Return the data with these `triples` among its training facts. Their entities and relations may be new."""
    if not triples:
        return data
    named = [(head, relation, tail) for head, relation, tail in triples]
    heads, relations, tails = zip(*named, strict=True)
    data = data.with_entities(heads + tails).with_relations(relations)
    facts = encode(named, data.entities, data.relations)
    return replace(data, train=distinct_facts(np.concatenate([data.train, facts])))
