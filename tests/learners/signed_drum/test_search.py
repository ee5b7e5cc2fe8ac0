"""How signed DRUM spends its time: trials, pooling and deadlines."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import dense
from training.training_helpers import (
    Killed,
    all_scores,
    kill_after_checkpoints,
    learn_signed_drum,
    task_of,
    use_fake_clock,
)

import nsrules
from nsrules.data import family_trees
from nsrules.learners.signed_drum import planning, run, search
from nsrules.learners.signed_drum.rulebook import averaged
from nsrules.settings import Settings
from nsrules.training import validation
from nsrules.training.checkpoints import Checkpoint
from nsrules.training.task import Task

SHORT = {"length": 2, "rank": 24, "threads": 2}  # at this rank, a pool has two members
DATA = family_trees(100)


@pytest.fixture
def short_runs(monkeypatch):
    """Let every run take one step a round on a fake clock, and list the plan and the deadline of each."""
    train, runs = run.train, []

    def listed(task, plan, rounds, deadline, stage):
        runs.append(SimpleNamespace(plan=plan, deadline=deadline))
        return train(task, plan, rounds, deadline, stage)

    use_fake_clock(monkeypatch, 0.001)
    monkeypatch.setattr(planning, "steps_per_run", lambda *_: run.ROUNDS)
    monkeypatch.setattr(run, "train", listed)
    return runs


@pytest.mark.parametrize(
    "winner, tried, chosen", [(None, [0.1, 0.2, 0.0], 0.1), (0.2, [0.1, 0.2], 0.2), (0.0, [0.1, 0.2, 0.0], 0.0)]
)
def test_trials_vary_the_dropout_alone_and_keep_what_is_clearly_better(winner, tried, chosen, short_runs, monkeypatch):
    def reciprocal_ranks(*_, **__):
        has_won = bool(short_runs) and short_runs[-1].plan.dropout == winner
        return np.full(30, 0.6 if has_won else 0.5)

    monkeypatch.setattr(validation.Validation, "reciprocal_ranks", reciprocal_ranks)
    model = learn_signed_drum(DATA, members=1, measure=False, **SHORT)
    assert [one.plan for one in short_runs] == [replace(short_runs[0].plan, dropout=dropout) for dropout in tried]
    assert (model.settings["dropout"], model.settings["conditions"]) == (chosen, 0)
    kept = [trial["kept"] for trial in model.record["trials"].values()]
    assert kept == [dropout == winner for dropout in tried[1:]]


def test_a_search_keeps_to_a_deadline_of_its_own_and_says_that_it_was_cut_short(monkeypatch, caplog):
    use_fake_clock(monkeypatch, 0.0065)
    task, settings = task_of(DATA), Settings(method="signed-drum", seconds=4, length=2, rank=8)
    fitted = search.SignedDrumSearch(task, settings, planning.budget_of(task, settings).share(0.5)).best_rulebook()
    assert 1.5 < task.clock.elapsed() < 2.1 and fitted.mrr > 0.5
    assert f"signed DRUM took {sum(fitted.settings.steps)} of its 300 steps" in caplog.text


def test_a_search_resumes_in_the_run_that_it_was_in(short_runs, tmp_path, monkeypatch):
    options = {"measure": False, **SHORT}
    unbroken = learn_signed_drum(DATA, **options)
    plans = [one.plan for one in short_runs]
    assert len(plans) > 2
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_after_checkpoints(patch, run.ROUNDS + 5)
        learn_signed_drum(DATA, checkpoint=tmp_path / "c", **options)
    short_runs.clear()
    resumed = learn_signed_drum(DATA, checkpoint=tmp_path / "c", resume=True, **{**options, "threads": 1})
    assert [one.plan for one in short_runs] == plans[1:]
    assert np.array_equal(all_scores(resumed), all_scores(unbroken))


def test_a_fit_that_goes_on_after_the_search_resumes_without_searching_again(short_runs, tmp_path, monkeypatch):
    data, settings = task_of(DATA).data, Settings(method="signed-drum", length=2, rank=24, dropout=0.0)
    kill_after_checkpoints(monkeypatch, math.inf)

    def searched(resume):
        task = Task.of(data, Checkpoint.open(tmp_path / "c", data.dataset, settings, resume))
        return task, search.SignedDrumSearch(task, settings, planning.budget_of(task, settings)).best_rulebook()

    task, first = searched(resume=False)
    task.checkpoint.offer("next stage", lambda: {"round": 3})
    assert len(short_runs) == 2
    task, again = searched(resume=True)
    assert len(short_runs) == 2 and task.checkpoint.resumed("next stage") == {"round": 3}
    assert again.predictor.to_files(data.dataset) == first.predictor.to_files(data.dataset)


def test_pooled_runs_score_their_mean_and_replay():
    options = {"length": 2, "rank": 3, "epochs": 1, "conditions": 1, "dropout": 0.1, "measure": False}
    members = [learn_signed_drum(DATA, seed=seed, **options).contents.predictor for seed in (5, 6)]
    pooled = learn_signed_drum(DATA, seed=5, members=2, **options)
    asked = DATA.train_graph, nsrules.Queries.from_facts(DATA.train_graph, DATA.test)
    scores = dense(pooled.contents.predictor.score(*asked))
    np.testing.assert_allclose(scores, np.mean([dense(book.score(*asked)) for book in members], axis=0), atol=0.01)
    assert pooled.rule_count() == averaged(members).rule_count() == sum(book.rule_count() for book in members)
    assert np.array_equal(scores, dense(nsrules.learn(DATA, **pooled.settings).contents.predictor.score(*asked)))
