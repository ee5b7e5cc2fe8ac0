"""Attributes that repeat a relation, and so would give its held-out facts away."""

import numpy as np

from nsrules.data.attributes.classes import holds_classes
from nsrules.data.dataset import Dataset
from nsrules.graph.attributes import Attribute
from nsrules.graph.steps import facts_of
from nsrules.util.progress import log

# Values and tails that hardly repeat correspond one to one by chance.
_LEAST_ENTITIES_PER_CODE = 3  # on average, apart from the commonest code
_LEAST_ENTITIES = 10  # apart from those with the commonest code


def _set_ids(owners: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the different owners [O], and for each a number that it shares with those that have the same members."""
    distinct, owner_ids = np.unique(owners, return_inverse=True)
    _, member_ids = np.unique(members, return_inverse=True)
    hashes = np.random.default_rng(0).integers(2**64, size=len(members), dtype=np.uint64)
    sums = np.zeros(len(distinct), np.uint64)
    np.add.at(sums, owner_ids, hashes[member_ids])
    return distinct, np.unique(sums, return_inverse=True)[1]


class _Answers:
    """The answers to the Q queries (entity, operator) of the relations to learn, from either side."""

    def __init__(self, dataset: Dataset, relations: list[int]) -> None:
        graph = dataset.known
        self.entity_count = len(graph.entities)
        self.relation_count = len(graph.relations)
        is_learned = np.isin(graph.operators % self.relation_count, relations)
        sources, operators, targets = (
            column[is_learned].astype(np.int64) for column in (graph.sources, graph.operators, graph.targets)
        )
        queries, self.answer_ids = _set_ids(sources * graph.stay + operators, operators * self.entity_count + targets)
        self.sources, self.operators = np.divmod(queries, graph.stay)

    def relation_coded_by(self, attribute: Attribute) -> int | None:
        """Find a relation whose answers correspond one to one with the values, over all entities that have both."""
        entities, value_ids = _set_ids(attribute.entities, attribute.values)
        value_of = np.full(self.entity_count, -1)
        value_of[entities] = value_ids
        has_value = value_of[self.sources] >= 0
        operators = self.operators[has_value]
        answers = self.answer_ids[has_value]
        values = value_of[self.sources[has_value]]

        _, firsts, sizes = np.unique(answers * len(entities) + values, return_index=True, return_counts=True)
        for operator in np.unique(operators[firsts]).tolist():
            is_own = operators[firsts] == operator
            pairs = firsts[is_own]  # a query for each different (answer, value)
            rarer_sizes = np.sort(sizes[is_own])[:-1]
            repeats = rarer_sizes.sum() >= max(_LEAST_ENTITIES, _LEAST_ENTITIES_PER_CODE * len(rarer_sizes))
            if repeats and len(pairs) == len(np.unique(answers[pairs])) == len(np.unique(values[pairs])):
                return operator % self.relation_count
        return None


def _namesake(dataset: Dataset, name: str, learned: list[int]) -> int | None:
    """Find the relation of the same name, if the attribute gives classes to any of its heads.

    A number is of use beside a relation that is not learned, since rules can compare it.
    """
    attribute = dataset.attributes[name]
    for relation in range(len(dataset.relations)) if attribute.kind == "category" else learned:
        is_namesake = dataset.relations[relation].casefold() == name.casefold() and holds_classes(attribute)
        if is_namesake and np.isin(facts_of(dataset.known, relation)[:, 0], attribute.entities).any():
            return relation
    return None


def without_leaks(dataset: Dataset, learned: list[int]) -> Dataset:
    """Leave out each attribute that repeats a relation: by its name, or as a code for one of the `learned` ones."""
    answers = _Answers(dataset, learned)
    kept = {outcome.cells.attribute for outcome in dataset.attribute_outcomes if outcome.cells.declared.kind == "keep"}
    leaks = []
    for name, attribute in dataset.attributes.items():
        relation = _namesake(dataset, name, learned)
        if relation is None:
            relation = answers.relation_coded_by(attribute)
        if relation is not None and name not in kept:
            leaks.append(name)
            log.warning(
                "Leaving out the attribute %r: it repeats the relation %r, and would give its facts away. "
                "If it is known before those facts are, head its column %r",
                name,
                dataset.relations.shown(relation),
                f"{name}:keep",
            )
    return dataset.without_attributes(leaks) if leaks else dataset
