"""Evidence as counts of peers, in `explain` and in `complete`, against the interpreter's own counting."""

import math
import random
from itertools import product

import pytest
from plain_helpers import (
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
)
from plain_interpreter import Interpreter

PEOPLE = [f"e{number}" for number in range(10)]


@pytest.mark.parametrize("seed", [0, 1])
def test_a_rule_with_constants_cites_what_passes_its_test_and_counts_the_others_that_do(seed):
    facts, values = random_facts(seed), random_values(seed)
    document = with_random_tests(random_document(seed, facts), seed, facts)
    model = model_of(document, facts, values)
    interpreter = Interpreter(document, facts, values)
    listed = {rule.id: rule.to_dict() for rule in model.rules("p", top="all") if rule.kind == "constant"}
    forms = set()
    for x, y in product(ENTITIES, ENTITIES):
        visible = interpreter.hiding((x, "p", y))
        fired = {key_of(rule): rule["tests"][0] for rule in visible.fired(x, "p", y) if "held_out" in rule}
        for reason in model.explain(x, "p", y, top="all").reasons:
            if reason.id in listed and reason.has_evidence:
                test = fired[key_of(listed[reason.id])]
                (count,) = reason.counts
                assert (count.support, count.of) == interpreter.peers(x, "p", y, test["of"], test)
                (path,), (findings,) = reason.paths, reason.path_findings
                assert count.fact == [*path, *findings][0] and {*path, *findings} <= {*visible.facts, *values}
                assert Interpreter(document, path, findings).meets(test | {"at_least": 1}, [x, y])
                forms |= {(test["of"], key) for key in test}
    assert forms >= set(product("XY", ["has", "through", "attribute"]))


def telling_counts(interpreter, x, y, end, steps):
    """List (fact, support, of) for the facts of one end whose peers have the other end more often than is usual."""
    support, others = interpreter.peers(x, "p", y, end)
    counts = []
    for step in steps:
        edges = interpreter.edges(step)
        for start, shared, fact in edges:
            is_hub = sum(target == shared for _, target, _ in edges) > interpreter.hub_limit
            if start == {"X": x, "Y": y}[end] and fact != (x, "p", y) and not is_hub:
                k, n = interpreter.peers(x, "p", y, end, {"of": end, "has": step, "entity": shared})
                counts.append(((k - support / others * n) / math.sqrt(n + 2), (fact, k, n)))
    return sorted((count for count in counts if count[0] > 0 and count[1][1] >= 2), reverse=True)


EVERY_STEP = [way(relation) for relation in "pq" for way in (forward, backward)]


@pytest.mark.parametrize(
    "body, end, steps, hub_limit",
    [
        ([forward("q"), backward("q"), forward("p")], "X", [forward("q")], 0),
        ([forward("q"), backward("q"), forward("p")], "X", [forward("q")], 5),
        ([forward("p"), backward("q"), forward("q")], "Y", [backward("q")], 0),
        (["linked", "linked", forward("p")], "X", EVERY_STEP, 0),
    ],
)
def test_a_rule_about_peers_shows_its_most_telling_counts_in_explain_and_complete(body, end, steps, hub_limit):
    rng = random.Random(0)
    facts = [fact for fact in product(PEOPLE, "pq", PEOPLE) if fact[0] != fact[2] and rng.random() < 0.35]
    document = document_of(facts, [{"relation": "p", "families": [family(1, body)]}], hub_limit)
    model = model_of(document, facts)
    interpreter = Interpreter(document, facts)
    uncut = Interpreter(document | {"widest": 0}, facts)  # the cited peer may be a hub
    new_facts = {(fact.head, fact.tail): fact for fact in model.complete("p", top="all")}
    compared = 0
    for x, y in product(PEOPLE, PEOPLE):
        reasons = model.explain(x, "p", y, top="all", paths=100).reasons
        for reason in (reason for reason in reasons if reason.kind == "rule" and reason.contribution > 0):
            expected = telling_counts(interpreter, x, y, end, steps)
            surprises = {count: surprise for surprise, count in expected}
            found = [(count.fact, count.support, count.of) for count in reason.counts]
            assert sorted(found) == sorted(count for _, count in expected)
            assert [surprises[count] for count in found] == pytest.approx([surprise for surprise, _ in expected])
            if found and (x, y) in new_facts:
                new_fact = new_facts[x, y]
                assert found[0][0] in new_fact.evidence and str(reason.counts[0]) in str(new_fact)
                assert new_fact.evidence in [path.facts for path in uncut.paths(body, x, y)]
                compared += 1
    assert compared > 3
