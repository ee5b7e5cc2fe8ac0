"""The search with bitsets against the plain one, on graphs of several words and bodies of up to five steps."""

import numpy as np
import pytest
from helpers import dense, graph_of

from nsrules import Queries
from nsrules.kernels.clauses import dense as bitsets
from nsrules.learners.miner.predictor import MinedRules
from nsrules.predictors.tails import Wanted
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
def test_bitsets_change_no_score(aggregation, monkeypatch):
    rng = np.random.default_rng(0)
    facts = clustered_facts(rng)
    bodies = [tuple(rng.integers(2 * RELATIONS, size=rng.integers(2, 6)).tolist()) for _ in range(RULES)]
    rows = to_rows([Clause(int(rng.integers(RELATIONS)), body) for body in bodies])
    counts = (np.full(RULES, 30), rng.integers(1, 20, RULES), np.zeros(RULES, bool))

    def scores(has_tables):
        graph = graph_of(facts, ENTITIES, RELATIONS)
        assert bool(len(bitsets.tables_of(graph).segments)) == has_tables
        queries = Queries.from_facts(graph, graph.facts[::9]).hiding(graph)
        rules = MinedRules(rows, *counts, graph.entities, aggregation=aggregation)
        every_score = dense(rules.score(graph, queries))
        own_scores = every_score[np.arange(len(queries)), queries.answers]
        np.testing.assert_allclose(rules.score_answers(graph, queries).score, own_scores, rtol=1e-12)
        wanted = Wanted(0, np.arange(0, ENTITIES, 3), np.arange(20, ENTITIES))
        best = rules.best_tails(graph, graph, wanted)
        return every_score, rules.ranks(graph, graph, queries), sorted(zip(best.heads, best.tails, strict=True))

    with_bitsets = scores(has_tables=True)
    monkeypatch.setattr(bitsets, "_LARGEST_TABLE", 0)
    assert with_bitsets[0].any()
    np.testing.assert_equal(with_bitsets, scores(has_tables=False))
