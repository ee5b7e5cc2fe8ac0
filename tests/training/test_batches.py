"""The stream of training queries."""

import numpy as np
import pytest

from nsrules import Dataset
from nsrules.training.batches import Hiding, TrainingQueries, batches


def test_edge_dropout_is_resampled_and_the_remaining_asked_facts_are_hidden(trees):
    graph = trees.train_graph
    stream = batches(graph, TrainingQueries(graph, graph.facts), Hiding(False, np.empty(0)), 64, 0, dropout=0.25)
    steps = [next(stream) for _ in range(12)]
    assert len({walked.keys.tobytes() for walked, _ in steps}) > 2
    for walked, queries in steps:
        assert walked.fact_count == pytest.approx(0.75 * graph.fact_count, rel=0.06)
        held = walked.find_edges(queries.sources, queries.relations, queries.answers) >= 0
        assert 0 < held.mean() < 1 and ((queries.hidden[:, 0] == queries.relations) == held).all()


def test_a_query_that_isolates_an_entity_is_kept_only_if_its_relation_has_no_others():
    ring = [(f"e{i}", "knows", f"e{(i + 1) % 5}") for i in range(5)] + [("e0", "knows", "e0")]
    stranded = [("e0", "knows", "leaf"), ("e1", "knows", "twin"), ("twin", "knows", "e1"), ("me", "knows", "me")]
    codes = [(f"e{i}", "code", f"c{i}") for i in range(3)]
    graph = Dataset.from_splits({"train": ring + stranded + codes}).train_graph

    def asked(**options):
        stream = batches(graph, TrainingQueries(graph, graph.facts), Hiding(True, np.empty(0)), 64, 0, **options)
        queries = next(stream)[1]
        tails = queries[queries.relations < len(graph.relations)]
        assert len(queries) == 2 * len(tails)
        return sorted(map(graph.named, np.c_[tails.sources, tails.relations, tails.answers]))

    assert asked(skip_isolated=True) == sorted(ring + codes) and asked() == sorted(ring + stranded + codes)
