from dataclasses import replace

import numpy as np
import pytest
from helpers import dense

from nsrules import Dataset, Queries
from nsrules.learners.plain_rules.predictor import PlainRules
from nsrules.learners.plain_rules.rules import Family, RelationRules, Rule
from nsrules.predictors.context import Context
from nsrules.probability.negative_sampling import draw_sample, systematic_sample


def test_a_draw_stands_for_every_item_without_bias():
    rng = np.random.default_rng(0)
    sizes = np.array([0.5, 30, 1, 2, 1, 0.5, 3, 1])
    total = np.zeros(len(sizes))
    for _ in range(4000):
        drawn, counts = systematic_sample(sizes, 4, rng)
        assert len(drawn) <= 4
        total[drawn] += counts
    np.testing.assert_allclose(total / 4000, 1, atol=0.2)
    assert total[1] == 4000


@pytest.mark.parametrize("method", ["plain-rules", "drum"])
def test_the_sample_counts_pairs_as_scoring_them_all_does(learned, method):
    context = learned(method)._context()
    graph = context.graph
    relation = context.relation("uncle")
    entities = np.arange(len(graph.entities))
    scores = dense(context.predictor.score(graph, Queries.ask(entities, relation)))
    heads, _, tails = graph.facts[graph.facts[:, 1] == relation].T
    scores[heads, tails] = -np.inf
    np.fill_diagonal(scores, -np.inf)
    levels = [-1e9, *np.sort(scores.ravel())[[-3000, -300]]]

    rng = np.random.default_rng(0)
    counted = np.zeros(len(levels))
    for _ in range(8):
        cases = draw_sample(context, relation, 200, [], rng)
        assert (graph.holds(cases.facts) == cases.is_stated).all()
        assert cases.counts[cases.is_stated].sum() == pytest.approx(len(heads))
        counted += [cases.counts[~cases.is_stated & (cases.scores[:, 0] >= level)].sum() / 8 for level in levels]
    np.testing.assert_allclose(counted, [np.count_nonzero(scores >= level) for level in levels], rtol=0.25)


def test_pairs_that_short_rules_chose_among_hubs_get_the_scores_of_all_rules(learned, monkeypatch):
    monkeypatch.setattr("nsrules.learners.miner.predictor._HUB_SEGMENT_SIZE", 0)
    monkeypatch.setattr("nsrules.learners.miner.predictor._MAX_SHORT_LENGTH", 1)
    context = learned("anyburl")._context()
    context = replace(context, predictor=replace(context.predictor))  # a copy, so that no other test sees its cache
    cases = draw_sample(context, context.relation("uncle"), 200, [], np.random.default_rng(0))
    facts, scores = cases.facts[~cases.is_stated], cases.scores[~cases.is_stated]
    guide = replace(context, predictor=context.predictor.approximation(context.graph))
    np.testing.assert_equal(scores, context.score_facts(facts).scores())
    assert (scores > guide.score_facts(facts).scores()).any()


def unstated_pairs_with_a_path(facts, step):
    """Estimate them for the first relation, whose one rule takes this step. It is the mean of a few small samples."""
    data = Dataset.from_splits({"train": facts})
    rules = PlainRules({0: RelationRules((Family(5.0, (Rule((step,), 100.0),)),))})
    context = Context(rules, data, np.array([0]), learned_from=data)
    samples = [draw_sample(context, 0, 32, [], np.random.default_rng(seed)) for seed in range(4)]
    estimates = [cases.counts[~cases.is_stated & (cases.scores[:, 0] > 0)].sum() for cases in samples]
    assert min(estimates) > 0
    return np.mean(estimates)


def test_high_scores_that_a_sample_of_heads_would_miss_are_found_from_their_tail():
    facts = [(f"shop {i}", "currency", "euro") for i in range(500)]
    facts += [(f"shop {i}", "quotes", "euro") for i in range(500)]
    facts += [(f"stall {i}", "quotes", "euro") for i in range(10)]
    facts += [(f"{kind} {i}", "sells", f"ware {i}") for kind in ("shop", "stall") for i in range(500)]
    assert unstated_pairs_with_a_path(facts, step=1) == pytest.approx(10, rel=0.3)


def test_high_scores_are_found_although_most_stated_facts_score_low():
    """Of 200 marriages in a large graph, 10 are stated both ways. So 190 unstated pairs reverse a stated one."""
    facts = [(f"wife {i}", "married", f"husband {i}") for i in range(200)]
    facts += [(f"husband {i}", "married", f"wife {i}") for i in range(10)]
    facts += [(f"shop {i}", "sells", f"ware {i}") for i in range(5000)]
    assert unstated_pairs_with_a_path(facts, step=2) == pytest.approx(190, rel=0.2)
