"""Every way in besides plain delimited text; `inspect`; `split`; downloads."""

import gzip
import hashlib
import io
import json
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pandas
import polars
import pyarrow.parquet
import pytest
from helpers import named, write_triples

import nsrules
from nsrules import InputError, load_data
from nsrules.data import downloads
from nsrules.data.formats import text as source

FACTS = [("007", "inv_x", "NA"), ("X", "lives in", "Paris, Texas")]
TEXT = "".join("\t".join(fact) + "\n" for fact in FACTS)


def facts_of(data, **options):
    return sorted(named(load_data(data, **options), "train"))


def test_parquet_arrow_polars_and_gzip(tmp_path):
    table = pyarrow.table(
        {
            "Object": [t for *_, t in FACTS],
            "n": [1, 2],
            "Subject": [h for h, *_ in FACTS],
            "Predicate": [f[1] for f in FACTS],
        }
    )
    pyarrow.parquet.write_table(table, tmp_path / "facts.parquet")
    (tmp_path / "facts.tsv.gz").write_bytes(gzip.compress(TEXT.encode()))
    for data in (table, polars.from_arrow(table), tmp_path / "facts.parquet", tmp_path / "facts.tsv.gz"):
        assert facts_of(data) == FACTS
    assert facts_of(table, columns=["n", "predicate", "subject"])[0] == ("1", "inv_x", "007")
    with pytest.raises(InputError, match="row 2"):
        load_data(pyarrow.table({"head": ["a", None], "relation": ["r", "r"], "tail": ["b", "c"]}))
    for name in ("facts.parquet", "facts.tsv.gz"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-12])
        with pytest.raises(InputError, match=f"Cannot read .*{name}"):
            load_data(tmp_path / name)


def test_options_settle_what_a_file_leaves_open(cli, tmp_path):
    path = tmp_path / "lines.csv"
    path.write_text(
        '"stop1","stop2","línea","time"\n' + "".join(f"{i},{i + 1},{i % 2},7\n" for i in range(10, 20)),
        encoding="utf-16",
    )
    assert "--encoding" in cli.refused("inspect", path) and "--columns" in cli.refused(
        "inspect", path, "--encoding", "utf-16"
    )
    for columns in ("stop1,línea,stop2", "1,3,2"):
        (found,) = cli.json("inspect", path, "--encoding", "utf-16", "--columns", columns)
        assert (found["triples"], found["entities"], found["relations"], found["dropped"]) == (
            10,
            11,
            2,
            {"header rows": 1, "ignored columns": 1},
        )
    path.write_text("lone,rare,other\n" + "".join(f"d{i},binds,g{i}\n" for i in range(5)))
    assert len(facts_of(path, header=False)) == 6
    path.write_text("a,b;c,d;e\n")
    assert facts_of(path, delimiter=";") == [("a,b", "c,d", "e")]


def test_learn_takes_the_reading_options_and_records_what_was_used(tmp_path):
    path = tmp_path / "facts.csv"
    path.write_text("drug,gene,action,page\n" + "".join(f"d{i},g{i},binds,{i}\n" for i in range(5)))
    record = nsrules.learn(path, columns="drug,action,gene", method="anyburl", epochs=1).record
    assert record["columns"] == {"drug": "head", "gene": "tail", "action": "relation", "page": None}
    assert record["files"] == {"facts.csv": "facts"}


def test_limits_refuse_without_reading_on(tmp_path, monkeypatch):
    (tmp_path / "bomb.tsv.gz").write_bytes(gzip.compress(b"a" * 2**25, 1))
    with pytest.raises(InputError, match="line 1: nsrules reads up to"):
        load_data(tmp_path / "bomb.tsv.gz")
    monkeypatch.setattr(source, "MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="the most that nsrules reads"):
        load_data(write_triples(tmp_path / "facts.tsv", FACTS))


def test_the_limits_count_what_a_file_holds_once_decompressed(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_CHUNK", 2**20)
    (tmp_path / "same.tsv.gz").write_bytes(gzip.compress(b"a\tr\tb\n" * 2**18))
    with pytest.raises(InputError, match="expands to over 250 times its size"):
        load_data(tmp_path / "same.tsv.gz")

    monkeypatch.setattr(source, "_CHUNK", 1000)
    facts = [(f"entity{i}", "r", f"entity{i + 1}") for i in range(500)]
    (tmp_path / "g.tsv.gz").write_bytes(gzip.compress(write_triples(tmp_path / "g.tsv", facts).read_bytes()))
    table = pyarrow.table(list(zip(*facts, strict=True)), names=["head", "relation", "tail"])
    pyarrow.parquet.write_table(table, tmp_path / "g.parquet", compression="gzip")
    assert facts_of(tmp_path / "g.tsv.gz") == facts_of(tmp_path / "g.parquet") == sorted(facts)
    for path in (tmp_path / "g.tsv.gz", tmp_path / "g.parquet"):
        monkeypatch.setattr(source, "MAX_FILE_BYTES", path.stat().st_size)
        with pytest.raises(InputError, match="the most that nsrules reads"):
            load_data(path)


@pytest.mark.parametrize("name, line", [("g.tsv", "a\tr\te:{}\n"), ("g.nt", "<e:a> <e:r> <e:{}> .\n")])
def test_a_name_has_a_limit_in_every_format(tmp_path, name, line):
    (tmp_path / name).write_text(line.format("x" * 9998))
    assert len(facts_of(tmp_path / name)) == 1
    (tmp_path / name).write_text(line.format("x" * 9999))
    with pytest.raises(InputError, match="longer than 10,000 characters"):
        load_data(tmp_path / name)


@pytest.mark.parametrize("depth", [101, 100_000])
@pytest.mark.parametrize("keys", ['"head": "a", "relation": "r", "tail": "b"', '"type": "node", "id": "0"'])
def test_deeply_nested_json_is_refused(tmp_path, keys, depth):
    (tmp_path / "g.jsonl").write_text(f'{{{keys}, "properties": {"[" * depth}{"]" * depth}}}\n')
    with pytest.raises(InputError, match="line 1: the JSON is nested over 100 levels"):
        load_data(tmp_path / "g.jsonl")


def test_deeply_nested_json_ld_is_refused(tmp_path):
    (tmp_path / "g.jsonld").write_text('{"@id": "e:a", "e:p": ' * 5000 + "1" + "}" * 5000)
    with pytest.raises(InputError, match="nested over 100 levels"):
        load_data(tmp_path / "g.jsonld")


def test_brackets_in_a_json_string_are_no_nesting(tmp_path):
    name = '"[' * 200
    (tmp_path / "g.jsonl").write_text(json.dumps({"head": name, "relation": "r", "tail": "b"}))
    assert facts_of(tmp_path / "g.jsonl") == [(name, "r", "b")]


def test_labels_may_be_a_data_frame():
    columns = {"id": ["007", "X"], "name": ["Bond", None]}
    for frame in (pandas.DataFrame(columns), polars.DataFrame(columns), pyarrow.table(columns)):
        assert load_data(FACTS, names=frame).entities.labels == {"007": "Bond"}
    with pytest.raises(InputError, match="a column of names and then one of labels"):
        load_data(FACTS, names=pandas.DataFrame(columns).set_index("id"))
    with pytest.raises(InputError, match="names is a file, a dict or a data frame"):
        load_data(FACTS, names=["Bond"])


def test_rdf_leaves_out_names_among_literals_and_prints_prefixes(tmp_path):
    path = tmp_path / "g.ttl"
    path.write_text(
        '@prefix ex: <http://e.org/> .\nex:a a ex:Cat ; ex:age 3 ; ex:name "A"@en ; ex:owner [ ex:likes ex:a ] .\n'
    )
    data = load_data(path)
    assert sorted(map(data.graph.shown, data.train)) == [
        "ex:likes(_:g1, ex:a)",
        "ex:owner(ex:a, _:g1)",
        "rdf:type(ex:a, ex:Cat)",
    ]
    assert data.dropped == {"literals": 1} and data.entities[data.entities.find("ex:a")] == "http://e.org/a"
    path.write_text("@prefix ex: <http://e.org/> .\nex:a ex:b ex:c .\nex:a ex:b .\n")
    with pytest.raises(InputError, match="g.ttl, line 3"):
        load_data(path)


def test_inspect_finds_shapes_mirrors_hubs_and_leaks(tmp_path):
    train = (
        [(f"c{i}", "in", "hub") for i in range(4)]
        + [("hub", "has", f"c{i}") for i in range(3)]
        + [("c0", "near", "c1"), ("c1", "near", "c0")]
    )
    write_triples(tmp_path / "train.txt", train + train[:2])
    write_triples(tmp_path / "test.txt", [train[0], ("hub", "has", "c3"), ("new", "in", "hub")])
    found = nsrules.inspect(tmp_path)
    assert (found.triples, found.entities, found.splits, found.dropped) == (
        11,
        6,
        {"train": 9, "test": 3},
        {"duplicates": 2},
    )
    assert [(s.relation, s.shape, s.inverse, s.symmetry) for s in found.by_relation] == [
        ("in", "n-1", "has", 0),
        ("has", "1-n", "in", 0),
        ("near", "1-1", None, 1),
    ]
    assert found.hubs[0]["entity"] == "hub" and "inverse of has (80%)" in str(found)
    assert [found.leaks["test"][key] for key in ("also_in_train", "reversed_in_train", "with_an_unseen_entity")] == [
        1,
        2,
        1,
    ]


def test_split_is_seeded_whole_and_leaves_nothing_unseen(trees, tmp_path):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        assert not nsrules.split(trees, tmp_path / name, seed=seed).remarks
    a, b, c = (load_data(tmp_path / name) for name in "abc")
    assert named(a, "test") == named(b, "test") != named(c, "test")
    assert sorted(named(a, "train") + named(a, "valid") + named(a, "test")) == sorted(
        map(trees.known.named, trees.known.facts)
    )
    assert len(a.test) == pytest.approx(0.1 * len(trees.known.facts), abs=3)
    assert nsrules.inspect(a).leaks["test"]["with_an_unseen_entity"] == 0
    for name in (".DS_Store", "._train.txt", "Thumbs.db", "desktop.ini"):
        (tmp_path / "a" / name).write_bytes(b"\0")
    nsrules.split(trees, tmp_path / "a", seed=2)
    assert named(load_data(tmp_path / "a"), "test") == named(c, "test")
    (tmp_path / "a" / "test.txt").write_text("mine")
    with pytest.raises(InputError, match="not empty"):
        nsrules.split(trees, tmp_path / "a")


def test_an_inductive_split_shares_no_entity_and_loses_no_fact(trees, tmp_path):
    files = nsrules.split(trees, tmp_path, inductive=True).files
    first, second = load_data(tmp_path), load_data(tmp_path / "inductive")
    assert len(second.test) and not set(first.entities.names) & set(second.entities.names)
    assert sum(files.values()) == len(trees.known.facts)


def test_split_says_when_the_ratios_cannot_be_met_and_keeps_any_name(tmp_path):
    star = [("hub\tof it", "has", f' "{i}"\n') for i in range(20)]
    assert "could not be met: 0 validation and 0 test" in nsrules.split(star, tmp_path).remarks[0]
    assert facts_of(tmp_path) == sorted(star)


def test_downloads_happen_once_and_are_verified(tmp_path, monkeypatch):
    (served := tmp_path / "served" / "toy").mkdir(parents=True)
    with tarfile.open(served / "toy.tar.gz", "w:gz") as archive:
        for name in ("train.txt", "valid.txt", "../test.txt"):
            (member := tarfile.TarInfo(name)).size = len(TEXT)
            archive.addfile(member, io.BytesIO(TEXT.encode()))
    digest = hashlib.sha256((served / "toy.tar.gz").read_bytes()).hexdigest()
    entry = {"file": "toy/toy.tar.gz", "url": "http://127.0.0.1:1/toy.tar.gz", "sha256": "0" * 64}
    monkeypatch.setattr(downloads, "registry", lambda: {"toy": [entry]})
    monkeypatch.setenv("NSRULES_CACHE", str(tmp_path / "cache"))
    with pytest.raises(InputError, match="Put these files in .*cache.toy: http"):
        load_data("toy")

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served.parent)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("NSRULES_MIRROR", f"http://127.0.0.1:{server.server_port}")
        with pytest.raises(InputError, match="checksum"):
            load_data("toy")
        assert not list((tmp_path / "cache" / "toy").iterdir())
        entry["sha256"] = digest
        assert facts_of("toy") == FACTS
        server.shutdown()
    assert facts_of("toy") == FACTS and [path.name for path in (tmp_path / "cache").iterdir()] == ["toy"]


def test_the_registry_pins_every_file():
    assert {"wn18rr", "fb15k-237", "codex-s", "grail/nell_v1_ind"} <= downloads.registry().keys()
    assert all(
        len(file["sha256"]) == 64 and file["url"].startswith("https://")
        for files in downloads.registry().values()
        for file in files
    )


@pytest.mark.parametrize(
    "name, options, relations",
    [
        ("london.connections.csv", {"columns": "station1,line,station2"}, 13),
        ("neo4j-stock", {}, 2),
        ("hetionet-edges-5k.sif.gz", {}, 24),
    ],
)
def test_files_from_the_wild(public_data, name, options, relations):
    assert len(load_data(public_data / "wild" / name, **options).relations) == relations
    if options:
        with pytest.raises(InputError, match="--columns"):
            load_data(public_data / "wild" / name)


@pytest.mark.parametrize("delimiter", ["\t", ","])
def test_a_long_file_reads_the_same_in_blocks_and_names_the_line_of_a_fault(delimiter, tmp_path, monkeypatch):
    facts = [(f"é{i % 700}", f"r{i % 3}", f"é{i % 701}") for i in range(3000)]
    lines = [delimiter.join(row) for row in [("head", "relation", "tail"), *facts]]
    lines[600] = delimiter.join(f'"{name}"' for name in facts[599])
    lines[900:900] = ["", "# a comment", lines[0]]
    lines[1500] = lines[1500].replace(delimiter, f" {delimiter} ") + delimiter
    (path := tmp_path / "facts.txt").write_text("\n".join(lines), encoding="utf-8")
    monkeypatch.setattr("nsrules.data.tables.name_encoder._MAX_DICT_ENCODED", 1000)
    data = nsrules.load_data(path)
    assert sorted(map(data.graph.named, data.train)) == sorted(facts)
    assert data.dropped == {"blank rows": 1, "comments": 1, "header rows": 2}
    lines[2500] = f"a{delimiter} {delimiter}b"
    path.write_text("\n".join(lines), encoding="utf-8")
    with pytest.raises(InputError, match="line 2501: the head, the relation or the tail is missing"):
        nsrules.load_data(path)
