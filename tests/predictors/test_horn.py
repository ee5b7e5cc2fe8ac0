from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from helpers import dense, hidden_facts, random_case

from nsrules import Queries
from nsrules.kernels.bodies.path_counts import count_paths
from nsrules.learners.rnnlogic.predictor import PRIOR_TERMS, Biases, Reasoner
from nsrules.predictors.base import Predictor
from nsrules.predictors.horn import HornScorer, Weighted

BODIES = [(), (0,), (3,), (0, 2), (1, 0), (0, 0, 3), (2, 1, 1)]
RULES = {relation: [Weighted(body, 0.5 + m, 2.5 - m) for m, body in enumerate(BODIES)] for relation in range(2)}


def paths(graph, queries, b, body):
    """Count the body's paths to each entity, fact by fact."""
    facts = set(map(tuple, graph.facts.tolist())) - hidden_facts(graph, queries, b)
    edges = [*facts, *((tail, relation + 2, head) for head, relation, tail in facts)]
    ends = [queries.sources[b]]
    for step in body:
        ends = [tail for end in ends for head, operator, tail in edges if (head, operator) == (end, step)]
    return Counter(ends)


def every_pair(graph):
    sources, relations, answers = np.indices((8, 4, 8)).reshape(3, -1)
    return Queries.ask(sources, relations, answers).hiding(graph)


@pytest.mark.parametrize("seed", range(2))
def test_paths_are_counted_without_the_hidden_facts(seed):
    graph, _ = random_case(seed)
    queries = every_pair(graph)
    expected = [[paths(graph, queries, b, body)[answer] for body in BODIES] for b, answer in enumerate(queries.answers)]
    assert count_paths(graph, queries, BODIES).tolist() == expected

    tails = queries[queries.relations < 2]
    weights = [rule.weight for rule in RULES[0]]
    counts = [[[paths(graph, tails, b, body)[y] for body in BODIES] for y in range(8)] for b in range(len(tails))]
    np.testing.assert_allclose(dense(HornScorer(RULES).score(graph, tails)), np.dot(counts, weights))


def test_repeated_queries_share_their_scores_unless_they_hide_a_fact():
    graph, _ = random_case(0)
    queries = every_pair(graph)
    shared = list(HornScorer(RULES).score_distinct(graph, queries))
    assert len(set(map(id, shared))) < len(queries) / 2
    assert np.array_equal(dense(shared), dense(HornScorer(RULES).score(graph, queries)))


def test_scores_that_take_several_launches_come_in_order():
    graph, _ = random_case(0)
    few = Queries.ask(np.arange(8), 0)
    many = few[np.arange(200_000) % 8]
    scorer = HornScorer(RULES)
    listings = list(scorer.listed_sums(graph, many))
    (once,) = scorer.listed_sums(graph, few)
    assert len(listings) > 1
    assert np.array_equal(np.concatenate([listing.queries for listing in listings]), np.arange(len(many)))
    assert np.array_equal(np.concatenate([listing.sums for listing in listings]), np.tile(once.sums, 25_000))


@pytest.mark.parametrize("has_biases", [False, True])
def test_rnnlogic_scores_an_answer_alone_as_it_does_among_all_entities(has_biases):
    graph, _ = random_case(1)
    rng = np.random.default_rng(0)
    reasoner = Reasoner(RULES, rng.normal(size=(4, PRIOR_TERMS)))
    if has_biases:
        reasoner = replace(reasoner, biases=Biases(rng.normal(size=8), graph.entities))
    queries = every_pair(graph)
    expected = Predictor.score_answers(reasoner, graph, queries)
    assert 0 < np.count_nonzero(expected.evidence) < len(queries)
    assert np.array_equal(reasoner.score_answers(graph, queries), expected)
