import errno
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from conftest import METHODS

import nsrules
from nsrules import InputError, storage

SAVED = Path(__file__).parent / "saved"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_saved_model_is_the_same_model(model, tmp_path):
    model.save(tmp_path / "deep" / "model")
    loaded = nsrules.load(tmp_path / "deep" / "model")
    assert loaded.evaluate() == model.evaluate() and loaded.rules("wife") == model.rules("wife")
    assert loaded.settings == model.settings
    assert {path.suffix for path in (tmp_path / "deep" / "model").iterdir()} == {".json", ".safetensors"}


@pytest.mark.parametrize("name", [*(f"1/{method}" for method in METHODS), "2/signed-drum"])
def test_folders_of_every_released_format_open_whole(name):
    model = nsrules.load(SAVED / name)
    assert model.evaluate().mrr == pytest.approx(model.record["test"]["mrr"]) and model.rules()


def test_only_a_model_is_replaced_and_the_users_files_in_it_stay(learned, folder, tmp_path):
    (folder / "notes.txt").write_text("mine")
    learned("drum").save(folder)
    assert nsrules.load(folder).method == "drum" and not (folder / "rulebook.json").exists()
    assert (folder / "notes.txt").read_text() == "mine" and list(tmp_path.iterdir()) == [folder]

    (folder / "model.json").write_text('{"format": "another program"}')
    before = contents(folder)
    for path in (folder, folder / "notes.txt"):
        with pytest.raises(InputError, match="left alone"):
            learned("drum").save(path)
    assert contents(folder) == before


@pytest.mark.parametrize("failing, after", [("fsync", 2), ("rename", 0), ("rename", 1)])
def test_a_failed_save_leaves_the_earlier_model_whole(learned, folder, monkeypatch, failing, after):
    before, real, calls = contents(folder), getattr(os, failing), []

    def full_disk(*arguments):
        calls.append(arguments)
        if len(calls) == after + 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    model = learned("drum")
    monkeypatch.setattr(os, failing, full_disk)
    with pytest.raises(InputError, match="No space left"):
        model.save(folder)
    assert contents(folder) == before and list(folder.parent.iterdir()) == [folder]


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(path.read_bytes()[:-9]), Path.unlink])
def test_a_damaged_file_is_named(model, tmp_path, damage):
    model.save(tmp_path)
    for name, content in contents(tmp_path).items():
        if name != "settings.json":  # a copy for the user
            damage(tmp_path / name)
            with pytest.raises(InputError, match=name):
                nsrules.load(tmp_path)
            (tmp_path / name).write_bytes(content)


def test_rules_with_ids_outside_the_graph_never_reach_a_kernel(learned, tmp_path):
    contents = learned("anyburl").contents
    rows = contents.predictor.rows.copy()
    rows[0, 0] = 10**6
    storage.save(replace(contents, predictor=replace(contents.predictor, rows=rows)), tmp_path)
    with pytest.raises(InputError, match="damaged: a rule names"):
        nsrules.load(tmp_path)


def test_a_later_format_is_refused(folder):
    (folder / "model.json").write_text((folder / "model.json").read_text().replace('"version": 1', '"version": 9'))
    with pytest.raises(InputError, match="version 9.*Upgrade"):
        nsrules.load(folder)


def test_answering_imports_no_torch(folder):
    script = f"import sys, nsrules; nsrules.load({str(folder)!r}).predict('ann', 'aunt'); print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"
