"""Resuming a run that was killed or interrupted."""

import math

import numpy as np
import pytest
from training.training_helpers import Killed, all_scores, kill_after_checkpoints, press_ctrl_c

import nsrules
from nsrules import InputError
from nsrules.data import family_trees
from nsrules.neural import TableController
from nsrules.training.state_file import read_state

DATA = family_trees(100)


def killed_after(count, monkeypatch, **settings):
    settings["checkpoint"].unlink(missing_ok=True)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_after_checkpoints(patch, count)
        nsrules.learn(DATA, **settings)


@pytest.mark.parametrize(
    "settings, kills",
    [
        ({"method": "signed-drum", "epochs": 2, "length": 2, "rank": 8}, [2, 5, 9, 16]),
        ({"method": "drum", "epochs": 2, "batch_size": 8, "controller": "table"}, [1, 2]),
        ({"method": "anyburl", "epochs": 4}, [2]),
        ({"method": "rnnlogic", "epochs": 2, "effort": 0.01, "length": 2, "relation": ["aunt", "son"]}, [2]),
    ],
    ids=lambda value: value["method"] if isinstance(value, dict) else "",
)
def test_a_resumed_run_ends_where_an_unbroken_one_would(settings, kills, tmp_path, monkeypatch):
    settings = {**settings, "device": "cpu", "measure": False}
    unbroken = nsrules.learn(DATA, **settings)
    for writes in kills:
        killed_after(writes, monkeypatch, checkpoint=tmp_path / "c", **settings)
        assert read_state(tmp_path / "c")["state"]["stages"]
        resumed = nsrules.learn(DATA, checkpoint=tmp_path / "c", resume=True, **settings)
        assert np.array_equal(all_scores(resumed), all_scores(unbroken))
        assert (resumed.settings, resumed.record["train_queries"]) == (
            unbroken.settings,
            unbroken.record["train_queries"],
        )


def test_resume_refuses_changed_data_changed_settings_and_damage(tmp_path, monkeypatch):
    options = {"checkpoint": tmp_path / "c", "epochs": 1, "length": 2}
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


def test_a_round_that_ctrl_c_cut_short_is_not_written_and_the_run_resumes_from_the_one_before(tmp_path, monkeypatch):
    class Interrupting(TableController):
        presses = True
        calls = 0

        def forward(self, relations):
            self.calls += 1
            if self.presses and self.calls == 15:
                press_ctrl_c()
            return super().forward(relations)

    kill_after_checkpoints(monkeypatch, math.inf)
    options = {"method": "drum", "controller": Interrupting, "steps": [10, 10], "measure": False}
    interrupted = nsrules.learn(DATA, checkpoint=tmp_path / "c", **options)
    assert interrupted.record["interrupted"] and 0 < interrupted.settings["steps"][1] < 10
    assert read_state(tmp_path / "c")["state"]["stages"]["attention"]["steps_taken"] == [10]

    Interrupting.presses = False
    resumed = nsrules.learn(DATA, checkpoint=tmp_path / "c", resume=True, **options)
    assert not resumed.record["interrupted"]
    assert np.array_equal(all_scores(resumed), all_scores(nsrules.learn(DATA, **options)))
