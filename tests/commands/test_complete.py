import csv

import numpy as np
import pytest
from helpers import named

import nsrules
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
