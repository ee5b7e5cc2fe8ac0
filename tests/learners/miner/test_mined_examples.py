"""The examples under mined rules."""

from helpers import named


def test_no_fact_explains_itself(learned, trees):
    """Only a rule that walks its own relation could cite the fact that it derives."""
    rules = learned("anyburl").rules("son", top="all")
    recursive = [rule for rule in rules if any(atom["relation"] == "son" for atom in rule.atoms[1:])]
    assert any(len(rule.atoms) == 2 for rule in recursive)  # such as son(X, ann) ← son(X, bo)
    facts = set(named(trees, "train"))
    for rule in recursive:
        assert len(rule.example.path) == len(rule.atoms) - 1
        assert set(rule.example.path) <= facts - {rule.example.fact}
