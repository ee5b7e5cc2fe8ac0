"""The scores of plain rules are those that their file defines."""

import json
from collections import defaultdict
from itertools import product

import numpy as np
import pytest
from helpers import dense
from learners.plain_rules.plain_helpers import (
    ENTITIES,
    body_of,
    document_of,
    family,
    forward,
    model_of,
    random_document,
    random_facts,
    step_of,
    without,
)
from learners.plain_rules.plain_interpreter import Interpreter

from nsrules import Queries
from nsrules.kernels.bodies import family_scores
from nsrules.util.parallel import use_threads

CASES = [(0, 0), (1, 2), (2, 4), (3, 1)]  # a seed, and the hub limit


def written_document(model):
    return json.loads(model.contents.predictor.to_files(model.contents.data)["rules.json"])


def scores_by_pair(model, relation):
    """Return the scores [X, Y] of a relation as tails are asked for, and as heads are."""
    graph = model.contents.data.graph
    everyone = np.arange(len(graph.entities))
    asked = graph.relations.ids[relation]
    as_tails = dense(model.contents.predictor.score(graph, Queries.ask(everyone, asked)))
    as_heads = dense(model.contents.predictor.score(graph, Queries.ask(everyone, graph.inverse(asked))))
    return as_tails, as_heads.T


def interpreted(document, facts, relation):
    interpreter = Interpreter(document, facts)
    return np.array([[interpreter.score(x, relation, y) for y in ENTITIES] for x in ENTITIES])


def test_a_score_that_is_worked_out_by_hand():
    facts = [("a", "p", "b"), ("a", "p", "c"), ("b", "q", "d"), ("c", "q", "d"), ("d", "r", "a")]
    section = {
        "relation": "r",
        "families": [family(2, [forward("p"), forward("q")], gain=3), family(-1, ["linked"], gain=6)],
        "priors": [{"weight": 0.5, "of": "X", "count": forward("p")}, {"weight": -4, "of": "Y", "has": forward("r")}],
    }
    document = document_of(facts, [section])
    # Two paths have the mass 1/√2 · 1/√2 each. One fact links a and d, which have three facts each.
    expected = 2 * np.log(1 + 3 * 1) - np.log(1 + 6 / 3) + 0.5 * np.log(1 + 2) - 4
    assert Interpreter(document, facts).score("a", "r", "d") == pytest.approx(expected)
    assert model_of(document, facts).explain("a", "r", "d").score == pytest.approx(expected)


@pytest.mark.parametrize("seed, hub_limit", CASES)
def test_every_pair_has_the_interpreters_score_whichever_end_is_asked(seed, hub_limit):
    facts = random_facts(seed)
    document = random_document(seed, facts, hub_limit)
    model = model_of(document, facts)
    for relation in document["relations"]:
        expected = interpreted(written_document(model), facts, relation)
        for found in scores_by_pair(model, relation):
            np.testing.assert_allclose(found, expected, atol=1e-12)
    # The file holds the rules that were given, and the hub limit changes the scores.
    expected = interpreted(document, facts, "p")
    np.testing.assert_allclose(scores_by_pair(model, "p")[0], expected, atol=1e-12)
    assert np.allclose(interpreted({**document, "widest": 0}, facts, "p"), expected) == (hub_limit == 0)


@pytest.mark.parametrize("every_link", [False, True])
@pytest.mark.parametrize("seed, hub_limit", CASES)
def test_a_query_is_scored_as_if_the_graph_lacked_its_hidden_facts(seed, hub_limit, every_link):
    facts = random_facts(seed)
    document = random_document(seed, facts, hub_limit)
    if every_link:  # in a rule with constants, a test of neighbours sees the hidden facts of other relations
        for section in document["sections"]:
            section["constants"] = [group for group in section["constants"] if "through" not in group]
    model = model_of(document, facts)
    graph = model.contents.data.graph
    queries = Queries.from_facts(graph, graph.facts).hiding(graph, every_link=every_link)
    as_tails, as_heads = np.split(dense(model.contents.predictor.score(graph, queries)), 2)
    for row, (x, relation, y) in enumerate(map(graph.named, graph.facts)):
        hidden = [(x, relation, y)]
        if every_link:
            hidden = [fact for fact in facts if {fact[0], fact[2]} == {x, y}]
        interpreter = Interpreter(document, without(facts, hidden))
        np.testing.assert_allclose(as_tails[row], [interpreter.score(x, relation, e) for e in ENTITIES], atol=1e-12)
        np.testing.assert_allclose(as_heads[row], [interpreter.score(e, relation, y) for e in ENTITIES], atol=1e-12)


def test_a_query_without_an_answer_scores_the_same_beside_one_that_hides_a_fact():
    facts = random_facts(0)
    document = random_document(0, facts)
    contents = model_of(document, facts).contents
    graph = contents.data.graph
    queries = Queries.ask([0, *range(len(ENTITIES))], 0, [0] + [-1] * len(ENTITIES)).hiding(graph)
    assert queries.hidden.size
    np.testing.assert_allclose(dense(contents.predictor.score(graph, queries))[1:], interpreted(document, facts, "p"))


def test_the_rules_apply_to_new_entities_and_ignore_new_relations():
    document = random_document(0, random_facts(0))
    model = model_of(document, random_facts(0))
    facts = [*random_facts(1, entities="tuvwxyz"), ("t", "new", "u")]
    interpreter = Interpreter(document, facts)
    answers = model.predict("t", "p", top="all", data=facts).answers
    assert len(answers) > 3
    assert [answer.score for answer in answers] == pytest.approx(
        [interpreter.score("t", "p", answer.entity) for answer in answers]
    )


def test_scores_are_the_same_in_any_order_on_any_threads_and_in_small_portions(monkeypatch):
    facts = random_facts(0)
    model = model_of(random_document(0, facts), facts)
    graph = model.contents.data.graph
    relations, sources = np.array(list(product(range(graph.stay), list(range(len(ENTITIES))) * 3))).T
    queries = Queries.ask(sources, relations)
    with use_threads(1):
        expected = dense(model.contents.predictor.score(graph, queries))

    monkeypatch.setattr(family_scores, "_BUFFER_SIZE", 10)
    order = np.random.default_rng(0).permutation(len(queries))
    with use_threads(3):
        assert np.array_equal(dense(model.contents.predictor.score(graph, queries)), expected)
        assert np.array_equal(dense(model.contents.predictor.score(graph, queries[order])), expected[order])


def section_from_lines(relation, lines):
    """Rebuild one section of rules.json from what `rules --json` prints."""
    section = {"relation": relation, "constants": [], "priors": []}
    families = {}
    for line in lines:
        if line["kind"] == "path":
            its_family = families.setdefault(line["family"], {"weight": line["weight"], "rules": []})
            its_family["rules"].append({"gain": line["gain"], "body": body_of(line)})
        elif line["kind"] == "constant":
            test, answer = sorted(line["tests"], key=lambda test: "is" in test)
            section["constants"].append(test | {"rules": [[test["entity"], answer["is"], line["weight"]]]})
        elif line["term"] == "itself":
            section["itself"] = line["weight"]
        else:
            atom = line["atoms"][1]
            is_forward = atom["tail"] == {"variable": "_"}
            end = atom["head"] if is_forward else atom["tail"]
            term = {"weight": line["weight"], "of": end["variable"], line["term"]: step_of(atom, is_forward)}
            section["priors"].append(term)
    return {**section, "families": list(families.values())}


def test_the_json_lines_of_all_rules_are_the_whole_model(cli, tmp_path):
    facts = random_facts(1, relations=("linked", "q", "r"))
    document = random_document(1, facts, hub_limit=3)
    document["sections"].append({"relation": "r", "priors": [{"weight": 1, "of": "Y", "count": "linked"}]})
    model = model_of(document, facts)
    lines = cli.json("rules", model.save(tmp_path / "model"), "--top", "all")
    assert len({line["id"] for line in lines}) == len(lines)

    by_relation = defaultdict(list)
    for line in lines:
        by_relation[line["relation"]].append(line)
    (hub_limit,) = {line["widest"] for line in lines}
    rebuilt = document_of(facts, [section_from_lines(*item) for item in by_relation.items()], hub_limit)
    for relation in document["relations"]:
        np.testing.assert_allclose(
            scores_by_pair(model, relation)[0], interpreted(rebuilt, facts, relation), atol=1e-12
        )
