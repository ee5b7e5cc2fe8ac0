"""How the time of `score` and `complete` grows on a graph whose rules pass through hubs."""

import tempfile
from pathlib import Path

import numpy as np

import nsrules
from bench.measuring import command_seconds, report
from nsrules.learners.plain_rules.predictor import PlainRules
from nsrules.learners.plain_rules.rules import Family, RelationRules, Rule
from nsrules.storage import Contents

PEOPLE = (10_000, 100_000, 1_000_000)
_LANGUAGES, _TOWNS = 10, 200
_LOCAL_SHARE = 0.8  # of the people live in one of the towns of their language
_KNOWN_SHARE = 0.95  # of the people have a stated town


def people_model(count: int) -> nsrules.Model:
    """Generate people with a language and a town, and the one rule "others who speak X's language live in Y"."""
    rng = np.random.default_rng(0)
    languages = rng.integers(_LANGUAGES, size=count)
    local_towns = languages + _LANGUAGES * rng.integers(_TOWNS // _LANGUAGES, size=count)
    towns = np.where(rng.random(count) < _LOCAL_SHARE, local_towns, rng.integers(_TOWNS, size=count))
    facts = [(f"person{i}", "speaks", f"language{language}") for i, language in enumerate(languages)]
    facts += [(f"person{i}", "lives in", f"town{town}") for i, town in enumerate(towns[: int(_KNOWN_SHARE * count)])]

    data = nsrules.Dataset.from_splits({"train": facts})
    speaks, lives_in = (data.relations.find(name) for name in ("speaks", "lives in"))
    rule = Rule((speaks, data.graph.inverse(speaks), lives_in), gain=count**0.5)
    predictor = PlainRules({lives_in: RelationRules((Family(2.0, (rule,)),))})
    method = {"method": "plain-rules"}
    return nsrules.Model(Contents(predictor, data, np.array([lives_in]), method, method))


def hubs() -> None:
    """Print each command's time, and its ratio to the time for a tenth of the people."""
    earlier: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        for count in PEOPLE:
            model = people_model(count).save(Path(folder, f"{count}.model"))
            for name in ("score", "complete"):
                seconds = min(command_seconds(name, model) for _ in range(2))  # the first may compile kernels
                ratio = seconds / earlier[name] if name in earlier else None
                report(f"{count:,} people: {name}", f"{seconds:.1f} s", ratio)
                earlier[name] = seconds
