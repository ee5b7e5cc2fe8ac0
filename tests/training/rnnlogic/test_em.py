"""RNNLogic from start to end."""

import pytest
from training.training_helpers import ACADEMIC, CONFIGS, GOLD, GRAND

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
