"""The SQL query gives the model's scores. The tests on Spark run with `pytest -m spark`."""

from itertools import product

import duckdb
import pytest
from predictors.plain_rules.plain_helpers import (
    document_of,
    family,
    model_of,
    random_document,
    random_facts,
    random_values,
    with_random_tests,
)
from predictors.plain_rules.plain_interpreter import Interpreter

from nsrules import InputError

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


def assert_rows_are_the_models(rows, model, document, facts, asked):
    """There is one row for each unstated tail that a rule reaches, with the figures that `predict` gives it."""
    interpreter = Interpreter(document, facts)
    predictions = model.predict_each([(*question, "?") for question in asked], top="all", data=facts)
    answers = {}
    for (head, relation), prediction in zip(asked, predictions, strict=True):
        for answer in prediction.answers:
            if interpreter.rule_terms(head, relation, answer.entity):
                answers[head, relation, answer.entity] = answer
    assert len(answers) > len(asked)
    assert sorted((row["head"], row["relation"], row["tail"]) for row in rows) == sorted(answers)
    for row in rows:
        answer = answers[row["head"], row["relation"], row["tail"]]
        assert (row["score"], row["probability"]) == pytest.approx((answer.score, answer.probability), abs=1e-10)


@pytest.mark.parametrize("widest", [0, 3])
def test_the_query_gives_our_scores_on_a_graph_with_duplicates_and_unknown_relations(run, widest):
    document = random_document(widest, random_facts(0), widest)
    model = model_of(document, random_facts(0))
    facts = random_facts(1, entities="tuvwxyz")
    asked = list(product("tuvwxyz", "pqr"))
    untidy_facts = [*facts, *facts[::2], ("t", "unknown", "u")]
    untidy_asked = [*asked, *asked[::3], ("stranger", "p"), ("t", "unknown")]
    rows = run(model.export_rules("sql"), untidy_facts, untidy_asked)
    assert_rows_are_the_models(rows, model, document, facts, asked)


@pytest.mark.parametrize("seed, widest", [(0, 0), (1, 3)])
def test_the_query_applies_tests_of_every_kind(run, seed, widest):
    facts = random_facts(seed)
    values = random_values(seed)
    document = with_random_tests(random_document(seed, facts, widest), seed, facts)
    model = model_of(document, facts, values)
    asked = list(product([*"abcg", "newcomer"], "pq"))
    untidy = [*values, *values[::3], ("a", "unknown", "1"), ("b", "size", ""), ("c", "born", None)]
    rows = run(model.export_rules("sql"), facts, asked, untidy)
    expected = {}
    for (head, relation), prediction in zip(
        asked, model.predict_each([(*q, "?") for q in asked], top="all"), strict=True
    ):
        for answer in prediction.answers:
            if Interpreter(document, facts, values).rule_terms(head, relation, answer.entity):
                expected[head, relation, answer.entity] = answer.score
    assert len(rows) == len(expected) > len(asked)
    assert {(row["head"], row["relation"], row["tail"]): row["score"] for row in rows} == pytest.approx(expected)


def test_tests_of_facts_need_no_table_of_attributes(run):
    facts = random_facts(0)
    rule = {"gain": 1.0, "body": [], "tests": [{"of": "X", "has": {"forward": "q"}}, {"of": "Y", "is": "d"}]}
    model = model_of(document_of(facts, [{"relation": "p", "families": [{"weight": 1.0, "rules": [rule]}]}]), facts)
    query = model.export_rules("sql")
    assert "attributes" not in query
    rows = run(query, [("u", "q", "v")], [("u", "p"), ("v", "p")])
    assert [(row["head"], row["tail"]) for row in rows] == [("u", "d")]


def test_awkward_names_stay_names(run):
    facts = random_facts(0, AWKWARD_ENTITIES, AWKWARD_RELATIONS)
    sections = []
    for number, relation in enumerate(AWKWARD_RELATIONS):
        other = AWKWARD_RELATIONS[number - 1]
        families = [family(1 + number, ["linked"], [{"backward": other}, {"forward": relation}], gain=1e-7 * 3**number)]
        sections.append({"relation": relation, "families": families, "itself": -number})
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
