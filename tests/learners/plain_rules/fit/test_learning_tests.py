"""Planted rules with tests are found, as they were planted, and carry to new entities."""

import math
import random
from dataclasses import replace
from datetime import date, timedelta

import pandas
import pytest
from training.training_helpers import prizes

import nsrules
from nsrules.data.attributes.preparation import prepare_attributes
from nsrules.learners.plain_rules.fit.refinement.thresholds import round_numbers
from nsrules.learners.plain_rules.fit.size_path import FittedRelation, Pruned, SizePath

QUICK = {"length": 2, "rank": 4, "epochs": 4, "measure": False}


def company(seed, size, teams=True):
    """Seniors earn 100,000 or more, and people mentor the team mates who were hired five years after them.

    Shoe size and colour have no part in either.
    """
    rng = random.Random(seed)
    people = [
        {
            "id": f"{seed}p{number}",
            "salary": rng.randrange(30_000, 180_000, 500),
            "hired": date(2000, 1, 1) + timedelta(rng.randrange(8000)),
            "shoe": rng.randrange(36, 48),
            "colour": rng.choice(["red", "green", "blue"]),
        }
        for number in range(size)
    ]
    facts = [(person["id"], "grade", "senior" if person["salary"] >= 100_000 else "junior") for person in people]
    for first in range(0, size if teams else 0, 8):
        for person in people[first : first + 8]:
            facts.append((person["id"], "inTeam", f"{seed}team{first}"))
            for mate in people[first : first + 8]:
                if (mate["hired"] - person["hired"]).days >= 1826:
                    facts.append((person["id"], "mentors", mate["id"]))
    return nsrules.load_data(facts, attributes=pandas.DataFrame(people))


def texts(model, relation=None):
    return [rule.rule for rule in model.rules(relation, top="all") if rule.kind == "path"]


@pytest.fixture(scope="module")
def staff_model():
    return nsrules.learn(company(0, 240), **QUICK)


def test_a_threshold_and_a_comparison_are_found_and_irrelevant_attributes_are_not(staff_model):
    assert "grade(X, senior) ← salary(X) ≥ 100,000" in texts(staff_model, "grade")
    assert (
        texts(staff_model, "mentors")[0]
        == "mentors(X, Y) ← inTeam(X, A) ∧ inTeam(Y, A) ∧ hired(Y) − hired(X) ≥ 5 years"
    )
    assert not [text for text in texts(staff_model) if "shoe" in text or "colour" in text]
    others = company(1, 400)
    others = others.with_held_out(others.relations.encode(["grade", "mentors"]))  # so that all teams are known
    by_relation = staff_model.evaluate(data=others).by_relation
    assert min(by_relation["grade"]["hits@1"], by_relation["mentors"]["hits@1"]) >= 0.97


def test_a_new_hire_is_graded_by_the_salary_alone():
    model = nsrules.learn(company(0, 80, teams=False), **QUICK)
    hired = model.update(attributes=pandas.DataFrame({"id": ["noor"], "salary": [135_500]}))
    best = hired.predict("noor", "grade").answers[0]
    assert best.entity == "senior" and best.probability > 0.8
    assert "salary(noor) = 135,500" in str(hired.explain("noor", "grade", "senior"))
    (fact,) = hired.complete(top=1)
    assert (fact.head, fact.tail, fact.findings) == ("noor", "senior", [("noor", "salary", "135500")])


@pytest.mark.parametrize("fitted_facts", [8, 20, 40])
def test_a_small_sample_keeps_no_rule_that_it_does_not_support(fitted_facts):
    rng = random.Random(0)
    people = pandas.DataFrame({"id": f"p{i}", "salary": rng.randrange(30_000, 180_000, 500)} for i in range(600))
    facts = [(name, "grade", "senior" if salary >= 100_000 else "junior") for name, salary in people.values]
    facts += [(name, "gender", rng.choice("mf")) for name in people["id"]]
    settings = QUICK | {"length": 3, "epochs": 1, "fitted_facts": fitted_facts}
    model = nsrules.learn(facts, attributes=people, relation="grade", **settings)
    assert [text for text in texts(model) if "salary" not in text] == []


def test_the_planted_branch_is_found_unless_tests_are_turned_off():
    model = nsrules.learn(prizes(0), relation="cites", **QUICK)
    assert "cites(X, Y) ← taught by(X, A) ∧ won(A, _) ∧ wrote(A, Y)" in texts(model)
    assert model.evaluate(data=prizes(1)).to_dict()["hits@1"] >= 0.97
    without_tests = nsrules.learn(prizes(0), relation="cites", tests=0, **QUICK)
    assert texts(without_tests) and not any(rule.tests for rule in without_tests.rules(top="all"))


def test_a_checkpoint_holds_tests(staff_model):
    sections = staff_model.contents.predictor.sections.values()
    path = SizePath([Pruned(replace(rules, constants=()), 0.0, []) for rules in sections])  # as a fit makes them
    assert FittedRelation.restored(FittedRelation(path, 9, 8, True, 8).state()).path.models == path.models


@pytest.mark.parametrize("value", [0.0, 1e-320, -3e-7, 0.1 + 0.2, 99_999.5, 1.7e308])
def test_round_thresholds_end_at_the_value_itself(value):
    thresholds = [threshold.value for threshold in round_numbers(value)]
    assert thresholds[-1] == value and all(map(math.isfinite, thresholds))


def test_numbered_classes_are_not_the_entities_with_those_numbers():
    table = pandas.DataFrame({"id": ["0", "1", "2"], "topic": [1, 2, 2]})
    data = prepare_attributes(
        nsrules.load_data([("0", "cites", "1"), ("1", "cites", "2")], attributes=table), ["topic"]
    )
    assert ("0", "topic", "topic 1") in map(data.known.named, data.known.facts)


def compounds(seed, count):
    """A compound is toxic if it has a bromine atom or a positive assay, but one label in twenty is wrong."""
    rng = random.Random(seed)
    facts = []
    assays = {f"{seed}c{number}": rng.random() < 0.25 for number in range(count)}
    for compound, is_positive in assays.items():
        kinds = rng.choices(["Carbon", "Oxygen", "Hydrogen", "Bromine"], [5, 2, 2, 1], k=3)
        for number, kind in enumerate(kinds):
            facts += [(compound, "hasAtom", f"{compound}.{number}"), (f"{compound}.{number}", "type", kind)]
        is_toxic = (is_positive or "Bromine" in kinds) != (rng.random() < 0.05)
        facts.append((compound, "toxic", "yes" if is_toxic else "no"))
    return nsrules.load_data(facts, attributes=pandas.DataFrame({"id": list(assays), "assay": list(assays.values())}))


def test_entities_are_classified_by_a_neighbours_type_with_probabilities_that_hold_in_a_small_graph():
    model = nsrules.learn(compounds(0, 240), relation="toxic", **QUICK | {"epochs": 25})
    rules = {rule.rule for rule in model.rules(top="all")}
    assert {"toxic(X, yes) ← hasAtom(X, Z) ∧ type(Z, Bromine)", "toxic(X, yes) ← assay(X) = true"} <= rules
    new = [("new", "hasAtom", "atom"), ("atom", "type", "Bromine")]
    assert model.explain("new", "toxic", "yes", data=new).probability > 0.5


def test_a_class_between_two_thresholds_gets_a_rule_with_both():
    rng = random.Random(0)
    people = pandas.DataFrame({"id": f"p{i}", "salary": rng.randrange(30_000, 180_000, 500)} for i in range(600))
    grades = ["junior", "middle", "senior"]
    facts = [(name, "grade", grades[(salary >= 80_000) + (salary >= 130_000)]) for name, salary in people.values]
    model = nsrules.learn(facts[:400], attributes=people[:400], **QUICK)
    assert "grade(X, middle) ← salary(X) ≥ 80,000 ∧ salary(X) < 130,000" in texts(model)
    labelled = people[400:].assign(grade=[grade for _, _, grade in facts[400:]])
    assert model.evaluate(attributes=labelled).classes["accuracy"] >= 0.97
