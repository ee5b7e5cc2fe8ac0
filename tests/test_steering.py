"""What a user tells a run: relations that no rule may use, and triples that are known to be false."""

import json
import logging
from functools import cache

import duckdb
import numpy as np
import pytest
from conftest import METHODS, QUICK

import nsrules
from nsrules import Dataset, InputError
from nsrules.training.training_data import prepare

EXCLUDED = ["gets", "given_to"]
BRIEF = {"plain-rules": {"rank": 2, "epochs": 8, "fitted_facts": 60}, "signed-drum": {"rank": 2, "epochs": 8}}
BRIEF |= {method: {"controller": "table", "epochs": 15} for method in ("drum", "neural-lp")}


def shop():
    """People get what they order, and half of those who are offered something get that. `given_to` leaks `gets`."""
    rng = np.random.default_rng(0)
    splits = {"train": [("probe", "orders", "item 0"), ("probe", "offered", "item 1")], "train_negatives": []}
    for number in range(90):
        person = f"person {number}"
        item, *seen = (f"item {other}" for other in rng.choice(30, 3, replace=False))
        splits["train"] += [(person, "offered" if number % 3 else "orders", item)]
        splits["train"] += [(person, "sees", other) for other in seen]
        if number % 3 == 2:
            splits["train_negatives"].append((person, "gets", item))
        else:
            splits.setdefault("test" if number < 4 else "train", []).append((person, "gets", item))
            splits["train"].append((item, "given_to", person))
    return splits


def learn(method, splits):
    settings = {**QUICK.get(method, {}), **BRIEF.get(method, {}), "length": 2, "threads": 1, "measure": False}
    return nsrules.learn(Dataset.from_splits(splits), method=method, relation="gets", exclude=EXCLUDED, **settings)


@cache
def learned_with_negatives(method):
    return learn(method, shop())


@pytest.fixture(params=METHODS)
def steered(request):
    return learned_with_negatives(request.param)


def with_other_excluded_facts():
    kept = [fact for fact in shop()["train"] if fact[1] not in EXCLUDED]
    invented = [(f"item {n % 7}", "given_to", "probe") for n in range(7)]
    return kept + invented + [(f"person {n}", "gets", "item 1") for n in range(40)]


def answers(model, *query, **options):
    return {answer.entity: answer for answer in model.predict(*query, top="all", **options).answers}


def test_no_rule_or_prior_names_an_excluded_relation(steered):
    rules = steered.rules(top="all")
    assert not {atom["relation"] for rule in rules for atom in rule.atoms[1:]} & set(EXCLUDED)
    (ordering,) = (rule for rule in rules if rule.rule == "gets(X, Y) ← orders(X, Y)")
    assert (ordering.support, ordering.predictions) == (28, 31)  # the excluded facts are still counted
    if steered.method == "signed-drum":
        rulebook = json.loads(steered.contents.predictor.to_files(steered.contents.data)["rulebook.json"])
        written = json.dumps([[section["rules"], section["prior"]] for section in rulebook["sections"]])
        assert "given_to" not in written and "gets" not in written


def test_excluded_facts_change_no_score_after_saving(steered, tmp_path):
    model = nsrules.load(steered.save(tmp_path / "model"))

    def figures(model, **options):
        return {entity: (a.score, a.probability) for entity, a in answers(model, "probe", "gets", **options).items()}

    own = figures(model)
    assert own["item 1"] == pytest.approx(figures(steered)["item 1"])
    assert figures(model, data=with_other_excluded_facts()) == own
    updated = model.update(add_facts=[("item 1", "given_to", "probe"), ("person 7", "gets", "item 1")])
    assert figures(updated) == own


def test_an_excluded_relations_facts_are_still_known(steered):
    fact = next(fact for fact in shop()["train"] if fact[1] == "gets")
    assert fact[2] not in answers(steered, *fact[:2])
    known = answers(steered, *fact[:2], include_known=True)[fact[2]]
    (judged,) = steered.score([fact])
    assert (known.known, known.rank, known.probability) == ("graph", judged.rank, pytest.approx(judged.probability))
    assert len(steered.score()) == 57
    new_facts = {(new.head, new.relation, new.tail) for new in steered.complete()}
    assert ("probe", "gets", "item 0") in new_facts and not new_facts & set(shop()["train"])


def test_a_run_learns_the_same_whatever_an_excluded_relation_holds():
    splits = shop()
    splits["train"] = [fact for fact in splits["train"] if fact[1] != "given_to"] + [("item 1", "given_to", "probe")]
    assert learn("plain-rules", splits).rules(top="all") == learned_with_negatives("plain-rules").rules(top="all")


def test_the_sql_walks_no_excluded_relation():
    model = learned_with_negatives("plain-rules")
    facts = with_other_excluded_facts()
    database = duckdb.connect()
    database.execute("CREATE TABLE asked AS SELECT 'probe' AS head, 'gets' AS relation UNION SELECT 'person 9', 'gets'")
    columns = "unnest(?) AS head, unnest(?) AS relation, unnest(?) AS tail"
    database.execute(f"CREATE TABLE facts AS SELECT {columns}", list(map(list, zip(*facts, strict=True))))
    rows = database.execute(model.export_rules("sql")).fetchall()
    assert ("person 9", "gets", "item 1") not in [row[:3] for row in rows]
    expected = model.score([row[:3] for row in rows])
    assert rows and [row[3] for row in rows] == pytest.approx([judged.score for judged in expected])


def test_negatives_weaken_the_rule_that_derives_them(steered):
    def lead_of_ordering(model):
        ordered, offered = model.score([("probe", "gets", "item 0"), ("probe", "gets", "item 1")])
        logits = model.contents.predictor.logits(np.array([ordered.score, offered.score]))
        return logits[0] - logits[1], np.mean([judged.probability for judged in model.score(shop()["train_negatives"])])

    lead, probability = lead_of_ordering(steered)
    uninformed_lead, uninformed_probability = lead_of_ordering(learn(steered.method, {**shop(), "train_negatives": []}))
    assert lead > max(uninformed_lead, 0) + 0.1
    assert probability < uninformed_probability - 0.05


def test_negatives_alone_can_call_for_an_exception():
    splits = shop()
    splits["train"] += [(head, "declines", tail) for head, _, tail in splits["train_negatives"]]
    exceptions = [rule.rule for rule in learn("plain-rules", splits).rules() if rule.exception]
    assert "gets(X, Y) ← declines(X, Y)" in exceptions


def test_only_training_negatives_that_are_no_facts_are_learned_from(caplog):
    splits = shop()
    first, second, third = splits["train_negatives"][:3]
    negatives = {"train_negatives": [first, splits["test"][0]], "valid_negatives": [second], "test_negatives": [third]}
    with caplog.at_level(logging.INFO, "nsrules"):
        data = prepare(Dataset.from_splits(splits | negatives), ())
    assert list(map(data.graph.named, data.negatives.facts)) == [first]
    assert "Also learning from 1 triple known to be false" in caplog.text


def test_rows_marked_false_are_the_negatives_of_their_split(tmp_path, caplog):
    (tmp_path / "train.csv").write_text("head,relation,tail,true\na,r,b,1\nb,r,c,1\na,r,c,0\nb,r,c,0\nz,r,a,0\n")
    (tmp_path / "test.csv").write_text("head,relation,tail,true\nc,r,a,1\nb,r,a,0\n")
    data = nsrules.load_data(tmp_path)
    assert list(map(data.known.named, data.train_negatives)) == [("a", "r", "c"), ("b", "r", "c")]
    assert list(map(data.known.named, data.test_negatives)) == [("b", "r", "a")]
    assert data.dropped["train negatives with unknown names"] == 1
    assert "Taking 1 fact as true that the data also gives as false, such as r(b, c)" in caplog.text


@pytest.mark.parametrize(
    "exclude, message",
    [("ordres", "Did you mean 'orders'"), ([*EXCLUDED, "orders", "offered", "sees"], "Every relation")],
)
def test_an_exclusion_that_cannot_be_meant_is_refused(exclude, message):
    with pytest.raises(InputError, match=message):
        nsrules.learn(shop()["train"], exclude=exclude)
