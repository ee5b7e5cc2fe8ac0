"""The result of an update, and how it is printed."""

from dataclasses import dataclass, field
from typing import NamedTuple

from nsrules.rules.listing import percent
from nsrules.util.display import Result, abridged, counted, printable, table

MAX_NAMED = 10  # entities that a summary or warning names


@dataclass(frozen=True, repr=False)
class ChangedRule(Result):
    """A rule that the user removed or added. Its statistics are from the version of the model that has it."""

    id: str
    relation: str
    rule: str
    weight: float  # of its family; 0 for an added rule to which the refit gave no weight
    share: float  # of its relation's evidence
    support: int
    predictions: int
    confidence: float
    shown: str = field(repr=False)  # with labels

    def __str__(self) -> str:
        return f"{self.id}  {printable(self.shown)}"


@dataclass(frozen=True, repr=False)
class ValidationChange(Result):
    """The validation MRR before and after the rules changed. Neither uses facts that updates added."""

    before: float
    after: float
    queries: int
    by_relation: dict[str, dict[str, float]]  # the same three numbers for each refitted relation with validation facts
    labels: dict[str, str] = field(repr=False)

    def __str__(self) -> str:
        rows = []
        for name, figures in self.by_relation.items():
            shares = [f"{figures[key]:.3f}" for key in ("before", "after")]
            rows.append([*shares, f"{figures['queries']:,}", self.labels[name]])
        line = f"Validation MRR was {self.before:.3f} and is {self.after:.3f}"
        if not rows:
            return f"{line}. No validation fact has a relation that was refitted."
        return f"{line}\n" + table(["was", "is", "queries", "relation"], rows, ">>><", indent="  ")


class RuleChanges(NamedTuple):
    """What happened to the rules that the user named."""

    removed: list[ChangedRule]
    added: list[ChangedRule]
    without_weight: list[ChangedRule]
    validated: ValidationChange | None


@dataclass(frozen=True, repr=False)
class Update(Result):
    """The changes of one update. docs/user/updating.md gives the meaning of each field."""

    facts: int
    entities: int
    facts_added: int
    facts_already_stated: int
    facts_no_longer_held_out: int
    facts_no_longer_negatives: int
    facts_removed: int
    facts_not_found: int
    negatives_added: int
    negatives_removed: int
    negatives_with_unknown_names: int
    unknown_relations: dict[str, int]
    entities_added: int
    entities_removed: int
    new_entities: list[str]  # the first few
    attributes_changed: list[str]
    labels_changed: int
    rules_removed: list[ChangedRule]
    rules_added: list[ChangedRule]
    rules_without_weight: list[ChangedRule]
    valid_mrr: ValidationChange | None  # set if rules were refitted and there are validation facts

    def _fact_lines(self) -> list[str]:
        lines = []
        if self.facts_added or self.facts_already_stated:
            lines.append(f"Added {counted(self.facts_added, 'fact')}")
        for count, note in (
            (self.facts_already_stated, "in the graph already"),
            (self.facts_no_longer_held_out, "held out for `evaluate`, and now used in answers too"),
            (self.facts_no_longer_negatives, "no longer known to be false"),
        ):
            if count:
                lines.append(f"  {counted(count, 'fact is', 'facts are')} {note}")
        if self.facts_removed or self.facts_not_found:
            lines.append(f"Removed {counted(self.facts_removed, 'fact')}")
        if self.facts_not_found:
            lines.append(f"  {counted(self.facts_not_found, 'fact was', 'facts were')} not in the graph")
        if self.negatives_removed:
            lines.append(f"Removed {counted(self.negatives_removed, 'triple')} known to be false")
        if self.negatives_added:
            lines.append(f"Added {counted(self.negatives_added, 'triple')} known to be false")
        if self.negatives_with_unknown_names:
            kept = counted(self.negatives_with_unknown_names, "false triple")
            lines.append(f"Kept {kept} with an unknown name, for when that entity is added")
        if self.unknown_relations:
            left_out = counted(sum(self.unknown_relations.values()), "fact")
            names = abridged([repr(name) for name in self.unknown_relations])
            lines.append(f"Left out {left_out}, since a new relation needs `nsrules learn`: {names}")
        return lines

    def _entity_lines(self) -> list[str]:
        lines = []
        if self.entities_added:
            names = ", ".join(map(repr, self.new_entities))
            if self.entities_added > len(self.new_entities):
                names += ", …"
            lines.append(f"Added {counted(self.entities_added, 'entity', 'entities')}: {names}")
        if self.entities_removed:
            lines.append(f"Removed {counted(self.entities_removed, 'entity', 'entities')} with no fact left")
        if self.attributes_changed:
            lines.append(f"Changed the values of {abridged([repr(name) for name in self.attributes_changed])}")
        if self.labels_changed:
            lines.append(f"Changed {counted(self.labels_changed, 'label')}")
        return lines

    def _rule_lines(self) -> list[str]:
        lines = [f"Removed the rule {rule}" for rule in self.rules_removed]
        for rule in self.rules_added:
            lines += [f"Added the rule {rule}", f"  {_effect(rule)} {_counts(rule)}"]
        for rule in self.rules_without_weight:
            lines += [f"Left out the rule {rule}", f"  It earned no weight beside the others. {_counts(rule)}"]
        if self.valid_mrr:
            lines.append(str(self.valid_mrr))
        elif lines:
            lines.append("There are no validation facts to measure the change on.")
        return lines

    def __str__(self) -> str:
        lines = self._fact_lines() + self._entity_lines()
        if lines:
            entities = counted(self.entities, "entity", "entities")
            lines.append(f"The graph has {counted(self.facts, 'fact')} and {entities}")
        return "\n".join(lines + self._rule_lines()) or "Nothing has changed"


def _effect(rule: ChangedRule) -> str:
    if rule.weight < 0:  # a good exception matches no stated fact, so it has no share in their evidence
        return f"Its family has the weight {rule.weight:.3g}."
    return f"It has {percent(rule.share)} of its relation's evidence."


def _counts(rule: ChangedRule) -> str:
    return f"Its body holds for {counted(rule.predictions, 'pair')}, of which the graph states {rule.support:,}."
