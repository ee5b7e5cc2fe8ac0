import random
from dataclasses import replace

import numpy as np
import pytest
from helpers import named

import nsrules
from nsrules.commands.evaluate import auc, average_precision
from nsrules.learners.miner import predictor as mined


def test_both_figures_equal_their_definitions_under_ties():
    rng = np.random.default_rng(0)
    is_true = rng.random(200) < 0.4
    values = rng.integers(0, 6, 200) + is_true
    differences = values[is_true][:, None] - values[~is_true]
    assert auc(values, is_true) == pytest.approx(np.mean((differences > 0) + (differences == 0) / 2))
    precisions = [is_true[values >= value].mean() for value in values[is_true]]
    assert average_precision(values, is_true) == pytest.approx(np.mean(precisions))


@pytest.fixture(scope="module")
def splits(trees):
    rng = random.Random(0)
    splits = {split: named(trees, split) for split in ("train", "valid", "test")}
    for split in ("valid", "test"):
        splits[f"{split}_negatives"] = [(h, r, rng.choice(trees.entities.names)) for h, r, _ in splits[split]]
    return splits


@pytest.fixture(scope="module")
def checked(learned, splits):
    """The default model, as if its folder of splits had held negatives."""
    contents = learned("plain-rules").contents
    return nsrules.Model(replace(contents, data=nsrules.Dataset.from_splits(splits), calibration={}))


def test_checked_negatives_decide_the_verdicts_and_leave_the_probability_alone(checked, learned, splits):
    triples = splits["test"] + splits["test_negatives"]
    is_true = np.arange(len(triples)) < len(splits["test"])
    judgements = checked.score(triples)
    chances = np.array([judgement.checked_probability for judgement in judgements])
    verdicts = np.array([judgement.verdict for judgement in judgements])
    assert np.mean((chances >= 0.5) == is_true) > 0.93
    assert abs(chances.mean() - 0.5) < 0.05
    probabilities = np.array([judgement.probability for judgement in judgements])
    assert ((verdicts == "supported") == ((chances >= 0.5) & (probabilities >= 0.01))).all()
    assert chances[verdicts == "supported"].min() >= 0.5 > chances[verdicts == "contradicted"].max()
    assert "checked" in str(judgements).splitlines()[0]

    unchecked = learned("plain-rules").score(triples)
    assert [j.probability for j in unchecked] == pytest.approx([j.probability for j in judgements])
    assert {judgement.checked_probability for judgement in unchecked} == {None}

    metrics = checked.evaluate()
    assert metrics.accuracy == pytest.approx(np.mean((verdicts == "supported") == is_true))
    assert metrics.auc == pytest.approx(auc(chances, is_true), abs=1e-3)
    assert metrics.average_precision > 0.95


def test_the_checked_probability_sets_the_doubt_unless_the_triple_is_absurd(checked, learned, splits, monkeypatch):
    monkeypatch.setattr("nsrules.commands.verdicts._GROSS_ERROR_MARGIN", 5)  # this small graph has no lower odds
    triples = [triple for triple in splits["test"] + splits["test_negatives"] if triple[0] != triple[2]]
    judgements = checked.score(triples)
    by_negatives = np.array([1 / judgement.checked_probability - 1 for judgement in judgements])  # odds of an error
    unchecked = np.expm1([judgement.doubt for judgement in learned("plain-rules").score(triples)]) / np.exp(5)
    assert 0.05 < np.mean(unchecked > by_negatives) < 0.95
    assert [j.doubt for j in judgements] == pytest.approx(np.log1p(np.maximum(by_negatives, unchecked)))
    own = [judgement.doubt for judgement in checked.score()]
    assert own == sorted(own, reverse=True)


def test_evaluate_finds_negatives_in_the_folder_or_in_other_data(checked, learned, splits, tmp_path, cli):
    (figures,) = cli.json("evaluate", checked.save(tmp_path / "model"))
    assert figures["negatives"] == len(splits["test_negatives"])
    assert figures["auc"] == checked.evaluate().auc
    assert f"AUC {figures['auc']:.3f}" in cli("evaluate", tmp_path / "model")

    unchecked = learned("plain-rules")
    assert "auc" not in unchecked.evaluate().to_dict()
    metrics = unchecked.evaluate(data=nsrules.Dataset.from_splits(splits))
    assert metrics.auc > 0.95 and metrics.accuracy > 0.85


def test_mined_rules_among_hubs_judge_checked_facts_without_ranking_them(learned, splits, monkeypatch):
    monkeypatch.setattr(mined, "_HUB_SEGMENT_SIZE", 0)
    monkeypatch.setattr(mined.MinedRules, "rank_answers", None)
    contents = replace(learned("anyburl").contents, data=nsrules.Dataset.from_splits(splits), calibration={})
    assert nsrules.Model(contents).evaluate().accuracy > 0.9
