"""Choosing how many rules each relation keeps, from size paths whose losses are made up."""

from dataclasses import replace

import numpy as np

from nsrules.graph.premises import HasFact
from nsrules.learners.plain_rules.fit.choice import choose_rules
from nsrules.learners.plain_rules.fit.size_path import FittedRelation, Pruned, SizePath
from nsrules.learners.plain_rules.rules import ConstantRule, Family, RelationRules, Rule

SIZES = (8, 4, 2, 1, 0)


def fit_of(losses, held_out, facts=1000, queries=200, noise=0.0, is_validated=True, seed=0):
    """Make a size path with these mean losses for each of the SIZES. Its last model loses one more."""
    rng = np.random.default_rng(seed)
    models = []
    for size, loss, held_out_loss in zip(SIZES, losses, held_out, strict=True):
        families = tuple(Family(1.0, (Rule((step,), 1.0),)) for step in range(size))
        deviations = rng.permutation(np.resize([-noise, noise], queries))
        models.append(Pruned(RelationRules(families, itself=-1.0), loss, held_out_loss + deviations))
    models.append(Pruned(RelationRules(), losses[-1] + 1, np.full(queries, held_out[-1] + 1.0)))
    return FittedRelation(SizePath(models), facts, facts, is_validated, facts)


def kept(*fits):
    return [len(rules.members()) for rules in choose_rules(dict(enumerate(fits))).values()]


FALLING = (1.0, 1.2, 1.5, 2.0, 3.0)
LEVEL = (3.0,) * 5


def test_rules_are_kept_as_far_as_they_help_on_held_out_queries():
    assert kept(fit_of(FALLING, FALLING)) == [8]
    assert kept(fit_of(FALLING, (1.4999, 1.5, 1.5, 2.0, 3.0))) == [2]
    assert kept(fit_of(FALLING, (2.6, 2.4, 2.2, 2.0, 3.0))) == [1]


def test_a_gain_that_chance_could_give_keeps_no_rule():
    slightly_better = (2.9, 2.9, 2.9, 2.9, 3.0)
    assert kept(fit_of(FALLING, slightly_better, noise=1.0)) == [0]
    assert kept(fit_of(FALLING, slightly_better, noise=0.01)) == [1]


def test_one_penalty_serves_the_graph_so_a_small_relation_keeps_fewer_rules():
    large, small = kept(fit_of(FALLING, FALLING), fit_of(FALLING, FALLING, facts=10, queries=0))
    assert large == 8 > small


def test_a_relation_whose_rules_do_harm_loses_them_though_others_keep_theirs():
    assert kept(fit_of(FALLING, FALLING), fit_of(FALLING, (3.1, 3.1, 3.1, 3.1, 3.0))) == [8, 0]


def test_undeniable_rules_stay_where_validation_facts_are_of_another_kind():
    undeniable = (0.5, 0.6, 0.8, 2.0, 3.0)
    worse = (4.0, 4.0, 4.0, 4.0, 3.0)
    assert kept(fit_of(undeniable, worse)) == [8]
    assert kept(fit_of(undeniable, (4.0, 4.0, 4.0, 2.5, 3.0))) == [8]  # though one rule alone happens to help
    assert kept(fit_of(undeniable, worse, facts=50)) == kept(fit_of(undeniable, worse, is_validated=False)) == [0]


def test_one_relation_with_real_rules_keeps_them_among_many_without():
    random_ones = [fit_of(FALLING, LEVEL, noise=3.0, seed=seed) for seed in range(40)]
    real, *others = kept(fit_of(FALLING, FALLING), *random_ones)
    assert real > 0 and not any(others)


def test_with_nothing_held_out_rules_must_save_many_nats_or_most_of_the_loss():
    slight = (2.6, 2.6, 2.6, 2.6, 3.0)
    decisive = (0.5, 0.5, 0.5, 0.5, 3.0)
    assert kept(fit_of(slight, LEVEL, facts=20, queries=0)) == [0]
    assert kept(fit_of(slight, LEVEL, facts=200, queries=0)) == [1]
    assert kept(fit_of(decisive, LEVEL, facts=4, queries=0)) == [1]


def test_a_classifier_stands_on_its_training_facts_unless_few_held_out_ones_clearly_reject_it():
    """Its gain on 80 held-out queries is real, but within their noise, as on the MUTAG molecules."""

    def constants_kept(losses, held_out):
        fit = fit_of(losses, held_out, facts=230, queries=80, noise=1.5)
        rule = ConstantRule(HasFact(0, 0, "bromine"), "toxic", 1.0, 1.0)
        for place, model in enumerate(fit.path.models[:-2]):
            fit.path.models[place] = model._replace(rules=replace(model.rules, constants=(rule,) * 34))
        return len(choose_rules({0: fit})[0].constants)

    clear = (2.2, 2.2, 2.2, 2.4, 2.5)
    assert constants_kept(clear, held_out=(2.3, 2.3, 2.3, 2.4, 2.5)) == 34
    assert constants_kept(clear, held_out=(4.0, 4.0, 4.0, 4.0, 2.5)) == 0
    assert constants_kept((2.45, 2.45, 2.45, 2.45, 2.5), held_out=(2.3, 2.3, 2.3, 2.4, 2.5)) == 0
