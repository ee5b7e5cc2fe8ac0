"""The tutorial's commands run as they are printed, and print what it shows."""

import re
import shlex
from pathlib import Path

PAGE = (Path(__file__).parents[1] / "docs/user/tutorial.md").read_text(encoding="utf-8")


def words_of(line):
    """Leave out what may differ from one machine to the next: figures, and the spaces that align them."""
    return re.sub(r"(?<!\S)[-+]?[\d.,]+%?(?!\S)", "", line).split()


def test_the_tutorial(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in re.findall(r"as `([\w.]+)`:\n\n```\w+\n(.*?)```", PAGE, re.DOTALL):
        Path(name).write_text(content, encoding="utf-8")
    sessions = re.findall(r"```console\n\$ nsrules (.*?)```", PAGE, re.DOTALL)
    assert len(sessions) == 9

    mrr = []
    for session in sessions:
        command, *shown = session.replace("\\\n", "").splitlines()
        printed = cli(*shlex.split(command))
        lines = [words_of(line) for line in printed.splitlines()]
        assert [line for line in shown if words_of(line) not in lines] == [], printed
        mrr += [(float(was), float(now)) for was, now in re.findall(r"MRR was ([\d.]+) and is ([\d.]+)", printed)]
    (learned, struck), (_, mended) = mrr
    assert struck < learned - 0.05 and mended > learned - 0.03
