"""Remarks for a user whose answers ignore facts that they gave, each with the way to add those facts."""

from dataclasses import dataclass, field

import numpy as np

from nsrules.data import Dataset
from nsrules.data.dataset import SPLITS
from nsrules.util.display import counted
from nsrules.util.progress import log


@dataclass
class Reminders:
    """Makes each remark once. The advice is for Python, and the command line puts its own in its place."""

    to_add_held_out: str = "model = model.update(add_held_out=True)"
    to_add_data: str = "model = model.update(add_facts=data)"
    _made: set[str] = field(default_factory=set)

    def _remark(self, text: str) -> None:
        if text not in self._made:
            self._made.add(text)
            log.warning("%s", text)

    def about_own(self, own: Dataset) -> None:
        """Remark on held-out facts in the model's own data."""
        if unused := _unused_splits(own):
            self._remark(f"Answers do not use {unused}. To use them too:\n  {self.to_add_held_out}")

    def about_other(self, own: Dataset, other: Dataset) -> None:
        """Remark on held-out facts in `other` data, and on a model's `own` graph that it mostly lacks."""
        sentences = []
        fact_count = own.graph.stated.fact_count
        lacking = fact_count - _shared_facts(own, other)
        if 2 * lacking > fact_count:
            sentences.append(f"The data replaces the model's graph, and lacks {lacking:,} of its {fact_count:,} facts.")
        if unused := _unused_splits(other):
            sentences.append(f"Answers do not use {unused}.")
        if sentences:
            self._remark(f"{' '.join(sentences)} To add all its facts to the model's graph:\n  {self.to_add_data}")


def _unused_splits(data: Dataset) -> str | None:
    """Describe the facts that the user gave and answers do not walk, if there are any."""
    splits = [split for split in SPLITS if split not in data.walked and len(getattr(data, split))]
    if not splits:
        return None
    held_out = np.concatenate([getattr(data, split) for split in splits])
    count = int(np.count_nonzero(~data.graph.stated.holds(held_out)))
    return f"the {counted(count, 'fact')} of {' and '.join(splits)}" if count else None


def _shared_facts(own: Dataset, other: Dataset) -> int:
    """Count the facts of the model's graph that `other` data, which has the same relations, walks too."""
    heads, relations, tails = other.graph.stated.facts.T
    ids = own.entities.encode(other.entities.names)
    facts = np.column_stack([ids[heads], relations, ids[tails]])
    return int(np.count_nonzero(own.graph.stated.holds(facts[(facts >= 0).all(axis=1)])))
