"""What the commands do with files that are already there, and with Ctrl-C."""

import signal
from dataclasses import replace

import pytest
from helpers import write_triples

import nsrules
import nsrules.learning
from nsrules import storage
from nsrules.cli import main
from nsrules.learners import default
from nsrules.learners.plain_rules.fit import all_relations
from nsrules.model import Model
from nsrules.training.trainer import Trainer
from nsrules.training.validation import Validation


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("suffix", [".tsv", ".csv", ".jsonl", ".nt", ".parquet", ".html"])
def test_a_command_replaces_only_its_own_untouched_file(cli, tmp_path, suffix):
    rules, out = tmp_path / "rules.txt", tmp_path / f"new{suffix}"
    rules.write_text("3\t2\t0.67\tknows(X,Y) <= knows(Y,X)")
    facts = write_triples(tmp_path / "facts.tsv", [("al", "knows", "bo"), ("bo", "knows", "al"), ("al", "knows", "cy")])
    command = ["report" if suffix == ".html" else "complete", rules, "--data", facts, "--out", out]
    cli(*command)
    written = out.read_bytes()
    assert b"knows" in written
    cli(*command)
    out.write_bytes(written + b"reviewed")
    assert "has changed" in cli.refused(*command) and out.read_bytes().endswith(b"reviewed")
    cli(*command, "--force")
    assert out.read_bytes() == written


@pytest.mark.parametrize(
    "command, name",
    [("complete", "new.tsv"), ("report", "page.html"), ("split", "folder"), ("learn", "folder")],
)
def test_a_bad_out_is_refused_before_anything_is_read(cli, tmp_path, command, name):
    (tmp_path / "folder").mkdir()
    for path in ("new.tsv", "page.html", "folder/notes.txt"):
        (tmp_path / path).write_text("plausibility")
    assert "--force" in cli.refused(command, "no-such-input", "--out", tmp_path / name)
    assert "Cannot write" in cli.refused(command, "no-such-input", "--out", tmp_path / "new.tsv" / name, "--force")
    assert "no-such-input" in cli.refused(command, "no-such-input", "--out", tmp_path / name, "--force")


@pytest.fixture
def learning(learned, monkeypatch):
    """Make `learn` return at once, with a DRUM model whose record has these changes."""
    finished = learned("drum").contents

    def returning(then=lambda: None, **changes):
        def learn(data, checkpoint, **options):
            checkpoint.write_text("state")
            then()
            return Model(replace(finished, record={**finished.record, **changes}))

        monkeypatch.setattr(nsrules, "learn", learn)

    return returning


def learn_into(out, capsys, *options):
    capsys.readouterr()
    status = main(["learn", "academic", "--out", str(out), "--json", *options])
    return status, capsys.readouterr().err


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def test_an_interrupted_run_replaces_neither_a_model_nor_an_earlier_interrupted_result(learning, folder, capsys):
    before = contents(folder)
    learning(interrupted=True)
    for name in ("model.interrupted", "model.interrupted-2"):
        status, remarks = learn_into(folder, capsys, "--force")
        assert status == 130 and f"is in {folder.with_name(name)}." in remarks and "--resume" in remarks
        assert nsrules.load(folder.with_name(name)).method == "drum"
    assert contents(folder) == before


def test_where_there_is_no_model_ctrl_c_saves_the_best_so_far_and_resume_replaces_it(learning, tmp_path, capsys):
    learning(interrupted=True)
    assert learn_into(tmp_path / "m", capsys)[0] == 0
    assert nsrules.load(tmp_path / "m").record["interrupted"] and (tmp_path / "m.checkpoint").exists()
    learning()
    assert learn_into(tmp_path / "m", capsys, "--resume")[0] == 0
    assert not nsrules.load(tmp_path / "m").record["interrupted"] and list(tmp_path.iterdir()) == [tmp_path / "m"]


def test_ctrl_c_that_ends_the_run_at_once_saves_nothing(learning, folder, capsys):
    before = contents(folder)
    learning(then=ctrl_c)
    status, remarks = learn_into(folder, capsys)
    assert status == 130 and "No model was saved" in remarks and contents(folder) == before


@pytest.mark.parametrize(
    "owner, moment, options, is_kept",
    [
        (Trainer, "train", ["--method", "drum"], False),
        (Validation, "final_metrics", ["--method", "drum"], True),
        (all_relations, "fit_size_path", ["--length", "2", "--rank", "2"], True),
        (default, "choose_rules", ["--length", "2", "--rank", "2"], True),
        (nsrules.learning, "_relations_without_rules", ["--method", "anyburl"], True),
    ],
    ids=[
        "before the first step",
        "measuring",
        "fitting plain rules",
        "choosing plain rules",
        "checking for relations without rules",
    ],
)
def test_ctrl_c_at_any_moment_leaves_the_earlier_model(folder, capsys, monkeypatch, owner, moment, options, is_kept):
    before, real = contents(folder), getattr(owner, moment)

    def interrupted_once(*arguments, **options):
        monkeypatch.setattr(owner, moment, real)
        ctrl_c()
        return real(*arguments, **options)

    monkeypatch.setattr(owner, moment, interrupted_once)
    status, remarks = learn_into(folder, capsys, "--epochs", "1", *options)
    assert status == 130 and contents(folder) == before
    beside = folder.with_name("model.interrupted")
    if is_kept:
        assert f"The model so far is in {beside}." in remarks and nsrules.load(beside).record["interrupted"]
    else:
        assert "No model was saved" in remarks and not beside.exists()


def test_ctrl_c_while_saving_keeps_both_models(learning, folder, capsys, monkeypatch):
    before, save = contents(folder), storage.save

    def interrupted_once(*arguments, **options):
        monkeypatch.setattr(storage, "save", save)
        ctrl_c()

    learning()
    monkeypatch.setattr(storage, "save", interrupted_once)
    assert learn_into(folder, capsys)[0] == 130
    assert contents(folder) == before and nsrules.load(folder.with_name("model.interrupted")).method == "drum"


def test_a_folder_that_fills_up_during_the_run_costs_neither_its_files_nor_the_model(learning, tmp_path, capsys):
    (tmp_path / "m").mkdir()
    learning(then=lambda: (tmp_path / "m" / "model.json").write_text("mine"))
    status, remarks = learn_into(tmp_path / "m", capsys)
    assert status == 2 and "m.new" in remarks
    assert contents(tmp_path / "m") == {"model.json": b"mine"} and nsrules.load(tmp_path / "m.new").method == "drum"


def test_saving_an_interrupted_model_from_python_says_where_it_went(learned, folder):
    finished = learned("drum").contents
    model = Model(replace(finished, record={**finished.record, "interrupted": True}))
    saved = model.save(folder, force=True)
    assert saved == folder.with_name("model.interrupted") and nsrules.load(folder).method == "signed-drum"
    assert nsrules.load(saved).save(folder) == folder  # to open it and save it again is a deliberate choice
    assert nsrules.load(folder).method == "drum"
