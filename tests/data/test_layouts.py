"""The files and folders that this field's tools write, and those that nsrules writes itself."""

import json
from pathlib import Path

import pyarrow.parquet
import pyoxigraph
import pytest
from helpers import named, write_triples

import nsrules
from nsrules import InputError, load_data
from nsrules.commands.complete import NewFact
from nsrules.commands.new_facts_file import write_new_facts
from nsrules.data import Dataset
from nsrules.data.loading import read_located_triples
from nsrules.graph.attributes import attribute_rows

FACTS = [("ada", "MAKES", "pie"), ("ada", "MAKES", "stew"), ("bram", "MAKES", "pie")]
COOKS = "cookId:ID,name,:LABEL\nada,Ada,Cook\nbram,Bram,Cook;Owner\n"
DISHES = 'dishId:ID,name,serves:int\npie,"Pie, hot",4\nstew,Stew,\n'
EDGES = "ada,pie,MAKES\nada,stew,MAKES\nbram,pie,MAKES\n"
EDGE_HEADER = ":START_ID,:END_ID,:TYPE\n"


def fill(folder, files):
    for name, content in files.items():
        (folder / name).write_text(content, encoding="utf-8")
    return folder


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def facts_of(data):
    return sorted(named(load_data(data), "train"))


@pytest.mark.parametrize(
    "files",
    [
        {"cooks.csv": COOKS, "dishes.csv": DISHES, "makes.csv": EDGE_HEADER + EDGES},
        {
            "cooks.csv": "cookId:ID;name;:LABEL\nada;'Ada';Cook|Owner\nbram;'Bram; Jr';Cook\n",
            "makes.csv": ":START_ID;how;:END_ID;:TYPE\n'ada';'a;b';pie;MAKES\nada;;stew;MAKES\nbram;;pie;MAKES\n",
        },
        {"cooks.csv": COOKS.replace(",", "|"), "makes.csv": (EDGE_HEADER + EDGES).replace(",", "|")},
        {"cooks.csv": COOKS, "makes3-header.csv": EDGE_HEADER, "makes3.csv": EDGES},
        {"cooks.csv": COOKS, "m-header.csv": EDGE_HEADER, "m-part1.csv": EDGES[:14], "m-part2.csv": EDGES[14:]},
        {"cooks.csv": COOKS, "makes-part1.csv": EDGE_HEADER + EDGES[:14], "makes-part2.csv": EDGES[14:]},
        {"cooks.csv": COOKS, "MAKES_header.csv": ":START_ID,:END_ID\n", "MAKES.csv": EDGES.replace(",MAKES", "")},
        {"cooks.csv": ":ID{label:Cook, id-type:string},:IGNORE,name\nada,1,Ada\n", "m.csv": EDGE_HEADER + EDGES},
        {"cooks.csv": ":ID:string,name\nada,Ada\n", "m.csv": ":START_ID:string,:END_ID:string,:TYPE\n" + EDGES},
        {"cooks.csv": "a:ID,b:ID,name\na,da,Ada\nbr,am,Bram\n", "makes.csv": EDGE_HEADER + EDGES},
        {"cooks.csv": COOKS + "ada,Other,Cook\n", "makes.csv": EDGE_HEADER + EDGES},
        {
            "g_nodes.tsv": "id\tcategory\tname\nada\tCook\tAda\n",
            "g_edges.tsv": "subject\tobject\tpredicate\n" + EDGES.replace(",", "\t"),
        },
        {
            "nodes.jsonl": json_lines([{"id": "ada", "name": "Ada", "category": ["Cook"]}]),
            "edges.jsonl": json_lines(
                [{"subject": h, "predicate": r, "object": t} for h, r, t in FACTS]
                + [{"subject": "bram", "predicate": "MAKES", "object": "stew", "negated": True}]
            ),
        },
        {"MAKES.csv": EDGES.replace(",MAKES", ""), "names.tsv": "ada\tAda\n"},
    ],
)
def test_property_graphs_give_facts_and_labels(tmp_path, files):
    data = load_data(fill(tmp_path, files))
    assert facts_of(data) == FACTS
    assert data.entities.labels["ada"] == "Ada"
    assert data.files.keys() == files.keys()
    assert None not in data.files.values()


def test_all_that_a_neo4j_folder_leaves_out_is_counted(tmp_path):
    files = {"cooks.csv": COOKS + "cleo,Cleo,\n", "dishes.csv": DISHES, "m.csv": EDGE_HEADER + EDGES, "notes.csv": "hi"}
    data = load_data(fill(tmp_path, files))
    assert data.files == {"cooks.csv": "nodes", "dishes.csv": "nodes", "m.csv": "edges", "notes.csv": None}
    assert data.dropped == {
        "header rows": 3,
        "nodes without edges": 1,
        "ignored files": 1,
    }


@pytest.mark.parametrize(
    "files, message",
    [
        ({"m.csv": ":ACTION,:START_ID,:END_ID,:TYPE\nDELETE,ada,pie,MAKES\n"}, "m.csv has Neo4j's column :ACTION"),
        ({"m.csv": EDGE_HEADER + EDGES, "n.csv": ":ID,:ACTION\nada,D\n"}, "n.csv has Neo4j's column :ACTION"),
        ({"train.del": "0\t0\t1\n", "entity_ids.del": "0\tada\n1\tpie\n"}, "LibKGE"),
        ({"train_sample.csv": EDGES, "negative_train_sample.csv": EDGES}, "rename the splits.*train_negatives"),
    ],
)
def test_a_folder_that_is_not_read_is_refused_with_the_cause(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        load_data(fill(tmp_path, files))


def test_id_spaces_and_composite_ids_keep_nodes_apart(tmp_path):
    fill(tmp_path, {"makes.csv": ":START_ID(Cook),:END_ID(Dish),:TYPE\n1,1,MAKES\n"})
    assert facts_of(tmp_path) == facts_of(tmp_path / "makes.csv") == [("Cook:1", "MAKES", "Dish:1")]
    files = {
        "makes.csv": ":START_ID,:START_ID,:END_ID,:END_ID\n1,11,11,1\n",
        "n.csv": "a:ID,b:ID,name\n1,11,安\n11,1,Bo\n",
    }
    data = load_data(fill(tmp_path, files))
    assert facts_of(data) == [("1|11", "makes", "11|1")]
    assert data.graph.shown(data.train[0]) == "makes(安, Bo)"


@pytest.mark.parametrize("name", ["all.csv", "all.json"])
def test_apoc_exports(tmp_path, name):
    nodes = [{"type": "node", "id": i, "labels": ["A", "B"], "properties": {"name": f"N{i}"}} for i in "012"]
    edge = {"type": "relationship", "id": "0", "label": "KNOWS", "start": {"id": "0"}, "end": {"id": "1"}}
    rows = "".join(f'"{i}",":A:B","N{i}",,,\n' for i in "012")
    files = {
        "all.json": json_lines([*nodes, edge]),
        "all.csv": f'"_id","_labels","name","_start","_end","_type"\n{rows},,,"0","1","KNOWS"\n',
    }
    data = load_data(fill(tmp_path, files) / name)
    assert [data.graph.shown(fact) for fact in data.train] == ["KNOWS(N0, N1)"]
    assert list(attribute_rows(data.attributes, data.entities)) == [(i, "label", c) for i in "012" for c in "AB"]


def test_openke_folders(tmp_path):
    files = {
        "entity2id.txt": "3\nNew York\t0\nada\t1\nbo\t2\n",
        "relation2id.txt": "2\nknows\t0\nlives in\t1\n",
        "train2id.txt": "2\n1 0 1\n1 2 0\n",
        "test2id.txt": "1\n2 0 1\n",
        "type_constrain.txt": "0\n",
    }
    data = load_data(fill(tmp_path, files))
    assert (
        facts_of(data)
        == facts_of(tmp_path / "train2id.txt")
        == [("ada", "knows", "bo"), ("ada", "lives in", "New York")]
    )
    assert named(data, "test") == [("bo", "lives in", "New York")]
    assert [name for name, use in data.files.items() if use is None] == ["type_constrain.txt"]
    for content, message in [("2\n2 0 1\n", "counts 2 rows, but 1"), ("1\n2 0 2\n", "line 2: '2' is not listed")]:
        with pytest.raises(InputError, match=message):
            load_data(fill(tmp_path, {"test2id.txt": content}))


def test_a_folder_names_each_file_with_its_use(tmp_path):
    for name in ("train.txt", "testing.txt", "train_negatives.txt", "valid_negatives.txt", "about.csv"):
        write_triples(tmp_path / name, FACTS)
    (tmp_path / "old").mkdir()
    found = nsrules.inspect(tmp_path)
    assert found.files == {
        "about.csv": None,
        "old/": None,
        "testing.txt": None,
        "train.txt": "train",
        "train_negatives.txt": "train_negatives",
        "valid_negatives.txt": "valid_negatives",
    }
    assert "old/, testing.txt" in str(found)
    assert "Left out: ignored files: 3" in str(found)


def test_the_splits_of_an_edge_list_share_the_folders_name(tmp_path):
    data = load_data(fill(tmp_path, {"train.txt": "a b\nb c\n", "test.txt": "a c\n"}))
    assert data.relations.names == [tmp_path.name]
    with pytest.raises(InputError, match="test.txt has no column for the relation"):
        load_data(fill(tmp_path, {"train.txt": "a r b\nb r c\n"}))


@pytest.mark.parametrize("ending", ["gz", "bz2", "zst"])
def test_compressed_files(tmp_path, ending):
    with pyarrow.output_stream(tmp_path / f"train.csv.{ending}") as stream:
        stream.write(("from,to,rel\n" + EDGES).encode())
    assert facts_of(tmp_path) == facts_of(tmp_path / f"train.csv.{ending}") == FACTS


def test_parquet_folders(tmp_path):
    facts = [("a", "007", "b"), ("b", "08", "c")]
    table = pyarrow.Table.from_pylist([{"src": h, "relationship": r, "dst": t} for h, r, t in facts])
    pyarrow.parquet.write_to_dataset(table, tmp_path / "splits" / "train.parquet", partition_cols=["relationship"])
    (tmp_path / "spark").mkdir()
    (tmp_path / "spark" / "_SUCCESS").touch()
    for row in range(2):
        pyarrow.parquet.write_table(table.slice(row, 1), tmp_path / "spark" / f"part-0000{row}.snappy.parquet")
        pyarrow.parquet.write_table(table.slice(row, 1), tmp_path / "splits" / f"test-0000{row}-of-00002.parquet")
    assert facts_of(tmp_path / "spark") == facts_of(tmp_path / "splits" / "train.parquet") == facts
    data = load_data(tmp_path / "splits")
    assert named(data, "train") == named(data, "test") == facts
    assert sorted(data.files.values()) == ["test", "test", "train", "train"]


TURTLE = """@prefix ex: <http://e.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
ex:a ex:knows ex:b ; rdfs:label "Äda"@de, "Ada"@en . ex:b rdfs:label "Bö"@de ."""


@pytest.mark.parametrize(
    "ending, syntax",
    [(ending, ending) for ending in ("ttl", "nt", "nq", "trig", "n3", "rdf", "jsonld")]
    + [("owl", "rdf"), ("owl", "ttl"), ("xml", "rdf"), ("json", "jsonld"), ("txt", "nt")],
)
def test_every_rdf_syntax_gives_the_same_facts_and_labels(tmp_path, ending, syntax):
    statements = pyoxigraph.parse(TURTLE, pyoxigraph.RdfFormat.TURTLE)
    pyoxigraph.serialize(statements, tmp_path / f"g.{ending}", pyoxigraph.RdfFormat.from_extension(syntax))
    data = load_data(tmp_path / f"g.{ending}")
    assert facts_of(data) == [("http://e.org/a", "http://e.org/knows", "http://e.org/b")]
    assert data.entities.labels == {"http://e.org/a": "Ada", "http://e.org/b": "Bö"}
    assert data.dropped == {"literals": 1}


def test_rdf_is_read_leniently_and_a_blank_node_is_one_in_all_splits(tmp_path):
    blank = "_:" + "ab12" * 8
    files = {
        "train.nt": f'{blank} <e:r> <e:a|b> .\n<e:a> <e:says> "x"@zh-classical .\n',
        "test.ttl": f"{blank} <e:r> [] .\n",
    }
    data = load_data(fill(tmp_path, files))
    assert named(data, "train") + named(data, "test") == [(blank, "e:r", "e:a|b"), (blank, "e:r", "_:test1")]


@pytest.mark.parametrize(
    "name, content, kind",
    [
        ("bk.pl", "", "Prolog"),
        ("bk.txt", "% facts\nworks_at(orla,millco).\nworks_at(bren,millco).\n", "Prolog"),
        ("bk.txt", "fact('a', 'r', 'b').\n", "Prolog"),
        ("g.graphml", "", "GraphML"),
        ("g.xml", '<?xml version="1.0"?>\n<graphml><graph/></graphml>', "GraphML"),
        ("g.txt", '<graph name="g">\n<edge a="1" b="2"/>\n</graph>', "XML"),
        ("g.json", '{"nodes": [], "links": []}', "JSON"),
        ("g.txt", '[["a", "r", "b"]]', "JSON"),
        ("g.txt", "digraph G {\na -> b\n}", "Graphviz"),
        ("g.txt", "CREATE (a)-[:KNOWS]->(b), (b)-[:KNOWS]->(c), (c)", "Cypher"),
        ("g.txt", TURTLE, "Turtle"),
        ("train.xlsx", "", "Excel"),
        ("g.tar.gz", "", "tar archive"),
        ("cooks.csv", COOKS, "Neo4j nodes"),
    ],
)
def test_another_format_is_refused_by_its_name(tmp_path, name, content, kind):
    with pytest.raises(InputError, match=f"{name} .*{kind}"):
        load_data(fill(tmp_path, {name: content}) / name)


def test_a_folder_that_cannot_be_listed_gets_one_message(tmp_path, monkeypatch):
    def refuse(folder):
        raise PermissionError(13, "Permission denied", str(folder))

    monkeypatch.setattr(Path, "iterdir", refuse)
    with pytest.raises(InputError, match=f"Cannot read .*{tmp_path.name}: Permission denied"):
        load_data(tmp_path)


@pytest.mark.parametrize(
    "content, triples",
    [
        ("head,relation,tail,label\na,r,b,0\na,r,c,1\na,r,b,0\n", ["a r b", "a r c", "a r b"]),
        ("a\tr\tb\t-1\na\tr\tc\t1\n", ["a r b", "a r c"]),
        ("".join(f"{i},r,?\n" for i in range(5)), [f"{i} r ?" for i in range(5)]),
        ("# a, b, c\n#tea,r,?\n", ["#tea r ?"]),
    ],
)
def test_rows_that_are_asked_about_are_not_judged_as_a_graph(tmp_path, content, triples):
    located = read_located_triples(fill(tmp_path, {"asked.txt": content}) / "asked.txt", {})
    assert [" ".join(triple) for _, triple in located] == triples


ODD_NAMES = ["=1+1", "-5", "'=x", "@ada", " padded ", "#tag", 'say "hi"', "a\tb", "two\nlines", "Ltd.", "é%20", "007"]


@pytest.mark.parametrize("ending", ["tsv", "csv", "jsonl", "parquet", "nt"])
def test_the_files_of_complete_give_back_the_names(tmp_path, ending):
    triples = [(name, "+r", other) for name, other in zip(ODD_NAMES, reversed(ODD_NAMES), strict=True)]
    facts = [
        NewFact(*triple, 0.5, row % 2, bool(row % 2), "rule", [triple], [], triple, ("fact", "evidence"))
        for row, triple in enumerate(triples)
    ]
    path = tmp_path / f"new.{ending}"
    write_new_facts(facts, path, labelled=True, force=False)
    assert [triple for _, triple in read_located_triples(path, {})] == triples


def all_facts(data):
    return sorted(map(data.known.named, data.known.facts))


@pytest.mark.parametrize(
    "facts, ending",
    [
        ([(f"#{i}", "r", f"e{i % 5}") for i in range(20)] + [("e0", "r", "e1")], "parquet"),
        ([(f"e{i}", "r", f"0.{i % 5}") for i in range(20)], "txt"),
        ([(f"e{i}", "r", f"word{i % 5}.") for i in range(20)], "txt"),
        ([("head", "relation", "tail"), ("x", "relation", "tail")], "parquet"),
    ],
)
def test_a_split_reads_back_whatever_its_names_look_like(tmp_path, facts, ending):
    labels = {facts[0][0]: '"First"'}
    files = nsrules.split(Dataset.from_splits({"train": facts}, labels), tmp_path).files
    data = load_data(tmp_path)
    assert f"train.{ending}" in files
    assert all_facts(data) == sorted(facts)
    assert data.entities.labels == labels


@pytest.mark.parametrize("inductive", [False, True])
@pytest.mark.parametrize("prefix", ["", " "])
def test_a_split_carries_every_negative_over(trees, tmp_path, inductive, prefix):
    facts = [(prefix + h, r, prefix + t) for h, r, t in all_facts(trees)]
    false = [(h, r, h) for h, r, _ in facts[::20]]
    negatives = {"train_negatives": false[0::3], "valid_negatives": false[1::3], "test_negatives": false[2::3]}
    negatives["test_negatives"].append(("nobody", "aunt", "ann"))
    files = nsrules.split(Dataset.from_splits({"train": facts, **negatives}), tmp_path, inductive=inductive).files

    graphs = [load_data(tmp_path)]
    if inductive:
        graphs.append(load_data(tmp_path / "inductive"))
    found = [triple for data in graphs for triples in data.false_triples.values() for triple in triples]
    for name in files:
        if name.startswith("left-out_negatives"):
            found += [triple for _, triple in read_located_triples(tmp_path / name, {})]
    assert sorted(found) == sorted([*false, ("nobody", "aunt", "ann")])
    for data in graphs:
        assert len(data.negatives) > 0
        assert set(all_facts(data)) <= set(facts)


def test_a_forced_split_keeps_a_users_files_and_will_not_be_mixed_with_them(trees, tmp_path):
    fill(tmp_path, {"notes.md": "mine", "train.txt": "a\tr\tb\n"})
    nsrules.split(trees, tmp_path, force=True)
    assert (tmp_path / "notes.md").read_text() == "mine"
    assert all_facts(load_data(tmp_path)) == all_facts(trees)
    with pytest.raises(InputError, match="facts.txt would be read together"):
        nsrules.split(trees, fill(tmp_path, {"facts.txt": "a\tr\tb\n"}), force=True)


@pytest.mark.parametrize("node_file", ["nodes.csv", "authors.csv"])
def test_a_table_of_nodes_labels_a_folder_of_edge_lists(tmp_path, node_file):
    (tmp_path / "knows.csv").write_text("ann,bob\nbob,cat\ncat,ann\n")
    (tmp_path / node_file).write_text("id,name\nann,Ann A\nbob,Bob B\ncat,Cat C\n")
    data = load_data(tmp_path)
    assert data.files == {"knows.csv": "edges", node_file: "nodes"}
    assert data.graph.shown((0, 0, 1)) == "knows(Ann A, Bob B)"
    assert data.dropped["header rows"] == 1


def test_the_negatives_of_the_test_split_count_as_used(tmp_path):
    (tmp_path / "train.txt").write_text("ann\tknows\tbob\nbob\tknows\tcat\n")
    (tmp_path / "test_negatives.txt").write_text("cat\tknows\tbob\n")
    assert load_data(tmp_path).files["test_negatives.txt"] == "test_negatives"


@pytest.mark.parametrize("name", ["nodes.csv", "vertices.csv"])
def test_neptune_files(tmp_path, name):
    edges = "~id,~from,~to,~label\ne1,ada,pie,MAKES\n"
    data = load_data(fill(tmp_path, {"edges.csv": edges, name: "~id,~label,age:Int\nada,Cook;Owner,41\n"}))
    assert facts_of(data) == FACTS[:1]
    assert {name: attribute.kind for name, attribute in data.attributes.items()} == {
        "age": "number",
        "label": "category",
    }
