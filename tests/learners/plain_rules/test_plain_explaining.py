"""An explanation decomposes a score into the rules that `rules` lists, and cites their real paths."""

from itertools import product

import pytest
from learners.plain_rules.plain_helpers import (
    ENTITIES,
    backward,
    body_of,
    document_of,
    family,
    forward,
    model_of,
    random_document,
    random_facts,
    without,
)
from learners.plain_rules.plain_interpreter import Interpreter

from nsrules.graph.self_loops import backtracks


def repeats_an_entity(path):
    """Tell whether a path passes an entity twice. That it ends where it began does not count."""
    return len(set(path.entities[1:])) < len(path.facts) or len(set(path.entities[:-1])) < len(path.facts)


def assert_cites_every_path_in_order(reason, paths):
    assert reason.path_count == len(paths)
    cited = [path for path in paths if not backtracks(path.facts)]
    assert sorted(reason.paths) == sorted(path.facts for path in cited)
    in_order = sorted(cited, key=lambda path: (repeats_an_entity(path), -path.mass))
    total = sum(path.mass for path in paths)
    assert reason.path_contributions == pytest.approx([reason.contribution * path.mass / total for path in in_order])


@pytest.mark.parametrize("seed, hub_limit", [(0, 0), (1, 4)])
def test_reasons_are_the_listed_rules_with_the_interpreters_contributions_and_paths(seed, hub_limit):
    facts = random_facts(seed)
    document = random_document(seed, facts, hub_limit)
    model = model_of(document, facts)
    listed = {rule.id: rule.to_dict() for rule in model.rules("p", top="all")}
    for x, y in product(ENTITIES[:4], ENTITIES):  # some of these are stated, and so hidden
        interpreter = Interpreter(document, without(facts, [(x, "p", y)]))
        explanation = model.explain(x, "p", y, top="all", paths=1000)
        assert explanation.score == pytest.approx(interpreter.score(x, "p", y))
        assert explanation.remainder == pytest.approx(0, abs=1e-12)
        assert all(listed[reason.id]["rule"] == reason.rule for reason in explanation.reasons)
        sizes = [abs(reason.contribution) for reason in explanation.reasons]
        assert sizes == sorted(sizes, reverse=True)

        of_rules = [reason for reason in explanation.reasons if reason.kind != "prior"]
        terms = {str(body): amount for body, amount in interpreter.rule_terms(x, "p", y)}
        assert len(of_rules) == len(terms)
        for reason in of_rules:
            body = body_of(listed[reason.id])
            assert reason.contribution == pytest.approx(terms[str(body)])
            assert (reason.kind == "exception") == listed[reason.id]["exception"]
            assert_cites_every_path_in_order(reason, interpreter.paths(body, x, y))


def test_by_default_an_explanation_fits_fifteen_lines_and_begins_with_the_largest_rule():
    facts = [(x, relation, y) for x, relation, y in product("abcd", "pq", "abcd")]
    steps = [forward("p"), backward("p"), forward("q"), backward("q")]
    families = [family(1 + number / 100, list(body)) for number, body in enumerate(product(steps, steps))]
    priors = [{"weight": 1, "of": end, "count": step} for end, step in product("XY", steps)]
    model = model_of(document_of(facts, [{"relation": "p", "families": families, "priors": priors}]), facts)
    explanation = model.explain("a", "p", "b")
    largest = next(reason for reason in explanation.reasons if reason.kind == "rule")
    text = str(explanation)
    assert len(explanation.reasons) > 15 >= len(text.splitlines())
    assert largest.rule in text and f"{largest.path_count} paths" in text


def test_the_best_path_passes_no_entity_twice_though_many_that_do_have_more_mass():
    detours = [("x", "p", f"leaf{i}") for i in range(100)]
    crowd = [(end, "p", f"other{i}") for end in ("m", "n") for i in range(300)]
    proper = [("x", "p", "m"), ("m", "p", "n"), ("n", "p", "y")]
    facts = [*detours, *crowd, *proper, ("x", "p", "y"), ("y", "q", "z")]
    document = document_of(facts, [{"relation": "q", "families": [family(1, ["linked"] * 3)]}])
    (reason,) = model_of(document, facts).explain("x", "q", "y", paths=2).reasons
    assert reason.paths == [proper] and reason.path_contributions[0] < reason.contribution / 100
    assert reason.path_count == len(Interpreter(document, facts).paths(["linked"] * 3, "x", "y"))


def test_a_relation_without_rules_says_that_none_applies():
    facts = random_facts(0)
    explanation = model_of(document_of(facts, []), facts).explain("a", "p", "b")
    assert (explanation.score, explanation.reasons) == (0, []) and "No rule" in str(explanation)
