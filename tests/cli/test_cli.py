import json
from pathlib import Path

import pytest
from helpers import named, write_triples

import nsrules
from nsrules.cli.scripts import train
from nsrules.settings import Settings, with_config

ROOT = Path(__file__).parents[2]
METRICS = {
    "mrr",
    "baseline_mrr",
    "mrr_interval",
    "hits@1",
    "hits@3",
    "hits@10",
    "mrr_optimistic",
    "mrr_pessimistic",
    "queries",
    "unreached",
    "by_relation",
}


def test_every_command_prints_its_json(cli, model, trees, tmp_path):
    folder, fact = tmp_path / "model", named(trees, "test")[0]
    model.save(folder)
    assert cli.json("evaluate", folder, "--split", "valid")[0].keys() >= METRICS
    rules = cli.json("rules", folder, "--relation", "aunt", "--top", "2")
    assert len(rules) == 2 and rules[0].keys() >= {"rule", "weight", "support", "confidence"}
    queries = write_triples(tmp_path / "queries.tsv", [("?", *fact[1:]), (*fact[:2], "?")])
    heads, tails = cli.json("predict", folder, "--queries", queries)
    assert (heads["head"], heads["tail"], tails["tail"]) == (None, fact[2], None)
    assert tails["answers"][0].keys() >= {"entity", "score", "rank"}
    (explanation,) = cli.json("explain", folder, "--head", fact[0], "--relation", fact[1], "--tail", fact[2])
    assert explanation["reasons"][0].keys() >= {"rule", "contribution", "paths"}
    scored = cli.json("score", folder, write_triples(tmp_path / "facts.tsv", [fact, fact[::-1], fact]))
    assert [line["head"] for line in scored] == [fact[0], fact[2], fact[0]] and scored[0]["score"] == explanation[
        "score"
    ]
    assert (
        cli.json("complete", folder, "--out", tmp_path / "new.jsonl", "--relation", "son", "--top", "4")[0]["facts"]
        == 4
    )
    assert [json.loads(line)["relation"] for line in (tmp_path / "new.jsonl").read_text().splitlines()] == ["son"] * 4


def test_learn_prints_results_on_stdout_and_the_log_on_stderr(cli, tmp_path):
    out = cli("learn", "family-trees:80", "--out", tmp_path / "m", "--epochs", "2", "--fitted-facts", "20")
    assert nsrules.load(tmp_path / "m").method == "plain-rules"
    assert "(X, Y) ←" in out and "Test: MRR" in out and "Chose length" in cli.remarks and "Chose" not in out
    assert "Searching for rules with signed DRUM" in cli.remarks
    record = nsrules.load(tmp_path / "m").record
    assert f"ranking by frequency alone gets MRR {record['test']['baseline_mrr']:.3f}" in out
    cli("report", tmp_path / "m", "--out", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "The graph from family-trees:80 has" in page and f"plain-rules on {record['date']}." in page


@pytest.mark.parametrize("flag_first", [True, False])
def test_flags_override_the_config_in_either_order(cli, tmp_path, flag_first):
    (tmp_path / "c.yaml").write_text("\ufeffmethod: drum\nrank: 3\nepochs: 1\nlearning-rate: 1e-2\n", encoding="utf-8")
    options = [["--rank", "1"], ["--config", tmp_path / "c.yaml"]][:: 1 if flag_first else -1]
    (record,) = cli.json("learn", "academic", "--out", tmp_path / "m", *options[0], *options[1])
    assert (record["method"], record["settings"]["rank"], record["settings"]["learning_rate"]) == ("drum", 1, 0.01)
    assert (
        record.keys() >= {"backend", "device", "train_queries", "train_seconds", "loss", "valid"}
        and record["test"].keys() >= METRICS
    )


@pytest.mark.parametrize("method", ["plain-rules", "signed-drum"])
def test_labels_show_everywhere_and_serve_in_queries(cli, trees, tmp_path, method):
    data = write_triples(tmp_path / "facts.tsv", named(trees, "train"))
    labels = [(name, f"<{name.upper()}>\x1b") for name in trees.entities.names] + [("aunt", "Tante")]
    names = write_triples(tmp_path / "names.tsv", labels)
    settings = ["--method", method, "--epochs", "1", "--length", "2", "--rank", "8", "--relation", "Tante"]
    cli("learn", data, "--names", names, "--out", tmp_path / "m", *settings)
    head, _, tail = next(fact for fact in named(trees, "train") if fact[1] == "aunt")
    query = ["--head", f"<{head.upper()}>\x1b", "--relation", "Tante"]
    for command in (
        ["rules"],
        ["predict", *query],
        ["explain", *query, "--tail", tail],
        ["score"],
        ["complete", "--out", tmp_path / "n.tsv", "--top", "3"],
    ):
        out = cli(command[0], tmp_path / "m", *command[1:])
        assert "Tante(" in out and ">\\x1b" in out and "aunt" not in out and "\x1b" not in out
    assert "Tante" in cli("evaluate", tmp_path / "m")
    if method == "signed-drum":
        assert "Tante" in cli("rules", tmp_path / "m", "--patterns")
    else:
        assert "Only signed-drum has patterns" in cli.refused("rules", tmp_path / "m", "--patterns")
    assert cli.json("predict", tmp_path / "m", *query)[0]["head"] == head


def test_bad_input_gets_one_message_and_loses_nothing(cli, folder, tmp_path):
    facts = write_triples(tmp_path / "facts.tsv", [("ann", "aunt", "?"), ("ann", "aunt", "ann")])
    before = facts.read_text()
    assert "line 2: write ? for exactly one" in cli.refused("predict", folder, "--queries", facts)
    assert "Did you mean 'ann'" in cli.refused("predict", folder, "--head", "annn", "--relation", "aunt")
    assert "two of head, relation and tail" in cli.refused("predict", folder, "--head", "ann")
    assert "top must be all or" in cli.refused("rules", folder, "--top", "0")
    assert "not a model folder" in cli.refused("evaluate", tmp_path)
    assert "Did you mean 'academic'" in cli.refused("learn", "acadmic", "--out", tmp_path / "m")
    assert "--rnak" in cli.refused("learn", "academic", "--out", tmp_path / "m", "--rnak", "2")
    assert "left alone" in cli.refused("learn", "academic", "--out", tmp_path) and "Read" not in cli.remarks
    assert "left alone" in cli.refused("complete", folder, "--out", facts)
    assert "Cannot write" in cli.refused("complete", folder, "--out", tmp_path / "no" / "new.tsv")
    assert facts.read_text() == before and not (tmp_path / "m").exists()


def test_scripts_take_data(capsys):
    assert train("drum", "acadLine", ["--data", "family-trees:40", "--epochs", "1", "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record["backend"] == "sparse" and record["loss"] > 0


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_the_shipped_configs_are_valid(path):
    assert Settings.parse(with_config(path, {})).method in path.name
