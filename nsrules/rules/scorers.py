"""The kinds of learned model, and those besides the rulebook as named arrays."""

import numpy as np

from nsrules.names import Names
from nsrules.rules.attention import Attention
from nsrules.rules.body_kernels import padded
from nsrules.rules.horn import Weighted
from nsrules.rules.mined import MinedRules
from nsrules.rules.reasoner import Reasoner
from nsrules.rules.rulebook import Rulebook
from nsrules.settings import Settings

Learned = Rulebook | Attention | MinedRules | Reasoner


def to_arrays(scorer: Attention | MinedRules | Reasoner) -> dict[str, np.ndarray]:
    if isinstance(scorer, Reasoner):
        rules = [rule for some in scorer.rules.values() for rule in some]
        arrays = {
            "relations": np.array([relation for relation, some in scorer.rules.items() for _ in some], np.int64),
            "bodies": padded([rule.body for rule in rules]),
            "weights": np.array([rule[1:] for rule in rules], float),
            "bias": scorer.bias,
        }
    else:
        names = (
            ("asked", "operators", "memory")
            if isinstance(scorer, Attention)
            else ("rows", "predictions", "correct", "sampled")
        )
        arrays = {name: getattr(scorer, name) for name in names}
    return {name: np.ascontiguousarray(array) for name, array in arrays.items() if array is not None}


def from_arrays(
    arrays: dict[str, np.ndarray], settings: Settings, entities: Names
) -> Attention | MinedRules | Reasoner:
    if settings.method == "anyburl":
        if settings.pessimism is None or settings.aggregation is None:
            raise ValueError("its settings lack pessimism or aggregation")
        counted = arrays["rows"], arrays["predictions"], arrays["correct"], arrays["sampled"]
        return MinedRules(*counted, entities, bool(settings.identity), settings.pessimism, settings.aggregation)
    if settings.method == "rnnlogic":
        rules: dict[int, list[Weighted]] = {}
        for relation, body, weights in zip(
            *(arrays[name].tolist() for name in ("relations", "bodies", "weights")), strict=True
        ):
            rules.setdefault(relation, []).append(Weighted(tuple(body[: body.index(-1)]), *weights))
        return Reasoner(rules, arrays["bias"], entities)
    return Attention(arrays["asked"], arrays["operators"], arrays.get("memory"), bool(settings.normalize))
