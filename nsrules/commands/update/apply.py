"""Applying an update: from a model and the requested changes to the updated model and a summary."""

import copy
import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nsrules.commands.update.facts import FactChanges, change_facts
from nsrules.commands.update.inputs import read_fact_input
from nsrules.commands.update.lookalikes import warn_of_lookalikes
from nsrules.commands.update.summary import MAX_NAMED, RuleChanges, Update
from nsrules.data import Dataset, load_data
from nsrules.data.attributes.preparation import without_attributes, without_predicted
from nsrules.data.dataset import FIELD_OF_NEGATIVES, SPLITS
from nsrules.errors import InputError, suggest
from nsrules.graph import Triple
from nsrules.graph.attributes import Attribute, renumbered_attributes
from nsrules.probability.calibration import without_fits
from nsrules.rules.listing import HornRule
from nsrules.settings import READING_OPTIONS
from nsrules.storage import UPDATES, Contents
from nsrules.util.display import abridged
from nsrules.util.progress import log

_CHANGED_SINCE_FIT = "facts_changed_since_fit"  # the record's key for the counts per relation
# A relation's probability fit is outdated once this many of its facts have changed. The fit is a regression on a sample
# of pairs, which a few changed facts move less than drawing another sample would.
_MIN_CHANGED_SHARE = 0.1
_MIN_CHANGED_FACTS = 10


@dataclass(frozen=True)
class UpdateRequest:
    """The changes that the user asks for. `Model.update` describes each field."""

    add_facts: Any = None
    remove_facts: Any = None
    add_held_out: bool = False
    attributes: Any = None
    names: Any = None
    add_rule: Sequence[str] = ()
    remove_rule: Sequence[str] = ()
    reading: Mapping[str, Any] = field(default_factory=dict)  # keywords of `load_data`

    @property
    def is_empty(self) -> bool:
        """Whether no change is asked for."""
        has_data = any(data is not None for data in (self.add_facts, self.remove_facts, self.attributes, self.names))
        return not (has_data or self.add_held_out or self.add_rule or self.remove_rule)


def _have_same_values(one: Attribute, other: Attribute) -> bool:
    same_numbers = np.array_equal(one.entities, other.entities) and np.array_equal(one.values, other.values)
    return same_numbers and one.categories == other.categories


def texts_of_rules(rules: Any) -> list[str]:
    """Convert one or more rules, each given as text or as an item of `Model.rules`, to a list of texts."""
    if rules is None:
        return []
    if isinstance(rules, str) or not isinstance(rules, Iterable):
        rules = [rules]
    texts = []
    for rule in rules:
        if isinstance(rule, HornRule):
            texts.append(f"exception: {rule.rule}" if rule.exception else rule.rule)
        elif isinstance(rule, str):
            texts.append(rule)
        else:
            raise InputError(f"Expected a rule as text, as its id or as an item of `rules`; got {rule!r:.200}.")
    return texts


def _changed_attributes(old: Dataset, new: Dataset) -> list[str]:
    """Return the names of the attributes that are new, or in which some entity's values have changed."""
    before = renumbered_attributes(old.attributes, old.entities, new.entities)
    after = new.attributes
    return [name for name in after if name not in before or not _have_same_values(before[name], after[name])]


def _changed_labels(old: Dataset, new: Dataset) -> int:
    """Count the entities and relations that are in both datasets and whose label has changed."""
    count = 0
    for before, after in ((old.entities, new.entities), (old.relations, new.relations)):
        count += sum(name in before.ids and before.labels.get(name) != label for name, label in after.labels.items())
    return count


def _warn_of_waiting(waiting: list[Triple], data: Dataset) -> None:
    """Warn of negatives with unknown names. If one is a typo, the triple that was meant would still be predicted."""
    names = dict.fromkeys(name for head, _, tail in waiting for name in (head, tail))
    unknown = [name for name in names if name not in data.entities.ids]
    if unknown:
        suggestion = suggest(unknown[0], [*data.entities.labels.values(), *data.entities.names])
        log.warning(
            "Rows marked false name what the graph lacks: %s.%s", abridged(list(map(repr, unknown))), suggestion
        )


def _fingerprint(data: Dataset) -> str:
    """Hash everything that an update can change in the data. Saving uses this to tell updates apart."""
    texts = [data.entities.names, data.entities.labels, data.relations.labels, data.waiting_negatives]
    digest = hashlib.sha256(ascii(texts).encode())
    for triples in (*SPLITS, *FIELD_OF_NEGATIVES.values()):
        digest.update(np.ascontiguousarray(getattr(data, triples), np.int64).tobytes())
    for attribute in data.attributes.values():
        digest.update(attribute.entities.tobytes() + attribute.values.tobytes() + ascii(attribute.categories).encode())
    return digest.hexdigest()[:16]


def _outdates(changed: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return changed >= np.maximum(_MIN_CHANGED_SHARE * sizes, _MIN_CHANGED_FACTS)


def _changed_by_relation(old: Dataset, new: Dataset, field: str) -> np.ndarray:
    """Return [R] whether each relation's triples in a `field`, such as "negatives", differ between the datasets."""
    before = getattr(old, field).copy()
    before[:, ::2] = new.entities.encode(old.entities.names)[before[:, ::2]]  # −1 for a removed entity
    both = np.concatenate([np.unique(before, axis=0), np.unique(getattr(new, field), axis=0)])
    triples, counts = np.unique(both, axis=0, return_counts=True)
    return np.isin(np.arange(len(new.relations)), triples[counts == 1, 1])


def _outdated_fits(data: Dataset, changed: np.ndarray) -> np.ndarray:
    """Return [R] whether each relation's facts, or the whole graph's, have changed too much to keep its fit.

    `changed` [R] counts the facts that have been added or removed since each relation was fitted.
    """
    relations = np.concatenate([getattr(data, split)[:, 1] for split in data.walked])
    sizes = np.bincount(relations, minlength=len(data.relations))
    return _outdates(changed, sizes) | _outdates(changed.sum(), sizes.sum())


def _on_new_data(contents: Contents, data: Dataset, changes: FactChanges, new_values: list[str]) -> Contents:
    """Give the model the changed data, and drop the metrics, rule counts and probability fits that are outdated.

    `new_values` names the attributes whose values have changed.
    """
    old = contents.data
    record = dict(contents.record)
    predictor = contents.predictor
    if new_values or changes.added or changes.removed or data.entities.names != old.entities.names:
        record.update(valid=None, test=None)
        predictor = predictor.on_changed_data(data)

    earlier = record.get(_CHANGED_SINCE_FIT, {})
    changed = changes.by_relation + [earlier.get(name, 0) for name in data.relations.names]
    is_outdated = _outdated_fits(data, changed) | _changed_by_relation(old, data, "train_negatives")
    if not set(new_values).isdisjoint(predictor.tested_attributes()):
        is_outdated[:] = True
    still_counted = np.flatnonzero((changed > 0) & ~is_outdated)
    record[_CHANGED_SINCE_FIT] = {data.relations[relation]: int(changed[relation]) for relation in still_counted}
    calibration = copy.deepcopy(contents.calibration)
    is_checked_outdated = any(_changed_by_relation(old, data, name).any() for name in ("valid", "negatives"))
    if is_outdated.any() or is_checked_outdated:
        calibration = without_fits(calibration, [data.relations[relation] for relation in np.flatnonzero(is_outdated)])
    return replace(contents, predictor=predictor, data=data, record=record, calibration=calibration)


def update(contents: Contents, request: UpdateRequest) -> tuple[Contents, Update]:
    """Return the updated model and a summary. The facts change first, so that any refit of rules uses them."""
    for name in request.reading:
        if name not in READING_OPTIONS:
            raise InputError(f"Unknown keyword {name!r}.{suggest(name, [*vars(request), *READING_OPTIONS])}")
    if request.is_empty:
        raise InputError("There is nothing to update. Name facts or rules to add or to remove, attributes or labels.")
    old = contents.data
    to_add = read_fact_input(request.add_facts, old, request.reading)
    to_remove = read_fact_input(request.remove_facts, old, request.reading)
    data, changes = change_facts(old, to_add, to_remove, request.add_held_out, contents.predictor.concluded_entities())
    data = load_data(data, request.names, attributes=request.attributes, encoding=request.reading.get("encoding"))
    data, _ = without_attributes(without_predicted(data, old), contents.settings.get("exclude", ()))

    has_values = request.attributes is not None or bool(to_add.attributes)
    attributes_changed = _changed_attributes(old, data) if has_values else []
    new_entities = [name for name in data.entities.names if name not in old.entities.ids]
    warn_of_lookalikes(new_entities, old.entities)
    _warn_of_waiting(changes.waiting, data)
    contents = _on_new_data(contents, data, changes, attributes_changed)
    rules = RuleChanges([], [], [], validated=None)
    if request.remove_rule or request.add_rule:
        from nsrules.commands.update.rules import change_rules  # slow to import, and only needed here

        contents, rules = change_rules(contents, request.remove_rule, request.add_rule)

    summary = Update(
        facts=data.graph.stated.fact_count,
        entities=len(data.entities),
        facts_added=changes.added,
        facts_already_stated=changes.already_stated,
        facts_no_longer_held_out=changes.no_longer_held_out,
        facts_no_longer_negatives=changes.no_longer_negatives,
        facts_removed=changes.removed,
        facts_not_found=changes.not_found + changes.negatives_not_found + sum(to_remove.unknown_relations.values()),
        negatives_added=changes.negatives_added,
        negatives_removed=changes.negatives_removed,
        negatives_with_unknown_names=len(changes.waiting),
        unknown_relations=dict(Counter(to_add.unknown_relations).most_common()),
        entities_added=len(new_entities),
        entities_removed=len(old.entities) + len(new_entities) - len(data.entities),
        new_entities=new_entities[:MAX_NAMED],
        attributes_changed=attributes_changed,
        labels_changed=_changed_labels(old, data),
        rules_removed=rules.removed,
        rules_added=rules.added,
        rules_without_weight=rules.without_weight,
        valid_mrr=rules.validated,
    )
    entry = {**summary.to_dict(), "data_sha256": _fingerprint(data)}
    record = {**contents.record, UPDATES: [*contents.record.get(UPDATES, []), entry]}
    return replace(contents, record=record), summary
