"""The queries that plain rules are fitted to, in a run and in an update."""

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.learners.plain_rules.fit.examples import Asked
from nsrules.training.batches import is_worth_asking
from nsrules.training.training_data import TrainingData


def hidden_queries(data: TrainingData, graph: Graph, facts: np.ndarray, rng: np.random.Generator) -> Asked:
    """Ask for both ends of training facts and negatives, as signed DRUM's training does."""
    queries = data.hiding.apply(graph, Queries.from_facts(graph, facts), rng)
    return Asked(graph, data.graph.stated, queries[is_worth_asking(graph, queries)], data.negatives)
