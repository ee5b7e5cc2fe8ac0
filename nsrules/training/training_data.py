"""The data that a run learns from: its graph, its relations, its training queries and its validation facts."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nsrules.data import Dataset
from nsrules.data.attributes.preparation import prepare_attributes, without_attributes
from nsrules.errors import InputError
from nsrules.evaluation import fixed_sample, is_class_relation
from nsrules.graph import Graph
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


@dataclass(frozen=True, eq=False)
class TrainingData:
    """A dataset with its held-out splits, and the relations to learn from it."""

    dataset: Dataset
    relations: np.ndarray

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
        return TrainingData(dataset, self.relations)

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
    def only_classifies(self) -> bool:
        """Whether every relation to learn is a classification, which assigns its heads to a few classes."""
        return all(is_class_relation(facts_of(self.graph, relation)) for relation in self.relations.tolist())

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


def prepare(dataset: Dataset, relation_names: tuple[str, ...]) -> TrainingData:
    """Prepare to learn the named relations, or all if none is named. Hold out facts if the dataset has no splits."""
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
        split = dataset.with_held_out(relations)
        can_spare_facts = bool(np.isin(relations, split.train[:, 1]).all())
    else:
        relations = np.arange(len(dataset.relations))
        split = dataset.with_held_out(None)
        can_spare_facts = len(split.train) > 0

    too_few_to_validate = len(dataset.test) > 0 and len(split.valid) < _MIN_FACTS_TO_CHOOSE
    if too_few_to_validate or not can_spare_facts:
        split = dataset
    log.info(
        "Read %s, %s and %s: %s to train, %s to validate, %s to test",
        counted(split.known.fact_count, "fact"),
        counted(len(split.entities), "entity", "entities"),
        counted(len(split.relations), "relation"),
        f"{len(split.train):,}",
        f"{len(split.valid):,}",
        f"{len(split.test):,}",
    )
    data = TrainingData(split, relations)
    if data.negatives.fact_count:
        log.info("Also learning from %s known to be false", counted(data.negatives.fact_count, "triple"))
    return data
