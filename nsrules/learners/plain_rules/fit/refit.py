"""Fitting one relation's weights again after a person has added or removed rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from nsrules.graph.premises import Premise
from nsrules.graph.steps import Feature
from nsrules.kernels.runtime.lanes import LANES
from nsrules.learners.plain_rules.fit import hyperparameters as hp
from nsrules.learners.plain_rules.fit.candidates import default_features
from nsrules.learners.plain_rules.fit.conversion import fits_the_lanes, from_rules, to_rules
from nsrules.learners.plain_rules.fit.examples import Examples, QueryScorer, QuerySet, examples_of
from nsrules.learners.plain_rules.fit.pool import make_pool, masses_of, true_targets
from nsrules.learners.plain_rules.rules import ENDS, PriorTerm, RelationRules

_STEPS = 100  # of Adam, before and after each added rule is assigned to a family
_MIN_SAVING = 1.0  # nats by which an added rule must lower the loss, summed over all queries
_FAMILIES_PER_GROUP = LANES - 2  # this leaves one lane for an added rule, and one for an added exception


def refit(
    teacher: QueryScorer,
    relation: int,
    rules: RelationRules,
    added: Mapping[Premise, bool],
    training: QuerySet,
    hub_limit: int | None,
    rng: np.random.Generator,
    is_barred: Callable[[PriorTerm], bool] = lambda _: False,
) -> RelationRules:
    """Fit the weights of the `rules` again, starting from their current values, with some premises `added`.

    `added` maps each new premise to whether it is an exception. A new premise that does not help is dropped, while
    the existing rules stay in their families. The targets mix the true answers with the distribution of the `teacher`.
    The rules with constants keep their weights. The prior keeps its terms. If it has none, it gets those
    default terms that are not `is_barred`.
    """
    graph = training.graph
    constants = rules.constants
    parts = [part.with_constants(constants, graph.stated) for part in examples_of(teacher, training, rng)]
    features = []
    for end, asked in zip(ENDS, (relation, graph.inverse(relation)), strict=True):
        listed = [prior.feature for prior in rules.priors_of(end)] if rules.priors else default_features(graph, asked)
        listed = [feature for feature in listed if not is_barred(PriorTerm(end, feature, weight=0.0))]
        features.append(list(dict.fromkeys(listed))[: hp.PRIOR_FEATURES])

    # An edited file may have more families than a fit has lanes. Fit them in groups (block coordinate descent).
    families = rules.families
    groups = [families]
    if not fits_the_lanes(families):
        groups = [families[i : i + _FAMILIES_PER_GROUP] for i in range(0, len(families), _FAMILIES_PER_GROUP)]
    for turn, group in enumerate(groups):
        fixed = RelationRules(tuple(chain(*groups[:turn], *groups[turn + 1 :])))
        joining = added if turn == len(groups) - 1 else {}
        rules = _refit_group(parts, replace(rules, families=group), fixed, joining, features, hub_limit, rng)
        groups[turn] = rules.families
    return replace(rules, families=tuple(chain(*groups)), constants=constants)


def _refit_group(
    parts: Sequence[Examples],
    rules: RelationRules,
    fixed: RelationRules,
    added: Mapping[Premise, bool],
    features: Sequence[list[Feature]],
    hub_limit: int | None,
    rng: np.random.Generator,
) -> RelationRules:
    """Fit `rules` and the `added` premises, with the scores of the `fixed` families as an offset."""
    present = rules.premises()
    premises = present + [premise for premise in added if premise not in present + fixed.premises()]
    walked = masses_of(parts, premises, hub_limit)
    query_count = sum(len(part.queries) for part in parts)
    pool, terms = make_pool(parts, premises, walked, (features[0], features[1]), query_count)
    for family in fixed.families:
        masses = masses_of(parts, [rule.premise for rule in family.rules], hub_limit).at_cells
        sums = masses @ np.array([rule.gain for rule in family.rules])
        pool.cells.offsets[:] += family.weight * np.log1p(sums)

    new = np.arange(len(present), len(premises))
    pool.signs[new] = [-1 if added[premises[column]] else 1 for column in new]
    fit = from_rules(rules, new, pool, terms, rng)
    fit.train(_STEPS)
    fit.assign_families()
    fit.train(_STEPS, rate_factor=0.7)

    # An added rule is judged by the true answers alone, since the teacher does not know it and would reject it.
    judge = fit.with_targets(true_targets(parts))
    min_loss = judge.loss() + _MIN_SAVING / pool.query_count
    is_kept = np.ones(len(premises), bool)
    is_kept[new] = [judge.loss(without=row) >= min_loss for row in new.tolist()]
    if not is_kept.all():
        fit.keep(is_kept)
        fit.train(_STEPS // 2, rate_factor=0.5)
    return to_rules(fit.rules, fit.weights, terms)
