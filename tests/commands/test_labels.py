"""Labels stand beside names in every DataFrame."""

import pytest

PARTS = ["head", "relation", "tail"]


@pytest.fixture(scope="module")
def labelled(learned, trees):
    return learned("plain-rules").update(
        names={name: name.upper() for name in trees.entities.names + trees.relations.names}
    )


def test_every_table_of_triples_has_the_same_columns(labelled):
    new = labelled.complete(top=5)
    queries = [(new[0].head, "aunt", "?"), ("?", "aunt", new[0].tail), (new[0].head, "?", new[0].tail)]
    for result in (new, labelled.score(new), labelled.predict("ann", "aunt"), labelled.predict_each(queries)):
        frame = result.to_pandas()
        assert list(frame.columns[:6]) == [*PARTS, "head_label", "relation_label", "tail_label"] and len(frame)
        for part in PARTS:
            assert list(frame[f"{part}_label"]) == [name.upper() for name in frame[part]]
        assert len(labelled.score(frame).judged()) == len(frame)
    assert labelled.update(add_facts=new.to_pandas()).changes.facts_added == 5
    metrics = labelled.evaluate().to_pandas()
    assert list(metrics["relation_label"]) == [name.upper() for name in metrics["relation"]]


def test_rules_and_reasons_have_labels(labelled):
    (new,) = labelled.complete("aunt", top=1)
    reasons = labelled.explain(new.head, "aunt", new.tail).to_pandas()
    assert set(reasons["head_label"]) == {new.head.upper()}
    for frame in (labelled.rules("aunt").to_pandas(), reasons):
        assert set(frame["relation_label"]) == {"AUNT"}
        assert frame["rule_label"].str.startswith("AUNT(X, Y)").any()


def test_predict_each_is_an_iterator_whose_table_is_always_whole(labelled):
    predictions = labelled.predict_each([("ann", "aunt", "?"), ("nobody", "aunt", "?"), ("?", "aunt", "ann")], top=2)
    first = next(predictions)
    frame = predictions.to_pandas()
    assert list(frame["asks"]) == ["tail", "tail", "tail", "head", "head"]
    assert list(frame["tail"][:2]) == [answer.entity for answer in first.answers]
    assert list(frame["error"].notna()) == [False, False, True, False, False]
    assert [prediction.head for prediction in predictions] == ["nobody", None]
