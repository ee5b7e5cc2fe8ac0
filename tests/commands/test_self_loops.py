"""A self-loop is possible only in a relation that states one, and a path that backtracks is no evidence."""

import pytest
from conftest import METHODS, QUICK
from helpers import named
from learners.plain_rules.plain_helpers import backward, document_of, family, forward, model_of

import nsrules
from nsrules.graph.self_loops import backtracks


@pytest.fixture(scope="module")
def brothers(trees):
    """Some men who have a brother. A rule such as "the son of my father" leads each of them back to himself."""
    return sorted({head for head, relation, _ in named(trees, "train") if relation == "brother"})[:10]


def test_a_relation_without_self_loops_gets_none(model, brothers):
    for judgement in model.score([(name, "brother", name) for name in brothers]):
        assert (judgement.probability, judgement.verdict) == (0, "contradicted")
        assert (judgement.doubt, judgement.reason) == (1000, 'no "brother" fact links an entity to itself')
    name = brothers[0]
    explanation = model.explain(name, "brother", name)
    assert explanation.probability == 0 and "impossible" in str(explanation)
    for query in ((name, "brother", None), (None, "brother", name)):
        assert name not in [answer.entity for answer in model.predict(*query, top="all").answers]
    assert model.predict(name, None, name).answers == []
    found = model.complete("brother", top="all", candidates=brothers)
    assert found and all(fact.head != fact.tail for fact in found)


def test_an_impossible_self_loop_takes_no_rank(model, brothers):
    for name in brothers:
        answers = model.predict(name, "brother", top=20).answers
        judgements = model.score([(name, "brother", answer.entity) for answer in answers])
        assert [judgement.rank for judgement in judgements] == [answer.rank for answer in answers]
        assert name not in [judgement.rival.tail for judgement in judgements if judgement.rival]


def test_a_self_loop_in_the_graph_that_is_asked_makes_others_possible(model, trees, brothers):
    data = [*named(trees, "train"), (brothers[1], "brother", brothers[1])]
    answers = model.predict(brothers[0], "brother", top="all", data=data).answers
    assert next(answer.probability for answer in answers if answer.entity == brothers[0]) > 0


def test_no_explanation_cites_a_path_that_backtracks(model, trees, brothers):
    data = [*named(trees, "train"), (brothers[1], "brother", brothers[1])]
    explanations = [model.explain(name, "brother", name, top="all", paths=100) for name in brothers]
    paths = [path for explanation in explanations for reason in explanation.reasons for path in reason.paths]
    paths += [
        fact.evidence for fact in model.complete("brother", top="all", candidates=brothers, side="both", data=data)
    ]
    assert paths and not [path for path in paths if len(path) == 2 and path[0] == path[1]]


@pytest.mark.parametrize("method", METHODS)
def test_true_self_loops_are_found(method):
    facts = [(f"school {i}", "campus", f"school {i}") for i in range(100)]
    facts += [(f"school {i}", "institution", f"school {i}") for i in range(5, 100)]
    facts += [(f"school {i}", "in", f"town {i % 10}") for i in range(100)]
    options = {"length": 2, "epochs": 4, "device": "cpu", "measure": False, **QUICK.get(method, {})}
    model = nsrules.learn(facts, method=method, relation="institution", **options)
    for name in (f"school {i}" for i in range(5)):
        (answer,) = model.predict(name, "institution", top=1).answers
        assert answer.entity == name and answer.probability > 0.5
    if method != "plain-rules":  # which needs no rule here, only its prior term for X = Y
        assert {(fact.head, fact.tail) for fact in model.complete(top=5)} == {(f"school {i}",) * 2 for i in range(5)}


def test_a_self_loop_is_cited_by_a_real_cycle_though_backtracking_has_more_mass():
    facts = [("x", "p", "leaf"), ("x", "p", "a"), ("a", "q", "x"), ("z", "r", "z"), ("z", "p", "a")]
    facts += [("a", "q", f"other {i}") for i in range(9)]
    families = [family(9, [forward("p"), backward("p")]), family(1, ["linked", "linked"])]
    model = model_of(document_of(facts, [{"relation": "r", "families": families}]), facts)
    (found,) = model.complete("r", candidates=["x"], side="both")
    assert set(found.evidence) == {("x", "p", "a"), ("a", "q", "x")}
    explanation = model.explain("x", "r", "x")
    assert explanation.reasons[0].paths == [] and "no path to cite" in str(explanation)


def test_which_paths_only_backtrack():
    assert all(map(backtracks, ["aa", "aab", "abba"]))
    assert not any(map(backtracks, ["", "a", "ab", "aba"]))
