import pytest

from nsrules.commands.update.lookalikes import warn_of_lookalikes
from nsrules.graph.names import Names

KNOWN = Names(
    "entity", ["Compound::DB00331", "http://example.org/bob", "wen", "Q41"], {"Compound::DB00331": "Metformin"}
)


@pytest.mark.parametrize(
    "name, meant",
    [
        ("Metfromin", "Metformin"),
        ("metformine ", "Metformin"),
        ("DB00331", "Compound::DB00331"),
        ("Compund::DB00331", "Compound::DB00331"),
        ("W en", "wen"),
        ("wes", None),
        ("Q42", None),
        ("Compound::DB00332", None),
        ("http://example.org/rob", None),
        ("Phenformin", None),
    ],
)
def test_a_likely_typo_gets_a_suggestion_and_another_new_name_does_not(name, meant, caplog):
    warn_of_lookalikes([name], KNOWN)
    assert caplog.messages == ([f"Taking {name!r} for a new entity. Did you mean {meant!r}?"] if meant else [])


def test_update_suggests_a_name_and_removes_several_rules(cli, learned, tmp_path):
    model = learned("plain-rules")
    folder = model.save(tmp_path / "model")
    (tmp_path / "new.tsv").write_text("ANN\taunt\tsomeone else\n")
    ids = [rule.id for rule in model.rules("aunt", top=2)]
    (changes,) = cli.json("update", folder, "--remove-rule", *ids, "--add-facts", tmp_path / "new.tsv", "--out", folder)
    assert [rule["id"] for rule in changes["rules_removed"]] == ids and len(ids) == changes["entities_added"] == 2
    assert cli.remarks.count("Did you mean") == 1 and "Did you mean 'ann'?" in cli.remarks
