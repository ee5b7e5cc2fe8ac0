"""An explanation decomposes a score into the rules that `rules` lists, and cites their real paths."""

from itertools import product

import pytest
from learners.plain_rules.plain_helpers import (
    ENTITIES,
    backward,
    document_of,
    family,
    forward,
    key_of,
    model_of,
    random_document,
    random_facts,
    random_values,
    with_random_tests,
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


@pytest.mark.parametrize("seed, hub_limit, with_tests", [(0, 0, False), (1, 4, False), (2, 3, True)])
def test_reasons_are_the_listed_rules_with_the_interpreters_contributions_and_paths(seed, hub_limit, with_tests):
    facts = random_facts(seed)
    document = random_document(seed, facts, hub_limit)
    values = random_values(seed) if with_tests else ()
    model = model_of(with_random_tests(document, seed, facts) if with_tests else document, facts, values)
    listed = {rule.id: rule.to_dict() for rule in model.rules("p", top="all")}
    for x, y in product(ENTITIES[:4], ENTITIES):  # some of these are stated, and so hidden
        visible = Interpreter(document, without(facts, [(x, "p", y)]), values)
        explanation = model.explain(x, "p", y, top="all", paths=1000)
        assert explanation.score == pytest.approx(visible.score(x, "p", y, is_training_fact=(x, "p", y) in facts))
        assert explanation.remainder == pytest.approx(0, abs=1e-12)
        assert all(listed[reason.id]["rule"] == reason.rule for reason in explanation.reasons if reason.id)
        sizes = [abs(reason.contribution) for reason in explanation.reasons]
        assert sizes == sorted(sizes, reverse=True)

        terms, baseline = Interpreter(document, facts, values).against_baseline(x, "p", y)
        terms = {key_of(term.rule): term for term in terms if abs(term.contribution) > 1e-12}
        of_rules = [r for r in explanation.reasons if r.kind != "prior" and abs(r.contribution) > 1e-12]
        assert len(of_rules) == len(terms)
        for reason in of_rules:
            term = terms[key_of(listed[reason.id])]
            assert reason.contribution == pytest.approx(term.contribution)
            assert (reason.kind == "exception", reason.has_evidence) == (term.weight < 0, term.fires)
            if listed[reason.id]["kind"] == "path":
                assert_cites_every_path_in_order(reason, visible.tested_paths(term.rule, x, y))
        priors = [reason for reason in explanation.reasons if reason.kind == "prior"]
        assert sum(prior.contribution for prior in priors if prior.id) == pytest.approx(visible.prior(x, "p", y))
        assert sum(prior.contribution for prior in priors if not prior.id) == pytest.approx(baseline)
        support, others = visible.peers(x, "p", y, "X")
        assert explanation.base_rate == support / others


def test_via_keeps_the_rules_that_name_a_relation_and_changes_no_figure():
    facts = random_facts(0)
    model = model_of(with_random_tests(random_document(0, facts), 0, facts), facts, random_values(0))
    for fact, via in product([("b", "p", "c"), ("d", "p", "b")], ["p", "r", ["q", "r"]]):
        whole = model.explain(*fact, top="all")
        rules = [reason for reason in whole.reasons if reason.kind != "prior"]
        expected = [reason for reason in rules if any(f" {name}(" in reason.rule for name in via)]
        explanation = model.explain(*fact, top="all", via=via)
        assert explanation.reasons == expected and 0 < len(expected) < len(rules)
        assert (explanation.score, explanation.probability) == (whole.score, whole.probability)
        assert explanation.remainder == pytest.approx(whole.score - sum(reason.contribution for reason in expected))


def test_closeness_leads_only_if_no_named_rule_speaks_for_the_fact():
    facts = [("x", "q", "m"), ("m", "q", "y"), ("u", "q", "v"), ("w", "q", "v"), ("u", "p", "y"), ("w", "p", "x")]
    facts.append(("w", "r", "m"))
    families = [family(9, ["linked", "linked"]), family(0.1, [forward("q"), forward("q")])]
    model = model_of(document_of(facts, [{"relation": "p", "families": families}]), facts)
    named, closeness = (next(rule.rule for rule in model.rules("p") if word in rule.rule) for word in ("q(", "linked("))
    explanation = model.explain("x", "p", "y")
    assert explanation.reasons[0].rule == closeness
    for text in map(str, (explanation, model.explain("x", "p", "y", top="all"))):
        assert named in text.splitlines()[1]
    cited = {(fact.head, fact.tail): fact.rule for fact in model.complete("p", top="all")}
    assert (cited["x", "y"], cited["w", "y"]) == (named, closeness)


def test_by_default_an_explanation_fits_fifteen_lines_and_begins_with_the_largest_rule():
    facts = [(x, relation, y) for x, relation, y in product("abcd", "pq", "abcd")]
    steps = [forward("p"), backward("p"), forward("q"), backward("q")]
    families = [family(1 + number / 100, list(body)) for number, body in enumerate(product(steps, steps))]
    priors = [{"weight": 1, "of": end, "count": step} for end, step in product("XY", steps)]
    model = model_of(document_of(facts, [{"relation": "p", "families": families, "priors": priors}]), facts)
    explanation = model.explain("a", "p", "b")
    largest = next(reason for reason in explanation.reasons if reason.kind == "rule" and reason.contribution > 0)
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
