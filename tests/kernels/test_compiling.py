"""The kernel cache is invalidated when the source changes, and kernels also run without it."""

import importlib
import sys

import numba
import pytest

from nsrules.kernels.runtime import compiling, dispatching

CALLER = """
from nsrules.kernels.runtime.compiling import kernel
from toy_callee import number

@kernel
def answer():
    return number()
"""
CALLEE = """
from nsrules.kernels.runtime.compiling import helper

@helper
def number():
    return {}
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Give a toy kernel a callee in another file, and import both afresh, as a new process would."""
    (tmp_path / "toy_caller.py").write_text(CALLER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(compiling, "_FOLDER", tmp_path)

    def forget():
        compiling._source_digest.cache_clear()
        dispatching.warn_that_nothing_is_cached.cache_clear()
        sys.modules.pop("toy_caller", None)
        sys.modules.pop("toy_callee", None)

    def start_with(number):
        (tmp_path / "toy_callee.py").write_text(CALLEE.format(number))
        forget()
        importlib.invalidate_caches()
        return importlib.import_module("toy_caller").answer

    yield start_with
    forget()


@pytest.mark.parametrize("is_other_release", [False, True])
def test_an_edit_to_a_callee_in_another_file_is_compiled(start, monkeypatch, is_other_release):
    if is_other_release:  # which may lack the private classes
        monkeypatch.setattr(numba, "__version__", "1.0.0")
        monkeypatch.setitem(sys.modules, "nsrules.kernels.runtime.quick_cache", None)
    assert start(1)() == 1
    unchanged = start(1)
    assert unchanged() == 1
    assert unchanged.dispatcher.stats.cache_hits
    assert start(2)() == 2


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the home's cache does not follow XDG_CACHE_HOME")
def test_kernels_run_where_nothing_can_be_written(start, tmp_path, monkeypatch, caplog):
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # no folder can be made in a file, even by root
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocked / "home"))
    monkeypatch.setattr(dispatching.logging.getLogger("nsrules"), "handlers", [caplog.handler])
    monkeypatch.setattr(dispatching.logging.getLogger("nsrules"), "propagate", False)

    answer = start(3)
    assert answer() == 3
    assert importlib.reload(sys.modules["toy_caller"]).answer() == 3  # a second kernel must not repeat the message
    assert answer.dispatcher.stats.cache_path is None
    (message,) = caplog.messages
    assert "NUMBA_CACHE_DIR" in message
