import itertools
import re

import numpy as np
import pytest
from helpers import graph_of, named, random_case, twins
from hypothesis import given
from hypothesis import strategies as st

from nsrules.rules import listing
from nsrules.rules.clauses import Clause
from nsrules.training.attention import to_attention

entities = st.integers(0, 4)


@given(
    facts=st.lists(st.tuples(entities, st.integers(0, 1), entities), min_size=1, max_size=16),
    body=st.lists(st.integers(0, 3), min_size=1, max_size=3).map(tuple),
)
def test_counts_equal_brute_force_on_the_printed_clause(facts, body):
    (rule,) = listing.count_rules(graph_of(facts, 5, 2), 0, [(Clause(0, body), 1)])
    atoms = re.findall(r"r(\d)\((\w), (\w)\)", rule.rule)[1:]
    variables = sorted({variable for atom in atoms for variable in atom[1:]})
    bindings = (
        dict(zip(variables, values, strict=True)) for values in itertools.permutations(range(5), len(variables))
    )
    pairs = {(b["X"], b["Y"]) for b in bindings if all((b[h], int(r), b[t]) in facts for r, h, t in atoms)}
    support = sum((x, 0, y) in facts for x, y in pairs)
    assert (rule.predictions, rule.support, rule.sampled) == (len(pairs), support, False)
    assert rule.confidence == support / max(len(pairs), 1)


def test_dear_counts_are_estimated_and_marked(trees, monkeypatch):
    graph = trees.train_graph
    brother = graph.relations.find("brother")
    rules = [(Clause(brother, (brother, brother)), 1)]
    (exact,) = listing.count_rules(graph, brother, rules)
    monkeypatch.setattr(listing, "_EDGES_A_COUNT", 400)
    (estimate,) = listing.count_rules(graph, brother, rules)
    assert estimate.sampled and not exact.sampled and "~" in str(estimate)
    assert estimate.predictions == pytest.approx(exact.predictions, rel=0.4)


@pytest.mark.parametrize("kind", ["Drum", "NeuralLP"])
def test_best_first_search_finds_the_heaviest_bodies(kind):
    graph, queries = graph_of([(0, 0, 0), (0, 1, 0)], 1, 2), random_case(0)[1]  # every body can be walked
    attention = to_attention(twins(kind, "table", {}, graph, queries, 3, 2)[0])
    automaton = attention.automaton(0)
    weights = {body: automaton.weight(body) for n in range(4) for body in itertools.product(range(4), repeat=n)}
    assert sum(weights.values()) == pytest.approx(2)  # each chain's attention is a distribution over bodies
    found = attention.strongest_bodies(graph, 0, 12)
    assert list(found) == sorted(weights, key=weights.get, reverse=True)[:12]
    np.testing.assert_allclose(list(found.values()), [weights[body] for body in found])


def test_printed_rules_are_true_to_the_graph(model, trees):
    facts = set(named(trees, "train"))
    rules = model.rules("husband", top=4)
    assert len(rules) == 4 and any(rule.confidence > 0.6 and rule.support > 10 for rule in rules)
    for rule in rules:
        assert rule.exception == (rule.weight < 0)
        assert rule.example is None if not rule.support else {rule.example.fact, *rule.example.path} <= facts
    assert list(rules.to_pandas()["support"]) == [rule.support for rule in rules]


def test_audit(model):
    audit = model.audit()
    assert audit.model_mrr == model.evaluate().mrr
    if model.method == "signed-drum":
        assert (audit.rules_mrr, audit.top1_agreement) == (audit.model_mrr, 1)
        assert audit.horn_mrr > audit.model_mrr - 0.04 and audit.rules_per_relation <= 8
    elif model.method in ("anyburl", "rnnlogic"):
        assert audit.rules_mrr == audit.model_mrr == pytest.approx(audit.horn_mrr, abs=0.05)
    else:
        assert 0.3 < audit.rules_mrr != audit.model_mrr and 0.3 < audit.top1_agreement < 1
