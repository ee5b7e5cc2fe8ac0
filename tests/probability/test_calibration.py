import itertools
import json
import math
import random
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from conftest import METHODS, QUICK
from helpers import graph_of, named

import nsrules
from nsrules.data import Dataset, family_trees
from nsrules.learners.plain_rules.predictor import PlainRules
from nsrules.predictors.context import Context
from nsrules.probability import calibration, reliability
from nsrules.probability.negative_sampling import draw_sample
from nsrules.storage import Contents

FEMALE = ["wife", "mother", "daughter", "sister", "aunt", "niece"]
MALE = ["husband", "father", "son", "brother", "uncle", "nephew"]
OTHER_SEX = dict(zip(FEMALE + MALE, MALE + FEMALE, strict=True))
SAVED = sorted((Path(__file__).parents[1] / "saved").glob("[123]/*"))


@pytest.fixture(scope="module")
def truth():
    return set(named(family_trees(300, seed=1, left_out=0), "train"))


def true_share_of_sure_answers(model, trees, truth):
    """Of the top answers to arbitrary queries that have a probability of .5 or more."""
    rng = random.Random(0)
    asked = [(rng.choice(trees.entities.names), rng.choice(FEMALE + MALE)) for _ in range(400)]
    queries = [(entity, relation, "?") for entity, relation in asked]
    queries += [("?", relation, entity) for entity, relation in asked]
    sure = []
    for found in model.predict_each(queries, top=1):
        (answer,) = found.answers
        if answer.probability >= 0.5:
            sure.append((found.head or answer.entity, found.relation, found.tail or answer.entity))
    assert len(sure) >= 30
    return np.mean([fact in truth for fact in sure])


def test_the_default_method_tells_missing_facts_from_absurd_ones(trees, truth):
    model = nsrules.learn(trees, epochs=4, length=2, rank=8, fitted_facts=300, measure=False)
    wrong_sex = [(head, OTHER_SEX[relation], tail) for head, relation, tail in sorted(truth)]
    missing = sorted(truth - set(named(trees, "train")))
    assert np.mean([judgement.probability > 0.5 for judgement in model.score(wrong_sex)]) <= 0.03
    assert np.mean([judgement.probability > 0.5 for judgement in model.score(missing)]) >= 0.7
    assert true_share_of_sure_answers(model, trees, truth) >= 0.9


def test_sure_answers_are_true_under_any_method(model, trees, truth):
    assert true_share_of_sure_answers(model, trees, truth) >= 0.8


def answer_to(model, fact, place):
    """The fact's own answer when the name in this place is asked for."""
    query = [None if i == place else name for i, name in enumerate(fact)]
    answers = model.predict(*query, top=30, include_known=True).answers
    return next(answer for answer in answers if answer.entity == fact[place])


def test_a_fact_has_one_probability_in_every_command(model):
    (new,) = model.complete("uncle", top=1)
    new_fact = (new.head, new.relation, new.tail)
    assert model.score([new_fact])[0].probability == pytest.approx(new.probability)

    stated = model.score(relation="uncle")[-1]
    for fact in (new_fact, (stated.head, stated.relation, stated.tail)):
        (judgement,) = model.score([fact])
        explanation = model.explain(*fact)
        as_head, as_relation, as_tail = (answer_to(model, fact, place) for place in range(3))
        for result in (explanation, as_head, as_relation, as_tail):
            assert result.probability == pytest.approx(judgement.probability)
        assert as_tail.rank == explanation.rank == judgement.rank
        assert as_relation.score == pytest.approx(math.log(judgement.probability))


def test_the_probabilities_of_all_pairs_add_up_to_the_stated_facts(learned, trees):
    queries = [(name, "aunt", "?") for name in trees.entities.names]
    found = learned("plain-rules").predict_each(queries, top=60, include_known=True)
    total = sum(answer.probability for prediction in found for answer in prediction.answers)
    assert total == pytest.approx(sum(relation == "aunt" for _, relation, _ in named(trees, "train")), rel=0.1)


def model_of_desks(facts, weight, gain, priors):
    """A worker's desk is one of those of a team that the worker is in."""
    rule = {"gain": gain, "body": [{"forward": "in"}, {"backward": "of"}]}
    section = {"relation": "desk", "families": [{"weight": weight, "rules": [rule]}], "priors": priors}
    data = nsrules.Dataset.from_splits({"train": facts})
    document = {"format": "nsrules-plain-rules", "version": 1, "relations": data.relations.names, "sections": [section]}
    rules = PlainRules.from_files({"rules.json": json.dumps(document).encode(), "counts.json": b"{}"}, data, {})
    return nsrules.Model(Contents(rules, data, np.array([0]), {"method": "plain-rules"}, {}))


def test_the_candidates_of_a_head_without_its_one_answer_share_one_probability():
    """Nine workers in ten have a stated desk, which is any of the four of their team."""
    facts = [(f"desk {team}.{i}", "of", f"team {team}") for team in range(20) for i in range(4)]
    facts += [(f"worker {i}", "in", f"team {i % 20}") for i in range(200)]
    facts += [(f"worker {i}", "desk", f"desk {i % 20}.{i // 20 % 4}") for i in range(20, 200)]
    model = model_of_desks(facts, 2, 1000, [{"weight": -10, "of": "X", "has": {"forward": "desk"}}])
    answers = model.predict("worker 0", "desk", top=4).answers
    assert [answer.probability for answer in answers] == pytest.approx([0.9 / 4] * 4, rel=0.15)


def test_the_probability_levels_off_where_the_stated_share_does():
    """Workers of small teams score far higher, yet in teams of any size a third have no stated desk."""
    teams = [team for team, size in enumerate([3] * 10 + [12] * 5 + [48] * 2) for _ in range(size)]
    facts = [(f"desk {team}", "of", f"team {team}") for team in set(teams)]
    facts += [(f"worker {i}", "in", f"team {team}") for i, team in enumerate(teams)]
    facts += [(f"worker {i}", "desk", f"desk {team}") for i, team in enumerate(teams) if i % 3]
    model = model_of_desks(facts, 4, 20, [])
    best = model.complete(top=1)[0]
    assert best.probability == pytest.approx(2 / 3, abs=0.15)
    assert best in model.complete(min_probability=best.probability)


def test_the_probability_levels_off_early_where_a_low_score_is_enough():
    """Three workers in four have a stated desk. Those of the one large team score a third of what the others do."""
    teams = [team for team, size in enumerate([1] * 160 + [40]) for _ in range(size)]
    facts = [(f"desk {team}", "of", f"team {team}") for team in range(161)]
    facts += [(f"worker {i}", "in", f"team {team}") for i, team in enumerate(teams)]
    facts += [(f"worker {i}", "desk", f"desk {team}") for i, team in enumerate(teams) if i % 4]
    (judgement,) = model_of_desks(facts, 12, 3, []).score([("worker 160", "desk", "desk 160")])
    assert judgement.probability == pytest.approx(3 / 4, abs=0.15)


@pytest.mark.parametrize("method", METHODS)
def test_the_birthplaces_of_a_person_without_one_add_up_to_about_the_share_that_have_one(method):
    """Four people in five have a stated birthplace. Half live in it, and it is one of their country's five cities."""
    rng = random.Random(0)
    facts = [(f"city {i}", "in", f"country {i % 8}") for i in range(40)]
    for person in range(300):
        city = rng.randrange(40)
        facts.append((f"person {person}", "citizen", f"country {city % 8}"))
        facts.append((f"person {person}", "lives", f"city {rng.choice([city, rng.randrange(40)])}"))
        if person % 5:
            facts.append((f"person {person}", "born", f"city {city}"))
    options = {"length": 2, "epochs": 4, "device": "cpu", "measure": False, **QUICK.get(method, {})}
    model = nsrules.learn(facts, method=method, relation="born", **options)
    found = model.predict_each([(f"person {person}", "born", "?") for person in range(0, 300, 5)], top="all")
    sums = [sum(answer.probability for answer in prediction.answers) for prediction in found]
    with_birthplace = sum(relation == "born" for _, relation, _ in named(model.contents.data, "train"))  # not held out
    assert np.mean(sums) == pytest.approx(with_birthplace / 300, abs=0.25)
    assert max(sums) < 1.25


def test_entities_without_another_fact_make_no_pair_likely(tmp_path):
    """Most books and writers have just one fact. Among the unattached who share a prize, 25 pairs of 90 are stated."""
    facts = [(f"book {i}", "by", f"writer {i}") for i in range(600)]
    facts += [(f"novel {i}", "won", f"prize {i % 10}") for i in range(50)]
    facts += [(f"poet {i}", "judged", f"prize {i % 10}") for i in range(50)]
    facts += [(f"novel {i}", "by", f"poet {i}") for i in range(25)]
    (tmp_path / "rules.txt").write_text("250\t25\t0.1\tby(X,Y) <= won(X,A), judged(Y,A)\n")
    model = nsrules.load(tmp_path / "rules.txt", data=facts)
    assert model.complete(top=1)[0].probability == pytest.approx(25 / 90, abs=0.1)
    only_fact, arbitrary = model.score([facts[0], ("novel 30", "by", "poet 31")])
    assert only_fact.probability < 0.01 and arbitrary.probability < 0.01


def test_no_pair_is_likelier_than_the_stated_facts_bear_out():
    """Only three workers of 300 are in a team with a desk, and theirs are stated. A newcomer scores far higher."""
    facts = [(f"worker {i}", "desk", f"desk {i}") for i in range(300)]
    facts += [(f"worker {i}", "in", f"team {i}") for i in range(3)]
    facts += [(f"desk {i}", "of", f"team {i}") for i in range(3)]
    model = model_of_desks(facts, 2, 1000, [])
    newcomer = [("newcomer", "in", f"team {i}") for i in range(3, 9)] + [
        ("desk 9", "of", f"team {i}") for i in range(3, 9)
    ]
    judgements = model.score([("newcomer", "desk", "desk 9"), facts[0]], data=facts + newcomer)
    assert [judgement.probability for judgement in judgements] == pytest.approx([3 / 4] * 2, abs=0.1)


@pytest.mark.parametrize(
    "method, name, from_tails",
    [
        *((method, "aunt", False) for method in ("plain-rules", "drum", "anyburl")),
        *((method, "father", True) for method in ("drum", "anyburl")),
    ],
)
def test_reliability_equals_a_count_of_every_pair(learned, trees, method, name, from_tails, monkeypatch):
    relation = trees.relations.ids[name]
    model = nsrules.Model(replace(learned(method).contents, learned=np.array([relation])))
    spy = Mock(wraps=reliability._pairs)
    monkeypatch.setattr(reliability, "_pairs", spy)
    monkeypatch.setattr(reliability, "single_ends", lambda *_: [])
    found = model.predict_each([(head, name, "?") for head in trees.entities.names], top="all", include_known=True)
    pairs = np.array([(a.probability, a.known == "graph") for asked in found for a in asked.answers])
    pairs = pairs[pairs[:, 0] >= 0.01]
    tenths = (10 * pairs[:, 0]).astype(int)
    expected = [[np.sum(tenths == tenth), *pairs[tenths == tenth].mean(axis=0)] for tenth in np.unique(tenths)]
    np.testing.assert_allclose([list(figures.values()) for figures in model.reliability()], expected)
    assert (spy.call_args.args[2] != relation) == from_tails


@pytest.mark.parametrize("method", ["plain-rules", "drum", "anyburl"])
@pytest.mark.parametrize("step", [1, -1])
def test_reliability_finds_a_coin_toss_right_half_of_the_time(method, step):
    rng = random.Random(0)
    tosses = [(f"p{person}", "toss", rng.choice(["heads", "tails"]))[::step] for person in range(200)]
    towns = [(f"p{person}", "in", f"town{person % 4}") for person in range(200)]
    options = {"length": 3, "epochs": 1, **QUICK.get(method, {})}
    model = nsrules.learn(
        Dataset.from_splits({"train": tosses + towns}), method=method, relation="toss", measure=False, **options
    )
    bins = [figures for figures in model.reliability() if figures["probability"] > 0.2]
    pairs = sum(figures["answers"] for figures in bins)
    assert pairs == pytest.approx(400, rel=0.1)
    for key in ("probability", "true"):
        assert sum(figures["answers"] * figures[key] for figures in bins) / pairs == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("tail_count, asked", [(40, 1), (4, 0)])
def test_reliability_samples_tails_only_if_they_are_many(tail_count, asked, monkeypatch):
    graph = graph_of([(head, 0, 40 + head % tail_count) for head in range(40)], 80, 1)
    monkeypatch.setattr(reliability, "_unstated", lambda _, __, operator, ___: ([] if operator else range(1000), None))
    assert reliability._query_relation(Mock(graph=graph, stated=graph), None, 0, np.arange(8)) == asked


def test_a_model_that_scores_slowly_is_saved_with_its_probabilities(learned, tmp_path, monkeypatch):
    contents = learned("anyburl").contents
    monkeypatch.setattr(type(contents.predictor), "scores_slowly", lambda *_: True)
    folder = nsrules.Model(replace(contents, learned=contents.learned[:2], calibration={})).save(tmp_path / "model")
    monkeypatch.setattr(calibration, "fit_relation", None)
    assert nsrules.load(folder).complete(top=1)


@pytest.mark.parametrize("name, reverse_queries", [("father", 0), ("aunt", 3)])
def test_an_answer_is_asked_in_reverse_only_if_its_probability_needs_it(learned, name, reverse_queries, monkeypatch):
    model = learned("signed-drum")
    tail = next(tail for _, relation, tail in named(model.contents.data, "train") if relation == name)
    model.predict(None, name, tail)  # fits the relation
    spy = Mock(wraps=Context.score_answers)
    monkeypatch.setattr(Context, "score_answers", lambda *given: spy(*given))
    answers = model.predict(None, name, tail, top=3).answers
    assert sum(len(call.args[1]) for call in spy.call_args_list) == reverse_queries
    judged = model.score([(answer.entity, name, tail) for answer in answers])
    assert [answer.probability for answer in answers] == pytest.approx([fact.probability for fact in judged])


def test_reliability_finds_the_probabilities_right_and_shows_a_biased_sampler(learned, monkeypatch):
    def stated_per_expected():
        bins = nsrules.Model(replace(learned("plain-rules").contents, calibration={})).reliability()
        return sum(b["answers"] * b["true"] for b in bins) / sum(b["answers"] * b["probability"] for b in bins)

    def biased(*arguments):
        sample = draw_sample(*arguments)
        return sample._replace(counts=np.where(sample.is_stated, 1, 10) * sample.counts)

    assert stated_per_expected() == pytest.approx(1, abs=0.1)
    monkeypatch.setattr("nsrules.probability.fit.draw_sample", biased)
    assert stated_per_expected() > 1.5


def test_min_probability_cuts_complete(learned):
    model = learned("plain-rules")
    found = model.complete(min_probability=0.5)
    assert len(found) > 20
    assert found == [fact for fact in model.complete(top=len(found) + 5) if fact.probability >= 0.5]


def test_the_fit_is_saved_and_kept_under_other_data(learned, trees, tmp_path, monkeypatch):
    model = learned("plain-rules")
    fact = named(trees, "test")[0]
    loaded = nsrules.load(model.save(tmp_path / "model"))
    monkeypatch.delattr(calibration, "fit_relation")
    larger = named(trees, "train") + [(f"stranger {i}", fact[1], f"other {i}") for i in range(500)]
    assert loaded.score([fact], data=larger)[0].probability == pytest.approx(model.score([fact])[0].probability)


def test_a_fit_that_saving_has_no_time_for_is_the_same_later(learned, trees, tmp_path, monkeypatch):
    model = learned("plain-rules")
    monkeypatch.setattr("nsrules.model._CALIBRATION_SECONDS", 0)
    contents = replace(model.contents, calibration={})
    hurried = nsrules.load(nsrules.Model(contents).save(tmp_path / "model"))
    assert len(hurried.contents.calibration["relations"]) == 1
    facts = named(trees, "test")[:20]
    assert [j.probability for j in hurried.score(facts)] == [j.probability for j in model.score(facts)]


def test_saved_fits_depend_on_neither_the_clock_nor_the_threads(model, tmp_path, monkeypatch):
    def saved_fits(threads, seconds_per_tick):
        ticks = itertools.count(step=seconds_per_tick)
        monkeypatch.setattr("time.monotonic", lambda: next(ticks))
        monkeypatch.setattr("os.sched_getaffinity", lambda _: range(threads), raising=False)
        contents = replace(model.contents, calibration={}, learned=model.contents.learned[:3])
        return nsrules.load(nsrules.Model(contents).save(tmp_path / str(threads))).contents.calibration

    fits = saved_fits(threads=1, seconds_per_tick=0)
    assert len(fits["relations"]) == 3
    assert saved_fits(threads=3, seconds_per_tick=100) == fits


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_an_earlier_model_fits_a_relation_when_it_is_first_asked(path):
    model = nsrules.load(path)
    head = next(head for head, relation, _ in named(model.contents.data, "train") if relation == "son")
    answers = model.predict(head, "son", top="all", include_known=True).answers
    assert answers[-1].probability < 0.01 < max(answer.probability for answer in answers) < 1
    assert list(model.contents.calibration) == ["version", "relations"]
    assert list(model.contents.calibration["relations"]) == ["son"]


@pytest.mark.parametrize(("method", "file"), [("plain-rules", "rules.json"), ("signed-drum", "rulebook.json")])
def test_edited_rules_keep_no_stale_fit(learned, trees, tmp_path, method, file):
    facts = [fact for fact in named(trees, "train") if fact[1] == "uncle"]
    before = np.mean([judgement.probability for judgement in learned(method).score(facts)])
    folder = learned(method).save(tmp_path / "model")
    assert "uncle" in nsrules.load(folder).contents.calibration["relations"]

    def halved(entry):
        return {**entry, "weight": entry["weight"] / 2} if "weight" in entry else entry

    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text(), object_hook=halved)))
    after = np.mean([judgement.probability for judgement in nsrules.load(folder).score(facts)])
    assert after == pytest.approx(before, abs=0.15)


def test_a_rule_file_gives_probabilities_with_no_held_out_facts(tmp_path):
    rules = ["child(X,Y) <= parent(Y,X)", "cub(X,Y) <= parent(Y,X)"]
    (tmp_path / "rules.txt").write_text("".join(f"40\t30\t0.75\t{rule}\n" for rule in rules))
    facts = [(f"p{i}", "parent", f"c{i}") for i in range(40)] + [(f"c{i}", "child", f"p{i}") for i in range(30)]
    model = nsrules.load(tmp_path / "rules.txt", data=facts)
    likely, absurd, never_stated = model.score([("c35", "child", "p35"), ("c35", "child", "c3"), ("c35", "cub", "p35")])
    assert likely.probability > 0.5
    assert absurd.probability < 0.01 and never_stated.probability < 0.01
