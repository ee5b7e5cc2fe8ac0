import json
from dataclasses import replace

import pytest
from helpers import named

import nsrules
from nsrules import Dataset, InputError
from nsrules.learners.plain_rules.predictor import PlainRules
from nsrules.learners.plain_rules.rules import Family, RelationRules, Rule
from nsrules.rules.listing import rule_id
from nsrules.rules.premise_parsing import parse_premise
from nsrules.storage import Contents

BY_HUSBAND = "mother(X, Y) ← wife(X, A) ∧ father(A, Y)"
BY_SON = "mother(X, Y) ← son(Y, X)"
BY_BROTHER = "mother(X, Y) ← mother(X, A) ∧ brother(Y, A)"
NOT_THE_FATHER = "mother(X, Y) is less likely if father(X, Y)"
NONSENSE = "mother(X, Y) ← aunt(X, Y)"
OF_FATHERS = "father(X, Y) ← son(Y, X)"


def written_model(data, *texts):
    """Make a model with a family for each rule."""
    families = {}
    for text in texts:
        relation, (body, tests), _ = parse_premise(data.graph, text)
        families.setdefault(relation, []).append(Family(1.0, (Rule(body, 100.0, tests),)))
    predictor = PlainRules({relation: RelationRules(tuple(own)) for relation, own in families.items()})
    learned = data.relations.encode(sorted({text.partition("(")[0] for text in texts}))
    return nsrules.Model(Contents(predictor, data, learned, {"method": "plain-rules"}, {}))


@pytest.fixture(scope="module")
def base(trees):
    return written_model(trees, BY_HUSBAND, BY_SON, OF_FATHERS)


def texts(model, kind="path"):
    return {rule.rule for rule in model.rules("mother", top="all") if rule.kind == kind}


def test_one_relation_is_refitted_and_its_mrr_is_that_of_evaluate(base, tmp_path):
    base.save(tmp_path / "model")
    updated = nsrules.load(tmp_path / "model").update(remove_rule=rule_id(BY_HUSBAND), add_rule=[BY_BROTHER, NONSENSE])
    saved = nsrules.load(updated.save(tmp_path / "model"))
    assert texts(saved) == {BY_SON, BY_BROTHER} and texts(base) == {BY_HUSBAND, BY_SON}
    assert saved.rules("father", top="all") == base.rules("father", top="all")

    changes = updated.changes
    groups = (changes.rules_removed, changes.rules_added, changes.rules_without_weight)
    assert [[rule.rule for rule in rules] for rules in groups] == [[BY_HUSBAND], [BY_BROTHER], [NONSENSE]]
    assert changes.valid_mrr.before == pytest.approx(base.evaluate("valid").mrr)
    assert changes.valid_mrr.after == pytest.approx(saved.evaluate("valid").mrr)
    assert changes.valid_mrr.after != pytest.approx(changes.valid_mrr.before)

    fits = saved.contents.calibration["relations"]
    earlier = base.contents.calibration["relations"]
    assert fits["father"] == earlier["father"] and fits["mother"] != earlier["mother"]


def test_an_exception_earns_a_negative_weight(trees):
    (rule,) = written_model(trees, BY_SON).update(add_rule=NOT_THE_FATHER).changes.rules_added
    assert rule.weight < 0 and rule.support == 0 < rule.predictions


def test_a_rule_without_weight_leaves_the_model_as_it_was(base):
    updated = base.update(add_rule=NONSENSE)
    assert updated.contents.predictor.sections == base.contents.predictor.sections
    assert "earned no weight" in str(updated.changes) and updated.settings["with_rule"] == [NONSENSE]


def test_every_rule_may_go_and_a_removed_prior_term_stays_out(base):
    bare = base.update(remove_rule=[BY_HUSBAND, "mother(P,Q) <- son(Q,P)"])
    priors = texts(bare, "prior")
    assert not texts(bare) and len(priors) > 1
    later = bare.update(remove_rule=list(map(rule_id, priors))).update(add_rule=BY_SON)
    assert texts(later) == {BY_SON} and not priors & texts(later, "prior")
    assert set(later.settings["without_rule"]) == {BY_HUSBAND, *priors}


def test_a_rule_about_values_predicts_for_a_new_entity(tmp_path):
    grades = [(f"p{i}", "grade", "senior" if i >= 20 else "junior") for i in range(40)]
    teams = [(f"p{i}", "team", f"t{i % 3}") for i in range(40)]
    (tmp_path / "pay.csv").write_text("name,salary\nnew,135500\n" + "".join(f"p{i},{5000 * i}\n" for i in range(40)))
    model = written_model(Dataset.from_splits({"train": grades + teams}), "grade(X, junior) ← team(X, _)")
    updated = model.update(attributes=tmp_path / "pay.csv", add_rule="grade(X, senior) <- salary(X) >= 100,000")
    assert [rule.support for rule in updated.changes.rules_added] == [20] and updated.changes.valid_mrr is None
    assert updated.predict("new", "grade").answers[0].entity == "senior"


def test_decisions_hold_when_the_user_learns_again_even_from_edited_settings(trees, tmp_path):
    own = {"relation": "mother", "rules": 2, "length": 2, "epochs": 2, "rank": 8, "fitted_facts": 60, "tests": 0}
    first = nsrules.learn(trees, measure=False, **own)
    folder = first.save(tmp_path / "model")
    (folder / "settings.json").write_text(json.dumps(own))
    best = first.rules(top=1)[0].rule
    wanted = min({BY_SON, BY_BROTHER, BY_HUSBAND} - texts(first))
    nsrules.load(folder).update(remove_rule=best, add_rule=wanted.replace("←", "<-")).save(folder)

    again = nsrules.learn(trees, config=folder / "settings.json", measure=False)
    assert texts(again) == texts(first) - {best} | {wanted}
    assert (again.settings["without_rule"], again.settings["with_rule"]) == ([best], [wanted])


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"remove_rule": "0123456789"}, "No rule of the model has the id"),
        ({"remove_rule": BY_BROTHER}, "has no rule"),
        ({"add_rule": "aunt(X, Y) <- niece(Y, X)"}, "does not learn 'aunt'"),
        ({"add_rule": "mother(X, Y) <- mother(X, Y)"}, "only repeats its head"),
        ({"add_rule": "mother(X, Y) is less likely if son(Y, X)"}, f"also give --remove-rule {rule_id(BY_SON)}"),
        ({"add_rule": "mother(X, Y) <- son(Y, X) & uncle(_, Y)"}, "'uncle', which the setting exclude"),
    ],
)
def test_a_refusal_names_its_cause(base, changes, message):
    model = nsrules.Model(replace(base.contents, data=base.contents.data.excluding(["uncle"])))
    with pytest.raises(InputError, match=message):
        model.update(**changes)


def test_other_methods_take_no_rules(learned):
    with pytest.raises(InputError, match="only in plain-rules models; this one is drum"):
        learned("drum").update(add_rule=BY_SON)


def test_rules_to_remove_go_by_a_pasted_line_a_list_of_ids_or_a_listed_rule(base):
    refitted = base.update(remove_rule=base.rules("mother")[0])
    assert texts(refitted) == texts(base) - {base.rules("mother")[0].rule}
    first, second, *_ = [rule for rule in refitted.rules("mother", top="all") if rule.kind == "prior"]
    for given, expected in (
        (f"  {first.id}   -2.28  if son(X, _)", [first]),
        (f"{first.id}, {second.id}", [first, second]),
    ):
        assert [rule.id for rule in refitted.update(remove_rule=given).changes.rules_removed] == [
            rule.id for rule in expected
        ]


def test_an_edited_relation_keeps_all_its_families_and_each_is_refitted(trees):
    names = ("son", "daughter", "wife", "sister", "aunt", "niece", "brother")
    many = [f"mother(X, Y) ← {name}({ends})" for name in names for ends in ("X, Y", "Y, X")]
    for count in (9, 14):  # eight families of one sign are already more than one fit holds
        model = written_model(trees, *many[:count])
        updated = model.update(remove_rule=many[0])
        (section,) = updated.contents.predictor.sections.values()
        assert [len(family.rules) for family in section.families] == [1] * (count - 1)
        assert all(family.weight != 1.0 for family in section.families)
        assert updated.changes.valid_mrr.after >= updated.changes.valid_mrr.before

    grown = model.update(add_rule=[BY_HUSBAND, NOT_THE_FATHER])
    (section,) = grown.contents.predictor.sections.values()
    assert len(section.families) >= 15 and BY_HUSBAND in texts(grown)


def test_new_values_outdate_the_fits_only_if_a_rule_tests_them(tmp_path):
    grades = [(f"p{i}", "grade", "senior" if i >= 20 else "junior") for i in range(40)]
    for name, header, factor in (("pay", "salary", 5000), ("rise", "salary", 9000), ("other", "height", 5)):
        (tmp_path / f"{name}.csv").write_text(f"name,{header}\n" + "".join(f"p{i},{factor * i}\n" for i in range(40)))
    data = nsrules.load_data(Dataset.from_splits({"train": grades}), attributes=tmp_path / "pay.csv")
    model = written_model(data, "grade(X, senior) <- salary(X) >= 100,000")
    before = model.explain("p30", "grade", "senior").probability
    assert model.update(attributes=tmp_path / "other.csv").contents.calibration == model.contents.calibration
    after = model.update(attributes=tmp_path / "rise.csv").explain("p30", "grade", "senior").probability
    assert after < before - 0.1  # eight juniors now pass the test too


def test_validation_negatives_bring_the_checked_probability_and_take_it_away(trees, tmp_path):
    model = written_model(trees, BY_SON, OF_FATHERS, "son(X, Y) ← mother(Y, X)", "daughter(X, Y) ← father(Y, X)")
    fact = next(fact for fact in named(trees, "valid") if fact[1] == "mother")
    false = [(head, "mother", tail) for head, relation, tail in named(trees, "train") if relation == "father"][:40]
    negatives = Dataset.from_splits({"train": [], "valid_negatives": false})
    assert model.score([fact])[0].checked_probability is None
    checked = nsrules.load(model.update(add_facts=negatives).save(tmp_path / "model"))
    assert 0 < checked.score([fact])[0].checked_probability < 1
    assert checked.update(remove_facts=negatives).score([fact])[0].checked_probability is None
