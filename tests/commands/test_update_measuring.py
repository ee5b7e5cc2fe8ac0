"""Facts that `update` added change no measurement."""

import numpy as np
import pytest
from helpers import named

import nsrules
from nsrules import Dataset
from nsrules.learners.plain_rules.predictor import PlainRules
from nsrules.learners.plain_rules.rules import Family, RelationRules, Rule
from nsrules.report import write_report
from nsrules.storage import Contents

RULE = "r(X, Y) <- s(Y, X)"


@pytest.fixture(scope="module")
def chance():
    """A model of a random graph, on which no rule can do better than chance."""
    rng = np.random.default_rng(0)
    triples = [(f"e{head}", relation, f"e{tail}") for relation in "rs" for head in range(30) for tail in range(30)]
    triples = [triples[row] for row in rng.permutation(len(triples))]
    sizes = {"train": 200, "valid": 80, "test": 80, "valid_negatives": 80, "test_negatives": 80}
    ends = np.cumsum(list(sizes.values()))
    data = Dataset.from_splits({name: triples[end - sizes[name] : end] for name, end in zip(sizes, ends, strict=True)})
    rules = RelationRules((Family(1.0, (Rule((4, 4), 30.0), Rule((3,), 1.0))),))
    return nsrules.Model(Contents(PlainRules({0: rules}), data, np.array([0]), {"method": "plain-rules"}, {}))


@pytest.fixture(scope="module")
def shortlist(chance):
    return [(fact.head, fact.relation, fact.tail) for fact in chance.complete(top=250)]


def held_out(model, split):
    return [fact for fact in named(model.contents.data, split) if fact[1] == "r"]


def test_the_models_own_predictions_do_not_raise_its_figures(chance, shortlist, tmp_path, caplog):
    before = chance.evaluate()
    assert before.auc > 0 and "added" not in caplog.text
    updated = chance
    for facts in (shortlist[:150], [*shortlist[150:], ("a newcomer", "r", "e1")]):
        updated = nsrules.load(updated.update(add_facts=facts).save(tmp_path / "model"))
    assert updated.evaluate() == before and updated.audit() == chance.audit()
    assert "Measuring without the 251 facts that `update` added" in caplog.text
    assert updated.evaluate(data=updated.contents.data).mrr > before.mrr + 0.03  # the figure that they would give

    assert updated.update(remove_facts=shortlist[:100]).evaluate() == before
    assert "without the 151 facts" in caplog.text
    write_report(updated, tmp_path / "page.html")
    assert f"<b>{before.mrr:.3f}</b>" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_an_added_fact_that_is_held_out_is_used_in_answers_and_still_measured(chance, tmp_path):
    facts = held_out(chance, "test")[:10]
    updated = nsrules.load(chance.update(add_facts=facts).save(tmp_path / "model"))
    assert updated.evaluate() == chance.evaluate()
    assert {fact.known for fact in updated.score(facts)} == {"graph"}
    assert updated.update(remove_facts=facts).evaluate() == chance.update(remove_facts=facts).evaluate()


def test_a_refit_neither_learns_held_out_facts_nor_forgets_which_were_added(chance, shortlist):
    alone = chance.update(remove_rule=RULE)
    with_held_out = chance.update(add_facts=held_out(chance, "valid"), remove_rule=RULE)
    assert with_held_out.changes.valid_mrr == alone.changes.valid_mrr

    updated = chance.update(add_facts=shortlist, remove_rule=RULE)
    assert updated.changes.valid_mrr.before == pytest.approx(chance.evaluate("valid").mrr)
    assert updated.changes.valid_mrr.after == pytest.approx(updated.evaluate("valid").mrr)
    assert updated.evaluate() == updated.update(remove_facts=shortlist).evaluate()

    test = held_out(chance, "test")
    other = Dataset.from_splits({"train": named(chance.contents.data, "train"), "test": test + shortlist})
    assert updated.evaluate(data=other).queries == 2 * len(test)  # the refit learned from the shortlist


def test_every_method_measures_as_it_did_before_facts_were_added(model):
    data = model.contents.data
    head, relation, _ = named(data, "test")[0]
    competitors = [(head, relation, answer.entity) for answer in model.predict(head, relation).answers]
    updated = model.update(add_facts=[*competitors, *named(data, "test")[:5], ("Aaa", relation, head)])
    assert updated.evaluate() == model.evaluate()
