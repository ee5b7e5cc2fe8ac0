"""Queries are walked in blocks. Each must score as it does alone, and as in the walk for single answers."""

import itertools

import numpy as np
import pytest
from helpers import dense
from plain_helpers import random_facts

from nsrules import Graph, Queries
from nsrules.graph.attributes import Attribute
from nsrules.graph.premises import Comparison, HasFact, IsEntity, ValueTest, in_order
from nsrules.learners.plain_rules.predictor import PlainRules
from nsrules.learners.plain_rules.rules import ConstantRule, Family, RelationRules, Rule

P, Q, BACK_P, LINKED = 0, 1, 3, 6


def older(variable, other):
    return Comparison(variable, "age", other, "age", "≥", 1, "number")


def adult(variable):
    return ValueTest(variable, "age", "number", "≥", 2)


def family_of(weight, *premises):
    return Family(weight, tuple(Rule(body, 3.0 + i, in_order(tests)) for i, (body, tests) in enumerate(premises)))


FAMILIES = (
    family_of(1.5, ((LINKED,) * 3, []), ((LINKED, P, LINKED), []), ((LINKED,) * 3, [adult(1)]), ((P, BACK_P), [])),
    family_of(0.7, ((LINKED, LINKED), [older(2, 0)]), ((Q, LINKED), [older(2, 0)]), ((LINKED,) * 3, [older(1, 2)])),
    family_of(-1, ((LINKED,), [HasFact(1, BACK_P)]), ((LINKED, LINKED), [HasFact(1, P, "c"), HasFact(0, Q)])),
    family_of(2.1, ((), [adult(0), IsEntity(1, "c")]), ((), [older(0, 1)]), ((), [HasFact(0, P), HasFact(1, BACK_P)])),
)
CONSTANTS = (
    ConstantRule(HasFact(0, P, "c"), "b", 0.5, 0.25),
    ConstantRule(HasFact(0, Q, "c"), "c", -1.5, -1.0),
    ConstantRule(HasFact(1, BACK_P, "b"), "b", 2.0, 1.0),
    ConstantRule(HasFact(1, Q, "c", through=Q), "a", 0.7, 0.1),
)


@pytest.mark.parametrize("hub_limit", [None, 4])
@pytest.mark.parametrize("seed", [0, 1])
def test_a_query_scores_the_same_in_any_block(seed, hub_limit):
    plain = Graph.from_triples(random_facts(seed))
    ages = Attribute.from_values("number", np.arange(6), np.random.default_rng(seed).permutation(6))
    graph = Graph(plain.entities, plain.relations, plain.facts, {"age": ages})
    rules = PlainRules(
        {P: RelationRules(FAMILIES, constants=CONSTANTS)}, hub_limit, scores_training_facts=bool(hub_limit)
    )
    everyone = range(len(graph.entities))
    for operator in (P, BACK_P):
        sources, answers = np.array(list(itertools.product(everyone, everyone))).T
        queries = Queries.ask(sources, operator, answers).hiding(graph, every_link=bool(seed))
        scores = dense(rules.score(graph, queries))
        assert scores[np.arange(len(queries)), answers] == pytest.approx(rules.score_answers(graph, queries).score)

        shuffled = np.random.default_rng(0).permutation(len(queries))
        assert np.array_equal(dense(rules.score(graph, queries[shuffled])), scores[shuffled])
        for row in shuffled[:8]:
            assert np.array_equal(dense(rules.score(graph, queries[[row]])), scores[[row]])
