"""The SQL query gives the model's scores. The tests on Spark run with `pytest -m spark`."""

import math
import re
from dataclasses import replace
from itertools import product

import duckdb
import pytest
from helpers import named
from learners.plain_rules.plain_helpers import (
    document_of,
    family,
    forward,
    model_of,
    random_document,
    random_facts,
    random_values,
    with_random_tests,
)
from learners.plain_rules.plain_interpreter import Interpreter

from nsrules import Dataset, InputError, Model

AWKWARD_ENTITIES = ("007", "7", "7.0", "it's", "NULL", "null", "ß \n")
AWKWARD_RELATIONS = (
    "it's",
    "it''s",
    'a "b" `c`',
    "back\\slash\\",
    "\\n",
    "${x}",
    "two\nlines\r\t",
    "Größe 名前 🙂",
    "no\u00a0break",
    "no break",
    "linked",
    "Linked",
    "select",
    "'); DROP TABLE facts; --",
    "/* {root} :name ? %s",
    "1",
    "01",
    "1 ",
)


def run_in_duckdb(query, facts, asked, values=()):
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("CREATE TABLE facts (head TEXT, relation TEXT, tail TEXT)")
        connection.execute("CREATE TABLE asked (head TEXT, relation TEXT)")
        connection.executemany("INSERT INTO facts VALUES (?, ?, ?)", facts)
        connection.executemany("INSERT INTO asked VALUES (?, ?)", asked)
        if values:
            connection.execute("CREATE TABLE attributes (entity TEXT, attribute TEXT, value TEXT)")
            connection.executemany("INSERT INTO attributes VALUES (?, ?, ?)", values)
        result = connection.execute(query)
        columns = [description[0] for description in result.description]
        return [dict(zip(columns, row, strict=True)) for row in result.fetchall()]


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "4g",  # the default runs out after a few large queries
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    with SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as session:
        yield session


@pytest.fixture(params=["duckdb", pytest.param("spark", marks=pytest.mark.spark)])
def run(request):
    """A function that runs a query over rows of facts and of questions, and returns its rows as dicts."""
    if request.param == "duckdb":
        return run_in_duckdb
    session = request.getfixturevalue("spark")

    def run_in_spark(query, facts, asked, values=()):
        columns = "entity string, attribute string, value string"
        session.createDataFrame(values, columns).createOrReplaceTempView("attributes")
        session.createDataFrame(facts, "head string, relation string, tail string").createOrReplaceTempView("facts")
        session.createDataFrame(asked, "head string, relation string").createOrReplaceTempView("asked")
        return [row.asDict() for row in session.sql(query).collect()]

    return run_in_spark


def is_possible(fact, *graphs):
    head, relation, tail = fact
    return head != tail or any(h == t and r == relation for facts in graphs for h, r, t in facts)


def triples_of(rows):
    return sorted((row["head"], row["relation"], row["tail"]) for row in rows)


def scores_of(rows):
    return {(row["head"], row["relation"], row["tail"]): row["score"] for row in rows}


def with_data(model, data):
    return Model(replace(model.contents, data=data))


def assert_rows_are_the_models(rows, model, document, facts, asked):
    """There is one row for each unstated tail that a rule reaches, with the figures that `predict` gives it."""
    own_facts = named(model.contents.data, "train")
    interpreter = Interpreter(document, facts)
    predictions = model.predict_each([(*question, "?") for question in asked], top="all", data=facts)
    answers = {}
    for (head, relation), prediction in zip(asked, predictions, strict=True):
        for answer in prediction.answers:
            fact = head, relation, answer.entity
            if interpreter.fired(*fact) and is_possible(fact, facts, own_facts):
                answers[fact] = answer
    assert len(answers) > len(asked)
    assert triples_of(rows) == sorted(answers)
    for row in rows:
        answer = answers[row["head"], row["relation"], row["tail"]]
        assert (row["score"], row["probability"]) == pytest.approx((answer.score, answer.probability), abs=1e-10)


@pytest.mark.parametrize("hub_limit, entities", [(0, "tuvwxyz"), (3, "abctuvw")])
def test_the_query_gives_our_scores_on_a_graph_with_duplicates_and_unknown_relations(run, hub_limit, entities):
    document = random_document(hub_limit, random_facts(0), hub_limit)
    model = model_of(document, random_facts(0))
    facts = random_facts(1, entities=entities)
    asked = list(product(entities, "pqr"))
    untidy_facts = [*facts, *facts[::2], ("t", "unknown", "u"), ("t", "p", None), (None, "q", "u"), ("u", "r", "")]
    untidy_asked = [*asked, *asked[::3], ("stranger", "p"), ("t", "unknown")]
    rows = run(model.export_rules("sql"), untidy_facts, untidy_asked)
    assert_rows_are_the_models(rows, model, document, facts, asked)


@pytest.mark.parametrize("seed, hub_limit", [(0, 0), (1, 3)])
def test_the_query_applies_tests_of_every_kind(run, seed, hub_limit):
    facts = random_facts(seed)
    values = random_values(seed)
    document = with_random_tests(random_document(seed, facts, hub_limit), seed, facts)
    model = model_of(document, facts, values)
    asked = list(product([*"abcg", "newcomer"], "pq"))
    untidy = [*values, *values[::3], ("a", "unknown", "1"), ("b", "size", ""), ("c", "born", None)]
    untidy += [(None, "size", "3"), ("ghost", None, "3"), ("ghost", "size", None)]
    incomplete = [("a", "p", None), (None, "q", "b"), ("ghost", None, "c"), ("ghost", "p", ""), (None, None, None)]
    rows = run(model.export_rules("sql"), facts + incomplete, [*asked, (None, "p"), ("a", None)], untidy)
    expected = {}
    for (head, relation), prediction in zip(
        asked, model.predict_each([(*q, "?") for q in asked], top="all"), strict=True
    ):
        for answer in prediction.answers:
            if Interpreter(document, facts, values).fired(head, relation, answer.entity):
                expected[head, relation, answer.entity] = answer.score
    assert len(rows) == len(expected) > len(asked)
    assert scores_of(rows) == pytest.approx(expected)


def test_tests_of_facts_need_no_table_of_attributes(run):
    facts = random_facts(0)
    rule = {"gain": 1.0, "body": [], "tests": [{"of": "X", "has": {"forward": "q"}}, {"of": "Y", "is": "d"}]}
    model = model_of(document_of(facts, [{"relation": "p", "families": [{"weight": 1.0, "rules": [rule]}]}]), facts)
    query = model.export_rules("sql")
    assert "attributes" not in query
    rows = run(query, [("u", "q", "v")], [("u", "p"), ("v", "p")])
    assert [(row["head"], row["tail"]) for row in rows] == [("u", "d")]


def test_neighbours_are_counted_once_each_and_a_concluded_entity_is_a_candidate_of_other_rules(run):
    facts = [("m", "q", "z1"), ("m", "q", "z2"), ("n", "q", "z1"), ("z1", "r", "br"), ("z2", "r", "br")]
    test = {"of": "X", "through": forward("q"), "has": forward("r")}
    tests = [test | {"entity": "br", "at_least": 2}]
    section = {
        "relation": "p",
        "families": [{"weight": 1.0, "rules": [{"gain": math.e - 1, "body": [], "tests": tests}]}],
        "constants": [
            test | {"rules": [["br", "toxic", 10], ["cl", "inert", 5]]},
            test | {"at_least": 2, "rules": [["br", "toxic", 100]]},
        ],
    }
    own = [*facts, ("m", "p", "toxic"), ("cl", "p", "inert")]
    query = model_of(document_of(own, [section]), own).export_rules("sql")
    expected = {("m", "p", tail): 1 for tail in ("n", "z1", "z2", "br")}
    expected |= {("m", "p", "toxic"): 111, ("n", "p", "toxic"): 10}
    assert scores_of(run(query, facts * 2, [("m", "p"), ("n", "p")])) == pytest.approx(expected)


def test_the_models_negatives_are_left_out(run):
    facts = [("a", "p", "b"), ("a", "q", "c"), ("a", "q", "d"), ("a", "q", "it's")]
    sections = [{"relation": "p", "families": [family(1.0, [forward("q")])]}]
    negatives = [("a", "p", "it's"), ("a", "p", "stranger"), ("b", "p", "d"), ("a", "q", "b")]
    data = Dataset.from_splits({"train": facts, "train_negatives": negatives[:2], "test_negatives": negatives[2:]})
    model = with_data(model_of(document_of(facts, sections), facts), data)
    more_facts = [*facts, ("a", "q", "stranger"), ("b", "q", "c"), ("b", "q", "d")]
    rows = run(model.export_rules("sql"), more_facts, [("a", "p"), ("b", "p")])
    assert triples_of(rows) == [("a", "p", "c"), ("a", "p", "d"), ("b", "p", "c")]


@pytest.mark.parametrize("in_model, in_table", [("q", "q"), ("p", "q"), ("q", "p")])
def test_a_self_loop_is_offered_only_for_a_relation_that_has_one(run, in_model, in_table):
    facts = [("x", "p", "y"), ("a", "q", "c"), ("b", "q", "c")]
    sections = [{"relation": "p", "families": [family(1.0, [forward("q"), {"backward": "q"}])]}]
    model = model_of(document_of(facts, sections), [*facts, ("z", in_model, "z")])
    rows = run(model.export_rules("sql"), [*facts, ("z", in_table, "z")], [("a", "p")])
    assert sorted(row["tail"] for row in rows) == (["a", "b"] if "p" in (in_model, in_table) else ["b"])


def test_a_label_works_as_its_name_does(run):
    facts = [("a", "p", "b"), ("a", "q", "c"), ("a", "q", "d"), ("e", "q", "d")]
    rule = {"gain": 1.0, "body": [forward("q")], "tests": [{"of": "X", "attribute": "size", "sign": ">", "value": 1}]}
    sections = [{"relation": "p", "families": [{"weight": 1.0, "rules": [rule]}]}]
    model = model_of(document_of(facts, sections), facts, random_values(0))
    labels = {"p": "parent's", "q": "knows", "size": "height"}
    query = with_data(model, model.contents.data.with_labels(labels)).export_rules("sql")
    expected = scores_of(run(query, facts, [("a", "p")], [("a", "size", "2")]))
    assert sorted(expected) == [("a", "p", "c"), ("a", "p", "d")]
    labelled = [(head, labels[relation], tail) for head, relation, tail in facts]
    rows = run(query, labelled + facts[:2], [("a", "parent's")], [("a", "height", "2")])
    assert scores_of(rows) == pytest.approx(expected)


def model_that_tests(attribute, sign, value, **changes):
    """Make a model of one rule, p(X, b) ← a test of X. The `changes` are to the attribute."""
    facts = [("a", "p", "b")]
    tests = [{"of": "X", "attribute": attribute, "sign": sign, "value": value}, {"of": "Y", "is": "b"}]
    sections = [{"relation": "p", "families": [{"weight": 1.0, "rules": [{"gain": 1.0, "body": [], "tests": tests}]}]}]
    values = [*random_values(0), ("c", "size", "1.234"), ("c", "likes", "red")]
    model = model_of(document_of(facts, sections), facts, values)
    data = model.contents.data
    changed = {**data.attributes, attribute: replace(data.attributes[attribute], **changes)}
    return with_data(model, replace(data, attributes=changed))


@pytest.mark.parametrize(
    "test, changes, passing, failing, refused",
    [
        (
            ("size", "=", 90),
            {},
            ["90", "+90.0", "90.0000", "9E1", "900e-1", "090."],
            [".5", "-90", "0.090", "1090.000"],
            ["90.000", "-1.234", "90,000", "9_0", "90d", "0x5A", "NaN", "inf", "1e999", "$90", "90\n"],
        ),
        (("size", "=", 90), {"way": "decimal-point"}, ["90.000"], ["1.234"], ["90,000"]),
        (("size", "=", 90), {"way": "decimal-comma"}, ["90"], [], ["90.000", "90,0"]),
        (
            ("born", "=", "2020-01-31"),
            {},
            ["2020-01-31"],
            ["0031-01-20", "0000-01-01", "-2020-01-31"],
            ["31-01-20", "20-01-31", "2020", "2020-02-30", "2020-01-31 BC", "epoch", "infinity"],
        ),
        (("likes", "=", "red"), {}, ["red"], ["mauve", "light red"], [" red", "light  red", "N/A"]),
        (("likes", "=", "red"), {"categories": ("NA", "none", "red")}, ["red"], ["NA", "none"], ["null"]),
        (("likes", "=", "true"), {"categories": ("False", "false", "true")}, ["true"], ["false"], ["True", "1"]),
    ],
)
def test_a_value_is_read_as_nsrules_reads_it_or_stops_the_query(run, test, changes, passing, failing, refused):
    query = model_that_tests(*test, **changes).export_rules("sql")

    def heads(texts):
        values = [(f"has {text}", test[0], text) for text in texts]
        return {row["head"] for row in run(query, [("a", "p", "b")], [(head, "p") for head, _, _ in values], values)}

    assert heads(passing + failing) == {f"has {text}" for text in passing}
    for text in refused:  # each engine has its own class of error
        with pytest.raises(Exception, match=re.escape(text)):
            heads([*passing, text])


def test_the_query_accepts_the_models_own_values():
    model = model_that_tests("size", "=", 1.234)
    with duckdb.connect() as connection:
        connection.execute("\n".join(model.export_facts("sql")))
        connection.execute("CREATE TABLE asked AS SELECT DISTINCT entity AS head, 'p' AS relation FROM attributes")
        assert [row[:3] for row in connection.execute(model.export_rules("sql")).fetchall()] == [("c", "p", "b")]
        assert connection.execute("FROM attributes").fetchall() == list(model.attribute_rows())


def test_awkward_names_stay_names(run):
    facts = random_facts(0, AWKWARD_ENTITIES, AWKWARD_RELATIONS)
    sections = []
    for number, relation in enumerate(AWKWARD_RELATIONS):
        other = AWKWARD_RELATIONS[number - 1]
        families = [family(1 + number, ["linked"], [{"backward": other}, {"forward": relation}], gain=1e-7 * 3**number)]
        rows = [[tested, AWKWARD_ENTITIES[i - 1], 1e-7 + i] for i, tested in enumerate(AWKWARD_ENTITIES)]
        constants = [{"of": "XY"[number % 2], "has": forward(other), "rules": rows}]
        sections.append({"relation": relation, "families": families, "constants": constants, "itself": -number})
    document = document_of(facts, sections)
    model = model_of(document, facts)
    asked = list(product(AWKWARD_ENTITIES[:3], AWKWARD_RELATIONS))
    assert_rows_are_the_models(run(model.export_rules("sql"), facts, asked), model, document, facts, asked)


def test_a_model_without_rules_gives_no_rows(run):
    facts = random_facts(0)
    assert run(model_of(document_of(facts, []), facts).export_rules("sql"), facts, [("a", "p")]) == []


def test_the_command_prints_the_query_for_the_chosen_relations(cli, tmp_path):
    facts = random_facts(0)
    document = random_document(0, facts)
    model = model_of(document, facts)
    query = cli("rules", model.save(tmp_path / "model"), "--format", "sql", "--relation", "q")
    rows = run_in_duckdb(query, facts, list(product("abc", "pq")))
    assert_rows_are_the_models(rows, model, document, facts, list(product("abc", "q")))
    with pytest.raises(InputError, match="whole model"):
        model.export_rules("sql", top=2)
