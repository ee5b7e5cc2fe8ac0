"""A person may edit rules.json. The rules' counts are stored beside it, and follow the edits."""

import json
import shutil
from collections import Counter

import pytest
from learners.plain_rules.plain_helpers import (
    backward,
    document_of,
    family,
    forward,
    key_of,
    model_of,
    random_document,
    random_facts,
)
from learners.plain_rules.plain_interpreter import Interpreter

import nsrules
from nsrules import InputError
from nsrules.learners.plain_rules import counts

PARENTS = [(f"{older}{i}", "parent", f"{younger}{i}") for i in range(5) for older, younger in ("ab", "bc")]
GRANDPARENTS = [(f"a{i}", "grandparent", f"c{i}") for i in range(4)]
FACTS = PARENTS + GRANDPARENTS
SECTIONS = [
    {
        "relation": "grandparent",
        "families": [family(2.5, [forward("parent"), forward("parent")], gain=7.5)],
        "constants": [{"of": "X", "has": forward("parent"), "rules": [["b0", "c0", 0.75, 0.5]]}],
        "priors": [{"weight": -0.25, "of": "Y", "has": backward("parent")}],
        "itself": -1.5,
    },
    {"relation": "parent", "families": [family(1.25, [forward("grandparent"), backward("parent")])]},
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return model_of(document_of(FACTS, SECTIONS), FACTS).save(tmp_path_factory.mktemp("plain") / "model")


@pytest.fixture
def edited(original, tmp_path):
    """A function that copies the model, replaces some text in its rules.json, and returns the copy."""

    def edit(old, new):
        folder = shutil.copytree(original, tmp_path / "model")
        text = (folder / "rules.json").read_text(encoding="utf-8")
        assert old in text
        (folder / "rules.json").write_text(text.replace(old, new, 1), encoding="utf-8")
        return folder

    return edit


@pytest.fixture
def walked(monkeypatch):
    """The list of the relations whose rules have been counted since."""
    relations = []
    facts_of = counts.facts_of

    def noting(graph, relation):
        relations.append(graph.relations[relation])
        return facts_of(graph, relation)

    monkeypatch.setattr(counts, "facts_of", noting)
    return relations


def test_saved_rules_come_back_exactly_and_are_listed_from_their_stored_counts(tmp_path, walked):
    facts = random_facts(0, relations=('a "b" \\', "linked", "名前\n"))
    model = model_of(random_document(0, facts, hub_limit=5), facts)
    assert len(walked) == 2
    loaded = nsrules.load(model.save(tmp_path / "model"))
    assert loaded.contents.predictor.sections == model.contents.predictor.sections
    assert loaded.rules(top="all") == model.rules(top="all") and not loaded.contents.edited
    assert len(walked) == 2


def test_an_added_rule_scores_and_only_its_relation_is_recounted(edited, walked):
    added = json.dumps(family(-2, [backward("parent")], ["linked", "linked"]))
    folder = edited('"families": [', f'"families": [{added},')
    model = nsrules.load(folder)
    interpreter = Interpreter(json.loads((folder / "rules.json").read_bytes()), FACTS)
    fact = "a4", "grandparent", "c4"
    assert len(interpreter.fired(*fact)) == 2
    assert model.explain(*fact).score == pytest.approx(interpreter.score(*fact))

    listed = {rule.rule.split(" ← ")[1]: rule for rule in model.rules(top="all") if rule.kind == "path"}
    assert walked == ["grandparent"] and model.contents.edited
    kept, new = listed["parent(X, A) ∧ parent(A, Y)"], listed["parent(Y, X)"]
    assert (kept.family, kept.support, kept.predictions) == (1, 4, 5) and kept.share > new.share
    assert (new.family, new.support, new.predictions, new.exception) == (2, 0, 10, True)


def test_an_edited_rule_with_constants_scores_and_only_its_relation_is_recounted(edited, walked):
    model = nsrules.load(edited("0.75, 0.5]", '0.75, 0.5], ["b4", "c3", 2]'))
    assert model.explain("a4", "grandparent", "c3").score == pytest.approx(2 - 0.25)
    counted = {rule.rule: (rule.support, rule.predictions) for rule in model.rules() if rule.kind == "constant"}
    assert counted == {"grandparent(X, c0) ← parent(X, b0)": (1, 1), "grandparent(X, c3) ← parent(X, b4)": (0, 1)}
    assert walked == ["grandparent"]


def test_a_new_hub_limit_recounts_all_relations(edited, walked):
    nsrules.load(edited('"widest": 0', '"widest": 1')).rules()
    assert walked == ["grandparent", "parent"]


@pytest.mark.parametrize(
    "old, new",
    [('"gain": 7.5', '"gain": 0'), ('"weight": 2.5', '"weight": 0'), ('"families": [', '"families": [%s,')],
    ids=["no gain", "no weight", "empty family"],
)
def test_a_rule_may_be_switched_off_and_a_family_left_empty(edited, old, new):
    folder = edited(old, new.replace("%s", json.dumps(family(1))))
    model = nsrules.load(folder)
    interpreter = Interpreter(json.loads((folder / "rules.json").read_bytes()), FACTS)
    explanation = model.explain("a4", "grandparent", "c4", top="all")
    assert explanation.score == pytest.approx(interpreter.score("a4", "grandparent", "c4"))
    assert explanation.remainder == pytest.approx(0, abs=1e-12)
    assert [(rule.family, rule.support) for rule in model.rules("grandparent") if rule.family] == [(1, 4)]


def test_shares_are_of_the_contributions_to_the_stated_facts_and_set_the_order():
    facts = random_facts(2)
    document = random_document(2, facts)
    interpreter = Interpreter(document, facts)
    evidence = Counter()
    for fact in facts:
        if fact[1] == "p":
            for term in interpreter.against_baseline(*fact)[0]:
                evidence[key_of(term.rule)] += term.contribution
    positive = +evidence
    assert len(evidence) > len(positive) and any(is_constant for is_constant, *_ in positive)

    rules = [rule for rule in model_of(document, facts).rules("p", top="all") if rule.kind != "prior"]
    expected = [positive[key_of(rule.to_dict())] / positive.total() for rule in rules]
    assert [rule.share for rule in rules] == pytest.approx(expected, abs=1e-6)
    first, second, exceptions = ([rule for rule in rules if rule.family == number] for number in (1, 2, 3))
    assert sum(rule.share for rule in first) > sum(rule.share for rule in second)
    assert [rule for rule in rules if rule.exception and rule.kind == "path"] == exceptions
    assert rules == sorted(rules, key=lambda rule: (rule.exception, -rule.share))


BODY = '[{"forward": "parent"}, {"forward": "parent"}]'
RULE = "section 1 (grandparent), family 1, rule 1"
FORM = '"of": "X", "has": {"forward": "parent"}, "rules"'
GROUP = "section 1 (grandparent), group of constants 1"
ROW = '["b0", "c0", 0.75, 0.5]'
BAD_EDITS = [
    (ROW, '["b0", "c0"]', f"{GROUP}, rule 1: expected [tested entity"),
    (ROW, '["b0", 7, 0.75]', f"{GROUP}, rule 1: expected [tested entity"),
    (ROW, '["b0", "c0", "0.75"]', f"{GROUP}, rule 1: expected [tested entity"),
    (ROW, '["b0", "c0", true]', f"{GROUP}, rule 1: expected [tested entity"),
    (ROW, '["b0", "c0", 0.75, NaN]', f"{GROUP}, rule 1: expected [tested entity"),
    (ROW, f"{ROW}, {ROW}", f"{GROUP}, rule 2: the section already has this rule"),
    (ROW, '["b00", "c0", 1]', "constants: unknown entity 'b00'"),
    (ROW, '["b0", "c00", 1]', "constants: unknown entity 'c00'"),
    (FORM, '"of": "X", "rules"', f'{GROUP}: a group has either "has" or "attribute"'),
    (FORM, '"of": "X", "attribute": "kind", "rules"', f"{GROUP}: unknown attribute 'kind'"),
    (FORM, FORM.replace('"X"', '"A"'), f"{GROUP}, of: expected one of X, Y"),
    (FORM, FORM.replace('{"forward": "parent"}', '"linked"'), f"{GROUP}: a test names its relation"),
    (FORM, f'"at_least": 2, {FORM}', f'{GROUP}: "at_least" is a whole number above 0'),
    (FORM, f'"through": {{"forward": "parent"}}, "at_least": 1.5, {FORM}', '"at_least" is a whole number above 0'),
    (FORM, f'"through": {{"backward": "grandparent"}}, {FORM}', "uses the section's own relation"),
    ('"gain": 7.5', '"gain": 7,5', "line 7: not valid JSON"),
    ('"gain": 7.5', '"gain": -1', f"{RULE}, gain: expected a finite number of at least 0"),
    ('"gain": 7.5', '"gain": "7.5"', f"{RULE}, gain: expected a finite number"),
    ('"gain": 7.5', '"gian": 7.5', f"{RULE}: unknown key 'gian'. Did you mean"),
    ('"gain": 7.5,', "", f"{RULE}: 'gain' is missing"),
    ('"gain": 7.5', '"gain": 7.5, "gain": 1', "'gain' stands twice"),
    ('"weight": 2.5', '"weight": NaN', "family 1, weight: expected a finite number"),
    ('"itself": -1.5', '"itself": null', "itself: expected a finite number"),
    (BODY, "[]", f"{RULE}: a rule has 1 to 12 steps, not 0"),
    (BODY, json.dumps(["linked"] * 13), "1 to 12 steps, not 13"),
    (BODY, '"linked"', f"{RULE}: expected a list in brackets"),
    (BODY, '["parent"]', f'{RULE}, step 1: expected {{"forward": NAME}}'),
    (BODY, '[{"forward": "parnet"}]', f"{RULE}, step 1: unknown relation 'parnet'. Did you mean"),
    (BODY, '[{"forwards": "parent"}]', "unknown key 'forwards'"),
    (
        '"rules": [',
        f'"rules": [{{"gain": 1, "body": {BODY}}},',
        f"rule 2: the same body is already at rules.json, {RULE}",
    ),
    ('"priors": [', '"priors": [{"weight": 1, "of": "Y", "has": {"backward": "parent"}},', "prior term 2: the same"),
    ('"of": "Y"', '"of": "y"', 'prior term 1: "of" is "X" or "Y", not \'y\''),
    ('"of": "Y"', '"of": "Y", "count": "linked"', 'prior term 1: a prior term has either "has" or "count"'),
    ('"relation": "parent"', '"relation": "grandparent"', "section 2: an earlier section has the same relation"),
    ('"widest": 0', '"widest": 2.5', '"widest" is a whole number'),
    ('"version": 2', '"version": 3', "Upgrade nsrules"),
    ('"version": 2', '"version": "2"', "version: expected a finite number"),
    ('["grandparent", "parent"]', '["parent"]', "learned with: item 1 is 'parent', not 'grandparent'"),
]


@pytest.mark.parametrize("old, new, message", BAD_EDITS)
def test_a_bad_edit_is_refused_with_its_location(edited, old, new, message):
    with pytest.raises(InputError) as refusal:
        nsrules.load(edited(old, new))
    assert "rules.json" in str(refusal.value) and message in str(refusal.value)
