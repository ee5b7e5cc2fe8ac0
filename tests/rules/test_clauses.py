"""Counted rules against brute force, against PyClause, and through AnyBURL's files."""

import csv
import itertools
import math
from collections import defaultdict

import numpy as np
import pytest
from helpers import dense, graph_of, named, write_triples
from hypothesis import given, settings
from hypothesis import strategies as st

import nsrules
from nsrules import InputError, Queries
from nsrules.predictors.mined import MinedRules
from nsrules.rules import clauses
from nsrules.rules.anyburl_file import read_rule_file, rule_lines
from nsrules.rules.clauses import Clause

ENTITIES = range(5)
entity, operator = st.integers(0, 4), st.integers(0, 3)
graphs = st.lists(st.tuples(entity, st.integers(0, 1), entity), min_size=4, max_size=24)
body, end = st.lists(operator, min_size=1, max_size=3).map(tuple), st.integers(-1, 4)
any_clause = st.one_of(
    st.builds(Clause, st.integers(0, 1), body, st.just(-1), st.just(-1)),
    st.builds(Clause, operator, body, entity, end),
    st.builds(Clause, st.integers(0, 1), body, st.just(-2), end),
    st.builds(Clause, operator, st.just(()), entity, st.just(-1)),
)


def derived(facts, clause, identity, answering=False):
    """The head facts of a clause that has a body, by trying every binding."""
    head, *atoms = clause.atoms(2)
    terms = {term for atom in (head, *atoms) for term in atom[1:]}
    variables, constants = sorted(t for t in terms if isinstance(t, str)), [t for t in terms if not isinstance(t, str)]
    distinct = [v for v in variables if not (answering and len(atoms) == 1 and v == "A")]
    found = set()
    for values in itertools.product(ENTITIES, repeat=len(variables)):
        value = dict(zip(variables, values, strict=True)) | {c: c for c in constants}
        taken = [value[v] for v in distinct]
        if identity and clause.constant != -2 and (len(set(taken)) < len(taken) or set(taken) & set(constants)):
            continue
        if all((value[h], r, value[t]) in facts for r, h, t in atoms):
            found.add((value[head[1]], head[0], value[head[2]]))
    return found


@settings(max_examples=400)
@given(graphs, any_clause.filter(lambda clause: clause.body), st.booleans())
def test_counts_equal_brute_force(facts, clause, identity):
    graph, rows = graph_of(facts, 5, 2), clauses.to_rows([clause])
    counts, expected = clauses.count(graph, rows, identity, pca=True), derived(facts, clause, identity)
    correct = len(expected & set(facts))
    assert (counts.predictions[0], counts.correct[0], counts.sampled[0]) == (len(expected), correct, False)
    assert clauses.count(graph, rows, identity)[:2] == counts[:2]  # without PCA there is a shorter way
    heads, tails = ({fact[side] for fact in facts if fact[1] == clause.head % 2} for side in (0, 2))
    known = sum(h in heads if len(heads) >= len(tails) else t in tails for h, _, t in expected)
    assert clauses.pca_confidence(graph, rows, counts)[0] == correct / max(known, 1)


@settings(max_examples=100)
@given(
    graphs, st.lists(st.tuples(any_clause, st.integers(1, 3)), min_size=1, max_size=14), st.booleans(), st.booleans()
)
def test_every_aggregation_equals_brute_force(facts, rules, identity, asks_head):
    graph = graph_of(facts, 5, 2)
    query = Queries.from_facts(graph, np.array(facts[:1]))[[int(asks_head)]].hiding(graph)
    source, relation, visible = query.sources[0], facts[0][1], set(facts) - {facts[0]}
    counts = np.full(len(rules), 3), np.array([correct for _, correct in rules]), np.zeros(len(rules), bool)
    mined = {
        name: MinedRules(
            clauses.to_rows([clause for clause, _ in rules]), *counts, graph.entities, identity, aggregation=name
        )
        for name in ("max", "noisy-or", "noisy-or-2")
    }
    lists = [[] for _ in ENTITIES]
    for (clause, _), confidence in zip(rules, mined["max"].confidences, strict=True):
        concluded = derived(visible, clause, identity, answering=True) if clause.body else ()
        for y in ENTITIES:
            bodiless = not clause.body and clause.head == query.relations[0] and y == clause.constant
            if bodiless or ((y, relation, source) if asks_head else (source, relation, y)) in concluded:
                lists[y] = sorted([*lists[y], confidence], reverse=True)

    scores = {name: next(rules.score(graph, query)).dense() for name, rules in mined.items()}
    assert [[a > b for a in scores["max"]] for b in scores["max"]] == [[a > b for a in lists] for b in lists]
    np.testing.assert_allclose(scores["max"], [max(found, default=0) for found in lists], rtol=1e-12)
    for name, top in [("noisy-or", None), ("noisy-or-2", 2)]:
        np.testing.assert_allclose(
            scores[name], [1 - math.prod(1 - c for c in found[:top]) for found in lists], atol=1e-12
        )
    assert [confidence for _, confidence in mined["max"].fired(graph, query)] == lists[query.answers[0]]

    every = Queries.ask(source, query.relations[0], list(ENTITIES))
    for rules in mined.values():
        whole, early = dense(rules.score(graph, every)), dense(rules.score_to_rank(graph, every))
        assert np.array_equal(*(np.sign(rows - rows.diagonal()[:, None]) for rows in (whole, early)))


@given(st.lists(any_clause, min_size=1, max_size=8))
def test_rules_survive_anyburls_format(tmp_path_factory, rules):
    graph, path = graph_of([(0, 0, 1)], 5, 2), tmp_path_factory.getbasetemp() / "rules.txt"
    path.write_text("\n".join(rule_lines([(clause, 7, 3) for clause in rules], graph.entities, graph.relations)))
    assert [(line.clause, line.counts) for line in read_rule_file(path, graph.entities, graph.relations)[0]] == [
        (c, (7, 3)) for c in rules
    ]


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
        ("h(X,Y)", "expected a rule"),
        ("h(X,Y) <= r(X,A)", "lead from X to Y"),
        ("h(X,Y) <= r(X,A), r(X,Y)", "one path"),
        ("h(X,Y) <= r(X,al), r(al,Y)", "one path"),
        ("h(al,bo) <= r(X,Y)", "needs a variable"),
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


@pytest.fixture(scope="module")
def oracle(public_data):
    if not (public_data.parent / "oracle").is_dir():
        pytest.skip("PyClause's figures are not in a folder named oracle beside NSRULES_DATA")
    return public_data.parent / "oracle"


@pytest.mark.parametrize("name", ["family", "wn18rr"])
def test_counts_equal_pyclauses(public_data, oracle, name):
    path = oracle / f"{name}-counts.txt"
    expected = [line.split("\t") for line in path.read_text().splitlines()]
    found = nsrules.count(path, public_data / name)
    assert [(r.predictions, r.correct, r.rule) for r in found] == [
        (int(p), int(c), rule.strip()) for p, c, _, rule in expected
    ]


@pytest.mark.parametrize("aggregation, name", [("max", "maxplus"), ("noisy-or", "noisyor")])
def test_answers_equal_pyclauses(public_data, oracle, aggregation, name):
    model = nsrules.load(oracle / "family-rules.txt", data=public_data / "family", aggregation=aggregation)
    queries = defaultdict(list)
    with (oracle / f"family-answers-{name}.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            queries[row["direction"], row["source"], row["relation"]].append((row["answer"], float(row["score"])))
    for (direction, source, relation), expected in queries.items():
        answers = model.predict(
            relation=relation, top="all", **{"head" if direction == "tail" else "tail": source}
        ).answers
        by_name = {answer.entity: answer for answer in answers}
        assert [by_name[entity].score for entity, _ in expected] == pytest.approx(
            [score for _, score in expected], abs=1e-6
        )
        assert [by_name[entity].rank for entity, _ in expected] == [answer.rank for answer in answers[: len(expected)]]
