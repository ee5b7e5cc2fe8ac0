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


def top_answers(scored):
    return {row: np.flatnonzero(scores.dense() == scores.dense().max()) for row, scores in scored}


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
    asked = Queries.from_facts(graph, graph.facts[::9])
    np.testing.assert_equal(
        top_answers(rules.best_candidates(graph, graph, asked)),
        top_answers(Predictor.best_candidates(rules, graph, graph, asked)),
    )


def ends_of_simple_paths(edges, path, body):
    if not body:
        return {path[-1]}
    onward = [entity for entity in edges.get((path[-1], body[0]), ()) if entity not in path]
    return set().union(*(ends_of_simple_paths(edges, [*path, entity], body[1:]) for entity in onward))


@pytest.mark.parametrize("seed", range(4))
def test_candidates_among_hubs_are_ordered_by_all_their_simple_paths(seed):
    """Paths keep running into their own hubs, and many rules have equal confidences."""
    rng = np.random.default_rng(seed)
    heads = rng.integers(30, size=70)
    facts = np.column_stack([heads, rng.integers(2, size=70), (30 * rng.random(70) ** 4).astype(int)]).tolist()
    graph = graph_of(facts, 30, 2)
    edges = {}
    for head, relation, tail in facts:
        edges.setdefault((head, relation), set()).add(tail)
        edges.setdefault((tail, relation + 2), set()).add(head)
    bodies = [tuple(rng.integers(4, size=rng.integers(3, 7)).tolist()) for _ in range(40)]
    correct = np.sort(rng.integers(1, 12, 40))[::-1]
    rows = to_rows([Clause(0, body) for body in bodies])
    rules = MinedRules(rows, np.full(40, 30), correct, np.zeros(40, bool), graph.entities)

    for asked, walked in ((0, bodies), (2, [tuple(step ^ 2 for step in body[::-1]) for body in bodies])):
        for source, scores in enumerate(dense(rules.score(graph, Queries.ask(np.arange(30), asked)))):
            ends = [ends_of_simple_paths(edges, [source], body) for body in walked]
            lists = [tuple(correct[[entity in of_body for of_body in ends]]) for entity in range(30)]
            levels = sorted(set(lists))
            assert np.unique(scores, return_inverse=True)[1].tolist() == [levels.index(own) for own in lists]
