import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import named, write_triples

import nsrules
from nsrules import Dataset, InputError, storage
from nsrules.cli.arguments import main_parser
from nsrules.learners.plain_rules.predictor import PlainRules
from nsrules.learners.plain_rules.rules import Family, RelationRules, Rule

SAVED = Path(__file__).parents[1] / "saved"
# The new name sorts first, so every other entity gets another id.
NEWCOMER = [("Aaa", "sister", "al"), ("al", "brother", "Aaa")]
TRAIN = [("ann", "p", "bo"), ("bo", "q", "cy"), ("ann", "r", "cy"), ("di", "p", "bo"), ("ed", "p", "flo")]


def tiny():
    """A model of r(X, Y) ← p(X, A) ∧ q(A, Y), with labels, held-out facts and negatives."""
    splits = {
        "train": TRAIN,
        "valid": [("di", "r", "cy")],
        "test": [("flo", "q", "ann")],
        "train_negatives": [("ed", "r", "cy")],
        "valid_negatives": [("bo", "r", "cy")],
    }
    data = Dataset.from_splits(splits, labels={"ann": "Ann Lee", "p": "parent", "ed": "Twin", "flo": "Twin"})
    rules = PlainRules({2: RelationRules((Family(2.0, (Rule((0, 1), 3.0),)),))})
    return nsrules.Model(storage.Contents(rules, data, np.array([2]), {"method": "plain-rules"}, {}))


def answers(prediction):
    return {answer.entity: (answer.score, answer.probability) for answer in prediction.answers}


def assert_updates_as_other_data_would(model, tmp_path):
    facts = named(model.contents.data, "train")
    gone = [fact for fact in facts if "cy" in fact[::2]]
    relation = model.contents.data.relations[model.contents.learned[0]]
    model.predict("al", relation)  # fits the probability, which both ways then keep
    model.update(add_facts=NEWCOMER, remove_facts=gone[:4]).save(tmp_path / "updated")
    updated = nsrules.load(tmp_path / "updated")

    own = model.contents.data
    same = {"train": [fact for fact in facts if fact not in gone[:4]] + NEWCOMER}
    same |= {split: named(own, split) for split in ("valid", "test")}
    for asked in ({"head": "Aaa"}, {"tail": "al"}, {"head": gone[0][0]}):
        expected = model.predict(relation=relation, **asked, data=Dataset.from_splits(same))
        assert answers(updated.predict(relation=relation, **asked)) == answers(expected)
    assert "Aaa" not in own.entities.ids and updated.record["test"] is None


def test_every_method_answers_as_it_would_on_the_changed_graph(model, tmp_path, monkeypatch):
    monkeypatch.setattr("nsrules.model.Calibration.fit_within", lambda *_: None)
    assert_updates_as_other_data_would(model, tmp_path)


@pytest.mark.parametrize("name", sorted(path.relative_to(SAVED).as_posix() for path in SAVED.glob("*/*")))
def test_so_do_the_models_of_every_release(name, tmp_path, monkeypatch):
    monkeypatch.setattr("nsrules.model.Calibration.fit_within", lambda *_: None)
    assert_updates_as_other_data_would(nsrules.load(SAVED / name), tmp_path)


def test_mined_constants_outlive_their_entities(tmp_path):
    (tmp_path / "rules.txt").write_text("10\t9\t0.9\tr(X,cy) <= p(X,flo)\n")
    model = nsrules.load(tmp_path / "rules.txt", data=TRAIN)
    model.update(remove_facts=[("ed", "p", "flo")]).save(tmp_path / "model")
    without = nsrules.load(tmp_path / "model")
    assert without.contents.data.entities.names == ["ann", "bo", "cy", "di"]
    (best,) = without.update(add_facts=[("Al", "p", "flo")]).predict("Al", "r", top=1).answers
    assert (best.entity, best.score) == ("cy", pytest.approx(9 / 15))


def test_a_mined_rule_has_not_counted_an_added_fact(tmp_path):
    (tmp_path / "rules.txt").write_text("10\t9\t0.9\tr(X,Y) <= p(X,A), q(A,Y)\n")
    nsrules.load(tmp_path / "rules.txt", data=TRAIN).update(add_facts=[("di", "r", "cy")]).save(tmp_path / "model")
    counted, added = nsrules.load(tmp_path / "model").score([("ann", "r", "cy"), ("di", "r", "cy")])
    assert (counted.score, added.score) == pytest.approx((8 / 15, 9 / 15))


def test_what_is_given_now_overrules_what_the_model_held():
    given = [("di", "r", "cy"), ("ed", "r", "cy"), ("bo", "r", "cy"), ("Ann Lee", "parent", "bo"), ("x", "new", "y")]
    updated = tiny().update(add_facts=given, remove_facts=[("flo", "q", "ann"), ("di", "r", "cy"), ("no", "p", "bo")])
    data = updated.contents.data
    assert sorted(named(data, "train")) == sorted(TRAIN + given[:3])
    assert named(data, "valid") == [("di", "r", "cy")] and not len(data.test) + data.known_false.fact_count
    assert "x" not in data.entities.ids
    expected = {
        "facts": 8,
        "facts_added": 3,
        "facts_already_stated": 1,
        "facts_no_longer_held_out": 1,
        "facts_no_longer_negatives": 2,
        "facts_removed": 1,
        "facts_not_found": 1,
        "unknown_relations": {"new": 1},
        "entities_added": 0,
    }
    assert updated.changes.to_dict().items() >= expected.items()


def test_a_row_marked_false_leaves_the_graph_and_is_not_offered_again(tmp_path):
    (tmp_path / "checked.csv").write_text("head,relation,tail,truth\nAnn Lee,r,cy,false\n")
    assert "cy" in answers(tiny().update(remove_facts=[("ann", "r", "cy")]).predict("ann", "r"))
    updated = tiny().update(add_facts=tmp_path / "checked.csv")
    assert (updated.changes.facts_removed, updated.changes.negatives_added) == (1, 1)
    assert "cy" not in answers(updated.predict("ann", "r", include_known=True))


def test_a_new_entity_does_not_undo_earlier_changes_to_the_negatives(tmp_path):
    (tmp_path / "checked.csv").write_text("head,relation,tail,truth\nann,r,cy,false\ned,r,cy,true\n")
    updated = tiny().update(add_facts=tmp_path / "checked.csv").update(add_facts=[("Al", "p", "bo")])
    assert named(updated.contents.data, "train_negatives") == [("ann", "r", "cy")]


def test_counts_and_examples_are_those_of_the_new_graph(tmp_path):
    model = tiny()
    assert model.rules()[0].example.fact == ("ann", "r", "cy")
    more = [("Al", "p", "bo"), ("Al", "r", "cy"), ("Bea", "p", "bo")]
    model.update(add_facts=more, remove_facts=[("ann", "r", "cy")]).save(tmp_path / "model")
    (rule,) = nsrules.load(tmp_path / "model").rules()
    assert (rule.support, rule.predictions, rule.example.fact) == (1, 4, ("Al", "r", "cy"))
    assert model.rules()[0].predictions == 2


def test_probabilities_are_fitted_again_once_small_changes_add_up():
    model = tiny()
    first = model.explain("di", "r", "cy").probability
    for step in range(2):
        assert model.contents.calibration["relations"]
        model = model.update(add_facts=[(f"new{step}{i}", "r", "ed") for i in range(6)])
    assert not model.contents.calibration["relations"]
    assert model.explain("di", "r", "cy").probability != pytest.approx(first, rel=0.01)


def test_values_and_labels_are_kept_added_and_replaced(tmp_path):
    (tmp_path / "first.csv").write_text("name,age\nann,61\nbo,35\n")
    (tmp_path / "second.csv").write_text("name,age,height\nbo,36,180\nAl,7,120\n")
    (tmp_path / "names.txt").write_text("ann\tAnn Day\nAl\tAl Day\n")
    model = tiny().update(attributes=tmp_path / "first.csv").update(add_facts=[("Al", "p", "bo")])
    model = model.update(attributes=tmp_path / "second.csv", names=tmp_path / "names.txt")
    assert model.changes.attributes_changed == ["age", "height"]
    again = model.update(attributes=tmp_path / "second.csv", add_facts=[("Ab", "p", "bo")])
    assert not again.changes.attributes_changed
    data = nsrules.load(model.save(tmp_path / "model")).contents.data
    ages = {name: data.attributes["age"].of(data.entities.find(name)).tolist() for name in ("Ann Day", "bo", "Al Day")}
    assert ages == {"Ann Day": [61], "bo": [36], "Al Day": [7]}


def test_a_few_facts_are_not_taken_for_a_header_and_an_edge_list_for_the_only_relation(tmp_path):
    facts = [("gus", "r", "hal")] + [(f"new{i}", "p", "bo") for i in range(8)]
    assert tiny().update(add_facts=write_triples(tmp_path / "few.tsv", facts)).changes.facts_added == 9
    (tmp_path / "rules.txt").write_text("knows(X,Y) <= knows(Y,X)\n")
    model = nsrules.load(tmp_path / "rules.txt", data=[("a", "knows", "b"), ("b", "knows", "a")])
    (tmp_path / "more.tsv").write_text("a\tc\nc\td\n")
    assert ("c", "knows", "d") in named(model.update(add_facts=tmp_path / "more.tsv").contents.data, "train")


@pytest.mark.parametrize(
    "changes, message",
    [
        ({}, "nothing to update"),
        ({"add_held_out": True, "add_rules": ["r(X, Y) <- p(X, Y)"]}, "Did you mean 'add_rule'"),
        ({"add_facts": [("ann", "parents", "bo")]}, "none of the model's relations.*Did you mean 'parent'"),
        ({"add_facts": [("Twin", "p", "bo")]}, "'Twin' belongs to more than one entity"),
        ({"remove_facts": TRAIN}, "remove all the facts"),
    ],
)
def test_a_refusal_names_its_cause(changes, message):
    with pytest.raises(InputError, match=message):
        tiny().update(**changes)


def test_an_update_is_saved_in_place_and_only_a_later_one_replaces_it(cli, tmp_path):
    folder = tiny().save(tmp_path / "model")
    (folder / "notes.txt").write_text("mine")
    earlier = shutil.copytree(folder, tmp_path / "earlier")
    for name in ("Al", "Bea"):
        facts = write_triples(tmp_path / "new.tsv", [(name, "p", "bo")])
        assert f"Added 1 entity: '{name}'" in cli("update", folder, "--out", folder, "--add-facts", facts)
    assert len(json.loads((folder / "model.json").read_text())["record"]["updates"]) == 2

    assert "updates that this would lose" in cli.refused("update", earlier, "--out", folder, "--add-facts", facts)
    assert "updates that this would lose" in cli.refused("learn", "academic", "--out", folder)
    assert "Al" in nsrules.load(folder).contents.data.entities.ids
    cli("update", earlier, "--out", folder, "--add-facts", facts, "--force")
    assert "Al" not in nsrules.load(folder).contents.data.entities.ids
    assert (folder / "notes.txt").read_text() == "mine"


def test_the_commands_that_the_warnings_print_work(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny().save("my model")
    metrics = cli.json("evaluate", "my model", "--split", "valid")
    Path("it's new.txt").write_text("gus;bo;p\ngus;ann;q\n")

    def run_the_advice(*arguments):
        cli("predict", *arguments, "--relation", "r")
        remark, command = cli.remarks.splitlines()[-2:]
        cli(*shlex.split(command)[1:])
        return remark

    assert "2 facts of valid and test" in run_the_advice("my model", "--head", "ed")
    (prediction,) = cli.json("predict", "my model", "--head", "ed", "--relation", "r")
    assert prediction["answers"][0]["entity"] == "ann" and not cli.remarks
    assert cli.json("evaluate", "my model", "--split", "valid") == metrics

    reading = ("--delimiter", ";", "--columns", "1,3,2", "--no-header")
    assert "lacks 7 of its 7 facts" in run_the_advice("my model", "--head", "gus", "--data", "it's new.txt", *reading)
    assert nsrules.load("my model.updated").predict("gus", "r").answers[0].entity == "cy"


def test_adding_facts_does_not_import_torch(tmp_path):
    tiny().save(tmp_path / "model")
    facts = write_triples(tmp_path / "new.tsv", [("Al", "p", "bo")])
    script = "import sys; from nsrules.cli import main; assert main() == 0; print('torch' in sys.modules)"
    arguments = ["update", tmp_path / "model", "--out", tmp_path / "model", "--add-facts", facts]
    run = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    assert run.stdout.endswith("False\n")


def table(path, *rows):
    path.write_text("".join(f"{row}\n" for row in rows))
    return path


def test_every_file_of_a_repeated_option_counts_or_is_refused(cli, tmp_path):
    tiny().save(tmp_path / "model")
    first = table(tmp_path / "first.csv", "head,relation,tail,true", "zed,p,Ann Lee,yes", "abe,r,cy,no")
    second = table(tmp_path / "second.csv", "head,relation,tail", "abe,parent,bo")
    update = ("update", tmp_path / "model", "--out", tmp_path / "model")
    cli(*update, "--add-facts", first, "--add-facts", second)
    updated = nsrules.load(tmp_path / "model")
    assert set(named(updated.contents.data, "train")) == {*TRAIN, ("zed", "p", "ann"), ("abe", "p", "bo")}
    assert ("abe", "r", "cy") in named(updated.contents.data, "train_negatives")

    undone = updated.update(remove_facts=[first, second])
    assert undone.contents.data.entities.names == tiny().contents.data.entities.names
    assert named(undone.contents.data, "train_negatives") == [("ed", "r", "cy")]
    assert (undone.changes.facts_removed, undone.changes.negatives_removed) == (2, 1)
    with pytest.raises(InputError, match="--names takes one value"):
        main_parser().parse_args([*map(str, update), "--names", "one", "--names", "two"])


def test_a_negative_waits_for_its_entity(tmp_path, caplog):
    false = table(tmp_path / "false.csv", "head,relation,tail,true", "anne,r,cy,no")
    waiting = nsrules.load(tiny().update(add_facts=false).save(tmp_path / "model"))
    assert "'anne'. Did you mean 'ann'" in caplog.text and "anne" not in waiting.contents.data.entities.ids

    arrival = [("anne", "p", "bo")]
    assert "cy" not in answers(waiting.update(add_facts=arrival).predict("anne", "r"))
    assert "cy" not in answers(waiting.predict("anne", "r", data=TRAIN + arrival))
    assert "cy" in answers(waiting.update(remove_facts=false).update(add_facts=arrival).predict("anne", "r"))


def test_only_the_accepted_rows_of_a_reviewed_shortlist_become_facts(tmp_path):
    rows = ["bo,r,ann,0.5,yes", "bo,r,di,0.4,no", "bo,r,ed,0.3,", "bo,r,flo,0.2,?"]
    data = (
        tiny().update(add_facts=table(tmp_path / "a.csv", "head,relation,tail,probability,true", *rows)).contents.data
    )
    assert set(named(data, "train")) == {*TRAIN, ("bo", "r", "ann")}
    assert ("bo", "r", "di") in named(data, "train_negatives")
    with pytest.raises(InputError, match="'keep'"):
        tiny().update(add_facts=table(tmp_path / "b.csv", "head,relation,tail,probability,keep", *rows))


def test_results_and_labels_can_be_given_back_in_python():
    model = tiny().update(add_facts=[("zed", "p", "bo")], names={"zed": "Zed Lee"})
    new = model.complete("r")
    assert [fact.labels for fact in new] == [("Zed Lee", "r", "cy")]
    assert ("zed", "r", "cy") in named(model.update(add_facts=new).contents.data, "train")


def test_other_data_may_name_relations_by_their_labels():
    assert "c" in answers(tiny().predict("a", "r", top=1, data=[("a", "parent", "b"), ("b", "q", "c")]))


def test_candidates_in_another_case_count_and_those_on_the_wrong_side_are_pointed_out(tmp_path, caplog):
    model = tiny().update(add_facts=[("di", "r", "cy"), ("zed", "p", "bo")])
    listed = table(tmp_path / "list.csv", "number,who", "1,ann lee", "2,ZED")
    assert [fact.head for fact in model.complete(candidates=listed, side="head")] == ["zed"]
    assert "Try --side" not in caplog.text
    assert not model.complete(candidates=listed) and "Try --side head" in caplog.text


def test_training_negatives_outdate_the_fit_of_their_relation(tmp_path):
    false = table(tmp_path / "false.csv", "head,relation,tail,true", "di,r,bo,no")
    of_another_relation = table(tmp_path / "other.csv", "head,relation,tail,true", "di,p,cy,no")
    model = tiny()
    for change in ({"add_facts": false}, {"remove_facts": false}):
        model.explain("di", "r", "cy")
        assert model.update(add_facts=of_another_relation).contents.calibration == model.contents.calibration
        model = model.update(**change)
        assert not model.contents.calibration["relations"]
