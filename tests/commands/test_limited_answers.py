"""Answers under a list of candidates, on one side, and without known negatives or mirrors."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import named, write_triples

import nsrules
from nsrules import Dataset, InputError, Model
from nsrules.data.candidate_lists import CandidateFile, allowed_answers
from nsrules.graph.core import encode


def told(model, **negatives):
    """The same model, whose data has these negatives, by the field that holds them."""
    data = model.contents.data
    fields = {name: encode(triples, data.entities, data.relations) for name, triples in negatives.items()}
    return Model(replace(model.contents, data=replace(data, **fields), calibration=dict(model.contents.calibration)))


def triples(facts):
    return [(fact.head, fact.relation, fact.tail) for fact in facts]


def test_candidates_change_ranks_and_no_probability(model, trees):
    head, relation, tail = named(trees, "train")[0]
    wanted = {tail, *trees.entities.names[::9]}
    everyone = model.predict(head, relation, top="all", include_known=True).answers
    listed = model.predict(head, relation, top="all", include_known=True, candidates=wanted).answers
    expected = [answer for answer in everyone if answer.entity in wanted]
    assert [(a.entity, a.score, a.probability) for a in listed] == [
        (a.entity, a.score, a.probability) for a in expected
    ]
    new = [answer for answer in listed if answer.known != "graph"]
    assert [a.rank for a in new] == [1 + sum(b.score > a.score for b in new) for a in new]
    assert model.predict(head, relation, include_known=True, candidates=[tail]).answers[0].rank == 1


def test_evaluating_with_candidates_ranks_as_predict_does(learned, trees):
    model = learned("plain-rules")
    facts = named(trees, "test")
    wanted = sorted({tail for _, _, tail in facts[:8]})
    reciprocals = []
    for head, relation, tail in (fact for fact in facts if fact[2] in wanted):
        answers = model.predict(head, relation, top="all", candidates=wanted).answers
        scores = {answer.entity: answer.score for answer in answers if answer.entity == tail or not answer.known}
        reciprocals.append(1 / (1 + sum(score > scores[tail] for score in scores.values())))
    metrics = model.evaluate(candidates=wanted, side="tail")
    assert metrics.mrr_optimistic == pytest.approx(np.mean(reciprocals))
    assert (metrics.queries, metrics.left_out) == (len(reciprocals), len(facts) - len(reciprocals))
    assert (metrics.side, metrics.candidates) == ("tail", len(wanted))
    assert f"tails against {len(wanted)} candidates" in str(metrics)


def test_the_two_sides_make_up_the_whole(model, trees):
    whole = model.evaluate("valid")
    tails = model.evaluate("valid", side="tail")
    heads = model.evaluate("valid", side="head", candidates=trees.entities.names)
    assert (tails.mrr + heads.mrr) / 2 == pytest.approx(whole.mrr)
    assert tails.queries == heads.queries == whole.queries // 2
    assert whole.protocol == f"tails and heads against all {len(trees.entities)} entities, filtered"


def test_completing_with_candidates_on_either_side(learned):
    model = learned("plain-rules")
    everything = model.complete("aunt", min_probability=0.001)
    wanted = {name for fact in everything[:20] for name in (fact.head, fact.tail)}
    for side, ends in (("tail", ["tail"]), ("head", ["head"]), ("both", ["head", "tail"])):
        expected = [fact for fact in everything if all(getattr(fact, end) in wanted for end in ends)]
        found = model.complete("aunt", min_probability=0.001, candidates=wanted, side=side)
        assert sorted(triples(found)) == sorted(triples(expected))
        assert [fact.probability for fact in found] == pytest.approx([fact.probability for fact in expected])
        assert 0 < len(expected) < len(everything)


def test_mirrors_give_their_places_to_other_facts(learned, trees):
    model = learned("plain-rules")
    facts = named(trees, "train")
    both_ways = facts + [(tail, "wife", head) for head, relation, tail in facts if relation == "husband"]
    data = sorted(set(both_ways) - {fact for fact in both_ways[::15] if fact[1] == "wife"})
    everything = model.complete("wife", top=40, data=data)
    assert any(fact.mirror for fact in everything[:5])
    assert model.complete("wife", top=5, no_mirrors=True, data=data) == [f for f in everything if not f.mirror][:5]


def test_a_negative_of_any_split_is_never_offered(model):
    best = triples(model.complete("aunt", top=8))
    knowing = told(model, train_negatives=best[:1], negatives=best[1:2], test_negatives=best[2:3])
    assert triples(knowing.complete("aunt", top=5)) == best[3:]
    head, relation, tail = best[0]
    assert tail not in [answer.entity for answer in knowing.predict(head, relation, top=3).answers]


def test_negatives_are_saved_and_hold_for_every_question_and_other_data(learned, trees, tmp_path):
    model = learned("plain-rules")
    best = triples(model.complete("aunt", top=3))
    knowing = told(model, train_negatives=best[:1], negatives=best[1:2], test_negatives=best[2:])
    knowing = nsrules.load(knowing.save(tmp_path / "model"))
    for data in (None, [("newcomer", "aunt", best[0][0]), *named(trees, "train")]):
        for head, relation, tail in best[:3]:
            queries = [(head, relation, "?"), ("?", relation, tail), (head, "?", tail)]
            found = knowing.predict_each(queries, top=3, include_known=True, data=data)
            for prediction, false in zip(found, (tail, head, relation), strict=True):
                assert false not in [answer.entity for answer in prediction.answers]


def test_held_out_negatives_change_ranks_alike_in_all_commands_and_nothing_else(model, trees):
    head, relation, _ = named(trees, "test")[0]
    answers = model.predict(head, relation).answers
    first, *_, later = (answer for answer in answers if not answer.known)
    false, open_fact = (head, relation, first.entity), (head, relation, later.entity)
    knowing = told(model, test_negatives=[false])
    left = [answer for answer in answers if answer is not first]
    offered = knowing.predict(head, relation, top=len(left)).answers
    assert [(a.entity, a.probability) for a in offered] == [(a.entity, a.probability) for a in left]
    negative, judged = knowing.score([false, open_fact])
    assert judged.rank == knowing.explain(*open_fact).rank == offered[left.index(later)].rank
    assert judged.rank == later.rank - (first.score > later.score)
    assert judged.rival is None or judged.rival.tail != first.entity or judged.rival.head != head
    assert (negative.known, negative.probability) == ("negatives", pytest.approx(first.probability))
    assert "known to be false" in str(negative) and "known to be false" in str(knowing.explain(*false))
    if model.method == "plain-rules":
        assert knowing.evaluate().by_relation == model.evaluate().by_relation


def test_the_options_reach_the_commands_and_a_batch_goes_on(cli, learned, trees, tmp_path):
    folder = learned("plain-rules").save(tmp_path / "model")
    head, relation, tail = named(trees, "test")[0]
    listing = tmp_path / "list.txt"
    listing.write_text(f"{tail}\nnobody\n", encoding="utf-16")
    queries = write_triples(
        tmp_path / "q.tsv", [("nobody", relation, "?"), (head, relation, "?"), (head, "hates", "?")]
    )
    options = ["--candidates", listing, "--encoding", "utf-16"]
    (metrics,) = cli.json("evaluate", folder, "--side", "tail", *options)
    assert (metrics["mrr"], metrics["protocol"]) == (1, "tails against 1 candidate, filtered")
    assert "Passing over 1 of 2 candidates that the graph lacks: 'nobody'" in cli.remarks
    cli("complete", folder, "--out", tmp_path / "new.tsv", "--top", 3, "--no-mirrors", *options)
    assert [line.split("\t")[2] for line in (tmp_path / "new.tsv").read_text().splitlines()[1:]] == [tail] * 3
    listing.write_text(tail)
    unknown, answered, unlearned = cli.json("predict", folder, "--queries", queries, "--candidates", listing)
    assert "error" in unknown and "error" in unlearned and [a["entity"] for a in answered["answers"]] == [tail]
    assert "Cannot answer 2 of 3 rows" in cli.remarks


PLACES = Dataset.from_splits(
    {"train": [("Q1", "near", "Q2"), ("Washington, D.C.", "near", "#tea"), ("0", "near", "1"), ("Q3", "near", "Q4")]},
    labels={"Q1": "Paris", "Q2": "Lyon", "1": "Zürich", "Q3": "Bath", "Q4": "Bath"},
)


@pytest.mark.parametrize(
    "content, expected",
    [
        ("\ufeffQ1\r\n\r\n Lyon \r\nQ1", "Q1|Q2"),
        ("# my list\nname\nWashington, D.C.\n#tea\nParis, Texas\n", "#tea|Washington, D.C."),
        ('"Washington, D.C."\n"Q1"\n', "Q1|Washington, D.C."),
        ('Q1,,\n"Washington, D.C.",,\n,,\n', "Q1|Washington, D.C."),
        ("label;id\nParis;Q1\nBath;Q3\n", "Q1|Q3"),
        ("Q1\tcapital\nQ2\tcity\n", "Q1|Q2"),
        ("Paris, Lyon\n", "Q1|Q2"),
        ("Bath\n", "Q3|Q4"),
        ("Zu\u0308rich\n", "1"),
    ],
)
def test_a_list_as_people_save_it(tmp_path, content, expected):
    (tmp_path / "list.csv").write_bytes(content.encode())
    allowed = allowed_answers(CandidateFile(tmp_path / "list.csv"), PLACES)
    assert [PLACES.entities[entity] for entity in allowed.entities] == expected.split("|")


@pytest.mark.parametrize(
    "content, message",
    [("", "holds no name or label"), ("Rome\n", "such as 'Rome'"), (",id\n0,Q1\n1,Q2\n", "in columns 1 and 2")],
)
def test_a_list_that_is_empty_or_ambiguous_is_refused(tmp_path, content, message):
    (tmp_path / "list.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        allowed_answers(tmp_path / "list.csv", PLACES)
