"""Choosing how many rules each relation keeps.

Each relation takes the size that minimises its training loss + penalty × rules. One penalty serves the whole graph,
and is chosen by the held-out loss. Rules that do not beat the prior on held-out queries are then dropped.
"""

from collections.abc import Mapping

import numpy as np

from nsrules.graph.names import Names
from nsrules.learners.plain_rules.fit.size_path import DEFAULT_RULE_PENALTY, FittedRelation
from nsrules.learners.plain_rules.rules import RelationRules
from nsrules.util.display import abridged
from nsrules.util.progress import log

_PENALTIES = 2 ** np.arange(-2, 12, 0.5)
_TOLERANCE = 0.002  # nats per held-out query that may be lost for the sake of fewer rules
_RELATIVE_TOLERANCE = 0.02  # or this share of the loss, if that is less
_NOISE_NATS = 4  # a smaller difference in the summed held-out loss is noise
_ENOUGH_HELD_OUT = 40  # queries that are needed to choose a penalty or to reject a relation's rules
_SOME_HELD_OUT = 10  # queries that are needed to suspect that a relation's validation facts are shifted
_STANDARD_ERRORS = 2  # by which rules must beat the prior alone
# With too few held-out queries, rules must lower the training loss by more than rules fitted to random facts can:
_NATS_BY_CHANCE = 20  # either by this much in all, beyond their penalty,
_SHARE_BY_CHANCE = 0.6  # or by this share of the loss of the prior alone
_NATS_PER_CONSTANT = 0.5  # their held-out weights remove most of the optimism of rules with constants, but not all
# If at most this many rules save this share of the training loss, and this many nats in all, they do not fit noise.
_FEW_RULES, _DECISIVE_SHARE, _DECISIVE_NATS = 3, 0.55, 500
_SHIFTED_PENALTY = 1.0  # low, since shifted validation facts need rules that the training facts could do without
_PRIOR_ALONE, _NOTHING = -2, -1  # the indexes of the last two models of a size path

Fits = list[FittedRelation]


def _gain(fits: Fits, better: list[int], worse: list[int]) -> tuple[float, float]:
    """Return the mean held-out loss that one model of each path saves over another, and its standard error."""
    saved = []
    weights = []
    for fit, one, other in zip(fits, better, worse, strict=True):
        saved.append(fit.path.models[other].held_out_losses - fit.path.models[one].held_out_losses)
        # A large relation is judged on a sample, so each of its queries has more weight.
        weights.append(np.full(len(saved[-1]), fit.fact_count / len(saved[-1])))
    shares = np.concatenate(weights) / np.concatenate(weights).sum()
    mean = shares @ np.concatenate(saved)
    variance = 2 * shares**2 @ (np.concatenate(saved) - mean) ** 2  # a fact's two queries are not independent
    return float(mean), float(np.sqrt(variance))


def _is_significant_gain(fits: Fits, better: list[int], worse: list[int]) -> bool:
    mean, error = _gain(fits, better, worse)
    return mean > _STANDARD_ERRORS * error


def _is_beyond_chance(fit: FittedRelation, index: int) -> bool:
    """Tell from the training queries alone whether a model's rules lower the loss by more than chance would."""
    with_rules = fit.path.models[index]
    without_rules = fit.path.models[_PRIOR_ALONE]
    saved = without_rules.loss - with_rules.loss
    penalty = DEFAULT_RULE_PENALTY * len(with_rules.rules.members())
    penalty += _NATS_PER_CONSTANT * len(with_rules.rules.constants)
    return 2 * fit.sample_size * saved > penalty + _NATS_BY_CHANCE or saved > _SHARE_BY_CHANCE * without_rules.loss


def _indexes_at(fits: Fits, penalty: float) -> list[int]:
    return [fit.path.best_index(fit.sample_size, penalty) for fit in fits]


def _highest_penalty(fits: Fits) -> float:
    """Return the highest penalty at which the held-out loss is within the tolerance of its minimum."""
    gains = np.array([_gain(fits, _indexes_at(fits, penalty), [_NOTHING] * len(fits))[0] for penalty in _PENALTIES])
    losses = [fit.path.models[0].held_out_losses.mean() for fit in fits]
    loss = np.average(losses, weights=[fit.fact_count for fit in fits])
    tolerance = min(_TOLERANCE, _RELATIVE_TOLERANCE * max(loss, 0)) + _NOISE_NATS / _held_out_count(fits)
    return float(_PENALTIES[gains >= gains.max() - tolerance].max())


def _held_out_count(fits: Fits) -> int:
    return sum(len(fit.path.models[0].held_out_losses) for fit in fits)


def _has_shifted_validation(fit: FittedRelation) -> bool:
    """Tell whether a few rules clearly hold for the training facts, while their model fails on the validation facts.

    The validation facts were then not drawn at random. They may lack the paths that training facts have, as in the
    Countries benchmark.
    """
    if not fit.is_validated or _held_out_count([fit]) < _SOME_HELD_OUT:
        return False
    *with_rules, prior_alone, _ = fit.path.models
    by_training = fit.path.models[fit.path.best_index(fit.sample_size, _SHIFTED_PENALTY)]
    if by_training.held_out_losses.mean() < prior_alone.held_out_losses.mean():
        return False
    losses = [model.loss for model in with_rules if len(model.rules.members()) <= _FEW_RULES]
    saved = prior_alone.loss - min(losses, default=prior_alone.loss)
    return saved > _DECISIVE_SHARE * prior_alone.loss and 2 * fit.sample_size * saved > _DECISIVE_NATS


def warn_of_shifted_validation(fits: Mapping[int, FittedRelation], relations: Names) -> None:
    """Name the relations whose rules `choose_rules` selects by the training facts alone."""
    shifted = [relations.shown(relation) for relation, fit in fits.items() if _has_shifted_validation(fit)]
    if shifted:
        log.warning(
            "The rules of %s hold clearly for the training facts, but do not help to rank the validation facts. They "
            "are kept. Those facts may lack the paths that training facts have, so try a greater --length.",
            abridged(shifted),
        )


def choose_rules(fits: Mapping[int, FittedRelation]) -> dict[int, RelationRules]:
    """Select one model from each relation's size path."""
    shifted = {relation: fit for relation, fit in fits.items() if _has_shifted_validation(fit)}
    indexes = _choose_by_held_out({relation: fit for relation, fit in fits.items() if relation not in shifted})
    for relation, fit in shifted.items():
        indexes[relation] = fit.path.best_index(fit.sample_size, _SHIFTED_PENALTY)
    return {relation: _with_sure_constants(fit, indexes[relation]) for relation, fit in fits.items()}


def _with_sure_constants(fit: FittedRelation, index: int) -> RelationRules:
    """Return the rules of model `index`. If it has no constants, prefer the training queries' choice if that has some.

    The training loss of rules with constants is already a leave-one-out estimate, and comes from far more facts than
    are held out. So if it is beyond chance, the held-out queries reject that model only by a significant loss.
    """
    models = fit.path.models
    by_training = fit.path.best_index(fit.sample_size, DEFAULT_RULE_PENALTY)
    if models[by_training].rules.constants and not models[index].rules.constants:
        does_harm = _held_out_count([fit]) > 0 and _is_significant_gain([fit], [index], [by_training])
        if not does_harm and _is_beyond_chance(fit, by_training):
            return models[by_training].rules
    return models[index].rules


def _choose_by_held_out(fits: Mapping[int, FittedRelation]) -> dict[int, int]:
    """Return the index of each relation's model."""
    judged = [fit for fit in fits.values() if _held_out_count([fit])]
    # If only some relations have validation facts, those matter most to the user. So each group has its own penalty.
    groups = [[fit for fit in judged if fit.is_validated == is_validated] for is_validated in (True, False)]
    penalties = [_highest_penalty(group) for group in groups if _held_out_count(group) >= _ENOUGH_HELD_OUT]
    penalty = min(penalties, default=DEFAULT_RULE_PENALTY)
    indexes = {relation: fit.path.best_index(fit.sample_size, penalty) for relation, fit in fits.items()}

    if not penalties:  # too little is held out, so the training queries must decide
        return {
            relation: index if _is_beyond_chance(fits[relation], index) else _PRIOR_ALONE
            for relation, index in indexes.items()
        }

    prior_alone = [_PRIOR_ALONE] * len(judged)
    rules_help = _is_significant_gain(judged, _indexes_at(judged, penalty), prior_alone)
    prior_helps = rules_help or _is_significant_gain(judged, prior_alone, [_NOTHING] * len(judged))
    for relation, fit in fits.items():
        is_judged = _held_out_count([fit]) >= _ENOUGH_HELD_OUT
        mean, error = _gain([fit], [indexes[relation]], [_PRIOR_ALONE]) if is_judged else (0.0, 0.0)
        # If rules help the graph as a whole, a relation's own must only do no harm. If not, they must stand out.
        is_kept = mean >= 0 if rules_help else mean > 2 * _STANDARD_ERRORS * error
        if not is_kept:
            indexes[relation] = _PRIOR_ALONE if prior_helps else _NOTHING
    return indexes
