"""What a run of plain rules promises, whichever rules it happens to find."""

import random
from itertools import product

import numpy as np
import pytest
from training.training_helpers import Killed, kill_after_checkpoints, press_ctrl_c, use_fake_clock

import nsrules
from nsrules import Dataset
from nsrules.graph.steps import facts_of
from nsrules.learners.plain_rules.fit import all_relations, hyperparameters
from nsrules.learners.plain_rules.fit.schedule import QUICK_FIT

QUICK = {"length": 2, "rank": 4, "device": "cpu", "measure": False}
GRANDPARENT = "grandparent(X, Y) ← parent(X, A) ∧ parent(A, Y)"


def lineages(count):
    """Return three facts for each of so many lines of three generations."""
    facts = []
    for i in range(count):
        facts += [(f"a{i}", "parent", f"b{i}"), (f"b{i}", "parent", f"c{i}"), (f"a{i}", "grandparent", f"c{i}")]
    return facts


def clubs(count):
    """Members follow their club's coaches, but for the one whom they have blocked."""
    rng = random.Random(0)
    facts = []
    for club in range(count):
        coaches = [f"coach{club}.{i}" for i in range(3)]
        facts += [(f"club{club}", "employs", coach) for coach in coaches]
        for member in (f"member{club}.{i}" for i in range(4)):
            blocked, *followed = rng.sample(coaches, 3)
            facts += [(member, "joined", f"club{club}"), (member, "blocked", blocked)]
            facts += [(member, "follows", coach) for coach in followed]
    return facts


def random_facts(seed, entities, relations, count):
    ids = np.random.default_rng(seed).integers(0, [entities, relations, entities], (count, 3))
    return [(f"e{head}", f"r{relation}", f"e{tail}") for head, relation, tail in ids]


def nearly_without_validation(facts):
    return Dataset.from_splits({"train": facts[1:], "valid": facts[:1]})


def path_rules(model, relation=None):
    return [rule for rule in model.rules(relation, top="all") if rule.kind == "path"]


def sections_of(model):
    return model.contents.predictor.sections


def test_fifty_facts_are_enough():
    facts = lineages(17)
    model = nsrules.learn(facts[:50], epochs=10, **QUICK)
    assert model.rules("grandparent")[0].rule == GRANDPARENT
    assert model.predict("a16", "grandparent").answers[0].entity == "c16"


@pytest.mark.parametrize(
    "data",
    [
        random_facts(1, entities=20, relations=2, count=50),
        random_facts(0, entities=30, relations=1, count=250),
        nearly_without_validation(random_facts(0, entities=30, relations=1, count=250)),
    ],
    ids=["too few to hold out", "validation facts", "held-back facts"],
)
def test_random_facts_keep_no_rule(data):
    assert nsrules.learn(data, epochs=3, **QUICK).rule_count() == 0


def test_the_commands_say_that_no_rule_was_kept(cli, tmp_path):
    (tmp_path / "facts.tsv").write_text("".join(f"hub\tknows\te{i}\n" for i in range(30)))
    printed = cli("learn", tmp_path / "facts.tsv", "--epochs", 1, "--out", tmp_path / "model")
    assert "no rule" in (printed + cli.remarks).lower()
    assert cli("rules", tmp_path / "model") == "The model has no rule.\n"
    assert cli("rules", tmp_path / "model", "--relation", "knows") == "The model has no rule for knows.\n"


@pytest.mark.parametrize("facts", [[("a", "r", "b")], [("a", "r", "a")], [("a", "r", "b"), ("b", "r", "c")]])
def test_a_graph_of_one_or_two_facts_gives_a_model_without_rules(facts):
    model = nsrules.learn(facts, epochs=1, **QUICK)
    assert model.rule_count() == 0 and np.isfinite(model.explain(*facts[0]).score)


def test_a_couple_of_facts_support_no_rule_of_their_own_and_self_loops_need_none():
    once = [("a0", "once", "c0")]
    twice = [("a1", "twice", "c1"), ("a2", "twice", "c2")]
    loops = [(f"a{i}", "is", f"a{i}") for i in range(9)]
    valid = [("a3", "only in validation", "c3")]
    data = Dataset.from_splits({"train": lineages(17) + once + twice + loops, "valid": valid})
    model = nsrules.learn(data, epochs=10, **QUICK)
    for rule in path_rules(model):
        is_template = {atom["relation"] for atom in rule.atoms} <= {rule.relation, None}
        assert is_template or rule.exception or rule.support >= 3
    assert model.predict("a12", "is").answers[0].entity == "a12"


def circles(seed, count):
    """Draw groups of five people. Each of five symmetric relations joins a few pairs within each group."""
    rng = random.Random(seed)
    facts = []
    for group, relation in product(range(count), "pqrst"):
        for first, second in (rng.sample(range(5), 2) for _ in range(2)):
            one, other = f"{seed}.{group}.{first}", f"{seed}.{group}.{second}"
            facts += [(one, relation, other), (other, relation, one)][: rng.choice([1, 2, 2])]
    return facts


def test_a_relation_cut_to_three_facts_borrows_what_holds_for_the_others():
    facts = circles(0, 30)
    cut = [fact for fact in facts if fact[1] != "t"] + [fact for fact in facts if fact[1] == "t"][:30:10]
    common = nsrules.load_data(circles(1, 60))
    model = nsrules.learn(cut, epochs=5, **QUICK)
    assert "t(X, Y) ← t(Y, X)" in [rule.rule for rule in path_rules(model, "t")]
    by_relation = model.evaluate(data=common).by_relation
    assert by_relation["t"]["mrr"] > 0.8 * by_relation["p"]["mrr"] > 0.3


def musicians(seed, count):
    """Each job has its instrument, which four in five of its holders play. Everyone has two jobs and a random town."""
    rng = random.Random(seed)
    facts = []
    for person in (f"{seed}p{i}" for i in range(count)):
        jobs = rng.sample(range(8), 2)
        facts += [(person, "job", f"job{job}") for job in jobs] + [(person, "town", f"town{rng.randrange(6)}")]
        facts += [(person, "plays", f"instrument{job}") for job in jobs if job < 3 and rng.random() < 0.8]
        facts.append((person, "plays", f"instrument{rng.randrange(3, 8)}"))
    return facts


def test_planted_rules_with_constants_are_found_and_serve_new_entities():
    model = nsrules.learn(musicians(0, 400), relation="plays", epochs=3, **QUICK)
    constants = [rule.rule for rule in model.rules(top="all") if rule.kind == "constant"]
    assert set(constants[:3]) == {f"plays(X, instrument{i}) ← job(X, job{i})" for i in range(3)}
    assert model.predict("new", "plays", data=[("new", "job", "job1")]).answers[0].entity == "instrument1"


@pytest.mark.parametrize("setting", [{"no_constants": True}, {"tests": 0}])
def test_constants_and_wildcards_can_be_turned_off(setting):
    model = nsrules.learn(
        musicians(0, 400), relation="plays", no_linked=True, epochs=3, **QUICK | setting | {"length": 3}
    )
    rules = [rule for rule in model.rules(top="all") if rule.kind != "prior"]
    assert {rule.kind for rule in rules} == {"path"} and not any("linked" in rule.rule for rule in rules)


@pytest.fixture(scope="module")
def club_model():
    return nsrules.learn(clubs(25), relation="follows", epochs=20, **QUICK)


def test_a_planted_exception_is_found_and_every_exception_marks_wrong_answers(club_model):
    exceptions = [rule for rule in path_rules(club_model) if rule.exception]
    assert "follows(X, Y) ← blocked(X, Y)" in [rule.rule for rule in exceptions]
    graph = club_model.contents.data.graph
    share_of_true_pairs = len(facts_of(graph, graph.relations.ids["follows"])) / len(graph.entities) ** 2
    assert all(rule.confidence < share_of_true_pairs for rule in exceptions)


def test_a_named_relation_is_preferred_where_a_linked_step_does_no_better():
    """Every path of two links from a person to a country is this rule's, so the two bodies have the same masses."""
    facts = []
    for i in range(40):
        facts += [(f"p{i}", "born in", f"town{i}"), (f"town{i}", "lies in", f"land{i}"), (f"p{i}", "from", f"land{i}")]
    rules = path_rules(nsrules.learn(facts, relation="from", epochs=20, **QUICK))
    assert rules[0].rule == "from(X, Y) ← born in(X, A) ∧ lies in(A, Y)"
    assert not [rule.rule for rule in rules if "linked" in rule.rule and not rule.exception]


def test_the_exception_for_linked_pairs_outlasts_the_wildcard_rules(monkeypatch):
    """Every block has one of many names, so that only the wildcard covers them all."""
    monkeypatch.setattr(hyperparameters, "MIN_WILDCARD_GAIN", np.inf)
    facts = [(h, f"blocked{i % 50}" if r == "blocked" else r, t) for i, (h, r, t) in enumerate(clubs(25))]
    rules = path_rules(nsrules.learn(facts, relation="follows", epochs=20, **QUICK))
    assert [(rule.rule, rule.exception) for rule in rules if "linked" in rule.rule] == [
        ("follows(X, Y) ← linked(X, Y)", True)
    ]


def test_the_number_of_rules_is_a_hard_limit(club_model):
    model = nsrules.learn(clubs(25), relation="follows", epochs=5, rules=1, fitted_facts=60, **QUICK)
    assert model.rule_count() == model.settings["rules"] == 1 < club_model.rule_count()


REPEATABLE = {"epochs": 4, "fitted_facts": 20, **QUICK}


@pytest.fixture(scope="module")
def unbroken():
    model = nsrules.learn(clubs(5), threads=1, **REPEATABLE)
    assert model.rule_count() > 0
    return model


def test_a_seed_repeats_on_any_number_of_threads(unbroken):
    assert sections_of(nsrules.learn(clubs(5), threads=3, **REPEATABLE)) == sections_of(unbroken)
    assert sections_of(nsrules.learn(clubs(5), seed=1, **REPEATABLE)) != sections_of(unbroken)


def test_the_settings_of_a_timed_run_replay_it(monkeypatch):
    with monkeypatch.context() as patch:
        use_fake_clock(patch, 0.02)
        timed = nsrules.learn(clubs(5), seconds=2, threads=1, **QUICK)
    assert timed.rule_count() > 0
    assert sections_of(nsrules.learn(clubs(5), measure=False, **timed.settings)) == sections_of(timed)


def test_fitted_facts_for_other_relations_are_passed_over(caplog):
    model = nsrules.learn(clubs(5), relation="follows", fitted_facts=[10, 20], epochs=1, **QUICK)
    assert "fitted_facts, which is for 2 relations. This run learns 1" in caplog.text
    assert model.settings["fitted_facts"] not in ([10], [20], [10, 20])


def watch_the_fit(monkeypatch, before_third=lambda: None):
    """Return the list of the relations that get fitted, and call a function when the third one's turn comes."""
    fitted = []
    fit_relation = all_relations.fit_relation

    def watched(data, teacher, plan, relation, allowed):
        if len(fitted) == 2:
            before_third()
        fitted.append(relation)
        return fit_relation(data, teacher, plan, relation, allowed)

    monkeypatch.setattr(all_relations, "fit_relation", watched)
    return fitted


def die():
    raise Killed


def test_a_run_that_is_killed_in_the_fit_goes_on_with_the_relations_that_are_left(unbroken, tmp_path, monkeypatch):
    options = {"checkpoint": tmp_path / "c", "threads": 1, **REPEATABLE}
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_after_checkpoints(patch, np.inf)
        watch_the_fit(patch, before_third=die)
        nsrules.learn(clubs(5), **options)

    fitted = watch_the_fit(monkeypatch)
    resumed = nsrules.learn(clubs(5), resume=True, **options)
    assert len(fitted) == 2
    assert (sections_of(resumed), resumed.settings) == (sections_of(unbroken), unbroken.settings)


def test_ctrl_c_in_the_fit_gives_a_whole_model_that_is_marked_as_interrupted(unbroken, monkeypatch):
    watch_the_fit(monkeypatch, before_third=press_ctrl_c)
    model = nsrules.learn(clubs(5), threads=1, **REPEATABLE)
    assert model.record["interrupted"] and not unbroken.record["interrupted"]
    assert sections_of(model).keys() == sections_of(unbroken).keys()


def test_every_relation_gets_a_quick_fit_however_late_it_is_and_the_run_says_so(monkeypatch, caplog):
    use_fake_clock(monkeypatch, 0.1)
    model = nsrules.learn(lineages(60), seconds=0.5, threads=1, **QUICK)
    assert model.settings["fitted_facts"] == [QUICK_FIT]
    assert "The time limit cut the work short: the rules were fitted to 40 of" in caplog.text
    assert {rule.relation for rule in path_rules(model)} == {"parent", "grandparent"}
    assert sections_of(nsrules.learn(lineages(60), measure=False, **model.settings)) == sections_of(model)
