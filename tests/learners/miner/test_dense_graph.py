"""The shortcuts of mined rules against their full scores, on a dense graph with bodies of up to five steps."""

import numpy as np
import pytest
from helpers import dense, graph_of

from nsrules import Queries
from nsrules.learners.miner.predictor import MinedRules
from nsrules.predictors.base import Predictor
from nsrules.rules.clauses import Clause, to_rows

ENTITIES = 150
RELATIONS = 3
RULES = 120


def clustered_facts(rng):
    """Most facts stay within a cluster of ten scattered entities, so that paths often run into themselves."""
    heads = rng.integers(ENTITIES, size=900)
    tails = (heads + 15 * rng.integers(10, size=900) + (rng.random(900) < 0.03)) % ENTITIES
    return np.column_stack([heads, rng.integers(RELATIONS, size=900), tails]).tolist()


@pytest.mark.parametrize("aggregation", ["max", "noisy-or", "noisy-or-2"])
def test_single_answers_and_ranks_agree_with_the_full_scores(aggregation):
    rng = np.random.default_rng(0)
    facts = clustered_facts(rng)
    bodies = [tuple(rng.integers(2 * RELATIONS, size=rng.integers(2, 6)).tolist()) for _ in range(RULES)]
    rows = to_rows([Clause(int(rng.integers(RELATIONS)), body) for body in bodies])
    counts = (np.full(RULES, 30), rng.integers(1, 20, RULES), np.zeros(RULES, bool))
    graph = graph_of(facts, ENTITIES, RELATIONS)
    rules = MinedRules(rows, *counts, graph.entities, aggregation=aggregation)
    queries = Queries.from_facts(graph, graph.facts[::9]).hiding(graph)

    own_scores = dense(rules.score(graph, queries))[np.arange(len(queries)), queries.answers]
    assert own_scores.any()
    np.testing.assert_allclose(rules.score_answers(graph, queries).score, own_scores, rtol=1e-12)
    np.testing.assert_equal(rules.ranks(graph, graph, queries), Predictor.ranks(rules, graph, graph, queries))
