"""Without a time limit, a model depends on neither the clock nor the number of threads."""

import time

import numba
import numpy as np
import pytest
from conftest import METHODS
from training.training_helpers import SMALL, use_fake_clock

import nsrules
from nsrules.learners.miner import training as miner
from nsrules.learners.plain_rules.fit.schedule import QUICK_FIT, FitCosts
from nsrules.learners.signed_drum import planning
from nsrules.training import costs, training_data


@pytest.fixture
def small_default_budgets(monkeypatch):
    monkeypatch.setattr(planning, "default_seconds", lambda *_: 0.2)
    monkeypatch.setattr(costs, "MINER_WORK_PER_SECOND", 1e5)
    monkeypatch.setattr(costs, "RNNLOGIC_WORK_PER_ROUND", 1e6)
    monkeypatch.setattr("nsrules.learners.drum.training._USUAL_ROUNDS", 1)


@pytest.mark.parametrize("method", METHODS)
def test_a_default_run_is_the_same_on_a_slow_machine_and_says_how_long_it_takes(
    method, small_default_budgets, monkeypatch, caplog
):
    caplog.set_level("INFO", "nsrules")
    options = {"rnnlogic": {"generator": "table"}, "drum": {"controller": "table"}, "neural-lp": {"batch_size": 8}}
    files = []
    for tick, threads in ((1e-6, 3), (60.0, 1)):
        use_fake_clock(monkeypatch, tick)
        settings = {"method": method, "relation": ["aunt", "son"], "length": 2, **options.get(method, {})}
        contents = nsrules.learn(SMALL, threads=threads, measure=False, **settings).contents
        files.append((contents.predictor.to_files(contents.data), contents.settings | {"threads": None}))
    assert files[0] == files[1]
    assert "This should take about" in caplog.text and "time limit" not in caplog.text


@pytest.mark.parametrize("method", ["drum", "anyburl", "rnnlogic"])
def test_a_run_says_when_its_time_limit_cut_it_short(method, monkeypatch, caplog):
    use_fake_clock(monkeypatch, 0.5)
    nsrules.learn(SMALL, method=method, relation="aunt", length=2, seconds=1, measure=False)
    assert "The time limit cut the work short" in caplog.text


def test_compiling_does_not_count_against_the_time_limit(monkeypatch):
    mine, counted = miner.mine, []

    def compile_and_mine(task, *arguments):
        began, reading = time.monotonic(), task.clock.elapsed()
        numba.njit(lambda x: x + 1)(1)
        counted.append((task.clock.elapsed() - reading) / (time.monotonic() - began))
        return mine(task, *arguments)

    monkeypatch.setattr(miner, "mine", compile_and_mine)
    nsrules.learn(SMALL, method="anyburl", epochs=1, measure=False)
    assert counted[0] < 0.5


def test_samples_fill_the_time_and_grow_with_their_relations():
    sizes = FitCosts(np.array([40_000, 10_000, 2500, 2500, 5]), entity_count=1000, edges_per_query=0)
    relations = np.arange(5)
    chosen = sizes.sizes_within(relations, seconds=8, cores=1)
    assert chosen[:3] / chosen[2] == pytest.approx([4, 2, 1], rel=0.01)
    assert 7 < sizes.seconds(relations, chosen).sum() <= 8
    assert sizes.sizes_within(relations, seconds=-1).tolist() == [QUICK_FIT] * 5


def test_too_many_relations_are_refused_unless_some_are_chosen(monkeypatch):
    monkeypatch.setattr(training_data, "MAX_RELATIONS", 3)
    with pytest.raises(nsrules.InputError, match="one run learns at most 3.*--relation"):
        nsrules.learn(SMALL)
    assert len(training_data.prepare(SMALL, ("aunt",)).relations) == 1


def test_a_deeply_nested_config_is_refused(tmp_path):
    (tmp_path / "deep.yaml").write_text("rank: " + "[" * 1000 + "]" * 1000)
    with pytest.raises(nsrules.InputError, match="nested too deeply"):
        nsrules.learn(SMALL, config=tmp_path / "deep.yaml")
