"""Plant false facts in a graph's training facts, and count how many of them `score` finds."""

from collections import Counter
from dataclasses import replace

import numpy as np

import nsrules
from nsrules.data import Dataset
from nsrules.graph import Triple, distinct_facts

_ERROR_RATE = 0.01  # planted facts per training fact, rounded up to a multiple of ten
_READ = 100  # how many of the first facts a curator reads


def _corrupted(data: Dataset, count: int, rng: np.random.Generator) -> np.ndarray:
    """Copy training facts with another tail. Half get any entity, and half get a tail of the same relation."""
    facts = rng.choice(data.train, count, replace=False)
    facts[::2, 2] = rng.integers(len(data.entities), size=len(facts[::2]))
    for fact in facts[1::2]:
        fact[2] = rng.choice(data.train[data.train[:, 1] == fact[1], 2])
    return facts


def plant(data: Dataset, split: str, seed: int) -> tuple[Dataset, set[Triple]]:
    """Move some negatives of `split` into the training facts, or generate errors if it has none. Name them too."""
    rng = np.random.default_rng(seed)
    field = {"valid": "negatives", "test": "test_negatives"}[split]
    negatives = distinct_facts(getattr(data, field))
    count = int(np.ceil(_ERROR_RATE * len(data.train) / 10)) * 10
    if len(negatives):
        errors, others = np.split(rng.permutation(negatives), [count])
        data = replace(data, **{field: others})
    else:
        drawn = distinct_facts(_corrupted(data, 2 * count, rng))
        errors = rng.permutation(drawn[~data.known.holds(drawn)])[:count]
    planted = replace(data, train=distinct_facts(np.concatenate([data.train, errors])))
    return planted, {data.graph.named(fact) for fact in errors.tolist()}


def without_negatives(model: nsrules.Model) -> nsrules.Model:
    """Return the same rules, with no negatives in their data."""
    data = model.contents.data
    data = replace(data, negatives=data.negatives[:0], test_negatives=data.test_negatives[:0])
    return nsrules.Model(replace(model.contents, data=data, calibration={}))


def found(model: nsrules.Model, errors: set[Triple]) -> dict[str, object]:
    """Count the errors among the first facts of `score`, and the verdicts of the errors and of the other facts."""
    judgements = model.score().judged()
    verdicts = np.array([judgement.verdict for judgement in judgements])
    is_error = np.array([(judgement.head, judgement.relation, judgement.tail) in errors for judgement in judgements])
    return {
        f"errors_in_first_{_READ}": int(is_error[:_READ].sum()),
        "errors": Counter(verdicts[is_error].tolist()),
        "others": Counter(verdicts[~is_error].tolist()),
    }
