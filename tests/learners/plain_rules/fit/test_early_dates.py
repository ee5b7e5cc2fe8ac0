"""A threshold may be a date before year 1."""

import duckdb
import pyarrow
import pytest

import nsrules


def test_a_date_before_year_one_is_learned_saved_parsed_and_exported(tmp_path):
    years = {f"town{year}": year for year in range(5, 1000, 10)}
    facts = [(town, "age", "archaic" if year > 500 else "classical") for town, year in years.items()]
    table = pyarrow.table({"id": list(years), "settled": [f"-{year:04}-06-01" for year in years.values()]})
    learned = nsrules.learn(facts, attributes=table, length=2, rank=4, epochs=4, threads=1, measure=False)
    model = nsrules.load(learned.save(tmp_path / "model"))
    rules = [rule.rule for rule in model.rules(top="all")]
    assert "age(X, archaic) ← settled(X) < -0500-01-01" in rules

    added = "age(X, archaic) ← settled(X) < -0600-01-01"
    learned_ids = [rule.id for rule in model.rules(top="all") if rule.kind == "path"]
    edited = model.update(remove_rule=learned_ids, add_rule=[added])
    assert added in [rule.rule for rule in edited.rules(top="all")]

    database = duckdb.connect()
    for statement in model.export_facts("sql"):
        database.execute(statement)
    database.execute("CREATE TABLE asked AS SELECT 'new' AS head, 'age' AS relation")
    database.execute("INSERT INTO attributes VALUES ('new', 'settled', '-0700-01-01')")
    scores = dict(database.sql(model.export_rules("sql")).select("tail, score").fetchall())
    updated = model.update(attributes=pyarrow.table({"id": ["new"], "settled": ["-0700-01-01"]}))
    (row,) = updated.score([("new", "age", "archaic")])
    assert scores["archaic"] == pytest.approx(row.score)
