"""The setting `extra_fact`."""

from dataclasses import replace
from pathlib import Path

import pytest
from helpers import named

import nsrules
from nsrules import InputError
from nsrules.data import academic
from nsrules.data.dataset import with_extra_facts
from nsrules.settings import Settings

MINIATURE = Path(__file__).parents[2] / "configs" / "academic-anyburl.yaml"


def test_new_names_leave_every_other_fact_and_label_as_it_was():
    data = replace(academic(), negatives=academic().test[:, ::-1]).with_labels({"cites": "refers to"})
    extra = [("aaron", "admires", "bob"), ("alice", "advises", "bob")]
    larger = with_extra_facts(data, extra)
    assert sorted(named(larger, "train")) == sorted([*named(data, "train"), extra[0]])
    for split in ("test", "negatives"):
        assert named(larger, split) == named(data, split)
    assert larger.relations.shown(larger.relations.find("cites")) == "refers to"


@pytest.mark.parametrize("value", ["a r b", ["a", "r", "b"], [["a", "r"]], [["a", "", "b"]], [["a", "r", 1]]])
def test_what_is_no_list_of_facts_is_refused(value):
    with pytest.raises(InputError, match=r"extra_fact must be a list of facts, each as \[head, relation, tail\]"):
        Settings.parse({"extra_fact": value})


def test_the_miniature_learns_from_academic_and_its_settings_replay_it(cli, tmp_path):
    cli("learn", "academic", "--config", MINIATURE, "--out", tmp_path / "model")
    assert nsrules.load(tmp_path / "model").rule_count() == 14
    assert nsrules.learn("academic", config=tmp_path / "model" / "settings.json").rule_count() == 14
