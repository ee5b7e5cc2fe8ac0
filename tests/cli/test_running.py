"""Whatever stops a command gets one message."""

import errno
import sys
from pathlib import Path

import pytest
import torch
from helpers import named, write_triples

from nsrules.cli import main
from nsrules.cli.running import guarded
from nsrules.data import family_trees


def raising(error):
    def run():
        raise error

    return run


@pytest.mark.parametrize(
    "run, message",
    [
        (lambda: bytearray(2**60), "Out of memory"),
        (lambda: torch.empty(2**60, dtype=torch.uint8), "Out of memory"),
        (raising(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")), "Out of memory"),
        (raising(OSError(errno.ENOMEM, "Cannot allocate memory")), "Out of memory"),
        (raising(PermissionError(errno.EACCES, "Permission denied", "data")), "Cannot open data: Permission denied."),
    ],
)
def test_one_message(capsys, run, message):
    assert guarded(run) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"nsrules: {message}")


def test_a_bug_keeps_its_traceback():
    with pytest.raises(RuntimeError, match="shapes"):
        guarded(raising(RuntimeError("the shapes differ")))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no device that is always full")
@pytest.mark.parametrize("arguments", [["--help"], ["inspect", "academic"], ["inspect", "academic", "--json"]])
def test_a_full_standard_output(capsys, monkeypatch, arguments):
    with Path("/dev/full").open("w") as full:  # closing it flushes it, as Python does on exit
        monkeypatch.setattr(sys, "stdout", full)
        assert main(arguments) == 2
    assert capsys.readouterr().err == "nsrules: Cannot write to standard output: No space left on device.\n"


@pytest.mark.parametrize(
    "method, options",
    [("plain-rules", ["--rank", "4"]), ("signed-drum", ["--json", "--rank", "4"]), ("drum", []), ("anyburl", [])],
)
def test_learn_names_the_relations_that_have_no_rule(cli, tmp_path, method, options):
    facts = named(family_trees(40), "train")
    facts += [(f"car {i}", "plate", f"number {i}") for i in range(80)]
    facts += [(f"pet {i}", "chip", f"code {i}") for i in range(5)]
    data = write_triples(tmp_path / "facts.tsv", facts)
    relations = ["--relation", "plate", "--relation", "chip", "--relation", "son"]
    cli(
        "learn",
        data,
        "--out",
        tmp_path / "m",
        "--method",
        method,
        "--epochs",
        "3",
        "--length",
        "2",
        *relations,
        *options,
    )
    assert "Found no rule for 2 relations: chip, plate. " in cli.remarks and "--length" in cli.remarks
    assert "no rules at all" not in cli.remarks
