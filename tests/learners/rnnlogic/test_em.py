"""RNNLogic from start to end."""

import numpy as np
import pytest
from training.training_helpers import ACADEMIC, CONFIGS, GOLD, GRAND, SMALL, all_scores, use_fake_clock

import nsrules


def test_the_miniature_rnnlogic():
    model = nsrules.learn(ACADEMIC, config=CONFIGS / "academic-rnnlogic.yaml")
    trace = [entry for entry in model.record["history"] if "round" in entry]
    assert [entry["rule"] for entry in trace] == [GOLD] * 3
    assert [entry["mass"] for entry in trace] == pytest.approx([0.504545, 0.752273, 0.876136], abs=5e-7)
    assert [entry["h"] for entry in trace] == pytest.approx([1.5300, 1.9316, 1.9715], abs=5e-5)
    assert [model.predict(head, relation, include_known=True).answers[0].entity for head, relation, _ in GRAND] == [
        "carol",
        "erin",
    ]


def test_em_alone_finds_the_rules_that_no_warm_start_gave():
    settings = {"relation": ["aunt", "uncle"], "generator": "table", "length": 2, "rules": 100, "epochs": 2}
    model = nsrules.learn(SMALL, method="rnnlogic", warm_start=False, measure=False, **settings)
    without_rules, _, after_em = (entry["valid_mrr"] for entry in model.record["history"] if "rounds" in entry)
    assert after_em > 2.5 * without_rules


def test_a_budget_too_short_for_the_warm_start_ends_it_early_and_the_run_replays(monkeypatch, caplog):
    use_fake_clock(monkeypatch, 0.1)
    timed = nsrules.learn(SMALL, method="rnnlogic", seconds=1.5, length=2, generator="table", measure=False)
    rounds, relations = timed.settings["steps"]
    assert rounds == 0 and 0 < relations < len(SMALL.relations)
    assert "stopped before it had rules for" in caplog.text
    replayed = nsrules.learn(SMALL, measure=False, **timed.settings)
    assert np.array_equal(all_scores(timed), all_scores(replayed))


def test_rules_need_a_relation_to_walk():
    with pytest.raises(nsrules.InputError, match="nothing to use"):
        nsrules.learn([("a", "r", "b"), ("b", "r", "a")], method="rnnlogic", head_only=["r"])
