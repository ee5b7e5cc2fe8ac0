"""Output appears whole or not at all, and replaces only what was written before and has not changed."""

import errno
import os

import pytest

from nsrules import InputError
from nsrules.util.files import atomic_folder, output_file, output_folder


def write_file(path, text, force=False):
    with output_file(path, [".tsv"], force) as partial:
        partial.write_text(text)


def write_folder(path, files, force=False):
    with output_folder(path, force) as folder:
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_an_untouched_result_is_replaced_and_keeps_its_permissions(tmp_path):
    write_file(tmp_path / "new.tsv", "first")
    (tmp_path / "new.tsv").chmod(0o600)
    write_file(tmp_path / "new.tsv", "second")
    assert (tmp_path / "new.tsv").read_text() == "second"
    assert (tmp_path / "new.tsv").stat().st_mode & 0o777 == 0o600
    assert contents(tmp_path).keys() == {"new.tsv", ".new.tsv.nsrules"}


@pytest.mark.parametrize("written_before, message", [(True, "has changed"), (False, "not known to be")])
def test_any_other_file_is_replaced_only_by_force(tmp_path, written_before, message):
    path = tmp_path / "new.tsv"
    if written_before:
        write_file(path, "ours")
    path.write_text("mine")
    with pytest.raises(InputError, match=f"{message}.*--force"):
        write_file(path, "next")
    assert path.read_text() == "mine"
    write_file(path, "forced", force=True)
    write_file(path, "next")
    assert path.read_text() == "next"


@pytest.mark.parametrize("record", ["", "[1]", "7"])
def test_a_damaged_record_vouches_for_nothing(tmp_path, record):
    write_file(tmp_path / "new.tsv", "ours")
    (tmp_path / ".new.tsv.nsrules").write_text(record)
    with pytest.raises(InputError, match="left alone"):
        write_file(tmp_path / "new.tsv", "next")


def test_an_edit_during_the_work_is_kept_and_so_is_the_result(tmp_path):
    path = tmp_path / "new.tsv"
    write_file(path, "ours")
    with (
        pytest.raises(InputError, match=r"result is in .*new\.new\.tsv"),
        output_file(path, [".tsv"], False) as partial,
    ):
        partial.write_text("next")
        path.write_text("mine")
    assert (path.read_text(), (tmp_path / "new.new.tsv").read_text()) == ("mine", "next")


@pytest.mark.parametrize(
    "error, raised", [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), InputError)]
)
def test_work_that_fails_leaves_everything_as_it_was(tmp_path, error, raised):
    write_file(tmp_path / "new.tsv", "ours")
    before = contents(tmp_path)
    with pytest.raises(raised), output_file(tmp_path / "new.tsv", [".tsv"], False) as partial:
        partial.write_text("half")
        raise error
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["missing/new.tsv", "folder.tsv", "file/new.tsv", "x" * 250 + ".tsv"])
def test_an_unwritable_file_is_refused_before_the_work_even_with_force(tmp_path, name):
    (tmp_path / "folder.tsv").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write"), output_file(tmp_path / name, [".tsv"], True):
        pytest.fail("the work began")


def test_a_folder_replaces_all_of_its_earlier_self_and_none_of_the_users_files(tmp_path):
    folder = tmp_path / "split"
    write_folder(folder, {"train.txt": "1", "inner/train.txt": "1"})
    write_folder(folder, {"train.parquet": "2", "inner/train.parquet": "2"})
    assert contents(folder) == {"train.parquet": "2", "inner/train.parquet": "2"}

    (folder / "inner" / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="inner/notes.txt.*--force"):
        write_folder(folder, {"train.txt": "3"})
    write_folder(folder, {"train.txt": "3"}, force=True)
    assert contents(folder) == {"train.txt": "3", "inner/notes.txt": "mine"}
    assert {path.name for path in tmp_path.iterdir()} == {"split", ".split.nsrules"}


@pytest.mark.parametrize("after_renames", [1, 2])
def test_ctrl_c_in_the_middle_of_a_swap_undoes_it(tmp_path, monkeypatch, after_renames):
    write_folder(tmp_path / "split", {"train.txt": "old"})
    before = contents(tmp_path)
    rename, calls = os.rename, []

    def rename_then_interrupt(source, target):
        rename(source, target)
        calls.append(source)
        if len(calls) == after_renames:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "rename", rename_then_interrupt)
    with pytest.raises(KeyboardInterrupt), atomic_folder(tmp_path / "split") as new:
        (new / "train.txt").write_text("new")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", [".DS_Store", "inner/Thumbs.db", "Desktop.ini", "._train.txt"])
def test_a_system_file_is_no_change_to_a_folder(tmp_path, name):
    write_folder(tmp_path / "split", {"train.txt": "1", "inner/train.txt": "1"})
    (tmp_path / "split" / name).write_text("icons")
    write_folder(tmp_path / "split", {"train.txt": "2"})
    assert contents(tmp_path / "split") == {"train.txt": "2", name: "icons"}
