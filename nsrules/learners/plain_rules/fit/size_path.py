"""The result of fitting one relation: its rules at decreasing sizes, each with its losses."""

from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

import numpy as np

from nsrules.graph.premises import TEST_TYPES, Test
from nsrules.graph.steps import Feature
from nsrules.learners.plain_rules.rules import ConstantRule, Family, PriorTerm, RelationRules, Rule

DEFAULT_RULE_PENALTY = 5.0  # nats per rule, where there are too few held-out queries to choose the penalty


class Pruned(NamedTuple):
    """A relation's rules at one size."""

    rules: RelationRules
    loss: float  # the mean over the training queries, against their true answers
    held_out_losses: np.ndarray  # one per held-out query


@dataclass(frozen=True, eq=False)
class SizePath:
    """A relation's models by decreasing size. The last two have no rule of any kind, and the last has no prior."""

    models: list[Pruned]

    def best_index(self, sample_size: int, penalty: float) -> int:
        """Return the index of the model that minimises (the sample's summed training loss) + penalty × path rules."""
        costs = [2 * sample_size * model.loss + penalty * len(model.rules.members()) for model in self.models[:-1]]
        return int(np.argmin(costs))


class FittedRelation(NamedTuple):
    """A relation's size path, with a description of the data behind its losses."""

    path: SizePath
    fact_count: int  # its training facts and negatives
    sample_size: int  # how many of those the rules were fitted to
    is_validated: bool  # whether its held-out queries are validation facts, rather than held-back training facts
    allowed_size: int  # its entry in the setting fitted_facts

    def state(self) -> list:
        """Return this as the lists and arrays that a checkpoint can hold."""
        models = []
        for rules, loss, held_out_losses in self.path.models:
            families = [[weight, [_rule_state(rule) for rule in members]] for weight, members in rules.families]
            models.append([[families, rules.priors, rules.itself, bool(rules.constants)], loss, held_out_losses])
        constants = [[_test_state(test), *rest] for test, *rest in self.path.models[0].rules.constants]
        return [models, constants, *self[1:]]

    @classmethod
    def restored(cls, state: list) -> "FittedRelation":
        """Invert `state`. A checkpoint returns every tuple as a list."""
        saved_models, saved_constants, *sizes = state
        constants = tuple(ConstantRule(_restored_test(test), *rest) for test, *rest in saved_constants)
        models = []
        for (families, priors, itself, has_constants), loss, held_out_losses in saved_models:
            rules = RelationRules(
                tuple(Family(weight, tuple(map(_restored_rule, members))) for weight, members in families),
                tuple(PriorTerm(end, Feature(*feature), weight) for end, feature, weight in priors),
                itself,
                constants if has_constants else (),
            )
            models.append(Pruned(rules, loss, held_out_losses))
        return cls(SizePath(models), *sizes)


def _test_state(test: Test) -> list:
    return [type(test).__name__, *astuple(test)]


def _restored_test(state: list) -> Any:
    name, *fields = state
    return TEST_TYPES[name](*fields)


def _rule_state(rule: Rule) -> list:
    return [rule.body, rule.gain, [_test_state(test) for test in rule.tests]]


def _restored_rule(state: list) -> Rule:
    body, gain, tests = state
    return Rule(tuple(body), gain, tuple(map(_restored_test, tests)))
