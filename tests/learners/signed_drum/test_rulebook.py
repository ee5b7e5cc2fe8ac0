import json
from dataclasses import replace

import interpreter
import numpy as np
import pytest
import torch
from helpers import dense, graph_of, named, random_case, twins

import nsrules
from nsrules import Queries
from nsrules.learners.signed_drum.patterns import pattern_text
from nsrules.learners.signed_drum.to_rulebook import to_rulebook
from nsrules.predictors.base import Predictor
from nsrules.predictors.chains import ChainRule, Step
from nsrules.predictors.tails import TailRequest


def edit(folder, change):
    rulebook = json.loads((folder / "rulebook.json").read_text())
    change(rulebook)
    # As an editor on Windows would save it.
    (folder / "rulebook.json").write_text(json.dumps(rulebook, indent=4), encoding="utf-8-sig", newline="\r\n")
    return rulebook


def assert_interpreter_agrees(model, rulebook, facts, asked):
    entities = model.contents.data.entities.names
    for fact in asked:
        for asks, source, query in [("tail", fact[0], (*fact[:2], None)), ("head", fact[2], (None, *fact[1:]))]:
            expected = interpreter.scores(rulebook, facts, entities, source, fact[1], asks)
            found = {answer.entity: answer.score for answer in model.predict(*query, top="all").answers}
            assert found == pytest.approx({entity: expected[entity] for entity in found}, abs=1e-9)
        hidden = interpreter.scores(rulebook, set(facts) - {fact}, entities, fact[0], fact[1], "tail")
        assert model.score([fact])[0].score == pytest.approx(hidden[fact[2]], abs=1e-9)


def test_a_plain_interpreter_gets_the_same_scores(folder, trees):
    facts, rulebook = named(trees, "train"), json.loads((folder / "rulebook.json").read_text())
    assert_interpreter_agrees(nsrules.load(folder), rulebook, facts, facts[::450] + named(trees, "test")[:2])


def test_edits_take_effect(folder, trees):
    def rewrite(rulebook):
        by_hand = [
            {"weight": 2, "gain": 1, "steps": [{"forward": {"sister": 1}}, {"forward": {"mother": 1, "father": 1}}]},
            {"weight": -1, "gain": 3, "steps": [{"other": 1, "backward": {"niece": 0}}]},
        ]
        rulebook.update(damping=0, sections=[{"relation": "aunt", "asks": "tail", "rules": by_hand}])

    before, facts = nsrules.load(folder).evaluate().mrr, named(trees, "train")
    rulebook, model = edit(folder, rewrite), nsrules.load(folder)
    assert_interpreter_agrees(model, rulebook, facts, [fact for fact in facts if fact[1] == "aunt"][:4] + facts[-1:])
    assert model.evaluate().mrr < before / 4
    listed = model.rules()
    assert {rule.relation for rule in listed} == {"aunt"} and listed[0].rule.startswith(
        "aunt(X, Y) ← sister(X, A) ∧ "
    ), listed


def test_it_holds_any_name(trees, tmp_path):
    odd = {
        "aunt": "stay",
        "uncle": "other",
        "son": "^wife",
        "niece": 'a"b\\c\n',
        "sister": "姉妹 | /",
        "mother": "forward",
    }
    facts = [(f"={h}", odd.get(r, r), f"={t}") for h, r, t in named(trees, "train")]
    nsrules.learn(facts, method="signed-drum", epochs=1, length=2, rank=8).save(tmp_path / "model")
    rulebook = json.loads((tmp_path / "model" / "rulebook.json").read_bytes())
    assert_interpreter_agrees(
        nsrules.load(tmp_path / "model"),
        rulebook,
        facts,
        [next(fact for fact in facts if fact[1] == name) for name in ("stay", "^wife", odd["niece"])],
    )


@pytest.mark.parametrize("controller", ["pruned", "pruned-vocabulary"])
def test_the_rulebook_is_the_pruned_network_to_four_digits(controller):
    graph, queries = random_case(0)
    module, _ = twins("SignedDrum", controller, {}, graph, queries, 3, 2)
    with torch.no_grad():
        module.weight.add_(0.1 * module.weight.sign())  # none small enough to be dropped
        expected = module(graph, queries)
    np.testing.assert_allclose(dense(to_rulebook(module, module.asked).score(graph, queries)), expected, atol=0.02)


@pytest.mark.parametrize("length, rank, widest", [(3, 2, None), (3, 2, 2), (1, 2, None), (2, 11, None)])
@pytest.mark.parametrize("seed", range(2))
def test_scoring_the_answers_alone_agrees_with_scoring_all_entities(seed, length, rank, widest):
    graph, hiding = random_case(seed)
    module, _ = twins("SignedDrum", "pruned-vocabulary", {}, graph, hiding, length, rank)
    rulebook = replace(to_rulebook(module, module.asked), widest=widest)
    sources, answers = np.indices((len(graph.entities),) * 2).reshape(2, -1)
    every_pair = Queries.ask(sources, hiding.relations[0], answers)
    assert not len(rulebook.score_answers(graph, hiding[:0]).score)
    for queries in (hiding, every_pair, every_pair.hiding(graph)):
        expected = Predictor.score_answers(rulebook, graph, queries)
        assert np.count_nonzero(expected.score - expected.evidence)
        found = rulebook.score_answers(graph, queries)
        np.testing.assert_allclose(found, expected, atol=1e-12)
    assert np.count_nonzero(found.evidence)
    assert rulebook.score_answers(graph, queries[::3]).score.tolist() == found.score[::3].tolist()


def test_a_few_tails_are_scored_alone_and_give_the_same_facts(learned, monkeypatch):
    contents = learned("signed-drum").contents
    rulebook, graph = contents.predictor, contents.data.graph
    aunt = graph.relations.ids["aunt"]
    wanted = TailRequest(aunt, np.arange(len(graph.entities)), np.unique(graph.facts[graph.facts[:, 1] == aunt, 2])[:3])
    expected = Predictor.best_tails(rulebook, graph, graph, wanted)
    monkeypatch.setattr(type(rulebook), "score", None)
    found = rulebook.best_tails(graph, graph, wanted)
    by_pair = [{(head, tail): score for head, tail, score in zip(*tails, strict=True)} for tails in (found, expected)]
    assert len(found.scores) > 3 and by_pair[0] == pytest.approx(by_pair[1])


def first_rule(rulebook):
    return rulebook["sections"][0]["rules"][0]


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda book: first_rule(book).update(wieght=1), r"section 1 \(aunt, tail\), rule 1: unknown key.*'weight'"),
        (lambda book: first_rule(book).pop("gain"), "'gain' is missing"),
        (lambda book: first_rule(book).update(gain=-1), "gain: expected a finite number of at least 0"),
        (lambda book: first_rule(book).update(weight=float("nan")), "weight: expected a finite number"),
        (lambda book: first_rule(book).update(weight="2"), "weight: expected a finite number"),
        (lambda book: first_rule(book).update(steps=[]), "1 to 12 steps"),
        (lambda book: first_rule(book).update(steps=[{"forward": {"sistr": 1}}]), "step 1: unknown relation.*'sister'"),
        (lambda book: first_rule(book).update(steps=[{"forward": ["sister"]}]), "in braces"),
        (lambda book: book["sections"].append(book["sections"][0]), "same relation and direction"),
        (lambda book: book.update(version=99), "Upgrade"),
    ],
)
def test_a_bad_edit_is_refused_with_its_place(folder, change, message):
    edit(folder, change)
    with pytest.raises(nsrules.InputError, match=message):
        nsrules.load(folder)


@pytest.mark.parametrize(
    "content, message",
    [
        (b'{"damping": 1, "damping": 2}', "'damping' stands twice"),
        (b"{\n\n,", "line 3"),
        (b'{"\xe9"', "Save it as UTF-8"),
    ],
)
def test_a_file_that_is_not_plain_json_is_refused(folder, content, message):
    (folder / "rulebook.json").write_bytes(content)
    with pytest.raises(nsrules.InputError, match=f"rulebook.json.*{message}"):
        nsrules.load(folder)


def test_a_pattern_on_one_line_names_only_the_strongest_choices():
    graph = graph_of([], 2, 20)
    many = Step({relation: 1 - relation / 100 for relation in range(20)})
    with_a_faint_one = Step({0: 1.0, 1: 0.001})
    text = pattern_text(graph, ChainRule(1.0, 1.0, (many, with_a_faint_one, Step({1: 1.0}))), labels=False)
    names = [graph.relations[relation] for relation in range(8)]
    assert text == f"({' | '.join(names)} | …) / ({names[0]} | …) / {names[1]}"
