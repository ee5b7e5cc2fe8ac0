"""predict, explain, score and complete, for every method."""

import csv
import random
import time

import numpy as np
import pytest
from helpers import named

import nsrules
from nsrules.data import family_trees


def test_predict_ranks_every_candidate_and_marks_held_out_answers(model, trees):
    head, relation, tail = named(trees, "test")[0]
    known = {t for h, r, t in named(trees, "train") if (h, r) == (head, relation)}
    answers = model.predict(head, relation, top="all").answers
    assert {answer.entity for answer in answers} == set(trees.entities.names) - known
    assert [a.rank for a in answers] == [1 + sum(b.score > a.score for b in answers) for a in answers]
    assert [a.score for a in answers] == sorted((a.score for a in answers), reverse=True)
    assert next(a.known for a in answers if a.entity == tail) == "test"
    assert model.predict(head, relation, top=3).answers == answers[:3]


def test_a_known_fact_is_judged_as_if_the_graph_lacked_it(model, trees):
    facts = named(trees, "train")
    for fact in facts[::500]:
        expected = model.score([fact], data=[other for other in facts if other != fact])[0].score
        answers = model.predict(*fact[:2], include_known=True, top="all").answers
        assert [(a.score, a.known) for a in answers if a.entity == fact[2]] == [(pytest.approx(expected), "graph")]
        assert model.score([fact])[0].score == model.explain(*fact).score == pytest.approx(expected)


def test_a_file_of_queries_keeps_its_order(model, trees):
    queries = [
        tuple("?" if i == n % 3 else name for i, name in enumerate(fact))
        for n, fact in enumerate(named(trees, "test")[:9])
    ]
    singly = [model.predict(*(None if name == "?" else name for name in query)) for query in queries]
    assert list(model.predict_each(queries)) == singly


def test_the_relation_between_two_entities(model, trees):
    facts = named(trees, "test")[:60]
    found = [prediction.answers[0].entity for prediction in model.predict_each([(h, "?", t) for h, _, t in facts])]
    assert np.mean([relation == fact[1] for relation, fact in zip(found, facts, strict=True)]) > (
        0.8 if model.method == "signed-drum" else 0.5
    )


def test_another_graph_may_have_new_entities_and_unknown_relations(model, trees, caplog):
    facts = [(f"new {h}", r, f"new {t}") for h, r, t in named(trees, "train")]
    head, relation, _ = named(trees, "test")[0]
    moved = model.predict(f"new {head}", relation, top=1, data=[*facts, (f"new {head}", "admires", facts[0][0])])
    own = model.predict(head, relation).answers[0]
    assert moved.answers[0].entity == f"new {own.entity}"
    if model.method not in ("anyburl", "rnnlogic"):  # their constants and biases stay behind
        assert moved.answers[0].score == pytest.approx(own.score)
    assert "1 relation that the model does not know: 'admires'" in caplog.text


def test_explanations_add_up_and_cite_real_paths(model, trees):
    facts = set(named(trees, "train"))
    for fact in named(trees, "test")[:8] + named(trees, "train")[::300]:
        brief, whole = model.explain(*fact), model.explain(*fact, top="all", paths=1000)
        assert sum(reason.contribution for reason in brief.reasons) + brief.remainder == pytest.approx(brief.score)
        assert abs(brief.remainder) <= 0.05 * abs(brief.score) + 1e-12
        assert sum(reason.contribution for reason in whole.reasons) == pytest.approx(whole.score, abs=1e-9)
        for reason, shorter in zip(whole.reasons, brief.reasons, strict=False):
            assert shorter.path_contributions == pytest.approx(reason.path_contributions[:3])
        for reason in (reason for reason in whole.reasons if reason.kind != "prior"):
            assert sum(reason.path_contributions) == pytest.approx(reason.contribution)
            if model.method == "anyburl" and "(X, Y) ←" not in reason.rule:
                assert set(reason.paths[0]) <= facts - {fact}  # a rule with a constant need not link the pair
                continue
            for path in reason.paths:
                at = fact[0]
                for h, _, t in path:
                    assert at in (h, t)
                    at = t if at == h else h
                assert at == fact[2] and set(path) <= facts - {fact}


def test_the_prior_of_an_entity_asked_about_itself_adds_up(learned, trees):
    facts = [*named(trees, "train"), ("ann", "aunt", "ann")]
    explanation = learned("signed-drum").explain("ann", "aunt", "ann", top="all", data=facts)
    assert explanation.remainder == pytest.approx(0, abs=1e-9) and "prior" in [
        reason.kind for reason in explanation.reasons
    ]


def test_explaining_stays_quick_through_hubs(trees):
    model = nsrules.learn(trees, epochs=1, length=4, rank=8)
    middle = [f"m{i}" for i in range(5000)]  # 25 million paths of four steps from a to b
    hubs = nsrules.load_data([(m, "son", hub) for m in middle for hub in ("a", "hub", "b")])
    began = time.monotonic()
    explanation = model.explain("a", "wife", "b", data=hubs, top="all")
    assert time.monotonic() - began < 10
    assert explanation.remainder == pytest.approx(0, abs=1e-6) and max(len(r.paths) for r in explanation.reasons) == 3


def test_planted_wrong_facts_are_the_most_doubted(trees):
    rng, facts = random.Random(0), named(trees, "train") + named(trees, "valid") + named(trees, "test")
    swapped = [fact for fact in facts if fact[1] in ("father", "mother")][::20]
    wrong = {(rng.choice(swapped)[0], relation, tail) for _, relation, tail in swapped} - set(facts)
    lonely = ("stranger", "wife", "other stranger")
    model = nsrules.learn([*(set(facts) - set(swapped)), *wrong, lonely], epochs=4, length=2, rank=8)
    doubts = model.score()
    by_fact = {(j.head, j.relation, j.tail): j for j in doubts}
    assert len(wrong) >= 10 and len(wrong & set(list(by_fact)[: 2 * len(wrong)])) >= 0.9 * len(wrong)
    assert by_fact[lonely].verdict == "no evidence"
    assert np.mean([by_fact[fact].verdict == "contradicted" for fact in wrong]) >= 0.8
    assert (
        np.mean([(by_fact[f].rival.head, f[1], by_fact[f].rival.tail) in swapped for f in wrong if by_fact[f].rival])
        >= 0.6
    )
    assert np.mean([j.verdict == "supported" for fact, j in by_fact.items() if fact not in wrong]) > 0.97


def test_complete_finds_the_facts_that_no_split_holds(model, trees):
    truth, facts = set(named(family_trees(300, seed=1, left_out=0), "train")), set(named(trees, "train"))
    found = model.complete(top=40)
    triples = [(fact.head, fact.relation, fact.tail) for fact in found]
    assert len(set(triples)) == 40 and not set(triples) & {*facts, *named(trees, "valid"), *named(trees, "test")}
    assert np.mean([triple in truth for triple in triples]) >= (0.9 if model.method == "signed-drum" else 0.6)
    assert [fact.plausibility for fact in found] == sorted((fact.plausibility for fact in found), reverse=True)
    assert all(fact.evidence and set(fact.evidence) <= facts for fact in found)
    assert [fact.score for fact in found] == pytest.approx([judgement.score for judgement in model.score(triples)])


def test_complete_marks_mirrors_and_keeps_names_as_text(tmp_path):
    couples = [(f"=a{i}", "spouse", f"@b{i}") for i in range(100)]
    model = nsrules.learn(couples + [fact[::-1] for fact in couples[3:]], epochs=20, length=2)
    count, _ = model.complete_to(tmp_path / "new.csv", top=3)
    with (tmp_path / "new.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert count == 3 and {(row["head"], row["tail"], row["mirror"]) for row in rows} == {
        (f"'@b{i}", f"'=a{i}", "true") for i in range(3)
    }
    assert {row["rule"] for row in rows} == {"spouse(X, Y) ← spouse(Y, X)"}
