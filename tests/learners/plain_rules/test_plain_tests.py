"""Rules with tests score, count, print and explain as docs/user/plain-rules.md says."""

from itertools import product

import pytest
from learners.plain_rules.plain_helpers import (
    ENTITIES,
    backward,
    document_of,
    forward,
    key_of,
    model_of,
    random_document,
    random_facts,
    random_values,
    with_random_tests,
    without,
)
from learners.plain_rules.plain_interpreter import Interpreter

import nsrules
from nsrules import InputError, Queries
from nsrules.graph.self_loops import backtracks

EVERYONE = [*ENTITIES, "newcomer"]


@pytest.fixture(scope="module", params=[(0, 0), (1, 4)], ids=str)
def drawn(request):
    seed, hub_limit = request.param
    facts = random_facts(seed)
    values = random_values(seed)
    document = with_random_tests(random_document(seed, facts, hub_limit), seed, facts)
    return model_of(document, facts, values), document, facts, values


def test_both_ends_score_as_the_interpreter_does_with_the_fact_hidden(drawn):
    model, document, facts, values = drawn
    graph = model.contents.data.graph
    pairs = list(product("abcg", EVERYONE))
    expected = [Interpreter(document, without(facts, [(x, "p", y)]), values).score(x, "p", y) for x, y in pairs]
    ids = nsrules.graph.encode([(x, "p", y) for x, y in pairs], graph.entities, graph.relations)
    queries = Queries.from_facts(graph, ids).hiding(graph)
    predictor = model.contents.predictor
    everywhere = zip(predictor.score(graph, queries), queries.answers, strict=True)
    assert [scores.dense()[answer] for scores, answer in everywhere] == pytest.approx(expected * 2)
    assert predictor.score_answers(graph, queries).score == pytest.approx(expected * 2)


def test_explanations_cite_the_paths_that_meet_the_tests_with_their_real_values(drawn):
    model, document, facts, values = drawn
    listed = {rule.id: rule for rule in model.rules("p", top="all")}
    findings = 0
    for x, y in product("abcd", EVERYONE):
        visible = without(facts, [(x, "p", y)])
        interpreter = Interpreter(document, visible, values)
        fired = {key_of(rule): rule for rule in interpreter.fired(x, "p", y)}
        explanation = model.explain(x, "p", y, top="all", paths=1000)
        assert explanation.remainder == pytest.approx(0, abs=1e-9)
        for reason in explanation.reasons:
            if not reason.has_evidence or not (rule := listed[reason.id]).tests or rule.kind == "constant":
                continue
            paths = interpreter.tested_paths(fired[key_of(rule.to_dict())], x, y)
            assert sorted(reason.paths) == sorted(path.facts for path in paths if not backtracks(path.facts))
            for found in reason.path_findings:
                assert found and set(found) <= {*values, *visible}
                findings += 1
    assert findings > 20


def test_tests_survive_saving(drawn):
    model, *_ = drawn
    predictor = model.contents.predictor
    files = predictor.to_files(model.contents.data)
    assert predictor.from_files(files, model.contents.data, model.settings).sections == predictor.sections


def model_with(body, *tests):
    facts = random_facts(0)
    rule = {"gain": 1.0, "body": body, "tests": list(tests)}
    document = document_of(facts, [{"relation": "p", "families": [{"weight": 1.0, "rules": [rule]}]}])
    return model_of(document, facts, random_values(0))


def value(variable, attribute, sign, value, **more):
    return {"of": variable, "attribute": attribute, "sign": sign, "value": value, **more}


BORN_X = {"of": "X", "attribute": "born"}
TWO_STEPS = [forward("q"), backward("r")]


@pytest.mark.parametrize(
    "body, tests, text",
    [
        ([], [value("X", "size", ">=", 90000), {"of": "Y", "is": "c"}], "p(X, c) ← size(X) ≥ 90,000"),
        ([], [value("Y", "born", "<", "2020-01-01")], "p(X, Y) ← born(Y) < 2020-01-01"),
        (TWO_STEPS, [value("A", "kind", "=", "red")], "p(X, Y) ← q(X, A) ∧ kind(A) = red ∧ r(Y, A)"),
        (TWO_STEPS, [{"of": "A", "has": forward("q"), "entity": "b"}], "p(X, Y) ← q(X, A) ∧ q(A, b) ∧ r(Y, A)"),
        (
            [],
            [{"of": "X", "through": forward("q"), "has": backward("r"), "entity": "b"}, {"of": "Y", "is": "c"}],
            "p(X, c) ← q(X, Z) ∧ r(b, Z)",
        ),
        (
            [forward("q")],
            [{"of": "Y", "through": forward("q"), "has": forward("r"), "entity": "b", "at_least": 4}],
            "p(X, Y) ← q(X, Y) ∧ q(Y, Z) ∧ r(Z, b) ∧ count(Z) ≥ 4",
        ),
        ([forward("q")], [{"of": "Y", "has": forward("r")}], "p(X, Y) ← q(X, Y) ∧ r(Y, _)"),
        (
            TWO_STEPS,
            [value("Y", "born", ">=", 5, minus=BORN_X, unit="years")],
            "p(X, Y) ← q(X, A) ∧ r(Y, A) ∧ born(Y) − born(X) ≥ 5 years",
        ),
        ([], [value("Y", "died", "within", 1, minus=BORN_X, unit="months")], "p(X, Y) ← |died(Y) − born(X)| ≤ 1 month"),
        ([], [value("Y", "likes", "=", 0, minus={"of": "X", "attribute": "kind"})], "p(X, Y) ← likes(Y) = kind(X)"),
    ],
)
def test_rules_print_their_tests(body, tests, text):
    assert model_with(body, *tests).rules("p")[0].rule == text


@pytest.mark.parametrize(
    "test, message",
    [
        (value("C", "size", ">=", 1), "of: expected one of X, A, B, Y"),
        (value("X", "sise", ">=", 1), "unknown attribute 'sise'.*size"),
        (value("X", "size", ">=", "1"), "expected a finite number"),
        (value("X", "born", ">=", "1/2/2020"), "a date such as"),
        (value("X", "kind", ">=", "red"), "sign: expected one of =,"),
        (
            value("B", "born", ">=", 1, minus=BORN_X, unit="days"),
            "compares X with Y, or two variables that one step joins",
        ),
        (value("A", "born", ">=", 1, minus=BORN_X), "unit: expected one of days, months, years"),
        (value("A", "size", ">=", 1, minus=BORN_X), "'size' is a number, but 'born' is not"),
        ({"of": "A", "is": "b"}, "only X or Y"),
        ({"of": "A", "has": "linked"}, "names its relation"),
    ],
)
def test_a_wrong_test_is_refused_with_its_location(test, message):
    with pytest.raises(InputError, match=f"rule 1, test 1.*{message}"):
        model_with([forward("p"), *TWO_STEPS], test)


def test_other_exports_say_that_they_leave_tests_out(caplog):
    model = model_with(TWO_STEPS, value("A", "kind", "=", "red"))
    for language in ("prolog", "sparql", "cypher"):
        exported = model.export_rules(language)
        assert "0 Horn rules" in exported and "Left out: rules with tests (1)" in exported
    assert not list(model.anyburl_lines())
