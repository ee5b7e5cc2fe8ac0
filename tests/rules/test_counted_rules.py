import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
from helpers import graph_of
from hypothesis import given
from hypothesis import strategies as st

import nsrules
from nsrules.rules import listing
from nsrules.rules.clauses import Clause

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
    heads, tails = ({fact[end] for fact in facts if fact[1] == 0} for end in (0, 2))
    assert rule.typed_confidence == support / max(sum(x in heads and y in tails for x, y in pairs), 1)


@pytest.mark.parametrize(
    "sort, keys", [("confidence", ("typed_confidence", "support")), ("support", ("support", "typed_confidence"))]
)
def test_every_method_sorts_its_rules_and_lists_the_first_of_them(model, sort, keys):
    def figures(**options):
        rules = [rule for rule in model.rules("aunt", **options) if rule.kind != "prior"]
        return [(not rule.exception, *(getattr(rule, key) for key in keys)) for rule in rules]

    expected = sorted(figures(top="all"), reverse=True)
    assert figures(top="all", sort=sort) == expected
    assert figures(top=6, sort=sort) == expected[:6] and len(model.rules("aunt", top=6, sort=sort)) == len(expected[:6])


def test_dear_counts_are_estimated_and_marked(trees, monkeypatch):
    graph = trees.train_graph
    brother = graph.relations.find("brother")
    rules = [(Clause(brother, (brother, brother)), 1)]
    (exact,) = listing.count_rules(graph, brother, rules)
    monkeypatch.setattr(listing, "_EDGES_PER_COUNT", 400)
    (estimate,) = listing.count_rules(graph, brother, rules)
    assert estimate.sampled and not exact.sampled and "~" in str(estimate)
    assert estimate.predictions == pytest.approx(exact.predictions, rel=0.4)
    assert estimate.typed_confidence == pytest.approx(exact.typed_confidence, rel=0.4)


def test_a_mined_rule_with_a_small_sample_is_still_sorted_by_its_whole_support(learned):
    contents = learned("anyburl").contents
    mined = contents.predictor
    (best,) = nsrules.Model(contents).rules("aunt", top=1, sort="support")
    is_general = mined.correct >= best.support
    sampled = replace(mined, correct=np.where(is_general, 1, mined.correct), sampled=is_general)
    (found,) = nsrules.Model(replace(contents, predictor=sampled)).rules("aunt", top=1, sort="support")
    assert found.support == best.support
