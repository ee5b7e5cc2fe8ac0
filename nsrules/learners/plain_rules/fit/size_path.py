"""One relation's rules at ever smaller sizes, each with its losses."""

from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np

from nsrules.graph.premises import TEST_TYPES
from nsrules.graph.steps import Feature
from nsrules.learners.plain_rules.rules import Family, Prior, RelationRules, Rule

DEFAULT_RULE_PENALTY = 5.0  # of a rule, in nats over its relation's queries, where nothing is held out


class Pruned(NamedTuple):
    """A relation's rules at one size."""

    rules: RelationRules
    loss: float  # of the mean training query, by its true answer
    held_out_losses: np.ndarray  # of each held-out query


def _rule_state(rule: Rule) -> list:
    return [rule.body, rule.gain, [[type(test).__name__, *astuple(test)] for test in rule.tests]]


def _restored_rule(state: list) -> Rule:
    body, gain, tests = state
    return Rule(tuple(body), gain, tuple(TEST_TYPES[name](*fields) for name, *fields in tests))


@dataclass(frozen=True, eq=False)
class SizePath:
    """A relation's rules from the most to none, and last with no prior either."""

    rungs: list[Pruned]

    def cheapest(self, fact_count: int, price: float) -> int:
        """Return the rung with the least sum of the loss over all the relation's queries and the price of its rules."""
        costs = [2 * fact_count * rung.loss + price * len(rung.rules.members()) for rung in self.rungs[:-1]]
        return int(np.argmin(costs))

    def state(self) -> list:
        """Return what a checkpoint holds of the ladder."""
        state = []
        for rules, loss, held_out_losses in self.rungs:
            families = [[weight, [_rule_state(rule) for rule in own]] for weight, own in rules.families]
            state.append([[families, rules.priors, rules.itself], loss, held_out_losses])
        return state

    @classmethod
    def restored(cls, state: list) -> "SizePath":
        """Undo `state`, in which every tuple has become a list."""
        rungs = []
        for (families, priors, itself), loss, held_out_losses in state:
            rules = RelationRules(
                tuple(Family(w, tuple(map(_restored_rule, rules))) for w, rules in families),
                tuple(Prior(end, Feature(*feature), weight) for end, feature, weight in priors),
                itself,
            )
            rungs.append(Pruned(rules, loss, held_out_losses))
        return cls(rungs)
