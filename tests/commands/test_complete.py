import csv

import numpy as np
import pytest
from helpers import named

import nsrules
from nsrules.commands.candidates import Scope, candidates
from nsrules.data import family_trees


def test_complete_finds_the_facts_that_no_split_holds(model, trees):
    truth, facts = set(named(family_trees(300, seed=1, left_out=0), "train")), set(named(trees, "train"))
    found = model.complete(top=40)
    triples = [(fact.head, fact.relation, fact.tail) for fact in found]
    assert len(set(triples)) == 40 and not set(triples) & {*facts, *named(trees, "valid"), *named(trees, "test")}
    assert np.mean([triple in truth for triple in triples]) >= (0.9 if model.method == "signed-drum" else 0.6)
    assert [fact.probability for fact in found] == sorted((fact.probability for fact in found), reverse=True)
    assert all(fact.evidence and set(fact.evidence) <= facts for fact in found)
    assert [fact.score for fact in found] == pytest.approx([judgement.score for judgement in model.score(triples)])


@pytest.mark.parametrize("method", ["plain-rules", "signed-drum", "anyburl"])
def test_a_shorter_list_is_the_start_of_a_longer_one(learned, method):
    model = learned(method)
    longer = [fact.probability for fact in model.complete("aunt", top=30)]
    assert [fact.probability for fact in model.complete("aunt", top=5)] == pytest.approx(longer[:5])
    reaching = [fact.probability for fact in model.complete("aunt", min_probability=longer[9])]
    assert reaching[:10] == pytest.approx(longer[:10]) and min(reaching) >= longer[9]


def test_a_least_probability_loses_no_mined_fact(learned):
    model = learned("anyburl")
    context = model._context()
    scope = Scope(context.settled, None, None, None)
    for relation in context.learned[:4].tolist():
        offered = candidates(context, model._calibration, relation, scope, None, -np.inf)
        least = np.quantile(offered.log_odds, 0.98) - 1e-6
        found = candidates(context, model._calibration, relation, scope, None, least)
        assert sorted(found.facts.tolist()) == sorted(offered.facts[offered.log_odds >= least].tolist()) != []


def test_plain_rules_give_the_best_facts_of_all_relations_with_their_printed_rules(learned):
    model = learned("plain-rules")
    found = model.complete(top=25)
    offered = model.complete(top="all")
    assert len(offered) > 25
    assert [fact.probability for fact in found] == pytest.approx([fact.probability for fact in offered[:25]])
    assert {fact.rule for fact in offered} <= {rule.rule for rule in model.rules(top="all")}
    assert not model.complete(min_probability=1)


def test_complete_marks_mirrors_and_keeps_names_as_text(tmp_path):
    couples = [(f"=a{i}", "spouse", f"@b{i}") for i in range(100)]
    model = nsrules.learn(couples + [fact[::-1] for fact in couples[3:]], method="signed-drum", epochs=20, length=2)
    count, _ = model.complete_to(tmp_path / "new.csv", top=3)
    with (tmp_path / "new.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert count == 3 and {(row["head"], row["tail"], row["mirror"]) for row in rows} == {
        (f"'@b{i}", f"'=a{i}", "true") for i in range(3)
    }
    assert {row["rule"] for row in rows} == {"spouse(X, Y) ← spouse(Y, X)"}
