import math
import random
from collections import Counter

import numpy as np
import pytest
from helpers import named
from learners.plain_rules.plain_helpers import document_of, family, forward, model_of

import nsrules
from nsrules import InputError
from nsrules.commands import regularities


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
    assert min(j.probability for j in doubts if j.verdict == "supported") >= 0.1
    assert all((j.verdict == "contradicted") == (j.reason is not None) for j in doubts)

    refuted = [j for j in planted if triple(j) in wrong_parents and j.verdict == "contradicted"]
    assert len(refuted) >= 0.6 * len(wrong_parents) > 5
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
    assert city.reason == '100% of the heads of "city" have one tail, and the rules predict city 0'
    assert "trade 0" not in str(trade) and city.reason in str(city)
    assert (trade.to_dict()["reason"], city.to_dict()["reason"]) == (None, city.reason)
    assert (second_city.verdict, second_city.rival.tail, second_city.rival.share) == ("contradicted", "city 0", None)


def with_second_cities(workers, count):
    """The judgements of the graph's `city` facts, after `count` workers are given the next firm's city too."""
    seconds = [(f"worker {firm}.1", "city", f"city {firm + 1}") for firm in range(count)]
    return seconds, workers.score(relation="city", data=[*named(workers.contents.data, "train"), *seconds])


def test_of_two_stated_answers_the_less_probable_is_contradicted(workers):
    seconds, judgements = with_second_cities(workers, 1)
    assert [triple(j) for j in judgements if j.verdict != "supported"] == seconds == [triple(judgements[0])]
    rule = '98% of the heads of "city" have one tail'  # 98 of 99
    assert judgements[0].reason == f"{rule}, and this is a second, beside the more probable city 0"


def test_rounding_makes_no_stated_answer_more_probable_than_itself_or_its_equal(workers, monkeypatch):
    exact = regularities._best_stated

    def rounded_up(*arguments):
        competitors, log_odds = exact(*arguments)
        return competitors, log_odds + 1e-6

    monkeypatch.setattr(regularities, "_best_stated", rounded_up)
    monkeypatch.setattr(regularities, "_STRICTLY_ONE_ANSWER", 0.95)
    both = [("worker 0.1", "city", "city 1"), ("worker 0.1", "city", "city 2")]
    others = [fact for fact in named(workers.contents.data, "train") if fact[:2] != both[0][:2]]
    assert [judgement.verdict for judgement in workers.score(both, data=others + both)] == ["no evidence"] * 2


def test_a_second_answer_is_no_contradiction_where_many_have_one(workers):
    seconds, judgements = with_second_cities(workers, 10)
    assert {triple(j): j.verdict for j in judgements[:10]} == dict.fromkeys(seconds, "no evidence")


def test_an_entity_of_another_type_is_contradicted_whether_stated_or_not(workers):
    wrong_tail, wrong_head = ("worker 0.1", "trade", "city 3"), ("firm 2", "trade", "trade 9")
    for data, share in ((None, "100%"), ([*named(workers.contents.data, "train"), wrong_tail, wrong_head], "99%")):
        rule = f'{share} of "trade" facts have another type of'
        assert [judgement.reason for judgement in workers.score([wrong_tail, wrong_head], data=data)] == [
            f'city 3 is otherwise most often a tail of "city"; {rule} tail',
            f'firm 2 is otherwise most often a tail of "firm"; {rule} head',
        ]


def test_types_contradict_nothing_in_a_relation_that_mixes_them(workers):
    mixed = [(f"worker {i}.1", "trade", f"{kind} {i}") for i in range(2) for kind in ("city", "firm")]
    few = [fact for fact in named(workers.contents.data, "train") if fact[1] != "trade" or fact[0].endswith(".1")]
    assert workers.score(mixed[:1], data=few + mixed[:1])[0].verdict == "contradicted"
    assert {judgement.verdict for judgement in workers.score(mixed, data=few + mixed)} == {"no evidence"}


def test_an_exception_contradicts_only_if_it_seldom_holds_for_stated_facts():
    facts = [(f"p{i}", "likes", f"p{(i + step) % 40}") for i in range(40) for step in (1, 2)]
    facts += [(f"p{i}", "sued", f"p{(i + 9) % 40}") for i in range(40)]
    document = document_of(facts, [{"relation": "likes", "families": [family(-5, [forward("sued")])]}])
    sued, other = model_of(document, facts).score([("p0", "likes", "p9"), ("p0", "likes", "p8")])
    assert (sued.verdict, other.verdict) == ("contradicted", "no evidence")
    assert sued.reason == 'the graph also states sued(p0, p9); no other "likes" fact has such a link'

    facts += [(f"p{i}", "sued", f"p{i + 1}") for i in range(10)]
    assert model_of(document, facts).score([("p0", "likes", "p9")])[0].verdict == "no evidence"


def test_the_doubt_counts_a_tail_too_many_and_a_common_tail(workers):
    first, second = workers.score([("worker 0.0", "city", "city 1"), ("worker 0.1", "city", "city 1")])
    # The city has 5 other workers, and none of the 99 workers with a city has two.
    for judgement, factor in ((first, 1 + 5), (second, (1 + 5) * (1 + 99))):
        assert judgement.doubt == pytest.approx(math.log1p(factor * (1 / judgement.probability - 1)))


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
