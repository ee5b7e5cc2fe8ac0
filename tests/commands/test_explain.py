import json
import tracemalloc

import numpy as np
import pytest
from helpers import named

import nsrules


def test_explanations_add_up_and_cite_real_paths(model, trees):
    facts = set(named(trees, "train"))
    checked_paths = 0
    for fact in named(trees, "test")[:8] + named(trees, "train")[::300]:
        brief, whole = model.explain(*fact), model.explain(*fact, top="all", paths=1000)
        answers = model.predict(*fact[:2], top="all", include_known=True).answers
        score = next(answer.score for answer in answers if answer.entity == fact[2])
        left_out = whole.reasons[len(brief.reasons) :]
        assert brief.score == whole.score == pytest.approx(score)
        assert brief.remainder == pytest.approx(sum(reason.contribution for reason in left_out), abs=1e-9)
        assert abs(brief.remainder) <= 0.05 * abs(brief.score) + 1e-12
        assert sum(reason.contribution for reason in whole.reasons) == pytest.approx(whole.score, abs=1e-9)
        for reason, shorter in zip(whole.reasons, brief.reasons, strict=False):
            assert shorter.path_contributions == pytest.approx(reason.path_contributions[:3])
        for reason in (reason for reason in whole.reasons if reason.kind != "prior"):
            if not reason.has_evidence:  # the rule has no path here, and so falls short of its baseline
                assert not reason.paths and (reason.contribution < 0) == (reason.kind == "rule")
                continue
            assert sum(reason.path_contributions) == pytest.approx(reason.contribution)
            if model.method == "anyburl" and "(X, Y) ←" not in reason.rule:
                assert set(reason.paths[0]) <= facts - {fact}  # a rule with a constant need not link the pair
                continue
            for path in reason.paths:
                at = fact[0]
                for h, _, t in path:
                    assert at in (h, t)
                    at = t if at == h else h
                assert at == fact[2] and set(path) <= facts - {fact}
                checked_paths += 1
    assert checked_paths > 0


def test_the_prior_of_an_entity_asked_about_itself_adds_up(learned, trees):
    facts = [*named(trees, "train"), ("ann", "aunt", "ann")]
    explanation = learned("signed-drum").explain("ann", "aunt", "ann", top="all", data=facts)
    assert explanation.remainder == pytest.approx(0, abs=1e-9) and "prior" in [
        reason.kind for reason in explanation.reasons
    ]


def test_paths_through_hubs_are_counted_and_never_enumerated(folder):
    there_and_back = [{"backward": {"son": 1}}, {"forward": {"son": 1}}]
    rule = {"weight": 1, "gain": 1, "steps": 2 * there_and_back}
    rulebook = json.loads((folder / "rulebook.json").read_text())
    rulebook.update(damping=0, no_return=True, sections=[{"relation": "wife", "asks": "tail", "rules": [rule]}])
    (folder / "rulebook.json").write_text(json.dumps(rulebook))
    model = nsrules.load(folder)
    hubs = nsrules.load_data([(f"m{i}", "son", hub) for i in range(5000) for hub in ("a", "hub", "b")])
    path_count = 5000 * 2 * 5000

    (reason,) = model.explain("a", "wife", "b", data=hubs).reasons
    assert reason.contribution == pytest.approx(np.log1p(path_count))
    assert reason.path_contributions == pytest.approx(3 * [reason.contribution / path_count])

    tracemalloc.start()
    try:
        model.explain("a", "wife", "b", data=hubs)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * path_count  # bytes, which is less than one float32 per path


def test_a_mined_rule_has_the_weight_that_rules_gives_it(learned, trees):
    model = learned("anyburl")
    fact = named(trees, "test")[0]
    explanation = model.explain(*fact, top=1)
    (rule,) = (rule for rule in model.rules(fact[1], top="all") if rule.rule == explanation.reasons[0].rule)
    assert f"(weight {rule.weight:.3g})" in str(explanation) and "confidence" not in str(explanation)
