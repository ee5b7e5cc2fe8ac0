"""Time the commands that answer from a saved model, and the Python calls that do the same."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import nsrules
from bench.measuring import command_seconds, in_own_process, report

_LONG_SECONDS = 15


def _calls(model: nsrules.Model, scratch: Path) -> dict[str, tuple[list, Callable[[], object]]]:
    """Return each command's options, and its twin in Python."""
    data = model.contents.data
    head, relation, tail = data.known.named(data.test[0])
    query = ["--head", head, "--relation", relation]
    facts = scratch / "new.tsv"
    page = scratch / "report.html"
    return {
        "rules": ([], model.rules),
        "predict": (query, lambda: model.predict(head, relation)),
        "explain": ([*query, "--tail", tail], lambda: model.explain(head, relation, tail)),
        "evaluate": ([], model.evaluate),
        "complete": (["--out", facts], lambda: model.complete_to(facts)),
        "score": ([], lambda: model.score(top=10)),
        "report": (["--out", page], lambda: nsrules.write_report(model, page)),
        "audit": ([], model.audit),
    }


def _python_seconds(name: str, folder: Path, scratch: Path) -> float:
    _, call = _calls(nsrules.load(folder), scratch)[name]
    began = time.monotonic()
    call()
    return time.monotonic() - began


def time_commands(folder: Path) -> None:
    """Time each command, and then its twin once the model is loaded.

    A short command runs twice, in case the first run had kernels to compile.
    """
    with tempfile.TemporaryDirectory() as scratch:
        for name, (options, _) in _calls(nsrules.load(folder), Path(scratch)).items():
            seconds = command_seconds(name, folder, *options)
            if seconds < _LONG_SECONDS:
                seconds = command_seconds(name, folder, *options)
            in_python, _ = in_own_process(_python_seconds, name, folder, Path(scratch))
            report(f"{folder.name}: {name}", f"{seconds:.2f} s, and {in_python:.2f} s in Python")
