"""Models of plain rules that are written by hand or at random, so that no test waits for learning."""

import json
import random

import numpy as np

from nsrules import Dataset, Model
from nsrules.predictors.plain_rules.file import parse_rules
from nsrules.predictors.plain_rules.predictor import PlainRules
from nsrules.storage import Contents

ENTITIES = "abcdefg"
RELATIONS = ("p", "q", "r")


def forward(relation):
    return {"forward": relation}


def backward(relation):
    return {"backward": relation}


def family(weight, *bodies, gain=1.0):
    return {"weight": weight, "rules": [{"gain": gain, "body": body} for body in bodies]}


def document_of(facts, sections, widest=0):
    """Return the content of a rules.json for a graph of these facts."""
    relations = sorted({relation for _, relation, _ in facts})
    return {
        "format": "nsrules-plain-rules",
        "version": 1,
        "widest": widest,
        "relations": relations,
        "sections": sections,
    }


def model_of(document, facts):
    """Make the model as a run would: with its rules counted and in order."""
    data = Dataset.from_splits({"train": facts})
    sections, widest = parse_rules(json.dumps(document).encode(), data)
    predictor = PlainRules.counted(sections, widest, data.graph)
    learned = np.arange(len(data.relations))
    return Model(Contents(predictor, data, learned, {"method": "plain-rules"}, {"method": "plain-rules"}))


def random_facts(seed, entities=ENTITIES, relations=RELATIONS):
    """Draw a small graph. It has self-loops, a pair with three links, a hub, and an entity with a single fact."""
    rng = random.Random(seed)
    a, b, c, *others, leaf = entities
    p, q, *_ = relations
    facts = {(a, p, a), (a, q, a), (b, p, c), (b, q, c), (c, p, b), (leaf, q, b)}
    facts |= {(other, p, c) for other in others}
    for relation in relations:
        for _ in range(3):
            facts.add((rng.choice(entities[:-1]), relation, rng.choice(entities[:-1])))
    return sorted(facts)


def _random_section(rng, relation, steps):
    bodies = [["linked"], ["linked", "linked"]]
    while len(bodies) < 9:
        body = rng.choices(steps, k=rng.randint(1, 3))
        if rng.random() < 0.4:  # a prefix in common with another rule, whose walk the two then share
            body = rng.choice(bodies)[:2] + body[:1]
        if body not in bodies:
            bodies.append(body)
    rng.shuffle(bodies)
    rules = [{"gain": rng.uniform(0.5, 20), "body": body} for body in bodies]
    families = [
        {"weight": rng.uniform(0.5, 3), "rules": rules[:4]},
        {"weight": -rng.uniform(0.5, 3), "rules": rules[4:6]},
        {"weight": rng.uniform(0.5, 3), "rules": rules[6:]},
    ]
    priors = []
    for end in "XY":
        for kind in ("has", "count"):
            for step in [*rng.sample(steps[:-1], 2), "linked"]:
                priors.append({"weight": rng.gauss(0, 1), "of": end, kind: step})
    return {"relation": relation, "families": families, "priors": priors, "itself": rng.gauss(0, 2)}


def random_document(seed, facts, widest=0):
    """Draw rules, exceptions and prior terms of every kind for all relations but the last, which has no section."""
    rng = random.Random(seed)
    document = document_of(facts, [], widest)
    relations = document["relations"]
    steps = [*map(forward, relations), *map(backward, relations), "linked"]
    document["sections"] = [_random_section(rng, relation, steps) for relation in relations[:-1]]
    return document


def without(facts, hidden):
    return [fact for fact in facts if fact not in hidden]


def body_of(rule):
    """Read the steps of a path rule off the atoms that `rules --json` gives for it."""
    body = []
    reached = {"variable": "X"}
    for atom in rule["atoms"][1:]:
        is_forward = atom["head"] == reached
        body.append(step_of(atom, is_forward))
        reached = atom["tail"] if is_forward else atom["head"]
    return body


def step_of(atom, is_forward):
    if atom["relation"] is None:
        return "linked"
    return forward(atom["relation"]) if is_forward else backward(atom["relation"])
