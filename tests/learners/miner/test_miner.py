"""The miner."""

import subprocess
import sys

import numpy as np
import pytest
from training.training_helpers import ACADEMIC, CONFIGS, GOLD, press_ctrl_c, use_fake_clock

import nsrules
from nsrules.learners.miner import training as miner
from nsrules.training.state_file import read_state


@pytest.mark.parametrize("aggregation", ["max", "noisy-or"])
def test_the_miniature_miner(aggregation, monkeypatch):
    use_fake_clock(monkeypatch, 0.001)
    model = nsrules.learn(ACADEMIC, config=CONFIGS / "academic-anyburl.yaml", aggregation=aggregation)
    rules = model.rules(top="all")
    best = max(rules, key=lambda rule: rule.weight)
    assert len(rules) == 14 and (best.rule, best.support, best.predictions, best.weight) == (GOLD, 2, 2, 2 / 3)

    def optimistic_rank(answer, **query):
        return next(found.rank for found in model.predict(**query, top="all").answers if found.entity == answer)

    test = [("bob", "advises", "dave"), ("bob", "authored", "p1"), ("erin", "affiliated", "cmu")]
    ranks = [(optimistic_rank(t, head=h, relation=r), optimistic_rank(h, relation=r, tail=t)) for h, r, t in test]
    assert ranks == [(2, 2), (1, 1), (1, 2)]  # `predict` leaves out impossible self-loops, which `evaluate` ranks
    metrics = model.evaluate()
    assert metrics.mrr_optimistic == pytest.approx(0.6944, abs=5e-5)
    if aggregation == "max":
        assert (metrics.mrr, metrics.mrr_pessimistic) == pytest.approx((0.3860, 0.3034), abs=5e-5)
    explanation = model.explain("bob", "advises", "bob", top="all")
    assert len(explanation.reasons) == 2 and explanation.score == pytest.approx(
        1 / 3 if aggregation == "max" else 11 / 27
    )


def test_a_seed_and_slices_give_the_same_rules_on_any_threads(trees):
    one, three, other = (
        nsrules.learn(trees, method="anyburl", epochs=3, threads=threads, seed=seed, measure=False).contents.predictor
        for threads, seed in [(1, 5), (3, 5), (1, 6)]
    )
    assert np.array_equal(one.rows, three.rows) and np.array_equal(one.confidences, three.confidences)
    assert not np.array_equal(one.rows, other.rows)


def test_the_miner_finds_every_shape_and_lengthens_its_paths(monkeypatch):
    use_fake_clock(monkeypatch, 0.001)
    facts = [
        fact
        for i in range(12)
        for fact in [(f"p{i}", "lives", "quebec"), (f"p{i}", "speaks", "french"), (f"p{i}", "likes", f"p{i}")]
    ]
    facts += [(f"p{i}{'+' * n}", "next", f"p{i}{'+' * (n + 1)}") for i in range(12) for n in range(3)]
    facts += [(f"p{i}", "third", f"p{i}+++") for i in range(12)]
    assert {rule.rule for rule in nsrules.learn(facts, method="anyburl").rules(top="all")} >= {
        "speaks(X, french) ← lives(X, quebec)",
        "speaks(X, french) ← lives(X, A)",
        "speaks(X, french)",
        "likes(X, X) ← lives(X, quebec)",
        "third(X, Y) ← next(X, A) ∧ next(A, B) ∧ next(B, Y)",
    }


@pytest.mark.parametrize("held_out_pairs_are_linked", [True, False])
def test_a_rule_of_one_step_is_mined_only_if_held_out_pairs_are_linked_too(held_out_pairs_are_linked):
    met = [(f"a{i}", "met", f"b{i}") for i in range(70)]
    knows = [(f"a{i}", "knows", f"b{i}") for i in range(200)]
    valid = knows[:40] if held_out_pairs_are_linked else knows[100:140]
    data = nsrules.Dataset.from_splits({"train": met + [fact for fact in knows if fact not in valid], "valid": valid})
    model = nsrules.learn(data, method="anyburl", epochs=1, measure=False)
    rules = {rule.rule for rule in model.rules("knows", top="all")}
    assert ("knows(X, Y) ← met(X, Y)" in rules) == held_out_pairs_are_linked


def test_ctrl_c_leaves_the_rules_so_far(trees, monkeypatch):
    use_fake_clock(monkeypatch, 0.001)
    real, calls = miner.Miner.slice, []

    def interrupted(self):
        calls.append(real(self))
        if len(calls) == 4:
            press_ctrl_c()

    monkeypatch.setattr(miner.Miner, "slice", interrupted)
    model = nsrules.learn(trees, method="anyburl", seconds=1000)
    assert model.record["interrupted"] and model.settings["epochs"] == 4 and model.record["test"]["mrr"] > 0.5


MINING = """
import sys
import nsrules
from nsrules.training import checkpoints

checkpoints._MIN_INTERVAL_SECONDS = 0
for resume in (False, True):
    model = nsrules.learn("family-trees:60", method="anyburl", epochs=1, checkpoint="c", resume=resume)
model.save("model")
print(model.record["test"]["mrr"], "torch" in sys.modules)
"""


def test_mining_with_a_checkpoint_imports_no_torch(tmp_path):
    done = subprocess.run([sys.executable, "-c", MINING], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    mrr, has_torch = done.stdout.split()
    assert float(mrr) > 0.3 and has_torch == "False"
    assert read_state(tmp_path / "c")["state"]["stages"].keys() == {"miner"}
