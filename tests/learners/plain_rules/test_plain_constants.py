"""Rules with constants in the commands: their held-out weights, other graphs, updates and exports."""

from dataclasses import replace
from itertools import product

import numpy as np
import pyoxigraph
import pytest
from plain_helpers import (
    ENTITIES,
    backward,
    document_of,
    family,
    forward,
    model_of,
    random_document,
    random_facts,
    random_values,
)
from plain_interpreter import Interpreter

import nsrules
from nsrules import Dataset, InputError, Queries

FACTS = [(name, "job", "pianist") for name in ("ann", "bo", "cy")] + [("di", "job", "chef"), ("ed", "job", "chef")]
FACTS += [("ann", "plays", "piano"), ("bo", "plays", "piano"), ("di", "plays", "drums"), ("ann", "plays", "organ")]
FACTS += [("piano", "has", "keys"), ("organ", "has", "keys"), ("pianist", "has", "ear"), ("cy", "likes", "organ")]
CONSTANTS = [
    {"of": "X", "has": forward("job"), "rules": [["pianist", "piano", 2, 1.5], ["pianist", "drums", -1]]},
    {"of": "X", "has": forward("likes"), "rules": [["organ", "organ", 0.125]]},
    {"of": "Y", "has": forward("has"), "rules": [["keys", "bo", 0.5, 0.25]]},
    {"of": "X", "through": forward("job"), "has": forward("has"), "rules": [["ear", "organ", 0.75]]},
    {"of": "Y", "through": forward("has"), "has": backward("has"), "at_least": 2, "rules": [["organ", "di", 3]]},
]
PIANISTS = "plays(X, piano) ← job(X, pianist)"


@pytest.fixture(scope="module")
def musicians():
    section = {"relation": "plays", "families": [family(1, [backward("likes")])], "constants": CONSTANTS}
    return model_of(document_of(FACTS, [section]), FACTS)


def with_data(model, data):
    return nsrules.Model(replace(model.contents, data=data, predictor=model.contents.predictor.on_changed_data(data)))


def constants_of(model):
    return {rule.rule: rule for rule in model.rules(top="all") if rule.kind == "constant"}


def test_scores_and_counts_that_are_worked_out_by_hand(musicians):
    scores = {name: musicians.explain(name, "plays", "piano").score for name in ("ann", "bo", "cy", "di")}
    assert scores == {"ann": 1.5, "bo": 1.5 + 0.25, "cy": 2, "di": 0}
    rule = constants_of(musicians)[PIANISTS]
    assert (rule.support, rule.predictions, rule.typed_confidence) == (2, 3, 1)  # cy plays nothing that is known
    reason, baseline = musicians.explain("cy", "plays", "piano").reasons[::-1]
    assert (reason.contribution, baseline.contribution) == pytest.approx((2 * (1 - 2 / 3), 2 * 2 / 3))


@pytest.mark.parametrize("excluded", [(), ("p",), ("q",)], ids=str)
def test_only_training_facts_get_the_held_out_weights_in_every_command(excluded):
    facts = random_facts(0)
    held_out = [fact for fact in facts if fact[1] == "p"][1:6:2]
    splits = {"train": [fact for fact in facts if fact not in held_out], "valid": held_out[:2], "test": held_out[2:]}
    document = random_document(0, facts)
    model = with_data(model_of(document, facts), Dataset.from_splits(splits).excluding(excluded))
    graph = model.contents.data.graph
    interpreter = Interpreter(document, map(graph.named, graph.stated.facts), excluded=excluded)
    triples = list(product(ENTITIES, "p", ENTITIES))
    expected = [interpreter.hiding(fact).score(*fact, is_training_fact=fact in splits["train"]) for fact in triples]
    assert expected != pytest.approx([interpreter.hiding(fact).score(*fact) for fact in triples])

    assert [row.score for row in model.score(triples)] == pytest.approx(expected)
    explanations = [model.explain(*fact, top="all") for fact in triples]
    assert [sum(reason.contribution for reason in own.reasons) for own in explanations] == pytest.approx(expected)
    context = model._context()
    queries = Queries.from_facts(graph, nsrules.graph.encode(triples, graph.entities, graph.relations))
    for scored in (
        context.score_answers(queries),
        context.rank_answers(queries),
        context.rank_among(np.arange(7), queries),
    ):
        assert scored.score == pytest.approx(expected * 2)
    for entity in ENTITIES:
        tails = model.predict(entity, "p", top="all", include_known=True).answers
        heads = model.predict(None, "p", entity, top="all", include_known=True).answers
        found = {(entity, "p", one.entity): one.score for one in tails} | {
            (one.entity, "p", entity): one.score for one in heads
        }
        assert found == pytest.approx({fact: expected[triples.index(fact)] for fact in found})


def test_the_counts_of_an_excluded_relation_are_of_its_stated_facts(musicians):
    own = constants_of(musicians)
    for name, rule in constants_of(with_data(musicians, musicians.contents.data.excluding(["plays"]))).items():
        assert (rule.support, rule.predictions, rule.share) == (
            own[name].support,
            own[name].predictions,
            own[name].share,
        )
    assert constants_of(with_data(musicians, musicians.contents.data.excluding(["job"])))[PIANISTS].predictions == 0


def test_a_fact_of_other_data_is_a_training_fact_only_if_the_model_learned_from_it(musicians):
    facts = [("ann", "job", "pianist"), ("ann", "plays", "piano"), ("cy", "job", "pianist"), ("cy", "plays", "piano")]
    assert [musicians.explain(name, "plays", "piano", data=facts).score for name in ("ann", "cy")] == [1.5, 2]
    assert musicians.update(add_facts=facts[3:]).explain("cy", "plays", "piano").score == 2


def test_other_data_gains_only_the_answers_of_rules_whose_tested_entity_it_has(musicians):
    answers = musicians.predict("zoe", "plays", top="all", data=[("zoe", "job", "pianist")]).answers
    assert {answer.entity: answer.score for answer in answers} == {"piano": 2, "pianist": 0, "drums": -1}
    answers = musicians.predict("zoe", "plays", top="all", data=[("zoe", "job", "cook")]).answers
    assert [answer.entity for answer in answers] == ["cook"]


def test_complete_cites_a_rule_that_fires_for_every_known_head():
    facts = [fact for fact in FACTS if fact[0] != "di"]
    group = {"of": "X", "has": forward("job"), "rules": [["pianist", "piano", 2]]}
    model = model_of(document_of(facts, [{"relation": "plays", "constants": [group]}]), facts)
    (new_fact,) = model.complete("plays", top="all")
    assert (new_fact.head, new_fact.rule, new_fact.evidence) == ("cy", PIANISTS, [("cy", "job", "pianist")])


def test_a_rule_whose_entity_has_left_the_graph_never_fires(musicians, tmp_path):
    leaving = [fact for fact in FACTS if {"pianist", "bo"} & set(fact)]
    model = nsrules.load(musicians.update(remove_facts=leaving).save(tmp_path / "model"))
    assert [name for name, rule in constants_of(model).items() if rule.predictions] == [
        "plays(X, organ) ← likes(X, organ)"
    ]
    assert model.explain("cy", "plays", "piano").score == 0 and "pianist" not in model.export_rules("prolog")


def test_only_a_category_that_the_data_has_can_be_tested():
    facts = random_facts(0)
    group = {"of": "X", "attribute": "size", "rules": [["3", "a", 1]]}
    with pytest.raises(InputError, match="group of constants 1: 'size' is a number"):
        model_of(document_of(facts, [{"relation": "p", "constants": [group]}]), facts, random_values(0))


@pytest.mark.parametrize("index", range(6))
def test_update_removes_a_rule_by_its_text_and_keeps_the_others(musicians, index):
    before = constants_of(musicians)
    rule = before.pop(sorted(before)[index])
    updated = musicians.update(remove_rule=rule.shown.rule.replace("←", "<-").replace("≥", ">="))
    assert [(removed.id, removed.support) for removed in updated.changes.rules_removed] == [(rule.id, rule.support)]
    assert {name: kept.weight for name, kept in constants_of(updated).items()} == {
        name: kept.weight for name, kept in before.items()
    }
    assert updated.settings["without_rule"] == [rule.rule]


@pytest.mark.parametrize("text", [PIANISTS, "plays(X, organ) ← likes(X, organ)"])
def test_update_does_not_add_a_rule_twice(musicians, text, caplog):
    updated = musicians.update(add_rule=text)
    assert updated.contents.predictor.sections == musicians.contents.predictor.sections and "already" in caplog.text
    with pytest.raises(InputError, match="also give --remove-rule"):
        musicians.update(add_rule=text.replace("←", "is less likely if"))


def test_a_removed_rule_can_be_added_again():
    facts = [(f"p{i}", "job", f"job{i % 4}") for i in range(40)] + [(f"p{i}", "plays", f"it{i % 4}") for i in range(38)]
    section = {"relation": "plays", "constants": [{"of": "X", "has": forward("job"), "rules": [["job3", "it3", 4]]}]}
    text = "plays(X, it3) ← job(X, job3)"
    without_it = model_of(document_of(facts, [section]), facts).update(remove_rule=text)
    again = without_it.update(add_rule=text)
    assert [(rule.rule, rule.support) for rule in again.changes.rules_added] == [(text, 9)]
    assert not constants_of(without_it) and "without_rule" not in again.settings
    assert again.predict("p39", "plays").answers[0].entity == "it3"


def test_the_other_exports_hold_the_rules_that_are_clauses(musicians, caplog):
    assert sorted(line for line in musicians.anyburl_lines() if "(X,Y)" not in line) == [
        "1\t0\t0.0\tplays(X,organ) <= likes(X,organ)",
        "2\t1\t0.5\tplays(bo,Y) <= has(Y,keys)",
        f"3\t1\t{1 / 3}\tplays(X,organ) <= job(X,A), has(A,ear)",
        f"3\t2\t{2 / 3}\tplays(X,piano) <= job(X,pianist)",
    ]
    assert "1 exception or linked rule, and 1 rule with tests" in caplog.text
    for language in ("prolog", "sparql", "cypher"):
        text = musicians.export_rules(language)
        assert "5 Horn rules" in text and "Left out: exceptions (1); rules with tests (1)" in text


def test_exported_rules_derive_what_they_predict(musicians):
    store = pyoxigraph.Store()
    store.load("\n".join(musicians.export_facts("sparql")), pyoxigraph.RdfFormat.N_TRIPLES)
    rows = store.query(musicians.export_rules("sparql"))
    found = {tuple(row[part].value.rpartition(":")[2] for part in ("head", "tail", "weight")) for row in rows}
    expected = {(name, *rest) for name in ("ann", "bo", "cy") for rest in [("piano", "2"), ("organ", "0.75")]}
    assert found == expected | {
        ("bo", "piano", "0.5"),
        ("bo", "organ", "0.5"),
        ("cy", "organ", "0.125"),
        ("organ", "cy", "1"),
    }
