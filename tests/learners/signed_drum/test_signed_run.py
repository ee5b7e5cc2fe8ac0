"""What one run of signed DRUM learns."""

import json
import random

import interpreter
import numpy as np
import pytest
from helpers import named
from training.training_helpers import (
    SMALL,
    learn_signed_drum,
    press_ctrl_c,
    prizes,
    use_fake_clock,
)

import nsrules
from nsrules import Dataset
from nsrules.neural import TableController, tables


class Interrupting(TableController):
    calls = 0

    def forward(self, relations):
        self.calls += 1
        if self.calls == 9:
            press_ctrl_c()
        return super().forward(relations)


@pytest.mark.parametrize("stop", [{"controller": Interrupting, "epochs": 100}, {"seconds": 0.01}, {"epochs": 1}])
def test_whenever_it_stops_the_rulebook_is_pruned_and_measured_as_saved(stop, tmp_path, monkeypatch):
    use_fake_clock(monkeypatch, 0.01)
    model = learn_signed_drum(SMALL, keep=2, **stop)
    assert model.record["interrupted"] == ("controller" in stop)
    model.save(tmp_path / "model")
    saved = nsrules.load(tmp_path / "model")
    sections = saved.contents.predictor.sections.values()
    assert max(len(step.named) for section in sections for rule in section.rules for step in rule.steps) == 2
    assert max(len(section.prior) for section in sections) <= 8
    assert saved.evaluate().to_dict() == model.record["test"]


def test_rules_that_earn_nothing_are_dropped(learned):
    rulebook = learned("signed-drum").contents.predictor
    assert 24 < rulebook.rule_count() < 24 * 8


def test_tables_too_large_to_hold_are_factorised(trees, monkeypatch):
    monkeypatch.setattr(tables, "FULL_TABLE_LIMIT", 500)
    assert nsrules.neural.SignedDrum(12).controller.logits.own.shape == (24, 8)
    assert learn_signed_drum(trees, epochs=3, length=2, rank=8).evaluate().mrr > 0.8


def test_over_five_hundred_relations_learn_over_vocabularies():
    rng, facts = random.Random(0), []
    for group in range(170):
        for _ in range(8):
            x, y, z = (f"e{rng.randrange(1500)}" for _ in range(3))
            facts += [(x, f"a{group}", y), (y, f"b{group}", z), (x, f"c{group}", z)]
    model = learn_signed_drum(facts, epochs=3, length=2, rank=8, measure=False)
    assert model.evaluate().mrr > 0.45  # the other two facts of a triangle are in the graph 64% of the time
    assert model.rules("c7")[0].rule == "c7(X, Y) ← a7(X, A) ∧ b7(A, Y)"


def clubs(seed):
    """Members follow their club's coaches, unless they have blocked them."""
    rng, facts, blocked, held = random.Random(seed), [], [], []
    for club in range(40):
        coaches = [f"{seed}coach{club}.{i}" for i in range(3)]
        facts += [(f"{seed}club{club}", "employs", coach) for coach in coaches]
        for member in (f"{seed}member{club}.{i}" for i in range(5)):
            rng.shuffle(coaches)
            facts += [(member, "joined", f"{seed}club{club}"), (member, "blocked", coaches[0])]
            held.append((member, "follows", coaches[1]))
            blocked.append((member, "follows", coaches[0]))
            facts.append((member, "follows", coaches[2]))
    return facts, held, blocked


@pytest.fixture(scope="module")
def club_model():
    facts, held, _ = clubs(0)
    return learn_signed_drum(facts + held, relation="follows", epochs=25)


def test_a_planted_rule_and_exception_are_listed_with_named_steps(club_model):
    rules = club_model.rules("follows")
    assert rules[0].support > 380 and rules[0].confidence > 0.6  # several bodies reach the coaches of a member's club
    assert not any("linked" in rule.rule for rule in rules)
    assert [rule.rule for rule in rules if rule.exception] == ["follows(X, Y) ← blocked(X, Y)"]


def test_plain_rules_of_the_planted_length_are_the_planted_ones():
    facts, held, _ = clubs(0)
    model = nsrules.learn(facts + held, relation="follows", epochs=25, length=2, measure=False)
    assert [(rule.rule, rule.exception) for rule in model.rules("follows")] == [
        ("follows(X, Y) ← joined(X, A) ∧ employs(A, Y)", False),
        ("follows(X, Y) ← blocked(X, Y)", True),
    ]


def test_a_planted_rule_and_exception_are_found_and_carry_to_new_entities(club_model):
    facts, held, blocked = clubs(1)
    answers = club_model.predict_each([(member, "follows", "?") for member, _, _ in held], top=1, data=facts)
    assert np.mean([found.answers[0].entity == fact[2] for found, fact in zip(answers, held, strict=True)]) > 0.97
    reasons = club_model.explain(*blocked[0], data=facts, top="all").reasons
    assert [(blocked[0][0], "blocked", blocked[0][2])] in [
        reason.paths[0] for reason in reasons if reason.kind == "exception"
    ]


def test_a_learned_condition_prints_explains_and_carries_to_new_entities():
    model = learn_signed_drum(prizes(0), relation="cites", length=2, rank=2, dropout=0, conditions=4, epochs=30)
    assert model.evaluate().mrr > 0.95
    assert learn_signed_drum(prizes(0), relation="cites", length=2, conditions=0, epochs=15).evaluate().mrr < 0.93
    assert "if it ends on Z with won(Z, _)" in str(model.patterns("cites"))

    new = prizes(1)
    explanation = model.explain(*new[-1], data=new)
    reason = next(reason for reason in explanation.reasons if reason.kind == "rule")
    (met,) = (condition for condition in reason.path_conditions[0] if condition["relation"] == "won")
    assert explanation.rank == 1 and (met["head"], met["tail"]) == (new[-2][0], None) and met["factor"] > 2
    assert f"for won({new[-2][0]}, _)" in str(explanation) and "won ×" in reason.rule


def test_the_prior_does_not_learn_that_an_entity_without_facts_is_the_answer():
    rng = np.random.default_rng(0)
    club = [(f"m{i}", "knows", f"m{j}") for i, j in rng.integers(40, size=(200, 2)) if i != j]
    leaves = [(f"m{i % 40}", "knows", f"leaf{i}") for i in range(200)]
    data = Dataset.from_splits({"train": club + leaves, "valid": [("m0", "knows", "stranger")]})
    rulebook = learn_signed_drum(data, length=1, rank=1, epochs=60, measure=False).contents.predictor
    prior = rulebook.unreached(data.train_graph, 0).values
    assert prior[data.entities.find("stranger")] < prior[data.entities.encode([f"m{i}" for i in range(40)])].min()


def test_the_cut_is_in_the_rulebook_and_explanations_still_add_up(trees, tmp_path):
    learn_signed_drum(trees, length=3, epochs=1, widest=2, measure=False).save(tmp_path / "model")
    model, rulebook = nsrules.load(tmp_path / "model"), json.loads((tmp_path / "model/rulebook.json").read_text())
    assert (rulebook["version"], rulebook["widest"], model.settings["widest"]) == (2, 2, 2)
    facts, changed = named(trees, "train"), 0
    for fact in facts[::400]:
        asked = [other for other in facts if other != fact], trees.entities.names, *fact[:2], "tail"
        explanation = model.explain(*fact, top="all", paths=128)
        assert explanation.score == pytest.approx(interpreter.scores(rulebook, *asked)[fact[2]])
        assert explanation.remainder == pytest.approx(0, abs=1e-9)
        for reason in explanation.reasons:
            if 0 < len(reason.paths) < 128:
                # Paths that go out and back along one fact count in the contribution, but are not cited.
                assert 0 < sum(reason.path_contributions) / reason.contribution < 1 + 1e-6
        changed += explanation.score != pytest.approx(interpreter.scores({**rulebook, "widest": 0}, *asked)[fact[2]])
    assert changed
