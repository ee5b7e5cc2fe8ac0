"""Which of a model's fitted probabilities an update outdates."""

import numpy as np

from nsrules.data import Dataset

# A fit is a line through a sample of a relation's pairs, which a few more facts move less than another sample would.
_SHARE_THAT_OUTDATES = 0.1
_FEWEST_THAT_OUTDATE = 10


def _outdates(changed: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return changed >= np.maximum(_SHARE_THAT_OUTDATES * sizes, _FEWEST_THAT_OUTDATE)


def changed_by_relation(old: Dataset, new: Dataset, field: str) -> np.ndarray:
    """Return [R] true where a relation's triples in a `field`, such as "negatives", are not the same in both."""
    before = getattr(old, field).copy()
    before[:, ::2] = new.entities.encode(old.entities.names)[before[:, ::2]]  # −1 for an entity that has gone
    both = np.concatenate([np.unique(before, axis=0), np.unique(getattr(new, field), axis=0)])
    triples, counts = np.unique(both, axis=0, return_counts=True)
    return np.isin(np.arange(len(new.relations)), triples[counts == 1, 1])


def outdated_fits(data: Dataset, changed: np.ndarray) -> np.ndarray:
    """Return [R] true where a relation's facts, or the whole graph's, have changed too much for its fit.

    `changed` [R] counts the facts that have come and gone since each relation was fitted.
    """
    relations = np.concatenate([getattr(data, split)[:, 1] for split in data.walked])
    sizes = np.bincount(relations, minlength=len(data.relations))
    return _outdates(changed, sizes) | _outdates(changed.sum(), sizes.sum())
