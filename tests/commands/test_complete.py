import csv
from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import named

import nsrules
from nsrules import InputError
from nsrules.commands import candidates
from nsrules.data import family_trees
from nsrules.predictors.reasons import NO_CITATION
from nsrules.probability.calibration import Calibration
from nsrules.probability.domain_range import likely_domain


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


@pytest.mark.parametrize("method", ["signed-drum", "drum", "anyburl"])
def test_the_bound_by_each_tails_best_head_loses_no_fact(learned, method, monkeypatch):
    monkeypatch.setattr("nsrules.commands.complete._citations", lambda _, facts: [NO_CITATION] * len(facts))
    model = learned(method)
    everything = [(fact.head, fact.tail, fact.probability) for fact in model.complete("aunt", top="all")]
    expected = everything[: len(everything) // 4]
    spy = Mock(wraps=candidates._max_scores_back)
    monkeypatch.setattr(candidates, "_max_scores_back", spy)
    monkeypatch.setattr(candidates, "_BUFFERED_PER_FACT", 0)
    monkeypatch.setattr(candidates, "_PAIRS_PER_BATCH", 2000)
    found = model.complete("aunt", top=len(expected))
    assert spy.called and [(fact.head, fact.tail, fact.probability) for fact in found] == expected


@pytest.mark.parametrize("relation", ["aunt", "father"])
def test_complete_gives_all_that_predict_does(model, relation, monkeypatch):
    monkeypatch.setattr("nsrules.commands.complete._citations", lambda _, facts: [NO_CITATION] * len(facts))
    graph = model.contents.data.graph
    operator = graph.relations.ids[relation]
    heads, tails = ({graph.entities[i] for i in likely_domain(graph, o)} for o in (operator, graph.inverse(operator)))
    heads = sorted(heads)[:: len(heads) // 20]  # more than are asked at first
    expected = {
        (found.head, answer.entity): answer.probability
        for found in model.predict_each([(head, relation, "?") for head in heads], top="all")
        for answer in found.answers
        if answer.supported and not answer.known and answer.entity in tails
    }

    def completed(**options):
        found = model.complete(relation, candidates=heads, side="head", **options)
        return {(fact.head, fact.tail): fact.probability for fact in found}

    falling = sorted(expected.values(), reverse=True)
    for least in (falling[5], falling[len(falling) // 2]):
        least *= 1 - 1e-6
        reaching = {pair: probability for pair, probability in expected.items() if probability >= least}
        assert completed(min_probability=least) == pytest.approx(reaching)
    assert completed(top="all") == pytest.approx(expected)
    assert list(completed(top=3).values()) == pytest.approx(falling[:3])


def greedily(facts, per_head, per_tail):
    heads, tails = Counter(), Counter()
    for fact in facts:
        if heads[fact.head] != per_head and tails[fact.tail] != per_tail:
            heads[fact.head] += 1
            tails[fact.tail] += 1
            yield fact.head, fact.relation, fact.tail


@pytest.mark.parametrize("method", ["plain-rules", "anyburl"])
@pytest.mark.parametrize("options", [{}, {"heads": 40}, {"min_probability": 0.01}])
def test_a_spread_list_is_the_greedy_choice_from_the_whole_list(learned, method, options, monkeypatch):
    monkeypatch.setattr("nsrules.commands.complete._citations", lambda _, facts: [NO_CITATION] * len(facts))
    monkeypatch.setattr("nsrules.commands.spreading._MAX_SEARCHED", 12)  # so that it takes many searches
    if method == "anyburl":  # its scores vary by 1e-16 with the batch, which would reorder ties
        exact = Calibration.log_odds_of_answers
        monkeypatch.setattr(Calibration, "log_odds_of_answers", lambda *given: exact(*given).round(10))
    model, relations = learned(method), ["aunt", "uncle", "brother"]
    whole = model.complete(relations, top="all", **options)
    for per_head, per_tail, top in ((1, None, "all"), (None, 2, "all"), (2, 1, "all"), (1, 1, 15)):
        expected = list(greedily(whole, per_head, per_tail))[: None if top == "all" else top]
        found = model.complete(relations, top=top, per_head=per_head, per_tail=per_tail, **options)
        assert [(fact.head, fact.relation, fact.tail) for fact in found] == expected
        assert 12 < len(found) < len(whole)


def test_a_relation_can_be_left_out(learned):
    model = learned("plain-rules")
    whole = model.complete(top="all")
    left_out = whole[0].relation
    assert model.complete(top=20, except_=left_out) == [fact for fact in whole if fact.relation != left_out][:20]
    with pytest.raises(InputError, match="leaves no relation"):
        model.complete("aunt", except_=["aunt"])
    with pytest.raises(InputError, match="Did you mean 'aunt'"):
        model.complete(except_="aunnt")


def test_without_out_the_facts_are_printed(cli, learned, tmp_path):
    model = learned("plain-rules")
    folder = model.save(tmp_path / "model")
    assert cli("complete", folder).startswith(f"{model.complete(top=20)}\nThese are the best 20.")
    assert cli("complete", folder, "--top", 30) == f"{model.complete(top=30)}\n"
    assert cli("complete", folder, "--min-probability", 1) == "Found no new fact.\n"
    expected = [fact.to_dict() for fact in model.complete(per_head=1, per_tail=2, except_=["aunt", "son"])]
    options = ["--per-head", 1, "--per-tail", 2, "--except", "aunt", "--except", "son"]
    assert cli.json("complete", folder, *options) == expected
    assert cli.json("complete", folder, *options, "--out", tmp_path / "new.csv")[0]["facts"] == len(expected) > 20
    assert "per_head must be" in cli.refused("complete", folder, "--per-head", 0)


@pytest.fixture(params=["plain-rules", "drum", "anyburl"])
def clubs(request):
    """Each of 4 hosts knows 30 of the 60 members of a club, so each has 30 new facts."""
    facts = [(f"host {club}", "runs", f"club {club}") for club in range(4)]
    facts += [(f"member {i}", "in", f"club {i % 4}") for i in range(240)]
    facts += [(f"host {i % 4}", "knows", f"member {i}") for i in range(120)]
    return nsrules.learn(facts, method=request.param, relation="knows", length=2, epochs=4, measure=False)


def test_a_head_may_have_many_new_tails_and_a_list_too_long_is_refused(clubs, monkeypatch):
    expected = {(f"host {i % 4}", f"member {i}") for i in range(120, 240)}
    for options in ({"top": "all"}, {"min_probability": 0}, {"top": 1000}):
        assert expected <= {(fact.head, fact.tail) for fact in clubs.complete(**options)}

    monkeypatch.setattr("nsrules.commands.candidates.MAX_LISTED", 50)
    monkeypatch.setattr("nsrules.commands.complete.MAX_LISTED", 50)
    monkeypatch.setattr("nsrules.commands.spreading.MAX_LISTED", 50)
    for options in ({"top": "all"}, {"min_probability": 0}, {"top": "all", "per_head": 20}):
        with pytest.raises(InputError, match=r"more than 50 new facts.*--top N"):
            clubs.complete(**options)
    assert len(clubs.complete(top=100)) == 100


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
