"""The examples under mined rules."""


def test_no_fact_explains_itself(learned):
    for rule in learned("anyburl").rules("wife", top="all"):
        assert rule.example.fact not in rule.example.path
