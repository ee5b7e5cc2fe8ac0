import random
from collections import Counter

import numpy as np
import pytest
from helpers import named

import nsrules
from nsrules import InputError


def triple(judgement):
    return judgement.head, judgement.relation, judgement.tail


def share_with(verdict, judgements):
    return np.mean([judgement.verdict == verdict for judgement in judgements])


def test_planted_errors_are_doubted_and_true_facts_supported(trees):
    rng = random.Random(0)
    facts = named(trees, "train")
    swapped = [fact for fact in facts if fact[1] in ("father", "mother")][::20]
    wrong_parents = {(rng.choice(swapped)[0], relation, tail) for _, relation, tail in swapped} - set(facts)
    added = {(head, relation, rng.choice(trees.entities.names)) for head, relation, _ in facts[::50]} - set(facts)
    lonely = ("stranger", "wife", "other stranger")
    noisy = sorted({*facts, *wrong_parents, *added, lonely} - set(swapped))
    model = nsrules.learn(noisy, epochs=4, length=2, rank=8, fitted_facts=100, measure=False)

    doubts = model.score()
    assert [j.doubt for j in doubts] == sorted((j.doubt for j in doubts), reverse=True)
    by_fact = {triple(judgement): judgement for judgement in doubts}
    planted = [by_fact.pop(fact) for fact in wrong_parents | added]
    assert share_with("supported", planted) <= 0.1
    assert by_fact.pop(lonely).verdict == "no evidence"
    assert share_with("supported", by_fact.values()) >= 0.9
    assert share_with("contradicted", by_fact.values()) <= 0.01
    assert max(j.probability for j in doubts if j.verdict == "contradicted") < 0.5

    refuted = [j for j in planted if triple(j) in wrong_parents and j.verdict == "contradicted"]
    assert len(refuted) >= 0.7 * len(wrong_parents) > 5
    assert np.mean([(j.rival.head, j.relation, j.rival.tail) in swapped for j in refuted]) >= 0.6


def test_any_method_supports_true_facts_and_not_made_up_ones(model, trees):
    rng = random.Random(0)
    true = named(trees, "train")[::6]
    made_up = [(head, relation, rng.choice(trees.entities.names)) for head, relation, _ in true]
    judgements = model.score(true)
    assert share_with("supported", judgements) >= 0.85
    assert share_with("contradicted", judgements) <= 0.01
    assert share_with("supported", model.score(made_up)) <= 0.1


@pytest.mark.parametrize("method", ["plain-rules", "signed-drum", "drum", "anyburl"])
def test_a_random_graph_has_hardly_any_supported_fact(method):
    rng = random.Random(0)
    facts = [(f"e{rng.randrange(100)}", f"r{rng.randrange(2)}", f"e{rng.randrange(100)}") for _ in range(600)]
    model = nsrules.learn(facts, method=method, length=2, epochs=4, measure=False)
    assert share_with("supported", model.score()) <= 0.1


@pytest.fixture
def workers(tmp_path):
    """A rule file's model. A worker has the one city of the firm, and both trades of the firm."""
    rules = ["city(X,Y) <= firm(X,A), seat(A,Y)", "trade(X,Y) <= firm(X,A), field(A,Y)"]
    (tmp_path / "rules.txt").write_text("".join(f"100\t90\t0.9\t{rule}\n" for rule in rules))
    facts = []
    for firm in range(20):
        trades = [f"trade {firm}", f"trade {firm + 20}"]
        facts += [(f"firm {firm}", "seat", f"city {firm}"), *((f"firm {firm}", "field", trade) for trade in trades)]
        for name in (f"worker {firm}.{i}" for i in range(5)):
            facts.append((name, "firm", f"firm {firm}"))
            if name != "worker 0.0":
                facts += [(name, "city", f"city {firm}"), *((name, "trade", trade) for trade in trades)]
    return nsrules.load(tmp_path / "rules.txt", data=facts)


def test_a_competing_answer_contradicts_only_where_the_relation_has_about_one_answer(workers):
    trade, city, second_city = workers.score(
        [("worker 0.0", "trade", "trade 1"), ("worker 0.0", "city", "city 1"), ("worker 0.1", "city", "city 1")]
    )
    assert (trade.verdict, trade.rival.tail) == ("no evidence", "trade 0")
    assert (city.verdict, city.rival.tail) == ("contradicted", "city 0")
    assert city.rival.share > 0.9
    assert "trade 0" not in str(trade) and "city(worker 0.0, city 0)" in str(city)
    assert (second_city.verdict, second_city.rival.tail, second_city.rival.share) == ("contradicted", "city 0", None)


def test_a_mined_rule_does_not_count_the_fact_that_it_judges(workers):
    new, stated = ("worker 0.0", "city", "city 0"), ("worker 0.1", "city", "city 0")
    assert [judgement.score for judgement in workers.score([new, stated])] == pytest.approx([90 / 105, 89 / 105])
    assert workers.explain(*stated).reasons[0].contribution == pytest.approx(89 / 105)


def test_top_keeps_the_most_doubtful_of_each_verdict(learned):
    model = learned("plain-rules")
    every = model.score(relation="father")
    few = model.score(relation="father", top=2)
    assert few.totals == Counter(judgement.verdict for judgement in every)
    for verdict in few.totals:
        expected = [judgement.doubt for judgement in every if judgement.verdict == verdict][:2]
        assert [judgement.doubt for judgement in few if judgement.verdict == verdict] == pytest.approx(expected)
    assert f"{few.totals['supported']} facts; the 2 most doubtful" in str(few)
    with pytest.raises(InputError, match="every triple"):
        model.score([triple(every[0])], top=2)
