"""Counted rules against brute force, against PyClause, and through AnyBURL's files."""

import csv
import itertools
import math
from collections import defaultdict

import numpy as np
import pytest
from helpers import graph_of
from hypothesis import given, settings
from hypothesis import strategies as st

import nsrules
from nsrules import Queries
from nsrules.graph.names import Names
from nsrules.learners.miner.predictor import MinedRules
from nsrules.predictors.base import Predictor
from nsrules.predictors.tails import TailRequest
from nsrules.rules import clauses
from nsrules.rules.anyburl_file import rule_lines
from nsrules.rules.clauses import Clause
from nsrules.rules.parsing import RuleParser, clause_of
from nsrules.rules.rule_file import read_ranking_rules

ENTITIES = range(5)
entity, operator = st.integers(0, 4), st.integers(0, 3)
graphs = st.lists(st.tuples(entity, st.integers(0, 1), entity), min_size=4, max_size=24)
body, end = st.lists(operator, min_size=1, max_size=3).map(tuple), st.integers(-2, 4)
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


@settings(max_examples=250)
@given(graphs, any_clause.filter(lambda clause: clause.body), st.booleans())
def test_counts_equal_brute_force(facts, clause, identity):
    graph, rows = graph_of(facts, 5, 2), clauses.to_rows([clause])
    counts, expected = clauses.count(graph, rows, identity, pca=True), derived(facts, clause, identity)
    correct = len(expected & set(facts))
    assert (counts.predictions[0], counts.correct[0], counts.sampled[0]) == (len(expected), correct, False)
    assert clauses.count(graph, rows, identity)[:2] == counts[:2]  # without PCA there is a shorter way
    heads, tails = ({fact[side] for fact in facts if fact[1] == clause.head % 2} for side in (0, 2))
    known = sum(h in heads if len(heads) >= len(tails) else t in tails for h, _, t in expected)
    assert clauses.pca_judged(graph, rows, counts)[0] == known
    assert counts.with_known_ends[0] == sum(h in heads and t in tails for h, _, t in expected)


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
    wanted = TailRequest(relation, np.arange(5), np.array([0, 1, 3, 4]))
    for rules in mined.values():
        assert np.array_equal(rules.ranks(graph, graph, every), Predictor.ranks(rules, graph, graph, every))
        hiding = every.hiding(graph)
        np.testing.assert_allclose(rules.score_answers(graph, hiding), Predictor.score_answers(rules, graph, hiding))
        turned = Queries.ask(every.answers, graph.inverse(every.relations), every.sources)
        least, most = rules.bounds_from_other_end(graph, every, next(rules.score(graph, every)).dense())
        scores_back = rules.score_answers(graph, turned).score
        assert (least - 1e-12 <= scores_back).all() and (scores_back <= most + 1e-12).all()
        expected = by_pair(Predictor.best_tails(rules, graph, graph, wanted))
        assert by_pair(rules.best_tails(graph, graph, wanted)) == pytest.approx(expected)


def by_pair(tails):
    return {(head, tail): score for head, tail, score in zip(*tails, strict=True)}


@given(st.lists(any_clause, min_size=1, max_size=8, unique=True))
def test_rules_survive_anyburls_format(tmp_path_factory, rules):
    graph, path = graph_of([(0, 0, 1)], 5, 2), tmp_path_factory.getbasetemp() / "rules.txt"
    path.write_text("\n".join(rule_lines([(clause, 7, 3) for clause in rules], graph.entities, graph.relations)))
    found = read_ranking_rules(path, graph)
    assert [Clause.from_row(row).atoms(2) for row in found.rows.tolist()] == [clause.atoms(2) for clause in rules]
    assert (set(found.predictions), set(found.correct)) == ({7}, {3})


AWKWARD = ["X", "A, B", "a), r(X", "(x", "1 2", "  gap  ", "a ∧ b", "← 3%", "tab\t\n", "A [B]", "儿子).", "r(X, Y)"]
five_names = st.lists(st.sampled_from(AWKWARD), min_size=5, max_size=5, unique=True)


@settings(max_examples=150)
@given(any_clause, five_names, five_names, st.lists(st.sampled_from(["twin", "Paris, TX (US)", "Y"]), max_size=4))
def test_a_printed_rule_reads_back_whatever_its_names(clause, entity_names, relation_names, labels):
    entities = Names("entity", entity_names, dict(zip(entity_names, labels, strict=False)))
    relations = Names("relation", relation_names[:2], dict(zip(relation_names, labels[1:], strict=False)))
    line = "  +1.250   ~1,024   <0.1%  " + clause.text(entities, relations, labels=True)
    graph = nsrules.Graph(entities, relations, np.empty((0, 3)))
    assert clause_of(graph, RuleParser(graph, lenient=True).parse(line)).atoms(2) == clause.atoms(2)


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
def test_answers_equal_pyclauses(public_data, oracle, aggregation, name, monkeypatch):
    monkeypatch.setattr("nsrules.probability.fit._MAX_QUERIES", 8)  # PyClause has no probabilities to compare
    model = nsrules.load(oracle / "family-rules.txt", data=public_data / "family", aggregation=aggregation)
    queries = defaultdict(list)
    with (oracle / f"family-answers-{name}.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            queries[row["direction"], row["source"], row["relation"]].append((row["answer"], float(row["score"])))
    assert len(queries) > 10
    for (direction, source, relation), expected in queries.items():
        answers = model.predict(
            relation=relation, top="all", **{"head" if direction == "tail" else "tail": source}
        ).answers
        by_name = {answer.entity: answer for answer in answers}
        assert [by_name[entity].score for entity, _ in expected] == pytest.approx(
            [score for _, score in expected], abs=1e-6
        )
        assert [by_name[entity].rank for entity, _ in expected] == [answer.rank for answer in answers[: len(expected)]]
