"""Drop attributes that duplicate a relation, since they would leak its held-out facts."""

import numpy as np

from nsrules.data.attributes.classes import holds_classes
from nsrules.data.dataset import Dataset
from nsrules.graph.attributes import Attribute
from nsrules.graph.steps import facts_of
from nsrules.util.progress import log

# Values and tails that rarely repeat can correspond one to one by coincidence, so require repeats.
_MIN_ENTITIES_PER_VALUE = 3  # on average, not counting the most frequent value
_MIN_ENTITIES = 10  # not counting those with the most frequent value


def _set_ids(keys: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Group `members` by `keys`. Return the distinct keys, and for each an id that is equal for equal groups."""
    distinct, key_ids = np.unique(keys, return_inverse=True)
    _, member_ids = np.unique(members, return_inverse=True)
    hashes = np.random.default_rng(0).integers(2**64, size=len(members), dtype=np.uint64)
    sums = np.zeros(len(distinct), np.uint64)
    np.add.at(sums, key_ids, hashes[member_ids])
    return distinct, np.unique(sums, return_inverse=True)[1]


class _Answers:
    """The answer sets of the Q queries (entity, operator) of the target relations, in both directions."""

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
            pairs = firsts[is_own]  # one query per distinct (answer, value)
            rarer_sizes = np.sort(sizes[is_own])[:-1]
            repeats = rarer_sizes.sum() >= max(_MIN_ENTITIES, _MIN_ENTITIES_PER_VALUE * len(rarer_sizes))
            if repeats and len(pairs) == len(np.unique(answers[pairs])) == len(np.unique(values[pairs])):
                return operator % self.relation_count
        return None


def _relation_of_same_name(dataset: Dataset, name: str, learned: list[int]) -> int | None:
    """Find a relation with the attribute's name, if the attribute gives a class to any of its heads.

    A numeric attribute is checked only against the `learned` relations. Otherwise it is useful, since rules can compare
    it.
    """
    attribute = dataset.attributes[name]
    for relation in range(len(dataset.relations)) if attribute.kind == "category" else learned:
        has_same_name = dataset.relations[relation].casefold() == name.casefold() and holds_classes(attribute)
        if has_same_name and np.isin(facts_of(dataset.known, relation)[:, 0], attribute.entities).any():
            return relation
    return None


def without_leaks(dataset: Dataset, learned: list[int]) -> Dataset:
    """Drop each attribute that duplicates a relation: by name, or as a recoding of one of the `learned` relations."""
    answers = _Answers(dataset, learned)
    kept = {result.cells.attribute for result in dataset.attribute_results if result.cells.declared.kind == "keep"}
    leaks = []
    for name, attribute in dataset.attributes.items():
        relation = _relation_of_same_name(dataset, name, learned)
        if relation is None:
            relation = answers.relation_coded_by(attribute)
        if relation is not None and name not in kept:
            leaks.append(name)
            log.warning(
                "Leaving out the attribute %r: it repeats the relation %r, and would give its facts away. "
                "If it is known before those facts are, name its column %r",
                name,
                dataset.relations.shown(relation),
                f"{name}:keep",
            )
    return dataset.without_attributes(leaks) if leaks else dataset
