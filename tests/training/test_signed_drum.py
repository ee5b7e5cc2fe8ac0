"""Conditions on a path's entities, dropout, focus, and pooled runs."""

import json
import random

import interpreter
import numpy as np
import pytest
import torch
from helpers import dense, named, random_case, twins
from predictors.test_rulebook import assert_interpreter_agrees, edit

import nsrules
from nsrules.data import Dataset
from nsrules.predictors.rulebook.rulebook import averaged
from nsrules.training.batches import Examples, Hiding, batches
from nsrules.training.signed_drum import run as fit_signed


def prizes(seed):
    """Of two teachers, a person cites the books of the one who has won a prize. No chain can tell the two apart."""
    rng, facts = random.Random(seed), []
    for person in range(400):
        teachers = [f"{seed}t{person}.{i}" for i in range(2)]
        rng.shuffle(teachers)
        facts += [(f"{seed}p{person}", "taught by", teacher) for teacher in teachers]
        facts += [(teacher, "wrote", f"book of {teacher}") for teacher in teachers]
        facts += [(teachers[0], "won", f"{seed}prize{person}"), (f"{seed}p{person}", "cites", f"book of {teachers[0]}")]
    return facts


def test_validation_switches_on_a_condition_that_prints_explains_and_carries_to_new_entities():
    model = nsrules.learn(prizes(0), relation="cites", length=2, rank=2, dropout=0, members=1, seconds=20)
    assert model.settings["conditions"] and model.evaluate().mrr > 0.95
    trial = model.record["trials"]["conditions"]
    assert trial["kept"] and trial["without"] < 0.95 < trial["with"] and "dropout" not in model.record["trials"]
    assert nsrules.learn(prizes(0), relation="cites", length=2, conditions=0, epochs=15).evaluate().mrr < 0.93
    assert "if it ends on Z with won(Z, _)" in str(model.patterns("cites"))

    new = prizes(1)
    explanation = model.explain(*new[-1], data=new)
    reason = next(reason for reason in explanation.reasons if reason.kind == "rule")
    (met,) = (condition for condition in reason.path_conditions[0] if condition["relation"] == "won")
    assert explanation.rank == 1 and (met["head"], met["tail"]) == (new[-2][0], None) and met["factor"] > 2
    assert f"for won({new[-2][0]}, _)" in str(explanation) and "won ×" in reason.rule


def test_conditions_written_by_hand_score_and_explain_as_documented(folder, trees):
    steps = [
        {
            "forward": {"sister": 1},
            "other": 0.1,
            "stay": 0.3,
            "if_forward": {"mother": 3},
            "if_backward": {"aunt": 0.5},
        },
        {"other": 1, "stay": 2, "if_forward": {"aunt": 7}, "if_backward": {"husband": 0, "aunt": 2}},
    ]
    section = {"relation": "aunt", "asks": "tail", "rules": [{"weight": 2, "gain": 1, "steps": steps}]}
    rulebook = edit(folder, lambda book: book.update(version=2, sections=[section]))
    model, facts = nsrules.load(folder), named(trees, "train")
    aunts = [fact for fact in facts if fact[1] == "aunt"][::12]
    assert_interpreter_agrees(model, rulebook, facts, aunts)
    reasons = [reason for fact in aunts for reason in model.explain(*fact, top="all", paths=128).reasons]
    assert 1 < len(reasons) < len(aunts)  # the factor 0 rules some out
    for reason in reasons:
        assert sum(reason.path_contributions) == pytest.approx(reason.contribution)
    model.save(folder)
    again = json.loads((folder / "rulebook.json").read_text())
    asked = facts, trees.entities.names, *aunts[0][:2], "tail"
    assert again["version"] == 2 and interpreter.scores(again, *asked) == interpreter.scores(rulebook, *asked)


def test_dropout_thins_the_graph_anew_and_hides_what_is_left_of_the_asked_facts(trees):
    graph = trees.train_graph
    stream = batches(graph, Examples(graph, graph.facts), Hiding(False, np.empty(0)), 64, 0, dropout=0.25)
    steps = [next(stream) for _ in range(12)]
    assert len({walked.keys.tobytes() for walked, _ in steps}) > 2
    for walked, queries in steps:
        assert walked.fact_count == pytest.approx(0.75 * graph.fact_count, rel=0.06)
        held = walked.find_edges(queries.sources, queries.relations, queries.answers) >= 0
        assert 0 < held.mean() < 1 and ((queries.hidden[:, 0] == queries.relations) == held).all()


def test_a_fact_that_is_all_that_is_known_of_an_entity_is_asked_only_if_its_relation_has_no_others():
    ring = [(f"e{i}", "knows", f"e{(i + 1) % 5}") for i in range(5)] + [("e0", "knows", "e0")]
    stranded = [("e0", "knows", "leaf"), ("e1", "knows", "twin"), ("twin", "knows", "e1"), ("me", "knows", "me")]
    codes = [(f"e{i}", "code", f"c{i}") for i in range(3)]
    graph = Dataset.from_splits({"train": ring + stranded + codes}).train_graph

    def asked(**options):
        stream = batches(graph, Examples(graph, graph.facts), Hiding(True, np.empty(0)), 64, 0, **options)
        queries = next(stream)[1]
        tails = queries[queries.relations < len(graph.relations)]
        assert len(queries) == 2 * len(tails)
        return sorted(map(graph.named, np.c_[tails.sources, tails.relations, tails.answers]))

    assert asked(skip_stranded=True) == sorted(ring + codes) and asked() == sorted(ring + stranded + codes)


def test_the_prior_does_not_learn_that_an_entity_without_facts_is_the_answer():
    rng = np.random.default_rng(0)
    club = [(f"m{i}", "knows", f"m{j}") for i, j in rng.integers(40, size=(200, 2)) if i != j]
    leaves = [(f"m{i % 40}", "knows", f"leaf{i}") for i in range(200)]
    data = Dataset.from_splits({"train": club + leaves, "valid": [("m0", "knows", "stranger")]})
    rulebook = nsrules.learn(data, length=1, rank=1, epochs=60, measure=False).contents.predictor
    prior = rulebook.unreached(data.train_graph, 0).values
    assert prior[data.entities.find("stranger")] < prior[data.entities.encode([f"m{i}" for i in range(40)])].min()


def test_pooled_runs_score_their_mean_and_replay(trees):
    options = {"length": 2, "rank": 3, "epochs": 1, "conditions": 1, "dropout": 0.1, "measure": False}
    members = [nsrules.learn(trees, seed=seed, **options).contents.predictor for seed in (5, 6)]
    pooled = nsrules.learn(trees, seed=5, members=2, **options)
    asked = trees.train_graph, nsrules.Queries.from_facts(trees.train_graph, trees.test)
    scores = dense(pooled.contents.predictor.score(*asked))
    np.testing.assert_allclose(scores, np.mean([dense(book.score(*asked)) for book in members], axis=0), atol=0.01)
    assert pooled.rule_count() == averaged(members).rule_count() == sum(book.rule_count() for book in members)
    assert np.array_equal(scores, dense(nsrules.learn(trees, **pooled.settings).contents.predictor.score(*asked)))


def test_focus_bounds_the_pull_of_a_hopeless_query():
    graph, queries = random_case(0)
    plain, focused = (twins("SignedDrum", "table", {"focus": q}, graph, queries, 2, 2)[0] for q in (0.0, 0.5))
    chances = (-plain.loss(graph, queries)).exp()
    torch.testing.assert_close(focused.loss(graph, queries), 2 * (1 - chances.sqrt()))
    focused.itself.data.fill_(200)  # the asked entity now beats every other answer
    hopeless = focused.loss(graph, queries[[4, 5]])
    hopeless.sum().backward()
    assert hopeless.tolist() == [2, 2] and focused.itself.grad.abs().max() < 1e-30


def test_few_facts_start_with_dropout_and_with_a_focus_where_many_answers_are_out_of_reach(trees):
    def chosen(data, **settings):
        model = nsrules.learn(data, length=3, rank=1, measure=False, **{"epochs": 1, **settings})
        return model.settings["dropout"], model.settings["focus"]

    strangers = [(f"a{i}", "met", f"b{i}") for i in range(200)]
    assert [chosen(strangers), chosen(strangers, dropout=0, focus=0), chosen(trees)] == [(0.1, 0.2), (0, 0), (0.1, 0)]
    assert chosen(strangers, epochs=None, steps=[1]) == (0, 0)  # a replay uses only what it names
    assert chosen(strangers + [(f"a{i % 200}", "saw", f"c{i}") for i in range(25_000)], relation="met") == (0, 0.2)


@pytest.mark.parametrize("members, share", [(None, 0.44), (1, 1)])
def test_a_first_run_on_few_facts_leaves_time_for_a_second(members, share, trees, monkeypatch):
    fit, deadlines = fit_signed.fit, []

    def briefly(task, plan, steps, until, limit):
        deadlines.append(until)
        return fit(task, plan, 20, until, limit)

    monkeypatch.setattr(fit_signed, "fit", briefly)
    fixed = {"length": 2, "rank": 48, "dropout": 0, "conditions": 0, "focus": 0, "damping": 0.5}
    nsrules.learn(trees, seconds=1000, members=members, measure=False, **fixed)
    assert deadlines == [pytest.approx(1000 * share, abs=15)]  # less the time to validate
