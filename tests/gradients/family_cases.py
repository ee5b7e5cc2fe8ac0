"""The model of plain rules under autograd and in NumPy, with the same random numbers."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from helpers import random_case, reference_queries

from nsrules import Graph, Queries, neural, reference
from nsrules.graph.steps import Feature
from nsrules.neural.families import Constant

LINKED = 4  # the graphs have two relations
BODIES = [(0,), (3,), (LINKED,), (0, 2), (1, LINKED), (LINKED, LINKED), (0, 2, 1), (LINKED, 0, LINKED)]
FEATURES = [Feature(0, False), Feature(2, True), Feature(1, True), Feature(LINKED, False), Feature(LINKED, True)]
# Some of these test the very fact that a query hides.
CONSTANTS = [
    Constant(variable, step, target, answer)
    for variable, step, (target, answer) in product(range(2), range(4), [(0, 0), (2, 2), (1, 1), (2, 3)])
]
OF_NEIGHBOURS = [
    Constant(variable, 0, 2, 1, through, count) for variable, through, count in product(range(2), range(4), (1, 2))
]
FAMILIES = 3
CASES = [(0, None), (1, None), (2, 2), (3, 4)]  # a seed, and the cut at hubs
EXACT = {"rtol": 0, "atol": 1e-10}


class Case(NamedTuple):
    graph: Graph
    queries: Queries
    module: neural.Families
    twin: reference.Families
    twin_queries: list
    targets: np.ndarray  # [B, N]


def case_of(seed, widest, overlapping=True, constants=()):
    """Make both twins with random numbers, and soft targets. `overlapping` families have rules in common."""
    graph, queries = random_case(seed)
    rng = np.random.default_rng(seed)
    membership = np.arange(len(BODIES))[:, None] % FAMILIES == np.arange(FAMILIES)
    if overlapping:
        membership |= rng.random(membership.shape) < 0.4
    module = neural.Families(BODIES, membership, FEATURES, widest, constants).double()
    torch.manual_seed(seed)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.normal_()
        module.weight.copy_(module.weight.abs() * torch.tensor([1, 1, -1]))

    targets = rng.random((len(queries), len(graph.entities)))
    targets[queries.other_answers(graph)] = 0
    targets /= targets.sum(axis=1, keepdims=True)
    plain = reference_queries(graph, queries)
    twin_queries = [replace(query, target=target) for query, target in zip(plain, targets, strict=True)]
    twin = reference.Families(BODIES, membership, FEATURES, widest, constants)
    return Case(graph, queries, module, twin, twin_queries, targets)
