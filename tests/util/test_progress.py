"""Progress on a fake clock, with standard error as a terminal, a notebook and a pipe."""

import gzip
import io
import logging
import re
import sys
from functools import partial
from types import SimpleNamespace

import pytest

from nsrules.data.formats import text as source
from nsrules.kernels.clauses import ties
from nsrules.util import progress
from nsrules.util.compile_progress import CompileListener
from nsrules.util.progress import Progress, log


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


def last_line(stream):
    """What is left on the screen's last line, over which each carriage return has written."""
    line = ""
    for text in stream.getvalue().split("\n")[-1].split("\r"):
        line = text + line[len(text) :]
    return line.strip()


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(progress, "now", lambda: clock.seconds)
    return clock


def as_stderr(stream, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream)
    return stream


@pytest.mark.parametrize("kind", [Terminal, Notebook])
def test_a_bar_shows_the_time_left_and_goes_at_the_end(kind, clock, monkeypatch):
    screen = as_stderr(kind(), monkeypatch)
    job = Progress("Sorting", 8)
    job.advance()
    assert screen.getvalue() == ""  # the job may still turn out to be quick
    clock.seconds = 10
    job.advance()
    assert last_line(screen).startswith("Sorting:  25%|")
    assert last_line(screen).endswith("| 2 of 8, about 30 s left")
    clock.seconds = 600
    job.advance(4)
    assert last_line(screen).endswith("| 6 of 8, about 3 min left")
    job.advance(2)
    assert last_line(screen) == ""


def test_a_log_message_or_a_dropped_job_clears_the_line(clock, monkeypatch):
    screen = as_stderr(Terminal(), monkeypatch)
    job = Progress("Sorting", 8)
    clock.seconds = 10
    job.advance()
    log.warning("Look")
    assert last_line(screen) == ""
    clock.seconds = 11
    job.advance()
    assert "2 of 8" in last_line(screen)
    del job
    assert last_line(screen) == ""


def test_a_pipe_gets_plain_lines_and_a_time_limit_bounds_the_time_left(clock, monkeypatch, caplog):
    pipe = as_stderr(io.StringIO(), monkeypatch)
    caplog.set_level(logging.INFO, "nsrules")
    job = Progress("Steps", 1000, seconds=20)
    for second in range(1, 12):
        clock.seconds = second
        job.advance()
    assert caplog.messages == ["Steps: 5 so far, about 15 s left", "Steps: 10 so far, about 10 s left"]
    assert pipe.getvalue() == ""


def test_a_silenced_logger_silences_the_bar(clock, monkeypatch, caplog):
    screen = as_stderr(Terminal(), monkeypatch)
    caplog.set_level(logging.WARNING, "nsrules")
    job = Progress("Sorting", 8)
    clock.seconds = 10
    job.advance()
    assert screen.getvalue() == ""


def test_compiling_advances_with_each_callee_and_ignores_other_packages(clock, monkeypatch):
    def compiling(function):
        return SimpleNamespace(data={"dispatcher": SimpleNamespace(py_func=function)})

    screen = as_stderr(Terminal(), monkeypatch)
    listener = CompileListener()
    listener.on_start(compiling(last_line))
    assert screen.getvalue() == ""
    listener.on_start(compiling(ties.move_down))
    assert last_line(screen).startswith("Compiling kernel 1:   0%|")
    listener.on_start(compiling(ties.is_settled))
    clock.seconds = 2
    listener.on_end(compiling(ties.is_settled))
    assert last_line(screen).endswith(" s left")
    listener.on_end(compiling(ties.move_down))
    assert last_line(screen) == ""


def test_a_job_without_a_known_end_shows_its_count_alone(clock, monkeypatch):
    screen = as_stderr(Terminal(), monkeypatch)
    job = Progress("Reading facts")
    clock.seconds = 10
    job.advance(1200)
    assert last_line(screen) == "Reading facts: 1,200 so far"


@pytest.mark.parametrize(
    "name, stored", [("facts.tsv", bytes), ("facts.tsv.gz", partial(gzip.compress, compresslevel=0))]
)
def test_reading_a_file_shows_the_time_left(name, stored, clock, tmp_path, monkeypatch):
    screen = as_stderr(Terminal(), monkeypatch)
    monkeypatch.setattr(source, "_CHUNK", 2**19)  # a compressed file is read so far ahead
    (tmp_path / name).write_bytes(stored((b"x" * 99 + b"\n") * 40_000))
    lines = source.lines(tmp_path / name)
    next(lines)
    clock.seconds = 10
    for _ in range(source._LINES_PER_REPORT):
        next(lines)
    assert re.search(rf"Reading {name}.* \d of 4 MB, about \d+ s left", last_line(screen))
