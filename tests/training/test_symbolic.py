"""The miner, RNNLogic and `compare`."""

import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import dense, named

import nsrules
from nsrules import Dataset
from nsrules.data import academic, family_trees
from nsrules.evaluation import rank
from nsrules.training import miner
from nsrules.training.rnnlogic.generators import LstmGenerator

CONFIGS = Path(__file__).parents[2] / "configs"
GOLD = "grandAdvisor(X, Y) ← advises(X, A) ∧ advises(A, Y)"
GRAND = [("alice", "grandAdvisor", "carol"), ("bob", "grandAdvisor", "erin")]
ACADEMIC = Dataset.from_splits({"train": named(academic(), "train") + GRAND, "test": named(academic(), "test")})


@pytest.mark.parametrize("aggregation", ["max", "noisy-or"])
def test_the_miniature_miner(aggregation):
    model = nsrules.learn(ACADEMIC, config=CONFIGS / "academic-anyburl.yaml", aggregation=aggregation)
    rules = model.rules(top="all")
    best = max(rules, key=lambda rule: rule.weight)
    assert len(rules) == 14 and (best.rule, best.support, best.predictions, best.weight) == (GOLD, 2, 2, 2 / 3)

    def optimistic_rank(answer, **query):
        return next(found.rank for found in model.predict(**query, top="all").answers if found.entity == answer)

    test = [("bob", "advises", "dave"), ("bob", "authored", "p1"), ("erin", "affiliated", "cmu")]
    ranks = [(optimistic_rank(t, head=h, relation=r), optimistic_rank(h, relation=r, tail=t)) for h, r, t in test]
    assert ranks == [(3, 3), (1, 1), (1, 2)]
    metrics = model.evaluate()
    assert metrics.mrr_optimistic == pytest.approx(0.6944, abs=5e-5)
    if aggregation == "max":
        assert (metrics.mrr, metrics.mrr_pessimistic) == pytest.approx((0.3860, 0.3034), abs=5e-5)
    explanation = model.explain("bob", "advises", "bob", top="all")
    assert len(explanation.reasons) == 2 and explanation.score == pytest.approx(
        1 / 3 if aggregation == "max" else 11 / 27
    )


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


def test_a_seed_and_slices_give_the_same_rules_on_any_threads(trees):
    one, three, other = (
        nsrules.learn(trees, method="anyburl", epochs=3, threads=threads, seed=seed, measure=False).contents.predictor
        for threads, seed in [(1, 5), (3, 5), (1, 6)]
    )
    assert np.array_equal(one.rows, three.rows) and np.array_equal(one.confidences, three.confidences)
    assert not np.array_equal(one.rows, other.rows)


def test_the_miner_finds_every_shape_and_lengthens_its_paths():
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


def test_stopping_early_changes_no_rank(learned, trees):
    rules, graph = learned("anyburl").contents.predictor, trees.train_graph
    queries = nsrules.Queries.from_facts(graph, trees.test)
    early, whole = (
        rank(one, graph, trees.known, queries) for one in (rules, SimpleNamespace(score_to_rank=rules.score_blind))
    )
    assert np.array_equal(early, whole)
    assert dense(rules.score_to_rank(graph, queries)).sum() < 0.9 * dense(rules.score(graph, queries)).sum()


def test_no_fact_explains_itself(learned):
    for rule in learned("anyburl").rules("wife", top="all"):
        assert rule.example.fact not in rule.example.path


def test_ctrl_c_leaves_the_rules_so_far(trees, monkeypatch):
    real, calls = miner.Miner.slice, []

    def interrupted(self):
        calls.append(real(self))
        if len(calls) == 4:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(miner.Miner, "slice", interrupted)
    model = nsrules.learn(trees, method="anyburl", seconds=1000)
    assert model.record["interrupted"] and model.settings["epochs"] == 4 and model.record["test"]["mrr"] > 0.5


def test_the_lstm_generator_is_a_distribution_and_its_beam_finds_the_likeliest():
    torch.manual_seed(0)
    generator = LstmGenerator(np.array([0, 3]), np.array([True, False, True, True]), length=2)
    generator.refit([{(0, 2): 3.0, (3,): 1.0}, {(2, 2): 1.0}], steps=60)
    bodies = [(a,) for a in (0, 2, 3)] + [(a, b) for a in (0, 2, 3) for b in (0, 2, 3)]
    chances = dict(zip(bodies, np.exp(generator.log_priors(0, bodies)), strict=True))
    assert sum(chances.values()) == pytest.approx(1, abs=1e-5) and chances[0, 2] == pytest.approx(0.75, abs=0.06)
    assert generator.likeliest(0, 100) == sorted(bodies, key=chances.get, reverse=True)
    assert generator.likeliest(1, 1) == [(2, 2)] and set(generator.sample(0, 50)) <= set(bodies)


def test_compare(cli, tmp_path):
    (tmp_path / "twin.yaml").write_text("method: anyburl\n")
    arguments = (
        "compare",
        "family-trees:100",
        "--method",
        "anyburl",
        "--method",
        "drum",
        "--config",
        tmp_path / "twin.yaml",
    )
    entries = {entry["name"]: entry for entry in cli.json(*arguments, "--seeds", "2", "--epochs", "2")}
    twin = str(tmp_path / "twin.yaml")
    assert entries.keys() == {"anyburl", "drum", twin, "no rules", "random"}
    alone = [
        nsrules.learn(family_trees(100), method="anyburl", epochs=2, seed=seed).record["test"]["mrr"] for seed in (0, 1)
    ]
    assert entries["anyburl"]["mrr_by_seed"] == pytest.approx(alone) and entries["anyburl"]["rules"] > 0
    assert (
        twin in entries["anyburl"]["not_distinguishable_from"]
        and "random" not in entries["anyburl"]["not_distinguishable_from"]
    )
    assert entries["random"]["mrr"] < 0.1 < entries["no rules"]["mrr"] < entries["drum"]["mrr"]
    assert "one budget" in cli.refused(*arguments, "--epochs", "1", "--seconds", "1")
