"""Converting between the parameter arrays of a `FamilyFit` and the rules as they are saved."""

from collections.abc import Sequence

import numpy as np

from nsrules.kernels.bodies.family_fit import FamilyParameters
from nsrules.kernels.runtime.lanes import LANES
from nsrules.learners.plain_rules.fit.family_fit import FamilyFit
from nsrules.learners.plain_rules.fit.pool import Pool, Terms
from nsrules.learners.plain_rules.rules import ENDS, ConstantRule, Family, PriorTerm, RelationRules, Rule


def rounded(number: float) -> float:
    """Round to the four significant digits that are saved."""
    return float(f"{number:.4g}")


def scaled(rules: Sequence[ConstantRule], factor: float) -> tuple[ConstantRule, ...]:
    """Multiply the weights of rules with constants by a factor."""
    return tuple(
        ConstantRule(test, answer, rounded(factor * weight), rounded(factor * held_out_weight))
        for test, answer, weight, held_out_weight in rules
    )


def to_rules(rules: np.ndarray, weights: FamilyParameters, terms: Terms) -> RelationRules:
    """Convert the parameters into rules. Gains return to the masses' original scale. All numbers get four digits."""
    families = []
    for lane in np.flatnonzero(weights.gains.any(axis=0)):
        members = np.flatnonzero(weights.gains[:, lane])
        gains = weights.gains[members, lane] / terms.units[rules[members]]
        premises = [terms.premises[rule] for rule in rules[members]]
        own = [Rule(body, rounded(gain), tests) for (body, tests), gain in zip(premises, gains, strict=True)]
        families.append(Family(rounded(weights.families[lane]), tuple(own)))
    priors = [
        PriorTerm(end, feature, rounded(weight))
        for end, features, row in zip(ENDS, terms.features, weights.prior, strict=True)
        for feature, weight in zip(features, row, strict=False)
        if weight
    ]
    return RelationRules(tuple(families), tuple(priors), itself=rounded(weights.prior[:, -1].mean()))


def fits_the_lanes(families: Sequence[Family]) -> bool:
    """Tell whether one fit can hold these families. Each needs a lane, and each sign has at least one."""
    exceptions = sum(family.weight < 0 for family in families)
    return max(exceptions, 1) + max(len(families) - exceptions, 1) <= LANES


def from_rules(
    rules: RelationRules, added: np.ndarray, pool: Pool, terms: Terms, rng: np.random.Generator
) -> FamilyFit:
    """Make a fit that starts from the `rules`, and from the pool's candidates `added` with small gains.

    The pool's first candidates must be the premises of those rules, in their order. They keep their signs and
    their families, for which `fits_the_lanes` must hold.
    """
    members = rules.members()
    pool.signs[: len(members)] = [-1 if member.weight < 0 else 1 for member in members]
    positive = [number for number, family in enumerate(rules.families) if family.weight >= 0 and family.rules]
    negative = [number for number, family in enumerate(rules.families) if family.weight < 0 and family.rules]
    needs_another = bool((pool.signs[added] < 0).any()) and len(positive) + len(negative) < LANES - 1
    exception_families = int(np.clip(len(negative) + needs_another, 1, LANES - 1))
    fit = FamilyFit(pool, np.concatenate([np.arange(len(members)), added]), rng, exception_families)

    lanes = {number: place for place, number in enumerate(positive)}
    lanes |= {number: LANES - 1 - place for place, number in enumerate(negative)}
    for row, member in enumerate(members):
        fit.place(row, lanes[member.family], member.weight, member.gain * terms.units[row])
    for end, feature, weight in rules.priors:
        features = terms.features[ENDS.index(end)]
        if feature in features:
            fit.prior[ENDS.index(end), features.index(feature)] = weight
    fit.prior[:, -1] = rules.itself
    return fit
