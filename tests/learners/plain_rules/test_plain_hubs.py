"""Walks through the shared rows of hubs give the same scores as walks over all edges."""

import itertools
from unittest import mock

import numpy as np
import pytest
from helpers import dense
from plain_helpers import backward, document_of, family, forward, model_of, random_facts

from nsrules import Queries
from nsrules.kernels.bodies import hubs

STEPS = [forward("p"), backward("p"), forward("q"), "linked"]
PEERS = [forward("speaks"), backward("speaks"), forward("lives in")]


def with_rows_for_small_hubs():
    return mock.patch.multiple(hubs, _MIN_HUB_DEGREE=2, _MIN_WORK=0, _MIN_SAVING=0, _MAX_ENTRIES_PER_EDGE=100)


def rules_and_graph(facts, relation, *bodies):
    section = {"relation": relation, "families": [family(1.0, *bodies)], "priors": [], "itself": 0.0}
    contents = model_of(document_of(facts, [section]), facts).contents
    return contents.predictor, contents.data.graph


@pytest.mark.parametrize("every_link", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_rows_of_hubs_change_no_score(seed, every_link):
    bodies = [list(body) for body in itertools.product(STEPS, repeat=3)] + [[*STEPS], STEPS[::-1]]
    for some in (bodies, bodies[seed::11]):  # with fewer rules, more scores are exactly 0
        rules, graph = rules_and_graph(random_facts(seed), "p", *some)
        pairs = np.array([(x, 0, y) for x, y in np.ndindex(len(graph.entities), len(graph.entities))])
        queries = Queries.from_facts(graph, pairs).hiding(graph, every_link=every_link)
        expected = dense(rules.score(graph, queries))
        with with_rows_for_small_hubs():
            assert hubs.hub_rows(graph, rules.sections[0].premises(), None, len(queries)) is not None
            found = dense(rules.score(graph, queries))
            at_answers = rules.score_answers(graph, queries).score
        np.testing.assert_allclose(found, expected, rtol=1e-12)
        np.testing.assert_allclose(at_answers, expected[np.arange(len(queries)), queries.answers], rtol=1e-12)


def test_a_hidden_fact_leaves_no_rounding_residue_at_its_answer():
    facts = [(f"person{i}", "speaks", "Welsh") for i in range(7)]
    facts += [(f"person{i}", "lives in", "Bangor" if i else "Trelew") for i in range(7)]
    rules, graph = rules_and_graph(facts, "lives in", PEERS)
    fact = [graph.entities.find("person0"), graph.relations.find("lives in"), graph.entities.find("Trelew")]
    queries = Queries.from_facts(graph, np.array([fact])).hiding(graph)
    with with_rows_for_small_hubs():
        assert rules.score_answers(graph, queries).score.tolist() == [0, 0]


@pytest.mark.parametrize(("towns", "towns_each", "has_rows"), [(20, 1, True), (20, 12, True), (400, 1, False)])
def test_rows_are_used_where_they_are_far_shorter_than_the_hub(towns, towns_each, has_rows):
    facts = [(f"person{i}", "speaks", "Welsh") for i in range(400)]
    facts += [(f"person{i}", "lives in", f"town{(i + j) % towns}") for i in range(400) for j in range(towns_each)]
    rules, graph = rules_and_graph(facts, "lives in", PEERS)
    premises = rules.sections[graph.relations.find("lives in")].premises()
    assert (hubs.hub_rows(graph, premises, None, query_count=10**6) is not None) == has_rows
