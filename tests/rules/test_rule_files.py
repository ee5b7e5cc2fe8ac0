"""Files of rules: AnyBURL's, a person's, and what `rules` prints."""

import json

import numpy as np
import pytest
from helpers import named, write_triples

import nsrules
from nsrules import InputError
from nsrules.rules.anyburl_file import rule_lines
from nsrules.rules.clauses import SELF, Clause
from nsrules.rules.listing import count_rules

FACTS = [
    ("al", "lives", "Paris_(city)"),
    ("al", "speaks", "fr"),
    ("bo", "lives", "Paris_(city)"),
    ("cy", "likes", "cy"),
    ("cy", "speaks", "en"),
]


def test_count_takes_rules_as_people_write_them(cli, tmp_path):
    lines = [
        "speaks(X,fr) <= lives(X,Paris_(city))",
        "speaks(X, Y) ← speaks(B, Y) ∧ lives(X, A) ∧ lives(B, A)",
        "9\t9\t1.0\tlikes(X,me_myself_i) <= speaks(X,A)",
        "speaks(X,fr) <= ",
        "speaks(X,de) <= lives(X,A)",
        "speaks(X,Y) <= hears(X,Y)",
    ]
    (tmp_path / "rules.txt").write_text("\ufeff# mine\r\n\r\n" + "\r\n".join(lines), encoding="utf-8")
    found = cli.json("count", tmp_path / "rules.txt", "--data", write_triples(tmp_path / "facts.tsv", FACTS))
    assert [(line["predictions"], line["correct"]) for line in found] == [
        (2, 1),
        (1, 0),
        (2, 1),
        (2, 1),
        (2, 0),
        (0, 0),
    ]
    assert (
        (found[0]["confidence"], found[0]["pca_confidence"]) == (0.5, 1.0)
        and "'hears'" in cli.remarks
        and "'de'" in cli.remarks
    )


@pytest.mark.parametrize(
    "line, message",
    [
        ("h(X,Y)", "1 to 12 steps, or a test"),
        ("h(X,Y) <= r(X,A)", "one path from X to Y"),
        ("h(X,Y) <= r(Y,X), r(X,Y)", "one path"),
        ("h(al,bo) <= r(X,Y)", "one path"),
        ("h(X,X) <= linked(X,A)", "two different ends"),
        ("h(X,Y) <= r(X,Y), age(X) > 5", "unknown attribute 'age'"),
        ('{"rule": "h(X,Y) <= r(X,Y)", "widest": -1}', "expected one JSON object"),
        pytest.param('{"rule": ' + "[" * 100_000, "expected one JSON object", id="deep JSON"),
        pytest.param("[" * 100_000, "expected a rule", id="deep list"),
        ("2\t3\t1.5\th(X,Y) <= r(X,Y)", "expected predictions"),
        ("h(X,Y) <= r(X)", "expected an atom"),
    ],
)
def test_a_bad_rule_is_refused_with_its_line(tmp_path, line, message):
    (tmp_path / "rules.txt").write_text(f"h(X,Y) <= r(Y,X)\n{line}\n")
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        nsrules.count(tmp_path / "rules.txt", FACTS)


def test_names_that_the_format_cannot_hold_are_reported(caplog):
    graph = nsrules.Graph.from_triples([(name, "r", "fine") for name in ["AB", "Paris, Texas", "X", "a,b"]])
    lines = list(rule_lines([(Clause(0, (), e), 2, 1) for e in range(5)], graph.entities, graph.relations))
    assert lines == ["2\t1\t0.5\tr(X,fine) <= "]
    assert "Left out 4 rules" in caplog.text and "'AB', 'Paris, Texas', 'X', 'a,b'" in caplog.text


def test_an_exported_file_serves_as_the_model(cli, learned, trees, tmp_path):
    learned("anyburl").save(tmp_path / "model")
    (tmp_path / "rules.txt").write_text(cli("rules", tmp_path / "model", "--format", "anyburl"))
    (tmp_path / "data").mkdir()
    for split in ("train", "valid", "test"):
        write_triples(tmp_path / "data" / f"{split}.txt", named(trees, split))
    for aggregation in ("max", "noisy-or"):
        (own,) = cli.json("evaluate", tmp_path / "model", "--aggregation", aggregation)
        (read,) = cli.json(
            "evaluate", tmp_path / "rules.txt", "--data", tmp_path / "data", "--aggregation", aggregation
        )
        assert read == own
    assert "--data" in cli.refused("evaluate", tmp_path / "rules.txt")


def counts_of(text, data, tmp_path, **options):
    (tmp_path / "rules.txt").write_text(text, encoding="utf-8")
    return [(rule.predictions, rule.correct) for rule in nsrules.count(tmp_path / "rules.txt", data, **options)]


@pytest.mark.parametrize(
    "method, top", [("plain-rules", "all"), ("plain-rules", 2), ("signed-drum", 6), ("anyburl", 6)]
)
def test_all_that_rules_prints_counts_as_it_was_printed(cli, learned, trees, tmp_path, method, top):
    learned(method).save(tmp_path / "model")
    options = ["rules", tmp_path / "model", "--relation", "aunt", "--relation", "son", "--top", top]
    expected = [(rule["predictions"], rule["support"]) for rule in cli.json(*options) if rule["kind"] == "path"]
    assert any(correct for _, correct in expected)
    assert counts_of(cli(*options), trees, tmp_path) == expected
    assert counts_of(cli(*options, "--json"), trees, tmp_path) == expected


@pytest.mark.parametrize("method", ["plain-rules", "signed-drum"])
def test_learned_rules_in_anyburls_format_are_counted_under_object_identity(learned, trees, tmp_path, caplog, method):
    model = learned(method)
    rules = [rule for rule in model.rules("aunt", top="all") if rule.kind == "path"]
    lines = list(model.anyburl_lines("aunt"))
    expected = [tuple(map(int, line.split("\t")[:2])) for line in lines]
    assert expected and counts_of("\n".join(lines), trees, tmp_path) == expected
    assert f"any prior and {len(rules) - len(expected)} exception" in caplog.text


def test_labels_exceptions_and_single_lines_count_as_printed(tmp_path):
    labels = [("al", "Smith, A."), ("bo", "Smith, A."), ("fr", "F"), ("lives", "lives in (now)"), ("speaks", "2 talk")]
    names = write_triples(tmp_path / "names.tsv", labels)
    graph = nsrules.load_data(FACTS, names).graph
    lives, speaks = (graph.relations.find(name) for name in ("lives", "speaks"))
    al, french, paris = (graph.entities.find(name) for name in ("al", "fr", "Paris_(city)"))
    weighted = [
        (Clause(speaks, (lives,), french, paris), 0.5),
        (Clause(speaks, (lives, graph.inverse(lives)), french, al), 0.25),
        (Clause(speaks, (), french), 0.1),
        (Clause(speaks, (lives, graph.inverse(lives), speaks)), -2.0),
    ]
    rules = count_rules(graph, speaks, weighted)
    expected = [(2, 1), (2, 1), (1, 0), (1, 0)]  # the strongest first
    assert "Smith, A. [al]" in str(rules) and "exception: " in str(rules) and "e.g." in str(rules)
    assert counts_of(str(rules), FACTS, tmp_path, names=names) == expected
    for line, counts in zip(rules.text(examples=False).splitlines()[2:], expected, strict=True):
        assert counts_of(line, FACTS, tmp_path, names=names) == [counts]
        assert counts_of(" ".join(line.split()), FACTS, tmp_path, names=names) == [counts]
    with pytest.raises(InputError, match="line 1: the label 'Smith, A.' belongs to more than one entity"):
        counts_of("speaks(X, fr) ← lives(X, A) ∧ lives(Smith, A., A)", FACTS, tmp_path, names=names)


def test_other_columns_other_headings_and_linked_steps(tmp_path, caplog):
    listing = """speaks (2 facts)
  id      share  gain  rule
  family 1 (weight +2.5)
  3fa9c1    80%  1e-3  speaks(X, Y) ← linked(X, A) ∧ linked(A, B) ∧ speaks(B, Y)
  family 2: exceptions
  b00000    20%     –  speaks(X, Y) ← linked(Y, X)

linked(X, A)  any relation, in either direction
"""
    # Eight pairs are linked, but for two of them the only link is the very fact that the second rule concludes.
    assert counts_of(listing, FACTS, tmp_path, identity=True) == [(1, 0), (6, 0)]
    assert counts_of(listing, FACTS, tmp_path)[1] == (6, 0)
    assert counts_of(listing, [*FACTS, ("fr", "likes", "al")], tmp_path)[1] == (7, 1)
    assert not caplog.text


@pytest.mark.parametrize(
    "columns, predictions", [("+1.0  2  50%  67%", 2), ("–  9%  ~2  50%  67%", 4), ("1  9%  2  50%", 4)]
)
def test_only_a_row_with_a_share_is_counted_as_a_plain_rule(tmp_path, columns, predictions):
    line = f"{columns}  likes(X, Y) ← lives(X, A) ∧ lives(Y, A)"
    assert counts_of(line, FACTS, tmp_path) == counts_of(" ".join(line.split()), FACTS, tmp_path) == [(predictions, 0)]


def test_a_line_that_is_no_rule_is_refused_outside_a_listing(tmp_path):
    for line in ("this is not a rule", json.dumps({"atoms": []})):
        with pytest.raises(InputError, match="line 2: expected"):
            counts_of(f"speaks(X,Y) <= lives(X,Y)\n{line}", FACTS, tmp_path)


def test_a_self_loop_rule_is_written_for_both_ends_and_fires_once(tmp_path):
    graph = nsrules.load_data(FACTS).graph
    likes, speaks = (graph.relations.find(name) for name in ("likes", "speaks"))
    rules = [(Clause(likes, (speaks,), SELF), 5, 5), (Clause(likes, (), SELF), 5, 5)]
    lines = list(rule_lines(rules, graph.entities, graph.relations))
    assert [line.split("\t")[-1] for line in lines] == [
        "likes(X,me_myself_i) <= speaks(X,A)",
        "likes(me_myself_i,Y) <= speaks(Y,A)",
        "likes(X,me_myself_i) <= ",
        "likes(me_myself_i,Y) <= ",
    ]
    (tmp_path / "rules.txt").write_text("\n".join(lines[:2]))
    model = nsrules.load(tmp_path / "rules.txt", data=FACTS, aggregation="noisy-or")
    assert model.rule_count() == 1
    assert model.explain("al", "likes", "al").score == pytest.approx(0.1 * 5 / (5 + 5))
    assert list(model.anyburl_lines()) == lines[:2]


def test_anyburls_constant_in_a_body_is_a_self_loop(tmp_path, caplog):
    lines = [
        "5\t5\t1.0\tspeaks(X,fr) <= likes(X,me_myself_i)",
        "5\t5\t1.0\tspeaks(me_myself_i,Y) <= speaks(A,Y), likes(me_myself_i,A)",
    ]
    assert counts_of("\n".join(lines), FACTS, tmp_path) == [(1, 0), (1, 0)]
    assert "lacks" not in caplog.text
    model = nsrules.load(tmp_path / "rules.txt", data=FACTS)
    assert model.explain("cy", "speaks", "fr").reasons[0].paths == [[("cy", "likes", "cy")]]
    assert model.explain("en", "speaks", "en").score == pytest.approx(0.5)
    assert model.explain("bo", "speaks", "fr").score == 0
    model.save(tmp_path / "model")
    assert lines[0] in nsrules.load(tmp_path / "model").anyburl_lines()


def test_printed_rules_rank_by_counts_of_the_training_facts_alone(trees, tmp_path):
    rule = "aunt(X, Y) ← sister(X, A) ∧ mother(A, Y)"
    exception = "exception: aunt(X, Y) is less likely if wife(X, Y)"
    (tmp_path / "rules.txt").write_text(f"+9.0  9,999  100%  {rule}\n-1.0  0  0%  {exception}", encoding="utf-8")
    model = nsrules.load(tmp_path / "rules.txt", data=trees)
    on_train = nsrules.count(tmp_path / "rules.txt", named(trees, "train"))[0]
    predictor = model.contents.predictor
    assert np.c_[predictor.predictions, predictor.correct].tolist() == [[on_train.predictions, on_train.correct]]
    assert model.evaluate().by_relation["aunt"]["mrr"] > 0.1


def test_a_rule_with_tests_is_left_out_of_a_model_and_never_shortened(tmp_path, caplog):
    tested = json.dumps({"rule": "speaks(X, Y) ← likes(X, Y) ∧ lives(X, _)", "gain": 1})
    (tmp_path / "rules.txt").write_text(f"{tested}\nspeaks(X,fr) <= lives(X,A)")
    assert nsrules.load(tmp_path / "rules.txt", data=FACTS).rule_count() == 1
    assert "Left out 1 rule" in caplog.text


def test_a_mined_row_keeps_its_own_identity_unless_that_is_overridden(tmp_path):
    graph = nsrules.load_data(FACTS).graph
    lives, likes = (graph.relations.find(name) for name in ("lives", "likes"))
    rules = [(Clause(likes, (lives, graph.inverse(lives))), 1.0)]
    text = "\n".join(json.dumps(count_rules(graph, likes, rules, own)[0].to_dict()) for own in (False, True))
    assert counts_of(text, FACTS, tmp_path) == [(4, 0), (2, 0)]
    assert counts_of(text, FACTS, tmp_path, identity=True) == [(2, 0), (2, 0)]
    assert counts_of(text, FACTS, tmp_path, identity=False) == [(4, 0), (4, 0)]


def test_evaluating_a_rule_file_on_one_file_says_what_it_needs(cli, tmp_path):
    (tmp_path / "rules.txt").write_text("2\t1\t0.5\tspeaks(X,fr) <= lives(X,A)")
    facts = write_triples(tmp_path / "facts.tsv", FACTS)
    assert "`nsrules split`" in cli.refused("evaluate", tmp_path / "rules.txt", "--data", facts)
