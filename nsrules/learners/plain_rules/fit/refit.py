"""Fitting one relation's weights again after a person has added or removed rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from nsrules.graph.premises import Premise
from nsrules.graph.steps import Feature
from nsrules.kernels.runtime.lanes import LANES
from nsrules.learners.plain_rules.fit.candidates import FEATURES, own_features
from nsrules.learners.plain_rules.fit.conversion import fits_the_lanes, resumed, written
from nsrules.learners.plain_rules.fit.examples import Asked, Examples, Scoring, examples_of
from nsrules.learners.plain_rules.fit.pool import make_pool, walk_premises
from nsrules.learners.plain_rules.fit.pruning import LEAST_PRIOR_WORTH, MOST_PRIORS
from nsrules.learners.plain_rules.rules import ENDS, Prior, RelationRules

_STEPS = 100  # of Adam, before and after each added rule has settled in a family
_LEAST_WORTH = 1.0  # nats over all the queries, which an added rule must save
_FAMILIES_PER_GROUP = LANES - 2  # which leaves a lane for an added rule, and one for an added exception


def refit(
    teacher: Scoring,
    relation: int,
    rules: RelationRules,
    added: Mapping[Premise, bool],
    training: Asked,
    widest: int | None,
    rng: np.random.Generator,
    is_barred: Callable[[Prior], bool] = lambda _: False,
) -> RelationRules:
    """Fit the numbers of `rules` again, from their present values and with some premises `added`.

    `added` says of each new premise whether it is an exception. One that earns no weight is not in the result, while
    all the other rules stay, each in its family. `teacher` gives the part of the target that is not the true answer.
    A prior term that `is_barred` is not brought in.
    """
    graph = training.graph
    parts = examples_of(teacher, training, rng)
    features = []
    for end, asked in zip(ENDS, (relation, graph.inverse(relation)), strict=True):
        listed = [prior.feature for prior in rules.priors_of(end)] + own_features(graph, asked)
        listed = [feature for feature in listed if not is_barred(Prior(end, feature, weight=0.0))]
        features.append(list(dict.fromkeys(listed))[:FEATURES])

    # An edited file may have more families than a fit has lanes. They take turns, as in block coordinate descent.
    families = rules.families
    groups = [families]
    if not fits_the_lanes(families):
        groups = [families[i : i + _FAMILIES_PER_GROUP] for i in range(0, len(families), _FAMILIES_PER_GROUP)]
    for turn, group in enumerate(groups):
        fixed = RelationRules(tuple(chain(*groups[:turn], *groups[turn + 1 :])))
        joining = added if turn == len(groups) - 1 else {}
        rules = _refit_group(parts, replace(rules, families=group), fixed, joining, features, widest, rng)
        groups[turn] = rules.families
    return replace(rules, families=tuple(chain(*groups)))


def _refit_group(
    parts: Sequence[Examples],
    rules: RelationRules,
    fixed: RelationRules,
    added: Mapping[Premise, bool],
    features: Sequence[list[Feature]],
    widest: int | None,
    rng: np.random.Generator,
) -> RelationRules:
    """Fit `rules` and the `added` premises, with the scores of the `fixed` families as an offset."""
    present = rules.premises()
    premises = present + [premise for premise in added if premise not in present + fixed.premises()]
    walked = walk_premises(parts, premises, widest)
    query_count = sum(len(part.queries) for part in parts)
    pool, terms = make_pool(parts, premises, walked, (features[0], features[1]), query_count)
    for family in fixed.families:
        masses = walk_premises(parts, [rule.premise for rule in family.rules], widest).at_cells
        sums = masses @ np.array([rule.gain for rule in family.rules])
        pool.cells.log_counts[:] += family.weight * np.log1p(sums)  # the softmax adds these to the scores

    new = np.arange(len(present), len(premises))
    pool.signs[new] = [-1 if added[premises[column]] else 1 for column in new]
    pool.taxes[new] = 0
    fit = resumed(rules, new, pool, terms, rng)
    fit.train(_STEPS)
    fit.settle()
    most_priors = max(MOST_PRIORS, *(len(rules.priors_of(end)) for end in ENDS))
    fit.thin(len(fit.rules), most_priors, LEAST_PRIOR_WORTH)
    fit.train(_STEPS, pace=0.7)

    # The true answers alone judge an added rule, since the teacher has never heard of it and would vote it down.
    judge = fit.aimed_at(np.concatenate([part.truth() for part in parts]))
    least_loss = judge.loss() + _LEAST_WORTH / pool.query_count
    is_kept = np.ones(len(premises), bool)
    is_kept[new] = [judge.loss(without=row) >= least_loss for row in new.tolist()]
    if not is_kept.all():
        fit.keep(is_kept)
        fit.train(_STEPS // 2, pace=0.5)
    return written(fit.rules, fit.weights, terms)
