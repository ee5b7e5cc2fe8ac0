"""`Dataset`: the train, validation and test facts of a graph, with one numbering of entities and relations."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nsrules.data.attributes.cells import ParseResult
from nsrules.data.reader import listed
from nsrules.data.splits.holdout import hold_out, mirrors
from nsrules.data.tables.name_encoder import NameEncoder, used_codes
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
_MAX_LISTED = 10  # names in one warning


def _no_facts() -> np.ndarray:
    return np.empty((0, 3), np.int64)


def _number_by_name(parts: list[np.ndarray], names: list[str]) -> tuple[list[str], np.ndarray]:
    """Return the sorted names of the codes in `parts`, and each code's index among them (-1 if it is unused)."""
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
    # The splits that together are the user's graph. They include any that nsrules held out of it.
    walked: tuple[str, ...] = ("train",)
    negatives: np.ndarray = field(default_factory=_no_facts)  # the validation negatives whose names all have ids
    test_negatives: np.ndarray = field(default_factory=_no_facts)  # the same for the test split
    dropped: Mapping[str, int] = field(default_factory=dict)  # the number of items that reading dropped, by reason
    # The role of each input column and file, or None if it was ignored.
    columns: Mapping[str, str | None] = field(default_factory=dict)
    files: Mapping[str, str | None] = field(default_factory=dict)
    # For each of NEGATIVE_SPLITS, every triple that was read as false, even if its entities occur in no fact.
    # The dataset of a saved or updated model keeps only its `waiting_negatives` here.
    false_triples: Mapping[str, list[Triple]] = field(default_factory=dict)
    # Pairs of inverse relations whose facts were held out together.
    held_together: list[tuple[int, int]] = field(default_factory=list)
    attributes: Attributes = field(default_factory=dict)  # shared by all splits
    train_negatives: np.ndarray = field(default_factory=_no_facts)  # the negatives used in training
    excluded: tuple[str, ...] = ()  # the names of the relations that no rule may use
    # The facts that updates have added to `train`. A held-out fact that is added also stays in its original split.
    added: np.ndarray = field(default_factory=_no_facts)
    # How each attribute was parsed. The raw cells are kept, so that they can be parsed again with a model's types.
    attribute_results: tuple[ParseResult, ...] = field(default=(), repr=False)
    name: str | None = None  # of the file, folder or data set that was read, without the folders above it
    _graphs: dict[tuple[str, ...], Graph] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_splits(cls, splits: Mapping[str, list[Triple]], labels: Mapping[str, str] | None = None) -> "Dataset":
        """Build a dataset from lists of triples under the keys "train", "valid", "test", "valid_negatives" and so on.

        `labels` maps names to display labels.
        """
        encoder = NameEncoder()
        return cls.from_codes({split: encoder.encode(triples) for split, triples in splits.items()}, encoder, labels)

    @classmethod
    def from_codes(
        cls, splits: Mapping[str, np.ndarray], encoder: NameEncoder, labels: Mapping[str, str] | None
    ) -> "Dataset":
        """Build a dataset from encoded triples. Ids follow the sorted names, so the order of facts does not matter."""
        names = list(encoder.codes)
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
            false_triples={split: encoder.decode(splits[split]) for split in NEGATIVE_SPLITS if split in splits},
        )

    @classmethod
    def of_graph(cls, graph: Graph) -> "Dataset":
        """Return a dataset whose training split holds the facts of `graph`."""
        return cls(graph.entities, graph.relations, graph.facts, _no_facts(), _no_facts(), attributes=graph.attributes)

    def graph_of(self, *splits: str) -> Graph:
        """Return the graph of the union of the named splits. The result is cached."""
        filled = tuple(split for split in splits if len(getattr(self, split)))
        key = filled or splits[:1]
        if key not in self._graphs:
            parts = [getattr(self, split) for split in key]
            facts = np.concatenate(parts) if len(parts) > 1 else parts[0]
            self._graphs[key] = Graph(self.entities, self.relations, facts, self.attributes)
        return self._graphs[key]

    def _to_walk(self, *splits: str) -> Graph:
        """Return the graph of these splits, without the edges of the excluded relations."""
        stated = self.graph_of(*splits)
        if not self.excluded:
            return stated
        relations = [self.relations.ids[name] for name in self.excluded]
        return stated.derived("without the excluded", lambda: stated.excluding(relations))

    @property
    def train_graph(self) -> Graph:
        """The graph that training and evaluation use."""
        return self._to_walk("train")

    @property
    def known(self) -> Graph:
        """The facts of every split."""
        return self.graph_of(*SPLITS)

    @property
    def graph(self) -> Graph:
        """The graph that answers queries: all the facts of the user's graph, except those of excluded relations."""
        return self._to_walk(*self.walked)

    @property
    def known_false(self) -> Graph:
        """The negatives of every split."""
        return self.graph_of("train_negatives", "negatives", "test_negatives")

    @property
    def waiting_negatives(self) -> dict[str, list[Triple]]:
        """For each split, the false triples with an unknown name. They become negatives once that name is added."""
        waiting = {}
        for split, triples in self.false_triples.items():
            lacks_a_name = (encode(triples, self.entities, self.relations) < 0).any(axis=1)
            if lacks_a_name.any():
                waiting[split] = sorted({triples[row] for row in np.flatnonzero(lacks_a_name)})
        return waiting

    def excluding(self, names: Iterable[str]) -> "Dataset":
        """Return a copy in which exactly these relations, given by name or label, are excluded from rules."""
        ids = sorted({self.relations.find(name) for name in names})
        excluded = tuple(self.relations[relation] for relation in ids)
        return self if excluded == self.excluded else replace(self, excluded=excluded)

    def with_negatives_of(self, other: "Dataset") -> "Dataset":
        """Return a copy with the negatives of `other` added. Both datasets must have the same relations."""
        heads, relations, tails = other.known_false.facts.T
        waiting = [encode(some, self.entities, self.relations) for some in other.waiting_negatives.values()]
        if not len(heads) and not waiting:
            return self
        own_ids = self.entities.encode(other.entities.names)
        triples = np.concatenate([np.column_stack([own_ids[heads], relations, own_ids[tails]]), *waiting])
        has_names = (triples >= 0).all(axis=1)
        return replace(self, train_negatives=np.concatenate([self.train_negatives, triples[has_names]]))

    def with_held_out(self, relations: np.ndarray | None = None) -> "Dataset":
        """If there is no validation split, return a copy with the missing splits held out of the training facts.

        If `relations` is given, only facts of those relations and their mirror facts are held out.
        """
        if len(self.valid):
            return self
        graph = Graph(self.entities, self.relations, self.train)  # not cached, since its indexes can be large
        pairs = mirrors(graph)
        train, valid, test = hold_out(graph, pairs, relations)
        if len(self.test):  # the user's test split stays, so the facts drawn for testing go back to training
            train = distinct_facts(np.concatenate([train, test]))
            return replace(self, train=train, valid=valid, walked=("train", "valid"), held_together=pairs)
        return replace(self, train=train, valid=valid, test=test, walked=SPLITS, held_together=pairs)

    def with_labels(self, labels: Mapping[str, str]) -> "Dataset":
        """Return a copy with these labels, keyed by name. They override existing labels."""

        def labelled(names: Names) -> Names:
            return Names(names.kind, names.names, {**names.labels, **labels})

        attributes = labelled_attributes(self.attributes, labels)
        return replace(
            self, entities=labelled(self.entities), relations=labelled(self.relations), attributes=attributes
        )

    def with_entities(self, names: Iterable[str]) -> "Dataset":
        """Return a copy with these entities added, with or without facts. Ids still follow the sorted names."""
        new = [name for name in dict.fromkeys(names) if name not in self.entities.ids]
        if not new:
            return self
        entities = Names("entity", sorted(self.entities.names + new), self.entities.labels)
        return self.under_names(entities, self.relations)

    def with_relations(self, names: Iterable[str]) -> "Dataset":
        """Return a copy with these relations added, with or without facts. Ids still follow the sorted names."""
        relations = Names("relation", sorted({*self.relations.names, *names}), self.relations.labels)
        return self.under_names(self.entities, relations)

    def under_names(self, entities: Names, relations: Names) -> "Dataset":
        """Return a copy renumbered by these names, which must include all those in use.

        Any `waiting_negatives` whose names are now known become negatives.
        """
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
        """Return a copy with these values added. An entity's new values of an attribute replace its old ones."""
        return replace(self, attributes=merged_attributes(self.attributes, attributes))

    def without_attributes(self, names: Iterable[str]) -> "Dataset":
        """Return a copy without the named attributes."""
        unwanted = set(names)
        return replace(self, attributes={name: kept for name, kept in self.attributes.items() if name not in unwanted})

    def with_fallback_labels(self, other: "Dataset") -> "Dataset":
        """Return a copy in which entities without a label take their label from `other`."""
        if not other.entities.labels:
            return self
        return self.with_labels({**other.entities.labels, **self.entities.labels})

    def holders(self, facts: np.ndarray) -> list[str | None]:
        """Return where each fact occurs: "graph" if it is stated, otherwise "valid", "test", "negatives" or None."""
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
        """Return a mask of the `facts` that a model of this dataset was trained on.

        `facts` uses the ids of `other`, which must have the same relations.
        """
        if other.entities is self.entities:
            return self.train_graph.stated.holds(facts) & ~self.graph_of("added").holds(facts)
        own_ids = self.entities.encode(other.entities.names)
        own_facts = np.stack([own_ids[facts[:, 0]], facts[:, 1], own_ids[facts[:, 2]]], axis=1)
        is_known = (own_facts >= 0).all(axis=1)
        return is_known & self.trains_on(self, own_facts.clip(min=0))

    def under_relations(self, relations: Names) -> "Dataset":
        """Return a copy that uses a model's `relations`, matched by name or label. Other relations are dropped."""
        bearers = map(relations.matching_ids, self.relations.names)
        ids = np.array([found[0] if len(found) == 1 else -1 for found in bearers], np.int64)
        if len(ids) and (ids < 0).all():
            raise InputError(f"The data has none of the model's relations, such as {relations[0]!r}.")
        unknown = [repr(self.relations[index]) for index in np.flatnonzero(ids < 0)]
        if unknown:
            log.warning(
                "Ignoring %s that the model does not know: %s",
                counted(len(unknown), "relation"),
                listed(unknown, _MAX_LISTED),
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
        """Return the facts of `split` to evaluate on: those of `relations` that are not also training facts."""
        facts = getattr(self, split)
        facts = facts[np.isin(facts[:, 1], relations)]
        leaked = self.trains_on(self, facts)
        if leaked.any():
            log.warning("Not measuring on %s that the training split holds too", counted(leaked.sum(), f"{split} fact"))
        return facts[~leaked]


def with_extra_facts(data: Dataset, triples: Sequence[Sequence[str]]) -> Dataset:
    """Return the dataset with `triples` added to its training facts. Their entities and relations may be new."""
    if not triples:
        return data
    named = [(head, relation, tail) for head, relation, tail in triples]
    heads, relations, tails = zip(*named, strict=True)
    data = data.with_entities(heads + tails).with_relations(relations)
    facts = encode(named, data.entities, data.relations)
    return replace(data, train=distinct_facts(np.concatenate([data.train, facts])))
