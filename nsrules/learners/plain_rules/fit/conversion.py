"""From a fit's numbers to rules as they are written down, and back."""

from collections.abc import Sequence

import numpy as np

from nsrules.kernels.bodies.family_fit import Weights
from nsrules.kernels.runtime.lanes import LANES
from nsrules.learners.plain_rules.fit.family_fit import FamilyFit, Pool
from nsrules.learners.plain_rules.fit.pool import Terms
from nsrules.learners.plain_rules.rules import ENDS, Family, Prior, RelationRules, Rule


def _rounded(number: float) -> float:
    return float(f"{number:.4g}")


def written(rules: np.ndarray, weights: Weights, terms: Terms) -> RelationRules:
    """Turn the fit's numbers into rules, in the masses' own units and to four digits."""
    families = []
    for lane in np.flatnonzero(weights.gains.any(axis=0)):
        members = np.flatnonzero(weights.gains[:, lane])
        gains = weights.gains[members, lane] / terms.units[rules[members]]
        premises = [terms.premises[rule] for rule in rules[members]]
        own = [Rule(body, _rounded(gain), tests) for (body, tests), gain in zip(premises, gains, strict=True)]
        families.append(Family(_rounded(weights.families[lane]), tuple(own)))
    priors = [
        Prior(end, feature, _rounded(weight))
        for end, features, row in zip(ENDS, terms.features, weights.prior, strict=True)
        for feature, weight in zip(features, row, strict=False)
        if weight
    ]
    return RelationRules(tuple(families), tuple(priors), itself=_rounded(weights.prior[:, -1].mean()))


def fits_the_lanes(families: Sequence[Family]) -> bool:
    """Tell whether one fit can hold these families. Each needs a lane, and each sign has at least one."""
    exceptions = sum(family.weight < 0 for family in families)
    return max(exceptions, 1) + max(len(families) - exceptions, 1) <= LANES


def resumed(rules: RelationRules, added: np.ndarray, pool: Pool, terms: Terms, rng: np.random.Generator) -> FamilyFit:
    """Make a fit that starts from written rules, with the pool's candidates `added` faintly.

    The pool's first candidates must be the premises of those rules, in their order. They keep their signs and
    their families, for which `fits_the_lanes` must hold.
    """
    members = rules.members()
    pool.signs[: len(members)] = [-1 if member.weight < 0 else 1 for member in members]
    favouring = [number for number, family in enumerate(rules.families) if family.weight >= 0 and family.rules]
    against = [number for number, family in enumerate(rules.families) if family.weight < 0 and family.rules]
    wants_another = bool((pool.signs[added] < 0).any()) and len(favouring) + len(against) < LANES - 1
    negative = int(np.clip(len(against) + wants_another, 1, LANES - 1))
    fit = FamilyFit(pool, np.concatenate([np.arange(len(members)), added]), rng, negative)

    lanes = {number: place for place, number in enumerate(favouring)}
    lanes |= {number: LANES - 1 - place for place, number in enumerate(against)}
    for row, member in enumerate(members):
        fit.place(row, lanes[member.family], member.weight, member.gain * terms.units[row])
    for end, feature, weight in rules.priors:
        features = terms.features[ENDS.index(end)]
        if feature in features:
            fit.prior[ENDS.index(end), features.index(feature)] = weight
    fit.prior[:, -1] = rules.itself
    return fit
