"""A relation that sorts its heads into classes: its fit, its cross-validation and its class probabilities."""

import random
from collections import Counter

import numpy as np
import pandas
import pytest

import nsrules
from nsrules import Dataset, InputError
from nsrules.learners import cross_validation
from nsrules.training.training_data import prepare

QUICK = {"length": 2, "rank": 4, "epochs": 10}


def symptoms(seed, count):
    """Return facts and labels. Each of six signs is more common in the ill, and both classes are equally large.

    No sign speaks for health, so only an intercept can. The best possible accuracy is 0.91.
    """
    rng = random.Random(seed)
    labels = [(f"{seed}p{number}", "state", ("ill", "well")[number % 2]) for number in range(count)]
    facts = [(person, "seenAt", "clinic") for person, _, _ in labels]
    for person, _, state in labels:
        share = 0.6 if state == "ill" else 0.1
        facts += [(person, "shows", f"sign{sign}") for sign in range(6) if rng.random() < share]
    return facts, labels


@pytest.fixture(scope="module")
def clinic():
    """A model of 200 labels, and 400 unlabelled people with their true classes."""
    facts, labels = symptoms(0, 600)
    return nsrules.learn(facts + labels[:200], relation="state", **QUICK), labels[200:]


def class_probabilities(prediction):
    return {answer.entity: answer.class_probability for answer in prediction.answers}


def test_class_probabilities_add_up_and_are_calibrated_and_agree_with_the_confusion_matrix(clinic):
    model, truth = clinic
    found = [class_probabilities(own) for own in model.predict_each([(head, "state", "?") for head, _, _ in truth])]
    assert [sum(own.values()) for own in found] == pytest.approx([1] * len(truth))
    predicted = [max(own, key=own.get) for own in found]
    pairs = Counter(zip((tail for _, _, tail in truth), predicted, strict=True))
    accuracy = (pairs["ill", "ill"] + pairs["well", "well"]) / len(truth)
    assert accuracy > 0.87
    assert np.mean([max(own.values()) for own in found]) == pytest.approx(accuracy, abs=0.05)

    metrics = model.evaluate(attributes=pandas.DataFrame(truth, columns=["id", "_", "state"])[["id", "state"]])
    assert metrics.classes["accuracy"] == pytest.approx(accuracy) and metrics.folds is None
    (matrix,) = metrics.confusion
    assert matrix["classes"] == ["ill", "well"]
    assert matrix["counts"] == [[pairs[true, other] for other in ("ill", "well")] for true in ("ill", "well")]
    assert str(metrics).startswith(f"accuracy {accuracy:.3f} on 400 facts")


def test_a_class_probability_does_not_depend_on_how_it_is_asked_for(clinic):
    model, truth = clinic
    head = truth[0][0]
    best, second = model.predict(head, "state", top=2).answers
    assert 0.5 < best.class_probability < 1
    assert class_probabilities(model.predict(head, "state", top=1)) == {best.entity: best.class_probability}
    for other_way in (
        model.predict(head, "state", candidates=[second.entity]),
        model.predict(None, "state", second.entity, candidates=[head]),
        model.predict(head, None, second.entity),
    ):
        assert other_way.answers[0].class_probability == pytest.approx(second.class_probability)
    assert "sign" not in str(model.predict(head, "state"))
    assert sum(class_probabilities(model.predict("0p0", "state", include_known=True)).values()) == pytest.approx(1)


def test_a_graph_without_labels_is_classified_by_the_intercept_too(clinic):
    model, _ = clinic
    new = [("a", "seenAt", "clinic"), *(("b", "shows", f"sign{sign}") for sign in range(5))]
    assert class_probabilities(model.predict("a", "state", data=new))["well"] > 0.8
    assert class_probabilities(model.predict("b", "state", data=new))["ill"] > 0.8


def test_other_relations_have_no_class_probability(learned):
    prediction = learned("plain-rules").predict("ann", "aunt")
    assert set(class_probabilities(prediction).values()) == {None}
    assert "class probability" not in str(prediction)


def test_few_labels_are_all_fitted_and_measured_by_cross_validation(clinic, tmp_path, cli):
    model, _ = clinic
    data = model.contents.data
    assert np.count_nonzero(data.train[:, 1] == data.relations.ids["state"]) == 200
    recorded = model.record["valid"]
    assert (recorded["folds"], recorded["classes"]["facts"], recorded["classes"]["majority"]) == (5, 200, 0.5)
    assert model.record["test"] is None

    (figures,) = cli.json("evaluate", model.save(tmp_path / "model"), "--split", "valid")
    assert (figures["folds"], figures["confusion"]) == (5, recorded["confusion"])
    nsrules.write_report(model, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "In cross-validation on 200 labels, the model's accuracy is" in page
    assert f"<td><b>{recorded['confusion'][0]['counts'][0][0]}</b></td>" in page


def test_no_figure_is_given_for_fitted_labels_or_for_other_rules(clinic):
    model, _ = clinic
    with pytest.raises(InputError, match="fitted to all these labels"):
        model.evaluate(attributes=pandas.DataFrame({"id": ["0p0", "0p1"], "state": ["ill", "well"]}))
    with pytest.raises(InputError, match="fitted to all these labels"):
        model.audit()
    with pytest.raises(InputError, match="other rules than the changed ones"):
        model.update(remove_rule=model.rules()[0].id).evaluate()


def test_random_labels_with_a_mirror_relation_are_cross_validated_at_chance():
    rng = random.Random(0)
    labels = [(f"p{number}", "team", rng.choice("ab")) for number in range(150)]
    facts = [(team, "employs", person) for person, _, team in labels]
    facts += [(person, "likes", f"dish{rng.randrange(30)}") for person, _, _ in labels for _ in range(6)]
    model = nsrules.learn(facts + labels, relation="team", **QUICK)
    assert model.record["valid"]["classes"]["accuracy"] < 0.62


def test_validation_labels_are_fitted_and_test_labels_never():
    facts, labels = symptoms(0, 100)
    splits = {"train": facts + labels[:60], "valid": labels[60:81], "test": labels[80:]}
    data = prepare(Dataset.from_splits(splits), ("state",), may_cross_validate=True)

    def labels_in(dataset, split):
        return sorted(dataset.known.named(fact) for fact in getattr(dataset, split) if fact[1] in data.relations)

    assert labels_in(data.dataset, "train") == sorted(labels[:80])
    assert (labels_in(data.dataset, "valid"), labels_in(data.dataset, "test")) == ([], sorted(labels[80:]))
    folds = [fold.dataset for fold in data.folds(5)]
    assert sorted(label for fold in folds for label in labels_in(fold, "test")) == sorted(labels[:80])
    for fold in folds:
        assert sorted(labels_in(fold, "train") + labels_in(fold, "test")) == sorted(labels[:80])
        assert Counter(tail for _, _, tail in labels_in(fold, "test")) == {"ill": 8, "well": 8}


def test_folds_stop_at_the_time_limit(monkeypatch):
    run_method = cross_validation.run_method

    def taking_400_seconds(*arguments, **keywords):
        run = run_method(*arguments, **keywords)
        run.record["seconds"] = 400
        return run

    monkeypatch.setattr(cross_validation, "run_method", taking_400_seconds)
    facts, labels = symptoms(0, 100)
    recorded = nsrules.learn(facts + labels, relation="state", seconds=1000, **QUICK).record["valid"]
    assert (recorded["folds"], recorded["queries"], recorded["sampled_from"]) == (2, 80, 200)


def test_people_belong_to_the_group_that_publishes_their_papers():
    rng = random.Random(0)
    group_of = {f"p{number}": f"group{number % 4}" for number in range(80)}
    facts = [(person, "affiliation", group) for person, group in group_of.items()]
    for number, person in enumerate(2 * list(group_of)):
        facts += [(f"paper{number}", "author", person), (group_of[person], "publishes", f"paper{number}")]
        facts.append((f"paper{number}", "about", f"topic{rng.randrange(10)}"))
    model = nsrules.learn(facts, relation="affiliation", **QUICK)
    assert model.rules()[0].rule == "affiliation(X, Y) ← author(A, X) ∧ publishes(Y, A)"
    assert model.record["valid"]["classes"]["accuracy"] == 1
