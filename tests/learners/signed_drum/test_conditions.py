"""Conditions on a path's entities."""

import json

import interpreter
import pytest
from helpers import named
from learners.signed_drum.test_rulebook import assert_interpreter_agrees, edit

import nsrules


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
