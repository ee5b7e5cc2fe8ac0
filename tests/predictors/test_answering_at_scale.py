"""What keeps answering within time and memory changes no answer."""

import pickle

import numpy as np

import nsrules
from nsrules.evaluation import Scorer, rank
from nsrules.kernels.chains import walker as cpu
from nsrules.kernels.clauses import applying
from nsrules.util.parallel import use_threads


def test_a_model_that_has_answered_can_be_sent_to_another_process(learned):
    metrics = learned("signed-drum").evaluate()
    assert pickle.loads(pickle.dumps(learned("signed-drum"))).evaluate() == metrics


def test_scores_come_a_few_queries_at_a_time(learned, monkeypatch):
    whole = learned("signed-drum").evaluate()
    monkeypatch.setattr(cpu, "_MAX_ENTITIES_PER_LAUNCH", 50)
    assert learned("signed-drum").evaluate() == whole


def test_stopping_early_changes_no_rank(learned, trees, monkeypatch):
    rules, graph = learned("anyburl").contents.predictor, trees.train_graph
    queries = nsrules.Queries.from_facts(graph, trees.test)
    whole = Scorer.ranks(rules, graph, trees.known, queries)
    monkeypatch.setattr(applying, "_BUFFER_SIZE", 50)
    with use_threads(3):
        assert np.array_equal(rank(rules, graph, trees.known, queries), whole)

    def listed(request):
        return sum(len(listing.entities) for listing in rules._candidate_lists(graph, queries, request))

    assert listed(applying.CandidateRequest(rank_only=True)) < 0.9 * listed(applying.CandidateRequest())
