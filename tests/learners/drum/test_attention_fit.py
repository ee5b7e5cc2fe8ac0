"""When DRUM and Neural-LP stop, and which round they keep."""

import pytest
from training.training_helpers import SMALL, press_ctrl_c

import nsrules


def test_training_stops_by_itself_and_keeps_its_best_checkpoint(trees):
    record = nsrules.learn(trees, method="drum", controller="table", learning_rate=2, batch_size=8).record
    figures = [entry["valid_mrr"] for entry in record["history"]]
    assert figures[-1] < max(figures) == pytest.approx(record["valid"]["mrr"])


@pytest.mark.parametrize("data, is_validated", [("academic", False), (SMALL, True)])
def test_a_validation_mrr_is_given_only_where_there_are_validation_facts(data, is_validated, caplog):
    caplog.set_level("INFO", "nsrules")
    nsrules.learn(data, method="drum", controller="table", steps=[1], measure=False)
    (line,) = (message for message in caplog.messages if "step 1: loss" in message)
    assert ("validation MRR" in line) == is_validated


@pytest.mark.parametrize("steps", [[3], [3, 3]])
def test_ctrl_c_during_a_validation_ends_the_run_there(steps, monkeypatch):
    monkeypatch.setattr("nsrules.training.fitted.Fitted.log_figures", lambda *_: press_ctrl_c())
    model = nsrules.learn(SMALL, method="drum", controller="table", steps=steps, measure=False)
    assert model.record["interrupted"] and model.settings["steps"] == [3]
