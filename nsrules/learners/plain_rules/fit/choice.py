"""How many rules each relation keeps. One price for a rule serves the whole graph, and held-out queries set it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nsrules.learners.plain_rules.fit.size_path import DEFAULT_RULE_PENALTY, SizePath
from nsrules.learners.plain_rules.rules import RelationRules

_PRICES = 2 ** np.arange(-2, 12, 0.5)
_TOLERANCE = 0.002  # nats that the mean held-out query may lose for the sake of fewer rules
_RELATIVE_TOLERANCE = 0.02  # or this share of its loss, if that is less
_NOISE_NATS = 4  # in the sum over the held-out queries, a smaller difference is chance
_ENOUGH_HELD_OUT = 40  # queries, to judge by
_HELD_OUT_TO_OVERRULE = 400  # queries, for a rule that classifies to be dropped merely for want of their support
_SOME_HELD_OUT = 10  # queries, to raise a doubt
_STANDARD_ERRORS = 2  # by which rules must beat no rules
# With too few held-out queries, rules must do more for the training queries than the best of many do on random facts:
_NATS_BY_CHANCE = 20  # save so much over all of a relation's queries, beyond their price,
_SHARE_BY_CHANCE = 0.6  # or save this share of the loss that the prior leaves
# So few rules cannot fit noise well enough to save this share of the training loss, and so many nats in all.
_FEW_RULES, _UNDENIABLE_SHARE, _UNDENIABLE_NATS = 3, 0.55, 500
_UNLIKE_PRICE = 1.0  # nats. Such validation facts need the rules that training facts could do without
_PRIOR_ALONE, _NOTHING = -2, -1  # the last rungs of a ladder


class Fit(NamedTuple):
    """One relation's ladder, with what its losses stand for."""

    ladder: SizePath
    fact_count: int  # in the training graph, with the negatives that are learned from
    sample_size: int  # of those, the ones that the rules were fitted to, which are all the evidence for them
    is_validated: bool  # whether its held-out queries are validation facts, and not training facts that were held back


def _gain(fits: list[Fit], better: list[int], worse: list[int]) -> tuple[float, float]:
    """Return the mean held-out loss that one rung of each ladder saves on another, and its standard error."""
    saved = []
    weights = []
    for fit, one, other in zip(fits, better, worse, strict=True):
        saved.append(fit.ladder.rungs[other].held_out_losses - fit.ladder.rungs[one].held_out_losses)
        # A large relation is judged on a sample, so each of its queries stands for more.
        weights.append(np.full(len(saved[-1]), fit.fact_count / len(saved[-1])))
    shares = np.concatenate(weights) / np.concatenate(weights).sum()
    mean = shares @ np.concatenate(saved)
    variance = 2 * shares**2 @ (np.concatenate(saved) - mean) ** 2  # a fact's two queries are not independent
    return float(mean), float(np.sqrt(variance))


def _is_clear_gain(fits: list[Fit], better: list[int], worse: list[int]) -> bool:
    mean, error = _gain(fits, better, worse)
    return mean > _STANDARD_ERRORS * error


def _is_beyond_chance(fit: Fit, rung: int) -> bool:
    """Tell from the training queries alone whether a rung's rules do more than rules of random facts would."""
    with_rules = fit.ladder.rungs[rung]
    without_rules = fit.ladder.rungs[_PRIOR_ALONE]
    saved = without_rules.loss - with_rules.loss
    price = DEFAULT_RULE_PENALTY * len(with_rules.rules.members())
    return 2 * fit.sample_size * saved > price + _NATS_BY_CHANCE or saved > _SHARE_BY_CHANCE * without_rules.loss


def _sizes_at(fits: list[Fit], price: float) -> list[int]:
    return [fit.ladder.cheapest(fit.sample_size, price) for fit in fits]


def _highest_price(fits: list[Fit]) -> float:
    """Return the highest price at which the held-out loss is within the tolerance of its least."""
    gains = np.array([_gain(fits, _sizes_at(fits, price), [_NOTHING] * len(fits))[0] for price in _PRICES])
    losses = [fit.ladder.rungs[0].held_out_losses.mean() for fit in fits]
    loss = np.average(losses, weights=[fit.fact_count for fit in fits])
    tolerance = min(_TOLERANCE, _RELATIVE_TOLERANCE * max(loss, 0)) + _NOISE_NATS / _held_out_count(fits)
    return float(_PRICES[gains >= gains.max() - tolerance].max())


def _held_out_count(fits: list[Fit]) -> int:
    return sum(len(fit.ladder.rungs[0].held_out_losses) for fit in fits)


def has_unlike_validation(fit: Fit) -> bool:
    """Tell whether a few rules undeniably hold for the training facts, while no rung helps the validation facts.

    Then those were not drawn at random. They may lack the paths that training facts have, as in the Countries sets.
    """
    if not fit.is_validated or _held_out_count([fit]) < _SOME_HELD_OUT:
        return False
    *with_rules, prior_alone, _ = fit.ladder.rungs
    if any(rung.held_out_losses.mean() < prior_alone.held_out_losses.mean() for rung in with_rules):
        return False
    losses = [rung.loss for rung in with_rules if len(rung.rules.members()) <= _FEW_RULES]
    saved = prior_alone.loss - min(losses, default=prior_alone.loss)
    return saved > _UNDENIABLE_SHARE * prior_alone.loss and 2 * fit.sample_size * saved > _UNDENIABLE_NATS


def choose_rules(fits: Mapping[int, Fit]) -> dict[int, RelationRules]:
    """Take one rung of each relation's ladder. Validation facts that are unlike the training facts have no say."""
    unlike = {relation: fit for relation, fit in fits.items() if has_unlike_validation(fit)}
    chosen = _choose_by_held_out({relation: fit for relation, fit in fits.items() if relation not in unlike})
    for relation, fit in unlike.items():
        chosen[relation] = fit.ladder.rungs[fit.ladder.cheapest(fit.sample_size, _UNLIKE_PRICE)].rules
    return {relation: chosen[relation] for relation in fits}


def _classifier_count(rules: RelationRules) -> int:
    return sum(premise.classified is not None for premise in rules.premises())


def _size_with_classifiers(fit: Fit, chosen: int) -> int:
    """Prefer to the `chosen` rung one with more rules that classify, unless the held-out queries clearly lose by it.

    Their tests have beaten chance on the training facts, which a few held-out facts can seldom confirm.
    """
    rungs = fit.ladder.rungs
    unchecked = fit.ladder.cheapest(fit.sample_size, DEFAULT_RULE_PENALTY)
    if _classifier_count(rungs[unchecked].rules) <= _classifier_count(rungs[chosen].rules):
        return chosen
    if _held_out_count([fit]) and _is_clear_gain([fit], [chosen], [unchecked]):
        return chosen
    return unchecked


def _choose_by_held_out(fits: Mapping[int, Fit]) -> dict[int, RelationRules]:
    """Take one rung of each ladder. Rules that do not beat the prior on held-out queries are not kept."""
    judged = [fit for fit in fits.values() if _held_out_count([fit])]
    # Where only some relations have validation facts, those are what the user cares for. Neither kind may suffer.
    kinds = [[fit for fit in judged if fit.is_validated == is_validated] for is_validated in (True, False)]
    prices = [_highest_price(kind) for kind in kinds if _held_out_count(kind) >= _ENOUGH_HELD_OUT]
    price = min(prices, default=DEFAULT_RULE_PENALTY)
    rungs = {relation: fit.ladder.cheapest(fit.sample_size, price) for relation, fit in fits.items()}

    for relation, fit in fits.items():
        held_out = _held_out_count([fit])
        does_harm = held_out >= _SOME_HELD_OUT and _gain([fit], [rungs[relation]], [_PRIOR_ALONE])[0] < 0
        is_in_doubt = does_harm or not prices
        if is_in_doubt and not _is_beyond_chance(fit, rungs[relation]):
            rungs[relation] = _PRIOR_ALONE
        if does_harm and held_out >= _ENOUGH_HELD_OUT:
            rungs[relation] = _PRIOR_ALONE
    prior_alone = [_PRIOR_ALONE] * len(judged)
    if prices and not _is_clear_gain(judged, _sizes_at(judged, price), prior_alone):
        has_prior = _is_clear_gain(judged, prior_alone, [_NOTHING] * len(judged))
        for relation, fit in fits.items():
            # One relation may still have rules that the noise of all the others hides.
            is_judged = _held_out_count([fit]) >= _ENOUGH_HELD_OUT
            mean, error = _gain([fit], [rungs[relation]], [_PRIOR_ALONE]) if is_judged else (0.0, 0.0)
            if mean <= 2 * _STANDARD_ERRORS * error:
                rungs[relation] = _PRIOR_ALONE if has_prior else _NOTHING
    if _held_out_count(judged) < _HELD_OUT_TO_OVERRULE:
        rungs = {relation: _size_with_classifiers(fit, rungs[relation]) for relation, fit in fits.items()}
    return {relation: fit.ladder.rungs[rungs[relation]].rules for relation, fit in fits.items()}
