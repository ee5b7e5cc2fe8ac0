"""Methods side by side."""

import pytest

import nsrules
from nsrules.data import family_trees


def test_compare(cli, tmp_path):
    (tmp_path / "twin.yaml").write_text("method: anyburl\n")
    arguments = (
        "compare",
        "family-trees:100",
        "--method",
        "anyburl",
        "--method",
        "drum",
        "--config",
        tmp_path / "twin.yaml",
    )
    entries = {entry["name"]: entry for entry in cli.json(*arguments, "--seeds", "2", "--epochs", "2")}
    twin = str(tmp_path / "twin.yaml")
    assert entries.keys() == {"anyburl", "drum", twin, "no rules", "random"}
    alone = [
        nsrules.learn(family_trees(100), method="anyburl", epochs=2, seed=seed).record["test"]["mrr"] for seed in (0, 1)
    ]
    assert entries["anyburl"]["mrr_by_seed"] == pytest.approx(alone) and entries["anyburl"]["rules"] > 0
    assert (
        twin in entries["anyburl"]["not_distinguishable_from"]
        and "random" not in entries["anyburl"]["not_distinguishable_from"]
    )
    assert entries["random"]["mrr"] < 0.1 < entries["no rules"]["mrr"] < entries["drum"]["mrr"]
    assert "one budget" in cli.refused(*arguments, "--epochs", "1", "--seconds", "1")
