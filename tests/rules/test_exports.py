"""Exported rules run in real engines; new facts and the report keep names as text."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from urllib.parse import unquote

import ladybug
import pyarrow.parquet
import pyoxigraph
import pytest
from helpers import named

import nsrules
from nsrules.data import family_trees
from nsrules.rules.clauses import Clause
from nsrules.rules.exports import FORMATS, export_facts, export_rules
from nsrules.rules.listing import count_rules

RELATIONS = {"sister": 'it\'s a "sister"', "mother": "Mother of; 100%", "son": "儿子).", "wife": "http://e.org/wife"}
SUFFIXES = ["", " O'Neil", ', "Jr"', "\\u000A", " <b>&", "\n#%", " 安"]
SMALL = family_trees(50)
FACTS = [
    (h + SUFFIXES[len(h) % 7], RELATIONS.get(r, r), t + SUFFIXES[len(t) % 7])
    for split in ("train", "valid")
    for h, r, t in named(SMALL, split)
]
FACTS += [(h, "lives in", "X'\\") for h, r, _ in FACTS if r == "father"]


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def bindings(atoms, bound):
    """Yield each way to make all the atoms facts. An atom with no relation is *linked*: any fact, either way round."""
    if not atoms:
        yield bound
        return
    atom, *rest = atoms
    if atom["relation"] is None:
        pairs = {pair for head, _, tail in FACTS for pair in [(head, tail), (tail, head)]}
    else:
        pairs = {(head, tail) for head, relation, tail in FACTS if relation == atom["relation"]}
    for pair in pairs:
        new = dict(bound)
        terms = atom["head"], atom["tail"]
        if all(
            name == (term["entity"] if "entity" in term else new.setdefault(term["variable"], name))
            for term, name in zip(terms, pair, strict=True)
        ):
            yield from bindings(rest, new)


def derived_by(rule):
    head, *body = rule.atoms
    constants = {term["entity"] for atom in rule.atoms for term in (atom["head"], atom["tail"]) if "entity" in term}
    derived = set()
    for bound in bindings(body, {}):
        if len({*bound.values(), *constants}) == len(bound) + len(constants):
            first, second = (term.get("entity") or bound[term["variable"]] for term in (head["head"], head["tail"]))
            derived.add((first, head["relation"], second))
    return derived


def is_linked(rule):
    return any(atom["relation"] is None for atom in rule.atoms)


@pytest.fixture(scope="module", params=["plain-rules", "anyburl"])
def exported(request):
    """A model, the options that choose its rules, and the facts that those derive."""
    relations = ["aunt", "uncle", "lives in", RELATIONS["mother"], RELATIONS["son"], RELATIONS["sister"]]
    model = nsrules.learn(FACTS, method=request.param, relation=relations, epochs=6, length=2)
    chosen = {"relation": relations, "top": 8}
    derived = set()
    for rule in model.rules(**chosen):
        if not rule.exception and not is_linked(rule) and len(rule.atoms) > 1:
            own = derived_by(rule)
            assert len(own) == rule.predictions
            derived |= own
    assert len(derived) > 50
    return model, chosen, derived


@pytest.mark.parametrize("language", FORMATS)
def test_an_export_counts_the_rules_that_it_leaves_out(language, caplog):
    graph = nsrules.Graph.from_triples([("a", "r", "b"), ("b", "r", "a")])
    weighted = [(Clause(0, (1,)), 1.0), (Clause(0, (0, 1)), -1.0), (Clause(0, (1, graph.stay)), 1.0)]
    text = export_rules(graph, count_rules(graph, 0, weighted), language, identity=True, also_left_out="the prior")
    remark = "Left out: exceptions (1); rules with a linked step (1); the prior."
    assert "1 Horn rule from nsrules" in text and remark in text and remark in caplog.text


@pytest.mark.parametrize(
    "method, words",
    [
        ("plain-rules", "families, gains, .* prior terms.*sql"),
        ("signed-drum", "only approximate"),
        ("drum", "combines"),
    ],
)
def test_an_export_says_what_else_of_the_model_it_leaves_out(learned, method, words):
    assert re.search(f"^% Left out: .*{words}", learned(method).export_rules("prolog", "aunt"), re.MULTILINE)


@needs("swipl")
def test_prolog(exported, tmp_path):
    model, chosen, derived = exported
    (tmp_path / "rules.pl").write_text(model.export_rules("prolog", **chosen), encoding="utf-8")
    (tmp_path / "facts.pl").write_text("\n".join(model.export_facts("prolog")) + "\n", encoding="utf-8")
    goal = "forall(derived(H, R, T, _), (maplist(atom_codes, [H, R, T], Codes), write(Codes), nl))"
    result = subprocess.run(
        ["swipl", "-q", "-g", goal, "-t", "halt", "rules.pl", "facts.pl"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stderr == ""
    assert {
        tuple("".join(map(chr, codes)) for codes in json.loads(line)) for line in result.stdout.splitlines()
    } == derived


def name_of(term):
    return unquote(term.value.split(":", 3)[3]) if term.value.startswith("urn:nsrules:") else term.value


def test_sparql(exported):
    model, chosen, derived = exported
    store, query = pyoxigraph.Store(), model.export_rules("sparql", **chosen)
    store.load("\n".join(model.export_facts("sparql")), pyoxigraph.RdfFormat.N_TRIPLES)
    assert {tuple(name_of(row[part]) for part in ("head", "relation", "tail")) for row in store.query(query)} == derived
    assert re.search(r"^# Left out: .*prior", query, re.MULTILINE)


def test_sparql_runs_with_thousands_of_rules_and_with_none():
    graph = nsrules.Graph.from_triples([("a", "r", "b")])
    (rule,) = count_rules(graph, 0, [(Clause(0, (1,)), 1.0)])
    store = pyoxigraph.Store()
    store.load("\n".join(export_facts(graph, "sparql")), pyoxigraph.RdfFormat.N_TRIPLES)
    rules = [replace(rule, weight=weight) for weight in range(10_000)]
    rows = store.query(export_rules(graph, rules, "sparql", identity=True))
    assert sorted(float(row["weight"].value) for row in rows) == list(range(10_000))
    assert not list(store.query(export_rules(graph, [], "sparql", identity=True)))


def cypher_engine():
    return ladybug.Connection(ladybug.Database(":memory:", buffer_pool_size=2**29, max_db_size=2**30), num_threads=1)


def test_cypher_walks_through_nodes_that_have_no_name_or_the_same_name():
    graph = nsrules.Graph.from_triples([("ann", "r", "bo"), ("bo", "r", "cy")])
    rules = count_rules(graph, 0, [(Clause(0, (0, 0)), 1.0), (Clause(0, (0,), constant=2), 0.5)])
    connection = cypher_engine()
    connection.execute("CREATE NODE TABLE Thing(id INT64 PRIMARY KEY, name STRING)")
    connection.execute("CREATE REL TABLE r(FROM Thing TO Thing)")
    connection.execute(
        "CREATE (:Thing {id: 1, name: 'ann'})-[:r]->(:Thing {id: 2})-[:r]->(:Thing {id: 3, name: 'ann'})"
    )
    rows = connection.execute(export_rules(graph, rules, "cypher", identity=True)).get_all()
    assert {tuple(row) for row in rows} == {("ann", "r", "ann", 1.0), ("ann", "r", "cy", 0.5), (None, "r", "cy", 0.5)}


def test_cypher(exported):
    model, chosen, derived = exported
    assert next(model.export_facts("cypher")).startswith("CREATE INDEX")
    connection = cypher_engine()

    def run(statement):  # unlike Neo4j, LadybugDB takes a dot in a type's name for the end of a database's name
        return connection.execute(re.sub("`.*?`", lambda name: name[0].replace(".", "_"), statement))

    run("CREATE NODE TABLE Entity(name STRING PRIMARY KEY)")
    for relation in {relation for _, relation, _ in FACTS}:
        run(f"CREATE REL TABLE `{relation}`(FROM Entity TO Entity)")
    for statement in model.export_facts("cypher"):
        run(statement)
    assert {tuple(row[:3]) for row in run(model.export_rules("cypher", **chosen)).get_all()} == derived


def test_new_facts_in_parquet_and_n_triples(exported, tmp_path):
    model = exported[0]
    expected = [(fact.head, fact.relation, fact.tail) for fact in model.complete("aunt", top=12)]
    for name in ["new.parquet", "new.nt"] * 2:  # the second time, over the first
        assert model.complete_to(tmp_path / name, "aunt", top=12)[0] == len(expected) > 0
    assert [
        tuple(row.values())[:3] for row in pyarrow.parquet.read_table(tmp_path / "new.parquet").to_pylist()
    ] == expected
    assert [tuple(map(name_of, quad.triple)) for quad in pyoxigraph.parse(path=tmp_path / "new.nt")] == expected


@needs("chromium")
def test_the_report_in_a_browser(trees, tmp_path):
    attack = "</script><img src=x onerror=\"document.title='run'\">"
    facts = [(h + attack, r + attack * (r == "aunt"), t + attack) for h, r, t in named(trees, "train")]
    nsrules.write_report(
        nsrules.learn(facts, epochs=2, length=2, rank=8, fitted_facts=40, relation=["aunt" + attack, "wife", "son"]),
        tmp_path / "r.html",
    )
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    flags += [
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]
    address = (tmp_path / "r.html").as_uri() + "?search=wife(X,"
    page = subprocess.run(
        ["chromium", *flags, "--dump-dom", address], capture_output=True, text=True, timeout=60
    ).stdout
    assert "<title>nsrules: plain-rules</title>" in page and "&lt;img src=x" in page
    assert not re.search(r"<(img|link|iframe)|<[^>]* (src|href)=\"?(http|//)", re.sub(r'aria-label="[^"]*"', "", page))
    assert page.count("<polyline") == 2  # the reliability plot and the training loss; one validation makes no curve
    assert page.count('class="fact"') >= 10
    shown, hidden = [], []
    for attributes, cells in re.findall(r'<tr id="rule-([^>]*)>(.*?)</tr>', page, re.DOTALL):
        if "rule-text" in cells:  # prior terms are not searched
            (hidden if "hidden" in attributes else shown).append(re.sub("<[^>]*>", "", cells))
    assert shown and all("wife(X," in text for text in shown)
    assert hidden and not any("wife(X," in text for text in hidden)
    assert re.search(rf", {len(shown)} rules?<", page)
