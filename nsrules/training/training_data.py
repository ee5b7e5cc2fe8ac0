"""The data that a run learns from: its graph, its relations, its training queries and its validation facts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nsrules.data import Dataset
from nsrules.data.attributes.preparation import prepare_attributes, without_attributes
from nsrules.data.splits.holdout import fold_numbers, mirrors
from nsrules.errors import InputError
from nsrules.evaluation import fixed_sample, is_class_relation
from nsrules.graph import Graph, distinct_facts
from nsrules.graph.steps import facts_of
from nsrules.training.batches import Hiding, TrainingQueries
from nsrules.training.costs import BYTES_PER_FACT
from nsrules.util import memory
from nsrules.util.display import counted
from nsrules.util.progress import log

_MIN_FACTS_TO_CHOOSE = 20  # with fewer validation facts than this, a choice between models would be noise
MANY_FACTS = 25_000
MAX_RELATIONS = 20_000  # per run; Wikidata has about 13,000
_MAX_NEGATIVES_PER_FACT = 4  # so that generated negatives do not dominate the training time
_FEW_LABELS = 1000  # up to this many, a tenth is too few to measure on, and too many to spare


@dataclass(frozen=True, eq=False)
class TrainingData:
    """A dataset with its held-out splits, and the relations to learn from it."""

    dataset: Dataset
    relations: np.ndarray
    cross_validates: bool = False  # whether `folds` take the place of validation facts

    @property
    def graph(self) -> Graph:
        """The graph that training walks."""
        return self.dataset.train_graph

    def excluding(self, names: tuple[str, ...]) -> "TrainingData":
        """Return this data with the named relations removed from the graph that is walked. They can still be learned.

        `names` may also name attributes, which are dropped.
        """
        dataset, relation_names = without_attributes(self.dataset, names)
        dataset = dataset.excluding(relation_names)
        if dataset is self.dataset:
            return self
        if not dataset.train_graph.fact_count and not dataset.attributes:
            raise InputError("Every relation that has training facts is excluded, so a rule would have nothing to use.")
        return replace(self, dataset=dataset)

    def folds(self, count: int) -> Iterator["TrainingData"]:
        """Yield the data `count` times, each with other training facts of the relations to learn as its test split."""
        graph = self.graph.stated
        pairs = mirrors(graph)
        numbers = fold_numbers(graph, pairs, self.relations, count)
        for fold in range(count):
            train, test = graph.facts[numbers != fold], graph.facts[numbers == fold]
            yield TrainingData(replace(self.dataset, train=train, test=test, held_together=pairs), self.relations)

    @cached_property
    def valid(self) -> np.ndarray:
        """[F, 3] The validation facts of the relations to learn."""
        return self.dataset.held_out("valid", self.relations)

    @cached_property
    def asked(self) -> np.ndarray:
        """[Q] The query relations, ascending: each relation to learn, and its inverse."""
        return np.sort(np.concatenate([self.relations, self.graph.inverse(self.relations)]))

    @cached_property
    def queries(self) -> TrainingQueries:
        """Both queries of each training fact of the relations to learn."""
        facts = self.graph.stated.facts
        is_wanted = np.isin(facts[:, 1], self.relations)
        if not is_wanted.all():  # otherwise a copy would only take memory
            facts = facts[is_wanted]
        return TrainingQueries(self.graph, facts)

    @cached_property
    def negatives(self) -> Graph:
        """The negatives to learn from: those of the training split, except any that are also given as facts."""
        given = self.dataset.graph_of("train_negatives")
        parts = [given.facts[:0]]
        for relation in np.intersect1d(self.relations, given.facts[:, 1]).tolist():
            triples = facts_of(given, relation)
            triples = triples[~self.dataset.known.holds(triples)]
            parts.append(fixed_sample(triples, _MAX_NEGATIVES_PER_FACT * self.queries.counts[relation]))
        return Graph(given.entities, given.relations, np.concatenate(parts))

    @cached_property
    def queries_with_negatives(self) -> TrainingQueries:
        """`queries`, and both queries of each of the `negatives`."""
        if not self.negatives.fact_count:
            return self.queries
        return TrainingQueries(self.graph, np.concatenate([self.queries.facts, self.negatives.facts]))

    @cached_property
    def hiding(self) -> Hiding:
        """The facts that a training query hides, so that it resembles a held-out query."""
        return Hiding.like(self.graph, self.valid, self.dataset.held_together)

    @property
    def has_few_facts(self) -> bool:
        """Whether there are so few facts to learn from that overfitting is the main danger."""
        return len(self.queries.facts) < MANY_FACTS

    @property
    def can_choose(self) -> bool:
        """Whether there are enough validation facts to choose between two models."""
        return len(self.valid) >= _MIN_FACTS_TO_CHOOSE

    def steps_per_epoch(self, batch_size: int) -> int:
        """Count the batches of one pass over the training queries."""
        return math.ceil(len(self.queries_with_negatives) / batch_size)

    def walkable(self, head_only: tuple[str, ...]) -> np.ndarray:
        """[2R] Mark the operators that a body may use: all but those of the excluded relations and of `head_only`."""
        barred = [self.graph.relations.find(name) for name in (*self.dataset.excluded, *head_only)]
        relation_of_operator = np.arange(self.graph.stay) % len(self.graph.relations)
        return ~np.isin(relation_of_operator, barred)


def _has_few_labels(dataset: Dataset, relations: np.ndarray) -> bool:
    """Tell whether all the `relations` sort their heads into classes, with few training and validation facts."""
    labels = np.concatenate([facts[np.isin(facts[:, 1], relations)] for facts in (dataset.train, dataset.valid)])
    if len(labels) > _FEW_LABELS or np.isin(dataset.negatives[:, 1], relations).any():  # those need validation facts
        return False
    return all(is_class_relation(labels[labels[:, 1] == relation]) for relation in relations.tolist())


def _training_on_all_labels(dataset: Dataset, relations: np.ndarray) -> Dataset:
    """Move the validation facts of the `relations` to the training split. Any that are test facts too stay out."""
    is_label = np.isin(dataset.valid[:, 1], relations)
    is_moved = is_label & ~dataset.graph_of("test").holds(dataset.valid)
    train = distinct_facts(np.concatenate([dataset.train, dataset.valid[is_moved]]))
    pairs = mirrors(Graph(dataset.entities, dataset.relations, train))
    return replace(dataset, train=train, valid=dataset.valid[~is_label], held_together=pairs)


def _with_held_out(dataset: Dataset, relations: np.ndarray | None) -> Dataset:
    """Hold out facts of the `relations`, or of all, unless the dataset has splits or cannot spare any."""
    split = dataset.with_held_out(relations)
    can_spare_facts = len(split.train) > 0 if relations is None else np.isin(relations, split.train[:, 1]).all()
    too_few_to_validate = len(dataset.test) > 0 and len(split.valid) < _MIN_FACTS_TO_CHOOSE
    return split if can_spare_facts and not too_few_to_validate else dataset


def prepare(dataset: Dataset, relation_names: tuple[str, ...], may_cross_validate: bool = False) -> TrainingData:
    """Prepare to learn the named relations, or all if none is named. Hold out facts if the dataset has no splits.

    With `may_cross_validate`, a classification with few labels instead trains on all but those of a test split.
    """
    if (len(relation_names) or len(dataset.relations)) > MAX_RELATIONS:
        raise InputError(
            f"The data has {len(dataset.relations):,} relations, and one run learns at most {MAX_RELATIONS:,}. "
            "If the wrong column was read as the relation, set --columns. Otherwise choose some with --relation."
        )
    dataset = prepare_attributes(dataset, relation_names)
    memory.require(BYTES_PER_FACT * len(dataset.train), f"Learning from {len(dataset.train):,} facts")
    if relation_names:
        relations = np.unique([dataset.relations.find(name) for name in relation_names])
        untrained = np.setdiff1d(relations, dataset.train[:, 1])
        if len(untrained):
            raise InputError(f"The training split has no fact of {dataset.relations[untrained[0]]!r} to learn from.")
    else:
        relations = np.arange(len(dataset.relations))

    cross_validates = may_cross_validate and _has_few_labels(dataset, relations)
    if cross_validates:
        split = _training_on_all_labels(dataset, relations)
    else:
        split = _with_held_out(dataset, relations if relation_names else None)
    log.info(
        "Read %s, %s and %s: %s to train, %s to validate, %s to test",
        counted(split.known.fact_count, "fact"),
        counted(len(split.entities), "entity", "entities"),
        counted(len(split.relations), "relation"),
        f"{len(split.train):,}",
        f"{len(split.valid):,}",
        f"{len(split.test):,}",
    )
    data = TrainingData(split, relations, cross_validates)
    if data.negatives.fact_count:
        log.info("Also learning from %s known to be false", counted(data.negatives.fact_count, "triple"))
    return data
