"""Warnings that predictions ignore some facts that the user gave, each with the `update` call that adds them."""

from dataclasses import dataclass, field

import numpy as np

from nsrules.data import Dataset
from nsrules.data.dataset import SPLITS
from nsrules.util.display import counted
from nsrules.util.progress import log


@dataclass
class Reminders:
    """Logs each warning once. The default advice is Python code, which the command line replaces with commands."""

    to_add_held_out: str = "model = model.update(add_held_out=True)"
    to_add_data: str = "model = model.update(add_facts=data)"
    _logged: set[str] = field(default_factory=set)

    def _warn_once(self, text: str) -> None:
        if text not in self._logged:
            self._logged.add(text)
            log.warning("%s", text)

    def about_own(self, own: Dataset) -> None:
        """Warn if the model's own data has held-out facts that predictions do not use."""
        if unused := _unused_splits(own):
            self._warn_once(f"Answers do not use {unused}. To use them too:\n  {self.to_add_held_out}")

    def about_other(self, own: Dataset, other: Dataset) -> None:
        """Warn if the `other` data has unused held-out facts, or lacks most of the model's `own` graph."""
        sentences = []
        fact_count = own.graph.stated.fact_count
        lacking = fact_count - _shared_facts(own, other)
        if 2 * lacking > fact_count:
            sentences.append(f"The data replaces the model's graph, and lacks {lacking:,} of its {fact_count:,} facts.")
        if unused := _unused_splits(other):
            sentences.append(f"Answers do not use {unused}.")
        if sentences:
            self._warn_once(f"{' '.join(sentences)} To add all its facts to the model's graph:\n  {self.to_add_data}")


def _unused_splits(data: Dataset) -> str | None:
    """Describe the held-out facts that predictions do not use, or return None if there are none."""
    splits = [split for split in SPLITS if split not in data.walked and len(getattr(data, split))]
    if not splits:
        return None
    held_out = np.concatenate([getattr(data, split) for split in splits])
    count = int(np.count_nonzero(~data.graph.stated.holds(held_out)))
    return f"the {counted(count, 'fact')} of {' and '.join(splits)}" if count else None


def _shared_facts(own: Dataset, other: Dataset) -> int:
    """Count the facts of the model's graph that are also in the graph of `other`, which has the same relations."""
    heads, relations, tails = other.graph.stated.facts.T
    ids = own.entities.encode(other.entities.names)
    facts = np.column_stack([ids[heads], relations, ids[tails]])
    return int(np.count_nonzero(own.graph.stated.holds(facts[(facts >= 0).all(axis=1)])))
