"""What the fit sees of a query: a sample of rivals that stands for all, with the masses and features that score."""

import numpy as np
import pytest
from helpers import dense, graph_of
from learners.plain_rules.plain_helpers import model_of, random_document, random_facts

from nsrules import Queries
from nsrules.graph import Graph
from nsrules.graph.scores import Scores, Unreached
from nsrules.kernels.bodies.negative_sampling import NegativeSampler
from nsrules.learners.plain_rules.fit.examples import draw_examples


def test_a_sample_of_rivals_estimates_any_sum_over_the_wrong_answers():
    count = 400
    rng = np.random.default_rng(0)
    graph = graph_of([(0, 0, tail) for tail in range(1, 20)], count, 1)
    unreached = Unreached(rng.normal(size=count))
    scores = Scores.of(np.arange(5, 100), rng.exponential(2, 95), unreached)
    answer = 7
    known = np.array([3, answer, 8, 300], graph.targets.dtype)  # another type would compile the kernel again
    is_rival = ~np.isin(np.arange(count), known)

    sampler = NegativeSampler(graph, unreached, rng)
    mean_counts = np.zeros(count)
    for _ in range(2000):
        sample = sampler.sample(scores, 0, answer, known)
        assert len(sample.entities) < 100
        mean_counts[sample.entities] += sample.counts / 2000
    assert sample.entities[0] == answer and np.ptp(sample.scores - scores.dense()[sample.entities]) < 1e-9
    assert mean_counts[known] == pytest.approx([0, 1, 0, 0])
    for weights in (np.ones(count), np.exp(scores.dense()), np.arange(count) < 20, np.arange(count) >= 100):
        assert (mean_counts * weights)[is_rival].sum() == pytest.approx(weights[is_rival].sum(), rel=0.02)


@pytest.mark.parametrize("asked, end", [(0, "Y"), (3, "X")])
def test_the_stored_masses_and_features_give_the_predictors_scores(asked, end):
    facts = random_facts(0)
    model = model_of(random_document(0, facts, hub_limit=4), facts)
    graph = model.contents.data.graph
    predictor = model.contents.predictor
    queries = Queries.from_facts(graph, graph.facts)
    queries = queries[queries.relations == asked].hiding(graph, every_link=True)
    examples = draw_examples(predictor, graph, graph, queries, np.random.default_rng(0))
    assert np.array_equal(examples.entities[examples.starts[:-1]], queries.answers)

    rules = predictor.section(0)
    priors = rules.priors_of(end)
    masses = examples.masses(rules.premises(), predictor.hub_limit).at_cells.toarray()
    features = examples.features([prior.feature for prior in priors], width=len(priors) + 1)
    offsets = examples.with_constants(rules.constants, trained_on=Graph(graph.entities, graph.relations, [])).offsets
    rebuilt = np.log1p(rules.family_sums(masses)) @ rules.family_weights + offsets
    rebuilt += features @ [*(prior.weight for prior in priors), rules.itself]
    for row, scores in enumerate(dense(predictor.score(graph, queries))):
        cells = slice(examples.starts[row], examples.starts[row + 1])
        # The source's prior is the same for all of a query's cells, so the fit leaves it out.
        assert np.ptp(rebuilt[cells] - scores[examples.entities[cells]]) < 1e-5
