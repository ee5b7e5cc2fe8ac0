"""Entities' attributes: their sources, their types, and how they travel."""

import datetime
import json
from dataclasses import replace
from decimal import Decimal

import duckdb
import numpy as np
import pandas
import polars
import pyarrow
import pytest
from helpers import named, write_triples

import nsrules
from nsrules import InputError, load_data
from nsrules.data import Dataset
from nsrules.data.attributes.preparation import with_fallback_values
from nsrules.data.attributes.saving import attributes_from_files, attributes_to_files
from nsrules.graph.attributes import attribute_rows, date_text, parse_date
from nsrules.learners.plain_rules.file import parse_rules
from nsrules.learners.plain_rules.predictor import PlainRules
from nsrules.storage import Contents
from nsrules.training.training_data import prepare

FACTS = [("ada", "mentors", "bo"), ("bo", "mentors", "cy"), ("cy", "mentors", "di")]
GRAPH = Dataset.from_splits({"train": FACTS})
PEOPLE = ("ada", "bo", "cy", "di", "eve", "flo")
TABLE = "id,salary,hired,team\nada,135500.5,2020-01-31,red\nbo,90000,,red\neve,,1999-12-01,blue\n"
ROWS = [
    ("ada", "salary", "135500.5"),
    ("bo", "salary", "90000"),
    ("ada", "hired", "2020-01-31"),
    ("eve", "hired", "1999-12-01"),
    ("ada", "team", "red"),
    ("bo", "team", "red"),
    ("eve", "team", "blue"),
]


def rows_of(data):
    return list(attribute_rows(data.attributes, data.entities))


def kinds_of(data):
    return {name: attribute.kind for name, attribute in data.attributes.items()}


@pytest.fixture
def read(tmp_path):
    def read_table(content, graph=GRAPH, name="values.csv", **options):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return load_data(graph, attributes=tmp_path / name, **options)

    return read_table


def one_column(cells, header="x", delimiter=","):
    rows = (f'{person}{delimiter}"{cell}"\n' for person, cell in zip(PEOPLE, cells, strict=False))
    return f"id{delimiter}{header}\n{''.join(rows)}"


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        "Staff list\n\n" + TABLE + "# checked in May\n\nTotal,225500.5,,\n",
        TABLE.replace(",", ";").replace("135500.5", "135.500,5").replace("2020-01-31", "31.01.2020"),
        TABLE.replace(",", "\t").replace("\t\t", "\tNA\t"),
        TABLE.replace("135500.5", '"$135,500.50"')
        .replace("2020-01-31", "1/31/2020")
        .replace("1999-12-01", "12/1/1999"),
        ",id,salary,hired,team\n" + "".join(f"{row},{line}\n" for row, line in enumerate(TABLE.split()[1:])),
        "entity,attribute,value\n" + "".join(",".join(row) + "\n" for row in ROWS),
        "Item,Property,Value\n" + "".join(",".join(row) + "\n" for row in ROWS),
    ],
)
def test_a_table_gives_the_same_values_however_it_is_saved(read, content):
    data = read(content)
    assert rows_of(data) == ROWS
    assert kinds_of(data) == {"salary": "number", "hired": "date", "team": "category"}
    assert data.entities.names == ["ada", "bo", "cy", "di", "eve"]
    assert named(data, "train") == FACTS
    assert data.graph.attributes is data.attributes


def test_data_frames_and_typed_files_give_the_same_values(tmp_path):
    columns = {
        "id": ["ada", "bo", "eve"],
        "salary": [135500.5, 90000.0, None],
        "hired": [datetime.datetime(2020, 1, 31, 23, 30), None, datetime.datetime(1999, 12, 1)],
        "team": ["red", "red", "blue"],
    }
    frame = pandas.DataFrame(columns)
    frame.set_index("id").to_parquet(tmp_path / "values.parquet")
    frame.to_json(tmp_path / "values.jsonl", orient="records", lines=True, date_format="iso")
    tables = [frame, frame.convert_dtypes(), frame.set_index("id"), polars.DataFrame(columns), pyarrow.table(columns)]
    for table in [*tables, *tmp_path.iterdir()]:
        assert rows_of(load_data(GRAPH, attributes=table)) == ROWS
    typed = {
        "id": ["ada", "bo"],
        "on": [True, None],
        "ratio": [1.5, 1.234],
        "fee": [Decimal("1.500"), Decimal("2.000")],
    }
    values = [value for _, _, value in rows_of(load_data(GRAPH, attributes=pyarrow.table(typed)))]
    assert values == ["true", "1.5", "1.234", "1.5", "2"]


@pytest.mark.parametrize(
    "header, cells, kind, values",
    [
        ("x", ["-1.5e3", "+2", ".5", "n/a", "#DIV/0!"], "number", ["-1500", "2", "0.5"]),
        ("x", ["1,234", "1,234,567", "12,34,567"], "number", ["1234", "1234567", "1234567"]),
        ("x", ["1,234", "0,5", "1\u202f234,5 €"], "number", ["1.234", "0.5", "1234.5"]),
        ("x", ["$1,234", "($5)", "−$6", "7"], "number", ["1234", "-5", "-6", "7"]),
        ("x", ["5%", "12.5 %"], "number", ["5", "12.5"]),
        ("x", ["1.234", "12.345"], "number", ["1.234", "12.345"]),
        ("x:decimal-comma", ["1.234", "1,234"], "number", ["1234", "1.234"]),
        ("x", ["2020-02-29T23:00:00-05:00", "2020/3/1", "2020-04"], "date", ["2020-02-29", "2020-03-01", "2020-04-01"]),
        ("x", ["2 Jan 2020", "March 3rd, 2021", "04-Sep-1999"], "date", ["2020-01-02", "2021-03-03", "1999-09-04"]),
        ("x", ["01/02/2020", "13/02/2020 9:30 PM"], "date", ["2020-02-01", "2020-02-13"]),
        ("x:mdy", ["01/02/2020"], "date", ["2020-01-02"]),
        ("x", ["TRUE", "true", "true", "False"], "category", ["true", "true", "true", "False"]),
        ("x:boolean", ["1", "no"], "category", ["true", "false"]),
        ("x", ["007", "7", "7"], "category", ["007", "7", "7"]),
        ("zip", ["10115", "10115", "20095"], "category", ["10115", "10115", "20095"]),
        ("lines_of_code", ["120", "4500", "77"], "number", ["120", "4500", "77"]),
        ("x", ["SA", "NA", "AS", "SA"], "category", ["SA", "NA", "AS", "SA"]),
        ("x", ["TRUE", "NA", "FALSE"], "category", ["TRUE", "FALSE"]),
        ("x", ["2020-01-10T08:15[Europe/Oslo]", "1950-##-##"], "date", ["2020-01-10", "1950-01-01"]),
        ("x", ["-0312-01-01", "0000-02-29", "0121-04-02"], "date", ["-0312-01-01", "0000-02-29", "0121-04-02"]),
        ("x:category", ["1", "2", "NA"], "category", ["1", "2", "NA"]),
        ("x", ["mild", "none", "mild", "NA", "None"], "category", ["mild", "none", "mild"]),
        ("x", ["EMEA", "NA", "EMEA"], "category", ["EMEA", "NA", "EMEA"]),
        ("x", ["Zoë A", "Zoe\u0308\u00a0A", "Zoë A"], "category", ["Zoë A"] * 3),
        ("x:string[]", ["a;b", "b"], "category", ["a", "b", "b"]),
    ],
)
def test_a_column_is_typed_by_its_cells_or_its_header(read, header, cells, kind, values):
    data = read(one_column(cells, header))
    assert list(kinds_of(data).values()) == [kind]
    assert [value for _, _, value in rows_of(data)] == values


@pytest.mark.parametrize(
    "content, message",
    [
        (one_column(["1", "2", "12k", "4"]), r"line 4: '12k' under 'x' is not a number\. .* x:category"),
        (one_column(["1.5", "2.25", "3,5"]), "line 4: '3,5' under 'x' has another unit or decimal mark"),
        (one_column(["5%", "6%", "0.07"]), "line 4: '0.07' under 'x' has another unit"),
        (one_column(["1", "2", "1e999"]), "line 4: '1e999' under 'x' is not a number"),
        (one_column(["12", "1,234"]), "line 3: '1,234' .* x:decimal-point for 1234 or x:decimal-comma for 1.234"),
        (one_column(["1.234"], delimiter=";"), "'1.234' under 'x' can be read as 1.234 or as 1234"),
        (one_column(["90.000", "135.500"]), "'90.000' under 'x' can be read as 90 or as 90000"),
        (one_column(["950", "1.250", "2.375"]), "'1.250' under 'x' can be read as"),
        (one_column(["01/01/2020", "01/02/2020"]), "line 3: .* x:dmy for 2020-02-01 or x:mdy for 2020-01-02"),
        (one_column(["13/02/2020", "14/02/2020", "02/15/2020"]), "line 4: '02/15/2020' .* has another order"),
        (one_column(["2020-01-01", "2020-01-02", "2021-02-29"]), "line 4: '2021-02-29' under 'x' is not a date"),
        (one_column(["13/02/20"]), "line 2: '13/02/20' under 'x' lacks its century"),
        ("id,x\nada,1,234\n", "line 2: found 3 columns under a header of 2"),
        ("id,x\nada,1\n,2\n", "line 3: the entity is missing"),
        ("id,x,x\nada,1,2\n", "two columns named 'x'"),
        ("ada,1\nbo,2\n", "has no header"),
        ("zed,1\nbo,2\n", "has no header"),
        ("zed,height,702\nada,height,610\nada,visitors,12000\n", "has no header.* entity,attribute,value"),
        ("id,what,n\nada,area,6\nbo,area,7\nada,people,900\nbo,people,800\n", "entity,attribute,value.* n:number"),
        (one_column(["31-01-20"]), "line 2: '31-01-20' under 'x' lacks its century"),
        ("ada\nbo\n", "is not an attributes table"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cell(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_header_can_say_that_a_table_is_not_what_it_looks_like(read):
    data = read("id,job,pay:number\nada,cook,6\nada,clerk,7\nbo,cook,5\n")
    assert [value for _, name, value in rows_of(data) if name == "pay"] == ["6", "7", "5"]
    assert rows_of(read("entity,2019\nada,6\n")) == [("ada", "2019", "6")]


def test_a_cell_may_be_a_typed_literal(read, caplog):
    cells = [
        ("ada", "height", '"694"^^xsd:integer'),
        ("bo", "height", '"+1.500"^^<http://www.w3.org/2001/XMLSchema#decimal>'),
        ("ada", "born", '"1950"^^xsd:gYear'),
        ("bo", "born", '"1961-03-04"^^xsd:date'),
        ("ada", "trail", '"4.5"^^unit:km'),
        ("bo", "trail", '"900"^^unit:m'),
    ]
    data = read("entity\tattribute\tvalue\n" + "".join("\t".join(row) + "\n" for row in cells))
    assert [value for _, _, value in rows_of(data)] == ["694", "1.5", "1950-01-01", "1961-03-04"]
    assert "'trail' is left out, since it mixes the units unit:km, unit:m" in caplog.text


def test_rdf_keeps_a_date_among_years_and_compares_no_metres_with_kilometres(tmp_path, caplog):
    years = ", ".join(f'"{year}"^^xsd:gYear' for year in ["-0312", "0800", *range(1900, 1910)])
    (tmp_path / "g.ttl").write_text(
        f"""@prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
        <e:a> <e:r> <e:b> ; <e:built> {years} ; <e:trail> "4.5"^^<e:kilometre> ; <e:height> "610"^^<e:metre> .
        <e:b> <e:built> "1961-03-04"^^xsd:date ; <e:trail> "900"^^<e:metre> ."""
    )
    data = load_data(tmp_path / "g.ttl")
    assert kinds_of(data) == {"e:built": "date", "e:height": "number"}
    built = data.attributes["e:built"].texts()
    assert (built[:2], built[-1], len(built)) == (["-0312-01-01", "0800-01-01"], "1961-03-04", 13)
    assert "mixes the units e:kilometre, e:metre" in caplog.text


def test_dates_of_any_year_are_written_and_parsed_as_numpy_counts_them():
    for ordinal in range(-1_000_000, 1_000_000, 997):
        assert np.datetime64(date_text(ordinal)) == np.datetime64("0001-01-01") + np.timedelta64(ordinal - 1, "D")
        assert parse_date(date_text(ordinal)) == ordinal


def test_too_many_attributes_are_refused(read):
    names = [f"a{number}" for number in range(20_001)]
    for content in (
        f"id,{','.join(names)}\nada{',1' * len(names)}\n",
        "entity,attribute,value\n" + "".join(f"ada,{name},1\n" for name in names),
    ):
        with pytest.raises(InputError, match="values.csv has over 20,000 attributes"):
            read(content)


def test_neptunes_node_files_give_attributes(tmp_path):
    (tmp_path / "nodes.csv").write_text("~id,~label,height:int\nada,hill;peak,610\nbo,region,\n")
    (tmp_path / "edges.csv").write_text("~id,~from,~to,~label\ne0,ada,bo,lies_in\n")
    assert [value for _, _, value in rows_of(load_data(tmp_path))] == ["hill", "peak", "region", "610"]


def test_a_column_that_reads_two_ways_follows_the_others_and_says_so(read, caplog):
    data = read("id;a;b;c;d\nada;1.234;0,5;01/02/2020;02/13/2020\n")
    assert [value for _, _, value in rows_of(data)] == ["1234", "0.5", "2020-01-02", "2020-02-13"]
    assert "line 2: '1.234' under 'a' is read as 1234, going by the other columns" in caplog.text


def test_inspect_gives_types_and_coverage_and_counts_what_is_left_out(tmp_path):
    write_triples(tmp_path / "train.txt", FACTS)
    (tmp_path / "attributes.tsv").write_text(
        "id\tage\tskill\tnote\tstaff_id\tskip:ignore\n"
        "ada\t30\tgo\tLikes long walks\t101\t1\nada\t30\tc\t\t\t\nbo\t41\tgo\tPlays chess\t102\t1\neve\t\t\t\t\t\n"
    )
    found = nsrules.inspect(tmp_path)
    facts = found.to_dict()
    assert [(row["attribute"], row["type"], row["coverage"], row["values"]) for row in facts["attributes"]] == [
        ("age", "number", 0.4, 2),
        ("skill", "category", 0.4, 3),
    ]
    assert [(row["attribute"], row["reason"], row["values"]) for row in facts["attributes_left_out"]] == [
        ("note", "free text", 2),
        ("staff_id", "identifiers", 2),
    ]
    assert (found.files["attributes.tsv"], found.dropped["attribute values"]) == ("attributes", 4)
    assert [found.columns[name] for name in ("id", "age", "note", "skip:ignore")] == ["entity", "attribute", None, None]
    assert "2 40% 2 number age 30 to 41" in " ".join(str(found).split())
    json.dumps(facts)


def test_rows_may_name_entities_by_label_and_a_lookalike_gets_a_warning(read, caplog):
    data = read("id,x\nAda L,1\n<bo>,2\nCY,3\n", GRAPH.with_labels({"ada": "Ada L"}))
    assert rows_of(data) == [("CY", "x", "3"), ("ada", "x", "1"), ("bo", "x", "2")]
    assert "'CY' looks like 'cy'" in caplog.text
    with pytest.raises(InputError, match="names no entity that has a fact"):
        prepare(read("x,who\n1,ada\n2,bo\n"), ())


def test_a_new_entitys_mentor_is_not_taken_for_the_entity(read):
    assert rows_of(read("number,mentor:category\n1001,ada\n")) == [("1001", "mentor", "ada")]


def test_categories_that_look_alike_are_named(read, caplog):
    assert read(one_column(["Red", "red", "red"])).attributes["x"].categories == ("Red", "red")
    assert "line 2: 'Red' under 'x' looks like 'red'" in caplog.text


def test_an_entity_without_facts_gets_its_negatives(read):
    graph = Dataset.from_splits(
        {"train": FACTS, "test_negatives": [("ada", "mentors", "abe"), ("di", "mentors", "bo")]}
    )
    data = read("id,x\nabe,1\n", graph)
    assert sorted(named(data, "test_negatives")) == [("ada", "mentors", "abe"), ("di", "mentors", "bo")]


def test_rdf_literals_are_attributes_and_a_bad_one_does_not_stop_the_reading(tmp_path, caplog):
    (tmp_path / "g.ttl").write_text(
        """@prefix : <http://e.org/> . @prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
        :a :knows :b ; :mass 1.500, 2 ; :born "+1952-03-11T00:00:00Z"^^xsd:dateTime ; :on true ; :due "01/02/2020" .
        :b :mass "heavy"^^xsd:double ; :on "0"^^xsd:boolean ; :year "2002" ; :bio "Wrote many a long book"@en .
        :c :year "0800"^^xsd:gYear ; <http://other.org/terms#size> 1 . :d :bio "Only a text" ."""
    )
    data = load_data(tmp_path / "g.ttl")
    assert [(entity[-1], name.rpartition("/")[2], value) for entity, name, value in rows_of(data)] == [
        *[("a", "mass", "1.5"), ("a", "mass", "2"), ("a", "born", "1952-03-11")],
        *[("a", "on", "true"), ("b", "on", "false"), ("b", "year", "2002"), ("c", "year", "800")],
        ("c", "terms#size", "1"),
    ]
    assert [data.entities.shown(entity) for entity in range(len(data.entities))] == [":a", ":b", ":c"]
    assert [data.graph.attribute_names.shown(index) for index in (0, 4)] == [":mass", "size"]
    assert data.dropped == {"literals": 4}
    assert "http://e.org/b: 'heavy' under ':mass' is not a number, and is left out" in caplog.text
    assert "'01/02/2020' under ':due' can be read as 2020-02-01 or as 2020-01-02, so the attribute" in caplog.text


def test_an_export_may_mix_decimal_marks_and_years_with_dates_and_its_record_numbers_are_left_out(tmp_path):
    records = "".join(f"<e:{number}> <e:ref> {number + 500} ; <e:r> <e:a> ." for number in range(100))
    (tmp_path / "g.ttl").write_text(f'{records} <e:a> <e:wide> "2,5", "3.5", "4,5" ; <e:made> "1650", "1961-03-04" .')
    values = [value for _, _, value in rows_of(load_data(tmp_path / "g.ttl"))]
    assert values == ["2.5", "3.5", "4.5", "1650-01-01", "1961-03-04"]


def test_neo4j_labels_and_properties_are_attributes(tmp_path):
    (tmp_path / "people.csv").write_text(
        ":ID,name,age:int,floor:string,tags:string[],at:point,x:IGNORE,:LABEL\n"
        'ada,Ada,36,3,a;b,"{x:1}",1,Person;Boss\nbo,Bo,,3,a,"{x:1}",1,Person\n'
    )
    (tmp_path / "firms.csv").write_text(":ID,age:long,founded:date,:LABEL\nco,120,1904-05-04,Firm\n")
    (tmp_path / "edges.csv").write_text(":START_ID,:END_ID,:TYPE\nada,bo,KNOWS\n")
    data = load_data(tmp_path)
    assert kinds_of(data) == {
        "age": "number",
        "founded": "date",
        **dict.fromkeys(["label", "floor", "tags"], "category"),
    }
    assert [(name, value) for entity, name, value in rows_of(data) if entity == "ada"] == [
        *[("age", "36"), ("label", "Boss"), ("label", "Person")],
        *[("floor", "3"), ("tags", "a"), ("tags", "b")],
    ]
    assert data.entities.names == ["ada", "bo", "co"]
    assert (data.dropped["node properties"], data.columns["at:point"], data.columns[":LABEL"]) == (2, None, "attribute")


def test_a_relation_of_numbers_or_dates_gets_a_warning_but_one_of_ids_does_not(caplog):
    facts = [("ada", "salary", "90,000"), ("bo", "salary", "135500"), ("ada", "hired", "2020-01-31")]
    found = nsrules.inspect([*FACTS, *facts, ("ada", "wrote", "1984"), ("bo", "wrote", "Emma")])
    assert [shape.relation for shape in found.by_relation if shape.tails_are_values] == ["salary", "hired"]
    assert "The tails of hired, salary are all numbers or dates" in caplog.text and "--attributes" in caplog.text
    caplog.clear()
    load_data([(1, "rated", 7), (2, "rated", 8)])
    load_data([(1, "mentors", 2), (2, "mentors", 1), (1, "team", "red")])
    assert "--attributes" not in caplog.text


def test_a_few_new_rows_take_the_models_types(read):
    own = read("id,team,floor,remote,pay\nada,red,G,true,1\nbo,red,G,false,2\ncy,NA,1,true,3\ndi,EU,G,true,4\n")
    table = "id,team,Floor,remote\nada,NA,1,TRUE\n"
    expected = [("ada", "floor", "1"), ("ada", "remote", "true"), ("ada", "team", "NA")]
    for data in (read(table, like=own), load_data(read(table), like=own)):
        assert sorted(row for row in rows_of(data) if row[1] in own.attributes) == expected
    with pytest.raises(InputError, match="'lots' under 'pay' is not a number. The model has"):
        load_data(read("id,pay\nada,lots\n"), like=own)


def test_new_values_replace_an_entitys_old_ones(read):
    data = read("id,team\nbo,green\nbo,amber\nabe,red\n", read(TABLE))
    assert [(entity, value) for entity, name, value in rows_of(data) if name == "team"] == [
        *[("abe", "red"), ("ada", "red"), ("bo", "amber"), ("bo", "green"), ("eve", "blue")]
    ]
    assert rows_of(data)[:4] == ROWS[:4]


def test_other_data_keeps_the_models_values_only_of_attributes_that_it_lacks(read, caplog):
    own = read(TABLE)
    other = read("id,team\nbo,\n", Dataset.from_splits({"train": [("bo", "mentors", "zed")]}), like=own)
    assert rows_of(with_fallback_values(other, own, tested=["salary", "team"])) == [("bo", "salary", "90000")]
    assert "Rules test salary, which the data lacks" in caplog.text


def test_attributes_are_saved_exactly(read):
    data = read(TABLE).with_labels({"salary": "pay"})
    saved = attributes_from_files(attributes_to_files(data.attributes))
    assert list(attribute_rows(saved, data.entities)) == ROWS
    assert saved["salary"].label == "pay"


def test_a_category_can_be_learned_as_a_relation_and_keeps_its_splits(tmp_path):
    (tmp_path / "train.ttl").write_text(
        '<e:a> <e:r> <e:b> ; <e:toxic> true ; <e:made> "2020-01-31" . <e:c> <e:toxic> false .'
    )
    (tmp_path / "test.ttl").write_text("<e:b> <e:toxic> false .")
    data = prepare(load_data(tmp_path), ("e:toxic",)).dataset
    assert sorted(named(data, "train")) == [
        ("e:a", "e:r", "e:b"),
        ("e:a", "e:toxic", "true"),
        ("e:c", "e:toxic", "false"),
    ]
    assert named(data, "test") == named(load_data(tmp_path, like=data), "test") == [("e:b", "e:toxic", "false")]
    assert list(data.attributes) == ["e:made"]
    with pytest.raises(InputError, match="'e:made' is an attribute that holds dates"):
        prepare(load_data(tmp_path), ("e:made",))


def test_a_table_of_numbered_classes_serves_to_classify(read):
    graph = Dataset.from_splits({"train": [(f"p{number}", "r", "x") for number in range(20)]})
    rows = "".join(f"{number}.0\tp{number}\t{number % 2}.0\n" for number in range(20))
    prepared = prepare(read(f"id\twho\thttp://e.org/v#class\n{rows}", graph), ("class",))
    facts = [prepared.graph.shown(fact) for fact in prepared.dataset.known.facts if fact[1] in prepared.relations]
    assert (facts[:2], prepared.graph.attributes) == (["class(p0, 0)", "class(p1, 1)"], {})


def test_rules_see_no_attribute_that_is_excluded_or_repeats_a_relation(read):
    graph = Dataset.from_splits({"train": [*FACTS, ("ada", "Team", "red"), ("eve", "Team", "blue")]})
    prepared = prepare(read(TABLE, graph), ())
    assert list(prepared.graph.attributes) == ["salary", "hired"]
    assert list(prepared.excluding(("salary", "mentors")).graph.attributes) == ["hired"]


@pytest.mark.parametrize("odd, header", [("c", "kind"), ("NA", "kind:category"), ("c\0", None), ("=1+1", None)])
def test_split_carries_attributes_and_may_hold_out_an_entitys_only_fact(tmp_path, odd, header):
    people = [f"p{number:02}" for number in range(40)]
    data = load_data(
        [(person, "grade", "junior" if number % 2 else "senior") for number, person in enumerate(people)],
        attributes=pyarrow.table({"id": [*people, "new"], "pay": np.arange(41) / 8, "kind": [["a", "b"]] * 41}),
    )
    kind = data.attributes["kind"]
    data = data.with_attributes({"kind": kind.from_values("category", kind.entities, kind.values, ["a", odd])})
    written = nsrules.split(data, tmp_path / "out")
    assert (written.files["valid.txt"], written.files["test.txt"], written.remarks) == (4, 4, [])
    assert rows_of(load_data(tmp_path / "out")) == rows_of(data)
    assert ("attributes.parquet" in written.files) == (header is None)
    if header is not None:
        assert (tmp_path / "out" / "attributes.csv").read_text().partition("\n")[0].endswith(header)


def test_an_inductive_split_gives_each_graph_its_entities_values(tmp_path):
    facts = [(f"p{number}", "next", f"p{number + 1}") for number in range(30)]
    table = pyarrow.table({"id": [f"p{number}" for number in range(31)], "rank": range(31)})
    nsrules.split(facts, tmp_path, attributes=table, inductive=True)
    first, second = (rows_of(load_data(folder)) for folder in (tmp_path, tmp_path / "inductive"))
    assert second and sorted(first + second) == sorted(rows_of(load_data(facts, attributes=table)))


@pytest.fixture
def graded(read):
    """A model of one rule: grade(X, senior) ← salary(X) ≥ 100,000."""
    own = read(TABLE, Dataset.from_splits({"train": [("ada", "grade", "senior"), ("bo", "grade", "junior")]}))
    tests = [{"of": "X", "attribute": "salary", "sign": ">=", "value": 100000}, {"of": "Y", "is": "senior"}]
    section = {"relation": "grade", "families": [{"weight": 2, "rules": [{"gain": 9, "body": [], "tests": tests}]}]}
    document = {"format": "nsrules-plain-rules", "version": 1, "relations": ["grade"], "sections": [section]}
    rules = PlainRules(*parse_rules(json.dumps(document).encode(), own))
    return nsrules.Model(Contents(rules, own, np.array([0]), {"method": "plain-rules"}, {}))


def test_a_saved_model_keeps_its_values_and_makes_the_tables_of_its_sql(graded, tmp_path):
    table = pyarrow.table({"id": ["O'Neil; x", "zed"], "pay": [1.5, 2], "left": ["2020-01-31", None]})
    graded.update(attributes=table).save(tmp_path / "model")
    model = nsrules.load(tmp_path / "model")
    expected = [*ROWS, ("O'Neil; x", "pay", "1.5"), ("zed", "pay", "2"), ("O'Neil; x", "left", "2020-01-31")]
    assert list(model.attribute_rows()) == expected
    database = duckdb.connect()
    for statement in model.export_facts("sql"):
        database.execute(statement)
    assert database.sql("FROM attributes").fetchall() == expected
    graph = model.contents.data.graph
    assert database.sql("FROM facts").fetchall() == [graph.named(fact) for fact in graph.facts]


def test_a_model_answers_for_a_new_entity_that_has_only_a_value(graded, caplog):
    hires = pyarrow.table({"id": ["new", "low"], "salary": [135500, 1]})
    judged = graded.score([("new", "grade", "senior"), ("low", "grade", "senior")], data=[], attributes=hires)
    assert [row.score for row in judged] == pytest.approx([2 * np.log(10), 0])
    assert "Rules test" not in caplog.text
    (row,) = graded.score([("new", "grade", "senior")], data=[("new", "grade", "junior")])
    assert row.score == 0 and "Rules test salary, which the data lacks" in caplog.text


def test_a_concluded_constant_outlives_its_last_fact(graded):
    facts = [fact for fact in named(graded.contents.data, "train") if fact[2] == "senior"]
    assert graded.update(remove_facts=facts).predict(facts[0][0], "grade").answers[0].entity == "senior"


def test_a_table_still_overrules_an_export_when_a_model_reads_the_data_again(tmp_path):
    (tmp_path / "graph.ttl").write_text("<x:a> <x:p> <x:b> ; <x:age> 3 . <x:b> <x:age> 4 .")
    data = load_data(tmp_path / "graph.ttl", attributes=pandas.DataFrame({"name": ["x:a"], "x:age": [30]}))
    assert load_data(data, like=data).attributes["x:age"].values.tolist() == [30, 4]


def test_an_excluded_or_predicted_attribute_does_not_come_back(tmp_path, caplog):
    facts = [("a", "knows", "b"), ("b", "knows", "c"), ("c", "knows", "a")]
    table = pandas.DataFrame({"name": list("abc"), "age": [1, 2, 3], "size": [4, 5, 6], "team": list("xxy")})
    settings = {"method": "anyburl", "relation": "team", "exclude": "age", "threads": 1, "epochs": 1}
    model = nsrules.load(nsrules.learn(facts, attributes=table, measure=False, **settings).save(tmp_path / "model"))
    assert model.settings["exclude"] == ["age"]
    assert list(model.update(attributes=table).contents.data.attributes) == ["size"]
    assert "the model has it as a relation" in caplog.text


def test_a_warning_on_a_cell_cannot_steer_the_terminal(read, caplog):
    read("name,\x1b[2Jsize\nann,1.234\n")
    assert "is read as a decimal" in caplog.text
    assert not any("\x1b" in message for message in caplog.messages)


def test_a_new_row_is_read_as_the_models_table_was_written(read, caplog):
    own = read("id;hired;pay\nada;12/31/2019;1.234,5\n")
    own = own.without_attributes(own.attributes).with_attributes(
        attributes_from_files(attributes_to_files(own.attributes))
    )
    data = read("id,hired,pay\nabe,3/4/2026,95.125\n", own)
    assert [value for entity, _, value in rows_of(data) if entity == "abe"] == ["2026-03-04", "95125"]
    assert "'3/4/2026' under 'hired' is read as 2026-03-04, going by the earlier values" in caplog.text


def test_numbered_classes_are_not_taken_for_numbered_nodes(read):
    graph = Dataset.from_splits({"train": [("0", "cites", "1"), ("1", "cites", "2")]})
    own = prepare(read("id,topic\n0,1\n2,7\n", graph), ("topic",)).dataset
    assert [tail for _, relation, tail in named(own, "train") if relation == "topic"] == ["topic 1", "topic 7"]
    other = read("id,topic\nx,1\n", Dataset.from_splits({"train": [("x", "cites", "y")]}), like=own)
    assert ("x", "topic", "topic 1") in named(other, "train")


def test_rdf_without_prefixes_shows_predicates_and_classes_by_their_last_parts(tmp_path):
    (tmp_path / "g.ttl").write_text("<http://e.org/d1> <http://e.org/v#hasAtom> [ a <http://e.org/v#Bromine> ] .")
    graph = load_data(tmp_path / "g.ttl").graph
    assert sorted(map(graph.shown, graph.facts)) == ["hasAtom(http://e.org/d1, _:g1)", "rdf:type(_:g1, Bromine)"]


def test_a_test_list_is_what_evaluate_measures_on(graded):
    people = [f"p{number}" for number in range(10)]
    own = graded.update(add_facts=[(person, "grade", "junior") for person in people]).contents
    own = nsrules.Model(replace(own, data=replace(own.data, added=own.data.added[:0])))  # as if learned from those
    listed = {"id": ["ada", "u", "v", "w"], "salary": [135500.5, 2e5, 2e5, 2e5], "Grade": ["Senior"] * 3 + ["junior"]}
    metrics = own.evaluate(attributes=pyarrow.table(listed))
    assert metrics.classes == pytest.approx({"accuracy": 2 / 3, "majority": 1 / 3, "facts": 3})
    assert "accuracy 0.667 on 3 facts, where the commonest class gets 0.333" in str(metrics)
    with pytest.raises(InputError, match="gives 'grade' as '1', and the model as 'junior'"):
        own.evaluate(attributes=pyarrow.table({"id": ["u"], "grade": [1]}))


def test_the_sql_stops_at_a_number_that_it_cannot_read(graded):
    database = duckdb.connect()
    for statement in graded.export_facts("sql"):
        database.execute(statement)
    database.execute("CREATE TABLE asked AS SELECT 'new' AS head, 'grade' AS relation")
    database.execute("INSERT INTO attributes VALUES ('new', 'salary', '$135,500')")
    with pytest.raises(duckdb.ConversionException, match="135,500"):
        database.sql(graded.export_rules("sql")).fetchall()


def test_a_first_row_that_starts_with_an_entity_is_no_header(tmp_path):
    (tmp_path / "colours.csv").write_text("a,red\nb,blue\nc,green\n")
    with pytest.raises(InputError, match="has no header: its first row gives 'a' the value 'red'"):
        load_data([("a", "r", "b"), ("b", "r", "c")], attributes=tmp_path / "colours.csv")
