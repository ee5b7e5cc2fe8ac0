import errno
import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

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


@pytest.mark.parametrize("name", sorted(path.relative_to(SAVED).as_posix() for path in SAVED.glob("*/*")))
def test_folders_of_every_released_format_open_whole(name):
    model = nsrules.load(SAVED / name)
    assert model.evaluate().mrr == pytest.approx(model.record["test"]["mrr"]) and model.rules()
    assert not model.contents.edited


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


def edit(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


EDITS = {
    "rulebook.json": lambda path: edit(path, damping=0.25),
    "settings.json": lambda path: edit(path, epochs=99),
    "model.json": lambda path: edit(path, remark="checked by Ann"),
    "names.json": lambda path: edit(path, labels={"ann": "Ann"}),
    "weights.safetensors": lambda path: path.write_text("from another model"),
}


@pytest.mark.parametrize("name", EDITS)
def test_a_changed_or_foreign_file_is_replaced_only_by_force(learned, folder, name):
    EDITS[name](folder / name)
    before = contents(folder)
    for method in ("signed-drum", "drum"):
        with pytest.raises(InputError, match=f"has a {name} that.*--force"):
            learned(method).save(folder)
    assert contents(folder) == before
    learned("drum").save(folder, force=True)
    learned("signed-drum").save(folder)
    assert nsrules.load(folder).contents.predictor.damping == learned("signed-drum").contents.predictor.damping


def test_learn_refuses_an_edited_folder_before_it_reads_the_data(folder, cli):
    edit(folder / "rulebook.json", damping=0.25)
    assert "rulebook.json that has been changed" in cli.refused("learn", "no-such-file.tsv", "--out", folder)


@pytest.mark.parametrize("name", ["rulebook.json", "settings.json"])
def test_an_edited_model_may_be_saved_again_and_stays_protected(learned, folder, tmp_path, name):
    EDITS[name](folder / name)
    edited = json.loads((folder / name).read_text())
    model = nsrules.load(folder)
    for destination in (folder, folder, tmp_path / "copy"):
        model.save(destination)
        assert json.loads((destination / name).read_text()) == edited
        with pytest.raises(InputError, match=name):
            learned("signed-drum").save(destination)
    nsrules.load(folder).save(folder)
    with pytest.raises(InputError, match=name):
        storage.check_destination(folder)


def test_an_edit_made_after_loading_is_not_saved_over(folder):
    edit(folder / "rulebook.json", damping=0.25)
    model = nsrules.load(folder)
    edit(folder / "rulebook.json", damping=0.75)
    with pytest.raises(InputError, match="rulebook.json"):
        model.save(folder)
    assert nsrules.load(folder).contents.predictor.damping == 0.75


def test_a_manifest_cannot_name_files_outside_its_folder(learned, folder, tmp_path):
    (tmp_path / "outside.txt").write_text("mine")
    edit(folder / "model.json", sha256={"../outside.txt": hashlib.sha256(b"mine").hexdigest()})
    learned("drum").save(folder, force=True)
    assert (tmp_path / "outside.txt").read_text() == "mine"


@pytest.mark.parametrize("call, name", [("stat", "model.json"), ("open", "model.json"), ("open", "rulebook.json")])
def test_an_unreadable_folder_gets_one_message(folder, monkeypatch, call, name):
    real = getattr(Path, call)

    def deny(path, *arguments, **keywords):  # changing the mode would not stop a test that runs as root
        if path.name == name:
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return real(path, *arguments, **keywords)

    monkeypatch.setattr(Path, call, deny)
    with pytest.raises(InputError, match=f"Cannot read .*{name}: Permission denied"):
        nsrules.load(folder)


def test_rules_keep_the_entities_that_their_graph_lacks(tmp_path):
    (tmp_path / "rules.txt").write_text("10\t8\t0.8\tlikes(X,tea) <= knows(X,bob)\n")
    facts = [("ann", "knows", "bob"), ("bob", "likes", "ann")]
    folder = nsrules.load(tmp_path / "rules.txt", data=facts).save(tmp_path / "model")
    with_tea = [*facts, ("bob", "likes", "tea")]
    assert nsrules.load(folder).predict("ann", "likes", data=with_tea).answers[0].entity == "tea"

    # The first release kept them in names.json.
    edit(folder / "names.json", constants=json.loads((folder / "constants.json").read_text()))
    (folder / "constants.json").unlink()
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in contents(folder).items()}
    del checksums["model.json"]
    edit(folder / "model.json", sha256=checksums)
    assert nsrules.load(folder).predict("ann", "likes", data=with_tea).answers[0].entity == "tea"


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


@pytest.fixture
def plain(tmp_path, monkeypatch):
    """A folder of plain rules. Saving it fits no probabilities."""
    monkeypatch.setattr("nsrules.model.Calibration.fit_within", lambda *_: None)
    return shutil.copytree(SAVED / "3" / "plain-rules", tmp_path / "model")


def with_newcomer(model, name):
    data = model.contents.data
    return model.update(add_facts=[(name, data.relations[0], data.entities[0])])


def test_of_two_concurrent_updates_one_is_saved_and_the_other_is_told_to_run_again(plain, monkeypatch):
    both_have_checked = threading.Barrier(2)
    atomic_folder = storage.atomic_folder

    def after_waiting_for_the_other(*arguments, **keywords):
        with suppress(threading.BrokenBarrierError):
            both_have_checked.wait(timeout=0.3)
        return atomic_folder(*arguments, **keywords)

    monkeypatch.setattr(storage, "atomic_folder", after_waiting_for_the_other)
    with ThreadPoolExecutor(2) as pool:
        updated = {name: with_newcomer(nsrules.load(plain), name) for name in ("Al", "Bea")}
        saves = {name: pool.submit(model.save, plain) for name, model in updated.items()}
    (refused,) = (name for name, save in saves.items() if save.exception())
    message = str(saves[refused].exception())
    assert "Run the command again" in message and "force" not in message

    with_newcomer(nsrules.load(plain), refused).save(plain)
    assert {"Al", "Bea"} <= nsrules.load(plain).contents.data.entities.ids.keys()
    assert list(plain.parent.iterdir()) == [plain]


def test_an_update_does_not_replace_a_model_that_was_learned_meanwhile(plain):
    updated = with_newcomer(nsrules.load(plain), "Al")
    nsrules.load(SAVED / "1" / "drum").save(plain)
    with pytest.raises(InputError, match="has changed since it was loaded"):
        updated.save(plain)
    assert nsrules.load(plain).method == "drum"


def test_a_programs_own_saves_and_the_lock_file_of_a_killed_one_hinder_no_save(plain):
    plain.with_name(".model.nsrules-lock").touch()
    first = nsrules.load(plain)
    second = with_newcomer(first, "Al")
    for model in (first, second, second, with_newcomer(second, "Bea")):
        model.save(plain)
    assert len(nsrules.load(plain).record["updates"]) == 2 and list(plain.parent.iterdir()) == [plain]


def test_a_folder_that_is_replaced_while_it_is_read_is_read_again(plain, monkeypatch):
    updated = with_newcomer(nsrules.load(plain), "Al")
    read_files = storage._read_files

    def after_a_save(*arguments, **keywords):
        monkeypatch.setattr(storage, "_read_files", read_files)
        updated.save(plain)
        return read_files(*arguments, **keywords)

    monkeypatch.setattr(storage, "_read_files", after_a_save)
    assert "Al" in nsrules.load(plain).contents.data.entities.ids


def test_windows_line_ends_and_system_files_are_no_change(model, tmp_path):
    for name in (".DS_Store", "Thumbs.db", "desktop.ini", "._rules.json"):
        (tmp_path / name).write_bytes(b"\0")
    model.save(tmp_path)
    for path in tmp_path.glob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    loaded = nsrules.load(tmp_path)
    assert not loaded.contents.edited and loaded.contents.calibration.keys() == model.contents.calibration.keys()
    assert storage.check_destination(tmp_path) == tmp_path


@pytest.mark.parametrize("name", ["model.json", "rules.json", "names.json", "counts.json"])
def test_deeply_nested_json_is_refused(plain, name):
    nested = b"[" * 100_000 + b"]" * 100_000
    checksums = json.loads((plain / "model.json").read_text())["sha256"]
    edit(plain / "model.json", sha256={**checksums, name: hashlib.sha256(nested).hexdigest()})
    (plain / name).write_bytes(nested)
    with pytest.raises(InputError, match="model.json cannot be read|nested too deeply|damaged"):
        nsrules.load(plain)
    with pytest.raises(InputError, match="left alone"):
        storage.check_destination(plain)


@pytest.mark.parametrize(
    "test, key, right, wrong",
    [
        ({"of": "Y"}, "is", "Marianne", "Mariane"),
        ({"of": "Y"}, "is", "Marianne", "her label"),
        ({"of": "X", "has": {"forward": "wife"}}, "entity", "Marianne", "marianne"),
        ({"of": "X", "attribute": "city", "sign": "="}, "value", "Paris", "Pariss"),
    ],
)
def test_a_misspelt_constant_is_refused(plain, tmp_path, test, key, right, wrong):
    (tmp_path / "cities.csv").write_text(
        "name,city\n" + "".join(f"p{i},{'Paris' if i % 2 else 'Rome'}\n" for i in range(20))
    )
    model = with_newcomer(nsrules.load(plain), "Marianne")
    model.update(attributes=tmp_path / "cities.csv", names={"Marianne": "her label"}).save(plain)

    def load_with(constant):
        rule = {"gain": 1, "body": ["linked"], "tests": [{**test, key: constant}]}
        edit(plain / "rules.json", sections=[{"relation": "wife", "families": [{"weight": 1, "rules": [rule]}]}])
        return nsrules.load(plain)

    with pytest.raises(InputError, match=f"rules.json, section 'wife', family 1: .*Did you mean '{right}'"):
        load_with(wrong)
    # An update may remove an entity that a rule names, and the model must still open.
    gone = [("Marianne", model.contents.data.relations[0], model.contents.data.entities[1])]
    assert load_with(right).update(remove_facts=gone).changes.facts_removed == 1
    assert nsrules.load(load_with(right).update(remove_facts=gone).save(plain)).rule_count() == 1
