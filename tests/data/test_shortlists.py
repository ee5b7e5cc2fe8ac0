"""The files of `complete`, after a reviewer has worked on them."""

import pandas
import pytest
from helpers import named

from nsrules import InputError, load_data
from nsrules.commands.complete import NewFact
from nsrules.commands.new_facts_file import write_new_facts
from nsrules.data import Dataset
from nsrules.data.loading import load_changes

TRIPLES = [("ann", "r", "-5"), ("bo", "r", "cy"), ("cy", "r", "ann")]
OWN = Dataset.from_splits({"train": [("ann", "r", "bo")]})


@pytest.fixture(params=[load_data, lambda data, **options: load_changes(data, OWN, **options)], ids=["learn", "update"])
def load(request):
    return request.param


def written(path, triples=TRIPLES):
    facts = [
        NewFact(*triple, 1.0, row % 2, row % 2 == 0, "rule", [triple], [], triple, ("fact", "evidence"))
        for row, triple in enumerate(triples)
    ]
    write_new_facts(facts, path, labelled=True, force=False)
    return path


def reviewed(folder, column, marks, triples=TRIPLES):
    """A shortlist with one more column, and its header in other letter case."""
    path = written(folder / "list.csv", triples)
    header, *lines = path.read_text().splitlines()
    rows = [f"{line},{mark}" for line, mark in zip(lines, marks, strict=True)]
    path.write_text("\n".join([f"{header.title()},{column}", *rows]), encoding="utf-8")
    return path


def outcome(data):
    """A letter for each triple: T for a fact, F for a negative, and - for one that was left out."""
    facts = named(data, "train")
    false = data.false_triples.get("train_negatives", [])
    return "".join("T" if triple in facts else "F" if triple in false else "-" for triple in TRIPLES)


@pytest.mark.parametrize("ending", ["csv", "tsv", "jsonl", "parquet"])
def test_every_row_of_an_unmarked_shortlist_is_a_fact(load, tmp_path, ending):
    assert outcome(load(written(tmp_path / f"list.{ending}"))) == "TTT"


@pytest.mark.parametrize(
    "column, marks, expected",
    [
        ("True", ["yes", "no", ""], "TF-"),
        ("status", ["Accept", "reject", "?"], "TF-"),
        ("verdict", ["1", "", "0"], "T-F"),
        ("rejected", ["", "yes", "?"], "TF-"),
        ("wrong", ["ok", "wrong", "no"], "TFT"),
        ("notes", ["", "", ""], "TTT"),
    ],
)
def test_a_column_that_is_understood_decides(load, tmp_path, column, marks, expected):
    assert outcome(load(reviewed(tmp_path, column, marks))) == expected


@pytest.mark.parametrize(
    "column, marks, expected",
    [
        ("keep", ["x", "", "X"], "T-T"),
        ("true", ["x", "", ""], "T--"),
        ("wrong", ["x", "", ""], "FTT"),
        ("decision", ["accept", "reject", ""], "TF-"),
        ("rating", ["1", "0", "0"], "TFF"),
        ("score (mine)", ["1", "0", "0"], "TFF"),
    ],
)
def test_any_other_filled_column_is_refused_until_it_is_named(load, tmp_path, column, marks, expected):
    path = reviewed(tmp_path, column, marks)
    with pytest.raises(InputError, match="is not known.*--columns .*Head,Relation,Tail,none") as refusal:
        load(path, columns="head,relation,tail")
    assert f"Head,Relation,Tail,{column}" in str(refusal.value)
    assert outcome(load(path, columns=f"head,relation,tail,{column}")) == expected
    assert outcome(load(path, columns="head,relation,tail,none")) == "TTT"


def test_a_cross_beside_a_yes_is_no_tick(load, tmp_path):
    with pytest.raises(InputError, match="line 3: .*holds 'x'"):
        load(reviewed(tmp_path, "mine", ["yes", "x", ""]), columns="head,relation,tail,mine")


def test_a_long_column_of_free_text_is_refused(load, tmp_path):
    triples = [(f"e{row}", "r", "ann") for row in range(600)]
    with pytest.raises(InputError, match="'notes' is not known"):
        load(reviewed(tmp_path, "notes", ["not so"] * 600, triples))


def test_a_shortlist_that_nobody_has_marked_yet_adds_nothing(tmp_path):
    assert outcome(load_changes(reviewed(tmp_path, "true", ["", "", ""]), OWN)) == "---"


def test_the_index_of_a_data_frame_is_no_review(load, tmp_path):
    frame = pandas.read_parquet(written(tmp_path / "list.parquet"))
    frame.to_csv(tmp_path / "indexed.csv")
    assert outcome(load(tmp_path / "indexed.csv")) == "TTT"
    assert outcome(load(frame.assign(true=[True, False, None]))) == "TF-"
    frame.set_axis([1, 0, 1]).to_csv(tmp_path / "marked.csv")
    with pytest.raises(InputError, match="'1' is not known"):
        load(tmp_path / "marked.csv")


@pytest.mark.parametrize("tick", ["x", "yes"])
def test_a_list_that_was_cut_down_to_the_triples_and_a_column_of_ticks(load, tmp_path, tick):
    rows = [",".join([*triple, mark]) for triple, mark in zip(TRIPLES, [tick, "", tick], strict=True)]
    (tmp_path / "cut.csv").write_text("\n".join(["head,relation,tail,wanted", *rows]))
    with pytest.raises(InputError, match="--columns head,relation,tail,wanted"):
        load(tmp_path / "cut.csv")
    assert named(load(tmp_path / "cut.csv", columns="head,relation,tail,wanted"), "train") == TRIPLES[::2]
