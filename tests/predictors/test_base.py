import json
import pickle
import re
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import named

import nsrules
from nsrules import InputError
from nsrules.methods import METHODS, Method
from nsrules.model import Model
from nsrules.predictors.base import Predictor
from nsrules.predictors.horn import HornScorer, Weighted
from nsrules.rules.clauses import chain_clause
from nsrules.storage import Contents


@dataclass(frozen=True, eq=False)
class Mirrors(Predictor):
    """A toy with only the methods that are required: each relation may be symmetric, with some weight."""

    editable_files = ("mirrors.json",)
    weights: dict

    def score(self, graph, queries):
        rules = {r: [Weighted((graph.inverse(r),), weight, weight)] for r, weight in self.weights.items()}
        return HornScorer(rules).score(graph, queries)

    def weighted_clauses(self, origin, relation):
        return [(chain_clause(relation, (origin.data.graph.inverse(relation),)), self.weights[relation])]

    def to_files(self, data):
        return {"mirrors.json": json.dumps({data.relations[r]: weight for r, weight in self.weights.items()}).encode()}

    @classmethod
    def from_files(cls, files, data, settings):
        return cls({data.relations.find(name): weight for name, weight in json.loads(files["mirrors.json"]).items()})


def test_four_methods_make_a_model_that_every_command_takes(trees, tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "mirrors", Method(f"{__name__}:Mirrors", ""))
    brother = trees.relations.find("brother")
    toy = Model(Contents(Mirrors({brother: 2.0}), trees, np.array([brother]), {"method": "mirrors"}, {}))
    folder = toy.save(tmp_path / "toy")
    (folder / "mirrors.json").write_text('{"brother": 3}')
    with pytest.raises(InputError, match="mirrors.json that has been changed"):
        toy.save(folder)

    model = nsrules.load(folder)
    (new,) = model.complete(top=1)
    assert (new.tail, "brother", new.head) in named(trees, "train") and new.score == 3
    assert model.predict(new.head, "brother").answers[0].score == 3
    assert model.explain(new.head, "brother", new.tail).remainder == 3
    assert [(rule.rule, rule.weight) for rule in model.rules()] == [("brother(X, Y) ← brother(Y, X)", 3)]
    assert "'brother'" in model.export_rules("prolog") and len(list(model.anyburl_lines())) == 1
    audit = model.audit()
    assert audit.rules == 1 and audit.rules_mrr == model.evaluate().mrr > 0.1
    nsrules.write_report(model, tmp_path / "toy.html")
    page = (tmp_path / "toy.html").read_text(encoding="utf-8")
    assert "brother(X, Y) ← brother(Y, X)" in re.sub("<[^>]*>", "", page)
    with pytest.raises(InputError, match="this model is mirrors"):
        model.patterns()


def test_printed_rules_are_true_to_the_graph(model, trees):
    facts = set(named(trees, "train"))
    rules = model.rules("husband", top=4)
    assert len(rules) == min(4, sum(rule.kind == "path" for rule in model.rules("husband", top="all")))
    assert any(rule.confidence > 0.6 and rule.support > 10 for rule in rules)
    for rule in rules:
        assert rule.exception == (rule.weight < 0)
        assert rule.example is None if not rule.support else {rule.example.fact, *rule.example.path} <= facts
    assert list(rules.to_pandas()["support"]) == [rule.support for rule in rules]


def test_a_model_pickles_after_it_has_answered(model, trees):
    fact = named(trees, "test")[0]

    def answers(model):
        return model.predict(*fact[:2]), model.explain(*fact), model.score([fact]), model.rules(fact[1])

    before = answers(model)
    assert answers(pickle.loads(pickle.dumps(model))) == before
