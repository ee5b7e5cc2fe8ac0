import json
import random

import numpy as np
import pytest
from helpers import named

import nsrules
from nsrules import InputError
from nsrules.data import family_trees


def calibration_error(chances, true):
    chances, true = np.array(chances), np.array(true)
    bins = np.minimum(chances * 10, 9).astype(int)
    return np.abs(np.bincount(bins, chances - true)).sum() / len(chances)


def test_predict_is_calibrated_on_test_queries(model, trees):
    queries = {query for h, r, t in named(trees, "test") for query in [(h, r, "?"), ("?", r, t)]}
    answers = [
        answer for found in model.predict_each(sorted(queries)) for answer in found.answers if answer.known != "valid"
    ]
    assert calibration_error([a.probability for a in answers], [a.known == "test" for a in answers]) < 0.04
    assert np.mean([a.probability for a in answers if a.known == "test"]) > 4 * np.mean(
        [a.probability for a in answers if not a.known]
    )


def test_probabilities_follow_the_order_and_agree_between_commands(model, trees):
    for head, relation, tail in (named(trees, "test")[0], named(trees, "train")[0]):
        answers = model.predict(head, relation, top="all", include_known=True).answers
        chances = [answer.probability for answer in answers if answer.known != "graph"]
        assert chances == sorted(chances, reverse=True) and 0 < chances[-1] < chances[0] < 1
        assert model.score([(head, relation, tail)])[0].probability == pytest.approx(
            next(a.probability for a in answers if a.entity == tail)
        )


def test_min_probability_cuts_complete_and_errs_low(learned):
    model, truth = learned("signed-drum"), set(named(family_trees(300, seed=1, left_out=0), "train"))
    found = model.complete(min_probability=0.3)
    assert found == [fact for fact in model.complete(top=len(found) + 5) if fact.probability >= 0.3] and len(found) > 30
    assert np.mean([(f.head, f.relation, f.tail) in truth for f in found]) >= np.mean([f.probability for f in found])


def test_score_alone_calibrates_on_checked_negatives(trees):
    rng, splits = random.Random(0), {split: named(trees, split) for split in ("train", "valid", "test")}
    false = {
        split: [(h, r, rng.choice(trees.entities.names)) for h, r, _ in splits[split]] for split in ("valid", "test")
    }
    plain, checked = (
        nsrules.learn(nsrules.Dataset.from_splits(splits | extra), method="signed-drum", epochs=1, length=2, rank=8)
        for extra in ({}, {"valid_negatives": false["valid"]})
    )
    chances = np.array([judgement.probability for judgement in checked.score(splits["test"] + false["test"])])
    true = np.arange(len(chances)) < len(splits["test"])
    assert np.mean((chances > 0.5) == true) > 0.95 and calibration_error(chances, true) < 0.05
    assert checked.predict("ann", "aunt") == plain.predict("ann", "aunt")


def test_too_little_held_out_data_gives_none_and_says_why(caplog):
    model = nsrules.learn(family_trees(20), method="signed-drum", epochs=1)
    assert (
        model.predict("ian", "son").answers[0].probability is None
        and "calibrating needs 30 validation facts" in caplog.text
    )
    with pytest.raises(InputError, match="no probabilities"):
        model.complete(min_probability=0.5)


def test_an_edited_rulebook_is_calibrated_anew(folder, trees):
    rulebook = json.loads((folder / "rulebook.json").read_text())
    for rule in (rule for section in rulebook["sections"] for rule in section["rules"]):
        rule["weight"] /= 20
    assert nsrules.load(folder).contents.calibration["answers"]
    (folder / "rulebook.json").write_text(json.dumps(rulebook))
    bins = nsrules.load(folder).reliability()
    assert sum(b["answers"] * abs(b["probability"] - b["true"]) for b in bins) / sum(b["answers"] for b in bins) < 0.04
