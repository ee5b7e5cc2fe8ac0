"""The kinds of learned model, and those besides the rulebook as named arrays."""

import numpy as np

from nsrules.graph.names import Names
from nsrules.kernels.bodies import padded
from nsrules.kernels.clauses import BODY, NONE, SELF
from nsrules.predictors.attention import Attention
from nsrules.predictors.horn import Weighted
from nsrules.predictors.mined import MinedRules
from nsrules.predictors.reasoner import Reasoner
from nsrules.predictors.rulebook.rulebook import Rulebook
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


def check_ids(scorer: Attention | MinedRules | Reasoner, operators: int) -> None:
    """The kernels do not check bounds, and a file from elsewhere can carry matching checksums."""
    if isinstance(scorer, Attention):  # the hop checks the shape of its attention
        return
    if isinstance(scorer, Reasoner):
        sound = all(0 <= k < operators for rules in scorer.rules.values() for rule in rules for k in rule.body)
    else:
        (heads, constants, ends, lengths), bodies = scorer.rows[:, :BODY].T, scorer.rows[:, BODY:]
        used, count = np.r_[heads, bodies[np.arange(bodies.shape[1]) < lengths[:, None]]], len(scorer.entities)
        sound = bool(
            np.all((used >= 0) & (used < operators))
            and np.all((constants >= SELF) & (constants < count) & (ends >= NONE) & (ends < count))
            and np.all((lengths >= ((constants == NONE) | (ends != NONE))) & (lengths <= bodies.shape[1]))
        )
    if not sound:
        raise ValueError("a rule names an entity or a relation that the model lacks")
