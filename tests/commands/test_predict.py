import numpy as np
import pytest
from helpers import named
from learners.plain_rules.plain_helpers import document_of, family, forward, model_of


def test_predict_ranks_every_candidate_and_marks_held_out_answers(model, trees):
    head, relation, tail = named(trees, "test")[0]
    known = {t for h, r, t in named(trees, "train") if (h, r) == (head, relation)}
    answers = model.predict(head, relation, top="all").answers
    assert {answer.entity for answer in answers} == set(trees.entities.names) - known - {head}
    assert [a.rank for a in answers] == [1 + sum(b.score > a.score for b in answers) for a in answers]
    assert [a.score for a in answers] == sorted((a.score for a in answers), reverse=True)
    assert next(a.known for a in answers if a.entity == tail) == "test"
    assert model.predict(head, relation, top=3).answers == answers[:3]


def test_a_known_fact_is_judged_as_if_the_graph_lacked_it(model, trees):
    facts = named(trees, "train")
    for fact in facts[::500]:
        expected = model.score([fact], data=[other for other in facts if other != fact])[0].score
        if model.method == "anyburl":  # its counts lose the fact too
            assert model.score([fact])[0].score <= expected
            expected = model.score([fact])[0].score
        answers = model.predict(*fact[:2], include_known=True, top="all").answers
        assert [(a.score, a.known) for a in answers if a.entity == fact[2]] == [(pytest.approx(expected), "graph")]
        assert model.score([fact])[0].score == model.explain(*fact).score == pytest.approx(expected)


@pytest.mark.parametrize(
    ("weight", "languages", "expected"),
    [(-5.0, ["French"], [("French", 1), ("Welsh", 2)]), (5.0, ["French", "Welsh"], [("Welsh", 1), ("French", 1)])],
)
def test_a_known_fact_is_listed_by_its_rank_although_hiding_it_shifts_all_scores(weight, languages, expected):
    facts = [("ann", "speaks", "Welsh"), ("ann", "lives in", "Lyon")]
    facts += [("Lyon", "language", language) for language in languages]
    rule = family(1.0, [forward("lives in"), forward("language")])
    has_a_language = {"of": "X", "has": {"forward": "speaks"}, "weight": weight}
    section = {"relation": "speaks", "families": [rule], "priors": [has_a_language]}
    answers = model_of(document_of(facts, [section]), facts).predict("ann", "speaks", top=2, include_known=True).answers
    assert [(answer.entity, answer.rank) for answer in answers] == expected
    assert answers[0].score < answers[1].score


def test_a_file_of_queries_keeps_its_order(model, trees):
    queries = [
        tuple("?" if i == n % 3 else name for i, name in enumerate(fact))
        for n, fact in enumerate(named(trees, "test")[:9])
    ]
    singly = [model.predict(*(None if name == "?" else name for name in query)) for query in queries]
    assert list(model.predict_each(queries)) == singly


def test_the_relation_between_two_entities(model, trees):
    facts = named(trees, "test")[:60]
    found = [prediction.answers[0].entity for prediction in model.predict_each([(h, "?", t) for h, _, t in facts])]
    assert np.mean([relation == fact[1] for relation, fact in zip(found, facts, strict=True)]) > (
        0.8 if model.method == "signed-drum" else 0.5
    )


def test_another_graph_may_have_new_entities_and_unknown_relations(model, trees, caplog):
    facts = [(f"new {h}", r, f"new {t}") for h, r, t in named(trees, "train")]
    head, relation, _ = named(trees, "test")[0]
    moved = model.predict(f"new {head}", relation, top=1, data=[*facts, (f"new {head}", "admires", facts[0][0])])
    own = model.predict(head, relation).answers[0]
    assert moved.answers[0].entity == f"new {own.entity}"
    if model.method != "anyburl":  # its constants stay behind
        assert moved.answers[0].score == pytest.approx(own.score)
    assert "1 relation that the model does not know: 'admires'" in caplog.text
