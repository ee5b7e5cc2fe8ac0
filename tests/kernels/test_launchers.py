"""Launchers refuse what would take a kernel outside its arrays."""

import numpy as np
import pytest

from nsrules.graph import Graph
from nsrules.graph.negative_samples import NegativeSamples
from nsrules.graph.paths import Paths
from nsrules.graph.queries import NONE, Queries
from nsrules.kernels.bodies.path_counts import count_paths, padded, score_bodies
from nsrules.kernels.bodies.path_tables import NegativeProposal, path_tables
from nsrules.kernels.chains.walker import SignedWeights, Walker
from nsrules.kernels.clauses import count_clauses, find_path

GRAPH = Graph.from_triples([("a", "r", "b"), ("b", "r", "c")])
ANSWERED = Queries.ask(0, 0, 1)
UNANSWERED = Queries.ask(0, 0)
BODIES = padded([(0, 1)])
WEIGHTS = SignedWeights(*map(np.ones, [(1, 2, 2, 3), (1, 2), (1, 2), (1, 2, 0, 2), (1, 2, 2), (1,)]))


def walker(queries=ANSWERED, widest=None, **options):
    return Walker(GRAPH, queries, Paths(2, widest=widest), **options)


def proposal(draw):
    return NegativeProposal(np.ones(1), np.zeros(3), 1, np.array([[draw]]), np.ones((1, 1)), np.zeros(1, np.uint64))


def rivals(entity):
    return NegativeSamples(np.array([[entity]]), np.ones((1, 1)))


REFUSALS = {
    "operators from": lambda: list(score_bodies(GRAPH, ANSWERED, padded([(2,)]), np.ones(1))),
    "end in padding": lambda: path_tables(GRAPH, ANSWERED, BODIES[:, :-1], proposal(draw=2)),
    "draws from": lambda: path_tables(GRAPH, ANSWERED, BODIES, proposal(draw=3)),
    "range of targets": lambda: count_paths(GRAPH, UNANSWERED, [(0,)]),
    "weights of shape": lambda: score_bodies(GRAPH, ANSWERED, BODIES, np.ones(2)),
    "an answer for every query": lambda: walker(UNANSWERED).mass_losses(WEIGHTS.attention, None, True),
    "constants from": lambda: count_clauses(GRAPH, np.array([[0, 3, NONE, 1, 0]])),
    "lengths from": lambda: count_clauses(GRAPH, np.array([[0, NONE, NONE, 2, 0]])),
    "a body in every clause": lambda: count_clauses(GRAPH, np.array([[0, NONE, NONE, 0, NONE]])),
    "entities from": lambda: find_path(GRAPH, np.array([0, NONE, NONE, 1, 0]), 0, 3, True),
    "places from": lambda: walker(places=np.array([-1])),
    "in a vocabulary": lambda: walker(vocabularies=np.array([[2]])),
    "attention over": lambda: walker(places=np.array([1])).signed_evidence(WEIGHTS),
    "gains of shape": lambda: walker().signed_evidence(WEIGHTS._replace(gain=np.ones((1, 9)))),
    "a prior of shape": lambda: walker().signed_losses(WEIGHTS._replace(prior=np.ones((1, 2, 1))), None, None),
    "no conditions": lambda: walker().signed_losses(WEIGHTS._replace(conditions=np.ones((1, 2, 2, 2))), None, None),
    "gradients of shape": lambda: walker().signed_gradients(WEIGHTS, np.ones((1, 2))),
    "negative samples from": lambda: walker().signed_losses(WEIGHTS, None, rivals(3)),
    "got both": lambda: walker(widest=1).signed_losses(WEIGHTS, None, rivals(2)),
    "targets from": lambda: walker().draw(WEIGHTS.attention, WEIGHTS.conditions, np.array([[NONE]]), 1, None),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_arguments_are_refused(message):
    with pytest.raises(ValueError, match=message):
        REFUSALS[message]()
