import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import dense, named, write_triples

import nsrules
from nsrules import InputError
from nsrules.data import family_trees
from nsrules.training import checkpoints

DATA = family_trees(100)


class Killed(BaseException):
    pass


def scores(model):
    graph = model.contents.data.graph
    return dense(model.contents.predictor.score(graph, nsrules.Queries.from_facts(graph, graph.facts[::5])))


def killed_after(writes, monkeypatch, **settings):
    write, count = checkpoints.Checkpoint._write, iter(range(writes + 1))

    def write_and_count(self):
        write(self)
        self._due = 0
        if next(count) == writes:
            raise Killed

    settings["checkpoint"].unlink(missing_ok=True)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(checkpoints.Checkpoint, "_write", write_and_count)
        nsrules.learn(DATA, **settings)


@pytest.mark.parametrize(
    "settings, kills",
    [
        ({"method": "signed-drum", "epochs": 3, "length": 2, "rank": 8}, [2, 5, 9, 16]),
        ({"method": "drum", "epochs": 2, "batch_size": 8, "controller": "table"}, [1, 2]),
        ({"method": "anyburl", "epochs": 4}, [2]),
        ({"method": "rnnlogic", "epochs": 2, "effort": 0.05, "length": 2}, [1, 2]),
    ],
    ids=lambda value: value["method"] if isinstance(value, dict) else "",
)
def test_a_resumed_run_ends_where_an_unbroken_one_would(settings, kills, tmp_path, monkeypatch):
    settings = {**settings, "device": "cpu", "measure": False}
    unbroken = nsrules.learn(DATA, **settings)
    for writes in kills:
        killed_after(writes, monkeypatch, checkpoint=tmp_path / "c", **settings)
        assert checkpoints.Checkpoint(tmp_path / "c")._read()["state"]["run"]
        resumed = nsrules.learn(DATA, checkpoint=tmp_path / "c", resume=True, **settings)
        assert np.array_equal(scores(resumed), scores(unbroken))
        assert (resumed.settings, resumed.record["train_queries"]) == (
            unbroken.settings,
            unbroken.record["train_queries"],
        )


def test_a_search_over_plans_resumes_in_the_plan_it_was_trying(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("nsrules.training.signed_drum.planning._FEWEST_STEPS", 20)
    monkeypatch.setattr("nsrules.training.signed_drum.planning._EPOCHS", 1)
    killed_after(45, monkeypatch, checkpoint=tmp_path / "c", rank=8)
    with caplog.at_level("INFO"):
        resumed = nsrules.learn(DATA, checkpoint=tmp_path / "c", resume=True, rank=8, threads=1)
    assert "Trying conditions" in caplog.text and "Trying dropout" not in caplog.text
    assert np.array_equal(scores(resumed), scores(nsrules.learn(DATA, rank=8)))


def test_resume_refuses_changed_data_changed_settings_and_damage(tmp_path, monkeypatch):
    options = {"checkpoint": tmp_path / "c", "epochs": 1}
    killed_after(1, monkeypatch, **options)
    with pytest.raises(InputError, match="data has changed"):
        nsrules.learn(family_trees(100, seed=1), resume=True, **options)
    with pytest.raises(InputError, match="other settings"):
        nsrules.learn(DATA, resume=True, seed=1, **options)
    (tmp_path / "c").write_bytes((tmp_path / "c").read_bytes()[:-5])
    with pytest.raises(InputError, match="damaged"):
        nsrules.learn(DATA, resume=True, **options)


def test_a_refused_run_neither_leaves_a_checkpoint_nor_spoils_one(tmp_path, monkeypatch):
    with pytest.raises(InputError):
        nsrules.learn(DATA, checkpoint=tmp_path / "c", controller="lsmt")
    assert not list(tmp_path.iterdir())
    killed_after(1, monkeypatch, checkpoint=tmp_path / "c", epochs=1)
    before = (tmp_path / "c").read_bytes()
    with pytest.raises(InputError):
        nsrules.learn(DATA, checkpoint=tmp_path / "c", controller="lsmt")
    assert (tmp_path / "c").read_bytes() == before


def test_ctrl_c_saves_the_best_so_far_and_keeps_the_checkpoint(tmp_path):
    data, checkpoint = write_triples(tmp_path / "facts.tsv", named(DATA, "train")), tmp_path / "m.checkpoint"
    command = [
        sys.executable,
        "-m",
        "nsrules",
        "learn",
        data,
        "--out",
        tmp_path / "m",
        "--method",
        "drum",
        "--epochs",
        "9999",
        "--json",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline and not (checkpoint.exists() and checkpoint.stat().st_size > 10_000):
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        remarks = process.communicate(timeout=60)[1]
    assert process.returncode == 0 and "--resume" in remarks and checkpoint.exists()
    assert nsrules.load(tmp_path / "m").record["interrupted"] and nsrules.load(tmp_path / "m").evaluate().mrr > 0.4
