"""What `learn` does with every method."""

import random

import numpy as np
import pytest
import torch
from conftest import METHODS, NEURAL, QUICK
from helpers import named
from training.training_helpers import SMALL, all_scores, press_ctrl_c, use_fake_clock

import nsrules
from nsrules import InputError
from nsrules.training import validation

# For the tests that are not about RNNLogic's generator: a table is much quicker to fit than an LSTM.
CHEAP = {"rnnlogic": {"generator": "table"}}


def test_each_method_learns_the_family(model):
    assert model.evaluate().mrr == model.record["test"]["mrr"] > {"drum": 0.6, "neural-lp": 0.5}.get(model.method, 0.85)
    if model.method in NEURAL:
        skipped = 4 * 2 * len(model.contents.data.train) - model.record["train_queries"]
        assert skipped == (14 if model.method == "signed-drum" else 0)  # those that strand an entity


@pytest.mark.parametrize("method", METHODS)
def test_random_facts_stay_at_chance(method, caplog):
    rng = random.Random(0)
    facts = [(f"e{rng.randrange(200)}", f"r{rng.randrange(3)}", f"e{rng.randrange(200)}") for _ in range(3000)]
    settings = {"epochs": 2, "length": 2} | QUICK.get(method, {}) | CHEAP.get(method, {})
    model = nsrules.learn(facts, method=method, measure=False, **settings)
    chance = np.mean(1 / np.arange(1, 196))
    assert abs(model.evaluate().mrr - chance) < 0.015
    if method == "plain-rules":
        assert model.rule_count() == 0
        assert "Found no rule for 3 relations: r0, r1, r2. So this model has no rules at all" in caplog.text
    if method in NEURAL:  # a query that saw its own fact, or its answer's degree before hiding, would do far better
        slack = 0.4 if method == "signed-drum" else np.log(model.settings["rank"]) + 0.2
        assert model.record["loss"] > np.log(195) - slack


@pytest.mark.parametrize("method", ["signed-drum", "drum"])
def test_a_seed_repeats_a_run_and_leaves_torch_as_it_was(method):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    first, again, other = (
        all_scores(nsrules.learn(SMALL, method=method, epochs=2, length=2, seed=seed, measure=False))
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert torch.equal(state, torch.get_rng_state()) and threads == torch.get_num_threads()


@pytest.mark.parametrize(
    "method, seconds, tick",
    [("signed-drum", 1, 0.004), ("drum", 1, 0.02), ("anyburl", 1, 0.03), ("rnnlogic", 1, 0.025)],
)
def test_a_run_bounded_by_time_keeps_to_it_and_replays(method, seconds, tick, tmp_path, monkeypatch):
    use_fake_clock(monkeypatch, tick)
    timed = nsrules.learn(SMALL, method=method, seconds=seconds, length=2, measure=False, **CHEAP.get(method, {}))
    assert 0.4 * seconds < timed.record["seconds"] < 1.2 * seconds
    assert not timed.record["interrupted"]
    timed.save(tmp_path / "model")
    replayed = nsrules.learn(SMALL, config=tmp_path / "model" / "settings.json", measure=False)
    assert np.array_equal(all_scores(timed), all_scores(replayed))


def test_ctrl_c_while_measuring_makes_the_run_an_interrupted_one_with_metrics(monkeypatch):
    final_metrics = validation.Validation.final_metrics

    def with_ctrl_c(self, scorer, split, clock):
        if split == "valid":
            press_ctrl_c()
        return final_metrics(self, scorer, split, clock)

    monkeypatch.setattr(validation.Validation, "final_metrics", with_ctrl_c)
    record = nsrules.learn(SMALL, method="anyburl", epochs=1).record
    assert record["interrupted"] and record["test"]["mrr"] > 0.3


def test_relation_governs_what_is_learned_held_out_and_measured(trees):
    model = nsrules.learn(named(trees, "train"), relation="aunt", epochs=2, length=2, rank=8, fitted_facts=20)
    data = model.contents.data
    assert (
        {r for split in ("valid", "test") for _, r, _ in named(data, split)}
        == {"aunt"}
        == set(model.evaluate().by_relation)
    )
    assert model.record["train_queries"] == 4 * sum(r == "aunt" for _, r, _ in named(data, "train"))
    with pytest.raises(InputError, match="did not learn 'uncle'"):
        model.predict("ann", "uncle")


def test_fifty_facts():
    families = [
        [(f"p{i}", "parent", f"c{i}"), (f"c{i}", "parent", f"g{i}"), (f"p{i}", "grandparent", f"g{i}")]
        for i in range(17)
    ]
    model = nsrules.learn([fact for family in families for fact in family][:50], epochs=100)
    assert model.predict("p16", "grandparent").answers[0].entity == "g16"
    assert model.rules("grandparent")[0].rule == "grandparent(X, Y) ← parent(X, A) ∧ parent(A, Y)"


def test_one_relation():
    rng = random.Random(0)
    facts = [
        (f"{g}.{a}", "knows", f"{g}.{b}")
        for g in range(30)
        for a in range(6)
        for b in range(6)
        if a != b and rng.random() < 0.7
    ]
    assert nsrules.learn(facts, epochs=3, fitted_facts=100).evaluate().mrr > 0.5


@pytest.mark.parametrize("method", METHODS)
def test_one_fact(method):
    model = nsrules.learn([("a", "r", "b")], method=method, epochs=1)
    assert model.record["test"] is None and model.predict("a", "r").answers == []  # b is known, and a is a self-loop
    assert len(model.score()) == 1 and all(fact.tail != "b" for fact in model.complete() if fact.head == "a")
    with pytest.raises(InputError, match="no test facts"):
        model.evaluate()


def test_evaluate_never_tests_on_a_trained_fact(model, trees):
    swapped = {"train": named(trees, "valid"), "test": named(trees, "train")[:50] + named(trees, "test")[:10]}
    assert model.evaluate(data=nsrules.Dataset.from_splits(swapped)).queries == 20


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"rnak": 2}, "Did you mean 'rank'"),
        ({"rank": 0}, "rank must be a whole number"),
        ({"rank": 2.5}, "rank must be a whole number"),
        ({"seconds": float("nan")}, "seconds must be a number"),
        ({"method": "drum", "keep": 2}, "drum has no setting keep"),
        ({"normalize": False}, "plain-rules has no setting normalize"),
        ({"method": "anyburl", "device": "cuda"}, "anyburl runs on the CPU only"),
        ({"method": "drum", "stay": True}, "it is for neural-lp"),
        ({"controller": "lsmt"}, "Did you mean 'lstm'"),
        ({"controller": "no_such.Module"}, "Cannot import"),
        ({"controller": lambda shape: torch.nn.Embedding(shape.queries, 3)}, "must return operator logits of shape"),
        ({"relation": "anut"}, "Did you mean 'aunt'"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        nsrules.learn(SMALL, **settings)
