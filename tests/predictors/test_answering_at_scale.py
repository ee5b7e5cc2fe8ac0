"""What keeps answering within time and memory changes no answer."""

import pickle
from types import SimpleNamespace

import numpy as np
from helpers import dense

import nsrules
from nsrules.evaluation import Scorer, rank
from nsrules.kernels import walker as cpu


def test_a_model_that_has_answered_can_be_sent_to_another_process(learned):
    metrics = learned("signed-drum").evaluate()
    assert pickle.loads(pickle.dumps(learned("signed-drum"))).evaluate() == metrics


def test_scores_come_a_few_queries_at_a_time(learned, monkeypatch):
    whole = learned("signed-drum").evaluate()
    monkeypatch.setattr(cpu, "_LISTED_AT_ONCE", 50)
    assert learned("signed-drum").evaluate() == whole


def test_stopping_early_changes_no_rank(learned, trees):
    rules, graph = learned("anyburl").contents.predictor, trees.train_graph
    queries = nsrules.Queries.from_facts(graph, trees.test)
    early = rank(rules, graph, trees.known, queries)
    whole = Scorer.ranks(SimpleNamespace(score_to_rank=rules.score_blind), graph, trees.known, queries)
    assert np.array_equal(early, whole)
    assert dense(rules.score_to_rank(graph, queries)).sum() < 0.9 * dense(rules.score(graph, queries)).sum()
