import json
import math
import re
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from helpers import named
from learners.plain_rules.plain_helpers import model_of, random_document, random_facts
from learners.plain_rules.plain_interpreter import Interpreter

import nsrules
from nsrules.learners.plain_rules.file import rules_text


def plain_mrr(trees, facts, score):
    """Rank both ends of each fact by `score(fact, asks_head)`, with filtering and expected ties."""
    known = {fact for split in ("train", "valid", "test") for fact in named(trees, split)}
    reciprocal_ranks = []
    for fact in facts:
        head, relation, tail = fact
        for asks_head in (False, True):
            rivals = [(e, relation, tail) if asks_head else (head, relation, e) for e in trees.entities.names]
            scores = [score(rival, asks_head) for rival in rivals if rival not in known]
            own = score(fact, asks_head)
            better = sum(other > own for other in scores)
            reciprocal_ranks.append(np.mean([1 / (better + 1 + ahead) for ahead in range(scores.count(own) + 1)]))
    return np.mean(reciprocal_ranks)


def walks(trees, body):
    """List the entities of every walk in the training graph along a body of (relation, is backward) steps."""
    neighbours = defaultdict(list)
    for head, relation, tail in named(trees, "train"):
        neighbours[head, relation, False].append(tail)
        neighbours[tail, relation, True].append(head)
    found = [(entity,) for entity in trees.entities.names]
    for relation, backward in body:
        found = [(*walk, entity) for walk in found for entity in neighbours[walk[-1], relation, backward]]
    return found


def only_aunts_to_test(trees):
    """Return the test facts of one relation, and the data in which all other test facts are validation facts."""
    is_aunt = trees.test[:, 1] == trees.relations.find("aunt")
    data = replace(trees, valid=np.concatenate([trees.valid, trees.test[~is_aunt]]), test=trees.test[is_aunt])
    return named(data, "test"), data


def test_mined_rules_rank_as_their_text_says(learned, trees, tmp_path):
    lines = [line for line in learned("anyburl").anyburl_lines("aunt") if "aunt(X,Y)" in line.split("<=")[0]]
    lines = lines[3::4]  # so few that many answers are missed, or tie
    confidences = defaultdict(list)
    for line in lines:
        predictions, correct, _, rule = line.split("\t")
        variable, body = "X", []
        for relation, first, second in re.findall(r"(\w+)\((\w),(\w)\)", rule)[1:]:
            body.append((relation, first != variable))
            variable = second if first == variable else first
        for pair in {(walk[0], walk[-1]) for walk in walks(trees, body) if len(set(walk)) == len(walk)}:
            confidences[pair].append(int(correct) / (int(predictions) + 5))

    facts, data = only_aunts_to_test(trees)
    (tmp_path / "rules.txt").write_text("\n".join(lines))
    audit = nsrules.load(tmp_path / "rules.txt", data=data).audit()
    expected = plain_mrr(trees, facts, lambda fact, _: sorted(confidences[fact[0], fact[2]], reverse=True))
    assert 0.1 < expected < 1 and audit.rules == len(lines)
    assert (audit.rules_mrr, audit.horn_mrr) == pytest.approx((expected, expected))


def test_rnnlogics_rules_rank_as_their_file_says(learned, trees):
    model = learned("rnnlogic")
    arrays = safetensors.numpy.load(model.contents.predictor.to_files(trees)["weights.safetensors"])
    aunt = trees.relations.find("aunt")
    steps = [(name, backward) for backward in (False, True) for name in trees.relations.names]
    evidence = defaultdict(lambda: np.zeros(2))  # of a pair, when its tail is asked for and when its head is
    for row in np.flatnonzero(arrays["relations"] == aunt):
        body = [steps[operator] for operator in arrays["bodies"][row] if operator >= 0]
        for pair, paths in Counter((walk[0], walk[-1]) for walk in walks(trees, body)).items():
            evidence[pair] += arrays["weights"][row] * np.log1p(paths)
    train = named(trees, "train")
    degrees = Counter(entity for head, _, tail in train for entity in (head, tail))
    answers = [Counter(fact[end] for fact in train if fact[1] == "aunt") for end in (2, 0)]
    priors = arrays["priors"][aunt :: len(trees.relations)].tolist()

    def score(fact, asks_head):
        head, _, tail = fact
        entity = head if asks_head else tail
        has, count, degree, itself, unreached = priors[asks_head]
        answered = answers[asks_head][entity]
        prior = has * (answered > 0) + count * math.log1p(answered) + degree * math.log1p(degrees[entity])
        return round(prior + itself * (head == tail) + (evidence[head, tail][int(asks_head)] or unreached), 9)

    facts, data = only_aunts_to_test(trees)
    assert model.audit(data=data).rules_mrr == pytest.approx(plain_mrr(trees, facts, score))


def test_plain_rules_rank_as_their_file_says():
    train = random_facts(0)
    test = [fact for fact in random_facts(1) + random_facts(2) if fact not in train and fact[1] != "r"]
    data = nsrules.Dataset.from_splits({"train": train, "test": test})
    model = model_of(random_document(0, train), train)
    interpreter = Interpreter(json.loads(model.contents.predictor.to_files(data)["rules.json"]), train)
    expected = plain_mrr(data, named(data, "test"), lambda fact, _: round(interpreter.score(*fact), 9))
    audit = model.audit(data=data)
    assert 0.1 < expected < 0.9
    assert (audit.model_mrr, audit.rules_mrr, audit.horn_mrr) == pytest.approx((expected, expected, expected))


def test_plain_rules_that_are_written_wrongly_fail_the_audit(learned, monkeypatch):
    monkeypatch.setattr("nsrules.learners.plain_rules.predictor.rules_text", lambda _, *others: rules_text({}, *others))
    audit = learned("plain-rules").audit()
    assert max(audit.rules_mrr, audit.horn_mrr) < audit.model_mrr / 2 and audit.top1_agreement < 0.5


@pytest.mark.parametrize("method, emptied", [("anyburl", "correct"), ("rnnlogic", "weights")])
def test_rules_that_are_written_wrongly_fail_the_audit(learned, monkeypatch, method, emptied):
    model = learned(method)
    to_files = type(model.contents.predictor).to_files

    def faulty(predictor, data):
        arrays = safetensors.numpy.load(to_files(predictor, data)["weights.safetensors"])
        return {"weights.safetensors": safetensors.numpy.save({**arrays, emptied: 0 * arrays[emptied]})}

    monkeypatch.setattr(type(model.contents.predictor), "to_files", faulty)
    audit = model.audit()
    assert audit.rules_mrr < audit.model_mrr / 2 and audit.top1_agreement < 0.5


def test_the_written_rules_hold_what_each_method_promises(model):
    audit = model.audit()
    assert audit.model_mrr == model.evaluate().mrr
    if model.method == "signed-drum":
        assert (audit.rules_mrr, audit.top1_agreement) == (audit.model_mrr, 1)
        assert audit.horn_mrr > audit.model_mrr - 0.04 and audit.rules_per_relation <= 8
    elif model.method == "plain-rules":
        assert (audit.rules_mrr, audit.top1_agreement) == (audit.model_mrr, 1)
    elif model.method in ("anyburl", "rnnlogic"):
        assert audit.rules_mrr == audit.model_mrr == pytest.approx(audit.horn_mrr, abs=0.05)
    else:
        assert 0.3 < audit.rules_mrr != audit.model_mrr and 0.3 < audit.top1_agreement < 1
