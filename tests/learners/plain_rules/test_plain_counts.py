"""The counts of plain rules, in a listing and in `count`, against an enumeration of all pairs."""

import json
import random
from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from plain_helpers import (
    ENTITIES,
    backward,
    document_of,
    family,
    forward,
    key_of,
    model_of,
    random_document,
    random_facts,
    random_values,
    with_random_tests,
    without,
)
from plain_interpreter import Interpreter

import nsrules
from nsrules import InputError
from nsrules.learners.plain_rules import counts
from nsrules.learners.plain_rules.predictor import PlainRules
from nsrules.util.parallel import use_threads

EVERYONE = [*ENTITIES, "newcomer"]


@pytest.fixture(scope="module", params=[(0, 0, True), (1, 2, True), (2, 3, False)], ids=["no cut", "cut", "no loops"])
def drawn(request):
    seed, hub_limit, has_loops = request.param
    facts = [(x, relation, y) for x, relation, y in random_facts(seed) if has_loops or (x, relation) != (y, "p")]
    values = random_values(seed)
    document = with_random_tests(random_document(seed, facts, hub_limit), seed, facts)
    return model_of(document, facts, values), facts, values


def listed(model, relation):
    return [rule for rule in model.rules(relation, top="all") if rule.kind != "prior"]


def counted(text, data, tmp_path, **options):
    (tmp_path / "rules.txt").write_text(text, encoding="utf-8")
    return nsrules.count(tmp_path / "rules.txt", data, **options)


def as_json(rules):
    return "\n".join(json.dumps(rule.to_dict()) for rule in rules)


def test_counts_and_examples_are_those_of_the_interpreter(drawn, tmp_path):
    model, facts, values = drawn
    data = model.contents.data
    document = json.loads(model.contents.predictor.to_files(data)["rules.json"])
    interpreter = Interpreter(document, facts, values)
    stated = {(x, y) for x, relation, y in facts if relation == "p"}
    has_loops = any(x == y for x, y in stated)
    pairs = [(x, y) for x, y in product(EVERYONE, EVERYONE) if has_loops or x != y]
    hiding = {(x, y): Interpreter(document, without(facts, [(x, "p", y)]), values) for x, y in pairs}
    heads, tails = map(set, zip(*stated, strict=True))

    rules = listed(model, "p")
    assert any(rule.support for rule in rules if rule.tests) and any(rule.support for rule in rules if not rule.tests)
    written = [rule for own in interpreter.families("p") for rule in own["rules"]] + interpreter.constants("p")
    by_key = {key_of(rule): rule for rule in written}
    assert Counter(key_of(rule.to_dict()) for rule in rules) == Counter(map(key_of, written))
    for found, recounted in zip(rules, counted(as_json(rules), data, tmp_path), strict=True):
        rule = by_key[key_of(found.to_dict())]
        fired = {pair for pair in pairs if hiding[pair].tested_paths(rule, *pair)}
        assert (found.support, found.predictions, found.sampled) == (len(fired & stated), len(fired), False)
        assert found.confidence == len(fired & stated) / max(len(fired), 1)
        assert found.typed_confidence == found.support / max(sum(x in heads and y in tails for x, y in fired), 1)
        judged = sum(x in heads if len(heads) >= len(tails) else y in tails for x, y in fired)
        assert recounted.pca_confidence == found.support / max(judged, 1)
        assert (found.example is not None) == bool(found.support)
        if found.example:
            x, _, y = found.example.fact
            assert (x, y) in stated and found.example.path in [p.facts for p in hiding[x, y].tested_paths(rule, x, y)]


def test_count_reads_a_listing_as_text_and_as_json(drawn, tmp_path):
    model, *_ = drawn
    for top in ("all", 4):
        rules = model.rules(top=top)
        expected = [(rule.predictions, rule.support) for rule in rules if rule.kind != "prior"]
        for text in (as_json(rules), rules.text(), rules.text(ids=True)):
            found = counted(text, model.contents.data, tmp_path)
            assert [(rule.predictions, rule.correct) for rule in found] == expected


SIBLINGS = [("a", "child", "m"), ("b", "child", "m"), ("c", "child", "m"), ("a", "sibling", "b"), ("c", "knows", "a")]


def siblings_model(*bodies):
    return model_of(document_of(SIBLINGS, [{"relation": "sibling", "families": [family(1, *bodies)]}]), SIBLINGS)


def test_identity_overrides_the_meaning_of_a_plain_row(cli, tmp_path):
    text = str(siblings_model([forward("child"), backward("child"), forward("child")]).rules())
    (tmp_path / "facts.tsv").write_text("".join("\t".join(fact) + "\n" for fact in SIBLINGS))
    (tmp_path / "rules.txt").write_text(text, encoding="utf-8")
    command = ["count", tmp_path / "rules.txt", "--data", tmp_path / "facts.tsv"]
    options = [[], ["--identity", "false"], ["--identity", "true"]]
    assert [cli.json(*command, *option)[0]["predictions"] for option in options] == [
        3,
        3,
        0,
    ]  # each path passes m twice
    with pytest.raises(InputError, match="line 1: a rule with tests cannot be counted under object identity"):
        counted("sibling(X, Y) ← knows(X, Y) ∧ child(X, _)", SIBLINGS, tmp_path, identity=True)


def test_a_name_that_the_data_lacks_matches_no_fact(tmp_path, caplog):
    lines = ["sibling(X, Y) ← hates(X, A) ∧ linked(A, Y)", "twin(X, Y) ← knows(X, Y) ∧ child(X, _)"]
    lines.append("sibling(X, Y) ← knows(X, Y) ∧ child(X, Trinidad and Tobago)")
    found = counted("\n".join(lines), SIBLINGS, tmp_path)
    assert [(rule.predictions, rule.correct) for rule in found] == [(0, 0), (1, 0), (0, 0)]
    assert "'hates'" in caplog.text and "'Trinidad and Tobago'" in caplog.text


def test_count_takes_a_table_of_attributes(cli, tmp_path):
    (tmp_path / "facts.tsv").write_text("".join("\t".join(fact) + "\n" for fact in SIBLINGS))
    (tmp_path / "ages.csv").write_text("entity,age\na,10.5\nb,20.5\nc,30.5\n")
    (tmp_path / "rules.txt").write_text("sibling(X, Y) <- child(X, A) & child(Y, A) & age(Y) > age(X)")
    files = [tmp_path / "rules.txt", "--data", tmp_path / "facts.tsv", "--attributes", tmp_path / "ages.csv"]
    (rule,) = cli.json("count", *files)
    assert (rule["predictions"], rule["correct"]) == (3, 1)


def test_a_wildcard_step_follows_no_excluded_relation(tmp_path):
    model = siblings_model(["linked"])
    data = replace(model.contents.data, excluded=("knows",))
    predictor = model.contents.predictor.on_changed_data(data)
    rules = nsrules.Model(replace(model.contents, data=data, predictor=predictor)).rules()
    assert [rule.predictions for rule in (*rules, *counted(as_json(rules), SIBLINGS, tmp_path))] == [7, 7]


def test_counts_of_the_earlier_meaning_are_recomputed():
    model = siblings_model([forward("child"), backward("child")])
    data = model.contents.data
    files = model.contents.predictor.to_files(data)
    assert PlainRules.from_files(files, data, {}).to_files(data) == files and b"[[" in files["counts.json"]
    files["counts.json"] = (
        b'{"09f6f5e14c2acf9b":[[1.0,[1,6,0.2,false,1,[0,3,1],1]]]}'  # as it was saved under object identity
    )
    reopened = nsrules.Model(replace(model.contents, predictor=PlainRules.from_files(files, data, {})))
    assert reopened.contents.predictor.to_files(data)["counts.json"] == b"{}"
    assert reopened.rules() == model.rules()


def test_an_updated_model_is_saved_with_its_new_counts(tmp_path, monkeypatch):
    model = siblings_model([forward("child"), backward("child")])
    assert [rule.predictions for rule in model.rules()] == [6]
    model.update(add_facts=[("d", "child", "m")]).save(tmp_path / "updated")
    monkeypatch.delattr("nsrules.learners.plain_rules.predictor.count_relation")
    assert [rule.predictions for rule in nsrules.load(tmp_path / "updated").rules("sibling")] == [12]


def test_estimates_are_unbiased_and_the_same_on_any_threads(monkeypatch):
    rng = random.Random(0)
    skewed = [f"e{int(200 * rng.random() ** 3)}" for _ in range(2400)]
    facts = sorted({(f"e{rng.randrange(200)}", rng.choice("pq"), tail) for tail in skewed})
    section = {"relation": "p", "families": [family(1, [forward("q"), "linked"])]}
    model = model_of(document_of(facts, [section], hub_limit=40), facts)
    (exact,) = listed(model, "p")
    graph = model.contents.data.graph

    def estimate(seed, threads=1):
        monkeypatch.setattr(counts, "_SEED", seed)
        with use_threads(threads):
            return counts.count_relation(graph, 0, model.contents.predictor.section(0), hub_limit=40)[0].tally

    monkeypatch.setattr(counts, "_MAX_EDGES_FOR_SUPPORT", 1000)
    monkeypatch.setattr(counts, "_MAX_EDGES_FOR_UNSTATED", 1000)
    tallies = [estimate(seed) for seed in range(100)]
    assert not exact.sampled and all(tally.sampled for tally in tallies)
    figures = np.array([(tally.support, tally.predictions, tally.typed_predictions) for tally in tallies])
    standard_errors = figures.std(axis=0) / np.sqrt(len(figures))
    expected = [exact.support, exact.predictions, exact.support / exact.typed_confidence]
    assert (np.abs(figures.mean(axis=0) - expected) < 3 * standard_errors).all()
    assert estimate(0, threads=3) == tallies[0]
